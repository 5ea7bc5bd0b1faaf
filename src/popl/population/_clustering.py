"""The verdict on a crowd's camps, and the best groups of any number."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import scipy

from popl.evolution import resample_indices

Verdict = Literal["camps", "spread", "one", "unconfirmed"]


@dataclass(frozen=True, eq=False)
class Clustering:
    """The groups of the crowd's members. A person's model keeps the crowd's, so that each group means the same."""

    embedding: np.ndarray  # (crowd members, axes): members are near where they would answer alike
    weights: np.ndarray  # the members' shares of the crowd
    verdict: Verdict = "unconfirmed"
    responsibilities: np.ndarray | None = None  # (crowd members, camps)
    person_count: int = 0  # named people with more than one answer
    # For each number of camps tried: held-out log-likelihood per person over the pooled model, and its standard error.
    evidence: dict[int, tuple[float, float]] = field(default_factory=dict)
    camp_numbers: tuple[int, ...] = ()  # in the camps' names, if those were kept from an earlier crowd
    disagreement: tuple[float, ...] = ()  # the interval of the difference in choice probability between people
    acquiescence_dominates: bool = False  # whether people differ mainly in how readily they say yes
    may_lack_camp: bool = False  # whether the answers are too few to show every camp, whatever the verdict
    answer_counts: np.ndarray | None = None  # (default groups, item weights)
    member_indices: np.ndarray | None = None  # the crowd member that each of a person's members descends from

    @classmethod
    def from_points(cls, points: np.ndarray, weights: np.ndarray, *, person_count: int = 0) -> Clustering:
        return cls(compute_principal_components(points).astype(np.float32), weights, person_count=person_count)

    @property
    def camp_count(self) -> int:
        return 1 if self.responsibilities is None or self.verdict != "camps" else self.responsibilities.shape[1]

    @property
    def default_group_count(self) -> int:
        """A spread is described by its two sides."""
        return 2 if self.verdict == "spread" else self.camp_count

    def get_camp_numbers(self, count: int) -> tuple[int, ...]:
        return self.camp_numbers if len(self.camp_numbers) == count else tuple(range(1, count + 1))

    def with_camps(self, labels: np.ndarray) -> Clustering:
        return replace(self, verdict="camps", responsibilities=self._sort_by_share(labels))

    def compute_responsibilities(self, count: int, sample_size: int = 2000) -> np.ndarray:
        """The (crowd members, groups) probabilities for the best `count` groups, largest first."""
        if self.responsibilities is not None and self.responsibilities.shape[1] == count:
            return self.responsibilities
        if count == 1:
            return np.ones((len(self.weights), 1))
        sample = resample_indices(self.weights, sample_size, np.random.default_rng(0))
        return self._sort_by_share(cluster_points(self.embedding, count, sample))

    def select_members(self, values: np.ndarray) -> np.ndarray:
        """From a row for each of the crowd's members to a row for each member of this population."""
        return values if self.member_indices is None else values[self.member_indices]

    def _sort_by_share(self, labels: np.ndarray) -> np.ndarray:
        """A member with no weight is a newcomer, who might be in any group."""
        responsibilities = (labels[:, None] == np.unique(labels[self.weights > 0])).astype(float)
        responsibilities[self.weights == 0] = shares = self.weights @ responsibilities
        return responsibilities[:, np.argsort(-shares, kind="stable")]


def normalize_rows(points: np.ndarray) -> np.ndarray:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-30)


def compute_principal_components(points: np.ndarray, rank: int = 10) -> np.ndarray:
    centred = points - points.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1][:, : -rank - 1 : -1]


def cluster_points(
    points: np.ndarray, count: int, sample: np.ndarray | slice = slice(None), run_count: int = 4
) -> np.ndarray:
    """Each point's label, by the best of `run_count` runs of k-means++ on `sample`. There are at most `count`."""
    vq, rng, training = scipy.cluster.vq, np.random.default_rng(0), points[sample]
    count = min(count, len(np.unique(training[:, 0].round(5))))
    with warnings.catch_warnings(action="ignore"):  # an empty cluster only raises that run's distortion
        runs = [vq.kmeans2(training, count, minit="++", seed=rng)[0] for _ in range(run_count)]
    return vq.vq(points, min(runs, key=lambda centroids: np.square(vq.vq(training, centroids)[1]).sum()))[0]
