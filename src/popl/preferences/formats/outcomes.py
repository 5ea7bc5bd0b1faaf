"""Parse the outcome of a two-item row from a word, the winner's name, a flag, a signed grade or two scores."""

import re

import numpy as np
import polars as pl

from popl.preferences.formats.answers import SKIP_WORDS, apply_codes
from popl.preferences.io.cells import normalize_name, normalize_values, split_words
from popl.preferences.io.numbers import is_flag_column, parse_numbers, require_flags
from popl.preferences.io.roles import format_options
from popl.preferences.io.table import Table

INVALID, LEFT, RIGHT, TIE, SKIPPED = range(5)
_TIE = r"tied?|drawn?|neither|no(?:preference|difference)|=|(?:tie|i(?:dis)?agreewith)?both(?:are)?(?:bad|good)?|"
_TIE += r"(?:(?:these|they|both)(?:are)?)?(?:about|very)?(?:the)?(?:same|similar|equal|equally(?:good|bad))"
_SCORE_LINE = re.compile(r"(\d{1,3})(?:/2)? ?[-:\u2013] ?(\d{1,3})(?:/2)?")
_FINAL_SIDE = r"[\s_-]([ab12]|left|right)$"


def parse_flag_outcomes(table: Table) -> np.ndarray:
    """Parse the columns `left_won` and `right_won`, of which one may be absent."""
    left_name, right_name = table.claim_column("left_won"), table.claim_column("right_won")
    if left_name and right_name:
        indices = require_flags(table, left_name) + 2 * require_flags(table, right_name)
        return np.array([SKIPPED, LEFT, RIGHT, TIE])[indices]
    name = left_name or table.require_column("right_won")
    is_blank, margins = table.factorize(name).is_blank, parse_numbers(table, name)
    if is_flag_column(table, name) or np.isnan(margins[~is_blank]).any():
        margins = require_flags(table, name) - 0.5
    elif (margins < 0).any():
        table.notes.append(f"Only the sign of {name} counts, and 0 is a tie.")
    elif (margins > 1).any():
        advice = f"Use {format_options(winner=name)} and code each grade, as in --column code=1:left."
        message = f"{name} goes up to {np.nanmax(margins):g} and is never negative, so its midpoint is unknown."
        raise table.make_error(np.nanargmax(margins), f"{message} {advice}")
    else:
        margins = margins - 0.5
    return np.where(is_blank, SKIPPED, _classify_margins(margins if left_name else -margins))


def parse_score_outcomes(table: Table, names: tuple[str, str]) -> np.ndarray:
    table.notes.append(f"The higher of {names[0]} and {names[1]} wins, and equal scores are a tie.")
    scores = [parse_numbers(table, name) for name in names]
    is_missing = table.factorize(names[0]).is_missing | table.factorize(names[1]).is_missing
    is_valid = np.isfinite(scores).all(axis=0)
    outcomes = _classify_margins(np.subtract(*np.where(is_valid, scores, 0) / 2))
    message = f"{names[0]} and {names[1]} must be numbers."
    is_invalid = table.reject_answers(~is_valid & ~is_missing, "rows with an invalid score", message)
    return np.select([is_invalid, is_missing], [INVALID, SKIPPED], outcomes)


def parse_winners(table: Table, name: str, sides: tuple[str, str], layout: str | None) -> tuple[np.ndarray, bool]:
    """Return each row's outcome, and whether the column contains the winning items instead of their sides."""
    if table.is_nested(name):  # as in Label Studio's JSON-MIN export
        strings = [None if cell is None else str(cell) for cell in table.get_objects(name)]
        table.set_column(name, pl.Series(strings, dtype=pl.String))
    apply_codes(table, name)
    by_side, by_item = interpret_winners(table, name, sides)
    side_count, item_count = np.count_nonzero(by_side), np.count_nonzero(by_item)
    is_ambiguous = (by_side != by_item) & np.isin(by_side, (LEFT, RIGHT)) & (by_item != INVALID)
    if side_count == item_count and layout not in ("sheet", "crowd-kit"):
        advice = "Add --layout crowd-kit if it names the item, or --layout sheet if it names the side."
        table.check_values(is_ambiguous, name, f", which may be an item or a side. {advice}")
    has_items = item_count > side_count or (item_count == side_count and layout != "sheet")
    outcomes, advice = by_item if has_items else by_side, ", which does not identify the winner."
    if (outcomes == INVALID).any():
        value = table.factorize(name).to_series()[int(outcomes.argmin())]
        if re.fullmatch(r"(?i)-?[0-9.,]+|true|false|yes|no", value):
            advice += f" If a high value favours {sides[0]}, add {format_options(left_won=name)}"
            advice += f"; if it favours {sides[1]}, add {format_options(right_won=name)}."
        advice += f" Define values as left, right, tie or skip, as in {format_options(code=f'{value}:tie')}."
        table.reject_values(outcomes == INVALID, name, advice)
    return outcomes, bool(has_items)


