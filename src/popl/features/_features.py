"""Encoded items: the input of a member's linear head."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from popl.preferences import Matrix, PickedRows, StackedRows

_MAX_BATCH_ELEMENTS, _MAX_DENSE_INDICATOR_COUNT = 2**22, 128


def generate_row_slices(row_count: int, column_count: int) -> Iterator[slice]:
    """Yield slices of `row_count` rows, each with at most `_MAX_BATCH_ELEMENTS` elements or one row."""
    batch_size = max(1, _MAX_BATCH_ELEMENTS // max(column_count, 1))
    return (slice(start, min(start + batch_size, row_count)) for start in range(0, row_count, batch_size))


@dataclass(frozen=True, eq=False)
class Features:
    """A row for each item: standardized float32 `dense` columns, then 0/1 `indicators` of categories and items.

    `dense` need not be in memory. A head is a row of weights over all the columns.
    """

    dense: Matrix
    indicators: sparse.csr_array  # `compute_differences` may return an array
    penalties: np.ndarray | None = None  # in logits, of degenerate texts. They lower scores, and enter no likelihood
    # (2, items, numbers): how far each number lies beyond its training range, on the side where a constraint lowers
    # the reward. In standard deviations of the number, and then of its winsorized feature.
    extrapolation: np.ndarray | None = None

    @classmethod
    def from_array(cls, dense: np.ndarray, width: int = 0) -> Features:
        """Any further columns, up to `width`, are indicators that are 0."""
        indicators = sparse.csr_array((len(dense), max(width - dense.shape[1], 0)), dtype=np.float32)
        return cls(dense.astype(np.float32, copy=False), indicators)

    def __len__(self) -> int:
        return self.dense.shape[0]

    @property
    def dense_width(self) -> int:
        return self.dense.shape[1]

    @property
    def width(self) -> int:
        return self.dense_width + self.indicators.shape[1]

    @cached_property
    def _unscaled(self) -> tuple[Matrix, np.ndarray, np.ndarray]:
        """`dense` as `matrix * factor + shift`. Scaling the heads instead avoids a pass over features on disk."""
        if hasattr(self.dense, "get_unscaled") and (unscaled := self.dense.get_unscaled()):
            return unscaled
        return self.dense, np.ones(self.dense_width, np.float32), np.zeros(self.dense_width, np.float32)

    @cached_property
    def _indicator_array(self) -> np.ndarray:
        return self.indicators.toarray()

    @cached_property
    def with_outside(self) -> Features:
        """A copy with a last row, at index OUTSIDE, for the outside option: only its last indicator is 1."""
        zeros = np.zeros((1, self.dense_width), np.float32)
        dense = np.vstack([self.dense, zeros]) if isinstance(self.dense, np.ndarray) else StackedRows(self.dense, zeros)
        indicator_count = self.indicators.shape[1]
        outside_indicators = sparse.eye_array(1, indicator_count, k=indicator_count - 1, dtype=np.float32)
        penalties = None if self.penalties is None else np.pad(self.penalties, (0, 1))
        extrapolation = None if self.extrapolation is None else np.pad(self.extrapolation, ((0, 0), (0, 1), (0, 0)))
        indicators = sparse.vstack([self.indicators, outside_indicators], format="csr")
        return Features(dense, indicators, penalties, extrapolation)

    def take(self, rows: np.ndarray) -> Features:
        dense = self.dense[rows] if isinstance(self.dense, np.ndarray) else PickedRows(self.dense, rows)
        penalties = None if self.penalties is None else self.penalties[rows]
        extrapolation = None if self.extrapolation is None else self.extrapolation[:, rows]
        return Features(dense, self.indicators[rows], penalties, extrapolation)

    def penalize(self, rewards: np.ndarray) -> np.ndarray:
        """Return the (items, ...) `rewards` minus each item's penalty."""
        return rewards if self.penalties is None else (rewards.T - self.penalties).T

    def create_zeros(self, row_count: int) -> Features:
        """Return `row_count` rows of zeros with the same columns."""
        return Features.from_array(np.zeros((row_count, self.dense_width), np.float32), self.width)

    def create_unit_rows(self, columns: np.ndarray) -> Features:
        """Return a row for each of the dense `columns`, which is 1 in that column and 0 elsewhere."""
        return Features.from_array(columns[:, None] == np.arange(self.dense_width), self.width)

    def concatenate(self, *others: Features) -> Features:
        """Return these rows followed by those of `others`, in memory and without penalties."""
        indicators = sparse.vstack([sparse.csr_array(batch.indicators) for batch in (self, *others)], format="csr")
        return Features(np.vstack([batch.dense[:] for batch in (self, *others)]), indicators)

    def compute_differences(self, first: np.ndarray, second: np.ndarray) -> Features:
        """Return the features of the `first` items minus those of the `second`, in memory."""
        matrix, factor, _ = self._unscaled
        dense = matrix[first] - matrix[second]
        dense *= factor
        # On a few columns, the overhead of a sparse operation exceeds the cost of the dense one.
        indicator_count = self.indicators.shape[1]
        element_count = indicator_count * max(len(self), len(first))
        is_small = indicator_count <= _MAX_DENSE_INDICATOR_COUNT and element_count <= _MAX_BATCH_ELEMENTS
        indicators = self._indicator_array if is_small else self.indicators
        return Features(dense, indicators[first] - indicators[second])

    def compute_rewards(self, heads: np.ndarray) -> np.ndarray:
        """Return the (items, heads) matrix `features @ heads.T`."""
        heads, dense_width = heads.astype(np.float32, copy=False), self.dense_width
        rewards = np.zeros((len(self), len(heads)), np.float32)
        if dense_width:
            matrix, factor, shift = self._unscaled
            scaled = heads[:, :dense_width].T if matrix is self.dense else (heads[:, :dense_width] * factor).T
            for rows in generate_row_slices(len(self), dense_width):
                np.matmul(matrix[rows], scaled, out=rewards[rows])
            if matrix is not self.dense:
                rewards += heads[:, :dense_width] @ shift
        if self.indicators.shape[1]:
            rewards += self.indicators @ heads[:, dense_width:].T
        return rewards

    def multiply_transposed(self, weights: np.ndarray) -> np.ndarray:
        """Return `weights.T @ features` for (items, heads) `weights`: the adjoint of `compute_rewards`."""
        weights, dense_width = weights.astype(np.float32, copy=False), self.dense_width
        heads = np.zeros((weights.shape[1], self.width), np.float32)
        if dense_width:
            matrix, factor, shift = self._unscaled
            for rows in generate_row_slices(len(self), dense_width):
                heads[:, :dense_width] += weights[rows].T @ matrix[rows]
            if matrix is not self.dense:
                heads[:, :dense_width] = heads[:, :dense_width] * factor + np.outer(weights.sum(axis=0), shift)
        if self.indicators.shape[1]:
            heads[:, dense_width:] = (self.indicators.T @ weights).T
        return heads

    def compute_squared_norms(self, scale: np.ndarray) -> np.ndarray:
        """Return `sum((row * scale) ** 2)` for each row."""
        return Features(np.square(self.dense[:]), self.indicators**2).compute_rewards(np.square(scale)[None])[:, 0]

    def compute_fingerprints(self) -> np.ndarray:
        """Return a 64-bit hash of each row."""
        multipliers = np.random.PCG64(0).random_raw(self.width) | np.uint64(1)
        hashes = self.indicators.astype(np.uint64) @ multipliers[self.dense_width :]
        for rows in generate_row_slices(len(self), self.dense_width):
            hashes[rows] += np.ascontiguousarray(self.dense[rows]).view(np.uint32) @ multipliers[: self.dense_width]
        return hashes * (hashes >> np.uint64(29) | np.uint64(1))  # so that sums of two do not collide
