"""The long layout: one row per offered alternative, with its pick or rank. Most other layouts are reshaped to it."""

import re
from itertools import chain
from typing import NamedTuple

import numpy as np

from popl.preferences._annotators import claim_survey_weight, read_annotators
from popl.preferences._items import Items
from popl.preferences._preferences import OUTSIDE, Positions, Preferences
from popl.preferences.formats import alternatives
from popl.preferences.formats.answers import BEST, DECLINED, OTHER, parse_ranks, read_picks, read_ranks
from popl.preferences.formats.reshape import PERSON_NAMES, RANK, TASK, Pairs, expand_rankings
from popl.preferences.formats.resolver import Resolver
from popl.preferences.io.cells import (
    UNKNOWN,
    factorize,
    find_deviations,
    find_duplicates,
    find_first_equal,
    normalize_name,
    renumber_codes,
)
from popl.preferences.io.numbers import is_flag_column, parse_flags, require_flags, require_numbers
from popl.preferences.io.roles import ROLE_NAMES, format_options
from popl.preferences.io.table import MAX_INVALID_FRACTION, Table

_TASK_NAMES = (  # by priority
    *("task", "taskid", "obsnum", "obsid", "obs", "chid", "choiceid", "choiceset", "choicetask", "situation"),
    *("scenario", "questionid", "qid", "question", "ques", "qes", "setid", "set", "screen", "trial", "case", "prompt"),
)
_CHOICE_NAME = r"^(?:is|was)?(?:chose|choice|selected|picked)|(?:chosen|choice|selected|picked)$"


class _Entries(NamedTuple):
    """The offered alternatives, including the outside option."""

    rows: np.ndarray  # for the outside option, another row of its task
    tasks: np.ndarray
    ranks: np.ndarray
    items: np.ndarray


def matches_layout(table: Table) -> bool:
    min_count = 0.9 * len(table)
    for name in _find_choice_columns(table) + table.find_candidates("rank") if _find_task_keys(table, ids=True) else ():
        # A `chosen` column of other values is one side of a pair, and a `response` column is usually a text.
        requires_flags = normalize_name(name) in ("chosen", "response")
        if not table.is_nested(name) and (not requires_flags or (parse_flags(table, name) >= 0).sum() > min_count):
            return True
    return not table.find_candidates("approved") and bool(_find_choice_flags(table, _CHOICE_NAME))


def suggest_options(table: Table) -> str | None:
    for name in _find_choice_flags(table, "")[:1]:
        return f"if {name} marks the chosen row of each question, add {format_options(choice=name)}"
    keys, labels = _find_task_keys(table), alternatives.find_label_columns(table)
    for name in (name for name in table.take_sample().columns if keys and labels and name not in labels):
        tasks, ranks = find_first_equal(*keys), parse_ranks(table, name)
        if ((ranks >= 1) & (ranks <= np.bincount(tasks)[tasks]) & ~find_duplicates(tasks, ranks)).mean() > 0.9:
            return f"if {name} is each item's rank, with 1 as the best, add {format_options(rank=name)}"
    return None


def read_survey(table: Table, resolver: Resolver, *, has_none: bool = False, has_ties: bool = True) -> Preferences:
    """With `has_none`, a task with no pick chose the outside option. Without `has_ties`, equal ranks give no pair."""
    table.claim_user_columns("profile")
    table.roles |= {column: "attribute" for name in resolver.kinds or () if (column := table.find_column(name))}
    name, is_ranked = _claim_answer(table, resolver.layout)
    tasks, ranks = _read_answers(table, name, is_ranked)
    _claim_weights(table, tasks)
    _claim_holdout(table, tasks)
    is_none = alternatives.find_none_rows(table, resolver, tasks, is_ranked=is_ranked)
    is_item, label_names = table.drop_rows(is_none), table.find_candidates("alternative")
    item_ranks = (ranks if is_ranked else np.where(ranks == DECLINED, OTHER, ranks))[is_item]
    items, indices = alternatives.read_alternatives(table, resolver, tasks[is_item], item_ranks)
    if is_ranked:
        entries = _Entries(np.arange(len(table)), tasks, ranks, indices)
        is_used = ~_find_invalid_rankings(table, entries, items)
        table.notes.append("Rank 1 is best. A ranking of k items is k - 1 choices. Unranked items are ignored.")
    else:
        entries = _add_outside_option(tasks, ranks, is_none, indices, has_none)
        is_used = np.bincount(entries.tasks, entries.ranks == BEST)[entries.tasks] > 0
        table.count_exclusions("rows of questions with nothing chosen", (~is_used & (entries.items != OUTSIDE)).sum())
        if not is_used.all() and OUTSIDE not in entries.items:
            table.notes.append('If a question with nothing chosen means "none of these", add --column code=0:none.')
        table.notes.append("Each question is one multinomial choice among its alternatives.")
    is_alone = (np.bincount(entries.tasks)[entries.tasks] < 2) | (entries.rows == UNKNOWN)
    table.count_exclusions("rows alone in their question", (is_used & is_alone).sum())
    entries = _Entries(*(column[is_used & ~is_alone] for column in entries))
    pairs = expand_rankings(table.source, entries.tasks, entries.ranks, has_ties=is_ranked and has_ties)
    positions = None if is_ranked or not len(entries.rows) else _compute_positions(table, label_names, entries, pairs)
    table.layout, table.has_final_weights = table.layout or ("ranking" if is_ranked else "survey"), True
    rows, tasks, _, chosen = (column[pairs.better] for column in entries)
    rejected = entries.items[pairs.worse]
    return Preferences.from_table(table, items, chosen, rejected, rows, pairs.tie, tasks, positions, pairs.weight)


