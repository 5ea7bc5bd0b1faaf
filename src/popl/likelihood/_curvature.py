"""The negative Hessian of the log-likelihood with respect to the signed margins, as a matrix-free operator."""

from dataclasses import dataclass

import numpy as np

from popl.likelihood._choices import Choices


@dataclass(frozen=True, eq=False)
class Curvature:
    """For one choice the matrix is diag(p) - p p', where p are the losers' probabilities. Rows are the last axis.

    A ranking is approximated by repeated picks from one set, with each item's probabilities summed over its picks.
    """

    probabilities: np.ndarray
    fractions: np.ndarray  # `probabilities` divided by their choice's total; equal to them except in rankings
    choices: Choices

    @classmethod
    def from_residuals(cls, residuals: np.ndarray, choices: Choices) -> Curvature:
        """Construct the operator from the residuals of `compute_log_likelihoods`, with rows as the last axis."""
        if not choices.beaten.any():
            return cls(residuals, residuals, choices)
        probabilities = (residuals + (choices.beaten > 0)).clip(0)
        choice_totals = np.maximum(
            _sum_within_choices(probabilities, choices), choices.pick_counts.repeat(np.diff(choices.choice_starts))
        )
        return cls(probabilities, (probabilities / choice_totals).astype(probabilities.dtype), choices)

    @property
    def diagonal(self) -> np.ndarray:
        return (self.probabilities * (1 - self.fractions)).clip(1e-9)

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return (diag(p) - p f') v for each v in `vectors`, where p is `probabilities` and f is `fractions`."""
        return self.probabilities * (vectors - _sum_within_choices(self.fractions * vectors, self.choices))


def _sum_within_choices(values: np.ndarray, choices: Choices) -> np.ndarray:
    """Return for each row the sum of `values` over the rows of its choice."""
    starts = choices.choice_starts
    if len(starts) > len(choices.rows):
        return values
    return np.add.reduceat(values, starts[:-1], axis=-1).repeat(np.diff(starts), axis=-1)
