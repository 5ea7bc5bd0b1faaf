from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.population import compute_quantiles


def test_the_mean_score_is_the_weighted_mean_of_rewards(crowd, items):
    assert crowd.weights.sum() == pytest.approx(1)
    assert crowd.score(items) == pytest.approx(crowd.rewards(items) @ crowd.weights, abs=1e-4)


def test_fair_score_is_independent_of_other_items_and_monotone_in_quantile(crowd, items):
    fair_scores = crowd.score(items, by="fair")
    assert crowd.score(items[5:6], by="fair") == pytest.approx(fair_scores[5:6], abs=1e-5)
    assert (fair_scores < crowd.score(items, by="fair", quantile=0.6)).all()


def test_predictions_are_symmetric_and_calibrated(crowd, people):
    test_prefs = people.sample_answers(40, np.random.default_rng(9))
    winners, losers = test_prefs.items.vectors[test_prefs.chosen], test_prefs.items.vectors[test_prefs.rejected]
    probabilities = crowd.predict(test_prefs)
    assert probabilities + crowd.predict(popl.Preferences.from_arrays(losers, winners)) == pytest.approx(1, abs=1e-6)
    assert np.maximum(probabilities, 1 - probabilities).mean() == pytest.approx((probabilities > 0.5).mean(), abs=0.03)


def test_rewards_of_many_items_equal_those_of_each_item(crowd, items):
    expected = np.vstack([crowd.rewards(item[None]) for item in items[:20]])
    assert crowd.rewards(items)[:20] == pytest.approx(expected, abs=1e-4)


def test_predictions_of_repeated_and_reversed_pairs_equal_their_definition(crowd, prefs):
    chosen, rejected = np.random.default_rng(0).integers(80, size=(2, len(prefs)))
    rewards, members = crowd.rewards(prefs.items.vectors[:80]), crowd.members
    attentive_fraction = (1 - members.lapse_rate) * (1 - members.careless_probability)
    expected = 0.5 + attentive_fraction * (expit(rewards[chosen] - rewards[rejected]) @ crowd.weights - 0.5)
    assert crowd.predict(replace(prefs, chosen=chosen, rejected=rejected)) == pytest.approx(expected, abs=1e-5)


def test_fair_optimum_improves_minority_reward():
    rng = np.random.default_rng(0)
    coefficients = np.array([[2.0, 1, 0], [-2, 1, 0]])
    people = SimulatedCrowd(coefficients.repeat([160, 40], axis=0), np.repeat([0, 1], [160, 40]), noise=1)
    crowd, items = popl.fit(people.sample_answers(20, rng), size=400, generations=16), rng.normal(size=(200, 3))
    min_rewards = (items @ coefficients.T).min(axis=1)
    assert min_rewards[crowd.score(items, by="fair").argmax()] > max(min_rewards[crowd.score(items).argmax()] + 2, 0.5)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.floats(0, 1))
def test_the_weighted_quantile_agrees_with_numpy(seed, quantile):
    rng = np.random.default_rng(seed)
    values, weights = rng.normal(size=(4, 9)), rng.random(9)
    expected = np.quantile(values, quantile, axis=1, weights=weights, method="inverted_cdf")
    assert compute_quantiles(values, quantile, weights) == pytest.approx(expected)


@pytest.mark.parametrize(("options", "message"), [({"by": "best"}, "fair"), ({"quantile": 10}, "0 to 1")])
def test_invalid_options_raise_input_error(crowd, items, options, message):
    with pytest.raises(popl.InputError, match=message):
        crowd.score(items, **options)
