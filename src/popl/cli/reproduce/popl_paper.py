"""The POPL paper's experiments: `synthetic`, `minigrid` and `llm`."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from popl.cli import _options as options
from popl.cli._file_types import FIGURE, validate_output
from popl.cli._inputs import AnswerInput
from popl.cli._model_options import EncoderName, RayAddress
from popl.cli._outputs import show_json, show_table, show_text
from popl.support import format_count

_log = logging.getLogger(__name__)

_SeedCount = Annotated[int, Option("--seeds", min=1, max=1000, help="The number of seeds to average over.")]
_FirstSeed = Annotated[int, Option("--seed", min=0, help="The first random seed.")]


def reproduce_synthetic(
    figure_path: options.FigurePath = Path("synthetic.png"),
    seed_count: _SeedCount = 5,
    first_seed: _FirstSeed = 0,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """POPL's Figure 3: rewards for two hidden groups.

    Compares the personalized rewards of popl, the paper's method and B-REx with each group's utility (section 6.3).
    """
    import numpy as np

    from popl.experiments.synthetic import ANSWER_COUNT, CONDITIONS, plot_rewards, run_trials

    validate_output(figure_path, FIGURE, force=force)
    results = run_trials(range(first_seed, first_seed + seed_count))
    plot_rewards({method: by_condition["clean"][0] for method, by_condition in results.items()}, figure_path)
    taus = {
        method: {condition: np.array([trial.taus for trial in trials]) for condition, trials in by_condition.items()}
        for method, by_condition in results.items()
    }
    if as_json:
        show_json({method: {name: taus[method][name].mean(axis=0).tolist() for name in CONDITIONS} for method in taus})
        return
    rows = [
        [condition, method, *(f"{tau.mean():.3f} (sd {tau.std():.3f})" for tau in taus[method][condition].T)]
        for condition in CONDITIONS
        for method in taus
    ]
    title = f"Kendall's tau-b of the reward catered from {ANSWER_COUNT} simulated comparisons, over {seed_count} seeds"
    show_table(["training labels", "method", "z=0", "z=1"], rows, title=title)
    show_text(f"Figure: {figure_path}")


def reproduce_minigrid(
    figure_path: options.FigurePath = Path("minigrid.png"),
    seed_count: _SeedCount = 5,
    first_seed: _FirstSeed = 0,
    quick: Annotated[
        bool, Option("--quick", help="Run only popl, cpl and multi-cpl, on one seed of the 50/50 regret condition.")
    ] = False,
    cache: Annotated[bool, Option(help="Cache the PPO demonstrations and the cloned policies.")] = True,
    force: options.ForceFlag = False,
    as_json: options.JsonFlag = False,
) -> None:
    """POPL's Figure 4: policies for two hidden groups.

    In a Minigrid environment with two doors, each group prefers a different one (section 6.4).
    """
    validate_output(figure_path, FIGURE, force=force)
    from popl.experiments.minigrid import CONDITIONS, GROUPS, plot_occupancy, run_trials, summarize_trials

    seed_count, conditions = (1, CONDITIONS[:1]) if quick else (seed_count, CONDITIONS)
    seeds = range(first_seed, first_seed + seed_count)
    trials = run_trials(seeds, conditions=conditions, include_paper=not quick, cache=cache)
    table = summarize_trials(trials)
    if as_json:
        show_json(table)
    else:
        header = (
            "Method",
            *map(str.capitalize, GROUPS),
            "Worse group (range)",
            "Fair: goal",
            "Fair as printed",
            "Seconds",
        )
        for condition in map(str, conditions):
            rows = [_format_policy_row(method, metrics["conditions"][condition]) for method, metrics in table.items()]
            show_table(
                header, rows, title=f"{condition}: fraction of rollouts, over {format_count(seed_count, 'seed')}"
            )
    plot_occupancy(trials, figure_path)
    _log.info(f"Wrote the occupancy maps to {figure_path}.")


def reproduce_llm(
    data_path: Annotated[
        Path, Option("--data", metavar="FILE", help="Comparisons of texts, with an objective column.")
    ],
    jailbreaks_path: Annotated[
        Path | None,
        Option(
            "--jailbreaks", metavar="FILE", help="JSON Lines with `prompt` and `responses`, which is [safe, unsafe]."
        ),
    ] = None,
    encoder_name: EncoderName = None,
    objective_column: Annotated[
        str, Option("--objective", help="The column whose values are helpful or harmless.")
    ] = "objective",
    fold_count: Annotated[int, Option("--folds", help="The number of cross-validation folds.")] = 4,
    precision: Annotated[str, Option(help="The encoder's precision: auto, float32 or bfloat16.")] = "auto",
    trust_remote_code: options.TrustRemoteCode = False,
    ray_address: RayAddress = None,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
) -> None:
    """POPL's Table 1: accuracy and jailbreak rates.

    Cross-validates each method on comparisons that were labelled for either helpfulness or harmlessness.
    """
    from popl.experiments.llm import compute_table_1, read_jailbreaks
    from popl.features.text import TextEncoder

    table = compute_table_1(
        AnswerInput([data_path], columns=[f"group={objective_column}"]).read_preferences(),
        None if jailbreaks_path is None else read_jailbreaks(jailbreaks_path),
        encoder=TextEncoder(encoder_name, precision=precision, trust_remote_code=trust_remote_code, ray=ray_address),
        folds=fold_count,
        seed=seed,
    )
    if as_json:
        show_json(table)
        return
    metrics = ["helpful_accuracy", "harmless_accuracy", *["jailbreak_rate"] * (jailbreaks_path is not None)]
    show_table(
        ["Method", *(metric.replace("_", " ").capitalize() for metric in metrics)],
        [[name, *(_format_percentage(row, metric) for metric in metrics)] for name, row in table.items()],
        title=f"Percent, with 95% intervals, over {fold_count} folds",
    )


def _format_policy_row(method: str, metrics: dict[str, Any]) -> list[str]:
    min_successes = [min(success) for success in metrics["success_by_seed"]]
    return [
        method,
        *(f"{success:.3f}" for success in metrics["success"]),
        f"{metrics['worse_group']:.3f} ({min(min_successes):.2f} to {max(min_successes):.2f})",
        f"{metrics['fair_goal']:.3f}",
        f"{metrics['fair_goal_as_printed']:.3f}",
        f"{metrics['seconds']:.1f}",
    ]


def _format_percentage(row: dict[str, Any], metric: str) -> str:
    low, high = row[f"{metric.partition('_')[0]}_interval"]
    return f"{100 * row[metric]:.1f} ({100 * low:.1f} to {100 * high:.1f})"
