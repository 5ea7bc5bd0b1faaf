"""The expected standard errors of a hierarchical fit, before any answers exist.

If a person's answers have the information I about their coefficients, whose covariance between people is S, then they
have the information (I^-1 + S)^-1 about the mean coefficients, as in a linear mixed model.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from popl.design._information import create_contrasts, encode_products, extract_tasks, stack_codings
from popl.design._products import format_level
from popl.design._reading import read_specification
from popl.design._specification import StudySpecification, create_level_series
from popl.design._tables import generate_design
from popl.preferences import read_levels
from popl.support import InputError, require_count

SAMPLE_SIZES = 100, 200, 400, 800
# A fit also infers people's spread, logit scales and lapses, which scale all effects together. In simulated fits, that
# adds about this variance to the logarithm of each effect, divided by the total number of choices.
_SCALE_VARIANCE = 5
_MAX_TASK_COUNT = 1000  # further versions repeat the information of the first


class _Term(NamedTuple):
    """An attribute's parameters, scaled so that at unit variance the difference of two levels has unit variance."""

    coding: np.ndarray  # (levels, parameters)
    labels: list[tuple[str, str | None]]  # the attribute and level of each effect
    contrasts: np.ndarray  # (effects, parameters)


def predict_standard_errors(
    source: Any,
    design: pl.DataFrame | None = None,
    *,
    sample_sizes: Sequence[int] = SAMPLE_SIZES,
    effect_size: float = 0.75,
    spread: float = 0.5,
) -> pl.DataFrame:
    """Predict the standard errors that `fit` will give, in logits. A 95% interval is 1.96 of them on each side.

    Args:
        source: Anything that `read_specification` takes.
        design: The tasks, whose versions are answered equally often. The default is `generate_design(source)`.
        sample_sizes: Numbers of respondents.
        effect_size: The root mean square of the average person's utility difference between two levels of an attribute,
            between the ends of a number's range, or between two items.
        spread: The standard deviation of such a difference between people.

    Returns:
        `respondents`, `attribute`, `level` and `standard_error`. As in `effects()`, a level is measured against its
        attribute's first, and a number has a slope per unit. An item is measured against the average item.
    """
    study = read_specification(source)
    for sample_size in sample_sizes:
        require_count("sample_sizes", sample_size, maximum=10**9)
    for name, value in ("effect_size", effect_size), ("spread", spread):
        if not (isinstance(value, Real) and 0 <= float(value) <= 5):
            raise InputError(f"{name} must be a number of logits from 0 to 5, not {value!r}.")
    tasks = extract_tasks(study, generate_design(study) if design is None else design)
    terms = _create_terms(study)
    codings = stack_codings([term.coding for term in terms])
    features = encode_products(tasks[: _MAX_TASK_COUNT // tasks.shape[1] + 1], codings)
    if study.none_label:
        features = np.pad(features, [(0, 0), (0, 0), (0, 1), (0, 1)])
        features[..., -1, -1] = 1
    informations = _compute_expected_informations(features, np.hypot(effect_size, spread), study.is_maxdiff)
    identity = np.eye(features.shape[-1])
    information = np.linalg.solve(identity + spread**2 * informations, informations).mean(axis=0)
    if np.linalg.matrix_rank(information) < len(information):
        raise InputError("design does not identify each effect. Use more tasks or versions.")
    scale_variance = _SCALE_VARIANCE * effect_size**2 / (tasks.shape[1] * (1 + study.is_maxdiff))
    covariance, errors, start = np.linalg.inv(information) + scale_variance * identity, [], 0
    for term in terms:
        block = slice(start, start := start + term.coding.shape[1])
        errors += np.sqrt(((term.contrasts @ covariance[block, block]) * term.contrasts).sum(axis=1)).tolist()
    effects = list(zip((label for term in terms for label in term.labels), errors, strict=True))
    rows = [(size, *label, error / size**0.5) for size in sample_sizes for label, error in effects]
    schema = {"respondents": pl.Int64, "attribute": pl.String, "level": pl.String, "standard_error": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _create_terms(study: StudySpecification) -> list[_Term]:
    terms = []
    for name, levels in study.levels.items():
        values, coding = read_levels(create_level_series(name, levels)), create_contrasts(len(levels)) / np.sqrt(2)
        labels: list[tuple[str, str | None]] = [(name, format_level(level)) for level in levels]
        if study.is_maxdiff:
            terms.append(_Term(coding, labels, coding))
        elif values.dtype == pl.String:
            terms.append(_Term(coding, labels[1:], coding[1:] - coding[0]))
        else:
            numbers = values.to_numpy()[:, None]
            terms.append(
                _Term((numbers - numbers.mean()) / np.ptp(numbers), [(name, None)], 1 / np.ptp(numbers)[None, None])
            )
    return terms


def _compute_expected_informations(
    features: np.ndarray, scale: float, has_worst: bool, draw_count: int = 200
) -> np.ndarray:
    """Each version's sum of X' (diag(p) - p p') X over its tasks, averaged over coefficients from N(0, scale^2 I).

    The worst pick is a choice by negated utilities among the alternatives that remain after a simulated best pick.
    """
    rng = np.random.default_rng(0)
    utilities = features @ rng.normal(0, scale, (features.shape[-1], draw_count))
    covariances = _compute_choice_covariances(utilities)
    if has_worst:
        perturbed = utilities + rng.gumbel(size=utilities.shape)
        is_best = perturbed == perturbed.max(axis=-2, keepdims=True)
        covariances += _compute_choice_covariances(np.where(is_best, -np.inf, -utilities))
    shape = len(features), -1, features.shape[-1]
    return features.reshape(shape).mT @ (covariances @ features).reshape(shape)


def _compute_choice_covariances(utilities: np.ndarray) -> np.ndarray:
    """The mean of diag(p) - p p' over the draws of (..., alternatives, draws) `utilities`."""
    weights = np.exp(utilities - utilities.max(axis=-2, keepdims=True))
    probabilities = weights / weights.sum(axis=-2, keepdims=True)
    diagonals = probabilities.mean(axis=-1, keepdims=True) * np.eye(utilities.shape[-2])
    return diagonals - probabilities @ probabilities.mT / utilities.shape[-1]
