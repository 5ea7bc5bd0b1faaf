"""Parse cells that contain a list of texts, ids or floats, including lists serialized into CSV cells."""

import re
from collections.abc import Iterable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._items import validate_matrix
from popl.preferences._messages import deserialize_cell, replace_surrogates
from popl.preferences.io.frames import convert_column
from popl.preferences.io.table import Table

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ELEMENT = re.compile(rf"{_STRING}|[\w.+-]++", re.DOTALL)
_LIST = re.compile(rf"\s*\[(?:[\s,]|{_STRING}|-?[0-9]++|null|None)*+\]\s*", re.DOTALL)


def to_list(cell: Any, default: Iterable[Any] = ()) -> list[Any]:
    return list(cell if isinstance(cell, list | tuple | np.ndarray | pl.Series) else default)


def parse_lists(table: Table, name: str | None) -> list[list[Any]] | None:
    """Return each cell as a list, or None unless most cells are lists. A list of messages does not count."""
    if name is None:
        return None
    if not table.is_nested(name):
        sample = table.get_series(name).gather_every(len(table) // 1000 + 1)
        if sample.dtype != pl.String or 2 * sample.str.contains(r"^\s*\[").sum() <= sample.count():
            return None
    lists = list(map(_parse_list, cells := table.get_objects(name)))
    if 2 * sum(values is not None for values in lists) <= sum(cell is not None for cell in cells):
        return None
    return [[cell] if values is None else values for cell, values in zip(cells, lists, strict=True)]


def unwrap_lists(table: Table, names: list[str], prompt_name: str | None) -> None:
    """Convert parallel lists of prompts and replies to conversations, and a list of one text to that text."""
    lists = {name: values for name in (*names, prompt_name) if name and (values := parse_lists(table, name))}
    if prompt_name in lists and all(name in lists for name in names):
        for name in names:
            rows = enumerate(zip(lists[prompt_name], lists[name], strict=True))
            table.set_column(name, convert_column([_interleave_turns(table, row, name, *turns) for row, turns in rows]))
        table.set_column(prompt_name, pl.repeat("", len(table), eager=True))
        table.notes.append(f"{prompt_name} and the replies are lists of turns, and are read as conversations.")
    elif singleton_names := [name for name in lists if all(len(values) == 1 for values in lists[name])]:
        for name in singleton_names:
            table.set_column(name, convert_column([values[0] for values in lists[name]]))
        table.notes.append(f"Lists of one text are read as that text, in {' and '.join(singleton_names)}.")


def is_embedding(table: Table, name: str) -> bool:
    """Return whether the first cell is a list of floats. Token ids and ranks are integers."""
    values = to_list(table.columns[name][0]) if len(table) and table.is_nested(name) else []
    is_numeric = all(isinstance(value, Real) for value in values)
    return is_numeric and any(isinstance(value, float | np.floating) for value in values)


def read_embeddings(table: Table, names: list[str]) -> np.ndarray:
    """Concatenate the list columns `names` into a (rows, features) array."""
    matrices = []
    for name in names:
        if isinstance(column := table.columns[name], np.ndarray):
            lengths = np.array([len(cell) if hasattr(cell, "__len__") else 0 for cell in column])
        else:
            lengths = (column.arr if isinstance(column.dtype, pl.Array) else column.list).len().fill_null(0).to_numpy()
        if row := int((lengths != lengths[0]).argmax()):
            raise table.make_error(row, f"{name} has {lengths[row]:,} numbers, but the first row has {lengths[0]:,}.")
        cells = column.tolist() if isinstance(column, np.ndarray) else np.reshape(column.explode(), (len(table), -1))
        matrices.append(np.asarray(validate_matrix(cells, f"{table.source}: {name}")))
        table.roles[name] = "embedding"
    return np.hstack(matrices)


def _interleave_turns(table: Table, row: int, name: str, prompts: list[Any], replies: list[Any]) -> list[dict]:
    if len(prompts) != len(replies) or not replies:
        raise table.make_error(row, f"{name} has {len(replies)} replies to {len(prompts)} prompts. These must match.")
    turns = (zip(("user", "assistant"), turn, strict=True) for turn in zip(prompts, replies, strict=True))
    return [{"role": role, "content": "" if text is None else text} for turn in turns for role, text in turn]


def _parse_list(cell: Any) -> list[Any] | None:
    if isinstance(cell, str) and _LIST.fullmatch(cell):
        # numpy prints no commas, and Python would concatenate adjacent strings, so elements are parsed separately.
        with suppress(ValueError, SyntaxError):
            values = map(deserialize_cell, _ELEMENT.findall(cell))
            return [replace_surrogates(value) if isinstance(value, str) else value for value in values]
    if isinstance(cell, list | tuple | np.ndarray) and not any(isinstance(element, dict) for element in cell):
        return list(cell)
    return None
