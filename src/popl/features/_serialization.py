"""Conversion between a recipe and the settings and arrays of a model file."""

from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from popl.features._attributes import Attributes
from popl.features._constraints import VIOLATION_SIGNS
from popl.features._features import Features
from popl.features._item_index import ItemIndex, KeyIndex
from popl.features._item_summaries import Centroids
from popl.features._levels import TrainingLevels
from popl.features._numbers import Curve
from popl.features._prompt_baselines import PromptBaselines
from popl.features._recipe import Recipe
from popl.features._scaling import Scaling
from popl.features._text_features import NamedDirections, TextFeatures
from popl.preferences import Conventions
from popl.support.model_file import StoredModel


def serialize_recipe(model: StoredModel, recipe: Recipe) -> StoredModel:
    """Return `model` with the recipe's settings and arrays added."""
    settings = {
        "vector_width": recipe.vector_width,
        "attributes": asdict(recipe.attributes),
        "training_levels": recipe.training_levels and asdict(recipe.training_levels),
        "encoder": recipe.encoder and recipe.encoder.settings,
        "usual_distance": recipe.centroids and recipe.centroids.median_distance,
        "curves": list(recipe.curves),
        "interactions": [list(pair) for pair in recipe.interactions],
        "directions": [list(entry) for entry in recipe.directions.items()],
        "nonlinear_numbers": recipe.nonlinear_numbers,
        "conventions": asdict(recipe.conventions),
        **{name: getattr(recipe, name) for name in ("tolerant", "outside", "only_votes", "pooling", "set_size")},
    }
    arrays = {"centre": recipe.scaling.centre, "factor": recipe.scaling.factor, "offsets": recipe.offsets.to_array()}
    for name in "limits", "ranges", "is_compared":
        arrays |= {} if (array := getattr(recipe, name)) is None else {name: array}
    if recipe.centroids:
        arrays["landmarks"] = recipe.centroids.points
    for index, name in enumerate(sorted(recipe.interaction_centres)):
        arrays[f"interaction_centre.{index}"] = recipe.interaction_centres[name]
    if recipe.prompt_baselines:
        arrays |= {f"prompt_baselines.{name}": array for name, array in recipe.prompt_baselines.serialize().items()}
    if recipe.text_features and recipe.named_directions:
        settings["text_features"], text_arrays = recipe.text_features.serialize()
        arrays |= {f"text.{name}": array for name, array in (text_arrays | vars(recipe.named_directions)).items()}
    for index, curve in enumerate(recipe.curves.values()):
        arrays |= {f"{part}.{index}": array for part, array in vars(curve).items()}
    if item_index := recipe.item_index:
        arrays |= {"ids": item_index.ids.to_array(), "connected_set": item_index.connected_set}
    if items := item_index.features if item_index else recipe.synthetic_items:
        arrays |= {
            "dense": items.dense[:].astype(np.float32 if item_index else np.float16, copy=False),
            "indicator_columns": items.indicators.indices,
            "indicator_starts": items.indicators.indptr,
        }
        if items.penalties is not None:
            arrays["penalties"] = items.penalties
    prefixed_arrays = {f"recipe.{name}": array for name, array in arrays.items()}
    return StoredModel(model.kind, model.settings | {"recipe": settings}, model.arrays | prefixed_arrays)


def deserialize_recipe(model: StoredModel, judge: Any = None, **encoder_options: Any) -> Recipe:
    """Raises ValueError or KeyError if the settings and arrays are inconsistent."""
    settings = model.settings["recipe"]
    arrays = model.select_arrays("recipe.")
    encoder = text_features = named_directions = None
    if settings["encoder"]:
        from popl.features.text import deserialize_encoder  # slow to import

        encoder = deserialize_encoder(settings["encoder"], model.directory, **encoder_options)
    if encoder and "text_features" in settings:
        stored = replace(model, settings=settings["text_features"], arrays=model.select_arrays("recipe.text."))
        options = {name: value for name, value in encoder_options.items() if name in ("trust_remote_code", "cache")}
        text_features = TextFeatures.deserialize(stored, encoder, judge=judge, **options)
        named_directions = NamedDirections(stored.arrays["slopes"], stored.arrays["error_factors"])
    leading_width = sum(text_features.blocks.values()) if text_features else 0
    interactions = [(str(first), str(second)) for first, second in settings["interactions"]]
    interacting_names = sorted({name for pair in interactions for name in pair})
    baseline_arrays = model.select_arrays("recipe.prompt_baselines.")
    baselines = PromptBaselines.deserialize(baseline_arrays, encoder, leading_width) if baseline_arrays else None
    recipe = Recipe(
        int(settings["vector_width"]),
        Attributes(**settings["attributes"]),
        encoder,
        Scaling(arrays["centre"], arrays["factor"]),
        KeyIndex.from_array(arrays["offsets"]),
        centroids=Centroids(arrays["landmarks"], float(settings["usual_distance"])) if "landmarks" in arrays else None,
        limits=arrays.get("limits"),
        curves={
            name: Curve(*(arrays[f"{part.name}.{index}"] for part in fields(Curve)))
            for index, name in enumerate(settings["curves"])
        },
        conventions=_deserialize_conventions(**settings["conventions"]),
        tolerant=bool(settings["tolerant"]),
        outside=bool(settings["outside"]),
        only_votes=bool(settings["only_votes"]),
        pooling=settings["pooling"],
        ranges=arrays.get("ranges"),
        prompt_baselines=baselines,
        text_features=text_features,
        named_directions=named_directions,
        is_compared=arrays["is_compared"].astype(bool) if "is_compared" in arrays else None,
        interactions=interactions,
        interaction_centres={
            name: arrays[f"interaction_centre.{index}"] for index, name in enumerate(interacting_names)
        },
        training_levels=TrainingLevels(**levels) if (levels := settings.get("training_levels")) else None,
        set_size=settings.get("set_size"),
        directions=dict(settings["directions"]),
        nonlinear_numbers=list(map(str, settings["nonlinear_numbers"])),
    )
    _validate_numbers(recipe)
    _validate_interactions(recipe)
    _validate_text_features(recipe)
    text_width = sum(recipe.text_blocks.values())
    dense_width = recipe.vector_width + (recipe.table_width or len(recipe.attributes.numbers)) + text_width
    if not arrays["centre"].shape == arrays["factor"].shape == (dense_width,):
        raise ValueError("its features do not match its recipe")
    _validate_screening(recipe)
    return _restore_items(recipe, arrays) if "dense" in arrays else recipe


