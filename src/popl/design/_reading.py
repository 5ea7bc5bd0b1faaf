"""Parse a study file, in any of its accepted spellings, into a `StudySpecification`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from popl.design._products import Level, format_level
from popl.design._specification import StudySpecification
from popl.preferences import format_list, normalize_name, read_items
from popl.preferences.io.cells import quote
from popl.preferences.io.files import get_suffix, read_file, read_text
from popl.preferences.io.roles import Options
from popl.support import InputError, PathLike

_SPELLINGS = {  # by field; the first is the documented key
    "title": "title name",
    "question": "question prompt",
    "attributes": "attributes attribute",
    "items": "items item",
    "none_label": "none none_option include_none",
    "task_count": "tasks sets questions",
    "alternative_count": "alternatives concepts alternatives_per_task items_per_set items_per_task set_size",
    "version_count": "versions blocks",
    "holdout_count": "holdouts holdout holdout_tasks",
    "seed": "seed",
    "prohibitions": "prohibited prohibition prohibit prohibited_combinations",
    "profile_questions": "profile",
    "respondent_parameter": "respondent_parameter respondent_id id_parameter",
    "completion_url": "completion_url completion_link redirect_url",
}
_KEYS = {field: keys.split()[0] for field, keys in _SPELLINGS.items()}
_FIELDS = {normalize_name(key): field for field, keys in _SPELLINGS.items() for key in (field, *keys.split())}
_COLLECTION_FIELDS = "attributes", "items", "prohibitions", "profile_questions"
_SETTINGS_TABLES = "design", "study", "settings", "survey", "maxdiff"
_MAX_FILE_LENGTH = 1_000_000  # characters


def read_specification(source: Any, **overrides: Any) -> StudySpecification:
    """Read and validate the description of a study.

    Args:
        source: The path of a TOML file, a mapping with the same keys, or a `StudySpecification`. Also the path of a
            table of `attribute` and `level` or, for MaxDiff, a list of items or the path of a file with one.
        overrides: Keys that replace those of `source`, such as `task_count=12`. A value of None is ignored.

    Returns:
        The `StudySpecification`.
    """
    overrides = {key: value for key, value in overrides.items() if value is not None}
    if isinstance(source, StudySpecification) and not overrides:
        return source
    document = _load_document(source)
    try:
        fields, overrides = _collect_fields(document), _collect_fields(overrides)
        if overrides.get("none_label") is True and isinstance(fields.get("none_label"), str):
            del overrides["none_label"]
        return StudySpecification(**_parse_fields(fields | overrides))
    except (InputError, ValidationError) as error:
        message = error.errors()[0]["msg"].removeprefix("Value error, ") if hasattr(error, "errors") else str(error)
        raise InputError(f"{source}: {message}" if isinstance(source, str | os.PathLike) else message) from None


def _load_document(source: Any) -> Mapping[str, Any]:
    if isinstance(source, StudySpecification):
        return source.model_dump()
    if isinstance(source, Mapping):
        return source
    if isinstance(source, list | tuple):
        return {"items": source}
    if isinstance(source, str | os.PathLike):
        suffix = get_suffix(source)
        text = read_text(source) if suffix in ("toml", "txt", "") else ""
        if suffix == "toml" or re.search(r"(?m)^[^=\n]+=[ \t]*\[", text):
            return _parse_toml(source, text)
        if suffix in ("csv", "tsv", "xlsx") and (attributes := _read_level_table(source)):
            return {"attributes": attributes}
    items = read_items(source)
    if (names := items.ids if items.ids is not None else items.texts) is None:
        raise InputError(f"{items.source} is not a list of items. For attributes and levels, use a .toml file.")
    return {"items": names.to_list()}


def _parse_toml(path: PathLike, text: str) -> dict[str, Any]:
    if len(text) > _MAX_FILE_LENGTH:
        raise InputError(f"{path} has {len(text):,} characters, and the limit is {_MAX_FILE_LENGTH:,}.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = text.split("\n")[getattr(error, "lineno", 1) - 1].strip()
        hint = "Put strings, and keys with spaces, in straight quotes, and set each key once."
        raise InputError(f"{path} is not valid TOML at {quote(line)}: {error}. {hint}") from None


def _read_level_table(path: PathLike) -> dict[str, list[str]] | None:
    """Read a table with the columns attribute and level, in which an attribute may be named on its first row only."""
    table = read_file(path, Options(), lambda sheet: bool(sheet.find_column("attribute")))
    names = [table.find_columns([name, f"{name}s"]) for name in ("attribute", "level")]
    if not all(names):
        return None
    attributes, levels = (table.factorize(matches[0]).to_series() for matches in names)
    table.require_values(names[0][0], (attributes := attributes.forward_fill()).is_null().to_numpy())
    table.require_values(names[1][0], levels.is_null().to_numpy())
    return dict(pl.DataFrame({"name": attributes, "level": levels}).group_by("name", maintain_order=True).all().rows())


def _collect_fields(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `document` by field name."""
    entries: list[tuple[str, Any]] = []
    attributes = {}
    for key, value in document.items():
        field = _FIELDS.get(normalize_name(str(key)))
        if normalize_name(str(key)) in _SETTINGS_TABLES and isinstance(value, Mapping) and not _has_levels(value):
            entries += _collect_fields(value).items()
        elif field not in _COLLECTION_FIELDS and (_is_list(value) or _has_levels(value)):
            attributes[key] = value
        elif field is None:
            raise InputError(f"{key} = {_format_value(value)} is an unknown key. {_suggest_key(key, _KEYS.values())}")
        elif field == "attributes" and isinstance(value, Mapping):
            # In TOML, settings that are typed below a table belong to it.
            names = [name for name in value if normalize_name(str(name)) in _FIELDS]
            settings = {name: value[name] for name in names if isinstance(value[name], Level)}
            entries += _collect_fields(settings).items()
            entries.append((field, {name: value[name] for name in value if name not in settings}))
        else:
            entries.append((field, value))
    fields: dict[str, Any] = {}
    for field, value in entries:
        if field in fields:
            raise InputError(f"{_KEYS[field]} is set twice: {fields[field]!r} and {value!r}. Keep one.")
        fields[field] = value
    # A single list is more likely a misspelled `items` than a conjoint study of one attribute.
    if attributes and (fields.get("attributes") or fields.get("items") or len(attributes) == 1):
        key, value = next(iter(attributes.items()))
        hint = _suggest_key(key, _KEYS.values())
        raise InputError(f"{key} = {_format_value(value)} is a list outside attributes and items. {hint}")
    return fields | ({"attributes": attributes} if attributes else {})


