"""Random search over the other methods' options on the two-door world, on a seed that the reproduction does not use.

python benchmarks/policies_tuning.py [--trials 8] [--seconds 1] [--method paper]
"""

import argparse
import random

import numpy as np
from _measure import print_table

from popl.experiments.minigrid import (
    CONDITIONS,
    ExperimentConfig,
    get_state_space,
    load_demonstrations_and_clone,
    simulate_annotations,
)
from popl.policies import fit_policies

SEED = 100
SHARED_SPACE = {
    "beta": [1, 2, 4, 8, 16],
    "bias": [0.25, 0.5, 0.75, 1],
    "imitation": [0, 0.5],
    "radius": [4, 8, 16],
}
SEARCH_SPACES = {
    "cpl": SHARED_SPACE | {"step": [0.3, 1], "batch_size": [256, 1024]},
    "multi-cpl": SHARED_SPACE
    | {"step": [1, 3, 10], "batch_size": [2, 8, 64], "size": [32, 128, 500], "spread": [1, 4, 8]},
    "paper": {
        "step": [0.002, 0.005, 0.01, 0.02, 0.05, 0.2],
        "generations": [3, 10, 30, 100],
        "beta": [None, None, 0.3, 1, 3],  # None: pass or fail
        "batch_size": [64, 512],
    },
}
CATERING = {
    "personalize": lambda crowd, answers: crowd.personalize(answers),
    "best 10": lambda crowd, answers: crowd.cater(answers),
}
TEMPERATURES = 0.1, 0.5, 1


def compute_min_group_success(crowd, answers):
    """The lower of the groups' success rates, for each catering method and temperature."""
    state_space, rng, results = get_state_space(), np.random.default_rng(0), {}
    for name, cater in CATERING.items():
        people = [cater(crowd, group_answers) for group_answers in answers]
        for temperature in TEMPERATURES:
            probability_tables = [person.probabilities(state_space.views, temperature=temperature) for person in people]
            outcomes = [state_space.roll_out(table, rollouts_per_start=4, rng=rng) for table in probability_tables]
            results[name, temperature] = min(outcome.success_rates[group] for group, outcome in enumerate(outcomes))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8, help="for each method")
    parser.add_argument("--seconds", type=float, default=1, help="of CPU time for each MultiCPL fit")
    parser.add_argument("--method", choices=SEARCH_SPACES, help="search only this method's options")
    arguments = parser.parse_args()
    episodes, cloned = load_demonstrations_and_clone(SEED, ExperimentConfig(), cache=True)
    tasks = [simulate_annotations(episodes, condition, ExperimentConfig(), SEED) for condition in CONDITIONS]
    for method in [arguments.method] if arguments.method else SEARCH_SPACES:
        option_rng, rows = random.Random(0), []
        for _ in range(arguments.trials):
            options = {
                name: value
                for name, values in SEARCH_SPACES[method].items()
                if (value := option_rng.choice(values)) is not None
            }
            budget = {"seconds": arguments.seconds} if method == "multi-cpl" else {}
            results = [
                compute_min_group_success(fit_policies(crowd, cloned, method=method, **options, **budget), answers)
                for crowd, answers in tasks
            ]
            setting = max(results[0], key=lambda setting: sum(result[setting] for result in results))
            rows.append(([round(result[setting], 2) for result in results], setting, options))
        print_table(
            [*(f"Worse group's success: {condition}" for condition in CONDITIONS), "Catering", "Temperature", method],
            [[*rates, *setting, options] for rates, setting, options in sorted(rows, key=lambda row: -sum(row[0]))],
        )


if __name__ == "__main__":
    main()
