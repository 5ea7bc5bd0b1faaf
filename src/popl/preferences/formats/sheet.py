"""Two items in display order and an outcome: left/right/winner sheets, match results, crowd-kit, Arena and Remesh."""

import re
from itertools import chain, combinations

import numpy as np

from popl.preferences._annotators import claim_annotator
from popl.preferences._preferences import Positions, Preferences
from popl.preferences.formats import outcomes, rankings
from popl.preferences.formats.outcomes import INVALID, LEFT, RIGHT, SKIPPED, TIE
from popl.preferences.formats.pairs import prepare_item_columns
from popl.preferences.formats.resolver import ITEM_STEMS, NAME_STEMS, SESSION_NAMES, TEXT_STEMS, Resolver
from popl.preferences.io.cells import UNKNOWN, format_list, normalize_name, split_words
from popl.preferences.io.numbers import require_flags
from popl.preferences.io.roles import format_options
from popl.preferences.io.table import Table
from popl.support import InputError

Sides = tuple[str, str]
_SUFFIXES = ("left", "right"), ("a", "b"), ("0", "1"), ("1", "2")
_STEM_GROUPS = ("conversation",), TEXT_STEMS, ("", *ITEM_STEMS), NAME_STEMS  # by priority
_SCORE = r"score|goals|points|pts|runs"
_WINNER_WORDS = {"winner", "winning", "better", "best", "preferred", "preference", "chosen", "selected", "choice"}


def matches_layout(table: Table) -> bool:
    return bool(_find_standard_sides(table)) and _has_outcome_column(table)


def resembles_layout(table: Table) -> bool:
    if len(candidates := _find_sides(table)) != 1 or _has_outcome_column(table):
        return bool(candidates) and _has_outcome_column(table)
    return any(_infer_outcome_columns(table, candidates[0])) and not rankings.resembles_layout(table)


def suggest_options(table: Table) -> str | None:
    if len(candidates := _find_sides(table)) == 1:
        for name in reversed(_find_winners_by_content(table, candidates[0])):
            return f"if {name} identifies the winner, add {format_options(winner=name)}"
        pairs = [pair for pair in _find_column_pairs(table) if pair != candidates[0]]
        left_score, right_score = (_find_scores(table) or pairs or [("NAME", "NAME")])[0]
        scores = format_options(left_score=left_score, right_score=right_score)
        return f"if the higher of two scores wins, add {scores}. For a column of winners, add --column winner=NAME"
    sample = table.take_sample(max_columns=20)
    for winner in sample.find_candidates("winner")[: not candidates]:
        for sides in combinations([name for name in sample.columns if name != winner], 2):
            if _is_winner_column(outcomes.interpret_winners(sample, winner, sides)[1]):
                return f"if {' and '.join(sides)} are the items, add {format_options(left=sides[0], right=sides[1])}"
    return None


def read_sheet(table: Table, resolver: Resolver) -> Preferences:
    if len(candidates := _find_sides(table)) != 1:
        left, right = candidates[0] if candidates else ("NAME", "NAME")
        advice = f"If two columns identify the items, select them, as in {format_options(left=left, right=right)}"
        for name in table.find_candidates("winner")[: bool(candidates)]:
            advice += f"; if the columns are the items' attributes, add {format_options(choice=name)}"
        raise InputError(f"{table.source}: the item columns are ambiguous among {format_list(table.columns)}. {advice}")
    left, right = sides = candidates[0]
    table.claim_candidate("left", [left])
    table.claim_candidate("right", [right])
    results, has_winning_items = _read_outcomes(table, sides, resolver.layout)
    if tie_name := table.claim_column("tie"):
        results[require_flags(table, tie_name) & (results != INVALID)] = TIE
    table.count_exclusions("rows with no answer", (results == SKIPPED).sum())
    results = results[table.drop_rows(np.isin(results, (SKIPPED, INVALID)))]
    is_arena = normalize_name(left) == "conversationa" or table.find_column("model_a")
    stem = re.sub(r"^left|(?:left|[a01])$", "", normalize_name(left))
    claim_annotator(table, SESSION_NAMES)
    are_texts = True if stem.endswith(("conversation", *TEXT_STEMS)) else False if stem in NAME_STEMS else None
    results = results[prepare_item_columns(table, resolver, list(sides), are_texts)]
    items, (first, second) = resolver.resolve_items(table, list(sides), are_texts=are_texts)
    is_right, is_tie = results == RIGHT, results == TIE
    chosen, rejected = np.where(is_right, [second, first], [first, second])
    chosen_sides, rejected_sides = np.where(is_tie, UNKNOWN, [is_right, ~is_right])
    positions = Positions(chosen_sides, rejected_sides, np.bincount(results, minlength=TIE)[LEFT:TIE])
    is_crowd_kit = has_winning_items and table.find_column("label")
    table.layout = table.layout or ("arena" if is_arena else "crowd-kit" if is_crowd_kit else "sheet")
    task = table.claim_column("task", ())  # pairs are separate answers unless the user names a task column
    return Preferences.from_table(table, items, chosen, rejected, tie=is_tie, task=task, positions=positions)


