"""The Fisher information of a design under the multinomial logit with equal utilities, and its D-error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from popl.design._reading import read_specification
from popl.design._specification import StudySpecification, create_level_series
from popl.support import InputError


def create_contrasts(level_count: int) -> np.ndarray:
    """Return the (level_count, level_count - 1) orthonormal Helmert contrasts."""
    sizes, rows = np.arange(1, level_count), np.arange(level_count)[:, None]
    return ((rows < sizes) - (rows == sizes) * sizes) / np.sqrt(sizes * (sizes + 1))


def stack_codings(codings: Sequence[np.ndarray]) -> np.ndarray:
    """From a (levels, parameters) matrix for each attribute to (attributes, max levels, all parameters)."""
    ends = np.cumsum([coding.shape[1] for coding in codings])
    stacked = np.zeros((len(codings), max(map(len, codings)), ends[-1]))
    for block, coding, end in zip(stacked, codings, ends, strict=True):
        block[: len(coding), end - coding.shape[1] : end] = coding
    return stacked


def encode_products(products: np.ndarray, codings: np.ndarray) -> np.ndarray:
    """From (..., attributes) level indices to (..., parameters). `codings` is from `stack_codings`."""
    return sum((coding[products[..., index]] for index, coding in enumerate(codings)), np.zeros(()))


def compute_information(features: np.ndarray) -> np.ndarray:
    """Sum X' (I / J - 1 1' / J^2) X over the tasks of (..., tasks, J alternatives, parameters) `features`."""
    centered = (features - features.mean(axis=-2, keepdims=True)).reshape(*features.shape[:-3], -1, features.shape[-1])
    return centered.mT @ centered / features.shape[-2]


def extract_tasks(study: StudySpecification, design: pl.DataFrame) -> np.ndarray:
    """Return the (versions, tasks, alternatives, attributes) level indices of `design`, without its holdout tasks."""
    keys = ["version", "task", "alternative"]
    for name in (name for name in (*keys, *study.levels) if name not in design.columns):
        raise InputError(f"design has no column {name!r}, only {', '.join(design.columns)}.")
    design = design.filter(pl.col("holdout") == 0 if "holdout" in design.columns else True).sort(keys)
    sizes = [design[keys[:count]].group_by(pl.all()).len()["len"] for count in (1, 2)]
    if any(size.n_unique() != 1 for size in sizes):
        raise InputError("design must have the same number of tasks in each version, and of alternatives in each task.")
    columns = []
    for name, levels in study.levels.items():
        values = create_level_series(name, levels)
        cells = design[name].cast(values.dtype, strict=False)
        columns.append(indices := cells.replace_strict(values, range(len(levels)), default=-1).to_numpy())
        if indices.min() < 0:
            raise InputError(f"design has {name} = {design[name][int(indices.argmin())]!r}, which is not a level.")
    return np.column_stack(columns).reshape(len(sizes[0]), -1, sizes[1][0], len(columns))


def compute_d_error(source: Any, design: pl.DataFrame) -> float:
    """Compute det(information) ^ (-1 / parameters) for one respondent, with the information averaged over versions.

    The model has main effects only, with each attribute in effects coding and all utilities equal. Lower is better.

    Args:
        source: Anything that `read_specification` takes.
        design: As from `generate_design`. Its holdout tasks do not count.

    Returns:
        The D-error, or infinity if the design does not identify each effect.
    """
    study = read_specification(source)
    return compute_task_d_error(tuple(map(len, study.levels.values())), extract_tasks(study, design))


def compute_task_d_error(level_counts: Sequence[int], tasks: np.ndarray) -> float:
    """`compute_d_error` of (versions, tasks, alternatives, attributes) level indices."""
    codings = stack_codings([np.vstack([np.eye(count - 1), -np.ones(count - 1)]) for count in level_counts])
    information = sum((compute_information(encode_products(version, codings)) for version in tasks), np.zeros(()))
    eigenvalues = np.linalg.eigvalsh(information / len(tasks))
    return float(np.exp(-np.log(eigenvalues).mean())) if eigenvalues[0] > 1e-10 * eigenvalues[-1] else np.inf
