"""The Gibbs and Metropolis updates of a sweep.

The likelihood limits the size of the Langevin steps on the standardized parameters. The updates here hold every
person's coefficients fixed, so they leave the likelihood unchanged and can make large moves. Alternating the two is the
interweaving of Yu and Meng (2011).
"""

import numpy as np
import scipy

from popl.kernels.lanes import allocate_table
from popl.methods.mixture import _config
from popl.methods.mixture._config import COMPONENT_COUNT
from popl.methods.mixture._log_density import transform_parameters
from popl.methods.mixture._model import BETWEEN, MEAN, RELEVANCE, SPREAD, WITHIN, ChainState, MixtureModel
from popl.methods.mixture._row_kernels import compute_component_log_likelihoods

_SEARCH_PSEUDO_COUNT = 3  # added to each component's count, as a multiple of the mean count
# A person with more rows seldom changes class at fixed standardized latents, so that update skips them at random.
_MOBILE_ROW_COUNT, _MIN_UPDATE_PROBABILITY = 40, 0.2
_TINY = 1e-20


def refresh_state(model: MixtureModel, state: ChainState) -> float:
    """Update `state.buffers`, with the slopes for the interactions' worst case, and return the lapse rate."""
    lapse_rate = transform_parameters(model.data, state.parameters, state.buffers)
    if (constraints := model.constraints) and (constraints.interaction_slopes or not state.buffers.slope_rows.any()):
        heads = model.constrained_heads
        shared = state.buffers.natural.loadings[: len(heads), 0] @ heads
        state.buffers.slope_rows[:] = constraints.select_slopes(shared) @ heads.T
        transform_parameters(model.data, state.parameters, state.buffers)
    return lapse_rate


def sample_assignments(model: MixtureModel, state: ChainState, rng: np.random.Generator, *, is_search: bool) -> None:
    """Draw each person's class given their standardized latents, and then the classes' weights.

    If `is_search`, the guessing class is disabled and the mixture weights stay nearly equal. A minority then occupies
    a component before it can be classified as guessing, which is a state that the chain rarely leaves.
    """
    probabilities = np.maximum(_MOBILE_ROW_COUNT / model.answer_weights, 1 if is_search else _MIN_UPDATE_PROBABILITY)
    people = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
    log_likelihoods, weights = allocate_table(len(people)), state.class_weights.copy()
    compute_component_log_likelihoods(
        model.data, state.parameters, state.buffers, refresh_state(model, state), people, log_likelihoods
    )
    weights[COMPONENT_COUNT] *= not is_search
    log_likelihoods = np.vstack([log_likelihoods[:, :COMPONENT_COUNT].T, model.careless_log_likelihoods[people].T])
    with np.errstate(divide="ignore"):
        state.assignments[people] = _sample_rows(log_likelihoods + np.log(weights).astype(np.float32)[:, None], rng)
    counts = np.bincount(state.assignments, model.data.person_weights, len(weights))
    attentive, careless = np.split(counts, [COMPONENT_COUNT])
    careless_prior, attentive_prior = _config.CARELESS_PRIOR
    attentive_count = model.data.person_weights @ (model.can_be_careless & (state.assignments < COMPONENT_COUNT))
    kinds = rng.dirichlet(np.append(attentive_count + attentive_prior, careless + careless_prior / len(careless)))
    components = rng.dirichlet(attentive + _config.CONCENTRATION + is_search * _SEARCH_PSEUDO_COUNT * attentive.mean())
    state.class_weights = np.append(kinds[0] * components, kinds[1:]).clip(1e-30)


def update_centred_parameters(
    model: MixtureModel, state: ChainState, rng: np.random.Generator, overlap_probability: float = 0.25
) -> None:
    """Apply every update that leaves the people's coefficients unchanged. `state.buffers` must be current.

    `_resample_overlap` runs with `overlap_probability`, since it costs as much as the other updates together.
    """
    people = np.flatnonzero(state.assignments < COMPONENT_COUNT)
    latents, components = _resample_components(state, people, rng)
    membership = np.zeros((COMPONENT_COUNT, len(people)))
    membership[components, np.arange(len(people))] = weights = model.data.person_weights[people]
    latents += _resample_means(model, state, membership.sum(axis=1)[:, None], membership @ latents, rng)[components]
    hyperparameters, means = state.parameters.hyperparameters, state.parameters.component_means
    latents /= _resample_scales(hyperparameters[WITHIN], weights @ np.square(latents), weights.sum(), rng)
    means /= _resample_scales(hyperparameters[BETWEEN], np.square(means).sum(axis=0), COMPONENT_COUNT, rng)
    state.assignments[people], state.parameters.latents[people] = components, latents
    if rng.random() < overlap_probability:
        _resample_overlap(model, state, rng)
    loadings, block_indices = state.parameters.loadings, model.design.block_indices
    for lane, lanes in (MEAN, slice(1)), (SPREAD, slice(1, None)):
        squares = np.bincount(block_indices, np.vecdot(loadings[:, lanes], loadings[:, lanes]), len(model.data.spreads))
        counts = np.bincount(block_indices, minlength=len(squares)) * loadings[:, lanes].shape[1]
        loadings[:, lanes] /= _resample_scales(state.parameters.block_scales[:, lane], squares, counts, rng)[
            block_indices, None
        ]
    relevances, scales = state.parameters.block_scales[:, RELEVANCE], state.parameters.block_scales[:, :RELEVANCE]
    scales /= _resample_scales(relevances, np.square(scales).sum(axis=1), 2 * model.design.has_relevance, rng)[:, None]


