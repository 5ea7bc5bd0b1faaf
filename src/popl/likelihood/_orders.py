"""Recovery of rankings and best-worst answers from the pairs that they imply."""

from typing import NamedTuple

import numpy as np


class RankingStructure(NamedTuple):
    """The role of each pair in its task. Every array has one entry per pair."""

    choice_codes: np.ndarray  # equal for the pairs of one choice
    beaten: np.ndarray  # in a ranking, the number of items ranked below the pair's loser
    is_implied: np.ndarray  # whether the pair follows from the other pairs of its ranking

    @classmethod
    def from_pairs(
        cls, annotator: np.ndarray, task: np.ndarray, chosen: np.ndarray, rejected: np.ndarray
    ) -> RankingStructure:
        """Group the pairs of one annotator's task by winner, with two exceptions.

        If one item beats all, one loses to all and the rest are not compared, the second choice is the worst pick.
        Any other weak order with three or more levels is a ranking, which needs only its top item's pairs.
        """
        task_codes = _encode_pairs(annotator, task)
        entry_codes = _encode_pairs(np.tile(task_codes, 2), np.concatenate([chosen, rejected]))
        winner_entries, loser_entries = entry_codes[: len(chosen)], entry_codes[len(chosen) :]
        win_counts, loss_counts = (
            np.bincount(entry_indices, minlength=entry_codes.max() + 1)
            for entry_indices in (winner_entries, loser_entries)
        )
        entry_tasks = np.empty(len(win_counts), int)
        entry_tasks[winner_entries] = entry_tasks[loser_entries] = task_codes

        def count_per_task(mask: np.ndarray) -> np.ndarray:
            return np.bincount(entry_tasks, mask)

        # An entry is an item within a task. Entries are numbered by task, so sorting preserves each task's range.
        sort_keys, task_sizes = entry_tasks << 32 | win_counts, np.bincount(entry_tasks)
        sorted_keys, task_ends = np.sort(sort_keys), np.cumsum(task_sizes)[entry_tasks]
        lower_counts = np.searchsorted(sorted_keys, sort_keys) - (task_ends - task_sizes[entry_tasks])
        higher_counts = task_ends - np.searchsorted(sorted_keys, sort_keys, side="right")
        is_weak_order = count_per_task((win_counts != lower_counts) | (loss_counts != higher_counts)) == 0
        middle_counts = count_per_task((win_counts > 0) & (loss_counts > 0))
        is_best_worst = (
            is_weak_order
            & (middle_counts > 1)
            & (middle_counts == task_sizes - 2)
            & (count_per_task(win_counts == 1) == middle_counts)
        )
        is_ranking = is_weak_order & (middle_counts > 0) & ~is_best_worst
        top_entries = np.empty(len(task_sizes), int)
        top_entries[entry_tasks[loss_counts == 0]] = np.flatnonzero(loss_counts == 0)
        has_top_winner, has_lower_winner = (
            is_ranking[task_codes] & (winner_entries == top_entries[task_codes]),
            loss_counts[winner_entries] > 0,
        )
        choice_codes = np.where(is_best_worst[task_codes] & has_lower_winner, loser_entries, winner_entries)
        return cls(choice_codes, win_counts[loser_entries] * has_top_winner, is_ranking[task_codes] & has_lower_winner)


def subsample_ties(annotator: np.ndarray, task: np.ndarray) -> np.ndarray:
    """Return a weight factor for each tied pair: 1 / p with probability p, and otherwise 0 (Horvitz-Thompson).

    For a task with n tied pairs p = min(8 sqrt(2 / n), 1), so about 8 m of the m² / 2 pairs of m equal items remain.
    """
    task_codes = _encode_pairs(annotator, task)
    inclusion_probabilities = np.minimum(8 * np.sqrt(2 / np.bincount(task_codes)), 1)[task_codes]
    return (np.random.default_rng(0).random(len(task_codes)) < inclusion_probabilities) / inclusion_probabilities


def _encode_pairs(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Return the rank of each (major, minor) among the distinct pairs. Dense keys are counted instead of sorted."""
    keys = (major - major.min()).astype(np.int64) * (np.ptp(minor) + 1) + (minor - minor.min())
    if keys.max() > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1]
    return (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
