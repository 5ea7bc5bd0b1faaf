"""Build a table from the string cells of a CSV file or worksheet: locate the header and drop non-data rows."""

import re
from collections.abc import Sequence
from itertools import compress
from statistics import median_low

import numpy as np
import polars as pl

from popl.preferences.io.cells import factorize, normalize_name
from popl.preferences.io.frames import index_columns
from popl.preferences.io.numbers import parse_numbers
from popl.preferences.io.roles import HEADER_NAMES, Options
from popl.preferences.io.table import Table

HEAD_ROW_COUNT = 60  # the number of rows that are searched for the header
Row = Sequence[str | None]


def drop_blanks(row: Row) -> list[str]:
    return [cell for cell in row if cell and cell.strip()]


def count_known_names(row: Row, options: Options) -> int:
    user_names = {normalize_name(name) for _, name in options.list_columns()}
    return len({normalize_name(cell) for cell in drop_blanks(row) if len(cell) < 200} & (HEADER_NAMES | user_names))


def find_header(rows: Sequence[Row], options: Options) -> int:
    """Return the index of the first widest row with known names, or else of the first row as full as the data.

    Below a full row, a header needs two known names or a preceding empty row.
    """
    filled_counts = [len(drop_blanks(row)) for row in rows]
    median_count = median_low(list(filter(None, filled_counts)) or [0])
    data_width = max(median_count, min(2, max(filled_counts[-2:], default=0)))
    first_full_row, widths = None, {}
    for index, (row, cell_count) in enumerate(zip(rows, filled_counts, strict=True)):
        name_count, is_narrow = count_known_names(row, options), cell_count < max(data_width, 2)
        if not cell_count or (is_narrow and name_count < 2 and drop_blanks(row)[0].startswith(("# ", "```", "sep="))):
            continue  # an empty row or a comment
        min_name_count = 1 if first_full_row is None or not filled_counts[index - 1] else 2
        if cell_count >= min(2, data_width) and name_count >= min_name_count:
            widths[index] = max(column for column, cell in enumerate(row) if drop_blanks([cell]))
        has_unnamed_index = cell_count > 1 and not row[0]
        if first_full_row is None and cell_count + has_unnamed_index >= data_width:
            first_full_row = index
    return max(widths, key=widths.__getitem__, default=first_full_row or 0)


def build_table(source: str, grid: Sequence[pl.Series], header_index: int, separator: str, options: Options) -> Table:
    """Each column of `grid` starts with its header cell, which is in row `header_index` of the file."""
    is_filled = (drop_blanks([column[0]]) or column.str.strip_chars().str.len_bytes().sum() for column in grid)
    columns = [(column[0] or "", column.slice(1)) for column in compress(grid, is_filled)]
    row_numbers = range(header_index + 2, header_index + 1 + len(grid[0]))
    table = Table(source, index_columns(source, columns), row_numbers, separator=separator, options=options)
    table.header_row_number = header_index + 1
    if header_index:
        table.notes.append(f"The header of {source} is row {header_index + 1}; the rows above it were skipped.")
    if len(table) and grid[0][-1] == "```":  # the end of a Markdown code block
        table.drop_rows(np.arange(len(table)) == len(table) - 1, allow_empty=True)
    _drop_empty_rows(table)
    if len(table.columns) > 1:
        _drop_extra_headers(table)
        _drop_totals(table)
    return table


def _drop_empty_rows(table: Table) -> None:
    is_empty = np.ones(len(table), bool)
    for index, name in enumerate(table.columns):
        # The first column's factor is cached for the readers. The others are usually read in only a few rows.
        column = factorize(table.get_series(name).filter(is_empty)) if index else table.factorize(name)
        is_empty[is_empty] = column.is_blank
        if not is_empty.any():
            return
    if inner_count := int(np.trim_zeros(~is_empty, "b").size - np.count_nonzero(~is_empty)):
        table.notes.append(f"Empty rows skipped in {table.source}: {inner_count:,}.")
    table.drop_rows(is_empty, allow_empty=True)


def _drop_extra_headers(table: Table) -> None:
    """Drop repeats of the header, and the rows of question texts and import ids that Qualtrics writes below it."""
    is_label = table.get_series(next(iter(table.columns))).head(2).str.contains(r"""^\{["']ImportId""")
    label_count = max(is_label.arg_true(), default=-1) + 1
    if len(table) and (name := table.find_columns(["responseid"])):
        label_count = max(label_count, table.get_series(name[0])[0] == "Response ID")
    table.drop_rows(np.arange(len(table)) < label_count, "rows of column labels", allow_empty=True)
    is_header = pl.Series([True])
    for column_name in table.columns:
        if not (is_header := is_header & table.get_series(column_name).eq_missing(column_name)).any():
            return
    table.drop_rows(is_header.to_numpy(), "repeats of the header", allow_empty=True)


def _drop_totals(table: Table) -> None:
    first_name, *names = table.columns
    if len(table) > 1 and re.fullmatch(r"(?:grand)?totals?|sum", normalize_name(str(table.get_series(first_name)[-1]))):
        columns = [parse_numbers(table, name) for name in names if table.get_series(name)[-1]]
        is_numeric = not np.isnan([values[-1] for values in columns]).any()
        if is_numeric and any(np.isclose(np.nansum(values[:-1]), values[-1]) for values in columns):
            table.drop_rows(np.arange(len(table)) == len(table) - 1, "rows of totals")
