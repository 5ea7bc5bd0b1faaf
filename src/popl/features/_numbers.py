"""Transformations of numbers: winsorization, and linear splines."""

from dataclasses import dataclass

import numpy as np

from popl.support.arrays import subsample_indices

_TAIL_FRACTION, _FENCE_MULTIPLIER = 0.05, 3  # a fence is 3 interquantile ranges beyond the 5% or 95% quantile


def format_curve_block(number: str) -> str:
    """Return the key of a number's curve in `Recipe.blocks`."""
    return f"curve {number}"


def compute_winsor_limits(numbers: np.ndarray, *, max_sample_size: int = 20_000) -> np.ndarray:
    """Return the (2, columns) lower and upper clipping limits, which are unlimited on a side with no outlier.

    An outlier lies beyond widened Tukey's fences, and is clipped to the most extreme value within them.
    """
    sample = numbers[subsample_indices(len(numbers), max_sample_size)].astype(float)
    limits = np.outer([-1, 1], np.full(numbers.shape[1], np.finfo(float).max))
    quantiles = [sign * np.quantile(sign * sample, 1 - _TAIL_FRACTION, axis=0, method="lower") for sign in (-1, 1)]
    fence_distance = np.where(quantiles[1] > quantiles[0], _FENCE_MULTIPLIER * (quantiles[1] - quantiles[0]), np.inf)
    for limit, sign, quantile, extreme in zip(
        limits, (-1, 1), quantiles, (numbers.min(axis=0), numbers.max(axis=0)), strict=True
    ):
        for column in np.flatnonzero(sign * (extreme - quantile) > fence_distance):
            excess = sign * (numbers[:, column] - quantile[column])
            limit[column] = numbers[np.where(excess > fence_distance[column], -np.inf, excess).argmax(), column]
    return limits


def select_knots(
    values: np.ndarray, limits: np.ndarray, max_level_count: int = 16, quantile_count: int = 9
) -> np.ndarray:
    """Return the distinct `values` within `limits` or, if there are over `max_level_count`, their quantiles."""
    knots = np.unique(inliers := values[values == values.clip(*limits)])
    if len(knots) <= max_level_count:
        return knots
    return np.unique(np.quantile(inliers, np.linspace(0, 1, quantile_count), method="nearest"))


@dataclass(frozen=True, eq=False)
class Curve:
    """A linear spline of one number, as a ramp between each two knots.

    Each ramp has its least-squares line subtracted, so the number's linear coefficient remains its average slope,
    and a curve with zero coefficients is linear.
    """

    # The field names are keys in model files.
    knots: np.ndarray
    ends: np.ndarray  # the range of the inliers. Outside it the subtracted line is constant
    lines: np.ndarray  # (2, ramps): its slopes and intercepts, with the ends as 0 and 1

    @classmethod
    def from_values(cls, values: np.ndarray, limits: np.ndarray) -> Curve | None:
        """Put knots at the distinct inliers or their quantiles, and at each tail's median. None for under 3 knots."""
        inliers = values[values == values.clip(*limits)]
        outliers, knots = (values[values < limits[0]], values[values > limits[1]]), select_knots(values, limits)
        knots = np.union1d(knots, [np.quantile(tail, 0.5, method="nearest") for tail in outliers if len(tail)])
        if len(knots) < 3:
            return None
        ramps = cls(knots, np.array([inliers.min(), inliers.max()]), np.zeros((2, len(knots) - 1)))
        return cls(knots, ramps.ends, np.polyfit(ramps._normalize(inliers), ramps.encode(inliers), 1))

    def __len__(self) -> int:
        return len(self.knots) - 1

    @property
    def inlier_mask(self) -> np.ndarray:
        """Which ramps lie between `ends`. Each of the others leads to an outlier knot."""
        return (self.knots[:-1] >= self.ends[0]) & (self.knots[1:] <= self.ends[1])

    def encode(self, values: np.ndarray) -> np.ndarray:
        ramps = (values[:, None].clip(self.knots[:-1], self.knots[1:]) - self.knots[:-1]) / np.diff(self.knots)
        return ramps - self._normalize(values)[:, None] * self.lines[0] - self.lines[1]

    def _normalize(self, values: np.ndarray) -> np.ndarray:
        return (values.clip(*self.ends) - self.ends[0]) / np.ptp(self.ends)
