"""A wall with three gaps, and simulated camps that prefer different gaps. Between two gaps the agent crashes."""

from functools import cache

import gymnasium
import numpy as np
import pytest
from scipy.special import expit
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from popl.policies import SegmentPreferences, clone, cut, fit_policies, rollouts
from popl.policies._fairness import compute_fair_weights

GAP_CENTRES, GAP_HALF_WIDTH, WALL_START, WALL_END, EPISODE_LENGTH = np.array([-5, -2, 4]), 1, 9, 11, 14
CRASHED = -1
# Each camp's utility for each gap, and the camps' sizes.
OPPOSED = ((1, 0, 0), (0, 0, 1)), (35, 15)
RECONCILABLE = ((1, 0.7, 0), (0, 0.7, 1)), (35, 15)


class Wall(gymnasium.Env):
    """The observation is (x, y). Each step adds 1 to x and the action, or -1, 0 or 1 if discrete, to y."""

    observation_space = gymnasium.spaces.Box(-20, 20, (2,))

    def __init__(self, is_discrete=False):
        self.action_space = gymnasium.spaces.Discrete(3, start=-1) if is_discrete else gymnasium.spaces.Box(-1, 1, ())

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.float32([0, self.np_random.uniform(-0.3, 0.3)])
        return self.position, {}

    def step(self, action):
        x, y = self.position = self.position + np.float32([1, action])
        has_crashed = WALL_START <= x <= WALL_END and abs(y - GAP_CENTRES).min() > GAP_HALF_WIDTH
        return self.position, float(x == EPISODE_LENGTH), bool(has_crashed or x == EPISODE_LENGTH), False, {}


def find_route(episode):
    return abs(episode.observations[WALL_START, 1] - GAP_CENTRES).argmin() if episode.rewards.any() else CRASHED


def measure_routes(policy, is_discrete=False, episode_count=150):
    """Return the fraction of episodes through each gap. They sum to the success rate."""
    routes = np.array([find_route(episode) for episode in rollouts(Wall(is_discrete), policy, episodes=episode_count)])
    return np.mean(routes[:, None] == np.arange(len(GAP_CENTRES)), axis=0)


@cache
def clone_demonstrators(is_discrete=False, seed=0):
    rng, env = np.random.default_rng(seed), Wall(is_discrete)

    def create_demonstrator(target):
        def select_action(position):
            action = np.clip(np.clip(0.7 * (target - position[1]), -0.7, 0.7) + rng.normal(0, 0.3), -1, 1)
            return round(action) if is_discrete else np.float32(action)

        return select_action

    episodes = [episode for y in GAP_CENTRES for episode in rollouts(env, create_demonstrator(y), episodes=60)]
    return clone(episodes, env.action_space, iterations=500, seed=seed)


def simulate_comparisons(cloned, utilities, seed, annotators=None):
    """`utilities` has a row for each comparison, with the annotator's utility of a step in line with each gap."""
    rng, segments = (
        np.random.default_rng(seed + 1),
        cut(cloned.demonstrations, length=8, count=2 * len(utilities), seed=seed),
    )
    pairs = []
    for row, *pair in zip(utilities, segments[::2], segments[1::2], strict=True):
        first, second = (np.interp(segment.observations[:, 1], GAP_CENTRES, row).mean() for segment in pair)
        pairs.append(pair if rng.random() < expit(6 * (first - second)) else pair[::-1])
    return SegmentPreferences.from_pairs(*zip(*pairs, strict=True), annotator=annotators)


@cache
def fit_crowd(camp_utilities, camp_sizes, is_discrete=False, seed=0):
    cloned, annotators = clone_demonstrators(is_discrete, seed), np.repeat(np.arange(sum(camp_sizes)), 20)
    utilities = np.repeat(camp_utilities, camp_sizes, axis=0)[annotators]
    return fit_policies(simulate_comparisons(cloned, utilities, seed, annotators), cloned, policies=8, seed=seed)


@pytest.mark.parametrize("is_discrete", [False, True])
def test_opposed_camps_get_equal_shares_of_the_fair_policys_episodes(is_discrete):
    routes = measure_routes(fit_crowd(*OPPOSED, is_discrete).policy(by="fair"), is_discrete)
    assert routes.sum() > 0.92
    assert routes == pytest.approx([0.5, 0, 0.5], abs=0.17)


def test_fair_policy_takes_a_compromise_that_neither_camp_follows():
    crowd = fit_crowd(*RECONCILABLE)
    assert measure_routes(crowd.policy(by="fair"))[1] > 0.85
    assert measure_routes(crowd.policy())[1] < 0.2


def test_fair_policy_ignores_a_camp_below_the_quantile():
    assert measure_routes(fit_crowd(*OPPOSED, False).policy(by="fair", quantile=0.4))[0] > 0.85


def test_mean_policy_mixes_routes_without_averaging_them():
    crowd = fit_crowd(*OPPOSED, False)
    routes = measure_routes(crowd.policy())
    assert routes.sum() > 0.92
    assert routes == pytest.approx([0.7, 0, 0.3], abs=0.2)
    assert measure_routes(crowd.policy(deterministic=True)).sum() > 0.92


def test_crowd_that_follows_the_clone_does_not_average_its_routes():
    cloned = clone_demonstrators(False, 0)
    crowd = fit_policies(simulate_comparisons(cloned, np.zeros((50, 3)), 0), cloned, policies=2)
    routes = measure_routes(crowd.policy())
    assert crowd.shares[0] > 0.8
    assert measure_routes(cloned.policy()).sum() < 0.85 < 0.92 < routes.sum()
    assert routes.min() > 0.1


def test_fair_policy_succeeds_in_a_vector_environment():
    policy = fit_crowd(*OPPOSED, False).policy(by="fair")
    assert evaluate_policy(policy, make_vec_env(Wall, n_envs=8, seed=0), n_eval_episodes=160)[0] > 0.92


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([[1, 0, 0.4], [0, 1, 0.4]], [0, 0, 1]),
        ([[1, 0, 0.9], [0, 1, 0.2]], [0.5, 0.5, 0]),
        ([[1, 0, 0], [0, 1, 0], [0, 0, 1]], [1 / 3] * 3),
        ([[1, 0.5, 0], [0, 1, 0], [0, 0.5, 1]], [0, 1, 0]),
        ([[3]], [1]),
    ],
)
def test_fair_weights_do_not_depend_on_a_groups_offset_or_scale(rewards, expected):
    group_indices = np.arange(len(rewards))[:, None]
    for transformed in np.array(rewards), np.multiply(rewards, 1 + group_indices / 2) - 7 * group_indices:
        assert compute_fair_weights(transformed) == pytest.approx(expected)
