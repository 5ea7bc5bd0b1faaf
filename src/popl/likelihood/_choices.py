"""Comparisons grouped for the likelihood: rows within choices within people."""

from dataclasses import dataclass, replace

import numpy as np

from popl.likelihood._orders import RankingStructure, subsample_ties
from popl.support.arrays import concatenate_ranges, encode_rows, find_run_starts

_MAX_TOTAL_WEIGHT, _MAX_PAIR_WEIGHT = 1e8, 1e3  # of all comparisons, and of a named person's on one pair


@dataclass(frozen=True)
class Choices:
    """Multinomial logit choices, each with one winner and a row for each loser.

    A ranking is one choice: its first item against each other item in rank order, where `beaten` counts the later
    rows whose items rank below a row's item. A worst pick is a choice whose rows share their loser. A tie is two
    opposite choices of half the weight. A choice with no annotator is a separate person with the choice's weight.

    The field names are keys in stored files.
    """

    rows: np.ndarray  # the comparison index of each row
    signs: np.ndarray  # -1 for the reversed half of a tie
    beaten: np.ndarray
    choice_starts: np.ndarray  # offsets into `rows`, followed by the row count
    choice_weights: np.ndarray
    sides: np.ndarray  # the display position of each choice's winner, from 0; negative if unknown
    person_starts: np.ndarray  # offsets into the choices, followed by the choice count
    person_weights: np.ndarray
    annotators: np.ndarray  # each person's annotator code; negative if unnamed

    @classmethod
    def from_comparisons(
        cls,
        chosen: np.ndarray,
        rejected: np.ndarray,
        *,
        annotator: np.ndarray | None = None,
        task: np.ndarray | None = None,
        tie: np.ndarray | None = None,
        weight: np.ndarray | None = None,
        side: np.ndarray | None = None,
    ) -> Choices:
        """Group comparisons into choices. Each array has an entry per comparison; a negative code means unknown."""
        comparison_count = len(chosen)
        annotator = np.full(comparison_count, -1) if annotator is None else annotator
        tie = np.zeros(comparison_count, bool) if tie is None else tie
        weight = np.ones(comparison_count) if weight is None else _limit_weights(weight, chosen, rejected, annotator)
        if task is not None and (tie_indices := np.flatnonzero((task >= 0) & tie)).size:
            weight = weight.astype(float)
            weight[tie_indices] *= subsample_ties(annotator[tie_indices], task[tie_indices])
        choice_codes, beaten, is_retained = (
            np.arange(comparison_count),
            np.zeros(comparison_count, np.int64),
            (chosen != rejected) & (weight > 0),
        )
        if task is not None and (task_rows := np.flatnonzero((task >= 0) & is_retained & ~tie)).size:
            structure = RankingStructure.from_pairs(
                annotator[task_rows], task[task_rows], chosen[task_rows], rejected[task_rows]
            )
            is_retained[task_rows], beaten[task_rows] = ~structure.is_implied, structure.beaten
            task_rows, task_choice_codes = (
                task_rows[~structure.is_implied],
                structure.choice_codes[~structure.is_implied],
            )
            # A repeated pair starts a new choice instead of adding a loser.
            choice_codes[task_rows] = comparison_count + encode_rows(
                task_choice_codes,
                _count_previous_occurrences(encode_rows(task_choice_codes, chosen[task_rows], rejected[task_rows])),
            )
        rows = np.flatnonzero(is_retained)
        rows = np.repeat(rows, 1 + tie[rows])
        signs = np.where(np.diff(rows, prepend=-1) == 0, -1, 1).astype(np.float32)
        person_codes = np.where(annotator[rows] < 0, -1 - choice_codes[rows], annotator[rows])
        order = np.lexsort((-beaten[rows], -signs, choice_codes[rows], person_codes))
        rows, signs, person_codes = rows[order], signs[order], person_codes[order]
        choice_starts = find_run_starts(choice_codes[rows], signs)
        first_rows = choice_starts[:-1]
        weights = np.add.reduceat(weight[rows], first_rows) / np.diff(choice_starts) if len(rows) else np.zeros(0)
        person_starts = find_run_starts(person_codes[first_rows])
        is_named = person_codes[first_rows] >= 0
        choice_weights = np.where(is_named, weights, 1) * np.where(tie[rows[first_rows]], 0.5, 1)
        person_weights = np.where(is_named, 1, weights)[person_starts[:-1]]
        annotators = person_codes[first_rows][person_starts[:-1]]
        sides = np.full(len(first_rows), -1) if side is None else side[rows[first_rows]]
        return cls(
            rows, signs, beaten[rows], choice_starts, choice_weights, sides, person_starts, person_weights, annotators
        )

    @property
    def person_count(self) -> int:
        return len(self.person_weights)

    @property
    def row_starts(self) -> np.ndarray:
        """The offset of each person's first row, followed by the row count."""
        return self.choice_starts[self.person_starts]

    @property
    def row_person_indices(self) -> np.ndarray:
        return np.repeat(np.arange(self.person_count), np.diff(self.row_starts))

    @property
    def choice_person_indices(self) -> np.ndarray:
        return np.repeat(np.arange(self.person_count), np.diff(self.person_starts))

    @property
    def row_weights(self) -> np.ndarray:
        weights = self.choice_weights * self.person_weights[self.choice_person_indices]
        return np.repeat(weights, np.diff(self.choice_starts))

    @property
    def pick_counts(self) -> np.ndarray:
        """The number of picks in each choice: 1, or k - 1 for a ranking of k items."""
        return 1 + np.add.reduceat(self.beaten > 0, self.choice_starts[:-1], dtype=int)

    @property
    def answer_counts(self) -> np.ndarray:
        """The number of picks by each person. The two halves of a tie count as one."""
        is_forward = self.signs[self.choice_starts[:-1]] > 0
        return np.bincount(self.choice_person_indices, self.pick_counts * is_forward, self.person_count).astype(int)

    @property
    def has_repeated_answers(self) -> np.ndarray:
        """A mask of the named people with several answers, who alone identify the covariance of coefficients."""
        return (self.annotators >= 0) & (self.answer_counts > 1)

    @property
    def identifies_covariance(self) -> bool:
        """Whether anybody gave several answers. Otherwise the default model narrows the priors that answers cannot."""
        return bool(self.has_repeated_answers.any())

    def split_people(self, row_count: int) -> np.ndarray:
        """Return the offsets of batches of people with about `row_count` rows each, followed by `person_count`."""
        starts = self.row_starts
        return np.unique([*np.searchsorted(starts, np.arange(0, starts[-1], max(row_count, 1))), self.person_count])

    def select_people(self, person_indices: np.ndarray) -> Choices:
        """Return the choices of the people at `person_indices`, in that order."""
        choice_indices, person_starts = _select_segments(self.person_starts, person_indices)
        row_indices, choice_starts = _select_segments(self.choice_starts, choice_indices)
        return Choices(
            self.rows[row_indices],
            self.signs[row_indices],
            self.beaten[row_indices],
            choice_starts,
            self.choice_weights[choice_indices],
            self.sides[choice_indices],
            person_starts,
            self.person_weights[person_indices],
            self.annotators[person_indices],
        )

    def concatenate(self, other: Choices) -> Choices:
        """Append the people of `other`. The result's `rows` index this object's rows followed by those of `other`."""
        fields = {name: np.append(array, getattr(other, name)) for name, array in vars(self).items()}
        for name in "choice_starts", "person_starts":
            fields[name] = np.append(getattr(self, name), getattr(self, name)[-1] + getattr(other, name)[1:])
        return Choices(**fields).renumber_rows()

    def merge_by_annotator(self) -> Choices:
        """Merge people with equal annotator codes, and sort them by code."""
        sorted_choices = self.select_people(np.argsort(self.annotators, kind="stable"))
        first_indices = (starts := find_run_starts(sorted_choices.annotators))[:-1]
        merged_fields = {
            "person_weights": sorted_choices.person_weights[first_indices],
            "annotators": sorted_choices.annotators[first_indices],
        }
        return replace(sorted_choices, person_starts=sorted_choices.person_starts[starts], **merged_fields)

    @property
    def is_consistent(self) -> bool:
        """Whether shapes, offsets and `beaten` are mutually consistent. The kernels do not check bounds."""
        row_count, choice_count = len(self.rows), len(self.choice_weights)
        offset_arrays = (
            (self.choice_starts, choice_count, row_count),
            (self.person_starts, self.person_count, choice_count),
        )
        return bool(
            [array.shape for array in (self.signs, self.beaten, self.sides, self.annotators)]
            == [(row_count,), (row_count,), (choice_count,), (self.person_count,)]
            and all(
                (array.shape, array[0], array[-1]) == ((segment_count + 1,), 0, end)
                for array, segment_count, end in offset_arrays
            )
            and all((np.diff(array) > 0).all() for array, _, _ in offset_arrays)
            and (self.beaten >= 0).all()
            and (
                self.beaten < np.repeat(self.choice_starts[1:], np.diff(self.choice_starts)) - np.arange(row_count)
            ).all()
        )

    def renumber_rows(self) -> Choices:
        """Set `rows` to 0, 1, ..., to index arrays that have one entry per row instead of per comparison."""
        return replace(self, rows=np.arange(len(self.rows)))

    def as_single_choices(self) -> Choices:
        """Treat every choice as a separate unnamed person."""
        person_indices, choice_count = self.choice_person_indices, len(self.choice_weights)
        return replace(
            self,
            choice_weights=np.ones(choice_count),
            person_starts=np.arange(choice_count + 1),
            person_weights=self.choice_weights * self.person_weights[person_indices],
            annotators=-1 - np.arange(choice_count),
        )

    def as_one_person(self) -> Choices:
        """Assign all choices to one person, preserving their total weights."""
        weights = self.as_single_choices().person_weights
        return replace(
            self,
            choice_weights=weights,
            person_starts=np.array([0, len(weights)]),
            person_weights=np.ones(1),
            annotators=np.zeros(1, int),
        )


