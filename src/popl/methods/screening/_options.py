"""Validation of the `interactions` and `constraints` that a user names."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from popl.features import MAX_INTERACTION_COLUMNS, MAX_TABLE_NUMBERS, VIOLATION_SIGNS, Attributes
from popl.preferences import format_list
from popl.support import InputError

NO_CONSTRAINT = "none"


def excludes_interactions(interactions: Any) -> bool:
    return isinstance(interactions, str) and interactions.strip().lower() == "none"


def resolve_interactions(interactions: Any, attributes: Attributes) -> list[tuple[str, str]]:
    """Return the distinct pairs in `interactions`, with each name spelled as in `attributes`."""
    if interactions is None or excludes_interactions(interactions):
        return []
    usage = 'interactions must be a list of pairs of attribute names, such as [("brand", "price")], or "none"'
    if not _is_collection(interactions):
        raise InputError(f"{usage}, not {interactions!r}.")
    pairs: dict[frozenset[str], tuple[str, str]] = {}
    for entry in interactions:
        if not _is_collection(entry) or len(names := list(entry)) != 2:
            raise InputError(f"{usage}, but it contains {entry!r}.")
        first, second = (_resolve_name(name, attributes, "interactions") for name in names)
        if first == second:
            raise InputError(f"interactions pairs {first!r} with itself. Name two different attributes.")
        column_count = math.prod(len(attributes.categories.get(name, [name])) for name in (first, second))
        if column_count > MAX_INTERACTION_COLUMNS:
            raise InputError(
                f"interactions: {first} x {second} needs {column_count:,} columns, and the maximum is "
                f"{MAX_INTERACTION_COLUMNS:,}. Merge some of their levels."
            )
        pairs.setdefault(frozenset((first, second)), (first, second))
    return list(pairs.values())


def resolve_constraints(constraints: Any, attributes: Attributes) -> dict[str, str]:
    """Return `constraints` with each name spelled as in `attributes`, and each direction in lower case."""
    if constraints is None:
        return {}
    if not isinstance(constraints, Mapping):
        raise InputError(
            f'constraints must map names to directions, such as {{"price": "decreasing"}}, not {constraints!r}.'
        )
    directions: dict[str, str] = {}
    for key, value in constraints.items():
        name, direction = _resolve_name(key, attributes, "constraints"), str(value).strip().lower()
        if name in attributes.categories:
            raise InputError(
                f"constraints names {name!r}, which is a category and has no order. "
                f"The numbers are: {format_list(attributes.numbers, MAX_TABLE_NUMBERS) or 'none'}."
            )
        if not isinstance(value, str) or direction not in (*VIOLATION_SIGNS, NO_CONSTRAINT):
            raise InputError(f'constraints[{key!r}] must be "increasing", "decreasing" or "none", not {value!r}.')
        if directions.setdefault(name, direction) != direction:
            raise InputError(f"constraints gives {name!r} two directions: {directions[name]} and {direction}.")
    return directions


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _resolve_name(name: Any, attributes: Attributes, parameter: str) -> str:
    if not attributes.kinds:
        raise InputError(f"{parameter} names {name!r}, but the items have no table of attributes.")
    if len(attributes.numbers) > MAX_TABLE_NUMBERS:
        raise InputError(
            f"{parameter} needs a table of at most {MAX_TABLE_NUMBERS} numbers, but the items have "
            f"{len(attributes.numbers):,}, which are read as an embedding."
        )
    if isinstance(name, str) and name in attributes.kinds:
        return name
    for candidate in attributes.kinds:
        if candidate.casefold() == str(name).strip().casefold():
            return candidate
    raise InputError(
        f"{parameter} names {name!r}, which is not an attribute. "
        f"The attributes are: {format_list(attributes.kinds, MAX_TABLE_NUMBERS)}."
    )
