"""Summaries of the training items from which no single item can be recovered: centroids and synthetic items."""

from dataclasses import dataclass

import numpy as np

from popl.features._features import Features
from popl.preferences import Matrix
from popl.support.arrays import subsample_indices

_MIN_GROUP_SIZE = 5  # items for each centroid, and for each principal axis


@dataclass(frozen=True, eq=False)
class Centroids:
    points: np.ndarray  # (centroids, dense columns)
    median_distance: float  # from a training item to the mean of the rest of its cluster

    @classmethod
    def fit(cls, dense: Matrix, *, max_sample_size: int = 2048, max_centroid_count: int = 64) -> Centroids:
        """Assign a sample of rows to evenly spaced seed rows by cosine similarity, and average each cluster."""
        row_count = dense.shape[0]
        sample = dense[np.linspace(0, row_count - 1, min(row_count, max_sample_size)).astype(int)]
        seeds = sample[:: max(2 * _MIN_GROUP_SIZE, len(sample) // max_centroid_count)]
        nearest = (sample @ seeds.T / (np.linalg.norm(seeds, axis=1) + 1e-9)).argmax(axis=1)
        clusters = [sample[nearest == seed] for seed in np.flatnonzero(np.bincount(nearest) >= _MIN_GROUP_SIZE)]
        clusters = clusters or [sample]
        # The leave-one-out distance, |x - mean| * n / (n - 1), is comparable to a new item's.
        distances = [
            np.linalg.norm(rows - rows.mean(0), axis=1) * len(rows) / max(len(rows) - 1, 1) for rows in clusters
        ]
        return cls(np.array([rows.mean(0) for rows in clusters]), float(np.median(np.concatenate(distances))) or 1.0)

    def rescale(self, ratios: np.ndarray) -> Centroids:
        """Multiply the columns by `ratios`, and `median_distance` by the root mean square of the positive ones."""
        return Centroids(self.points * ratios, self.median_distance * float(np.sqrt(np.mean(ratios[ratios > 0] ** 2))))

    def compute_novelty(self, dense: np.ndarray) -> np.ndarray:
        """Return each row's distance to the nearest centroid, divided by `median_distance`."""
        squared_distances = np.square(dense).sum(1)[:, None] - 2 * dense @ self.points.T + np.square(self.points).sum(1)
        return np.sqrt(squared_distances.min(axis=1).clip(0)) / self.median_distance


def generate_synthetic_items(items: Features, *, max_item_count: int = 512, max_axis_count: int = 64) -> Features:
    """Return items with about the covariance of `items`, for a model that must not store the real ones.

    The scores on each principal axis, and each residual column, are permuted independently.
    """
    sample, rng = items.take(subsample_indices(len(items), max_item_count)), np.random.default_rng(0)
    centre = (dense := sample.dense[:]).mean(axis=0)
    dense = dense - centre
    axis_count = min(max_axis_count, len(dense) // _MIN_GROUP_SIZE, dense.shape[1])
    is_wide = dense.shape[1] > len(dense)
    eigenvalues, eigenvectors = np.linalg.eigh(dense @ dense.T if is_wide else dense.T @ dense)
    axes = eigenvectors[:, len(eigenvalues) - axis_count :]
    axes = np.linalg.qr(dense.T @ axes)[0] if is_wide else axes
    scores = dense @ axes
    shuffled = centre + rng.permuted(scores, axis=0) @ axes.T + rng.permuted(dense - scores @ axes.T, axis=0)
    return Features(shuffled.astype(np.float16).astype(np.float32), sample.indicators[rng.permutation(len(dense))])
