"""The table of a study's tasks, and the long table that joins respondents' answers to it."""

from typing import Any

import numpy as np
import polars as pl

from popl.design._information import compute_task_d_error
from popl.design._reading import read_specification
from popl.design._search import search_tasks
from popl.design._specification import StudySpecification, create_level_series
from popl.preferences import LEVEL_NUMBER, OFFERS_NONE, read_levels, sort_levels
from popl.support import InputError

_TASK_KEYS = ["version", "task"]


def generate_design(
    source: Any,
    *,
    task_count: int | None = None,
    alternative_count: int | None = None,
    version_count: int | None = None,
    holdout_count: int | None = None,
    none: bool | str | None = None,
    seed: int | None = None,
) -> pl.DataFrame:
    """Generate balanced, D-efficient choice tasks or MaxDiff sets. An option replaces the setting in `source`.

    Args:
        source: Anything that `read_specification` takes.
        task_count: The number of tasks in each version, excluding the holdout tasks.
        alternative_count: The number of alternatives in each task, excluding "none": 2 to 5, or 3 to 7 for MaxDiff.
        version_count: The number of different questionnaires.
        holdout_count: The number of additional tasks that all versions share and that a fit excludes.
        none: Whether "none of these" is offered, or its label. It has no row.
        seed: The random seed.

    Returns:
        A row for each alternative: `version`, `task` and `alternative`, all from 1; `holdout`, 0 or 1; and a column
        for each attribute, or `item`. A category whose levels are not listed in natural order also has the column
        `NAME_level_number`, from which a fit takes their order.
    """
    counts = {"tasks": task_count, "alternatives": alternative_count, "versions": version_count}
    study = read_specification(source, **counts, holdouts=holdout_count, none=none, seed=seed)
    space, rng = study.create_product_space(), np.random.default_rng(study.seed)
    holdouts = np.zeros((0, study.alternative_count, len(study.levels)), int)
    if study.holdout_count:
        holdouts = search_tasks(space, (1, study.holdout_count, study.alternative_count), holdouts, rng)[0]
    tasks = search_tasks(space, (study.version_count, study.task_count, study.alternative_count), holdouts, rng)
    if compute_task_d_error(space.level_counts, tasks) == np.inf:
        raise InputError(
            f"With tasks = {study.task_count} and versions = {study.version_count}, no design was found that "
            "identifies every effect. Use more tasks or versions."
        )
    indices = np.ceil(np.arange(1, len(holdouts) + 1) * study.task_count / (len(holdouts) + 1)).astype(int)
    tasks = np.insert(tasks, indices, holdouts, axis=1)
    is_holdout = np.insert(np.zeros(study.task_count, int), indices, 1)
    keys = dict(zip(("version", "task", "alternative"), np.indices(tasks.shape[:3]).reshape(3, -1) + 1, strict=True))
    columns = dict(zip(study.levels, tasks.reshape(-1, len(study.levels)).T, strict=True))
    attributes = {name: create_level_series(name, study.levels[name])[columns[name]] for name in columns}
    numbers = {name + LEVEL_NUMBER: columns[name] + 1 for name in study.attributes if _has_custom_order(study, name)}
    return pl.DataFrame(keys | {"holdout": is_holdout[keys["task"] - 1]} | attributes | numbers)


def _has_custom_order(study: StudySpecification, name: str) -> bool:
    values = read_levels(create_level_series(name, study.attributes[name]))
    return values.dtype == pl.String and sort_levels(values.to_list()) != values.to_list()


def mark_none_option(specification: StudySpecification, design: pl.DataFrame) -> pl.DataFrame:
    """If the study offers "none", add `offers_none`, so that a task with no chosen row is read as that choice."""
    return design.with_columns([pl.lit(1).alias(OFFERS_NONE)] if specification.none_label else [])


def create_answer_table(
    specification: StudySpecification, design: pl.DataFrame, responses: pl.DataFrame
) -> pl.DataFrame:
    """Create the long table of answers that `read_preferences` reads with no options.

    Args:
        specification: The study.
        design: From `generate_design`.
        responses: A row for each answered task: `annotator`, `version`, `task`, `best` (the alternative's number, or 0
            for "none"), `worst` (for MaxDiff), and any profile columns.

    Returns:
        A row for each alternative of each response: `annotator`, the columns of `design`, `offers_none` if the study
        has that option, the flag `choice` or the flags `best` and `worst`, and the profile columns.
    """
    answer_names = ["best", "worst"] if specification.is_maxdiff else ["best"]
    for name in {"annotator", *_TASK_KEYS, *answer_names} - set(responses.columns):
        raise InputError(f"responses has no column {name!r}, only {', '.join(responses.columns)}.")
    profile_names = [name for name in responses.columns if name not in ("annotator", *_TASK_KEYS, "best", "worst")]
    responses = responses.with_columns(pl.col(*_TASK_KEYS, *answer_names).cast(pl.Int64))
    for version, task in responses.join(design, _TASK_KEYS, "anti").select(_TASK_KEYS).head(1).rows():
        raise InputError(f"responses has version {version} and task {task}, which is not in the design.")
    for name in answer_names:
        minimum = 0 if name == "best" and specification.none_label else 1
        is_valid = pl.col(name).is_between(minimum, specification.alternative_count)
        for value in responses.filter(~is_valid)[name].head(1):
            raise InputError(f"responses has {name} = {value}, outside {minimum} to {specification.alternative_count}.")
    design = mark_none_option(specification, design)
    flags = {name: (pl.col(name) == pl.col("alternative")).cast(pl.Int8) for name in answer_names}
    flags = flags if specification.is_maxdiff else {"choice": flags["best"]}
    table = responses.join(design, _TASK_KEYS, maintain_order="left_right").with_columns(**flags)
    return table.select("annotator", *design.columns, *flags, *profile_names)
