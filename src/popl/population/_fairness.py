"""The fair score: a low quantile of people's rewards, after putting people on one scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popl.evolution import resample_indices
from popl.features import Features, Recipe, generate_row_slices
from popl.population._members import Members, map_row_batches
from popl.support import InputError
from popl.support.arrays import subsample_indices


class RewardNormalization(NamedTuple):
    """Comparisons fix a reward only up to a constant, and its scale says only how consistent a person is."""

    centres: np.ndarray  # each person's median reward on the training items
    factors: np.ndarray

    @classmethod
    def from_medians(cls, rewards: np.ndarray) -> RewardNormalization:
        """For (items, people) `rewards` of equal scale."""
        return cls(np.median(rewards, axis=0), np.ones(rewards.shape[1], np.float32))

    @classmethod
    def from_rewards(cls, rewards: np.ndarray, min_relative_sd: float = 0.5) -> RewardNormalization:
        """For (items, ..., people) `rewards`: a factor is the mean standard deviation divided by the person's.

        That is at least `min_relative_sd` times the mean, so that nearly indifferent people are not amplified.
        """
        sds = rewards.std(axis=0) + np.float32(1e-30)
        mean_sd = sds.mean(axis=-1, keepdims=True)
        return cls(np.median(rewards, axis=0), mean_sd / np.maximum(sds, min_relative_sd * mean_sd))


@dataclass(frozen=True, eq=False)
class PredictiveSample:
    """Equally weighted people: the `members` at `indices`."""

    members: Members
    indices: np.ndarray

    @classmethod
    def from_members(cls, members: Members, min_sample_size: int = 1000) -> PredictiveSample:
        indices = np.flatnonzero(members.weights > 1e-12)
        if np.ptp(members.weights[indices]) > 1e-12:
            indices = resample_indices(members.weights, max(len(indices), min_sample_size), np.random.default_rng(0))
        return cls(members, indices)

    def __len__(self) -> int:
        return len(self.indices)

    def compute_rewards(self, features: Features, *, adds_item_prior: bool = True) -> np.ndarray:
        rewards = np.empty((len(features), len(self)), np.float32)
        for rows in (batches := list(generate_row_slices(len(features), 8 * len(self.members)))):
            batch = features if len(batches) == 1 else features.take(np.r_[rows])
            batch_rewards = self.members.compute_rewards(batch, adds_item_prior=adds_item_prior)
            batch_rewards.take(self.indices, axis=1, out=rewards[rows], mode="clip")
        return features.penalize(rewards)

    def subsample_people(self, max_count: int) -> tuple[PredictiveSample, np.ndarray]:
        """At most `max_count` of the people, and their indices among these."""
        selected_indices = subsample_indices(len(self), max_count)
        return PredictiveSample(self.members, self.indices[selected_indices]), selected_indices


@dataclass(frozen=True, eq=False)
class FairScorer:
    """If the model has an outside option, that is everybody's 0, so a group keeps its stricter threshold."""

    people: PredictiveSample
    normalization: RewardNormalization

    @classmethod
    def from_members(cls, members: Members, recipe: Recipe, normalization: RewardNormalization | None) -> FairScorer:
        """Without a `normalization` for each member, it is measured on the recipe's reference items."""
        people = PredictiveSample.from_members(members)
        if normalization is None:
            assert recipe.reference_items is not None
            normalization = RewardNormalization.from_rewards(people.compute_rewards(recipe.reference_items))
        else:
            normalization = RewardNormalization(*(values[people.indices] for values in normalization))
        if recipe.outside:
            normalization = normalization._replace(centres=people.compute_rewards(recipe.origin)[0])
        return cls(people, normalization)

    def compute_scores(self, features: Features, quantile: float, baselines: Features | None = None) -> np.ndarray:
        def score_batch(rows: np.ndarray) -> np.ndarray:
            batch_baselines = None if baselines is None else baselines.take(rows)
            return compute_quantiles(self.compute_rewards(features.take(rows), batch_baselines), quantile)

        return map_row_batches(score_batch, len(features), 8 * len(self.people.members)).astype(float)

    def compute_rewards(self, features: Features, baselines: Features | None = None) -> np.ndarray:
        """The (items, people) normalized rewards. Each item's row of `baselines` replaces the centres."""
        rewards = self.people.compute_rewards(features)
        if baselines is None:
            rewards -= self.normalization.centres
        else:
            rewards -= self.people.compute_rewards(baselines, adds_item_prior=False)
        rewards *= self.normalization.factors
        return rewards

    def subsample_people(self, max_count: int) -> FairScorer:
        people, selected_indices = self.people.subsample_people(max_count)
        return FairScorer(people, RewardNormalization(*(values[selected_indices] for values in self.normalization)))


def compute_fair_draws(
    people: Members,
    recipe: Recipe,
    features: Features,
    quantile: float,
    baselines: Features | None = None,
    max_reference_count: int = 48,
) -> np.ndarray:
    """The (draws, items) fair scores, for `people` from `Posterior.sample_by_draw`. Newcomer draws are left out.

    A person's 0 is their median reward on `baselines`: by default the outside option, or else the reference items,
    of which each draw uses `max_reference_count`.
    """
    assert recipe.reference_items is not None
    reference_items = recipe.reference_items.take(subsample_indices(len(recipe.reference_items), max_reference_count))
    if baselines is None:
        baselines = recipe.origin if recipe.outside else reference_items
    baselines = baselines.take(subsample_indices(len(baselines), max_reference_count))
    projections = (
        people.project_features(reference_items),
        people.project_features(baselines, adds_item_prior=False),
        people.project_features(features),
    )
    scores = []
    for draw in np.flatnonzero(people.group_by_draw(people.weights)[:, 0]):
        reference_rewards, baseline_rewards, rewards = (
            rows[draw] @ people.scores_by_draw[draw].T for rows in projections
        )
        rewards = features.penalize(rewards) - np.median(baseline_rewards, axis=0)
        scores.append(
            compute_quantiles(rewards * RewardNormalization.from_rewards(reference_rewards).factors, quantile)
        )
    return np.array(scores)


def check_scoring(by: str, quantile: float) -> None:
    if by not in ("mean", "fair"):
        raise InputError(f'by must be "mean" or "fair", not {by!r}.')
    if not 0 <= quantile <= 1:
        raise InputError(f"quantile must be from 0 to 1, not {quantile!r}.")


def compute_quantiles(values: np.ndarray, quantile: float, weights: np.ndarray | None = None) -> np.ndarray:
    """For each row, the least value with at least `quantile` of the weight at or below it. Reorders the rows."""
    quantile = max(quantile - 1e-9, 1e-12)
    if weights is not None and np.ptp(weights):
        return np.quantile(values, quantile, axis=1, weights=weights, method="inverted_cdf")
    index = int(quantile * values.shape[1])
    values.partition(index, axis=1)  # np.quantile copies, and takes three times as long
    return values[:, index].copy()
