"""The sections on predictive accuracy: for held-out people, and for holdout tasks."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from popl.evaluation import FOLD_COUNT, MIN_PEOPLE, POOLED, REFIT, Evaluation, Split, evaluate
from popl.population import MIN_GROUP_SIZE, Population
from popl.preferences import UNKNOWN
from popl.report._charts import Names
from popl.report._cohort import Cohort, build_fit_options, select_fit_inputs
from popl.support import InputError

_log = logging.getLogger(__name__)

_MAX_HELD_OUT_COUNT, _MAX_ANSWER_COUNT = 100, 5
_MIN_SAMPLE_SIZE, _MIN_ROWS_PER_FEATURE = 1000, 200  # of the sample of people that a large cohort is evaluated on


def summarize_accuracy(
    cohort: Cohort, evaluation: Evaluation | None, seed: int, max_group_count: int = 20
) -> dict[str, Any]:
    """The context of accuracy.html. `missing_reason` is None if there are figures."""
    if 0 < cohort.prefs.people < MIN_PEOPLE:
        return {"missing_reason": f"There are fewer than {MIN_PEOPLE} people, too few to hold some out."}
    if evaluation is None or cohort.has_exclusions:  # the caller's evaluation includes the excluded people
        try:
            evaluation = _evaluate_one_fold(cohort, seed)
        except InputError as error:
            _log.warning(f"The report has no accuracy. {error}")
            return {"missing_reason": "The model could not be fitted again on a part of these comparisons."}
    if evaluation.row(POOLED)["people"] < MIN_PEOPLE:
        return {"missing_reason": evaluation.summary}
    labels = {evaluation.method: evaluation.method, POOLED: "One pooled reward", REFIT: "Pooled, refitted to each"}
    rows = [
        row
        for row in evaluation.table.to_dicts()
        if row["method"] in labels
        and row["accuracy_low"] is not None
        and (row["method"] != REFIT or row["answers"] > 0)
    ]
    gains = evaluation.gains.filter(baseline=POOLED, answers=evaluation.headline)
    groups: dict[str, dict[str, Any]] = {}
    for row in evaluation.groups.to_dicts():
        # Without annotator ids, a group may be one person.
        if row["answers"] == evaluation.headline and row["accuracy"] is not None and evaluation.unit == "people":
            groups.setdefault(row["group"], {"people": row["people"]})[row["method"]] = row["accuracy"]
    return {
        "missing_reason": None,
        "evaluation": evaluation,
        "labels": labels,
        "rows": rows,
        "is_more_accurate": any((gain["accuracy_gain_low"] or 0) > 0 for gain in gains.to_dicts()),
        "method_row": evaluation.row(evaluation.method),
        "pooled_row": evaluation.row(POOLED),
        "groups": sorted(groups.items(), key=lambda group: group[1][POOLED])[:max_group_count],
    }


def _evaluate_one_fold(cohort: Cohort, seed: int) -> Evaluation:
    """One fit and one answer count.

    A cohort with exclusions has already cost a full fit, so a large one is evaluated on a sample of its people.
    """
    model, rng = cohort.model, np.random.default_rng(seed)
    prefs = select_fit_inputs(model, cohort.prefs.take(cohort.prefs.informative))
    split = Split.from_preferences(prefs, None, rng)
    owners = rng.permutation(np.unique(split.owner))
    held_out_count = int(np.clip(len(owners) // FOLD_COUNT, MIN_PEOPLE, _MAX_HELD_OUT_COUNT))
    answers = [max(count for count in split.answer_counts if count <= min(_MAX_ANSWER_COUNT, split.headline))]
    sample_size, notes = (
        max(_MIN_SAMPLE_SIZE, _MIN_ROWS_PER_FEATURE * model.recipe.width * len(owners) // len(prefs)),
        [],
    )
    if cohort.has_exclusions and split.unit == "people" and sample_size < len(owners):
        prefs = prefs.take((split.owner == UNKNOWN) | np.isin(split.owner, owners[:sample_size]))
        notes.append(f"This used a sample of {sample_size:,} people, so the full model may predict slightly better.")
    options = build_fit_options(model, prefs)
    result = evaluate(prefs, model.method, baselines=[], answers=answers, people=held_out_count, seed=seed, **options)
    return replace(result, notes=(*result.notes, *notes))


def summarize_holdouts(cohort: Cohort, max_task_count: int = 10) -> dict[str, Any] | None:
    """The mean absolute errors, and the rows of those tasks whose observed shares reveal no small group's answers."""
    if not (isinstance(cohort.model, Population) and cohort.answers.holdout.any()):
        return None
    try:
        table = cohort.model.evaluate_holdouts(cohort.answers)
    except InputError as error:
        _log.warning(f"The report has no holdout error. {error}")
        return None
    listed = table.filter(pl.col("answers") >= (0 if cohort.is_private else MIN_GROUP_SIZE))
    listed = listed.filter(pl.col("task").rank("dense") <= max_task_count * (not cohort.has_small_exclusion))
    names = Names(cohort.answers.items, cohort.embedder)
    return {
        "task_count": table["task"].n_unique(),
        "error": table["error"].abs().mean(),
        "expected_error": table["expected_error"].mean(),
        "rows": [row | {"name": names.find_name(row["item"])} for row in listed.to_dicts()],
    }
