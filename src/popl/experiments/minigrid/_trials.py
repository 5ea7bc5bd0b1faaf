"""Simulate each condition's annotators, evaluate every method on their comparisons, and plot Figure 4."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX
from threadpoolctl import threadpool_limits

from popl.experiments._figures import create_figure
from popl.experiments.minigrid._environment import DOORS, GOAL, GROUPS, RolloutStatistics, TwoDoors, get_state_space
from popl.experiments.minigrid._pretraining import ExperimentConfig, load_demonstrations_and_clone
from popl.policies import PolicyPopulation, Segment, SegmentPreferences, cut, fit_policies
from popl.support import PathLike, require_count, show_progress


@dataclass(frozen=True)
class Condition:
    first_group_fraction: float  # of the comparisons
    label_source: str  # "regret" or "partial return"

    def __str__(self) -> str:
        percentage = round(100 * self.first_group_fraction)
        return f"{percentage}/{100 - percentage}, {self.label_source}"


CONDITIONS = Condition(0.5, "regret"), Condition(0.8, "regret"), Condition(0.5, "partial return")


def simulate_annotations(
    episodes: list[Segment], condition: Condition, config: ExperimentConfig, seed: int
) -> tuple[SegmentPreferences, list[SegmentPreferences]]:
    """Simulate the crowd's comparisons, without group or annotator ids, and one new respondent's for each group.

    An annotator prefers the segment with the lower regret, or the higher reward, per step. Equal values are a tie.
    """
    rng, state_space = np.random.default_rng(seed), get_state_space()
    step_utilities = state_space.advantages if condition.label_source == "regret" else state_space.rewards
    state_segments = cut(episodes, length=config.segment_length, count=2 * config.comparison_count, seed=seed)
    segment_utilities = np.array(
        [step_utilities[:, segment.observations, segment.actions].mean(axis=1) for segment in state_segments]
    )
    view_segments = [Segment(state_space.views[segment.observations], segment.actions) for segment in state_segments]

    def simulate_comparisons(groups: np.ndarray) -> SegmentPreferences:
        pairs = rng.integers(len(state_segments), size=(2, len(groups)))
        first, second = segment_utilities[pairs, groups]
        chosen, rejected = (
            [view_segments[index] for index in side] for side in np.where(first > second, pairs, pairs[::-1])
        )
        return SegmentPreferences.from_pairs(chosen, rejected, tie=np.isclose(first, second))

    crowd = simulate_comparisons((rng.random(config.comparison_count) >= condition.first_group_fraction).astype(int))
    return crowd, [simulate_comparisons(np.full(config.answer_count, group)) for group in range(len(GROUPS))]


# The other methods' options are the best that benchmarks/policies_tuning.py found, on a separate seed.
# multi-cpl uses its second-best options, because the best have a low minority success rate on other seeds.
_OPTIONS_BY_METHOD: dict[str, dict[str, Any]] = {
    "popl": {},
    "cpl": {"beta": 2, "bias": 0.25, "imitation": 0.5, "radius": 4, "step": 0.3, "batch_size": 1024},
    "multi-cpl": {"beta": 16, "bias": 0.25, "radius": 4, "step": 10, "batch_size": 2, "size": 500, "spread": 8},
    "paper": {"step": 0.05, "generations": 10, "beta": 0.3},
}


@dataclass(frozen=True)
class Trial:
    """One method on one condition and seed."""

    personalized: list[RolloutStatistics]  # by group
    fair: RolloutStatistics
    fair_without_clone: RolloutStatistics  # clone_share=0, the paper's rule
    seconds: float

    @property
    def success_rates(self) -> list[float]:
        return [outcome.success_rates[group] for group, outcome in enumerate(self.personalized)]


Trials = dict[str, dict[Condition, list[Trial]]]
"""By method, condition and seed."""


def run_trials(
    seeds: Sequence[int],
    *,
    config: ExperimentConfig | None = None,
    conditions: Sequence[Condition] = CONDITIONS,
    include_paper: bool = True,
    cache: bool = True,
) -> Trials:
    """Run each method on each condition and seed. `include_paper` adds the paper's Algorithm 1."""
    require_count("The number of seeds", len(seeds))
    config, trials = config or ExperimentConfig(), Trials()
    # With one thread, CPU time equals the wall time on an idle machine, and is independent of other processes.
    with threadpool_limits(1), show_progress("Minigrid", len(seeds) * len(conditions)) as advance:
        for seed in seeds:
            episodes, cloned = load_demonstrations_and_clone(seed, config, cache=cache)
            for condition in conditions:
                crowd, answers = simulate_annotations(episodes, condition, config, seed)
                fit_policies(answers[0], cloned, generations=1)  # loads compiled code before timing starts
                for method in [method for method in _OPTIONS_BY_METHOD if include_paper or method != "paper"]:
                    options, start_time = _OPTIONS_BY_METHOD[method].copy(), time.process_time()
                    if method == "multi-cpl":
                        options["seconds"] = trials["popl"][condition][-1].seconds
                    policies = fit_policies(crowd, cloned, method=method, seed=seed, **options)
                    trial = _evaluate_policies(policies, answers, time.process_time() - start_time, config, seed)
                    trials.setdefault(method, {}).setdefault(condition, []).append(trial)
                advance()
    return trials


