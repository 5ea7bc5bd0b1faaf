"""The table that `popl design` writes, with answers. It is a long layout whose attributes may have any name."""

import re
from dataclasses import replace
from string import ascii_lowercase

import numpy as np
import polars as pl

from popl.preferences._annotators import is_weight_name
from popl.preferences._attributes import parse_design_column
from popl.preferences._preferences import Preferences
from popl.preferences.formats.answers import SKIP_WORDS, apply_codes, is_none_option
from popl.preferences.formats.reshape import PERSON_NAMES, TASK
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.survey import read_survey
from popl.preferences.io.cells import (
    UNKNOWN,
    Factor,
    find_deviations,
    find_duplicates,
    find_first_equal,
    normalize_name,
)
from popl.preferences.io.numbers import parse_flags, parse_numbers, require_flags
from popl.preferences.io.roles import ROLE_NAMES
from popl.preferences.io.table import MAX_INVALID_FRACTION, Table
from popl.support import InputError

OFFERS_NONE = "offers_none"  # a flag column: a task with no chosen row chose "none of these"
LEVEL_NUMBER = "_level_number"  # the suffix of a column that numbers an attribute's levels in their listed order
_KEYS = "version", "task", "alternative", "holdout"
_ANSWER_NAMES = {"choice": (*ROLE_NAMES["choice"], "ischosen"), "best": ROLE_NAMES["best"], "rank": ("rank",)}
_WEIGHT_NAMES = *ROLE_NAMES["weight"], *ROLE_NAMES["survey_weight"]


def is_reserved_name(name: str, *, is_profile: bool) -> bool:
    """Return whether this layout would not read a column of this name as an attribute, or as a profile column."""
    names = *_KEYS, "annotator", "respondent", "choice", "best", "worst", "item", normalize_name(OFFERS_NONE)
    is_special = bool(re.match(r"\(.*\)$|\^.*\$$|\*$", name))  # a generated column's name, or a polars selector
    is_special |= name.endswith(LEVEL_NUMBER)
    return normalize_name(name) in names or is_special or (is_profile and _is_weight(name))


def read_levels(levels: pl.Series, *, as_category: bool = False) -> pl.Series:
    """Return `levels` as this layout reads them from a CSV file: as floats, or as strings."""
    table = Table("levels", {levels.name: levels.cast(pl.String)}, range(len(levels)), separator=",")
    return parse_design_column(table, levels.name, as_category=as_category)


def matches_layout(table: Table) -> bool:
    return all(name in map(normalize_name, table.columns) for name in _KEYS)


def is_unanswered(table: Table) -> bool:
    """Return whether `table` is a design without an annotator or answer column."""
    names = "annotator", "respondent", "choice", "best"
    if not matches_layout(table) or any(table.find_candidates(name, [name]) for name in names):
        return False
    return not find_duplicates(*(table.factorize(table.find_column(name) or name).codes for name in _KEYS)).any()


def read_design(table: Table, resolver: Resolver) -> Preferences:
    table.layout = "design"
    table.claim_column("item", ["item"])
    version_name, task_name, label_name, _ = (table.require_column(name, [name]) for name in _KEYS)
    for name in version_name, task_name, label_name:
        table.require_values(name)
    keys = [table.factorize(name).codes for name in (version_name, task_name)]
    cells = find_first_equal(*keys, table.factorize(label_name).codes)
    answer_names, has_none = claim_answer(table), False
    for name in table.find_columns([normalize_name(OFFERS_NONE)]):
        table.roles[name], has_none = "offers none of these", bool(require_flags(table, name).any())
    level_orders = _read_level_orders(table)
    _claim_attributes(table, find_first_equal(*keys), cells)
    if person_name := table.claim_first_column("annotator", (*PERSON_NAMES, "responseid")):
        table.require_values(person_name)
        keys.append(table.factorize(person_name).codes)
        _claim_profiles(table, keys[-1])
    elif find_duplicates(cells).any():
        raise table.make_missing_error("respondent", "Add it, or select it with --column annotator=NAME.")
    table.set_column(TASK, pl.Series(tasks := find_first_equal(*keys)), "task")
    is_blank_task = np.bincount(tasks, ~table.factorize(answer_names[0]).is_missing)[tasks] == 0
    if has_none and is_blank_task.any():
        table.notes.append(f'A task whose {answer_names[0]} is empty is unanswered. For "none of these", write none.')
    table.drop_rows(is_blank_task, "rows of unanswered tasks")
    for name in answer_names if not table.get_role_columns("rank") else ():
        _convert_labels(table, name, has_none=has_none and name == answer_names[0])
    prefs = read_survey(table, resolver, has_none=has_none)
    return replace(prefs, items=replace(prefs.items, level_orders=level_orders)) if level_orders else prefs


