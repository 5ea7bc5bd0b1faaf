import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import entr, expit

import popl
from popl.evaluation.simulated import SimulatedCrowd
from popl.population import NoQuestionsLeft
from popl.population._personalization import ENSEMBLE_SIZE


def compute_log_loss(model, prefs):
    return -np.log(model.predict(prefs)).mean()


@pytest.fixture(scope="module")
def outlier():
    """A simulated person whose coefficients are independent of both camps."""
    return SimulatedCrowd.draw([1], np.random.default_rng(7), people=1, features=6, noise=1)


def test_empty_answers_leave_predictions_unchanged(crowd, prefs):
    assert (crowd.personalize(prefs.take([])).predict(prefs) == crowd.predict(prefs)).all()


def test_eight_answers_identify_minority_camp(crowd, people):
    answers = people.sample_answers(308, np.random.default_rng(0), people=[149])
    person, test_answers = crowd.personalize(answers.take(range(8))), answers.take(range(8, 308))
    assert person.camps()[1].share > 0.9
    assert compute_log_loss(person, test_answers) < compute_log_loss(crowd, test_answers) - 0.2
    assert (
        compute_log_loss(crowd.cater(answers.take(range(40)), best=10), test_answers)
        < compute_log_loss(crowd, test_answers) - 0.15
    )


def test_outlier_log_loss_converges_to_true_model(crowd, outlier):
    rng = np.random.default_rng(0)
    answers, test = outlier.sample_answers(500, rng), outlier.sample_answers(3000, rng)
    losses = [compute_log_loss(crowd.personalize(answers.take(range(count))), test) for count in (5, 50, 500)]
    margins = (test.items.vectors[test.chosen] - test.items.vectors[test.rejected]) @ outlier.coefficients[0]
    assert losses[0] > losses[1] > losses[2]
    assert losses[2] < np.logaddexp(0, -margins).mean() + 0.015


def test_sequential_personalization_matches_single_batch(prefs, outlier):
    """The difference has a Monte Carlo error of about 0.02 for one fit, so it is averaged over several."""
    rng = np.random.default_rng(1)
    answers, test = outlier.sample_answers(120, rng), outlier.sample_answers(1000, rng)
    differences = []
    for seed in range(10):
        person = crowd = popl.fit(prefs, size=400, generations=16, seed=seed)
        for start in range(0, 120, 20):
            person = person.personalize(answers.take(range(start, start + 20)))
        differences.append(compute_log_loss(person, test) - compute_log_loss(crowd.personalize(answers), test))
    assert abs(np.mean(differences)) < 0.02


def test_contradictory_answers_give_an_even_probability(crowd, items):
    answers = popl.Preferences.from_arrays(items[[0, 1] * 100], items[[1, 0] * 100])
    assert crowd.personalize(answers).predict(answers) == pytest.approx(0.5, abs=0.03)


def test_high_dimensional_personalization_has_bounded_basis():
    rng = np.random.default_rng(0)
    people = SimulatedCrowd.draw([1], rng, people=2, features=150, spread=1)
    crowd = popl.fit(people.sample_answers(300, rng, people=[0]), size=40, generations=20)
    person, test = (
        crowd.personalize(people.sample_answers(1200, rng, people=[1])),
        people.sample_answers(500, rng, people=[1]),
    )
    assert len(person.members.basis) <= 2 * ENSEMBLE_SIZE
    assert compute_log_loss(person, test) < compute_log_loss(crowd, test) - 0.2


def test_questions_never_repeat_even_after_a_reload(crowd, items, tmp_path):
    person, asked_pairs = crowd, set()
    for _ in range(10):
        first, second = person.next_question(items[:5])
        asked_pairs.add(frozenset((first, second)))
        person.personalize(popl.Preferences.from_arrays(items[[first]], items[[second]])).save(tmp_path / "me.popl")
        person = popl.load(tmp_path / "me.popl")
    assert asked_pairs == set(map(frozenset, itertools.combinations(range(5), 2)))
    with pytest.raises(NoQuestionsLeft):
        person.next_question(items[:5])


def test_question_search_finds_last_unanswered_pair(crowd, items):
    pairs = list(itertools.combinations(range(40), 2))
    questions = crowd.prepare_questions(items[:40])
    answered = questions.fingerprints[pairs[:300] + pairs[301:]].sum(axis=1)
    assert questions.select_best(replace(crowd, answered=answered)) == pairs[300]


@pytest.mark.parametrize("item_count", [2, 9, 20])
def test_question_among_few_items_is_the_most_informative_pair(crowd, items, item_count):
    rewards, weights = crowd.rewards(items[:item_count]), crowd.members.new_person_weights
    probabilities = expit(rewards[:, None].astype(float) - rewards)
    marginal, conditional = (entr(values) + entr(1 - values) for values in (probabilities @ weights, probabilities))
    information = marginal - conditional @ weights
    assert information[crowd.next_question(items[:item_count])] == pytest.approx(information.max(), abs=0.01)


def test_one_item_has_no_question(crowd, items):
    with pytest.raises(NoQuestionsLeft):
        crowd.next_question(items[:1])


def test_membership_finds_a_consistent_outlier_attentive_and_a_guesser_careless(crowd):
    """The crowd's members alone cannot explain the outlier, whom only Laplace's method tells from a guesser."""
    rng = np.random.default_rng(0)
    coefficients = np.vstack([rng.normal(size=(8, 6)), np.zeros((2, 6))])
    answers = SimulatedCrowd(coefficients, np.zeros(10, int), noise=1).sample_answers(200, rng)
    careless = crowd.camps().membership(answers)["careless"].to_numpy()
    assert (careless > 0.5).tolist() == [False] * 8 + [True] * 2


def test_first_question_separates_camps(crowd, people, items):
    first, second = crowd.next_question(items)
    margins = people.coefficients[[0, -1]] @ (items[first] - items[second])
    assert margins.min() < -2
    assert margins.max() > 2


def test_catering_uses_row_weights(crowd, items):
    rewards = crowd.rewards(items[:40])
    split = np.argmin([abs((rewards[row] > rewards[0]) @ crowd.weights - 0.5) for row in range(40)])
    for weight, expected in ([5, 1, 1], True), ([1, 1, 1], False):
        answers = popl.Preferences.from_arrays(items[[split, 0, 0]], items[[0, split, split]], weight=weight)
        assert (crowd.cater(answers).predict(answers)[0] > 0.5) == expected
