"""Profile columns about people: as covariates that shift their latents in the prior, and cross-tabulated with camps."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from popl.features import sort_levels
from popl.preferences import BLANK, UNKNOWN, Preferences
from popl.support import InputError

MIN_GROUP_SIZE = 5  # people, of any group that a model file, a report or a public table describes
_MAX_LEVEL_COUNT = 30


@dataclass(frozen=True, eq=False)
class Covariates:
    """A person has a code for each covariate: the index of their level, or UNKNOWN. A pattern is a row of codes."""

    names: list[str] = field(default_factory=list)
    levels: list[list[str]] = field(default_factory=list)
    bin_edges: list[list[float]] = field(default_factory=list)  # empty unless the column is a number with many values
    patterns: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), int))
    pattern_weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    level_weights: np.ndarray = field(default_factory=lambda: np.zeros(0))  # among the people whose level is known

    @classmethod
    def from_preferences(cls, prefs: Preferences, names: Sequence[str]) -> Covariates:
        """Rare levels count as unknown, and rare patterns are shuffled by column, so that no profile is stored."""
        if not names:
            return cls()
        names = [names] if isinstance(names, str) else names
        columns_by_name = {column.name: column for column in (require_profile_column(prefs, name) for name in names)}
        bin_edges = [find_bin_edges(column) for column in columns_by_name.values()]
        levels = [_select_levels(bin_values(*pair)) for pair in zip(columns_by_name.values(), bin_edges, strict=True)]
        covariates, choices = cls(list(columns_by_name), levels, bin_edges), prefs.to_choices()
        codes, weights = covariates.encode_people(prefs, choices.annotators), choices.person_weights
        _, pattern_indices, counts = np.unique(codes, axis=0, return_inverse=True, return_counts=True)
        is_rare = counts[pattern_indices] < MIN_GROUP_SIZE
        level_weights = [
            np.bincount(column[column >= 0], weights[column >= 0], len(names))
            for column, names in zip(codes.T, levels, strict=True)
        ]
        codes[is_rare] = np.random.default_rng(0).permuted(codes[is_rare], axis=0)
        patterns, pattern_indices = np.unique(codes, axis=0, return_inverse=True)
        return replace(
            covariates,
            patterns=patterns,
            pattern_weights=np.bincount(pattern_indices, weights) / weights.sum(),
            level_weights=np.concatenate([totals / totals.sum() for totals in level_weights]),
        )

    def encode_people(self, prefs: Preferences, annotators: np.ndarray) -> np.ndarray:
        """The (annotators, covariates) codes. Unnamed people, and columns that `prefs` lacks, are UNKNOWN."""
        codes = np.full((len(prefs.annotator_ids) + 1, len(self.names)), UNKNOWN)
        for index, (name, levels, edges) in enumerate(zip(self.names, self.levels, self.bin_edges, strict=True)):
            if (column := _find_column(prefs.get_profiles(), name)) is not None:
                values = bin_values(column, edges)
                codes[:-1, index] = values.replace_strict(levels, range(len(levels)), default=UNKNOWN).to_numpy()
        return codes[np.maximum(annotators, UNKNOWN)]

    def encode_rows(self, codes: np.ndarray) -> np.ndarray:
        """(people, levels): an indicator for each level, less the level's weight. An unknown level gives zeros."""
        rows, start = np.zeros((len(codes), len(self.level_weights)), np.float32), 0
        for column, levels in zip(codes.T, self.levels, strict=True):
            block = slice(start, start := start + len(levels))
            rows[column >= 0, block] = np.eye(len(levels))[column[column >= 0]] - self.level_weights[block]
        return rows

    @property
    def mean_row(self) -> np.ndarray:
        return self.pattern_weights @ self.encode_rows(self.patterns)

    def split_by(self, name: str) -> dict[str, Covariates]:
        """For each level of the covariate `name`, the distribution of the people who have it."""
        indices = [
            index
            for index, covariate_name in enumerate(self.names)
            if covariate_name.casefold() == str(name).casefold()
        ]
        if not indices:
            argument = shlex.quote(str(name))
            raise InputError(
                f"by must be camp or one of the model's covariates ({', '.join(self.names) or 'none'}), not {name!r}. "
                f"Fit again with it: popl fit DATA --covariate {argument}, or in Python read the answers with "
                f"columns={{'profile': [{name!r}]}} and fit with covariates=[{name!r}]. Marginal means need no fit: "
                f"popl means DATA --by {argument}."
            )
        levels = self.levels[indices[0]]
        weights = (self.patterns[:, indices[0]] == np.arange(len(levels))[:, None]) * self.pattern_weights
        return {
            level: replace(self, pattern_weights=row / row.sum())
            for level, row in zip(levels, weights, strict=True)
            if row.any()
        }

    def serialize(self) -> dict[str, Any]:
        return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}

    @classmethod
    def deserialize(cls, settings: dict[str, Any]) -> Covariates:
        types = {"patterns": int, "pattern_weights": float, "level_weights": float}
        arrays: dict[str, Any] = {name: np.array(settings[name], types[name]) for name in types.keys() & settings}
        return cls(**settings | arrays)


