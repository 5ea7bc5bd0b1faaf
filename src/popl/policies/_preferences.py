"""Comparisons between segments."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from popl.policies._recording import Recording, load_recording
from popl.policies._segments import Segment, require_shape, to_numeric_array, validate_segments
from popl.preferences import Items, Preferences, format_list, read_preferences
from popl.support import InputError, PathLike

StepFeatures = Callable[[np.ndarray, np.ndarray], Any]
"""Maps a batch of observations and their actions to a (steps, features) array."""


@dataclass(frozen=True, eq=False)
class SegmentPreferences:
    """Pairwise comparisons of segments, with their annotators. Segments may have any lengths."""

    segments: list[Segment]  # each pair's chosen segment, then each pair's rejected one
    names: list[str]  # each segment's name in error messages
    pairs: Preferences  # annotators, ties and weights

    @classmethod
    def from_pairs(
        cls, chosen: Iterable[Any], rejected: Iterable[Any], annotator: Any = None, **columns: Any
    ) -> SegmentPreferences:
        """Create comparisons from two lists of segments.

        Args:
            chosen: Segments or (observations, actions) pairs.
            rejected: The other segment of each pair, in the same form.
            annotator: An id for each pair.
            columns: `tie`, `weight` and `group`, with an entry for each pair.

        Returns:
            The `SegmentPreferences`.
        """
        pair_count = len(segments := validate_segments(chosen, "Chosen segment"))
        segments += validate_segments(rejected, "Rejected segment")
        if (rejected_count := len(segments) - pair_count) != pair_count:
            raise InputError(f"There are {pair_count:,} chosen segments but {rejected_count:,} rejected ones.")
        names = [f"{side} segment {index}" for side in ("Chosen", "Rejected") for index in range(pair_count)]
        for segment, name in zip(segments, names, strict=True):
            require_shape(segment, segments[0].observations.shape[1:], name)
        chosen_indices, rejected_indices = np.arange(len(names)).reshape(2, -1)
        pairs = Preferences.from_arrays(chosen_indices[:, None], rejected_indices[:, None], annotator, **columns)
        return cls(segments, names, replace(pairs, chosen=chosen_indices, rejected=rejected_indices))

    @classmethod
    def from_arrays(
        cls,
        chosen_observations: Any,
        chosen_actions: Any,
        rejected_observations: Any,
        rejected_actions: Any,
        annotator: Any = None,
        **columns: Any,
    ) -> SegmentPreferences:
        """Create comparisons from arrays of observations and actions.

        Args:
            chosen_observations: A (pairs, steps, ...) array, or a list of (steps, ...) arrays if the lengths differ.
            chosen_actions: The actions at `chosen_observations`, in the same form.
            rejected_observations: The observations of each pair's other segment, in the same form.
            rejected_actions: The actions at `rejected_observations`.
            annotator: An id for each pair.
            columns: `tie`, `weight` and `group`, with an entry for each pair.

        Returns:
            The `SegmentPreferences`.
        """
        chosen, rejected = (chosen_observations, chosen_actions), (rejected_observations, rejected_actions)
        for side, arrays in ("chosen", chosen), ("rejected", rejected):
            if len(set(lengths := list(map(len, arrays)))) > 1:
                raise InputError(f"{side}_observations has {lengths[0]:,} segments; {side}_actions has {lengths[1]:,}.")
        return cls.from_pairs(zip(*chosen, strict=True), zip(*rejected, strict=True), annotator, **columns)

    @classmethod
    def from_answers(
        cls, answers: Any, recording: Recording | PathLike, *, annotator: str | None = None
    ) -> SegmentPreferences:
        """Create comparisons from the answers that `popl ask` collected about a recording's clips.

        Args:
            answers: The answers directory, its `answers.csv`, or a frame with the same columns.
            recording: A `Recording`, or its directory.
            annotator: Select one person's answers by their id. The default is all annotators.

        Returns:
            The `SegmentPreferences`, with annotators and ties.
        """
        if not isinstance(recording, Recording):
            recording = load_recording(recording)
        if isinstance(answers, str | os.PathLike) and (directory := Path(answers).expanduser()).is_dir():
            answers = directory / "answers.csv"
            if not answers.exists():
                raise InputError(f"{directory} has no answers.csv. Run `popl ask ITEMS --answers DIRECTORY --export`.")
        pairs = read_preferences(answers, layout="names")
        source = pairs.reading.source
        if pairs.with_outside.any() or len(pairs.passes):
            raise InputError(
                f"{source} has votes on single clips, but policies are learned from comparisons of two. "
                "Run `popl ask` with --pairs and a new --answers directory."
            )
        segments_by_id = {segment.id: segment for segment in recording.segments}
        ids = pairs.items.list_labels()
        if unknown_ids := [segment_id for segment_id in ids if segment_id not in segments_by_id]:
            raise InputError(
                f"{source} has items that are not segments of the recording in {recording.directory} "
                f"({len(unknown_ids):,} of {len(ids):,}): {format_list(unknown_ids)}. "
                "Pass the recording whose items.csv the study used."
            )
        rows: Any = slice(None)
        if annotator is not None:
            if (annotator_index := pairs.annotator_ids.index_of(str(annotator))) is None:
                raise InputError(
                    f"{source} has no answers by annotator {annotator!r}. "
                    f"Its annotators are: {format_list(pairs.annotator_ids) or 'none'}."
                )
            rows = pairs.annotator == annotator_index
        segments = [segments_by_id[segment_id] for segment_id in ids]
        return cls(segments, [f"Segment {segment_id}" for segment_id in ids], pairs).take(rows)

    def __len__(self) -> int:
        return len(self.pairs)

    def __repr__(self) -> str:
        return f"SegmentPreferences({len(self):,} comparisons, {self.pairs.people:,} named people)"

    def take(self, rows: Any) -> SegmentPreferences:
        """Select comparisons.

        Args:
            rows: Indices, a mask or a slice.

        Returns:
            The selected comparisons.
        """
        pairs = self.pairs.take(rows)
        segment_indices = np.concatenate([pairs.chosen, pairs.rejected])
        chosen_indices, rejected_indices = np.arange(len(segment_indices)).reshape(2, -1)
        items = pairs.items.take(segment_indices)
        pairs = replace(pairs, items=items, chosen=chosen_indices, rejected=rejected_indices)
        segments = [self.segments[index] for index in segment_indices]
        return SegmentPreferences(segments, [self.names[index] for index in segment_indices], pairs)

    def for_rewards(self, features: StepFeatures | None = None, *, summed: bool = False) -> Preferences:
        """Convert the comparisons to feature vectors, for `popl.fit`.

        Args:
            features: A function from observations and actions to (steps, features). The default is the flattened
                observations.
            summed: Pool a segment's step features by their sum, as in the paper, instead of their mean. A model
                rejects answers with a different value of `summed`.

        Returns:
            The `Preferences`.
        """
        vectors: list[np.ndarray] = []
        for segment, name in zip(self.segments, self.names, strict=True):
            steps = compute_step_features(features, segment.observations, segment.actions, name)
            vectors.append(steps.sum(axis=0, dtype=float) / (1 if summed else len(steps)))
            if len(vectors[-1]) != len(vectors[0]):
                raise InputError(f"{name} has {len(vectors[-1])} features, but the first has {len(vectors[0])}.")
        return self.with_features(np.array(vectors), pooling="sum" if summed else "mean")

    def with_features(self, features: np.ndarray, **item_options: Any) -> Preferences:
        """Convert to `Preferences`. `features` has a row for each of `segments`; `item_options` go to `Items`."""
        return replace(self.pairs, items=Items(vectors=features, source="the segments", **item_options))


def compute_step_features(
    features: StepFeatures | None, observations: np.ndarray, actions: np.ndarray, name: str
) -> np.ndarray:
    if features is None:
        return observations.reshape(len(observations), -1)
    steps = to_numeric_array(features(observations, actions), f"{name}: the features")
    if steps.ndim != 2 or len(steps) != len(observations):
        raise InputError(f"{name}: features must return the shape ({len(observations)}, features), not {steps.shape}.")
    return steps
