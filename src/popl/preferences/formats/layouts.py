"""The table of layouts, and the detection of a table's layout."""

import os
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from popl.preferences._concatenate import concatenate_preferences
from popl.preferences._preferences import Preferences
from popl.preferences.formats import (
    annotations,
    ballots,
    design,
    pairs,
    polis,
    qualtrics,
    rankings,
    sheet,
    survey,
    votes,
    wide,
)
from popl.preferences.formats.resolver import Resolver
from popl.preferences.io.cells import format_list
from popl.preferences.io.files import get_suffix, read_text
from popl.preferences.io.numbers import is_flag_column, require_flags
from popl.preferences.io.roles import Options
from popl.preferences.io.table import Table
from popl.support import InputError, PathLike

Predicate = Callable[[Table], bool]


class Layout(NamedTuple):
    """Detection tries each layout's `signature`, then the explicit roles, then `matches`, and then `fallback`."""

    read: Callable[[Table, Resolver], Preferences]
    signature: Predicate | None = None
    matches: Predicate | None = None
    fallback: Predicate | None = None
    suggest: Callable[[Table], str | None] | None = None  # returns the options for a table that is not recognized


def _matches_plain(table: Table) -> bool:
    return set(_list_layouts_by_role(table)) <= {"plain", "votes"} and pairs.matches_layout(table)


def _matches_wide(table: Table) -> bool:
    max_sheet_count = 2 if sheet.matches_layout(table) else 0
    return wide.count_alternatives(table) > max_sheet_count and not rankings.matches_layout(table)


LAYOUTS = {  # in order of priority
    "design": Layout(design.read_design, design.matches_layout),
    "argilla": Layout(annotations.read_argilla, annotations.matches_argilla),
    "plain": Layout(pairs.read_pairs, _matches_plain),
    "label-studio": Layout(annotations.read_label_studio, annotations.matches_label_studio),
    "polis": Layout(polis.read_polis, polis.matches_layout),
    "qualtrics": Layout(qualtrics.read_qualtrics, qualtrics.matches_layout),
    "wide": Layout(wide.read_wide, None, _matches_wide, wide.has_coded_choice, wide.suggest_options),
    "survey": Layout(survey.read_survey, None, None, survey.matches_layout, survey.suggest_options),
    "votes": Layout(votes.read_votes, None, None, votes.matches_layout, votes.suggest_options),
    "sheet": Layout(sheet.read_sheet, None, sheet.matches_layout, sheet.resembles_layout, sheet.suggest_options),
    "ranking": Layout(
        rankings.read_rankings, None, rankings.matches_layout, rankings.resembles_layout, rankings.suggest_options
    ),
}
_ROLES = {  # those that select a layout when the user assigns them
    "plain": ("chosen", "rejected"),
    "survey": ("choice", "rank", "alternative", "best", "worst"),
    "votes": ("approved",),
    "sheet": ("left", "right", "winner", "left_won", "right_won", "left_score", "right_score"),
    "ranking": ("ranking",),
}
_CANONICAL_NAMES = {name: name for name in LAYOUTS} | dict.fromkeys(("trl", "hh-rlhf", "openai-dpo"), "plain")
_CANONICAL_NAMES |= {"crowd-kit": "sheet", "arena": "sheet", "rank-grid": "ranking"}
BALLOT_LAYOUTS = {"preflib": ballots.read_preflib, "pabulib": ballots.read_pabulib}  # text formats that are not tables
BALLOT_SUFFIXES = dict.fromkeys(("soc", "soi", "toc", "toi", "cat"), "preflib") | {"pb": "pabulib"}
NAMES = *_CANONICAL_NAMES, *BALLOT_LAYOUTS, "names", "texts"  # the last two only determine how items are read


def detect_layouts(table: Table, explicit_layout: str | None = None) -> list[str]:
    """Return the table's layout: none if it is not recognized, and several if the explicit roles conflict."""
    if explicit_layout in _CANONICAL_NAMES:
        return [_CANONICAL_NAMES[explicit_layout]]
    for stage in "signature", "matches", "fallback":
        if stage == "matches" and (names := _list_layouts_by_role(table)):
            is_coded = names == ["survey"] and not table.get_user_columns("task") and wide.has_coded_choice(table)
            return ["wide"] if is_coded or (names == ["survey"] and wide.count_alternatives(table)) else names
        for name, layout in LAYOUTS.items():
            if (predicate := getattr(layout, stage)) and predicate(table):
                return [name]
    return []


