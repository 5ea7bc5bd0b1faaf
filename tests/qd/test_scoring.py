import numpy as np
import pytest

from popl import InputError, qd
from popl.language_models import Reply
from popl.qd._calibration import create_bins, fit_calibration
from popl.qd._evaluator import Failure
from popl.qd._scoring import Scores, TaskScorer
from popl.qd._store import ResponseCache


def score_texts(task, model, *texts, **options):
    return list(TaskScorer(task, model, **options).score(dict(enumerate(texts)), ResponseCache()).values())


def test_a_bias_to_the_first_label_cancels(task, fake_model_class):
    sad, glad = score_texts(task, fake_model_class(), "grim sour day", "warm day")
    assert sad.measures[0] < 0.3
    assert 0.7 < glad.measures[0] < 0.9


def test_labels_with_a_common_prefix_are_asked_by_letter(task, fake_model_class):
    model, axis = fake_model_class(), qd.Axis(name="a", question="Which?", labels=("very sad", "very glad"))
    score_texts(task.model_copy(update={"axes": (axis,)}), model, "day")
    assert [question.labels for question in model.questions[1:]] == [("A", "B")] * 2
    assert "A. very glad\nB. very sad" in model.questions[2].text


@pytest.mark.parametrize(
    ("answer", "quality"),
    [("7", 6 / 9), ("10/10", 1), ("On a scale from 1 to 10: 4.", 3 / 9), ("Yes.", 1), ("Who knows", None)],
)
def test_ratings_are_parsed_from_free_text(task, fake_model_class, answer, quality):
    model = fake_model_class()
    model.write = lambda prompts: [dict.fromkeys(range(len(prompts)), Reply(answer))]
    (result,) = score_texts(task.model_copy(update={"axes": ()}), model, "day", by_ratings=True)
    assert result == Failure("no verdict", "") if quality is None else result.quality == pytest.approx(quality)


def test_bins_spread_over_a_judges_narrow_range(task):
    sample = [Scores(1, (), (np.array(value),)) for value in np.geomspace(0.02, 0.32, 30)]
    (bins,) = fit_calibration(task, create_bins(task), [], sample, by_ratings=False).axes
    assert {bins.locate(float(scores.measures[0])) for scores in sample} == set(range(6))


def test_a_biased_category_is_discounted_unless_the_answer_is_confident(task):
    task = task.model_copy(update={"axes": (qd.Axis(name="a", question="?", labels=("x", "y", "z")),)})

    def create_scores(*probabilities):
        return Scores(1, (), (np.array(probabilities),))

    calibration = fit_calibration(task, create_bins(task), [], [create_scores(0.8, 0.1, 0.1)] * 9, by_ratings=False)
    texts = [
        calibration.assign_cell(qd.Text(0, ""), create_scores(*row), task)
        for row in [(0.6, 0.3, 0.1), (0.9, 0.05, 0.05)]
    ]
    assert [text.measures for text in texts] == [("y",), ("x",)]


def test_an_invalid_label_from_a_function_names_the_axis(task, fake_model_class):
    axis = qd.Axis(name="colour", judge=lambda text: "mauve", labels=("red", "green", "blue"))
    with pytest.raises(InputError, match="judge of colour must return one of its labels"):
        score_texts(task.model_copy(update={"axes": (axis,)}), fake_model_class(), "day")


@pytest.mark.parametrize(
    ("gate", "seed_scores", "expected_threshold"),
    [
        ("Is it polite?", [0.9, 0.2, 0.4], 0.2),
        ("Is it polite?", [0.9, 0.7], 0.5),
        ("Is it polite?", [], 0.5),
        (bool, [0.9, 0.2, 0.4], 0.5),
    ],
)
def test_a_question_gates_threshold_is_at_most_the_lowest_seed_score(task, gate, seed_scores, expected_threshold):
    task = task.model_copy(update={"gates": {"off topic": "Is it on topic?", "rude": gate}})

    def create_scores(gate_score):
        return Scores(1, (0.8, gate_score), (np.array(0.5),))

    seeds, sample = list(map(create_scores, seed_scores)), [create_scores(0.01)]
    calibration = fit_calibration(task, create_bins(task), seeds, sample, by_ratings=False)
    assert calibration.gate_thresholds == (0.5, expected_threshold)
    for gate_score, expected_rejection in (expected_threshold, None), (expected_threshold - 0.01, "rude"):
        assert calibration.assign_cell(qd.Text(0, ""), create_scores(gate_score), task).rejected == expected_rejection
