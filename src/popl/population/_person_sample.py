"""Simulated people for each posterior draw, from which any mean over people gets an estimate and an interval."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from popl.features import Features
from popl.population._members import Members
from popl.population._posterior import Z_95, Posterior

_MAX_POINT_COUNT, _MIN_POINT_COUNT = 512, 8  # in each replicate
_LATTICE_MULTIPLIER = 115  # of twelve that were tried, the one with the least error in shares
_MAX_UNIFORM_COUNT = 2**23
_MAX_REWARD_COUNT = 2**25  # beyond this many items times people, `subsample_people` takes fewer people


class Estimate(NamedTuple):
    """Posterior means and their 95% intervals, which are NaN without a posterior."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True, eq=False)
class PersonSample:
    """Each draw has two independent replicates of people. Without a posterior there is one draw of one replicate.

    The sample is fixed, so all items and all calls use common random numbers.
    """

    members: Members
    weights: np.ndarray  # (draws, replicates, people). For a camp, those outside it have nearly 0

    @classmethod
    def from_posterior(cls, posterior: Posterior) -> PersonSample:
        """Each replicate is a randomly shifted Korobov lattice, ordered so that its first 2^k points are one too."""
        posterior = posterior.select_draws(np.flatnonzero(~posterior.is_newcomer))
        dimension_count = 2 + posterior.loadings.factor_count + len(posterior.residual_heads)
        point_count = _choose_point_count(_MAX_UNIFORM_COUNT // (2 * len(posterior) * dimension_count))
        generator = [pow(_LATTICE_MULTIPLIER, power, point_count) for power in range(dimension_count)]
        indices = np.argsort(-np.gcd(np.arange(point_count), point_count), kind="stable")
        shifts = np.random.default_rng(0).random((len(posterior), 2, 1, dimension_count), np.float32)
        points = np.asarray(np.outer(indices, generator) / point_count % 1, np.float32) + shifts
        uniforms = abs(2 * (points - np.floor(points)) - 1).clip(1e-6, 1 - 1e-6)  # folding makes integrands periodic
        members = posterior.transform_uniforms(uniforms.reshape(len(posterior), -1, dimension_count))
        return cls(members, np.ones(uniforms.shape[:3], np.float32))

    @classmethod
    def from_members(cls, members: Members) -> PersonSample:
        return cls(members, members.weights[None, None].astype(np.float32))

    @property
    def has_draws(self) -> bool:
        return self.weights.shape[1] > 1

    def subsample_people(self, item_count: int, max_reward_count: int = _MAX_REWARD_COUNT) -> PersonSample:
        """The largest subsample that has at most `max_reward_count` rewards for `item_count` items."""
        point_count = _choose_point_count(max_reward_count // (max(item_count, 1) * self.weights[..., 0].size))
        if not self.has_draws or point_count >= self.weights.shape[2]:
            return self
        weights = self.weights[..., :point_count]
        scores = self.members.scores.reshape(*self.weights.shape, -1)[:, :, :point_count].reshape(weights.size, -1)
        members = replace(self.members, scores=scores, weights=np.full(weights.size, 1 / weights.size))
        return PersonSample(members, np.ascontiguousarray(weights))

    def compute_rewards(self, features: Features) -> np.ndarray:
        """The (items, people) rewards."""
        return features.penalize(self.members.compute_rewards(features))

    def compute_means(self, values: np.ndarray) -> np.ndarray:
        """The (rows, draws, replicates) means of the (rows, people) `values`."""
        sums = np.vecdot(values.reshape(len(values), *self.weights.shape), self.weights)
        return sums / self.weights.sum(axis=2, dtype=float)

    def pool_means(self, means: np.ndarray) -> np.ndarray:
        """Each row's mean over all people, from the result of `compute_means`."""
        totals = self.weights.sum(axis=2, dtype=float).ravel()
        return means.reshape(len(means), len(totals)) @ totals / totals.sum()

    def estimate_fractions(self, means: np.ndarray) -> Estimate:
        """For `means` of probabilities. The interval is normal in arcsin(sqrt(p)), which stabilizes the variance."""
        fractions = self.pool_means(means := means.clip(0, 1))
        if not self.has_draws:
            return Estimate(fractions, *np.full((2, len(means)), np.nan))
        angles, half_widths = np.arcsin(np.sqrt(fractions.clip(0, 1))), compute_half_widths(np.arcsin(np.sqrt(means)))
        low, high = np.sin(np.clip([angles - half_widths, angles + half_widths], 0, np.pi / 2)) ** 2
        return Estimate(fractions, np.minimum(low, fractions), np.maximum(high, fractions))


def _choose_point_count(max_count: int) -> int:
    """The greatest power of 2 up to `max_count`, within the limits of a replicate."""
    return 2 ** int(np.log2(np.clip(max_count, _MIN_POINT_COUNT, _MAX_POINT_COUNT)))


def compute_half_widths(means: np.ndarray) -> np.ndarray:
    """The half-widths of normal 95% intervals, from (rows, draws, 2) `means`.

    The replicates' Monte Carlo errors are independent, so their covariance over the draws is the posterior variance
    alone. The variance of the overall mean is added to that.
    """
    draw_count, centres = means.shape[1], means.mean(axis=(1, 2))
    deviations = means - centres[:, None, None]
    variances = (deviations.prod(axis=2).sum(axis=1) / max(draw_count - 1, 1)).clip(0)
    variances += deviations.mean(axis=2).var(axis=1) / draw_count
    return Z_95 * np.sqrt(variances)
