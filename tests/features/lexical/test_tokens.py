import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from popl.features.lexical import STYLES, _tokens
from popl.features.lexical._ngrams import TermCounts, Vocabulary
from popl.features.lexical._style import compute_styles
from popl.features.lexical._tokens import Tokens


def list_tokens(tokens):
    spans = zip(tokens.starts, tokens.lengths, strict=True)
    return ["".join(map(chr, tokens.characters[start : start + length])) for start, length in spans]


def compute_style(text):
    return dict(zip(STYLES, compute_styles([text], Tokens.from_texts([text]))[0], strict=True))


def test_tokens_are_words_ideographs_line_breaks_and_marks():
    tokens = Tokens.from_texts(["Don\u2019t STOP, mûre x2!\n", "", "你好 🫐"])
    assert list_tokens(tokens) == ["don't", "stop", ",", "mûre", "x2", "!", "\n", "你", "好", "🫐"]
    assert tokens.text_starts.tolist() == [0, 7, 7, 10]
    shapes = "CAPITALIZED UPPERCASE PUNCTUATION LOWERCASE NUMBER PUNCTUATION LINE_BREAK IDEOGRAPH IDEOGRAPH SYMBOL"
    assert tokens.shapes.tolist() == [getattr(_tokens, name) for name in shapes.split()]


def test_the_hash_that_model_files_depend_on_is_fixed():
    expected = 0xCBF29CE484222325
    for character in "plum":
        product = (expected ^ ord(character)) * 0x9E3779B97F4A7C15 % 2**64
        expected = product ^ product >> 32
    assert Tokens.from_texts(["Plum"]).hashes.tolist() == [expected]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text(max_size=30), min_size=1, max_size=4))
def test_a_text_has_the_same_finite_features_in_any_batch(texts):
    def encode(batch):
        tokens = Tokens.from_texts(batch)
        ngram_rewards = vocabulary.encode(TermCounts.from_tokens(tokens)).multiply(np.sin(vocabulary.hashes))
        return np.column_stack([compute_styles(batch, tokens), ngram_rewards])

    vocabulary = Vocabulary.from_counts(TermCounts.from_tokens(Tokens.from_texts(texts * 5)), np.arange(5 * len(texts)))
    features = encode(texts)
    assert np.isfinite(features).all()
    np.testing.assert_allclose(features, np.vstack([encode([text]) for text in texts]), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list items", "Take these:\n- a pear\n2. a plum"),
        ("headings", "## Fruit\nTake a pear."),
        ("paragraphs", "Take a pear.\n\nTake a plum."),
        ("code", "Take `pear`."),
        ("bold", "Take **a pear**."),
        ("links", "Take https://example.org/pear"),
        ("numbers", "Take 3 pears."),
        ("questions", "Take a pear?"),
        ("exclamations", "Take a pear!"),
        ("emoji", "Take a 🍐."),
        ("uppercase words", "Take a PEAR."),
        ("first-person words", "Take my pear."),
        ("second-person words", "Take your pear."),
        ("hedges", "Maybe take a pear."),
        ("polite words", "Please take a pear."),
        ("apologies", "Sorry, take a pear."),
        ("formality", "Therefore take a pear."),
    ],
)
def test_a_style_feature_is_positive_only_with_its_marker(name, text):
    assert compute_style(text)[name] > compute_style("Take a pear - or a plum.")[name] == 0


def test_only_blank_lines_between_text_count_as_paragraphs():
    assert compute_style("\n\nA pear. \n \n\n\nA plum." + "\n" * 200_000)["paragraphs"] == 1


def test_a_unit_of_length_is_a_doubling():
    assert compute_style("pear " * 15)["length"] - compute_style("pear " * 7)["length"] == 1
    assert compute_style("Yeah it's gonna be a pear.")["formality"] < 0
