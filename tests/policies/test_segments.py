import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Discrete, MultiBinary

from popl import InputError, fit
from popl.policies import LearnedReward, Segment, SegmentPreferences, clone, cut, fit_policies, rollouts

VALID_SEGMENT = np.zeros((3, 2)), np.array([0, 1, 2])


def test_rollouts_pair_each_action_with_the_observation_it_was_taken_on():
    def follow_pole_angle(observation):
        return int(observation[2] > 0)

    episodes = rollouts(gymnasium.make("CartPole-v1"), follow_pole_angle, episodes=3, seed=1)
    repeated_episodes = rollouts(gymnasium.make("CartPole-v1"), follow_pole_angle, episodes=3, seed=1)
    for episode, repeated_episode in zip(episodes, repeated_episodes, strict=True):
        assert list(episode.actions) == [follow_pole_angle(observation) for observation in episode.observations]
        assert episode.rewards.sum() == len(episode)
        assert np.array_equal(episode.observations, repeated_episode.observations)
    assert not np.array_equal(episodes[0].observations[0], episodes[1].observations[0])


def test_rollouts_copy_observations_from_a_reused_buffer():
    shared_buffer = np.zeros(4, np.float32)
    env = gymnasium.make("CartPole-v1")
    buffer_reusing_env = gymnasium.wrappers.TransformObservation(
        env, lambda observation: np.copyto(shared_buffer, observation) or shared_buffer, None
    )
    episode = rollouts(buffer_reusing_env, lambda _: 0, episodes=1)[0]
    assert len(np.unique(episode.observations, axis=0)) == len(episode)


def test_error_for_dictionary_observations_names_a_wrapper():
    with pytest.raises(InputError, match=r"Episode 0.*ImgObsWrapper"):
        rollouts(gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0"), lambda _: 0, episodes=1)


def test_cut_samples_every_start_and_keeps_short_episodes_whole():
    episodes = [Segment(np.arange(5), np.arange(5), np.arange(5)), (np.array([8, 9]), np.array([8, 9]))]
    segments = cut(episodes, length=3, count=200)
    assert {tuple(segment.actions) for segment in segments} == {(0, 1, 2), (1, 2, 3), (2, 3, 4), (8, 9)}
    assert all(segment.rewards is None or list(segment.rewards) == list(segment.observations) for segment in segments)


def test_arrays_lists_and_a_final_observation_give_the_same_margins(toy):
    rng = np.random.default_rng(0)
    observations, actions = rng.normal(size=(2, 6, 5, 2)), rng.integers(3, size=(2, 6, 4))
    pairs = SegmentPreferences.from_pairs(
        *(map(Segment, observations[side, :, :4], actions[side], strict=True) for side in (0, 1))
    )
    arrays = SegmentPreferences.from_arrays(
        observations[0], actions[0], observations[1].tolist(), actions[1, ..., None]
    )
    assert np.array_equal(toy.crowd.margins(arrays), toy.crowd.margins(pairs))
    assert np.allclose(toy.crowd.margins(pairs.take([4, 1])), toy.crowd.margins(pairs)[[4, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("invalid_segment", "message"),
    [
        ((np.zeros((0, 2)), np.zeros(0)), "is empty"),
        (([], []), "is empty"),
        ((np.zeros((5, 2)), np.zeros(2)), "has 5 observations but 2 actions"),
        ((np.zeros((3, 4)), np.zeros(3)), r"has observations of shape \(4,\), not \(2,\)"),
        (([[0, 0], [0]], [0, 0]), "do not all have the same shape"),
        ((np.full((3, 2), np.nan), np.zeros(3)), "NaN"),
        ((np.zeros((3, 2)), ["up", "up", "up"]), "arrays of numbers"),
        ((np.zeros((3, 2)), [0, 3, 0]), r"action 3 at step 1, outside Discrete\(3\)"),
        ((np.zeros((3, 2)), [0, 0, -1]), "action -1 at step 2"),
        ((np.zeros((3, 2)), [0.5, 0, 0]), "action 0.5 at step 0"),
        ((np.zeros((3, 2)), np.zeros((3, 2))), "a Discrete action is a scalar"),
        (np.zeros((3, 2)), "must be a Segment"),
    ],
)
def test_error_names_the_invalid_segment(toy, invalid_segment, message):
    with pytest.raises(InputError, match=f"Rejected segment 1.*{message}"):
        fit_policies(
            SegmentPreferences.from_pairs([VALID_SEGMENT, VALID_SEGMENT], [VALID_SEGMENT, invalid_segment]), toy.cloned
        )
    with pytest.raises(InputError, match=f"Demonstration 2.*{message}"):
        clone([VALID_SEGMENT, VALID_SEGMENT, invalid_segment], Discrete(3))


@pytest.mark.parametrize(
    ("actions", "message"),
    [([[[0], [0]], [[1.5], [0]]], "at step 1, outside Box"), ([[0, 0, 0], [0, 0, 0]], r"shape \(3,\), not \(2, 1\)")],
)
def test_error_names_the_invalid_continuous_action(box_clone, actions, message):
    valid_segment = np.zeros((2, 2)), np.zeros((2, 2, 1))
    with pytest.raises(InputError, match=f"Chosen segment 0.*{message}"):
        box_clone.personalize(SegmentPreferences.from_pairs([(valid_segment[0], actions)], [valid_segment]))


def test_mismatched_lists_and_spaces_raise_input_error():
    with pytest.raises(InputError, match="2 chosen segments but 1 rejected"):
        SegmentPreferences.from_pairs([VALID_SEGMENT, VALID_SEGMENT], [VALID_SEGMENT])
    with pytest.raises(InputError, match="no chosen segments"):
        SegmentPreferences.from_pairs([], [])
    with pytest.raises(InputError, match="annotator"):
        SegmentPreferences.from_pairs([VALID_SEGMENT], [VALID_SEGMENT], annotator=["a", "b"])
    with pytest.raises(InputError, match="Discrete, or a Box"):
        clone([VALID_SEGMENT], MultiBinary(2))


def test_wrong_argument_type_error_names_the_conversion():
    env = gymnasium.make("CartPole-v1")
    episodes = rollouts(env, lambda observation: 0, episodes=2)
    with pytest.raises(InputError, match="for_rewards"):
        fit(SegmentPreferences.from_pairs(episodes[:1], episodes[1:]))
    with pytest.raises(InputError, match="for_rewards"):
        LearnedReward(env, clone(episodes, env.action_space, iterations=1))
    with pytest.raises(InputError, match=r"predict\(observation\)\[0\]"):
        rollouts(env, lambda observation: (0, None), episodes=1)
