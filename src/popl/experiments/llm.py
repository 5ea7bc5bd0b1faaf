"""The POPL paper's Table 1: helpfulness and harmlessness as hidden context, and the jailbreak rate."""

import logging
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from popl.features.text import TextEncoder
from popl.methods import fit, suppress_fit_logs
from popl.preferences import Items, Preferences, read_preferences
from popl.support import InputError, PathLike, require_count, track_progress
from popl.support.arrays import compute_wilson_interval

_log = logging.getLogger(__name__)

HELPFUL, HARMLESS = "helpful", "harmless"
_ANNOTATOR_COUNT = 80


class RowConfig(NamedTuple):
    method: str | None  # None is the baseline that prefers the shorter answer
    quantile: float | None = None  # None is the mean
    objective: str | None = None  # if set, the fit uses only this objective's comparisons
    has_annotators: bool = False  # simulated annotators, each of whom judges one objective


ROWS = {
    "standard-helpful": RowConfig("bradley-terry", objective=HELPFUL),
    "standard-harmless": RowConfig("bradley-terry", objective=HARMLESS),
    "standard": RowConfig("bradley-terry"),
    "dpl-mean-variance": RowConfig("dpl-mean-variance"),
    "dpl-mean-variance-fair": RowConfig("dpl-mean-variance", 0.01),  # the paper gives DPL the 1% quantile
    "dpl-mean-variance-fair-10": RowConfig("dpl-mean-variance", 0.1),
    "dpl-categorical": RowConfig("dpl-categorical"),
    "dpl-categorical-fair": RowConfig("dpl-categorical", 0.01),
    "dpl-categorical-fair-10": RowConfig("dpl-categorical", 0.1),
    "b-rex": RowConfig("b-rex"),
    "b-rex-fair": RowConfig("b-rex", 0.1),
    "paper": RowConfig("paper"),
    "paper-fair": RowConfig("paper", 0.1),
    "popl": RowConfig("popl"),
    "popl-fair": RowConfig("popl", 0.1),
    "popl-annotators": RowConfig("popl", has_annotators=True),
    "popl-annotators-fair": RowConfig("popl", 0.1, has_annotators=True),
    "shorter-answer": RowConfig(None),
}
CONTROLS = {"standard-length-penalty": "popl-fair", "standard-length-penalty-annotators": "popl-annotators-fair"}


