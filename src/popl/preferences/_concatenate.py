"""Concatenate the answers of several sources."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._annotators import get_first_values
from popl.preferences._items import Items
from popl.preferences._messages import build_prompt_series, to_messages
from popl.preferences._preferences import OUTSIDE, Preferences, Reading
from popl.preferences._summary import describe_items
from popl.preferences.io.cells import UNKNOWN, factorize, find_first_equal
from popl.support import InputError


def concatenate_preferences(parts: list[Preferences]) -> Preferences:
    """Annotators are merged by id, and items by id and description. Tasks stay distinct."""
    if len(parts) == 1:
        return parts[0]
    reading = _merge_readings([part.reading for part in parts])
    if len({part.weighs_people for part in parts}) > 1:
        raise InputError(f"Only some of {reading.source} have survey weights. All sources, or none, must.")
    items, item_maps = _merge_items([part.items for part in parts], reading.source)
    annotators = factorize(pl.concat([part.annotator_ids for part in parts]))
    annotator_maps = np.split(annotators.codes, np.cumsum([len(part.annotator_ids) for part in parts]))
    arrays, task_offset = [], 0
    for part, item_map, annotator_map in zip(parts, item_maps, annotator_maps, strict=False):
        item_map, annotator_map = np.append(item_map, OUTSIDE), np.append(annotator_map, UNKNOWN)
        columns = {"chosen": item_map[part.chosen], "rejected": item_map[part.rejected], "tie": part.tie}
        columns |= {"annotator": annotator_map[part.annotator], "weight": part.weight, "holdout": part.holdout}
        columns["task"] = np.where(part.task < 0, UNKNOWN, part.task + task_offset)
        for name, positions in ("side", part.side), ("rejected_side", part.rejected_side):
            columns[name] = np.full(len(part), UNKNOWN) if positions is None else positions
        columns["passes"] = np.column_stack([annotator_map[part.passes[:, 0]], item_map[part.passes[:, 1]]])
        arrays.append(columns)
        task_offset += part.task.max(initial=0) + 1
    groups = [pl.Series([None] * len(part), dtype=pl.String) if part.group is None else part.group for part in parts]
    profiles = pl.concat((replace(part, group=None).get_profiles() for part in parts), how="diagonal").get_columns()[1:]
    profiles = [get_first_values(column, annotators.codes, len(annotators.levels)) for column in profiles]
    return Preferences(
        items,
        annotator_ids=annotators.levels,
        group=None if all(part.group is None for part in parts) else pl.concat(groups),
        reading=reading,
        about=pl.DataFrame(profiles) if profiles else None,
        weighs_people=parts[0].weighs_people,
        **{name: np.concatenate([columns[name] for columns in arrays]) for name in arrays[0]},
    )


def _merge_items(parts: list[Items], source: str) -> tuple[Items, list[np.ndarray]]:
    """Return the distinct items, and each part's indices into them."""
    if all(part is parts[0] for part in parts):
        return parts[0], [np.arange(len(parts[0]))] * len(parts)
    schemas = [(part.ids is None, part.texts is None, _get_schema(part.attributes)) for part in parts]
    if any(part.vectors is not None for part in parts) or schemas.count(schemas[0]) < len(parts):
        problem = f"describe their items in different ways ({'; '.join(map(describe_items, parts))})"
        raise InputError(f"{source} {problem}. Give one table of items for all, or add --layout names or texts.")
    rare_levels: dict[str, set[str]] = {}
    for name, levels in (entry for part in parts for entry in part.rare_levels.items()):
        rare_levels.setdefault(name, set()).update(levels)
    prompts = chain(*([""] * len(part) if part.prompts is None else part.prompts.to_list() for part in parts))
    series = build_prompt_series([prompt if isinstance(prompt, str) else to_messages(prompt) for prompt in prompts])
    fields = "ids", "attributes", "texts", "cells", "media"
    stacked = {key: _stack_parts([getattr(part, key) for part in parts]) for key in fields}
    items = replace(parts[0], prompts=series, rare_levels=rare_levels, **stacked)
    keys = items.ids, items.texts, items.prompts, *(() if items.attributes is None else items.attributes)
    rows, indices = np.unique(find_first_equal(*(key for key in keys if key is not None)), return_inverse=True)
    return items.take(rows), np.split(indices, np.cumsum([len(part) for part in parts]))


def _get_schema(frame: pl.DataFrame | None) -> dict[str, pl.DataType] | None:
    return None if frame is None else dict(frame.schema)


def _stack_parts(parts: list[Any]) -> Any:
    if any(part is None for part in parts):
        return None
    return pl.concat(parts, how="vertical" if isinstance(parts[0], pl.Series) else "diagonal_relaxed")


def _merge_readings(readings: list[Reading]) -> Reading:
    columns = {name: role for reading in readings for name, role in reading.columns.items()}
    return replace(
        max(readings, key=lambda reading: sum(reading.wins_by_position)),
        source=" and ".join(dict.fromkeys(reading.source for reading in readings)),
        layout=" and ".join(dict.fromkeys(reading.layout for reading in readings)),
        notes=tuple(dict.fromkeys(note for reading in readings for note in reading.notes)),
        left_out=dict(sum((Counter(reading.left_out) for reading in readings), Counter[str]())),
        warnings=tuple(dict.fromkeys(warning for reading in readings for warning in reading.warnings)),
        columns=columns,
        unused=tuple(dict.fromkeys(name for reading in readings for name in reading.unused if name not in columns)),
    )
