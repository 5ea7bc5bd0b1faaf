"""A table's attributes with their tested levels. A one-hot set of columns is one attribute."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from popl.features._attributes import OTHER_LEVEL, Attributes, normalize_level
from popl.features._numbers import select_knots
from popl.preferences import format_list, read_levels, sort_levels
from popl.support import InputError
from popl.support.arrays import subsample_indices

NO_COLUMN_LEVEL = "(none of these)"  # of exclusive 0/1 columns that are all 0
_MAX_LEVEL_COUNT = 30
_MIN_EXPECTED_COUNT = 7  # of a pair of levels under independence; it is then absent with a probability of 0.001


@dataclass(frozen=True, eq=False)
class AttributeLevels:
    """`table` has a row for each of `labels`, with the values of the attribute's columns at that level."""

    name: str
    labels: list[Any]
    table: pl.DataFrame

    @classmethod
    def from_values(cls, name: str, values: Sequence[Any]) -> AttributeLevels:
        return cls(name, list(values), pl.DataFrame({name: values}))

    @classmethod
    def from_indicators(cls, columns: list[str], *, is_one_hot: bool = True) -> AttributeLevels:
        """Columns such as brand_a and brand_b are the levels a and b of brand. With no prefix, the name lists them."""
        prefixes = (columns[0][: match.end()] for match in re.finditer(r"[\W_]+", columns[0]))
        prefixes = (prefix for prefix in prefixes if all(column[:-1].startswith(prefix) for column in columns))
        prefix = max(prefixes, key=len, default="")
        name = re.sub(r"[\W_]+$", "", prefix) or " / ".join(columns)
        labels = [column.removeprefix(prefix) for column in columns]
        labels = sort_levels(labels) if prefix else labels
        labels += [NO_COLUMN_LEVEL] * (not is_one_hot)
        table = {column: [float(prefix + label == column) for label in labels] for column in columns}
        return cls(name, labels, pl.DataFrame(table))

    @property
    def is_number(self) -> bool:
        return not isinstance(self.labels[0], str)

    def take(self, indices: Any) -> AttributeLevels:
        return AttributeLevels(self.name, [self.labels[index] for index in indices], self.table[list(indices)])

    def interpolate(self, values: Iterable[Any]) -> AttributeLevels:
        """Return a copy of a number with `values` added to its levels. They must lie within the tested range."""
        numbers = {_format_label(number): number for number in map(self._parse_number, values)}
        for text, number in numbers.items():
            if not self.labels[0] <= number <= self.labels[-1]:
                span = " to ".join(_format_label(self.labels[index]) for index in (0, -1))
                raise InputError(f"{self.name} = {text} is outside the tested range, {span}.")
        numbers |= {_format_label(label): label for label in self.labels}
        return AttributeLevels.from_values(self.name, sorted(numbers.values()))

    def _parse_number(self, value: Any) -> float:
        """Parse `value` as a cell of an items table, so "$10" and "true" are numbers."""
        if isinstance(value, Real):
            return float(value)
        if (column := read_levels(pl.Series(self.name, [str(value)]))).dtype != pl.Float64:
            raise InputError(f"{self.name} is a number, and {value!r} is not one.")
        return column.item()

    def find_level(self, level: Any) -> int:
        """Return the index of `level`, ignoring case. A set's level may also be given as its column's name."""
        keys = {_normalize_label(label): index for index, label in enumerate(self.labels)}
        if self.table.width > 1:
            keys = {_normalize_label(column.name): int(column.arg_max() or 0) for column in self.table} | keys
        if (index := keys.get(_normalize_label(self._parse_number(level) if self.is_number else level))) is None:
            labels = format_list(map(_format_label, self.labels), 16)
            raise InputError(f"{level!r} is not a tested level of {self.name}. Use one of: {labels}.")
        return index

    def encode(self, table: pl.DataFrame) -> np.ndarray:
        """Return each row's level index, or -1."""
        indices = np.full(len(table), -1)
        for index, row in enumerate(self.table.iter_rows(named=True)):
            indices[np.all([(table[name] == value).to_numpy() for name, value in row.items()], axis=0)] = index
        return indices


@dataclass(frozen=True)
class TrainingLevels:
    """The study's design, as inferred from the compared items. The field names are keys in model files."""

    values: dict[str, list[float]] = field(default_factory=dict)  # of each number; quantiles if it has many
    exclusive_sets: list[list[str]] = field(default_factory=list)  # 0/1 numbers with at most one 1 for each item
    absent_pairs: list[dict[str, Any]] = field(default_factory=list)  # levels of two attributes that no item combines

    @classmethod
    def from_table(
        cls, attributes: Attributes, table: pl.DataFrame, limits: np.ndarray | None, *, max_sample_size: int = 4096
    ) -> TrainingLevels:
        """`table` has the compared items, and `limits` the numbers' winsorization limits."""
        columns = zip(attributes.numbers, limits.T, strict=True) if limits is not None else ()
        values = {
            name: select_knots(table[name].to_numpy(), bounds, _MAX_LEVEL_COUNT).tolist() for name, bounds in columns
        }
        table = table[subsample_indices(len(table), max_sample_size)].unique(maintain_order=True)
        one_hot_columns = {name for names in attributes.dummies for name in names}
        flags = [name for name in attributes.numbers if values[name] == [0, 1] and name not in one_hot_columns]
        exclusive_sets = _find_exclusive_sets(table, flags)
        levels = list_levels(attributes, cls(values, exclusive_sets))
        return cls(values, exclusive_sets, _find_absent_pairs(levels, table))


