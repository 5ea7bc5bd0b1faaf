"""The gradient updates: kinetic Langevin steps in the order BAOAB (Leimkuhler and Matthews 2013), without rejection.

The stationary distribution differs from the posterior by O(step_size^2), and equals it if the posterior is
normal. Each parameter's step is proportional to its conditional standard deviation, from a Gauss-Newton
formula in the other parameters.
"""

from typing import NamedTuple

import numpy as np

from popl.kernels import inlined, kernel
from popl.kernels.lanes import LANES
from popl.likelihood import transform_rows
from popl.methods.mixture._config import COMPONENT_COUNT, LAPSE_LOGIT_SD, SamplerConfig
from popl.methods.mixture._gibbs import refresh_state
from popl.methods.mixture._log_density import compute_gradient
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
    ChainState,
    MixtureModel,
    ModelData,
    Parameters,
)

_MAX_MOMENTUM_UPDATE = np.float32(2)  # five times the typical one; a larger one can make the chain diverge
_SCALE_VARIANCE_FACTOR = 2.0
_MIN_MEAN_SQUARED_RESIDUAL = 0.025  # a floor for separable data, whose curvature is near 0 only locally
_LAPSE_INFORMATION = 0.02  # of one row, along the logit of a high lapse rate
_LOG_SCALE_INFORMATION = 0.3  # of one row: margin^2 p (1 - p), which is at most 0.44


class Tuning(NamedTuple):
    """What the warm-up adapts."""

    step_size: float  # in conditional standard deviations
    mean_squared_residual: float


def update_parameters(
    model: MixtureModel,
    state: ChainState,
    sds: Parameters,
    step_size: float,
    config: SamplerConfig,
    rng: np.random.Generator,
) -> float:
    """Take `config.step_count` steps, and return the mean squared residual."""
    gradient, decay = model.allocate_parameters(), np.float32(np.exp(-config.friction * step_size))
    seeds = rng.integers(2**32, size=config.step_count)
    arguments = state.parameters, state.assignments, state.buffers, gradient, state.momentum
    square_sum = _run_steps(model.data, *arguments, sds.table * np.float32(step_size), decay, seeds)
    row_count = max(np.diff(model.data.layout.row_starts) @ (state.assignments < COMPONENT_COUNT), 1)
    return max(square_sum / row_count, _MIN_MEAN_SQUARED_RESIDUAL)


def compute_conditional_sds(model: MixtureModel, state: ChainState, mean_squared_residual: float) -> Parameters:
    """1 / sqrt(1 + Fisher information), with `mean_squared_residual` as the curvature of every row.

    A parameter's information is proportional to the squares of the scales that multiply it. A scale near 0 can grow
    within one iteration, so a multiple of its conditional variance is added to its square.
    """
    refresh_state(model, state)
    out = model.allocate_parameters()
    counts = model.answer_weights * (state.assignments < COMPONENT_COUNT)
    scores = transform_rows(model.compute_latents(state), are_slopes=False)
    moments = (scores.T * (counts * model.data.person_weights)) @ scores
    _set_loading_information(model, state, moments * np.float32(mean_squared_residual), out)
    margins = model.design.probe.compute_margins(state.buffers.natural.loadings)[:, 1:]
    by_factor = np.append(0, _bound_by_diagonal(margins.T @ margins)) * (mean_squared_residual / len(margins))
    information = np.outer(counts * np.square(scores[:, 0]), by_factor.astype(np.float32))
    information[:, 0] = _LOG_SCALE_INFORMATION * counts
    _set_latent_information(model, state, information, out)
    out.hyperparameters[SCALARS, LAPSE] = LAPSE_LOGIT_SD**2 * _LAPSE_INFORMATION * (counts @ model.data.person_weights)
    np.reciprocal(np.sqrt(out.table + 1), out=out.table)
    return out


def _set_loading_information(model: MixtureModel, state: ChainState, moments: np.ndarray, out: Parameters) -> None:
    """`moments` are the sums over rows of the curvature times the outer product of the person's factor scores."""
    data, parameters, block_count = model.data, state.parameters, len(model.data.spreads)
    column_sizes, squares = model.design.mean_squares * np.square(data.units), np.square(parameters.loadings)
    of_mean, of_spread = (
        np.bincount(data.block_indices, column_sizes * (squares[:, lanes] @ moments.diagonal()[lanes]), block_count)
        for lanes in (slice(1), slice(1, None))
    )
    of_spread *= data.spreads**2
    scales = np.square(parameters.block_scales)
    out.block_scales[:, MEAN] = of_mean * scales[:, RELEVANCE]
    out.block_scales[:, SPREAD] = of_spread * scales[:, RELEVANCE]
    out.block_scales[:, RELEVANCE] = np.inf
    scales += _SCALE_VARIANCE_FACTOR / (1 + out.block_scales)
    by_block = np.outer(scales[:, SPREAD] * data.spreads**2, bounds := _bound_by_diagonal(moments))
    by_block[:, 0] = scales[:, MEAN] * bounds[0]
    np.multiply((by_block * scales[:, [RELEVANCE]])[data.block_indices], column_sizes[:, None], out=out.loadings)