def _find_choice_columns(table: Table) -> list[str]:
    sawtooth_names = table.find_candidates("choice", ["response"]) if table.find_candidates("alternative") else []
    return table.find_candidates("choice") or table.find_candidates("best") or sawtooth_names


def _find_person_columns(table: Table) -> list[str]:
    """A name such as `id` is the annotator only if its values repeat; otherwise it numbers the rows."""
    names = [name for name in table.find_candidates("annotator", PERSON_NAMES) if not table.is_nested(name)]
    is_repeated = bool(names) and 2 * len(table.factorize(names[0]).levels) <= len(table)
    return table.find_candidates("annotator") or names * is_repeated


def _find_task_keys(table: Table, *, ids: bool = False) -> list[np.ndarray]:
    """Return the codes of the task and annotator columns. With `ids`, an `id` column counts even if it is unique."""
    names = table.find_candidates("annotator", PERSON_NAMES) if ids else _find_person_columns(table)
    names = names[:1] + table.find_candidates("task", table.find_first_name("task", _TASK_NAMES))[:1]
    return [np.arange(len(table)) if table.is_nested(name) else table.factorize(name).codes for name in names]


def _find_choice_flags(table: Table, name_pattern: str) -> list[str]:
    """Return the flag columns with a matching name that are true in one row of each task."""
    names = [name for name in table.take_sample().columns if re.search(name_pattern, normalize_name(name))]
    names = [name for name in names if is_flag_column(table, name) and parse_flags(table, name).sum() > 1]
    groups = find_first_equal(np.zeros(len(table)), *_find_task_keys(table)) if names else np.zeros(0)
    return [name for name in names if _infer_tasks(table, name, groups) is not None]


def _infer_tasks(table: Table, name: str, groups: np.ndarray) -> np.ndarray | None:
    """Divide `groups` into tasks of which nearly all have one row that is true in `name`, or return None.

    Tries runs of rows that restart with the first alternative's label, runs of one length, and then each column.
    """
    is_chosen, starts_group = parse_flags(table, name) == 1, np.append(True, groups[1:] != groups[:-1])
    offsets = np.arange(len(table)) - np.flatnonzero(starts_group)[np.cumsum(starts_group) - 1]
    starts = [table.factorize(label).codes == 0 for label in table.find_candidates("alternative")[:1]]
    starts.append(offsets % round(len(table) / max(is_chosen.sum(), 1)) == 0)
    keys = [np.cumsum(is_start | starts_group) for is_start in starts]
    columns = (table.factorize(other) for other in table.list_unused_columns()[:200] if not table.is_nested(other))
    min_level_count = 0.9 * is_chosen.sum() / np.count_nonzero(np.bincount(groups))
    for key in chain(keys, (column.codes for column in columns if len(column.levels) >= min_level_count)):
        tasks = renumber_codes(find_first_equal(groups, key))
        if ((np.bincount(tasks, is_chosen) != 1) | (np.bincount(tasks) < 2)).mean() <= MAX_INVALID_FRACTION:
            return tasks
    return None


def _claim_answer(table: Table, layout: str | None) -> tuple[str, bool]:
    """Return the answer column, and whether it contains ranks."""
    names = _find_choice_columns(table)
    names = names if names or table.find_candidates("rank") else _find_choice_flags(table, _CHOICE_NAME)
    if layout != "survey" and (layout == "ranking" or table.get_user_columns("rank") or not names):
        return table.require_column("rank"), True
    role = "best" if names and names == table.find_candidates("best") else "choice"
    return table.claim_column(role) or table.claim_candidate(role, names) or table.require_column(role), False


