"""Verdicts and the coverage of 95% intervals, in simulated studies of comparisons, votes and choices."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from _measure import create_parser, map_in_processes, print_table
from _simulated import create_item_table, simulate_pairs
from scipy.special import expit, softmax

import popl

LEVELS = {"brand": ["a", "b", "c"], "size": ["small", "large"], "wifi": [0, 1], "price": [10, 15, 20, 25]}


class Study(NamedTuple):
    verdict: str
    intervals: pl.DataFrame  # quantity, estimate, low, high and truth


def format_verdict(crowd: popl.Population) -> str:
    camps = crowd.camps()
    return f"{len(camps)} `camps`" if camps.verdict == "camps" else f"`{camps.verdict}`"


def create_intervals(quantity: str, table: pl.DataFrame, truth: np.ndarray) -> pl.DataFrame:
    """The columns of `table` are the estimate and the two ends of its interval."""
    table = table.rename(dict(zip(table.columns, ["estimate", "low", "high"], strict=True))).cast(pl.Float64)
    return table.with_columns(truth=pl.Series(truth, dtype=pl.Float64), quantity=pl.lit(quantity))


def run_comparison_study(
    shares: list[float], spread: float, rng: np.random.Generator, person_count: int = 300, answer_count: int = 20
) -> Study:
    """Items have 12 standard normal features. People are normal around their camp, with the deviation `spread`."""
    features, centres = rng.normal(size=(200, 12)), rng.normal(0, 0.5, (len(shares), 12))
    coefficients = rng.normal(rng.choice(centres, person_count, p=shares), spread)
    items = create_item_table(features)
    crowd = popl.fit(popl.read_preferences(simulate_pairs(features, coefficients, answer_count, rng), items=items))
    # A curve's rows have a level, and an interaction has no importance.
    effects = crowd.effects().filter(pl.col("level").is_null(), pl.col("importance").is_not_null())
    truth = effects["attribute"].replace_strict(items.columns[1:], shares @ centres)
    return Study(format_verdict(crowd), create_intervals("effects", effects["effect", "low", "high"], truth))


def run_vote_study(shares: list[float], acquiescence_sd: float, rng: np.random.Generator) -> Study:
    """Each of 200 people votes on half of 40 statements."""
    camp_logits = rng.normal(0.5, 1.2, 40) + rng.normal(0, 1.2, (len(shares), 40))
    logits = rng.choice(camp_logits, 200, p=shares) + rng.normal(0, acquiescence_sd, (200, 1))
    people, items = np.nonzero(rng.random(logits.shape) < 0.5)
    is_approved = logits[people, items] > rng.logistic(size=len(people))
    crowd = popl.fit(popl.read_preferences({"annotator": people, "item": items, "approved": is_approved}))
    table = crowd.camps(len(shares)).approvals(range(40))
    truths = expit(camp_logits[..., None] + rng.normal(0, acquiescence_sd, 10_000)).mean(axis=-1)
    intervals = [
        create_intervals("camps' approvals", table[[f"camp {number}{end}" for end in ("", " low", " high")]], truth)
        for number, truth in enumerate(truths, 1)
    ]
    return Study(format_verdict(crowd), pl.concat(intervals))


def sample_products(product_count: int, rng: np.random.Generator) -> tuple[pl.DataFrame, np.ndarray]:
    """The products, and their features: an indicator of each level, and last the price."""
    products = pl.DataFrame({name: rng.choice(levels, product_count) for name, levels in LEVELS.items()})
    indicators = [products[name].to_numpy()[:, None] == LEVELS[name] for name in ("brand", "size", "wifi")]
    prices = (products["price"].to_numpy() - np.mean(LEVELS["price"])) / np.ptp(LEVELS["price"])
    return products, np.column_stack([*indicators, prices])


def run_choice_study(shares: list[float], rng: np.random.Generator, *, has_none: bool) -> Study:
    """Each of 150 people chooses among three random products eight times. Five random markets are then simulated.

    People are normal around their camp, with a log-normal slope of price. The truth is that of 100,000 people.
    """
    centres = rng.normal(0, 0.6, 9) + rng.normal(0, 0.6, (len(shares), 9))
    deviations = rng.uniform(0.1, 0.7, 9)
    centres[:, -2], deviations[-2] = rng.normal(0.5, 0.3, len(shares)), 0.3
    population = rng.normal(rng.choice(centres, 100_000, p=shares), deviations)
    population[:, -2] = -np.exp(population[:, -2])
    coefficients, outside_utilities = population[:, :-1], population[:, -1]
    people, tasks = np.indices((150, 8)).reshape(2, -1)
    products, features = sample_products(3 * len(tasks), rng)
    utilities = np.matvec(features.reshape(len(tasks), 3, -1), coefficients[people])
    utilities = np.column_stack([utilities, *[outside_utilities[people]] * has_none])
    is_chosen = (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1)[:, None] == np.arange(3)
    answers = products.with_columns(respondent=people.repeat(3), task=tasks.repeat(3), choice=is_chosen.ravel() * 1)
    crowd = popl.fit(popl.read_preferences(answers, columns={"code": ["0:none"]} if has_none else None))
    intervals = []
    for products, features in (sample_products(3, rng) for _ in range(5)):
        truth = softmax(np.column_stack([coefficients @ features.T, *[outside_utilities] * has_none]), axis=1)
        table = crowd.simulate_market(products, none=has_none)["share", "low", "high"]
        intervals.append(create_intervals("market shares", table, truth.mean(axis=0)))
    effects = crowd.effects().filter(pl.col("attribute").is_in(["brand", "size"]), pl.col("spread") > 0)
    truth = (coefficients[:, [1, 2, 4]] - coefficients[:, [0, 0, 3]]).std(axis=0)  # brands b and c, and the large size
    intervals.append(create_intervals("spreads", effects["spread", "spread_low", "spread_high"], truth))
    return Study(format_verdict(crowd), pl.concat(intervals))


STUDIES: dict[str, Callable[[np.random.Generator], Study]] = {
    "Pairs: one reward": partial(run_comparison_study, [1], 0),
    "Pairs: a smooth spread": partial(run_comparison_study, [1], 0.35),
    "Pairs: a smooth spread, 30 people": partial(run_comparison_study, [1], 0.35, person_count=30, answer_count=12),
    "Pairs: 2 camps, of 90 and 10%": partial(run_comparison_study, [0.9, 0.1], 0),
    "Pairs: 3 camps, of 50, 30 and 20%": partial(run_comparison_study, [0.5, 0.3, 0.2], 0),
    "Pairs: 5 equal camps": partial(run_comparison_study, [0.2] * 5, 0),
    "Votes: one reward, varied acquiescence": partial(run_vote_study, [1], 1.2),
    "Votes: 2 camps, of 70 and 30%": partial(run_vote_study, [0.7, 0.3], 0),
    "Choices: a smooth spread": partial(run_choice_study, [1], has_none=False),
    'Choices with "none": 2 overlapping camps': partial(run_choice_study, [0.6, 0.4], has_none=True),
}


def run_study(name: str, rng: np.random.Generator) -> Study:
    return STUDIES[name](rng)


def format_coverage(intervals: pl.DataFrame) -> str:
    covered_count = intervals.select(pl.col("truth").is_between("low", "high").sum()).item()
    return f"{covered_count / len(intervals):.0%} of {len(intervals):,}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--studies", type=int, default=4, help="of each kind")
    options = parser.parse_args()
    names = [name for name in STUDIES for _ in range(options.studies)]
    studies = map_in_processes(run_study, names, np.random.default_rng(options.seed).spawn(len(names)))
    rows = []
    for name in STUDIES:
        verdicts, tables = zip(*studies[names.index(name) :][: options.studies], strict=True)
        by_quantity = pl.concat(tables).group_by("quantity", maintain_order=True)
        verdict_counts = (f"{verdict} in {count}" for verdict, count in Counter(verdicts).most_common())
        coverages = (f"{quantity} {format_coverage(table)}" for (quantity,), table in by_quantity)
        rows.append([name, ", ".join(verdict_counts), ", ".join(coverages)])
    print_table(["Simulated crowd", f"Verdict, in {options.studies} studies", "Coverage"], rows)
    rows = []
    for (quantity,), table in pl.concat(study.intervals for study in studies).group_by("quantity", maintain_order=True):
        estimate, truth = table["estimate", "truth"].to_numpy().T
        error, slope = abs(estimate - truth).mean(), np.polyfit(truth, estimate, 1)[0]
        rows.append([quantity.capitalize(), format_coverage(table), f"{error:.3f}", f"{slope:.2f}"])
    print_table(["All studies", "Coverage", "Mean absolute error", "Slope of the estimate on the truth"], rows)


if __name__ == "__main__":
    main()
