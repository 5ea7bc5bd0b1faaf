"""Studies that start from items alone."""

import json
import random
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from simulated_studies import refit_study
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.study import AdaptiveStudy, RefitScheduler

NAMES = [f"idea {number}" for number in range(30)]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("popl.study._selection.secrets", SimpleNamespace(randbits=random.Random(0).getrandbits))


def run_command(*arguments, keys=""):
    return CliRunner().invoke(app, list(arguments), input=keys, catch_exceptions=False).stdout


def answer_questions(study, name, utilities, count, rng):
    session = study.open_session(study.store.get_or_create_person(name))
    for _ in range(count):
        left, right = np.append(utilities, 0)[list(session.pair)]
        session.answer(session.ticket, "left" if left - right > rng.logistic() else "right")
    return session


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ideas.csv", 'Idea\nBuses\n"Trees, many"\n\nPools\nBuses\n'),
        ("ideas.csv", 'text\nBuses\n"Trees, many"\nPools\n'),
        ("ideas.csv", "proposal;cost\nBuses;1,5\nTrees, many;2\nPools;3\n"),
        ("ideas.txt", "Buses\r\nTrees, many\r\n\r\nPools"),
        ("ideas.txt", "Ideas\nBuses\nTrees, many\nPools"),
    ],
)
def test_typed_lists_give_the_same_items(directory, name, content):
    Path(name).write_text(content)
    with AdaptiveStudy(None, name, directory) as study:
        labels = [study.snapshot.cards.get_label(row)[0] for row in np.flatnonzero(study.items.offered)]
    assert labels == ["Buses", "Trees, many", "Pools"]


def test_a_first_line_that_may_be_an_item_is_not_dropped(directory):
    Path("ideas.csv").write_text("Buses\nTrees\nPools\n")
    with pytest.raises(popl.InputError, match="'Buses', is ambiguous"):
        AdaptiveStudy(None, "ideas.csv", directory)
    Path("ideas.csv").write_text("More buses\nTrees, please\nPools\n")
    with AdaptiveStudy(None, "ideas.csv", directory) as study:
        assert len(study.items) == 3


def test_random_answers_are_no_evidence_of_favourites(directory):
    with AdaptiveStudy(None, NAMES, directory, length=10) as study:
        for person in range(30):
            answer_questions(study, str(person), np.zeros(30), 10, np.random.default_rng(person))
        assert refit_study(study)["fair_pick"]["item"] is None
        assert not study.open_session(study.store.get_or_create_person()).summary.ranking


@pytest.mark.parametrize("kind", ["names", "rows", "votes"])
def test_the_printed_commands_fit_and_start_another_study(kind, items):
    (items.drop("item") if kind == "rows" else pl.DataFrame({"idea": NAMES})).write_csv("ideas.csv")
    options, keys = (["--votes"], "y\nn\np\n") if kind == "votes" else ([], "1\n2\n1\n")
    first_output = run_command("ask", "ideas.csv", "-n", "3", "--title", "Our park", *options, keys=keys)
    assert "Our park" in first_output
    assert "Question 3 of 3" in first_output
    for line in first_output.splitlines()[-2:]:
        last_output = run_command(*shlex.split(line.partition(": popl ")[2]), keys=keys)
    assert "Question 4" in last_output
    for model in "crowd.popl", "me.popl":
        assert len(popl.load(f"ideas-answers/{model}").score("ideas.csv")) >= 30


def test_a_model_of_names_accepts_unknown_names(caplog):
    pl.DataFrame({"item": NAMES[:4]}).write_csv("ideas.csv")
    popl.fit(popl.read_preferences({"chosen": NAMES[:1], "rejected": NAMES[1:2]})).save("next.popl")
    keys = "idea 3\n" * 3 + "1\n"
    result = json.loads(run_command("ask", "next.popl", "ideas.csv", "--json", keys=keys * 6))
    assert "2 names that the model does not know" in caplog.text
    assert result["own_answers"] == 6
    assert len(popl.load(result["model"]).score(NAMES[:4])) == 4


def test_a_version_1_store_resumes(directory):
    directory.mkdir()
    shutil.copy(Path(__file__).with_name("answers-v1.db"), directory / "answers.db")
    with AdaptiveStudy(None, ["tea", "coffee", "mate"], directory) as study:
        assert len(answer_questions(study, "first", np.zeros(3), 2, np.random.default_rng(0)).responses) == 3
        assert refit_study(study)["answers"] == 3


def test_a_killed_worker_is_replaced(directory):
    with AdaptiveStudy(None, NAMES, directory) as study, RefitScheduler(study) as scheduler:
        answer_questions(study, "one", np.zeros(30), 3, np.random.default_rng(0))
        scheduler.refit()
        scheduler._worker._process.kill()
        with pytest.raises(popl.InputError, match="stopped"):
            scheduler.refit()
        scheduler.refit()
        assert scheduler.results["answers"] == 3
