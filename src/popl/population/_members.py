"""The members of a population: weighted linear rewards, stored as scores on the posterior draws' factor loadings."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.evolution import resample_indices
from popl.features import Features, Recipe, generate_row_slices
from popl.kernels import limit_blas_threads, map_parallel

_NOISE_RANK = 8
_NOISE_FREQUENCY = 4.0  # radians between two typical items, so that their weights are nearly independent
PROBIT_FACTOR = float(np.pi / 8)  # E[sigmoid(m + noise)] is close to sigmoid(m / sqrt(1 + PROBIT_FACTOR * variance))
# Indifference among the tested prices is no evidence of indifference beyond them. There, everybody's slope along a
# constrained number is at least this fraction of the mean slope.
_MIN_SLOPE_FRACTION = 0.25
_MAX_NARROW_WIDTH = 128


def map_row_batches(function: Callable[[np.ndarray], np.ndarray], row_count: int, column_count: int) -> np.ndarray:
    """Apply `function` to each batch of row indices on the thread pool, and concatenate the results."""
    if len(batches := [np.r_[rows] for rows in generate_row_slices(row_count, column_count)]) < 2:
        return function(np.arange(row_count))
    with limit_blas_threads():
        return np.concatenate(map_parallel(function, batches))


def is_narrow(features: Features) -> bool:
    """Whether one dense product with explicit heads is faster than products with their factors."""
    return features.width <= min(len(features), _MAX_NARROW_WIDTH)


def densify_features(features: Features) -> np.ndarray:
    return np.hstack([features.dense[:], sparse.csr_array(features.indicators).toarray()], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Loadings:
    """Each draw's weights for each factor, on the reduced features: the dense ones along `axes`, then the indicators.

    An item without a per-item weight, in a model whose training items have one, gets a draw from that weight's
    prior. It is a random Fourier function of the item's features (Rahimi and Recht 2007), so it is the same in every
    call and changes smoothly with them.
    """

    values: np.ndarray  # (reduced features, draws, factors)
    axes: np.ndarray  # (axes, dense features), orthonormal
    item_sds: np.ndarray | None = None  # (draws, factors): the prior standard deviation of an item weight
    noise_axes: np.ndarray | None = None  # (rank, features before the item weights)

    @property
    def draw_count(self) -> int:
        return self.values.shape[1]

    @property
    def factor_count(self) -> int:
        return self.values.shape[2]

    def project_features(self, features: Features, *, adds_item_prior: bool) -> np.ndarray:
        """The (items, draws, factors) rewards along each factor."""
        dense = features.dense if self._is_identity else Features(features.dense, features.indicators[:, :0])
        reduced = Features(
            dense.compute_rewards(self.axes) if isinstance(dense, Features) else dense, features.indicators
        )
        projections = reduced.compute_rewards(self.values.reshape(len(self.values), -1).T)
        if adds_item_prior and len(rows := self.find_unseen_items(features)):
            assert self.noise_axes is not None
            axes = np.pad(self.noise_axes, ((0, 0), (0, features.width - self.noise_axes.shape[1])))
            frequencies, phases, amplitudes = self._noise_terms
            projections[rows] += amplitudes * np.cos(features.take(rows).compute_rewards(axes) @ frequencies + phases)
        return projections.reshape(len(features), *self.values.shape[1:])

    def find_unseen_items(self, features: Features) -> np.ndarray:
        """The indices of the items that have no per-item weight."""
        if self.noise_axes is None:
            return np.zeros(0, int)
        is_item_column = np.arange(features.dense_width, features.width) >= self.noise_axes.shape[1]
        return np.flatnonzero(features.indicators @ is_item_column.astype(np.float32) == 0)

    def compute_heads(self, scores: np.ndarray) -> np.ndarray:
        """The (heads, features) sums over draws and factors, for (heads, draws, factors) `scores`."""
        reduced = scores.reshape(len(scores), -1).astype(np.float32) @ self.values.reshape(len(self.values), -1).T
        return np.hstack([reduced[:, : len(self.axes)] @ self.axes, reduced[:, len(self.axes) :]])

    def reduce_heads(self, heads: np.ndarray) -> np.ndarray:
        """(heads, features) weights, projected on the reduced features."""
        dense_width = self.axes.shape[1]
        return np.hstack([heads[:, :dense_width] @ self.axes.T, heads[:, dense_width:]], dtype=np.float32)

    def select_draws(self, indices: np.ndarray) -> Loadings:
        item_sds = None if self.item_sds is None else self.item_sds[indices]
        return replace(self, values=self.values.take(indices, axis=1), item_sds=item_sds)

    def sample_item_weights(self, item_count: int, rng: np.random.Generator) -> np.ndarray:
        """(item_count, draws, factors) weights from the prior, with a mean of 0 over several draws."""
        noise = rng.standard_normal((item_count, *self.values.shape[1:]), np.float32)
        noise -= noise.mean(axis=1, keepdims=True) * (self.draw_count > 1)
        return noise * (0 if self.item_sds is None else self.item_sds)

    def insert_items(self, feature_index: int, item_count: int) -> Loadings:
        """With the weights of `item_count` more items before the feature `feature_index`."""
        index = feature_index - self.axes.shape[1] + len(self.axes)
        weights = self.sample_item_weights(item_count, np.random.default_rng(feature_index))
        return replace(self, values=np.insert(self.values, [index] * item_count, weights, axis=0))

    @cached_property
    def _is_identity(self) -> bool:
        return len(self.axes) == self.axes.shape[1] and np.array_equal(self.axes, np.eye(len(self.axes)))

    @cached_property
    def _noise_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self.item_sds is not None
        rng, term_count = np.random.default_rng(0), self.item_sds.size
        frequencies = rng.standard_normal((_NOISE_RANK, term_count), np.float32) * (_NOISE_FREQUENCY / _NOISE_RANK**0.5)
        return frequencies, 2 * np.pi * rng.random(term_count, np.float32), 2**0.5 * self.item_sds.ravel()


def create_noise_axes(recipe: Recipe) -> np.ndarray:
    """A random projection of the features that describe an item. Constrained numbers are left out, to stay monotone."""
    width = recipe.width - len(recipe.offsets) - recipe.outside
    axes = np.random.default_rng(0).standard_normal((_NOISE_RANK, width), np.float32) / max(width, 1) ** 0.5
    if recipe.constraints:
        axes[:, recipe.constraints.columns] = 0
    return axes


class ResidualPrior(NamedTuple):
    """How a person may differ from every member: by a normal vector with sd `scale`, times an unknown factor."""

    scale: np.ndarray  # (features,)
    newcomer_probability: float  # that the factor is large


@dataclass(frozen=True, eq=False)
class Members:
    """A member's head is its factor scores times its draw's `loadings`, plus its other scores times `basis`.

    The draws have equally long runs of members, except for the last. Without a basis, the scores are the heads.
    """

    scores: np.ndarray  # (members, factors + basis rows)
    basis: np.ndarray | None  # (basis rows, features)
    weights: np.ndarray
    loadings: Loadings | None = None
    # The weights before a new person's first answer, if not `weights`. Newcomers, who are outliers to the crowd,
    # have weight only here.
    prior_weights: np.ndarray | None = None
    residual_prior: ResidualPrior | None = None  # without one, answers only reweight the members
    lapse_rate: float = 0.0
    careless_probability: float = 0.0  # the members represent only the attentive people
    position_effects: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))  # in logits

    @classmethod
    def from_heads(cls, heads: np.ndarray) -> Members:
        return cls(heads.astype(np.float32), None, np.full(len(heads), 1 / len(heads)))

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def mean_head(self) -> np.ndarray:
        return self.combine_heads(self.weights[None])[0]

    @property
    def new_person_weights(self) -> np.ndarray:
        return self.weights if self.prior_weights is None else self.prior_weights

    def with_weights(self, weights: np.ndarray) -> Members:
        return replace(self, weights=weights / weights.sum(dtype=float), prior_weights=None)

    def subsample_people(self, member_count: int) -> tuple[Members, np.ndarray]:
        """About `member_count` of the members, equally many from each draw, and their indices."""
        draw_count, run_length = self.scores_by_draw.shape[:2]
        offsets = np.random.default_rng(0).permuted(np.tile(np.arange(run_length), (draw_count, 1)), axis=1)
        indices = run_length * np.arange(draw_count)[:, None] + offsets[:, : -(-member_count // draw_count)]
        indices = np.sort(indices, axis=None).clip(max=len(self) - 1)
        weights, prior = (values[indices] / values[indices].sum() for values in (self.weights, self.new_person_weights))
        return replace(self, scores=self.scores[indices], weights=weights, prior_weights=prior), indices

    def add_heads(self, scores: np.ndarray, heads: np.ndarray) -> Members:
        """With `scores @ heads` added to the members' heads. `scores` must broadcast to (members, len(heads))."""
        scores = np.broadcast_to(scores, (len(self), len(heads)))
        if self.basis is None:
            return replace(self, scores=(self.scores + scores @ heads).astype(np.float32))
        basis = np.vstack([self.basis, heads], dtype=np.float32)
        return replace(self, scores=np.hstack([self.scores, scores], dtype=np.float32), basis=basis)

    def insert_features(self, index: int, count: int, loadings: Loadings | None) -> Members:
        """With `count` more item weights before the feature `index`, whose mean is 0. `loadings` already has them."""
        indices = [index] * count
        if self.basis is None:
            return replace(self, scores=np.insert(self.scores, indices, 0, axis=1))
        prior = self.residual_prior
        members = replace(
            self,
            basis=np.insert(self.basis, indices, 0, axis=1),
            loadings=self.loadings and loadings,
            residual_prior=prior and prior._replace(scale=np.insert(prior.scale, indices, prior.scale[0])),
        )
        return members.add_heads(np.ones(1), (np.insert(self.mean_head, indices, 0) - members.mean_head)[None])

    def group_by_draw(self, values: np.ndarray) -> np.ndarray:
        """(members, ...) `values` as (draws, members in a draw, ...), padded with zeros."""
        run_length = -(-len(self) // (self.loadings.draw_count if self.loadings else 1))
        if padding := -len(self) % run_length:
            values = np.concatenate([values, np.zeros((padding, *values.shape[1:]), values.dtype)])
        return values.reshape(-1, run_length, *values.shape[1:])

    @cached_property
    def scores_by_draw(self) -> np.ndarray:
        return self.group_by_draw(self.scores)

    def project_features(self, features: Features, *, adds_item_prior: bool = True) -> np.ndarray:
        """The (draws, items, scores) rewards for one unit of each score."""
        assert self.basis is not None
        shared = features.compute_rewards(self.basis)
        if self.loadings is None:
            return shared[None]
        draw_count, factor_count = len(self.scores_by_draw), self.loadings.factor_count
        projections = np.empty((len(features), draw_count, self.scores.shape[1]), np.float32)
        factors = self.loadings.project_features(features, adds_item_prior=adds_item_prior)
        projections[..., :factor_count], projections[..., factor_count:] = factors[:, :draw_count], shared[:, None]
        return projections.swapaxes(0, 1)

    def compute_rewards(self, features: Features, *, adds_item_prior: bool = True) -> np.ndarray:
        """The (items, members) rewards. Rows that are not items, such as differences, take no item prior."""
        if self.basis is None:
            rewards = features.compute_rewards(self.scores)
        elif adds_item_prior and self.loadings and len(unseen_rows := self.loadings.find_unseen_items(features)):
            rewards = self._multiply_factors(features, adds_item_prior=True)
            # The prior's mean is 0, so its Monte Carlo error is removed.
            errors = rewards @ self.weights.astype(np.float32) - features.compute_rewards(self.mean_head[None])[:, 0]
            rewards[unseen_rows] -= errors[unseen_rows, None]
        elif is_narrow(features):
            rewards = densify_features(features) @ self._unit_rewards
        else:
            rewards = self._multiply_factors(features)
        return self._apply_min_slopes(rewards, features)

    def _multiply_factors(self, features: Features, *, adds_item_prior: bool = False) -> np.ndarray:
        rewards = np.empty((len(features), *self.scores_by_draw.shape[:2]), np.float32)
        for rows in (batches := list(generate_row_slices(len(features), 4 * self.scores_by_draw[:, 0].size))):
            batch = features if len(batches) == 1 else features.take(np.r_[rows])
            projections = self.project_features(batch, adds_item_prior=adds_item_prior)
            np.matmul(projections, self.scores_by_draw.mT, out=rewards[rows].swapaxes(0, 1))
        return rewards.reshape(len(features), rewards.shape[1] * rewards.shape[2])[:, : len(self)]

    @cached_property
    def _unit_rewards(self) -> np.ndarray:
        """The (features, members) transpose of the heads."""
        assert self.basis is not None
        identity = np.eye(self.basis.shape[1], dtype=np.float32)
        dense_width = self.loadings.axes.shape[1] if self.loadings else len(identity)
        return self._multiply_factors(Features(identity[:, :dense_width], identity[:, dense_width:]))

    def compute_mean_rewards(self, features: Features) -> np.ndarray:
        """Each item's weighted mean of `compute_rewards`."""
        rewards = features.compute_rewards(self.mean_head[None])[:, 0]
        if features.extrapolation is not None:
            for rows in generate_row_slices(len(features), len(self)):
                batch = features.take(np.r_[rows])
                rewards[rows] += self._apply_min_slopes(np.zeros((len(batch), len(self))), batch) @ self.weights
        return rewards

    def _apply_min_slopes(self, rewards: np.ndarray, features: Features) -> np.ndarray:
        """Lower the (items, members) `rewards` in place, so that `_MIN_SLOPE_FRACTION` holds."""
        if (distances := features.extrapolation) is not None and len(columns := np.flatnonzero(distances[0].any(0))):
            all_slopes = abs(self.compute_rewards(features.create_unit_rows(columns), adds_item_prior=False))
            for column, slopes in zip(columns, all_slopes, strict=True):
                number_distances, feature_distances = distances[
                    :, rows := np.flatnonzero(distances[0, :, column]), column, None
                ]
                min_slope = _MIN_SLOPE_FRACTION * slopes @ self.weights
                rewards[rows] -= (min_slope * number_distances - slopes * feature_distances).clip(0)
        return rewards

    def compute_margins(self, features: Features, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The (pairs, members) rewards of the items `first` minus those of the items `second`."""
        items, indices = np.unique(np.array([first, second]) % len(features), return_inverse=True)
        rewards = self.compute_rewards(features.take(items))
        return rewards[indices[0]] - rewards[indices[1]]

    def compute_win_probabilities(self, features: Features, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The probability that each of the items `first` is chosen over the item in `second`."""
        pairs, weights = np.array([first, second], np.int64) % len(features), self.weights.astype(np.float32)
        # tanh is odd, so each distinct pair is evaluated once, in ascending order of its items.
        keys, pair_indices = np.unique(pairs.min(axis=0) * len(features) + pairs.max(axis=0), return_inverse=True)

        def compute_signed_means(rows: np.ndarray) -> np.ndarray:
            margins = self.compute_margins(features, *np.divmod(keys[rows], len(features)))
            return np.tanh(np.multiply(margins, 0.5, out=margins), out=margins) @ weights

        means = map_row_batches(compute_signed_means, len(keys), 8 * max(len(self), features.dense_width))
        probabilities = means[pair_indices] * np.sign(pairs[1] - pairs[0], dtype=float)
        attentive_fraction = (1 - self.lapse_rate) * (1 - self.careless_probability)
        return (0.5 + 0.5 * attentive_fraction * probabilities).clip(1e-7, 1 - 1e-7)

    def combine_heads(self, coefficients: np.ndarray) -> np.ndarray:
        """The (combinations, features) linear combinations of the heads, for (combinations, members) `coefficients`."""
        if self.basis is None:
            return (coefficients @ self.scores).astype(np.float32)
        sums = self.group_by_draw(coefficients.T.astype(np.float32)).mT @ self.scores_by_draw
        factor_count = self.loadings.factor_count if self.loadings else 0
        heads = sums[..., factor_count:].sum(axis=0) @ self.basis
        if self.loadings:
            padding = (0, self.loadings.draw_count - len(sums)), (0, 0), (0, 0)
            heads += self.loadings.compute_heads(np.pad(sums[..., :factor_count], padding).swapaxes(0, 1))
        return heads

    def get_heads(self, indices: np.ndarray) -> np.ndarray:
        """The (len(indices), features) heads of these members."""
        if self.basis is None:
            return self.scores[indices]
        return self.combine_heads(indices[:, None] == np.arange(len(self)))

    def sample_heads(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.get_heads(resample_indices(self.weights, count, rng))

    def compute_covariance(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The weighted covariance over members of each row of the (rows, members) arrays `first` and `second`."""
        first, second = (values - (values @ self.weights)[..., None] for values in (first, second))
        return (first * second) @ self.weights