def list_levels(attributes: Attributes, training: TrainingLevels) -> list[AttributeLevels]:
    """Return the numbers and sets in column order, and then the categories, without their merged rare levels."""
    sets = [AttributeLevels.from_indicators(columns) for columns in attributes.dummies]
    sets += [AttributeLevels.from_indicators(columns, is_one_hot=False) for columns in training.exclusive_sets]
    set_by_column = {column: levels for levels in sets for column in levels.table.columns}
    numbers = (
        set_by_column.get(name) or AttributeLevels.from_values(name, training.values[name])
        for name in attributes.numbers
        if name in set_by_column or name in training.values
    )
    categories = (
        AttributeLevels.from_values(
            name, [level for level in attributes.list_sorted_levels(name) if level != OTHER_LEVEL] or levels
        )
        for name, levels in attributes.categories.items()
    )
    return [*dict.fromkeys(numbers), *categories]


def find_attribute(attributes: Sequence[AttributeLevels], name: str) -> int:
    """Return the index of the attribute that has this name or this column, ignoring case."""
    indices = {column.casefold(): index for index, levels in enumerate(attributes) for column in levels.table.columns}
    indices = {levels.name.casefold(): index for index, levels in enumerate(attributes)} | indices
    if (index := indices.get(str(name).strip().casefold())) is None:
        names = format_list((levels.name for levels in attributes), 16) or "none"
        raise InputError(f"The model has no attribute {name!r}. Its attributes are: {names}.")
    return index


def match_levels(attributes: Sequence[AttributeLevels], condition: Mapping[str, Any]) -> dict[int, np.ndarray]:
    """Return, by attribute index, the mask of the levels that meet `condition`: a level or levels by attribute.

    One column of a set takes the values 0 and 1.
    """
    masks: dict[int, np.ndarray] = {}
    for name, values in condition.items():
        levels = attributes[index := find_attribute(attributes, name)]
        mask = np.zeros(len(levels.labels), bool)
        column = next((column for column in levels.table if column.name.casefold() == name.strip().casefold()), None)
        for value in list_values(values):
            if levels.table.width > 1 and column is not None and _normalize_label(value) in ("0", "1"):
                mask |= (column == float(_normalize_label(value))).to_numpy()
            else:
                mask[levels.find_level(value)] = True
        masks[index] = masks.get(index, True) & mask
    return masks


def list_values(values: Any) -> list[Any]:
    """Return a collection as a list, and any other value as a list of one element."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]


def _format_label(label: Any) -> str:
    return label if isinstance(label, str) else f"{label:.10g}"


def _normalize_label(label: Any) -> str:
    try:
        return _format_label(float(label))
    except TypeError, ValueError:
        return normalize_level(label)


def _find_exclusive_sets(table: pl.DataFrame, flags: list[str]) -> list[list[str]]:
    """Return the runs of `flags` that dummy-code a category, with a column for each level but a reference level."""
    runs: list[list[str]] = []
    total = np.ones(len(table))
    for name in flags:
        column = table[name].to_numpy()
        if runs and not total @ column and total.sum() * column.mean() >= _MIN_EXPECTED_COUNT:
            runs[-1].append(name)
            total = total + column
        else:
            runs.append([name])
            total = column
    return [run for run in runs if len(run) > 1]


def _find_absent_pairs(attributes: list[AttributeLevels], table: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the pairs of levels that the distinct products in `table` lack, other than by chance.

    If they are at least half of all combinations, products repeat, so expected counts understate the evidence. Every
    pair that is missing then counts.
    """
    is_saturated = 2 * len(table) >= prod(len(levels.labels) for levels in attributes)
    attributes = [levels for levels in attributes if len(levels.labels) <= _MAX_LEVEL_COUNT]
    labels = [(levels.name, label) for levels in attributes for label in levels.labels]
    blocks = [levels.encode(table)[:, None] == np.arange(len(levels.labels)) for levels in attributes]
    indicators = np.hstack([np.zeros((len(table), 0)), *blocks], dtype=np.float32)
    counts = indicators.T @ indicators
    expected_counts = np.outer(counts.diagonal(), counts.diagonal()) / len(table)
    is_absent = (counts == 0) & (expected_counts > (0 if is_saturated else _MIN_EXPECTED_COUNT))
    pairs = (dict([labels[first], labels[second]]) for first, second in np.argwhere(np.triu(is_absent)))
    return [pair for pair in pairs if len(pair) == 2]
