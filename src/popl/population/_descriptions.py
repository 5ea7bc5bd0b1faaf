"""Sentences and phrases about groups: the verdict on camps, and each group's preferred styles of text."""

import numpy as np
import polars as pl

from popl.features import Recipe
from popl.population._clustering import Clustering
from popl.population._evidence import MIN_CROWD_SIZE, is_established

_ACQUIESCENCE = " People differ mainly in how readily they say yes, and less in which items they prefer."


def describe_verdict(clustering: Clustering, method: str, shares: np.ndarray) -> str:
    return _describe_heterogeneity(clustering, method, shares) + _ACQUIESCENCE * clustering.acquiescence_dominates


def _describe_heterogeneity(clustering: Clustering, method: str, shares: np.ndarray) -> str:
    if clustering.verdict == "camps":
        percentages = ", ".join(f"{share:.0%}" for share in shares)
        return f"There are {len(shares)} camps ({percentages}), with few people between them."
    if clustering.verdict == "spread" and clustering.may_lack_camp:
        return "People differ: there are not enough answers to tell whether they form camps."
    if clustering.verdict == "spread":
        return "People differ, and the answers show no gap that divides them into camps."
    if clustering.verdict == "one":
        return "There is one camp. Any differences in which items people prefer are small."
    if method != "popl":
        return f"Camps cannot be confirmed: the {method} method does not look for them."
    if clustering.disagreement and clustering.person_count < MIN_CROWD_SIZE:
        return (
            "Camps cannot be confirmed or ruled out: there are not enough answers. A whole camp may be missing among "
            f"{clustering.person_count} people. Ask at least {MIN_CROWD_SIZE}."
        )
    if clustering.disagreement:
        low, high = (round(100 * end) for end in clustering.disagreement)
        return (
            "Camps cannot be confirmed or ruled out: there are not enough answers. A person's probability of a choice "
            f"may typically differ from the crowd's by {low} points or by {high}. Ask more than these "
            f"{clustering.person_count:,} people, or ask each of them more questions."
        )
    count = clustering.person_count
    subject = f"only {count} named people gave" if count else "without annotator ids, nobody is known to have given"
    return (
        f"Camps cannot be confirmed: {subject} several answers. Single comparisons cannot tell two opposed camps "
        "from one undecided crowd, and spread among the members is no evidence of camps."
    )


def standardize_text_effects(effects: pl.DataFrame, recipe: Recipe) -> pl.DataFrame:
    """The `attribute`, `effect`, `low` and `high` of the named text features, for one standard deviation of each."""
    names = recipe.text_features.names if recipe.text_features else []
    factors = dict(zip(names, recipe.scaling.factor[recipe.text_start :].tolist(), strict=False))
    factor = pl.col("attribute").replace_strict(factors, return_dtype=pl.Float64)
    return effects.filter(pl.col("attribute").is_in(names)).select(
        "attribute", pl.col("effect", "low", "high") / factor
    )


def describe_text_effects(
    effects: pl.DataFrame, recipe: Recipe, max_phrase_count: int = 3, min_relative_size: float = 0.3
) -> list[str]:
    """Phrases such as "longer" for the strongest effects whose intervals exclude 0.

    An effect under `min_relative_size` times the strongest one is omitted.
    """
    if recipe.text_features is None:
        return []
    table = standardize_text_effects(effects, recipe).drop_nulls()
    table = table.filter(is_established(table["low"] * table["high"], 0))
    size = pl.col("effect").abs()
    table = table.filter(size > min_relative_size * size.max()).sort(size, descending=True).head(max_phrase_count)
    return [recipe.text_features.describe_change(name, effect) for name, effect in table["attribute", "effect"].rows()]
