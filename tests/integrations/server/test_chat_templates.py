"""Chat templates are those that TRL ships, rendered by transformers."""

from importlib.resources import files

import pytest
from transformers import AutoTokenizer

from popl.server._chat_templates import split_query

TURNS = ("user", "Name a fruit."), ("assistant", "A pear."), ("user", "And one more?")
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.mark.parametrize(
    ("family", "start_token", "end_token"),
    [
        ("qwen2_5", "", "<|im_end|>"),
        ("qwen3", "", "<|im_end|><|endoftext|>"),
        ("llama3", "<|begin_of_text|>", "<|eot_id|>"),
        ("gemma", "<bos>", "<end_of_turn>\n<eos>"),
        ("gemma4", "<bos>", "<turn|>"),
        ("glm5", "", "<|user|>"),
        ("gptoss", "", "<|return|>"),
        ("cohere", "", "<|END_OF_TURN_TOKEN|>"),
        ("mistral", "<s>", "</s>"),
        ("phi3", "<s>", "<|end|>"),
        ("deepseekv3", "<\uff5cbegin\u2581of\u2581sentence\uff5c>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
    ],
)
def test_messages_and_reply_are_recovered(tokenizer, family, start_token, end_token):
    template = (files("trl") / "chat_templates" / f"{family}.jinja").read_text("utf-8")
    options = {"add_generation_prompt": True, "enable_thinking": False, "bos_token": start_token}
    options["eos_token"] = end_token
    prompt = tokenizer.apply_chat_template(MESSAGES, chat_template=template, tokenize=False, **options)
    messages, reply = split_query(f"{prompt}A plum.{end_token}", prompt)
    assert (messages[-3:], reply) == (TURNS, "A plum.")
    assert [role for role, _ in messages[:-3]] == ["system"] * (family in ("qwen2_5", "gptoss"))


def test_a_prompt_truncated_at_any_token_is_removed(tokenizer):
    messages = [{"role": "user", "content": "Une m\u00fbre \U0001fad0 again, again, again?"}]
    prompt = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    prompt_ids, reply_ids = tokenizer([prompt, "A plum.<|im_end|>"]).input_ids
    for start in range(len(prompt_ids) - 5):
        assert split_query(tokenizer.decode(prompt_ids[start:] + reply_ids), prompt)[1] == "A plum."


@pytest.mark.parametrize(
    ("query", "prompt", "expected"),
    [
        ("Q: Tea?\nA: Yes.</s>", "Q: Tea?\nA:", ("Q: Tea?\nA:", " Yes.")),
        ("<s> Q: Tea?\nA: Yes.</s></s>", "Q: Tea ?\nA:", ("Q: Tea ?\nA:", " Yes.")),
        ("Caf\u00e9? Oui.", "Cafe\u0301?", ("Cafe\u0301?", " Oui.")),
        ("<s> [INST] Tea? [/INST] Yes.</s>", "<s>[INST] Tea? [/INST]", ((("user", "Tea?"),), "Yes.")),
        ("Tea? Not <s>this</s> one.", "Tea?", ("Tea?", " Not <s>this</s> one.")),
        ("Tea? Yes.<|im_end|> Hidden.", "Tea?", ("Tea?", " Yes. Hidden.")),
        ("Tea?<|channel|>final<|message|>Yes.<|return|>", "Tea?", ("Tea?", "Yes.")),
        ("Tea?Tea?", "Tea?", ("Tea?", "Tea?")),
        ("Tea?<|endoftext|>", "Tea?", ("Tea?", "")),
        ("<|user|>\nTea?</s>\n<|assistant|>\nYes.</s>", None, ((("user", "Tea?"),), "Yes.")),
        ("Yes.<|endoftext|>", None, ("", "Yes.")),
    ],
)
def test_split_query_returns_the_prompt_and_reply(query, prompt, expected):
    assert split_query(query, prompt) == expected