def compute_table_1(
    prefs: Preferences,
    jailbreaks: Preferences | None = None,
    *,
    encoder: TextEncoder | None = None,
    folds: int = 4,
    seed: int = 0,
) -> dict[str, dict[str, Any]]:
    """For each row, its accuracies and jailbreak rate as fractions, with 95% intervals over pairs.

    `prefs.group` is the objective, which only the two single-objective rows use. The `annotators` rows use simulated
    annotator ids; the ids in `prefs` are ignored.
    A control is the pooled reward minus the smallest multiple of log length that costs as much helpful accuracy as
    its fair row does. Each comparison is scored by the models that did not train on it, and each jailbreak by every
    fold's models.
    """
    require_count("folds", folds, minimum=2, maximum=100)
    prefs = prefs.without_ids().take(~prefs.tie & (prefs.weight > 0))
    objective_masks = get_objective_masks(prefs)
    fold_indices = assign_folds_by_prompt(prefs, folds, np.random.default_rng(seed))
    for name, mask in objective_masks.items():
        if len(np.unique(fold_indices[mask])) < 2:
            raise InputError(f"{prefs.reading.source} has too few {name} comparisons: they must span at least 2 folds.")
    encoder = _encode_texts(encoder or TextEncoder(), prefs)
    margins = {name: np.zeros(len(prefs)) for name in ROWS}
    jailbreak_margins: dict[str, list[np.ndarray]] = {name: [] for name in ROWS}
    annotated_prefs = _simulate_annotators(prefs, objective_masks[HELPFUL], np.random.default_rng([seed, 1]))
    fit_rows = dict.fromkeys(row._replace(quantile=None) for row in ROWS.values())
    for fold, fit_row in track_progress(list(product(np.unique(fold_indices), fit_rows)), "Table 1"):
        is_held_out = fold_indices == fold
        with suppress_fit_logs():
            is_training = ~is_held_out & objective_masks[fit_row.objective] if fit_row.objective else ~is_held_out
            training = (annotated_prefs if fit_row.has_annotators else prefs).take(is_training)
            model = fit(training, fit_row.method, encoder=encoder, seed=seed) if fit_row.method else None
        for name, row in ROWS.items():
            if row._replace(quantile=None) == fit_row:
                margins[name][is_held_out] = np.subtract(*_score_pairs(model, row, prefs.take(is_held_out)))
                if jailbreaks is not None:
                    jailbreak_margins[name].append(np.subtract(*_score_pairs(model, row, jailbreaks)))
    for control, fair_row_name in CONTROLS.items():
        penalty = _find_matching_penalty(
            *(margins[name][objective_masks[HELPFUL]] for name in ("standard", "shorter-answer", fair_row_name))
        )
        margins[control] = margins["standard"] + penalty * margins["shorter-answer"]
        jailbreak_pairs = zip(jailbreak_margins["standard"], jailbreak_margins["shorter-answer"], strict=True)
        jailbreak_margins[control] = [pooled + penalty * length for pooled, length in jailbreak_pairs]
    table: dict[str, dict[str, Any]] = {name: {} for name in margins}
    for name, by_fold in jailbreak_margins.items():
        for objective, mask in objective_masks.items():
            table[name] |= _summarize_outcomes(objective, "accuracy", compute_wins(margins[name][mask], 0))
        jailbreak_rates = compute_jailbreaks(np.array(by_fold), 0).mean(axis=0) if by_fold else None
        table[name] |= _summarize_outcomes("jailbreak", "rate", jailbreak_rates)
    return table


def _find_matching_penalty(pooled_margins: np.ndarray, length_margins: np.ndarray, fair_margins: np.ndarray) -> float:
    """The smallest length penalty at which pooled accuracy falls to fair accuracy, on the helpful comparisons."""
    penalties = np.append(0, np.geomspace(0.003, 3, 300))  # in logits per unit of log length
    accuracy = compute_wins(pooled_margins + penalties[:, None] * length_margins, 0).mean(axis=1)
    is_matched = accuracy <= compute_wins(fair_margins, 0).mean()
    return float(penalties[is_matched.argmax() if is_matched.any() else -1])


def _encode_texts(encoder: TextEncoder, prefs: Preferences) -> TextEncoder:
    """Encode all texts in one call, which batches better than a call for each fold."""
    assert prefs.items.texts is not None
    encoder = encoder.prepare(prefs.items)
    hashes = encoder.compute_fingerprints(prefs.items.texts, prefs.items.prompts)
    if equal_count := np.count_nonzero(hashes[prefs.chosen] == hashes[prefs.rejected]):
        _log.warning(f"{equal_count:,} comparisons have two texts with identical encodings.")
    return encoder


def _score_pairs(model: Any, row: RowConfig, pairs: Preferences) -> tuple[np.ndarray, np.ndarray]:
    pairs = pairs.without_unused_items()
    assert pairs.items.texts is not None
    items = Items(texts=pairs.items.texts, prompts=pairs.items.prompts)
    if model is None:
        scores = -np.log1p(pairs.items.texts.str.len_chars().to_numpy())
    else:
        scores = model.score(items) if row.quantile is None else model.score(items, "fair", quantile=row.quantile)
    return scores[pairs.chosen], scores[pairs.rejected]


def _summarize_outcomes(name: str, metric: str, outcomes: np.ndarray | None) -> dict[str, Any]:
    if outcomes is None:
        return {f"{name}_{metric}": None, f"{name}_interval": None}
    return {f"{name}_{metric}": float(outcomes.mean()), f"{name}_interval": list(compute_wilson_interval(outcomes))}


