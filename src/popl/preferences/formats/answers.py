"""Interpret the values of an answer column: the user's codes, votes, picks and ranks."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from popl.preferences.io.cells import (
    MISSING_PATTERN,
    find_deviations,
    find_duplicates,
    normalize_name,
    normalize_values,
)
from popl.preferences.io.numbers import parse_flags, parse_numbers
from popl.preferences.io.table import MAX_INVALID_FRACTION, Table

BEST, OTHER, WORST, DECLINED, _INVALID = range(5)  # DECLINED marks a row of a task whose answer is "none of these"
NO, YES, PASS = range(3)
SKIP_WORDS = {"skip", "skipped", "na", "cantdecide", "dontknow", "idontknow", "unsure", "notsure", "imnotsure"}
_VOTES = {
    YES: "1 yes y true t agree agreed approve approved accept accepted up thumbsup like liked good \U0001f44d",
    NO: "0 -1 no n false f disagree disagreed disapprove disapproved notapproved reject rejected down thumbsdown "
    "dislike disliked bad \U0001f44e",
    PASS: f"pass passed neutral abstain {' '.join(SKIP_WORDS)}",
}
VOTE_WORDS = {word: vote for vote, words in _VOTES.items() for word in words.split()}
ORDINALS = "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"
_PICK_WORDS = {"best": BEST, "most": BEST, "worst": WORST, "least": WORST} | dict.fromkeys(SKIP_WORDS, OTHER)
_RANK_WORDS = {word: float(rank) for rank, word in enumerate(("best", *ORDINALS))}
_UNRANKED = rf"{MISSING_PATTERN}|^(?:unranked|not ranked|nr|none|skip(?:ped)?)$"
_MISSING_CODES = 9, 98, 99, 998, 999, 9999
_NONE = r"^(?:none(?:ofth\w+)?|neither(?:of\w+)?|no(?:choice|purchase|buy|ne?option)|optout|outside(?:option|good))$"


def get_codes(table: Table) -> dict[str, str]:
    """Return the meanings that the user gave with `code=`, by normalized value."""
    entries = [code.rpartition(":") for code in table.options.consume_values("code")]
    return {normalize_values(pl.Series([value.strip()]))[0]: meaning.strip() for value, _, meaning in entries}


def apply_codes(table: Table, name: str) -> dict[str, str]:
    """Replace the coded values of a column with their meanings, and return the codes."""
    if codes := get_codes(table):
        column = table.factorize(name)
        meanings = column.normalized_levels.replace_strict(codes, default=None, return_dtype=pl.String)
        table.set_column(name, column.to_series(meanings.fill_null(column.levels)))
    return codes


def is_none_option(values: Iterable[str]) -> np.ndarray:
    return np.array([bool(re.match(_NONE, normalize_name(value.partition(":")[0]))) for value in values], bool)


def read_picks(table: Table, name: str, tasks: np.ndarray, labels: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's pick, and the mask of the rows of invalid tasks. The columns `labels` name alternatives."""
    picks, is_invalid = _parse_picks(table, name, tasks, labels)
    if worst_name := table.claim_column("worst"):
        worst_picks, has_invalid_worst = _parse_picks(table, worst_name, tasks, labels)
        is_worst, is_invalid = np.isin(worst_picks, (BEST, WORST)), is_invalid | has_invalid_worst
        message = "the same alternative is both the best and the worst."
        is_contradictory = is_worst & (picks == BEST) & ~is_invalid
        is_invalid |= table.reject_answers(is_contradictory, "contradictory answers", message, tasks)
        picks = np.where(is_worst, WORST, picks)
    for pick, label in (BEST, "chosen"), (WORST, "the worst"):
        is_repeat = (picks == pick) & ~is_invalid
        is_repeat[is_repeat] = find_duplicates(tasks[is_repeat])
        message = f"a second row is {label} in one question. If these are different questions or people, add --column "
        message += "task=NAME and --column annotator=NAME. If each row is a whole question, add --layout wide."
        is_invalid |= table.reject_answers(is_repeat, f"questions in which several rows are {label}", message, tasks)
    return picks, is_invalid


