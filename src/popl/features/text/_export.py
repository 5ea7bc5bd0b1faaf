"""Exporting an encoder with a new last layer as a plain transformers model.

Its tokenizer must produce popl's tokens inside TRL too, which calls it with `add_special_tokens=False`.
"""

import json
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from popl.features.text._models import load_model
from popl.features.text._models._decoder import Decoder
from popl.features.text._models._transformer import Transformer
from popl.features.text._settings import Job, Settings
from popl.language_models.torch_utils import silence_transformers
from popl.support import InputError

_log = logging.getLogger(__name__)

_PROBE_TEXTS = (
    "Is it far? No.",
    " Two  spaces,\n\nand a caf\u00e9 \U0001fad0 ",
    "\n1. <b>x</b>\n\tif x:\n" + "".join(" " * length + "return" for length in range(1, 40, 3)),
    "a",
)
_PROMPT_EXPRESSION = "(messages[:-1] | map(attribute='content') | join('\\n'))"
_REPLY_EXPRESSION = "messages[-1]['content']"


def save_with_head(job: Job, directory: Path, weights: np.ndarray) -> None:
    # In float32: a fitted head has large weights that cancel, which bfloat16 would round away.
    model = load_model(replace(job.checkpoint, precision="float32", device="cpu"))
    if not isinstance(model, Transformer) or model.last_layer_name is None:
        raise InputError(
            f"transformers has no sequence classifier for {model.name}. Use popl.integrations.reward_function instead."
        )
    module, tokenizer = model.module, model.tokenizer
    layer = module.get_submodule(model.last_layer_name)
    layer.weight = torch.nn.Parameter(torch.tensor(weights[None], dtype=torch.float32))
    if layer.bias is not None:
        layer.bias = torch.nn.Parameter(torch.zeros(1))
    module.config.id2label, module.config.label2id, module.config.problem_type = {0: "reward"}, {"reward": 0}, None
    tokenizer.model_max_length = job.settings.max_length
    if isinstance(model, Decoder):
        module.config.get_text_config().pad_token_id = tokenizer.pad_token_id = model.pad_token_id
    with silence_transformers():
        module.save_pretrained(directory)
        _save_tokenizer(model, job.settings, directory)


def _save_tokenizer(model: Transformer, settings: Settings, directory: Path) -> None:
    """Write the tokenizer beside the model's configuration, and warn of data on which TRL's tokens will differ."""
    if settings.kind == "classifier":
        data_formats = _save_classifier_tokenizer(model, settings, directory)
    elif settings.prompts == "chat":
        model.tokenizer.save_pretrained(directory)
        data_formats = ["conversational"]
    else:
        data_formats = _save_decoder_tokenizer(model.tokenizer, settings, directory)
    if unsupported := [name for name in ("plain", "conversational") if name not in data_formats]:
        _log.warning(
            f"On {' or '.join(unsupported)} data, TRL's trainers cannot give this reward model the input that it was "
            "fitted on, so its scores would differ. There, pass popl.integrations.reward_function(model) instead."
        )


def _save_decoder_tokenizer(tokenizer: Any, settings: Settings, directory: Path) -> list[str]:
    """Save the tokenizer of a plain-text decoder. Return the data formats on which TRL produces popl's tokens."""
    has_prompts = settings.prompts == "text"
    expressions = [_PROMPT_EXPRESSION, _REPLY_EXPRESSION] if has_prompts else [_REPLY_EXPRESSION]
    prefix, suffix = _find_affixes(tokenizer, "a")
    if (prefix or suffix) and tokenizer.is_fast:
        existing_paths = set(directory.iterdir())
        converted = _move_affixes_to_normalizer(tokenizer, prefix, suffix)
        # The normalizer adds nothing to an empty text.
        converted.chat_template = _format_template([f"{' ~ '.join(expressions)} or {json.dumps(prefix + suffix)}"])
        converted.save_pretrained(directory)
        # transformers rebuilds some models' tokenizers on loading, so the saved files are what must be checked.
        loaded = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
        texts = [*_PROBE_TEXTS, *(f"One{token}two {token} three" for token in tokenizer.all_special_tokens[:8])]
        if all(
            loaded(texts, add_special_tokens=flag).input_ids == tokenizer(texts).input_ids for flag in (True, False)
        ):
            return ["conversational", *["plain"] * has_prompts]
        for path in set(directory.iterdir()) - existing_paths:
            path.unlink()
    tokenizer.chat_template = _format_template([json.dumps(prefix), *expressions, json.dumps(suffix)])
    tokenizer.save_pretrained(directory)
    formats = ["plain"] * (has_prompts and not (prefix or suffix))
    is_exact = all(
        _tokenize_chat(tokenizer, "Hi. ", text) == tokenizer("Hi. " * has_prompts + text).input_ids
        for text in _PROBE_TEXTS
    )
    return formats + ["conversational"] * is_exact


