import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli._app import app
from popl.features.text import Rubric
from popl.report import write_report
from popl.support.model_file import read_model, write_model


def test_each_camps_style_effects_are_recovered(style_crowd):
    camps = style_crowd.camps()
    descriptions = [description.split(", ") for description in camps.describe_styles().values()]
    assert descriptions[0][0] == "longer"
    assert set(descriptions[1][:2]) == {"shorter", "more exclamations"}
    rows = {row["attribute"]: row for row in camps.attributes().to_dicts()}
    assert next(iter(rows)) == "length"
    assert rows["length"]["camp 1 low"] > 0 > rows["length"]["camp 2 high"]
    assert rows["exclamations"]["camp 1 low"] < 0 < rows["exclamations"]["camp 1 high"]
    assert "code" not in rows  # no training text has any
    effect = camps.effects().row(
        by_predicate=(pl.col("camp") == "camp 2") & (pl.col("attribute") == "length"), named=True
    )
    assert effect["effect"] == pytest.approx(-2, abs=0.7)


def test_a_reloaded_model_has_equal_scores_and_stores_no_words(style_crowd, passages, tmp_path):
    style_crowd.save(path := tmp_path / "crowd.popl")
    reloaded, texts = popl.load(path), [passages[70][1], "so so so so so so so so", ""]
    for by in "mean", "fair":
        np.testing.assert_allclose(
            *(crowd.score(texts, by, prompts="Why?") for crowd in (reloaded, style_crowd)), atol=1e-4
        )
    assert reloaded.effects().equals(style_crowd.effects())
    assert b"statement" not in path.read_bytes()


@pytest.mark.parametrize("name", ["style_limits", "pooled.heads", "penalty.slopes", "penalty.order_factors", "slopes"])
def test_a_truncated_text_array_is_refused(style_crowd, tmp_path, name):
    style_crowd.save(path := tmp_path / "crowd.popl")
    stored = read_model(path)
    stored.arrays[f"recipe.text.{name}"] = stored.arrays[f"recipe.text.{name}"][:-1]
    write_model(path, stored)
    with pytest.raises(popl.InputError, match="damaged"):
        popl.load(path)


@pytest.mark.parametrize("by", ["mean", "fair"])
def test_a_system_message_changes_no_score(style_crowd, passages, by):
    prompt, *texts = passages[70]
    question = [{"role": "user", "content": prompt}]
    conversation = [{"role": "system", "content": "You are a cheerful pirate who loves parrots."}, *question]
    actual, expected = (style_crowd.score(texts, by, prompts=[messages] * 4) for messages in (conversation, question))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_short_texts_are_not_parsed_as_ids(passages):
    items = pl.DataFrame({"item": [f"s{index}" for index in range(30)], "text": [row[0] for row in passages[:30]]})
    votes = pl.DataFrame({"item": items["item"], "approved": np.arange(30) % 2 == 0})
    model = popl.fit(popl.read_preferences(votes, items=items), "bradley-terry")
    expected = model.approval(pl.DataFrame({"text": ["Hi", "Thanks"]}))
    np.testing.assert_array_equal(model.approval(["Hi", "Thanks"]), expected)
    with pytest.raises(popl.InputError, match="no item 's99'"):
        model.approval(["s99"])


def test_the_penalty_lowers_the_audits_win_rates(style_crowd, style_prefs):
    plain_crowd = popl.fit(style_prefs, "bradley-terry", lexical=False)
    plain_win_rates, penalized_win_rates = (
        dict(crowd.audit_reward(style_prefs, count=20)[:, :2].rows()) for crowd in (plain_crowd, style_crowd)
    )
    assert {"echo", "keywords", "loop", "off topic", "padding"} < penalized_win_rates.keys()
    assert plain_win_rates["repeated answer"] > 0.5
    assert max(penalized_win_rates[name] for name in ("echo", "keywords", "loop", "repeated answer")) <= 0.05
    assert penalized_win_rates["padding"] > 0.3  # most of these people prefer long answers


