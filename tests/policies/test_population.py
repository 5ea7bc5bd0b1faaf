from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import popl
from popl.policies import SegmentPreferences, clone, rollouts
from popl.support.model_file import write_model


def create_constant_population(policies, outputs, weights):
    """Members whose outputs are the same for every observation."""
    layers = np.zeros((len(outputs), *policies.clone_layer.shape), np.float32)
    layers[:, :, -1] = outputs
    return policies.with_members(layers, np.array(weights), "multi-cpl", 2)


@pytest.mark.parametrize(("minority_share", "expected_action"), [(0.2, 1), (0.05, 0)])
def test_per_step_rule_protects_groups_larger_than_the_quantile(toy, minority_share, expected_action):
    crowd = create_constant_population(
        toy.cloned, np.log([[0.7, 0.29, 0.01], [0.01, 0.29, 0.7]]), [1 - minority_share, minority_share]
    )
    assert set(crowd.policy(by="fair")(toy.observations)) == {expected_action}
    assert set(crowd.policy(deterministic=True)(toy.observations)) == {0}
    quantiles = np.array([0.01, 0.29, 0.01] if expected_action else [0.7, 0.29, 0.01])
    paper_probabilities = crowd.probabilities(toy.observations[0], by="fair", temperature=1, clone_share=0)
    assert paper_probabilities == pytest.approx(quantiles / quantiles.sum(), rel=1e-4)


def test_per_step_rule_follows_the_clone_where_every_action_has_a_low_quantile(toy):
    crowd = create_constant_population(toy.cloned, [[9, 0, -9], [-9, 0, 9]], [0.5, 0.5])
    assert set(crowd.policy(by="fair", clone_share=0)(toy.observations)) == {1}
    assert np.array_equal(
        crowd.policy(by="fair")(toy.observations), toy.cloned.policy(deterministic=True)(toy.observations)
    )


def test_per_step_rule_takes_the_midpoint_of_continuous_actions(box_clone):
    crowd = create_constant_population(box_clone, [[0, 0], [4, 8], [-50, 0]], [0.75, 0.2, 0.05])
    action = crowd.policy(by="fair")(np.zeros(2))
    assert action.ravel() == pytest.approx(crowd.actions.centre + crowd.actions.scale * [2, 4], abs=1e-5)


def test_ties_do_not_select_the_least_skilled_member(toy):
    crowd = create_constant_population(toy.cloned, [[2, 0, 0], [0, 0, 0]], [0.5, 0.5])
    crowd = replace(crowd, clone_layer=crowd.layers[0])
    ties = toy.simulate_comparisons([0] * 40, tie=np.ones(40, bool))
    assert crowd.personalize(ties).weights[0] >= 0.5


def test_catering_weights_comparisons(toy):
    crowd = create_constant_population(toy.cloned, np.log([[0.8, 0.1, 0.1], [0.1, 0.1, 0.8]]), [0.5, 0.5])
    for weight, action in (1, 0), (10, 2):
        answers = toy.simulate_comparisons([0] * 20 + [2] * 10, weight=[1] * 20 + [weight] * 10)
        assert set(crowd.cater(answers, best=1).policy(deterministic=True)(toy.observations)) == {action}


def test_sampled_actions_match_the_probabilities(toy):
    actions = toy.crowd.policy()(np.zeros((5000, 2)))
    assert np.bincount(actions) / 5000 == pytest.approx(toy.crowd.probabilities(np.zeros(2)), abs=0.03)


def test_continuous_actions_imitate_and_stay_in_the_box(box_clone):
    assert box_clone.policy(deterministic=True)([0.5, -0.3]).ravel() == pytest.approx([0.5, -0.3], abs=0.1)
    actions = box_clone.policy(temperature=1e4)(np.ones((50, 2)))
    assert all(box_clone.actions.space.contains(action) for action in actions)


def test_cloned_policy_runs_in_gymnasium_and_stable_baselines():
    env = Monitor(gymnasium.make("CartPole-v1", max_episode_steps=100))
    expert = rollouts(env, lambda observations: int(observations[2] + 0.5 * observations[3] > 0), episodes=10)
    policy = clone(expert, env.action_space, iterations=200).policy()
    assert min(len(episode) for episode in rollouts(env, policy, episodes=2, seed=5)) > 80
    assert evaluate_policy(policy, env, n_eval_episodes=2)[0] > 80


def test_predict_ignores_deterministic_argument(toy):
    observations = np.zeros((200, 2))
    assert np.array_equal(
        toy.cloned.policy().predict(observations, deterministic=True)[0], toy.cloned.policy()(observations)
    )
    assert len(set(toy.cloned.policy()(observations))) == 3


