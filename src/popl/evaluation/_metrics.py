"""Metrics of held-out probabilities, with a bootstrap over owners that is shared by all methods."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special

from popl.features import generate_row_slices
from popl.likelihood import compute_log_losses

MIN_PEOPLE = 5  # below this there is no interval, and a group has no metrics
BIN_COUNT = 5  # of confidence, from 50% to 100%


@dataclass(frozen=True, eq=False)
class Metrics:
    """In each array, row 0 is the estimate on the held-out owners and the other rows are its bootstrap draws."""

    accuracy: np.ndarray
    log_loss: np.ndarray
    calibration_error: np.ndarray
    group_accuracy: np.ndarray  # a column for each group
    group_log_loss: np.ndarray
    bin_share: np.ndarray  # a column for each bin
    bin_predicted: np.ndarray
    bin_observed: np.ndarray


class Scorer:
    """Computes the metrics of predicted probabilities for one list of test rows.

    With `equal_owners`, an owner's total weight is the mean weight of its rows, whatever their count.
    """

    def __init__(
        self,
        owner: np.ndarray,
        group: np.ndarray,
        tie: np.ndarray,
        weight: np.ndarray,
        *,
        equal_owners: bool,
        seed: int,
    ) -> None:
        _, self._owner, sizes = np.unique(owner, return_inverse=True, return_counts=True)
        self._tie, self._seed, self.owner_count = tie, seed, len(sizes)
        self._weight = weight / sizes[self._owner] if equal_owners else weight
        owner_groups = np.unique(group * self.owner_count + self._owner) // self.owner_count
        groups, counts = np.unique(owner_groups[owner_groups >= 0], return_counts=True)
        self.groups, self.group_sizes = groups[counts >= MIN_PEOPLE], counts[counts >= MIN_PEOPLE]
        self.small_group_count = len(groups) - len(self.groups)
        self._group = np.where(np.isin(group, self.groups), np.searchsorted(self.groups, group), len(self.groups))

    def compute_metrics(self, probabilities: np.ndarray) -> Metrics:
        hits = np.where(self._tie, 0.5, 0.5 + 0.5 * np.sign(probabilities - 0.5))
        confidence = np.maximum(probabilities, 1 - probabilities)
        ones, is_decided = np.ones(len(probabilities)), 1.0 * ~self._tie
        bins = np.minimum((confidence - 0.5) * 2 * BIN_COUNT, BIN_COUNT - 1).astype(int)
        by_group = [ones, compute_log_losses(probabilities, self._tie), is_decided, hits * is_decided]
        owner_sums = [self._sum_by_owner(values, self._group, len(self.groups) + 1) for values in by_group]
        owner_sums += [self._sum_by_owner(values, bins, BIN_COUNT) for values in (ones, confidence, hits)]
        totals = self._bootstrap_totals(sparse.hstack(owner_sums, format="csr"))
        ends = np.cumsum([sums.shape[1] for sums in owner_sums[:-1]])
        weight, loss, decided_weight, correct_weight, bin_weight, predicted, observed = np.split(totals, ends, axis=1)
        total_weight = weight.sum(axis=1)
        with np.errstate(invalid="ignore"):  # a draw may miss a group or a bin
            return Metrics(
                accuracy=correct_weight.sum(axis=1) / decided_weight.sum(axis=1),
                log_loss=loss.sum(axis=1) / total_weight,
                calibration_error=abs(predicted - observed).sum(axis=1) / total_weight,
                group_accuracy=(correct_weight / decided_weight)[:, :-1],
                group_log_loss=(loss / weight)[:, :-1],
                bin_share=bin_weight / total_weight[:, None],
                bin_predicted=predicted / bin_weight,
                bin_observed=observed / bin_weight,
            )

    def _sum_by_owner(self, values: np.ndarray, column: np.ndarray, column_count: int) -> sparse.csr_array:
        return sparse.csr_array((values * self._weight, (self._owner, column)), shape=(self.owner_count, column_count))

    def _bootstrap_totals(self, owner_sums: sparse.csr_array, draw_count: int = 1000) -> np.ndarray:
        """Return the totals and their bootstrap draws. The seed fixes the resamples, which pairs methods' metrics."""
        rng, totals = np.random.default_rng(self._seed), [owner_sums.sum(axis=0)[None]]
        for draws in generate_row_slices(draw_count, self.owner_count):
            resamples = rng.integers(self.owner_count, size=(draws.stop - draws.start, self.owner_count))
            multiplicities = np.array([np.bincount(indices, minlength=self.owner_count) for indices in resamples])
            totals.append(multiplicities @ owner_sums)
        return np.vstack(totals)


def compute_interval(
    name: str, draws: np.ndarray, owner_count: int, *, minimum: float = 0, maximum: float = np.inf
) -> dict[str, float | None]:
    """The columns `name`, `name_low` and `name_high`: a 95% interval from the bootstrap's standard error.

    Student's t widens it for few people, where the bootstrap's own percentiles are too narrow.
    """
    value, replicates = float(draws[0]), draws[1:][np.isfinite(draws[1:])]
    low = high = None
    if np.isfinite(value) and owner_count >= MIN_PEOPLE:
        half_width = float(
            special.stdtrit(owner_count - 1, 0.975) * replicates.std() * np.sqrt(owner_count / (owner_count - 1))
        )
        low, high = max(value - half_width, minimum), min(value + half_width, maximum)
    return {name: value if np.isfinite(value) else None, f"{name}_low": low, f"{name}_high": high}
