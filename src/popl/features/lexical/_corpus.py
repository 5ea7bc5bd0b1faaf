"""Language statistics of the training texts: frequent tokens, word order and letter pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from popl.features.lexical._ngrams import MIN_GROUP_COUNT
from popl.features.lexical._tokens import CAPITALIZED, NUMBER, SPACE, Tokens, find_hashes
from popl.support.arrays import concatenate_ranges

_MAX_FREQUENT_COUNT, _SUFFIX_CLASS_COUNT, _ORDER_RANK = 120, 32, 24
_BOUNDARY_CLASS = _MAX_FREQUENT_COUNT + _SUFFIX_CLASS_COUNT + SPACE
_CLASS_COUNT = 2 * (_BOUNDARY_CLASS + 1)
_PAIR_PRIOR_COUNT = 2.0
_LETTER_COUNT, _FAMILIAR_PAIR_FRACTION = 64, 0.97
_MIN_DISTINCT_WORD_COUNT = 500  # a smaller corpus does not identify rare words and spellings


@dataclass(frozen=True, eq=False)
class Corpus:
    """A token's class is itself if it is frequent, and else its last letter or its shape; and its initial's case.

    The order score of two neighbouring classes is a low-rank approximation of their pointwise mutual information,
    log((observed + 2) / (expected + 2)). A text's sum of them is its log-likelihood ratio against shuffled words.
    """

    frequent_hashes: np.ndarray  # sorted
    order_factors: np.ndarray  # (2, classes, rank)
    is_familiar_pair: np.ndarray  # by two letters' code points, modulo _LETTER_COUNT; all true in a small corpus

    @classmethod
    def fit(cls, tokens: Tokens, groups: np.ndarray) -> Corpus:
        """`groups` has an entry for each text."""
        occurrences = pl.DataFrame({"hash": tokens.hashes, "group": groups[tokens.text_indices]})
        counts = occurrences.unique().group_by("hash").len().sort("len", "hash", descending=True)
        frequent = counts.filter(pl.col("len") >= MIN_GROUP_COUNT)["hash"].head(_MAX_FREQUENT_COUNT).sort().to_numpy()
        left, right, _ = _find_neighbours(tokens, frequent)
        observed = np.bincount(left * _CLASS_COUNT + right, minlength=_CLASS_COUNT**2).reshape(_CLASS_COUNT, -1)
        expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / max(len(left), 1)
        scores = np.log((observed + _PAIR_PRIOR_COUNT) / (expected + _PAIR_PRIOR_COUNT))
        axes = np.linalg.eigh(scores.T @ scores)[1][:, -_ORDER_RANK:]
        pair_counts = np.bincount(_find_letter_pairs(tokens)[0], minlength=_LETTER_COUNT**2)
        sorted_counts = np.sort(pair_counts)[::-1]
        rank = np.searchsorted(sorted_counts.cumsum(), _FAMILIAR_PAIR_FRACTION * sorted_counts.sum())
        min_count = sorted_counts[rank]
        is_familiar = (pair_counts >= max(min_count, MIN_GROUP_COUNT)) | (len(counts) < _MIN_DISTINCT_WORD_COUNT)
        return cls(frequent, np.array([scores @ axes, axes], np.float32), is_familiar)

    def __post_init__(self) -> None:
        if (
            self.frequent_hashes.shape != self.frequent_hashes[:_MAX_FREQUENT_COUNT].shape
            or self.order_factors.shape != (2, _CLASS_COUNT, _ORDER_RANK)
            or self.is_familiar_pair.shape != (_LETTER_COUNT**2,)
        ):
            raise ValueError("its corpus statistics have the wrong shapes")

    @property
    def is_small(self) -> bool:
        return bool(self.is_familiar_pair.all())

    def sum_order_scores(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's sum of order scores, and their count."""
        left, right, text_indices = _find_neighbours(tokens, self.frequent_hashes)
        sums = np.bincount(text_indices, self._order_scores[left, right], tokens.text_count)
        return sums, np.bincount(text_indices, minlength=tokens.text_count)

    def count_frequent_words(self, tokens: Tokens) -> np.ndarray:
        words = tokens.words
        return words.sum_by_text(find_hashes(self.frequent_hashes, words.hashes) < len(self.frequent_hashes))

    def count_letter_pairs(self, tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
        """Return each text's counts of unfamiliar pairs of letters, and of all pairs."""
        pairs, text_indices = _find_letter_pairs(tokens)
        unfamiliar_counts = np.bincount(text_indices, self.is_familiar_pair[pairs] == 0, tokens.text_count)
        return unfamiliar_counts, np.bincount(text_indices, minlength=tokens.text_count)

    @cached_property
    def _order_scores(self) -> np.ndarray:
        return self.order_factors[0] @ self.order_factors[1].T


def _find_neighbours(tokens: Tokens, frequent_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the left class, right class and text index of each gap between words, and of each text's two ends."""
    indices, ends = find_hashes(frequent_hashes, tokens.hashes), tokens.starts + tokens.lengths
    suffixes = _MAX_FREQUENT_COUNT + tokens.characters[ends - 1] % _SUFFIX_CLASS_COUNT
    classes = np.where(tokens.shapes <= CAPITALIZED, suffixes, _BOUNDARY_CLASS - SPACE + tokens.shapes.astype(int))
    classes = np.where(indices < len(frequent_hashes), indices, classes)
    classes += (_BOUNDARY_CLASS + 1) * (tokens.shapes == CAPITALIZED)
    is_word, text_indices = tokens.shapes <= NUMBER, tokens.text_indices
    is_gap = (tokens.starts[1:] > ends[:-1]) | (is_word[1:] & is_word[:-1])
    is_gap &= text_indices[1:] == text_indices[:-1]
    nonempty = np.flatnonzero(np.diff(tokens.text_starts))
    boundaries = np.full(len(nonempty), _BOUNDARY_CLASS)
    left = np.concatenate([classes[:-1][is_gap], boundaries, classes[tokens.text_starts[nonempty + 1] - 1]])
    right = np.concatenate([classes[1:][is_gap], classes[tokens.text_starts[nonempty]], boundaries])
    return left, right, np.concatenate([text_indices[1:][is_gap], nonempty, nonempty])


def _find_letter_pairs(tokens: Tokens) -> tuple[np.ndarray, np.ndarray]:
    """Return the code and the text index of each pair of neighbouring characters in a word without digits."""
    pair_counts = (tokens.lengths - 1) * (tokens.shapes != NUMBER)
    indices = concatenate_ranges(tokens.starts, pair_counts)
    first, second = (tokens.characters[indices + offset] % _LETTER_COUNT for offset in (0, 1))
    return first * _LETTER_COUNT + second, tokens.text_indices.repeat(pair_counts)
