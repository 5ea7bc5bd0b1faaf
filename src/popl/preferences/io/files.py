"""Read a path: decompress, decode, and parse it according to its file type."""

import gzip
import io
import os
import re
import stat
import subprocess
import sys
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import from_json

from popl.preferences.io import limits
from popl.preferences.io.cells import to_strings
from popl.preferences.io.delimited import parse_csv
from popl.preferences.io.frames import convert_frame, convert_records
from popl.preferences.io.roles import Options
from popl.preferences.io.table import Table
from popl.support import InputError, PathLike


def get_suffix(path: PathLike) -> str:
    """Return the lowercase extension, without the dot and ignoring .gz."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix[1:]


def open_table(source: Any, frame_name: str, options: Options, is_relevant: Callable[[Table], bool]) -> Table:
    """Read a path, or convert a frame. `frame_name` is the frame's name in error messages."""
    if isinstance(source, str | os.PathLike):
        return read_file(source, options, is_relevant)
    return replace(convert_frame(source, frame_name), options=options)


def read_file(path: PathLike, options: Options, is_relevant: Callable[[Table], bool]) -> Table:
    """Parse the file at `path` according to its type. `is_relevant` selects among the sheets of a workbook."""
    source, suffix, data = os.fspath(path), get_suffix(path), _read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        from popl.preferences.io.workbook import parse_workbook

        return parse_workbook(source, data, options, is_relevant)
    is_parquet = data.startswith(b"PAR1") and (suffix == "parquet" or data.endswith(b"PAR1"))
    if is_parquet or suffix in ("dta", "sav", "zsav"):
        frame = _parse_parquet(source, data) if is_parquet else _parse_labelled_file(source, data, suffix)
        table = Table(source, convert_frame(frame, source).columns, range(1, len(frame) + 1), "record {}")
    else:
        data, encoding = _transcode_to_utf8(source, data)
        if suffix in ("json", "jsonl", "ndjson") or (suffix not in ("csv", "tsv") and re.match(rb"\s*[\[{]", data)):
            table = _parse_json(source, data, has_lines_suffix=suffix in ("jsonl", "ndjson"))
        else:
            table = parse_csv(source, data, options)
        if not encoding.startswith("utf"):
            table.notes.append(f"{source} is not UTF-8, and was read as {encoding}.")
    table.options = options
    return table


def read_text(path: PathLike) -> str:
    data = _transcode_to_utf8(os.fspath(path), _read_bytes(path))[0]
    limits.check_line_lengths(os.fspath(path), data)
    return data.decode()


def _read_bytes(path: PathLike) -> bytes:
    source, blocks = os.fspath(path), []
    try:
        with open(os.path.expanduser(source), "rb") as file:
            status = os.fstat(file.fileno())
            if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
                raise ValueError("it is a device")
            byte_count = status.st_size
            while byte_count <= limits.MAX_FILE_BYTES and (block := file.read(status.st_size or 2**24)):
                blocks.append(block)
                byte_count += 0 if status.st_size else len(block)  # a pipe reports a size of 0
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', error)}. Check the path.") from error
    if byte_count > limits.MAX_FILE_BYTES:
        raise InputError(f"{source} is over the limit of {limits.MAX_FILE_BYTES >> 30} GB. Use a sample or Parquet.")
    data = b"".join(blocks)
    data = _decompress_gzip(source, data) if data.startswith(b"\x1f\x8b") else data
    if not data or data.isspace():
        raise InputError(f"{source} is empty.")
    return data


def _decompress_gzip(source: str, compressed: bytes) -> bytes:
    try:
        with gzip.open(io.BytesIO(compressed)) as file:
            if len(data := file.read(limits.SMALL_FILE_BYTES)) < limits.SMALL_FILE_BYTES:
                return data
            byte_count = file.seek(limits.get_decompression_limit(len(compressed)) + 1)  # measures without allocating
            limits.check_decompressed_size(source, len(compressed), byte_count)
            file.seek(0)
            return file.read(byte_count)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{source} is truncated or corrupt, and cannot be decompressed.") from error


