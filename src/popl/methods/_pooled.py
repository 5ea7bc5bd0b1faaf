"""One Bradley-Terry reward for all people, and its ridge-penalized refit to one person."""

from typing import NamedTuple

import numpy as np
import scipy

from popl.features import POOLED_REWARD, Features
from popl.likelihood import Choices, compute_log_likelihoods
from popl.methods._newton import FeatureCovariance, Hessians, compute_newton_steps
from popl.methods._problem import Problem
from popl.population import Clustering, Members, Population, RewardNormalization, encode_compared_items
from popl.preferences import Preferences
from popl.support import track_progress

_MAX_STEP_COUNT = 14
_FROZEN_RIDGE = 1e6  # times the ridge that gives margins a variance of 1
_PRIOR_PARAMETER_COUNT = 0.3  # a pseudo-count that shrinks each ridge towards margins of variance 1


class PooledFit(NamedTuple):
    head: np.ndarray
    fold_heads: np.ndarray  # (folds, features): each is fitted without its fold
    row_folds: np.ndarray


def fit_pooled(problem: Problem, rng: np.random.Generator, *, fold_count: int = 4) -> PooledFit:
    """Maximize log-likelihood - sum(ridge * (head - prior_mean)²) / 2 by Newton's method with backtracking.

    Each feature block's ridge is chosen by marginal likelihood and cross-validation. The fit on all rows and the fits
    on each fold's complement share their passes over the features. A `fold_count` of 0 is faster, and uses marginal
    likelihood alone, which is as accurate on large data.
    """
    choices, covariance = problem.choices, FeatureCovariance.from_problem(problem, rng)
    single_choices = choices.as_single_choices()
    fold_units = choices if choices.person_count >= 2 * fold_count else single_choices
    row_folds = (rng.permutation(fold_units.person_count) % max(fold_count, 1))[fold_units.row_person_indices]
    row_weights = (row_folds[:, None] != np.arange(-1, fold_count)) * choices.row_weights[:, None]
    row_weights, choice_weights = row_weights.astype(np.float32), row_weights[choices.choice_starts[:-1]]
    prior_mean = _compute_prior_mean(problem)
    heads, ridges = np.tile(prior_mean, (fold_count + 1, 1)), 1 / covariance.prior_variances
    min_ridges = _compute_min_ridges(problem, ridges)
    probes = rng.choice(np.array([-1, 1], np.float32), (4, problem.features.width))
    margins = problem.compute_margins(heads)

    def compute_losses(margins: np.ndarray, heads: np.ndarray) -> np.ndarray:
        log_likelihoods = (compute_log_likelihoods(margins, single_choices)[0] * choice_weights).sum(axis=0)
        return covariance.sum_by_block(np.square(heads - prior_mean)) @ ridges / 2 - log_likelihoods

    for _ in track_progress(range(_MAX_STEP_COUNT), "Pooling"):
        ridges = np.maximum(ridges, min_ridges)
        residuals, deviations = compute_log_likelihoods(margins, single_choices)[1], heads - prior_mean
        held_out_residuals = residuals[:, 1:] * (row_weights[:, :1] - row_weights[:, 1:])
        margin_gradients = np.hstack([residuals * row_weights, held_out_residuals]) * choices.signs[:, None]
        gradients = problem.compute_gradients(margin_gradients)
        gradients[: len(heads)] -= deviations * ridges[covariance.blocks]
        hessians = Hessians(problem, residuals.T, row_weights.T).select_heads(np.r_[: len(heads), 1 : len(heads)])
        solutions, effective_parameter_counts = compute_newton_steps(hessians, covariance, gradients, ridges, probes)
        step = solutions[: len(heads)]
        # The gradient of the held-out log-likelihood with respect to each log ridge, by implicit differentiation.
        held_out_gradients = -ridges * covariance.sum_by_block(solutions[len(heads) :] * deviations[1:]).sum(axis=0)
        margin_step, previous_losses = problem.compute_margins(step), compute_losses(margins, heads)
        step_sizes = np.ones(len(heads), np.float32)
        for _ in range(8):
            losses = compute_losses(margins + step_sizes * margin_step, heads + step_sizes[:, None] * step)
            is_worse = losses > previous_losses + 1e-5 * abs(previous_losses)
            if not is_worse.any():
                break
            step_sizes[is_worse] /= 2
        heads += step_sizes[:, None] * step
        margins += step_sizes * margin_step
        if np.square(margin_step[:, 0]).mean() < 1e-4 * (1 + np.square(margins[:, 0]).mean()):
            break
        squared_norms = covariance.sum_by_block(np.square(heads[0] - prior_mean))
        squared_norms = squared_norms + _PRIOR_PARAMETER_COUNT * covariance.prior_variances
        evidence_ridges = (effective_parameter_counts + _PRIOR_PARAMETER_COUNT) / squared_norms  # MacKay (1992)
        if abs(step_sizes[0] * margin_step[:, 0]).mean() > 0.3 * abs(margins[:, 0]).mean():
            ridges = evidence_ridges
        else:  # The marginal likelihood over-shrinks items with few comparisons, and the held-out gradient is noisy.
            log_factors = (3 * held_out_gradients / (effective_parameter_counts + 3)).clip(-1, 1)
            ridges = np.sqrt(ridges * evidence_ridges) * np.exp(log_factors)
    return PooledFit(heads[0], heads[1:], row_folds)


