"""Fielding conjoint and MaxDiff designs."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.design import generate_design
from popl.study import DesignedStudy
from popl.study._fitting import FitWorker

ATTRIBUTES = {"brand": ["[red]A", "B", "C"], "price": [10, 20, 30, 40], "wireless": [False, True]}
PROFILE = {"age": {"question": "Your age?", "options": ["Under 40", "40 or over"]}}
CONJOINT = {"attributes": ATTRIBUTES, "tasks": 8, "alternatives": 3, "versions": 3, "holdouts": 1, "none": True}
ITEMS = [f"feature {letter}" for letter in "ABCDEFGH"]


def open_session(study, name="first"):
    return study.open_session(study.store.get_or_create_person(name))


def get_prices(question):
    return [int(value) for value in question.attributes[1].values]


def test_the_tasks_are_independent_of_the_answers(directory):
    price_counts = Counter()
    with DesignedStudy(CONJOINT, directory) as study:
        for person in range(6):
            session, prices = open_session(study, str(person)), []
            while question := session.question:
                prices += get_prices(question)
                assert session.answer(session.ticket, int(np.argmin(get_prices(question))) + 1)
            version = generate_design(CONJOINT).filter(version=person % 3 + 1)
            assert prices == version["price"].to_list()
            price_counts.update(version.filter(holdout=0)["price"])
        answers = pl.read_csv(study.export_tables().answers_path)
    assert max(price_counts.values()) <= 1.2 * min(price_counts.values())
    cheapest = answers.group_by("annotator", "task", maintain_order=True).agg(pl.col("price").min())
    assert answers.filter(choice=1)["price"].to_list() == cheapest["price"].to_list()


def test_the_export_has_none_holdouts_and_profiles(directory):
    with DesignedStudy(CONJOINT | {"profile": PROFILE}, directory) as study:
        for name, age, choice in ("first", 2, "none"), ("second", "skip", 3), ("third", 1, 1):
            session = open_session(study, name)
            assert session.answer(session.ticket, age)
            while session.question:
                assert session.answer(session.ticket, choice)
        study.set_excluded("third", True)
        export = study.export_tables()
        results = FitWorker(directory, study.dataset, study.settings, saves_model=False).refit().analysis.results
    assert (export.answer_count, export.person_count, export.moderated_count) == (18, 2, 9)
    assert pl.read_csv(export.answers_path)["age"].unique(maintain_order=True).to_list() == ["40 or over", None]
    prefs = popl.read_preferences(export.answers_path)
    assert prefs.items.attributes.columns == list(ATTRIBUTES)
    assert (prefs.chosen == -1).tolist() == (prefs.annotator == 0).tolist()
    assert prefs.holdout.mean() == pytest.approx(1 / 9)
    assert results["answers"] == 18
    assert {row[0] for row in results["rows"]} >= set(ATTRIBUTES)


def test_best_and_worst_rank_the_items(directory):
    with DesignedStudy({"items": ITEMS, "tasks": 6, "alternatives": 4}, directory) as study:
        for person in range(12):
            session = open_session(study, str(person))
            while question := session.question:
                order = np.argsort(question.options).tolist()
                assert session.answer(session.ticket, order[0] + 1, order[-1] + 1)
        results = FitWorker(directory, study.dataset, study.settings, saves_model=False).refit().analysis.results
    assert [row[0] for row in results["rows"]] == ITEMS
    assert results["columns"] == ["item", "score", "low", "high"]
    assert sum(row[1] for row in results["rows"]) == pytest.approx(100, abs=0.1)


@pytest.mark.parametrize(
    ("source", "replies"),
    [
        (CONJOINT | {"none": False}, [(0,), (4,), ("none",), ("skip",), ("left",), (1, 2)]),
        (CONJOINT | {"profile": PROFILE}, [(3,), ("none",)]),
        ({"items": ITEMS, "alternatives": 4}, [(1,), (1, 1), (1, 5), ("none", 1)]),
    ],
)
def test_replies_that_a_question_does_not_offer_are_refused(directory, source, replies):
    with DesignedStudy(source, directory) as study:
        session = open_session(study)
        for reply in replies:
            with pytest.raises(popl.InputError, match=r"choice must|worst"):
                session.answer(session.ticket, *reply)
        assert not study.store.get_design_answers()


def test_the_length_includes_the_holdout_tasks(directory):
    with pytest.raises(popl.InputError, match="must be greater than the number of holdout tasks, 1"):
        DesignedStudy(CONJOINT, directory, length=1)
    with DesignedStudy(CONJOINT, directory, length=5) as study:
        assert open_session(study).length == 5


def test_an_answer_counts_once_and_can_be_undone(directory):
    with DesignedStudy(CONJOINT, directory) as study:
        first, second = open_session(study), open_session(study)
        question, ticket = first.question, first.ticket
        assert first.answer(ticket, 2)
        assert not second.answer(ticket, 1)
        assert second.last_reply == (2, None)
        assert second.undo(second.ticket)
        assert (second.question, second.can_undo) == (question, False)
        study.store.set_closed(True)
        assert not second.answer(second.ticket, 1)


def test_a_design_with_answers_cannot_change(directory, monkeypatch):
    with DesignedStudy(CONJOINT | {"tasks": 9}, directory) as study:
        stale_ticket = open_session(study).ticket
    with DesignedStudy(CONJOINT, directory) as study:
        session, design = open_session(study), study.questionnaire.design
        assert not session.answer(stale_ticket, 1)
        assert session.answer(session.ticket, 1)
    with pytest.raises(popl.InputError, match="task_count was 8, and is now 9"):
        DesignedStudy(CONJOINT | {"tasks": 9}, directory)
    monkeypatch.delattr("popl.study._designed_study.generate_design")
    with DesignedStudy(CONJOINT | {"title": "Speakers"}, directory) as study:
        assert study.questionnaire.design.equals(design)
        assert study.settings.title == "Speakers"


def test_the_terminal_fields_a_design_file(tmp_path, monkeypatch):
    def run_command(*arguments, keys=""):
        return CliRunner().invoke(app, list(arguments), input=keys, catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    levels = "\n".join(f"{name} = {json.dumps(values)}" for name, values in ATTRIBUTES.items())
    profile = '[profile.age]\nquestion = "Your age?"\noptions = ["Under 40", "40 or over"]'
    Path("study.toml").write_text(f'tasks = 4\nnone = "Neither"\n[attributes]\n{levels}\n{profile}')
    output = run_command("ask", "study.toml", "--label", "price=Dollars", keys="under 40\n7\n2\nu\n3\nn\n1\n1\n")
    for text in "Question 1 of 5  Your age?", "'7' is not an answer", "[red]A", "Dollars", "[n] Neither", "4 answers":
        assert text in output
    answers = pl.read_csv("study-answers/answers.csv")
    assert answers.filter(choice=1).select("task", "alternative").rows() == [(1, 3), (3, 1), (4, 1)]
    assert pl.read_csv("study-answers/design.csv").equals(generate_design("study.toml"))
    assert "brand" in popl.load("study-answers/me.popl").effects()["attribute"]
    Path("sets.toml").write_text(f"tasks = 6\nalternatives = 4\nitems = {json.dumps(ITEMS)}")
    assert "2 answers" in run_command("ask", "sets.toml", keys="1 1\n1 4\n2,3\n")
    with pytest.raises(popl.InputError, match="--votes"):
        run_command("ask", "sets.toml", "--votes")