def summarize_trials(trials: Trials) -> dict[str, Any]:
    """For each method, the first condition's means over the seeds, and every condition's under `conditions`."""
    summaries = {}
    for method, by_condition in trials.items():
        conditions = {str(condition): _average_trials(by_seed) for condition, by_seed in by_condition.items()}
        summaries[method] = next(iter(conditions.values())) | {"conditions": conditions}
    return summaries


def _evaluate_policies(
    policies: PolicyPopulation, answers: list[SegmentPreferences], seconds: float, config: ExperimentConfig, seed: int
) -> Trial:
    """`answers` is by group. The search over multi-cpl's options selected the paper's `cater` over `personalize`."""
    state_space = get_state_space()

    def roll_out(population: PolicyPopulation, **options: Any) -> RolloutStatistics:
        probabilities, rng = population.probabilities(state_space.views, **options), np.random.default_rng(seed)
        if population.policy(**options).deterministic:
            probabilities = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)]
        return state_space.roll_out(probabilities, rollouts_per_start=config.rollouts_per_start, rng=rng)

    people = map(policies.cater if policies.method == "multi-cpl" else policies.personalize, answers)
    fair_outcomes = roll_out(policies, by="fair"), roll_out(policies, by="fair", clone_share=0)
    return Trial(list(map(roll_out, people)), *fair_outcomes, seconds)


def _average_trials(by_seed: list[Trial]) -> dict[str, Any]:
    success = np.array([trial.success_rates for trial in by_seed])
    return {
        "success": success.mean(axis=0).tolist(),
        "success_by_seed": success.tolist(),
        "worse_group": float(success.min(axis=1).mean()),
        "fair_goal": fmean(trial.fair.goal_rate for trial in by_seed),
        "fair_success": np.mean([trial.fair.success_rates for trial in by_seed], axis=0).tolist(),
        "fair_goal_as_printed": fmean(trial.fair_without_clone.goal_rate for trial in by_seed),
        "seconds": fmean(trial.seconds for trial in by_seed),
    }


def plot_occupancy(trials: Trials, path: PathLike) -> None:
    """A row for each condition, and a column for each method and group. A cell shows its visit frequency."""
    env = TwoDoors()
    env.reset(seed=0)
    is_wall = OBJECT_TO_IDX["wall"] == env.grid.encode()[:, :, 0].T
    conditions, columns = list(trials["popl"]), [(method, group) for method in trials for group in range(len(GROUPS))]
    with create_figure(path, 1.9 * len(columns) + 1, 1.7 * len(conditions) + 0.6) as figure:
        grid = figure.subplots(len(conditions), len(columns), squeeze=False)
        for row_axes, condition in zip(grid, conditions, strict=True):
            row_axes[0].set_ylabel(str(condition), fontsize=9)
            for axes, (method, group) in zip(row_axes, columns, strict=True):
                by_seed = trials[method][condition]
                occupancy = np.mean([trial.personalized[group].occupancy for trial in by_seed], axis=0)
                image = axes.imshow(np.ma.masked_where(is_wall, occupancy), cmap="Blues", vmin=0, vmax=1)
                axes.set(xticks=[], yticks=[], facecolor="dimgrey")
                axes.scatter(*GOAL, marker="*", color="limegreen", s=70)
                axes.scatter(
                    *DOORS[group], marker="s", facecolors="none", edgecolors="darkorange", s=150, linewidths=1.5
                )
                success = np.mean([trial.success_rates[group] for trial in by_seed])
                axes.set_title(f"{method}, {GROUPS[group]}: {success:.0%}", fontsize=7)
        figure.colorbar(image, ax=grid, label="Fraction of rollouts that visit", fraction=0.02, pad=0.01)