def _set_latent_information(model: MixtureModel, state: ChainState, information: np.ndarray, out: Parameters) -> None:
    """`information` is that of each person's natural latents."""
    data, parameters, components = model.data, state.parameters, state.assignments % COMPONENT_COUNT
    membership = (components == np.arange(COMPONENT_COUNT)[:, None]) * data.person_weights
    of_means, of_sds = membership @ information, membership @ (information * np.square(parameters.latents))
    of_effects = 2 * np.square(model.covariate_rows.T) * data.person_weights @ information
    log_widths = (data.prior_sds * parameters.hyperparameters)[SCALARS, LOG_WIDTHS : LOG_WIDTHS + COMPONENT_COUNT]
    squared_widths, hyperparameters = np.exp(2 * np.outer(log_widths, np.arange(LANES) > 0)), out.hyperparameters
    hyperparameters[BETWEEN] = np.inf
    hyperparameters[COVARIATE] = (of_effects * np.square(parameters.covariate_effects)).sum(axis=0)
    hyperparameters[WITHIN] = (of_sds * squared_widths).sum(axis=0)
    of_log_sds = of_sds * np.square(state.buffers.natural.component_sds)
    hyperparameters[SCALARS, LOG_WIDTHS : LOG_WIDTHS + COMPONENT_COUNT] = of_log_sds[:, 1:].sum(axis=1)
    hyperparameters[SCALARS, LOG_SCALE] = of_means[:, 0].sum()
    # The derivative of a log scale by the residual sd is at most sqrt(size) / 2.
    hyperparameters[SCALARS, RESIDUAL_SD] = information[:, 0] * data.person_weights @ data.residual_sizes / 4
    hyperparameters *= np.square(data.prior_sds)
    variances = np.square(parameters.hyperparameters) + _SCALE_VARIANCE_FACTOR / (1 + hyperparameters)
    variances *= np.square(data.prior_sds)
    out.component_means[:], out.covariate_effects[:] = of_means * variances[BETWEEN], of_effects * variances[COVARIATE]
    np.multiply(information, np.asarray(squared_widths * variances[WITHIN], np.float32)[components], out=out.latents)


def _bound_by_diagonal(covariance: np.ndarray) -> np.ndarray:
    """A diagonal D with D - `covariance` positive semidefinite, by Gershgorin's theorem on the correlations."""
    sds = np.sqrt(covariance.diagonal()) + np.float32(1e-12)
    return sds * (abs(covariance) @ (1 / sds))


def estimate_max_eigenvalue(
    model: MixtureModel, state: ChainState, sds: Parameters, vector: np.ndarray, step_length: float = 0.1
) -> float:
    """One power iteration on the preconditioned Hessian, by a finite difference of `step_length`. Updates `vector`."""
    table, gradients = state.parameters.table, [model.allocate_parameters() for _ in range(2)]
    start, step = table.copy(), vector * sds.table * np.float32(step_length / np.linalg.norm(vector))
    for gradient, point in zip(gradients, (start + step, start), strict=True):
        table[:] = point
        compute_gradient(model.data, state.parameters, state.assignments, state.buffers, gradient)
    vector[:] = (gradients[1].table - gradients[0].table + step) * sds.table
    return float(np.linalg.norm(vector)) / step_length


@kernel
def _run_steps(
    data: ModelData,
    parameters: Parameters,
    assignments: np.ndarray,
    buffers: Buffers,
    gradient: Parameters,
    momentum: np.ndarray,
    step_sizes: np.ndarray,
    decay: float,
    seeds: np.ndarray,
) -> float:
    square_sum = 0.0
    for seed in seeds:
        square_sum = compute_gradient(data, parameters, assignments, buffers, gradient)
        _take_step(parameters.table.ravel(), momentum.ravel(), gradient.table.ravel(), step_sizes.ravel(), decay, seed)
    return square_sum


@inlined
def _take_step(
    position: np.ndarray, momentum: np.ndarray, gradient: np.ndarray, step_sizes: np.ndarray, decay: float, seed: int
) -> None:
    """One BAOAB step, with uniform noise from MurmurHash3's finalizer, which vectorises. Its sums are nearly normal."""
    word, noise_scale = np.uint32, np.float32(np.sqrt(3 * (1 - decay * decay)) / 2**31)
    for index in range(len(position)):
        bits = word(word(seed + index) * word(0x9E3779B9))
        bits = word((bits ^ (bits >> word(16))) * word(0x85EBCA6B))
        bits = word((bits ^ (bits >> word(13))) * word(0xC2B2AE35))
        update = step_sizes[index] * (gradient[index] - position[index])
        updated = momentum[index] + min(max(update, -_MAX_MOMENTUM_UPDATE), _MAX_MOMENTUM_UPDATE)
        momentum[index] = decay * updated + noise_scale * np.float32(np.int32(bits))
        position[index] += np.float32(0.5) * step_sizes[index] * (updated + momentum[index])
