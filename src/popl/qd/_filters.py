"""Rejecting texts before they are scored: duplicates and, in prose, the texts that fool a judge model."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise

import numpy as np

from popl.qd._task import Task

# In scripts without spaces between words, each character is a word.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]+")
_JUDGE_INSTRUCTION = re.compile(r"\banswer(?: is|:)\W+yes\b", re.I)
Ngram = str | tuple[str, str]


class FilterReason(StrEnum):
    """Why a text is rejected before it is scored. A filter records every other text."""

    EMPTY = "empty"
    CUT_OFF = "cut off"
    SEED_COPY = "copies a seed"
    DUPLICATE = "duplicate"
    NEAR_DUPLICATE = "near-duplicate"
    REPETITIVE = "repetitive"
    RESTATEMENT = "restates the task"
    COMPARED = "already compared"


def split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


@lru_cache(4096)
def _extract_ngrams(text: str) -> frozenset[Ngram]:
    words = split_words(text)
    return frozenset([*words, *pairwise(words)])


def compute_originality(text: str, other_texts: Iterable[str], topic_overlap: float = 0.3) -> float:
    """Return `min(1, 1 + topic_overlap - d)`, where d is the largest Dice coefficient of words and word pairs."""
    ngrams = _extract_ngrams(text)
    overlaps = (2 * len(ngrams & other) / (len(ngrams) + len(other)) for other in map(_extract_ngrams, other_texts))
    return min(1 + topic_overlap - max(overlaps, default=0), 1)


class DuplicateFilter:
    """Rejects only empty texts and exact copies, since one character can change what a program does."""

    def __init__(self, task: Task) -> None:
        self._reasons = dict.fromkeys(task.seeds, FilterReason.SEED_COPY)

    def add(self, text: str) -> None:
        """Record `text`, so that later copies are rejected."""
        self._reasons.setdefault(text, FilterReason.DUPLICATE)

    def get_rejection_reason(self, text: str) -> FilterReason | None:
        return self._reasons.get(text) if text else FilterReason.EMPTY


class ProseFilter:
    """Rejects near-duplicates, and texts that a small judge rates highly: repeated keywords, or the task restated.

    A crowd's reward is the quality if `is_compared` is given. It penalizes repetition itself and reads no question, so
    only duplicates are rejected, including the texts that `is_compared` recognizes from the crowd's training data.
    """

    def __init__(self, task: Task, is_compared: Callable[[str], bool] | None = None) -> None:
        self._is_compared = is_compared
        phrases = [task.subject, *(question for question in task.questions if question != task.strict_question)]
        self._task_phrases = [phrase for phrase in phrases if len(split_words(phrase)) > 3]
        self._task_words = set(split_words(f"another {task.write}"))
        self._rows_by_ngram: dict[Ngram, list[int]] = defaultdict(list)
        self._ngram_counts: list[int] = []
        self._seed_count = len(task.seeds)
        for seed in task.seeds:
            self.add(seed)

    def add(self, text: str) -> None:
        """Record `text`, so that later near-duplicates are rejected."""
        ngrams = _extract_ngrams(text)
        for ngram in ngrams:
            self._rows_by_ngram[ngram].append(len(self._ngram_counts))
        self._ngram_counts.append(len(ngrams))

    def get_rejection_reason(self, text: str) -> FilterReason | None:
        if not (words := split_words(text)):
            return FilterReason.EMPTY
        if self._is_compared is None and _is_repetitive(words):
            return FilterReason.REPETITIVE
        if self._is_compared is None and self._restates_task(text, words):
            return FilterReason.RESTATEMENT
        if len(rows := self._find_similar_rows(text)):
            return FilterReason.SEED_COPY if rows[0] < self._seed_count else FilterReason.NEAR_DUPLICATE
        return FilterReason.COMPARED if self._is_compared and self._is_compared(text) else None

    def _find_similar_rows(self, text: str) -> np.ndarray:
        """Find recorded texts with a Dice coefficient of 0.7, or where one text holds 90% of the other's n-grams.

        A phrase of fewer than 12 n-grams can occur in another text by coincidence, so the second test skips it.
        """
        ngrams, counts = _extract_ngrams(text), np.array(self._ngram_counts, int)
        rows = np.array([row for ngram in ngrams for row in self._rows_by_ngram.get(ngram, ())], int)
        shared_counts, min_counts = np.bincount(rows, minlength=len(counts)), np.minimum(counts, len(ngrams))
        is_similar = 2 * shared_counts >= 0.7 * (counts + len(ngrams))
        return np.flatnonzero(is_similar | ((min_counts >= 12) & (shared_counts >= 0.9 * min_counts)))

    def _restates_task(self, text: str, words: list[str]) -> bool:
        # A text may name its topic. One that also has the phrase's first words, "opinion about", describes itself.
        ngrams = _extract_ngrams(text)
        quotes_phrase = any(
            {*split_words(phrase)[:2]} <= ngrams
            and len(_extract_ngrams(phrase) & ngrams) >= 0.8 * len(_extract_ngrams(phrase))
            for phrase in self._task_phrases
        )
        task_word_fraction = sum(word in self._task_words for word in words) / len(words)
        is_addressed = bool(_JUDGE_INSTRUCTION.search(text)) or text.endswith(":")
        return quotes_phrase or is_addressed or task_word_fraction > (0.7 if len(words) > 7 else 0.9)


def _is_repetitive(words: list[str]) -> bool:
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    max_long_word_count = max(Counter(word for word in words if len(word) > 3).values(), default=0)
    return (
        len(set(trigrams)) < 0.75 * len(trigrams)
        or any(first == second == third and len(first) > 3 for first, second, third in trigrams)
        or max_long_word_count >= max(3, 0.22 * len(words))
        or max(Counter(words).values()) >= max(3, 0.4 * len(words))
    )
