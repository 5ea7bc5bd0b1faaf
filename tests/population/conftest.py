import numpy as np
import pytest

import popl
from popl.evaluation.simulated import SimulatedCrowd


@pytest.fixture(scope="session")
def people():
    return SimulatedCrowd.draw([0.7, 0.3], np.random.default_rng(1), people=150, features=6, noise=1)


@pytest.fixture(scope="session")
def prefs(people):
    return people.sample_answers(20, np.random.default_rng(2))


@pytest.fixture(scope="session")
def crowd(prefs):
    return popl.fit(prefs, size=400, generations=16)


@pytest.fixture(scope="session")
def items():
    return np.random.default_rng(3).normal(size=(200, 6))
