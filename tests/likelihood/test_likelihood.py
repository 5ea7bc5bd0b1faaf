from itertools import combinations, permutations

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_expit, log_softmax

from popl.evolution import resample_indices
from popl.kernels.lanes import LANES, store
from popl.likelihood import (
    ChoiceLayout,
    Choices,
    Curvature,
    compute_careless_log_likelihoods,
    compute_lane_log_likelihoods,
    compute_log_likelihoods,
    transform_rows,
)

REWARDS = np.array([0.3, -1.0, 2.0, 0.7])


def sum_log_likelihoods(chosen, rejected, lapse_rate=0, **columns):
    chosen, rejected = np.array(chosen), np.array(rejected)
    choices = Choices.from_comparisons(chosen, rejected, **{name: np.array(value) for name, value in columns.items()})
    margins = (REWARDS[chosen] - REWARDS[rejected])[choices.rows, None]
    return compute_log_likelihoods(margins, choices, lapse_rate)[0][:, 0] @ choices.person_weights


def test_rows_that_share_a_task_and_winner_are_one_choice():
    assert sum_log_likelihoods([0, 0, 0], [1, 2, 3], annotator=[5] * 3, task=[1] * 3) == pytest.approx(
        log_softmax(REWARDS)[0]
    )


def test_a_ranking_is_its_plackett_luce_chain():
    expected = log_softmax(REWARDS[:3])[0] + log_softmax(REWARDS[1:3])[0]
    assert sum_log_likelihoods([0, 1, 0], [1, 2, 2], annotator=[0] * 3, task=[0] * 3) == pytest.approx(expected)


@pytest.mark.parametrize("lapse_rate", [0, 0.2])
def test_the_probabilities_of_all_rankings_and_of_all_best_worst_answers_sum_to_one(lapse_rate):
    def compute_probability(pairs):
        return np.exp(sum_log_likelihoods(*zip(*pairs, strict=True), lapse_rate, task=[0] * len(pairs)))

    assert sum(
        compute_probability(list(combinations(order, 2))[::-1]) for order in permutations(range(4))
    ) == pytest.approx(1)
    tasks = [[(a, b), (a, c), (a, d), (b, d), (c, d)] for a, b, c, d in permutations(range(4)) if b < c]
    assert sum(map(compute_probability, tasks)) == pytest.approx(1)


def test_the_worst_of_several_is_a_choice_by_negated_rewards():
    expected = log_softmax(REWARDS)[0] + log_softmax(-REWARDS[1:])[2]
    assert sum_log_likelihoods([0, 0, 0, 1, 2], [1, 2, 3, 3, 3], task=[0] * 5) == pytest.approx(expected)


def test_equal_items_in_a_ranking_each_beat_only_the_lower_ones():
    expected = log_softmax(REWARDS[[0, 2, 3]])[0] + log_softmax(REWARDS[1:])[0] + log_expit(1.3)
    assert sum_log_likelihoods([0, 0, 1, 1, 2], [2, 3, 2, 3, 3], task=[0] * 5) == pytest.approx(expected)


def test_a_cycle_is_treated_as_independent_pairs():
    assert sum_log_likelihoods([0, 1, 2], [1, 2, 0], task=[0] * 3) == pytest.approx(log_expit([1.3, -3, 1.7]).sum())


def test_subsampled_ties_have_few_rows_and_an_unbiased_total_weight():
    first, second = np.triu_indices(400, 1)
    choices = Choices.from_comparisons(
        first, second, task=0 * first, tie=first >= 0, weight=np.full(len(first), 2 / 400)
    )
    assert len(choices.rows) < 20 * 400
    assert choices.row_weights.sum() == pytest.approx(399, rel=0.05)


