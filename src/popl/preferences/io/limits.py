"""Input size limits. Each is checked before the memory that it bounds is allocated."""

import numpy as np

from popl.support import InputError

MAX_FILE_BYTES = 4 * 2**30  # compressed or not
MAX_COMPRESSION_RATIO = 300  # applies above SMALL_FILE_BYTES
SMALL_FILE_BYTES = 64 * 2**20
MAX_LINE_BYTES = 16 * 2**20
MAX_COLUMNS = 50_000
MAX_CELLS = 200_000_000
MAX_WORKSHEET_CELLS = 50_000_000
MAX_PAIRS = 20_000_000  # implied by rankings and counts


def get_decompression_limit(compressed_size: int) -> int:
    return min(MAX_FILE_BYTES, max(SMALL_FILE_BYTES, MAX_COMPRESSION_RATIO * compressed_size))


def check_decompressed_size(source: str, compressed_size: int, size: int) -> None:
    if size > (limit := get_decompression_limit(compressed_size)):
        raise InputError(f"{source} expands to over {limit >> 20:,} MB, the limit for its size. Decompress it first.")


def check_line_lengths(source: str, data: bytes) -> None:
    start = 0
    while len(data) - start > MAX_LINE_BYTES:
        end = start + MAX_LINE_BYTES + 1
        if not (start := 1 + max(data.rfind(b"\n", start, end), data.rfind(b"\r", end - 2**20, end))):
            raise InputError(f"{source} has a line longer than the limit of {MAX_LINE_BYTES >> 20} MB.")


def check_shape(source: str, row_count: int, column_count: int, max_cells: int = MAX_CELLS) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{source} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}. Remove unused ones.")
    if row_count * column_count > max_cells:
        shape = f"{row_count:,} rows by {column_count:,} columns"
        raise InputError(f"{source} spans {shape}; the limit is {max_cells:,} cells. Remove unused rows and columns.")


def check_pair_count(source: str, pair_count: int | np.integer) -> None:
    if pair_count > MAX_PAIRS:
        raise InputError(f"{source} implies {pair_count:,} pairs; the limit is {MAX_PAIRS:,}. Use a sample.")
