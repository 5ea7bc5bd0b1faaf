"""Resolve the cells of item columns to Items: as ids in an items table, as column references, texts or names."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from popl.preferences._annotators import warn_of_similar_ids
from popl.preferences._attributes import MIN_PATTERN_ROWS, Kinds
from popl.preferences._items import Items
from popl.preferences._lists import unwrap_lists
from popl.preferences._messages import Content, build_prompt_series
from popl.preferences._texts import has_conversations, read_prompts, read_text_pairs, read_texts
from popl.preferences.formats.reshape import find_families, split_index
from popl.preferences.io import cells
from popl.preferences.io.cells import format_list, normalize_name, normalize_values, quote
from popl.preferences.io.table import Table

SESSION_NAMES = "sessionid", "session"  # fallbacks for the annotator
TEXT_STEMS = "response", "answer", "completion", "output", "reply", "text", "summary", "statement"
ITEM_STEMS = "item", "option", "alternative", "candidate", "stimulus", "choice", "id", "itemid"
NAME_STEMS = "image", "img", "audio", "video", "name", "product", "model", "system", "player", "team"
_PROMPT_NAMES = "prompt", "question", "instruction", "query", "input", "conversations"
_ID = r"^[\w#-]*[0-9][\w-]*(?:\.0)?$"
_SENTENCE = r"""\s\S+\s.*[.?!]["')]?$|[。\uff1f\uff01\n]|(?:\S+\s+){7}"""


@dataclass(frozen=True)
class Resolver:
    """The arguments of `read_preferences` that determine the items."""

    catalog: Items | None = None  # the `items` argument
    layout: str | None = None
    kinds: Kinds | None = None
    item_table: Table | None = None  # the source of `catalog`

    def get_catalog_ids(self) -> pl.Series:
        """Return the ids of `catalog`, or its row indices if it has none."""
        assert self.catalog is not None
        return pl.Series(np.arange(len(self.catalog))).cast(pl.String) if self.catalog.ids is None else self.catalog.ids

    def has_texts(self, table: Table, names: list[str], are_texts: bool | None) -> bool:
        """Return whether the cells of the columns `names` are texts instead of ids. `are_texts` is inferred if None."""
        if self.catalog is not None or self.layout in ("names", "texts", "trl"):
            return self.catalog is None and self.layout != "names"
        return has_prompt(table) or _infer_texts(table, names) if are_texts is None else are_texts

    def resolve_items(
        self, table: Table, names: list[str], *, are_texts: bool | None = None, text_name: str | None = None
    ) -> tuple[Items, list[np.ndarray]]:
        """Return the items of one or two columns, and each column as indices into them.

        `are_texts` is inferred if None. `text_name` holds the ids' texts. Its default for `x` or `x_id` is `x_text`.
        """
        if self.catalog is not None:
            return _add_row_prompts(table, *self.resolve_ids(table, names))
        are_texts = self.layout != "names" if self.layout in ("names", "texts", "trl") else are_texts
        text_names = table.find_columns(normalize_name(name).removesuffix("id") + "text" for name in names)
        text_names = [text_name] if text_name else [] if text_names and has_sentences(table, names) else text_names
        if are_texts is not False and len(text_names) == len(names):
            table.roles |= dict.fromkeys(text_names, "text")
            if (catalog := _build_catalog(table, names, text_names)) is not None:
                return replace(self, catalog=catalog).resolve_items(table, names)
            names, are_texts = text_names, True
        if are_texts is not False:
            unwrap_lists(table, names, next(iter(find_prompts(table)), None))
        if not self.has_texts(table, names, are_texts):
            return self.resolve_ids(table, names)
        if len(names) == 2:
            split_prefix = self.layout == "trl" if self.layout in ("trl", "texts") else None
            return read_text_pairs(table, names, claim_prompt(table), split_prefix=split_prefix)
        texts, prompts = read_texts(table, names[0], claim_prompt(table))
        first_rows = cells.find_first_equal(texts, *([] if prompts is None else [prompts]))
        rows, indices = np.unique(first_rows, return_inverse=True)
        return Items(texts=texts, prompts=prompts, source=table.source).take(rows), [indices]

    def resolve_ids(self, table: Table, names: list[str]) -> tuple[Items, list[np.ndarray]]:
        """Like `resolve_items`, for columns of catalog ids or, without a catalog, of bare names."""
        columns = [table.factorize(name) for name in names]
        for name, column in zip(names, columns, strict=True):
            table.require_values(name, column.is_blank)
        levels = cells.factorize(pl.concat([column.levels for column in columns]))
        if self.catalog is None:
            warn_of_similar_ids(table, levels.levels, "items")
            items, indices = Items(ids=levels.levels, source=table.source), levels.codes
        else:
            items, indices = self.catalog, _match_ids(table, levels.levels, self.get_catalog_ids())[levels.codes]
        index_maps = np.split(indices, np.cumsum([len(column.levels) for column in columns]))
        column_indices = [index_map[column.codes] for column, index_map in zip(columns, index_maps, strict=False)]
        for column, row_indices in zip(columns, column_indices, strict=True) if (indices < 0).any() else ():
            if row_indices[row := int(row_indices.argmin())] < 0:
                known_ids = f"the ids of {items.source} ({format_list(self.get_catalog_ids(), 3)})"
                advice = "Add it there, or select another column of ids with --column item=NAME."
                raise table.make_error(row, f"{quote(column.to_series()[row])} is not among {known_ids}. {advice}")
        return items, column_indices


def find_prompts(table: Table) -> list[str]:
    has_question_ids = not table.find_candidates("prompt") and _has_ids(table, table.find_column("question"))
    return table.find_candidates("prompt", _PROMPT_NAMES[: 1 if has_question_ids else None])


def claim_prompt(table: Table) -> str | None:
    return table.claim_candidate("prompt", find_prompts(table))


def claim_text(table: Table) -> str | None:
    """Claim the text column: by its standard names, or a column such as `answer` that has mostly distinct sentences."""
    names = [name for name in table.find_columns(TEXT_STEMS) if not table.is_nested(name)]
    names = [name for name in names if 2 * len(table.factorize(name).levels) > len(table)]
    names = [name for name in names if has_sentences(table, [name])]
    return table.claim_column("text") or table.claim_candidate("text", names[:1])


def has_prompt(table: Table) -> bool:
    return any(not _has_ids(table, name) for name in table.find_candidates("prompt"))


def has_sentences(table: Table, names: list[str]) -> bool:
    if any(map(table.is_nested, names)):
        return True
    sample = _sample_levels(table, names)
    return 2 * sample.str.contains(_SENTENCE).sum() >= max(len(sample), 1)


def find_referenced_columns(table: Table, values: pl.Series, *, claim: bool = True) -> list[str]:
    """If the distinct `values` refer to the columns that contain the items, return the column for each value.

    A reference is a column's name, or the index of a column in a family of texts or items, as B is for response_b.
    """
    if not 1 < len(values) <= len(table.columns):
        return []
    families, names = find_families(table), table.find_columns(map(normalize_name, values))
    is_family = any({*names} <= {*family.values()} for family in families.values())
    if len(names) != len(values) or not (is_family or has_sentences(table, names)):
        indices = [parts[1] if (parts := split_index(value)) else value.lower() for value in values]
        stems = (stem + suffix for stem in (*TEXT_STEMS, "generation", *ITEM_STEMS[:4]) for suffix in ("", "s"))
        family = next((families[stem] for stem in stems if {*indices} <= families.get(stem, {}).keys()), {})
        names = [family[index] for index in indices if family and len({*indices}) == len(values)]
        if names and not has_sentences(table, names) and _sample_levels(table, names).is_in(values.implode()).any():
            return []  # the values are the items themselves
    table.roles |= dict.fromkeys(names * claim, "item")
    return names


def _match_ids(table: Table, values: pl.Series, ids: pl.Series) -> np.ndarray:
    """Return each value's index in `ids`, or UNKNOWN. A value with no exact match may match one normalized id."""
    indices = cells.find_indices(values, ids.set(~ids.is_first_distinct(), None))
    if (is_unmatched := indices < 0).any():
        normalized_ids, unmatched = normalize_values(ids), values.filter(is_unmatched)
        unique_ids = normalized_ids.set(normalized_ids.is_duplicated(), None)
        indices[is_unmatched] = cells.find_indices(normalize_values(unmatched), unique_ids)
        table.notes.append(f"Ids that match an item only after normalization: {format_list(unmatched, 5)}.")
    return indices


def _build_catalog(table: Table, id_names: list[str], text_names: list[str]) -> Items | None:
    """Return the ids with their texts, or None if an id has several texts."""
    if any(map(table.is_nested, text_names)):
        return None
    ids, texts = (pl.concat([table.factorize(name).to_series() for name in names]) for names in (id_names, text_names))
    frame = pl.DataFrame({"id": ids, "text": texts.fill_null("")}).drop_nulls().unique(maintain_order=True)
    return Items(frame["id"], texts=frame["text"], source=table.source) if frame["id"].is_unique().all() else None


def _infer_texts(table: Table, names: list[str]) -> bool:
    """Texts are sentences, conversations, or phrases that repeat too rarely to be learned as names."""
    if any(map(table.is_nested, names)) or table.get_series(names[0]).dtype.is_numeric():
        return any(map(table.is_nested, names))
    sample, level_count = _sample_levels(table, names), sum(len(table.factorize(name).levels) for name in names)
    phrase_count = sample.str.contains(r"\s").sum()
    if phrase_count and has_conversations(table, names[0]):
        return True
    is_mostly_unique = level_count > 0.8 * len(names) * len(table) and len(sample) > 0.8 * min(level_count, 2000)
    is_mostly_unique &= len(table) >= MIN_PATTERN_ROWS
    if has_sentences(table, names) or (is_mostly_unique and 2 * phrase_count > len(sample)):
        table.notes.append(f"The cells of {' and '.join(names)} look like texts; --layout names reads them as names.")
        return True
    if is_mostly_unique:
        table.warnings.append("Over 80% of the item names are unique, too many to fit. Add --items or --layout texts.")
    return False


def _sample_levels(table: Table, names: list[str]) -> pl.Series:
    columns = [table.factorize(name).levels for name in names]
    return pl.concat([levels.gather_every(-(-len(levels) // 1000) or 1) for levels in columns]).unique()


def _has_ids(table: Table, name: str | None) -> bool:
    return bool(name and not table.is_nested(name) and table.factorize(name).levels.str.contains(_ID).all())


def _add_row_prompts(table: Table, items: Items, columns: list[np.ndarray]) -> tuple[Items, list[np.ndarray]]:
    """Give texts the prompts of the rows that refer to them. A text is appended again for each further prompt."""
    if items.texts is None or items.prompts is not None or not (name := table.claim_column("prompt")):
        return items, columns
    prompts: list[Content | None] = [None] * len(items)
    appended: dict[tuple[int, Content], int] = {}
    indices = np.column_stack(columns)
    for row, (prompt, row_items) in enumerate(zip(read_prompts(table, name), indices.tolist(), strict=True)):
        for side, item in enumerate(row_items):
            if prompts[item] is None:
                prompts[item] = prompt
            elif prompts[item] != prompt:
                indices[row, side] = appended.setdefault((item, prompt), len(items) + len(appended))
    series = build_prompt_series([prompt or "" for prompt in prompts] + [prompt for _, prompt in appended])
    extended = items.take(np.array([*range(len(items)), *(item for item, _ in appended)]))
    return replace(extended, prompts=series), list(indices.T.copy())
