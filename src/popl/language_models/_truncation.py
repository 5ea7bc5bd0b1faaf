"""Formatting a prompt and its response for a judge, within the judge's context length."""

from collections.abc import Callable

from popl.language_models._interface import LanguageModel, LocalCheckpoint
from popl.support import InputError

_BYTES_PER_TOKEN = 3  # an estimate for models without a local tokenizer; English has about 4
_MAX_CHARACTERS_PER_TOKEN = 16  # bounds the length of the text that is tokenized
_FORMAT_TOKENS = 32  # for the labels, the separators and tokens that merge differently at a boundary
_MIN_PROMPT_FRACTION, _TEXT_HEAD_FRACTION = 0.25, 0.75


def format_exchange(model: LanguageModel, text: str, prompt: str, question: str, max_length: int) -> str:
    """Join `prompt` and `text`, truncated to `max_length` tokens or to what `model` takes beside `question`.

    The prompt loses its start, down to a quarter of the tokens. The text then loses its middle.
    """
    count_tokens: Callable[[str], int] = _estimate_token_count
    if isinstance(model, LocalCheckpoint):
        count_tokens = model.count_tokens
        max_length = min(max_length, model.get_max_question_tokens() - count_tokens(question) - _FORMAT_TOKENS)
        if max_length < 16:
            raise InputError(f"The question {question!r:.60} fills the context of {model.name}. Shorten it.")
    text, token_count = _truncate(text, max_length, _TEXT_HEAD_FRACTION, count_tokens)
    if not prompt:
        return text
    max_prompt_tokens = max(max_length - token_count, int(max_length * _MIN_PROMPT_FRACTION))
    prompt, prompt_token_count = _truncate(prompt, max_prompt_tokens, 0, count_tokens)
    if prompt_token_count + token_count > max_length:
        text, _ = _truncate(text, max_length - prompt_token_count, _TEXT_HEAD_FRACTION, count_tokens)
    return f"Prompt: {prompt}\n\nResponse: {text}"


def _estimate_token_count(text: str) -> int:
    return -(-len(text.encode()) // _BYTES_PER_TOKEN)


def _truncate(text: str, max_tokens: int, head_fraction: float, count_tokens: Callable[[str], int]) -> tuple[str, int]:
    """Return `text` within `max_tokens`, and its token count. `head_fraction` of what remains is from its start."""
    length = min(len(text), max_tokens * _MAX_CHARACTERS_PER_TOKEN)
    while length:
        head_length = int(length * head_fraction)
        truncated = text if length == len(text) else f"{text[:head_length]} ... {text[head_length - length :]}"
        if (token_count := count_tokens(truncated)) <= max_tokens:
            return truncated, token_count
        length = length * max_tokens // token_count
    return "", 0
