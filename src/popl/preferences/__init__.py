"""The Preferences type and its readers."""

from popl.preferences._attributes import BLANK, MACHINE_WRITTEN, OTHER_LEVEL, get_exclusion_reason
from popl.preferences._items import CONVERSATION, Items, Matrix, PickedRows, StackedRows, validate_matrix
from popl.preferences._level_order import parse_quantity, sort_levels
from popl.preferences._media import MEDIA_TYPES, MediaFile, MediaKind, get_media_kind, get_media_suffix
from popl.preferences._messages import Content, ContentError, build_prompt_series, parse_prompt
from popl.preferences._preferences import (
    OUTSIDE,
    Preferences,
    Reading,
    TextFolds,
    label_components,
    require_preferences,
)
from popl.preferences._read import read_items, read_people, read_preferences
from popl.preferences._summary import describe_items, summarize_preferences
from popl.preferences.formats.design import LEVEL_NUMBER, OFFERS_NONE, is_reserved_name, read_levels
from popl.preferences.io.cells import UNKNOWN, format_list, normalize_name
from popl.preferences.io.delimited import write_csv
from popl.preferences.io.roles import Conventions

__all__ = [
    "BLANK",
    "CONVERSATION",
    "LEVEL_NUMBER",
    "MACHINE_WRITTEN",
    "MEDIA_TYPES",
    "OFFERS_NONE",
    "OTHER_LEVEL",
    "OUTSIDE",
    "UNKNOWN",
    "Content",
    "ContentError",
    "Conventions",
    "Items",
    "Matrix",
    "MediaFile",
    "MediaKind",
    "PickedRows",
    "Preferences",
    "Reading",
    "StackedRows",
    "TextFolds",
    "build_prompt_series",
    "describe_items",
    "format_list",
    "get_exclusion_reason",
    "get_media_kind",
    "get_media_suffix",
    "is_reserved_name",
    "label_components",
    "normalize_name",
    "parse_prompt",
    "parse_quantity",
    "read_items",
    "read_levels",
    "read_people",
    "read_preferences",
    "require_preferences",
    "sort_levels",
    "summarize_preferences",
    "validate_matrix",
    "write_csv",
]