def claim_answer(table: Table) -> list[str]:
    """Return the column of choices, best picks or ranks, and then any of worst picks."""
    roles = sorted(
        _ANSWER_NAMES, key=lambda role: (not table.find_candidates(role, ()), not table.find_columns([role]))
    )
    for role, names in *((role, _ANSWER_NAMES[role]) for role in roles), ("choice", ("answer", "response")):
        if name := table.claim_first_column(role, names):
            worst_name = table.claim_column("worst", ROLE_NAMES["worst"] if role == "best" else ["worst"])
            return [name, worst_name] if worst_name else [name]
    raise InputError(
        f"{table.source} has no answers: no column choice, or best and worst. Add that to each respondent's copy of a "
        "design's rows, or give both the design and a table of respondent, version, task and choice."
    )


def _convert_labels(table: Table, name: str, *, has_none: bool) -> None:
    """If the column `name` has one label for each task, such as 2, B or an item, convert it to flags."""
    tasks, column = table.get_series(TASK).to_numpy(), table.factorize(name)
    codes, is_filled = np.full(tasks.max() + 1, UNKNOWN), ~column.is_missing
    if find_deviations(column.codes[is_filled], tasks[is_filled]).any():
        return
    # A label may be on one row of its task, but a column with no label besides 1 and none is then one of flags.
    is_label = (parse_flags(table, name) < 0) & ~column.broadcast(is_none_option(column.levels), True) & is_filled
    if find_deviations(is_filled, tasks).any() and is_label.sum() <= MAX_INVALID_FRACTION * is_filled.sum():
        return
    apply_codes(table, name)
    column, role = table.factorize(name), table.roles[name]
    codes[tasks[is_filled]] = column.codes[is_filled]
    labels = Factor(codes[tasks], column.normalized_levels)
    numbers = _parse_positions(labels)
    match_masks = [numbers == _parse_positions(table.factorize(table.require_column("alternative")))]
    for item_name in table.get_role_columns("item"):
        match_masks.append((labels.to_series() == table.normalize_column(item_name)).fill_null(False).to_numpy())
    is_picked = max(match_masks, key=np.count_nonzero)
    is_declined = labels.broadcast(is_none_option(labels.levels), False)
    if has_none:
        is_declined |= (numbers == 0) | (numbers == np.bincount(tasks)[tasks] + 1)
        is_declined |= labels.broadcast(labels.levels.str.contains(r"\bnone\b"), False)
    has_pick = np.bincount(tasks, is_picked)[tasks] > 0
    is_skipped = labels.broadcast([normalize_name(label) in SKIP_WORDS for label in labels.levels], True) & ~has_pick
    advice = ", which is not an alternative of its task. Write its number from 1, or add --column code=VALUE:none"
    table.set_column(name, Factor(labels.codes, column.levels).to_series())
    is_invalid = table.reject_values(~(has_pick | is_declined | is_skipped), name, f"{advice} or :skip.", tasks)
    flags = np.where(is_declined & ~has_pick, "none", np.where(is_picked, "1", "0"))
    table.roles[name] = f"{role}, by label"
    table.set_column(f"({role})", pl.Series(flags), role)
    table.drop_rows(is_invalid)
    table.drop_rows(is_skipped[~is_invalid] & (role != "worst"), "rows of unanswered tasks")


def _parse_positions(column: Factor) -> np.ndarray:
    """Parse labels such as 2, B and "Option 2". Others are NaN."""
    tokens = column.normalized_levels.str.extract(r"^(?:\pL+[ _]|alt|option|concept)?([0-9]{1,6}|[a-z])$")
    numbers = tokens.replace(list(ascii_lowercase), [str(number) for number in range(1, 27)]).cast(pl.Float64)
    return column.broadcast(numbers.to_numpy(), np.nan)


def _read_level_orders(table: Table) -> dict[str, list[str]]:
    """Return the levels of each attribute that has a column of level numbers, in the order of those numbers."""
    orders = {}
    for name in table.list_unused_columns(include_nested=False):
        if name.endswith(LEVEL_NUMBER):
            table.roles[name] = "order of levels"
            if attribute := table.find_column(name.removesuffix(LEVEL_NUMBER)):
                cells = table.factorize(attribute).to_series().gather(parse_numbers(table, name).argsort(kind="stable"))
                orders[attribute] = cells.drop_nulls().unique(maintain_order=True).to_list()
    return orders


def _claim_attributes(table: Table, tasks: np.ndarray, cells: np.ndarray) -> None:
    """An attribute differs between a task's alternatives, and the version, task and alternative determine it."""
    for name in table.list_unused_columns(include_nested=False):
        codes = table.factorize(name).codes
        is_row_id = len(table.factorize(name).levels) == len(table) > 20
        if find_deviations(codes, tasks).any() and not (find_deviations(codes, cells).any() or is_row_id):
            table.roles[name] = "attribute"


def _claim_profiles(table: Table, annotators: np.ndarray) -> None:
    """A column that is constant for each person is a profile column, unless most of its values are unique."""
    for name in table.list_unused_columns(include_nested=False):
        column = table.factorize(name)
        if not (_is_weight(name) or normalize_name(name) == "group" or find_deviations(column.codes, annotators).any()):
            table.roles[name] = "profile" if 2 * len(column.levels) <= annotators.max() + 1 else "ignore"


def _is_weight(name: str) -> bool:
    return is_weight_name(name) or normalize_name(name) in _WEIGHT_NAMES
