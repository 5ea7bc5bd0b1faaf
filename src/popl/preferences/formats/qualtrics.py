"""Qualtrics exports: test responses, and conjoint or MaxDiff designs with all of a person's tasks in one row."""

import re
from itertools import product

import numpy as np
import polars as pl

from popl.preferences._annotators import assign_row_annotators
from popl.preferences._preferences import Preferences
from popl.preferences.formats import wide
from popl.preferences.formats.answers import apply_codes
from popl.preferences.formats.reshape import TASK, expand_rows, list_person_columns, stack_columns
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.survey import read_survey
from popl.preferences.io.cells import clean_strings, format_list
from popl.preferences.io.limits import check_shape
from popl.preferences.io.table import Table
from popl.support import InputError

_DESIGN_PATTERNS = [
    # In the Conjoint Survey Design Tool, F-task-slot names the attribute, whose slot can differ between people.
    re.compile(r"(?P<prefix>[A-Z][-._](?P<task>\d{1,6})[-._])(?P<position>\d{1,6})[-._](?P<slot>\d+)"),
    re.compile(r"(?i)(?P<slot>.+)\.(?P<task>\d{1,6})\.(?P<position>\d{1,6})_CBCONJOINT"),
    re.compile(r"(?i)X?(?P<task>\d{1,6})\.(?P<position>\d{1,6})_MAXDIFF"),
]
# The codes are preview, test, spam, and their sums with each other and with imported (4) or offline (16).
_TEST_STATUS = r"preview|\btest|spam|^(?:1|2|8|9|12|17)$"


def drop_test_responses(table: Table) -> None:
    for name in table.find_columns(("status", "distributionchannel")):
        if not table.is_nested(name):
            values = table.factorize(name).normalized_levels
            id_names = table.find_columns(["responseid"]) + table.get_user_columns("annotator")
            has_ids = any(str(table.columns[id_name][0]).startswith("R_") for id_name in id_names)
            if has_ids or matches_layout(table) or values.is_in(["ip address", "survey preview"]).any():
                is_test = table.factorize(name).broadcast(values.str.contains(_TEST_STATUS), False)
                table.drop_rows(is_test, "preview, test or spam responses")
                table.roles[name] = "response type"


def matches_layout(table: Table) -> bool:
    return bool(_parse_design(table))


