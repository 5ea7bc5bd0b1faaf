import json
import sys
import threading
from pathlib import Path

import pytest

from popl import InputError, qd

SEED = "def get_value():\n    return 1"


class ProgramWriter:
    """Writes programs that differ only in a constant, with a chat model's preamble and closing remark."""

    name, is_local = "program writer", False

    def __init__(self):
        self.prompts = []

    def write(self, prompts):
        self.prompts += prompts
        yield {index: qd.Reply(create_reply(prompt.seed)) for index, prompt in enumerate(prompts)}


def create_reply(seed):
    return f"Here is a better one:\n\n```python\n{SEED[:-1]}{seed}\n```\n\nI hope that this helps!"


def get_value(source):
    namespace = {}
    exec(source, namespace)
    return namespace["get_value"]()


def evaluate(source):
    value = get_value(source)
    measures = {"last digit": value % 10, "parity": ["even", "odd"][value % 2]}
    return qd.Evaluation(value / 2**31, measures, f"<returned {value}>")


def run_search(evaluator=evaluate, path=None, *, writer=None, evaluations=40, **changes):
    axes = [qd.Axis(name="last digit", edges=[3, 6]), qd.Axis(name="parity", labels=["even", "odd"], categorical=True)]
    fields = {"axes": axes, "seeds": [SEED], "initial": 10, "instructions": "Return a large number."} | changes
    task = qd.Task(write="a function", evaluator=evaluator, **fields)
    return qd.explore(task, path, writer=writer or ProgramWriter(), evaluations=evaluations, batch=10)


