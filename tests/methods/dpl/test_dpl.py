import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import optimize, special, stats

import popl
from popl.methods.dpl import DISTRIBUTIONS

parametrize_kind = pytest.mark.parametrize("kind", DISTRIBUTIONS)


def simulate_preferences(pair_count, seed):
    """Utility increases with feature 0. Its noise has standard deviation 3.2 if feature 1 is 1, and 0.2 if it is 0."""
    rng = np.random.default_rng(seed)
    pairs = rng.normal(size=(2, pair_count, 3))
    pairs[..., 1] = pairs[..., 1] > 0
    utilities = pairs[..., 0] + (0.2 + 3 * pairs[..., 1]) * rng.normal(size=(2, pair_count))
    first_wins = utilities[0] > utilities[1]
    return popl.Preferences.from_arrays(*np.where(first_wins[:, None], pairs, pairs[::-1]))


@pytest.fixture(scope="module")
def models():
    return {kind: popl.fit(simulate_preferences(2000, 0), f"dpl-{kind}") for kind in DISTRIBUTIONS}


@parametrize_kind
def test_gradient_matches_finite_differences(kind):
    rng, distribution = np.random.default_rng(0), DISTRIBUTIONS[kind]
    outputs = rng.normal(size=(4, distribution.output_count))
    rows = rng.integers(4, size=(2, 20)), rng.dirichlet(np.ones(20))
    numerical_gradient = optimize.approx_fprime(
        outputs.ravel(), lambda x: distribution.compute_loss(x.reshape(outputs.shape), *rows)[0]
    )
    np.testing.assert_allclose(distribution.compute_loss(outputs, *rows)[1].ravel(), numerical_gradient, atol=1e-5)


def test_the_normal_quantile_uses_a_softplus_deviation():
    quantile = DISTRIBUTIONS["mean-variance"].compute_quantile(np.array([[1.0, 0.0]]), 0.01)
    assert quantile == pytest.approx(stats.norm(1, np.log(2)).ppf(0.01))


@given(arrays(float, 10, elements=st.floats(-8, 8)), st.floats(0, 1))
@settings(derandomize=True, database=None, deadline=None)
def test_the_categorical_quantile_inverts_the_interpolated_distribution(logits, quantile):
    value = DISTRIBUTIONS["categorical"].compute_quantile(logits[None], quantile)
    cumulative_probability = np.interp(value, np.linspace(0, 1, 11), [0, *special.softmax(logits).cumsum()])
    assert cumulative_probability == pytest.approx(quantile, abs=1e-9)


@parametrize_kind
def test_the_fair_score_penalizes_high_variance(models, kind):
    items = np.array([[0.0, 0, 0], [0, 1, 0], [1, 0, 0]])
    (baseline, divisive, better), fair = models[kind].score(items), models[kind].score(items, by="fair")
    assert abs(divisive - baseline) < (better - baseline) / 2
    assert fair[0] - fair[1] > (better - baseline) / 2


@parametrize_kind
def test_predictions_are_symmetric_calibrated_and_better_than_bradley_terry(models, kind):
    test_prefs = simulate_preferences(4000, 1)
    probabilities = models[kind].predict(test_prefs)
    swapped = popl.Preferences.from_arrays(
        *(test_prefs.items.vectors[rows] for rows in (test_prefs.rejected, test_prefs.chosen))
    )
    np.testing.assert_allclose(probabilities + models[kind].predict(swapped), 1, atol=1e-6)
    assert np.maximum(probabilities, 1 - probabilities).mean() == pytest.approx((probabilities > 0.5).mean(), abs=0.03)
    assert (
        np.log(probabilities).mean()
        > np.log(popl.fit(simulate_preferences(2000, 0), "bradley-terry").predict(test_prefs)).mean()
    )


@parametrize_kind
def test_noise_is_not_learned(kind):
    train_prefs, test_prefs = (
        popl.Preferences.from_arrays(*pairs) for pairs in np.random.default_rng(0).normal(size=(2, 2, 200, 80))
    )
    assert -np.log(popl.fit(train_prefs, f"dpl-{kind}").predict(test_prefs)).mean() < np.log(2) + 0.02


@parametrize_kind
def test_one_comparison_of_names_is_enough(kind):
    model = popl.fit(popl.read_preferences({"chosen": ["tea"], "rejected": ["gin"]}), f"dpl-{kind}")
    assert np.diff(model.score(["gin", "tea"])) > 0


@parametrize_kind
def test_a_saved_model_scores_the_same(models, kind, tmp_path):
    models[kind].save(tmp_path / "dpl.popl")
    loaded, test_prefs = popl.load(tmp_path / "dpl.popl"), simulate_preferences(20, 2)
    np.testing.assert_array_equal(loaded.predict(test_prefs), models[kind].predict(test_prefs))
    np.testing.assert_array_equal(loaded.score(np.eye(3), by="fair"), models[kind].score(np.eye(3), by="fair"))


def test_a_version_1_file_opens(request):
    assert np.diff(popl.load(request.path.with_name("tea-v1.popl")).score(["gin", "tea"], by="fair")) > 0
