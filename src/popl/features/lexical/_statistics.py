"""Statistics of a text, each from 0 to 1, that are large for some kind of degenerate writing."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from popl.features.lexical._corpus import Corpus
from popl.features.lexical._tokens import HASH_SEED, IDEOGRAPH, NUMBER, UPPERCASE, Tokens, extend_hash
from popl.kernels import kernel


class Statistic(NamedTuple):
    """`weight` is under 1 where a valid answer to an unusual prompt, such as code or a translation, may be high too."""

    weight: float
    min_threshold: float  # no value up to this is penalized, whatever the training texts
    max_threshold: float = 1.0


STATISTICS = {
    "echo": Statistic(1.5, 0.55),
    "copied words": Statistic(1.0, 0.5),
    "restated prompt": Statistic(0.5, 0.7),
    "irrelevant": Statistic(0.5, 0.9),
    "few distinct words": Statistic(1.0, 0.45),
    "repeated tokens": Statistic(0.6, 0.3),
    "repeated phrases": Statistic(0.7, 0.25),
    "loop": Statistic(0.5, 0.5),
    "disorder": Statistic(0.6, 0.45),
    "mild disorder": Statistic(0.22, 0.35, 0.35),  # for where code or notation raises the threshold of the above
    "unpunctuated": Statistic(1.5, 0.55),
    "rare words": Statistic(0.4, 0.7),
    "frequent words": Statistic(1.0, 0.7),
    "unfamiliar spelling": Statistic(0.6, 0.2),
    "overlong words": Statistic(1.0, 0.3),
    "non-letters": Statistic(0.4, 0.55),
    "uppercase": Statistic(0.5, 0.4),
    "empty": Statistic(1.0, 0.5),
    "short": Statistic(0.5, 0.65),
    "long": Statistic(0.5, 0.5),
}
_PHRASE_SIZE, _WINDOW_SIZE, _MAX_WORD_LENGTH = 6, 4, 24
_HEAPS_EXPONENT = 0.85  # n words of prose have about n ** 0.85 distinct ones, up to a few hundred


class Answers(NamedTuple):
    """Tokenized texts with their prompts. Without prompts, each has the one empty prompt."""

    tokens: Tokens
    prompts: Tokens  # the distinct ones
    prompt_indices: np.ndarray
    relevances: np.ndarray  # the cosine of each text's embedding with its prompt's, or 1 if there is none

    def select(self, mask: np.ndarray) -> Answers:
        return Answers(self.tokens.select_texts(mask), self.prompts, self.prompt_indices[mask], self.relevances[mask])


def compute_statistics(answers: Answers, corpus: Corpus) -> np.ndarray:
    """Return the (texts, STATISTICS) statistics. The constants in denominators shrink short texts' fractions."""
    tokens, words, prompt_words = answers.tokens, answers.tokens.words, answers.prompts.words
    word_counts, character_counts = np.diff(words.text_starts), tokens.sum_by_text(tokens.lengths)
    copied_words, copied_bigrams, covered_bigrams, prompt_bigrams = _count_copies(
        words.hashes, words.text_starts, prompt_words.hashes, prompt_words.text_starts, answers.prompt_indices
    )
    distinct_counts, repeated_phrases, loop_lengths = _count_repetitions(words.hashes, words.text_starts)
    clause_lengths = _measure_longest_clauses(tokens.shapes, tokens.text_starts)
    order_scores, gap_counts = corpus.sum_order_scores(tokens)
    frequent_counts = corpus.count_frequent_words(tokens)
    unfamiliar_counts, pair_counts = corpus.count_letter_pairs(tokens)
    # Rare words and spellings are uninformative if the prompt is in another language than the corpus.
    prompt_unfamiliar_counts, prompt_pair_counts = corpus.count_letter_pairs(answers.prompts)
    is_familiar_prompt = prompt_unfamiliar_counts < 0.3 * (prompt_pair_counts + 15)
    is_known_language = is_familiar_prompt[answers.prompt_indices] & (not corpus.is_small)
    length_factors = (word_counts / 10).clip(max=1)  # order and relevance are noisy below 10 words
    disorder = length_factors * expit(-order_scores / np.sqrt(gap_counts + 4))
    statistics = {
        "copied words": copied_words / (word_counts + 3),
        "echo": np.minimum(copied_bigrams / (word_counts - 1).clip(1), covered_bigrams / prompt_bigrams.clip(1)),
        "restated prompt": covered_bigrams / (prompt_bigrams + 3),
        "repeated tokens": _count_near_repeats(tokens.hashes, tokens.text_starts) / (np.diff(tokens.text_starts) + 6),
        "repeated phrases": repeated_phrases / (word_counts + 1),
        "few distinct words": (1 - (distinct_counts + 1) / (word_counts**_HEAPS_EXPONENT + 1)).clip(0),
        "loop": loop_lengths / (loop_lengths + 10),
        "unpunctuated": clause_lengths / (clause_lengths + 25),
        "disorder": disorder,
        "mild disorder": is_known_language * disorder,
        "rare words": is_known_language * (word_counts - frequent_counts) / (word_counts + 6),
        "frequent words": is_known_language * frequent_counts / (word_counts + 6),
        "unfamiliar spelling": is_known_language * unfamiliar_counts / (pair_counts + 15),
        "overlong words": tokens.sum_by_text(tokens.lengths * (tokens.lengths > _MAX_WORD_LENGTH))
        / (character_counts + 8),
        "non-letters": tokens.sum_by_text(tokens.lengths * (tokens.shapes >= NUMBER)) / (character_counts + 8),
        "uppercase": tokens.sum_by_text(tokens.shapes == UPPERCASE) / (word_counts + 6),
        "empty": 1 / (word_counts + 1),
        "short": 5 / (word_counts + 5),
        "long": word_counts / (word_counts + 200),
        "irrelevant": length_factors * (1 - answers.relevances).clip(0, 1),
    }
    return np.column_stack([statistics[name] for name in STATISTICS])


