"""The reshapes that layouts share: wide to long, and rankings to pairs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from popl.preferences._annotators import is_weight_name
from popl.preferences.io.cells import normalize_name, to_strings
from popl.preferences.io.limits import check_pair_count, check_shape
from popl.preferences.io.roles import ROLE_NAMES
from popl.preferences.io.table import Column, Table
from popl.support.arrays import concatenate_ranges, find_run_starts

TASK, RANK = "(task)", "(rank)"  # generated columns, whose values need no validation
PERSON_NAMES = *ROLE_NAMES["annotator"], "id", "caseid", "user", "subject", "individual"
_INHERITED_ROLES = "annotator", "weight", "survey_weight", "group", "profile", "prompt", "holdout"
_INDEXED_NAME = re.compile(r"(.*?)(\d{1,6}|(?<=[\W_])[A-Za-z](?=\W*$)|(?<=[a-z])[A-Z]$)(\D*)")


class Pairs(NamedTuple):
    better: np.ndarray  # entry indices
    worse: np.ndarray
    tie: np.ndarray
    weight: np.ndarray


def split_index(name: str) -> tuple[str, str] | None:
    """Split a name such as system1Id, Q1[2] or response_a into its stem and its last number or letter."""
    match = _INDEXED_NAME.fullmatch(name) if len(name) < 200 else None
    return match and ((match[1] + match[3]).strip(" _.-[]()"), match[2].lower())


def find_families(table: Table) -> dict[str, dict[str, str]]:
    """Group the unclaimed columns that differ only in an index. Returns column names by normalized stem and index."""
    families: dict[str, dict[str, str]] = {}
    for name in table.list_unused_columns():
        if parts := split_index(name):
            families.setdefault(normalize_name(parts[0]), {})[parts[1]] = name
    ordered = {stem: sorted(family.items(), key=lambda entry: entry[0].zfill(6)) for stem, family in families.items()}
    return {stem: dict(entries) for stem, entries in ordered.items() if len(entries) > 1}


def gather_cells(table: Table, names: Sequence[str | None], rows: np.ndarray, indices: np.ndarray) -> Column:
    """Return the cell of column `names[index]` for each row and index. A name of None is a column of nulls."""
    return _concatenate_columns(table, names)[indices * len(table) + rows]


def _concatenate_columns(table: Table, names: Sequence[str | None]) -> Column:
    if any(name and table.is_nested(name) for name in names):
        cells = (cell for name in names for cell in (table.get_objects(name) if name else [None] * len(table)))
        return np.fromiter(cells, object)
    columns = {name: table.get_series(name) for name in names if name}
    if len({column.dtype for column in columns.values()}) > 1:
        columns = {name: to_strings(column) for name, column in columns.items()}
    nulls = next(iter(columns.values())).clear(len(table))
    return pl.concat([columns[name] if name else nulls for name in names], rechunk=True)


def expand_rows(table: Table, rows: np.ndarray, extra_names: Iterable[str] = ()) -> Table:
    """Return a long table of `rows`, with the columns that describe a person or task. Each source row is a task."""
    names = [name for name, role in table.roles.items() if role in _INHERITED_ROLES]
    long_table = table.take(rows, [*names, *table.get_user_columns("profile"), *extra_names])
    long_table.set_column(TASK, pl.Series(rows), "task")
    return long_table


def stack_columns(
    table: Table, families: Mapping[str, Sequence[str | None]], key: str | None = None, extra_names: Iterable[str] = ()
) -> tuple[Table, np.ndarray]:
    """Reshape to one row per source row and position, with one column per family. Also returns the positions.

    Positions where the family `key` is blank are omitted.
    """
    position_count = len(next(iter(families.values())))
    check_shape(table.source, len(table) * position_count, len(families))
    columns = {stem: _concatenate_columns(table, names) for stem, names in families.items()}
    is_present = np.ones(position_count * len(table), bool)
    if isinstance(key_cells := columns.get(key or ""), pl.Series):  # a sparse table is mostly null
        is_present = key_cells.is_not_null().to_numpy()
    rows, positions = np.nonzero(is_present.reshape(position_count, -1).T)
    long_table = expand_rows(table, rows, extra_names)
    for stem, cells in columns.items():
        long_table.set_column(stem, cells[positions * len(table) + rows])
    if key:
        positions = positions[long_table.drop_rows(long_table.find_blanks(key), allow_empty=True)]
    return long_table, positions


def list_person_columns(table: Table) -> list[str]:
    """Return the unclaimed columns of a wide survey that the long reader may need: ids, weights and explicit roles."""
    explicit = {table.find_column(name) for _, name in table.options.list_columns()}
    known_names = {*PERSON_NAMES, *ROLE_NAMES["weight"], *ROLE_NAMES["holdout"], "group", "prompt"}
    names = (name for name in table.columns if name not in table.roles)
    return [name for name in names if name in explicit or normalize_name(name) in known_names or is_weight_name(name)]


def expand_rankings(source: str, tasks: np.ndarray, ranks: np.ndarray, *, has_ties: bool) -> Pairs:
    """Pair each entry with every entry of its task that has a greater rank, in task order.

    The likelihood joins one winner's pairs into one choice, so a ranking of k counts as k - 1 choices. With
    `has_ties`, m entries of equal rank are also paired as ties, whose weights sum to m - 1.
    """
    order = np.lexsort((ranks, tasks))
    tasks, ranks, entries = tasks[order], ranks[order], np.arange(len(order))
    task_starts, rank_starts = find_run_starts(tasks), find_run_starts(tasks, ranks)
    task_ends, rank_ends = (np.repeat(starts[1:], np.diff(starts)) for starts in (task_starts, rank_starts))
    first_partners = entries + 1 if has_ties else rank_ends
    counts = task_ends - first_partners
    check_pair_count(source, counts.sum())
    better, worse = np.repeat(entries, counts), concatenate_ranges(first_partners, counts)
    tie, tie_sizes = worse < rank_ends[better], np.repeat(np.diff(rank_starts), np.diff(rank_starts))
    return Pairs(order[better], order[worse], tie, np.where(tie, 2 / tie_sizes[better], 1))
