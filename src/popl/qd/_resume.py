"""The options that a run was started with, so that resuming it needs only its file."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from popl.language_models import LanguageModel, local_model
from popl.qd._run import Bins
from popl.qd._store import is_run_file, open_store
from popl.qd._task import Scorer, Task
from popl.support import InputError, PathLike

_SERVER_SUFFIX = " on a server"


def format_model_name(model: LanguageModel) -> str:
    return model.name if model.is_local else model.name + _SERVER_SUFFIX


@dataclass(frozen=True)
class ResumeState:
    """Run files are shared, so they hold no server address, key or permission. The caller passes those again."""

    path: PathLike | None = None
    options: dict[str, Any] = field(default_factory=dict)
    serialized_task: dict[str, Any] = field(default_factory=dict)
    bins: tuple[Bins, ...] | None = None

    @classmethod
    def from_file(cls, path: PathLike | None) -> ResumeState:
        """A run without any text or reply keeps only its task, so that a misspelt model name can be corrected."""
        if path is None or not is_run_file(path):
            return cls()
        with open_store(path) as store:
            run, user_options = store.read_run(max_text_count=1), dict(store.get_fact("given", {}))
        serialized_task = user_options.pop("task", run.task)
        if not (run.texts or run.tokens):
            return cls(path, {}, serialized_task)
        return cls(path, run.settings | user_options, serialized_task, run.axes if run.settings.get("bins") else None)

    def resolve_option(self, name: str, value: Any, default: Any) -> Any:
        return self.options.get(name, default) if value is None else value

    def get_model_name(self, role: str) -> str | None:
        """`role` is "writer" or "judge"."""
        return (self.options.get(role) or "").removesuffix(_SERVER_SUFFIX) or None

    def uses_server(self, role: str) -> bool:
        return (self.options.get(role) or "").endswith(_SERVER_SUFFIX)

    def get_local_model_name(self, role: str, default: str) -> str:
        if self.uses_server(role):
            raise InputError(
                f"The {role} of {self.path} is {self.options[role]}. Give its address again, with --server."
            )
        return self.get_model_name(role) or default

    def resolve_model(
        self, role: str, model: LanguageModel | PathLike, *, exact: bool = False, **options: Any
    ) -> LanguageModel:
        if not isinstance(model, str | os.PathLike):
            return model
        return local_model(os.fspath(model), exact=exact or bool(self.options.get(f"exact {role}")), **options)

    def restore_task(self, evaluator: Scorer | None = None) -> Task:
        if self.serialized_task.get("evaluator") and evaluator is None:
            raise InputError(f"The task of {self.path} has an evaluator, which no file holds. Give --evaluator again.")
        try:
            task = Task.model_validate(self.serialized_task | {"evaluator": evaluator})
        except ValidationError:
            task = None
        if task is None or any(question.startswith("<") and question.endswith(">") for question in task.questions):
            raise InputError(f"The task of {self.path} has Python functions, which no file holds. Give the task again.")
        return task


def describe_changes(stored: Any, current: Any, key: str = "") -> Iterator[str]:
    """Describe each difference between two JSON values. A missing key equals None."""
    if isinstance(stored, Mapping) and isinstance(current, Mapping):
        for name in {**stored, **current}:
            yield from describe_changes(stored.get(name), current.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(stored, list) and isinstance(current, list):
        if len(stored) != len(current):
            yield f"{key} had {len(stored)} entries and now has {len(current)}"
        else:
            for position, pair in enumerate(zip(stored, current, strict=True), 1):
                yield from describe_changes(*pair, f"{key}[{position}]")
    elif stored != current:
        old_value, new_value = ("not set" if value is None else f"{value!r:.200}" for value in (stored, current))
        yield f"{key} was {old_value} and is now {new_value}"
