"""The public readers."""

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._annotators import claim_annotator, read_profiles
from popl.preferences._attributes import Kinds
from popl.preferences._concatenate import concatenate_preferences
from popl.preferences._item_table import load_items
from popl.preferences._items import Items
from popl.preferences._leakage import detect_label_leaks
from popl.preferences._preferences import Preferences
from popl.preferences.formats import design, layouts, polis
from popl.preferences.formats.design_answers import join_answers
from popl.preferences.formats.resolver import Resolver
from popl.preferences.io.cells import format_list, quote
from popl.preferences.io.files import get_suffix, open_table
from popl.preferences.io.roles import VALUE_OPTIONS, ColumnRoles, Conventions, Options
from popl.preferences.io.table import Table
from popl.support import InputError

_log = logging.getLogger(__name__)
_STEM_ROLES = "number", "category", "text", "item", "ignore", "available"  # may name the stem of wide columns


def read_preferences(
    source: Any,
    items: Any = None,
    *,
    columns: ColumnRoles | None = None,
    layout: str | None = None,
    attributes: Kinds | None = None,
    conventions: Conventions | None = None,
) -> Preferences:
    """Read comparisons, choices, rankings or votes.

    Args:
        source: A path, a pandas or polars frame, a datasets.Dataset, a list of dicts, or a list of those. If
            one of them, or `items`, is a study design, the others are joined to its tasks.
        items: The items that the ids in `source` refer to, in any form that `read_items` accepts.
        columns: Column names by role, as in {"annotator": "worker"}.
        layout: The name of a layout. The default is inferred from the columns.
        attributes: "number" or "category" for each attribute of a fitted model. Only these columns are read.
        conventions: That model's stored column roles, layout and decimal mark, which serve as defaults.

    Returns:
        The `Preferences`. Its `reading` has the layout, the column roles and the counts of dropped rows.
    """
    if isinstance(source, Preferences):
        return source
    if layout is not None and (layout := str(layout).lower()) not in layouts.NAMES:
        raise InputError(f"There is no layout {layout!r}. Use one of: {', '.join(layouts.NAMES)}.")
    options = Options(columns, conventions)
    sources = [_open_source(part, options, layout) for part in (source if _is_source_list(source) else [source])]
    sources, items = _join_design(sources, items, options)
    tables = {table: _select_layout(table, layout, conventions) for table in sources if isinstance(table, Table)}
    if items is None:
        exports = (table for table, name in tables.items() if layouts.detect_layouts(table, name) == ["polis"])
        items = next(filter(None, map(polis.find_statements_file, exports)), None)
    catalog, item_table = (None, None) if items is None else load_items(items, options.select_item_roles(), attributes)
    if item_table is not None and catalog is not None:
        _check_ids(catalog, item_table)
    all_tables = [*(table.root for table in tables), *(table for table in tables if table.parent is not None)]
    all_tables += [] if item_table is None else [item_table]
    if not any(table.is_nested(name) for table in tables for name in table.columns):  # roles may name nested fields
        _check_columns_exist(options, all_tables, _STEM_ROLES)

    def read_part(part: Any) -> Preferences:
        if isinstance(part, Table):
            return layouts.read_table(part, Resolver(catalog, tables[part], attributes, item_table))
        if isinstance(part, Preferences):
            return part
        return layouts.read_ballot_file(part, options, Resolver(catalog, layout, attributes, item_table))

    prefs = concatenate_preferences(list(map(read_part, sources)))
    reading = prefs.reading
    _check_columns_exist(options, all_tables)
    for role, name in options.list_unused_options():
        raise InputError(f"{role}={name} does not apply to {reading.source}, in the layout {reading.layout}. Omit it.")
    notes, warnings = ([], []) if item_table is None else (_list_notes(item_table), item_table.warnings)
    warnings = [*reading.warnings, *warnings, *(detect_label_leaks(prefs) if conventions is None else ())]
    for warning in warnings:
        _log.warning(warning)
    conventions = Conventions(options.values, layout, list(reading.columns) if layout else [], prefs.items.decimal_mark)
    reading = replace(reading, notes=(*reading.notes, *notes), warnings=tuple(warnings), conventions=conventions)
    return replace(prefs, reading=reading)