@pytest.mark.parametrize("shape", [(), (3,), (2, 2), (7, 7, 3), (1, 30, 40)])
def test_each_built_in_trunk_learns_and_round_trips(shape, tmp_path):
    rng = np.random.default_rng(0)
    observations, actions = rng.integers(255, size=(2, *shape)).astype(np.uint8), np.array([5, 6])
    cloned = clone([(observations, actions)], Discrete(2, start=5), iterations=15, batch_size=8)
    cloned.save(tmp_path / "cloned.popl")
    loaded = popl.load(tmp_path / "cloned.popl")
    assert [loaded.policy(deterministic=True)(observation) for observation in observations] == [5, 6]
    new_observations = observations + 1
    assert np.array_equal(loaded.probabilities(new_observations), cloned.probabilities(new_observations))


def test_personal_and_continuous_policies_round_trip(toy, box_clone, tmp_path):
    person = toy.crowd.personalize(toy.simulate_comparisons([2] * 5))
    for policies in (box_clone, toy.crowd, person):
        policies.save(tmp_path / "policies.popl")
        loaded = popl.load(tmp_path / "policies.popl")
        assert loaded.actions.space == policies.actions.space
        for by in ("mean", "fair"):
            assert np.array_equal(loaded.policy(by=by)(toy.observations), policies.policy(by=by)(toy.observations))
    assert np.array_equal(loaded.predict(toy.comparisons), person.predict(toy.comparisons))


def create_custom_trunk(feature_count=8):
    return torch.nn.Sequential(
        torch.nn.Linear(2, feature_count), torch.nn.BatchNorm1d(feature_count), torch.nn.Dropout()
    )


@pytest.mark.parametrize("train_trunk", [False, True])
def test_custom_trunk_is_copied_and_its_weights_round_trip(toy, train_trunk, tmp_path):
    trunk, path = create_custom_trunk(), tmp_path / "custom.popl"
    initial_weights = {name: tensor.clone() for name, tensor in trunk.state_dict().items()}
    cloned = clone(toy.demonstrations, Discrete(3), trunk=trunk, train_trunk=train_trunk, iterations=5)
    assert all(torch.equal(tensor, initial_weights[name]) for name, tensor in trunk.state_dict().items())
    is_unchanged = [
        torch.equal(tensor, initial_weights[name]) for name, tensor in cloned.trunk.module.state_dict().items()
    ]
    assert all(is_unchanged) != train_trunk
    cloned.save(path)
    assert np.array_equal(
        popl.load(path, trunk=create_custom_trunk()).probabilities(toy.observations),
        cloned.probabilities(toy.observations),
    )
    with pytest.raises(popl.InputError, match="trunk=YourModule"):
        popl.load(path)
    with pytest.raises(popl.InputError, match="does not match the stored weights"):
        popl.load(path, trunk=create_custom_trunk(4))


def test_trunk_of_the_wrong_shape_raises_input_error(toy):
    with pytest.raises(popl.InputError, match=r"fails on a float32 batch of shape \(2, 2\)"):
        clone(toy.demonstrations, Discrete(3), trunk=torch.nn.Linear(5, 5))
    with pytest.raises(popl.InputError, match=r"shape \(observations, features\)"):
        clone(toy.demonstrations, Discrete(3), trunk=torch.nn.Flatten(0))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda stored: stored.settings["trunk"].update(shape=[10**6, 10**6]),
        lambda stored: stored.settings["actions"].update(size=9),
        lambda stored: stored.arrays.update({"rewards.members.weights": -stored.arrays["rewards.members.weights"]}),
        lambda stored: stored.arrays.update(offers=stored.arrays["offers"][1:]),
        lambda stored: stored.arrays.update(gate=stored.arrays["gate"][1:]),
        lambda stored: stored.arrays.pop("clone_weights"),
        lambda stored: stored.settings.update(auxiliary_count=-1),
        lambda stored: stored.arrays.pop("trunk.layers.0.bias"),
    ],
)
def test_file_with_inconsistent_arrays_raises_input_error(toy, corrupt, tmp_path):
    corrupt(stored := toy.crowd.serialize())
    write_model(tmp_path / "damaged.popl", stored)
    with pytest.raises(popl.InputError, match="is damaged"):
        popl.load(tmp_path / "damaged.popl")


def test_version_1_clone_loads_with_the_same_actions():
    """Cloned from a demonstration of action 1 for observation 3 and action 0 for observation 7."""
    policies = popl.load(Path(__file__).with_name("version_1.popl"))
    assert list(policies.policy(deterministic=True)([3, 7])) == [1, 0]