def _parse_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the values to the types of `StudySpecification`, and add the defaults that depend on the study."""
    fields = {field: value for field, value in fields.items() if value is not None}
    if isinstance(none := fields.pop("none_label", False), bool):
        none = "None of these" if none else None
    fields |= {} if none is None else {"none_label": none}
    for field, value in fields.items():
        key = _KEYS[field]
        if field.endswith(("count", "seed")):
            if isinstance(value, bool) or not re.fullmatch(r"-?[0-9]{1,30}(\.0)?", str(value).strip()):
                raise InputError(f"{key} must be an integer, not {_format_value(value)}.")
            fields[field] = int(str(value).strip().removesuffix(".0"))
        elif field not in _COLLECTION_FIELDS and not (isinstance(value, str) and value.strip()):
            expected = "true, false or a label" if key == "none" else "a non-empty string"
            raise InputError(f"{key} must be {expected}, not {value!r}.")
    attributes = {
        name: _parse_levels(f"attributes.{name}", table.get("levels"))
        for name, table in _parse_named_tables("attributes", fields.get("attributes", {}), ["levels"]).items()
    }
    items = tuple(map(format_level, _parse_levels("items", fields.get("items", ()))))
    rules, questions = fields.get("prohibitions", ()), fields.get("profile_questions", {})
    fields |= {"attributes": attributes, "items": items, "profile_questions": _parse_questions(questions)}
    fields["prohibitions"] = [_parse_prohibition(rule, attributes) for rule in (rules if _is_list(rules) else [rules])]
    if attributes:
        defaults = {"title": "Choice study", "question": "Which would you choose?", "task_count": 10}
        return defaults | {"alternative_count": 3} | fields
    set_size = fields.get("alternative_count", min(max(len(items) // 2, 3), 5))
    task_count = min(-(-3 * len(items) // max(set_size, 1)), 30)  # shows each item three times
    defaults = {"title": "MaxDiff study", "question": "Which is the best, and which is the worst?"}
    return defaults | {"alternative_count": set_size, "task_count": task_count} | fields


def _parse_named_tables(key: str, value: Any, keys: list[str]) -> dict[str, dict[str, Any]]:
    """Accept a table of lists, a table of tables, or a list of tables with a `name`. A bare list is `keys[0]`."""
    if not (isinstance(value, Mapping) or (_is_list(value) and all(isinstance(entry, Mapping) for entry in value))):
        raise InputError(
            f'{key} is {_format_value(value)}. Write a table [{key}] with lines such as name = ["a", "b"].'
        )
    tables: dict[str, dict[str, Any]] = {}
    for name, entry in value.items() if isinstance(value, Mapping) else ((None, entry) for entry in value):
        table = {}
        for entry_key, entry_value in (entry if isinstance(entry, Mapping) else {keys[0]: entry}).items():
            normalized_key = normalize_name(str(entry_key))
            table[keys[0] if normalized_key in ("levels", "values", "options") else normalized_key] = entry_value
        if (name := table.pop("name", None) if name is None else name) is None:
            raise InputError(f"{key} has an entry with no name: {_format_value(entry)}.")
        for unknown_key in sorted(table.keys() - keys):
            hint = _suggest_key(unknown_key, keys)
            raise InputError(
                f"{key}.{name}.{unknown_key} = {_format_value(table[unknown_key])} is an unknown key. {hint}"
            )
        if (name := str(name).strip()) in tables:
            raise InputError(f"{key} has the name {name!r} twice. Rename one.")
        tables[name] = table
    return tables


def _parse_levels(key: str, value: Any) -> tuple[Level, ...]:
    if not _is_list(value):
        problem = "missing" if value is None else _format_value(value)
        raise InputError(f'{key} is {problem}. It must be a list, such as ["a", "b"] or [10, 20].')
    levels = [level.item() if isinstance(level, np.generic) else level for level in value]
    for level in (level for level in levels if not isinstance(level, Level)):
        raise InputError(f"{key} has the entry {_format_value(level)}. Use a quoted string, a number, true or false.")
    return tuple(level.strip() if isinstance(level, str) else level for level in levels)


def _parse_questions(value: Any) -> list[dict[str, Any]]:
    questions = []
    for name, table in _parse_named_tables("profile", value, ["options", "question"]).items():
        if not isinstance(question := table.get("question", name), str):
            raise InputError(f"profile.{name}.question must be a string, not {question!r}.")
        options = tuple(map(format_level, _parse_levels(f"profile.{name}", table.get("options"))))
        questions.append({"name": name, "question": question, "options": options})
    return questions


def _parse_prohibition(rule: Any, attributes: dict[str, tuple[Level, ...]]) -> dict[str, tuple[Level, ...]]:
    if not (isinstance(rule, Mapping) and rule and attributes):
        example = 'such as [[prohibited]] with the lines brand = "A" and price = [10, 20]'
        raise InputError(
            f"prohibited has the entry {quote(rule)}. It must be a table of attributes' levels, {example}."
        )
    names, parsed = {normalize_name(name): name for name in attributes}, {}
    for key, value in rule.items():
        if (name := names.get(normalize_name(str(key)))) is None:
            is_setting = normalize_name(str(key)) in _FIELDS
            hint = "Move it above the first table." if is_setting else _suggest_key(key, attributes)
            raise InputError(f"prohibited.{key} = {_format_value(value)} names no attribute. {hint}")
        levels = {_normalize_level(level): level for level in attributes[name]}
        rule_levels = _parse_levels(f"prohibited.{key}", value if _is_list(value) else [value])
        unknown_levels = [level for level in rule_levels if _normalize_level(level) not in levels]
        if unknown_levels or not rule_levels:
            hint = f"The levels are: {format_list(map(format_level, attributes[name]))}."
            raise InputError(f"prohibited.{key} has {(unknown_levels or [value])[0]!r}, which is not a level. {hint}")
        parsed[name] = tuple(levels[_normalize_level(level)] for level in rule_levels)
    return parsed


def _normalize_level(level: Level) -> str:
    return " ".join(format_level(level).casefold().split()).removesuffix(".0")


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range | np.ndarray | pl.Series)


def _has_levels(value: Any) -> bool:
    return isinstance(value, Mapping) and any(normalize_name(str(key)) == "levels" for key in value)


def _format_value(value: Any) -> str:
    return quote(value) if isinstance(value, str) else format_list([repr(value)])


def _suggest_key(key: object, keys: Iterable[str]) -> str:
    matches = get_close_matches(str(key).casefold(), keys := list(keys), 1)
    return f"Did you mean {matches[0]}?" if matches else f"The keys are: {format_list(keys, 20)}."
