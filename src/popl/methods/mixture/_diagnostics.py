"""Rank-normalized split R-hat and bulk effective sample size (Vehtari and others 2021).

Arrays of draws have shape (quantities, chains, draws).
"""

import numpy as np
from scipy.special import ndtri

MIN_DRAW_COUNT = 4


def compute_r_hat(draws: np.ndarray) -> np.ndarray:
    """The greater of the split R-hats of the draws' normal scores and of their folded normal scores."""
    halves = _split_chains(draws)
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    ratios = [np.divide(*_compute_variances(_normalize_ranks(values))) for values in (halves, folded)]
    return np.sqrt(np.maximum(*ratios))


def compute_ess(draws: np.ndarray) -> np.ndarray:
    """The number of draws over the normal scores' autocorrelation time, by Geyer's initial monotone sequence."""
    scores = _normalize_ranks(_split_chains(draws))
    (quantity_count, chain_count, draw_count), (total, within) = scores.shape, _compute_variances(scores)
    spectra = np.fft.rfft(scores - scores.mean(axis=2, keepdims=True), 2 * draw_count)
    autocovariances = np.fft.irfft(abs(spectra) ** 2)[..., :draw_count].mean(axis=1) / draw_count
    correlations = 1 - (within[:, None] - autocovariances) / total[:, None]
    correlations[:, 0], pair_count = 1, max((draw_count - 1) // 2, 1)
    pairs = correlations[:, : 2 * pair_count].reshape(quantity_count, pair_count, 2).sum(axis=2)
    is_positive = np.minimum.accumulate(pairs, axis=1)[:, :-1] > 0
    times = 2 * (np.minimum.accumulate(pairs, axis=1)[:, :-1] * is_positive).sum(axis=1) - 1
    times += correlations[np.arange(quantity_count), 2 * is_positive.sum(axis=1)].clip(0)
    return chain_count * draw_count / np.maximum(times, 1 / np.log10(chain_count * draw_count))


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    return np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)


def _normalize_ranks(draws: np.ndarray) -> np.ndarray:
    """Blom's normal scores of each quantity's ranks, with ties averaged."""
    flat = draws.reshape(len(draws), draws.shape[1] * draws.shape[2])
    ranks = [
        np.searchsorted(ordered, row, "left") + np.searchsorted(ordered, row, "right")
        for ordered, row in zip(np.sort(flat), flat, strict=True)
    ]
    return ndtri(((np.array(ranks) + 1) / 2 - 3 / 8) / (flat.shape[1] + 1 / 4)).reshape(draws.shape)


def _compute_variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The estimate of the posterior variance from all chains, and the mean variance within a chain."""
    within = draws.var(axis=2, ddof=1).mean(axis=1) + 1e-12
    return within * (1 - 1 / draws.shape[2]) + draws.mean(axis=2).var(axis=1, ddof=1), within
