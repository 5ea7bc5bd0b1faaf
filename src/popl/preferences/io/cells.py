"""Normalization and factorization of cell values."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import numpy as np
import polars as pl

UNKNOWN = -1
# Matches the normalized spellings of a missing value.
MISSING_PATTERN = r"^(?:n/?a|nan|null|nil|missing|unknown|[-+]?inf(?:inity)?|[-.?\u2013\u2014]+|#.*)$"


@dataclass(frozen=True, eq=False)
class Factor:
    """A column encoded as indices into its distinct `levels`, which are in order of first appearance."""

    codes: np.ndarray  # UNKNOWN for an empty cell
    levels: pl.Series

    @property
    def is_blank(self) -> np.ndarray:
        return self.codes == UNKNOWN

    @cached_property
    def normalized_levels(self) -> pl.Series:
        return normalize_values(self.levels)

    @cached_property
    def is_missing(self) -> np.ndarray:
        return self.broadcast(self.normalized_levels.str.contains(MISSING_PATTERN), True)

    def broadcast(self, values: pl.Series | np.ndarray | list, blank_value: float) -> np.ndarray:
        """Expand one value per level to one value per row."""
        return np.append(values if len(values) else blank_value, blank_value)[self.codes]

    def take(self, rows: np.ndarray) -> Factor:
        """Return the factor of the cells at `rows`, without hashing them again."""
        codes, first_rows = self.codes[rows], np.full(len(self.levels) + 1, len(rows))
        first_rows[codes[::-1]] = np.arange(len(rows))[::-1]
        used_codes = codes[np.sort(first_rows[:UNKNOWN][first_rows[:UNKNOWN] < len(rows)])]
        new_codes = np.full(len(first_rows), UNKNOWN)
        new_codes[used_codes] = np.arange(len(used_codes))
        return Factor(new_codes[codes], self.levels.gather(used_codes))

    def to_series(self, levels: pl.Series | None = None) -> pl.Series:
        """Decode the column, optionally with replacement `levels`."""
        return (self.levels if levels is None else levels).clone().extend_constant(None, 1).gather(self.codes)


def factorize(cells: pl.Series) -> Factor:
    """Encode `cells` after `clean_strings`, which runs once per distinct value."""
    cells = cells if cells.dtype.is_numeric() else to_strings(cells)
    for seed in count():  # a hash collision causes a retry
        raw_codes, first_rows = _factorize_hashes(cells.hash(seed).to_numpy())
        if (raw_levels := cells.gather(first_rows)).gather(raw_codes).equals(cells):
            break
    cleaned_levels = clean_strings(raw_levels)
    levels = cleaned_levels.drop_nulls().unique(maintain_order=True).alias("")
    is_unchanged = len(levels) == len(raw_levels)
    return Factor(raw_codes if is_unchanged else find_indices(cleaned_levels, levels)[raw_codes], levels)


def _factorize_hashes(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's code and each code's first row. With many levels, this is twice as fast as polars."""
    buckets, first_rows = np.empty(1 << len(hashes).bit_length(), np.int32), np.empty(len(hashes), np.int32)
    rows = pending = np.arange(len(hashes), dtype=np.int32)
    pending_hashes = hashes
    while len(pending):  # each bucket stores its first row; rows with a different hash are retried
        slots = pending_hashes.view(np.int64) & (len(buckets) - 1)
        buckets[slots[::-1]] = pending[::-1]
        first_rows[pending] = stored_rows = buckets.take(slots)
        pending = pending[hashes.take(stored_rows) != pending_hashes]
        pending_hashes = hashes.take(pending)
    return (np.cumsum(is_first := first_rows == rows) - 1).take(first_rows), np.flatnonzero(is_first)


def renumber_codes(codes: np.ndarray) -> np.ndarray:
    """Make non-negative codes consecutive from 0, preserving their order."""
    return (np.cumsum(np.bincount(codes, minlength=1) > 0) - 1)[codes]


def find_indices(cells: pl.Series, levels: pl.Series) -> np.ndarray:
    """Return each cell's index in the distinct `levels`, or UNKNOWN."""
    index = pl.DataFrame({"cell": levels, "index": np.arange(len(levels))})
    joined = cells.to_frame("cell").join(index, "cell", "left", nulls_equal=True, maintain_order="left")
    return joined["index"].fill_null(UNKNOWN).to_numpy(writable=True)


def find_first_equal(*columns: pl.Series | np.ndarray) -> np.ndarray:
    """Return, for each row, the index of the first row that equals it in all `columns`."""
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    first_rows = frame.with_row_index().select(pl.col("index").first().over(frame.columns))
    return first_rows.to_series().to_numpy().astype(np.intp)


def find_duplicates(*columns: pl.Series | np.ndarray) -> np.ndarray:
    """Return a mask of the rows that equal an earlier row in all `columns`."""
    return find_first_equal(*columns) != np.arange(len(columns[0]))


def find_deviations(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose value differs from the first of their group. UNKNOWN is not a group."""
    first_values = np.empty(groups.max(initial=0) + 2, values.dtype)
    first_values[groups[::-1]] = values[::-1]
    return (first_values[groups] != values) & (groups != UNKNOWN)


def to_strings(cells: pl.Series) -> pl.Series:
    """Cast to String, with 7.0 as "7" and NaN as null."""
    if not cells.dtype.is_float():
        return cells.dt.to_string() if cells.dtype == pl.Duration else cells.cast(pl.String)
    integers = cells.cast(pl.Int64, strict=False)
    return integers.cast(pl.String).zip_with((integers == cells).fill_null(False), cells.fill_nan(None).cast(pl.String))


def clean_strings(cells: pl.Series) -> pl.Series:
    """Strip outer whitespace and apply NFC. Empty strings become null."""
    if cells.dtype.is_numeric():
        return to_strings(cells)
    strings = to_strings(cells).str.strip_chars(" \t\r\n\0\u00a0\u3000\ufeff")
    lengths = strings.str.len_bytes()
    if lengths.sum() != strings.str.len_chars().sum():
        is_number = strings.str.contains(r"^\d+$").fill_null(False)  # possibly in full-width digits
        strings = strings.str.normalize("NFKC").zip_with(is_number, strings.str.normalize("NFC"))
    return strings.replace("", None) if lengths.min() == 0 else strings


def normalize_values(strings: pl.Series) -> pl.Series:
    """Remove differences in letter case, whitespace, a final full stop and a trailing ".0"."""
    lowercase = strings.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"\s+", " ")
    return lowercase.str.replace(r"^(-?[0-9]+)[.,]0+$|([^.])\.$", "${1}${2}")


@lru_cache(4096)
def normalize_name(name: str) -> str:
    """Remove letter case, whitespace and punctuation from a column name."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name in snake case, camel case or prose."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 50 else text[:47] + "...")


def format_list(names: Iterable[str], max_count: int = 12, *, max_length: int = 50) -> str:
    names = [name if len(name) <= max_length else name[: max_length - 3] + "..." for name in names]
    return ", ".join(names[:max_count]) + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
