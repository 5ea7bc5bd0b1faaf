from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax

from popl import InputError, load
from popl.policies import Segment, SegmentPreferences, clone, fit_policies
from popl.policies._actions import create_actions
from popl.policies._filtered_cloning import fit_layer_update, sample_episodes
from popl.policies._steps import StepTable, compute_outputs
from popl.policies._trunks import Trunk


def compute_mean_probabilities(policies, toy):
    return policies.probabilities(toy.observations).mean(axis=0)


def test_personalized_policy_selects_the_preferred_action(toy):
    for action in (0, 2):
        person = toy.crowd.personalize(toy.simulate_comparisons([action] * 20, seed=1))
        assert compute_mean_probabilities(person, toy)[action] > 0.7
        assert (person.predict(toy.simulate_comparisons([action] * 200, seed=2)) > 0.5).mean() > 0.8


def test_policy_camps_recover_group_shares_and_actions(toy):
    camps = toy.crowd.camps()
    assert camps.verdict == "camps"
    assert [camp.share for camp in camps] == pytest.approx([0.75, 0.25], abs=0.05)
    assert [compute_mean_probabilities(camp.population, toy).argmax() for camp in camps] == [0, 2]
    assert toy.crowd.shares == pytest.approx(sum(camp.share * camp.population.shares for camp in camps), abs=0.02)


def test_only_the_sampled_crowd_has_diagnostics(toy):
    assert {"between-person variance", "share of camp 1"} <= set(toy.crowd.diagnostics["quantity"])
    assert toy.cloned.diagnostics.is_empty()


