"""One simulated study, from its design to the holdout tasks and the standard errors of its fit."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import binom
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.design import create_answer_table, generate_design, predict_standard_errors, read_specification
from popl.preferences import write_csv

PERSON_COUNT = 300
UTILITIES = {
    "brand": [0.5, 0, -0.5],
    "price": [0.375, 0.125, -0.125, -0.375],
    "battery": [-0.5, 0, 0.5],
    "noise_cancelling": [-0.375, 0.375],
    "warranty": [-0.5, 0, 0.5],
}


@pytest.fixture(scope="module")
def study():
    return read_specification(Path(__file__).parents[2] / "examples" / "attributes.toml")


@pytest.fixture(scope="module")
def answers(study, simulate_responses):
    design = generate_design(study)
    return create_answer_table(study, design, simulate_responses(study, design, PERSON_COUNT, UTILITIES, spread=0.5))


@pytest.fixture(scope="module")
def prefs(answers):
    return popl.read_preferences(answers)


@pytest.fixture(scope="module")
def crowd(prefs):
    return popl.fit(prefs)


def test_predicted_standard_errors_match_the_fit(study, crowd):
    predicted = predict_standard_errors(study, sample_sizes=[PERSON_COUNT])
    table = predicted.join(crowd.effects(), ["attribute", "level"], nulls_equal=True)
    ratios = (3.92 * table["standard_error"] / (table["high"] - table["low"])).to_numpy()
    assert len(ratios) == 8
    assert ratios.mean() == pytest.approx(1, abs=0.2)
    assert ratios == pytest.approx(1, abs=0.35)  # one fit's intervals have Monte Carlo error


def test_fit_and_people_exclude_holdout_answers(prefs, crowd, caplog):
    assert crowd.training_summary[0] == PERSON_COUNT * 10 * 3
    assert crowd.summarize_answers(prefs) == pytest.approx(
        crowd.training_summary, abs=1e-4
    )  # the report's check of its data
    assert set(crowd.people(prefs.take(prefs.annotator < 5)).table["answers"]) == {10}
    with caplog.at_level("INFO", "popl"):
        heads = [popl.fit(part, "bradley-terry").mean_head() for part in (prefs, prefs.take(~prefs.holdout))]
    assert np.array_equal(*heads)
    assert caplog.text.count("600 answers to holdout tasks") == 1
    with pytest.raises(popl.InputError, match="only holdout tasks"):
        popl.fit(prefs.take(prefs.holdout))


def test_evaluate_reports_the_excluded_holdout_count(prefs):
    evaluation = popl.evaluate(prefs.take(prefs.annotator < 20), "bradley-terry", baselines=[])
    assert any("120 comparisons in holdout tasks" in note for note in evaluation.notes)


def test_holdout_table_matches_observed_and_simulated_shares(study, answers, prefs, crowd):
    table = crowd.evaluate_holdouts(prefs)
    for (_, rows), (_, result) in zip(
        answers.filter(holdout=1).group_by("task", maintain_order=True),
        table.group_by("task", maintain_order=True),
        strict=True,
    ):
        observed = rows["choice"].to_numpy().reshape(PERSON_COUNT, 3).mean(axis=0)
        assert result["observed"].to_list() == pytest.approx([*observed, 1 - observed.sum()])
        market = crowd.simulate_market(rows.head(3).select(*study.attributes), none=True)
        assert result["share", "low", "high"].to_numpy() == pytest.approx(market.drop("item").to_numpy(), abs=1e-6)
        assert result["item"][0].startswith(f"brand = {rows['brand'][0]}, price = {rows['price'][0]}, ")
        assert result["item"][3] == "(none)"
    counts = np.arange(PERSON_COUNT + 1)
    expected = [abs(counts / PERSON_COUNT - share) @ binom.pmf(counts, PERSON_COUNT, share) for share in table["share"]]
    assert table["expected_error"].to_list() == pytest.approx(expected)
    assert table["error"].abs().mean() < 2 * table["expected_error"].mean()
    assert set(table["answers"]) == {PERSON_COUNT}
    with pytest.raises(popl.InputError, match="no holdout tasks"):
        crowd.evaluate_holdouts(prefs.without_holdouts())


def test_survey_weights_weigh_the_observed_shares(answers, crowd):
    is_weighted = pl.col("version") == 1
    weighted = crowd.evaluate_holdouts(popl.read_preferences(answers.with_columns(survey_weight=is_weighted * 3)))
    subset = crowd.evaluate_holdouts(popl.read_preferences(answers.filter(is_weighted)))
    assert weighted.drop("item").to_numpy() == pytest.approx(subset.drop("item").to_numpy())


def test_maxdiff_holdouts_count_the_best_pick(simulate_responses):
    study = read_specification(list("abcdef"), holdouts=1, alternatives=4, versions=2)
    design = generate_design(study)
    answers = create_answer_table(study, design, simulate_responses(study, design, 50, {"item": range(6)}))
    prefs = popl.read_preferences(answers)
    table = popl.fit(prefs, "bradley-terry").evaluate_holdouts(prefs)
    expected = answers.filter(holdout=1).group_by("item", maintain_order=True).agg(pl.mean("best"))
    assert table["item"].to_list() == expected["item"].to_list()
    assert table["observed"].to_list() == pytest.approx(expected["best"].to_list())


def test_holdout_column_is_read_in_long_and_wide_layouts(answers):
    long = answers.head(360).drop("version", "offers_none").rename({"holdout": "Is Holdout"})
    long = long.filter(pl.sum("choice").over("annotator", "task") == 1)
    wide = long.pivot("alternative", index=["annotator", "task", "Is Holdout"], values=["brand", "price"])
    wide = wide.with_columns(choice=long.filter(choice=1)["alternative"])
    expected = np.repeat(wide["Is Holdout"].to_numpy() == 1, 2)
    for table in long, wide:
        assert np.array_equal(popl.read_preferences(table).holdout, expected)
        assert not popl.read_preferences(table, columns={"ignore": "Is Holdout"}).holdout.any()
    both = popl.read_preferences([long.drop("Is Holdout"), long])
    assert np.array_equal(both.holdout, np.append(np.zeros_like(expected), expected))
    assert np.array_equal(both.take(slice(len(expected), None)).holdout, expected)


def test_prices_with_thousands_separators_can_be_swept(simulate_responses):
    study = read_specification(
        {"attributes": {"price": ["$1,000", "$2,000"], "weight": [1.5, 2.0, 3.0]}, "versions": 2}
    )
    design = generate_design(study)
    prefs = popl.read_preferences(create_answer_table(study, design, simulate_responses(study, design)))
    market = pl.DataFrame({"item": ["a", "b"], "price": [1000, 2000], "weight": [2, 3]})
    assert popl.fit(prefs, "bradley-terry").sweep_attribute(market, "a", "price")["value"].to_list() == [1000, 2000]


def test_holdouts_command_matches_the_api(tmp_path, answers, prefs, crowd):
    crowd.save(model := tmp_path / "model.popl")
    write_csv(answers, data := tmp_path / "answers.csv")
    result = CliRunner().invoke(app, ["holdouts", str(model), str(data), "--json"], catch_exceptions=False)
    errors = [row["error"] for row in json.loads(result.stdout)]
    assert errors == pytest.approx(crowd.evaluate_holdouts(prefs)["error"].to_list(), abs=1e-3)
