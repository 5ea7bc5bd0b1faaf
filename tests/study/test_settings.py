"""A resumed study keeps its settings and its item list."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import popl
from popl.study import AdaptiveStudy, DesignedStudy

IDEAS = [f"idea {number}" for number in range(10)]


def answer_questions(study, count, choice="left"):
    session = study.open_session(study.store.get_or_create_person("first"))
    for _ in range(count):
        assert session.answer(session.ticket, choice)
    return session


def test_stored_options_apply_until_overridden(directory):
    options = {"votes": True, "length": 7, "title": "Park", "question": "Agree?", "suggestions": True}
    with AdaptiveStudy(None, IDEAS, directory, **options) as study:
        expected = study.settings
    with AdaptiveStudy(None, IDEAS, directory, **dict.fromkeys(options)) as study:
        assert study.settings == expected
        assert answer_questions(study, 1).question.vote
    with AdaptiveStudy(None, IDEAS, directory, title="", suggestions=False) as study:
        assert (study.settings.title, study.settings.suggestions, study.settings.length) == ("", False, 7)


def test_a_hidden_column_stays_hidden(directory, tmp_path):
    (path := tmp_path / "ideas.csv").write_text("idea,remark\nBuses,From the mayor\nTrees,Too costly\n")
    for columns in {"ignore": ["remark"]}, None:
        with AdaptiveStudy(None, path, directory, columns=columns) as study:
            assert not answer_questions(study, 0).question.attributes


def test_a_version_2_store_keeps_its_kind_answers_and_suggestions(directory):
    directory.mkdir()
    shutil.copy(Path(__file__).with_name("answers-v2.db"), directory / "answers.db")
    with AdaptiveStudy(None, ["tea", "coffee", "juice"], directory) as study:
        assert [row.status for row in study.store.get_suggestions()] == ["approved", "waiting"]
        assert answer_questions(study, 1).question is None
        lines = study.export_tables().answers_path.read_text().splitlines()
    assert lines[1:] == ["first,tea,1", "first,coffee,pass", "first,mate,0", "first,juice,1"]


@pytest.mark.parametrize(
    ("kept_count", "new_count", "is_same"), [(0, 10, False), (2, 8, False), (8, 30, True), (3, 0, True)]
)
def test_a_directory_holds_one_list(directory, kept_count, new_count, is_same):
    with AdaptiveStudy(None, IDEAS, directory, votes=True, title="Park") as study:
        answer_questions(study, 10)
    items = IDEAS[:kept_count] + [f"dish {number}" for number in range(new_count)]
    if is_same:
        with AdaptiveStudy(None, items, directory) as study:
            assert study.export_tables().answer_count == 10
        return
    with pytest.raises(popl.InputError, match=f"another list: {kept_count} of its 10"):
        AdaptiveStudy(None, items, directory, title="Lunch")
    with AdaptiveStudy(None, IDEAS, directory) as study:
        assert study.settings.title == "Park"


def test_a_directory_holds_one_kind_of_study(tmp_path):
    with AdaptiveStudy(None, IDEAS, tmp_path / "pairs") as study:
        answer_questions(study, 1)
    with pytest.raises(popl.InputError, match="pairs or votes"):
        DesignedStudy({"items": IDEAS}, tmp_path / "pairs")
    with DesignedStudy({"items": IDEAS}, tmp_path / "sets") as study:
        session = answer_questions(study, 0)
        assert session.answer(session.ticket, 1, 2)
    with pytest.raises(popl.InputError, match="designed study"):
        AdaptiveStudy(None, IDEAS, tmp_path / "sets")


def test_the_length_is_capped_by_the_open_questions(directory):
    with AdaptiveStudy(None, IDEAS[:4], directory, length=10) as study:
        assert answer_questions(study, 2).length == 6
        assert answer_questions(study, 1, "skip").length == 5
        session = answer_questions(study, 3)
        assert (session.answer_count, session.length, session.is_complete) == (5, 5, True)


def test_a_pass_counts_as_an_answer(directory):
    with AdaptiveStudy(None, IDEAS, directory, votes=True, length=3) as study:
        assert answer_questions(study, 3, "skip").is_complete
        assert study.store.count_answers() == (3, 1)


@pytest.mark.parametrize(
    ("name", "content", "row"),
    [
        ("clips.csv", "item,clip\ntea,a.mp4\ncoffee,b.mp4\n", {"clip": "b.mp4", "item": "coffee"}),
        ("clips.csv", "item\na.mp4\nb.mp4\n", {"item": "b.mp4"}),
        ("clips.txt", "a.mp4\nb.mp4\n", {"item": "b.mp4"}),
    ],
)
def test_an_earlier_study_that_showed_paths_as_text_resumes(directory, tmp_path, name, content, row):
    directory.mkdir()
    with closing(
        sqlite3.connect(shutil.copy(Path(__file__).with_name("answers-v1.db"), directory / "answers.db"))
    ) as db:
        first_row = json.dumps(row).replace("b.mp4", "a.mp4").replace("coffee", "tea")
        db.executemany("UPDATE items SET description = ? WHERE id = ?", [(first_row, 1), (json.dumps(row), 2)])
        db.commit()
    (tmp_path / name).write_text(content)
    for _ in range(2):
        with AdaptiveStudy(None, tmp_path / name, directory) as study:
            assert (len(study.items), study.export_tables().answer_count) == (2, 1)
