"""The features that are computed from a text's words and not by a model: style, n-grams and the penalty."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from popl.features.lexical._ngrams import MIN_GROUP_COUNT, NgramMatrix, TermCounts, Vocabulary
from popl.features.lexical._penalty import DegeneracyPenalty
from popl.features.lexical._pooled_reward import FOLD_COUNT, PooledReward
from popl.features.lexical._statistics import Answers
from popl.features.lexical._style import STYLES, compute_styles
from popl.features.lexical._tokens import Tokens, iterate_batches
from popl.preferences import Matrix, PickedRows, Preferences
from popl.support.model_file import StoredModel


class PromptedTexts(NamedTuple):
    """Without prompts, each is empty, its embedding has no columns, and each relevance is 1."""

    texts: pl.Series
    prompts: pl.Series  # plain text
    embeddings: Matrix  # the encoder's columns
    prompt_embeddings: Matrix
    relevances: np.ndarray

    def take(self, indices: np.ndarray) -> PromptedTexts:
        embeddings = PickedRows(self.embeddings, indices), PickedRows(self.prompt_embeddings, indices)
        return PromptedTexts(self.texts[indices], self.prompts[indices], *embeddings, self.relevances[indices])

    def iterate_slices(self) -> Iterator[slice]:
        return iterate_batches(self.texts.str.len_bytes().to_numpy() + self.prompts.str.len_bytes().to_numpy())

    def tokenize_batch(self, batch: slice, tokens: Tokens | None = None) -> Answers:
        """Tokenize the distinct prompts in `batch`, and its texts unless their `tokens` are given."""
        index_by_prompt: dict[str, int] = {}
        indices = np.array([index_by_prompt.setdefault(prompt, len(index_by_prompt)) for prompt in self.prompts[batch]])
        tokens = tokens or Tokens.from_texts(self.texts[batch].to_list())
        return Answers(tokens, Tokens.from_texts(list(index_by_prompt)), indices, self.relevances[batch])


class LexicalColumns(NamedTuple):
    styles: np.ndarray  # (texts, STYLES)
    pooled_rewards: np.ndarray
    penalties: np.ndarray

    @classmethod
    def allocate(cls, text_count: int) -> LexicalColumns:
        return cls(np.empty((text_count, len(STYLES)), np.float32), *np.empty((2, text_count), np.float32))


@dataclass(frozen=True, eq=False)
class LexicalFeatures:
    """A text's group is its prompt if training had many prompts, and else the text. Privacy limits count groups."""

    style_limits: np.ndarray  # (2, STYLES): values that MIN_GROUP_COUNT training texts reach
    pooled_reward: PooledReward
    penalty: DegeneracyPenalty
    groups_by_prompt: bool

    @classmethod
    def fit(
        cls, prefs: Preferences, inputs: PromptedTexts, column_sds: np.ndarray, *, max_sample_size: int = 4096
    ) -> tuple[LexicalFeatures, LexicalColumns]:
        """Return the fitted features, and the result of their `encode` for `inputs`, which are `prefs.items`.

        The vocabulary comes from a sample of a few megabytes, and the limits and the penalty from at most
        `max_sample_size` of its texts. `column_sds` are the pooled reward's prior standard deviations for the
        encoder's columns.
        """
        by_prompt = inputs.prompts[prefs.compared].n_unique() >= MIN_GROUP_COUNT * FOLD_COUNT
        batches = deque((batch, inputs.tokenize_batch(batch)) for batch in inputs.iterate_slices())
        groups = np.concatenate([_hash_groups(answers, by_prompt) for _, answers in batches])
        order = prefs.compared[np.argsort(groups[prefs.compared], kind="stable")]
        sample = order[next(iterate_batches(inputs.texts.str.len_bytes().to_numpy()[order]))]
        tokens = Tokens.from_texts(inputs.texts[sample].to_list())
        vocabulary = Vocabulary.from_counts(TermCounts.from_tokens(tokens), groups[sample])
        style_limits, penalty = _fit_limits(prefs, inputs, groups, sample[:max_sample_size], tokens)
        columns, ngram_batches = LexicalColumns.allocate(len(groups)), []
        while batches:  # frees each batch's tokens as its n-gram matrix is allocated
            batch, answers = batches.popleft()
            columns.styles[batch], columns.penalties[batch] = _measure_batch(
                inputs, batch, answers, style_limits, penalty
            )
            ngram_batches.append((batch, vocabulary.encode(TermCounts.from_tokens(answers.tokens))))
        all_ngrams = NgramMatrix.concatenate([ngrams for _, ngrams in ngram_batches])
        reward = PooledReward.fit(prefs, vocabulary, all_ngrams, inputs.embeddings, groups, sample, column_sds)
        for batch, ngrams in ngram_batches:
            columns.pooled_rewards[batch] = reward.compute_rewards(ngrams, inputs.embeddings[batch], groups[batch])
        return cls(style_limits, reward, penalty, by_prompt), columns

    def encode(self, inputs: PromptedTexts) -> LexicalColumns:
        columns, reward = LexicalColumns.allocate(len(inputs.texts)), self.pooled_reward
        for batch in inputs.iterate_slices():
            answers = inputs.tokenize_batch(batch)
            columns.styles[batch], columns.penalties[batch] = _measure_batch(
                inputs, batch, answers, self.style_limits, self.penalty
            )
            ngrams = reward.vocabulary.encode(TermCounts.from_tokens(answers.tokens))
            groups = _hash_groups(answers, self.groups_by_prompt)
            columns.pooled_rewards[batch] = reward.compute_rewards(ngrams, inputs.embeddings[batch], groups)
        return columns

    def serialize(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {f"pooled.{name}": array for name, array in self.pooled_reward.serialize().items()}
        arrays |= {f"penalty.{name}": array for name, array in self.penalty.serialize().items()}
        return {"groups_by_prompt": self.groups_by_prompt}, arrays | {"style_limits": self.style_limits}

    @classmethod
    def deserialize(cls, stored: StoredModel, embedding_width: int, prompt_width: int) -> LexicalFeatures:
        if (limits := stored.arrays["style_limits"]).shape != (2, len(STYLES)):
            raise ValueError("its style limits do not match the style features")
        penalty = DegeneracyPenalty.deserialize(stored.select_arrays("penalty."), prompt_width)
        pooled_reward = PooledReward.deserialize(stored.select_arrays("pooled."), embedding_width)
        return cls(limits, pooled_reward, penalty, bool(stored.settings["groups_by_prompt"]))


def _fit_limits(
    prefs: Preferences, inputs: PromptedTexts, groups: np.ndarray, indices: np.ndarray, tokens: Tokens
) -> tuple[np.ndarray, DegeneracyPenalty]:
    """Fit the style limits and the penalty on the first batch of the items at `indices`, with which `tokens` begin."""
    sample = inputs.take(indices)
    batch = next(sample.iterate_slices())
    answers = sample.tokenize_batch(batch, tokens.select_texts(np.arange(tokens.text_count) < batch.stop))
    styles = np.sort(compute_styles(sample.texts[batch].to_list(), answers.tokens), axis=0)
    rank = min(MIN_GROUP_COUNT - 1, (len(styles) - 1) // 2)
    weights = _compute_preference_weights(prefs, indices[batch])
    penalty = DegeneracyPenalty.fit(answers, groups[indices[batch]], weights, sample.prompt_embeddings[batch])
    return styles[[rank, -1 - rank]], penalty


def _measure_batch(
    inputs: PromptedTexts, batch: slice, answers: Answers, style_limits: np.ndarray, penalty: DegeneracyPenalty
) -> tuple[np.ndarray, np.ndarray]:
    """Return the clipped styles and the penalties of `answers`, which are the tokenized `batch` of `inputs`."""
    styles = compute_styles(inputs.texts[batch].to_list(), answers.tokens).clip(*style_limits)
    return styles, penalty.compute_penalties(answers, inputs.prompt_embeddings[batch])


def _hash_groups(answers: Answers, by_prompt: bool) -> np.ndarray:
    return answers.prompts.hash_texts()[answers.prompt_indices] if by_prompt else answers.tokens.hash_texts()


def _compute_preference_weights(prefs: Preferences, indices: np.ndarray) -> np.ndarray:
    """Return max(0, 2 * win rate - 1)² for the items at `indices`, or 1 for each if all of those are 0."""
    bin_count, weights = len(prefs.items) + 1, prefs.weight * prefs.informative * ~prefs.tie
    wins, losses = (np.bincount(side % bin_count, weights, bin_count) for side in (prefs.chosen, prefs.rejected))
    margins = ((wins - losses).clip(0) / (wins + losses + 1e-30))[indices] ** 2
    return margins if margins.any() else np.ones(len(indices))