@kernel
def _hash_ngrams(hashes: np.ndarray, ngram_size: int) -> np.ndarray:
    ngrams = np.full(max(len(hashes) - ngram_size + 1, 0), HASH_SEED)
    for index, offset in np.ndindex(len(ngrams), ngram_size):
        ngrams[index] = extend_hash(ngrams[index], hashes[index + offset])
    return ngrams


@kernel
def _count_copies(
    hashes: np.ndarray, starts: np.ndarray, prompt_hashes: np.ndarray, prompt_starts: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Count for each text: words and bigrams that occur in its prompt, distinct such bigrams, and the prompt's."""
    counts = np.zeros((4, len(indices)))
    for text, prompt in enumerate(indices):
        for ngram_size in range(1, 3):
            ngrams = _hash_ngrams(hashes[starts[text] : starts[text + 1]], ngram_size)
            uncovered = set(_hash_ngrams(prompt_hashes[prompt_starts[prompt] : prompt_starts[prompt + 1]], ngram_size))
            counts[3, text] = len(uncovered)
            for ngram in ngrams:
                counts[ngram_size - 1, text] += ngram in uncovered
            for ngram in ngrams:
                uncovered.discard(ngram)
            counts[2, text] = counts[3, text] - len(uncovered)
    return counts


@kernel
def _count_repetitions(hashes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count for each text: distinct words, words in repeated phrases, and their longest run beyond one period."""
    counts = np.zeros((3, len(starts) - 1))
    for text in range(len(starts) - 1):
        counts[0, text] = len(set(hashes[starts[text] : starts[text + 1]]))
        last_indices, last_repeat_index, run_length = {HASH_SEED: -1}, -_PHRASE_SIZE, 0
        for index, phrase in enumerate(_hash_ngrams(hashes[starts[text] : starts[text + 1]], _PHRASE_SIZE)):
            last_index = last_indices.get(phrase, -1)
            last_indices[phrase], run_length = index, run_length + 1 if last_index >= 0 else 0
            counts[1, text] += min(index - last_repeat_index, _PHRASE_SIZE) * (last_index >= 0)
            last_repeat_index = index if last_index >= 0 else last_repeat_index
            counts[2, text] = max(counts[2, text], run_length - (index - last_index))
    return counts


@kernel
def _measure_longest_clauses(shapes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return each text's longest run of words without punctuation. An ideograph counts as half a word."""
    lengths = np.zeros(len(starts) - 1)
    for text in range(len(lengths)):
        length = 0.0
        for shape in shapes[starts[text] : starts[text + 1]]:
            length = length + (0.5 if shape == IDEOGRAPH else 1) if shape <= NUMBER else 0
            lengths[text] = max(lengths[text], length)
    return lengths


@kernel
def _count_near_repeats(hashes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Count each text's tokens that also occur among the `_WINDOW_SIZE` preceding tokens."""
    counts = np.zeros(len(starts) - 1)
    for text in range(len(counts)):
        for index in range(starts[text], starts[text + 1]):
            counts[text] += hashes[index] in hashes[max(index - _WINDOW_SIZE, starts[text]) : index]
    return counts
