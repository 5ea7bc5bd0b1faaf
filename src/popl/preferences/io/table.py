"""A table of named columns that tracks source row numbers, column roles and dropped rows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from popl.preferences.io.cells import Factor, factorize, find_duplicates, format_list, normalize_name, quote
from popl.preferences.io.roles import ROLE_NAMES, Options, format_options
from popl.support import InputError

Column = pl.Series | np.ndarray  # an object array if cells are lists or mappings
WORKSHEET = "cell"  # the `separator` of a worksheet
MAX_INVALID_FRACTION = 0.05


@dataclass(eq=False)
class Table:
    """A reader claims a column by giving it a role. Columns that a reader generates have names in parentheses."""

    source: str
    columns: dict[str, Column]
    row_numbers: range | np.ndarray  # in the source
    location_format: str = "row {}"
    separator: str | None = None  # None for a typed source, which distinguishes an empty string from null
    header_row_number: int = 0  # in a CSV file or worksheet
    decimal_mark: str | None = None  # set once a number has determined it
    options: Options = field(default_factory=Options)
    roles: dict[str, str] = field(default_factory=dict)  # by column name
    layout: str | None = None  # set by the first reader, which may delegate to another
    has_final_weights: bool = False  # whether unclaimed columns are known not to be weights
    parent: Table | None = None  # the table that this one was reshaped from, which shares the next four fields
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    _invalid_fractions: list[float] = field(default_factory=list)
    _factors: dict[str, Factor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def root(self) -> Table:
        """The table as it was read from the source."""
        return self if self.parent is None else self.parent.root

    @cached_property
    def _name_index(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for name in self.columns:
            index.setdefault(normalize_name(name), []).append(name)
        return index

    def find_column(self, name: str) -> str | None:
        """Return the actual name of the column that matches `name` after normalization."""
        matches = [name] if name in self.columns else self._name_index.get(normalize_name(name), [])
        if len(matches) > 1:
            raise InputError(f"{self.source}: the names {format_list(matches)} are equal once normalized. Rename one.")
        return matches[0] if matches else None

    def get_user_columns(self, role: str) -> list[str]:
        """Return the columns to which the user assigned `role`."""
        return [column for name in self.options.values.get(role, ()) if (column := self.find_column(name))]

    def claim_user_columns(self, role: str) -> list[str]:
        self.options.applied |= {(role, name) for name in self.options.values.get(role, ()) if self.find_column(name)}
        self.roles |= dict.fromkeys(names := self.get_user_columns(role), role)
        return names

    def get_role_columns(self, role: str) -> list[str]:
        return [name for name, claimed_role in self.roles.items() if claimed_role == role]

    def list_unused_columns(self, *, include_nested: bool = True) -> list[str]:
        claimed = self.roles.keys() | {self.find_column(name) for _, name in self.options.list_columns()}
        return [name for name in self.columns if name not in claimed and (include_nested or not self.is_nested(name))]

    def find_columns(self, names: Iterable[str]) -> list[str]:
        """Return the unclaimed columns with one of the normalized `names`."""
        matches = [column for name in dict.fromkeys(names) for column in self._name_index.get(name, ())]
        return list(filter(set(self.list_unused_columns()).__contains__, matches)) if matches else []

    def find_candidates(self, role: str, names: Sequence[str] | None = None) -> list[str]:
        """Return the columns claimed for `role`, else its explicit columns, else the unclaimed ones among `names`."""
        if claimed := self.get_role_columns(role):
            return claimed
        if self.get_user_columns(role) or self.options.is_disabled(role):
            return self.get_user_columns(role)
        names = ROLE_NAMES[role] if names is None else names
        matches = self.find_columns(names)
        return [column for column in matches if normalize_name(column) == names[0]] or matches

    def find_first_name(self, role: str, names: Iterable[str]) -> list[str]:
        """Return the first of `names` that has a candidate for `role`, as a list that `claim_column` accepts."""
        return next(([name] for name in names if self.find_candidates(role, [name])), [])

    def claim_column(self, role: str, names: Sequence[str] | None = None) -> str | None:
        """Give `role` to its only candidate and return it, or return None if there is none."""
        return self.claim_candidate(role, self.find_candidates(role, names))

    def claim_first_column(self, role: str, names: Iterable[str]) -> str | None:
        """Like `claim_column`, but `names` are in order of priority, so that several matches are not ambiguous."""
        return self.claim_column(role, self.find_first_name(role, names))

    def claim_candidate(self, role: str, candidates: list[str]) -> str | None:
        self.claim_user_columns(role)
        if len(candidates) > 1:
            raise self.make_ambiguity_error(role, candidates)
        self.roles |= dict.fromkeys(candidates, role)
        return next(iter(candidates), None)

    def require_column(self, role: str, names: Sequence[str] | None = None) -> str:
        if (name := self.claim_column(role, names)) is None:
            raise self.make_missing_error(role, f"Select it with --column {role}=NAME.")
        return name

    def is_nested(self, name: str) -> bool:
        column = self.columns[name]
        return isinstance(column, np.ndarray) or column.dtype.is_nested() or column.dtype == pl.Binary

    def get_series(self, name: str) -> pl.Series:
        column = self.columns[name]
        if isinstance(column, np.ndarray) or self.is_nested(name):
            row = next((row for row, cell in enumerate(column) if not isinstance(cell, str | int | float | None)), 0)
            raise self.make_error(row, f"{name} is not a scalar. Correct it, or add {format_options(ignore=name)}.")
        return column

    def get_objects(self, name: str) -> list[Any]:
        column = self.columns[name]
        return column.tolist() if isinstance(column, np.ndarray) else column.to_list()

    def factorize(self, name: str) -> Factor:
        if name not in self._factors:
            self._factors[name] = factorize(self.get_series(name))
        return self._factors[name]

    def find_blanks(self, name: str) -> np.ndarray:
        if self.is_nested(name):
            cells = self.get_objects(name)
            return np.array([cell is None or (isinstance(cell, str) and not cell.strip()) for cell in cells], bool)
        return self.factorize(name).is_blank

    def normalize_column(self, name: str) -> pl.Series:
        return self.factorize(name).to_series(self.factorize(name).normalized_levels)

    def set_column(self, name: str, column: Column | Factor, role: str | None = None) -> None:
        self._factors.pop(name, None)
        if isinstance(column, Factor):
            self._factors[name], column = column, column.to_series()
        self.columns[name] = column
        vars(self).pop("_name_index", None)
        self.roles |= {name: role} if role else {}

    def take(self, rows: np.ndarray, names: Iterable[str]) -> Table:
        """Return a child table of the columns `names` at `rows`, which may repeat."""
        columns = {name: self.columns[name][rows] for name in names}
        roles = {name: role for name, role in self.roles.items() if name in columns}
        factors = {name: factor.take(rows) for name, factor in self._factors.items() if name in columns}
        numbers = self.row_numbers
        numbers = numbers.start + rows if isinstance(numbers, range) else numbers[rows]
        return replace(self, columns=columns, row_numbers=numbers, roles=roles, parent=self, _factors=factors)

    def take_sample(self, max_columns: int | None = 200) -> Table:
        """Return the first rows of the unclaimed scalar columns, which is enough for detection."""
        names = self.list_unused_columns(include_nested=False)[:max_columns] if len(self) else []
        return self.take_head(names)

    def take_head(self, names: Iterable[str], max_rows: int = 1000) -> Table:
        return self.take(np.arange(min(len(self), max_rows)), names)

    def drop_rows(self, mask: np.ndarray, reason: str | None = None, *, allow_empty: bool = False) -> np.ndarray:
        """Remove the rows in `mask` and count them under `reason`. Returns the mask of the rest, or raises if none."""
        if mask.any():
            remainder = self.take(np.flatnonzero(~mask), self.columns)
            self.columns, self.row_numbers, self._factors = remainder.columns, remainder.row_numbers, remainder._factors
            self.count_exclusions(reason, mask.sum())
        if not allow_empty:
            self.require_rows()
        return ~mask

    def count_exclusions(self, reason: str | None, count: int | np.integer) -> None:
        self.left_out.update({reason: int(count)} if reason and count else {})

    def reject_answers(self, is_invalid: np.ndarray, reason: str, message: str, answers: Any = None) -> np.ndarray:
        """Count and report invalid answers, and return the mask of their rows, which the caller must drop.

        `answers` has a code per row if an answer has several rows, and `message` describes the first invalid row.
        Raises InputError once the invalid answers of all calls exceed `MAX_INVALID_FRACTION`.
        """
        if not is_invalid.any():
            return is_invalid
        answers = np.arange(len(self)) if answers is None else answers
        rows = np.sort(np.flatnonzero(is_invalid)[np.unique(answers[is_invalid], return_index=True)[1]])
        self._invalid_fractions.append(len(rows) / (answer_count := np.count_nonzero(np.bincount(answers))))
        counts = f"{len(rows):,} of {answer_count:,}"
        if sum(self._invalid_fractions) > MAX_INVALID_FRACTION:
            limit = f"Invalid answers are left out only up to {MAX_INVALID_FRACTION:.0%} in total"
            raise self.make_error(rows[0], f"{message} {limit}, and this affects {counts}.")
        locations = format_list(map(self.format_location, rows), 10)
        self.warnings.append(f"Left out of {self.source}: {reason} ({counts}), in {locations}. The first: {message}")
        self.count_exclusions(reason, len(rows))
        return np.isin(answers, answers[rows])

    def reject_values(self, is_invalid: np.ndarray, name: str, advice: str, answers: Any = None) -> np.ndarray:
        """Call `reject_answers` for invalid values in the column `name`."""
        message = self._format_first_cell(is_invalid, name) + advice
        return self.reject_answers(is_invalid, f"answers with an invalid {name.strip('()')}", message, answers)

    def reject_repeats(self, answers: np.ndarray, items: Factor, advice: str = "") -> np.ndarray:
        """Call `reject_answers` for the answers that list an item twice."""
        is_repeat = find_duplicates(answers * (len(items.levels) + 1) + items.codes)
        message = f"{quote(items.levels[int(items.codes[is_repeat.argmax()])])} is ranked twice."
        return self.reject_answers(is_repeat, "rankings that repeat an item", message + advice, answers)

    def check_rows(self, is_invalid: np.ndarray, message: str) -> None:
        """Raise InputError at the first invalid row, if any."""
        if is_invalid.any():
            raise self.make_error(is_invalid.argmax(), message)

    def check_values(self, is_invalid: np.ndarray, name: str, advice: str) -> None:
        self.check_rows(is_invalid, self._format_first_cell(is_invalid, name) + advice)

    def require_values(self, name: str, is_blank: np.ndarray | None = None) -> None:
        is_blank = self.factorize(name).is_blank if is_blank is None else is_blank
        self.check_rows(is_blank, f"{name} is empty. Fill it in, or delete the row.")

    def require_rows(self) -> None:
        if not len(self):
            reasons = "; ".join(f"{reason}: {count:,}" for reason, count in self.left_out.items())
            raise InputError(f"{self.source} has no rows{f' that can be used ({reasons})' * bool(reasons)}.")

    def _format_first_cell(self, mask: np.ndarray, name: str) -> str:
        cell = self.columns[name][int(mask.argmax())] if mask.any() else None
        return f"{name.strip('()')} is {'empty' if cell is None or not str(cell).strip() else quote(cell)}"

    def format_location(self, row: int | np.integer) -> str:
        return self.location_format.format(self.row_numbers[int(row)])

    def make_error(self, row: int | np.integer, message: str) -> InputError:
        return InputError(f"{self.source}, {self.format_location(row)}: {message}")

    def make_missing_error(self, name: str, advice: str) -> InputError:
        names = format_list(self.columns) or "none"
        return InputError(f"{self.source} has no column {quote(name)}, only {names}. {advice}")

    def make_ambiguity_error(self, role: str, names: list[str]) -> InputError:
        option = format_options(**{role: names[0]})
        return InputError(f"{self.source}: {format_list(names)} all match the role {role}. Select one: {option}")
