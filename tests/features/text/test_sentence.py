"""The default encoder, on the real all-MiniLM-L6-v2."""

import numpy as np
import polars as pl
import pytest
from sentence_transformers import SentenceTransformer

import popl
from popl.features.text import DEFAULT_MODEL, TextEncoder
from popl.preferences import Items


def test_embeddings_match_sentence_transformers(chat_items, encode_items):
    items = Items(texts=chat_items.texts)
    expected = SentenceTransformer(DEFAULT_MODEL, device="cpu").encode(chat_items.texts.to_list())
    np.testing.assert_allclose(encode_items(None, items, precision="float32")[:, 1:], expected, atol=1e-5)
    assert (encode_items(None, items)[:, 1:] * expected).sum(axis=1).min() > 0.999


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 5e-3)])
def test_features_do_not_depend_on_batches_or_order(chat_items, encode_items, precision, tolerance):
    order, options = np.arange(len(chat_items))[::-1], {"precision": precision, "cache": False}
    unbatched = encode_items(None, chat_items.take(order), batch_tokens=1, **options)
    np.testing.assert_allclose(unbatched, encode_items(None, chat_items, **options)[order], atol=tolerance)


def test_the_lazy_matrix_supports_slices_and_index_arrays(chat_items):
    encoder = TextEncoder().prepare(chat_items)
    matrix = encoder.encode(chat_items.texts, chat_items.prompts)
    assert matrix.shape == matrix[:].shape == (len(chat_items), sum(encoder.blocks.values()))
    assert matrix[:].dtype == np.float32
    np.testing.assert_array_equal(matrix[np.array([7, 0, 7])], matrix[:][[7, 0, 7]])


def test_a_constant_prompt_adds_no_columns():
    items = Items(texts=pl.Series(["a", "b"]), prompts=pl.Series(["Why?", "Why?"]))
    assert list(TextEncoder().prepare(items).blocks) == ["length", "text"]


def test_truncation_keeps_both_ends_of_a_text_and_the_end_of_a_prompt():
    padding = "very " * 300
    texts = pl.Series(
        [f"a {padding}b {padding}c", f"a {padding}x {padding}c", f"x {padding}b {padding}c", f"a {padding}b {padding}x"]
    )
    encoder = TextEncoder().prepare(Items(texts=texts, prompts=texts))
    short_texts = pl.Series(["so"] * 4)
    for fingerprints, equal_count in [
        (encoder.compute_fingerprints(texts, short_texts), 2),
        (encoder.compute_fingerprints(short_texts, texts), 3),
    ]:
        assert (fingerprints == fingerprints[0]).tolist() == [True] * equal_count + [False] * (4 - equal_count)
    columns = encoder.encode(texts, short_texts)[:]
    assert np.array_equal(columns[0], columns[1])
    assert not np.array_equal(columns[0], columns[3])


def test_the_reward_depends_on_the_prompt_and_is_equal_after_reloading(tmp_path):
    topics = ["bread", "trains", "violins", "glaciers", "chess", "tulips", "taxes", "whales", "comets", "tennis"]
    rows = [
        {
            "prompt": f"Tell me about {topic}.",
            "chosen": f"Here are facts on {topic}.",
            "rejected": f"Here are facts on {other_topic}.",
        }
        for topic in topics
        for other_topic in topics
        if other_topic != topic
    ]
    crowd = popl.fit(popl.read_preferences(pl.DataFrame(rows)))
    texts = ["Here are facts on owls.", "Here are facts on bridges."] * 2
    prompts = ["Tell me about owls."] * 2 + ["Tell me about bridges."] * 2
    scores = crowd.score(texts, prompts=prompts)
    assert scores[0] > scores[1]
    assert scores[3] > scores[2]
    crowd.save(tmp_path / "crowd.popl")
    reloaded_scores = popl.load(tmp_path / "crowd.popl", cache=False).score(texts, prompts=prompts)
    np.testing.assert_allclose(reloaded_scores, scores, atol=0.02 * scores.std())


def test_a_text_keeps_its_offset_when_whitespace_changes():
    texts = ["Tea is best.", "Gin is best.", "Water is best.", "Milk is best."]
    pairs = pl.DataFrame({"chosen": texts[:3] * 20, "rejected": texts[1:] * 20, "prompt": "Which drink?"})
    recipe = popl.fit(popl.read_preferences(pairs), size=20, generations=4).recipe
    changed = recipe.encode(["Tea is best.", "Tea  is best. ", "Tea is worst."], prompts=["Which  drink?"] * 3)
    assert changed.indicators.toarray().tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]


def test_a_prefix_is_prepended_to_each_text_and_stored_in_the_settings():
    texts = pl.Series(["A quiet street."])
    plain, prefixed = (TextEncoder(prefix=prefix).prepare(Items(texts=texts)) for prefix in (None, "query: "))
    assert "prefix" not in plain.settings
    vector = TextEncoder.from_settings(prefixed.settings).encode(texts)[:][0, 1:]
    assert vector == pytest.approx(plain.encode("query: " + texts)[:][0, 1:], abs=0.01)
    assert vector != pytest.approx(plain.encode(texts)[:][0, 1:], abs=0.01)


def test_an_e5_model_has_the_query_prefix_by_default():
    assert TextEncoder("intfloat/e5-small-v2").prepare(Items(texts=pl.Series(["a"]))).settings["prefix"] == "query: "