def require_profile_column(prefs: Preferences, name: str) -> pl.Series:
    """The column `name` about the annotators, ignoring case."""
    if (column := _find_column(prefs.get_profiles(), name)) is None:
        available = ", ".join(prefs.get_profiles().columns[1:]) or "none"
        raise InputError(
            f"{name!r} is not a profile column of {prefs.reading.source} (these are: {available}). "
            f"Read it with columns={{'profile': [{name!r}]}}, or --column profile={name}."
        )
    return column


def _find_column(profiles: pl.DataFrame, name: str) -> pl.Series | None:
    return next((column for column in profiles.get_columns()[1:] if column.name.casefold() == name.casefold()), None)


def _select_levels(values: pl.Series) -> list[str]:
    counts = values.alias("value").drop_nulls().value_counts().filter(pl.col("count") >= MIN_GROUP_SIZE)
    if len(counts) < 2:
        raise InputError(
            f"The covariate {values.name!r} needs two values that at least {MIN_GROUP_SIZE} people have each."
        )
    return sort_values(counts.sort("count", "value", descending=True).head(_MAX_LEVEL_COUNT))["value"].to_list()


def tabulate_profiles(camps: pl.DataFrame, about: pl.DataFrame, camp_names: list[str]) -> pl.DataFrame:
    """`camps` has each `annotator`'s `camp`, and `about` has their ids and then the columns about them."""
    if about.width < 2:
        raise InputError("There are no profile columns. Name columns about the people with --column profile=NAME.")
    rows = camps["annotator"].replace_strict(about[:, 0], np.arange(len(about)), default=None, return_dtype=pl.Int64)
    tables = []
    for column in about[:, 1:].select(pl.all().gather(rows)):
        people = camps.with_columns(value=bin_values(column, find_bin_edges(column)).fill_null(BLANK))
        counts = people.group_by("value").agg(
            pl.len().alias("people"), *((pl.col("camp") == name).sum().alias(name) for name in camp_names)
        )
        tables.append(sort_values(counts).select(pl.lit(column.name).alias("column"), pl.all()))
    table = pl.concat(tables).with_columns(pl.col("people", *camp_names).cast(pl.Int64))
    return table.with_columns(
        (pl.col(name) / pl.col(name).sum().over("column")).fill_nan(None).alias(f"{name} share") for name in camp_names
    )


def sort_values(table: pl.DataFrame) -> pl.DataFrame:
    """Sort by the column `value` in natural order."""
    return table.sort(pl.col("value").cast(pl.Enum(sort_levels(table["value"].unique().to_list()))))


def find_bin_edges(cells: pl.Series, max_value_count: int = 10) -> list[float]:
    """The quartiles of a number with over `max_value_count` values. Its extremes would disclose individuals."""
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if numbers.count() < cells.count() or numbers.drop_nulls().n_unique() <= max_value_count:
        return []
    return np.unique(np.nanquantile(numbers.to_numpy(), [0.25, 0.5, 0.75], method="lower")).tolist()


def bin_values(cells: pl.Series, edges: list[float]) -> pl.Series:
    """The label of each cell's bin or, without `edges`, the cells as text."""
    if not edges:
        return cells.cast(pl.String)
    numbers = cells.cast(pl.Float64, strict=False).fill_nan(None)
    labels = [
        f"up to {edges[0]:g}",
        *(f"over {low:g}, up to {high:g}" for low, high in pairwise(edges)),
        f"over {edges[-1]:g}",
    ]
    return pl.Series(cells.name, labels).gather(np.searchsorted(edges, numbers.to_numpy())).set(numbers.is_null(), None)
