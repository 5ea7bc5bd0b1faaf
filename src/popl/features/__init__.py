"""Encoding items as feature columns, and the recipe that stores the encoding with a model."""

from popl.features._attributes import Attributes
from popl.features._constraints import VIOLATION_SIGNS, MonotoneConstraints
from popl.features._coverage import (
    add_item_names,
    find_unknown_names,
    measure_extrapolation,
    merge_connected_sets,
    warn_if_extrapolating,
    warn_if_unconnected,
)
from popl.features._features import Features, generate_row_slices
from popl.features._interactions import (
    MAX_INTERACTION_COLUMNS,
    compute_level_contrasts,
    format_interaction_block,
    multiply_columns,
)
from popl.features._item_index import KeyIndex
from popl.features._learning import fit_prompt_baselines, learn_recipe
from popl.features._levels import (
    AttributeLevels,
    TrainingLevels,
    find_attribute,
    list_levels,
    list_values,
    match_levels,
)
from popl.features._numbers import Curve, format_curve_block
from popl.features._prompts import drop_system_messages, flatten_prompts
from popl.features._recipe import (
    ATTRIBUTES,
    ITEM_OFFSETS,
    MAX_TABLE_NUMBERS,
    OUTSIDE_OPTION,
    Recipe,
    convert_names_to_texts,
)
from popl.features._scaling import Scaling
from popl.features._serialization import deserialize_recipe, serialize_recipe
from popl.features._text_features import POOLED_REWARD, RUBRIC, STYLE, EncodedTexts, TextFeatures
from popl.preferences import parse_quantity, sort_levels

__all__ = [
    "ATTRIBUTES",
    "ITEM_OFFSETS",
    "MAX_INTERACTION_COLUMNS",
    "MAX_TABLE_NUMBERS",
    "OUTSIDE_OPTION",
    "POOLED_REWARD",
    "RUBRIC",
    "STYLE",
    "VIOLATION_SIGNS",
    "AttributeLevels",
    "Attributes",
    "Curve",
    "EncodedTexts",
    "Features",
    "KeyIndex",
    "MonotoneConstraints",
    "Recipe",
    "Scaling",
    "TextFeatures",
    "TrainingLevels",
    "add_item_names",
    "compute_level_contrasts",
    "convert_names_to_texts",
    "deserialize_recipe",
    "drop_system_messages",
    "find_attribute",
    "find_unknown_names",
    "fit_prompt_baselines",
    "flatten_prompts",
    "format_curve_block",
    "format_interaction_block",
    "generate_row_slices",
    "learn_recipe",
    "list_levels",
    "list_values",
    "match_levels",
    "measure_extrapolation",
    "merge_connected_sets",
    "multiply_columns",
    "parse_quantity",
    "serialize_recipe",
    "sort_levels",
    "warn_if_extrapolating",
    "warn_if_unconnected",
]
