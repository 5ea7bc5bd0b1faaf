"""Early stopping, and selection between the tuned and the frozen encoder."""

import atexit
import logging
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from popl.features.text import TextEncoder
from popl.likelihood import compute_log_losses
from popl.methods.tuning._training import EncoderTrainer
from popl.population import Population
from popl.preferences import Preferences, TextFolds
from popl.support import InputError

_log = logging.getLogger(__name__)

Fit = Callable[[Preferences, TextEncoder], Population]

_FOLD_COUNT, _MAX_EPOCHS_WITHOUT_IMPROVEMENT = 4, 2
_SHRINKAGE_FACTORS = np.linspace(0.1, 1, 10)
_MIN_LOG_LOSS_IMPROVEMENT = 0.01


def fit_tuned(prefs: Preferences, frozen: TextEncoder, fit: Fit, rng: np.random.Generator) -> Population:
    """Fit on the tuned encoder if it lowers the log loss on held-out texts, and otherwise on `frozen`."""
    folds = TextFolds.from_preferences(prefs, _FOLD_COUNT, rng)
    if not (masks := folds.list_masks()):
        raise InputError("There are too few texts for the validation split that tuning requires. Fit without tuning.")
    training, held_out = (mask & prefs.informative for mask in masks[0])
    trainer = EncoderTrainer(prefs, frozen, rng)
    epoch_count = _train_with_early_stopping(trainer, np.flatnonzero(training), np.flatnonzero(held_out))

    def compute_held_out_losses(encoder: TextEncoder) -> list[float]:
        trainer.model.release_memory()  # only one copy of a large model is loaded at a time
        crowd = fit(prefs.take(training), encoder)
        test_prefs = prefs.take(held_out).without_unused_items()
        features = crowd.recipe.encode(test_prefs.items)
        dense = features.dense[:]
        shrunk = (replace(features, dense=dense * _get_multipliers(crowd, factor)) for factor in _SHRINKAGE_FACTORS)
        losses = (compute_log_losses(crowd.predict(test_prefs, features=rows), test_prefs.tie) for rows in shrunk)
        return [float(np.average(row_losses, weights=test_prefs.weight)) for row_losses in losses]

    # Both candidates are shrunk, so that better calibration alone does not count as an improvement from tuning.
    frozen_losses, tuned_losses = map(compute_held_out_losses, (frozen, _save_encoder(trainer, frozen).without_cache()))
    loss_summary = f"Log loss on held-out {folds.unit}: {min(frozen_losses):.3f} frozen, {min(tuned_losses):.3f} tuned."
    if min(tuned_losses) > min(frozen_losses) - _MIN_LOG_LOSS_IMPROVEMENT:
        _log.info(f"{loss_summary} The frozen encoder is kept.")
        trainer.model.release_memory()
        return fit(prefs, frozen)
    _log.info(f"{loss_summary} Continuing training with the held-out rows included.")
    for _ in range(-(-epoch_count // 2)):
        trainer.train_epoch(np.flatnonzero(prefs.informative))
    # The features were trained on the same answers, so the fit is overconfident on new texts without shrinkage.
    crowd = fit(prefs, _save_encoder(trainer, frozen))
    factor = crowd.recipe.scaling.factor * _get_multipliers(crowd, _SHRINKAGE_FACTORS[np.argmin(tuned_losses)])
    return replace(crowd, recipe=crowd.recipe.rescale(factor), training_summary=None)


def _train_with_early_stopping(
    trainer: EncoderTrainer, training_rows: np.ndarray, held_out_rows: np.ndarray, *, max_epoch_count: int = 6
) -> int:
    """Train, restore the weights of the epoch with the lowest validation loss, and return that epoch number."""
    best_loss, best_epoch, best_weights = np.inf, 0, trainer.model.copy_weights()
    for epoch in range(1, max_epoch_count + 1):
        trainer.train_epoch(training_rows)
        if (loss := trainer.compute_validation_loss(held_out_rows)) < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, trainer.model.copy_weights()
        elif epoch - best_epoch >= _MAX_EPOCHS_WITHOUT_IMPROVEMENT:
            break
    trainer.model.restore_weights(best_weights)
    return best_epoch


def _save_encoder(trainer: EncoderTrainer, frozen: TextEncoder) -> TextEncoder:
    """Save the encoder in a directory that is deleted at process exit. Saving a fitted model copies it."""
    temporary_directory = Path(tempfile.mkdtemp(prefix="popl-encoder-"))
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    trainer.model.save(temporary_directory)
    return frozen.with_tuned_weights(temporary_directory)


def _get_multipliers(crowd: Population, shrinkage_factor: float) -> np.ndarray:
    """Return `shrinkage_factor` for each text column, and 1 for the other dense columns."""
    is_text = np.arange(len(crowd.recipe.scaling.factor)) >= crowd.recipe.text_start
    return np.where(is_text, shrinkage_factor, 1).astype(np.float32)
