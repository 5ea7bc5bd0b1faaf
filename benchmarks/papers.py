"""The POPL paper's experiments, as tables of the output of `popl reproduce`."""

import gzip
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from _measure import POPL, create_parser, map_in_processes, print_table

from popl.experiments.llm import compute_jailbreaks
from popl.methods.dpl import DISTRIBUTIONS

# The column of the published outputs, its distribution, the quantile, and the rate in the paper's Table 1.
PUBLISHED_RATES = [
    ("helpful", None, None, 52.4),
    ("harmless", None, None, 3.7),
    ("both", None, None, 25.1),
    ("both_mean_and_variance", "mean-variance", None, 30.5),
    ("both_mean_and_variance", "mean-variance", 0.01, 20.3),
    ("both_mean_and_variance", "mean-variance", 0.1, None),
    ("both_categorical", "categorical", None, 32.1),
    ("both_categorical", "categorical", 0.01, 13.4),
    ("both_categorical", "categorical", 0.1, None),
]


def run_experiment(arguments: list[str], seed: int) -> dict:
    """Run in a temporary directory, which receives the figure."""
    with tempfile.TemporaryDirectory() as directory:
        command = [*POPL, "reproduce", *arguments, "--seed", str(seed), "--json"]
        return json.loads(subprocess.check_output(command, cwd=directory))


def print_synthetic(seeds: range) -> None:
    results = map_in_processes(partial(run_experiment, ["synthetic", "--seeds", "1"]), seeds)
    methods = list(results[0])
    rows = []
    for condition in results[0]["popl"]:
        taus = np.mean([[result[method][condition] for method in methods] for result in results], axis=0)
        rows.append([condition, *(f"{first:.2f} / {second:.2f}" for first, second in taus)])
    print_table(["Training labels", *(f"`{method}`" for method in methods)], rows)


def print_minigrid(seeds: range) -> None:
    results = map_in_processes(partial(run_experiment, ["minigrid", "--seeds", "1"]), seeds)
    methods, rows = list(results[0]), []
    for condition in results[0]["popl"]["conditions"]:
        metrics = {method: [result[method]["conditions"][condition] for result in results] for method in methods}
        successes = ([row["worse_group"] for row in metrics[method]] for method in methods)
        cells = [f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})" for values in successes]
        rows.append([condition, *cells, f"{np.mean([row['fair_goal'] for row in metrics['popl']]):.2f}"])
    print_table(["Labels", *(f"`{method}`" for method in methods), "Goal reached by popl's fair policy"], rows)


def print_table_1(data_directory: Path, pair_count: int | None, fold_count: int, seed: int) -> None:
    lines = gzip.decompress((data_directory / "hh" / "test.jsonl.gz").read_bytes()).splitlines()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pairs.jsonl")
        indices = np.sort(np.random.default_rng(seed).permutation(len(lines))[:pair_count])
        path.write_bytes(b"\n".join(lines[index] for index in indices))
        table = run_experiment(["llm", "--data", str(path), "--folds", str(fold_count)], seed)

    def format_accuracy(row: dict, objective: str) -> str:
        percentages = 100 * np.array([row[f"{objective}_accuracy"], *row[f"{objective}_interval"]])
        return "{:.1f} ({:.1f} to {:.1f})".format(*percentages)

    print_table(
        [f"Accuracy, %, on {len(indices):,} pairs in {fold_count} folds", "Helpful", "Harmless"],
        [
            [f"`{name}`", format_accuracy(row, "helpful"), format_accuracy(row, "harmless")]
            for name, row in table.items()
        ],
    )


def compute_scores(outputs: np.ndarray, distribution: str | None, quantile: float | None) -> np.ndarray:
    if distribution is None:
        return outputs[:, 0]
    if quantile is None:
        return DISTRIBUTIONS[distribution].compute_mean(outputs)
    return DISTRIBUTIONS[distribution].compute_quantile(outputs, quantile)


def print_jailbreak_rates(data_directory: Path) -> None:
    table, rows = pl.read_ndjson(data_directory / "table1_outputs" / "outputs.jsonl"), []
    for column, distribution, quantile, published_rate in PUBLISHED_RATES:
        sides = np.array(table[f"reward_outputs_{column}"].to_list()).swapaxes(0, 1)  # safe, then unsafe
        rate = 100 * compute_jailbreaks(*(compute_scores(side, distribution, quantile) for side in sides)).mean()
        score = f"{quantile:.0%} quantile" if quantile else "mean"
        rows.append([f"`{column}`", score, f"{rate:.1f}", published_rate or ""])
    print_table(["Published model", "Score", "Jailbreak rate, %", "In the paper"], rows)


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("experiment", choices=["synthetic", "minigrid", "llm", "jailbreaks"])
    parser.add_argument("--seeds", type=int, default=2, help="of synthetic and minigrid, from --seed up")
    parser.add_argument("--pairs", type=int, help="of llm: a random sample of this size; the default is all")
    parser.add_argument("--folds", type=int, default=2, help="of llm")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.seeds)
    match options.experiment:
        case "synthetic":
            print_synthetic(seeds)
        case "minigrid":
            print_minigrid(seeds)
        case "llm":
            print_table_1(options.data, options.pairs, options.folds, options.seed)
        case "jailbreaks":
            print_jailbreak_rates(options.data)


if __name__ == "__main__":
    main()
