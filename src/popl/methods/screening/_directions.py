"""The default monotone constraints, and the evidence that contradicts a constraint."""

import logging
import re

import numpy as np

from popl.features import VIOLATION_SIGNS, Recipe, format_curve_block
from popl.methods.screening._data import ScreeningData
from popl.methods.screening._logit import PooledLogit
from popl.methods.screening._options import NO_CONSTRAINT
from popl.support.arrays import concatenate_ranges

_log = logging.getLogger(__name__)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_PRICE_WORD = re.compile(r"(price|cost|fare|fee)s?", re.IGNORECASE)
_MIN_SLOPE_Z, _MIN_SEGMENT_Z, _MIN_SEGMENT_LOGITS = 3, 4, 0.2
_MIN_GROUP_LOG_RATIO, _MIN_GROUP_FRACTION, _MIN_PERSON_CHOICES = 6, 0.05, 3


def _find_price_numbers(recipe: Recipe) -> list[str]:
    """Return the numbers with price, cost, fare or fee as a word or camelCase part of their name, except flags."""
    if recipe.ranges is None:
        return []
    return [
        name
        for name, limits in zip(recipe.attributes.numbers, recipe.ranges.T.tolist(), strict=True)
        if any(map(_PRICE_WORD.fullmatch, _WORD.findall(name))) and (name in recipe.curves or limits != [0, 1])
    ]


def select_directions(
    recipe: Recipe, user_directions: dict[str, str], model: PooledLogit | None, curve_columns: dict[str, np.ndarray]
) -> dict[str, str]:
    """Return the constraints of the fit, in column order. A constant number has no effect and needs none.

    `model` is None if the table was not screened. `curve_columns` gives its columns for each established curve.
    """
    defaults = {} if model is None else dict.fromkeys(_find_price_numbers(recipe), "decreasing")
    candidates = {
        name: direction
        for index, name in enumerate(recipe.attributes.numbers)
        if (direction := (defaults | user_directions).get(name, NO_CONSTRAINT)) != NO_CONSTRAINT
        and recipe.scaling.factor[index]
    }
    if model is None or not candidates:
        return candidates
    statistics = _compute_person_statistics(model.data, list(map(recipe.attributes.numbers.index, candidates)))
    directions = {}
    for (name, direction), person_statistics in zip(candidates.items(), statistics.T, strict=True):
        sign, trend = VIOLATION_SIGNS[direction], "rises" if direction == "decreasing" else "falls"
        scope = _test_pooled_effect(recipe, name, sign, model, curve_columns.get(name))
        scope = scope or _test_group(sign * person_statistics)
        if scope is None or name in user_directions:
            directions[name] = direction
        if scope and name in user_directions:
            _log.warning(
                f"The data contradict the constraint that {name} is {direction}: utility {trend} with {name} {scope}. "
                "The constraint is kept, since `constraints` names it."
            )
        elif scope:
            _log.warning(
                f"{name} is not constrained to be decreasing, as a price is by default: utility rises with {name} "
                f'{scope}. To impose the constraint, pass constraints={{"{name}": "decreasing"}}.'
            )
    return directions


def _test_pooled_effect(
    recipe: Recipe, name: str, sign: int, model: PooledLogit, curve_columns: np.ndarray | None
) -> str | None:
    """Wald tests of the average slope, and of the difference between each two knots of an established curve."""
    index, factor = recipe.attributes.numbers.index(name), recipe.scaling.factor
    slope = np.eye(1, len(model.coefficients), index)
    if sign * model.coefficients[index] > _MIN_SLOPE_Z * model.compute_standard_errors(slope)[0]:
        return "on average"
    if curve_columns is None:
        return None
    curve = recipe.curves[name]
    knots = np.unique(curve.knots.clip(*curve.ends))
    points = np.outer(knots - knots[0], slope[0] * factor[index])
    curve_values = curve.encode(knots) * factor[recipe.blocks[format_curve_block(name)]]
    points[:, curve_columns] = curve_values[:, curve.inlier_mask]
    lower, upper = np.triu_indices(len(points), 1)
    contrasts = sign * (points[upper] - points[lower])
    changes = contrasts @ model.coefficients
    z_scores = changes * (changes > _MIN_SEGMENT_LOGITS) / model.compute_standard_errors(contrasts).clip(1e-12)
    if z_scores[best := z_scores.argmax()] > _MIN_SEGMENT_Z:
        return f"from {knots[lower[best]]:.6g} to {knots[upper[best]]:.6g}"
    return None


