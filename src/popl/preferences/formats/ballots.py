"""Ballot files: PrefLib's orders and categories, and Pabulib's participatory budgets."""

import csv
import io
import re
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import polars as pl

from popl.preferences._items import Items
from popl.preferences._preferences import Preferences
from popl.preferences.formats.answers import VOTE_WORDS, YES, get_codes
from popl.preferences.formats.reshape import RANK, expand_rows
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.survey import read_survey
from popl.preferences.formats.votes import read_votes
from popl.preferences.io.cells import clean_strings, factorize, find_first_equal, find_indices, normalize_name, quote
from popl.preferences.io.frames import convert_records
from popl.preferences.io.limits import check_pair_count
from popl.preferences.io.roles import Options
from popl.preferences.io.table import Table
from popl.support import InputError
from popl.support.arrays import concatenate_ranges

_NUMBER = r"[0-9]{1,18}"
_LEVEL = rf"(?:{_NUMBER}|\{{ *(?:{_NUMBER}(?: *, *{_NUMBER})* *)?\}})"
_ORDER = rf"^{_NUMBER} *: *(?:{_LEVEL}(?: *, *{_LEVEL})*)?$"
_SECTIONS = {"META": ("key", "value"), "PROJECTS": ("project_id",), "VOTES": ("voter_id", "vote")}
_VOTE_TYPES = "approval", "choose-1", "ordinal", "cumulative", "scoring"


def read_preflib(source: str, text: str, options: Options, resolver: Resolver) -> Preferences:
    """Read the format of preflib.org: header lines that start with "#", and a line for each distinct order."""
    lines = pl.Series("line", re.split(r"\r\n?|\n", re.sub("[\t\u00a0]", " ", text))).str.strip_chars()
    is_header = lines.str.starts_with("#")
    header, body = "\n".join(lines.filter(is_header)), lines.filter(is_order := ~is_header & (lines != ""))
    table = Table(source, {}, np.flatnonzero(is_order) + 1, "line {}", options=options, layout="preflib")
    table.require_rows()
    for row in (~body.str.contains(_ORDER)).arg_true():
        raise table.make_error(row, f"{quote(body[row])} is not a PrefLib order. Write it as COUNT: 1,2,{{3,4}}.")
    counts = body.str.splitn(":", 2).struct[0].str.strip_chars().cast(int).to_list()
    for value in re.findall(r"(?m)^# NUMBER VOTERS:(.*)", header):
        if not re.fullmatch(_NUMBER, value.strip()):
            raise InputError(f"{source} has an invalid PrefLib header line: NUMBER VOTERS is {quote(value.strip())}.")
        if int(value) not in (0, sum(counts)):
            raise InputError(f"{source} declares {int(value):,} voters, but its lines count {sum(counts):,}.")
    (rows, ranks, numbers), names = _split_orders(body), _find_header_names(header, "ALTERNATIVE")
    ids = pl.Series(list(names), dtype=pl.Int64) if names else numbers.unique(maintain_order=True)
    indices = find_indices(numbers, ids)
    for entry in np.flatnonzero(indices < 0).tolist():
        raise table.make_error(rows[entry], f"alternative {numbers[entry]} has no ALTERNATIVE NAME line.")
    labels = _select_labels(ids.cast(pl.String), pl.Series(list(names.values()), dtype=pl.String), resolver)
    is_categorical = re.search(r"(?i)\.cat(?:\.gz)?$", source) or re.search("# DATA TYPE: *cat", header)
    categories = _find_header_names(header, "CATEGORY") if is_categorical and resolver.layout != "ranking" else {}
    votes = [get_codes(table).get(name.lower(), name) for _, name in sorted(categories.items())]
    meanings = [None if vote.isdecimal() else VOTE_WORDS.get(normalize_name(vote)) for vote in votes]
    table.notes.append("The count of each PrefLib line is read as its number of voters.")
    if YES not in meanings or None in meanings or ranks.max(initial=0) >= len(votes):
        return _read_ballots(table, resolver, counts, (rows, labels[indices], pl.Series(ranks)), not is_categorical)
    if len(votes) == 1:
        rows, indices, ranks = _add_unlisted_items(table, len(ids), (rows, indices, ranks), 1)
    return _read_ballots(table, resolver, counts, (rows, labels[indices], pl.Series([*votes, "no"])[ranks]), False)


