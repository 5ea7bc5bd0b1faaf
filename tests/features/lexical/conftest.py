"""Real English prose from Python's own reference, and simulated preferences over it."""

import re
from pydoc_data.topics import topics

import numpy as np
import polars as pl
import pytest

import popl


@pytest.fixture(scope="session")
def passages():
    """Runs of five consecutive sentences."""
    paragraphs = (
        " ".join(part.split()) for text in topics.values() for part in text.split("\n\n") if part[:1].isupper()
    )
    sentences = dict.fromkeys(sentence for part in paragraphs for sentence in re.split(r"(?<=\.) (?=[A-Z])", part))
    prose = [sentence for sentence in sentences if re.fullmatch(r"[A-Za-z ,\u2019-]{40,150}\.", sentence)]
    return [prose[start : start + 5] for start in range(0, len(prose) - 4, 5)]


@pytest.fixture(scope="session")
def style_prefs(passages):
    """Sixty simulated people prefer long answers, and forty prefer short ones with exclamation marks."""
    rng, rows = np.random.default_rng(0), []
    for prompt, *sentences in passages[:50]:
        for index in range(4):
            sentence_count, is_excited = int(rng.integers(1, 4)), bool(rng.integers(2))
            text = " ".join(np.roll(sentences, index)[:sentence_count])
            rows.append((prompt, text.replace(".", "!") if is_excited else text, np.log2(len(text)), is_excited))
    prompts, texts, lengths, is_excited = map(np.array, zip(*rows, strict=True))
    annotators = np.arange(100).repeat(20)
    first = rng.integers(len(rows), size=len(annotators))
    second = first // 4 * 4 + (first + rng.integers(1, 4, len(first))) % 4
    rewards = np.array([3 * lengths, 2 * is_excited - 2 * lengths])[(annotators >= 60).astype(int)]
    margins = rewards[np.arange(len(first)), first] - rewards[np.arange(len(first)), second]
    chosen, rejected = np.where(margins > rng.logistic(size=len(first)), [first, second], [second, first])
    table = {"annotator": annotators, "prompt": prompts[first], "chosen": texts[chosen], "rejected": texts[rejected]}
    return popl.read_preferences(pl.DataFrame(table))


@pytest.fixture(scope="session")
def style_crowd(style_prefs):
    return popl.fit(style_prefs, generations=60)
