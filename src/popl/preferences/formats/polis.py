"""Polis exports and database tables: one row per participant or per vote, beside a table of statements."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from popl.preferences._annotators import claim_survey_weight, read_annotators
from popl.preferences._preferences import Preferences
from popl.preferences.formats.answers import get_codes
from popl.preferences.formats.reshape import stack_columns
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.votes import EXCLUDED, read_votes
from popl.preferences.io.cells import factorize, find_duplicates, find_indices, format_list, normalize_name
from popl.preferences.io.numbers import parse_flags, parse_numbers, require_numbers
from popl.preferences.io.roles import Options
from popl.preferences.io.table import Table
from popl.support import InputError, PathLike

_EXPORT_KEYS, _DATABASE_KEYS = ("commentid", "voterid"), ("tid", "pid")  # the item and the annotator of a vote


def find_votes_file(directory: PathLike) -> Path:
    if len(paths := _find_files(Path(directory), "participants?votes") or _find_files(Path(directory), "votes")) != 1:
        names = format_list(sorted(path.name for path in Path(directory).expanduser().glob("[!.]*"))) or "nothing"
        raise InputError(
            f"{directory} is a directory, but not a Polis export with one participants-votes.csv or votes.csv. "
            f"It contains {names}. Pass a file or, in Python, the result of datasets.load_from_disk."
        )
    return paths[0]


def find_statements_file(votes: Table) -> Path | None:
    """Return the comments.csv beside a file of votes. An export may give all its files a common prefix."""
    if not (path := Path(votes.source)).expanduser().is_file():
        return None
    prefix = re.sub(r"(?:participants?)?votes.*", "", normalize_name(path.name))
    paths = _find_files(path.parent, "comments")
    paths = [match for match in paths if normalize_name(match.name).startswith(prefix + "comments")] or paths
    return paths[0] if len(paths) == 1 else None


def matches_layout(table: Table) -> bool:
    is_wide = table.find_column("participant") and (table.find_column("n-votes") or table.find_column("group-id"))
    return bool(_find_vote_keys(table) or (is_wide and _list_statement_columns(table)))


def read_polis(table: Table, resolver: Resolver) -> Preferences:
    table.layout = "polis"
    votes = _keep_latest_votes(table, keys) if (keys := _find_vote_keys(table)) else _stack_statements(table)
    if resolver.item_table is None:
        return read_votes(votes, resolver)
    ids, column = resolver.get_catalog_ids(), votes.factorize(votes.require_column("item"))
    counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1)[find_indices(ids, column.levels) + 1]
    return read_votes(votes, resolver, find_withheld_statements(resolver.item_table, ids, table.options, counts))


def is_statement_table(table: Table) -> bool:
    return bool(table.find_column("comment-body") or (table.find_column("tid") and table.find_column("txt")))


def find_withheld_statements(table: Table, ids: pl.Series, options: Options, *counts: Any) -> dict[str, pl.Series]:
    """Return the ids of the statements to leave out, by reason. `ids` and the vote `counts` are per row of `table`.

    Under strict moderation an unmoderated statement is never shown, so it has at most its author's vote.
    """
    columns = {normalize_name(name): name for name in table.columns if name not in table.get_user_columns("ignore")}
    masks = {EXCLUDED: ids.is_in(options.consume_values("exclude")).to_numpy()}
    totals = [parse_numbers(table, columns[name]) for name in ("agrees", "disagrees") if name in columns]
    counts += (np.sum(totals, axis=0),) * bool(totals)
    if name := columns.get("moderated") or columns.get("mod"):
        status = parse_numbers(table, name)
        masks["statements that the moderator rejected"] = status == -1
        masks["statements that were never shown"] = (status == 0) & (np.max(counts or [np.inf], axis=0) <= 1)
    if "ismeta" in columns:
        masks["meta statements"] = parse_flags(table, columns["ismeta"]) == 1
    return {reason: ids.filter(mask) for reason, mask in masks.items() if mask.any()}


def _find_files(directory: Path, name_pattern: str) -> list[Path]:
    try:
        names = [name for name in sorted(os.listdir(directory.expanduser())) if not name.startswith((".", "~"))]
    except OSError as error:
        raise InputError(f"Cannot read {directory}: {error.strerror}.") from error
    pattern = rf"{name_pattern}(?:csv|tsv|xlsx|parquet)(?:gz)?$"
    return [directory / name for name in names if re.search(pattern, normalize_name(name))]


def _find_vote_keys(table: Table) -> tuple[str, str] | None:
    return next((keys for keys in (_EXPORT_KEYS, _DATABASE_KEYS) if all(map(table.find_column, (*keys, "vote")))), None)


def _list_statement_columns(table: Table) -> list[str]:
    return sorted((name for name in table.list_unused_columns() if re.fullmatch(r"[0-9]{1,9}", name)), key=int)


def _keep_latest_votes(table: Table, keys: tuple[str, str]) -> Table:
    """Keep each annotator's latest vote on each statement. The rows need not be sorted by time."""
    has_signs = keys == _DATABASE_KEYS and (np.abs(parse_numbers(table, table.require_column("approved"))) == 1).any()
    if has_signs and not {"1", "-1"} <= get_codes(table).keys():
        advice = "Add --column code=-1:agree --column code=1:disagree, or the reverse if the signs were changed."
        raise InputError(f"{table.source} looks like Polis's database, where -1 is agree, unlike its export. {advice}")
    names = table.require_column("item", keys[:1]), table.require_column("annotator", keys[1:])
    time_name = table.claim_first_column("the order of votes", ("timestamp", "modified", "created"))
    times = require_numbers(table, time_name) if time_name else np.zeros(len(table))
    order, is_superseded = np.argsort(times, kind="stable")[::-1], np.empty(len(table), bool)
    is_superseded[order] = find_duplicates(*(table.factorize(name).codes[order] for name in names))
    table.drop_rows(is_superseded, "votes that the person cast again later")
    return table


def _stack_statements(table: Table) -> Table:
    table.require_column("annotator", ["participant"])
    table.claim_column("group", ["groupid"])
    table.claim_column("weight", ())
    claim_survey_weight(table, read_annotators(table).codes)
    if not (names := _list_statement_columns(table)):
        raise table.make_missing_error("0", "A Polis export has a column for each statement, named by its number.")
    long_table, positions = stack_columns(table, {"(a vote)": names}, key="(a vote)")
    long_table.set_column("(statement)", factorize(pl.Series(names)).take(positions), "item")
    long_table.roles["(a vote)"] = "approved"
    table.roles |= dict.fromkeys(names, "votes on a statement")
    return long_table
