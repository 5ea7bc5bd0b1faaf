"""Exports of annotation tools, which nest several people's responses in each record: Label Studio and Argilla."""

from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from popl.preferences._lists import to_list
from popl.preferences._preferences import Preferences
from popl.preferences.formats.rankings import read_rankings
from popl.preferences.formats.resolver import Resolver
from popl.preferences.formats.sheet import read_sheet
from popl.preferences.io.frames import convert_column, convert_records
from popl.preferences.io.table import Table
from popl.support import InputError

Response = tuple[int, Any, Any]  # the record's row, the annotator and the answer


def matches_label_studio(table: Table) -> bool:
    return bool(table.find_column("annotations") and table.find_column("data"))


def read_label_studio(table: Table, resolver: Resolver) -> Preferences:
    """Read the answers to a Pairwise tag as a sheet."""
    records, annotations = (table.get_objects(table.require_column(name, [name])) for name in ("data", "annotations"))
    results = []
    for row, cell in enumerate(annotations):
        table.count_exclusions("tasks that nobody annotated", not (entries := _list_mappings(table, row, cell)))
        for annotation in entries:
            if annotation.get("was_cancelled") or annotation.get("skipped"):
                table.count_exclusions("cancelled annotations", 1)
                continue
            person = annotation.get("completed_by")
            person = person.get("id", person.get("email")) if isinstance(person, Mapping) else person
            parts = _list_mappings(table, row, annotation.get("result"))
            sides = (_get_field(part.get("value"), "selected") for part in parts)
            tags = {str(part.get("from_name") or "pairwise"): side for part, side in zip(parts, sides, strict=True)}
            results.append((row, person, {tag: side for tag, side in tags.items() if side is not None}))
    tag = _select_question(table, "winner", list(dict.fromkeys(tag for *_, tags in results for tag in tags)))
    responses = [(row, person, tags.get(tag)) for row, person, tags in results]
    return read_sheet(_flatten_responses(table, records, responses, "winner", "label-studio"), resolver)


def matches_argilla(table: Table) -> bool:
    names = list(filter(table.is_nested, table.columns))
    return bool(names and _find_ranking_questions(table.take_head(names)))


def read_argilla(table: Table, resolver: Resolver) -> Preferences:
    """Read the submitted responses to a ranking question."""
    questions = _find_ranking_questions(table)
    entries = questions[question := _select_question(table, "ranking", list(questions))]
    responses = [(row, user, ranking) for row, user, ranking, status in entries if status in (None, "submitted")]
    table.count_exclusions("responses that were not submitted", len(entries) - len(responses))
    table.count_exclusions("records that nobody ranked", len(table) - len({row for row, *_ in entries}))
    columns = {name: table.get_objects(name) for name in table.columns if name.partition(".")[0] != question}
    records = columns.get("fields") or [{name: columns[name][row] for name in columns} for row in range(len(table))]
    return read_rankings(_flatten_responses(table, records, responses, "ranking", "argilla"), resolver)


def _select_question(table: Table, role: str, questions: list[str]) -> str:
    if not questions:
        raise InputError(f"{table.source} has no submitted answer to a Pairwise tag or to a ranking question.")
    stored_names = [name for name in table.options.values.get(role, ()) if name in questions]
    if len(names := table.options.arguments.get(role) or stored_names or questions) > 1 or names[0] not in questions:
        raise table.make_ambiguity_error(role, questions)
    table.options.applied.add((role, names[0]))
    return names[0]


def _flatten_responses(table: Table, records: list[Any], responses: list[Response], role: str, layout: str) -> Table:
    """Return one row per response: its record's fields, its annotator, and its answer in a column with `role`."""
    row_numbers = np.asarray(table.row_numbers)[rows := [row for row, _, _ in responses]]
    flat = convert_records([records[row] for row in rows], table.source, row_numbers, table.location_format)
    flat.options, flat.notes, flat.left_out, flat.layout = table.options, table.notes, table.left_out, layout
    flat.require_rows()
    flat.set_column(f"({role})", convert_column([answer for _, _, answer in responses]), role)
    if not flat.get_user_columns("annotator") and not flat.options.is_disabled("annotator"):
        flat.set_column("(annotator)", convert_column([person for _, person, _ in responses]), "annotator")
    flat.claim_user_columns("ignore")
    return flat


def _list_mappings(table: Table, row: int, cell: Any) -> list[Mapping[str, Any]]:
    entries = to_list(cell, [] if cell is None else [cell])
    if not all(isinstance(entry, Mapping) for entry in entries):
        raise table.make_error(row, "the annotations are not in Label Studio's format. Export the project as JSON.")
    return entries


def _get_field(cell: Any, key: str) -> Any:
    return cell.get(key) if isinstance(cell, Mapping) else None


def _find_ranking_questions(table: Table) -> dict[str, list[tuple[int, Any, list[Any], Any]]]:
    """Return each response's row, user, ranking and status, by question. Argilla has three export formats."""
    columns = {name: table.get_objects(name) for name in table.columns if table.is_nested(name)}
    questions: dict[str, list[Any]] = {}
    for row, cell in enumerate(columns.pop("responses", ())):  # version 2, nested
        for name, responses in cell.items() if isinstance(cell, Mapping) else ():
            columns.setdefault(str(name), [None] * len(table))[row] = responses
    for name, cells in columns.items():
        if f"{name}.users" in columns:  # version 2, flat
            rows = enumerate(zip_longest(columns[f"{name}.users"], cells, columns.get(f"{name}.status", ())))
            entries = [(row, *entry) for row, lists in rows for entry in zip_longest(*map(to_list, lists))]
        else:
            responses = ((row, entry) for row, cell in enumerate(cells) for entry in to_list(cell))
            responses = [(row, entry) for row, entry in responses if isinstance(entry, Mapping) and "user_id" in entry]
            entries = [(row, entry["user_id"], entry.get("value"), entry.get("status")) for row, entry in responses]
        rankings = [(row, user, _parse_ranking(value), status) for row, user, value, status in entries]
        # A multi-label question also has lists of options, but not the same options in every response.
        option_sets = {frozenset(map(str, chain(*entry[2]))) for entry in rankings} - {frozenset()}
        has_ranks = any(_get_field(value, "rank") is not None for _, _, value, _ in entries)
        if max(map(len, option_sets), default=0) > 1 and (len(option_sets) == 1 or has_ranks):
            questions[name.removesuffix(".responses")] = rankings
    return questions


def _parse_ranking(value: Any) -> list[list[Any]]:
    """Return lists of tied options, best first. Version 1 stores ranks and options as parallel lists or as records."""
    pairs = list(zip(to_list(_get_field(value, "rank")), to_list(_get_field(value, "value")), strict=False))
    for index, entry in enumerate(to_list(value)):
        pairs.append((entry.get("rank"), entry.get("value")) if isinstance(entry, Mapping) else (index, entry))
    levels: dict[Any, list[Any]] = {}
    for rank, option in (pair for pair in pairs if isinstance(pair[0], int | float | np.number)):
        levels.setdefault(rank, []).append(option)
    return [levels[rank] for rank in sorted(levels)]
