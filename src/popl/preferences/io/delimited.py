"""Read and write CSV. Every cell is read as a string, which preserves 007, NA and 1e3."""

import csv
import io
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from popl.preferences.io.grid import HEAD_ROW_COUNT, build_table, count_known_names, drop_blanks, find_header
from popl.preferences.io.limits import MAX_LINE_BYTES, check_line_lengths, check_shape
from popl.preferences.io.roles import Options
from popl.preferences.io.table import Table
from popl.support import InputError, PathLike, atomic_output, escape_controls

_BATCH_SIZE = 512  # rows; below the garbage collector's threshold
# A spreadsheet evaluates a cell that matches, unless it is a plain number. A leading apostrophe escapes it. Cells
# with apostrophes before such a character are escaped too, so that unescaping is exact.
_FORMULA = r"^'*(?:[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
_NUMBER = r"^[+-]?[0-9]+(?:\.[0-9]+)?$"


class _Dialect(NamedTuple):
    score: tuple[int, ...]
    separator: str
    header_index: int
    column_count: int
    is_padded: bool  # a space follows each separator
    is_list: bool  # the separator occurs only as punctuation in some lines


def parse_csv(source: str, data: bytes, options: Options) -> Table:
    check_line_lengths(source, data)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    dialects = [_detect_dialect(data, mark, options) for mark in ",;\t|" if mark == "," or mark.encode() in data]
    dialect = max(dialects)
    if is_list := all(candidate.is_list for candidate in dialects):
        lines = [["".join(row)] for row in _read_head(data, dialect.separator)]
        dialect = dialect._replace(header_index=find_header(lines, options), column_count=1, is_padded=False)
    blocks = [np.frombuffer(data, np.uint8)[start : start + 2**20] for start in range(0, len(data), 2**20)]
    line_count = max(sum(np.count_nonzero(block == newline) for block in blocks) for newline in b"\r\n")
    check_shape(source, int(line_count), dialect.column_count)
    grid = _parse_standard_csv(data, dialect) or _parse_irregular_csv(source, data, dialect, is_list=is_list)
    grid = list(map(unescape_formulas, grid)) if b"'" in data else grid
    return build_table(source, grid, dialect.header_index, dialect.separator, options)


def _iterate_rows(data: bytes, separator: str, **options: Any) -> Iterator[list[str]]:
    return csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""), delimiter=separator, **options)


def _read_head(data: bytes, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(_iterate_rows(data, separator), HEAD_ROW_COUNT))
    return rows


def _detect_dialect(data: bytes, separator: str, options: Options) -> _Dialect:
    header_index = find_header(rows := _read_head(data, separator), options)
    header = (rows[header_index] if rows else []) or [""]
    filled_count, name_count = len(drop_blanks(header)), count_known_names(header, options)
    is_rectangular = not any(drop_blanks(row[len(header) :]) for row in rows[header_index + 1 :])
    is_padded = filled_count > 1 and all(cell.startswith(" ") for cell in drop_blanks(header[1:]))
    rows = [row for row in rows if drop_blanks(row)]
    rows = [row[:-1] for row in rows] if not any(row[-1] for row in rows) else rows  # a separator ends each line
    is_prose = all(cell.startswith(" ") for row in rows for cell in row[1:])
    is_ragged = any(len(row) == 1 for row in dropwhile(lambda row: len(row) == 1, rows))
    is_mostly_unsplit = 2 * sum(len(row) == 1 for row in rows) > len(rows)
    is_list = is_prose + is_ragged + is_mostly_unsplit >= 2 and not (name_count and filled_count > 1)
    score = name_count, filled_count > 1, is_rectangular, -header_index, filled_count, -",;\t|".find(separator)
    return _Dialect(score, separator, header_index, len(header), is_padded, is_list)


