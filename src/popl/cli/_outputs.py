"""Print and write results. Users' text is never interpreted as markup or terminal escape sequences."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from popl.cli._file_types import FileType, validate_output
from popl.cli._options import ForceFlag, JsonFlag
from popl.support import escape_controls

if TYPE_CHECKING:
    import polars as pl


def show_text(text: object = "") -> None:
    print(escape_controls(text))


def show_json(result: object) -> None:
    print(json.dumps(result, indent=2, allow_nan=False))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if title:
        show_text(title)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(Text(escape_controls(name)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


@dataclass
class TableOutput:
    """The option group of a command that writes a table."""

    output_path: Annotated[
        Path | None, Option("-o", "--output", help="The CSV file to write. Default: standard output.")
    ] = None
    force: ForceFlag = False
    as_json: JsonFlag = False

    def validate_path(self, table_type: FileType, *input_paths: Path | None) -> None:
        validate_output(self.output_path, table_type, *input_paths, force=self.force)

    def write_table(self, table: pl.DataFrame, *, private: bool = False, digit_count: int = 4) -> None:
        """Write CSV with `digit_count` significant digits. With --json, standard output gets unrounded JSON instead."""
        from popl.preferences import write_csv

        if self.as_json:
            show_json(table.to_dicts())
        if self.output_path or not self.as_json:
            write_csv(round_table(table, digit_count), self.output_path, private=private)


def round_table(table: pl.DataFrame, digit_count: int, max_exact_digits: int = 8) -> pl.DataFrame:
    """Round floats to `digit_count` significant digits, but never within their integer part.

    A value with at most `max_exact_digits` digits is taken to be input, such as a price of 1299.99, and is preserved.
    """
    import polars as pl

    value = pl.selectors.float().cast(pl.Float64)
    rounded = pl.when(value.abs() < 10**digit_count).then(value.round_sig_figs(digit_count)).otherwise(value.round())
    is_exact = (value == value.round_sig_figs(max_exact_digits)) | ~value.is_finite()
    return table.with_columns(pl.when(value == 0).then(value.abs()).when(is_exact).then(value).otherwise(rounded))
