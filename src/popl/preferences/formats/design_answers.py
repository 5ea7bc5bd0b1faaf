"""Join a table of answers to a design. It has a row for each answered task, or for each respondent."""

import re

import numpy as np
import polars as pl

from popl.preferences._annotators import assign_row_annotators, claim_annotator
from popl.preferences.formats import design as design_layout
from popl.preferences.formats.reshape import PERSON_NAMES, find_families, gather_cells
from popl.preferences.io.cells import find_duplicates, find_first_equal, format_list, normalize_name
from popl.preferences.io.limits import check_shape
from popl.preferences.io.roles import ROLE_NAMES
from popl.preferences.io.table import Table
from popl.support import InputError
from popl.support.arrays import concatenate_ranges

_ANSWER_STEM = re.compile(r"choice|chosen|answer|response|task|question|^(?:q|t|set|cbc\w*|)$")


def join_answers(design: Table, answers: Table) -> Table:
    """Return a row for each alternative of each answer, with the answer repeated on it."""
    design.require_rows()
    answers.require_rows()
    answers.claim_user_columns("ignore")
    version_name, task_name = (design.find_column(name) or name for name in ("version", "task"))
    design_keys = [design.normalize_column(name) for name in (version_name, task_name)]
    is_repeat = find_duplicates(*design_keys, design.normalize_column(design.find_column("alternative") or ""))
    design.check_rows(is_repeat, "this version, task and alternative occur twice. Pass the design unmodified.")
    answers.claim_first_column("task", ("task", "taskid", "tasknumber", "question", "set", "screen"))
    answers = answers if answers.get_role_columns("task") else _stack_tasks(answers, set(design_keys[1]))
    person_name = claim_annotator(answers, (*PERSON_NAMES, "responseid")) or answers.require_column("annotator")
    design_layout.claim_answer(answers)
    keys = [_read_versions(answers, design_keys[0]), answers.normalize_column(answers.require_column("task"))]

    codes = find_first_equal(*(pl.concat(pair) for pair in zip(design_keys, keys, strict=True)))
    design_codes, codes = np.split(codes, [len(design)])
    version, task = (key[int((codes >= len(design)).argmax())] for key in keys)
    message = f"{design.source} has no version {version} with a task {task}."
    is_invalid = answers.reject_answers(codes >= len(design), "answers to tasks that are not in the design", message)
    is_repeat = find_duplicates(answers.factorize(person_name).codes, codes) & ~is_invalid
    message = f"this {person_name} has answered this task in an earlier row."
    is_invalid |= answers.reject_answers(is_repeat, "repeated answers", message)

    sizes = np.bincount(design_codes, minlength=codes.max() + 1)
    rows = np.repeat(np.flatnonzero(~is_invalid), counts := sizes[codes[~is_invalid]])
    check_shape(answers.source, len(rows), len(answers.columns) + len(design.columns))
    starts = (np.cumsum(sizes) - sizes)[codes[~is_invalid]]
    design_rows = np.argsort(design_codes, kind="stable")[concatenate_ranges(starts, counts)]
    design_names = set(map(normalize_name, design.columns))
    for name in answers.get_role_columns("choice") + answers.get_role_columns("best"):
        if normalize_name(name) in design_names:
            raise InputError(f"{answers.source} and {design.source} both have a column {name}. Rename it to choice.")
    names = [name for name in answers.columns if answers.roles.get(name) not in ("task", "version")]
    long_table = answers.take(rows, [name for name in names if normalize_name(name) not in design_names])
    long_table.separator = design.separator
    for name, column in design.columns.items():
        long_table.set_column(name, column[design_rows])
    return long_table


def _read_versions(answers: Table, design_versions: pl.Series) -> pl.Series:
    if name := answers.claim_first_column("version", ROLE_NAMES["version"]):
        return answers.normalize_column(name)
    if design_versions.n_unique() > 1:
        raise answers.make_missing_error("version", "Add the version of the design that each respondent was shown.")
    return design_versions.gather(np.zeros(len(answers), int))


def _stack_tasks(answers: Table, tasks: set[str]) -> Table:
    """Reshape columns such as choice_1 and choice_2, or task1_best and task1_worst, to a row for each task."""
    families = {
        stem: {index.lstrip("0"): name for index, name in family.items()}
        for stem, family in find_families(answers).items()
    }
    families = {stem: family for stem, family in families.items() if family.keys() == tasks}
    stems = {"worst": [stem for stem in families if re.search("worst|least", stem)]}
    stems["best"] = [stem for stem in families if re.search("best|most", stem)]
    if not stems["best"]:
        other_stems = [stem for stem in families if stem not in stems["worst"]]
        other_stems = list(filter(_ANSWER_STEM.search, other_stems)) or other_stems
        stems["choice"] = [stem for stem in other_stems if re.search("choice|chosen|answer", stem)] or other_stems
    if len(candidates := stems["best"] or stems["choice"]) != 1 or len(stems["worst"]) > 1:
        raise InputError(
            f"{answers.source} has no column task, and {'several' if candidates else 'no'} sets of columns for the "
            f"design's {len(tasks)} tasks: it has {format_list(answers.columns)}. Name them choice_1 to "
            f"choice_{len(tasks)}, or likewise best_1 and worst_1."
        )
    family_by_role = {role: families[names[0]] for role, names in stems.items() if names}
    answers.roles |= {name: role for role, family in family_by_role.items() for name in family.values()}
    claim_annotator(answers, PERSON_NAMES)
    assign_row_annotators(answers, claim_weights=False)
    rows, indices = np.indices((len(answers), len(tasks))).reshape(2, -1)
    long_table = answers.take(rows, [name for name in answers.columns if answers.roles.get(name) not in family_by_role])
    task_names = list(next(iter(family_by_role.values())))
    long_table.set_column("task", pl.Series(task_names).gather(indices), "task")
    for role, family in family_by_role.items():
        long_table.set_column(role, gather_cells(answers, [family[task] for task in task_names], rows, indices), role)
    return long_table
