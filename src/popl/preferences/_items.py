"""The Items type, and lazy feature matrices."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import polars as pl

from popl.support import InputError

CONVERSATION = pl.List(pl.Struct({"role": pl.String, "content": pl.String}))


class Matrix(Protocol):
    """A 2-D array that need not be in memory. It supports indexing by a slice or an array of row indices."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class StackedRows:
    """A view of the vertical concatenation of two matrices."""

    top: Matrix
    bottom: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        return self.top.shape[0] + self.bottom.shape[0], self.top.shape[1]

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        """Rows that all come from one matrix are indexed directly, so a slice of them is not copied."""
        offset = self.top.shape[0]
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            if stop <= offset:
                return self.top[start:stop]
            if start >= offset:
                return self.bottom[start - offset : stop - offset]
            rows = np.arange(start, stop)
        rows = rows % self.shape[0]
        is_top = rows < offset
        if is_top.all():
            return self.top[rows]
        upper, lower = self.top[rows[is_top]], self.bottom[rows[~is_top] - offset]
        if not is_top.any():
            return lower
        gathered = np.empty((len(rows), self.shape[1]), np.result_type(upper, lower))
        gathered[is_top], gathered[~is_top] = upper, lower
        return gathered


@dataclass(frozen=True)
class PickedRows:
    """A view of selected rows of a matrix."""

    matrix: Matrix
    indices: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), self.matrix.shape[1]

    def __getitem__(self, rows: slice | np.ndarray, /) -> np.ndarray:
        return self.matrix[self.indices[rows]]


@dataclass(frozen=True, eq=False)
class Items:
    """Item descriptions. Every part that is not None has one row for each item, and no nulls.

    `ids` alone are bare names. `vectors` come alone, or with `ids`. `attributes` has Float64 columns for numbers and
    String columns for categories. `prompts` is String, or CONVERSATION for the messages that come before each text.
    `media` has each file's `path` as listed, its `alt` text, and the `location` of its row. It is never a feature.
    """

    ids: pl.Series | None = None
    attributes: pl.DataFrame | None = None
    texts: pl.Series | None = None
    prompts: pl.Series | None = None
    vectors: Matrix | None = None
    source: str = "items"  # the name in error messages
    cells: pl.DataFrame | None = None  # the unparsed columns, for a model that needs other kinds
    separator: str | None = None  # of the source file
    decimal_mark: str | None = None  # if the source file determines it
    pooling: str | None = None  # "mean" or "sum", if `vectors` are pooled over the steps of segments
    emphasis: np.ndarray | None = None  # the standard deviations that a fit gives the columns of `vectors`, if not 1
    rare_levels: Mapping[str, Collection[str]] = field(default_factory=dict)  # by category; not learned or stored
    level_orders: Mapping[str, list[str]] = field(default_factory=dict)  # by category, if a design states its order
    media: pl.DataFrame | None = None
    media_directory: Path = field(default_factory=Path)  # the base of the relative paths in `media`

    def __len__(self) -> int:
        parts = self.ids, self.attributes, self.texts, self.vectors
        return next(part.shape[0] for part in parts if part is not None)

    @property
    def are_bare_names(self) -> bool:
        return self.attributes is None and self.texts is None and self.vectors is None

    @cached_property
    def flags(self) -> set[str]:
        """The names of the attributes whose values are all 0 or 1."""
        columns = () if self.attributes is None else self.attributes
        return {column.name for column in columns if column.dtype.is_numeric() and np.isin(column, (0, 1)).all()}

    @property
    def contexts(self) -> np.ndarray:
        """The integer code of each item's prompt."""
        if self.prompts is None:
            return np.zeros(len(self), int)
        return np.unique([ascii(prompt) for prompt in self.prompts.to_list()], return_inverse=True)[1]

    def take(self, rows: np.ndarray) -> Items:
        parts = {name: getattr(self, name) for name in ("ids", "attributes", "texts", "prompts", "cells", "media")}
        vectors = None if self.vectors is None else PickedRows(self.vectors, rows)
        return replace(self, vectors=vectors, **{name: part[rows] for name, part in parts.items() if part is not None})

    def get_name_columns(self) -> dict[str, pl.Series]:
        """Return the columns that identify items: `item` (the id, else the label), and `text` if both exist."""
        if self.ids is None:
            return {"item": pl.Series(self.list_labels(), dtype=pl.String)}
        return {"item": self.ids} | ({} if self.texts is None else {"text": self.texts})

    def list_labels(self) -> list[str]:
        """Return each item's display name: its text, else its id, else its row number from 0."""
        labels = self.texts if self.texts is not None else self.ids
        return [str(row) for row in range(len(self))] if labels is None else labels.to_list()


def validate_matrix(source: Any, name: str, max_batch_values: int = 2**18) -> Matrix:
    """Return `source` as a 2-D array of finite numbers. An existing array is checked in batches and not copied."""
    try:
        if hasattr(source, "detach"):  # torch
            source = source.detach().cpu()
            source = source.float() if "bfloat" in str(source.dtype) else source
        is_lazy = hasattr(source, "shape") and not hasattr(source, "__array__") and isinstance(source[:1], np.ndarray)
        matrix = source if is_lazy else source.toarray() if hasattr(source, "toarray") else np.asarray(source)
        if not is_lazy and matrix.dtype.kind not in "fiub":
            matrix = matrix.astype(float, casting="unsafe" if matrix.dtype == object else "same_kind")
    except ValueError, TypeError:
        raise InputError(f"{name} must be a 2-D array of numbers, with rows of one length.") from None
    if len(matrix.shape) != 2 or 0 in matrix.shape:
        raise InputError(f"{name} has shape {matrix.shape}. It must be (rows, features), with at least one of each.")
    batch_size = max(1, max_batch_values // matrix.shape[1])
    for start in range(0, matrix.shape[0], batch_size):
        if not (is_finite := np.isfinite(batch := matrix[start : start + batch_size])).all():
            row, column = np.argwhere(~is_finite)[0]
            raise InputError(f"{name}[{start + row}, {column}] is {batch[row, column]}. Features must be finite.")
    return matrix
