"""The items of a study, as the answer store identifies them and a fit reads them."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from popl.preferences import BLANK, MACHINE_WRITTEN, OUTSIDE, Items, get_exclusion_reason, normalize_name
from popl.study._media import Media, hash_media_files
from popl.study._store import NO_ITEM, Suggestion
from popl.support import InputError

MISSING_ITEM = -2  # the row of an item that is not in the table
_ROLES = "item", "text", "prompt"
_MEDIA_ROLES = "media", "alt"
_HEADINGS = "title", "name", "heading", "idea"

describe_item = json.JSONEncoder(sort_keys=True).encode


@dataclass(frozen=True, eq=False)
class ItemTable:
    """A table in the plain layout, with a row for each item."""

    table: pl.DataFrame  # with the original wording, which identifies an item in the store and to a given model
    features: list[str]  # the attributes that a fit reads; other columns are only displayed
    spellings: pl.DataFrame  # numbers as the file spells them
    descriptions: list[str]  # each row as JSON, which is independent of the order of rows and columns
    offered: np.ndarray  # whether each is asked about; the others are duplicates or only have earlier answers
    machine_written: np.ndarray
    source: str
    rare_levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)  # from a stored description to that of a row
    corrections: Mapping[str, str] = field(default_factory=dict)  # from a description to its corrected wording
    media_sources: Mapping[str, Path] = field(default_factory=dict)  # the listed file of each URL in `media`

    @classmethod
    def from_items(cls, items: Items, *, ignored: Collection[str] = ()) -> ItemTable:
        if items.vectors is not None:
            raise InputError(f"{items.source} is an array, which people cannot read. Give a table of named columns.")
        attributes = pl.DataFrame() if items.attributes is None else items.attributes
        cells = pl.DataFrame() if items.cells is None else items.cells
        captions = [] if items.texts is not None else _select_captions(cells, [*_ROLES, *attributes.columns, *ignored])
        parts = zip(_ROLES, (items.ids, items.texts, items.prompts), strict=True)
        table = pl.DataFrame([*(part.alias(role) for role, part in parts if part is not None), *attributes, *captions])
        media_sources: dict[str, Path] = {}
        if items.media is not None:
            if name := next((name for name in _MEDIA_ROLES if name in table), None):
                raise InputError(f"{items.source} has media, and another column named {name!r}. Rename that column.")
            urls, media_sources = hash_media_files(items)
            table = table.with_columns(media=pl.Series(urls), alt=items.media["alt"])
        if "item" in table and len(rows := table.unique(maintain_order=True).filter(pl.col("item").is_duplicated())):
            raise InputError(f"{items.source} has different rows for item {rows['item'][0]!r}. Give each its own id.")
        strings = {normalize_name(column.name): column for column in cells if column.dtype == pl.String}
        numbers = [name for name, dtype in attributes.schema.items() if dtype.is_numeric()]
        spellings = pl.DataFrame(
            {name: strings[key].str.strip_chars() for name in numbers if (key := normalize_name(name)) in strings}
        )
        marks = cells.get_column(MACHINE_WRITTEN, default=pl.zeros(len(table), pl.Int8, eager=True))
        machine_written = marks.cast(pl.String).is_in(["1", "true"]).fill_null(False).to_numpy()
        descriptions = list(map(describe_item, table.iter_rows(named=True)))
        offered = table.hash_rows().is_first_distinct().to_numpy()
        return cls(
            table,
            attributes.columns,
            spellings,
            descriptions,
            offered,
            machine_written,
            items.source,
            items.rare_levels,
            media_sources=media_sources,
        )

    def __getstate__(self) -> dict[str, Any]:
        """Only the fields, since another thread can add a cached property to `__dict__` during pickling."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def attribute_names(self) -> list[str]:
        roles = (*_ROLES, *_MEDIA_ROLES) if self.has_media else _ROLES if "text" in self.table else ("item",)
        return [name for name in self.table.columns if name not in roles]

    @property
    def has_media(self) -> bool:
        return bool(self.media_sources)

    @cached_property
    def offered_media_urls(self) -> set[str]:
        return set(self.table["media"].filter(self.offered)) if self.has_media else set()

    def get_media(self, row: int | np.integer) -> Media | None:
        table = self.corrected_table
        return Media.from_url(table["media"][int(row)], table["alt"][int(row)]) if self.has_media else None

    @cached_property
    def heading_column(self) -> str | None:
        captions = {normalize_name(name): name for name in self.attribute_names if name not in self.features}
        return next((captions[word] for word in _HEADINGS if word in captions), None)

    @cached_property
    def wording_column(self) -> str | None:
        """The column that respondents read as the item itself. None for bare rows of attributes."""
        names = "text", self.heading_column, "alt" if self.has_media else "item"
        return next((name for name in names if name and name in self.table), None)

    @cached_property
    def corrected_table(self) -> pl.DataFrame:
        if not (self.corrections and (column := self.wording_column)):
            return self.table
        wordings = list(map(self.corrections.get, self.descriptions, self.table[column], strict=True))
        return self.table.with_columns(pl.Series(column, wordings, pl.String))

    @cached_property
    def original_items(self) -> Items:
        return self._create_items(self.table)

    @cached_property
    def contexts(self) -> np.ndarray:
        """The code of each item's prompt. Only items with the same one are compared."""
        return self.original_items.contexts

    @cached_property
    def indices(self) -> dict[str, int]:
        """The row of each stored description."""
        rows = {description: row for row, description in reversed(list(enumerate(self.descriptions)))}
        aliases = {alias: rows[target] for alias, target in self.aliases.items() if target in rows}
        return {**aliases, **rows, NO_ITEM: OUTSIDE}

    def get_row(self, description: str | None) -> int:
        return self.indices.get(description or "", MISSING_ITEM)

    def get_description(self, row: int) -> str:
        return NO_ITEM if row == OUTSIDE else self.descriptions[row]

    @cached_property
    def digests(self) -> list[str]:
        """A short id for each row, which no moderation changes."""
        return [blake2b(description.encode(), digest_size=8).hexdigest() for description in self.descriptions]

    @cached_property
    def ids(self) -> pl.Series:
        return self.corrected_table["item"] if "item" in self.table else pl.Series("item", self.digests)

    def create_fit_items(self, *, has_texts: bool) -> Items:
        """The corrected items, with ids. With `has_texts`, bare names are texts too; without, a text is only a name."""
        items = self._create_items(self.corrected_table)
        if has_texts and items.texts is None and items.ids is not None:
            return replace(items, texts=items.ids, attributes=None)
        is_named_by_text = items.ids is None and items.texts is not None and items.texts.n_unique() == len(self)
        items = replace(items, ids=items.texts if is_named_by_text else self.ids)
        return items if has_texts else replace(items, texts=None, prompts=items.prompts if self.has_media else None)

    @property
    def accepts_suggestions(self) -> bool:
        """Whether a line of text is enough to make another item."""
        has_numbers = any(dtype.is_numeric() for dtype in self.table.dtypes)
        has_wording = "item" in self.table or "text" in self.table
        return has_wording and not (has_numbers or self.has_media or self.contexts.any())

    def find_wording(self, text: str) -> np.ndarray:
        """The rows whose original or corrected wording is `text`, in any letter case."""
        if not (column := self.wording_column):
            return np.zeros(0, int)
        original, corrected = (table[column].str.to_lowercase() for table in (self.table, self.corrected_table))
        return np.flatnonzero((original == text.lower()) | (corrected == text.lower()))

    def create_suggested_row(self, suggestion: Suggestion) -> dict[str, Any]:
        row: dict[str, Any] = {name: BLANK if name in self.features else "" for name in self.attribute_names}
        row |= {"prompt": self.table["prompt"].head(1).to_list()[0]} if "prompt" in self.table else {}
        row |= {"item": f"suggestion {suggestion.id}" if "text" in self.table else suggestion.text}
        return {name: (row | {"text": suggestion.text})[name] for name in self.table.columns}

    def add_earlier_items(self, descriptions: Collection[str], *, ignored: Collection[str] = ()) -> ItemTable:
        """Add the items that have answers but are no longer listed. Refuses one whose id a listed item has."""
        if not (unknown := [description for description in descriptions if description not in self.indices]):
            return self
        ids, types = set(self.table.get_column("item", default=())), _get_types(self.table.row(0, named=True))
        hidden, rows, aliases = set(map(normalize_name, ignored)), dict[str, dict[str, Any]](), dict(self.aliases)
        for description in unknown:
            row = {
                name: value
                for name, value in json.loads(description).items()
                if name in types
                or not (normalize_name(name) in hidden or (name not in _ROLES and get_exclusion_reason(name)))
            }
            if (visible := describe_item(row)) != description:
                aliases[description] = visible
            if visible in self.indices:
                continue
            if _get_types(row) != types:
                raise InputError(f"The answered items have other columns or types: {', '.join(row)}.")
            if row.get("item") in ids:
                change = "had another file or description" if self.has_media else "was described differently"
                raise InputError(f"Item {row['item']!r} {change} when people answered.")
            rows[visible] = row
        return replace(self.add_rows(list(rows.values()), [False] * len(rows), offered=False), aliases=aliases)

    def add_rows(self, rows: list[dict[str, Any]], machine_written: Sequence[bool], *, offered: bool) -> ItemTable:
        return replace(
            self,
            table=pl.concat([self.table, pl.DataFrame(rows, schema=self.table.schema)]),
            spellings=pl.concat([self.spellings, self.spellings.clear(len(rows))]),
            descriptions=[*self.descriptions, *map(describe_item, rows)],
            offered=np.append(self.offered, np.full(len(rows), offered)),
            machine_written=np.append(self.machine_written, np.array(machine_written, bool)),
        )

    def filter_rows(self, mask: np.ndarray) -> ItemTable:
        return replace(
            self,
            table=self.table.filter(mask),
            spellings=self.spellings.filter(mask) if self.spellings.width else self.spellings,
            descriptions=[self.descriptions[row] for row in np.flatnonzero(mask)],
            offered=self.offered[mask],
            machine_written=self.machine_written[mask],
        )

    def _create_items(self, table: pl.DataFrame) -> Items:
        ids, texts, prompts = (table.get_column(role, default=None) for role in _ROLES)
        attributes = table[self.features] if self.features else None
        prompts = prompts if texts is not None or self.has_media else None
        media = table.select("alt", path="media", location="media") if self.has_media else None
        cells = pl.DataFrame({MACHINE_WRITTEN: self.machine_written.astype(np.int8)})
        return Items(
            ids,
            attributes,
            texts,
            prompts,
            source=self.source,
            cells=cells if self.machine_written.any() else None,
            rare_levels=self.rare_levels,
            media=media,
        )


def _select_captions(cells: pl.DataFrame, used_names: list[str]) -> list[pl.Series]:
    """Text columns that the model does not read, such as a title. Numbers, such as a score, would bias respondents."""
    used_names = list(map(normalize_name, used_names))
    strings = (column for column in cells if column.dtype == pl.String and not get_exclusion_reason(column.name))
    unused = (column for column in strings if normalize_name(column.name) not in used_names)
    return [column.fill_null("") for column in unused if column.str.contains(r"\p{L}{2}|\p{Han}").any()]


def _get_types(row: dict[str, Any]) -> dict[str, type]:
    return {name: type(value) for name, value in row.items()}
