"""Fitting DPL by L-BFGS along a ridge path, with the ridge and the logit scale chosen by cross-validation."""

from dataclasses import dataclass

import numpy as np
import scipy

from popl.features import Features, Recipe
from popl.methods._problem import Problem
from popl.methods.dpl._distributions import DISTRIBUTIONS, Distribution
from popl.methods.dpl._reward import DistributionalReward
from popl.support import track_progress

# At a ridge of 1, each feature block contributes a prior variance of about 1 to an output.
_RIDGE_PATH = 1000 / 4.0 ** np.arange(10)
_FOLD_COUNT = 5
_MIN_HELD_OUT_ROWS = 1000  # small data sets use more folds to reach this


def fit_dpl(kind: str, problem: Problem, rng: np.random.Generator) -> DistributionalReward:
    """Fit a distributional reward. `kind` is "mean-variance" or "categorical"."""
    recipe, features, choices = problem.recipe, problem.features, problem.choices
    pairs = np.stack([problem.chosen, problem.rejected])[:, choices.rows]
    pairs = np.where(choices.signs > 0, pairs, pairs[::-1])
    layer = _LinearLayer.from_features(DISTRIBUTIONS[kind], recipe, features, pairs)
    group_indices = choices.row_person_indices if choices.person_count >= _FOLD_COUNT else choices.rows
    folds = rng.permutation(group_indices.max() + 1)[group_indices] % _FOLD_COUNT
    validation_folds = np.unique(folds)[: int(np.ceil(_MIN_HELD_OUT_ROWS * _FOLD_COUNT / len(folds)))]
    weights, is_held_out = choices.row_weights, np.isin(folds, validation_folds)

    fold_parameters = [np.zeros((layer.distribution.output_count, features.width + 1)) for _ in validation_folds]
    best_loss, logit_scale, best_ridge, initial_parameters = np.inf, 1.0, _RIDGE_PATH[0], fold_parameters[0]
    for ridge in track_progress(_RIDGE_PATH, "Fitting DPL"):
        log_odds = np.zeros(len(folds))
        for index, fold in enumerate(validation_folds):
            fold_parameters[index] = layer.fit_parameters(fold_parameters[index], weights * (folds != fold), ridge)
            log_odds[folds == fold] = layer.compute_log_odds(fold_parameters[index])[folds == fold]
        loss, factor = _calibrate_log_odds(log_odds[is_held_out], weights[is_held_out])
        if loss >= best_loss:
            break
        best_loss, logit_scale, best_ridge, initial_parameters = loss, factor, ridge, fold_parameters[0]
    heads, bias = layer.compute_heads(layer.fit_parameters(initial_parameters, weights, best_ridge))
    return DistributionalReward(recipe, kind, heads.astype(np.float32), bias, logit_scale)


@dataclass(frozen=True, eq=False)
class _LinearLayer:
    """Parameters are (outputs, features + 1): coefficients divided by `prior_scales`, then the mean item's output."""

    distribution: Distribution
    features: Features
    pairs: np.ndarray  # (2, rows): winners, then losers
    prior_scales: np.ndarray
    feature_mean: np.ndarray

    @classmethod
    def from_features(
        cls, distribution: Distribution, recipe: Recipe, features: Features, pairs: np.ndarray
    ) -> _LinearLayer:
        prior_scales = np.zeros(features.width)
        for columns in recipe.blocks.values():
            prior_scales[columns] = 1 / np.sqrt(np.count_nonzero(columns < features.dense_width) or 1)
        item_frequencies = np.bincount(pairs.ravel(), minlength=len(features)) / pairs.size
        feature_mean = features.multiply_transposed(item_frequencies[:, None])[0]
        return cls(distribution, features, pairs, prior_scales, feature_mean)

    def compute_heads(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heads = parameters[:, :-1] * self.prior_scales
        return heads, parameters[:, -1] - heads @ self.feature_mean

    def compute_log_odds(self, parameters: np.ndarray) -> np.ndarray:
        return self.distribution.compute_log_odds(*self._compute_outputs(parameters)[self.pairs])

    def fit_parameters(
        self, initial_parameters: np.ndarray, weights: np.ndarray, ridge: float, *, max_iterations: int = 60
    ) -> np.ndarray:
        """Minimize the weighted sum of losses plus ridge * |parameters|² / 2."""
        if not (total_weight := weights.sum()):
            return initial_parameters

        def compute_loss_and_gradient(flat_parameters: np.ndarray) -> tuple[float, np.ndarray]:
            parameters = flat_parameters.reshape(initial_parameters.shape)
            outputs = self._compute_outputs(parameters)
            mean_loss, mean_loss_gradient = self.distribution.compute_loss(outputs, self.pairs, weights / total_weight)
            output_gradient = mean_loss_gradient * total_weight
            bias_gradient = output_gradient.sum(axis=0)
            head_gradient = self.features.multiply_transposed(output_gradient)
            head_gradient = (head_gradient - np.outer(bias_gradient, self.feature_mean)) * self.prior_scales
            gradient = np.column_stack([head_gradient, bias_gradient * self.distribution.learns_bias])
            loss = mean_loss * total_weight + ridge * np.square(parameters).sum() / 2
            return loss, (gradient + ridge * parameters).ravel()

        options = {"maxiter": max_iterations, "ftol": 1e-6}
        result = scipy.optimize.minimize(
            compute_loss_and_gradient, initial_parameters.ravel(), jac=True, method="L-BFGS-B", options=options
        )
        return result.x.reshape(initial_parameters.shape)

    def _compute_outputs(self, parameters: np.ndarray) -> np.ndarray:
        heads, bias = self.compute_heads(parameters)
        return self.features.compute_rewards(heads) + bias


def _calibrate_log_odds(log_odds: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Minimize the log loss of factor * `log_odds` plus log(factor)² / 2. Return the minimum and the factor."""
    result = scipy.optimize.minimize_scalar(
        lambda log_factor: weights @ np.logaddexp(0, -np.exp(log_factor) * log_odds) + log_factor**2 / 2, bounds=(-5, 3)
    )
    return float(result.fun), float(np.exp(result.x))
