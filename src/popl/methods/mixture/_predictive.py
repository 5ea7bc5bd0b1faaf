"""From the chains' draws to a `Posterior` on the features, and to its members."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from popl.evolution import resample_indices
from popl.features import ITEM_OFFSETS, OUTSIDE_OPTION, Features, Recipe
from popl.kernels.lanes import LANES
from popl.methods._problem import Problem
from popl.methods.mixture import _config
from popl.methods.mixture._design import Design
from popl.methods.mixture._sampling import Draw
from popl.population import (
    MIXTURE_FIELDS,
    PROBIT_FACTOR,
    Covariates,
    Loadings,
    Members,
    Posterior,
    ResidualPrior,
    create_noise_axes,
)

_MAX_NEWCOMER_INTERVAL = 4  # draws of the crowd for each newcomer draw


class PosteriorBuilder:
    """Maps draws on the design's columns to the reduced features of `Loadings`."""

    def __init__(self, recipe: Recipe, design: Design, covariates: Covariates) -> None:
        self._recipe, self._design, self._covariates = recipe, design, covariates
        dense_width, table_width = recipe.origin.dense_width, recipe.table_width
        rest = design.heads[:, table_width:dense_width]
        rest = rest[np.flatnonzero(np.diff(rest.indptr))].toarray()
        rest = np.eye(rest.shape[1]) if len(rest) >= rest.shape[1] else np.linalg.qr(rest.T)[0].T
        self._axes = np.vstack(
            [np.eye(table_width, dense_width), np.pad(rest, ((0, 0), (table_width, 0)))], dtype=np.float32
        )
        dense_heads = sparse.csr_array(design.heads[:, :dense_width] @ self._axes.T)
        self._heads = sparse.hstack([dense_heads, design.heads[:, dense_width:]], format="csr").T.tocsr()

    def create_posterior(self, draws: list[Draw], rng: np.random.Generator | None = None) -> Posterior:
        """The weights of items without comparisons are drawn from the prior if `rng` is given, and are otherwise 0."""
        recipe, design = self._recipe, self._design
        weights = np.stack([draw.loadings for draw in draws], axis=1)
        if len(items := design.get_columns(ITEM_OFFSETS)):  # no answer identifies their mean
            weights[np.append(items, design.get_columns(OUTSIDE_OPTION))] -= weights[items].mean(axis=0)
        values = (self._heads @ weights.reshape(len(weights), -1)).reshape(-1, len(draws), LANES)
        loadings = Loadings(values, self._axes)
        if recipe.offsets:
            item_sds = np.array([draw.item_sds for draw in draws], np.float32)
            loadings = replace(loadings, item_sds=item_sds, noise_axes=create_noise_axes(recipe))
            rows = recipe.blocks[ITEM_OFFSETS] - self._axes.shape[1] + len(self._axes)
            if rng and len(rows := rows[np.diff(self._heads.indptr)[rows] == 0]):
                values[rows] = loadings.sample_item_weights(len(rows), rng)
        return Posterior(
            loadings,
            **{name: np.array([getattr(draw, name) for draw in draws], np.float32) for name in MIXTURE_FIELDS[:-1]},
            is_newcomer=np.zeros(len(draws), bool),
            residual_heads=design.heads[design.residual_columns].toarray(),
            mean_correction=np.zeros(recipe.width, np.float32),
            covariates=self._covariates,
            constraints=recipe.constraints,
        )


def add_newcomers(
    posterior: Posterior,
    mean_head: np.ndarray,
    problem: Problem,
    probe: Features,
    newcomer_probability: float,
    lapse_rate: float,
    rng: np.random.Generator,
) -> tuple[Posterior, np.ndarray]:
    """Insert newcomer draws into `posterior`. Also return the residual scale, whose unit is a typical margin.

    A newcomer's mean is `mean_head`, rescaled by the probit approximation so that its marginal probabilities match the
    crowd's. With one answer per person, `lapse_rate` is confounded with a fraction `lapse_rate` / 2 of people with
    negated coefficients, so that fraction of the prior goes to newcomers with a negated mean.
    """
    people = posterior.sample_members(8 * len(posterior), rng, mean_head)
    margins, loadings = people.compute_rewards(probe, adds_item_prior=False), posterior.loadings
    flattening = 1 + PROBIT_FACTOR * margins.var(axis=1).mean()
    scale = (
        _compute_residual_scale(people, problem, rng)
        * max(np.square(margins.mean(axis=1)).mean() / flattening, 1) ** 0.5
    )
    interval = int(np.clip(1 / newcomer_probability - 1, 1, _MAX_NEWCOMER_INTERVAL))
    count = -(-len(posterior) // interval)
    variances = rng.permutation(
        np.take(_config.NEWCOMER_VARIANCES, resample_indices(np.array(_config.NEWCOMER_WEIGHTS), count, rng))
    )
    typical_variance = probe.compute_squared_norms(scale).mean()
    lengths = (1 + PROBIT_FACTOR * variances * typical_variance) ** 0.4 / flattening**0.5
    if not problem.choices.identifies_covariance:
        lengths[: int(count * lapse_rate / 2 / newcomer_probability)] *= -1
    sds = np.asarray(np.outer(np.sqrt(variances / (LANES - 1)), np.arange(LANES) > 0), np.float32)
    heads = rng.standard_normal((count, LANES, len(scale)), np.float32) * scale * sds[..., None]
    heads[:, 0] = np.outer(lengths, mean_head)
    values = loadings.reduce_heads(heads.reshape(-1, len(scale))).T.reshape(-1, count, LANES)
    indices = np.minimum(interval * np.arange(1, count + 1), len(posterior))
    loadings = replace(loadings, values=np.insert(loadings.values, indices, values, axis=1))
    if loadings.item_sds is not None:
        item_sds = sds * scale[problem.recipe.blocks[ITEM_OFFSETS][0]]
        loadings = replace(loadings, item_sds=np.insert(loadings.item_sds, indices, item_sds, axis=0))
    latent_sds = np.append(_config.LOG_SCALE_SD, np.ones(LANES - 1))
    mixture: tuple[Any, ...] = 0, latent_sds, 1 / _config.COMPONENT_COUNT, 0, 0, True
    arrays = {
        name: np.insert(getattr(posterior, name), indices, value, axis=0)
        for name, value in zip(MIXTURE_FIELDS, mixture, strict=True)
    }
    return replace(posterior, loadings=loadings, **arrays), scale.astype(np.float32)


def set_newcomer_prior(members: Members, scale: np.ndarray, probability: float) -> Members:
    weights = (1 - probability) * members.weights + probability * (members.weights == 0) / max(
        (members.weights == 0).sum(), 1
    )
    return replace(members, prior_weights=weights / weights.sum(), residual_prior=ResidualPrior(scale, probability))


def _compute_residual_scale(
    people: Members, problem: Problem, rng: np.random.Generator, min_width: int = 8
) -> np.ndarray:
    """Each feature's sd, from its block's mean squared coefficient, scaled so that a typical margin has variance 1.

    A block of fewer than `min_width` columns gets proportionally less variance.
    """
    variances = np.square(people.sample_heads(min(len(people), max(2**23 // problem.recipe.width, 32)), rng)).mean(
        axis=0
    )
    floor = 1e-6 * variances.mean() + 1e-12
    for columns in problem.recipe.blocks.values():
        variances[columns] = variances[columns].sum() / max(len(columns), min_width) + floor
    scale = np.sqrt(variances) * problem.damping
    return scale / np.sqrt(problem.sample_differences.compute_squared_norms(scale).mean() or 1)
