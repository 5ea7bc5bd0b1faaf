"""Reading a task from a preset or a TOML file, with errors that name the key."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from popl.qd._task import Axis, Task
from popl.support import InputError, PathLike

_MAX_FILE_BYTES = 1 << 20
_PRESETS = files(__package__) / "presets"


def list_presets() -> list[str]:
    return sorted(preset.name.removesuffix(".toml") for preset in _PRESETS.iterdir())


def read_task(source: PathLike, *, evaluator: Callable[[str], Any] | None = None) -> Task:
    """Read a task.

    Args:
        source: A preset's name, or a TOML file.
        evaluator: The task's `evaluator`, which a file cannot hold.

    Returns:
        The `Task`.
    """
    name = re.sub(r"[\s_]", "-", str(source).lower())
    try:
        if name in list_presets():
            content = (_PRESETS / f"{name}.toml").read_text("utf-8")
        elif not Path(source).is_file():
            raise InputError(f"{source} is neither a task file nor a preset ({', '.join(list_presets())}).")
        elif Path(source).stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{source} is too large for a task file. The limit is 1 MB.")
        else:
            content = unicodedata.normalize("NFC", Path(source).read_text("utf-8-sig"))
        fields = tomllib.loads(content)
        if "evaluator" in fields:
            raise InputError(f"{source} cannot set evaluator, since a task file never runs code. Use --evaluator.")
        return Task.model_validate(fields | {"evaluator": evaluator})
    except UnicodeDecodeError:
        raise InputError(f"{source} is not in UTF-8, which TOML requires. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    except tomllib.TOMLDecodeError as error:
        # A curly quote or a no-break space looks correct on screen, so the message names the character.
        character = error.doc[error.pos : error.pos + 1].strip("\n")
        location = f", at a {unicodedata.name(character, 'control character').lower()}" if character else ""
        raise InputError(
            f'{source} is not valid TOML: {error}{location}. Write text in straight quotes, lists as ["one", "two"], '
            "true and false in lowercase, and [[axes]] above each axis."
        ) from error
    except RecursionError:
        raise InputError(f"{source} is nested too deeply for a task file.") from None
    except ValidationError as error:
        raise InputError(f"{source}: {_format_validation_error(error)}") from None


def _format_validation_error(error: ValidationError) -> str:
    """Describe the first problem. An unknown key has priority, since it is often a missing key misspelt."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    known_keys = [*Task.model_fields, *Axis.model_fields]
    is_unknown = problem["type"] == "extra_forbidden"
    steps = [step for step in problem["loc"] if is_unknown or isinstance(step, int) or step in known_keys]
    key = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if is_unknown:
        if len(steps) > 1 and steps[-1] in Task.model_fields:
            return f"{key}: move {steps[-1]} above the first [[axes]] line."
        keys = [name for name in (Axis if len(steps) > 1 else Task).model_fields if name not in ("judge", "evaluator")]
        matches = difflib.get_close_matches(str(steps[-1]).lower(), keys, n=1)
        advice = f"Did you mean {matches[0]}?" if matches else f"The keys are {', '.join(keys)}."
        return f"unknown key {key}. {advice}"
    if problem["type"] == "missing":
        return f"the key {key} is missing."
    if problem["type"] == "dict_type" and key == "gates":
        return 'gates needs a reason for each question, as in gates = { rude = "Is it polite?" }.'
    message = problem["msg"].removeprefix("Value error, ").replace("a valid tuple", "a list").replace("Tuple", "It")
    return f"{key}: {message}." if key else f"{message}."
