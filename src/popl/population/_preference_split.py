"""Partition comparisons by camp, in the format of TRL's preference data sets."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from popl.preferences import UNKNOWN, Items, Preferences, require_preferences
from popl.support import InputError, PathLike, atomic_directory

_log = logging.getLogger(__name__)


class PreferenceSplit(dict[str, pl.DataFrame]):
    """A dict from each camp's name to its table of `prompt`, `chosen` and `rejected`. It holds no annotator ids.

    `left_out` maps each reason to the number of comparisons that are in no table for that reason.
    """

    def __init__(self, tables: dict[str, pl.DataFrame], left_out: dict[str, int]) -> None:
        super().__init__(tables)
        self.left_out = left_out

    def save(self, directory: PathLike) -> dict[str, Path]:
        """Write one JSON Lines file for each camp, such as `camp-1.jsonl`.

        Args:
            directory: It must be new or empty.

        Returns:
            The path of each camp's file.
        """
        paths = {name: Path(directory) / f"{name.replace(' ', '-')}.jsonl" for name in self}
        with atomic_directory(directory) as temporary_directory:
            for name, table in self.items():
                table.write_ndjson(temporary_directory / paths[name].name)
        return paths


def split_preferences(
    prefs: Preferences,
    camp_names: Sequence[str],
    compute_membership: Callable[[Preferences], pl.DataFrame],
    min_probability: float,
    conversational: bool,
) -> PreferenceSplit:
    """Implements `Camps.split_preferences`. `compute_membership` is `Camps.membership`."""
    require_preferences(prefs)
    if not 0 <= min_probability <= 1:
        raise InputError(f"min_probability must be from 0 to 1, not {min_probability!r}.")
    if prefs.items.texts is None:
        raise InputError(f"DPO needs comparisons of texts, but the items of {prefs.reading.source} have no text.")
    if prefs.with_outside.all():
        raise InputError(f"DPO needs comparisons of two texts, but {prefs.reading.source} has none.")
    examples, people = _format_items(prefs.items, conversational), _assign_rows(prefs, camp_names, compute_membership)
    prompt_codes, text_codes = prefs.items.contexts, prefs.items.texts.rank("dense").to_numpy()
    is_empty = np.zeros(len(examples), bool)
    if examples["prompt"].dtype != pl.String:
        is_empty = examples["prompt"].list.len().to_numpy() == 0
    # A row is counted under the first reason that applies.
    exclusions = {
        "votes": prefs.with_outside,
        "ties": prefs.tie,
        "zero weight": prefs.weight <= 0,
        "different prompts": prompt_codes[prefs.chosen] != prompt_codes[prefs.rejected],
        "identical texts": text_codes[prefs.chosen] == text_codes[prefs.rejected],
        "empty conversation": is_empty[prefs.chosen],
        "unnamed annotator": (prefs.annotator == UNKNOWN) & (len(camp_names) > 1),
        "careless annotator": people["careless"].to_numpy() > 0.5,
        "uncertain camp": people["probability"].to_numpy() < min_probability,
    }
    is_selected, left_out = np.ones(len(prefs), bool), {}
    for reason, is_excluded in exclusions.items():
        if row_count := int(np.count_nonzero(is_selected & is_excluded)):
            left_out[reason] = row_count
        is_selected &= ~is_excluded
    if left_out:
        counts = "; ".join(f"{reason} ({row_count:,})" for reason, row_count in left_out.items())
        _log.warning(f"Left out {sum(left_out.values()):,} of {len(prefs):,} comparisons: {counts}.")
    rows = _repeat_by_weight(prefs, np.flatnonzero(is_selected))
    table = examples[prefs.chosen[rows]].rename({"reply": "chosen"})
    table = table.with_columns(rejected=examples["reply"].gather(prefs.rejected[rows]))
    tables = {name: table.filter(people["camp"].gather(rows) == name) for name in camp_names}
    if empty_names := [name for name, camp_table in tables.items() if camp_table.is_empty()]:
        _log.warning(f"There are no rows for {', '.join(empty_names)}.")
    return PreferenceSplit(tables, left_out)


def _assign_rows(
    prefs: Preferences, camp_names: Sequence[str], compute_membership: Callable[[Preferences], pl.DataFrame]
) -> pl.DataFrame:
    """For each comparison: its annotator's most probable `camp`, its `probability`, and that of being `careless`.

    Rows without an annotator get the first camp with probability 1, which is correct if there is only one.
    """
    defaults = {"camp": camp_names[0], "probability": 1.0, "careless": 0.0}
    if len(camp_names) == 1 and not prefs.people:
        return pl.DataFrame(defaults)[np.zeros(len(prefs), int)]
    people = compute_membership(prefs).with_columns(probability=pl.max_horizontal(camp_names))
    annotators = prefs.annotator_ids.gather(pl.Series(prefs.annotator).replace(UNKNOWN, None)).to_frame("annotator")
    joined = annotators.join(people, "annotator", "left", maintain_order="left")
    return joined.select(pl.col(name).fill_null(value) for name, value in defaults.items())


def _format_items(items: Items, conversational: bool) -> pl.DataFrame:
    """Each item's `prompt` and `reply`: both strings, or both lists of messages."""
    table = pl.DataFrame({"reply": items.texts})
    table = table.select(prompt=pl.lit("") if items.prompts is None else items.prompts, reply="reply")
    if table["prompt"].dtype == pl.String:
        if not conversational:
            return table
        table = table.with_columns(prompt=_wrap_message("user", "prompt"))
    return table.with_columns(reply=_wrap_message("assistant", "reply"))


def _wrap_message(role: str, column: str) -> pl.Expr:
    return pl.concat_list(pl.struct(role=pl.lit(role), content=pl.col(column)))


def _repeat_by_weight(prefs: Preferences, rows: np.ndarray, max_row_count: int = 10_000_000) -> np.ndarray:
    """DPOTrainer has no row weights, so a weight that is a count becomes that many copies of the row."""
    weights = prefs.weight[rows]
    if not prefs.weighs_people and not (weights % 1).any() and weights.sum() <= max(max_row_count, len(rows)):
        return rows.repeat(weights.astype(int))
    if len(rows) and np.ptp(weights):
        _log.warning("DPO rows have no weights, and these weights are not small counts, so each row appears once.")
    return rows
