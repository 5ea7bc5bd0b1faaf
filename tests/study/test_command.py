import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from rich.console import Console
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.study import AdaptiveStudy, run_session


@pytest.fixture(autouse=True)
def input_files(crowd, items, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    crowd.save("crowd.popl")
    items.write_csv("items.csv")


def run_command(*arguments, keys=""):
    return CliRunner().invoke(app, list(arguments), input=keys, catch_exceptions=False).stdout


def run_ask(*options, keys=""):
    return run_command("ask", "crowd.popl", "items.csv", *options, keys=keys)


def test_ask_runs_with_defaults_and_resumes():
    first = run_ask(keys="1\nwhat\n\n2\nu\nT\ns\n")
    assert "'what' is not an answer" in first
    assert "2 answers, leaving out 1 skipped" in first
    assert run_ask(keys="2\nq\n1\n").startswith("\nQuestion 3")
    assert pl.read_csv("crowd-answers/answers.csv")["tie"].to_list() == [0, 1, 0]
    assert len(popl.load("crowd-answers/me.popl").answered) == 3


def test_the_saved_model_equals_the_result_of_personalize():
    result = json.loads(run_ask("-o", "me.popl", "-n", "3", "--json", keys="1\n" * 9))
    assert (result["model"], result["rows"]) == ("me.popl", 3)
    run_command("personalize", "crowd.popl", result["answers"], "-o", "again.popl")
    np.testing.assert_allclose(*(popl.load(name).score("items.csv") for name in ("me.popl", "again.popl")), atol=1e-4)


def test_people_do_not_inherit_answers():
    for options in ["-o", "one.popl"], ["-o", "two.popl"], ["--name", "one"], ["--name", "two"]:
        assert json.loads(run_ask(*options, "--json", keys="1\n"))["own_answers"] == 1
    assert "2 answers from 2 people" in run_ask("--export")


def test_without_answers_the_crowd_is_saved_and_no_model_is_overwritten(crowd):
    run_ask("-o", "me.popl")
    assert np.array_equal(popl.load("me.popl").score("items.csv"), crowd.score("items.csv"))
    crowd.camps()[0].population.save("other.popl")
    earlier = Path("other.popl").read_bytes()
    run_ask("-o", "other.popl")
    assert Path("other.popl").read_bytes() == earlier
    Path("notes.txt").write_text("earlier work")
    with pytest.raises(popl.InputError, match="--force"):
        run_ask("-o", "notes.txt", keys="1\n")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["-o", "crowd.popl"], "also an input"),
        (["-o", "missing/me.popl"], "no directory"),
        (["--answers", "."], "also an input"),
        (["--name", "../up"], "--name takes"),
        (["--web", "-o", "me.popl"], "one person"),
        (["--export"], "no answers in"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(popl.InputError, match=cause):
        run_ask(*options, keys="1\n")


def capture_output(crowd, items, directory, *keys):
    output = io.StringIO()
    with AdaptiveStudy(crowd, items, directory) as study:
        session = study.open_session(study.store.get_or_create_person())
        run_session(study, session, keys, Console(file=output, width=80), on_change=lambda: None)
    return output.getvalue(), session


def test_attributes_that_differ_are_marked(crowd, items, directory):
    output, _ = capture_output(crowd, items.head(2).with_columns(size=pl.Series([40, 90]), rent=700), directory)
    assert "* size" in output
    assert "  rent" in output


def test_markup_is_escaped_and_a_typed_name_selects_its_item(crowd, items, directory):
    output, session = capture_output(
        crowd, items.head(2).with_columns(text=pl.Series(["[red]\x1b[2J", "A"])), directory, "a"
    )
    assert r"[red]\x1b[2J" in output
    assert session.responses[0][session.responses[0].choice == "right"] == 1


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGHUP])
def test_a_saved_answer_survives_a_signal(signal_number):
    command = [sys.executable, "-m", "popl", "ask", "crowd.popl", "items.csv", "-o", "me.popl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"\xff\n1\n")
        process.stdin.flush()
        next(line for line in process.stdout if b"Question 2" in line)
        time.sleep(0.5)  # until it waits for input
        process.send_signal(signal_number)
        process.wait(20)  # with its input still open, as in a terminal
    assert process.returncode == (-signal_number if signal_number == signal.SIGKILL else 0)
    assert len(pl.read_csv("me-answers/answers.csv")) == len(popl.load("me.popl").answered) == 1
    assert "Question 2" in run_ask("-o", "me.popl")
