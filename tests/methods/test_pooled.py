from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import expit, log_expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.features import Features
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences
from popl.methods._paper import fit_b_rex


def fit_sklearn_reference(differences, ridge):
    symmetric_differences = np.vstack([differences, -differences])
    model = LogisticRegression(alpha=2 * ridge, fit_intercept=False, tol=1e-9, max_iter=1000)
    return model.fit(symmetric_differences, np.arange(len(symmetric_differences)) < len(differences)).coef_[0]


def test_large_sample_fit_matches_maximum_likelihood():
    rng = np.random.default_rng(0)
    prefs = SimulatedCrowd.draw([1], rng, features=5).sample_answers(60, rng)
    expected = fit_sklearn_reference(prefs.items.vectors[prefs.chosen] - prefs.items.vectors[prefs.rejected], 1e-6)
    assert popl.fit(prefs, "bradley-terry").mean_head() == pytest.approx(expected, abs=0.005)


def test_small_sample_fit_matches_ridge_regression_near_the_true_prior():
    rng = np.random.default_rng(0)
    utilities, (first, second) = rng.normal(size=200), rng.integers(200, size=(2, 1200))
    first_wins = rng.random(1200) < expit(utilities[first] - utilities[second])
    chosen, rejected = np.where(first_wins, first, second), np.where(first_wins, second, first)
    prefs = popl.read_preferences(pl.DataFrame({"chosen": chosen, "rejected": rejected}))
    scores, differences = (
        popl.fit(prefs, "bradley-terry").score(list(range(200))),
        np.eye(200)[chosen] - np.eye(200)[rejected],
    )
    # At the optimum, the likelihood's gradient is the ridge times the weights.
    ridge = np.polyfit(scores, expit(-differences @ scores) @ differences, 1)[0]
    assert 0.6 < ridge < 1.6
    assert scores == pytest.approx(fit_sklearn_reference(differences, ridge), abs=0.05)


def test_a_dominant_item_among_many_alternatives_gets_its_observed_share():
    """A full Newton step from equal utilities overshoots here, and diverges without backtracking."""
    rng = np.random.default_rng(0)
    utilities = rng.normal(size=200) + 6 * np.eye(200)[0] + rng.gumbel(size=(100, 200))
    is_chosen, (people, items) = utilities == utilities.max(axis=1, keepdims=True), np.indices(utilities.shape)
    table = pl.DataFrame({"id": people.ravel(), "task": 0, "item": items.ravel(), "choice": 1 * is_chosen.ravel()})
    scores = popl.fit(popl.read_preferences(table), "bradley-terry").score(list(range(200)))
    assert softmax(scores)[0] == pytest.approx(is_chosen[:, 0].mean(), abs=0.1)


def test_b_rex_equals_sequential_metropolis_with_the_same_random_numbers():
    rng = np.random.default_rng(0)
    prefs = popl.Preferences.from_arrays(*rng.normal(size=(2, 12, 3)))
    prefs = replace(prefs, weight=rng.uniform(0.2, 1, 12), tie=np.arange(12) == 0)
    problem = EncodedPreferences.from_preferences(prefs, TextOptions(), curved=False, by_pairs=False).problem
    differences, wins = problem.compute_differences(np.arange(12)).dense, 1 - prefs.tie / 2

    def compute_log_likelihood(head):
        margins = 10 * differences @ head
        return prefs.weight @ (wins * log_expit(margins) + (1 - wins) * log_expit(-margins))

    rng = np.random.default_rng(1)
    chain = [normalize(rng.standard_normal((1, 3)))[0]]
    for _ in range(20):
        perturbations = 0.1 / 3**0.5 * rng.standard_normal((16, 3), np.float32)
        for perturbation, log_uniform in zip(perturbations, -rng.exponential(size=16), strict=True):
            proposal = normalize([chain[-1] + perturbation])[0]
            is_accepted = compute_log_likelihood(proposal) - compute_log_likelihood(chain[-1]) > log_uniform
            chain.append(proposal if is_accepted else chain[-1])
    members = fit_b_rex(problem, np.random.default_rng(1), size=249, generations=310)
    actual = normalize(members.compute_rewards(Features.from_array(np.eye(3))).T)
    assert 50 < len(np.unique(actual, axis=0)) < 249
    np.testing.assert_allclose(actual, chain[62:311], atol=1e-4)
