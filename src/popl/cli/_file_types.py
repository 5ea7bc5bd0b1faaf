"""Overwrite protection: a command replaces an earlier output of the same type, or with --force any non-input."""

import csv
import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from popl.support import InputError, PathLike, validate_output_path

if TYPE_CHECKING:
    from popl.population import Population


class FileType(NamedTuple):
    description: str
    match_prefix: Callable[[bytes], object]

    def match_file(self, path: Path, prefix_length: int = 2**24) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(self.match_prefix(file.read(prefix_length)))


def validate_output(output_path: Path | None, file_type: FileType, *input_paths: PathLike | None, force: bool) -> None:
    """Raise an `InputError` if `output_path` is an input or, without `force`, a non-empty file of another type."""
    validate_output_path(output_path, *input_paths)
    if output_path is None or force or not output_path.is_file():
        return
    if output_path.stat().st_size and not file_type.match_file(output_path):
        raise InputError(
            f"{output_path} already exists and is not {file_type.description}. Use another path, or add --force."
        )


def create_table_type(description: str, required_columns: Collection[str], optional_pattern: str = "(?!)") -> FileType:
    """A CSV or JSON Lines file that has all `required_columns`, and whose other columns match `optional_pattern`."""

    def match_prefix(prefix: bytes) -> bool:
        columns = set(next(iter(_parse_rows(prefix)), ()))
        return (
            bool(columns)
            and columns >= set(required_columns)
            and all(re.fullmatch(optional_pattern, column) for column in columns - set(required_columns))
        )

    return FileType(description, match_prefix)


def create_grouped_table_type(
    description: str, crowd: Population, required_columns: Collection[str], *optional_columns: str
) -> FileType:
    """As `create_table_type`, and the table may also have the group column that --by adds."""
    names = "camp", "group", *crowd.covariates.names, *optional_columns
    return create_table_type(description, required_columns, "(?i)" + "|".join(map(re.escape, names)))


def _parse_rows(prefix: bytes) -> list[dict[str, object]]:
    lines = prefix.decode(errors="replace").splitlines(keepends=True)
    with suppress(ValueError, TypeError, csv.Error, RecursionError):
        if lines[0].startswith("{"):
            return [dict(json.loads(line)) for line in lines if line.endswith("\n")]
        header, *rows = csv.reader(lines)
        return [dict(zip(header, row, strict=False)) for row in rows if row] or [dict.fromkeys(header)]
    return []


def _is_unlabelled_sheet(prefix: bytes) -> bool:
    rows = _parse_rows(prefix)
    return bool(rows) and all(list(row) == ["left", "right", "winner"] and not row["winner"] for row in rows)


MODEL = FileType("a popl model", re.compile(rb'.{8}\{"__metadata__":\{"popl":', re.DOTALL).match)
REPORT = FileType("a popl report", re.compile(rb"<!doctype html>.*?Made by popl", re.DOTALL).match)
FIGURE = FileType("a figure from popl reproduce", re.compile(rb"popl reproduce").search)
SHEET = FileType("a sheet of unlabelled pairs", _is_unlabelled_sheet)