def _restore_items(recipe: Recipe, arrays: dict[str, np.ndarray]) -> Recipe:
    """Return a copy with the stored items: an `item_index` if they have ids, and otherwise `synthetic_items`."""
    dense_width = len(recipe.scaling.factor)
    item_count, columns = len(arrays["dense"]), arrays["indicator_columns"]
    entries = np.ones(len(columns), np.float32), columns, arrays["indicator_starts"]
    indicators = sparse.csr_array(entries, shape=(item_count, recipe.width - dense_width))
    indicators.check_format(full_check=True)
    penalties = arrays.get("penalties")
    if arrays["dense"].shape != (item_count, dense_width) or (
        penalties is not None and penalties.shape != (item_count,)
    ):
        raise ValueError("its items do not match its recipe")
    features = Features(arrays["dense"].astype(np.float32, copy=False), indicators, penalties)
    if "ids" not in arrays:
        return replace(recipe, synthetic_items=features)
    ids, connected_sets = KeyIndex.from_array(arrays["ids"]), arrays["connected_set"]
    is_in_range = (connected_sets >= 0) & (connected_sets < item_count)
    if len(ids) != item_count or connected_sets.shape != (item_count,) or not is_in_range.all():
        raise ValueError("its items do not match their ids")
    return replace(recipe, item_index=ItemIndex(ids, features, connected_sets))


def _validate_text_features(recipe: Recipe) -> None:
    features, directions = recipe.text_features, recipe.named_directions
    if features and directions:
        shape = len(features.names), sum(recipe.text_blocks.values())
        if (directions.slopes.shape, directions.error_factors.shape) != (shape, shape[:1]):
            raise ValueError("its named text features do not match its recipe")
    if recipe.is_compared is not None and not (
        features and features.lexical and recipe.is_compared.shape == (len(recipe.offsets),)
    ):
        raise ValueError("its compared texts do not match its item weights")


def _validate_numbers(recipe: Recipe) -> None:
    numbers, curves = recipe.attributes.numbers, recipe.curves
    if (recipe.limits is not None and recipe.limits.shape != (2, len(numbers))) or not all(
        name in numbers
        and (*curve.lines.shape, *curve.ends.shape) == (2, len(curve), 2)
        and (np.diff(curve.knots) > 0).all()
        for name, curve in curves.items()
    ):
        raise ValueError("its curves do not match its numbers")
    if recipe.training_levels and not all(map(recipe.training_levels.values.get, numbers)):
        raise ValueError("its tested levels do not match its numbers")
    if (ranges := recipe.ranges) is not None and not (
        ranges.shape == (2, len(numbers))
        and recipe.limits is not None
        and np.isfinite(ranges).all()
        and (ranges[0] <= ranges[1]).all()
    ):
        raise ValueError("its training ranges do not match its numbers")


def _validate_interactions(recipe: Recipe) -> None:
    shapes = {name: (len(levels),) for name, levels in recipe.attributes.categories.items()}
    if recipe.ranges is not None:
        shapes |= dict.fromkeys(recipe.attributes.numbers, (1,))
    distinct_pairs = {frozenset(pair) for pair in recipe.interactions if pair[0] != pair[1]}
    if len(distinct_pairs) != len(recipe.interactions) or not all(
        centre.shape == shapes.get(name) and np.isfinite(centre).all()
        for name, centre in recipe.interaction_centres.items()
    ):
        raise ValueError("its interactions do not match its attributes")


def _validate_screening(recipe: Recipe) -> None:
    numbers = recipe.attributes.numbers if recipe.table_width else []
    if not all(
        name in numbers and direction in VIOLATION_SIGNS and recipe.scaling.factor[numbers.index(name)] > 0
        for name, direction in recipe.directions.items()
    ):
        raise ValueError("its monotone constraints do not match its numbers")
    if not set(recipe.nonlinear_numbers) <= recipe.curves.keys():
        raise ValueError("its nonlinear numbers do not match its curves")


def _deserialize_conventions(**stored: Any) -> Conventions:
    conventions = Conventions(**stored)
    columns = {str(role): list(map(str, names)) for role, names in conventions.columns.items()}
    return replace(conventions, columns=columns, layout_columns=list(map(str, conventions.layout_columns)))
