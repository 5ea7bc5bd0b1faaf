"""Named measurements of how a text is written. The word lists are English; the rest suits any language."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from popl.features.lexical._tokens import LINE_BREAK, NUMBER, SYMBOL, UPPERCASE, Tokens, find_hashes


class Style(NamedTuple):
    """The descriptions of a positive and of a negative effect of a feature."""

    more: str
    less: str


STYLES = {
    "length": Style("longer", "shorter"),
    "sentence length": Style("longer sentences", "shorter sentences"),
    "word length": Style("longer words", "shorter words"),
    "formality": Style("more formal", "more casual"),
    "code": Style("more code", "less code"),
    "bold": Style("more bold text", "less bold text"),
    **{
        name: Style(f"more {name}", f"fewer {name}")
        for name in (
            *("list items", "headings", "paragraphs", "links", "numbers", "questions", "exclamations", "emoji"),
            *("uppercase words", "first-person words", "second-person words", "hedges", "polite words", "apologies"),
        )
    },
}

_PATTERNS = {
    "list items": re.compile(r"\n[ \t]*+(?:[-*+•]|\d{1,3}[.)])[ \t]+\S"),
    "headings": re.compile(r"\n#{1,6}[ \t]+\S"),
    "paragraphs": re.compile(r"\n[ \t\r]*+\n[ \t]*+\S"),
    "code": re.compile(r"`(?:``|[^`\n]{1,200}+`)"),
    "bold": re.compile(r"\*\*[^*\n]{1,200}+\*\*"),
    "links": re.compile(r"://\w"),
}
_WORD_LISTS = {
    "first-person words": "i me my mine myself we us our ours",
    "second-person words": "you your yours yourself",
    "hedges": "maybe perhaps possibly probably might may could likely somewhat seems generally usually often depends",
    "polite words": "please thanks thank kindly appreciate welcome glad dear regards sincerely",
    "apologies": "sorry apologize apologise apologies unfortunately regret",
    "questions": "? \uff1f \u061f",
    "exclamations": "! \uff01",
    "periods": ". \u3002 \u0964",
    "casual words": "hey hi yo yeah yep yup nope nah ok okay lol haha omg wow btw tbh imo u ur gonna wanna gotta kinda "
    "sorta dunno stuff dude guys cool awesome totally super im dont cant can't don't doesn't didn't isn't aren't won't "
    "wasn't ain't i'm i'll i've i'd it's that's there's here's what's let's you're you'll you've we're they're",
    "formal words": "therefore however furthermore moreover consequently accordingly nevertheless thus hence whereas "
    "regarding additionally shall upon hereby pursuant whom thereby subsequently",
}
_RATE_PRIOR_COUNT = 10  # words that are added to a rate's denominator, so that a very short text is no outlier


def compute_styles(texts: Sequence[str], tokens: Tokens) -> np.ndarray:
    """Return the (texts, STYLES) features: log2(1 + x) of a length, a count or a rate per 100 words."""
    words, (list_hashes, list_indices) = tokens.words, _get_word_lists()
    word_counts, bin_count = np.diff(words.text_starts), len(_WORD_LISTS) + 1
    bins = tokens.text_indices * bin_count + list_indices[find_hashes(list_hashes, tokens.hashes)]
    list_counts = np.bincount(bins, minlength=len(texts) * bin_count).reshape(len(texts), bin_count)
    counts = dict(zip(_WORD_LISTS, list_counts.T, strict=False))
    for name, shape in ("numbers", NUMBER), ("uppercase words", UPPERCASE), ("emoji", SYMBOL), ("lines", LINE_BREAK):
        counts[name] = tokens.sum_by_text(tokens.shapes == shape)
    sentence_counts = np.maximum(counts["periods"] + counts["questions"] + counts["exclamations"], counts["lines"] / 2)
    values = {name: 100 * count / (word_counts + _RATE_PRIOR_COUNT) for name, count in counts.items()}
    lines = ["\n" + text.lstrip() for text in texts]
    values |= {name: np.array([len(pattern.findall(text)) for text in lines]) for name, pattern in _PATTERNS.items()}
    values |= {
        "length": word_counts,
        "sentence length": word_counts / sentence_counts.clip(1),
        "word length": (words.sum_by_text(words.lengths) + 4 * _RATE_PRIOR_COUNT) / (word_counts + _RATE_PRIOR_COUNT),
        "formality": (1 + values["formal words"]) / (1 + values["casual words"]) - 1,
    }
    return np.log2(1 + np.array([values[name] for name in STYLES], np.float32).T)


@cache
def _get_word_lists() -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted hashes of all listed words, and the index of each one's list, followed by that for no list."""
    tokens = Tokens.from_texts(list(_WORD_LISTS.values()))
    order = np.argsort(tokens.hashes)
    return tokens.hashes[order], np.append(tokens.text_indices[order], len(_WORD_LISTS))
