"""The POPL paper's Algorithm 1: the generation loop, and its selection and mutation operators."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.special import ndtri

from popl.evolution._lexicase import lexicase
from popl.kernels import kernel
from popl.likelihood import Choices
from popl.support import track_progress

Operator = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def evolve_members(
    members: np.ndarray, *, select: Operator, vary: Operator, generations: int, rng: np.random.Generator
) -> np.ndarray:
    """Alternate `select`, which returns parent indices, with `vary`, which maps parents to children.

    A final selection follows the last variation, so every returned member has been selected.
    """
    for _ in track_progress(range(generations), "Evolving"):
        members = vary(members[select(members, rng)], rng)
    return members[select(members, rng)]


class LexicaseSelection:
    """Select parents on a weighted sample of `cases` comparisons, since an event reads only a few dozen.

    `compute_margins(members, row_indices)` returns the (rows, members) rewards of the chosen minus the rejected item.
    """

    def __init__(
        self,
        compute_margins: Callable[[np.ndarray, np.ndarray], np.ndarray],
        choices: Choices,
        *,
        cases: int = 1024,
        beta: float | None = None,
    ) -> None:
        self._compute_margins, self._choices, self._case_count, self._beta = compute_margins, choices, cases, beta
        self._row_weights = choices.row_weights
        self._is_sampled = len(self._row_weights) > cases or bool(np.ptp(self._row_weights))

    def __call__(self, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        indices = resample_indices(self._row_weights, self._case_count, rng) if self._is_sampled else slice(None)
        margins = self._compute_margins(members, self._choices.rows[indices]) * self._choices.signs[indices, None]
        return lexicase(sample_passes(margins, rng, beta=self._beta).T, len(members), seed=int(rng.integers(2**63)))


def sample_passes(margins: np.ndarray, rng: np.random.Generator, *, beta: float | None = None) -> np.ndarray:
    """A member passes with probability sigmoid(beta * margin), or if margin > 0 without `beta` (section 5.2)."""
    if beta is None:
        return margins > 0
    return np.tanh(margins * np.float32(beta / 2)) > 2 * rng.random(margins.shape, np.float32) - 1


def select_top_members(margins: np.ndarray, row_weights: np.ndarray, member_count: int) -> np.ndarray:
    """Return the first `member_count` member indices by descending total weight of rows with a positive margin."""
    passed_weights = np.einsum("r,rm->m", row_weights, margins > 0)
    return np.argsort(-passed_weights, kind="stable")[:member_count]


def resample_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` sorted indices by systematic resampling: each occurs its expected number of times, within 1."""
    edges = np.cumsum(weights, dtype=float)
    return np.searchsorted(edges, (np.arange(count) + 1 - rng.random()) * (edges[-1] / count)).clip(max=len(edges) - 1)


def scale_to_unit_norm(members: np.ndarray) -> np.ndarray:
    return members * (1 / np.sqrt(np.vecdot(members, members)))[:, None]


def mutate_members(members: np.ndarray, rng: np.random.Generator, *, step: float) -> np.ndarray:
    """Return a float32 copy of `members` plus independent normal noise with standard deviation `step`."""
    children = np.array(members, np.float32, order="C")
    quantile_indices = rng.bit_generator.random_raw(-(-children.size // 4)).view(np.uint16)
    _add_noise(children.reshape(-1), _get_normal_quantiles() * np.float32(step), quantile_indices)
    return children


@cache
def _get_normal_quantiles() -> np.ndarray:
    """The inverse normal CDF at 2^16 midpoints. A table lookup is several times faster than `standard_normal`."""
    return ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


@kernel
def _add_noise(values: np.ndarray, quantiles: np.ndarray, quantile_indices: np.ndarray) -> None:
    for index in range(len(values)):
        values[index] += quantiles[quantile_indices[index]]
