"""Tiny models of real architectures, with random weights and a byte tokenizer whose padding token is its EOS."""

from functools import cache

import polars as pl
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from popl.features.text import TextEncoder, _inference
from popl.preferences import CONVERSATION, Items

CHAT_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{{ eos_token }}{% endfor %}"
)
CONFIG_FIELDS = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 1,
}


def create_byte_tokenizer(has_chat_template):
    vocabulary = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(vocabulary)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $A </s> $B", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="</s>", model_max_length=250
    )
    tokenizer.chat_template = CHAT_TEMPLATE if has_chat_template else None
    return tokenizer


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("POPL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A function that returns a model's directory. With `labels`, the model is a sequence classifier."""

    @cache
    def create_model(family="llama", *, labels=None, chat=True, **overrides):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **CONFIG_FIELDS | overrides, num_labels=labels or 2)
        model_class = transformers.AutoModelForSequenceClassification if labels else transformers.AutoModelForCausalLM
        path = tmp_path_factory.mktemp(family)
        model_class.from_config(config).save_pretrained(path)
        create_byte_tokenizer(chat).save_pretrained(path)
        return path

    return create_model


@pytest.fixture
def chat_items():
    """Answers to three conversations, including a duplicate, a prefix of another answer and an empty string."""
    turns = [("user", "Name a fruit."), ("assistant", "A pear."), ("user", "And one more?")]
    conversation = [{"role": role, "content": content} for role, content in turns]
    rows = [
        (conversation, text) for text in ["A plum.", "A plum. Or a fig.", "No.", "", "A plum.", "A peach, perhaps?"]
    ]
    rows += [
        (conversation[:1], "A quince."),
        (conversation[:1], "Une mûre 🫐"),
        ([{"role": "user", "content": "Hi"}], "Hello!"),
    ]
    prompts, texts = zip(*rows, strict=True)
    return Items(texts=pl.Series(texts), prompts=pl.Series(prompts, dtype=CONVERSATION))


@pytest.fixture
def encode_items():
    def encode(name, items, **options):
        return TextEncoder(name, **options).prepare(items).encode(items.texts, items.prompts)[:]

    return encode


@pytest.fixture
def encoded_texts(monkeypatch):
    """A list that records each text that is passed to a model."""
    texts, encode = [], _inference.encode_chunks

    def record_and_encode(job, chunks, ray_address):
        for chunk in chunks:
            texts.extend(chunk["text"])
            yield from encode(job, [chunk], ray_address)

    monkeypatch.setattr(_inference, "encode_chunks", record_and_encode)
    return texts
