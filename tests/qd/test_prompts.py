import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popl import qd
from popl.qd._emitters import Plan
from popl.qd._prompts import build_prompt, extract_text

PROGRAM = "def priority(item, free):\n    # Note:\n\n    return -abs(free - item)"
CODE_TASK = qd.Task(write="a function", evaluator=len, format="python")
PROSE_TASK = qd.Task(write="a story", quality="Is it good?")


def extract(task, reply, parents=()):
    return extract_text(task, build_prompt(task, Plan(parents), (), 0), reply)


@pytest.mark.parametrize("task", [CODE_TASK, qd.Task(write="a function", quality=len, multiline=True)])
@pytest.mark.parametrize(
    "reply",
    [
        qd.Reply(PROGRAM),
        qd.Reply(f"```python\n{PROGRAM}\n```"),
        qd.Reply(f"Sure! Here it is: ```python\n{PROGRAM}\n```"),
        qd.Reply(f"It is in a ``` block:\n\n```\n{PROGRAM}\n```\n\nUse it like this:\n```python\npriority(1, 2)\n```"),
        qd.Reply(f"```python\n{PROGRAM}\n```\nThis function prefers", cut_off=True),
        qd.Reply(f"```py\n{PROGRAM}\n```\n".replace("\n", "\r\n")),
        qd.Reply(f"1. The code:\n```python\n{PROGRAM}\n```".replace("\n", "\n   ")),
        qd.Reply(f"```python\n{PROGRAM}\n"),
    ],
)
def test_a_program_is_extracted_unchanged(task, reply):
    assert extract(task, reply) == (PROGRAM, True)


@pytest.mark.parametrize("opening", ["", "```python\n"])
def test_a_program_that_was_cut_off_is_incomplete(opening):
    assert extract(CODE_TASK, qd.Reply(f"{opening}# It ends here.\nx = 1", cut_off=True))[1] is False


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (qd.Reply("One.\nTwo."), ("One.", True)),
        (qd.Reply("Sure, here it is:\n\n```text\nI like it.\n```\nEnjoy!"), ("I like it.", True)),
        (qd.Reply("```I like it.```"), ("I like it.", True)),
        (qd.Reply('"Go," she said. "Now."'), ('"Go," she said. "Now."', True)),
        (qd.Reply("It rained. Then Mr. Gray went to", cut_off=True), ("It rained.", True)),
        (qd.Reply("It rained and", cut_off=True), ("It rained and", False)),
        (qd.Reply("half \ud83d"), ("half ?", True)),
    ],
)
def test_one_line_of_prose_is_extracted(reply, expected):
    assert extract(PROSE_TASK, reply) == expected


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(["a:", "# b", "", "    c", "```", "````sh", '"d"', "- e", "f = '```'"]), min_size=1))
def test_any_text_survives_a_round_trip_through_the_requested_fence(lines):
    text = "\n".join(["start", *lines, "end"])
    prompt = build_prompt(CODE_TASK, Plan((qd.Text(0, text),)), (), 0)
    assert prompt.stop not in text
    for reply in f"Here it is:\n{prompt.prefill}{text}{prompt.stop}\nDone.", text:
        assert extract_text(CODE_TASK, prompt, qd.Reply(reply)) == (text, True)


def test_only_prose_has_a_word_limit_and_a_ban_on_copied_phrases():
    code, prose = (build_prompt(task, Plan(), (), 0) for task in (CODE_TASK, PROSE_TASK))
    assert ("words" in code.instruction, code.no_repeat_ngram_size, code.max_tokens) == (False, 0, 1024)
    assert ("at most 40 words" in prose.instruction, prose.no_repeat_ngram_size, prose.max_tokens) == (True, 8, 80)
