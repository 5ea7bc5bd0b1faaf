"""Starting a chain at a draw of an earlier fit."""

import numpy as np

from popl.features import Features
from popl.methods._problem import Problem
from popl.methods.mixture._config import COMPONENT_COUNT
from popl.methods.mixture._gibbs import refresh_state
from popl.methods.mixture._model import BETWEEN, LOG_SCALE, SCALARS, WITHIN, ChainState, MixtureModel
from popl.population import Posterior


def restore_state(
    model: MixtureModel, state: ChainState, problem: Problem, earlier: Posterior, features: Features
) -> None:
    """Give `state` the mixture of `earlier`'s only draw, and loadings with the same margins on `problem`'s rows.

    `features` are the problem's items as the earlier crowd encodes them. Each person starts at their component's mean.
    """
    parameters, prior_sds = state.parameters, model.data.prior_sds
    means, sds, weights = earlier.component_means[0].copy(), earlier.component_sds[0], earlier.component_weights[0]
    parameters.hyperparameters[SCALARS, LOG_SCALE] = (base := weights @ means[:, 0]) / prior_sds[SCALARS, LOG_SCALE]
    means[:, 0] -= base
    between = np.sqrt(np.square(means).mean(axis=0)) + 1e-6
    parameters.hyperparameters[BETWEEN], parameters.component_means[:] = between / prior_sds[BETWEEN], means / between
    parameters.hyperparameters[WITHIN], parameters.latents[:] = weights @ sds / prior_sds[WITHIN], 0
    state.class_weights[:COMPONENT_COUNT] = weights + 1e-3
    parameters.loadings[:] = 0
    refresh_state(model, state)
    rewards, rows = earlier.loadings.project_features(features, adds_item_prior=False)[:, 0], problem.choices.rows
    margins = (rewards[problem.chosen[rows]] - rewards[problem.rejected[rows]]) * problem.choices.signs[:, None]
    parameters.loadings[:] = _solve_ridge(
        model, state, margins - model.design.compute_margins(state.buffers.natural.loadings)
    )


def _solve_ridge(model: MixtureModel, state: ChainState, targets: np.ndarray, iteration_count: int = 12) -> np.ndarray:
    """(I + S X'X S)^-1 S X' `targets` for every lane, by conjugate gradients. S has the loadings' prior scales."""
    design = model.design
    scales = state.buffers.natural.block_scales[design.block_indices] * design.units[:, None]
    residual = scales * design.compute_gradients(targets)
    diagonal = 1 + np.square(scales) * len(targets) * design.mean_squares[:, None]
    solution, direction, last_norm = np.zeros_like(residual), np.zeros_like(residual), np.float32(1)
    for _ in range(iteration_count):
        norm = (residual * residual / diagonal).sum(axis=0) + 1e-20
        direction, last_norm = residual / diagonal + norm / last_norm * direction, norm
        product = direction + scales * design.compute_gradients(design.compute_margins(scales * direction))
        step = norm / ((direction * product).sum(axis=0) + 1e-20)
        solution += step * direction
        residual -= step * product
    return solution