def read_items(
    source: Any,
    *,
    prompts: Any = None,
    attributes: Kinds | None = None,
    columns: ColumnRoles | None = None,
    conventions: Conventions | None = None,
) -> Items:
    """Read the ids, attributes, texts or feature vectors of items.

    Args:
        source: A path, a frame, a 2-D array of features, or a sequence of names or texts.
        prompts: One prompt for all items, or one per item. If given, a sequence of strings is read as texts.
        columns: Column names by role, as in {"annotator": "worker"}.
        attributes: "number" or "category" for each attribute of a fitted model. Only these columns are read.
        conventions: That model's stored column roles, layout and decimal mark, which serve as defaults.

    Returns:
        The `Items`.
    """
    options = Options(columns, conventions)
    options.values["sheet"] = options.arguments.get("sheet", [])  # a stored sheet name is that of the answers
    items, table = load_items(source, options, attributes, prompts)
    if table is None:
        return items
    _check_columns_exist(options, [table])
    if items.ids is not None and polis.is_statement_table(table):
        withheld = polis.find_withheld_statements(table, items.ids, options)
        table.warnings += [f"Left out of {table.source}: {reason} ({len(ids):,})." for reason, ids in withheld.items()]
        items = items.take(np.flatnonzero(~items.ids.is_in([name for ids in withheld.values() for name in ids])))
    for note in _list_notes(table):
        _log.info(note)
    for warning in table.warnings:
        _log.warning(warning)
    return items


def read_people(source: Any, *, columns: ColumnRoles | None = None) -> pl.DataFrame:
    """Read a path or frame with one row per person. Returns the ids and the `profile` columns, by default all."""
    options = Options(columns)
    table = open_table(source, "the table of people", options, lambda sheet: bool(sheet.find_candidates("annotator")))
    annotators = table.factorize(claim_annotator(table, ("id", "responseid")) or table.require_column("annotator"))
    names = table.claim_user_columns("profile") or table.list_unused_columns(include_nested=False)
    _check_columns_exist(options, [table])
    return pl.DataFrame([annotators.levels.alias("annotator"), *read_profiles(table, annotators, names)])


def _is_source_list(source: Any) -> bool:
    """Distinguish a list of sources from one table's list of records."""
    first = source[0] if isinstance(source, list | tuple) and source else None
    if isinstance(first, list):
        return bool(first) and isinstance(first[0], Mapping)
    return isinstance(first, str | os.PathLike | Preferences | pl.LazyFrame) or hasattr(first, "shape")


def _open_source(source: Any, options: Options, layout: str | None) -> Any:
    """Return a Table, except for Preferences and the path of a ballot file, which are returned unchanged."""
    is_path = isinstance(source, str | os.PathLike)
    is_ballot_file = is_path and (layout in layouts.BALLOT_LAYOUTS or get_suffix(source) in layouts.BALLOT_SUFFIXES)
    if is_ballot_file or isinstance(source, Preferences):
        return source
    if layout in layouts.BALLOT_LAYOUTS:
        raise InputError(f"The layout {layout} requires a path.")
    if is_path and os.path.isdir(os.path.expanduser(source)):
        source = polis.find_votes_file(source)
    return open_table(source, "the table of comparisons", options, lambda sheet: bool(layouts.detect_layouts(sheet)))


def _join_design(sources: list[Any], items: Any, options: Options) -> tuple[list[Any], Any]:
    """If a source or `items` is a design, join the other tables to it. Returns the remaining sources and items."""
    tables = [source for source in sources if isinstance(source, Table)]
    if not (answers := [table for table in tables if not design.matches_layout(table)]):
        return sources, items
    designs = list(filter(design.is_unanswered, tables))
    is_path = isinstance(items, str | os.PathLike)
    is_table = get_suffix(items) in ("csv", "xlsx") if is_path else hasattr(items, "columns")
    if is_table and answers[0].find_candidates("version"):
        table = _open_source(items, options, None)
        designs, items = ([*designs, table], None) if design.is_unanswered(table) else (designs, items)
    if len(designs) > 1:
        raise InputError(f"{format_list(table.source for table in designs)} are all designs. Pass only one.")
    sources = [source for source in sources if source not in designs]
    return [join_answers(designs[0], part) if designs and part in answers else part for part in sources], items


def _select_layout(table: Table, layout: str | None, conventions: Conventions | None) -> str | None:
    if layout or conventions is None or conventions.layout in layouts.BALLOT_LAYOUTS:
        return layout
    return conventions.layout if all(map(table.find_column, conventions.layout_columns)) else None


def _list_notes(table: Table) -> list[str]:
    counts = table.left_out.items()
    return table.notes + [f"Left out of {table.source}: {reason} ({count:,})." for reason, count in counts]


def _check_columns_exist(options: Options, tables: list[Table], exempt_roles: tuple[str, ...] = ()) -> None:
    for role, name in options.list_unused_options():
        if tables and role not in VALUE_OPTIONS + exempt_roles and not any(table.find_column(name) for table in tables):
            sources = " and ".join(f"{table.source} has {format_list(table.columns)}" for table in tables)
            raise InputError(f"There is no column {quote(name)} for the role {role}: {sources}.")


def _check_ids(items: Items, table: Table) -> None:
    if items.ids is None:
        raise table.make_missing_error("item", "Select the ids that the comparisons use with --column item=NAME.")
    if row := items.ids.is_first_distinct().arg_min():
        location = table.format_location(items.ids.index_of(items.ids[row]) or 0)
        raise table.make_error(row, f"the item {quote(items.ids[row])} is also in {location}. Item ids must be unique.")
