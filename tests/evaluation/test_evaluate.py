import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.evaluation import _evaluate
from popl.evaluation._metrics import Scorer, compute_interval
from popl.evaluation._split import Split, encode_groups
from popl.methods import fit_for_prediction


def simulate_preferences(
    person_count=48, answer_count=12, *, has_minority=True, has_ids=True, has_groups=True, seed=0, **columns
):
    """All people have the same coefficients, except that `has_minority` negates those of every third person."""
    rng = np.random.default_rng(seed)
    person = np.repeat(np.arange(person_count), answer_count)
    first, second = rng.standard_normal((2, len(person), 3))
    is_minority = person % 3 == 0
    margins = (first - second) @ [2, -2, 1] * np.where(is_minority & has_minority, -1, 1)
    first_wins = (margins + rng.logistic(size=len(person)) > 0)[:, None]
    if has_groups:
        columns.setdefault("group", np.where(is_minority, "minority", "majority"))
    sides = np.where(first_wins, first, second), np.where(first_wins, second, first)
    return popl.Preferences.from_arrays(*sides, annotator=person if has_ids else None, **columns)


def evaluate_pooled(prefs, **options):
    return popl.evaluate(prefs, "bradley-terry", baselines=[], **options)


@pytest.fixture(scope="module")
def two_camp_evaluation():
    return popl.evaluate(simulate_preferences(80), people=20, answers=[5])


def test_popl_beats_the_pooled_reward_on_a_divided_crowd(two_camp_evaluation):
    assert two_camp_evaluation.table["method"].unique(maintain_order=True).to_list() == [
        "popl",
        "bradley-terry",
        "refit",
        "paper",
    ]
    assert two_camp_evaluation.verdict == "better"
    method_row, pooled_row = two_camp_evaluation.row("popl"), two_camp_evaluation.row("bradley-terry")
    assert method_row["log_loss"] < two_camp_evaluation.row("popl", 0)["log_loss"]
    assert two_camp_evaluation.row("refit")["log_loss"] < pooled_row["log_loss"]
    assert pooled_row["worst_group"] == "minority"
    assert pooled_row["worst_group_accuracy"] < 0.4 < method_row["worst_group_accuracy"]
    gain = two_camp_evaluation.gains.filter(baseline="bradley-terry", answers=5).row(0, named=True)
    assert gain["log_loss_gain"] == pytest.approx(pooled_row["log_loss"] - method_row["log_loss"])
    assert json.loads(json.dumps(two_camp_evaluation.to_dict(), allow_nan=False))["verdict"] == "better"


def test_homogeneous_crowd_has_no_gain_over_the_pooled_reward():
    result = popl.evaluate(simulate_preferences(120, has_minority=False), baselines=[], people=30, answers=[5])
    assert result.verdict != "better"
    assert "pooled reward is just as good" in result.summary


def test_gain_at_chance_level_has_the_verdict_same(two_camp_evaluation):
    result = replace(two_camp_evaluation, table=two_camp_evaluation.table.with_columns(pl.col("log_loss") + 0.7))
    assert result.verdict == "same"
    assert result.summary.endswith("Neither predicts better than guessing.")


def test_training_tuning_and_test_people_are_disjoint(monkeypatch):
    prefs, training_sets, held_out_sets = simulate_preferences(12), [], []
    from_split = _evaluate.HeldOutSet.from_split.__func__

    def record_fit(subset, *arguments, **options):
        training_sets.append(set(subset.annotator))
        return fit_for_prediction(subset, *arguments, **options)

    def record_split(cls, prefs, split, rows, rng):
        held_out_sets.append(set(prefs.annotator[rows]))
        return from_split(cls, prefs, split, rows, rng)

    monkeypatch.setattr(_evaluate, "fit_for_prediction", record_fit)
    monkeypatch.setattr(_evaluate.HeldOutSet, "from_split", classmethod(record_split))
    popl.evaluate(prefs, "bradley-terry", baselines=["refit"], answers=[2], people=6)
    # Each fold has a test set and a pooled fit, then a tuning set and a fit without those people either.
    assert len(training_sets) == len(held_out_sets) == 4
    for test_people, tuning_people, outer_people, inner_people in zip(
        held_out_sets[::2], held_out_sets[1::2], training_sets[::2], training_sets[1::2], strict=True
    ):
        assert not test_people & (outer_people | tuning_people)
        assert inner_people == outer_people - tuning_people


@given(st.integers(0, 999), st.integers(1, 9), st.sampled_from([0, 0.3, 1]), st.booleans())
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
def test_a_task_is_never_split(seed, person_count, unnamed_fraction, has_groups):
    rng = np.random.default_rng(seed)
    prefs = simulate_preferences(person_count, 30, has_groups=has_groups, task=rng.integers(12, size=30 * person_count))
    prefs = replace(prefs, annotator=np.where(rng.random(len(prefs)) < unnamed_fraction, -1, prefs.annotator))
    split, task = Split.from_preferences(prefs, None, rng), 100 * prefs.annotator + prefs.task
    folds = split.create_folds(300, encode_groups(prefs)[0], rng)
    assert np.array_equal(np.sum(folds, axis=0), split.owner >= 0)
    for is_held_out in folds:
        assert not set(task[is_held_out]) & set(task[~is_held_out])
        assert prefs.people < 2 or not (set(prefs.annotator[is_held_out]) & set(prefs.annotator[~is_held_out])) - {-1}
        for episode in split.generate_episodes(is_held_out, rng):
            tasks = task[is_held_out][episode.rows]
            assert len(set(zip(tasks, episode.task_ranks, strict=True))) == len(set(tasks))


