"""Language models behind one small interface: local ones, and those on an OpenAI-compatible server."""

from collections.abc import Mapping
from typing import Any

from popl.language_models._interface import (
    LanguageModel,
    LocalCheckpoint,
    Passage,
    Prompt,
    Question,
    Reader,
    Replies,
    Reply,
)
from popl.language_models._judging import Judge, Query
from popl.language_models._truncation import format_exchange
from popl.support import require_extra

__all__ = [
    "DEFAULT_JUDGE",
    "DEFAULT_WRITER",
    "Judge",
    "LanguageModel",
    "LocalCheckpoint",
    "Passage",
    "Prompt",
    "Query",
    "Question",
    "Reader",
    "Replies",
    "Reply",
    "format_exchange",
    "local_model",
    "server_model",
]

DEFAULT_WRITER = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_JUDGE = "google/flan-t5-base"


def local_model(
    name: str, *, revision: str | None = None, exact: bool = False, trust_remote_code: bool = False
) -> LanguageModel:
    """A language model that runs in this process. It is loaded on first use.

    Args:
        name: A Hugging Face model or a directory.
        revision: A branch, tag or commit. The default is the downloaded copy, or else main.
        exact: Run in float32, even where bfloat16 is faster.
        trust_remote_code: Allow code from the model's repository, and weights that are not safetensors.

    Returns:
        A writer or judge for `explore`, or a judge for a `Rubric`.
    """
    require_extra("text", "A local language model")
    from popl.language_models._local import LocalModel

    return LocalModel(name, revision=revision, exact=exact, trust_remote_code=trust_remote_code)


def server_model(
    name: str | None,
    url: str,
    *,
    key_variable: str | None = None,
    concurrency: int = 8,
    timeout: float = 120,
    fields: Mapping[str, Any] | None = None,
) -> LanguageModel:
    """A language model on an OpenAI-compatible server.

    Args:
        name: The model's name, or None if the server has only one model.
        url: Such as "http://127.0.0.1:8000/v1", or "openai".
        key_variable: The environment variable that holds the key. OPENAI_API_KEY goes to OpenAI alone.
        concurrency: The maximum number of concurrent requests.
        timeout: Seconds to wait for a reply.
        fields: Extra fields for the body of every request, which override the fields that popl sets.

    Returns:
        A writer or judge for `explore`, or a judge for a `Rubric`.
    """
    require_extra("text", "A language model on a server")
    from popl.language_models._server import ServerModel

    return ServerModel(
        name, url, key_variable=key_variable, concurrency=concurrency, timeout=timeout, fields=fields or {}
    )
