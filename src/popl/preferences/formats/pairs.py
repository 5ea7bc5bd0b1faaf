"""One row per pair, with the winner in a fixed column: the plain layout, TRL, HH-RLHF, OpenAI DPO, All Our Ideas."""

import re

import numpy as np
import polars as pl

from popl.preferences._annotators import claim_annotator
from popl.preferences._lists import is_embedding, parse_lists, read_embeddings
from popl.preferences._messages import TRANSCRIPT_PATTERN
from popl.preferences._preferences import Positions, Preferences
from popl.preferences.formats import wide
from popl.preferences.formats.reshape import TASK, gather_cells
from popl.preferences.formats.resolver import SESSION_NAMES, Resolver, find_referenced_columns
from popl.preferences.io.cells import UNKNOWN, find_indices, normalize_name, to_strings
from popl.preferences.io.frames import convert_column
from popl.preferences.io.limits import check_pair_count
from popl.preferences.io.numbers import parse_numbers, require_flags
from popl.preferences.io.roles import ROLE_NAMES
from popl.preferences.io.table import MAX_INVALID_FRACTION, Table

_CHOSEN_NAMES = *ROLE_NAMES["chosen"], "winner", "winnerid"
_MARKERS = [(marker, prefix + marker) for marker in ("chosen", "preferred") for prefix in ("not", "non", "un")]
_MARKERS += [("chosen", "rejected"), ("preferred", "rejected"), ("winner", "loser")]
_ITEM_STEM = r"(?:text|response|answer|completion|output|conversation|messages|item|option|name|id)$"
_SCORE_STEM = r"(?:avg|average|mean|overall|total)?(?:scores?|ratings?|rewards?|points|goals)"


def matches_layout(table: Table) -> bool:
    return _has_plain_columns(table) or bool(find_column_pairs(table))


def find_column_pairs(table: Table) -> dict[str, tuple[str, str]]:
    """Return pairs of columns such as price_chosen and price_not_chosen, by stem."""
    names = {normalize_name(name): name for name in table.list_unused_columns()}
    return {
        re.sub(rf"(?i)[\W_]*{marker}[\W_]*", "", name): (name, names[partner])
        for key, name in names.items()
        for marker, opposite in _MARKERS
        if key != marker and marker in key and (partner := key.replace(marker, opposite)) in names
    }


def read_pairs(table: Table, resolver: Resolver) -> Preferences:
    stems = find_column_pairs(table)
    plain_pairs = zip(table.find_candidates("chosen", _CHOSEN_NAMES), table.find_candidates("rejected"), strict=False)
    vector_pairs = [pair for pair in [*plain_pairs, *stems.values()] if all(is_embedding(table, name) for name in pair)]
    if vector_pairs and resolver.catalog is None and resolver.layout is None and resolver.kinds is None:
        chosen, rejected = (read_embeddings(table, list(names)) for names in zip(*vector_pairs, strict=True))
        if chosen.shape != rejected.shape:
            raise table.make_error(0, f"the embeddings have {chosen.shape[1]:,} and {rejected.shape[1]:,} dimensions.")
        claim_annotator(table, SESSION_NAMES)
        return Preferences.from_vectors(table, chosen, rejected)
    if stems and not _has_plain_columns(table):
        item_pairs = [pair for stem, pair in stems.items() if re.search(_ITEM_STEM, normalize_name(stem))]
        pair = next(iter(stems.values()))
        is_numeric = not table.is_nested(pair[0]) and np.isfinite(parse_numbers(table, pair[0])).all()
        if not item_pairs and resolver.catalog is None and (len(stems) > 1 or is_numeric):
            alternatives = {str(side + 1): {stem: names[side] for stem, names in stems.items()} for side in (0, 1)}
            return wide.read_choices(table, resolver, alternatives, np.zeros(len(table), int))
        table.roles |= dict(zip((item_pairs or [pair])[0], ("chosen", "rejected"), strict=True))
    names = [table.require_column("chosen", _CHOSEN_NAMES), table.require_column("rejected")]
    claim_annotator(table, SESSION_NAMES)
    table = _explode_rejected(table, *names)
    is_openai = normalize_name(names[0]) == "preferredoutput"
    are_texts = is_openai or resolver.layout in ("hh-rlhf", "openai-dpo") or None
    prepare_item_columns(table, resolver, names, are_texts)
    task, tie = table.claim_column("task"), _read_ties(table)
    (items, (chosen, rejected)), positions = resolver.resolve_items(table, names, are_texts=are_texts), None
    if resolver.catalog is None and items.texts is not None and items.ids is None:
        is_transcript = isinstance(cell := table.columns[names[0]][0], str) and re.match(TRANSCRIPT_PATTERN, cell)
        table.layout = "texts" if items.prompts is None else "trl"
        table.layout = "openai-dpo" if is_openai else "hh-rlhf" if is_transcript else table.layout
    if left_name := table.claim_column("left", ["leftchoiceid"]):
        left = table.factorize(left_name)
        side = np.where(left.is_blank, UNKNOWN, left.to_series().ne_missing(table.factorize(names[0]).to_series()))
        # With several rejected items per source row, the left item does not determine their positions.
        is_unknown = left.is_blank | (table.parent is not None and len(table) > len(table.parent))
        positions = Positions(side, np.where(is_unknown, UNKNOWN, 1 - side), np.bincount(side + 1, minlength=3)[1:])
    return Preferences.from_table(table, items, chosen, rejected, tie=tie, task=task, positions=positions)


