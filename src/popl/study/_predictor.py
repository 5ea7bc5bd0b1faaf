"""A crowd prepared for a study's items, so that one person's answers can be read between two questions."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from popl.evaluation import MIN_PEOPLE
from popl.evolution import resample_indices
from popl.features import Features, generate_row_slices
from popl.kernels.lanes import LANES
from popl.likelihood import Choices
from popl.population import (
    Answers,
    Members,
    Personalizer,
    Population,
    ResidualPrior,
    has_enough_answers,
    is_established,
)
from popl.preferences import OUTSIDE
from popl.study._items import ItemTable
from popl.study._responses import Response, compute_outcomes

_SAMPLE_SIZE = 64  # members from which a person's covariance is estimated
_MAX_CACHED_REWARD_COUNT = 2**25  # items times members, at 4 bytes each
_FAVOURITE_Z = 3  # standard errors by which a favourite must lead the average; the best of many leads by two by chance


class RespondentPosterior(NamedTuple):
    """One person's posterior."""

    weights: np.ndarray  # of the members
    tempered_weights: np.ndarray  # which never degenerate
    rewards: np.ndarray  # of the items that the predictor knows, and last of the outside option if there is one
    chosen_rows: np.ndarray  # the items that the person preferred or accepted
    answer_count: int


class CampSummary(NamedTuple):
    name: str
    share: float
    favourite_rows: list[int]  # one, or none without evidence


def warm_up_personalization() -> None:
    """Compile or load the kernels of `infer_posterior`. With only two members, it runs the mode search too."""
    heads = np.eye(2, dtype=np.float32)
    members = replace(
        Members.from_heads(heads), residual_prior=ResidualPrior(np.ones(2, np.float32), 0.5), careless_probability=0.1
    )
    answers = _create_answers(Features.from_array(heads), np.array([0]), np.array([1]), np.array([False]), np.ones(1))
    resample_indices(_infer_posterior(members, answers).tempered_weights, _SAMPLE_SIZE, np.random.default_rng(0))


def _create_answers(
    features: Features, chosen: np.ndarray, rejected: np.ndarray, tie: np.ndarray, weight: np.ndarray
) -> Answers:
    """One person's comparisons of the rows of `features`, without position effects or covariates."""
    choices = Choices.from_comparisons(chosen, rejected, annotator=np.zeros(len(tie), int), tie=tie, weight=weight)
    return Answers(features, chosen, rejected, choices, np.zeros(len(tie)), np.zeros((1, 0), int))


def _infer_posterior(
    members: Members, answers: Answers, member_rewards: np.ndarray | None = None
) -> RespondentPosterior:
    person = Personalizer(members).infer_posteriors(answers, rewards=member_rewards)
    rewards = answers.features.compute_rewards(person.compute_mean_heads(members))[:, 0]
    return RespondentPosterior(person.weights[0], person.tempered_weights[0], rewards, np.zeros(0, int), 0)