def _has_outcome_column(table: Table) -> bool:
    return any(map(table.find_candidates, ("winner", "left_won", "right_won")))


def _read_outcomes(table: Table, sides: Sides, layout: str | None) -> tuple[np.ndarray, bool]:
    if table.get_user_columns("left_score") or table.get_user_columns("right_score"):
        score_names = table.require_column("left_score"), table.require_column("right_score")
        return outcomes.parse_score_outcomes(table, score_names), False
    if not table.get_user_columns("winner") and any(map(table.find_candidates, ("left_won", "right_won"))):
        return outcomes.parse_flag_outcomes(table), False
    names, scores = ([], []) if table.find_candidates("winner") else _infer_outcome_columns(table, sides)
    if scores:
        table.roles |= dict(zip(scores[0], ("left_score", "right_score"), strict=True))
        return outcomes.parse_score_outcomes(table, scores[0]), False
    name = table.claim_candidate("winner", names) or table.require_column("winner")
    return outcomes.parse_winners(table, name, sides, layout)


def _infer_outcome_columns(table: Table, sides: Sides) -> tuple[list[str], list[Sides]]:
    """Return the columns named like a winner or, unless some column names sides in words, the pair of scores."""
    winners, scores = _find_winners_by_content(table, sides), _find_scores(table)
    other_names = (name for name in table.take_sample().columns if name not in sides)
    winner_names = [name for name in other_names if _WINNER_WORDS & {*split_words(name)}]
    if names := [name for name in winners if name in winner_names or normalize_name(name) == "score"]:
        return names, []
    has_side_words = any(table.normalize_column(name).is_in(["a", "left"]).any() for name in winners)
    return ([], scores) if len(scores) == 1 and not has_side_words else (winner_names * (len(winner_names) == 1), [])


def _is_winner_column(results: np.ndarray) -> bool:
    return (results == INVALID).mean() <= 0.25 and LEFT in results and RIGHT in results


def _find_winners_by_content(table: Table, sides: Sides) -> list[str]:
    excluded = {*chain(sides, *_find_column_pairs(table), *map(table.find_candidates, ("annotator", "task")))}
    names = [name for name in table.take_sample().columns if name not in excluded]
    sample = table.take_head([*sides, *names])
    return [name for name in names if any(map(_is_winner_column, outcomes.interpret_winners(sample, name, sides)))]


def _find_scores(table: Table) -> list[Sides]:
    return [pair for pair in _find_column_pairs(table) if re.search(_SCORE, normalize_name(pair[0]))]


def _find_standard_sides(table: Table) -> list[Sides]:
    if table.get_user_columns("left") or table.get_user_columns("right"):
        return [(left, right) for left in table.find_candidates("left") for right in table.find_candidates("right")]
    names = {normalize_name(name): name for name in table.list_unused_columns()}
    for stems in _STEM_GROUPS:
        keys = [(stem + left, stem + right) for stem in stems for left, right in _SUFFIXES if stem or left.isalpha()]
        keys += [("left" + stem, "right" + stem) if stem else ("first", "second") for stem in stems]
        if pairs := [(names[left], names[right]) for left, right in keys if left in names and right in names]:
            return pairs
    return []


def _find_column_pairs(table: Table) -> list[Sides]:
    """Return all pairs of unclaimed columns whose names differ only in a side."""
    names, pairs = {normalize_name(name): name for name in table.list_unused_columns()}, []
    for left, right in (*_SUFFIXES, ("home", "away"), ("home", "visitor"), ("white", "black")):
        pattern = re.compile(rf"^{left}(?<=...)|{left}(?=(?:id|text|name|{_SCORE})?$)")
        partners = {key: pattern.sub(right, key, count=1) for key in names}
        pairs += [(names[key], names[other]) for key, other in partners.items() if other != key and other in names]
    return pairs


def _find_sides(table: Table) -> list[Sides]:
    """Return the candidates for the two item columns."""
    if (pairs := _find_standard_sides(table)) or table.get_user_columns("left") or table.get_user_columns("right"):
        return pairs
    scores = _find_scores(table)
    pairs = [pair for pair in _find_column_pairs(table) if pair not in scores]
    return [pair for pair in pairs if re.search(r"(?:id|team|player|name)$", normalize_name(pair[0]))] or pairs
