"""Learning a recipe from preferences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from popl.features._attributes import Attributes
from popl.features._features import Features
from popl.features._interactions import compute_interaction_centre
from popl.features._item_index import ItemIndex, KeyIndex
from popl.features._item_summaries import Centroids
from popl.features._levels import TrainingLevels
from popl.features._numbers import Curve, compute_winsor_limits, format_curve_block
from popl.features._prompt_baselines import PromptBaselines
from popl.features._recipe import MAX_TABLE_NUMBERS, Recipe
from popl.features._scaling import Scaling
from popl.features._text_features import EncodedTexts, NamedDirections, TextFeatures
from popl.preferences import OUTSIDE, UNKNOWN, Items, PickedRows, Preferences, label_components
from popl.support.arrays import encode_rows

if TYPE_CHECKING:
    from popl.features.text import Encoder

_MAX_CURVE_FACTOR = 1e9  # a ramp spans 0 to 1, so a larger factor standardizes rounding error
# The mean count of comparisons per item from which items get offsets in addition to their other features.
_MIN_TEXT_APPEARANCES, _MIN_TABLE_APPEARANCES = 3, 10


def learn_recipe(
    prefs: Preferences,
    encoder: Encoder | None,
    *,
    text_features: TextFeatures | None = None,
    encoded_texts: EncodedTexts | None = None,
    curved: bool = False,
    interactions: Sequence[tuple[str, str]] = (),
) -> tuple[Recipe, Features]:
    """Return the recipe for `prefs.items`, and their features. For texts, `encoder` must be prepared.

    With `curved`, a table's numbers also get spline columns. An array's never do, and are winsorized only for the
    fit: a reward on arrays stays linear, so that it is additive over the steps of a segment.
    `encoded_texts` is the second result of `TextFeatures.fit`.
    """
    items, compared = prefs.items, prefs.compared
    recipe = Recipe(0 if items.vectors is None else items.vectors.shape[1], Attributes.from_items(items), encoder)
    recipe = replace(recipe, pooling=items.pooling, text_features=text_features, set_size=_measure_set_size(prefs))
    has_outside, are_votes = prefs.with_outside[prefs.informative], prefs.are_votes[prefs.informative]
    recipe = replace(
        recipe, outside=bool(has_outside.any()), only_votes=bool(are_votes.all()), conventions=prefs.reading.conventions
    )
    if 0 < len(names := recipe.attributes.numbers) <= MAX_TABLE_NUMBERS:
        limits = compute_winsor_limits(numbers := recipe.attributes.read_numbers(items)[compared])
        curves = zip(names, map(Curve.from_values, numbers.T, limits.T, strict=True), strict=True) if curved else ()
        recipe = replace(recipe, limits=limits, curves={name: curve for name, curve in curves if curve})
        recipe = replace(recipe, ranges=np.array([numbers.min(axis=0), numbers.max(axis=0)]))
    if items.attributes is not None and len(names) <= MAX_TABLE_NUMBERS:
        levels = TrainingLevels.from_table(recipe.attributes, items.attributes[compared], recipe.limits)
        recipe = replace(recipe, training_levels=levels)
    if interactions:
        recipe = _add_interactions(recipe, interactions, items, compared)
    parts, penalties = recipe.encode_parts(items, encoded_texts)
    if 0 < recipe.vector_width <= MAX_TABLE_NUMBERS:
        vectors = parts[0][:]
        parts = [vectors.clip(*compute_winsor_limits(vectors)).astype(np.result_type(vectors, np.float32), copy=False)]
    # Items that were never compared may have extreme values, so they are excluded from the scaling.
    compared_parts = [part if len(compared) == len(items) else PickedRows(part, compared) for part in parts]
    scaling = Scaling.fit(compared_parts, items.source)
    for name in recipe.curves:
        columns = recipe.blocks[format_curve_block(name)]
        scaling.factor[columns[scaling.factor[columns] > _MAX_CURVE_FACTOR]] = 0
    if items.emphasis is not None:
        scaling = replace(scaling, factor=scaling.factor * items.emphasis)
    recipe = replace(recipe, scaling=scaling)
    if _needs_offsets(recipe, prefs):
        recipe = replace(recipe, offsets=KeyIndex(list(dict.fromkeys(recipe.compute_offset_keys(items)))))
        if penalties is not None:
            keys = recipe.compute_offset_keys(items.take(compared))
            recipe = replace(recipe, is_compared=np.isin(recipe.offsets.keys, keys))
    features = recipe.build_features(items, parts, penalties)
    if text_features:
        text_columns = slice(recipe.text_start, None)
        directions = NamedDirections.fit(
            features.take(compared), text_columns, len(text_features.names), items.take(compared)
        )
        recipe = replace(recipe, named_directions=directions)
    if items.ids is not None:
        item_index = ItemIndex(KeyIndex(recipe.compute_id_keys(items)), features, label_components(prefs))
        recipe = replace(recipe, item_index=item_index)
    return (recipe if encoder is None else replace(recipe, centroids=Centroids.fit(features.dense))), features


def fit_prompt_baselines(recipe: Recipe, prefs: Preferences, features: Features) -> Recipe:
    """Return a copy with `prompt_baselines` if `prefs` has several prompts. `features` are those of `prefs.items`."""
    if recipe.encoder is None:
        return recipe
    baselines = PromptBaselines.fit(
        recipe.encoder, recipe.text_start, recipe.scaling, prefs.items, features, prefs.compared
    )
    return replace(recipe, prompt_baselines=baselines)


def _add_interactions(recipe: Recipe, pairs: Sequence[tuple[str, str]], items: Items, compared: np.ndarray) -> Recipe:
    numbers, levels = recipe.attributes.read_numbers(items)[compared], recipe.attributes.read_levels(items)[compared]
    numbers = numbers if recipe.limits is None else numbers.clip(*recipe.limits)
    names = dict.fromkeys(name for pair in pairs for name in pair)
    centres = {name: compute_interaction_centre(name, recipe.attributes, numbers, levels) for name in names}
    return replace(recipe, interactions=list(pairs), interaction_centres=centres)


def _measure_set_size(prefs: Preferences, *, max_row_count: int = 2**14) -> int:
    """Return `Recipe.set_size`, from a sample of whole tasks with about `max_row_count` comparisons at most."""
    stride = -(-len(prefs) // max_row_count)
    is_sampled = (prefs.task != UNKNOWN) & ((prefs.task + prefs.annotator) % stride == 0)
    if 2 * np.count_nonzero(prefs.task != UNKNOWN) < len(prefs) or not is_sampled.any():
        return 2
    tasks = np.tile(encode_rows(prefs.annotator[is_sampled], prefs.task[is_sampled]), 2)
    items = np.append(prefs.chosen[is_sampled], prefs.rejected[is_sampled])
    entries = np.unique((tasks * len(prefs.items) + items)[items != OUTSIDE])
    return max(int(np.median(np.bincount(entries // len(prefs.items)))), 2)


def _needs_offsets(recipe: Recipe, prefs: Preferences) -> bool:
    if recipe.reads_only_names:
        return True
    appearances = (2 * len(prefs) - prefs.with_outside.sum()) / len(prefs.compared)
    if recipe.encoder:
        return appearances >= _MIN_TEXT_APPEARANCES and not recipe.is_exportable
    return prefs.items.ids is not None and appearances >= _MIN_TABLE_APPEARANCES
