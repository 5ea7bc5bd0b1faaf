"""The formula from a person's latent variables to their coefficients, for the sampler and for predictions alike.

With latents (t, z), a person has the factor scores a = exp(t) (1, z) and the coefficients `loadings @ a`. Under a
monotone constraint, each slope h of those coefficients is then lowered by its excess, which leaves it negative.
"""

from typing import Any

import numpy as np

from popl.kernels import inlined, kernel
from popl.kernels.lanes import LANES, broadcast, exp, get_first, load, log, maximum, set_first, store

_SOFTPLUS_WIDTH = 0.4  # logits per standard deviation of the attribute


@inlined
def compute_factor_scores(latents: Any) -> Any:
    """exp(t) (1, z), where lane 0 of `latents` is the log logit scale t and the other lanes are z."""
    return set_first(latents, 1) * exp(broadcast(get_first(latents)))


@inlined
def compute_excess_slopes(slopes: Any) -> tuple[Any, Any]:
    """The softplus w log(1 + exp(h / w)) of each slope h, and its derivative."""
    clipped = maximum(slopes, broadcast(-20 * _SOFTPLUS_WIDTH))  # avoids denormal numbers, which are slow
    denominator = 1 + exp(clipped * (-1 / _SOFTPLUS_WIDTH))
    return maximum(clipped + _SOFTPLUS_WIDTH * log(denominator), broadcast(0)), 1 / denominator


def transform_rows(values: np.ndarray, *, are_slopes: bool) -> np.ndarray:
    """`compute_factor_scores` of a (..., LANES) array or, if `are_slopes`, the excess of an array of any shape."""
    padded = np.zeros(-(-values.size // LANES) * LANES, np.float32)
    padded[: values.size] = values.ravel()
    _transform_rows(padded.reshape(-1, LANES), are_slopes)
    return padded[: values.size].reshape(values.shape)


@kernel
def _transform_rows(table: np.ndarray, are_slopes: bool) -> None:
    for row in range(len(table)):
        if are_slopes:
            store(table, row, compute_excess_slopes(load(table, row))[0])
        else:
            store(table, row, compute_factor_scores(load(table, row)))
