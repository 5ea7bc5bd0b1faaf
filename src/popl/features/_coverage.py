"""Items that the training data does not cover: unknown names, unconnected sets, and out-of-range numbers."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from popl.features._item_index import ItemIndex, KeyIndex
from popl.features._recipe import Recipe
from popl.preferences import OUTSIDE, Items, Preferences, label_components

_log = logging.getLogger(__name__)


def find_unknown_names(recipe: Recipe, items: Items) -> list[str]:
    """Return the distinct ids of `items` that are not in `recipe.item_index`."""
    if items.ids is None:
        return []
    known_ids = recipe.item_index.ids if recipe.item_index else KeyIndex([])
    is_known = known_ids.find_indices(recipe.compute_id_keys(items)) >= 0
    return items.ids.filter(~is_known).unique(maintain_order=True).to_list()


def add_item_names(recipe: Recipe, names: list[str]) -> Recipe:
    """Extend a recipe that reads only names. The new columns come last, before that of any outside option."""
    assert recipe.item_index is not None
    ids, sets = KeyIndex(recipe.item_index.ids.keys + names), recipe.item_index.connected_set
    extended = replace(recipe, offsets=KeyIndex(recipe.offsets.keys + names), item_index=None)
    sets = np.append(sets, sets.max() + 1 + np.arange(len(names)))
    return replace(extended, item_index=ItemIndex(ids, extended.build_features(Items(pl.Series(ids.keys)), []), sets))


def merge_connected_sets(recipe: Recipe, answers: Preferences) -> Recipe:
    """Return a recipe in which the connected sets that `answers` compare are merged."""
    if not (recipe.item_index and recipe.reads_only_names and (sets := recipe.item_index.connected_set).any()):
        return recipe
    item_sets = np.append(sets[recipe.find_item_indices(recipe.read_items(answers.items))], OUTSIDE)
    chosen, rejected = item_sets[answers.chosen], item_sets[answers.rejected]
    merged_sets = label_components(
        replace(answers, items=Items(pl.Series(range(sets.max() + 1))), chosen=chosen, rejected=rejected)
    )
    return replace(recipe, item_index=replace(recipe.item_index, connected_set=merged_sets[sets]))


def warn_if_unconnected(recipe: Recipe, items: Items) -> None:
    if (set_count := len(np.unique(recipe.connected_sets(items)))) > 1:
        _log.warning(
            f"The items fall in {set_count:,} sets that no chain of comparisons connects. Scores compare only within "
            "a set: see the `connected_set` column of `popl score`, or `recipe.connected_sets(items)`."
        )


def measure_extrapolation(recipe: Recipe, items: Items) -> np.ndarray:
    """Return each item's Euclidean distance from the training range of the table's numbers, in standard deviations."""
    if recipe.ranges is None:
        return np.zeros(len(items))
    factor = recipe.scaling.factor[: len(recipe.attributes.numbers)]
    numbers = recipe.read_numbers(items)
    distances = np.linalg.norm((numbers - numbers.clip(*recipe.ranges)) * factor, axis=1)
    return np.where(distances > 1e-5, distances, 0)  # the precision of the item index's float32 features


def warn_if_extrapolating(recipe: Recipe, items: Items, *, margin: float = 0.1) -> None:
    """Log the most distant value of each number that exceeds its training range by `margin` times its width."""
    if (ranges := recipe.ranges) is None:
        return
    numbers, names = recipe.read_numbers(items), recipe.attributes.numbers
    excess = abs(numbers - numbers.clip(*ranges))
    is_outside = excess > margin * np.ptp(ranges, axis=0)
    clauses = [
        f"{names[index]} = {numbers[excess[:, index].argmax(), index]:.6g} is outside the training range, "
        f"{ranges[0, index]:.6g} to {ranges[1, index]:.6g}"
        for index in np.flatnonzero(is_outside.any(axis=0))
    ]
    if clauses:
        _log.warning(f"{'; '.join(clauses)}. Items with an extrapolated score: {is_outside.any(axis=1).sum():,}.")