def _save_classifier_tokenizer(model: Transformer, settings: Settings, directory: Path) -> list[str]:
    """TRL concatenates a plain prompt and reply, so only a chat template can put a separator between them."""
    tokenizer, prompts = model.tokenizer, [] if settings.prompts == "none" else ["Hi."]
    prefix, *separators, suffix = map(json.dumps, _find_affixes(tokenizer, *["a"] * (len(prompts) + 1)))
    prompt_expressions = []
    if prompts:  # if either text is empty, the other is not part of a pair
        prompt_expressions = [_PROMPT_EXPRESSION, f"{separators[0]} if {_PROMPT_EXPRESSION} and {_REPLY_EXPRESSION}"]
    tokenizer.chat_template = _format_template([prefix, *prompt_expressions, _REPLY_EXPRESSION, suffix])
    encodings = [tokenizer(*prompts, text) for text in _PROBE_TEXTS]
    # A template cannot set token type ids, which BERT uses to mark the second text.
    uses_types = getattr(model.config, "type_vocab_size", 0) > 1 and any(encodings[0].get("token_type_ids", ()))
    is_exact = not uses_types and all(
        _tokenize_chat(tokenizer, "Hi.", text) == encoding.input_ids
        for text, encoding in zip(_PROBE_TEXTS, encodings, strict=True)
    )
    if not is_exact:
        tokenizer.chat_template = None  # TRL then raises an error instead of training on other scores
    tokenizer.save_pretrained(directory)
    return ["conversational"] * is_exact


def _find_affixes(tokenizer: Any, *texts: str) -> list[str]:
    """Return the special tokens that `tokenizer` adds before, between and after `texts`, as one string each."""
    encoding = tokenizer(*texts, return_special_tokens_mask=True)
    affixes, follows_text = [""], False
    for token_id, is_special in zip(encoding.input_ids, encoding.special_tokens_mask, strict=True):
        if is_special:
            affixes[-1] += tokenizer.convert_ids_to_tokens(token_id)
        elif not follows_text:
            affixes.append("")
        follows_text = not is_special
    return affixes + [""] * (len(texts) + 1 - len(affixes))


def _move_affixes_to_normalizer(tokenizer: Any, prefix: str, suffix: str) -> PreTrainedTokenizerFast:
    """Return a copy whose normalizer adds the special tokens: `add_special_tokens=False` skips only post-processors.

    Added tokens become `normalized`, so that the normalizer sees the whole text and not each piece between them. It
    then also runs on the tokens themselves, so it must not change a text that is exactly one of them.
    """
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    tokens = "|".join(re.escape(token["content"]) for token in state["added_tokens"])
    start, end = re.escape(prefix), re.escape(suffix)
    steps = [state["normalizer"]] if state["normalizer"] else []
    if suffix:
        steps.append({"type": "Replace", "pattern": {"Regex": r"\z"}, "content": suffix})
        steps.append({"type": "Replace", "pattern": {"Regex": rf"\A(?:{tokens})\K{end}\z"}, "content": ""})
    if prefix:
        steps.append({"type": "Prepend", "prepend": prefix})
        steps.append({"type": "Replace", "pattern": {"Regex": rf"\A{start}(?={start}|(?:{tokens})\z)"}, "content": ""})
    state |= {"normalizer": {"type": "Sequence", "normalizers": steps}, "post_processor": None}
    state["added_tokens"] = [token | {"normalized": True} for token in state["added_tokens"]]
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(state)),
        **{name: getattr(tokenizer, name) for name in ("model_max_length", "truncation_side", "padding_side")},
        **tokenizer.special_tokens_map,
    )


def _format_template(expressions: list[str]) -> str:
    return "".join(f"{{{{ {expression} }}}}" for expression in expressions)


def _tokenize_chat(tokenizer: Any, prompt: str, reply: str) -> list[int]:
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    return tokenizer.apply_chat_template(messages, return_dict=False)
