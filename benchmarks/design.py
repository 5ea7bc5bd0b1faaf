"""Designs: D-errors beside random designs and choicedesign, and predicted standard errors beside those of fits."""

from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _measure import create_parser, format_number, map_in_processes, print_table, time_call
from _simulated import create_attributes, simulate_study

import popl
from popl.design import compute_d_error, generate_design, predict_standard_errors, read_specification

EXAMPLES = Path(__file__).parent.parent / "examples"
FIVE_ATTRIBUTES = {"attributes": create_attributes(3, 4, 2, 3) | {"price": [10, 20, 30, 40]}}
DESIGN_SOURCES = {
    "5 attributes, 3 alternatives": FIVE_ATTRIBUTES,
    "The same, with prohibitions": FIVE_ATTRIBUTES | {"prohibited": [{"a0": "level 0", "price": [10, 20]}]},
    "10 attributes, 4 alternatives": {"attributes": create_attributes(*[3] * 10), "alternatives": 4},
    "4 binary attributes, 5 alternatives": {"attributes": create_attributes(2, 2, 2, 2), "alternatives": 5},
    "MaxDiff of 8 items, 4 alternatives": {"items": list("abcdefgh"), "alternatives": 4},
}
# The specification, the number of people, the effect size and the spread.
SIMULATED_STUDIES = {
    "`examples/attributes.toml`": (EXAMPLES / "attributes.toml", 200, 0.75, 0.5),
    "`examples/maxdiff.toml`": (EXAMPLES / "maxdiff.toml", 100, 0.75, 0.5),
    "5 attributes, strong effects": (FIVE_ATTRIBUTES, 300, 1.5, 1.0),
    "5 attributes, 6 pairs": (FIVE_ATTRIBUTES | {"tasks": 6, "alternatives": 2}, 400, 0.75, 0.5),
}


def draw_random_design(study, design, rng):
    """Uniform allowed products, which differ within a task."""
    space, shape = study.create_product_space(), (len(design) // study.alternative_count, study.alternative_count)
    tasks = space.sample_products(shape, rng)
    while (is_repeat := np.tril((tasks[:, :, None] == tasks[:, None]).all(axis=-1), -1).any(axis=-1)).any():
        tasks[is_repeat] = space.sample_products((is_repeat.sum(),), rng)
    return replace_levels(study, design, tasks)


def replace_levels(study, design, tasks):
    columns = zip(study.levels.items(), tasks.reshape(len(design), -1).T, strict=True)
    return design.with_columns(pl.Series(name, levels).gather(column) for (name, levels), column in columns)


def generate_peer_tasks(study, iteration_count, seed):
    """choicedesign's default swaps, on the same model: dummy coding has the same optimum as effects coding."""
    from choicedesign.design import EffDesign
    from choicedesign.expressions import Attribute, Parameter

    counts = {name: len(levels) for name, levels in study.levels.items()}
    parameters = {(name, level): Parameter(f"{name}_{level}", 0) for name in counts for level in range(1, counts[name])}
    columns = [
        {name: Attribute(f"alt{index}_{name}", list(range(count))) for name, count in counts.items()}
        for index in range(study.alternative_count)
    ]
    utilities = {
        index: sum(parameter * (alternative[name] == level) for (name, level), parameter in parameters.items())
        for index, alternative in enumerate(columns, 1)
    }
    peer = EffDesign([column for alternative in columns for column in alternative.values()], study.task_count)
    with redirect_stdout(None):
        table = peer.optimise(peer.gen_initdesign(seed=seed), utilities, iter_lim=iteration_count, seed=seed)[0]
    return table[peer.names].to_numpy().astype(int)


def compare_efficiency(source, swap_count, seed):
    """The D-error over the median random design's with 100 versions and with one, and then the peer's ratios."""
    cells, rng = [], np.random.default_rng(seed)
    for version_count, sample_count in (100, 5), (1, 101):
        study = read_specification(source, versions=version_count, tasks=10, seed=seed)
        design, timing = time_call(partial(generate_design, study))
        error = compute_d_error(study, design)
        random_errors = [compute_d_error(study, draw_random_design(study, design, rng)) for _ in range(sample_count)]
        cells.append(f"{error / np.median(random_errors):.3f}")
    if study.is_maxdiff or study.prohibitions:
        return [*cells, "", ""]
    try:
        tasks, peer_timing = time_call(partial(generate_peer_tasks, study, swap_count, seed))
    except AttributeError:  # choicedesign 1.1 raises this for some initial designs
        return [*cells, "failed", ""]
    peer_error = compute_d_error(study, replace_levels(study, design, tasks))
    return [*cells, f"{peer_error / error:.2f}", format_number(peer_timing.cpu_seconds / timing.cpu_seconds)]


def compare_standard_errors(name, seed):
    """Each effect's predicted standard error over that of a fit. MaxDiff items are against the average item."""
    source, person_count, effect_size, spread = SIMULATED_STUDIES[name]
    study = read_specification(source, seed=seed)
    design, answers = simulate_study(study, person_count, effect_size, spread, np.random.default_rng(seed))
    crowd = popl.fit(popl.read_preferences(answers))
    fitted = (
        crowd.ranking().with_columns(attribute=pl.lit("item"), level="item") if study.is_maxdiff else crowd.effects()
    )
    table = predict_standard_errors(study, design, sample_sizes=[person_count], effect_size=effect_size, spread=spread)
    table = table.join(fitted, ["attribute", "level"], nulls_equal=True).filter(pl.col("high") > pl.col("low"))
    ratios = 3.92 * table["standard_error"] / (table["high"] - table["low"])
    return [name, person_count, f"{ratios.mean():.2f}", f"{ratios.min():.2f} to {ratios.max():.2f}"]


def main():
    parser = create_parser(__doc__)
    parser.add_argument("--swaps", type=int, default=1000, help="choicedesign's iterations")
    options = parser.parse_args()
    generate_peer_tasks(read_specification(FIVE_ATTRIBUTES, tasks=10), 1, 0)  # imports the peer before it is timed
    header = ["Ten tasks", "D-error over random: 100 versions", "One version"]
    print_table(
        [*header, "choicedesign's D-error over popl's", "Its CPU time over popl's"],
        [[name, *compare_efficiency(source, options.swaps, options.seed)] for name, source in DESIGN_SOURCES.items()],
    )
    print_table(
        ["Simulated study", "People", "Predicted standard error over the fit's: mean", "Range over effects"],
        map_in_processes(partial(compare_standard_errors, seed=options.seed), SIMULATED_STUDIES),
    )


if __name__ == "__main__":
    main()
