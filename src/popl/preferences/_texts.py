"""Read columns of texts and prompts as Items."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import polars as pl

from popl.preferences import _messages
from popl.preferences._items import Items
from popl.preferences._messages import Content, build_prompt_series, parse_content, parse_literal
from popl.preferences.io.cells import to_strings
from popl.preferences.io.table import Table

Exchange = tuple[Content, str]  # a prompt and its reply
Pair = tuple[Exchange, ...]
Parser = Callable[[object], Content]


def has_conversations(table: Table, name: str) -> bool:
    """Return whether the column is nested, or at least half of its cells are transcripts or serialized messages."""
    if table.is_nested(name):
        return True
    cells, pattern = table.get_series(name), f"^(?:{_messages.TRANSCRIPT_PATTERN}|{_messages.SERIALIZED_PATTERN})"
    return cells.dtype == pl.String and 2 * cells.str.contains(pattern).sum() >= max(cells.count(), 1)


def read_texts(
    table: Table, name: str, prompt_name: str | None, parse: Parser = parse_content
) -> tuple[pl.Series, pl.Series | None]:
    """Return the text and the prompt of each row."""
    if any(has_conversations(table, column) for column in (name, prompt_name) if column):
        exchanges = _read_exchanges(table, name, read_prompts(table, prompt_name), parse)
        texts = pl.Series([text for _, text in exchanges], dtype=pl.String)
        prompts = build_prompt_series([prompt for prompt, _ in exchanges])
    else:
        texts = to_strings(table.get_series(name))
        if table.separator is None:
            table.require_values(name, texts.is_null().to_numpy())
        texts = texts.fill_null("")
        prompts = to_strings(table.get_series(prompt_name)).fill_null("") if prompt_name else None
    if empty_count := (texts == "").sum():
        table.warnings.append(f"Empty texts in {table.source}, kept as they are: {empty_count:,}.")
    return texts, None if prompts is None or (prompts.dtype == pl.String and (prompts == "").all()) else prompts


def read_prompts(table: Table, name: str | None, system_name: str | None = None) -> list[Content]:
    prompts: list[Content] = _parse_cells(table, name, _messages.parse_prompt, "") if name else [""] * len(table)
    if system_name is None:
        return prompts
    return [
        (("system", system), *_messages.to_messages(prompt)) if system and isinstance(system, str) else prompt
        for system, prompt in zip(_parse_cells(table, system_name, parse_content, ""), prompts, strict=True)
    ]


def read_text_pairs(
    table: Table, names: list[str], prompt_name: str | None, *, split_prefix: bool | None
) -> tuple[Items, list[np.ndarray]]:
    """Return the distinct texts of two columns, and each column's indices into them.

    Without a prompt column, `split_prefix` says whether a pair's common prefix is its prompt. None infers that.
    """
    prompts = read_prompts(table, prompt_name, table.claim_column("system"))
    pairs = list(zip(*(_read_exchanges(table, name, prompts) for name in names), strict=True))
    if table.separator is not None and not any(map(table.is_nested, names)):
        table.require_values(names[0], np.all([table.get_series(name).is_null() for name in names], axis=0))
    if prompt_name:
        pairs = [_strip_prompt(*pair) for pair in pairs]
    elif split_prefix is not False and not any(first[0] for first, _ in pairs):
        split_pairs = [_split_common_prefix(first[1], second[1]) for first, second in pairs]
        if split_prefix or _have_implicit_prompts(pairs, split_pairs):
            pairs = split_pairs
            table.notes.append("The common prefix of two texts is their prompt; --layout texts keeps them whole.")
    index: dict[Exchange, int] = {}
    codes = np.array([index.setdefault(exchange, len(index)) for pair in pairs for exchange in pair])
    if count := sum(not (first[1].strip() and second[1].strip()) for first, second in pairs):
        table.warnings.append(f"Comparisons with an empty text, kept as they are: {count:,}.")
    if count := sum(first[0] != second[0] for first, second in pairs):
        table.notes.append(f"Conversations that differ before the last reply, so each keeps its own prompt: {count:,}.")
    texts = pl.Series([text for _, text in index], dtype=pl.String)
    items = Items(texts=texts, prompts=build_prompt_series([prompt for prompt, _ in index]), source=table.source)
    return items, [codes[::2].copy(), codes[1::2].copy()]


def _collect_values[Value](table: Table, name: str, values: Iterable[Value]) -> list[Value]:
    """Evaluate one value per row, and add the location to a ContentError."""
    results: list[Value] = []
    try:
        results.extend(values)
    except _messages.ContentError as error:
        raise table.make_error(len(results), f"{name} {error}") from None
    return results


def _parse_cells(table: Table, name: str, parse: Parser, blank_value: str | None) -> list[Content]:
    cells = table.get_objects(name) if table.is_nested(name) else to_strings(table.get_series(name)).to_list()
    parse = parse if has_conversations(table, name) else parse_literal
    return _collect_values(table, name, (parse(blank_value if cell is None else cell) for cell in cells))


def _read_exchanges(table: Table, name: str, prompts: list[Content], parse: Parser = parse_content) -> list[Exchange]:
    # CSV does not distinguish an empty text from a missing one.
    allows_blanks = table.separator is not None and not table.is_nested(name) and table.get_series(name).count()
    answers = _parse_cells(table, name, parse, "" if allows_blanks else None)
    return _collect_values(table, name, map(_messages.split_final_reply, prompts, answers, strict=True))


def _strip_prompt(first: Exchange, second: Exchange) -> tuple[Exchange, Exchange]:
    """Remove the prompt from both replies if both start with it, unless that would split a word."""
    prompt, texts = first[0], (first[1], second[1])
    if isinstance(prompt, str) and prompt and all(text.startswith(prompt) for text in texts):
        boundaries = (text[len(prompt) - 1 : len(prompt) + 1] for text in texts)
        if not any(len(boundary) == 2 and boundary.isalnum() for boundary in boundaries):
            return (prompt, texts[0][len(prompt) :]), (prompt, texts[1][len(prompt) :])
    return first, second


def _split_common_prefix(first: str, second: str) -> tuple[Exchange, Exchange]:
    """Split at the last common whitespace, so that no word is split and neither reply is empty."""
    lengths = range(1, min(len(first.rstrip()), len(second.rstrip())) + 1)
    # Bisection over slices is much faster than a Python loop over characters.
    prefix = first[: bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])]
    match = re.search(r"\s+|[。\uff1f\uff01\uff1a]", prefix[::-1])
    index = 0 if match is None else len(prefix) - (match.end() if match.group().isspace() else match.start())
    return (first[:index], first[index:]), (second[:index], second[index:])


def _have_implicit_prompts(pairs: Sequence[Pair], split_pairs: Sequence[Pair]) -> bool:
    """Return whether 80% of the pairs share a prefix, and a text's split rarely depends on its partner."""
    prefixes = [str(first[0]) for first, _ in split_pairs]
    long_count = sum(" " in prefix.strip() or (len(prefix) > 3 and not prefix.isascii()) for prefix in prefixes)
    whole_count, split_count = (len({text for pair in group for text in pair}) for group in (pairs, split_pairs))
    return long_count >= 0.8 * len(prefixes) and split_count <= 1.5 * whole_count