def calibrate_logit_scale(margins: np.ndarray, choices: Choices) -> float:
    """Return the factor on (rows, members) `margins` that minimizes the log loss of the members' mean probability."""
    single_choices, mean_absolute_margin = choices.as_single_choices(), float(np.abs(margins).mean()) or 1.0

    def compute_loss(log_factor: float) -> float:
        factor = np.float32(np.exp(log_factor) / mean_absolute_margin)
        log_likelihoods = compute_log_likelihoods(margins * factor, single_choices)[0]
        return -np.log(np.exp(log_likelihoods).mean(axis=1) + 1e-30) @ single_choices.person_weights

    result = scipy.optimize.minimize_scalar(compute_loss, bounds=(-5, 3), options={"xatol": 0.01})
    return float(np.exp(result.x) / mean_absolute_margin)


def fit_bradley_terry(problem: Problem, rng: np.random.Generator) -> Members:
    return Members.from_heads(fit_pooled(problem, rng).head[None])


def refit(pooled: Population, answers: Preferences, *, pull: float, features: Features | None = None) -> Population:
    """Refit a pooled reward to one person, with a ridge penalty on its distance from the pooled reward.

    Args:
        pooled: A population, whose mean reward is the prior mean.
        answers: The person's comparisons.
        pull: The ridge's strength, independent of the features' count and units. At 1, the prior standard deviation of
            a typical margin is about one logit.
        features: `recipe.encode` of their items, to reuse across calls.

    Returns:
        A population of one reward.
    """
    answers, features = encode_compared_items(pooled.recipe, answers, features)
    choices, prior_mean = answers.to_choices().as_one_person(), pooled.members.mean_head
    members = Members.from_heads(prior_mean[None])
    if len(choices.rows):
        differences = features.compute_differences(answers.chosen[choices.rows], answers.rejected[choices.rows])
        prior_scales = np.zeros(features.width)
        for columns in pooled.recipe.blocks.values():
            # A standardized column's difference has variance 2, and at most two indicators of a category differ.
            dense_count = int((columns < features.dense_width).sum())
            prior_scales[columns] = np.sqrt(1 / (2 * max(dense_count, 1) * len(pooled.recipe.blocks) * pull))

        def compute_loss_and_gradient(standardized_offset: np.ndarray) -> tuple[float, np.ndarray]:
            margins = differences.compute_rewards((prior_mean + standardized_offset * prior_scales)[None])
            log_likelihood, residuals = compute_log_likelihoods(margins.astype(float), choices)
            margin_gradients = residuals * (choices.signs * choices.row_weights)[:, None]
            gradient = differences.multiply_transposed(margin_gradients)[0] * prior_scales
            return standardized_offset @ standardized_offset / 2 - log_likelihood.item(), standardized_offset - gradient

        result = scipy.optimize.minimize(
            compute_loss_and_gradient, np.zeros(features.width), jac=True, method="L-BFGS-B", options={"ftol": 1e-6}
        )
        members = Members.from_heads((prior_mean + result.x * prior_scales)[None])
    zeros = np.zeros((1, 1), np.float32)
    clustering, normalization = Clustering(zeros, members.weights), RewardNormalization.from_medians(zeros)
    return Population(pooled.recipe, members, "bradley-terry", clustering, normalization)


def _compute_min_ridges(problem: Problem, unit_ridges: np.ndarray) -> np.ndarray:
    """Return ridges that fix the embedding's coefficients at the prior mean, if a column has their pooled reward.

    That column is out of fold, so its difference from a head on the whole embedding would reveal the training labels.
    """
    recipe = problem.recipe
    encoder_blocks = recipe.encoder.blocks if recipe.encoder and POOLED_REWARD in recipe.blocks else {}
    return unit_ridges * [_FROZEN_RIDGE * (encoder_blocks.get(name, 0) > 1) for name in recipe.blocks]


def _compute_prior_mean(problem: Problem) -> np.ndarray:
    """Return the text encoder's trained reward head, standardized and calibrated, or zeros if it has none."""
    recipe, head = problem.recipe, np.zeros(problem.features.width, np.float32)
    if recipe.encoder is None or recipe.encoder.head is None:
        return head
    text_columns = slice(problem.features.dense_width - len(recipe.encoder.head), problem.features.dense_width)
    factor = recipe.scaling.factor[text_columns]
    np.divide(recipe.encoder.head, factor, out=head[text_columns], where=factor > 0)
    return head * np.float32(calibrate_logit_scale(problem.compute_margins(head[None]), problem.choices))