class OnlinePredictor:
    """It holds only arrays, so it can be made in another process.

    A new study's refit gives `pick_probabilities`: for each item, that it is nearly the fairest.
    """

    def __init__(
        self, crowd: Population, features: Features, items: ItemTable, pick_probabilities: np.ndarray | None = None
    ) -> None:
        self._members, self._item_count, self._has_outside = crowd.members, len(features), crowd.recipe.outside
        features, clustering = Features(features.dense[:], features.indicators), crowd.clustering
        self._features = features.with_outside if self._has_outside else features
        self._offered, self._contexts, self.pick_probabilities = items.offered, items.contexts, pick_probabilities
        self.fingerprints, self.answered = self._features.compute_fingerprints(), crowd.answered
        mean_rewards = self._compute_rewards(crowd.members.mean_head)
        self._prior = RespondentPosterior(crowd.weights, crowd.weights, mean_rewards, np.zeros(0, int), 0)
        self._member_rewards = None
        if pick_probabilities is None:
            if len(features) * len(self._members) <= _MAX_CACHED_REWARD_COUNT:
                padding = (0, 0), (0, -len(self._members) % LANES)  # as `Personalizer` requires
                self._member_rewards = np.pad(self._members.compute_rewards(self._features), padding)
            self.variances = self._compute_variances()
        self.verdict, self._are_bare_names = clustering.verdict, crowd.recipe.reads_only_names
        leads, counts = self._compute_leads(mean_rewards), crowd.count_answers(features)
        # Whether there is evidence of what the crowd thinks of each item.
        self._is_assessed = items.offered & self._has_favourites(crowd, leads)
        if self._are_bare_names and counts is not None:
            self._is_assessed &= has_enough_answers(counts.sum(axis=0, keepdims=True))
        order = np.argsort(np.where(self._is_assessed, -leads, np.inf), kind="stable")
        self.crowd_ranks = (np.argsort(order) + 1) * self._is_assessed  # 0 without evidence
        self.responsibilities = clustering.select_members(clustering.compute_responsibilities(clustering.camp_count))
        numbers, shares = clustering.get_camp_numbers(clustering.camp_count), crowd.weights @ self.responsibilities
        heads = crowd.members.combine_heads(self.responsibilities.T * crowd.weights)
        self.camps = [
            CampSummary(f"camp {number}", share, self.find_group_favourites(head, 1))
            for number, share, head in zip(numbers, shares.tolist(), heads, strict=True)
        ]

    def infer_posterior(self, responses: list[Response]) -> RespondentPosterior:
        chosen, rejected, tie, is_valid = compute_outcomes(*zip(*responses, strict=True))
        is_valid &= self._has_outside | (np.minimum(chosen, rejected) != OUTSIDE)
        chosen, rejected, tie = chosen[is_valid], rejected[is_valid], tie[is_valid]
        # A personal model has learned some answers already.
        weight = 1.0 * ~np.isin(self.fingerprints[chosen] + self.fingerprints[rejected], self.answered)
        answers = _create_answers(self._features, chosen, rejected, tie, weight)
        posterior = (
            _infer_posterior(self._members, answers, self._member_rewards)
            if answers.choices.person_count
            else self._prior
        )
        return posterior._replace(chosen_rows=chosen[~tie & (chosen != OUTSIDE)], answer_count=int((~tie).sum()))

    def find_favourites(self, posterior: RespondentPosterior, max_count: int) -> list[int]:
        """The rows that the person is predicted to like most, among those for which there is evidence.

        That is their own choice of the item; or a reward over the average, where the crowd has assessed the item or
        the person has given enough answers to judge it by its features.
        """
        leads = self._compute_leads(posterior.rewards)
        is_predictable = not self._are_bare_names and has_enough_answers([posterior.answer_count])
        has_evidence = (self._is_assessed | is_predictable) & (leads > 0)
        has_evidence[posterior.chosen_rows] = True
        return _find_highest(leads, has_evidence & self._offered, max_count)

    def find_group_favourites(self, head: np.ndarray, max_count: int, mask: np.ndarray | bool = True) -> list[int]:
        """The assessed rows within `mask` with the highest rewards under `head`, if those are over the average."""
        leads = self._compute_leads(self._compute_rewards(head))
        return _find_highest(leads, self._is_assessed & mask & (leads > 0), max_count)

    def sample_deviations(
        self, posterior: RespondentPosterior, rows: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """D, such that D D' estimates the covariance of the person's rewards for the items at `rows`."""
        rows = np.append(rows, OUTSIDE) if self._has_outside else rows
        member_indices = resample_indices(posterior.tempered_weights, _SAMPLE_SIZE, rng)
        if self._member_rewards is None:
            rewards = self._members.compute_rewards(self._features.take(rows))[:, member_indices]
        else:
            rewards = self._member_rewards[rows[:, None], member_indices]
        rewards = rewards[:OUTSIDE] - rewards[OUTSIDE] if self._has_outside else rewards - rewards.mean(axis=0)
        return (rewards - rewards.mean(axis=1, keepdims=True)) / np.float32(np.sqrt(_SAMPLE_SIZE))

    def _compute_variances(self) -> np.ndarray:
        """Of each item's reward, for a person without answers."""
        batches = generate_row_slices(self._item_count, len(self._members))
        deviations = (self.sample_deviations(self._prior, np.r_[rows], np.random.default_rng(0)) for rows in batches)
        return np.concatenate([np.vecdot(batch, batch) for batch in deviations])

    def _compute_leads(self, rewards: np.ndarray) -> np.ndarray:
        """Rewards compare only within one prompt, so each is measured from the mean of its prompt's items."""
        rewards, contexts = rewards[: self._item_count], self._contexts
        means = (np.bincount(contexts, rewards) / np.bincount(contexts))[contexts] if contexts.any() else rewards.mean()
        return rewards - means

    def _compute_rewards(self, head: np.ndarray) -> np.ndarray:
        return self._features.compute_rewards(head[None])[:, 0]

    def _has_favourites(self, crowd: Population, leads: np.ndarray) -> bool:
        """Whether the answers establish that the crowd has favourites. True for a model without `mean_draws`."""
        if 0 < crowd.clustering.person_count < MIN_PEOPLE:
            return False
        if (draws := crowd.mean_draws) is None or self.verdict in ("camps", "spread"):
            return True
        rewards = draws.compute_rewards(self._features)[: self._item_count]
        best = np.where(self._offered, leads, -np.inf).argmax()
        differences = rewards[best] - rewards[self._contexts == self._contexts[best]].mean(axis=0)
        return bool(
            is_established(leads[best] - _FAVOURITE_Z * draws.compute_covariance(differences, differences) ** 0.5, 0)
        )


def _find_highest(values: np.ndarray, mask: np.ndarray, max_count: int) -> list[int]:
    """The indices of the `max_count` highest `values` within `mask`, the highest first."""
    indices = np.flatnonzero(mask)
    if len(indices) > max_count:
        indices = indices[np.argpartition(-values[indices], max_count)[:max_count]]
    return sorted(indices.tolist(), key=lambda index: (-values[index], index))
