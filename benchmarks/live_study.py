"""How often the claims on the organiser's page are false, for simulated crowds of several shapes.

People answer questions about 20 ideas, as pairs in half of the studies and as votes in the rest. After each refit,
each displayed claim is checked against the true utilities of the population from which the people were sampled:

- The fair pick is true if its support, the sigmoid of its true fair score, is over 0.8 of the highest.
- Common ground is true if every camp accepts the idea. A continuum counts as five equal sectors.
- The verdict "one" is true if the population has one camp.
"""

import argparse
import logging
import os
import random
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, Literal, NamedTuple
from unittest.mock import patch

import numpy as np
from _measure import print_table
from scipy.special import expit

from popl.study import AdaptiveStudy
from popl.study._fitting import FitWorker

IDEAS = [f"idea {index}" for index in range(20)]
CLAIM_KINDS = "fair pick", "common ground", "one camp"
POPULATION_SIZE, CONSENSUS_UTILITY, PERSON_SD, MIN_SUPPORT_RATIO = 5000, 2.0, 0.3, 0.8


class Scenario(NamedTuple):
    name: str
    shape: Literal["opposed", "unrelated", "continuum"]  # opposed camps have one idea that both like
    shares: tuple[float, ...]
    scale: float = 1.0  # of all utilities, against logistic noise
    study_multiple: int = 1


SCENARIOS = (
    Scenario("Opposed camps of 65 and 35%", "opposed", (0.65, 0.35), study_multiple=2),
    Scenario("Opposed camps of 80 and 20%, noisy", "opposed", (0.8, 0.2), 0.7),
    Scenario("One camp", "unrelated", (1.0,)),
    Scenario("Unrelated camps of 50, 30 and 20%", "unrelated", (0.5, 0.3, 0.2), study_multiple=5),
    Scenario("Four equal unrelated camps", "unrelated", (0.25,) * 4),
    Scenario("Five equal unrelated camps", "unrelated", (0.2,) * 5),
    Scenario("A continuum in two dimensions", "continuum", (0.2,) * 5),
)


class Truth(NamedTuple):
    utilities: np.ndarray  # (people, ideas)
    is_fairest: np.ndarray  # for each idea
    is_common: np.ndarray
    camp_count: int


def simulate_population(scenario: Scenario, votes: bool, rng: np.random.Generator) -> Truth:
    camp_count = len(scenario.shares)
    labels, centres = rng.choice(camp_count, POPULATION_SIZE, p=scenario.shares), rng.normal(0, 1.5, (5, len(IDEAS)))
    if scenario.shape == "opposed":
        centres = np.outer([1, -1], centres[0]) - abs(rng.normal(0, 0.5, len(IDEAS)))
        centres[:, rng.integers(len(IDEAS))] = CONSENSUS_UTILITY
    means = centres[labels]
    if scenario.shape == "continuum":  # a standard normal position, in polar coordinates
        angles = 2 * np.pi * (labels + rng.random(POPULATION_SIZE)) / camp_count
        positions = rng.rayleigh(size=POPULATION_SIZE) * np.array([np.cos(angles), np.sin(angles)])
        means = centres[0] / 1.5 + positions.T @ centres[1:3] / 2
    utilities = scenario.scale * rng.normal(means, PERSON_SD)
    leads, sds = utilities if votes else utilities - np.median(utilities, axis=1, keepdims=True), utilities.std(axis=1)
    support = expit(np.quantile(leads.T * sds.mean() / np.maximum(sds, sds.mean() / 2), 0.1, axis=1))
    is_common = np.all([leads[labels == label].mean(axis=0) > 0 for label in range(camp_count)], axis=0)
    return Truth(utilities, support > MIN_SUPPORT_RATIO * support.max(), is_common, camp_count)


def check_claims(results: dict[str, Any], truth: Truth) -> list[tuple[str, bool]]:
    """The kind of each displayed claim, and whether it is true."""
    rows = [IDEAS.index(item["label"]) for item in results["common_ground"]["items"]]
    claims = [("common ground", bool(truth.is_common[row])) for row in rows]
    if item := results["fair_pick"]["item"]:
        claims.append(("fair pick", bool(truth.is_fairest[IDEAS.index(item["label"])])))
    return claims + [("one camp", truth.camp_count == 1)] * (results["verdict"] == "one")


def run_study(options: argparse.Namespace, scenario_index: int, study_index: int) -> list[list[tuple[str, bool]]]:
    """The result of `check_claims` after each refit."""
    logging.disable()
    rng, votes = np.random.default_rng([options.seed, scenario_index, study_index]), bool(study_index % 2)
    truth, claims = simulate_population(SCENARIOS[scenario_index], votes, rng), []
    with (
        tempfile.TemporaryDirectory() as directory,
        AdaptiveStudy(None, IDEAS, directory, votes=votes, length=options.questions) as study,
        patch("secrets.randbits", random.Random(rng.random()).getrandbits),  # the side on which an item is shown
    ):
        worker = FitWorker(study.store.directory, study.dataset, study.settings, saves_model=False)
        for number, utilities in enumerate(truth.utilities[: options.people], 1):
            session = study.open_session(study.store.get_or_create_person(f"person {number}"))
            while session.pair:
                left, right = np.append(utilities, 0)[list(session.pair)]
                session.answer(session.ticket, "left" if left - right > rng.logistic() else "right")
            if number % options.interval == 0 or number == options.people:
                predictor, results = worker.refit().analysis
                study.set_predictor(study.dataset, None if options.balanced else predictor)
                claims.append(check_claims(results, truth))
    return claims


def format_row(name: str, studies: list[list[list[tuple[str, bool]]]]) -> list[object]:
    counts = Counter(claim for study in studies for claims in study for claim in claims)
    false_claims = [f"{counts[kind, False]} of {counts[kind, False] + counts[kind, True]}" for kind in CLAIM_KINDS]
    false_study_count = sum(not all(is_true for claims in study for _, is_true in claims) for study in studies)
    true_pick_count = sum(("fair pick", True) in study[-1] for study in studies)
    return [name, len(studies), false_study_count, *false_claims, true_pick_count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--studies", type=int, default=4, help="of each crowd, times its study_multiple")
    parser.add_argument("--people", type=int, default=60)
    parser.add_argument("--questions", type=int, default=10, help="for each person")
    parser.add_argument("--interval", type=int, default=15, help="people between two refits")
    parser.add_argument("--balanced", action="store_true", help="show all ideas equally often, whatever the refits say")
    parser.add_argument("--processes", type=int, default=os.process_cpu_count())
    options = parser.parse_args()
    with ProcessPoolExecutor(options.processes) as pool:
        results = {
            scenario.name: pool.map(
                partial(run_study, options, index), range(options.studies * scenario.study_multiple)
            )
            for index, scenario in enumerate(SCENARIOS)
        }
        rows = [format_row(name, list(studies)) for name, studies in results.items()]
    claim_columns = [f"False: {kind}" for kind in CLAIM_KINDS]
    print_table(["Crowd", "Studies", "With a false claim", *claim_columns, "A true pick at the end"], rows)


if __name__ == "__main__":
    main()
