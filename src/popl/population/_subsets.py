"""The best subset of items of a given size, for a slate and for TURF. Both objectives are submodular."""

from collections.abc import Callable

import numpy as np

_MAX_SEARCH_WORK, _NODE_WORK = 2**28, 2**14  # in 64-bit words; the second is a node's overhead

# From the selected rows to the objective's value after adding each row.
type _Objective = Callable[[list[int]], np.ndarray]


def select_slate(rewards: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` rows of the (items, people) `rewards` with the greatest mean maximum, and the share that each wins.

    The candidates are each person's best item, and the `count` items with the greatest mean.
    """
    rewards = rewards[candidates := np.union1d(rewards.argmax(axis=0), np.argsort(-rewards.mean(axis=1))[:count])]

    def compute_mean_maxima(rows: list[int]) -> np.ndarray:
        return np.maximum(rewards, rewards[rows].max(axis=0, initial=-np.inf)).mean(axis=1)

    slate = _search_locally(compute_mean_maxima, count)
    shares = np.bincount(rewards[slate].argmax(axis=0), minlength=count) / rewards.shape[1]
    order = np.argsort(-shares, kind="stable")
    return candidates[slate][order], shares[order]


def select_cover(is_acceptable: np.ndarray, count: int) -> tuple[list[int], bool]:
    """The `count` rows of the (items, people) mask that cover the most people, and whether that is proved.

    The rows are in greedy order.
    """
    padded = np.pad(is_acceptable, ((0, 0), (0, -is_acceptable.shape[1] % 64)))
    bitsets = np.ascontiguousarray(np.packbits(padded, axis=1)).view(np.uint64)

    def count_covered(rows: list[int]) -> np.ndarray:
        return _count_bits(bitsets | np.bitwise_or.reduce(bitsets[rows]))

    rows, is_exact = _branch_and_bound(bitsets, _search_locally(count_covered, count))
    is_selected = np.isin(np.arange(len(bitsets)), rows)
    return _extend_greedily(lambda prefix: np.where(is_selected, count_covered(prefix), -1), [], count), is_exact


def _count_bits(bitsets: np.ndarray) -> np.ndarray:
    return np.bitwise_count(bitsets).sum(axis=-1, dtype=np.int32)


def _extend_greedily(objective: _Objective, rows: list[int], count: int) -> list[int]:
    while len(rows) < count:
        values = objective(rows).astype(float)
        values[rows] = -np.inf
        rows = [*rows, int(values.argmax())]
    return rows


def _search_locally(objective: _Objective, count: int) -> list[int]:
    """Add rows greedily, then replace each in turn by the best one given the others, until a round gains nothing.

    The first row may be a compromise that later ones make redundant.
    """
    rows, previous_value = _extend_greedily(objective, [], count), -np.inf
    while rows and (value := objective(rows)[rows[0]]) > previous_value:
        previous_value = value
        for _ in range(count):
            rows = _extend_greedily(objective, rows[1:], count)
    return rows


def _branch_and_bound(bitsets: np.ndarray, best_rows: list[int]) -> tuple[list[int], bool]:
    """Improve on `best_rows`. Coverage is submodular, so the sum of k rows' separate gains bounds their joint gain."""
    count, best_count, work = len(best_rows), int(_count_bits(np.bitwise_or.reduce(bitsets[best_rows]))), 0
    coverable_count = _count_bits(np.bitwise_or.reduce(bitsets))

    def visit_node(rows: list[int], covered: np.ndarray, covered_count: int, candidates: np.ndarray) -> None:
        nonlocal best_rows, best_count, work
        if not (remaining_count := count - len(rows)):
            best_rows, best_count = rows, covered_count
            return
        work += len(candidates) * bitsets.shape[1] + _NODE_WORK
        order = np.argsort(-(gains := _count_bits(bitsets[candidates] & ~covered)), kind="stable")
        candidates, gains = candidates[order], gains[order]
        for index, row in enumerate(candidates[: len(candidates) - remaining_count + 1].tolist()):
            bound = min(covered_count + gains[index : index + remaining_count].sum(), coverable_count)
            if bound <= best_count or work > _MAX_SEARCH_WORK:
                break
            visit_node([*rows, row], covered | bitsets[row], covered_count + gains[index], candidates[index + 1 :])

    visit_node([], np.zeros(bitsets.shape[1], np.uint64), 0, np.arange(len(bitsets)))
    return best_rows, work <= _MAX_SEARCH_WORK
