"""Items' display names, and the rows of the report's dot plots."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import PureWindowsPath

from popl.preferences import MACHINE_WRITTEN, MEDIA_TYPES, Items, get_media_suffix
from popl.report._media import EmbeddedMedia, MediaEmbedder

MAX_ROW_COUNT = 1000  # of an expanded list


@dataclass(frozen=True)
class Name:
    """Templates render it only with the macro `render_name`, which adds the machine-written tag."""

    text: str
    detail: str = ""
    is_machine_written: bool = False
    embed_media: Callable[[], EmbeddedMedia] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Names:
    items: Items
    embedder: MediaEmbedder = field(default_factory=MediaEmbedder)

    def get_name(self, row: int) -> Name:
        row, cells = int(row), self.items.cells
        mark = cells[MACHINE_WRITTEN][row] if cells is not None and MACHINE_WRITTEN in cells else None
        embed_media = None if self.items.media is None else partial(self.embedder.embed_item, self.items, row)
        return Name(*self._get_labels(row), str(mark).strip().lower() in ("1", "1.0", "true"), embed_media)

    def find_name(self, label: str) -> Name:
        """The name of the item that a result table calls `label`."""
        return self.get_name(self._rows_by_label[label]) if label in self._rows_by_label else Name(label)

    @cached_property
    def _rows_by_label(self) -> dict[str, int]:
        return {label: row for row, label in enumerate(self.items.get_name_columns()["item"])}

    @cached_property
    def has_several_prompts(self) -> bool:
        return self.items.prompts is not None and self.items.prompts.n_unique() > 1

    def _get_labels(self, row: int) -> tuple[str, str]:
        items = self.items
        prompt = items.prompts[row] if items.prompts is not None and self.has_several_prompts else ""
        prompt = prompt if isinstance(prompt, str) else prompt[-1]["content"] if len(prompt) else ""
        if items.texts is not None:
            return items.texts[row], prompt and f"In reply to: {prompt}"
        if items.ids is None:
            return self._describe_attributes(row) or f"Item {row}", ""
        name = items.ids[row]
        if items.media is not None and (name == items.media["path"][row] or get_media_suffix(name) in MEDIA_TYPES):
            name = items.media["alt"][row] or PureWindowsPath(name).name  # which splits at either kind of slash
        details = self._describe_attributes(row, name), prompt and f"Prompt: {prompt}"
        return f"Item {name}" if name.isdecimal() else name, ". ".join(filter(None, details))

    def _describe_attributes(self, row: int, name: str = "", max_detail_count: int = 16) -> str:
        """The item's attributes, except the levels that `name` contains."""
        values = {} if self.items.attributes is None else self.items.attributes.row(row, named=True)
        parts, words = [], name.casefold().split()
        for column, value in values.items():
            if column in self.items.flags:
                parts += [column] if value else []
            elif not isinstance(value, str):
                parts.append(f"{column} {value:,.10g}" if abs(value) >= 1000 else f"{column} {value:.4g}")
            elif value.casefold() not in words:
                parts.append(f"{column}: {value}")
        return ", ".join(parts[:max_detail_count] + ["…"] * (len(parts) > max_detail_count))


@dataclass(frozen=True)
class Marker:
    """Positions are from 0 to 1 along the row's axis."""

    group_number: int  # from 1; 0 is the whole crowd
    position: float
    label: str
    interval: tuple[float, float] | None = None  # 95%
    counts: str = ""


@dataclass(frozen=True)
class ChartRow:
    """A marker for each group, and figures beside them."""

    name: Name
    markers: list[Marker]
    figures: tuple[tuple[str, str], ...] = ()  # each a value and its caption
    second_name: Name | None = None  # of a pair


def format_estimate(value: float, low: float | None = None, high: float | None = None) -> tuple[str, str]:
    """The signed value and its interval, to two decimals or two significant digits, and none from 100 up."""
    magnitude = max(abs(number) for number in (value, low or 0, high or 0, 1e-9))
    digits = 0 if magnitude >= 100 else max(2, 1 - math.floor(math.log10(magnitude)))
    value_text, *ends = (f"{number or 0:+,.{digits}f}".replace("-", "\u2212") for number in (value, low, high))
    return value_text, "" if low is None else " to ".join(ends)
