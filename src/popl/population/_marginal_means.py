"""Marginal means of a conjoint experiment (Leeper, Hobolt and Tilley 2020), from the answers alone."""

import logging
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import stdtrit

from popl.features import MAX_TABLE_NUMBERS, Attributes, TrainingLevels, list_levels
from popl.population._covariates import bin_values, find_bin_edges, require_profile_column, sort_values
from popl.preferences import BLANK, OUTSIDE, UNKNOWN, Items, Preferences, require_preferences
from popl.support import InputError

_log = logging.getLogger(__name__)


def compute_marginal_means(prefs: Preferences, *, by: str | None = None) -> pl.DataFrame:
    """How often a profile with each level is chosen, averaged over the other attributes as the design varied them.

    It needs no fit and no base level, so subgroups can be compared directly.

    Args:
        prefs: Answers about items with attributes. Holdout tasks are left out.
        by: A profile column, to give the rows for each of its values, in a first column of that name.

    Returns:
        `attribute`, `level`, `marginal_mean`, a 95% interval from `low` to `high`, and the `profile_count` that it
        rests on. The standard errors are clustered by respondent.
    """
    require_preferences(prefs)
    if prefs.holdout.any():
        _log.info(f"Comparisons in holdout tasks, which are left out: {prefs.holdout.sum():,}.")
    (prefs := prefs.without_holdouts().without_unused_items()).require_informative()
    profiles, groups = _list_profiles(prefs), pl.Series([], dtype=pl.String)
    if by is not None:
        column = require_profile_column(prefs, by)
        groups = bin_values(column, find_bin_edges(column))
    groups = groups.extend_constant(None, len(prefs.annotator_ids) + 1 - len(groups)).fill_null(BLANK)
    profiles = profiles.with_columns(group=groups.gather(profiles["annotator"]))  # UNKNOWN indexes the last
    tables = [
        _summarize_levels(profiles.with_columns(level=levels.gather(profiles["item"]))).with_columns(
            attribute=pl.lit(name)
        )
        for name, levels in _generate_levels(prefs.items)
    ]
    order = sort_values(profiles.select(value=pl.col("group").unique()))["value"]
    table = pl.concat(tables).sort(pl.col("group").cast(pl.Enum(order)), maintain_order=True)
    columns = ["attribute", "level", "marginal_mean", "low", "high", "profile_count"]
    return (
        table.select(columns)
        if by is None
        else table.select(pl.col("group").alias("group" if by in columns else by), *columns)
    )


def _list_profiles(prefs: Preferences) -> pl.DataFrame:
    """A row for each item shown in each task. Its `outcome` is 1 if nothing beat it, and is split among ties.

    A comparison without a task is its own task, and a task without an annotator is its own cluster.
    """
    names = "annotator", "chosen", "rejected", "tie", "weight"
    tasks = np.where(prefs.task == UNKNOWN, -1 - np.arange(len(prefs)), prefs.task)
    rows = pl.DataFrame({name: getattr(prefs, name) for name in names} | {"task": tasks}).filter(pl.col("weight") > 0)
    # A repeated pair, or an item against itself, is a second profile with the same levels.
    pair = pl.col("pair")
    rows = rows.with_columns(pair=pl.struct("annotator", "task", "chosen", "rejected").rank("dense"))
    copy = pair.rank("ordinal") - pair.rank("min") + (pl.col("chosen") == pl.col("rejected"))
    shared = "annotator", "task", "tie", "weight"
    winners = rows.select(*shared, item="chosen", copy=pl.lit(0), has_lost=False)
    losers = rows.select(*shared, item="rejected", copy=copy, has_lost=~pl.col("tie"))
    entries = pl.concat([winners, losers], how="vertical_relaxed").filter(pl.col("item") != OUTSIDE)
    profiles = entries.group_by("annotator", "task", "item", "copy", maintain_order=True).agg(
        pl.mean("weight"), pl.sum("has_lost", "tie")
    )
    is_named = pl.col("annotator") != UNKNOWN
    return profiles.with_columns(
        outcome=(pl.col("has_lost") == 0) / (1 + pl.col("tie")),
        cluster=pl.when(is_named).then(0).otherwise("task"),
        repeat_count=pl.when(is_named | prefs.weighs_people).then(1).otherwise("weight"),
    )


def _generate_levels(items: Items) -> Iterator[tuple[str, pl.Series]]:
    """Each attribute's name and each item's level, as an Enum in natural order. Many values are cut at quartiles."""
    attributes, table = Attributes.from_items(items), items.attributes
    if table is None or len(attributes.numbers) > MAX_TABLE_NUMBERS:
        raise InputError(f"Marginal means need items with a table of attributes, and {items.source} has none.")
    codes = dict(zip(attributes.categories, attributes.read_levels(items).T, strict=True))
    limits = np.outer([-np.inf, np.inf], np.ones(len(attributes.numbers)))
    for attribute in list_levels(attributes, TrainingLevels.from_table(attributes, table, limits)):
        if attribute.name in codes:
            labels = list(dict.fromkeys([*attribute.labels, *attributes.categories[attribute.name]]))
            levels = pl.Series(attributes.categories[attribute.name]).gather(codes[attribute.name])
        elif (indices := attribute.encode(table)).min() >= 0:
            labels = [label if isinstance(label, str) else f"{label:.10g}" for label in attribute.labels]
            levels = pl.Series(labels).gather(indices)
        else:
            levels = bin_values(table[attribute.name], find_bin_edges(table[attribute.name]))
            labels = sort_values(levels.unique().to_frame("value"))["value"].to_list()
        yield attribute.name, levels.cast(pl.Enum(labels))


def _summarize_levels(profiles: pl.DataFrame) -> pl.DataFrame:
    """For G clusters, var = G / (G - 1) * sum over clusters of (sum of w (y - mean))^2 / (sum of w)^2."""
    weight, total, repeats = pl.col("weight"), pl.col("total"), pl.col("repeat_count")
    clusters = profiles.group_by("group", "level", "annotator", "cluster").agg(
        weight.sum(), repeats.first(), total=(weight * pl.col("outcome")).sum(), profile_count=repeats.sum()
    )
    mean = total.sum() / weight.sum()
    table = clusters.group_by("group", "level").agg(
        pl.col("profile_count").sum().round().cast(pl.Int64),
        marginal_mean=mean,
        variance=((total - weight * mean) ** 2 / repeats).sum() / weight.sum() ** 2,
        cluster_count=repeats.sum(),
    )
    means, variances, counts = table["marginal_mean", "variance", "cluster_count"].to_numpy().T
    degrees = np.where(counts > 1, counts - 1, np.nan)
    half_widths = stdtrit(degrees, 0.975) * np.sqrt(variances * counts / degrees)
    table = table.with_columns(low=(means - half_widths).clip(0), high=(means + half_widths).clip(max=1))
    return table.sort("level").with_columns(pl.col("level").cast(pl.String)).fill_nan(None)