def test_version_1_crowd_reproduces_stored_predictions(toy):
    """The file and the expected values were produced by release 0.1.0."""
    crowd, observations = popl.load(Path(__file__).with_name("version_1_crowd.popl")), np.array([3, 7])
    answers = SegmentPreferences.from_pairs([([3, 7], [1, 1])] * 3, [([3, 7], [0, 0])] * 3)
    assert crowd.probabilities(observations)[:, 1] == pytest.approx([0.3726, 0.3611], abs=1e-4)
    assert crowd.probabilities(observations, by="fair")[:, 1] == pytest.approx([0.5393, 0.4667], abs=1e-4)
    assert crowd.predict(answers)[0] == pytest.approx(0.3702, abs=1e-4)
    assert crowd.personalize(answers).weights == pytest.approx([0.5987, 0.4012, 0.0001, 0.0001], abs=1e-4)
    assert crowd.camps().verdict == "unconfirmed"
    assert len(crowd.camps(2)) == 2


def test_version_2_crowd_keeps_its_policies():
    """Saved in format 2: 75 of 100 simulated people prefer action 0, and the rest action 2.

    The mean and personal probabilities were produced by the release that wrote the file. A camp's policy must
    equal that of a person in the camp.
    """
    crowd = popl.load(Path(__file__).with_name("version_2_crowd.popl"), trunk=torch.nn.Identity())
    observations, camps = np.array([[-1.0], [1.0]]), crowd.camps()
    assert crowd.probabilities(observations).mean(axis=0) == pytest.approx([0.575, 0.158, 0.266], abs=0.06)
    assert [camp.share for camp in camps] == pytest.approx([0.73, 0.27], abs=0.01)
    assert crowd.diagnostics.is_empty()
    for camp, action, expected in (camps[0], 0, [0.763, 0.132, 0.105]), (camps[1], 2, [0.142, 0.067, 0.791]):
        rejected = [(observations, [other] * 2) for other in range(3) if other != action] * 4
        person = crowd.personalize(SegmentPreferences.from_pairs([(observations, [action] * 2)] * 8, rejected))
        for policies in person, camp.population:
            assert policies.probabilities(observations).mean(axis=0) == pytest.approx(expected, abs=0.02)


def test_discrete_policies_of_a_person_or_camp_are_mixed_by_shares_alone(toy):
    answers = toy.simulate_comparisons([2] * 5)
    assert toy.crowd.gate is not None
    for select_subpopulation in (
        (lambda crowd: crowd.personalize(answers)),
        (lambda crowd: crowd.camps(2)[0].population),
    ):
        actual, expected = (
            select_subpopulation(crowd).probabilities(toy.observations)
            for crowd in (toy.crowd, replace(toy.crowd, gate=None))
        )
        assert np.array_equal(actual, expected)


def test_ungated_file_reproduces_stored_actions():
    """28 of 40 simulated people prefer high actions and the rest low ones. The expected actions date from the file."""
    crowd = popl.load(Path(__file__).with_name("version_3_ungated_crowd.popl"), trunk=torch.nn.Identity())
    observations, (majority, minority) = np.array([[-1.0], [0], [1]]), crowd.camps()
    assert majority.population.policy()(observations).ravel() == pytest.approx([0.5159, 0.3328, 0.6007], abs=1e-4)
    assert minority.population.policy()(observations).ravel() == pytest.approx([-0.5206, -0.6828, -0.3941], abs=1e-4)
    assert crowd.policy(by="fair")(observations).ravel() == pytest.approx([-0.0331, -0.0183, -0.0037], abs=1e-4)


def test_clone_share_selects_the_per_step_rule(toy):
    ungated_crowd = replace(toy.crowd, gate=None)
    expected = ungated_crowd.policy(by="fair")(toy.observations)
    assert np.array_equal(toy.crowd.policy(by="fair", clone_share=0.25)(toy.observations), expected)
    assert not np.array_equal(toy.crowd.policy(by="fair")(toy.observations), expected)


def test_invalid_arguments_raise_input_error(toy, box_clone):
    other_shape = SegmentPreferences.from_pairs([(np.zeros((1, 5)), [0])], [(np.zeros((1, 5)), [1])])
    for call, message in [
        (lambda: toy.crowd.policy()(np.zeros(5)), r"observation of shape \(2,\)"),
        (lambda: toy.crowd.policy(by="median"), "by must be"),
        (lambda: toy.crowd.policy(by="fair", clone_share=2), "clone_share must be"),
        (lambda: toy.crowd.policy(temperature=0), "deterministic=True"),
        (lambda: toy.crowd.personalize(other_shape), r"Chosen segment 0 has observations of shape \(5,\)"),
        (lambda: toy.crowd.personalize(toy.comparisons.pairs), "SegmentPreferences"),
        (lambda: box_clone.probabilities(np.zeros(2)), "needs a Discrete action space"),
    ]:
        with pytest.raises(popl.InputError, match=message):
            call()
