"""Groups within a crowd: their posterior draws, their probabilities of a yes, and their counts of votes."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from popl.features import Features
from popl.population._covariates import MIN_GROUP_SIZE
from popl.population._members import PROBIT_FACTOR, Members, map_row_batches
from popl.population._person_sample import PersonSample
from popl.population._posterior import PEOPLE_PER_DRAW, Z_95, Posterior
from popl.preferences import OUTSIDE, UNKNOWN, Preferences
from popl.support.arrays import subsample_indices


class GroupClassifier:
    """Fisher's linear discriminant on the rewards of a few items, fitted to the groups of a crowd's members."""

    def __init__(
        self, members: Members, responsibilities: np.ndarray, items: Features, max_probe_count: int = 128
    ) -> None:
        self._items = items.take(subsample_indices(len(items), max_probe_count))
        points = members.compute_rewards(self._items, adds_item_prior=False).T.astype(float)
        weights = responsibilities * members.weights[:, None]
        shares = weights.sum(axis=0)
        centroids = (weights.T @ points) / shares[:, None]
        within = (points.T * members.weights) @ points - (centroids.T * shares) @ centroids
        ridge = (1e-2 * np.trace(within) / len(within) + 1e-12) * np.eye(len(within))
        self._slopes = np.linalg.solve(within + ridge, centroids.T)
        self._intercepts = np.log(shares) - np.vecdot(centroids, self._slopes.T) / 2

    def classify_people(self, people: Members) -> np.ndarray:
        """The (draws, groups, people in a draw) indicators of each person's group."""
        slopes = people.project_features(self._items, adds_item_prior=False).mT @ self._slopes.astype(np.float32)
        labels = (people.scores_by_draw @ slopes + self._intercepts).argmax(axis=2)
        return labels[:, None] == np.arange(len(self._intercepts))[:, None]


class GroupDraws:
    """Each group's mean and covariance in each posterior draw."""

    def __init__(self, posterior: Posterior, classifier: GroupClassifier) -> None:
        self._posterior, self._classifier = posterior, classifier
        self._people, self._is_crowd_draw = posterior.sample_by_draw(4 * PEOPLE_PER_DRAW), ~posterior.is_newcomer
        # A group that is empty in a draw takes the whole crowd's mean there, which widens its intervals.
        weights = classifier.classify_people(self._people) + np.float32(1e-9)
        self._weights, scores = weights / weights.sum(axis=2, keepdims=True), self._people.scores_by_draw
        self._centroids = self._weights @ scores
        crowd_means = posterior.compute_mean_draws(self._people)
        self._means = crowd_means.scores + (self._centroids - scores.mean(axis=1, keepdims=True)).swapaxes(0, 1)
        self.mean_draws = [replace(crowd_means, scores=means) for means in self._means]

    def sample_group(self, index: int) -> PersonSample:
        sample, indicators = self._classified_sample
        return replace(sample, weights=indicators[:, index].reshape(sample.weights.shape) + np.float32(1e-9))

    @cached_property
    def _classified_sample(self) -> tuple[PersonSample, np.ndarray]:
        sample = PersonSample.from_posterior(self._posterior)
        return sample, self._classifier.classify_people(sample.members)

    @cached_property
    def _covariances(self) -> np.ndarray:
        """(groups, draws, scores, scores)"""
        scores, centroids = self._people.scores_by_draw, self._centroids.swapaxes(0, 1)
        moments = [(scores.mT * weights[:, None]) @ scores for weights in self._weights.swapaxes(0, 1)]
        return moments - centroids[..., None] * centroids[..., None, :]

    def compute_approvals(self, features: Features, origin: Features) -> np.ndarray:
        """The (draws, groups, items) values of 2 p - 1, where p is the group's probability of a yes."""
        projections = self._people.project_features(features) - self._people.project_features(origin)
        variances = np.stack([np.vecdot(projections @ matrix, projections) for matrix in self._covariances], axis=1)
        margins = self._means.swapaxes(0, 1) @ projections.mT
        return np.tanh(0.5 * margins / np.sqrt(1 + PROBIT_FACTOR * variances.clip(0)))[self._is_crowd_draw]


class Approvals(NamedTuple):
    """Each array has shape (groups, items)."""

    probability: np.ndarray
    low: np.ndarray
    high: np.ndarray


def compute_approvals(
    members: Members, responsibilities: np.ndarray, draws: GroupDraws | None, features: Features, origin: Features
) -> Approvals:
    """The intervals are normal in arcsin(2 p - 1), which stabilises the variance. Without `draws` their width is 0."""
    weights = responsibilities * members.weights[:, None] + 1e-300
    weights, origin_rewards = np.asarray(weights / weights.sum(axis=0), np.float32), members.compute_rewards(origin)

    def compute_angles_and_errors(rows: np.ndarray) -> np.ndarray:
        batch = features.take(rows)
        signed = np.tanh((members.compute_rewards(batch) - origin_rewards) / 2) @ weights
        angles = np.arcsin((1 - members.lapse_rate) * signed.clip(-1, 1))
        if draws is None:
            return np.dstack([angles, 0 * angles])
        # Quantiles ignore the occasional draw in which a camp has merged with another. Sorting first is faster.
        draw_angles = np.sort(np.arcsin((1 - members.lapse_rate) * draws.compute_approvals(batch, origin)).T.copy())
        return np.dstack([angles, np.ptp(np.quantile(draw_angles, [0.16, 0.84], axis=2), axis=0) / 2])

    column_count = 8 * max(len(members), features.dense_width)
    angles, errors = map_row_batches(compute_angles_and_errors, len(features), column_count).astype(float).T
    ends = (angles + sign * Z_95 * errors for sign in (0, -1, 1))
    return Approvals(*(0.5 + 0.5 * np.sin(end.clip(-np.pi / 2, np.pi / 2)) for end in ends))


def count_votes(prefs: Preferences, groups: np.ndarray, group_count: int) -> dict[str, np.ndarray]:
    """The (groups, items) counts of each kind of vote. `groups` has each annotator's, and then that of the unnamed."""
    votes = prefs.take(prefs.are_votes)
    entries = {
        "agree": np.column_stack([votes.annotator, votes.chosen]),
        "disagree": np.column_stack([votes.annotator, votes.rejected]),
        "pass": prefs.passes,
    }
    counts = {kind: np.zeros((group_count + 1, len(prefs.items) + 1), int) for kind in entries}
    for kind, pairs in entries.items():
        np.add.at(counts[kind], (groups[pairs[:, 0]], pairs[:, 1]), 1)
    return {kind: table[:UNKNOWN, :OUTSIDE] for kind, table in counts.items()}


def is_large_group(answer_counts: np.ndarray, min_fraction: float = 0.1) -> bool:
    """Whether people with these `answer_counts` may be described together.

    This is the p% rule of statistical disclosure control: the people beyond the `MIN_GROUP_SIZE - 1` most active ones
    must give `min_fraction` as many answers as the most active one. A few stray ids thus do not make a group large.
    """
    counts = np.sort(answer_counts)[::-1]
    return bool(counts[MIN_GROUP_SIZE - 1 :].sum() >= min_fraction * counts.max(initial=1))
