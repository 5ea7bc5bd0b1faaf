from collections import Counter

import numpy as np
import polars as pl
import pytest

import popl
from popl.features import POOLED_REWARD
from popl.features.lexical import _tokens
from popl.features.lexical._ngrams import TermCounts
from popl.features.lexical._tokens import Tokens
from popl.methods import TextOptions
from popl.methods._encoding import EncodedPreferences


def embed_as_noise(texts):
    """Return embeddings that are independent of the texts' words."""
    return np.array([np.random.default_rng(list(text.encode())).normal(size=300) for text in texts])


def fit_votes(texts, approved):
    votes = pl.DataFrame({"item": range(len(texts)), "approved": approved})
    prefs = popl.read_preferences(votes, items=pl.DataFrame({"item": range(len(texts)), "text": texts}))
    return popl.fit(prefs, "bradley-terry", encoder=embed_as_noise, lexical=True)


@pytest.fixture(scope="module")
def sentences(passages):
    return [sentence for passage in passages for sentence in passage][:400]


def test_ngrams_learn_a_word_that_the_embedding_misses(sentences):
    approved = np.arange(len(sentences)) % 2 == 0
    texts = [f"{text} {'Quokka' if is_yes else 'Wombat'}" for text, is_yes in zip(sentences, approved, strict=True)]
    model = fit_votes(texts, approved)
    scores = model.score([f"Some other sentence about {word}" for word in ("quokkas", "wombats")])
    assert scores[0] > scores[1] + 2


def test_training_texts_are_scored_out_of_fold(sentences):
    approved = np.random.default_rng(0).random(len(sentences)) < 0.5
    model = fit_votes(sentences, approved)
    values = model.recipe.encode(sentences).dense[:][:, model.recipe.blocks[POOLED_REWARD][0]]
    assert abs(np.corrcoef(values, approved)[0, 1]) < 0.15
    assert abs(model.approval(sentences) - 0.5).mean() < 0.1


@pytest.mark.parametrize("prompt_count", [1, 50])
def test_a_fit_tokenizes_each_text_once_and_its_features_equal_a_later_encoding(sentences, monkeypatch, prompt_count):
    def record_texts(texts):
        tokenization_counts.update(texts)
        return tokenize_texts(texts)

    tokenization_counts, tokenize_texts = Counter(), Tokens.from_texts
    monkeypatch.setattr(Tokens, "from_texts", record_texts)
    monkeypatch.setattr(_tokens, "_BATCH_BYTES", 20_000)  # about 60 texts, which also bounds the vocabulary's sample
    prompts = [f"Question {index % prompt_count}?" for index in range(200)]
    prefs = popl.read_preferences({"prompt": prompts, "chosen": sentences[:200], "rejected": sentences[200:]})
    options = TextOptions(embed_as_noise, lexical=True)
    encoded = EncodedPreferences.from_preferences(prefs, options, curved=False, by_pairs=False)
    histogram = Counter(tokenization_counts[text] for text in sentences)
    assert histogram.keys() == {1, 2}
    assert histogram[2] < 80
    expected = encoded.problem.recipe.encode(prefs.items)
    np.testing.assert_array_equal(encoded.features.dense[:], expected.dense[:])
    np.testing.assert_array_equal(encoded.features.penalties, expected.penalties)


@pytest.mark.parametrize(
    ("word", "text_count", "is_stored"),
    [("zyxqvj", 4, False), ("zyxqvj", 5, True), ("zyxqvj77", 50, False), ("zyxqvj" * 4, 50, False)],
)
def test_rare_words_and_identifiers_are_excluded_from_the_vocabulary(sentences, word, text_count, is_stored):
    texts = [f"{word} {text}" if index < text_count else text for index, text in enumerate(sentences)]
    model = fit_votes(texts, np.arange(len(texts)) % 2 == 0)
    vocabulary = model.recipe.text_features.lexical.pooled_reward.vocabulary
    ngram_hashes = TermCounts.from_tokens(Tokens.from_texts(["zyxqvj"])).ngram_hashes[1:]  # " z" is common
    assert np.isin(ngram_hashes, vocabulary.hashes).any() == is_stored


def test_many_answers_to_one_prompt_count_once_for_privacy(passages):
    rows = [(prompt, first, second) for prompt, first, second, *_ in passages[:60]]
    rows += [(passages[0][0], f"zyxqvj {passage[3]}", f"{passage[4]} zyxqvj") for passage in passages[:20]]
    vocabularies = []
    for word in "zyxqvj", "qjzzvx":
        table = pl.DataFrame(rows, ["prompt", "chosen", "rejected"], orient="row")
        prefs = popl.read_preferences(table.select(pl.all().str.replace("zyxqvj", word)))
        model = popl.fit(prefs, "bradley-terry", encoder=embed_as_noise, lexical=True)
        vocabularies.append(model.recipe.text_features.lexical.pooled_reward.vocabulary.hashes)
    assert len(vocabularies[0]) > 100
    np.testing.assert_array_equal(*vocabularies)
