"""Parse Excel workbooks."""

import io
import re
import zipfile
import zlib
from collections.abc import Callable

import fastexcel
import polars as pl

from popl.preferences.io.cells import format_list, normalize_name
from popl.preferences.io.delimited import unescape_formulas
from popl.preferences.io.grid import HEAD_ROW_COUNT, build_table, find_header
from popl.preferences.io.limits import MAX_WORKSHEET_CELLS, check_decompressed_size, check_shape
from popl.preferences.io.roles import Options, format_options
from popl.preferences.io.table import WORKSHEET, Table
from popl.support import InputError

_ERRORS = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, fastexcel.FastExcelError, pl.exceptions.PanicException


def parse_workbook(source: str, data: bytes, options: Options, is_relevant: Callable[[Table], bool]) -> Table:
    """Return the worksheet named in `options`, else the only relevant one, else the largest."""
    try:
        _check_size(source, data)
        book = fastexcel.read_excel(data)
        grids = {name: grid for name in book.sheet_names if not (grid := _load_sheet(book, name)).is_empty()}
    except _ERRORS as error:
        raise InputError(f"{source} is not a valid .xlsx workbook. Save it again, or as CSV.") from error
    if not grids:
        raise InputError(f"{source} is empty.")
    tables = {}
    for name, grid in grids.items():
        header_index = find_header(grid.head(HEAD_ROW_COUNT).rows(), options)
        columns = list(map(unescape_formulas, grid.slice(header_index)))
        label = source if len(grids) == 1 else f"{source} (sheet {name})"
        tables[name] = build_table(label, columns, header_index, WORKSHEET, options)
    requested = [normalize_name(name) for name in options.consume_values("sheet")]
    names = [name for name in tables if normalize_name(name) in requested][:1]
    if not names and requested and "sheet" in options.arguments:
        raise InputError(f"{source} has no sheet {options.arguments['sheet'][0]!r}, only {format_list(tables)}.")
    if len(names := names or [name for name, table in tables.items() if is_relevant(table)]) > 1:
        option = format_options(sheet=names[0])
        raise InputError(f"{source} has the candidate sheets {format_list(names)}. Select one, as in {option}")
    return tables[names[0]] if names else max(tables.values(), key=lambda table: len(table) * len(table.columns))


def _load_sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    string_cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    float_cells = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    # fastexcel rounds numbers to nine decimals when it converts them to strings.
    return string_cells.with_columns(
        floats.cast(pl.String).zip_with((strings.cast(pl.Float64, strict=False) != floats).fill_null(False), strings)
        for strings, floats in zip(string_cells, float_cells, strict=True)
    )


def _check_size(source: str, data: bytes) -> None:
    """A sheet is loaded as a dense rectangle, so one distant cell could exhaust memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_decompressed_size(source, len(data), sum(member.file_size for member in archive.infolist()))
        for member in (member for member in archive.infolist() if "worksheets/" in member.filename):
            row_count, labels, tail = 0, set(), b""
            with archive.open(member) as sheet:
                while block := sheet.read(2**22):
                    addresses = re.findall(rb""" r=["']([A-Za-z]{1,7})([0-9]{1,10})["']""", tail + block)
                    row_count = max(row_count, *map(int, {row for _, row in addresses}), 0)
                    labels |= {label.upper()[::-1] for label, _ in addresses}
                    tail = block[-24:]
            columns = (sum((letter - 64) * 26**power for power, letter in enumerate(label)) for label in labels)
            check_shape(source, row_count, max(columns, default=0), MAX_WORKSHEET_CELLS)