def test_programs_are_scored_unchanged_and_their_feedback_reaches_later_prompts():
    writer = ProgramWriter()
    run = run_search(writer=writer)
    assert (run.rejections, run.coverage, run.settings["judge"]) == ({}, 1, None)
    for text, prompt in zip(run.texts, writer.prompts, strict=True):
        value = prompt.seed
        assert (text.text, text.quality) == (f"{SEED[:-1]}{value}", value / 2**31)
        assert text.cell == (min(value % 10 // 3, 2), value % 2)
        for prompt_text in filter(None, [prompt.instruction, prompt.document]):
            assert prompt_text.startswith("Return a large number.")
            is_source_omitted = text.operator == "splice" and prompt_text is prompt.document
            for parent_id in text.parents[:-1] if is_source_omitted else text.parents:
                assert f"<returned {1 if parent_id < 0 else writer.prompts[parent_id].seed}>" in prompt_text
    assert all("Score: " in prompt.instruction for prompt in writer.prompts[10:])


def loop_forever():
    while True:
        pass


@pytest.mark.parametrize(
    ("fail", "expected_reason", "expected_feedback"),
    [
        (lambda: 1 / 0, "evaluator error", "ZeroDivisionError: division by zero"),
        (lambda: sys.exit(3), "evaluator error", "SystemExit: 3"),
        (loop_forever, "timeout", "Timed out after 0.5 seconds."),
        (lambda: {"quality": 0, "feedback": "It does not compile."}, "no measure", "It does not compile."),
        (lambda: qd.Evaluation(float("nan"), {"last digit": 1, "parity": "odd"}), "no verdict", ""),
    ],
)
def test_a_failure_rejects_only_its_text(fail, expected_reason, expected_feedback):
    expected = run_search(evaluations=10)
    run = run_search(
        lambda source: fail() if source == expected.texts[3].text else evaluate(source),
        evaluations=10,
        evaluator_timeout=0.5,
    )
    assert (run.texts[3].rejected, run.texts[3].feedback) == (expected_reason, expected_feedback)
    assert run.rejections == {expected_reason: 1}
    for thread in threading.enumerate():
        if thread.name == "popl-evaluator":
            thread.join(20)
            assert not thread.is_alive()


def test_an_error_reaches_a_prompt_that_asks_for_a_correction():
    def reject_odd_values(source):
        assert source == SEED or get_value(source) % 2 == 0, f"{get_value(source)} is odd"
        return evaluate(source)

    writer = ProgramWriter()
    run = run_search(reject_odd_values, writer=writer, evaluations=80)
    repairs = [text for text in run.texts if text.operator == "repair"]
    assert repairs
    for text in repairs:
        assert f"AssertionError: {writer.prompts[text.parents[0]].seed} is odd" in writer.prompts[text.id].instruction


@pytest.mark.parametrize("is_batched", [False, True])
def test_an_exception_in_a_quality_function_rejects_only_its_text(is_batched):
    def compute_quality(source):
        return 1 / (get_value(source) % 2)

    quality = qd.Batched(lambda sources: list(map(compute_quality, sources))) if is_batched else compute_quality
    run = run_search(None, quality=quality, multiline=True, axes=[qd.Axis(name="length", judge=len)])
    assert [text.rejected for text in run.texts] == [
        ["evaluator error", None][get_value(text.text) % 2] for text in run.texts
    ]


def test_an_evaluator_that_always_fails_is_reported_at_the_start_and_the_run_finishes(caplog):
    assert run_search(lambda source: {}["key"]).rejections == {"evaluator error": 40}
    assert "fails on every seed: KeyError: 'key'" in caplog.messages[0]


@pytest.mark.parametrize(
    "result", [None, "good", {"score": 1}, qd.Evaluation(1, {"last digit": 1, "parity": "unknown"})], ids=str
)
def test_a_result_of_the_wrong_type_stops_the_run_before_any_request(result):
    writer = ProgramWriter()
    with pytest.raises(InputError, match=r"The evaluator.* must return"):
        run_search(lambda source: result, writer=writer)
    assert not writer.prompts


def test_concurrent_calls_give_the_same_texts():
    barrier = threading.Barrier(5, timeout=20)

    def wait_and_evaluate(source):
        if source != SEED:
            barrier.wait()
        return evaluate(source)

    assert run_search(wait_and_evaluate, evaluator_concurrency=5).texts == run_search().texts


def test_an_empty_run_evaluates_its_seeds_again():
    failing_writer, writer = ProgramWriter(), ProgramWriter()
    failing_writer.write = lambda prompts: 1 / 0
    with pytest.raises(ZeroDivisionError):
        run_search(lambda source: {}["key"], "a.run", writer=failing_writer)
    run_search(evaluate, "a.run", writer=writer, evaluations=1)
    assert "Feedback: <returned 1>" in writer.prompts[0].instruction


def test_long_feedback_keeps_both_ends():
    run = run_search(lambda source: vars(evaluate(source)) | {"feedback": f"start{'-' * 10**6}end"}, evaluations=1)
    assert (run.texts[0].feedback[:5], run.texts[0].feedback[-3:], len(run.texts[0].feedback)) == ("start", "end", 2005)


def test_a_resumed_run_equals_an_uninterrupted_one_and_evaluates_each_text_once():
    sources = []

    def record_and_evaluate(source):
        sources.append(source)
        assert get_value(source) % 3
        return evaluate(source)

    expected = run_search(record_and_evaluate)
    sources.clear()
    for evaluations in 4, 10, 25, 40:
        run = run_search(record_and_evaluate, "a.run", evaluations=evaluations, evaluator_timeout=evaluations + 60)
    assert run.texts[10:] == expected.texts[10:]
    assert len(sources) == len(set(sources)) == 41


def test_the_command_loads_an_evaluator_file(run_popl, mock_server):
    Path("task.toml").write_text(f'write = "a function"\nseeds = [{json.dumps(SEED)}]\n[[axes]]\nname = "length"\n')
    Path("scoring.py").write_text(
        "def evaluate(text):\n"
        "    return {'quality': int(text.split()[-1]), 'measures': {'length': len(text)}, 'feedback': 'It ran.'}\n"
    )
    mock_server.override = lambda index, path, body: (
        200,
        {"choices": [{"message": {"content": create_reply(body.get("seed", 0))}}]},
    )
    options = "--server", mock_server.url, "--evaluator", "scoring.py"
    output = run_popl("explore", "task.toml", *options, "--evaluations", 20, "--export", "texts.jsonl")
    assert max(qd.open_run("task.run").texts, key=lambda text: text.quality).text in output
    assert json.loads(Path("texts.jsonl").read_text().splitlines()[0])["feedback"] == "It ran."
    with pytest.raises(InputError, match="Give --evaluator again"):
        run_popl("explore", "task.run", "--server", mock_server.url, "--evaluations", 30)
    assert "after 30 evaluations" in run_popl(
        "explore", "task.run", *options, "--evaluations", 30, "--export", "texts.jsonl"
    )
