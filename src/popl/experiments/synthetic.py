"""The POPL paper's section 6.3: two hidden groups have equal utilities only on states below 0.8."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import kendalltau, rankdata

from popl.experiments._figures import create_figure
from popl.methods import fit
from popl.population import Population
from popl.preferences import Preferences
from popl.support import PathLike, track_progress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STATES = np.linspace(0, 1, 100)
COMPARISON_COUNT, ANSWER_COUNT = 2048, 41
# By name: the probability that a training label is flipped, and the fraction of comparisons by group z=0.
CONDITIONS = {"clean": (0.0, 0.5), "10% flipped": (0.1, 0.5), "z=0 a 10% minority": (0.0, 0.1)}
# The paper's methods use the settings in its Appendix C.1.
METHODS: dict[str, dict[str, int]] = {"b-rex": {"size": 100}, "paper": {"size": 100, "generations": 100}, "popl": {}}


def compute_utility(states: np.ndarray, group: np.ndarray | int) -> np.ndarray:
    """The paper's equation 2: s if s < 0.8, and otherwise 2 s z for group z."""
    return np.where(states < 0.8, states, 2 * states * group)


class Simulator:
    """Simulated annotators. A state's features are a frozen random layer, Linear(1, 512) and ReLU."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self._weights, self._biases = self._rng.uniform(-1, 1, (2, 512))

    def compute_features(self, states: np.ndarray) -> np.ndarray:
        return np.maximum(np.outer(states, self._weights) + self._biases, 0)

    def simulate_comparisons(
        self, comparison_count: int, *, group_zero_fraction: float, flip_probability: float = 0
    ) -> Preferences:
        """Compare uniformly sampled states, with no annotator ids. Ties are broken at random."""
        first, second = self._rng.random((2, comparison_count))
        group = self._rng.random(comparison_count) >= group_zero_fraction
        is_flipped = self._rng.random(comparison_count) < flip_probability
        first_wins = (compute_utility(first, group) > compute_utility(second, group)) ^ is_flipped
        sides = np.where(first_wins, first, second), np.where(first_wins, second, first)
        return Preferences.from_arrays(*map(self.compute_features, sides))


@dataclass(frozen=True)
class Trial:
    """The rewards on `STATES` of 100 members, and of each group's personalized model."""

    member_rewards: np.ndarray
    personalized_rewards: list[np.ndarray]

    @property
    def taus(self) -> list[float]:
        """Kendall's tau-b with each group's utility. Ties in group 0's utility bound its value at 0.98."""
        return [
            float(kendalltau(rewards, compute_utility(STATES, group)).statistic)
            for group, rewards in enumerate(self.personalized_rewards)
        ]


def run_trial(method: str, condition: str, seed: int) -> Trial:
    flip_probability, group_zero_fraction = CONDITIONS[condition]
    simulator = Simulator(seed)
    training = simulator.simulate_comparisons(
        COMPARISON_COUNT, group_zero_fraction=group_zero_fraction, flip_probability=flip_probability
    )
    crowd = fit(training, method, seed=seed, **METHODS[method])
    assert isinstance(crowd, Population)
    personalize = crowd.personalize if method == "popl" else crowd.cater
    personal_models = [
        personalize(simulator.simulate_comparisons(ANSWER_COUNT, group_zero_fraction=1 - group)) for group in (0, 1)
    ]
    state_features = simulator.compute_features(STATES)
    member_indices = np.random.default_rng(seed).choice(len(crowd.weights), 100, p=crowd.weights)
    return Trial(
        crowd.rewards(state_features)[:, member_indices], [person.score(state_features) for person in personal_models]
    )


def run_trials(seeds: Sequence[int]) -> dict[str, dict[str, list[Trial]]]:
    """Return the trials by method, condition and seed."""
    results: dict[str, dict[str, list[Trial]]] = {method: {name: [] for name in CONDITIONS} for method in METHODS}
    for method, condition, seed in track_progress(list(product(METHODS, CONDITIONS, seeds)), "Trials"):
        results[method][condition].append(run_trial(method, condition, seed))
    return results


def plot_rewards(trials: dict[str, Trial], path: PathLike) -> None:
    """Figure 3, with a column for each method."""
    with create_figure(path, 3.6 * len(trials), 6) as figure:
        axes = figure.subplots(2, len(trials), sharex=True, sharey=True, squeeze=False)
        for (member_axes, personalized_axes), (method, trial) in zip(axes.T, trials.items(), strict=True):
            member_axes.plot(STATES, rankdata(trial.member_rewards, axis=0), color="tab:blue", alpha=0.12, linewidth=1)
            member_axes.set_title(f"{method}: members")
            _plot_personalized_rewards(personalized_axes, trial)
            personalized_axes.set(title=f"{method}: catered", xlabel="state")
        for left_axes in axes[:, 0]:
            left_axes.set_ylabel("rank of the state's reward")


def _plot_personalized_rewards(axes: Axes, trial: Trial) -> None:
    for group, color in enumerate(("tab:green", "tab:red")):
        axes.plot(STATES, rankdata(compute_utility(STATES, group)), ":", color=color, label=f"z={group}, true")
        label = f"z={group}, tau {trial.taus[group]:.2f}"
        axes.plot(STATES, rankdata(trial.personalized_rewards[group]), color=color, label=label)
    axes.legend(loc="upper left", fontsize="small")
