"""The time and peak memory of a fit as the data grows, on simulated people. Each fit runs in a new process."""

import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from _measure import create_parser, format_number, format_seconds, measure_seconds, print_table
from _simulated import create_item_table, simulate_pairs

import popl


def simulate_attributes(row_count: int, rng: np.random.Generator, directory: Path) -> popl.Preferences:
    features, coefficients = rng.normal(size=(row_count // 10, 12)), rng.normal(0, 0.5, (2, 12))
    pairs = simulate_pairs(features, rng.choice(coefficients, row_count // 20, p=[0.6, 0.4]), 20, rng)
    return popl.read_preferences(pairs, items=create_item_table(features))


def simulate_names(row_count: int, rng: np.random.Generator, directory: Path) -> popl.Preferences:
    utilities, coefficients = rng.normal(size=(row_count // 10, 2)), rng.choice(np.eye(2), row_count // 20)
    return popl.read_preferences(simulate_pairs(utilities, coefficients, 20, rng))


def simulate_rankings(row_count: int, rng: np.random.Generator, directory: Path) -> popl.Preferences:
    utilities = rng.normal(size=row_count // 30) + rng.gumbel(size=(30, row_count // 30))
    return popl.read_preferences(pl.DataFrame({"ranking": np.argsort(-utilities).tolist()}))


def simulate_embeddings(row_count: int, rng: np.random.Generator, directory: Path) -> popl.Preferences:
    """Two hidden groups judge 32 factors of the features. The files take 33 kB for each row."""
    loadings = rng.standard_normal((32, 4096), np.float32) / np.arange(1, 33, dtype=np.float32)[:, None] ** 0.5
    factors, coefficients = rng.standard_normal((2, row_count, 32), np.float32), rng.standard_normal((2, 32))
    is_reversed = np.vecdot(factors[0] - factors[1], rng.choice(coefficients, row_count)) < rng.logistic(size=row_count)
    factors[:, is_reversed] = factors[::-1, is_reversed]
    paths = [directory / f"{side}-{row_count}.npy" for side in ("chosen", "rejected")]
    for path, side_factors in zip(paths, factors, strict=True):
        features = np.lib.format.open_memmap(path, "w+", np.float32, (row_count, 4096))
        for start in range(0, row_count, 4000):
            batch = side_factors[start : start + 4000] @ loadings
            features[start : start + 4000] = batch + rng.random(batch.shape, np.float32)
        features.flush()
    return popl.Preferences.from_arrays(*(np.load(path, mmap_mode="r") for path in paths))


INPUTS = {
    "Pairs with 12 attributes": (simulate_attributes, [100_000, 1_000_000]),
    "Pairs of a tenth as many bare names": (simulate_names, [200_000]),
    "Items in thirty full rankings": (simulate_rankings, [18_000]),
    "Memory-mapped pairs with 4,096 features": (simulate_embeddings, [20_000]),
}


def measure_fit(title: str, row_count: int, seed: int) -> list[str]:
    simulate, rng = INPUTS[title][0], np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as directory:
        popl.fit(simulate(300, rng, Path(directory)), generations=4)  # compiles or loads the kernels
        prefs = simulate(row_count, rng, Path(directory))
        seconds = measure_seconds(lambda: popl.fit(prefs))
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return [title, f"{row_count:,}", format_seconds(seconds), format_number(gigabytes)]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every number of rows")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        futures = [
            pool.submit(measure_fit, title, int(options.scale * row_count), options.seed)
            for title, (_, row_counts) in INPUTS.items()
            for row_count in row_counts
        ]
        print_table(["Default fit", "Rows", "Time", "Peak GB"], [future.result() for future in futures])


if __name__ == "__main__":
    main()
