"""Extract the distinct items and the "none" rows of a long table, which has one row per offered alternative."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from popl.preferences import _attributes
from popl.preferences._annotators import claim_survey_weight, read_annotators
from popl.preferences._attributes import MIN_PATTERN_ROWS, get_exclusion_reason
from popl.preferences._items import Items
from popl.preferences._texts import read_texts
from popl.preferences.formats.answers import ORDINALS, is_none_option
from popl.preferences.formats.resolver import Resolver, claim_text
from popl.preferences.io.cells import Factor, find_deviations, find_first_equal, normalize_name
from popl.preferences.io.numbers import parse_flags
from popl.preferences.io.roles import ROLE_NAMES
from popl.preferences.io.table import Table

ITEM_NAMES = *ROLE_NAMES["item"], "candidate"
_NEVER_ATTRIBUTES = _attributes.IDENTIFIER, _attributes.TIMESTAMP
_POSITION_PATTERN = r"^(?:(?:alt|alternative|option|concept)[ _]?)?([0-9]+|\pL)$"
_SAWTOOTH_ATTRIBUTE = re.compile(r"(?i)att(?:ribute)?[\s_]*\d+\s*(?:-|$)")
_POSITION_WORDS = ("left", "middle", "center", "centre", "right"), ("top", "middle", "bottom"), ORDINALS


def find_label_columns(table: Table) -> list[str]:
    return table.find_candidates("alternative") + table.find_candidates("item", ITEM_NAMES)


def read_alternatives(table: Table, resolver: Resolver, tasks: np.ndarray, ranks: Any) -> tuple[Items, np.ndarray]:
    """Return the distinct items and each row's index into them. A column equivalent to `ranks` is excluded."""
    table.claim_column("group")
    item_name = table.claim_column("item", ITEM_NAMES)
    label_name = next(iter(table.find_candidates("alternative")), None)
    if resolver.catalog is not None:
        return _read_ids(table, resolver, item_name or label_name)
    text_name, annotators = claim_text(table), read_annotators(table)
    texts, prompts = read_texts(table, text_name, table.claim_column("prompt")) if text_name else (None, None)
    if label_name and parse_display_order(table, label_name) is not None:
        table.claim_column("alternative", [normalize_name(label_name)])
    elif label_name and (table.claim_user_columns("alternative") or get_exclusion_reason(label_name)):
        # Labels are a category, whose coefficients are the alternative constants. Many distinct values are ids.
        are_labels = len(table.factorize(label_name).levels) <= 2 * np.bincount(tasks).max()
        table.roles |= {label_name: "levels"} if are_labels else {}
    if 0 < len(annotators.levels) < len(table):
        claim_survey_weight(table, annotators.codes, tasks)
    names, exclusions = _list_attribute_columns(table), _find_exclusions(table, annotators.codes, tasks, ranks)
    kinds, owners = resolver.kinds if names else None, annotators.codes if len(annotators.levels) > 1 else tasks
    items = _attributes.read_attributes(table, kinds, exclusions, owners, is_required=not (item_name or text_name))
    attributes = [] if items.attributes is None else items.attributes.get_columns()
    has_only_labels = [column.name for column in attributes] == [label_name]
    has_only_ids = _attributes.has_constant_attributes(items) if item_name else has_only_labels
    if texts is None and (not attributes or (has_only_ids and not resolver.kinds)):
        return _read_ids(table, resolver, item_name or label_name)
    keys = [*attributes, *(part for part in (texts, prompts) if part is not None)]
    if item_name:
        ids = table.factorize(item_name)
        table.require_values(item_name, ids.is_blank)
        first_rows = find_first_equal(*keys, ids.codes)
        if not find_deviations(first_rows, ids.codes).any():
            items = replace(items, ids=ids.to_series())
        elif resolver.kinds is None:
            table.notes.append(f"Rows with the same {item_name} differ in attributes, so it is read as a category.")
            items = replace(items, attributes=pl.DataFrame([*attributes, ids.to_series().alias(item_name)]))
            table.roles[item_name] = "category"
        names.append(item_name)
    else:
        # A small table may be new answers for a model that needs a column which is excluded here, so such columns
        # still distinguish items. In a full survey, a person's age or a row's id must not create items.
        is_small = tasks.max() < MIN_PATTERN_ROWS
        unused_names = [name for name in names if name not in table.roles and not table.is_nested(name)]
        key_names = [name for name in unused_names if kinds is None and (is_small or name not in exclusions)]
        key_names = [name for name in key_names if get_exclusion_reason(name) not in _NEVER_ATTRIBUTES]
        names = [name for name in names if name not in unused_names or name in key_names]
        first_rows = find_first_equal(*keys, *(table.factorize(name).codes for name in key_names))
    rows, indices = np.unique(first_rows, return_inverse=True)
    items = replace(items, texts=texts, prompts=prompts, cells=_attributes.select_raw_columns(table, names))
    return items.take(rows), indices


