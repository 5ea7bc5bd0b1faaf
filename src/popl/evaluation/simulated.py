"""Simulated crowds with known coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from popl.preferences import Preferences


@dataclass(frozen=True, eq=False)
class SimulatedCrowd:
    """People with linear rewards who compare standard normal items, with logistic noise of scale `noise`."""

    coefficients: np.ndarray  # (people, features)
    camp: np.ndarray  # each person's camp index
    noise: float

    @classmethod
    def draw(
        cls,
        shares: Sequence[float],
        rng: np.random.Generator,
        *,
        people: int = 300,
        features: int = 12,
        spread: float = 0,
        noise: float = 2,
    ) -> SimulatedCrowd:
        """Camps' coefficients are standard normal, and people add normal noise of standard deviation `spread`."""
        camp = np.searchsorted(np.cumsum(shares) / np.sum(shares), (np.arange(people) + 0.5) / people)
        camp_coefficients = rng.standard_normal((len(shares), features))
        return cls(camp_coefficients[camp] + spread * rng.standard_normal((people, features)), camp, noise)

    def sample_answers(
        self, answer_count: int, rng: np.random.Generator, *, people: Sequence[int] | None = None
    ) -> Preferences:
        """Sample `answer_count` comparisons of new items for each person, or for each index in `people`."""
        annotators = np.repeat(np.arange(len(self.coefficients)) if people is None else people, answer_count)
        first, second = rng.standard_normal((2, len(annotators), self.coefficients.shape[1]))
        margins = ((first - second) * self.coefficients[annotators]).sum(axis=1)
        first_wins = margins > rng.logistic(scale=self.noise, size=len(annotators))
        chosen, rejected = np.where(first_wins[:, None], first, second), np.where(first_wins[:, None], second, first)
        return Preferences.from_arrays(chosen, rejected, annotator=annotators)