def _parse_standard_csv(data: bytes, dialect: _Dialect) -> list[pl.Series] | None:
    """Parse RFC 4180 with polars. Returns None for stray quotes, bare CRs, padding and long rows."""
    if dialect.is_padded or dialect.column_count == 1:
        return None
    if b'"' in data or b"\r" in data:
        characters = np.frombuffer(b"\n" + data + b"\n", np.uint8)
        quotes, is_boundary = np.flatnonzero(characters == ord('"')), np.zeros(256, bool)
        is_boundary[list(f'"\r\n{dialect.separator}'.encode())] = True
        has_bare_cr = (characters[np.flatnonzero(characters == ord("\r")) + 1] != ord("\n")).any()
        neighbors = characters.take(quotes[::2] - 1), characters.take(quotes[1::2] + 1)
        if has_bare_cr or len(quotes) % 2 or not all(is_boundary.take(outside).all() for outside in neighbors):
            return None
    skipped_rows = islice(_iterate_rows(data, dialect.separator), dialect.header_index)
    line_count = sum(1 + "".join(row).count("\n") for row in skipped_rows)
    schema = dict.fromkeys(map(str, range(dialect.column_count)), pl.String)
    with suppress(pl.exceptions.PolarsError):
        body = data.split(b"\n", line_count)[-1]
        frame = pl.read_csv(body, has_header=False, separator=dialect.separator, schema=schema, null_values="")
        return frame.get_columns()
    return None


def _parse_irregular_csv(source: str, data: bytes, dialect: _Dialect, *, is_list: bool = False) -> list[pl.Series]:
    """Parse with the csv module, which accepts what spreadsheets accept and locates errors."""
    rows = _iterate_rows(data, dialect.separator, strict=True, skipinitialspace=dialect.is_padded)
    if is_list:
        rows = ([dialect.separator.join(row[:-1] if row[-1:] == [""] else row)] for row in rows)
    column_count, row_count, batches, batch = dialect.column_count, 0, list[pl.Series](), list[list[str]]()
    try:
        batch.extend(islice(rows, dialect.header_index))
        while batch or not batches:
            row_count, batch = row_count + len(batch), []
            batch.extend(islice(rows, _BATCH_SIZE))
            for index, row in enumerate(batch) if set(map(len, batch)) != {column_count} else ():
                if drop_blanks(row[column_count:]):
                    counts = f"row {row_count + index + 1}: {len(row):,} cells, but the header has {column_count:,}"
                    raise InputError(f"{source}, {counts}. Quote each cell that contains {dialect.separator!r}.")
                batch[index] = row[:column_count] + [""] * (column_count - len(row))
            batches.append(pl.Series(list(chain.from_iterable(batch)), dtype=pl.String))
    except csv.Error as error:
        message = f'a quoted cell is not terminated ({error}). Close it, and write a quote inside it as "".'
        raise InputError(f"{source}, row {row_count + len(batch) + 1}: {message}") from error
    cells = pl.concat(batches, rechunk=True).replace("", None).extend_constant(None, column_count * (row_count == 0))
    return [cells.gather_every(column_count, index) for index in range(column_count)]


def write_csv(frame: pl.DataFrame, path: PathLike | None = None, *, private: bool = False) -> None:
    """Write `frame` atomically to `path`, or to standard output with terminal control codes escaped."""
    strings = (column for column in frame if isinstance(column.dtype, pl.String | pl.Categorical | pl.Enum))
    escaped = frame.with_columns(_escape_formulas(column.cast(pl.String)) for column in strings)
    escaped.columns = _escape_formulas(pl.Series(frame.columns, dtype=pl.String)).to_list()
    if path is None:
        sys.stdout.write(escape_controls(escaped.write_csv()))
    else:
        with atomic_output(path, private=private) as temporary_path, temporary_path.open("wb") as file:
            escaped.write_csv(file)


def _escape_formulas(cells: pl.Series) -> pl.Series:
    return ("'" + cells).zip_with(cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER), cells).alias(cells.name)


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Remove the apostrophes that `write_csv` adds."""
    if not (has_apostrophe := cells.str.starts_with("'")).any():
        return cells
    return cells.str.slice(1).zip_with((has_apostrophe & cells.str.contains(_FORMULA)).fill_null(False), cells)