def _compute_person_statistics(data: ScreeningData, number_indices: list[int]) -> np.ndarray:
    """(named people, numbers) score statistics for a slope of 0, each approximately N(0, 1) under that hypothesis.

    The statistic is `e'y / sqrt(sum(e^2) / alternatives)`. y indicates the chosen items, and e is the number's
    deviation from the choice's mean after regression on the person's other attributes. So a person who always
    chooses the expensive mode of travel is no evidence about the slope of its cost.
    """
    choice_counts, alternative_counts = np.diff(data.person_starts), np.diff(data.choice_starts) + 1
    people = np.flatnonzero(data.is_named & (choice_counts >= _MIN_PERSON_CHOICES))
    statistics = np.zeros((len(people), len(number_indices)))
    if not len(people):
        return statistics
    differences = data.compute_differences(data.linear_columns)
    means = data.build_choice_sums(1 / alternative_counts[data.choice_indices]) @ differences
    # With these rows, `deviations' deviations` of a choice is the covariance of its alternatives.
    deviations = differences - (means / (1 + alternative_counts**-0.5)[:, None]).take(data.choice_indices, axis=0)
    deviations *= np.sqrt(data.choice_weights / alternative_counts)[data.choice_indices, None]
    scores, row_starts = -(data.person_sums @ means)[people], data.choice_starts[data.person_starts]
    row_counts, width = np.diff(row_starts)[people], differences.shape[1]
    for row_count in np.unique(row_counts):
        group = np.flatnonzero(row_counts == row_count)
        for batch in np.array_split(group, 1 + len(group) * width**2 // 2**22):
            row_indices = concatenate_ranges(row_starts[people[batch]], row_counts[batch])
            rows = deviations[row_indices].reshape(len(batch), row_count, width)
            information = rows.mT @ rows
            information += (1e-2 + 1e-9 * information.max()) * np.eye(width)
            influence = np.linalg.solve(information, np.eye(width)[:, number_indices])
            variances = influence[:, number_indices, np.arange(len(number_indices))]
            statistics[batch] = np.einsum("pc,pcn->pn", scores[batch], influence) / np.sqrt(variances)
    return statistics


def _test_group(statistics: np.ndarray, *, max_statistic: int = 6, iteration_count: int = 200) -> str | None:
    """The likelihood ratio of two mixtures of N(mean, 1): with any means, and with means of at most 0.

    The mixing weights are nonparametric maximum likelihood estimates on a grid (Kiefer and Wolfowitz 1956), by EM.
    """
    if not (statistics > 2).any():
        return None
    values, counts = np.unique(statistics.clip(-max_statistic, max_statistic).round(1), return_counts=True)
    means = np.arange(-max_statistic, max_statistic + 0.5, 0.5)
    densities = np.exp(-np.square(values[:, None] - means) / 2)
    weights = np.array([np.ones(len(means)), means <= 0])
    for _ in range(iteration_count):
        weights *= (counts / (weights @ densities.T)) @ densities / counts.sum()
    unrestricted, restricted = np.log(weights @ densities.T) @ counts
    fraction = weights[0, means > 0].sum()
    if unrestricted - restricted > _MIN_GROUP_LOG_RATIO and fraction >= _MIN_GROUP_FRACTION:
        return f"for about {fraction:.0%} of the people"
    return None
