import itertools
import os
import subprocess
import sys

import lexicase as reference
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare

import popl
from popl.evolution import sample_passes


def compute_exact_probabilities(passes):
    probabilities = np.zeros(len(passes))
    for order in itertools.permutations(range(passes.shape[1])):
        pool = np.ones(len(passes), bool)
        for case in order:
            if (pool & passes[:, case]).any():
                pool &= passes[:, case]
        probabilities += pool / pool.sum()
    return probabilities / probabilities.sum()


@pytest.mark.parametrize(("member_count", "case_count"), [(3, 3), (8, 5), (64, 5), (65, 6), (130, 4)])
def test_frequencies_match_enumeration(member_count, case_count):
    passes = np.random.default_rng(member_count).random((member_count, case_count)) < 0.3
    expected = compute_exact_probabilities(passes)
    counts = np.bincount(popl.lexicase(passes, 100_000), minlength=member_count)
    assert not counts[expected == 0].any()
    if (expected > 0).sum() > 1:
        assert chisquare(counts[expected > 0], 100_000 * expected[expected > 0]).pvalue > 1e-4


def test_frequencies_match_the_lexicase_package():
    passes = np.random.default_rng(0).random((20, 40)) < 0.5
    counts = np.bincount(popl.lexicase(passes, 50_000), minlength=20)
    reference_counts = np.bincount(reference.lexicase_selection(passes * 1.0, 5000, seed=0), minlength=20)
    assert chi2_contingency([counts, reference_counts]).pvalue > 1e-4


@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.integers(1, 200), st.integers(0, 12), st.floats(0, 1), st.integers(0, 2**32))
def test_never_selects_a_dominated_member(member_count, case_count, density, seed):
    passes = np.random.default_rng(seed).random((member_count, case_count)) < density
    for selected_passes in passes[popl.lexicase(passes, 40, seed=seed)]:
        assert not ((passes >= selected_passes).all(axis=1) & (passes > selected_passes).any(axis=1)).any()


def test_theorem_1_each_groups_true_reward_can_be_selected():
    rng = np.random.default_rng(0)
    true_rewards, differences = rng.normal(size=(3, 6)), rng.normal(size=(150, 6))
    differences *= np.sign((differences * true_rewards.repeat(50, axis=0)).sum(axis=1))[:, None]
    other_rewards = np.vstack([rng.normal(size=(60, 6)), true_rewards.mean(axis=0)])
    passes = np.vstack([true_rewards, other_rewards]) @ differences.T > 0
    assert {0, 1, 2} <= set(popl.lexicase(passes, 5000))


def test_the_result_depends_on_the_seed_and_not_on_memory_order():
    passes = np.random.default_rng(0).random((150, 70)) < 0.5
    expected = popl.lexicase(passes, 500, seed=1)
    assert (expected == popl.lexicase(np.asfortranarray(passes), 500, seed=1)).all()
    assert (expected == popl.lexicase(passes.astype(int).tolist(), 500, seed=1)).all()
    assert (expected != popl.lexicase(passes, 500, seed=2)).any()


def test_the_result_is_the_same_at_any_thread_count():
    program = (
        "import numpy as np, popl; print(popl.lexicase(np.random.default_rng(0).random((999, 64)) < .5, 999).tolist())"
    )
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"NUMBA_NUM_THREADS": thread_count})
        for thread_count in ("1", "3")
    }
    assert len(outputs) == 1


@pytest.mark.parametrize(
    ("passes", "selection_count", "expected_message"),
    [
        ([True], 1, "shape"),
        (np.zeros((0, 3), bool), 1, "shape"),
        ([[0.5]], 1, "True and False"),
        ([[True]], -1, "n must"),
    ],
)
def test_invalid_arguments_raise_input_error(passes, selection_count, expected_message):
    with pytest.raises(popl.InputError, match=expected_message):
        popl.lexicase(passes, selection_count)


def test_likelihood_passing_follows_the_sigmoid():
    margins, rng = np.tile(np.float32([-1, 0, 0.5]), (50_000, 1)), np.random.default_rng(0)
    assert sample_passes(margins, rng, beta=2).mean(axis=0) == pytest.approx([0.119, 0.5, 0.731], abs=0.01)
    assert sample_passes(margins, rng).mean(axis=0).tolist() == [0, 0, 1]