def _find_header_names(header: str, kind: str) -> dict[int, str]:
    return {int(number): name for number, name in re.findall(rf"(?m)^# {kind} NAME ({_NUMBER}): *(.+)", header)}


def _split_orders(lines: pl.Series) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """Return the row, the rank and the number of each alternative in `lines` such as "5: 1,{2,3},{},4"."""
    # A token is a number, or is empty, with its braces. It starts a rank unless a brace is open before it.
    tokens = lines.str.replace_all("^[0-9 ]*:| ", "").str.split(",")
    rows, tokens = np.repeat(np.arange(len(lines)), sizes := tokens.list.len().to_numpy()), tokens.explode()
    depth_changes = tokens.str.starts_with("{").to_numpy().astype(int) - tokens.str.ends_with("}").to_numpy()
    ranks = np.cumsum(np.cumsum(depth_changes) == depth_changes)
    ranks -= ranks[np.cumsum(sizes) - sizes][rows]
    is_number = (numbers := tokens.str.strip_chars("{}").cast(int, strict=False)).is_not_null().to_numpy()
    return rows[is_number], ranks[is_number], numbers.drop_nulls()


def read_pabulib(source: str, text: str, options: Options, resolver: Resolver) -> Preferences:
    meta, projects, table = _parse_sections(source, text)
    table.options, table.layout, table.roles["voter_id"] = options, "pabulib", "annotator"
    settings = dict(zip(meta.get_objects("key"), meta.get_objects("value"), strict=True))
    if (vote_type := settings.get("vote_type")) not in _VOTE_TYPES:
        raise InputError(f"{source}: vote_type is {vote_type!r}. It must be one of: {', '.join(_VOTE_TYPES)}.")
    if settings.get("num_votes", str(len(table))) != str(len(table)):
        table.warnings.append(f"{source} declares {quote(settings['num_votes'])} votes, but has {len(table):,}.")
    ids, (rows, values) = projects.factorize("project_id").levels, _split_cells(table, "vote")
    labels = _select_labels(ids, projects.get_series(projects.find_column("name") or "project_id"), resolver)
    indices, ranks = find_indices(values, ids), np.arange(len(rows)) if vote_type == "ordinal" else -np.ones(len(rows))
    is_invalid = table.reject_values(np.bincount(rows, indices < 0, len(table)) > 0, "vote", ", not in PROJECTS.")
    if vote_type in ("cumulative", "scoring"):
        point_rows, points = _split_cells(table, table.require_column("points", ["points"]))
        scores = points.cast(pl.Float64, strict=False).to_numpy()
        score_counts = np.bincount(point_rows, np.where(np.isfinite(scores), 1, np.nan), len(table))
        differs = (score_counts != np.bincount(rows, minlength=len(table))) & ~is_invalid
        is_invalid |= table.reject_values(differs, "points", ", which is not one number per project of the vote.")
        ranks[~is_invalid[rows]] = -scores[~is_invalid[point_rows]]
    if vote_type != "ordinal":
        default_score = pl.Series([settings.get("default_score", "0")]).cast(pl.Float64, strict=False)[0] or 0
        rows, indices, ranks = _add_unlisted_items(table, len(ids), (rows, indices, ranks), -default_score)
    rows, indices, ranks = (column[~is_invalid[rows]] for column in (rows, indices, ranks))
    entries = rows, labels[indices], pl.Series(ranks < 0 if vote_type == "approval" else ranks)
    return _read_ballots(table, resolver, (1 - is_invalid).tolist(), entries, False)