def _transcode_to_utf8(source: str, data: bytes) -> tuple[bytes, str]:
    """Return `data` in UTF-8, and its original encoding."""
    encoding = "utf-8"
    if not data.isascii():
        from bs4.dammit import UnicodeDammit

        decoded = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
        data, encoding = (decoded.unicode_markup or "").encode(errors="replace"), decoded.original_encoding or encoding
    if data.count(b"\0", 0, 4096) > max(2, min(len(data), 4096) // 20):
        raise InputError(f"{source} is not text. Save it as UTF-8 CSV, JSON, Parquet, .xlsx, .dta or .sav.")
    return data, encoding


def _parse_parquet(source: str, data: bytes) -> pl.DataFrame:
    try:
        scan = pl.scan_parquet(data)
        limits.check_shape(source, scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{source} is not a valid Parquet file. Download or write it again.") from error


def _parse_labelled_file(source: str, data: bytes, suffix: str) -> pl.DataFrame:
    """Parse a Stata or SPSS file in a subprocess, since ReadStat can crash the interpreter on a corrupt one."""
    command = [sys.executable, "-P", "-c", f"import {__name__} as files; files._convert_labelled_file({suffix!r})"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, input=data, capture_output=True, env=environment, check=False)
    if result.returncode:
        reason = result.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "the parser crashed"
        raise InputError(f"{source} is not a valid .{suffix} file ({reason}). Save it again, or as CSV.")
    return pl.read_ipc(result.stdout)


def _convert_labelled_file(suffix: str) -> None:
    """Convert standard input to Arrow IPC on standard output, with each labelled value replaced by its label."""
    import pyreadstat

    parse, data = pyreadstat.read_dta if suffix == "dta" else pyreadstat.read_sav, sys.stdin.buffer.read()
    _, metadata = parse(io.BytesIO(data), metadataonly=True, output_format="polars")
    limits.check_shape("it", metadata.number_rows or 0, metadata.number_columns or 0)
    frame, metadata = parse(io.BytesIO(data), output_format="polars", disable_datetime_conversion=True)
    for name, labels in metadata.variable_value_labels.items():
        replacements = {str(code).removesuffix(".0"): label for code, label in labels.items()}
        frame = frame.with_columns(to_strings(frame[name]).replace(replacements))
    sys.stdout.buffer.write(frame.write_ipc(None).getvalue())


def _parse_json(source: str, data: bytes, *, has_lines_suffix: bool) -> Table:
    """Parse JSON or JSON Lines. The parser rejects nesting deeper than 200."""
    has_lines = has_lines_suffix or re.match(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\S", data)
    if not has_lines or re.match(rb"\s*(?:\[|\{\s*\n)", data):
        try:
            document = from_json(data, cache_strings="keys")
        except ValueError as error:
            raise _make_json_error(source, str(error)) from error
        return _convert_json_document(source, document)
    limits.check_line_lengths(source, data)
    lines = data.splitlines()
    records: list[Any] = []
    line_numbers = np.flatnonzero(np.fromiter(map(len, map(bytes.strip, lines)), int)) + 1
    try:
        records.extend(map(from_json, filter(bytes.strip, lines)))
    except ValueError as error:
        location = f"{source}, line {line_numbers[len(records)]}"
        raise _make_json_error(location, str(error).replace("line 1 ", "")) from error
    return convert_records(records, source, line_numbers, "line {}")


def _make_json_error(location: str, message: str) -> InputError:
    message = message.replace("recursion limit exceeded", "it is nested over 200 deep")
    return InputError(f"{location} is not valid JSON: {message}. Correct it, or export the file again.")


def _convert_json_document(source: str, document: Any) -> Table:
    if isinstance(document, dict):
        values = list(document.values())
        lists = [value for value in values if isinstance(value, list) and value and isinstance(value[0], dict)]
        is_columnar = all(isinstance(value, list) for value in values) and not lists
        # The second form is the default of pandas' to_json.
        if is_columnar or all(isinstance(value, dict) and all(map(str.isdigit, value)) for value in values):
            return convert_frame(document, source)
        if len(lists) == 1 and "annotations" not in document and "role" not in lists[0][0]:
            document = lists[0]
    records = document if isinstance(document, list) else [document]
    return convert_records(records, source, range(1, len(records) + 1), "record {}")
