"""Annotator ids, profile columns and weights."""

import re

import numpy as np
import polars as pl

from popl.preferences.io.cells import UNKNOWN, Factor, find_deviations, normalize_values, quote, split_words
from popl.preferences.io.numbers import parse_numbers, require_numbers
from popl.preferences.io.roles import format_options
from popl.preferences.io.table import MAX_INVALID_FRACTION, Table

COUNT_NAMES = "freq", "frequency", "counts", "n"  # weaker evidence than the names of the role weight
_WEIGHT_WORD = re.compile(r"(?!over|under|body|birth)\w*(?:weights?|wgh?t|wt)(?:fin|final)?")
_MASS_WORDS = {"body", "birth", "current", "self", "kg", "kilos", "g", "lb", "lbs", "pounds", "loss", "gain", "class"}


def read_annotators(table: Table) -> Factor:
    name = table.claim_column("annotator")
    return table.factorize(name) if name else Factor(np.full(len(table), UNKNOWN), pl.Series(dtype=pl.String))


def claim_annotator(table: Table, fallback_names: tuple[str, ...]) -> str | None:
    return table.claim_column("annotator") or table.claim_first_column("annotator", fallback_names)


def assign_row_annotators(table: Table, *, claim_weights: bool = True) -> None:
    """Claim the annotator's columns in a layout with one row per annotator. The default id is the row number."""
    if not claim_annotator(table, ("responseid", "id")) and not table.options.is_disabled("annotator"):
        table.notes.append("There is no annotator column, so each row is read as a separate annotator.")
        table.set_column("(row)", pl.Series(np.arange(len(table)) + 1), "annotator")
    if claim_weights:
        table.claim_column("group")
        table.claim_column("task")
        _claim_count_column(table)
        claim_survey_weight(table, read_annotators(table).codes)


def read_profiles(table: Table, annotators: Factor, names: list[str]) -> pl.DataFrame:
    """Return the columns `names` with one row per annotator."""
    columns = (table.factorize(name).to_series().alias(name) for name in names)
    return pl.DataFrame([get_first_values(column, annotators.codes, len(annotators.levels)) for column in columns])


def get_first_values(cells: pl.Series, annotators: np.ndarray, annotator_count: int) -> pl.Series:
    """Return each annotator's first non-null cell."""
    rows, first_rows = np.flatnonzero(cells.is_not_null().to_numpy())[::-1], np.full(annotator_count + 1, len(cells))
    first_rows[annotators[rows]] = rows
    return cells.clone().extend_constant(None, 1).gather(first_rows[:UNKNOWN])


def _claim_count_column(table: Table) -> str | None:
    is_resolved = table.claim_column("weight") or table.options.is_disabled("weight")
    for name in [] if is_resolved else table.find_columns(COUNT_NAMES):
        values = np.zeros(1) if table.is_nested(name) else parse_numbers(table, name)
        if (values >= 1).all() and (values == values.round()).all() and not (np.diff(values) == 1).all():
            table.roles[name] = "weight"
    return table.claim_column("weight")


def is_weight_name(name: str) -> bool:
    words = split_words(name)
    return any(map(_WEIGHT_WORD.fullmatch, words)) and _MASS_WORDS.isdisjoint(words)


def claim_survey_weight(table: Table, *groupings: np.ndarray) -> str | None:
    """Claim the survey weight: a column with a standard name, or a weight that is constant within all `groupings`."""
    if (name := table.claim_column("survey_weight")) or table.options.values.keys() & {"weight", "survey_weight"}:
        return name
    names = []
    for name in filter(is_weight_name, table.list_unused_columns(include_nested=False)):
        # A few invalid cells must raise an error, not give an unweighted fit. A plain `weight` that varies is a count.
        is_number = np.isfinite(values := parse_numbers(table, name))
        tolerance = 0 if name.lower() in ("weight", "weights", "wt", "wgt") else 2 * MAX_INVALID_FRACTION * len(table)
        mismatch_counts = [find_deviations(values[is_number], groups[is_number]).sum() for groups in groupings]
        names += [name] * bool(max(mismatch_counts) <= tolerance and (values > 0).mean() > 0.5)
    if len(names) > 1 and max(groups.max() for groups in groupings) != UNKNOWN:
        raise table.make_ambiguity_error("survey_weight", names)
    table.roles |= dict.fromkeys(names if len(names) == 1 else (), "survey_weight")
    return table.claim_column("survey_weight")


def read_weights(table: Table, annotators: np.ndarray, max_weight: float = 1e12) -> tuple[np.ndarray, bool]:
    """Return each row's weight, and whether it is a survey weight instead of a count."""
    if table.has_final_weights:
        count_name, survey_name = table.claim_column("weight", ()), table.claim_column("survey_weight")
    else:
        count_name, survey_name = _claim_count_column(table), claim_survey_weight(table, annotators)
    if survey_name and count_name:
        advice = f"Ignore one, as in {format_options(ignore=count_name)}"
        raise table.make_error(0, f"{survey_name} and {count_name} are both weights. {advice}")
    if not (name := survey_name or count_name):
        return np.broadcast_to(1.0, len(table)), False
    weights = require_numbers(table, name, advice=f", or add {format_options(ignore=name)}")
    table.check_values((weights < 0) | (weights > max_weight), name, f". A weight must be from 0 to {max_weight:g}.")
    if not weights.any():
        raise table.make_error(0, f"{name} is 0 in every row. Add {format_options(ignore=name)}")
    if zero_count := np.count_nonzero(weights == 0):
        table.notes.append(f"Rows of weight 0, which carry no information: {zero_count:,}.")
    if count_name:
        table.notes.append(f"A row counts as many times as its {name}.")
        return weights, False
    advice = f"If it counts answers, add {format_options(weight=name)}"
    table.check_rows(find_deviations(weights, annotators), f"{name} is not constant for this annotator. {advice}")
    has_id = annotators != UNKNOWN
    person_weights = np.append(weights[has_id][np.unique(annotators[has_id], return_index=True)[1]], weights[~has_id])
    weights = weights / person_weights[person_weights > 0].mean()
    table.notes.append(f"{name} is a survey weight, scaled to mean 1 ({weights.min():.3g} to {weights.max():.3g}).")
    return weights, True


def warn_of_similar_ids(table: Table, ids: pl.Series, noun: str) -> None:
    """Ids are compared exactly, so Ann and ann are distinct."""
    if not ids.str.contains(r"[^0-9a-z_-]").any():
        return
    if (is_similar := (keys := normalize_values(ids)).is_duplicated()).any():
        quoted_ids = " and ".join(map(quote, ids.filter(keys == keys.filter(is_similar)[0]).head(2)))
        table.warnings.append(f"{quoted_ids} are read as distinct {noun}. To merge them, spell them identically.")
