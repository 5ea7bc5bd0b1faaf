"""Read items from a table, a list of lines, an array or a sequence."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from popl.preferences import _attributes
from popl.preferences._attributes import Kinds, get_exclusion_reason, read_attributes
from popl.preferences._items import Items, validate_matrix
from popl.preferences._lists import is_embedding, read_embeddings
from popl.preferences._media import add_media, claim_media, has_media_paths
from popl.preferences._messages import TRANSCRIPT_PATTERN, build_prompt_series, parse_content, parse_literal
from popl.preferences._texts import read_prompts, read_texts
from popl.preferences.io.cells import clean_strings, format_list, normalize_name, quote, split_words
from popl.preferences.io.files import get_suffix, read_file, read_text
from popl.preferences.io.frames import convert_column, convert_frame
from popl.preferences.io.roles import ITEM_ID_NAMES, ROLE_NAMES, Conventions, Options, format_options
from popl.preferences.io.table import Column, Table
from popl.support import InputError

_log = logging.getLogger(__name__)
_HEADINGS = {"idea", "title", "option", "proposal", "suggestion", "choice", "answer", "candidate"}
_HEADING_WORDS = {*_HEADINGS, "item", "name", "text", "statement", "description", "product", "project", "list"}
_VENDOR_TEXT_NAMES = "commentbody", "txt", "thoughttext"  # Polis's and Remesh's other columns are metadata


def load_items(source: Any, options: Options, kinds: Kinds | None, prompts: Any = None) -> tuple[Items, Table | None]:
    """Return the items, and the table that they were read from, if any."""
    items, table = _load_items(source, options, kinds, prompts)
    if items.media is not None and not isinstance(source, Items):
        is_path = isinstance(source, str | os.PathLike)
        items = replace(items, media_directory=Path(source).expanduser().absolute().parent if is_path else Path.cwd())
    return items, table


def _load_items(source: Any, options: Options, kinds: Kinds | None, prompts: Any) -> tuple[Items, Table | None]:
    if isinstance(source, Items):
        return _add_prompts(_reparse_attributes(source, options, kinds), prompts), None
    if isinstance(source, str) and prompts is not None and not os.path.exists(os.path.expanduser(source)):
        raise InputError(f"There is no file {quote(source)}. To read that string as a text, pass it in a list.")
    if isinstance(source, str | os.PathLike):
        if not (kinds or options.arguments) and (lines := _read_lines(source)):
            ids = clean_strings(pl.Series("item", lines.values()))
            table = Table(os.fspath(source), {"item": ids}, np.array(list(lines)), "line {}")
            items = Items(ids, source=table.source)
            return _add_prompts(add_media(items, table, "item") if has_media_paths(ids) else items, prompts), None
        table = read_file(source, options, lambda sheet: _is_item_sheet(sheet, kinds))
    elif isinstance(source, pl.LazyFrame | Mapping) or hasattr(source, "columns") or hasattr(source, "column_names"):
        table = convert_frame(source, "the items table")
    elif len(getattr(source, "shape", ())) > 1:
        return _add_prompts(Items(vectors=validate_matrix(source, "items")), prompts), None
    elif not isinstance(source, Iterable) or getattr(source, "shape", None) == ():
        raise InputError(f"Cannot read items of type {type(source).__name__}. Pass a path, table, array or list.")
    else:
        cells = source
        if not hasattr(source, "shape"):
            cells = [os.fspath(cell) if isinstance(cell, Path) else cell for cell in source]
        if not isinstance(first := next(iter(cells), None), Mapping) or "role" in first:
            return _read_sequence(cells, first, prompts), None
        table = convert_frame(cells, "the items table")
    table.options = options
    return _add_prompts(_read_item_table(table, kinds), prompts), table


def _read_lines(path: str | os.PathLike[str]) -> dict[int, str] | None:
    """Return the lines of a .txt file with one item per line, by line number, or None if it is a table."""
    if get_suffix(path) != "txt":
        return None
    lines = {number: line for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip()}
    first_line = next(iter(lines.values()), "\t")
    names = {normalize_name(name).removesuffix("s") for name in re.split("[,;|]", first_line)}
    if "\t" in first_line or names & {*ITEM_ID_NAMES, *ROLE_NAMES["text"], *(_HEADINGS if len(names) > 1 else ())}:
        return None
    items = list(lines.values())
    if names <= _HEADINGS or (has_media_paths(pl.Series(items[1:])) and not Path(first_line).suffix):
        return dict(list(lines.items())[1:])
    title_count = _count_title_lines(items, np.array(list(lines)))
    if title_count := title_count or int(_is_lead_in(first_line.strip(), pl.Series(items[1:], dtype=pl.String))):
        _log.warning(_format_title_warning(os.fspath(path), items[:title_count]))
    return dict(list(lines.items())[title_count:])


def _is_lead_in(first_line: str, other_lines: pl.Series) -> bool:
    """Whether `first_line` is the only line of a list that ends with ":" or "?", and so introduces the others."""
    return first_line.endswith((":", "?")) and not other_lines.str.strip_chars().str.ends_with(first_line[-1]).any()


def _count_title_lines(lines: Sequence[str], line_numbers: np.ndarray) -> int:
    """Count the leading lines of a list that are not items.

    They are a heading with up to five lines and an empty line above it, or a first line above the only empty line.
    """
    block_starts = (np.flatnonzero(np.diff(line_numbers) > 1) + 1).tolist()
    for index in block_starts:
        if index < min(6, len(lines) - 1) and normalize_name(lines[index]).removesuffix("s") in _HEADING_WORDS:
            return index + 1
    return int(block_starts == [1] and len(lines) > 2)


def _format_title_warning(source: str, lines: Iterable[str]) -> str:
    advice = 'If the first is an item, put the line "idea" above it and delete the empty lines.'
    return f"Left out of {source} as a title or heading: {', '.join(map(quote, lines))}. {advice}"


def _is_item_sheet(sheet: Table, kinds: Kinds | None) -> bool:
    names = sheet.find_candidates("item", ITEM_ID_NAMES) + sheet.find_candidates("text")
    has_answers = any(map(sheet.find_candidates, ("rejected", "left", "choice", "annotator")))
    return bool(names or any(map(sheet.find_column, kinds or ()))) and not has_answers


def _read_item_table(table: Table, kinds: Kinds | None) -> Items:
    table.require_rows()
    table.claim_user_columns("ignore")
    table.roles |= {column: "attribute" for name in kinds or () if (column := table.find_column(name))}
    if len(names := table.find_columns(("tid", "txt"))) == 2:  # the comments table of a Polis database
        table.roles |= {names[0]: "item", names[1]: "text"}
    id_name = table.claim_first_column("item", ITEM_ID_NAMES)
    if len(table.columns) == 1 and not (id_name or kinds or table.find_candidates("text")):
        id_name = _infer_id_column(table)
    path_name, alt_name = claim_media(table, [id_name] if id_name else [])
    text_name, prompt_name = table.claim_column("text"), path_name and table.claim_column("prompt")
    has_distinct_paths = path_name and len(table.factorize(path_name).levels) == len(table)
    if not (id_name or text_name or kinds or (has_distinct_paths and path_name == next(iter(table.columns)))):
        id_name = _infer_id_column(table)
    if not id_name and (has_distinct_paths or not (text_name or table.list_unused_columns())):
        id_name = path_name
    ids = texts = prompts = None
    if id_name:
        ids = clean_strings(table.get_series(id_name))
        table.require_values(id_name, ids.is_null().to_numpy())
    if kinds is None and (names := [name for name in table.list_unused_columns() if is_embedding(table, name)]):
        vectors = read_embeddings(table, names)
        if unused_names := table.list_unused_columns() + ([text_name] if text_name else []):
            table.notes.append(f"Only the embeddings in {format_list(names)} are used. ignore=NAME omits them.")
        table.roles |= dict.fromkeys(unused_names, "ignore")
        items = Items(ids, vectors=vectors, source=table.source)
        return add_media(items, table, path_name, alt_name) if path_name else items
    if text_name:
        texts, prompts = read_texts(table, text_name, table.claim_column("prompt"))
        if normalize_name(text_name) in _VENDOR_TEXT_NAMES:
            table.roles |= dict.fromkeys(table.list_unused_columns(), "ignore")
    elif prompt_name:
        prompts = build_prompt_series(list(read_prompts(table, prompt_name)))
    names = [name for name in table.columns if table.roles.get(name) not in ("item", "text", "prompt", "media", "alt")]
    has_only_ids = ids is not None and texts is None
    if kinds and has_only_ids and all(name not in table.roles and get_exclusion_reason(name) for name in names):
        kinds = {}  # the model stores the attributes of these ids
    items = read_attributes(table, kinds, {}, is_required=ids is None and texts is None)
    if ids is None and texts is None and items.attributes is None:
        raise table.make_missing_error("item", "Select the ids with --column item=NAME, or the texts with text=NAME.")
    if kinds is None and has_only_ids and _attributes.has_constant_attributes(items):
        items = replace(items, attributes=None)
    if path_name:  # an id is not displayed beside media, but a title is, even if it also serves as the id
        names = [name for name in names if not (table.roles.get(name) == "ignore" and _is_path_column(table, name))]
        names += [id_name] if id_name and id_name != path_name and normalize_name(id_name) == "title" else []
        items = add_media(items, table, path_name, alt_name)
    return replace(items, ids=ids, texts=texts, prompts=prompts, cells=_attributes.select_raw_columns(table, names))


def _is_path_column(table: Table, name: str) -> bool:
    return not table.is_nested(name) and has_media_paths(table.get_series(name))


def _infer_id_column(table: Table) -> str | None:
    """Claim the first string column whose values are over 90% distinct, or the only column of a list."""
    for name in table.list_unused_columns(include_nested=False):
        cells, is_list = table.get_series(name), len(table.columns) == 1
        if cells.dtype != pl.String or 2 * cells.str.contains(r"\p{L}").sum() <= len(cells):
            continue
        if is_list and table.separator:
            lines = pl.concat([pl.Series([name]), cells])
            line_numbers = np.append(table.header_row_number, table.row_numbers)
            skip_count = _count_title_lines(lines[:7].to_list(), line_numbers)
            if skip_count > 1 or not _is_heading(table, name, has_title=bool(skip_count)):
                table.row_numbers, table.columns = line_numbers[skip_count:], {}
                table.set_column("item", lines[skip_count:], "item")
                if skip_count:
                    table.warnings.append(_format_title_warning(table.source, lines[:skip_count]))
                else:
                    table.notes.append(f"{table.source} has no header, so its first line, {quote(name)}, is an item.")
                return "item"
        if not get_exclusion_reason(name) and (is_list or cells.n_unique() > 0.9 * len(cells)):
            table.roles[name] = "item"
            is_phrase = len(name.split()) > 2 and _HEADING_WORDS.isdisjoint(split_words(name))
            if table.separator and is_phrase and not name.endswith((":", "?")):
                advice = 'If it is an item, add a header above it that names this column "item".'
                table.warnings.append(f"The row of {quote(name)} is read as the header of {table.source}. {advice}")
            return name
    return None


def _is_heading(table: Table, name: str, *, has_title: bool) -> bool:
    """Decide whether the first line of a single column is its heading, by how it differs from the other lines."""
    cells, words = table.factorize(name).levels.head(1000), [word.removesuffix("s") for word in split_words(name)]
    if has_media_paths(cells):
        return not Path(name).suffix
    line_words = [{word.removesuffix("s") for word in split_words(cell)} for cell in cells]
    common_words = {word for word in words if 2 * sum(word in line for line in line_words) > len(cells)}
    if len(words) <= 2 and (words[-1:] == words[:1] or not common_words) and _HEADING_WORDS & {*words[-1:]}:
        return not re.search(r"\d", name)
    is_plain_label = len(words) <= 2 and (name.islower() or name.isupper())
    has_other_case = is_plain_label and all(cell[0].isupper() != cell.isupper() for cell in cells)
    if has_other_case or _is_lead_in(name, cells):
        return True
    if has_title or len(name.split()) > 1 or common_words:
        return False
    if cells.str.contains(r"\s").all():
        return True
    advice = f'If it is a heading, add {format_options(item=name)}; if it is an item, put the line "item" above it.'
    raise InputError(f"{table.source}: the first line, {quote(name)}, is ambiguous. {advice}")


def _reparse_attributes(items: Items, options: Options, kinds: Kinds | None) -> Items:
    """Parse the raw columns of `items` again where a model needs other `kinds` or determines the decimal mark."""
    if not kinds or items.cells is None:
        return items
    attributes_by_name = {} if items.attributes is None else items.attributes.to_dict()
    has_new_mark = options.decimal_mark and not items.decimal_mark
    dtypes = {"category": pl.String, "number": None if has_new_mark else pl.Float64}
    parsed = {
        name: column for name, column in attributes_by_name.items() if column.dtype == dtypes.get(kinds.get(name, ""))
    }
    if len(parsed) == len(kinds):
        return items
    columns: dict[str, Column] = {**attributes_by_name, **items.cells.to_dict(), **parsed}
    options = Options(None, Conventions(decimal_mark=items.decimal_mark or options.decimal_mark))
    table = Table(items.source, columns, range(1, len(items) + 1), "item number {}", items.separator, options=options)
    attributes = read_attributes(table, kinds, {}).attributes
    return replace(items, attributes=attributes, decimal_mark=options.decimal_mark, rare_levels={})


def _read_sequence(cells: Any, first_cell: Any, prompts: Any) -> Items:
    is_vector = isinstance(first_cell, list | tuple | np.ndarray) and len(first_cell)
    if is_vector and not isinstance(first_cell[0], Mapping) and prompts is None:
        return Items(vectors=validate_matrix(cells, "items"))
    column = convert_column(cells)
    table = Table("items", {"text": column}, range(len(column)), "entry {} (from 0)")
    if not len(table):
        raise InputError("There are no items.")
    if prompts is not None:
        table.set_column("prompt", _broadcast_prompts(prompts, len(table)))
    elif not (table.is_nested("text") or (isinstance(first_cell, str) and re.match(TRANSCRIPT_PATTERN, first_cell))):
        names = clean_strings(table.get_series("text"))
        if column.dtype != pl.String or table.get_series("text").has_nulls():
            table.require_values("item", names.is_null().to_numpy())
        items = Items(ids=names.fill_null(""))  # a model may read them as texts, which can be empty
        return add_media(items, table, "text") if has_media_paths(names) else items
    parse = parse_content if prompts is None else parse_literal
    texts, prompt_series = read_texts(table, "text", table.find_column("prompt"), parse)
    return Items(texts=texts, prompts=prompt_series)


def _broadcast_prompts(prompts: Any, text_count: int) -> Column:
    is_scalar = isinstance(prompts, str) or not isinstance(prompts, Iterable)
    prompts = prompts if is_scalar or hasattr(prompts, "shape") else list(prompts)
    is_single = is_scalar or isinstance(next(iter(prompts), None), Mapping)
    if len(column := convert_column([prompts] * text_count if is_single else prompts)) != text_count:
        raise InputError(f"There are {len(column):,} prompts for {text_count:,} texts. Pass 1, or one per text.")
    return column


def _add_prompts(items: Items, prompts: Any) -> Items:
    if prompts is None:
        return items
    if items.media is not None and items.texts is None:
        return replace(items, prompts=_read_sequence(items.media["path"], "", prompts).prompts)
    if items.texts is None and not items.are_bare_names:
        raise InputError(f"prompts requires texts, and {items.source} has none. Omit prompts.")
    prompted = _read_sequence(items.ids if items.texts is None else items.texts, "", prompts)
    return prompted if items.texts is None else replace(items, prompts=prompted.prompts)
