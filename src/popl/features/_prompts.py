"""Converting prompts, which are strings or conversations, to strings."""

from typing import Literal

import polars as pl

PromptStyle = Literal["none", "text", "chat"]

_IS_SYSTEM_MESSAGE = pl.element().struct.field("role").is_in(["system", "developer"])


def detect_prompt_style(prompts: pl.Series | None) -> PromptStyle:
    if prompts is None:
        return "none"
    if prompts.dtype == pl.String:
        return "text" if (prompts != "").any() else "none"
    return "chat"


def convert_prompts_to_json(prompts: pl.Series) -> pl.Series:
    """Return each prompt as a JSON list of messages. A string is one user message."""
    column = pl.first()
    if prompts.dtype == pl.String:
        messages_json: pl.Expr = pl.when(column != "").then(
            pl.struct(role=pl.lit("user"), content=column).struct.json_encode()
        )
    else:
        messages_json = column.list.eval(pl.element().struct.json_encode()).list.join(",")
    return prompts.to_frame().select(pl.lit("[") + messages_json.fill_null("") + pl.lit("]")).to_series()


def has_varying_system_messages(prompts: pl.Series | None) -> bool:
    if prompts is None or prompts.dtype == pl.String:
        return False
    messages = flatten_prompts(prompts.list.filter(_IS_SYSTEM_MESSAGE))
    return messages.filter(messages != "").n_unique() > 1


def drop_system_messages(prompts: pl.Series) -> pl.Series:
    """Remove system messages from each conversation that has other messages."""
    if prompts.dtype == pl.String:
        return prompts
    other_messages = prompts.list.filter(~_IS_SYSTEM_MESSAGE)
    return other_messages.zip_with(other_messages.list.len() > 0, prompts)


def flatten_prompts(prompts: pl.Series) -> pl.Series:
    """Join each conversation's messages with newlines. A null prompt becomes the empty string."""
    if prompts.dtype != pl.String:
        prompts = prompts.list.eval(pl.element().struct.field("content")).list.join("\n")
    return prompts.fill_null("")
