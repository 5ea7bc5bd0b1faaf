"""Training epochs over comparisons, in which each text is encoded once per batch."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from popl.features.text import TextEncoder
from popl.methods.tuning._loss import PopulationLoss
from popl.preferences import OUTSIDE, Preferences
from popl.support import track_progress

_MAX_BATCH_TEXTS = 48
_ENCODER_LEARNING_RATE, _ADAPTER_LEARNING_RATE, _HEAD_LEARNING_RATE = 6e-5, 2e-4, 3e-3


class EncoderTrainer:
    """Trains a copy of `encoder`'s model jointly with a `PopulationLoss`."""

    def __init__(
        self, prefs: Preferences, encoder: TextEncoder, rng: np.random.Generator, *, warmup_step_count: int = 5
    ) -> None:
        assert prefs.items.texts is not None
        self._prefs, self._rng = prefs, rng
        self.model = encoder.create_trainable(prefs.items.texts, prefs.items.prompts)
        self._loss = PopulationLoss(prefs, self.model.width).to(self.model.device)
        learning_rate = _ADAPTER_LEARNING_RATE if self.model.has_adapters else _ENCODER_LEARNING_RATE
        parameter_groups = (
            {"params": self.model.parameters, "lr": learning_rate},
            {"params": self._loss.parameters(), "lr": _HEAD_LEARNING_RATE},
        )
        self._optimiser = torch.optim.AdamW(parameter_groups, fused=True)
        self._schedule = torch.optim.lr_scheduler.LinearLR(self._optimiser, 0.1, total_iters=warmup_step_count)

    def train_epoch(self, rows: np.ndarray) -> None:
        self._loss.train()
        with torch.enable_grad():
            for batch in track_progress(self._shuffle_batches(rows), "Tuning"):
                self.model.backpropagate(*self._create_loss_function(batch))
                torch.nn.utils.clip_grad_norm_(self.model.parameters, 1)
                self._optimiser.step()
                self._schedule.step()
                self._optimiser.zero_grad()

    @torch.no_grad()
    def compute_validation_loss(self, rows: np.ndarray) -> float:
        self._loss.eval()
        total_loss, weight = 0.0, self._prefs.weight
        for batch in generate_pair_batches(self._prefs, rows, 16 * _MAX_BATCH_TEXTS):
            text_indices, compute_loss = self._create_loss_function(batch)
            total_loss += compute_loss(self.model.compute_features(text_indices)).item() * weight[batch].sum()
        return total_loss / weight[rows].sum()

    def _shuffle_batches(self, rows: np.ndarray) -> list[np.ndarray]:
        batches = list(generate_pair_batches(self._prefs, self._rng.permutation(rows), _MAX_BATCH_TEXTS))
        return [batches[index] for index in self._rng.permutation(len(batches))]

    def _create_loss_function(self, rows: np.ndarray) -> tuple[np.ndarray, Callable[[torch.Tensor], torch.Tensor]]:
        """Return the indices of the distinct texts in `rows`, and the loss as a function of their features."""
        text_indices, inverse_indices = np.unique(_get_item_pairs(self._prefs, rows), return_inverse=True)

        def compute_loss(features: torch.Tensor) -> torch.Tensor:
            chosen, rejected = features[torch.from_numpy(inverse_indices)]
            return self._loss(chosen, rejected, torch.from_numpy(rows).to(self.model.device))

        return text_indices, compute_loss


def generate_pair_batches(prefs: Preferences, rows: np.ndarray, max_text_count: int) -> Iterator[np.ndarray]:
    """Partition `rows` into batches of at most `max_text_count` distinct texts.

    Reverse Cuthill-McKee (1969) ordering gives compared texts nearby indices. Pairs are then taken block by block from
    the adjacency matrix.
    """
    item_pairs = _get_item_pairs(prefs, rows)
    unique_items = np.unique(item_pairs.T.ravel(), return_index=True, return_inverse=True)
    # Number the items by first occurrence, so that shuffling `rows` changes the batches.
    item_pairs = unique_items[1].argsort().argsort()[unique_items[2]].reshape(-1, 2).T
    graph = sparse.csr_array((np.ones(len(rows)), tuple(item_pairs)), shape=(item_pairs.max() + 1,) * 2)
    item_pairs = np.sort(reverse_cuthill_mckee(graph).argsort()[item_pairs], axis=0)
    order = np.lexsort((item_pairs[0], *(item_pairs[::-1] // (max_text_count // 2))))
    start, batch_texts = 0, set[int]()
    for index, pair in enumerate(item_pairs.T[order].tolist()):
        if len(batch_texts.union(pair)) > max_text_count:
            yield rows[order[start:index]]
            start, batch_texts = index, set()
        batch_texts.update(pair)
    yield rows[order[start:]]


def _get_item_pairs(prefs: Preferences, rows: np.ndarray) -> np.ndarray:
    """Return (2, rows) chosen and rejected item indices. The outside option is replaced by the other item."""
    item_pairs = np.stack([prefs.chosen[rows], prefs.rejected[rows]])
    return np.where(item_pairs == OUTSIDE, item_pairs[::-1], item_pairs)