def _parse_picks(table: Table, name: str, tasks: np.ndarray, labels: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if not name.startswith("("):
        apply_codes(table, name)
    column = table.factorize(name)
    is_declined = column.broadcast(is_none_option(column.levels), False)
    if labels and len(table) > tasks.max() + 1 and not find_deviations(column.codes, tasks).any():
        # Every row of a task may contain the label of the chosen alternative.
        is_chosen = (table.normalize_column(name) == table.normalize_column(labels[0])).fill_null(False).to_numpy()
        if is_chosen.any():
            return np.select([is_chosen, is_declined], [BEST, DECLINED], OTHER), np.zeros(len(table), bool)
    flags, is_worst = parse_flags(table, name), parse_numbers(table, name) == -1
    table.notes += [f"A {name} of -1 marks the worst alternative."] * bool(is_worst.any())
    words = (normalize_name(word.partition(" ")[0]) for word in column.levels)
    by_word = column.broadcast([_PICK_WORDS.get(word, _INVALID) for word in words], OTHER)
    picks = np.select([is_worst, is_declined, flags >= 0], [WORST, DECLINED, OTHER - flags], by_word)
    advice = ". Write 1 for the chosen row and 0 for the others, or define values as in --column code=1:best --column "
    advice += "code=2:worst. For ranks, add --column rank=NAME. If each row is a whole question, add --layout wide."
    return picks, table.reject_values(picks == _INVALID, name, advice, tasks)


def parse_ranks(table: Table, name: str) -> np.ndarray:
    """Parse numbers and ordinals. Returns NaN for a missing value, and infinity for an invalid one."""
    column = table.factorize(name)
    words = column.normalized_levels
    digits = words.str.replace(r"^(?:rank |#)?(\d+)(?:(?:st|nd|rd|th)\b.*)?$", "$1").str.replace(r",(\d\d?)$", ".$1")
    by_word = words.str.extract(r"^(\w+)").replace_strict(_RANK_WORDS, default=None, return_dtype=pl.Float64)
    ranks = digits.cast(pl.Float64, strict=False).fill_null(by_word).to_numpy()
    is_missing = words.str.contains(_UNRANKED).to_numpy()
    return column.broadcast(np.where(np.isfinite(ranks), ranks, np.where(is_missing, np.nan, np.inf)), np.nan)


def read_ranks(table: Table, name: str, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's rank, or NaN if it is unranked, and the mask of the rows of invalid tasks."""
    codes, ranks = apply_codes(table, name), parse_ranks(table, name)
    is_invalid = table.reject_values(np.isinf(ranks), name, ". If it is unranked, add --column code=VALUE:skip.", tasks)
    valid_ranks = ranks[np.isfinite(ranks) & (ranks >= 0) & ~np.isin(ranks, _MISSING_CODES)]
    if len(valid_ranks) and np.isin(-ranks[ranks < 0], (1, *_MISSING_CODES)).all():
        max_rank = max(2 * valid_ranks.max(), np.bincount(tasks).max())
        ranks[(ranks < 0) | (np.isin(ranks, _MISSING_CODES) & (ranks > max_rank))] = np.nan
    if "0" in codes or 0 not in ranks or 1 not in ranks:
        return ranks, is_invalid
    # Ranks that count from 0 have a 0 in every task. A tie at 0 is then no more frequent than other ties, or it is
    # followed by 2, as in competition ranking.
    zero_counts, is_ranked = np.bincount(tasks, ranks == 0), np.bincount(tasks, ranks > 0) > 0
    if not (is_ranked := is_ranked & (np.bincount(tasks) > 1)).any():
        return ranks, is_invalid
    zero_tie_rate = ((zero_counts > 1) & (np.bincount(tasks, ranks == 1) > 0))[is_ranked].mean()
    tie_rate = (np.bincount(tasks, find_duplicates(tasks, ranks) & (ranks > 0)) > 0)[is_ranked].mean()
    if (zero_counts[is_ranked] == 0).mean() > MAX_INVALID_FRACTION or (zero_tie_rate >= 0.5 and not tie_rate):
        ranks[ranks == 0] = np.nan
    elif zero_tie_rate > 2 * tie_rate:
        advice = "Add --column code=0:unranked if 0 means unranked, or --column code=0:best if ranks count from 0."
        raise table.make_error((tasks == zero_counts.argmax()).argmax(), f"several items have a {name} of 0. {advice}")
    return ranks, is_invalid
