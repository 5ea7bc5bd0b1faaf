"""The input of every method: encoded items and the choices among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from popl.features import Features, Recipe, generate_row_slices
from popl.likelihood import Choices
from popl.support.arrays import subsample_indices

_MAX_SAMPLE_ELEMENTS = 2**23


@dataclass(frozen=True, eq=False)
class Problem:
    """A row is a row of `choices`. A head is a vector of coefficients over the features."""

    recipe: Recipe
    features: Features
    chosen: np.ndarray  # an item index for each comparison
    rejected: np.ndarray
    choices: Choices

    @property
    def row_count(self) -> int:
        return len(self.choices.rows)

    @cached_property
    def winner_minus_loser(self) -> sparse.csr_array:
        items = np.column_stack([self.chosen, self.rejected])[self.choices.rows].ravel()
        entries = np.tile(np.array([1, -1], np.float32), self.row_count), items, np.arange(0, len(items) + 1, 2)
        return sparse.csr_array(entries, shape=(self.row_count, len(self.features)))

    @cached_property
    def _cached_differences(self) -> Features | None:
        """The feature differences of all rows, or None if computing margins from item rewards is cheaper."""
        features = self.features
        if features.indicators.shape[1] or not isinstance(features.dense, np.ndarray) or self.row_count > len(features):
            return None
        return self.compute_differences(self.choices.rows)

    def compute_differences(self, comparison_indices: np.ndarray) -> Features:
        return self.features.compute_differences(self.chosen[comparison_indices], self.rejected[comparison_indices])

    def iterate_differences(self) -> Iterator[Features]:
        """Yield the rows' feature differences in batches of a few megabytes."""
        for batch in generate_row_slices(self.row_count, self.features.dense_width):
            yield self.compute_differences(self.choices.rows[batch])

    @cached_property
    def sample_differences(self) -> Features:
        """The feature differences of a fixed subsample of at most 4,096 rows, for estimating their moments."""
        max_row_count = int(np.clip(_MAX_SAMPLE_ELEMENTS // max(self.features.dense_width, 1), 1024, 4096))
        return self.compute_differences(self.choices.rows[subsample_indices(self.row_count, max_row_count)])

    @cached_property
    def damping(self) -> np.ndarray:
        """The factor (3 / max(kurtosis, 3))² for each dense feature's differences, and 1 for each indicator.

        Standardization inflates a feature that is rarely nonzero, which would give extreme rewards where it is.
        """
        squares = np.square(self.sample_differences.dense[:])
        kurtosis = np.square(squares).mean(axis=0) / (np.square(squares.mean(axis=0)) + 1e-12)
        return np.append((3 / kurtosis.clip(3)) ** 2, np.ones(self.features.indicators.shape[1])).astype(np.float32)

    def select_people(self, person_indices: np.ndarray) -> Problem:
        return replace(self, choices=self.choices.select_people(person_indices))

    def compute_margins(self, heads: np.ndarray) -> np.ndarray:
        """Return the (rows, heads) margins: the chosen item's reward minus the rejected item's."""
        if self._cached_differences is not None:
            return self._cached_differences.compute_rewards(heads)
        return self.winner_minus_loser @ self.features.compute_rewards(heads)

    def compute_gradients(self, margin_gradients: np.ndarray) -> np.ndarray:
        """Apply the transpose of `compute_margins` to (rows, heads) `margin_gradients`, giving (heads, features)."""
        if self._cached_differences is not None:
            return self._cached_differences.multiply_transposed(margin_gradients)
        return self.features.multiply_transposed(self.winner_minus_loser.T @ margin_gradients)

    def compute_indicator_usage(self) -> np.ndarray:
        """Return for each indicator column the weighted fraction of rows whose two items differ in it."""
        weights = self.choices.row_weights
        return abs(self.winner_minus_loser @ self.features.indicators).T @ (weights / weights.sum())

    def compute_comparison_margins(self, heads: np.ndarray, comparison_indices: np.ndarray) -> np.ndarray:
        """Return the (comparisons, heads) margins of the comparisons at `comparison_indices`."""
        return self.compute_differences(comparison_indices).compute_rewards(heads)
