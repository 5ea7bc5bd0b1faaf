"""Tables from data frames, data sets, lists of records and mappings of columns."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import methodcaller
from typing import Any

import numpy as np
import polars as pl

from popl.preferences.io.cells import format_list, quote
from popl.preferences.io.limits import check_shape
from popl.preferences.io.table import Column, Table
from popl.support import InputError

_LOCATION_FORMAT = "row {} (from 0)"
_DTYPES = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}


def convert_frame(frame: Any, source: str) -> Table:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        columns = [(column.name, convert_column(column)) for column in frame.lazy().collect()]
    elif hasattr(frame, "iloc") and hasattr(frame, "columns"):
        if any(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)
        columns = [(str(name), convert_column(column)) for name, column in frame.items()]
    elif isinstance(frame, Mapping):
        if any(hasattr(split, "column_names") for split in frame.values()):
            raise InputError(f"{source} has the splits {format_list(map(str, frame))}. Pass one of them.")
        if not all(isinstance(cells, Iterable) and not isinstance(cells, str) for cells in frame.values()):
            return convert_records([frame], source)
        columns = [(str(name), convert_column(cells)) for name, cells in frame.items()]
    elif hasattr(frame, "with_format") and hasattr(frame, "num_rows"):  # a datasets.Dataset
        return convert_frame(frame.with_format(None)[:], source)
    elif hasattr(frame, "__arrow_c_stream__"):
        return convert_frame(pl.DataFrame(frame), source)
    elif isinstance(frame, Iterable) and not isinstance(frame, bytes):
        return convert_records(list(frame), source)
    else:
        raise InputError(f"{source} must be a path, a frame or a list of dicts, not {type(frame).__name__}.")
    if len(lengths := {len(column) for _, column in columns}) > 1:
        sizes = format_list(f"{name} {len(column):,}" for name, column in columns)
        raise InputError(f"The columns of {source} differ in length: {sizes}.")
    return Table(source, index_columns(source, columns), range(max(lengths, default=0)), _LOCATION_FORMAT)


def convert_records(
    records: Sequence[Any], source: str, row_numbers: Any = None, location_format: str = _LOCATION_FORMAT
) -> Table:
    table = Table(source, {}, range(len(records)) if row_numbers is None else row_numbers, location_format)
    if not all(issubclass(record_type, Mapping) for record_type in set(map(type, records))):
        row = next(row for row, record in enumerate(records) if not isinstance(record, Mapping))
        raise table.make_error(row, f'{quote(records[row])} is not a record. Write {{"chosen": ...}}.')
    names = dict.fromkeys(chain.from_iterable(records))
    check_shape(source, len(records), len(names))
    columns = ((str(name), convert_column(list(map(methodcaller("get", name), records)))) for name in names)
    table.columns = index_columns(source, columns)
    return table


def index_columns(source: str, named_columns: Iterable[tuple[str, Column]]) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for index, (raw_name, column) in enumerate(named_columns):
        if (name := raw_name.strip() or f"Unnamed: {index}") in columns:
            raise InputError(f"{source} has two columns named {quote(name)}. Rename or delete one.")
        columns[name] = column
    return columns


def convert_column(cells: Any) -> Column:
    """Convert any sequence to a Column, without requiring pyarrow."""
    if isinstance(cells, pl.Series):
        if cells.dtype != pl.Object:
            return cells
    elif hasattr(cells, "isna"):  # pandas
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "iufb":
            return pl.Series(cells.to_numpy())
        column = convert_column(cells.to_numpy(object, na_value=None).tolist())
        if cells.dtype.name == "category" and isinstance(column, pl.Series):
            return pl.Series(list(map(_format_scalar, column)), dtype=pl.Categorical(pl.Categories.random()))
        return column
    elif hasattr(cells, "__array__"):
        if (cells := np.asarray(cells)).ndim == 1 and cells.dtype.kind in "iufb":
            return pl.Series(cells)
        cells = cells.tolist()
    cells = list(cells.values() if isinstance(cells, Mapping) else cells)
    cell_types = set(map(type, cells)) - {type(None)}
    if any(issubclass(cell_type, list | tuple | Mapping | np.ndarray | bytes) for cell_type in cell_types):
        return np.fromiter(cells, object, len(cells))
    try:
        dtype = _DTYPES.get(next(iter(cell_types))) if len(cell_types) == 1 else None
        if dtype and (dtype != pl.Int64 or all(cell is None or abs(cell) < 2**63 for cell in cells)):
            return pl.Series(cells, dtype=dtype)
        return pl.Series(list(map(_format_scalar, cells)), dtype=pl.String)
    except UnicodeEncodeError as error:
        raise InputError(f"The text {error.object[:50]!a} has an unpaired surrogate. Correct or delete it.") from error


def _format_scalar(cell: Any) -> str | None:
    if isinstance(cell, float | np.floating):
        cell = float(cell)
        return None if math.isnan(cell) else str(int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell)
    return None if cell is None else str(cell).lower() if isinstance(cell, bool | np.bool_) else str(cell)
