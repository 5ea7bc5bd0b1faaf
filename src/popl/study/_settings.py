"""A study's options, which are saved in its store."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

_COLUMN_SETTINGS = "labels", "columns"


@dataclass(frozen=True, kw_only=True)
class Settings:
    source: str = ""  # the name of the items file
    votes: bool | None = None  # whether questions are yes or no; None until the study has started
    length: int | None = None  # questions for each person in the browser
    title: str = ""
    question: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)  # display names, by column
    columns: Mapping[str, list[str]] = field(default_factory=dict)  # as for `read_items`
    shows_media: bool = True  # False if the answers predate version 3, when people saw a path as text
    suggestions: bool = False
    encoder: str = ""  # as for `fit`; without one, each text is only a name
    respondent_parameter: str = ""  # the query parameter that holds a panel's respondent id
    completion_url: str = ""  # in which "{id}" stands for the respondent's id


def merge_settings(stored: Mapping[str, Any], source: Any, options: Mapping[str, Any]) -> Settings:
    """The `stored` settings, overridden by the `options` that are not None.

    Settings that name columns are dropped if `source` is another file than before.
    """
    name = Path(source).name if isinstance(source, str | Path) else ""
    names = {setting.name for setting in fields(Settings)} - set(_COLUMN_SETTINGS * (stored.get("source") != name))
    values: dict[str, Any] = {key: value for key, value in stored.items() if key in names} | {"source": name}
    return Settings(**values | {key: value for key, value in options.items() if value is not None})