def read_table(table: Table, resolver: Resolver) -> Preferences:
    table.claim_user_columns("ignore")
    table.require_rows()
    qualtrics.drop_test_responses(table)
    _drop_invalid_rows(table)
    if not (names := detect_layouts(table, resolver.layout)):
        raise _make_unrecognized_error(table)
    if len(names) > 1:
        raise InputError(f"The --column roles belong to different layouts ({format_list(names)}). Use only one layout.")
    if names == ["plain"] and table.find_candidates("approved", ["approved"]) and table.find_candidates("rejected"):
        return _read_pairs_and_votes(table, resolver)
    return LAYOUTS[names[0]].read(table, resolver)


def read_ballot_file(path: PathLike, options: Options, resolver: Resolver) -> Preferences:
    read = BALLOT_LAYOUTS.get(resolver.layout or "") or BALLOT_LAYOUTS[BALLOT_SUFFIXES[get_suffix(path)]]
    return read(os.fspath(path), read_text(path), options, resolver)


def _list_layouts_by_role(table: Table) -> list[str]:
    return [name for name, roles in _ROLES.items() if any(map(table.get_user_columns, roles))]


def _drop_invalid_rows(table: Table) -> None:
    """In a survey, a column named `valid` may be an attribute, so there it needs the explicit role."""
    names = table.find_candidates("valid")
    is_flag = names and is_flag_column(table, names[0]) and detect_layouts(table) in (["plain"], ["sheet"], ["votes"])
    if is_flag or table.get_user_columns("valid"):
        name = table.require_column("valid")
        table.drop_rows(~require_flags(table, name) & ~table.factorize(name).is_blank, f"rows where {name} is false")


def _read_pairs_and_votes(table: Table, resolver: Resolver) -> Preferences:
    """Rows with `approved` and no `rejected` are votes."""
    approved, rejected = table.find_candidates("approved", ["approved"])[0], table.find_candidates("rejected")[0]
    is_vote = ~table.find_blanks(approved) & table.find_blanks(rejected)
    if is_vote.all() or not is_vote.any():
        return (votes.read_votes if is_vote.any() else pairs.read_pairs)(table, resolver)
    parts = []
    for mask, read in (~is_vote, pairs.read_pairs), (is_vote, votes.read_votes):
        parts.append(read(table.take(np.flatnonzero(mask), table.columns), resolver))
        table.left_out = Counter()
    prefs = concatenate_preferences(parts)
    return prefs.take(np.argsort(np.argsort(is_vote, kind="stable"))) if len(prefs) == len(table) else prefs


def _make_unrecognized_error(table: Table) -> InputError:
    if polis.is_statement_table(table):
        return InputError(
            f"{table.source} has Polis statements but no votes. Pass the export's directory or participants-votes.csv."
        )
    message = f"{table.source} has no known layout; it has {format_list(table.columns, 40) or 'no columns'}."
    for roles in ("chosen", "rejected"), ("left", "right"):
        if len(missing_roles := [role for role in roles if not table.find_candidates(role)]) == 1:
            return table.make_missing_error(missing_roles[0], f"Select it with --column {missing_roles[0]}=NAME.")
    for name in "survey", "wide", "ranking", "votes", "sheet":  # from the most specific evidence to the least
        if (suggest := LAYOUTS[name].suggest) and (advice := suggest(table)):
            return InputError(f"{message} The closest is {name}: {advice}")
    return InputError(
        f"{message} Assign roles with --column chosen=NAME --column rejected=NAME; or left=, right= and winner=; or, "
        "with one row per alternative, task= and choice= (or rank=); or, with one row per question and columns such as "
        "price_1 and price_2, choice= alone; or, for a list of items, ranking=; or, for yes and no, item= and "
        "approved=. If each column holds an item's ranks, add --layout rank-grid."
    )
