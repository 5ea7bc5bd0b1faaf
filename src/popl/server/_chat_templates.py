"""Recover messages and replies from text that a chat template has rendered."""

import re
import unicodedata
from itertools import batched

from popl.integrations import normalize_prompt
from popl.preferences import Content
from popl.support import InputError

_ROLE = r"(system|developer|user|assistant|model|tool|ipython)"
# Each pattern starts a message, and its group names the role.
_HEADERS = [
    re.compile(pattern)
    for pattern in (
        rf"<\|im_start\|> ?{_ROLE}(?:\n|<\|im_sep\|>)",  # ChatML: Qwen, SmolLM, OLMo 3, Phi-4
        rf"<\|start_header_id\|>{_ROLE}<\|end_header_id\|>",  # Llama 3
        rf"<\|header_start\|>{_ROLE}<\|header_end\|>",  # Llama 4
        rf"<\|start_of_role\|>{_ROLE}<\|end_of_role\|>",  # Granite
        rf"<(?:start_of_turn|\|turn)>{_ROLE}\n",  # Gemma
        rf"<\|start\|>{_ROLE}",  # gpt-oss
        r"<\|(SYSTEM|USER|CHATBOT)_TOKEN\|>",  # Command
        rf"<\|{_ROLE}\|>",  # Zephyr, Tulu, OLMo 2, Phi-3, GLM
        r"<\uff5c(System|User|Assistant)\uff5c>",  # DeepSeek
        r"\[(SYSTEM_PROMPT|/?INST)\]",  # Mistral, Llama 2
    )
]
_ROLE_ALIASES = {"system_prompt": "system", "inst": "user"} | dict.fromkeys(("model", "chatbot", "/inst"), "assistant")
_TOKEN = "|".join(
    (
        r"(?:<\|start\|>assistant)?<\|channel\|>\w{1,20}(?=<\|message\|>)",  # gpt-oss
        r"<\|[\w.-]{1,40}\|>",
        r"<\uff5c[\w\u2581]{1,40}\uff5c>",  # DeepSeek
        r"<(?:bos|eos|pad|unk|start_of_turn|end_of_turn|\|turn|turn\|)>",  # Gemma
        r"\[gMASK\]<sop>",  # GLM
        r"\[/SYSTEM_PROMPT\]|\[/?MODEL_SETTINGS\]|<</?SYS>>",  # Mistral, Llama 2
    )
)
_SPECIAL_TOKEN = re.compile(_TOKEN)
# Templates for reasoning models put this before an earlier reply.
_EMPTY_REASONING = re.compile(r"\A\s*+(?:<think>\s*+)?</think>")
# <s> and </s> are also HTML, so they are special only at the ends of a message.
_START_TOKENS = re.compile(rf"(?:\s*+(?:<s>|{_TOKEN}))*+")


def split_query(query: str, prompt: str | None) -> tuple[Content, str]:
    """The prompt and the reply in `query`, which is a rendered `prompt` and its continuation, decoded from tokens."""
    if prompt is None:
        if (messages := _split_messages(query)) and messages[-1][0] == "assistant":
            return tuple(messages[:-1]), messages[-1][1]
        prompt = ""
    reply, content = _remove_special_tokens(_remove_prompt(query, prompt)), _parse_rendered_prompt(prompt)
    return content, reply if isinstance(content, str) else reply.strip()


def _parse_rendered_prompt(text: str) -> Content:
    """The messages of a rendered prompt, without its generation prompt. Other text only loses its special tokens."""
    if not (messages := _split_messages(text)):
        return normalize_prompt(_remove_special_tokens(text).removeprefix("<s>"))
    return tuple(messages[:-1] if messages[-1][0] == "assistant" else messages)


def _remove_special_tokens(text: str) -> str:
    """Text after an end token is retained, so that a policy cannot hide it from the reward."""
    text = _SPECIAL_TOKEN.sub("", text)
    end = len(text.rstrip())
    while token := next((token for token in ("</s>", "<s>") if text.endswith(token, 0, end)), None):
        end -= len(token)
    return text if end == len(text.rstrip()) else text[:end]


def _split_messages(text: str) -> list[tuple[str, str]]:
    """Split at the headers of the template whose header comes first. Returns [] if there is none."""
    if not (first_matches := [match for header in _HEADERS if (match := header.search(text))]):
        return []
    preamble, *parts = min(first_matches, key=re.Match.start).re.split(text)
    messages = []
    # Some templates render the system message first, without a header.
    for role, part in batched(["system", preamble.removeprefix("<s>"), *parts], 2, strict=True):
        role = _ROLE_ALIASES.get(role.lower(), role.lower())
        if (content := _EMPTY_REASONING.sub("", _remove_special_tokens(part)).strip()) or role != "system":
            messages.append((role, content))
    return messages


def _remove_prompt(query: str, prompt: str) -> str:
    """Tolerates what a trainer and its tokenizer change: whitespace, Unicode form, start tokens and left truncation."""
    if query.startswith(prompt):
        return query[len(prompt) :]
    query = unicodedata.normalize("NFC", query).lstrip("\ufffd")  # truncation can divide a character's bytes
    compact_prompt = "".join(unicodedata.normalize("NFC", prompt).split())
    for candidate in query, _START_TOKENS.sub("", query, count=1):
        if (length := _measure_overlap(compact_prompt, "".join(candidate.split()))) is not None:
            return re.sub(rf"\A(?:\s*+\S){{{length}}}+", "", candidate)
    raise InputError("The query does not start with its prompt, or with the end of it, so the reply is unknown.")


def _measure_overlap(prompt: str, query: str, anchor_length: int = 16, max_match_count: int = 256) -> int | None:
    """The length of the longest suffix of `prompt` that is a prefix of `query`, if it covers `anchor_length`."""
    anchor, end = prompt[-anchor_length:], len(prompt)
    for _ in range(max_match_count):
        if (index := query.rfind(anchor, 0, end)) < 0:
            break
        if prompt.endswith(query[: (end := index + len(anchor))]):
            return end
        end -= 1
    return None