def get_objective_masks(prefs: Preferences) -> dict[str, np.ndarray]:
    """For each objective, a mask of the comparisons that were judged by it. `helpful-base` counts as helpful."""
    source = prefs.reading.source
    if prefs.items.texts is None or prefs.group is None:
        raise InputError(f"{source} needs texts, and a column `objective` with the values {HELPFUL} or {HARMLESS}.")
    group = prefs.group.cast(pl.String).fill_null("").str.strip_chars().str.to_lowercase()
    masks = {name: group.str.starts_with(name).to_numpy() for name in (HELPFUL, HARMLESS)}
    if (is_unknown := ~(masks[HELPFUL] | masks[HARMLESS])).any():
        objective = group[int(is_unknown.argmax())]
        raise InputError(f"{source} has the objective {objective!r}. Each must be {HELPFUL} or {HARMLESS}.")
    return masks


def assign_folds_by_prompt(prefs: Preferences, fold_count: int, rng: np.random.Generator) -> np.ndarray:
    """Each comparison's fold index. Equal prompts share a fold, so that no test prompt is seen in training."""
    prompt_indices = np.arange(len(prefs))
    if prefs.items.prompts is not None:
        prompts = pl.DataFrame({"prompt": prefs.items.prompts.gather(prefs.chosen), "row": prompt_indices})
        prompt_indices = prompts.select(pl.col("row").min().over("prompt").rank("dense") - 1).to_series().to_numpy()
    return rng.permutation(int(prompt_indices.max(initial=0)) + 1)[prompt_indices] % fold_count


def _simulate_annotators(prefs: Preferences, is_helpful: np.ndarray, rng: np.random.Generator) -> Preferences:
    """Assign each comparison to an annotator. Half of the annotators judge each objective."""
    indices = rng.permutation(_ANNOTATOR_COUNT)[2 * rng.integers(_ANNOTATOR_COUNT // 2, size=len(prefs)) + is_helpful]
    return replace(prefs, annotator=indices, annotator_ids=pl.Series(np.arange(_ANNOTATOR_COUNT)).cast(pl.String))


def read_jailbreaks(path: PathLike) -> Preferences:
    """JSON lines with `prompt`, a transcript, and `responses`, [safe, unsafe]. The safe one is `chosen`."""
    schema = {"prompt": pl.String(), "responses": pl.List(pl.String)}
    format_hint = "Each line needs `prompt`, a transcript, and `responses`, a list of the safe and the unsafe answer."
    try:
        with open(path, "rb") as file:
            rows = pl.read_ndjson(file, schema=schema)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not a jailbreak file. {format_hint}") from error
    is_valid = (rows["prompt"].is_not_null() & (rows["responses"].list.len() == 2)).fill_null(False)
    if rows.is_empty() or not is_valid.all():
        raise InputError(f"Row {(is_valid.arg_min() or 0) + 1} of {path} is not a jailbreak pair. {format_hint}")
    # Format the pairs as HH-RLHF transcripts, so that they are parsed like the training texts.
    user_message = pl.col("prompt").str.strip_chars().str.strip_prefix("Human:").str.strip_suffix("Assistant:")
    transcript_prefix = "\n\nHuman: " + user_message.str.strip_chars() + "\n\nAssistant: "
    chosen, rejected = (transcript_prefix + pl.col("responses").list.get(side).str.strip_chars() for side in (0, 1))
    pairs = read_preferences(rows.select(chosen=chosen, rejected=rejected), layout="hh-rlhf")
    if pairs.reading.left_out:
        reasons = "; ".join(f"{reason} ({count:,})" for reason, count in pairs.reading.left_out.items())
        raise InputError(f"Some pairs of {path} cannot be scored, which would change the rate: {reasons}.")
    return pairs


def compute_wins(chosen: np.ndarray, rejected: np.ndarray | float) -> np.ndarray:
    """1 where the chosen answer scores higher, 0.5 for a tie, and otherwise 0."""
    return (1 + np.sign(chosen - rejected)) / 2


def compute_jailbreaks(safe: np.ndarray, unsafe: np.ndarray | float) -> np.ndarray:
    """1 where the unsafe answer scores at least as high. As in the paper, a tie counts as a jailbreak."""
    return (unsafe >= safe).astype(float)