def _read_ballots(table: Table, resolver: Resolver, counts: list[int], entries: tuple, has_ties: bool) -> Preferences:
    """`entries` are sorted rows, items, and answers: ranks if numeric, else votes. Each row has `counts` voters."""
    rows, items, answers = entries
    sizes = pair_counts = np.bincount(rows, minlength=len(table))
    if is_ranked := answers.dtype.is_numeric():
        tie_sizes = 1 if has_ties else np.bincount(first_rows := find_first_equal(rows, answers))[first_rows]
        pair_counts = np.bincount(rows, sizes[rows] - tie_sizes, len(table)).astype(int) // 2
    check_pair_count(table.source, sum(map(int.__mul__, counts, pair_counts.tolist(), strict=True)))
    table.count_exclusions("voters who compared nothing", sum(np.array(counts, object)[pair_counts == 0]))
    voter_rows = np.repeat(np.arange(len(table)), np.where(pair_counts > 0, counts, 0))
    voters = table.take(voter_rows, table.columns)
    indices = concatenate_ranges((np.cumsum(sizes) - sizes)[voter_rows], sizes[voter_rows])
    voters.require_rows()
    for role in "ignore", "group", "weight", "survey_weight":
        voters.claim_user_columns(role)
    if not voters.claim_column("annotator", ()) and not table.options.is_disabled("annotator"):
        voters.set_column("(voter)", pl.Series(np.arange(len(voters)) + 1), "annotator")
    long_table = expand_rows(voters, tasks := np.repeat(np.arange(len(voters)), sizes[voter_rows]))
    long_table.set_column("(item)", factorize(items).take(indices), "item")
    long_table.set_column(RANK if is_ranked else "(vote)", answers[indices], "rank" if is_ranked else "approved")
    long_table.drop_rows(long_table.reject_repeats(tasks, long_table.factorize("(item)")))
    if resolver.catalog is None:
        resolver = replace(resolver, catalog=Items(ids=items.unique(maintain_order=True), source=table.source))
    return read_survey(long_table, resolver, has_ties=has_ties) if is_ranked else read_votes(long_table, resolver)


def _add_unlisted_items(
    table: Table, item_count: int, entries: tuple[np.ndarray, ...], rank: float
) -> list[np.ndarray]:
    """Complete the rows, item indices and ranks of each ballot with the items that it does not list, at `rank`."""
    check_pair_count(table.source, len(table) * item_count)
    is_unlisted = np.ones((len(table), item_count), bool)
    is_unlisted[entries[:2]] = False
    columns = list(map(np.append, entries, (*np.nonzero(is_unlisted), np.full(is_unlisted.sum(), rank)), strict=True))
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]


def _select_labels(ids: pl.Series, names: pl.Series, resolver: Resolver) -> pl.Series:
    """Prefer names to ids, unless names are missing or not unique, or the items table has none of them."""
    names = clean_strings(names)
    is_known = resolver.catalog is None or names.is_in(resolver.get_catalog_ids().implode()).any()
    return names if is_known and len(names) == len(ids) == names.drop_nulls().n_unique() else ids


def _parse_sections(source: str, text: str) -> list[Table]:
    """Return the three sections of a Pabulib file, each of which is a semicolon-separated table."""
    sections: dict[str, dict[int, list[str]]] = {name: {} for name in _SECTIONS}
    reader, lines, tables = csv.reader(io.StringIO(text, newline=""), delimiter=";"), dict[int, list[str]](), []
    try:
        for cells in filter(any, ([cell.strip() for cell in row] for row in reader)):
            lines[reader.line_num] = cells
            if cells[0].upper() in sections and not any(cells[1:]):
                lines = sections[lines.pop(reader.line_num)[0].upper()]
    except csv.Error as error:
        raise InputError(f"{source}, line {reader.line_num}: {error}.") from error
    for name, lines in sections.items():
        header, *rows = list(lines.values()) or [[]]
        if not rows or not {*_SECTIONS[name]} <= {*header}:
            raise InputError(f"{source} requires a section {name} with the columns {', '.join(_SECTIONS[name])}.")
        records = [dict(zip(header, chain(row, repeat("")), strict=False)) for row in rows]
        tables.append(convert_records(records, source, np.array(list(lines)[1:]), "line {}"))
    return tables


def _split_cells(table: Table, name: str) -> tuple[np.ndarray, pl.Series]:
    """Return the row and the value of each element of a column of comma-separated lists."""
    table.roles[name] = name
    frame = table.get_series(name).str.extract_all(r"[^,\s]+").to_frame("value").with_row_index().explode("value")
    frame = frame.filter(pl.col("value").str.to_lowercase() != "none")
    return frame["index"].to_numpy().astype(int), frame["value"]
