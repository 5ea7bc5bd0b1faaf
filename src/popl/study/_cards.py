"""Items and questions as respondents see them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from popl.preferences import BLANK, OUTSIDE, format_list, normalize_name
from popl.study._items import ItemTable
from popl.study._media import Media
from popl.support import InputError

_MAX_LABEL_LENGTH, _MAX_LABEL_ATTRIBUTE_COUNT = 160, 40
_MAX_FLAG_COUNT = 3  # with more yes/no attributes, a question omits those that neither item has


@dataclass(frozen=True)
class Attribute:
    name: str
    left: str
    right: str
    differs: bool


@dataclass(frozen=True)
class Question:
    """A pair of items. A `vote` has only the left one: choosing it is a yes, and the right side is a no."""

    kind: Literal["pair", "vote"]
    prompt: list[dict[str, str]]  # messages with a role and content; a plain prompt has an empty role
    left: str
    right: str
    attributes: list[Attribute]
    vote: bool
    machine_written: list[str]  # the sides that are
    media: dict[str, Media] = field(default_factory=dict)  # by side


@dataclass(frozen=True)
class AttributeRow:
    name: str
    values: list[str]  # one for each option


@dataclass(frozen=True)
class TaskQuestion:
    """A screen of a designed study."""

    kind: Literal["choice", "best_worst", "profile"]
    text: str
    options: list[str]  # empty strings where `attributes` describe them
    attributes: list[AttributeRow] = field(default_factory=list)
    none_label: str | None = None


class _Card(NamedTuple):
    content: str
    prompt: list[dict[str, str]]
    values: list[Any]  # of the attributes
    spellings: list[str]


class Cards:
    """`labels` are display names, by column."""

    def __init__(self, items: ItemTable, labels: Mapping[str, str]) -> None:
        self._items, self._flags = items, items.original_items.flags
        self.columns = [name for name in items.attribute_names if name != items.heading_column]
        self._names = apply_labels(self.columns, labels)
        omits_flags = len(self._flags) > _MAX_FLAG_COUNT
        self._empty_values = [(0,) if omits_flags and name in self._flags else ("", BLANK) for name in self.columns]
        self.get_label = cache(self._create_label)

    def create_question(self, left: int, right: int) -> Question:
        is_vote = right == OUTSIDE
        first, second = self._create_card(left), self._create_card(left if is_vote else right)
        columns = self._names, self._empty_values, first.values, second.values, first.spellings, second.spellings
        attributes = [
            Attribute(name, left_text, right_text, left_value != right_value)
            for name, empty_values, left_value, right_value, left_text, right_text in zip(*columns, strict=True)
            if left_value not in empty_values or right_value not in empty_values
        ]
        sides = {"left": left} if is_vote else {"left": left, "right": right}
        marked_sides = [side for side, row in sides.items() if self._items.machine_written[row]]
        contents = first.content, "" if is_vote else second.content
        media = {side: value for side, row in sides.items() if (value := self._items.get_media(row))}
        kind: Literal["pair", "vote"] = "vote" if is_vote else "pair"
        return Question(kind, first.prompt, *contents, attributes, is_vote, marked_sides, media)

    def get_thumbnail(self, row: int | np.integer) -> Media | None:
        """The item's media, if the server provides it."""
        return self._items.get_media(row) if self._items.offered[row] else None

    def get_organiser_detail(self, row: int | np.integer) -> str:
        """The line of details, with the id that the label of a media item omits."""
        item_id = self._items.ids[int(row)] if self._items.has_media else ""
        return ", ".join(filter(None, (item_id, self.get_label(row)[1])))

    def get_marked_label(self, row: int) -> str:
        """The item's name where it stands without its details."""
        return self.get_label(row)[0] + " (machine-written)" * bool(self._items.machine_written[row])

    def _create_label(self, row: int | np.integer) -> tuple[str, str]:
        """The item's name in a list, and a line of details."""
        card = self._create_card(int(row))
        parts = zip(self.columns[:_MAX_LABEL_ATTRIBUTE_COUNT], self._names, card.values, card.spellings, strict=False)
        details = ["Machine-written"] * bool(self._items.machine_written[row]) + [
            name if column in self._flags else f"{name} {spelling}"
            for column, name, value, spelling in parts
            if (value if column in self._flags else value not in ("", BLANK))
        ]
        prompt = card.prompt[-1]["content"] if card.prompt and self._items.contexts.any() else ""
        label = card.content or f"Row {row + 1}"
        if not card.content and (media := self._items.get_media(row)):
            label = self._items.corrected_table["alt"][int(row)] or f"{media.alt} {row + 1}"
        return _truncate_text(label), _truncate_text(", ".join(details) or prompt)

    def _create_card(self, row: int) -> _Card:
        items = self._items
        item = items.corrected_table.row(row, named=True)
        file_spellings = items.spellings.row(row, named=True) if items.spellings.width else {}
        values = [item[name] for name in self.columns]
        spellings = [
            format_value(bool(value)) if name in self._flags else file_spellings.get(name) or format_value(value)
            for name, value in zip(self.columns, values, strict=True)
        ]
        prompt = [] if "prompt" in self.columns else item.get("prompt") or []
        messages = [{"role": "", "content": prompt}] if isinstance(prompt, str) else prompt
        name = "" if items.has_media else item.get("item", "")  # an id can reveal where a file came from
        heading = item.get(items.heading_column or "") or (f"Item {name}" if name.isdecimal() else name)
        return _Card(item.get("text", heading), messages, values, spellings)


def apply_labels(columns: Iterable[str], labels: Mapping[str, str]) -> list[str]:
    """The display name of each of `columns`."""
    columns, labels_by_key = list(columns), {normalize_name(name): label for name, label in labels.items()}
    if unknown := [name for name in labels if normalize_name(name) not in map(normalize_name, columns)]:
        visible = format_list(columns) or "none"
        raise InputError(f"There is no column {unknown[0]!r} to label. People see these columns: {visible}.")
    return [labels_by_key.get(normalize_name(name), name) for name in columns]


def format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _truncate_text(text: str) -> str:
    line = " ".join(text[: 4 * _MAX_LABEL_LENGTH].split())
    return line if len(line) <= _MAX_LABEL_LENGTH else line[: _MAX_LABEL_LENGTH - 1] + "…"
