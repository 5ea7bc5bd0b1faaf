"""One row per yes or no: the plain layout, TRL's unpaired data and Remesh's agreement votes."""

from dataclasses import replace

import numpy as np
import polars as pl

from popl.preferences._annotators import claim_annotator, read_annotators
from popl.preferences._preferences import OUTSIDE, Preferences
from popl.preferences.formats.alternatives import read_alternatives
from popl.preferences.formats.answers import NO, PASS, VOTE_WORDS, YES, apply_codes
from popl.preferences.formats.resolver import Resolver, claim_text
from popl.preferences.io.cells import normalize_name, quote
from popl.preferences.io.roles import ROLE_NAMES, format_options
from popl.preferences.io.table import Table
from popl.support import InputError

_ITEM_NAMES = *ROLE_NAMES["item"], "commentid", "thoughtid", "statementid"
_BLANK, _INVALID = 3, 4
EXCLUDED = "statements that were excluded"


def matches_layout(table: Table) -> bool:
    return bool(table.find_candidates("approved", None if _has_items(table) else ["approved"]))


def suggest_options(table: Table) -> str | None:
    for name in table.take_sample().columns if _has_items(table) or table.find_candidates("approved") else ():
        if len(words := _list_words(table, name)) > 1 and set(words) <= VOTE_WORDS.keys():
            options = format_options(approved=name) + " --column item=NAME" * (not _has_items(table))
            return f"if {name} is a yes or no to each row's item, add {options}"
    return None


def read_votes(table: Table, resolver: Resolver, withheld: dict[str, pl.Series] | None = None) -> Preferences:
    """`withheld` maps each reason to the ids of items that are left out, besides those of the option `exclude`."""
    item_name = table.claim_column("item", _ITEM_NAMES)
    if item_name:
        resolver = _drop_items(table, resolver, item_name, withheld or {})
    votes = _parse_votes(table, table.require_column("approved"))
    table.count_exclusions("rows with no answer", (votes == _BLANK).sum())
    if item_name:
        votes[table.reject_values(table.find_blanks(item_name) & (votes < _BLANK), item_name, ".")] = _INVALID
    votes = votes[table.drop_rows(votes >= _BLANK)]
    claim_annotator(table, ("pid", "uid"))
    text_name = claim_text(table) if resolver.catalog is None else None
    if name := item_name or text_name:
        items, (indices,) = resolver.resolve_items(table, [name], are_texts=not item_name or None, text_name=text_name)
    else:
        items, indices = read_alternatives(table, resolver, np.arange(len(table)), None)
    table.count_exclusions("votes to pass", (votes == PASS).sum())
    rows = np.flatnonzero(votes != PASS)
    table.layout = table.layout or "votes"
    chosen, rejected = (np.where(votes[rows] == vote, indices[rows], OUTSIDE) for vote in (YES, NO))
    prefs = Preferences.from_table(table, items, chosen, rejected, rows=rows)
    return replace(prefs, passes=np.column_stack([read_annotators(table).codes, indices])[votes == PASS])


def _has_items(table: Table) -> bool:
    return bool(table.find_candidates("item", _ITEM_NAMES) or table.find_candidates("text"))


def _drop_items(table: Table, resolver: Resolver, name: str, withheld: dict[str, pl.Series]) -> Resolver:
    if not (withheld or table.options.values.get("exclude")):
        return resolver
    ids = table.factorize(name).levels if resolver.catalog is None else resolver.get_catalog_ids()
    for unknown_id in set(table.options.arguments.get("exclude", ())) - set(ids):
        raise InputError(f"{table.source} has no item {quote(unknown_id)} to exclude. Pass one id per option.")
    is_kept, excluded_ids = np.ones(len(ids), bool), pl.Series(table.options.consume_values("exclude"), dtype=pl.String)
    for reason, dropped_ids in ({EXCLUDED: excluded_ids} | withheld).items():
        if (is_dropped := ids.is_in(dropped_ids.implode()).to_numpy() & is_kept).any():
            column, is_kept = table.factorize(name), is_kept & ~is_dropped
            table.drop_rows(column.broadcast(column.levels.is_in(dropped_ids.implode()), False), f"votes on {reason}")
            table.notes.append(f"Left out: {reason} ({is_dropped.sum():,}).")
    if resolver.catalog is None:
        return resolver
    return replace(resolver, catalog=replace(resolver.catalog, ids=ids).take(np.flatnonzero(is_kept)))


def _list_words(table: Table, name: str) -> list[str]:
    values = table.factorize(name).normalized_levels
    return [value.removeprefix("+") if value.startswith(("+", "-")) else normalize_name(value) for value in values]


def _parse_votes(table: Table, name: str) -> np.ndarray:
    """Return each row's vote. 0 is a pass if -1 occurs, invalid if `code=` defines another no, and otherwise a no."""
    is_signed = table.layout == "polis" or "-1" in _list_words(table, name)
    has_coded_no = any(VOTE_WORDS.get(normalize_name(word)) == NO for word in apply_codes(table, name).values())
    meanings = VOTE_WORDS | {"0": PASS if is_signed else _INVALID if has_coded_no else NO}
    votes = table.factorize(name).broadcast([meanings.get(word, _INVALID) for word in _list_words(table, name)], _BLANK)
    if (votes == _INVALID).any():
        option = format_options(code=f"{table.factorize(name).to_series()[int(votes.argmax())]}:pass")
        table.reject_values(votes == _INVALID, name, f". Define each value as yes, no or pass, as in {option}.")
    return votes
