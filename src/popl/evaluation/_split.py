"""Cross-validation folds, and the order in which each held-out person's tasks are revealed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from popl.preferences import UNKNOWN, Preferences
from popl.support import InputError
from popl.support.arrays import encode_rows

Unit = Literal["people", "stand-ins", "tasks"]

FOLD_COUNT = 4
_DEFAULT_ANSWER_COUNTS = (0, 1, 5, 20)
_MIN_OWNER_COUNT = 20


@dataclass(frozen=True, eq=False)
class Episode:
    """One held-out owner's rows. After n answers, those with `task_ranks < n` are known and the rest are predicted."""

    rows: np.ndarray
    task_ranks: np.ndarray

    def has_test_rows(self, answer_count: int) -> bool:
        return bool(self.task_ranks.max() >= answer_count)


@dataclass(frozen=True, eq=False)
class Split:
    """Rows nested in tasks, nested in owners. An owner is the unit of holding out and of the bootstrap.

    Owners are annotators. With too few of those, they are synthetic owners (the unit "stand-ins"), each a random
    subset of one group's tasks. Without groups either, they are tasks, and nothing is personalized.
    """

    unit: Unit
    task: np.ndarray  # each row's task index
    owner: np.ndarray  # each row's owner index; UNKNOWN for rows that are never held out
    answer_counts: tuple[int, ...]

    @classmethod
    def from_preferences(
        cls, prefs: Preferences, answer_counts: Sequence[int] | None, rng: np.random.Generator
    ) -> Split:
        singleton_tasks = -1 - np.arange(len(prefs))
        task = encode_rows(prefs.annotator, np.where(prefs.task == UNKNOWN, singleton_tasks, prefs.task))
        is_named = prefs.annotator != UNKNOWN
        task_counts = _count_tasks(prefs.annotator, task)
        has_several_tasks = is_named & np.append(task_counts > 1, False)[prefs.annotator]
        if (person_count := np.count_nonzero(task_counts > 1)) >= _MIN_OWNER_COUNT or (
            person_count > 1 and has_several_tasks.mean() >= 0.5
        ):
            owner = np.where(has_several_tasks, prefs.annotator, UNKNOWN)
            return cls("people", task, owner, _select_answer_counts(answer_counts, task_counts[task_counts > 1]))
        if prefs.people > 1:
            task = encode_rows(prefs.annotator, np.where(is_named, 0, task))
        if task.max() < 1:
            raise InputError(f"There is only one task in {prefs.reading.source}, so none can be held out. Add more.")
        if prefs.group is not None and prefs.people != 1:
            task_count = (
                2 * max(answer_counts)
                if answer_counts
                else min(2 * max(_DEFAULT_ANSWER_COUNTS), task.max() // (2 * _MIN_OWNER_COUNT))
            )
            owner = _assign_synthetic_owners(task, encode_groups(prefs)[0], task_count, rng) if task_count > 1 else task
            if np.count_nonzero((task_counts := _count_tasks(owner, task)) > 1) >= FOLD_COUNT:
                return cls("stand-ins", task, owner, _select_answer_counts(answer_counts, task_counts[task_counts > 0]))
        return cls("tasks", task, task, (0,))

    @cached_property
    def headline(self) -> int:
        """The answer count of the verdict: the largest that is below the owners' median task count."""
        task_counts = _count_tasks(self.owner, self.task)
        return max(count for count in self.answer_counts if count < np.median(task_counts[task_counts > 0]))

    def create_folds(
        self,
        max_owner_count: int,
        group: np.ndarray,
        rng: np.random.Generator,
        *,
        min_fraction: float = 0.85,
        max_task_count: int = 20_000,
    ) -> list[np.ndarray]:
        """Return row masks, each of at most a quarter of the owners, that cover all or about `max_owner_count`.

        No fold is added once `min_fraction` of that count is covered. For the unit "tasks", it is `max_task_count`.
        """
        owners, first_rows = np.unique(self.owner, return_index=True)
        groups, owners = group[first_rows][owners != UNKNOWN], owners[owners != UNKNOWN]
        # Stratify the order by group, so that a small group is represented in the held-out rows.
        order, _, sizes, ranks = _shuffle_within_groups(groups, rng)
        owners = owners[order][np.argsort((ranks + rng.random(len(order))) / sizes)]
        max_owner_count = max_task_count if self.unit == "tasks" else max_owner_count
        parts = np.array_split(owners, min(FOLD_COUNT, len(owners)))
        fold_count = min(len(parts), math.ceil(min_fraction * max_owner_count * len(parts) / len(owners)))
        return [np.isin(self.owner, part[: -(-max_owner_count // fold_count)]) for part in parts[:fold_count]]

    def generate_episodes(
        self, is_held_out: np.ndarray, rng: np.random.Generator, *, target_count: int = 100, max_repeat_count: int = 5
    ) -> Iterator[Episode]:
        """Yield the episodes of the held-out owners. An episode's `rows` index the held-out rows.

        With fewer than `target_count` owners, each has up to `max_repeat_count` task orders.
        """
        owner, task = self.owner[is_held_out], self.task[is_held_out]
        if self.unit == "tasks":
            yield Episode(np.arange(len(owner)), np.zeros(len(owner), int))
            return
        repeat_count = np.clip(target_count // len(np.unique(self.owner)), 1, max_repeat_count)
        order = np.argsort(owner, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(owner[order])) + 1):
            task_codes = encode_rows(task[rows])
            for _ in range(repeat_count):
                yield Episode(rows, rng.permutation(task_codes.max() + 1)[task_codes])


def encode_groups(prefs: Preferences) -> tuple[np.ndarray, list[str]]:
    """Return each row's group index or UNKNOWN, and the sorted group names."""
    if prefs.group is None:
        return np.full(len(prefs), UNKNOWN), []
    codes = prefs.group.rank("dense").cast(int).fill_null(0).to_numpy() - 1
    return codes, prefs.group.drop_nulls().unique().sort().to_list()


def _count_tasks(owner: np.ndarray, task: np.ndarray) -> np.ndarray:
    owners = owner[np.unique(task, return_index=True)[1]]
    return np.bincount(owners[owners != UNKNOWN])


def _select_answer_counts(requested_counts: Sequence[int] | None, task_counts: np.ndarray) -> tuple[int, ...]:
    """Return the answer counts after which enough owners have a task left to predict."""
    if requested_counts is not None:
        return tuple(sorted({0, *(int(count) for count in requested_counts if count < task_counts.max())}))
    default_counts = {count for count in _DEFAULT_ANSWER_COUNTS if count < np.quantile(task_counts, 0.75)}
    return tuple(sorted({0, min(5, int(np.median(task_counts)) - 1), *default_counts}))


def _shuffle_within_groups(groups: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Sort by group with random ties. Return the order and, for each entry, its group's start and size and its rank."""
    order = np.lexsort((rng.random(len(groups)), groups))
    _, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
    starts = np.repeat(starts, sizes)
    return order, starts, np.repeat(sizes, sizes), np.arange(len(order)) - starts


def _assign_synthetic_owners(
    task: np.ndarray, group: np.ndarray, task_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Partition each group's tasks at random into sets of about `task_count`, and return each row's set."""
    groups = group[np.unique(task, return_index=True)[1]]
    order, starts, sizes, ranks = _shuffle_within_groups(groups, rng)
    synthetic_owners = np.empty(len(groups), int)
    synthetic_owners[order] = starts + ranks % np.maximum(sizes // task_count, 1)
    return np.where(groups == UNKNOWN, UNKNOWN, synthetic_owners)[task]