def _assign_tasks(table: Table, answer_name: str, is_ranked: bool) -> np.ndarray:
    """Return each row's task code, in order of first appearance."""
    person_name = table.claim_candidate("annotator", _find_person_columns(table))
    if TASK in table.columns and (table.layout == "design" or not table.get_user_columns("task")):
        return renumber_codes(table.get_series(TASK).to_numpy())
    name = table.claim_first_column("task", _TASK_NAMES)
    for key_name in filter(None, (name, person_name)):
        table.require_values(key_name)
    task_keys = [table.factorize(name).codes] if name else []
    tasks = renumber_codes(find_first_equal(read_annotators(table).codes, *task_keys))
    if name and normalize_name(name) == "prompt" and not table.get_user_columns("task"):
        table.roles[name] = "prompt"
    is_merged = not (name or is_ranked) and np.bincount(tasks, parse_flags(table, answer_name) == 1).max() > 1
    if is_merged and (inferred_tasks := _infer_tasks(table, answer_name, tasks)) is not None:
        table.notes.append(f"There is no task column, so rows are grouped into tasks with one {answer_name} each.")
        return inferred_tasks
    if not (name or person_name):
        raise table.make_missing_error("task", "Select the column that identifies a question with --column task=NAME.")
    return tasks


def _read_answers(table: Table, name: str, is_ranked: bool) -> tuple[np.ndarray, np.ndarray]:
    """Drop invalid answers and unranked or unavailable alternatives. Returns the tasks and ranks of the rest."""
    tasks, is_dropped = _assign_tasks(table, name, is_ranked), np.zeros(len(table), bool)
    if name == RANK:
        ranks = table.get_series(RANK).to_numpy()
    elif is_ranked:
        ranks, is_dropped = read_ranks(table, name, tasks)
    else:
        ranks, is_dropped = read_picks(table, name, tasks, alternatives.find_label_columns(table))
    table.count_exclusions("items that were not ranked", (np.isnan(ranks) & ~is_dropped).sum())
    is_dropped |= np.isnan(ranks)
    for item_name in table.find_candidates("item")[:is_ranked]:
        is_dropped |= table.reject_values(table.find_blanks(item_name) & ~is_dropped, item_name, ".", tasks)
    is_chosen = (ranks <= (1 if is_ranked else BEST)) & ~is_dropped
    for flag_name in table.claim_user_columns("available") or table.find_candidates("available"):
        is_certain = table.get_user_columns("available") or normalize_name(flag_name) in ("av", "avail")
        is_absent = (require_flags(table, flag_name) if is_certain else parse_flags(table, flag_name)) == 0
        # A flag that is often false for the chosen alternative is an attribute.
        is_consistent = (is_absent & is_chosen).sum() <= MAX_INVALID_FRACTION * is_chosen.sum()
        if is_certain or (is_consistent and is_flag_column(table, flag_name)):
            table.roles[flag_name], option = "available", format_options(number=flag_name)
            message = f"the chosen alternative has {flag_name} of 0. If that is an attribute, add {option}."
            reason = "choices of an unavailable alternative"
            is_dropped |= table.reject_answers(is_absent & is_chosen, reason, message, tasks)
            table.count_exclusions("alternatives that were not offered", (is_absent & ~is_dropped).sum())
            is_dropped |= is_absent
    is_kept = table.drop_rows(is_dropped)
    return renumber_codes(tasks[is_kept]), ranks[is_kept]


def _claim_weights(table: Table, tasks: np.ndarray) -> None:
    """A weight is a survey weight if constant per person, a count if constant per task, and otherwise an attribute."""
    name = table.claim_column("weight", ()) or claim_survey_weight(table, read_annotators(table).codes, tasks)
    for candidate in [name] if name else table.find_candidates("weight", (*ROLE_NAMES["weight"], "wt", "wgt"))[:1]:
        values = require_numbers(table, name, advice=", or ignore it") if name else table.factorize(candidate).codes
        if not (differs := find_deviations(values, tasks)).any():
            table.roles.setdefault(candidate, "weight")
        elif name:
            advice = f"If it is an attribute, use {format_options(number=name)}"
            raise table.make_error(differs.argmax(), f"{name} differs within a question. {advice}")


def _claim_holdout(table: Table, tasks: np.ndarray) -> None:
    """A flag that differs within a task is an attribute, unless the column is known to mark holdout tasks."""
    for name in table.claim_user_columns("holdout") or table.find_candidates("holdout")[:1]:
        if table.roles.get(name) == "holdout":
            table.check_rows(find_deviations(require_flags(table, name), tasks), f"{name} differs within a question.")
        elif is_flag_column(table, name) and not find_deviations(parse_flags(table, name), tasks).any():
            table.roles[name] = "holdout"


