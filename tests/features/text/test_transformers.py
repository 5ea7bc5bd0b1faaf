"""Decoders and classifiers against transformers itself, run on one unpadded text at a time."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import popl
from popl.features.text import TextEncoder
from popl.features.text._models import get_cached_model
from popl.features.text._models._decoder import PREFIX_MODEL_TYPES, build_prefix_trees
from popl.preferences import Items


def generate_chat_tokens(directory, items):
    tokenizer = AutoTokenizer.from_pretrained(directory)
    for prompt, text in zip(items.prompts.to_list(), items.texts, strict=True):
        yield tokenizer.apply_chat_template([*prompt, {"role": "assistant", "content": text}])["input_ids"]


@torch.inference_mode()
def compute_reference_states(directory, sequences):
    model, states = AutoModel.from_pretrained(directory), []
    for token_ids in sequences:
        last_index = max(index for index, token in enumerate(token_ids) if token != model.config.pad_token_id)
        states.append(model(torch.tensor([token_ids]), use_cache=False)[0][0, last_index].numpy())
    return np.array(states)


@pytest.mark.parametrize(
    ("family", "overrides"),
    [
        *((family, {}) for family in PREFIX_MODEL_TYPES if family != "gpt_neox"),
        ("gpt_neox", {"num_key_value_heads": 2}),
        ("mistral", {"sliding_window": 8}),
        ("bloom", {"head_dim": None}),
        ("mamba", {}),
    ],
)
def test_features_equal_the_unbatched_last_hidden_state(tiny_model, chat_items, encode_items, family, overrides):
    directory = tiny_model(family, **overrides)
    np.testing.assert_allclose(
        encode_items(directory, chat_items),
        compute_reference_states(directory, generate_chat_tokens(directory, chat_items)),
        atol=1e-4,
    )


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_features_do_not_depend_on_batch_size_order_or_composition(tiny_model, chat_items, encode_items, family):
    directory = tiny_model(family, labels=1)
    batched = encode_items(directory, chat_items, cache=False)
    order = np.random.default_rng(0).permutation(len(chat_items))
    unbatched = [
        encode_items(directory, chat_items.take(np.array([row])), cache=False)[0] for row in range(len(chat_items))
    ]
    np.testing.assert_allclose(unbatched, batched, atol=1e-4)
    np.testing.assert_allclose(encode_items(directory, chat_items.take(order), cache=False), batched[order], atol=1e-4)
    np.testing.assert_allclose(encode_items(directory, chat_items, cache=False, batch_tokens=1), batched, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_features_do_not_depend_on_padding(tiny_model, chat_items, encode_items, monkeypatch, family):
    unpadded = encode_items(tiny_model(family, labels=1), chat_items, cache=False)
    monkeypatch.setattr(
        "popl.features.text._models._base.generate_batches",
        lambda lengths, *_: [sorted(range(len(lengths)), key=lambda row: -lengths[row])],
    )
    np.testing.assert_allclose(encode_items(tiny_model(family, labels=1), chat_items, cache=False), unpadded, atol=1e-4)


def test_a_shared_prompt_is_processed_once(tiny_model):
    items = Items(texts=pl.Series(["aa", "bb", "cc", "aa"]), prompts=pl.Series(["p" * 100] * 4))
    encoder, token_counts = TextEncoder(tiny_model()).prepare(items), []
    embeddings = get_cached_model(encoder._job.checkpoint).module.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, token_ids: token_counts.append(token_ids[0].numel())):
        encoder.encode(items.texts, items.prompts)
    assert sum(token_counts) == 1 + 100 + 3 * 2


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=8))
@settings(derandomize=True, database=None, deadline=None)
def test_a_tree_token_attends_only_to_its_sequence_prefix(sequences):
    trees = list(build_prefix_trees(sequences, [0] * len(sequences), max_shared_length=5))
    assert sorted(member for tree in trees for member in tree.members) == list(range(len(sequences)))
    for tree in trees:
        attention_mask = tree.visible(len(tree.tokens) + 2)[:, : len(tree.tokens)]
        for member, path in zip(tree.members, tree.paths, strict=True):
            for depth, index in enumerate(path, 1):
                assert np.array(tree.tokens)[attention_mask[index]].tolist() == sequences[member][:depth]
                assert np.array(tree.positions)[attention_mask[index]].tolist() == list(range(depth))


@pytest.mark.parametrize(("family", "labels"), [("llama", 1), ("gpt2", 2), ("bert", 1), ("roberta", 2)])
def test_the_head_reproduces_the_reward_models_logits(tiny_model, family, labels):
    directory = tiny_model(family, labels=labels)
    items = Items(texts=pl.Series(["Yes.", "No."]), prompts=pl.Series(["Tea? "] * 2))
    encoder = TextEncoder(directory).prepare(items)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(directory),
        AutoModelForSequenceClassification.from_pretrained(directory),
    )
    parts = [("Tea? ", text) if "bert" in family else ("Tea? " + text,) for text in items.texts]
    logits = np.array([model(**tokenizer(*part, return_tensors="pt")).logits[0].tolist() for part in parts])
    expected = logits[:, 0] if labels == 1 else logits[:, 1] - logits[:, 0]
    scores = encoder.encode(items.texts, items.prompts)[:] @ encoder.head
    assert scores[0] - scores[1] == pytest.approx(expected[0] - expected[1], abs=1e-4)


def test_a_language_model_has_no_head(tiny_model, chat_items):
    assert TextEncoder(tiny_model()).prepare(chat_items).head is None


def test_a_fit_starts_from_the_trained_head(tiny_model):
    rng, directory = np.random.default_rng(0), tiny_model(labels=1)
    texts = pl.Series(["".join(rng.choice(list("abcdefgh "), 12)) for _ in range(120)])
    encoder = TextEncoder(directory).prepare(Items(texts=texts))
    head_rewards = encoder.encode(texts)[:] @ encoder.head
    order = np.argsort(head_rewards[:12]).tolist()
    pairs = pl.DataFrame({"chosen": texts[order[6:]], "rejected": texts[order[:6]]})
    crowd = popl.fit(popl.read_preferences(pairs), encoder=str(directory))
    assert np.corrcoef(crowd.score(texts[12:].to_list()), head_rewards[12:])[0, 1] > 0.9


def test_the_bos_token_is_not_duplicated(tiny_model, encode_items):
    plain, with_bos = encode_items(tiny_model(), Items(texts=pl.Series(["Hello", "<s>Hello"])))
    np.testing.assert_allclose(plain, with_bos, atol=1e-5)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_truncation_keeps_the_answer_and_the_end_of_the_prompt(tiny_model, family):
    padding = "so " * 200
    prompts = pl.Series(
        [f"A {padding}tea?", f"B {padding}tea?", f"A {padding}tea?", f"A {padding}gin?", "tea?", "tea?"]
    )
    items = Items(texts=pl.Series(["yes", "yes", "not", "yes", f"{padding}yes", f"{padding}not"]), prompts=prompts)
    encoder = TextEncoder(tiny_model(family, labels=1), max_length=32).prepare(items)
    fingerprints = encoder.compute_fingerprints(items.texts, items.prompts)
    assert fingerprints[0] == fingerprints[1]
    assert len(set(fingerprints[1:])) == 5


def test_pairs_that_truncation_makes_identical_are_counted(tiny_model, caplog):
    padding = "so " * 50
    pairs = {
        "chosen": [f"A{padding}", "yes", "sure"],
        "rejected": [f"B{padding}", "no", "never"],
        "prompt": ["Tea?"] * 3,
    }
    popl.fit(
        popl.read_preferences(pl.DataFrame(pairs)), "bradley-terry", encoder=TextEncoder(tiny_model(), max_length=32)
    )
    assert "Left out 1 comparison" in caplog.text


@pytest.mark.parametrize("chat", [True, False])
def test_a_string_is_one_user_message_to_a_model_fitted_on_conversations(tiny_model, chat_items, chat):
    encoder = TextEncoder(tiny_model(chat=chat)).prepare(chat_items)
    as_string = encoder.encode(chat_items.texts[-1:], pl.Series(["Hi"]))[:]
    np.testing.assert_allclose(as_string, encoder.encode(chat_items.texts, chat_items.prompts)[-1:], atol=1e-5)
    assert not np.allclose(as_string, encoder.encode(chat_items.texts[-1:], pl.Series(["Go"]))[:], atol=1e-3)


def test_missing_prompts_log_a_warning(tiny_model, chat_items, caplog):
    assert TextEncoder(tiny_model()).prepare(chat_items).encode(chat_items.texts, None).shape == (len(chat_items), 32)
    assert "none were given" in caplog.text


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_model, encode_items):
    items = Items(texts=pl.Series([f"{letter} text" for letter in "abcdefgh"]))
    expected, encoder = encode_items(tiny_model(), items, cache=False), TextEncoder(tiny_model()).prepare(items)

    def raise_out_of_memory(_, token_ids):
        if token_ids[0].numel() > 20:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    with (
        get_cached_model(encoder._job.checkpoint)
        .module.get_input_embeddings()
        .register_forward_pre_hook(raise_out_of_memory)
    ):
        np.testing.assert_allclose(encoder.encode(items.texts)[:], expected, atol=1e-5)
        with pytest.raises(popl.InputError, match=r"out of memory.*41 tokens.*remain cached"):
            encoder.encode(pl.Series(["x" * 40]))
