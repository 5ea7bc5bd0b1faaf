"""Deterministic forward selection of curves and interactions."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from popl.features import MAX_TABLE_NUMBERS, Recipe, format_curve_block, format_interaction_block, multiply_columns
from popl.methods._problem import Problem
from popl.methods.screening._data import ScreeningData
from popl.methods.screening._directions import select_directions
from popl.methods.screening._logit import BlockEstimate, PooledLogit

_SLAB_SCALE = 0.3  # the prior root mean square utility of a curve or interaction that exists, in logits
_MIN_CURVE_ODDS, _MIN_INTERACTION_ODDS = 20, 200  # at prior odds of 1 to the number of candidates
_MIN_EFFECT_SIZE = 0.1  # root mean square logits
_MAX_INTERACTIONS, _MAX_CANDIDATE_COLUMNS = 4, 64


class Screening(NamedTuple):
    nonlinear_numbers: list[str]
    interactions: list[tuple[str, str]]  # in addition to those of the problem's recipe
    directions: dict[str, str]


def screen_attributes(
    problem: Problem, user_directions: dict[str, str], *, finds_interactions: bool = True
) -> Screening:
    """Forward selection by score tests in a pooled multinomial logit: first curves, then interactions."""
    recipe = problem.recipe
    if not 0 < len(recipe.attributes.kinds) <= MAX_TABLE_NUMBERS:
        return Screening([], [], select_directions(recipe, user_directions, None, {}))
    data = ScreeningData.from_problem(problem)
    named_blocks = [recipe.blocks[format_interaction_block(*pair)] for pair in recipe.interactions]
    outlier_ramps = [
        recipe.blocks[format_curve_block(name)][~curve.inlier_mask] for name, curve in recipe.curves.items()
    ]
    columns = np.concatenate([data.linear_columns, *named_blocks, *outlier_ramps])
    design = np.column_stack([data.compute_differences(columns), data.position_signs])
    model = PooledLogit.fit(data, design, np.zeros(0), has_item_effects=bool(recipe.offsets or recipe.encoder))
    model, curve_columns, nonlinear_numbers = _select_curves(recipe, model)
    directions = select_directions(recipe, user_directions, model, curve_columns)
    return Screening(nonlinear_numbers, _select_interactions(recipe, model) if finds_interactions else [], directions)


def _select_curves(recipe: Recipe, model: PooledLogit) -> tuple[PooledLogit, dict[str, np.ndarray], list[str]]:
    """Return the model with every significant curve, each one's columns, and the names of those of practical size."""
    curve_columns: dict[str, np.ndarray] = {}
    data, nonlinear_numbers = model.data, set()
    while True:
        significant = {}
        for name, curve in recipe.curves.items():
            if name not in curve_columns:
                candidate = data.compute_differences(recipe.blocks[format_curve_block(name)][curve.inlier_mask])
                linear = data.compute_differences(data.attribute_columns[name])
                estimate = model.estimate_block(candidate, linear, linear)
                if _compute_log_odds(estimate, len(recipe.curves)) > np.log(_MIN_CURVE_ODDS):
                    significant[name] = candidate
                    if estimate.effect_size >= _MIN_EFFECT_SIZE:
                        nonlinear_numbers.add(name)
        if not significant:
            return model, curve_columns, [name for name in recipe.curves if name in nonlinear_numbers]
        start = model.design.shape[1]
        for name, candidate in significant.items():
            curve_columns[name] = start + np.arange(candidate.shape[1])
            start += candidate.shape[1]
        model = model.add_columns(np.hstack(list(significant.values())))


def _select_interactions(recipe: Recipe, model: PooledLogit) -> list[tuple[str, str]]:
    data = model.data
    names = [name for name in recipe.attributes.kinds if name in data.attribute_columns]
    centred = {name: data.centre_attribute(name) for name in names}
    pairs = [
        (first, second)
        for first, second in combinations(sorted(names, key=lambda name: name in recipe.attributes.numbers), 2)
        if not {(first, second), (second, first)} & set(recipe.interactions)
        and centred[first].shape[1] * centred[second].shape[1] <= _MAX_CANDIDATE_COLUMNS
    ]
    selected: list[tuple[str, str]] = []
    while len(selected) < min(_MAX_INTERACTIONS, len(pairs)):
        best_log_odds, best = np.log(_MIN_INTERACTION_ODDS), None
        for pair in _shortlist_pairs(model, centred, [pair for pair in pairs if pair not in selected]):
            first, second = (centred[name] for name in pair)
            candidate = data.incidence @ multiply_columns(first, second)
            estimate = model.estimate_block(candidate, data.incidence @ first, data.incidence @ second)
            log_odds = _compute_log_odds(estimate, len(pairs))
            if log_odds > best_log_odds and estimate.effect_size >= _MIN_EFFECT_SIZE:
                best_log_odds, best = log_odds, (pair, candidate)
        if best is None:
            break
        selected.append(best[0])
        model = model.add_columns(best[1])
    return selected


def _shortlist_pairs(
    model: PooledLogit, centred: dict[str, np.ndarray], pairs: list[tuple[str, str]], *, shortlist_size: int = 5
) -> list[tuple[str, str]]:
    """Return the pairs with the largest `(sum(z^2) - k) / sqrt(k)` over their k product columns.

    z is the column's score over its standard deviation, ignoring the model's other columns and the correlation between
    the rows of a choice. That takes three matrix products for all pairs together.
    """
    if len(pairs) <= shortlist_size:
        return pairs
    data, values = model.data, np.hstack(list(centred.values()))
    weights, squares = model.row_weights * (1 - model.probabilities), np.square(values)
    scores = values.T @ (values * (data.incidence.T @ model.row_weights)[:, None])
    cross_products = values[data.chosen] * values[data.rejected] * np.sqrt(weights)[:, None]
    variances = (
        squares.T @ (squares * (abs(data.incidence).T @ weights)[:, None]) - 2 * cross_products.T @ cross_products
    )
    widths = np.array([columns.shape[1] for columns in centred.values()])
    starts = np.cumsum(widths) - widths
    excess = np.square(scores) / variances.clip(1e-6) - 1
    statistics = np.add.reduceat(np.add.reduceat(excess, starts), starts, axis=1) / np.sqrt(np.outer(widths, widths))
    indices = {name: index for index, name in enumerate(centred)}
    return sorted(pairs, key=lambda pair: -statistics[indices[pair[0]], indices[pair[1]]])[:shortlist_size]


def _compute_log_odds(estimate: BlockEstimate, candidate_count: int) -> float:
    return estimate.compute_log_bayes_factor(_SLAB_SCALE) - float(np.log(candidate_count))
