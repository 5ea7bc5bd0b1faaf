"""Every table of `Camps` that takes texts also takes their prompts."""

import numpy as np
import polars as pl
import pytest

import popl

TEXTS = ["a" * a_count + " " + "b" * b_count for a_count in range(1, 5) for b_count in range(1, 5)]


def count_requested_letter(texts, prompts):
    return [[text.count(prompt or "a"), len(text)] for text, prompt in zip(texts, prompts, strict=True)]


@pytest.fixture(scope="module")
def prefs():
    """Everybody approves of long texts. Two camps disagree on texts with the requested letter."""
    rng, rows = np.random.default_rng(0), []
    items = pl.DataFrame({"text": TEXTS * 2, "prompt": ["a"] * len(TEXTS) + ["b"] * len(TEXTS)}).with_row_index("item")
    for person in range(60):
        for item, text, prompt in items.rows():
            utility = 4 if len(text) > 8 else (text.count(prompt) - 2) * (2 if person % 3 else -2)
            rows.append({"annotator": person, "item": item, "vote": int(utility > rng.logistic())})
    return popl.read_preferences(pl.DataFrame(rows), items)


@pytest.fixture(scope="module")
def camps(prefs):
    return popl.fit(prefs, encoder=count_requested_letter).camps()


@pytest.mark.parametrize(
    "method", ["standings", "comparisons", "approvals", "common_ground", "dividing", "representative"]
)
def test_prompts_act_as_the_prompt_column(camps, method):
    compute_table = getattr(camps, method)
    assert compute_table(TEXTS, prompts="b").equals(compute_table(pl.DataFrame({"text": TEXTS, "prompt": "b"})))
    assert not compute_table(TEXTS, prompts="b").equals(compute_table(TEXTS, prompts="a"))


def test_prompts_are_refused_with_preferences(camps, prefs):
    with pytest.raises(popl.InputError, match="hold their prompts"):
        camps.approvals(prefs, prompts="a")
