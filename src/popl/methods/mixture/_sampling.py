"""The Markov chain: its transition, its warm-up and its loop."""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

from popl.features import ITEM_OFFSETS
from popl.likelihood import transform_rows
from popl.methods.mixture._config import COMPONENT_COUNT, SamplerConfig
from popl.methods.mixture._gibbs import refresh_state, sample_assignments, update_centred_parameters
from popl.methods.mixture._langevin import Tuning, compute_conditional_sds, estimate_max_eigenvalue, update_parameters
from popl.methods.mixture._model import BETWEEN, LAPSE, RESIDUAL_SD, SCALARS, WITHIN, ChainState, MixtureModel


class Draw(NamedTuple):
    """One draw of the crowd, in natural units."""

    loadings: np.ndarray  # (columns, factors)
    item_sds: np.ndarray  # (factors,): the prior standard deviation of an item weight
    component_means: np.ndarray
    component_sds: np.ndarray
    component_weights: np.ndarray  # conditional on being attentive
    covariate_effects: np.ndarray
    residual_sds: np.ndarray  # for each of the design's residual columns
    careless_probability: float
    lapse_rate: float


def run_chain(
    model: MixtureModel, state: ChainState, config: SamplerConfig, rng: np.random.Generator
) -> Iterator[Draw | None]:
    """Yield None for each iteration of the warm-up, and then one draw for each iteration, indefinitely.

    The step size adapts for `config.warmup_count` iterations, and is then fixed.
    """
    tuning = yield from run_warmup(model, state, config, rng)
    while True:
        sample_assignments(model, state, rng, is_search=False)
        update_centred_parameters(model, state, rng)
        sds = compute_conditional_sds(model, state, tuning.mean_squared_residual)
        yield extract_draw(model, state)
        update_parameters(model, state, sds, tuning.step_size, config, rng)


def run_warmup(
    model: MixtureModel, state: ChainState, config: SamplerConfig, rng: np.random.Generator
) -> Generator[None, None, Tuning]:
    """Adapt the step size to the preconditioned Hessian's largest eigenvalue, and return the last third's medians."""
    eigenvector = rng.standard_normal(state.momentum.shape, np.float32)
    max_eigenvalue, tunings = 1000.0, [Tuning(0, 0.2)]  # small first steps, far from the mode
    for iteration in range(config.warmup_count):
        is_search = iteration < config.search_count
        sample_assignments(model, state, rng, is_search=is_search)
        update_centred_parameters(model, state, rng)
        if is_search:  # otherwise a low logit scale, lapses or one wide component can absorb a minority
            hyperparameters = state.parameters.hyperparameters
            hyperparameters[[BETWEEN, WITHIN], 0] = config.search_log_scale_spread
            hyperparameters[WITHIN] = hyperparameters[WITHIN].clip(-config.max_search_width, config.max_search_width)
        sds = compute_conditional_sds(model, state, tunings[-1].mean_squared_residual)
        sds.hyperparameters[[WITHIN, SCALARS], [0, LAPSE]] *= not is_search
        max_eigenvalue = (max_eigenvalue * estimate_max_eigenvalue(model, state, sds, eigenvector)) ** 0.5
        step_size = min(config.max_step_size, config.max_curvature_step_size / max_eigenvalue**0.5)
        tunings.append(Tuning(step_size, update_parameters(model, state, sds, step_size, config, rng)))
        yield None
    return Tuning(*map(float, np.median(tunings[-1 - config.warmup_count // 3 :], axis=0)))


def extract_draw(model: MixtureModel, state: ChainState, idle_fraction: float = 0.25, max_margin: float = 4) -> Draw:
    """Convert `state` to natural units. An empty component is a draw from the prior, and gets a weight of 0.

    A component counts as careless if its RMS margin is under `idle_fraction` of the crowd's, where the crowd's is
    capped at `max_margin` logits.
    """
    lapse_rate, natural, design = refresh_state(model, state), state.buffers.natural, model.design
    margins = design.probe.compute_margins(natural.loadings)
    scores = transform_rows(model.compute_latents(state), are_slopes=False)
    typical_margins = np.sqrt(np.vecdot(scores @ (margins.T @ margins / len(margins)), scores).clip(0))
    counts, totals = (
        np.bincount(state.assignments, model.data.person_weights * values, COMPONENT_COUNT)[:COMPONENT_COUNT]
        for values in (1, typical_margins)
    )
    is_idle = totals < idle_fraction * counts * min(totals.sum() / (counts.sum() or 1), max_margin)
    weights = state.class_weights[:COMPONENT_COUNT]
    active_weights = weights * ((counts > 0) & ~is_idle) if counts.any() else weights
    column = design.get_columns(ITEM_OFFSETS)[:1]
    return Draw(
        natural.loadings.copy(),
        abs(design.units[column] @ natural.block_scales[design.block_indices[column]]),
        natural.component_means.copy(),
        abs(natural.component_sds),
        active_weights / active_weights.sum(),
        natural.covariate_effects.copy(),
        abs((model.data.prior_sds * state.parameters.hyperparameters)[SCALARS, RESIDUAL_SD])
        * design.units[design.residual_columns],
        float(np.clip(1 - weights[~is_idle].sum(), 0, 1)),
        lapse_rate,
    )
