"""Array arithmetic that several layers need. Not imported with the package, which must start without numpy."""

from statistics import NormalDist

import numpy as np


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenate `range(start, start + length)` for each pair of `starts` and `lengths`."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return the index of the first row of each run of equal rows, followed by the row count."""
    row_count = len(columns[0])
    changes = np.ones(row_count + 1, bool)
    changes[1:row_count] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return np.flatnonzero(changes)


def encode_rows(*columns: np.ndarray) -> np.ndarray:
    """Return each row's rank among the distinct rows of `columns`, in lexicographic order."""
    order = np.lexsort(columns[::-1])
    lengths = np.diff(find_run_starts(*(column[order] for column in columns)))
    codes = np.empty(len(order), int)
    codes[order] = np.repeat(np.arange(len(lengths)), lengths)
    return codes


def subsample_indices(total_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted indices below `total_count`: a fixed random sample, unlike a stride."""
    if total_count <= max_count:
        return np.arange(total_count)
    return np.sort(np.random.default_rng(0).choice(total_count, max_count, replace=False))


def compute_wilson_interval(outcomes: np.ndarray) -> tuple[float, float]:
    """Wilson's (1927) 95% interval for the mean of `outcomes` from 0 to 1."""
    rate, shrinkage = outcomes.mean(), NormalDist().inv_cdf(0.975) ** 2 / len(outcomes)
    half_width = np.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4)
    low, high = np.clip((rate + shrinkage / 2 + np.array([-half_width, half_width])) / (1 + shrinkage), 0, 1)
    return float(min(low, rate)), float(max(high, rate))
