"""Detection of label leakage: attributes and text formatting that determine the chosen item on their own."""

import math
import string
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from popl.preferences._items import Items
from popl.preferences._preferences import OUTSIDE, Preferences
from popl.preferences.io.cells import UNKNOWN, factorize, quote
from popl.support.arrays import encode_rows, subsample_indices

_MIN_ACCURACY = 0.97  # among the pairs in which the predictor differs
_MIN_COVERAGE = 1 / 3  # the fraction of pairs in which it differs
_NULL_ACCURACY = 0.75  # the null hypothesis: a strong but legitimate preference
_SIGNIFICANCE_LEVEL = 0.01  # family-wise, over all predictors
_MAX_TASKS_PER_PERSON = 8  # 0.75 ** 8 = 0.1, so one or two consistent people are never significant


class _Predictor(NamedTuple):
    """A candidate leak, evaluated on a sample of pairs."""

    subject: str  # the start of the warning
    advice: str
    values: np.ndarray  # for the chosen and the rejected item of each pair, interleaved
    level_count: int = 2  # the data select one of factorial(level_count) orders; a number has two directions


def detect_label_leaks(prefs: Preferences, max_warnings: int = 3) -> list[str]:
    """Return a warning for each predictor that reaches `_MIN_ACCURACY` and significantly exceeds `_NULL_ACCURACY`.

    The test is Bonferroni-corrected for the number of predictors and for the possible orders of each one's levels.
    """
    items = prefs.items
    if items.attributes is None and items.texts is None:
        return []
    pairs, rows = _sample_pairs(prefs)
    if not len(rows):
        return []
    unique_codes = UNKNOWN - 1 - np.arange(len(rows))
    tasks = encode_rows(prefs.annotator[rows], np.where(prefs.task[rows] == UNKNOWN, unique_codes, prefs.task[rows]))
    people = encode_rows(np.where(prefs.annotator[rows] == UNKNOWN, UNKNOWN - tasks, prefs.annotator[rows]))
    candidates = [(predictor, tasks, people) for predictor in _generate_attribute_predictors(items.take(pairs.ravel()))]
    if items.texts is not None:
        # A repeated pair of texts is counted once. Formatting is not a personal preference, so each task counts.
        pairs, indices = np.unique(pairs, axis=0, return_index=True)
        predictors = _generate_text_predictors(items.texts.gather(pairs.ravel()))
        candidates += [(predictor, tasks[indices], tasks[indices]) for predictor in predictors]
    predictor_count = sum((predictor.values[::2] != predictor.values[1::2]).any() for predictor, _, _ in candidates)
    warnings = []
    for predictor, task_codes, person_codes in candidates:
        chosen, rejected = predictor.values.reshape(-1, 2).T
        differs, is_correct = chosen != rejected, max(chosen > rejected, chosen < rejected, key=np.count_nonzero)
        if differs.mean() < _MIN_COVERAGE or is_correct.sum() < _MIN_ACCURACY * differs.sum():
            continue
        log_p_value = _compute_log_p_value(is_correct[differs], task_codes[differs], person_codes[differs])
        log_test_count = math.log(predictor_count) + math.lgamma(predictor.level_count + 1)
        if log_p_value + log_test_count <= math.log(_SIGNIFICANCE_LEVEL):
            counts = f"{is_correct.sum():,} of {len(chosen):,} sampled pairs"
            warnings.append(f"{predictor.subject} alone predicts the winner in {counts}. {predictor.advice}")
    return warnings[:max_warnings]


def _sample_pairs(prefs: Preferences, max_pairs: int = 1000) -> tuple[np.ndarray, np.ndarray]:
    """Return (pairs, 2) chosen and rejected items, and each pair's row. With only votes, a yes is paired with a no."""
    is_decided = ~prefs.tie & prefs.informative
    chosen_rows = rejected_rows = np.flatnonzero(is_decided & ~prefs.with_outside)
    if not len(chosen_rows):
        chosen_rows = np.flatnonzero(is_decided & (prefs.rejected == OUTSIDE))
        rejected_rows = np.flatnonzero(is_decided & (prefs.chosen == OUTSIDE))
    indices = subsample_indices(min(len(chosen_rows), len(rejected_rows)), max_pairs)
    rows = chosen_rows[indices]
    return np.column_stack([prefs.chosen[rows], prefs.rejected[rejected_rows[indices]]]), rows


def _compute_log_p_value(is_correct: np.ndarray, tasks: np.ndarray, people: np.ndarray) -> float:
    """Return the bound -n KL(accuracy, _NULL_ACCURACY) on the log p-value (Hoeffding 1963, theorem 1).

    In the effective sample size n, the pairs of a task sum to 1, and a person to at most `_MAX_TASKS_PER_PERSON`.
    """
    weights = 1 / np.bincount(tasks)[tasks]
    weights *= np.minimum(1, _MAX_TASKS_PER_PERSON / np.bincount(people, weights)[people])
    accuracy = float(np.average(is_correct, weights=weights))
    if accuracy <= _NULL_ACCURACY:
        return 0.0
    outcomes = (accuracy, _NULL_ACCURACY), (1 - accuracy, 1 - _NULL_ACCURACY)
    return -weights.sum() * sum(observed * math.log(observed / null) for observed, null in outcomes if observed > 0)


def _generate_attribute_predictors(items: Items) -> Iterator[_Predictor]:
    """`items` alternate between chosen and rejected. A category's levels are ordered by their win rates."""
    for column in () if items.attributes is None else items.attributes:
        advice = f"If it was recorded after the answer, add --column ignore={column.name}."
        if column.dtype.is_numeric():
            yield _Predictor(column.name, advice, column.to_numpy())
        else:
            levels = factorize(column).codes + 1
            win_rates = np.bincount(levels, np.resize([1, 0], len(levels))) / np.bincount(levels).clip(1)
            yield _Predictor(column.name, advice, win_rates[levels], len(np.unique(levels)))


def _generate_text_predictors(texts: pl.Series) -> Iterator[_Predictor]:
    marks = {
        "a leading space": texts.str.contains(r"^\s"),
        "a trailing space": texts.str.contains(r"\s$"),
        "an initial capital letter": texts.str.contains(r"^\s*\p{Lu}"),
        "a final full stop": texts.str.contains(r"\.\s*$"),
    }
    marks |= {f"the character {mark!r}": texts.str.contains(mark, literal=True) for mark in string.punctuation + "\n"}
    for position, pattern in ("first", r"^\s*(\S+)"), ("last", r"(\S+)\s*$"):
        words = texts.str.extract(pattern).fill_null("")
        modal_word = words.mode().min()
        marks[f"the {position} word {quote(modal_word)}"] = words == modal_word
    for mark, is_present in marks.items():
        advice = "If it is an artifact of the export, remove it."
        yield _Predictor(f"In the texts, {mark}", advice, is_present.to_numpy())
