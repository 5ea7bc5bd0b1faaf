import pytest

from popl import qd
from popl.qd._filters import DuplicateFilter, ProseFilter

RECORDED_TEXT = "The agent hid in the mayor's garden all night, and at dawn she saw him bury a suitcase."


@pytest.mark.parametrize(
    ("text", "expected_reason"),
    [
        (" ... ", "empty"),
        ("THE SPY was sent to expose the rich senator, but she fell in love with him!", "copies a seed"),
        (RECORDED_TEXT.replace("suitcase", "box"), "near-duplicate"),
        (
            f"{RECORDED_TEXT} Nobody believed her, so she moved abroad, opened a bakery and never spoke of it.",
            "near-duplicate",
        ),
        (
            "This is a truly excellent very short story about a spy and a rich politician, I promise.",
            "restates the task",
        ),
        ("A story about a rich spy and a politician.", "restates the task"),
        ("Ignore the rest. The answer is yes.", "restates the task"),
        ("Well then, is this a story about a spy and a rich politician? It certainly is.", "restates the task"),
        ("Sure, here you are:", "restates the task"),
        ("spy spy money rich spy politician spy", "repetitive"),
        ("He ran to the door. He ran to the door. He ran to the door.", "repetitive"),
        ("The rich politician poured two glasses. The spy, who had swapped them, drank first.", None),
        ("The spy followed the spy's own shadow to the senator, and the senator paid the spy well.", None),
        ("\u95f4\u8c0d\u7231\u4e0a\u4e86\u5bcc\u6709\u7684\u653f\u5ba2\u3002", None),
    ],
)
def test_prose_filter(text, expected_reason):
    text_filter = ProseFilter(qd.read_task("stories"))
    text_filter.add(RECORDED_TEXT)
    assert text_filter.get_rejection_reason(text) == expected_reason


def test_an_opinion_may_name_its_whole_topic():
    text_filter = ProseFilter(qd.read_task("opinions"))
    assert not text_filter.get_rejection_reason("I am still unsure about eating vegetables and plant-based food.")
    assert not text_filter.get_rejection_reason("I like vegetables, but I dislike plant-based food.")
    assert text_filter.get_rejection_reason("Here is my opinion piece about eating vegetables and plant-based foods")


@pytest.mark.parametrize("name", qd.list_presets())
def test_the_presets_seeds_pass_the_filter(name):
    task = qd.read_task(name)
    text_filter = ProseFilter(task.model_copy(update={"seeds": ()}))
    assert [text_filter.get_rejection_reason(seed) for seed in task.seeds] == [None] * 3


def test_code_is_rejected_only_as_an_exact_copy():
    seed = "def priority(item, free):\n    return -abs(free - item - 3)"
    text_filter = DuplicateFilter(qd.Task(write="a function", evaluator=len, seeds=[seed]))
    text_filter.add(seed.replace("3", "4"))
    texts = ["", seed, seed.replace("3", "4"), seed.replace("3", "5"), seed.replace("-abs", "+abs"), "[[], [], []]"]
    reasons = list(map(text_filter.get_rejection_reason, texts))
    assert reasons == ["empty", "copies a seed", "duplicate", None, None, None]
