"""Evaluation on held-out texts, against the baseline that the longer answer wins."""

import logging
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import expit

from popl.evaluation._candidates import FitFunction
from popl.evaluation._metrics import Scorer, compute_interval
from popl.evaluation._split import FOLD_COUNT
from popl.features.text import FunctionEncoder
from popl.population import run_audit_trials, summarize_audit
from popl.preferences import UNKNOWN, Preferences, TextFolds
from popl.support import InputError

LENGTH_BASELINE = "longer answer"

_log = logging.getLogger(__name__)


class NewTextTables(NamedTuple):
    metrics: pl.DataFrame | None = None  # a row for each method; intervals resample the `unit`
    audit: pl.DataFrame | None = None  # of the first method


def evaluate_new_texts(
    prefs: Preferences,
    names: list[str],
    fit: FitFunction,
    max_fold_count: int,
    seed: int,
    *,
    target_row_count: int = 20_000,
    audited_answer_count: int = 40,
) -> NewTextTables:
    """Use folds until they have `target_row_count` test rows. Both tables are None if no text can be held out."""
    folds = TextFolds.from_preferences(prefs, FOLD_COUNT, np.random.default_rng(seed))
    masks = folds.list_masks()[:max_fold_count]
    masks = masks[: 1 + np.searchsorted(np.cumsum([test.sum() for _, test in masks]), target_row_count)]
    if not masks:
        return NewTextTables()
    probabilities, trials = [], []
    for training, test in masks:
        models, test_prefs = [fit(prefs.take(training), name) for name in names], prefs.take(test)
        probabilities.append(
            [*(model.predict(test_prefs) for model in models), _predict_by_length(prefs, training)[test]]
        )
        trials += _try_audit(models[0], test_prefs, audited_answer_count // len(masks), seed)
    rows = np.concatenate([np.flatnonzero(test) for _, test in masks])
    columns = folds.owner[rows], np.full(len(rows), UNKNOWN), prefs.tie[rows], prefs.weight[rows]
    scorer = Scorer(*columns, equal_owners=False, seed=seed)
    metrics_table = pl.DataFrame(
        {"method": name, "unit": folds.unit, "held_out": scorer.owner_count}
        | compute_interval("accuracy", metrics.accuracy, scorer.owner_count, maximum=1)
        | compute_interval("log_loss", metrics.log_loss, scorer.owner_count)
        for name, metrics in zip(
            [*names, LENGTH_BASELINE], map(scorer.compute_metrics, np.hstack(probabilities)), strict=True
        )
    )
    return NewTextTables(metrics_table, summarize_audit(pl.concat(trials)) if trials else None)


def _try_audit(model: Any, prefs: Preferences, answer_count: int, seed: int) -> list[pl.DataFrame]:
    """The audit's trials, or none. A user's function may accept only known texts, as a lookup of embeddings does."""
    try:
        return [run_audit_trials(model, prefs, "mean", 0, answer_count, seed)]
    except Exception as error:
        if not isinstance(error, InputError) and not isinstance(model.recipe.encoder, FunctionEncoder):
            raise
        _log.info(f"The reward is not audited: {error!r}")
        return []


def _predict_by_length(prefs: Preferences, training: np.ndarray) -> np.ndarray:
    """Predict that the longer answer wins, with the absolute log odds of its wins in the `training` rows."""
    assert prefs.items.texts is not None
    lengths = prefs.items.texts.str.len_chars().to_numpy().astype(int)
    length_signs = np.sign(lengths[prefs.chosen] - lengths[prefs.rejected]) * ~prefs.with_outside
    wins, losses = (1 + prefs.weight @ (training & ~prefs.tie & (length_signs == side)) for side in (1, -1))
    return expit(max(abs(np.log(wins / losses)), 1e-6) * length_signs)
