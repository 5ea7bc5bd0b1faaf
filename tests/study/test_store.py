import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from popl import InputError
from popl.study import AnswerStore

VERSION_1 = Path(__file__).with_name("answers-v1.db")


@pytest.fixture
def version_1_path(directory):
    directory.mkdir()
    return shutil.copy(VERSION_1, directory / "answers.db")


def test_version_1_opens(version_1_path, directory):
    with closing(AnswerStore(directory)) as store:
        assert store.read_answers().rows() == [("first", '{"item": "tea"}', '{"item": "coffee"}', "right")]


@pytest.mark.parametrize(("pragma", "cause"), [("user_version", "newer than"), ("application_id", "not popl's")])
def test_other_formats_are_refused_and_not_modified(version_1_path, directory, pragma, cause):
    with closing(sqlite3.connect(version_1_path)) as db:
        db.execute(f"PRAGMA {pragma} = 99")
    before = version_1_path.read_bytes()
    with pytest.raises(InputError, match=cause):
        AnswerStore(directory)
    assert version_1_path.read_bytes() == before


def test_a_damaged_file_is_refused(version_1_path, directory):
    version_1_path.write_bytes(version_1_path.read_bytes()[:600])
    with pytest.raises(InputError, match="Cannot store answers"):
        AnswerStore(directory)


def test_a_directory_with_other_files_is_refused(tmp_path):
    (tmp_path / "answers.csv").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        AnswerStore(tmp_path)


def test_the_store_is_private_and_holds_no_token(directory):
    with closing(AnswerStore(directory)) as store:
        token = store.create_token(max_people=1)
        assert store.create_token(max_people=1) is None
        assert store.find_person(token)
        assert store.find_person(token[:-1]) is None
        assert not any(path.stat().st_mode & 0o077 for path in [directory, *directory.iterdir()])
        assert not any(token.encode() in path.read_bytes() for path in directory.iterdir())


def test_an_undo_and_another_answer_change_the_version(directory):
    with closing(AnswerStore(directory)) as store:
        person = store.get_or_create_person()
        ticket = store.add_answer(
            person, store.open_question(person, store.get_respondent(person).ticket, "a", "b"), "left"
        )
        version = store.get_answers_version()
        assert store.add_answer(person, store.undo_answer(person, ticket), "right")
        assert store.get_answers_version() != version


@pytest.mark.parametrize("seed", range(3))
def test_only_the_current_ticket_changes_anything(directory, seed):
    rng = random.Random(seed)
    with closing(AnswerStore(directory)) as store:
        expected = {store.get_or_create_person(name): [] for name in "ab"}
        tickets = []
        for step in range(120):
            person = rng.choice(list(expected))
            name, current, left, right, *_ = store.get_respondent(person)
            tickets.append(current)
            ticket = current if rng.random() < 0.7 else rng.choice(tickets)
            action = rng.choice(["open", "open", "left", "skip", "undo"])
            if action == "open":
                assert bool(store.open_question(person, ticket, f"l{step}", f"r{step}")) == (ticket == current)
            elif action == "undo":
                should_succeed = ticket == current and bool(expected[person])
                assert bool(store.undo_answer(person, ticket)) == should_succeed
                assert not should_succeed or store.get_respondent(person)[2:4] == expected[person].pop()[1:3]
            else:
                should_succeed = ticket == current and bool(left)
                assert bool(store.add_answer(person, ticket, action)) == should_succeed
                expected[person] += [(name, left, right, action)] * should_succeed
            assert store.read_answers(person).rows() == expected[person]