def test_without_ids_or_groups_tasks_are_held_out():
    result = popl.evaluate(
        simulate_preferences(has_ids=False, has_groups=False), "bradley-terry", baselines=["refit"], answers=[5]
    )
    assert (result.unit, result.table["answers"].to_list()) == ("tasks", [0])
    assert result.row("bradley-terry")["people"] == 48 * 12
    assert "cannot be measured" in " ".join(result.notes)


def test_without_ids_groups_form_synthetic_owners():
    result = popl.evaluate(
        simulate_preferences(has_ids=False), "bradley-terry", baselines=["refit"], answers=[10], people=14
    )
    assert result.unit == "stand-ins"
    assert result.row("refit")["accuracy"] > result.row("bradley-terry")["accuracy"] + 0.1


def test_three_people_give_metrics_without_intervals():
    result = popl.evaluate(simulate_preferences(3, 20), "b-rex", baselines=[], answers=[0])
    assert result.verdict == "undecided"
    assert "cannot show" in result.summary
    assert result.table["log_loss"].is_finite().all()
    assert result.table["log_loss_low"].is_null().all()
    assert result.groups.is_empty()


def test_zero_weight_rows_are_counted_and_do_not_change_metrics():
    prefs = simulate_preferences(12)
    padded = prefs.take(np.r_[np.arange(len(prefs)), np.arange(7)])
    padded = replace(padded, weight=np.r_[np.ones(len(prefs)), np.zeros(7)])
    result = evaluate_pooled(padded)
    assert result.table.equals(evaluate_pooled(prefs).table)
    assert "Left out 7 rows" in " ".join(result.notes)


def test_metrics_with_ties_and_weights_match_reference_values():
    owner, weight = np.array([0, 0, 0, 1]), np.array([1.0, 1, 1, 2])
    tie, probabilities = np.array([False, False, True, False]), np.array([0.85, 0.35, 0.85, 0.5])
    metrics = Scorer(owner, np.full(4, -1), tie, weight, equal_owners=True, seed=0).compute_metrics(probabilities)
    first = -(np.log(0.85) + np.log(0.35) + np.log(0.85 * 0.15) / 2) / 3
    assert metrics.log_loss[0] == pytest.approx((first + 2 * np.log(2)) / 3)
    assert metrics.accuracy[0] == pytest.approx((1 / 3 + 2 * 0.5) / (2 / 3 + 2))
    assert metrics.calibration_error[0] == pytest.approx((abs(1.7 - 1.5) + 0.65) / 3 / 3)


def test_intervals_resample_people_and_pair_methods():
    rng, owner = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    scorer = Scorer(owner, np.full(2000, -1), np.zeros(2000, bool), np.ones(2000), equal_owners=True, seed=0)
    owner_probabilities = rng.uniform(0.3, 0.9, 40)
    losses, baseline_losses = (
        scorer.compute_metrics(owner_probabilities[owner] * factor).log_loss for factor in (1, 0.99)
    )
    loss, gain = compute_interval("loss", losses, 40), compute_interval("gain", baseline_losses - losses, 40)
    assert loss["loss_high"] - loss["loss"] == pytest.approx(
        2.02 * np.log(owner_probabilities).std(ddof=1) / 40**0.5, rel=0.08
    )
    assert gain["gain_low"] == pytest.approx(-np.log(0.99))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baselines": ["elo"]}, "no method 'elo'"),
        ({"answers": 5}, "list of integers"),
        ({"answers": [-1]}, "at least 0"),
        ({"people": 2}, "at least 5"),
    ],
)
def test_invalid_options_raise_input_error(options, message):
    with pytest.raises(popl.InputError, match=message):
        popl.evaluate(simulate_preferences(4), **options)


def test_one_comparison_cannot_be_split():
    with pytest.raises(popl.InputError, match="only one task"):
        popl.evaluate(simulate_preferences(1, 1))


def test_command_evaluates_items_without_features_and_reports_ties(tmp_path):
    rng = np.random.default_rng(0)
    pairs = np.array([rng.choice(["tea", "coffee", "juice", "water"], 2, replace=False) for _ in range(160)])
    columns = {"annotator": np.arange(160) // 4, "tie": (np.arange(160) % 10 == 0) * 1}
    pl.DataFrame({"chosen": pairs[:, 0], "rejected": pairs[:, 1], **columns}).write_csv(tmp_path / "pairs.csv")
    command = ["evaluate", str(tmp_path / "pairs.csv"), "--answers", "2,50", "--people", "10"]
    output = CliRunner().invoke(app, command, catch_exceptions=False).stdout
    result = json.loads(CliRunner().invoke(app, [*command, "--json", "--baseline", "dpl-categorical"]).stdout)
    assert "After 2 answers (10 people)" in output
    assert "16 ties" in output
    assert "after 50 answers" in output
    assert result["summary"] in output
    assert "dpl-categorical" in {row["method"] for row in result["table"]}