def _sample_rows(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A row index for each column, with probabilities proportional to exp(`log_weights`)."""
    cumulative = np.exp((log_weights - log_weights.max(axis=0)).clip(-60))
    for row in range(1, len(cumulative)):  # np.cumsum is slow along a short axis
        cumulative[row] += cumulative[row - 1]
    return (cumulative[:-1] < cumulative[-1] * (1 - rng.random(cumulative.shape[1], np.float32))).sum(axis=0)


def _resample_components(
    state: ChainState, people: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The standardized latents and components of `people`, with the components drawn given their natural latents."""
    natural, previous = state.buffers.natural, state.assignments[people]
    means, sds = natural.component_means.astype(float), natural.component_sds + np.float64(_TINY)
    latents, precisions = means[previous] + sds[previous] * state.parameters.latents[people], sds**-2
    constants = np.log(state.class_weights[:COMPONENT_COUNT]) - (np.log(abs(sds)) + precisions * means**2 / 2).sum(
        axis=1
    )
    components = _sample_rows(
        constants[:, None] + (precisions * means) @ latents.T - precisions @ latents.T**2 / 2, rng
    )
    return (latents - means[components]) / sds[components], components


def _resample_means(
    model: MixtureModel, state: ChainState, counts: np.ndarray, sums: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the shared reward and the component means, and return each component's change in standardized latents.

    Adding d to everybody's factor scores is undone by subtracting V d from the shared reward. With the means integrated
    out, component k's mean score is normal with variance between^2 + sd_k^2 / n_k, so d is normal. The means are then
    conjugate.
    """
    parameters, natural = state.parameters, state.buffers.natural
    sds = natural.component_sds + np.float64(_TINY)
    between = parameters.hyperparameters[BETWEEN] * model.data.prior_sds[BETWEEN].astype(float)
    denominators = counts * between**2 + sds**2
    totals = counts * between * parameters.component_means + sds * sums
    scales = natural.block_scales.astype(float)
    effects = parameters.loadings[:, 1:] * (scales[:, 1] / (scales[:, 0] + _TINY))[model.design.block_indices, None]
    precision = effects.T @ effects + np.diag((counts / denominators).sum(axis=0)[1:] + 1e-9)
    linear = parameters.loadings[:, 0] @ effects - (totals / denominators).sum(axis=0)[1:]
    shift = np.append(0, _sample_normal(precision, linear[:, None], rng)[0])
    parameters.loadings[:, 0] -= effects @ shift[1:]
    ratios = between / sds
    precisions = 1 + counts * ratios**2
    changes = (ratios * (sums + counts * shift / sds) - parameters.component_means) / precisions
    changes += rng.standard_normal(changes.shape) / np.sqrt(precisions)
    parameters.component_means[:] += changes
    return shift / sds - ratios * changes


def _sample_normal(
    precision: np.ndarray, linear: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A draw from N(precision^-1 linear, precision^-1) for each column of `linear`, and the Cholesky factor."""
    root = np.linalg.cholesky(precision + np.diag(1e-10 * precision.diagonal()))
    noisy = linear + root @ rng.standard_normal(linear.shape)
    return scipy.linalg.cho_solve((root, True), noisy, check_finite=False), root


def _resample_scales(
    scales: np.ndarray, square_sums: np.ndarray, counts: np.ndarray | float, rng: np.random.Generator
) -> np.ndarray:
    """Multiply `scales` by factors, and return those, by which the caller divides the standardized values.

    Given its n values w, a scale s has the density N(s; 0, 1) prod N(w; 0, s^2). The product is the proposal of a
    Metropolis-Hastings step. A scale whose entry in `counts` is under 2 does not change.
    """
    factors = np.sqrt(square_sums / rng.chisquare(np.maximum(np.subtract(counts, 1), 1), len(scales)))
    is_accepted = 2 * rng.standard_exponential(len(scales)) > scales**2 * (factors**2 - 1)
    factors = np.where(is_accepted & (np.asarray(counts) >= 2) & (factors > 0), factors, 1).astype(np.float32)
    scales *= factors
    return factors


def _resample_overlap(model: MixtureModel, state: ChainState, rng: np.random.Generator) -> None:
    """Draw the split of the rewards between the features and the item weights, on which the likelihood is constant.

    The draw is conditioned on the current constrained slopes.
    """
    if (overlap := model.design.overlap) is None:
        return
    design, loadings, axis_count = model.design, state.parameters.loadings, len(overlap.gram)
    for lanes in slice(1), slice(1, None):
        sizes = state.buffers.natural.block_scales[design.block_indices, lanes.start or 0] * design.units.astype(float)
        ratios = sizes[:axis_count, None] / (sizes[overlap.columns[0]] + _TINY)
        linear = ratios * (overlap.features.T @ loadings[overlap.columns, lanes]) - loadings[:axis_count, lanes]
        changes, root = _sample_normal(np.eye(axis_count) + overlap.gram * ratios * ratios.T, linear, rng)
        if model.constraints:
            slopes = state.buffers.slope_rows * sizes[:axis_count]
            gains = scipy.linalg.cho_solve((root, True), slopes.T, check_finite=False)
            changes -= gains @ np.linalg.lstsq(slopes @ gains, slopes @ changes)[0]
        loadings[:axis_count, lanes] += changes
        loadings[overlap.columns, lanes] -= overlap.features @ (ratios * changes).astype(np.float32)
