"""The paper's section 6.4: policies for two groups who prefer different doors."""

from popl.support import require_extra

require_extra("rl", "The Minigrid experiment")

# ruff: noqa: E402
from popl.experiments.minigrid._environment import GROUPS, create_two_doors_env, get_state_space
from popl.experiments.minigrid._pretraining import ExperimentConfig, load_demonstrations_and_clone
from popl.experiments.minigrid._trials import (
    CONDITIONS,
    Condition,
    plot_occupancy,
    run_trials,
    simulate_annotations,
    summarize_trials,
)

__all__ = [
    "CONDITIONS",
    "GROUPS",
    "Condition",
    "ExperimentConfig",
    "create_two_doors_env",
    "get_state_space",
    "load_demonstrations_and_clone",
    "plot_occupancy",
    "run_trials",
    "simulate_annotations",
    "summarize_trials",
]