def parse_display_order(table: Table, name: str) -> np.ndarray | None:
    """Return a sort key for each row if the column holds positions (1, 2, 3 or A, B, C), or None if it holds labels.

    Words such as left and right are positions only in a column that was explicitly given the role `alternative`.
    """
    column = table.factorize(name)
    values = column.normalized_levels
    if values.str.contains(_POSITION_PATTERN).all():
        tokens = values.str.extract(_POSITION_PATTERN)
        return column.broadcast([float(token) if token.isdecimal() else ord(token) for token in tokens], np.inf)
    for words in _POSITION_WORDS if table.get_user_columns("alternative") else ():
        if set(values) <= set(words):
            return column.broadcast([words.index(value) for value in values], np.inf)
    return None


def find_none_rows(table: Table, resolver: Resolver, tasks: np.ndarray, *, is_ranked: bool) -> np.ndarray:
    """Return a mask of the rows that are labelled or flagged "none", or whose attributes are all blank.

    Except with Sawtooth's level codes, which are claimed here, a row of zeros counts only if every task has one and
    some attribute is zero nowhere else.
    """
    is_none, label_names = np.zeros(len(table), bool), find_label_columns(table)
    if table.layout == "design":  # any level or item may be called "none", and a product may be all zeros
        labels = table.factorize(label_names[0])
        names = table.get_role_columns("attribute") + table.get_role_columns("item")
        is_blank = np.all([table.factorize(name).is_blank for name in names] or [is_none], axis=0)
        return is_blank | labels.broadcast(is_none_option(labels.levels), False)
    code_names = list(filter(_SAWTOOTH_ATTRIBUTE.match, table.list_unused_columns()))
    is_sawtooth = table.find_column("concept") and (code_names or table.find_column("sys_RespNum"))
    if has_level_codes := bool(is_sawtooth and resolver.kinds is None):
        table.roles |= dict.fromkeys(code_names or set(table.list_unused_columns()) - set(label_names), "levels")
    if is_ranked:
        return is_none
    ids = [] if resolver.catalog is None else resolver.get_catalog_ids().to_list()
    for column in map(table.factorize, label_names):
        is_none |= column.broadcast(is_none_option(column.levels) & ~column.levels.is_in(ids).to_numpy(), False)
    names = [name for name in _list_attribute_columns(table) if name not in label_names and not table.is_nested(name)]
    for name, is_flag_name in zip(names, is_none_option(names), strict=True):
        if is_flag_name and (flags := parse_flags(table, name)).min() == 0 and np.bincount(tasks, flags).max() == 1:
            is_none, table.roles[name] = is_none | (flags == 1), "marks none of these"
    columns = [table.factorize(name) for name in names if not get_exclusion_reason(name)]
    columns = [column for column in columns if find_deviations(column.codes, tasks).any()]
    if is_none.any() or not columns or resolver.catalog is not None:
        return is_none
    is_blank = np.array([column.is_missing for column in columns])
    is_zero = is_blank | list(map(_find_zero_cells, columns))
    is_none = np.asarray(is_zero.all(axis=0))
    has_reserved_zero = (~is_zero[:, ~is_none].any(axis=1) & [len(column.levels) > 2 for column in columns]).any()
    if has_level_codes or (len(columns) > 1 and has_reserved_zero and (np.bincount(tasks, is_none) == 1).all()):
        return is_none
    # A row with an id or a text is an item, and a single blank attribute may be a level or a missing value.
    counts = np.bincount(tasks, is_none := np.asarray(is_blank.all(axis=0)))
    id_names = table.find_candidates("item", ITEM_NAMES)
    has_ids = any((~table.factorize(name).is_blank & is_none).any() for name in id_names)
    is_plausible = counts.max() == 1 and (len(columns) > 1 or counts.min() == 1)
    return is_none & (is_plausible and not has_ids and not table.find_candidates("text"))


def _find_zero_cells(column: Factor) -> np.ndarray:
    levels = column.normalized_levels.to_list()
    return column.broadcast(is_none_option(levels) | np.array([level == "0" for level in levels], bool), False)


def _list_attribute_columns(table: Table) -> list[str]:
    return [name for name in table.columns if table.roles.get(name, "attribute") in ("attribute", "levels")]


def _read_ids(table: Table, resolver: Resolver, name: str | None) -> tuple[Items, np.ndarray]:
    name = name or table.require_column("item")
    table.claim_user_columns("alternative")
    table.roles[name] = "item"
    items, (indices,) = resolver.resolve_ids(table, [name])
    return items, indices


def _find_exclusions(table: Table, annotators: np.ndarray, tasks: np.ndarray, ranks: Any) -> dict[str, str]:
    """Return the unclaimed columns that cannot explain a choice, with the reason for each."""
    reasons, task_count, ranks = {}, tasks.max() + 1, None if table.layout == "qualtrics" else ranks
    has_ids = annotators.min() >= 0
    for name in table.list_unused_columns(include_nested=False):
        codes, level_count = table.factorize(name).codes, len(table.factorize(name).levels)
        if task_count < len(table) and not find_deviations(codes, tasks).any():
            reasons[name] = "the same for all alternatives of a question"
        elif level_count > 1 and has_ids and not find_deviations(codes[codes >= 0], annotators[codes >= 0]).any():
            # If each person has only one row, every column is constant per person.
            reasons |= {name: "it describes the person"} if annotators.max() + 1 < len(table) else {}
        elif ranks is not None and task_count >= MIN_PATTERN_ROWS and level_count <= len(np.unique(ranks)):
            reasons |= {} if find_deviations(ranks, codes + 1).any() else {name: "a copy of the answer"}
    return reasons
