"""Wide surveys: one row per question, with a set of columns for each alternative, as in price_1, price_2, choice."""

import re

import numpy as np
import polars as pl

from popl.preferences._preferences import Preferences
from popl.preferences.formats.alternatives import find_label_columns
from popl.preferences.formats.answers import SKIP_WORDS, apply_codes, get_codes, is_none_option
from popl.preferences.formats.reshape import list_person_columns, stack_columns
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.survey import read_survey
from popl.preferences.io.cells import format_list, normalize_name, to_strings
from popl.preferences.io.numbers import is_flag_column, parse_numbers
from popl.preferences.io.roles import ROLE_NAMES, format_options
from popl.preferences.io.table import Table
from popl.support import InputError

Alternatives = dict[str, dict[str, str]]  # column names, by alternative and attribute
UNANSWERED, DECLINED, INVALID = -1, -2, -3  # sentinel positions
_CHOICE_NAMES = *ROLE_NAMES["choice"], "chosenalt", "chosenalternative", "answer"
_PREFIX = r"(?:alternative|alt|option|opt|concept|profile)"
_NAME_PATTERNS = [
    re.compile(rf"(?P<attribute>.+?)[\s_.:-]+(?i:{_PREFIX}[\s_.-]?)?(?P<alternative>[^\W_]+)"),
    re.compile(r"(?P<attribute>.*[^\W\d_])(?P<alternative>\d+|(?<=[a-z])[A-Z])"),
    re.compile(rf"(?i:{_PREFIX}[\s_.-]?)?(?P<alternative>[^\W_]+)[\s_.:-]+(?P<attribute>.+)"),
]


def count_alternatives(table: Table, name: str | None = None, max_count: int = 100) -> int:
    """Return the number of alternatives if the values of the choice column `name` show a wide layout, else 0."""
    if not (name := name or _find_choice_column(table)) or table.is_nested(name):
        return 0
    if table.options.values.get("code"):
        meanings = (code.rpartition(":")[2] for code in table.options.values["code"])
        return len(_find_alternatives(table, list(map(_normalize_label, meanings))))
    if item_names := _find_item_columns(table, name):
        return len(item_names)
    if len(table.factorize(name).levels) > max_count or is_flag_column(table, name):
        return 0
    labels = _list_labels(table, name)
    chosen_labels = set(labels) & set(alternatives := _find_alternatives(table, labels))
    if chosen_labels <= {"0", "1"} and not is_none_option(table.factorize(name).levels).any():
        return 0
    is_offered = (label in chosen_labels or _classify_label(label) != "word" for label in alternatives)
    return sum(is_offered) if chosen_labels else 0


def has_coded_choice(table: Table) -> bool:
    """Return whether the choice has numbers above 1, and some attribute has a column for several alternatives."""
    if not (name := _find_choice_column(table)) or not (parse_numbers(table, name) > 1).any():
        return False
    matches = (filter(None, map(pattern.fullmatch, table.list_unused_columns())) for pattern in _NAME_PATTERNS)
    return any(len(set(stems)) < len(stems) for stems in ([match["attribute"] for match in group] for group in matches))


def suggest_options(table: Table) -> str | None:
    sample = table.take_sample()
    for name in reversed(sample.columns):  # ids, which can resemble positions, usually come first
        sample.roles, labels = {name: "choice"}, _list_labels(sample, name)
        if len(labels) > 1 and (_find_item_columns(sample, name) or {*labels} <= {*_find_alternatives(sample, labels)}):
            return f"if {name} identifies the chosen alternative of each row, add {format_options(choice=name)}"
    return None