def _count_previous_occurrences(codes: np.ndarray) -> np.ndarray:
    """Return the number of earlier entries equal to each code. `codes` must cover 0 to their maximum."""
    order = np.argsort(codes, kind="stable")
    occurrence_counts = np.empty(len(order), int)
    occurrence_counts[order] = np.arange(len(order)) - find_run_starts(codes[order])[codes[order]]
    return occurrence_counts


def _select_segments(starts: np.ndarray, segment_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the element indices of the selected segments, and the offsets of those segments in the result."""
    lengths = starts[segment_indices + 1] - starts[segment_indices]
    return concatenate_ranges(starts[segment_indices], lengths), np.append(0, np.cumsum(lengths))


def _limit_weights(weights: np.ndarray, chosen: np.ndarray, rejected: np.ndarray, annotators: np.ndarray) -> np.ndarray:
    """Scale down counts that would overflow float32 gradients.

    One person's rows on one pair of items share a factor, which keeps their frequencies. Lighter pairs are unchanged.
    """
    if weights.max(initial=0) <= _MAX_PAIR_WEIGHT and weights.sum() <= _MAX_TOTAL_WEIGHT:
        return weights
    codes = encode_rows(annotators.clip(-1), np.minimum(chosen, rejected), np.maximum(chosen, rejected))
    totals = np.bincount(codes, weights)
    limits = np.where(annotators < 0, np.inf, _MAX_PAIR_WEIGHT)
    if np.minimum(weights, limits).sum() > _MAX_TOTAL_WEIGHT:
        limits = np.minimum(limits, _MAX_TOTAL_WEIGHT / len(totals))
    return weights / np.maximum(totals[codes] / limits, 1)
