"""Selects the next question: by weighted show counts in a new study, and by expected information with a given model."""

import secrets

import numpy as np

from popl.population import compute_normal_information
from popl.preferences import OUTSIDE
from popl.study._items import ItemTable
from popl.study._predictor import OnlinePredictor, RespondentPosterior
from popl.study._responses import Response

_BASE_WEIGHT = 0.1  # an item's weight is this plus its probability of being the fair pick
_SHOW_CANDIDATE_COUNT, _INFORMATION_CANDIDATE_COUNT = 4, 64
# For each time that the person has seen an item: the factor on its weight, and that on its expected information.
_WEIGHT_REPEAT_PENALTY, _INFORMATION_REPEAT_PENALTY, _MAX_REPEAT_COUNT = 0.5, 0.75, 100


class QuestionSelector:
    """`fingerprints` are equal for items that cannot be told apart; the outside option's is last."""

    def __init__(self, items: ItemTable, fingerprints: np.ndarray, show_counts: np.ndarray, *, votes: bool) -> None:
        self.show_counts = show_counts
        self._fingerprints, self._contexts, self._votes = fingerprints, items.contexts, votes
        rows = np.flatnonzero(items.offered)
        identities = np.column_stack([items.contexts[rows].astype(np.uint64), fingerprints[rows]])
        rows = np.sort(rows[np.unique(identities, axis=0, return_index=True)[1]])
        contexts = items.contexts[rows]
        self._rows = rows if votes else rows[np.bincount(contexts)[contexts] > 1]
        self._selectable_rows = set(self._rows.tolist())
        sizes = np.bincount(items.contexts[self._rows])
        self._question_count = len(self._rows) if votes else int(sizes @ (sizes - 1)) // 2

    def count_open_questions(self, responses: list[Response]) -> int:
        """The number of questions that a person with these `responses` has not been asked."""
        asked = {frozenset((left, right)) for left, right, _ in responses if self._is_selectable(left, right)}
        return self._question_count - len(asked)

    def is_open(self, left: int, right: int, responses: list[Response]) -> bool:
        """Whether a question that was opened earlier can still be asked, after any moderation since."""
        sides = {left, right}
        return self._is_selectable(left, right) and all(
            {response.left, response.right} != sides for response in responses
        )

    def select(
        self, responses: list[Response], predictor: OnlinePredictor | None, posterior: RespondentPosterior | None
    ) -> tuple[int, int] | None:
        """None if the person has been asked everything. Several threads may call this at once."""
        rng = np.random.default_rng([self.show_counts.sum(), len(responses)])
        asked = np.array([response[:2] for response in responses if min(response[:2]) >= OUTSIDE], int).reshape(-1, 2)
        repeat_counts = np.bincount(asked[asked >= 0], minlength=len(self.show_counts) + 1).clip(max=_MAX_REPEAT_COUNT)
        excluded = self._fingerprints[asked].sum(axis=1)
        pick_probabilities = predictor.pick_probabilities if predictor else None
        if predictor and posterior and pick_probabilities is None:
            excluded = np.append(excluded, predictor.answered)
            pair = self._select_by_information(predictor, posterior, repeat_counts, excluded, rng)
        else:
            pair = self._select_by_show_counts(pick_probabilities, repeat_counts, excluded, rng)
        if pair is None:
            return None
        self.show_counts[pair[pair >= 0]] += 1
        left, right = pair if self._votes or secrets.randbits(1) else pair[::-1]
        return int(left), int(right)

    def _select_by_show_counts(
        self,
        pick_probabilities: np.ndarray | None,
        repeat_counts: np.ndarray,
        excluded: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray | None:
        """The items with the fewest shows per unit of weight, so that shows become proportional to weights."""
        rows = self._rows
        weights = _BASE_WEIGHT + (0 if pick_probabilities is None else pick_probabilities[rows])
        weights = weights * _WEIGHT_REPEAT_PENALTY ** repeat_counts[rows]
        keys = (self.show_counts[rows] + 1 + rng.random(len(rows))) / weights
        indices, pairs = self._find_candidates(keys, _SHOW_CANDIDATE_COUNT, excluded)
        if not len(pairs):
            return None
        return np.append(rows[indices], OUTSIDE)[pairs[np.append(keys[indices], 0)[pairs].sum(axis=1).argmin()]]

    def _select_by_information(
        self,
        predictor: OnlinePredictor,
        posterior: RespondentPosterior,
        repeat_counts: np.ndarray,
        excluded: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray | None:
        """The question that teaches most about the person, among items sampled in proportion to their variance."""
        weights = (predictor.variances[self._rows] + 1e-12) * _INFORMATION_REPEAT_PENALTY ** repeat_counts[self._rows]
        keys = rng.standard_exponential(len(weights)) / weights
        indices, pairs = self._find_candidates(keys, _INFORMATION_CANDIDATE_COUNT, excluded)
        if not len(pairs):
            return None
        rows, (first, second) = np.append(self._rows[indices], OUTSIDE), pairs.T
        deviations = predictor.sample_deviations(posterior, rows[:-1], rng)
        covariance, means = np.pad(deviations @ deviations.T, (0, 1)), posterior.rewards[rows]
        variances = covariance[first, first] + covariance[second, second] - 2 * covariance[first, second]
        information = compute_normal_information(means[first] - means[second], variances.clip(0)).clip(0) + 1e-9
        penalties = _INFORMATION_REPEAT_PENALTY ** repeat_counts[rows]
        return rows[pairs[(information * penalties[first] * penalties[second]).argmax()]]

    def _is_selectable(self, left: int, right: int) -> bool:
        rows = self._selectable_rows
        return left in rows and (right == OUTSIDE if self._votes else right in rows and right != left)

    def _find_candidates(self, keys: np.ndarray, count: int, excluded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the `count` lowest `keys`, and their open pairs. `count` doubles until a pair is open."""
        while True:
            indices = self._find_lowest_keys(keys, count)
            pairs = self._list_open_pairs(self._rows[indices], excluded)
            if len(pairs) or count >= len(keys):
                return indices, pairs
            count *= 2

    def _find_lowest_keys(self, keys: np.ndarray, count: int) -> np.ndarray:
        """The indices of the `count` lowest `keys`. Items with one prompt stay together."""
        if (contexts := self._contexts[self._rows]).any() and not self._votes:
            min_keys = np.full(contexts.max() + 1, np.inf)
            np.minimum.at(min_keys, contexts, keys)
            return np.lexsort((keys, min_keys[contexts]))[:count]
        return np.argpartition(keys, min(count, len(keys)) - 1)[:count]

    def _list_open_pairs(self, rows: np.ndarray, excluded: np.ndarray) -> np.ndarray:
        """The (pairs, 2) indices into `rows` whose fingerprints' sum is not `excluded`. The outside option is last."""
        if self._votes:
            first, second = np.arange(len(rows)), np.full(len(rows), len(rows))
        else:
            contexts = self._contexts[rows]
            first, second = np.nonzero(np.triu(contexts[:, None] == contexts, 1))
        fingerprints = self._fingerprints[np.append(rows, OUTSIDE)]
        return np.column_stack([first, second])[~np.isin(fingerprints[first] + fingerprints[second], excluded)]
