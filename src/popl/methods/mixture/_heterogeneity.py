"""The verdict: whether the posterior shows that people's coefficients differ, and whether they form clusters."""

from collections.abc import Callable
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import expit

from popl.features import Features
from popl.population import (
    Clustering,
    Members,
    Posterior,
    cluster_points,
    compute_principal_components,
    is_established,
    normalize_rows,
)
from popl.support.arrays import subsample_indices

MIN_PERSON_COUNT = 4
# People differ if their disagreement is established to exceed _MIN_DISAGREEMENT. The verdict is "one" if it is
# established to be under _MAX_AGREEMENT and its median is under _MAX_MEDIAN_AGREEMENT.
_MIN_DISAGREEMENT, _MAX_AGREEMENT, _MAX_MEDIAN_AGREEMENT = 0.05, 0.125, 0.06
_INTERVAL_QUANTILES, _INTERVAL_Z = (0.05, 0.95), 1.645
_ACQUIESCENCE_DISCOUNT = 0.25  # in the distance between members
_SAMPLE_SIZE, _RANK = 4000, 24
_MAX_CAMP_COUNT, _MAX_ROW_COUNT = 9, 256
_MAX_DENSITY_RATIO = 0.55  # the density at the minimum between two camps, divided by that at the lower peak
_DECISIVE_MARGIN = 6  # logits; above this RMS margin, the norm of the coefficients does not affect answers


def create_clustering(members: Members, probe: Features, has_outside: bool, person_count: int) -> Clustering:
    """Members are embedded by their signed probabilities on the `probe` rows, with acquiescence discounted."""
    answers = np.tanh(members.compute_rewards(probe, adds_item_prior=False).T / 2)
    answers -= _ACQUIESCENCE_DISCOUNT * _project(answers, _get_acquiescence(probe, has_outside))
    return Clustering.from_points(answers, members.weights, person_count=person_count)


def decide_verdict(
    clustering: Clustering,
    members: Members,
    posterior: Posterior,
    probe: Features,
    has_outside: bool,
    *,
    chain_count: int,
    answer_counts: np.ndarray,
) -> Clustering:
    """Set the verdict of `clustering`. `posterior` has equally many draws of each chain, in order, and no newcomers."""
    if clustering.person_count < MIN_PERSON_COUNT:
        return clustering
    probe = probe.take(subsample_indices(len(probe), _MAX_ROW_COUNT))
    acquiescence = _get_acquiescence(probe, has_outside)
    of_preferences, of_acquiescence = measure_disagreement(posterior, probe, acquiescence)
    low, high = np.quantile(of_preferences, _INTERVAL_QUANTILES).tolist()
    high = max(high, resolution := _compute_resolution(members, probe, acquiescence, answer_counts))
    excess = np.quantile(of_acquiescence - np.maximum(of_preferences, _MIN_DISAGREEMENT), _INTERVAL_QUANTILES[0])
    clustering = replace(clustering, disagreement=(low, high), acquiescence_dominates=bool(is_established(excess, 0)))
    clustering = replace(clustering, may_lack_camp=resolution > _MAX_AGREEMENT)
    if not is_established(low, _MIN_DISAGREEMENT):
        is_small = is_established(-high, -_MAX_AGREEMENT, person_count=clustering.person_count)
        is_one = is_small and np.median(of_preferences) < _MAX_MEDIAN_AGREEMENT
        return replace(clustering, verdict="one") if is_one else clustering
    people = posterior.sample_members(
        len(posterior) * -(-_SAMPLE_SIZE // len(posterior)), np.random.default_rng(0), members.mean_head
    )
    margins, member_margins = (group.compute_rewards(probe, adds_item_prior=False).T for group in (people, members))
    scales = people.scores[:, :1]
    margin_vectors = (margins - _project(margins, acquiescence)) * (np.median(scales) / scales / len(probe) ** 0.5)
    directions = normalize_rows(margin_vectors)
    axes = np.linalg.eigh(directions.T @ directions)[1][:, -_RANK:]
    segments = 2 * chain_count * np.arange(len(people)) // len(people)
    centroids = _find_camp_centroids(margin_vectors @ axes, segments, clustering.person_count)
    if len(centroids) == 1:
        return replace(clustering, verdict="spread")
    return clustering.with_camps((member_margins @ axes @ centroids.T).argmax(axis=1))


def measure_disagreement(
    posterior: Posterior, probe: Features, acquiescence: np.ndarray, person_count: int = 128
) -> np.ndarray:
    """A (2, draws) array of RMS differences in probability, over `person_count` people and the `probe` rows.

    The first row compares people with their projection on the mean coefficients, which preserves each person's logit
    scale and acquiescence. The second compares that projection with the same one at the mean acquiescence.
    """
    people, results = posterior.sample_by_draw(person_count), []
    for projections, scores in zip(
        people.project_features(probe, adds_item_prior=False), people.scores_by_draw, strict=True
    ):
        margins = scores @ projections.T / 2
        biases = _project(margins, acquiescence)
        mean_direction = normalize_rows((margins - biases).mean(axis=0, keepdims=True))
        scaled = (margins @ mean_direction.T).clip(0) * mean_direction
        ratios = scores[:, :1] / scores[:, 0].mean()
        answers = np.tanh([margins, scaled + biases, scaled + ratios * biases.mean(axis=0)])
        results.append(np.sqrt(np.square(np.diff(answers, axis=0)).mean(axis=(1, 2))) / 2)
    return np.transpose(results)


def _compute_resolution(
    members: Members, probe: Features, acquiescence: np.ndarray, answer_counts: np.ndarray
) -> float:
    """The minimum disagreement that `answer_counts` can rule out without the prior, which favours small differences.

    Squared disagreement shows as the covariance of two residuals of one person. With N such pairs, and residuals of
    variance v, that has a standard error of at least v / sqrt(N). Its direction among d dimensions is unknown, and
    noise alone reaches sqrt(2 d) standard errors along some direction: the edge of Wigner's semicircle. d is the
    participation ratio of the centred `probe` rows without `acquiescence`, which every vote shares and would dominate.
    """
    probabilities = expit(members.compute_rewards(probe, adds_item_prior=False)) @ members.weights
    pair_count, dense = answer_counts @ (answer_counts - 1) / 2, probe.dense[:]
    gram = (dense @ dense.T + probe.indicators @ probe.indicators.T).astype(float)
    projector = np.eye(len(gram)) - acquiescence.T @ acquiescence
    gram = projector @ gram @ projector
    gram += gram.mean() - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True)
    dimension = np.trace(gram) ** 2 / (np.square(gram).sum() + 1e-30)
    z_score = max(_INTERVAL_Z, (2 * dimension) ** 0.5)
    return float(z_score * np.mean(probabilities * (1 - probabilities)) / pair_count**0.5) ** 0.5


