"""The two families of reward distribution, parameterized by the (items, outputs) array of a linear layer.

`compute_log_odds` is that of a draw from `first` exceeding one from `second`. `compute_loss` takes the (2, rows)
indices of winners and losers, and returns the weighted mean loss and its gradient with respect to `outputs`.
"""

import numpy as np
from scipy import special

from popl.kernels import kernel

_EPSILON = 1e-9
_ATOM_COUNT = 10


class MeanVariance:
    """A normal distribution: the outputs are its mean, and its standard deviation before a softplus."""

    output_count = 2
    learns_bias = False  # a bias could shrink all deviations, letting the means avoid the ridge penalty
    _LOGIT_SCALE = np.sqrt(2 * np.pi)

    def compute_mean(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def compute_quantile(self, outputs: np.ndarray, quantile: float) -> np.ndarray:
        z_score = special.ndtri(np.clip(quantile, _EPSILON, 1 - _EPSILON))
        return outputs[:, 0] + _compute_softplus(outputs[:, 1]) * z_score

    def compute_log_odds(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return sqrt(2 pi) (mean_1 - mean_2) / sqrt(variance_1 + variance_2)."""
        variance = _compute_softplus(first[:, 1]) ** 2 + _compute_softplus(second[:, 1]) ** 2 + _EPSILON
        return self._LOGIT_SCALE * (first[:, 0] - second[:, 0]) / np.sqrt(variance)

    def compute_loss(self, outputs: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        (means, raw_deviations), (winners, losers), item_count = outputs.T, pairs, len(outputs)
        deviations = _compute_softplus(raw_deviations)
        variance = np.square(deviations)[pairs].sum(axis=0) + _EPSILON
        factor = self._LOGIT_SCALE / np.sqrt(variance)
        log_odds = factor * (means[winners] - means[losers])
        log_odds_gradient = -weights * special.expit(-log_odds)
        win_gradient, loss_gradient = (np.bincount(side, log_odds_gradient * factor, item_count) for side in pairs)
        mean_gradient = win_gradient - loss_gradient
        variance_gradient = np.tile(-log_odds_gradient * log_odds / variance, 2)
        deviation_gradient = np.bincount(pairs.ravel(), variance_gradient, item_count) * deviations
        deviation_gradient *= special.expit(raw_deviations)
        return weights @ _compute_softplus(-log_odds), np.column_stack([mean_gradient, deviation_gradient])


class Categorical:
    """Ten atoms on [0, 1]: the outputs are their logits."""

    output_count = _ATOM_COUNT
    learns_bias = True
    _ENTROPY_BONUS = 0.1
    _WIN_MATRIX = np.tri(output_count, k=-1) + np.eye(output_count) / 2

    def compute_mean(self, outputs: np.ndarray) -> np.ndarray:
        return special.softmax(outputs, axis=1) @ np.linspace(0, 1, self.output_count)

    def compute_quantile(self, outputs: np.ndarray, quantile: float) -> np.ndarray:
        """Invert the CDF, with each atom's mass uniform over its tenth of [0, 1]."""
        masses = special.softmax(outputs, axis=1)
        remaining_mass = quantile - (masses.cumsum(axis=1) - masses)
        covered_fractions = remaining_mass.clip(0, masses) / np.maximum(masses, 1e-300)
        return (covered_fractions + (masses == 0) * (remaining_mass > 0)).mean(axis=1)

    def compute_log_odds(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        first, second = special.softmax(first, axis=1), special.softmax(second, axis=1)
        wins = (first * (second @ self._WIN_MATRIX.T)).sum(axis=1) + _EPSILON
        losses = (second * (first @ self._WIN_MATRIX.T)).sum(axis=1) + _EPSILON
        return np.log(wins / losses)

    def compute_loss(self, outputs: np.ndarray, pairs: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return -sum(weights * log P(win)) - 0.1 * entropy(mean distribution), and its gradient."""
        masses = np.ascontiguousarray(special.softmax(np.asfortranarray(outputs), axis=1))  # faster by columns
        win_probabilities, item_weights, mass_gradient = _compare_distributions(
            masses, masses @ self._WIN_MATRIX.T, masses @ self._WIN_MATRIX, pairs, weights
        )
        mean_masses = item_weights @ masses
        log_mean_masses = np.log(mean_masses + _EPSILON)
        mass_gradient += np.outer(item_weights, self._ENTROPY_BONUS * log_mean_masses)
        gradient = masses * (mass_gradient - np.einsum("ij,ij->i", masses, mass_gradient)[:, None])
        return self._ENTROPY_BONUS * mean_masses @ log_mean_masses - weights @ np.log(win_probabilities), gradient


type Distribution = MeanVariance | Categorical
DISTRIBUTIONS: dict[str, Distribution] = {"mean-variance": MeanVariance(), "categorical": Categorical()}


def _compute_softplus(values: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, values)


@kernel
def _compare_distributions(
    masses: np.ndarray, mass_below: np.ndarray, mass_above: np.ndarray, pairs: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's P(win), each item's half of its rows' weights, and d -sum(weights * log P(win)) / d masses."""
    probabilities, item_weights, gradient = np.empty(len(weights)), np.zeros(len(masses)), np.zeros(masses.shape)
    for row, weight in enumerate(weights):
        winner, loser, probability = np.uint64(pairs[0, row]), np.uint64(pairs[1, row]), _EPSILON
        for atom in range(_ATOM_COUNT):
            probability += masses[winner, atom] * mass_below[loser, atom]
        for atom in range(_ATOM_COUNT):
            gradient[winner, atom] -= weight / probability * mass_below[loser, atom]
        for atom in range(_ATOM_COUNT):
            gradient[loser, atom] -= weight / probability * mass_above[winner, atom]
        probabilities[row] = probability
        item_weights[winner] += weight / 2
        item_weights[loser] += weight / 2
    return probabilities, item_weights, gradient