def test_the_probabilities_of_a_careless_persons_answers_sum_to_one():
    sides = np.array(list(np.ndindex(2, 2, 2)))
    rows = np.zeros(sides.size, int)
    choices = Choices.from_comparisons(rows, rows + 1, annotator=np.arange(24) // 3, side=sides.ravel())
    guessing, one_sided = np.exp(compute_careless_log_likelihoods(choices))
    assert guessing == pytest.approx(0.125)
    assert one_sided.sum() == pytest.approx(1)
    assert one_sided[0] == pytest.approx((0.95**3 + 0.05**3 + 0.999**3 + 0.001**3) / 4)


def test_the_curvature_of_a_choice_is_its_hessian():
    choices = Choices.from_comparisons(np.array([0, 0, 0, 1]), np.array([1, 2, 3, 2]), task=np.array([0, 0, 0, 1]))
    margins, direction = np.random.default_rng(0).normal(size=(2, 4, 1))
    residuals = compute_log_likelihoods(margins, choices)[1]
    change = (residuals - compute_log_likelihoods(margins + 1e-6 * direction, choices)[1]) / 1e-6
    assert Curvature.from_residuals(residuals.T, choices).multiply(direction.T) == pytest.approx(change.T, abs=1e-5)


def test_a_repeated_pair_is_a_separate_choice():
    assert sum_log_likelihoods([0, 0], [1, 1], annotator=[0, 0], task=[0, 0]) == pytest.approx(2 * log_expit(1.3))


@pytest.mark.parametrize("annotator", [0, -1])
def test_a_tie_weighs_one_comparison_and_a_weight_counts_as_repeats(annotator):
    assert sum_log_likelihoods([0], [1], annotator=[annotator], tie=[True]) == pytest.approx(
        (log_expit(1.3) + log_expit(-1.3)) / 2
    )
    assert sum_log_likelihoods([0, 2], [1, 3], annotator=[annotator] * 2, weight=[3.0, 0.0]) == pytest.approx(
        3 * log_expit(1.3)
    )


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32))
def test_residuals_are_the_derivatives(seed):
    rng = np.random.default_rng(seed)
    chosen, rejected = rng.integers(4, size=30), rng.integers(4, 8, size=30)
    codes = {name: rng.integers(-1, 3, size=30) for name in ("annotator", "task")}
    choices = Choices.from_comparisons(
        chosen, rejected, **codes, tie=rng.random(30) < 0.2, weight=rng.uniform(0.1, 2, 30)
    )
    margins, direction = rng.normal(size=(2, len(choices.rows), 1))
    values, residuals = compute_log_likelihoods(margins, choices)
    change = (compute_log_likelihoods(margins + 1e-6 * direction, choices)[0] - values)[:, 0] @ choices.person_weights
    assert change / 1e-6 == pytest.approx(
        (residuals * direction)[:, 0] @ (choices.signs * choices.row_weights), abs=1e-3
    )


@numba.njit
def evaluate_lanes(margins, layout, lapse_rate, log_likelihoods):
    for person in range(len(log_likelihoods)):
        start = np.intp(layout.row_starts[person])
        store(log_likelihoods, person, compute_lane_log_likelihoods(margins[start:], start, layout, person, lapse_rate))
    return log_likelihoods


TASK_PAIRS = {
    "pair": [(0, 1)],
    "multi-way": [(0, 1), (0, 2), (0, 3)],
    "ranking": list(combinations(range(5), 2)),
    "weak order": [(0, 2), (0, 3), (0, 4), (1, 2), (1, 3), (1, 4), (2, 4), (3, 4)],
    "best-worst": [(0, 1), (0, 2), (0, 3), (1, 3), (2, 3)],
}


@pytest.mark.parametrize("lapse_rate", [0, 2e-6, 0.1])
@pytest.mark.parametrize("reward_sd", [1, 10])
@pytest.mark.parametrize("variant", ["plain", "ties", "weights"])
@pytest.mark.parametrize("kind", TASK_PAIRS)
def test_the_lane_likelihood_equals_the_scalar_one(kind, variant, reward_sd, lapse_rate):
    rng, pairs = np.random.default_rng(0), np.array(TASK_PAIRS[kind])
    chosen, rejected = np.vstack([rng.permutation(8)[pairs] for _ in range(33)]).T
    task = np.arange(33).repeat(len(pairs))
    options = {"plain": {}, "ties": {"tie": task % 3 == 0}, "weights": {"weight": np.take([1, 0.3, 4], task % 3)}}
    choices = Choices.from_comparisons(chosen, rejected, annotator=task // 11, task=task, **options[variant])
    rewards = rng.normal(0, reward_sd, (8, LANES))
    margins = (rewards[chosen] - rewards[rejected])[choices.rows]
    signed_margins, layout = np.float32(margins * choices.signs[:, None]), ChoiceLayout.from_choices(choices)
    actual = evaluate_lanes(signed_margins, layout, float(lapse_rate), np.empty((3, LANES), np.float32))
    np.testing.assert_allclose(actual, compute_log_likelihoods(margins, choices, lapse_rate)[0], rtol=1e-5, atol=1e-4)


def test_factor_scores_and_excess_slopes_follow_their_formulas():
    latents = np.random.default_rng(0).normal(size=(2, 3, LANES))
    expected = np.exp(latents[..., :1]) * np.where(np.arange(LANES), latents, 1)
    np.testing.assert_allclose(transform_rows(latents, are_slopes=False), expected, rtol=1e-5)
    slopes = np.linspace(-50, 50, 1001)
    excess = transform_rows(slopes, are_slopes=True)
    np.testing.assert_allclose(excess, 0.4 * np.logaddexp(0, slopes / 0.4), rtol=1e-6, atol=1e-5)
    assert (np.float32(slopes) - excess <= 0).all()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=30), st.integers(1, 300))
def test_resampled_counts_are_within_one_of_their_expectation(weights, sample_count):
    weights = np.array([*weights, 0.5])
    counts = np.bincount(resample_indices(weights, sample_count, np.random.default_rng(0)), minlength=len(weights))
    assert np.abs(counts - sample_count * weights / weights.sum()).max() <= 1
    assert not counts[weights == 0].any()
