"""The blocks of the design matrix: uncorrelated columns that share a prior scale."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from popl.features import (
    ATTRIBUTES,
    ITEM_OFFSETS,
    OUTSIDE_OPTION,
    POOLED_REWARD,
    RUBRIC,
    STYLE,
    format_curve_block,
    format_interaction_block,
)
from popl.methods._newton import compute_principal_axes
from popl.methods._pooled import fit_pooled
from popl.methods._problem import Problem
from popl.methods.mixture import _config
from popl.support.arrays import subsample_indices

POSITIONS, _POOLED = "(positions)", "(pooled)"
_MAX_BLOCK_WIDTH, _AXIS_COUNT = 256, 32  # a wider dense block is reduced to _AXIS_COUNT principal axes
_MAX_POSITION_COUNT = 16


class Block(NamedTuple):
    heads: sparse.csr_array  # (columns, features)
    units: np.ndarray  # (columns,)
    spread: float
    row_values: sparse.csr_array | None = (
        None  # (rows, columns), if the columns depend on the row and not only on its items
    )
    prior_mean: float = 0
    has_relevance: bool = True  # whether one learned scale can shrink the shared reward and the factors together


def create_blocks(
    problem: Problem, positions: np.ndarray, rng: np.random.Generator
) -> tuple[dict[str, Block], np.ndarray]:
    """The blocks by name, and the (axes, features) heads of the dense ones, which come first."""
    recipe, features = problem.recipe, problem.features
    dense_blocks, sparse_blocks, row_blocks = {}, {}, _create_position_blocks(positions, problem)
    axes, is_truncated = np.zeros((0, features.width), np.float32), np.zeros(features.width, bool)
    for name, columns in recipe.blocks.items():
        if name == ATTRIBUTES or columns[0] < features.dense_width:
            dense_blocks[name] = _create_dense_block(name, problem, row_blocks.get(POSITIONS), rng)
            axes = np.vstack([axes, dense_blocks[name].heads.toarray()])
            is_truncated[columns] = len(columns) > _MAX_BLOCK_WIDTH
        else:
            sparse_blocks[name] = _create_indicator_block(name, problem)
    if recipe.has_trained_head:
        row_blocks[_POOLED] = _create_pooled_block(problem, np.ones_like(is_truncated), axes[:0], rng)
    elif is_truncated.any() and POOLED_REWARD not in recipe.blocks:
        row_blocks[_POOLED] = _create_pooled_block(problem, is_truncated, axes[abs(axes) @ is_truncated > 0], rng)
    return dense_blocks | sparse_blocks | row_blocks, axes


def _get_block_prior(name: str, problem: Problem) -> tuple[float, float]:
    """A block's size in units, and its spread."""
    recipe = problem.recipe
    if name in map(format_curve_block, recipe.curves):
        return _config.CURVE_SIZE / len(recipe.curves) ** 0.5, _config.MINOR_SPREAD
    if name in (format_interaction_block(*pair) for pair in recipe.interactions):
        return 1, 0
    if name in (ATTRIBUTES, STYLE, RUBRIC):
        return 1, 1
    is_correction = name != OUTSIDE_OPTION and (
        recipe.has_trained_head or (name == ITEM_OFFSETS and ATTRIBUTES in recipe.blocks)
    )
    is_main = len(recipe.blocks[name]) == 1 or len(recipe.blocks) == 1 + recipe.outside
    # An indicator adds the same variance to every margin, which single answers confound with the logit's noise.
    is_identified = recipe.blocks[name][0] < problem.features.dense_width or problem.choices.identifies_covariance
    spread = (1 if is_identified else _config.UNIDENTIFIED_FACTOR) if is_main else _config.MINOR_SPREAD
    return _config.CORRECTION_SIZE if is_correction else 1, spread


def _create_dense_block(name: str, problem: Problem, positions: Block | None, rng: np.random.Generator) -> Block:
    columns, (size, spread) = problem.recipe.blocks[name], _get_block_prior(name, problem)
    is_wide = len(columns) > _MAX_BLOCK_WIDTH
    scale = np.isin(np.arange(problem.features.width), columns) * (problem.damping if is_wide else np.float32(1))
    axis_count = _AXIS_COUNT if is_wide else _MAX_BLOCK_WIDTH
    variances, axes = compute_principal_axes(problem.sample_differences, scale, axis_count, rng)
    if name in map(format_curve_block, problem.recipe.curves):
        variances, axes = _remove_collinear_axes(problem, positions, variances, axes)
    priors = 1 / (variances + variances[0] * _config.MIN_AXIS_VARIANCE + 1e-30) if is_wide else np.ones(len(axes))
    units = size * np.sqrt(priors / (priors @ variances or priors.sum() or 1))
    return Block(sparse.csr_array(axes * scale), units, spread)


