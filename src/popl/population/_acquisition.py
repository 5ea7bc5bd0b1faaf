"""Active learning: which comparison or vote is expected to give most information about a person."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import entr, expit

from popl.features import Features
from popl.population._members import PROBIT_FACTOR, Members
from popl.population._rewards import WeightedRewards
from popl.preferences import OUTSIDE, Items
from popl.support import InputError

_SAMPLE_SIZE, _ANCHOR_COUNT, _PARTNER_COUNT = 96, 12, 8


class NoQuestionsLeft(InputError):
    """Raised when every pair, or every vote, has been answered."""


@dataclass(frozen=True, eq=False)
class Questions:
    """Items encoded once, to select many questions from. Only items with the same prompt are compared."""

    features: Features
    fingerprints: np.ndarray
    contexts: np.ndarray
    votes: bool = False  # whether each question compares an item with the outside option, whose fingerprint is the last

    @classmethod
    def from_items(cls, items: Items, features: Features, *, votes: bool = False) -> Questions:
        return cls(
            features, (features.with_outside if votes else features).compute_fingerprints(), items.contexts, votes
        )

    def select_best(self, person: WeightedRewards) -> tuple[int, int]:
        """The indices of the most informative pair that `person` has not answered."""
        excluded = person.answered
        members = person.members.with_weights(person.members.new_person_weights)
        shortlist = self._shortlist_votes if self.votes else self._shortlist_pairs
        if not len(pairs := shortlist(members, excluded, np.random.default_rng(len(excluded)))):
            subject = "item" if self.votes else "pair of different items"
            raise NoQuestionsLeft(f"There is no {subject} left to ask about. Pass more items.")
        margins = members.compute_margins(self.features.with_outside if self.votes else self.features, *pairs.T)
        first, second = pairs[_compute_information(margins, members.weights).argmax()]
        return int(first), int(second)

    def _find_unanswered_pairs(self, anchors: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        """An (anchors, items) mask of the pairs that can still be asked."""
        anchor_fingerprints = self.fingerprints[anchors, None]
        is_valid = (anchor_fingerprints != self.fingerprints) & (self.contexts[anchors, None] == self.contexts)
        is_excluded = pl.Series((anchor_fingerprints + self.fingerprints).ravel()).is_in(pl.Series(excluded).implode())
        return is_valid & ~is_excluded.to_numpy().reshape(is_valid.shape)

    def _shortlist_votes(self, members: Members, excluded: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rewards = self.features.with_outside.compute_rewards(members.sample_heads(_SAMPLE_SIZE, rng))
        rows = np.flatnonzero(~np.isin(self.fingerprints[:OUTSIDE] + self.fingerprints[OUTSIDE], excluded))
        margins = rewards[rows] - rewards[OUTSIDE]
        information = compute_normal_information(margins.mean(axis=1), margins.var(axis=1))
        rows = rows[np.argsort(-information)[: _ANCHOR_COUNT * _PARTNER_COUNT]]
        return np.column_stack([rows, np.full(len(rows), OUTSIDE)])

    def _shortlist_pairs(
        self, members: Members, excluded: np.ndarray, rng: np.random.Generator, round_count: int = 3
    ) -> np.ndarray:
        """Coordinate ascent from a few anchor items, under a normal approximation to a sample of the members."""
        item_count, pairs = len(self.features), np.zeros((0, 2), int)
        rewards = self.features.compute_rewards(members.sample_heads(_SAMPLE_SIZE, rng))
        means = rewards.mean(axis=1)
        deviations = (rewards - means[:, None]) / np.float32(np.sqrt(_SAMPLE_SIZE))
        variances = np.square(deviations).sum(axis=1)
        order, partner_count = np.argsort(-variances), min(_PARTNER_COUNT, item_count)
        for start in range(0, item_count, _ANCHOR_COUNT):
            anchors, candidates = order[start : start + _ANCHOR_COUNT], []
            for _ in range(round_count):
                pair_variances = variances[anchors, None] + variances - 2 * deviations[anchors] @ deviations.T
                information = compute_normal_information(means[anchors, None] - means, pair_variances.clip(0))
                information[~self._find_unanswered_pairs(anchors, excluded)] = -np.inf
                partners = np.argpartition(-information, partner_count - 1, axis=1)[:, :partner_count]
                rows, columns = np.nonzero(np.isfinite(np.take_along_axis(information, partners, axis=1)))
                candidates.append(np.column_stack([anchors[rows], partners[rows, columns]]))
                anchors = np.unique(information.argmax(axis=1))
            if len(pairs := np.unique(np.sort(np.vstack(candidates), axis=1), axis=0)):
                break
        return pairs


def _compute_information(margins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mutual information of each answer and the member: H(E p) - E H(p), for (pairs, members) `margins`."""
    probabilities = (expit(margins) @ weights).clip(0, 1)
    return entr(probabilities) + entr(1 - probabilities) - _compute_expected_entropy(margins, np.float32(0)) @ weights


def compute_normal_information(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mutual information of an answer and its margin, where the margin is normal."""
    marginal = _compute_expected_entropy(means / np.sqrt(1 + PROBIT_FACTOR * variances), np.float32(0))
    return marginal - _compute_expected_entropy(means, variances)


def _compute_expected_entropy(means: np.ndarray, variances: np.ndarray | np.floating) -> np.ndarray:
    """E H(sigmoid(margin)) for a normal margin, after Houlsby and others (2011).

    The entropy is approximated by a Gaussian function with the same height and area, whose mean has a closed form.
    """
    total_variances = 3.585 + variances
    return 0.6931 * np.sqrt(3.585 / total_variances) * np.exp(np.maximum(-0.5 * means**2 / total_variances, -60))
