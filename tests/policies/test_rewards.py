import pickle
from itertools import product

import gymnasium
import numpy as np
import pytest
from stable_baselines3.common.env_checker import check_env

import popl
from popl.policies import LearnedReward, SegmentPreferences, rollouts


def test_population_detects_unfairness_that_state_marginals_miss():
    """The paper's Example 1. Half the people value states A and B, and half C and D, so all marginals are equal."""
    rng, states = np.random.default_rng(0), np.eye(4)
    utilities = np.array([[1, 1, 0, 0], [0, 0, 1, 1]])
    annotators = np.repeat(np.arange(60), 20)
    visits = rng.integers(4, size=(2, len(annotators), 2))
    noisy_returns = utilities[annotators[:, None] % 2, visits].sum(axis=2) + rng.gumbel(
        scale=0.25, size=(2, len(annotators))
    )
    chosen, rejected = states[np.where((noisy_returns[0] > noisy_returns[1])[:, None], visits, visits[::-1])]
    actions = np.zeros((len(annotators), 2))
    comparisons = SegmentPreferences.from_arrays(chosen, actions, rejected, actions, annotators).for_rewards(
        summed=True
    )
    trajectories = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 0, 1, 0]])  # AB, BC and AC

    def compute_unfairness_of_ab(scores):
        return min(scores[1:]) - scores[0]

    crowd = popl.fit(comparisons)
    unfairness = compute_unfairness_of_ab(crowd.score(trajectories, by="fair"))
    assert unfairness > 2  # a preferred state has a reward of 4 logits
    assert abs(compute_unfairness_of_ab(crowd.score(trajectories))) < unfairness / 3
    # The same members, marginalised state by state as a distributional model does.
    assert abs(compute_unfairness_of_ab(trajectories @ crowd.score(2 * states, by="fair") / 2)) < unfairness / 3


def test_segment_features_are_step_means_unless_summed():
    pair = SegmentPreferences.from_pairs([([[1, 0], [3, 2]], [0, 1])], [([[5, 5]], [1])], ["ann"], weight=[2])
    for options, expected in [({}, [2, 1]), ({"summed": True}, [4, 2])]:
        comparisons = pair.for_rewards(**options)
        assert comparisons.items.vectors[comparisons.chosen].tolist() == [expected]
        assert comparisons.items.vectors[comparisons.rejected].tolist() == [[5, 5]]
        assert (comparisons.people, list(comparisons.weight)) == (1, [2])
    with pytest.raises(popl.InputError, match=r"Chosen segment 0: features must return the shape \(2, features\)"):
        pair.for_rewards(lambda observations, actions: actions)


@pytest.mark.parametrize("summed", [False, True])
def test_answers_with_different_pooling_raise_input_error(toy, summed, tmp_path):
    popl.fit(toy.comparisons.for_rewards(summed=summed), "bradley-terry").save(tmp_path / "reward.popl")
    reward = popl.load(tmp_path / "reward.popl")
    assert len(reward.predict(toy.comparisons.for_rewards(summed=summed))) == len(toy.comparisons)
    with pytest.raises(popl.InputError, match=f"summed={summed}"):
        reward.personalize(toy.comparisons.take(slice(5)).for_rewards(summed=not summed))


def compute_features(observations, actions):
    return np.column_stack([observations, actions])


@pytest.mark.parametrize("method", ["popl", "bradley-terry", "dpl-mean-variance"])
def test_wrapper_scores_each_step_with_the_segment_features(method):
    rng = np.random.default_rng(0)
    vectors = rng.normal([[[1]], [[0]]], [1, 2, 0.1, 3, 0], size=(2, 100, 5))
    crowd = popl.fit(comparisons := popl.Preferences.from_arrays(*vectors, np.arange(100) // 10), method)
    rewards = [crowd, crowd.personalize(comparisons.take(range(10)))] if method == "popl" else [crowd]
    for reward, by in product(rewards, ["mean", "fair"]):
        env = LearnedReward(gymnasium.make("CartPole-v1"), reward, compute_features, by=by, quantile=0.2, offset=2)
        episode = rollouts(pickle.loads(pickle.dumps(env)), lambda _: rng.integers(2), episodes=1)[0]
        expected = reward.score(compute_features(episode.observations, episode.actions), by=by, quantile=0.2) + 2
        assert episode.rewards == pytest.approx(expected, abs=1e-4)
    check_env(env)
    env.reset()
    assert env.step(0)[4]["env_reward"] == 1
    with pytest.raises(popl.InputError, match="4 columns"):
        rollouts(LearnedReward(gymnasium.make("CartPole-v1"), crowd), lambda _: 0, episodes=1)
