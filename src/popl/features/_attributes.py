"""Numbers and categories from a table of items."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from popl.features._item_index import compute_digest
from popl.preferences import OTHER_LEVEL, Items, sort_levels
from popl.support import InputError

_NO_LEVEL = -(2**40)  # still negative after adding its category's first column index


@dataclass(frozen=True)
class Attributes:
    """The table columns that a model reads. Levels are matched ignoring case and surrounding whitespace."""

    # The field names are keys in model files.
    numbers: list[str] = field(default_factory=list)
    categories: dict[str, list[str]] = field(default_factory=dict)
    rare: dict[str, list[str]] = field(default_factory=dict)  # short digests of the levels merged into OTHER_LEVEL
    dummies: list[list[str]] = field(default_factory=list)  # sets of 0/1 numbers, with exactly one 1 for each item
    takes_new_levels: bool = False  # whether an unseen level sets no indicator, instead of raising an error
    orders: dict[str, list[str]] = field(default_factory=dict)  # a category's levels, if a design states their order

    @classmethod
    def from_items(cls, items: Items) -> Attributes:
        if (table := items.attributes) is None:
            return cls()
        numbers, categories, rare = [column.name for column in table if column.dtype.is_numeric()], {}, {}
        for column in table.drop(numbers):
            rare_keys = set(map(normalize_level, items.rare_levels.get(column.name, ())))
            levels = {normalize_level(cell): cell.strip() for cell in column.unique().sort()}
            categories[column.name] = sorted(level for key, level in levels.items() if key not in rare_keys)
            if rare_keys:
                categories[column.name] += [OTHER_LEVEL] * (OTHER_LEVEL not in levels)
                rare[column.name] = sorted(set(map(_compute_short_digest, rare_keys)))
        orders = {name: levels for name, levels in items.level_orders.items() if name in categories}
        return cls(numbers, categories, rare, _find_dummy_sets(table.select(numbers), items.flags), orders=orders)

    def list_sorted_levels(self, name: str) -> list[str]:
        """Return a category's levels in its design's order, and then any others in natural order."""
        ranks = {normalize_level(level): rank for rank, level in enumerate(self.orders.get(name, ()))}
        levels = sort_levels(self.categories[name])
        return sorted(levels, key=lambda level: ranks.get(normalize_level(level), len(ranks)))

    @property
    def kinds(self) -> dict[str, str]:
        return dict.fromkeys(self.numbers, "number") | dict.fromkeys(self.categories, "category")

    @cached_property
    def _level_indices(self) -> dict[str, dict[str, int]]:
        return {
            name: {normalize_level(level): index for index, level in enumerate(levels)}
            for name, levels in self.categories.items()
        }

    def read_numbers(self, items: Items) -> np.ndarray:
        numbers = np.empty((len(items), len(self.numbers)))
        for index, name in enumerate(self.numbers):
            column = _get_column(items, name)
            values = column.cast(pl.Float64, strict=False)
            _require_no_nulls(values, column, items, "which is not a number. Correct it")
            numbers[:, index] = values.to_numpy()
        return numbers

    def read_levels(self, items: Items) -> np.ndarray:
        """Return the (items, categories) indices into each category's levels."""
        level_indices = np.empty((len(items), len(self.categories)), int)
        for index, (name, levels) in enumerate(self.categories.items()):
            column, index_by_key = _get_column(items, name), self._level_indices[name]
            cells, rare_digests = column.unique().to_list(), set(self.rare.get(name, ()))
            keys = [
                key if key in index_by_key or _compute_short_digest(key) not in rare_digests else OTHER_LEVEL
                for key in map(normalize_level, cells)
            ]
            codes = column.replace_strict(cells, list(map(index_by_key.get, keys)), return_dtype=pl.Int64)
            codes = codes.fill_null(_NO_LEVEL) if self.takes_new_levels else codes
            examples = ", ".join(levels[:6]) + (", ..." if len(levels) > 6 else "")
            _require_no_nulls(codes, column, items, f"which the model has never seen. Use one of: {examples}")
            level_indices[:, index] = codes.to_numpy()
        return level_indices


def normalize_level(cell: object) -> str:
    # A subset of a category such as 1, 2, "many" may have been parsed as numbers.
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip().lower()


def _find_dummy_sets(numbers: pl.DataFrame, flags: set[str]) -> list[list[str]]:
    """Return the runs of adjacent columns that are the one-hot encoding of a category."""
    dummy_sets: list[list[str]] = []
    for start in range(numbers.width):
        total = np.zeros(len(numbers))
        for stop, name in enumerate(numbers.columns[start:], start + 1):
            if (
                name not in flags
                or any(name in dummy_set for dummy_set in dummy_sets)
                or (total := total + numbers[name].to_numpy()).max() > 1
            ):
                break
            if total.all():
                dummy_sets += [numbers.columns[start:stop]] * (stop > start + 1)
                break
    return dummy_sets


def _compute_short_digest(level: str) -> str:
    """Return 16 bits of a digest: enough to distinguish a rare level from a typo, but not to recover it."""
    return compute_digest(level)[:4]


def _get_column(items: Items, name: str) -> pl.Series:
    if items.attributes is not None:
        if name in items.attributes:
            return items.attributes[name]
        for column in items.attributes:
            if column.name.casefold() == name.casefold():
                return column
    raise InputError(f"{items.source} has no column {name!r}, which the model was fitted on. Add it.")


def _require_no_nulls(result: pl.Series, column: pl.Series, items: Items, reason: str) -> None:
    if result.has_nulls():
        row = result.is_null().arg_true()[0]
        item = f"row {row + 1}" if items.ids is None else f"item {items.ids[row]!r}"
        raise InputError(f"{items.source}, {item}: {column.name} is {column[row]!r}, {reason}.")