@pytest.mark.parametrize(("comparison_count", "has_ids"), [(1000, True), (1000, False), (40, True)])
def test_random_comparisons_select_the_clone(toy, comparison_count, has_ids):
    pairs = np.random.default_rng(0).integers(len(toy.demonstrations), size=(2, comparison_count))
    sides = ([toy.demonstrations[index] for index in side] for side in pairs)
    prefs = SegmentPreferences.from_pairs(*sides, annotator=np.arange(comparison_count) // 10 if has_ids else None)
    crowd = fit_policies(prefs, toy.cloned)
    assert crowd.shares[0] > 0.8
    assert crowd.probabilities(toy.observations) == pytest.approx(toy.cloned.probabilities(toy.observations), abs=0.08)


def test_fair_policy_warns_if_a_minority_could_be_undetected(toy, caplog):
    toy.crowd.policy(by="fair")
    assert "only a majority" not in caplog.text
    fit_policies(toy.simulate_comparisons([0, 0, 0, 0, 2] * 80), toy.cloned, generations=20).policy(by="fair")
    assert "only a majority" in caplog.text


def test_loaded_clone_requires_demonstrations(toy, tmp_path):
    toy.cloned.save(tmp_path / "cloned.popl")
    with pytest.raises(InputError, match="demonstrations="):
        fit_policies(toy.comparisons, loaded := load(tmp_path / "cloned.popl"))
    crowd = fit_policies(toy.comparisons, loaded, demonstrations=toy.demonstrations)
    assert np.array_equal(crowd.layers, toy.crowd.layers)


@pytest.mark.parametrize("lengths", [[1], [7] * 3, [100_000], [300] * 1000])
def test_demonstrations_are_split_and_sampled_to_a_bounded_size(lengths):
    episodes = sample_episodes([Segment(np.zeros((length, 1)), np.zeros(length)) for length in lengths])
    assert sum(map(len, episodes)) == pytest.approx(min(sum(lengths), 2**17), rel=0.01)
    assert len(episodes) >= min(50, max(len(lengths), sum(lengths) // 256))


@pytest.mark.parametrize(("step_count", "expected_fraction"), [(20_000, 0.99), (20, 0.07)])
def test_enough_steps_recover_a_gain_on_a_feature_of_low_variance(step_count, expected_fraction):
    """The posterior mean is n v / (n v + 1 / 1000) of the gain, for n steps and a feature of variance v."""
    observations = 0.002 * np.linspace(-(3**0.5), 3**0.5, step_count)[:, None]
    trunk, distribution = Trunk.from_module(torch.nn.Identity(), (1,)), create_actions(Box(-2, 2, (1,)))
    steps = StepTable.from_segments([Segment(observations, 500 * observations)], ["episode"], trunk, distribution)
    gain = fit_layer_update(steps, np.full(step_count, 1 / step_count))[0, 0]
    assert gain / 500 == pytest.approx(expected_fraction, abs=0.02)


def test_episodes_are_selected_for_their_progress_and_not_their_start():
    """Demonstrators walk left or right from random starts, and everybody prefers positions on the right.

    Without the adjustment for initial states, the policy moves right in under half of the positions.
    """
    rng = np.random.default_rng(0)
    episodes = [
        Segment(rng.uniform(-3, 3) + 0.1 * (2 * action - 1) * np.arange(10)[:, None], np.full(10, action))
        for action in [0, 1] * 100
    ]
    pairs = [sorted(pair, key=lambda episode: -episode.observations.mean()) for pair in pairwise(episodes)]
    cloned = clone(episodes, Discrete(2), iterations=60)
    crowd = fit_policies(SegmentPreferences.from_pairs(*zip(*pairs, strict=True)), cloned, policies=3)
    assert crowd.probabilities(np.linspace(-2, 2, 81)[:, None])[:, 1].mean() > 0.75


def test_sides_of_a_spread_have_policies(toy):
    assert [camp.share for camp in toy.crowd.camps(3).sides()] == [camp.share for camp in toy.crowd.camps()]
    rewards = toy.crowd.preference_model.population
    spread = toy.crowd._with_rewards(replace(rewards, clustering=replace(rewards.clustering, verdict="spread")))
    sides = spread.camps().sides()
    assert [side.name for side in sides] == ["side 1", "side 2"]
    assert [compute_mean_probabilities(side.population, toy).argmax() for side in sides] == [0, 2]


def test_member_weights_match_group_shares_with_annotator_ids(toy):
    annotators = np.repeat(np.arange(20), 50)  # 50 answers each
    crowd = fit_policies(
        toy.simulate_comparisons(np.where(annotators < 16, 0, 2), annotator=annotators), toy.cloned, generations=15
    )
    is_minority = (crowd.margins(toy.simulate_comparisons([2] * 100, seed=1)) > 0).mean(axis=0) > 0.7
    assert crowd.weights[is_minority].sum() == pytest.approx(0.2, abs=0.07)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("cpl", {"generations": 8}),
        ("multi-cpl", {"size": 8}),
        ("paper", {"size": 40, "generations": 60, "step": 0.05}),
        ("paper", {"size": 40, "generations": 60, "step": 0.05, "beta": 2}),
    ],
)
def test_other_methods_learn_a_unanimous_preference(toy, method, options):
    policies = fit_policies(toy.simulate_comparisons([1] * 400, lengths=(5, 6)), toy.cloned, method=method, **options)
    held_out = toy.simulate_comparisons([1] * 200, lengths=(5, 6), seed=1)
    assert (policies.cater(held_out.take(slice(20)), best=3).predict(held_out) > 0.5).mean() > 0.8
    assert compute_mean_probabilities(policies, toy).argmax() == 1


def test_beta_enables_likelihood_passing_in_paper_method(toy):
    def fit_layers(**options):
        return fit_policies(toy.comparisons, toy.cloned, method="paper", size=20, generations=3, **options).layers

    assert np.array_equal(fit_layers(), fit_layers())
    assert not np.array_equal(fit_layers(), fit_layers(beta=1))


@pytest.mark.parametrize("method", ["popl", "cpl"])
def test_fit_uses_weights_and_ties(toy, method):
    preferred_actions = np.arange(600) % 3
    comparisons = toy.simulate_comparisons(
        preferred_actions, tie=preferred_actions == 0, weight=np.where(preferred_actions == 1, 0, 1)
    )
    policies = fit_policies(comparisons, toy.cloned, method=method, generations=8)
    assert compute_mean_probabilities(policies, toy).argmax() == 2


def test_only_summed_scores_favour_a_shorter_segment(toy):
    observations, actions = np.ones((1, 2)), np.array([1])
    short_over_long = SegmentPreferences.from_pairs(
        [(observations, actions)], [(observations.repeat(9, axis=0), actions.repeat(9))]
    )
    assert toy.crowd.predict(short_over_long) == pytest.approx(0.5, abs=1e-4)
    assert toy.cloned.with_members(toy.cloned.layers, np.ones(1), "paper", 2).predict(short_over_long) > 0.99


@pytest.mark.parametrize("method", ["popl", "multi-cpl"])
def test_members_stay_within_the_radius_of_the_clone(toy, method):
    comparisons = toy.simulate_comparisons([0] * 300, lengths=(4, 5))
    features = toy.cloned.trunk.compute_features(
        np.concatenate([segment.observations for segment in comparisons.segments])
    )

    def compute_max_distance(radius):
        layers = fit_policies(comparisons, toy.cloned, method=method, generations=4, size=6, radius=radius).layers
        return np.sqrt((compute_outputs(layers - toy.cloned.clone_layer, features) ** 2).sum(axis=1).mean(axis=0)).max()

    assert 0.2 < compute_max_distance(0.5) <= 0.6 < compute_max_distance(16)


def test_seed_determines_result_and_preserves_torch_rng_state(toy):
    rng_state = torch.random.get_rng_state()

    def fit_layers(seed):
        cloned = clone(toy.demonstrations, Discrete(3), iterations=5, seed=seed)
        return fit_policies(toy.comparisons.take(slice(100)), cloned, generations=2, seed=seed).layers

    assert np.array_equal(fit_layers(1), fit_layers(1))
    assert not np.array_equal(fit_layers(1), fit_layers(2))
    assert torch.equal(rng_state, torch.random.get_rng_state())


def test_multi_cpl_stops_at_its_cpu_time_limit(toy):
    cpu_seconds = []
    fit_policies(
        toy.comparisons,
        toy.cloned,
        method="multi-cpl",
        generations=1,
        size=4,
        seconds=0.2,
        watch=lambda _, seconds: cpu_seconds.append(seconds),
    )
    assert cpu_seconds == sorted(cpu_seconds)
    assert cpu_seconds[-1] >= 0.2
    assert all(seconds < 0.2 for seconds in cpu_seconds[:-2])


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_scores_and_gradients_match_torch(seed, is_discrete, summed):
    rng = np.random.default_rng(seed)
    distribution = create_actions(Discrete(3, start=-1) if is_discrete else Box(-1, 1, (3,)))
    segments = [
        (rng.integers(2, size=(length, 2)), rng.integers(-1, 2, size=length if is_discrete else (length, 3)))
        for length in rng.integers(1, 6, size=8)
    ]
    trunk = Trunk.from_module(torch.nn.Identity(), (2,))
    pairs = SegmentPreferences.from_pairs(segments[:4], segments[4:])
    steps = StepTable.from_segments(pairs.segments, pairs.names, trunk, distribution, summed=summed)
    members, gradients = rng.normal(size=(5, 3, 3)).astype(np.float32), rng.normal(size=(2, 3, 5))
    scores, backward = steps.select_comparisons(np.array([2, 0, 2]), np.array([1, 1, -1])).compute_scores(members)

    layers, expected = torch.tensor(members, requires_grad=True), []
    for index in (2, 0, 6, 6, 4, 2):
        observations, actions = segments[index]
        outputs = torch.tensor(trunk.compute_features(observations)) @ layers.transpose(1, 2)
        if is_discrete:
            log_probabilities = torch.distributions.Categorical(logits=outputs).log_prob(torch.tensor(actions + 1))
        else:
            log_probabilities = -0.5 * ((outputs - torch.tensor(actions)) ** 2).sum(dim=2)
        expected.append(log_probabilities.sum(dim=1) if summed else log_probabilities.mean(dim=1))
    expected = torch.stack(expected).reshape(2, 3, 5)
    expected.backward(torch.tensor(gradients))
    assert np.allclose(scores, expected.detach().numpy(), atol=1e-4)
    assert np.allclose(backward(gradients), layers.grad.numpy(), atol=1e-3)


def test_batched_margins_match_definition_1(toy, monkeypatch):
    monkeypatch.setattr("popl.policies._steps.MAX_VALUE_COUNT", 200)
    comparisons = toy.comparisons.take(slice(7))
    crowd = toy.cloned.with_members(toy.crowd.layers, toy.crowd.shares, "paper", 1)
    summed_log_probabilities = [
        log_softmax(compute_outputs(crowd.layers, crowd.trunk.compute_features(segment.observations)), axis=1)[
            range(len(segment)), segment.actions
        ].sum(axis=0)
        for segment in comparisons.segments
    ]
    assert np.allclose(
        crowd.margins(comparisons), np.subtract(summed_log_probabilities[:7], summed_log_probabilities[7:]), atol=1e-2
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dpo"}, "method must be one of"),
        ({"bias": 0.5}, "popl has no option bias"),
        ({"size": 0}, "size must be an integer"),
        ({"size": 10**9}, "size must be an integer"),
        ({"radius": float("nan")}, "radius must be a positive number"),
        ({"method": "cpl", "bias": -1}, "bias must be a positive number or 0"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_options_raise_input_error(toy, options, message):
    with pytest.raises(InputError, match=message):
        fit_policies(toy.comparisons, toy.cloned, **options)
