"""An exported reward, loaded by transformers, against the scores of its population."""

from itertools import product

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from typer.testing import CliRunner

import popl
from popl.cli import app
from popl.integrations import export

QUESTIONS = ["Tea? ", "Is it far to the coast? ", "Ready? "]
CHOSEN_TEXTS, REJECTED_TEXTS = (
    ["Yes, please.", "Gladly!", "Of course it is."],
    ["No.", "Go away", "Never, and stop asking."],
)
TEXTS, PROMPTS = ["Maybe so.", "No", "Yes, and gladly too!"], ["Coffee? ", "Coffee? ", "Is it late? "]


def create_conversation(question):
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", question)]
    return [{"role": role, "content": content} for role, content in turns]


def create_reply(text):
    return [{"role": "assistant", "content": text}]


def create_preferences(is_chat):
    format_prompt, format_reply = (create_conversation, create_reply) if is_chat else (str, str)
    rows = [
        {"prompt": format_prompt(question), "chosen": format_reply(chosen), "rejected": format_reply(rejected)}
        for question, chosen, rejected in product(QUESTIONS, CHOSEN_TEXTS, REJECTED_TEXTS)
    ]
    return popl.read_preferences(pl.DataFrame(rows))


@torch.inference_mode()
def compute_logits(directory, is_chat, *, is_pair=False):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(directory),
        AutoModelForSequenceClassification.from_pretrained(directory),
    )
    options = {"padding": True, "return_tensors": "pt"}
    if is_chat:
        conversations = [
            create_conversation(prompt) + create_reply(text) for prompt, text in zip(PROMPTS, TEXTS, strict=True)
        ]
        batch = tokenizer.apply_chat_template(conversations, **options)
    elif is_pair:
        batch = tokenizer(PROMPTS, TEXTS, **options)
    else:
        batch = tokenizer([*map(str.__add__, PROMPTS, TEXTS, strict=True)], **options)
    return model(**batch).logits.squeeze(1).numpy()


@pytest.mark.parametrize(
    ("family", "overrides", "is_chat"),
    [
        ("llama", {}, True),
        ("llama", {"chat": False, "pad_token_id": None}, True),
        ("llama", {"labels": 1}, False),
        ("gpt2", {"labels": 2}, False),
        ("bert", {"labels": 2}, False),
    ],
)
def test_exported_logits_equal_the_scores(tiny_model, tmp_path, family, overrides, is_chat):
    prefs = create_preferences(is_chat)
    crowd = popl.fit(prefs, encoder=str(tiny_model(family, **overrides)), generations=20)
    camp = crowd.camps(count=2)[1]
    for name, model in {
        "crowd": crowd,
        "person": crowd.personalize(prefs.take(slice(5))),
        "camp": camp.population,
    }.items():
        export(camp if name == "camp" else model, tmp_path / name)
        scores = model.score(TEXTS, prompts=[create_conversation(prompt) for prompt in PROMPTS] if is_chat else PROMPTS)
        np.testing.assert_allclose(
            compute_logits(tmp_path / name, is_chat, is_pair=family == "bert"), scores, atol=1e-3
        )


def test_the_command_writes_a_directory_and_does_not_overwrite_it(tiny_model, tmp_path):
    popl.fit(create_preferences(False), "bradley-terry", encoder=str(tiny_model())).save(tmp_path / "crowd.popl")
    arguments = ["export", str(tmp_path / "crowd.popl"), "-o", str(tmp_path / "reward")]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    assert compute_logits(tmp_path / "reward", False).shape == (3,)
    assert "already exists" in str(CliRunner().invoke(app, arguments).exception)


@pytest.mark.parametrize(
    ("family", "method", "by"),
    [
        (None, "popl", "mean"),
        ("llama", "popl", "fair"),
        ("llama", "dpl-categorical", "mean"),
        ("mamba", "popl", "mean"),
    ],
)
def test_an_unexportable_model_raises_an_error_that_names_reward_function(tiny_model, tmp_path, family, method, by):
    options = {"generations": 4} if method == "popl" else {}
    model = popl.fit(create_preferences(False), method, encoder=family and str(tiny_model(family)), **options)
    with pytest.raises(popl.InputError, match="reward_function"):
        export(model, tmp_path / "reward", by)
    assert [path.name for path in tmp_path.iterdir()] == ["cache"]