def _remove_collinear_axes(
    problem: Problem, positions: Block | None, variances: np.ndarray, axes: np.ndarray, min_fraction: float = 1e-3
) -> tuple[np.ndarray, np.ndarray]:
    """Drop a curve's axes that the attributes and positions explain to within `min_fraction` of their variance.

    That happens where, for example, only one plan has a price of 0.
    """
    sample, is_used = problem.sample_differences, variances > 1e-6 * variances.max()
    linear = sample.compute_rewards(problem.recipe.blocks[ATTRIBUTES][:, None] == np.arange(problem.features.width))
    if positions and positions.row_values is not None:
        rows = subsample_indices(problem.row_count, len(sample))
        linear = np.hstack([linear, positions.row_values[rows].toarray() * problem.choices.signs[rows, None]])
    splines = sample.compute_rewards(axes[is_used]).astype(float) / np.sqrt(variances[is_used])
    residuals = splines - linear @ np.linalg.lstsq(linear, splines, rcond=1e-5)[0]
    fractions, rotation = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    if (is_kept := fractions > min_fraction).all():
        return variances, axes
    reduced_axes = rotation[:, is_kept].T / np.sqrt(variances[is_used]) @ axes[is_used]
    reduced_axes = np.linalg.qr(reduced_axes.T)[0].T.astype(np.float32)
    return np.square(sample.compute_rewards(reduced_axes)).mean(axis=0), reduced_axes


def _create_indicator_block(name: str, problem: Problem) -> Block:
    """An item without comparisons gets no column. `PosteriorBuilder` draws its weight from the prior."""
    columns, (size, spread) = problem.recipe.blocks[name], _get_block_prior(name, problem)
    values = problem.winner_minus_loser @ problem.features.indicators[:, columns - problem.features.dense_width]
    columns = columns[np.unique(values.indices)] if name == ITEM_OFFSETS else columns
    are_names = problem.recipe.blocks.keys() - {OUTSIDE_OPTION} == {name} == {ITEM_OFFSETS}
    has_relevance = not (are_names and problem.choices.identifies_covariance)
    size = size if has_relevance else _config.NAME_SIZE
    units = np.full(len(columns), size / np.sqrt(values.count_nonzero() / values.shape[0] or 1))
    heads = sparse.eye_array(problem.recipe.width, dtype=np.float32, format="csr")[columns]
    return Block(heads, units, spread, has_relevance=has_relevance)


def _create_position_blocks(positions: np.ndarray, problem: Problem) -> dict[str, Block]:
    """A shared constant for each display position. It enters the likelihood, but no item's reward."""
    rows = positions[:, problem.choices.rows]
    if (count := min(rows.max() + 1, _MAX_POSITION_COUNT)) < 2:
        return {}
    chosen, rejected = (sparse.csr_array(np.asarray(side[:, None] == np.arange(count), np.float32)) for side in rows)
    values = sparse.diags_array(problem.choices.signs) @ (chosen - rejected)
    heads = sparse.csr_array((count, problem.recipe.width), dtype=np.float32)
    return {POSITIONS: Block(heads, np.full(count, 0.5**0.5), 0, values)}


def _create_pooled_block(
    problem: Problem, is_included: np.ndarray, axes: np.ndarray, rng: np.random.Generator
) -> Block:
    """The pooled reward on the included features, minus its projection on `axes`. A row's value is out of fold."""
    pooled, sample = fit_pooled(problem, rng), problem.sample_differences
    heads = np.vstack([pooled.fold_heads, pooled.head]) * is_included
    heads -= np.linalg.lstsq(sample.compute_rewards(axes), sample.compute_rewards(heads), rcond=1e-4)[0].T @ axes
    by_fold = np.vstack([batch.compute_rewards(heads) for batch in problem.iterate_differences()])
    # A row that counts n times has n - 1 copies in the other folds.
    changes = by_fold[np.arange(problem.row_count), pooled.row_folds] - by_fold[:, -1]
    values = (by_fold[:, -1] + changes / problem.choices.row_weights.clip(1)) * problem.choices.signs
    return Block(sparse.csr_array(heads[-1:]), np.ones(1), _config.MINOR_SPREAD, sparse.csr_array(values[:, None]), 1)
