"""Select the columns that describe items, and parse each as a number or a category."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._items import Items
from popl.preferences.io.cells import MISSING_PATTERN, clean_strings, format_list, normalize_name, normalize_values
from popl.preferences.io.numbers import parse_numbers, require_numbers
from popl.preferences.io.roles import ROLE_NAMES, format_options
from popl.preferences.io.table import Table
from popl.support import InputError

Kinds = Mapping[str, str]  # "number" or "category", by column name

BLANK, OTHER_LEVEL = "(blank)", "(other)"  # the levels of empty cells, and of merged rare levels
MACHINE_WRITTEN = "machine_written"  # the column that flags a study's model-generated items
MIN_PATTERN_ROWS = 20  # with fewer rows, a pattern may be coincidental
IDENTIFIER, TIMESTAMP = "an identifier", "a time stamp"
_FREE_TEXT = "free text: most of its values are unique"
_IDENTIFIER = re.compile(r"(?i:(?:^|[\W_])(?:id|uuid|guid|idx)$|^unnamed: \d+$|^__index_level_\d+__$)|[a-z](?:Id|ID)$")
_EXCLUDED_NAMES = {
    IDENTIFIER: {*ROLE_NAMES["annotator"], "index", "row", "rownumber", "rownames", "task", "obsnum", "url"},
    TIMESTAMP: {"timestamp", "datetime", "createdat", "updatedat"},
    "a weight": {*ROLE_NAMES["survey_weight"], "weights", "sampleweight", "wgt"},
    "a label": {*ROLE_NAMES["choice"], "label", "target", "winner", "group", "split", normalize_name(MACHINE_WRITTEN)},
    "an outcome": {"wins", "losses", "winrate", "votes", "score", "elo", "rank"},
}


def get_exclusion_reason(name: str) -> str | None:
    """Return why a column of this name is not an attribute by default."""
    reasons = (reason for reason, names in _EXCLUDED_NAMES.items() if normalize_name(name) in names)
    return IDENTIFIER if _IDENTIFIER.search(name) else next(reasons, None)


def read_attributes(
    table: Table, kinds: Kinds | None, exclusions: Mapping[str, str], owners: Any = None, *, is_required: bool = False
) -> Items:
    """Return one item per row, with the columns in `kinds`, or else the unclaimed ones, as attributes.

    `exclusions` maps further columns to the reason for not using them. A level is rare unless two rows, or two of the
    rows' `owners`, have it. A column of mostly rare levels is free text, which is used only if attributes are
    required and there is no other.
    """
    explicit_kinds = {name: "category" for name, role in table.roles.items() if role == "levels"}
    explicit_kinds |= {name: kind for kind in ("number", "category") for name in table.claim_user_columns(kind)}
    attributes = {name: _parse_model_attribute(table, name, kind) for name, kind in (kinds or {}).items()}
    rare_levels, excluded, unclaimed = {}, {}, set(table.list_unused_columns())
    for name in table.columns if kinds is None else ():
        if name in explicit_kinds:
            attributes[name] = _parse_column(table, name, explicit_kinds[name])
        elif table.roles.get(name) == "attribute":
            attributes[name] = parse_design_column(table, name)
        elif name in unclaimed:
            parsed = exclusions.get(name) or get_exclusion_reason(name) or _infer_column(table, name)
            if isinstance(parsed, str):
                excluded[name] = parsed
                continue
            attributes[name] = parsed
            if parsed.dtype == pl.String and not isinstance(table.get_series(name).dtype, pl.Categorical | pl.Enum):
                rare_levels[name], is_text = _find_rare_levels(parsed, owners)
                excluded |= {name: _FREE_TEXT} if is_text else {}
    if not (is_required and attributes.keys() <= excluded.keys()):
        attributes = {name: column for name, column in attributes.items() if name not in excluded}
    rare_levels = {name: levels for name, levels in rare_levels.items() if levels and name in attributes}
    if excluded:
        entries = (f"{format_list([name])} ({reason})" for name, reason in excluded.items())
        advice = "add --column number=NAME, category=NAME or text=NAME; or profile=NAME if it describes people"
        table.warnings.append(f"Not used as features: {format_list(entries, max_length=100)}. To use one, {advice}.")
    for name, column in attributes.items():
        table.roles[table.find_column(name) or name] = "number" if column.dtype == pl.Float64 else "category"
        if name in rare_levels and name not in excluded:
            advice = f"To learn and store each, add {format_options(category=name)}"
            table.notes.append(f"Rare levels of {name}, learned as one: {len(rare_levels[name]):,}. {advice}.")
        if column.dtype == pl.String and (blank_count := (column == BLANK).sum()):
            table.warnings.append(f"Empty cells of {name} in {table.source}, read as {BLANK}: {blank_count:,}.")
    items = Items(source=table.source, separator=table.separator, decimal_mark=table.decimal_mark)
    return replace(items, attributes=pl.DataFrame(attributes) if attributes else None, rare_levels=rare_levels)


def parse_design_column(table: Table, name: str, *, as_category: bool = False) -> pl.Series:
    """A designed attribute has no missing values or typos, so it is a number only if each of its levels is one."""
    if not (as_category or table.factorize(name).levels.str.contains(r"^0[0-9]+$").any()):
        with suppress(InputError):
            return _parse_column(table, name, "number")
    return _parse_column(table, name, "category")


def select_raw_columns(table: Table, names: list[str]) -> pl.DataFrame | None:
    columns = {name: column for name in names if isinstance(column := table.columns[name], pl.Series)}
    return pl.DataFrame(columns) if columns else None


def has_constant_attributes(items: Items) -> bool:
    """Return whether the attributes carry no information, so that items with ids are better read as bare names."""
    return items.attributes is None or all(len(column) > 2 and column.n_unique() == 1 for column in items.attributes)


def _find_rare_levels(column: pl.Series, owners: np.ndarray | None) -> tuple[list[str], bool]:
    """Return the levels with one owner, and whether the column is free text. In free text, all levels are rare."""
    owners = np.arange(len(column)) if owners is None else owners
    cells = pl.DataFrame({"level": column, "owner": owners}).filter(pl.col("level") != BLANK)
    rare_cells = cells.filter(pl.col("owner").n_unique().over("level") == 1)
    is_text = 2 * len(rare_cells) > len(cells)
    return (cells if is_text else rare_cells)["level"].unique().to_list(), is_text


def _parse_model_attribute(table: Table, name: str, kind: str) -> pl.Series:
    if kind not in ("number", "category"):
        raise InputError(f'The kind of the attribute {name} must be "number" or "category", not {kind!r}.')
    if (column_name := table.find_column(name)) is None:
        raise table.make_missing_error(name, "The model was fitted on it, so the column is required.")
    return _parse_column(table, column_name, kind)


def _parse_column(table: Table, name: str, kind: str) -> pl.Series:
    if kind == "number":
        return pl.Series(name, require_numbers(table, name, _parse_booleans(table.get_series(name))))
    column = table.factorize(name)
    levels, keys = column.levels, column.normalized_levels
    if keys.n_unique() < len(levels):  # merge levels that differ only in spelling into the most frequent one
        frame = pl.DataFrame({"level": levels, "key": keys, "count": np.bincount(column.codes + 1)[1:]})
        levels = frame.select(pl.col("level").get(pl.col("count").arg_max()).over("key")).to_series()
    return column.to_series(levels).fill_null(BLANK).alias(name)


def _parse_booleans(cells: pl.Series) -> np.ndarray | None:
    if cells.dtype != pl.String or str(cells.first()).strip().lower() not in ("true", "false"):
        return None
    return clean_strings(cells).str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0}, default=None).to_numpy()


def _infer_column(table: Table, name: str) -> pl.Series | str:
    """Return the column as an attribute, or the reason for not using it."""
    if table.is_nested(name):
        return "not a scalar"
    cells = table.get_series(name)
    if isinstance(cells.dtype, pl.Categorical | pl.Enum):
        return _parse_column(table, name, "category")
    if (booleans := _parse_booleans(cells)) is not None and not np.isnan(booleans).any():
        return pl.Series(name, booleans)
    values = parse_numbers(table, name)
    has_codes = cells.dtype == pl.String and not np.isnan(values).any() and cells.str.contains(r"^\s*0[0-9]+\s*$").any()
    if has_codes or (not np.isfinite(values).all() and not cells.dtype.is_numeric() and _is_category(cells, values)):
        levels = table.factorize(name).levels
        if levels.is_empty() or (len(levels) == 1 < len(table) and not table.factorize(name).is_blank.any()):
            return "empty" if levels.is_empty() else "the same in every row"
        if levels.str.contains(r"^[0-9.,]+ ?\pL{1,6}$").all() and levels.str.extract(r"(\pL+)$").n_unique() == 1:
            table.warnings.append(f"{name} is read as a category. For a number, remove the unit from its cells.")
        return _parse_column(table, name, "category")
    ignore_option = format_options(ignore=name)
    require_numbers(table, name, values, advice=f", or add {format_options(category=name)} or {ignore_option}")
    if len(values) >= MIN_PATTERN_ROWS and values[0] in (0, 1) and (np.diff(values) == 1).all():
        table.warnings.append(f"{name} is a row counter, but is used as a number. To omit it, add {ignore_option}.")
    elif normalize_name(name) == "weight":
        table.notes.append(f"{name} is read as a numeric attribute of the items.")
    return pl.Series(name, values)


def _is_category(cells: pl.Series, values: np.ndarray) -> bool:
    """Return whether the non-numeric cells are levels, as in 2, 4 and "5+", instead of missing values or typos."""
    if not (is_number := np.isfinite(values)).any():
        return True
    strings = normalize_values(clean_strings(cells.filter(~is_number)))
    words, number_count = strings.filter(~strings.str.contains(MISSING_PATTERN)), len(np.unique(values[is_number]))
    if len(words) >= is_number.sum() and number_count <= max(words.n_unique(), 12):
        return True
    min_count = words.unique_counts().to_numpy().min(initial=len(cells))
    return len(words) == len(strings) and min_count >= max(3, len(cells) / 20) and number_count <= 12