def read_qualtrics(table: Table, resolver: Resolver) -> Preferences:
    if not (design := _parse_design(table)):
        raise table.make_missing_error("F-1-1-1", "A Qualtrics design needs F-*, *_CBCONJOINT or *_MAXDIFF columns.")
    name = next(iter(design.values()))[0]
    table.drop_rows(table.factorize(name).to_series().eq_missing(name).to_numpy(), "rows of column labels")
    table.roles |= {name: "the design" for names in design.values() for name in names if name}
    tasks, positions = sorted({key[1] for key in design}), sorted({key[2] for key in design})
    slots, dropped_count = list(dict.fromkeys(slot for slot, _, _ in design)), table.left_out.total()
    check_shape(table.source, len(table) * len(tasks) * len(positions), len(slots))
    picks = (_read_maxdiff_picks if slots == ["item"] else _read_choice_picks)(table, tasks, positions)
    frames = []
    for slot in slots:
        pairs = [design.get((slot, *key)) or (None, None) for key in product(tasks, positions)]
        levels, labels = zip(*pairs, strict=True)
        stacked = stack_columns(table, {"level": levels} | ({"label": labels} if any(labels) else {}))[0]
        frame = pl.DataFrame({"level": clean_strings(stacked.get_series("level"))}).with_row_index()
        label = clean_strings(stacked.get_series("label")) if any(labels) else pl.lit(slot)
        frames.append(frame.with_columns(label="=" + label).drop_nulls())
    check_shape(table.source, len(picks), (cells := pl.concat(frames))["label"].n_unique())
    attributes = cells.pivot("label", index="index", values="level", aggregate_function="first").sort("index")
    is_answered = picks.is_not_null().to_numpy().reshape(-1, len(positions)).any(axis=1)
    attributes = attributes.filter(is_answered[attributes["index"].to_numpy() // len(positions)])
    task_codes, invalid_count = attributes["index"].cast(int) // len(positions), table.left_out.total() - dropped_count
    table.count_exclusions("questions with nothing chosen", len(is_answered) - task_codes.n_unique() - invalid_count)
    assign_row_annotators(table, claim_weights=False)
    long_table = expand_rows(table, task_codes.to_numpy() // len(tasks), list_person_columns(table))
    long_table.require_rows()
    for column in attributes.drop("index"):
        long_table.set_column(column.name.removeprefix("="), column)
    long_table.set_column(TASK, task_codes, "task")
    long_table.set_column("the answer", picks.gather(attributes["index"]), "choice")
    long_table.claim_user_columns("ignore")
    long_table.layout = "qualtrics"
    return read_survey(long_table, resolver)


def _parse_design(table: Table) -> dict[tuple[str, int, int], tuple[str, str | None]]:
    """Return the column of the level and that of the attribute's name, if any, by slot, task and position."""
    design = {}
    for match in filter(None, (pattern.fullmatch(name) for name in table.columns for pattern in _DESIGN_PATTERNS)):
        slot, prefix = match.groupdict().get("slot", "item"), match.groupdict().get("prefix")
        label_name = next((name for name in (f"{prefix}{slot}", f"{slot}.DISPLAY_NAME") if name in table.columns), None)
        if label_name or not prefix:
            design[slot, int(match["task"]), int(match["position"])] = match.string, label_name
    return design


def _read_choice_picks(table: Table, tasks: list[int], positions: list[int]) -> pl.Series:
    """Return a pick for each row, task and position, which is null if the task has no valid answer."""
    labels, names = list(map(str, positions)), table.claim_user_columns("choice")
    if not names and len(names := list(filter(None, (table.find_column(f"C{task}") for task in tasks)))) < len(tasks):
        names = table.list_unused_columns(include_nested=False)
        names = [name for name in names if len(table.factorize(name).levels) > 1]
        names = [name for name in names if set(_extract_positions(table, name).drop_nulls()) <= set(labels)]
        table.warnings.append(f"{format_list(names)} are read as the answers. To change that, add --column choice=.")
    if len(names) != len(tasks):
        raise InputError(
            f"{table.source} has {len(tasks)} tasks. Name the column of each one's answer, in order, as in "
            f"--column choice=Q1 --column choice=Q2. Unused columns: {format_list(table.list_unused_columns(), 30)}."
        )
    table.roles |= dict.fromkeys(names, "choice")
    answers = stack_columns(table, {"the answer": names})[0]
    apply_codes(answers, "the answer")
    answers.set_column("the answer", _extract_positions(answers, "the answer"))
    chosen = wide.parse_positions(answers, "the answer", labels)[:, None]
    cases = [chosen == np.arange(len(positions)), chosen >= 0, chosen == wide.DECLINED]
    return pl.Series(["chosen", "not chosen", "none", None]).gather(np.select(cases, [0, 1, 2], 3).ravel())


def _extract_positions(table: Table, name: str) -> pl.Series:
    """Convert values such as Candidate 2 and Option B to 2."""
    column = table.factorize(name)
    suffixes = column.levels.str.extract(r"^(?:.*\s)?([A-H]|[0-9]+)(?:\.0)?$")
    return column.to_series(suffixes.replace(list("ABCDEFGH"), list("12345678")).fill_null(column.levels))


def _read_maxdiff_picks(table: Table, tasks: list[int], positions: list[int]) -> pl.Series:
    """Like `_read_choice_picks`. Each offered item has a column that marks it as the best or the worst."""
    names = {(name := f"C{task}_{position}"): table.find_column(name) for task, position in product(tasks, positions)}
    for name in (name for name, column in names.items() if not column):
        raise table.make_missing_error(name, "Export the answers with Qualtrics' default column names.")
    table.roles |= dict.fromkeys(filter(None, names.values()), "best or worst")
    return clean_strings(stack_columns(table, {"pick": list(names.values())})[0].get_series("pick"))
