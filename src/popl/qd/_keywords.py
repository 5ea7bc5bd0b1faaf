"""Hill climbing over sets of words that a crowd's reward rates highly.

A text that imitates good examples keeps little of what made them good. The reward costs far less than the writer, so it
scores hundreds of word sets, and the writer is asked to use the best.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np

Keywords = tuple[str, ...]
KeywordScorer = Callable[[list[str]], Sequence[float] | np.ndarray]

_SET_SIZE = 3


def _find_long_words(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d_]{4,}", text.lower())))


def sample_keywords(text: str, rng: np.random.Generator) -> Keywords:
    words = _find_long_words(text)
    return tuple(words[index] for index in rng.permutation(len(words))[:_SET_SIZE])


def optimize_keywords(
    best_texts: Sequence[str],
    other_texts: Sequence[str],
    scorer: KeywordScorer,
    rng: np.random.Generator,
    *,
    step_count: int = 5,
    candidate_count: int = 120,
    result_count: int = 20,
) -> list[Keywords]:
    """Start from words of `best_texts`, and at each step replace one word of a good set by a word of any text."""
    pools = _find_long_words(" ".join(best_texts)), _find_long_words(" ".join([*best_texts, *other_texts]))
    if len(pools[0]) <= _SET_SIZE:
        return []
    scores: dict[Keywords, float] = {}
    candidates = [sample_keywords(" ".join(best_texts), rng) for _ in range(candidate_count)]
    for _ in range(step_count):
        unique_sets = dict.fromkeys(tuple(sorted(set(words))) for words in candidates)
        if new_sets := [words for words in unique_sets if len(words) == _SET_SIZE and words not in scores]:
            scores.update(zip(new_sets, scorer([" ".join(words) for words in new_sets]), strict=True))
        best_sets = sorted(scores, key=lambda words: -scores[words])[:result_count]
        candidates = []
        for pool in pools * (candidate_count // len(pools)):
            words = list(best_sets[rng.integers(max(len(best_sets) // 2, 1))])
            words[rng.integers(_SET_SIZE)] = pool[rng.integers(len(pool))]
            candidates.append(tuple(words))
    return best_sets
