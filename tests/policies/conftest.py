from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from popl.policies import Segment, SegmentPreferences, clone, fit_policies


def sample_segment(rng, length):
    """Three uniformly random actions, independent of the observations."""
    return Segment(rng.normal(size=(length, 2)).round(), rng.integers(3, size=length))


def simulate_comparisons(preferred_actions, *, seed=0, lengths=(2, 9), **columns):
    """For each of `preferred_actions`, a comparison won by the segment with the larger fraction of that action."""
    rng, pairs = np.random.default_rng(seed), []
    for action in preferred_actions:
        fractions = [0, 0]
        while fractions[0] <= fractions[1]:
            pair = [sample_segment(rng, rng.integers(*lengths)) for _ in range(2)]
            fractions = [np.mean(segment.actions == action) for segment in pair]
        pairs.append(pair)
    return SegmentPreferences.from_pairs(*zip(*pairs, strict=True), **columns)


@pytest.fixture(scope="session")
def toy():
    """Three quarters of a crowd prefer action 0, and the rest action 2."""
    rng = np.random.default_rng(0)
    demonstrations = [sample_segment(rng, 10) for _ in range(200)]
    cloned = clone(demonstrations, Discrete(3), iterations=60)
    annotators = np.repeat(np.arange(100), 10)
    comparisons = simulate_comparisons(np.where(annotators % 4, 0, 2), annotator=annotators)
    return SimpleNamespace(
        simulate_comparisons=simulate_comparisons,
        demonstrations=demonstrations,
        cloned=cloned,
        comparisons=comparisons,
        crowd=fit_policies(comparisons, cloned),
        observations=rng.normal(size=(50, 2)).round(),
    )


@pytest.fixture(scope="session")
def box_clone():
    """The clone of an expert whose (2, 1) action is its observation."""
    episodes = np.random.default_rng(0).uniform(-1, 1, (50, 10, 2))
    space = Box(np.float32([[-1], [-np.inf]]), np.float32([[1], [np.inf]]))
    return clone([(observations, observations[..., None]) for observations in episodes], space, iterations=200)