def _add_outside_option(
    tasks: np.ndarray, picks: np.ndarray, is_none: np.ndarray, indices: np.ndarray, has_none: bool
) -> _Entries:
    """If any task declined all items, append the outside option to each task that does not list it."""
    is_declined = (np.bincount(tasks, (picks == DECLINED) | has_none) > 0) & (np.bincount(tasks, picks == BEST) == 0)
    task_rows, items = np.full(tasks.max() + 1, UNKNOWN), np.full(len(tasks), OUTSIDE)
    task_rows[tasks[~is_none]], items[~is_none] = np.arange(len(indices)), indices
    rows = np.where(is_none, task_rows[tasks], np.cumsum(~is_none) - 1)
    ranks = np.select([is_none & is_declined[tasks], picks == DECLINED], [BEST, OTHER], picks)
    added_tasks = np.setdiff1d(tasks, tasks[is_none]) if is_declined.any() else tasks[:0]
    added_ranks = np.where(is_declined[added_tasks], BEST, OTHER)
    appended = task_rows[added_tasks], added_tasks, added_ranks, np.full(len(added_tasks), OUTSIDE)
    return _Entries(*map(np.append, (rows, tasks, ranks, items), appended, strict=True))


def _find_invalid_rankings(table: Table, entries: _Entries, items: Items) -> np.ndarray:
    """Several rankings that no column distinguishes would otherwise be read as one with ties."""
    advice = " If there are several rankings, distinguish them with --column task=NAME." * (TASK not in table.columns)
    if items.ids is not None:
        return table.reject_repeats(entries.tasks, factorize(items.ids).take(entries.items), advice)
    first_rows = find_first_equal(entries.tasks, entries.ranks)
    if advice and np.bincount(first_rows)[first_rows].min() > 1:
        table.check_rows(first_rows != entries.rows, f"every rank occurs at least twice in its task.{advice}")
    return np.zeros(len(table), bool)


def _compute_positions(table: Table, label_names: list[str], entries: _Entries, pairs: Pairs) -> Positions:
    """Order each task's entries by the first of `label_names` if it holds positions, and otherwise by row.

    Only the pairs of the best pick get positions: in the other pairs of a best-worst task, `chosen` was not picked.
    """
    rows, tasks, ranks, items = entries
    is_item, sort_keys = items != OUTSIDE, np.zeros(len(tasks))
    if label_names and table.roles.get(label_names[0]) != "item":
        row_keys = alternatives.parse_display_order(table, label_names[0])
        sort_keys = sort_keys if row_keys is None else np.where(is_item, row_keys[rows], np.inf)
        sort_keys[np.isin(tasks, tasks[is_item & np.isinf(sort_keys)])] = 0  # a blank label leaves only the row order
    order = np.lexsort((sort_keys, tasks))
    _, task_starts, task_sizes = np.unique(tasks[order], return_index=True, return_counts=True)
    positions = np.empty(len(tasks), int)
    positions[order] = np.arange(len(tasks)) - np.repeat(task_starts, task_sizes)
    win_counts = np.bincount(positions[ranks == BEST], minlength=task_sizes.max())
    positions[~is_item] = UNKNOWN
    is_best_pick, item_order = ranks[pairs.better] == BEST, order[is_item[order]]
    is_identified = not _has_fixed_label_order(table, rows[item_order], tasks[item_order])
    chosen = np.where(is_best_pick, positions[pairs.better], UNKNOWN)
    rejected = np.where(is_best_pick & is_identified, positions[pairs.worse], UNKNOWN)
    return Positions(chosen, rejected, win_counts, float(np.mean(1 / task_sizes)))


def _has_fixed_label_order(table: Table, rows: np.ndarray, tasks: np.ndarray) -> bool:
    """Return whether a category labels the alternatives and has the same order in every task.

    Position constants would then be confounded with its coefficients. `rows` are sorted by task and position.
    """
    is_same_task, max_task_size = tasks[1:] == tasks[:-1], np.bincount(tasks).max()
    for name in (name for name, role in table.roles.items() if role in ("category", "item")):
        if not table.is_nested(name) and len(table.factorize(name).levels) <= max_task_size:
            labels = table.factorize(name).codes[rows].astype(np.int64) + 1
            previous, following = labels[:-1][is_same_task], labels[1:][is_same_task]
            if not np.isin(previous << 32 | following, following << 32 | previous).any():
                return True
    return False