def prepare_item_columns(table: Table, resolver: Resolver, names: list[str], are_texts: bool | None) -> np.ndarray:
    """Drop the pairs that lack an item, and replace column references. Returns the mask of the remaining rows."""
    is_invalid = np.zeros(len(table), bool)
    if any(map(table.is_nested, names)):
        return ~is_invalid
    values = pl.concat([table.factorize(name).levels.head(1000) for name in names]).unique(maintain_order=True)
    sources = find_referenced_columns(table, values) if resolver.catalog is None and resolver.layout != "names" else []
    is_absent = np.array([table.factorize(name).is_blank for name in names])
    if is_absent.any() and not sources and resolver.has_texts(table, names, are_texts):
        # A null beside a text is an empty text in CSV, which cannot distinguish them, and beside lists of turns.
        is_absent = np.array([to_strings(table.get_series(name)).is_null() for name in names])
        is_absent &= is_absent.all(axis=0) | (table.separator is None and not parse_lists(table, names[0]))
    for name, mask in zip(names, is_absent, strict=True):
        is_invalid |= table.reject_values(mask & ~is_invalid, name, ". Fill it in.")
    is_kept = table.drop_rows(is_invalid)
    for name in names if sources else ():
        table.require_values(name, (indices := find_indices(table.factorize(name).to_series(), values)) < 0)
        table.set_column(name, gather_cells(table, sources, np.arange(len(table)), indices))
    return is_kept


def _has_plain_columns(table: Table) -> bool:
    return bool(table.find_candidates("chosen", _CHOSEN_NAMES) and table.find_candidates("rejected"))


def _read_ties(table: Table) -> np.ndarray | None:
    """Without a column that marks ties, equal scores are ties if the scores determined the winners."""
    if name := table.claim_column("tie"):
        return require_flags(table, name)
    for name in table.find_columns(("status", "result", "outcome")):
        if not table.is_nested(name) and (is_tie := table.normalize_column(name).eq_missing("tie").to_numpy()).any():
            table.roles[name] = "tie"
            return is_tie
    for stem, names in find_column_pairs(table).items():
        if re.fullmatch(_SCORE_STEM, normalize_name(stem)) and not any(map(table.is_nested, names)):
            margins = np.subtract(*(np.nan_to_num(parse_numbers(table, name), nan=np.nan) / 2 for name in names))
            if (margins > 0).any() and (margins < 0).mean() <= MAX_INVALID_FRACTION:
                table.roles |= dict.fromkeys(names, "score")
                table.notes.append(f"Rows with equal {' and '.join(names)}, read as ties: {(margins == 0).sum():,}.")
                return margins == 0
    return None


def _explode_rejected(table: Table, chosen: str, rejected: str) -> Table:
    """One winner with a list of losers is one choice. Lists on both sides are texts or a conversation's turns."""
    losers = parse_lists(table, rejected)
    has_other_lists = any(len(winners) != 1 for winners in (losers and parse_lists(table, chosen)) or ())
    if not losers or has_other_lists or parse_lists(table, table.find_column("prompt")):
        return table
    counts = np.array(list(map(len, losers)))
    check_pair_count(table.source, counts.sum())
    table.count_exclusions("rows with no loser", (counts == 0).sum())
    long_table = table.take(rows := np.arange(len(table)).repeat(counts), table.columns)
    long_table.require_rows()
    long_table.set_column(rejected, convert_column([loser for row_losers in losers for loser in row_losers]))
    if counts.max() > 1 and not long_table.claim_column("task"):
        long_table.set_column(TASK, pl.Series(rows), "task")
    table.notes.append(f"{rejected} contains lists, so each row is one choice among all its items.")
    return long_table
