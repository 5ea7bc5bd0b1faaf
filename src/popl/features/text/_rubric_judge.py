"""A rubric's judge: the settings that identify it in a model file, and the language model that they resolve to."""

import os
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from popl.language_models import DEFAULT_JUDGE, LanguageModel, LocalCheckpoint, local_model, server_model
from popl.language_models.hub import REVISION_PATTERN, resolve_revision
from popl.support import InputError, escape_controls, require_extra

_SERVER_VARIABLE, _KEY_VARIABLE = "POPL_JUDGE_SERVER", "POPL_JUDGE_KEY_VARIABLE"
_MODEL_ATTRIBUTES = "name", "is_local", "write", "weigh", "gives_log_probs"

# Rubrics with the same local judge share one copy of its weights.
_get_local_model = lru_cache(maxsize=1)(local_model)


class JudgeSettings(BaseModel):
    """Stored in model files, which get shared. No field is an address, a key or a permission."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    kind: Literal["local", "server", "custom"]
    name: str = Field(min_length=1, max_length=4096)
    revision: str | None = Field(None, pattern=REVISION_PATTERN)
    exact: bool = False
    by_ratings: bool = False

    @model_validator(mode="after")
    def _check_revision(self) -> Self:
        if (self.kind == "local") != (self.revision is not None):
            raise ValueError("A judge has a revision if and only if it is local.")
        return self


def parse_judge(judge: Any, server_model_name: str | None = None) -> LanguageModel | str | None:
    """Validate a user's `judge` option. A URL becomes a server model. Never pass a value from a model file."""
    if isinstance(judge, str) and judge.lower().startswith(("http://", "https://")):
        return server_model(server_model_name, judge)
    if isinstance(judge, str | os.PathLike) and os.fspath(judge):
        return os.path.expanduser(judge)
    if judge is not None and not all(hasattr(judge, attribute) for attribute in _MODEL_ATTRIBUTES):
        raise InputError(
            f"judge must be a model's name or directory, a server's URL or a LanguageModel, not {judge!r:.80}."
        )
    return judge


@dataclass(frozen=True)
class PinnedJudge:
    """`settings`, with the options that a model file cannot store. The model is created on first use."""

    settings: JudgeSettings
    user_model: LanguageModel | None = None
    trust_remote_code: bool = False

    @classmethod
    def from_option(cls, judge: LanguageModel | str | None, *, trust_remote_code: bool) -> PinnedJudge:
        """Resolve the result of `parse_judge`, without loading weights or sending a request to a judge."""
        if judge is None or isinstance(judge, str):
            require_extra("text", "A rubric")
            name, revision = resolve_revision(judge or DEFAULT_JUDGE, None)
            return cls(JudgeSettings(kind="local", name=name, revision=revision, exact=True), None, trust_remote_code)
        if isinstance(judge, LocalCheckpoint):
            name, revision = judge.resolve_revision()
            return cls(JudgeSettings(kind="local", name=name, revision=revision, exact=judge.exact), judge)
        return cls(JudgeSettings(kind="custom" if judge.is_local else "server", name=judge.name, revision=None), judge)

    @classmethod
    def from_settings(cls, settings: JudgeSettings, judge: Any, *, trust_remote_code: bool) -> PinnedJudge:
        """Restore a stored judge. The user's `judge` option may relocate it, but not replace it."""
        judge = parse_judge(judge, settings.name)
        if judge is None or (settings.kind == "local" and judge == settings.name):
            return cls(settings, None, trust_remote_code)
        if settings.kind == "local" or not isinstance(judge, str):
            candidate = cls.from_option(judge, trust_remote_code=trust_remote_code)
            actual = candidate.settings
            if (actual.kind, actual.revision or actual.name) == (settings.kind, settings.revision or settings.name):
                return replace(candidate, settings=settings.model_copy(update={"name": actual.name}))
        revision = f" at revision {settings.revision[:12]}" if settings.revision else ""
        raise InputError(
            f"This rubric was fitted with the {settings.kind} judge {escape_controls(settings.name)}{revision}, "
            f"and judge= is a different one ({judge if isinstance(judge, str) else judge.name}). "
            "Pass the original judge, or fit again."
        )

    @property
    def cache_identity(self) -> dict[str, Any]:
        """The values that determine the judge's answers. A server's weights are unknown, so its URL identifies them."""
        if self.settings.kind != "local":
            return self.settings.model_dump() | {"source": getattr(self.model, "cache_identity", None)}
        exact = getattr(self.user_model, "exact", self.settings.exact)
        return self.settings.model_dump(exclude={"name"}) | {"exact": exact}

    @cached_property
    def model(self) -> LanguageModel:
        settings = self.settings
        if self.user_model is not None:
            return self.user_model
        if settings.kind == "local":
            return _get_local_model(
                settings.name,
                revision=settings.revision,
                exact=settings.exact,
                trust_remote_code=self.trust_remote_code,
            )
        description = f"The judge of this model's rubric is {escape_controls(settings.name)}"
        if settings.kind == "custom":
            raise InputError(f"{description}, a Python object. Give it again: popl.load(path, judge=model).")
        if not (url := os.environ.get(_SERVER_VARIABLE)):
            raise InputError(
                f"{description} on a server, and a model file stores no address. Give it with popl.load(path, "
                f"judge=URL), or set {_SERVER_VARIABLE} to the URL and {_KEY_VARIABLE} to the name of the variable "
                "that holds its key, if it needs one."
            )
        return server_model(settings.name, url, key_variable=os.environ.get(_KEY_VARIABLE) or None)
