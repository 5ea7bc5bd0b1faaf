"""Column standardization, which makes a fit invariant to units and origins."""

from dataclasses import dataclass

import numpy as np

from popl.features._features import generate_row_slices
from popl.kernels import kernel, map_parallel
from popl.preferences import Matrix
from popl.support import InputError

_MAX_IN_MEMORY_SIZE = 2**26
_MAX_STANDARD_SCORE = 1e12  # standard deviations; past this, products overflow float32


@dataclass(frozen=True, eq=False)
class Scaling:
    centre: np.ndarray
    factor: np.ndarray  # 1 / standard deviation; 0 for a constant column

    @classmethod
    def fit(cls, parts: list[Matrix], source: str) -> Scaling:
        centres, factors = [np.zeros(0)], [np.zeros(0)]
        for part in parts:
            row_count, column_count = part.shape
            first_row = part[:1][0].astype(float)
            sums, squared_sums = _compute_moments(part, first_row)
            with np.errstate(over="ignore", invalid="ignore"):
                deviation = np.sqrt(np.maximum(squared_sums / row_count - np.square(sums / row_count), 0))
            if not np.isfinite(deviation).all():
                raise InputError(f"{source} has numbers that are too large to square. Give them in a larger unit.")
            is_varying = deviation > 1e-14 * np.abs(first_row)
            centres.append(first_row + sums / row_count)
            factors.append(np.divide(1, deviation, out=np.zeros(column_count), where=is_varying))
        return cls(np.concatenate(centres), np.concatenate(factors))

    def apply(self, parts: list[Matrix], row_count: int, source: str) -> Matrix:
        """Return the concatenated `(parts - centre) * factor`: an array if it is small, and otherwise a lazy matrix."""
        lazy_matrix = _StandardizedMatrix(parts, self, row_count)
        if row_count * len(self.centre) > _MAX_IN_MEMORY_SIZE:
            return lazy_matrix
        dense = np.empty(lazy_matrix.shape, np.float32)
        with np.errstate(over="ignore"):
            for rows in generate_row_slices(*lazy_matrix.shape):
                dense[rows] = lazy_matrix[rows]
        if dense.size and not max(dense.max(), -dense.min()) < _MAX_STANDARD_SCORE:
            row = np.flatnonzero(~(np.abs(dense) < _MAX_STANDARD_SCORE).all(axis=1))[0]
            raise InputError(
                f"Item {row + 1} of {source} has a number far outside the training range. Check its units."
            )
        return dense


def _compute_moments(part: Matrix, origin: np.ndarray) -> np.ndarray:
    """Return each column's sum and sum of squares of `part - origin`."""

    def sum_batches(batches: list[slice]) -> np.ndarray:
        moments = np.zeros((2, len(origin)))
        for rows in batches:
            _add_moments(moments, _convert_to_float(part[rows]), origin)
        return moments

    batches = list(generate_row_slices(*part.shape))
    return np.sum(map_parallel(sum_batches, [batches[start::8] for start in range(min(len(batches), 8))]), axis=0)


def _convert_to_float(raw: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(raw, np.float32 if raw.dtype in (np.float32, np.float16) else float)


@kernel
def _add_moments(moments: np.ndarray, rows: np.ndarray, origin: np.ndarray) -> None:
    for row in rows:
        for column in range(len(origin)):
            deviation = row[column] - origin[column]
            moments[0, column] += deviation
            moments[1, column] += deviation * deviation


@dataclass(frozen=True, eq=False)
class _StandardizedMatrix:
    parts: list[Matrix]
    scaling: Scaling
    row_count: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, len(self.scaling.centre)

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        row_count = len(range(self.row_count)[rows]) if isinstance(rows, slice) else len(rows)
        dense, start = np.empty((row_count, self.shape[1]), np.float32), 0
        for part in self.parts:
            raw, columns = part[rows], slice(start, start + part.shape[1])
            centre, factor = self.scaling.centre[columns], self.scaling.factor[columns]
            if raw.dtype == np.float32:
                np.subtract(raw, centre.astype(np.float32), out=dense[:, columns])
                dense[:, columns] *= factor.astype(np.float32)
            else:
                dense[:, columns] = (raw - centre) * factor
            start = columns.stop
        return dense

    def get_unscaled(self) -> tuple[Matrix, np.ndarray, np.ndarray] | None:
        """Return (matrix, factor, shift) with `self == matrix * factor + shift`, or None if float32 is imprecise."""
        shift = -self.scaling.centre * self.scaling.factor
        if len(self.parts) > 1 or self.parts[0][:1].dtype != np.float32 or np.abs(shift).max() > 100:
            return None
        return self.parts[0], self.scaling.factor.astype(np.float32), shift.astype(np.float32)
