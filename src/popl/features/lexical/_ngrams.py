"""The TF-IDF vectors of texts, over word bigrams and the character n-grams within tokens."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from popl.features.lexical._tokens import (
    HASH_SEED,
    LINE_BREAK,
    NUMBER,
    Tokens,
    extend_hash,
    find_hashes,
)
from popl.kernels import kernel

MIN_GROUP_COUNT = 5  # an n-gram of fewer prompts or texts is private
_MIN_NGRAM_SIZE, _MAX_NGRAM_SIZE = 2, 5  # in characters, with a space on both sides of the token
_BIGRAM_SEED = np.uint64(1)


@dataclass(frozen=True, eq=False)
class TermCounts:
    """A term is a token or a bigram. A text's n-gram counts are the product of two matrices, which is never formed."""

    terms: sparse.csr_array  # (texts, terms): 1 + log of the count
    ngram_hashes: np.ndarray  # of all terms, concatenated
    ngram_starts: np.ndarray  # (terms + 1,)

    @classmethod
    def from_tokens(cls, tokens: Tokens, *, max_token_length: int = 20) -> TermCounts:
        """Tokens with digits and very long ones are excluded, since they may be identifiers."""
        tokens = tokens.select(~np.isin(tokens.shapes, (NUMBER, LINE_BREAK)) & (tokens.lengths <= max_token_length))
        term_indices, text_indices, ngram_hashes, ngram_starts = _find_terms(
            tokens.characters, tokens.text_indices, tokens.hashes, tokens.starts, tokens.lengths
        )
        entries = np.ones(len(term_indices), np.float32), (text_indices, term_indices)
        terms = sparse.csr_array(entries, shape=(tokens.text_count, len(ngram_starts) - 1))
        terms.data = 1 + np.log(terms.data)
        return cls(terms, ngram_hashes, ngram_starts)


@dataclass(frozen=True, eq=False)
class NgramMatrix:
    """The (texts, n-grams) matrix `terms @ ngrams`."""

    terms: sparse.csr_array
    ngrams: sparse.csr_array

    @classmethod
    def concatenate(cls, parts: list[NgramMatrix]) -> NgramMatrix:
        terms = sparse.block_diag([part.terms for part in parts], format="csr")
        return cls(terms, sparse.vstack([part.ngrams for part in parts], format="csr"))

    def multiply(self, weights: np.ndarray) -> np.ndarray:
        return self.terms @ (self.ngrams @ weights)

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        return self.ngrams.T @ (self.terms.T @ values)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    hashes: np.ndarray  # sorted
    idfs: np.ndarray

    @classmethod
    def from_counts(cls, counts: TermCounts, groups: np.ndarray, *, max_size: int = 2**15) -> Vocabulary:
        """Select the most frequent n-grams that are not private. idf = 1 + log(groups / groups with the n-gram)."""
        hashes, columns = np.unique(counts.ngram_hashes, return_inverse=True)
        entries = np.ones(len(columns), np.float32), columns, counts.ngram_starts
        ngrams = sparse.csr_array(entries, shape=(counts.terms.shape[1], len(hashes)))
        group_indices = np.unique(groups, return_inverse=True)[1]
        membership = sparse.eye_array(group_indices.max(initial=0) + 1, format="csc")[:, group_indices].tocsr()
        frequencies = np.bincount((membership @ counts.terms @ ngrams).indices, minlength=len(hashes))
        indices = np.sort(np.argsort(-frequencies, kind="stable")[:max_size])
        indices = indices[frequencies[indices] >= MIN_GROUP_COUNT]
        return cls(hashes[indices], (1 + np.log(membership.shape[0] / frequencies[indices])).astype(np.float32))

    def __len__(self) -> int:
        return len(self.hashes)

    def encode(self, counts: TermCounts) -> NgramMatrix:
        """Rows have unit length, if distinct terms are assumed to share no n-gram."""
        columns = find_hashes(self.hashes, counts.ngram_hashes)
        indices = np.flatnonzero(columns < len(self))
        entries = self.idfs[columns[indices]], columns[indices], np.searchsorted(indices, counts.ngram_starts)
        ngrams = sparse.csr_array(entries, shape=(counts.terms.shape[1], len(self)))
        is_used = np.diff(ngrams.indptr) > 0
        terms, ngrams = counts.terms[:, is_used], ngrams[is_used]
        norms = np.sqrt(terms.power(2) @ ngrams.power(2).sum(axis=1))
        terms.data /= norms.repeat(np.diff(terms.indptr))
        return NgramMatrix(terms, ngrams)


@kernel
def _find_terms(
    characters: np.ndarray, text_indices: np.ndarray, hashes: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return each occurrence's term index and text index, the terms' 32-bit n-gram hashes, and their offsets."""
    indices_by_hash, occurrence_count = {np.uint64(0): 0}, 0
    indices_by_hash.clear()
    occurrences, ngram_starts = np.empty((2, 2 * len(hashes)), np.int64), np.zeros(2 * len(hashes) + 1, np.int64)
    ngram_hashes, ngram_count = np.empty((_MAX_NGRAM_SIZE - _MIN_NGRAM_SIZE + 1) * (lengths + 1).sum(), np.uint32), 0
    for token in range(len(hashes)):
        for is_bigram in range(2 if token and text_indices[token - 1] == text_indices[token] else 1):
            term_hash = hashes[token]
            if is_bigram:
                term_hash = extend_hash(extend_hash(_BIGRAM_SEED, hashes[token - 1]), term_hash)
            term_count = len(indices_by_hash)
            term = indices_by_hash.setdefault(term_hash, term_count)
            occurrences[0, occurrence_count], occurrences[1, occurrence_count] = term, text_indices[token]
            occurrence_count += 1
            if term < term_count:
                continue
            if is_bigram:
                ngram_hashes[ngram_count] = term_hash
                ngram_count += 1
            for first in range(-1, -1 if is_bigram else lengths[token]):
                ngram_hash = HASH_SEED
                for index in range(first, min(first + _MAX_NGRAM_SIZE, lengths[token] + 1)):
                    is_inside = 0 <= index < lengths[token]
                    ngram_hash = extend_hash(ngram_hash, characters[starts[token] + index] if is_inside else 32)
                    if index - first + 1 >= _MIN_NGRAM_SIZE:
                        ngram_hashes[ngram_count] = ngram_hash
                        ngram_count += 1
            ngram_starts[term + 1] = ngram_count
    return (
        occurrences[0, :occurrence_count],
        occurrences[1, :occurrence_count],
        ngram_hashes[:ngram_count].copy(),
        ngram_starts[: len(indices_by_hash) + 1].copy(),
    )