def _get_acquiescence(probe: Features, has_outside: bool) -> np.ndarray:
    """The unit vector of the `probe` margins that acquiescence changes, or zeros without an outside option."""
    head = np.eye(1, probe.width, probe.width - 1, np.float32) * has_outside
    return normalize_rows(probe.compute_rewards(head).T)


def _project(rows: np.ndarray, unit_vector: np.ndarray) -> np.ndarray:
    return (rows @ unit_vector.T) * unit_vector


def _find_camp_centroids(margin_vectors: np.ndarray, segments: np.ndarray, person_count: int) -> np.ndarray:
    """The unit centroid of each camp among the simulated people's `margin_vectors`.

    For each k, k-means clusters are merged until a density minimum separates every two, and the largest result is
    returned. `segments` has the index of the half-chain that each vector was drawn from. A camp must appear in every
    segment, and both halves of the set of chains must have the minimum, so that sampling noise cannot create a camp.
    """
    margin_vectors = margin_vectors / np.maximum(
        np.linalg.norm(margin_vectors, axis=1, keepdims=True), _DECISIVE_MARGIN
    )
    # A camp has more than one person, and more than the O(sqrt(n)) people who can be similar at random.
    min_counts = max(1.5, 0.2 * person_count**0.5) / person_count * np.bincount(segments)

    is_first_half = segments < len(min_counts) // 2

    def are_separate(first: np.ndarray, second: np.ndarray, angles: np.ndarray) -> bool:
        return all((np.bincount(segments, mask) >= min_counts).all() for mask in (first, second)) and all(
            _has_density_minimum(angles[first & half], angles[second & half])
            for half in (is_first_half, ~is_first_half)
        )

    points = compute_principal_components(normalize_rows(margin_vectors))
    best = normalize_rows(margin_vectors.mean(axis=0, keepdims=True))
    for count in range(2, _MAX_CAMP_COUNT + 1):
        if count <= len(best) + 3:
            best = max(
                best,
                _merge_clusters(cluster_points(points, count, slice(None, None, 3)), margin_vectors, are_separate),
                key=len,
            )
    return best


def _merge_clusters(labels: np.ndarray, margin_vectors: np.ndarray, are_separate: Callable[..., bool]) -> np.ndarray:
    """Merge the closest two clusters that fail `are_separate` until none do, and return the unit centroids.

    Long `margin_vectors` are clipped to the unit sphere, so densities are computed over angles.
    """
    directions = normalize_rows(margin_vectors)
    while True:
        masks = [labels == label for label in np.unique(labels)]
        centroids = normalize_rows(np.array(masks) @ directions)
        for first, second in sorted(
            combinations(range(len(masks)), 2), key=lambda pair: -np.dot(*centroids[list(pair)])
        ):
            line = normalize_rows(centroids[[second]] - centroids[first])[0]
            if not are_separate(masks[first], masks[second], np.arcsin((margin_vectors @ line).clip(-1, 1))):
                labels[masks[second]] = labels[masks[first]][0]
                break
        else:
            return centroids


def _has_density_minimum(low: np.ndarray, high: np.ndarray) -> bool:
    """Whether the density between the medians of `low` and `high` has a minimum that exceeds Poisson noise."""
    start, stop, values = np.median(low), np.median(high), np.sort(np.append(low, high))
    grid, half_width = np.linspace(start, stop, 25), (stop - start) / 10
    counts = np.searchsorted(values, grid + half_width) - np.searchsorted(values, grid - half_width)
    limits = _MAX_DENSITY_RATIO * np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    is_lower = counts + 2 * np.sqrt(counts + _MAX_DENSITY_RATIO * limits) < limits
    return bool(is_lower.any())
