"""CartPole, with simulated people who prefer different cart positions."""

import gymnasium
import numpy as np
import pytest

from popl.policies import SegmentPreferences, clone, cut, fit_policies, rollouts

TARGET_POSITIONS = 0.8, -0.8


def create_env():
    return gymnasium.make("CartPole-v1", max_episode_steps=200)


def compute_control_signal(observations, target):
    return (observations - [target, 0, 0, 0]) @ [0.8, 1.2, 13, 2]


@pytest.fixture(scope="module")
def episodes_and_clone():
    rng, episodes = np.random.default_rng(3), []
    for seed, target in enumerate(rng.uniform(-1.3, 1.3, 100)):

        def select_action(observation, target=target):
            return int(compute_control_signal(observation, target) > rng.logistic(0, 0.2))

        episodes += rollouts(create_env(), select_action, episodes=1, seed=seed)
    return episodes, clone(episodes, create_env().action_space)


def simulate_comparisons(episodes, targets, criterion, seed, annotator=None):
    def compute_utility(segment, target):
        if criterion == "outcome":
            return -np.square(segment.observations[:, 0] - target).mean()
        return np.mean((compute_control_signal(segment.observations, target) > 0) == segment.actions)

    segments = cut(episodes, length=12, count=2 * len(targets), seed=seed)
    ordered_pairs = [
        sorted(pair, key=lambda segment: -compute_utility(segment, target))
        for target, *pair in zip(targets, segments[::2], segments[1::2], strict=True)
    ]
    return SegmentPreferences.from_pairs(*zip(*ordered_pairs, strict=True), annotator=annotator)


@pytest.mark.parametrize("criterion", ["outcome", "actions"])
def test_each_group_reaches_its_target_and_balances_the_pole(episodes_and_clone, criterion):
    (episodes, cloned), annotators = episodes_and_clone, np.arange(1800) // 30
    crowd = fit_policies(
        simulate_comparisons(episodes, np.where(annotators < 42, *TARGET_POSITIONS), criterion, 0, annotators), cloned
    )
    for target in TARGET_POSITIONS:
        person = crowd.personalize(simulate_comparisons(episodes, [target] * 40, criterion, 1))
        evaluation_episodes = rollouts(create_env(), person.policy(), episodes=3)
        assert [len(episode) for episode in evaluation_episodes] == [200] * 3
        final_positions = [episode.observations[-30:, 0] for episode in evaluation_episodes]
        assert np.mean(final_positions) == pytest.approx(target, abs=0.4)
    table = crowd.compare(create_env(), episodes=3)
    assert table["policy"].to_list() == ["clone", "mean", "fair", "camp 1", "camp 2"]
    assert table["gain"].to_list() == [0] * 5
    assert table["preferred"][0] == pytest.approx(0.5)
    assert table["preferred"][3:].min() > 0.6


def test_compare_reports_a_policy_that_fails_the_task(episodes_and_clone):
    inverted_policies = episodes_and_clone[1].with_members(-episodes_and_clone[1].layers, np.ones(1), "cpl", 2)
    clone_row, row, _ = inverted_policies.compare(create_env(), episodes=4).to_dicts()
    assert (clone_row["return"], clone_row["gain"]) == (200, 0)
    assert row["low"] <= row["gain"] == row["steps"] - 200 <= row["high"] < -150