def read_wide(table: Table, resolver: Resolver) -> Preferences:
    choice_names = [normalize_name(_find_choice_column(table) or ""), *_CHOICE_NAMES]
    best_name = table.claim_column("best") if not table.find_candidates("choice", _CHOICE_NAMES) else None
    best_name = best_name or table.require_column("choice", choice_names)
    names = [best_name, *filter(None, [table.claim_column("worst")])]
    if item_names := _find_item_columns(table, best_name):
        picks, is_invalid = [_match_items(table, name, item_names) for name in names], np.zeros(len(table), bool)
        for name, positions in zip(names, picks, strict=True):
            advice = f", which is in none of {format_list(item_names)}."
            is_invalid |= table.reject_values((positions == INVALID) & ~is_invalid, name, advice)
        alternatives = {str(index): {"item": name} for index, name in enumerate(item_names, 1)}
        return read_choices(table, resolver, alternatives, *picks)
    for name in names:
        apply_codes(table, name)
    labels = [label for name in names for label in _list_labels(table, name)]
    if not (alternatives := _find_alternatives(table, labels)):
        raise InputError(
            f"{table.source}: the values of {best_name} ({format_list(labels, 5)}) must name "
            "alternatives that have columns, as 1 and 2 do in price_1 and price_2. If they are codes, define each, as "
            f"in --column code=1:train --column code=2:car. The columns are {format_list(table.columns)}."
        )
    picks = [parse_positions(table, name, list(alternatives)) for name in names]
    return read_choices(table, resolver, alternatives, *picks)


def parse_positions(table: Table, name: str, labels: list[str]) -> np.ndarray:
    """Return each row's index into `labels`, or UNANSWERED, DECLINED or INVALID.

    If the user gave codes, any value without a meaning is UNANSWERED.
    """
    column = table.factorize(name)
    meanings = dict.fromkeys(SKIP_WORDS, UNANSWERED) | {label: index for index, label in enumerate(labels)}
    defaults = np.where(is_none_option(column.levels), DECLINED, INVALID)
    level_positions = np.array(list(map(meanings.get, _list_labels(table, name), defaults, strict=True)), int)
    positions = column.broadcast(level_positions, UNANSWERED)
    if len(values := column.levels.filter(level_positions == INVALID)):
        if get_codes(table):
            table.warnings.append(f"Values of {name} that have no code, read as no answer: {format_list(values)}.")
            return np.where(positions == INVALID, UNANSWERED, positions)
        advice = f", and the alternatives with columns are {format_list(labels)}. If it means none of these, add "
        advice += f"{format_options(code=f'{values[0]}:none')}; if no answer, use :skip."
        table.reject_values(positions == INVALID, name, advice)
    return positions


def read_choices(table: Table, resolver: Resolver, alternatives: Alternatives, *picks: np.ndarray) -> Preferences:
    """Reshape to the long layout and read that. `picks` are each row's best position and, optionally, its worst."""
    table.count_exclusions("questions with nothing chosen", (picks[0] == UNANSWERED).sum())
    is_kept = table.drop_rows((picks[0] == UNANSWERED) | np.any(np.equal(picks, INVALID), axis=0))
    table.roles |= {name: "alternatives" for columns in alternatives.values() for name in columns.values()}
    table.notes.append(f"Each row offers the alternatives {format_list(alternatives)}.")
    stems = dict.fromkeys(stem for columns in alternatives.values() for stem in columns)
    families = {stem: [columns.get(stem) for columns in alternatives.values()] for stem in stems}
    if len(families) == 1 and re.fullmatch(_PREFIX, normalize_name(stem := next(iter(families)))):
        families = {"item": families[stem]}  # as in option1, option2, option3
    long_table, positions = stack_columns(table, families, extra_names=list_person_columns(table))
    for stem, names in families.items():
        if missing_labels := [label for label, name in zip(alternatives, names, strict=True) if not name]:
            default = str(int(normalize_name(stem) in ROLE_NAMES["available"]))
            table.notes.append(f"There is no {stem} for {format_list(missing_labels)}, so it is {default} there.")
            is_missing = pl.Series([name is None for name in names]).gather(positions)
            long_table.set_column(stem, to_strings(long_table.get_series(stem)).set(is_missing, default))
    long_table.set_column("alt", pl.Series(list(alternatives)).gather(positions))
    for role, pick_positions in zip(("choice", "worst"), picks, strict=False):
        is_picked = positions == pick_positions[is_kept].repeat(len(alternatives))
        long_table.set_column(f"({role})", pl.Series(is_picked), role)
    long_table.claim_user_columns("ignore")
    if name := long_table.find_column("item"):  # some questions offer fewer items
        long_table.drop_rows(long_table.factorize(name).is_blank & ~long_table.get_series("(choice)").to_numpy())
    if any(_classify_label(label) == "word" for label in alternatives) and resolver.catalog is None:
        table.notes.append("The alternatives' names are the category alt, which items to be scored must have.")
    long_table.layout = "wide"
    return read_survey(long_table, resolver, has_none=DECLINED in picks[0])


