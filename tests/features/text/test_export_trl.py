"""An exported reward, loaded and called by TRL's GRPOTrainer. The test tokenizer adds a start token."""

import shutil

import numpy as np
import pytest
from datasets import Dataset
from tokenizers import processors
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

import popl
from popl.integrations import export, reward_function

PROMPTS = ["Coffee? ", "<s>Coffee? ", "Is it</s> late? ", "Well? "]
REPLIES = ["Maybe so.", "No", "Yes, and gladly too!", ""]


def create_conversation(question):
    turns = [("user", "Hi"), ("assistant", "Hello"), ("user", question)]
    return [{"role": role, "content": content} for role, content in turns]


def fit_crowd(encoder, prompt_style):
    format_prompt = {"text": str, "chat": create_conversation, "none": lambda question: ""}[prompt_style]
    rows = [
        {"prompt": format_prompt(question), "chosen": chosen, "rejected": rejected}
        for question in ["Tea? ", "Is it far to the coast? ", "Ready? "]
        for chosen in ["Yes, please.", "Gladly!", "Of course it is."]
        for rejected in ["No.", "Go away", "Never, and stop asking."]
    ]
    return popl.fit(popl.read_preferences(rows), "bradley-terry", encoder=str(encoder))


def compute_trl_rewards(policy, crowd, directory, data_format):
    """Return TRL's rewards from the exported model, and from popl's function."""
    export(crowd, directory / "reward")
    prompts, completions = PROMPTS, REPLIES
    if data_format == "conversational":
        prompts = list(map(create_conversation, PROMPTS))
        completions = [[{"role": "assistant", "content": reply}] for reply in REPLIES]
    dataset = Dataset.from_dict({"prompt": prompts})
    trainer = GRPOTrainer(
        str(policy),
        [str(directory / "reward"), reward_function(crowd)],
        GRPOConfig(directory / "run", report_to="none", use_cpu=True, bf16=False),
        dataset,
    )
    return trainer._calculate_rewards(list(dataset), prompts, completions, [[0]] * len(prompts)).numpy().T


@pytest.mark.parametrize(
    ("family", "options", "prompt_style", "data_format"),
    [
        ("llama", {}, "text", "plain"),
        ("gpt2", {"labels": 1}, "text", "plain"),
        ("llama", {}, "text", "conversational"),
        ("llama", {}, "chat", "conversational"),
        ("llama", {"chat": False}, "chat", "conversational"),
        ("llama", {}, "none", "conversational"),
        ("bert", {"labels": 1, "type_vocab_size": 1}, "text", "conversational"),
    ],
)
def test_trl_computes_the_same_rewards(tiny_model, tmp_path, caplog, family, options, prompt_style, data_format):
    crowd = fit_crowd(tiny_model(family, **options), prompt_style)
    actual, expected = compute_trl_rewards(tiny_model(), crowd, tmp_path, data_format)
    assert np.ptp(expected) > 0.1
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    supports_plain = family != "bert" and prompt_style == "text"
    assert ("On plain data, TRL's trainers cannot" in caplog.text) != supports_plain
    assert "conversational data" not in caplog.text


def test_an_end_token_is_also_preserved(tiny_model, tmp_path):
    encoder = shutil.copytree(tiny_model(pad_token_id=258), tmp_path / "encoder")
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    tokenizer.add_special_tokens({"pad_token": "<pad>"})  # an end token that is also the padding is never pooled
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)]
    )
    tokenizer.save_pretrained(encoder)
    assert AutoTokenizer.from_pretrained(encoder)("<pad>").input_ids == [0, 258, 1]
    actual, expected = compute_trl_rewards(tiny_model(), fit_crowd(encoder, "text"), tmp_path, "plain")
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_a_tokenizer_that_cannot_be_converted_is_kept_with_a_warning(tiny_model, tmp_path, caplog):
    encoder = tiny_model("qwen2")  # transformers replaces this family's normalizer on loading
    export(fit_crowd(encoder, "text"), tmp_path / "reward")
    original, exported = map(AutoTokenizer.from_pretrained, (encoder, tmp_path / "reward"))
    assert exported(PROMPTS).input_ids == original(PROMPTS).input_ids
    assert "On plain data" in caplog.text


def test_token_type_ids_make_both_data_formats_unsupported(tiny_model, tmp_path, caplog):
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    encoder = shutil.copytree(tiny_model("bert", labels=1, chat=False, vocab_size=len(tokenizer)), tmp_path / "encoder")
    tokenizer.save_pretrained(encoder)
    export(fit_crowd(encoder, "text"), tmp_path / "reward")
    assert AutoTokenizer.from_pretrained(tmp_path / "reward").chat_template is None
    assert "On plain or conversational data" in caplog.text
