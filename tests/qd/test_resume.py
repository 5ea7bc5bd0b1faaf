import json
import math
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from popl import InputError, qd
from popl.language_models import Reply


@pytest.fixture
def created_models(fake_model_class, monkeypatch):
    """Replace `local_model` by fake models, and record the arguments of each call."""
    calls = []

    def create_local_model(name, **options):
        calls.append((name, options))
        model = fake_model_class()
        model.name, model.exact = name, options["exact"]
        return model

    monkeypatch.setattr("popl.qd._resume.local_model", create_local_model)
    return calls


def test_a_run_is_resumed_from_its_file_alone(run_popl, task_file, created_models):
    options = (
        "--writer",
        "small-writer",
        "--judge",
        "small-judge",
        "--seed",
        3,
        "--batch",
        8,
        "--exact",
        "--trust-remote-code",
    )
    uninterrupted = run_popl("explore", task_file, *options, "--evaluations", 32, "-o", "uninterrupted.run", "--json")
    run_popl("explore", task_file, *options, "--evaluations", 16)
    assert created_models[-1] == ("small-judge", {"exact": True, "trust_remote_code": True})
    task_file.unlink()
    assert run_popl("explore", "moods.run", "--evaluations", 32, "--json") == uninterrupted
    assert created_models[-2:] == [
        (name, {"exact": True, "trust_remote_code": False}) for name in ("small-writer", "small-judge")
    ]
    assert qd.explore("moods.run", evaluations=40).evaluations == 40


def test_model_names_are_stored_but_the_server_address_is_not(run_popl, mock_server, task_file):
    run_popl(
        "explore", task_file, "--server", mock_server.url, "--writer", "big", "--judge", "small", "--evaluations", 4
    )
    with pytest.raises(InputError, match=r"is big on a server\. Give its address again"):
        run_popl("explore", "moods.run", "--evaluations", 8)
    mock_server.bodies.clear()
    assert (
        json.loads(run_popl("explore", "moods.run", "--server", mock_server.url, "--evaluations", 8, "--json"))[
            "evaluations"
        ]
        == 8
    )
    assert {body["model"] for body in mock_server.bodies} == {"big", "small"}


def test_a_task_with_functions_must_be_given_again(run_search):
    run_search("a.run", changes={"quality": len})
    with pytest.raises(InputError, match="Python functions"):
        qd.explore("a.run", evaluations=50)


@pytest.mark.parametrize("labels", [("sad", "glad"), ("short", "long")])
def test_a_constant_axis_logs_a_warning(run_search, caplog, labels):
    run_search(changes={"axes": [qd.Axis(name="mood", question="What is the mood?", labels=labels)]}, evaluations=8)
    assert ("nearly the same mood" in caplog.text) == (labels[0] == "short")


def test_a_strict_task_asks_a_second_question_and_penalizes_overlap_with_elites(run_search, fake_model_class):
    class RepetitiveModel(fake_model_class):
        def write(self, prompts):
            for replies in super().write(prompts):
                yield {
                    index: Reply(" ".join(reply.text.split()[:6]) + " and so my long day came to its usual end.")
                    for index, reply in replies.items()
                }

    plain, strict = (
        run_search(model=(model := RepetitiveModel()), changes={"strict": is_strict}, evaluations=8).texts
        for is_strict in (False, True)
    )
    assert any(question.text.endswith("Is this a diary entry?") for question in model.questions)
    ratios = [second.quality / first.quality for first, second in zip(plain, strict, strict=True) if first.quality]
    assert ratios[0] == pytest.approx(1)
    assert min(ratios) < 0.75


@pytest.mark.parametrize("initial_count", [3, 8], ids=["within a batch", "between batches"])
@pytest.mark.parametrize(
    ("changes", "expected_rejection"),
    [
        ({}, None),
        ({"gates": {"failed gate": lambda text: False}}, "failed gate"),
        ({"quality": lambda text: math.nan}, "no verdict"),
    ],
)
def test_a_resumed_run_rejects_duplicates_of_stored_texts(
    run_search, fake_model_class, initial_count, changes, expected_rejection
):
    stored_texts = run_search("a.run", changes=changes, evaluations=initial_count).texts
    original = next(text for text in stored_texts if text.rejected == expected_rejection)
    model = fake_model_class()
    model.write = lambda prompts: [dict.fromkeys(range(len(prompts)), Reply(original.text))]
    new_texts = run_search("a.run", model=model, changes=changes, evaluations=16).texts[initial_count:]
    assert {text.rejected for text in new_texts if text.text == original.text} == {
        "duplicate" if "quality" in changes else "near-duplicate"
    }


@pytest.mark.parametrize("source", ["task file", "run file"])
def test_a_version_1_run_is_migrated_and_resumes_with_its_mutation(task_file, fake_model_class, source):
    shutil.copy(Path(__file__).parent / "data" / "version-1-partial.run", "old.run")
    stored, model = qd.open_run("old.run"), fake_model_class()
    model.name = stored.settings["writer"]
    arguments = (task_file, "old.run") if source == "task file" else ("old.run",)
    resumed = qd.explore(*arguments, writer=model, judge=model, evaluations=32)
    assert (stored.evaluations, resumed.evaluations) == (12, 32)
    assert (resumed.texts[:12], resumed.axes) == (stored.texts, stored.axes)
    assert {text.operator for text in resumed.texts[12:]} == {"near", "aim"}
    with closing(sqlite3.connect("old.run")) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (2,)
        assert database.execute("SELECT count(*) FROM replies").fetchone() == (0,)
