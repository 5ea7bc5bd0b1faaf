"""The simulator's error on holdout tasks."""

import numpy as np
import polars as pl
from scipy.special import gammaln, xlogy

from popl.population._market import NONE_LABEL, create_estimate_columns, encode_market, estimate_shares
from popl.population._rewards import WeightedRewards
from popl.preferences import OUTSIDE, UNKNOWN, Items, Preferences, require_preferences
from popl.support import InputError


def evaluate_holdouts(crowd: WeightedRewards, prefs: Preferences) -> pl.DataFrame:
    require_preferences(prefs)
    if not (is_used := prefs.holdout & prefs.informative).any():
        raise InputError(
            f"{prefs.reading.source} has no holdout tasks. Mark their rows with 1 in a column named holdout."
        )
    prefs = prefs.take(is_used).without_unused_items()
    table, items = _count_choices(prefs), crowd.recipe.read_items(prefs.items)
    features = encode_market(crowd.recipe, items, none=bool(prefs.with_outside.any()))
    sample, indices = crowd.person_sample.subsample_people(len(table)), table["item"].to_numpy()
    markets = np.split(indices % len(features), np.flatnonzero(np.diff(table["task"])) + 1)
    shares = [
        pl.DataFrame(create_estimate_columns("share", estimate_shares(sample, features.take(rows)))) for rows in markets
    ]
    table = table.hstack(pl.concat(shares))
    expected_errors = _compute_mean_absolute_deviations(table["share"].to_numpy(), table["sample_size"].to_numpy())
    return table.drop("sample_size").with_columns(
        item=pl.Series([*_describe_items(items), NONE_LABEL]).gather(indices),
        error=pl.col("share") - pl.col("observed"),
        expected_error=expected_errors,
    )


def _count_choices(prefs: Preferences) -> pl.DataFrame:
    """A row for each item of each distinct set of items. An answer picks the items that lose no comparison in it."""
    tasks = np.where(prefs.task == UNKNOWN, -np.arange(1, len(prefs) + 1), prefs.task)
    keys = {"annotator": prefs.annotator, "code": tasks, "weight": prefs.weight, "row": np.arange(len(prefs))}
    sides = zip((prefs.chosen, prefs.rejected), prefs.positions, (np.zeros_like(prefs.tie), ~prefs.tie), strict=True)
    entries = pl.concat(
        pl.DataFrame(keys | {"item": items, "position": positions, "has_lost": has_lost})
        for items, positions, has_lost in sides
    )
    answer, weight = ["annotator", "code"], pl.col("weight")
    entries = entries.group_by(*answer, "item").agg(pl.max("weight", "position", "has_lost"), pl.min("row"))
    is_picked = ~pl.col("has_lost")
    entries = entries.with_columns(
        weight.max().over(answer),
        pl.col("row").min().over(answer),
        items=pl.col("item").sort().over(answer, mapping_strategy="join"),
        pick=(is_picked / is_picked.sum()).over(answer),
    )
    # Survey weights give Kish's effective sample size, and other weights are counts.
    counts = entries.group_by("items", "item").agg(
        pl.min("row"),
        pl.col("position").sort_by("row").first(),
        answers=pl.len() if prefs.weighs_people else weight.sum(),
        observed=(weight * pl.col("pick")).sum() / weight.sum(),
        sample_size=weight.sum() ** 2 / (weight**2).sum() if prefs.weighs_people else weight.sum(),
    )
    return counts.sort("row", pl.col("item") == OUTSIDE, "position", "item").select(
        pl.col("row").rank("dense").cast(pl.Int64).alias("task"),
        (pl.int_range(pl.len()).over("row") + 1).alias("alternative"),
        "item",
        pl.col("answers").round().cast(pl.Int64),
        "observed",
        "sample_size",
    )


def _compute_mean_absolute_deviations(probabilities: np.ndarray, sample_sizes: np.ndarray) -> np.ndarray:
    """E|X / n - p| for binomial X, which is 2 m (1 - p) P(X = m) / n at m = floor(n p) + 1 (de Moivre)."""
    p, n = probabilities, sample_sizes.round().clip(1)
    mode = np.minimum(np.floor(n * p) + 1, n)
    log_masses = gammaln(n + 1) - gammaln(mode + 1) - gammaln(n - mode + 1) + xlogy(mode, p) + xlogy(n - mode, 1 - p)
    return 2 * mode * (1 - p) * np.exp(log_masses) / n


def _describe_items(items: Items) -> list[str]:
    if items.ids is not None or items.attributes is None:
        return items.get_name_columns()["item"].to_list()
    return [
        ", ".join(
            f"{name} = {value if isinstance(value, str) else format(value, '.12g')}" for name, value in row.items()
        )
        for row in items.attributes.iter_rows(named=True)
    ]