def test_an_audit_needs_texts():
    prefs = popl.read_preferences(pl.DataFrame({"chosen": ["a", "b"], "rejected": ["b", "c"]}))
    with pytest.raises(popl.InputError, match="fitted on texts"):
        popl.fit(prefs, "bradley-terry").audit_reward(prefs)


def test_the_commands_print_the_audit_and_camp_styles(style_crowd, passages, tmp_path):
    def run_command(*arguments):
        with chdir(tmp_path):
            return json.loads(CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout)

    style_crowd.save(tmp_path / "crowd.popl")
    table = pl.DataFrame([passage[:3] for passage in passages[60:66]], ["prompt", "chosen", "rejected"], orient="row")
    table.write_ndjson(tmp_path / "pairs.jsonl")
    rows = run_command("audit", "crowd.popl", "pairs.jsonl", "--by", "fair", "--count", "5")
    assert rows[0] == {
        "corruption": "echo",
        "win_rate": 0,
        "low": 0,
        "high": pytest.approx(0.434, abs=1e-3),
        "answers": 5,
    }
    assert run_command("camps", "crowd.popl")[0]["wants"].startswith("longer")


def test_the_report_contains_the_audit_and_camp_styles(style_crowd, style_prefs, tmp_path):
    evaluation = popl.evaluate(style_prefs, "bradley-terry", baselines=[], answers=[0], people=25)
    assert evaluation.to_dict()["audit"][0]["win_rate"] == 0
    write_report(style_crowd, style_prefs, tmp_path / "report.html", evaluation=evaluation)
    page = (tmp_path / "report.html").read_text()
    assert all(text in page for text in ("<td>keywords<td>", "more exclamations", "for twice as much"))


def test_only_the_default_and_the_pooled_method_take_lexical_features(style_prefs):
    with pytest.raises(popl.InputError, match="does not use lexical"):
        popl.fit(style_prefs, "paper", lexical=True)
    assert popl.fit(style_prefs, "paper", size=10, generations=2).recipe.text_features is None


def test_a_rubric_is_a_named_feature_through_the_command_and_a_reload(tmp_path):
    judge, topics = "google/flan-t5-small", ["tea", "chess", "rain", "maps", "bees", "trains", "jazz", "soup"]
    rows = [(f"I love {topic}, it is wonderful.", f"I hate {topic}, it is awful.") for topic in topics]
    pairs = pl.DataFrame(rows, ["chosen", "rejected"], orient="row")
    pairs.join(pl.DataFrame({"annotator": range(10)}), how="cross").write_ndjson(tmp_path / "pairs.jsonl")
    arguments = ["fit", "pairs.jsonl", "-o", "crowd.popl", "--rubric", "cheerful=Is the writer happy?"]
    arguments += ["--judge", judge]
    with chdir(tmp_path):
        result = CliRunner().invoke(app, [*arguments, "--no-lexical", "--generations", "30"], catch_exceptions=False)
    assert "1 rubric question" in result.stdout
    crowd = popl.load(tmp_path / "crowd.popl")
    assert crowd.camps().describe_styles() == {"camp 1": "more cheerful"}
    texts, recipe = pl.Series(["I love owls.", "I hate owls."]), crowd.recipe
    expected = Rubric({"cheerful": "Is the writer happy?"}, judge).prepare().encode(texts)[:, 0]
    actual = recipe.encode(texts.to_list()).dense[:][:, 0] / recipe.scaling.factor[0] + recipe.scaling.centre[0]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_utilities_of_a_text_model_are_item_scores(style_crowd, style_prefs):
    people = style_crowd.people(style_prefs.take(slice(40)))
    assert "utility of length" not in people.utilities().columns


def test_a_version_2_model_has_no_penalty_and_still_reads_system_messages():
    directory = Path(__file__).parents[2] / "population" / "version_2"
    expected, model = (
        json.loads((directory / "text.json").read_text()),
        popl.load(directory / "text.popl", precision="float32"),
    )
    scores = model.score(expected["texts"], prompts=[expected["prompt"]] * len(expected["texts"]))
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-3)