def interpret_winners(table: Table, name: str, sides: tuple[str, str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the outcomes if the column's values are sides, and the outcomes if they are items."""
    column = table.factorize(name)
    values = column.normalized_levels
    words = list(map(_extract_word, values))
    defaults = [TIE if re.fullmatch(_TIE, word) else SKIPPED * (word in {*SKIP_WORDS, "none"}) for word in words]
    undecided = column.broadcast(defaults, SKIPPED)
    meanings = _build_side_words(sides, {*words, *(word[-1] for word in words)})
    by_side = column.broadcast([meanings.get(word, INVALID) for word in words], INVALID)
    by_item = np.full(len(table), INVALID)
    for normalize in () if any(map(table.is_nested, sides)) else (pl.Series.clone, normalize_values):
        winners = column.to_series(normalize(column.levels))
        for side, items in zip((LEFT, RIGHT), map(table.factorize, sides), strict=True):
            is_match = (items.to_series(normalize(items.levels)) == winners).fill_null(False).to_numpy()
            by_item[is_match & (by_item == INVALID)] = side
        if by_item.all() or (by_side | undecided).all():
            break
    if not by_item.any():  # then a value that ends in a side, such as Answer A, cannot be an item
        by_ending = column.broadcast([meanings.get(word, INVALID) for word in values.str.extract(_FINAL_SIDE)], INVALID)
        by_side = np.where(by_side | undecided, by_side, by_ending)
    return np.where(by_side, by_side, undecided), np.where(by_item, by_item, undecided)


def _classify_margins(margins: np.ndarray) -> np.ndarray:
    return np.select([margins > 0, margins < 0], [LEFT, RIGHT], TIE)


def _extract_word(value: str) -> str:
    if selection := re.search(r"""selected["']: ["'](\w+)""", value):
        return selection[1]
    if score := _SCORE_LINE.fullmatch(value):
        return "tie" if int(score[1]) == int(score[2]) else "left" if int(score[1]) > int(score[2]) else "right"
    if re.fullmatch(r"-?[0-9.,]+", value):
        return value
    suffix = r"(?<=.)(?:is)?(?:much|slightly|somewhat|significantly)?(?:better|wins?|won|preferred)$"
    return re.sub(suffix, "", normalize_name(value))


def _build_side_words(sides: tuple[str, str], words: set[str]) -> dict[str, int]:
    left, right = map(normalize_name, sides)
    pairs = [("left", "right"), ("l", "r"), ("a", "b"), ("first", "second"), (left, right)]
    pairs += [(left.removesuffix("id"), right.removesuffix("id"))]
    pairs += [(f"{stem}a", f"{stem}b") for stem in ("model", "response", "option")]
    if left.endswith("0"):
        pairs.append(("0", "1"))
    elif "2" in words or (left.endswith("1") and "0" not in words):  # 1 and 0 alone could mean either side
        pairs.append(("1", "2"))
    pairs += [("white", "black")] * ("white" in split_words(sides[0]))
    pairs += [("home", "away"), ("h", "a")] * (is_match := "home" in split_words(sides[0]))
    meanings = {word: side for pair in pairs for word, side in zip(pair, (LEFT, RIGHT), strict=True)}
    return meanings | ({"d": TIE} if is_match else {})