def _find_choice_column(table: Table) -> str | None:
    """A table with a column of alternative labels is long. `winner` is a choice only among more than two."""
    names = table.find_candidates("choice", _CHOICE_NAMES) or table.find_candidates("best")
    winner_names = [] if names else table.find_candidates("winner")
    names = names or [name for name in winner_names if count_alternatives(table, name) > 2]
    return None if find_label_columns(table) or len(names) != 1 or table.is_nested(names[0]) else names[0]


def _find_item_columns(table: Table, name: str) -> list[str]:
    """Return columns such as item1, item2 and item3, if the column `name` contains their items and not positions."""
    pattern = re.compile(rf"(?:item|{_PREFIX})\d+")
    names = [
        other for other in table.list_unused_columns(include_nested=False) if pattern.fullmatch(normalize_name(other))
    ]
    if len(names) < 2 or table.options.values.get("code") or not len(table):
        return []
    has_positions = set(_list_labels(table, name)) <= {str(position) for position in range(1, len(names) + 1)}
    max_mismatch_rate = 0.25 if any(map(str.isdecimal, _list_labels(table, name))) else 0.75  # numbers match by chance
    has_items = (_match_items(table, name, names) == INVALID).mean() <= max_mismatch_rate
    return names if has_items and (not has_positions or normalize_name(name).endswith("item")) else []


def _match_items(table: Table, name: str, item_names: list[str]) -> np.ndarray:
    column, values = table.factorize(name), table.normalize_column(name)
    positions = column.broadcast(np.where(is_none_option(column.levels), DECLINED, INVALID), UNANSWERED)
    for position, item_name in enumerate(item_names):
        positions[(table.normalize_column(item_name) == values).fill_null(False).to_numpy()] = position
    return positions


def _list_labels(table: Table, name: str) -> list[str]:
    return list(map(_normalize_label, table.factorize(name).normalized_levels))


def _normalize_label(value: str) -> str:
    prefix = rf"^(?:{_PREFIX}|choice|item|response|answer|model)(?=\d+$|[a-z]$)"
    return re.sub(prefix, "", value if value == "-1" else normalize_name(value))


def _classify_label(label: str) -> str:
    return "number" if label.isdecimal() else "letter" if len(label) == 1 else "word"


def _find_alternatives(table: Table, labels: list[str]) -> Alternatives:
    """Group the columns with the name pattern that accounts for most of them."""
    names = table.list_unused_columns(include_nested=False)
    candidates = [_group_columns(names, pattern, set(labels)) for pattern in _NAME_PATTERNS]
    return max(candidates, key=lambda alternatives: sum(map(len, alternatives.values())))


def _group_columns(names: list[str], pattern: re.Pattern[str], labels: set[str]) -> Alternatives:
    groups: Alternatives = {}
    stems: dict[str, str] = {}
    for match in filter(None, map(pattern.fullmatch, names)):
        stem = stems.setdefault(normalize_name(match["attribute"]), match["attribute"])
        groups.setdefault(normalize_name(match["alternative"]), {})[stem] = match.string
    selected_labels = labels & groups.keys()
    common_stems = set.intersection(*(set(groups[label]) for label in selected_labels)) if selected_labels else set()
    # An alternative that was never chosen has the common attributes, and the same class of label.
    classes = set(map(_classify_label, selected_labels))
    similar_labels = (label for label in groups if _classify_label(label) in classes)
    selected_labels |= {label for label in similar_labels if set() < common_stems <= {*groups[label]}}
    alternatives = {label: columns for label, columns in groups.items() if label in selected_labels}
    return alternatives if len(alternatives) > 1 else {}
