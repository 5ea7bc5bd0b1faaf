"""The models under comparison: each is fitted on the training rows, then predicts held-out people."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

import numpy as np

from popl.evaluation._split import FOLD_COUNT, Episode, Split
from popl.features import Features
from popl.kernels import limit_blas_threads
from popl.likelihood import compute_log_losses
from popl.methods import refit
from popl.population import Population
from popl.preferences import UNKNOWN, Preferences

POOLED: Final = "bradley-terry"
REFIT = "refit"

FitFunction = Callable[[Preferences, str], Any]


@dataclass(frozen=True)
class Candidate:
    model: Any
    ridge: float | None = None  # if set, the model is refitted to each person

    @property
    def is_personalized(self) -> bool:
        return self.ridge is not None or (isinstance(self.model, Population) and self.model.method != POOLED)

    def personalize(self, answers: Preferences, features: Features) -> Population:
        if self.ridge is None:
            return self.model.personalize(answers, features=features)
        return refit(self.model, answers, pull=self.ridge, features=features)


@dataclass(frozen=True, eq=False)
class HeldOutSet:
    """Held-out rows and their episodes, which are the same for every candidate."""

    prefs: Preferences
    episodes: list[Episode]

    @classmethod
    def from_split(
        cls, prefs: Preferences, split: Split, is_held_out: np.ndarray, rng: np.random.Generator
    ) -> HeldOutSet:
        return cls(prefs.take(is_held_out).without_unused_items(), list(split.generate_episodes(is_held_out, rng)))

    def get_test_rows(self, answer_count: int) -> np.ndarray:
        """Return the rows to predict after `answer_count` answers, once for each episode that predicts them."""
        return np.concatenate([episode.rows[episode.task_ranks >= answer_count] for episode in self.episodes])

    def predict(self, candidate: Candidate, answer_count: int) -> np.ndarray:
        """Return the candidate's probability that `chosen` wins, for each row of `get_test_rows`."""
        if not answer_count or not candidate.is_personalized:
            return candidate.model.predict(self.prefs)[self.get_test_rows(answer_count)]
        prefs, features = self.prefs, candidate.model.recipe.encode(self.prefs.items)
        parts = [np.zeros(0)]
        with limit_blas_threads():
            for episode in self.episodes:
                if episode.has_test_rows(answer_count):
                    is_known = episode.task_ranks < answer_count
                    person = candidate.personalize(prefs.take(episode.rows[is_known]), features)
                    parts.append(person.predict(prefs.take(episode.rows[~is_known]), features=features))
        return np.concatenate(parts)


def fit_candidates(
    names: Sequence[str],
    fit: FitFunction,
    prefs: Preferences,
    split: Split,
    is_held_out: np.ndarray,
    rng: np.random.Generator,
) -> Iterator[tuple[str, Candidate]]:
    """Yield each name and its candidate, fitted on the rows that are not held out."""
    training = prefs.take(~is_held_out)
    pooled = fit(training, POOLED)
    for name in names:
        if name == REFIT:
            yield name, Candidate(pooled, _tune_ridge(fit, prefs, split, ~is_held_out, rng))
        else:
            yield name, Candidate(pooled if name == POOLED else fit(training, name))


def _tune_ridge(
    fit: FitFunction,
    prefs: Preferences,
    split: Split,
    is_training: np.ndarray,
    rng: np.random.Generator,
    *,
    max_owner_count: int = 80,
    base: float = 3.0,
    max_exponent: int = 6,
) -> float:
    """Search the powers of `base` for a local minimum of log loss, on owners excluded from an inner pooled fit."""
    owners = rng.permutation(np.unique(split.owner[is_training & (split.owner != UNKNOWN)]))
    if len(owners) < 2:
        return 1.0
    is_tuning = np.isin(split.owner, owners[: min(max_owner_count, -(-len(owners) // (FOLD_COUNT - 1)))])
    held_out_set = HeldOutSet.from_split(prefs, split, is_tuning, rng)
    answer_count = split.headline or split.answer_counts[1]
    test_prefs = held_out_set.prefs.take(held_out_set.get_test_rows(answer_count))
    pooled = fit(prefs.take(is_training & ~is_tuning), POOLED)

    @cache
    def compute_loss(exponent: int) -> float:
        probabilities = held_out_set.predict(Candidate(pooled, base**exponent), answer_count)
        return float(compute_log_losses(probabilities, test_prefs.tie) @ test_prefs.weight)

    exponent = 0
    for _ in range(max_exponent):
        exponent = min(exponent, exponent - 1, exponent + 1, key=compute_loss)
    return base**exponent
