"""The default model's log-likelihood and its gradient, as kernels. docs/method.md has the formulas."""

from typing import Any

import numpy as np

from popl.kernels import inlined, kernel
from popl.kernels.lanes import LANES, broadcast, get_first, load, set_first, store, sum_lanes
from popl.methods.mixture._config import COMPONENT_COUNT, LAPSE_LOGIT_MEAN
from popl.methods.mixture._model import (
    BETWEEN,
    COVARIATE,
    LAPSE,
    LOG_SCALE,
    LOG_WIDTHS,
    MEAN,
    RELEVANCE,
    RESIDUAL_SD,
    SCALARS,
    SPREAD,
    WITHIN,
    Buffers,
    ModelData,
    Parameters,
)
from popl.methods.mixture._row_kernels import accumulate_people, add_to_row


@inlined
def _get_scalar(data: ModelData, parameters: Parameters, lane: int) -> float:
    return data.prior_sds[SCALARS, lane] * parameters.hyperparameters[SCALARS, lane]


@inlined
def _compute_widths(data: ModelData, parameters: Parameters, component: int) -> Any:
    """What multiplies the WITHIN hyperparameters to give a component's standard deviations."""
    width = np.exp(_get_scalar(data, parameters, LOG_WIDTHS + component))
    return load(data.prior_sds, WITHIN) * set_first(broadcast(width), 1)


@kernel
def transform_parameters(data: ModelData, parameters: Parameters, buffers: Buffers) -> float:
    """Writes `buffers.natural`, and returns the lapse rate."""
    natural, hyperparameters, axis_count = buffers.natural, parameters.hyperparameters, data.dense.shape[1]
    for block, scales in enumerate(parameters.block_scales):
        lanes = set_first(broadcast(scales[SPREAD] * data.spreads[block]), scales[MEAN])
        store(natural.block_scales, block, lanes * scales[RELEVANCE])
    for column in range(len(data.units)):
        scaled = load(parameters.loadings, column) * load(natural.block_scales, data.block_indices[column])
        store(natural.loadings, column, scaled * data.units[column] + set_first(broadcast(0), data.prior_means[column]))
    np.dot(data.dense, natural.loadings[:axis_count], natural.entry_rewards)
    np.dot(buffers.slope_rows, natural.loadings[:axis_count], natural.slopes)
    for slope, factor in np.ndindex(natural.slopes.shape):
        buffers.slopes_by_factor[slope // LANES, factor, slope % LANES] = natural.slopes[slope, factor]
    starts, columns, values = data.indicators
    for entry in range(len(data.dense) if len(values) else 0):
        for index in range(starts[entry], starts[entry + 1]):
            add_to_row(natural.entry_rewards, entry, load(natural.loadings, columns[index]) * values[index])
    between = load(hyperparameters, BETWEEN) * load(data.prior_sds, BETWEEN)
    base = set_first(broadcast(0), _get_scalar(data, parameters, LOG_SCALE))
    for component in range(COMPONENT_COUNT):
        store(natural.component_means, component, between * load(parameters.component_means, component) + base)
        sds = load(hyperparameters, WITHIN) * _compute_widths(data, parameters, component)
        store(natural.component_sds, component, sds)
    effect_sds = load(hyperparameters, COVARIATE) * load(data.prior_sds, COVARIATE)
    for level in range(len(natural.covariate_effects)):
        store(natural.covariate_effects, level, effect_sds * load(parameters.covariate_effects, level))
    np.dot(data.pattern_rows, natural.covariate_effects, natural.pattern_shifts)
    return 1 / (1 + np.exp(-LAPSE_LOGIT_MEAN - _get_scalar(data, parameters, LAPSE)))


@kernel
def compute_gradient(
    data: ModelData, parameters: Parameters, assignments: np.ndarray, buffers: Buffers, out: Parameters
) -> float:
    """Writes the log-likelihood's gradient to `out`, and returns the sum of the squared residuals.

    A person's weight multiplies their gradient along the shared parameters, and not along their own latents.
    """
    lapse_rate = transform_parameters(data, parameters, buffers)
    natural, gradient, hyperparameters = buffers.natural, buffers.gradient, parameters.hyperparameters
    for table in gradient:
        _clear(table)
    _clear(out.hyperparameters)
    buffers.residual_gradient[0] = 0
    lapse_gradient, square_sum = accumulate_people(data, parameters, assignments, buffers, lapse_rate, out.latents)
    starts, columns, values = data.indicators
    for entry in range(len(data.dense) if len(values) else 0):
        for index in range(starts[entry], starts[entry + 1]):
            add_to_row(gradient.loadings, columns[index], load(gradient.entry_rewards, entry) * values[index])
    of_entries = np.dot(data.dense.T, gradient.entry_rewards)
    of_slopes = np.dot(buffers.slope_rows.T, gradient.slopes)
    for axis in range(data.dense.shape[1]):
        store(gradient.loadings, axis, load(of_entries, axis) + load(of_slopes, axis))
    for column, block in enumerate(data.block_indices):
        scaled = load(gradient.loadings, column) * data.units[column]
        store(out.loadings, column, scaled * load(natural.block_scales, block))
        add_to_row(gradient.block_scales, block, scaled * load(parameters.loadings, column))
    for block, scales in enumerate(parameters.block_scales):
        lanes = load(gradient.block_scales, block)
        mean, spread = get_first(lanes), sum_lanes(set_first(lanes, 0)) * data.spreads[block]
        out.block_scales[block, MEAN] = mean * scales[RELEVANCE]
        out.block_scales[block, SPREAD] = spread * scales[RELEVANCE]
        out.block_scales[block, RELEVANCE] = mean * scales[MEAN] + spread * scales[SPREAD]
    of_effects = np.dot(data.pattern_rows.T, gradient.pattern_shifts)
    for level in range(len(of_effects)):
        scaled = load(of_effects, level) * load(data.prior_sds, COVARIATE)
        store(out.covariate_effects, level, scaled * load(hyperparameters, COVARIATE))
        add_to_row(out.hyperparameters, COVARIATE, scaled * load(parameters.covariate_effects, level))
    out.hyperparameters[SCALARS, LAPSE] = lapse_gradient
    out.hyperparameters[SCALARS, RESIDUAL_SD] = buffers.residual_gradient[0]
    for component in range(COMPONENT_COUNT):
        scaled = load(gradient.component_means, component) * load(data.prior_sds, BETWEEN)
        store(out.component_means, component, scaled * load(hyperparameters, BETWEEN))
        add_to_row(out.hyperparameters, BETWEEN, scaled * load(parameters.component_means, component))
        of_sds = load(gradient.component_sds, component)
        add_to_row(out.hyperparameters, WITHIN, of_sds * _compute_widths(data, parameters, component))
        of_width = sum_lanes(set_first(of_sds * load(natural.component_sds, component), 0))
        out.hyperparameters[SCALARS, LOG_WIDTHS + component] = of_width
        out.hyperparameters[SCALARS, LOG_SCALE] += gradient.component_means[component, 0]
    store(out.hyperparameters, SCALARS, load(out.hyperparameters, SCALARS) * load(data.prior_sds, SCALARS))
    return square_sum


@inlined
def _clear(table: np.ndarray) -> None:
    for row in range(len(table)):
        store(table, row, broadcast(0))
