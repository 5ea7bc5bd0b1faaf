"""The settings that determine an encoder's features, and its runtime options."""

from dataclasses import dataclass
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from popl.features._prompts import PromptStyle, convert_prompts_to_json, drop_system_messages, flatten_prompts

PRECISIONS = ("auto", "float32", "bfloat16")


class Settings(BaseModel):
    """The field names are keys in model files. Those are shared, so no field grants a permission or is an address."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    version: Literal[1] = 1
    name: str = Field(min_length=1, max_length=4096)
    revision: str = Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")  # a hub commit, or the digest of a directory
    kind: Literal["sentence", "decoder", "classifier"]
    prompts: PromptStyle
    width: int = Field(ge=1, le=1 << 16)
    max_length: int = Field(ge=1, le=1 << 20)
    prefix: str = Field("", max_length=1000)  # prepended to each text of a sentence model
    tuned: bool = False  # if so, its directory is next to the model file, and `name` is the base model
    # A sentence model averages over its input, so a system message would dilute the question's embedding.
    skips_system_messages: bool = False

    def serialize(self) -> dict[str, Any]:
        """Omit the optional fields that are unset, so that the feature cache's keys do not change."""
        optional_names = "prefix", "tuned", "skips_system_messages"
        return self.model_dump(exclude={name for name in optional_names if not getattr(self, name)})

    def serialize_prompts(self, prompts: pl.Series) -> pl.Series:
        """Return plain text or, for a decoder that was fitted on conversations, their messages in JSON."""
        prompts = drop_system_messages(prompts) if self.skips_system_messages else prompts
        is_chat = self.kind == "decoder" and self.prompts == "chat"
        return convert_prompts_to_json(prompts) if is_chat else flatten_prompts(prompts)

    @property
    def tuned_directory_name(self) -> str:
        return f"encoder-{self.revision[:12]}"


@dataclass(frozen=True)
class Checkpoint:
    """One revision of a model, and the options for running it."""

    name: str
    revision: str
    trust_remote_code: bool = False
    precision: str = "auto"
    device: str | None = None


@dataclass(frozen=True)
class Job:
    """The inputs that a process needs to encode texts."""

    checkpoint: Checkpoint
    settings: Settings
    batch_tokens: int | None = None
