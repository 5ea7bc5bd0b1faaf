"""Parse the conversation formats of chat data sets into (role, content) pairs."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._items import CONVERSATION
from popl.preferences.io.cells import normalize_name, quote

Messages = tuple[tuple[str, str], ...]
Content = str | Messages

ASSISTANT = "assistant"
TRANSCRIPT_PATTERN = r"\s*Human:"
SERIALIZED_PATTERN = (
    r"""(?:\{\s*["']messages["']\s*:\s*)?\[?\s*\{\s*(?:["'](?:content|value)["'](?s:.*))?"""
    r"""["'](?:role|from)["']\s*:\s*["'](?:user|assistant|system|developer|human|gpt)["']"""
)
_TURN = re.compile(r"(?:^\s*|\n\n)(Human|Assistant): ?")
_ROLES = {"human": "user", "gpt": ASSISTANT, "bot": ASSISTANT, "model": ASSISTANT}


class ContentError(ValueError):
    """A cell is neither a text nor a conversation. The caller prefixes the message with the column's name."""


def parse_content(cell: Any) -> Content:
    if isinstance(cell, str):
        if re.match(SERIALIZED_PATTERN, cell):
            try:
                messages = deserialize_cell(cell)
            except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
                raise ContentError("is a list of messages, but not valid JSON or Python. Use JSON Lines.") from None
            return parse_content(messages)
        history, separator, reply = (cell := replace_surrogates(cell)).rpartition("\n\nAssistant:")
        is_transcript = separator and re.match(TRANSCRIPT_PATTERN, cell)
        return (*_parse_transcript(history), (ASSISTANT, reply.strip())) if is_transcript else cell
    if isinstance(cell, Mapping):
        return parse_content(cell["messages"]) if cell.get("messages") is not None else (_parse_message(cell),)
    if isinstance(cell, list | tuple | np.ndarray):
        return tuple(map(_parse_message, cell))
    if cell is None or cell != cell:
        raise ContentError("is empty. Fill it in, or delete the row.")
    return str(cell)


def parse_literal(cell: Any) -> Content:
    """Like `parse_content`, but a string is never parsed as a conversation."""
    return cell if isinstance(cell, str) else parse_content(cell)


def parse_prompt(cell: Any) -> Content:
    """Like `parse_content`, without the final empty "Assistant:" turn of a transcript."""
    is_transcript = isinstance(cell, str) and re.match(TRANSCRIPT_PATTERN, cell)
    prompt = _parse_transcript(cell) if is_transcript else parse_content(cell)
    return prompt[:-1] if prompt[-1:] == ((ASSISTANT, ""),) else prompt


def to_messages(prompt: Content | list[Any]) -> Messages:
    if isinstance(prompt, str):
        return (("user", prompt),) * bool(prompt)
    return prompt if isinstance(prompt, tuple) else tuple(map(_parse_message, prompt))


def split_final_reply(prompt: Content, answer: Content) -> tuple[Content, str]:
    """Return the context of the final reply, and that reply. `answer` may repeat or continue `prompt`."""
    if isinstance(answer, str):
        return prompt, answer if isinstance(prompt, str) else answer.strip()
    if not answer or answer[-1][0] != ASSISTANT:
        raise ContentError("does not end with a message from the assistant. Add the reply, or delete the row.")
    prefix, history = to_messages(prompt), answer[:-1]
    if history[: len(prefix)] == prefix or (history and prefix[: len(history)] == history):
        return history, answer[-1][1]
    if history and history[0][0] in ("user", "system") and (isinstance(prompt, str) or prefix[-1][0] != ASSISTANT):
        # The answer is a complete conversation, which already contains the question.
        prefix = tuple(message for message in prefix if message[0] == "system" != history[0][0])
    return prefix + history, answer[-1][1]


def build_prompt_series(prompts: Sequence[Content]) -> pl.Series | None:
    """Return a String series if all prompts are strings, else a CONVERSATION series, or None if all are empty."""
    if not any(prompts):
        return None
    if all(isinstance(prompt, str) for prompt in prompts):
        return pl.Series(prompts, dtype=pl.String)
    conversations = [to_messages(prompt) for prompt in prompts]
    lengths = np.fromiter(map(len, conversations), np.int64, len(conversations))
    # Grouping flat columns is much faster than constructing a Series from lists of dicts.
    roles, contents = ([message[part] for messages in conversations for message in messages] for part in (0, 1))
    flat = pl.DataFrame({"index": np.repeat(np.arange(len(lengths)), lengths), "role": roles, "content": contents})
    grouped = flat.group_by("index", maintain_order=True).agg(messages=pl.struct("role", "content"))["messages"]
    padded = pl.concat([grouped, pl.Series([[]], dtype=CONVERSATION)])
    return padded.gather(np.where(lengths > 0, np.cumsum(lengths > 0) - 1, len(grouped))).alias("")


def _parse_transcript(text: str) -> Messages:
    parts = _TURN.split(text)[1:]
    turns = zip(parts[::2], parts[1::2], strict=True)
    return tuple((_ROLES.get(role.lower(), ASSISTANT), content.strip()) for role, content in turns)


def deserialize_cell(text: str) -> Any:
    """Parse a value that was stored in a CSV cell as JSON or as a Python literal."""
    try:
        return json.loads(text)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)


def replace_surrogates(text: str) -> str:
    """Replace unpaired surrogates, which a truncated emoji leaves and polars cannot store, with "?"."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _parse_message(message: Any) -> tuple[str, str]:
    if not isinstance(message, Mapping) or not isinstance(role := message.get("role") or message.get("from"), str):
        raise ContentError(f'has {quote(message)}, which is not a message. Write {{"role": ..., "content": ...}}.')
    content, calls = message.get("content", message.get("value")), message.get("tool_calls")
    if calls is not None and len(calls := list(calls) if isinstance(calls, list | np.ndarray) else [calls]):
        content = (_flatten_content(content or "") + "\n" + json.dumps(calls, default=str)).lstrip()
    if content is None:
        raise ContentError(f"has a message from the {quote(role)} with no content. Fill it in, or delete the row.")
    role = normalize_name(role)
    return _ROLES.get(role, role), replace_surrogates(_flatten_content(content))


def _flatten_content(content: Any) -> str:
    if isinstance(content, Mapping):
        return f"[{content.get('type', 'attachment')}]" if content.get("text") is None else str(content["text"])
    return "\n".join(map(_flatten_content, content)) if isinstance(content, list | tuple | np.ndarray) else str(content)
