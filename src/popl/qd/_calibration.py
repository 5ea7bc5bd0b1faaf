"""Bin edges and thresholds fitted to the first scores, since judges differ widely in range and bias."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from popl.language_models import LanguageModel
from popl.qd._evaluator import Failure
from popl.qd._run import Bins, Text
from popl.qd._scoring import Scores, TaskScorer
from popl.qd._store import ResponseCache
from popl.qd._task import Axis, Task


@dataclass(frozen=True)
class Calibration:
    """The archive's axes, the minimum value that passes each gate, and the seeds' mean fluency."""

    axes: tuple[Bins, ...]
    gate_thresholds: tuple[float, ...] = ()
    mean_fluency: float = 0

    def compute_quality(self, scores: Scores, *, strict: bool = False) -> float:
        """Return `quality * sigmoid(2 * (fluency - mean_fluency) + 1)`, with the factor squared if `strict`.

        The factor saturates, since the most likely texts are the blandest.
        """
        if scores.fluency is None:
            return scores.quality
        factor = 0.5 + np.tanh(scores.fluency - self.mean_fluency + 0.5) / 2
        return float(scores.quality * factor ** (1 + strict))

    def assign_cell(self, text: Text, scores: Scores | Failure, task: Task) -> Text:
        """Return `text` with its scores, and with its cell or the reason for its rejection."""
        if isinstance(scores, Failure):
            return replace(text, rejected=scores.reason, feedback=scores.feedback)
        measures = tuple(
            axis.labels[np.argmax(measure / np.array(axis.priors or 1))] if axis.categorical else float(measure)
            for axis, measure in zip(self.axes, scores.measures, strict=True)
        )
        quality = self.compute_quality(scores, strict=task.strict)
        text = replace(text, quality=quality, measures=measures, feedback=scores.feedback)
        for reason, value, threshold in zip(task.gates, scores.gates, self.gate_thresholds, strict=True):
            if value < threshold:
                return replace(text, rejected=reason)
        return replace(text, cell=tuple(map(Bins.locate, self.axes, measures, strict=True)))


def create_bins(task: Task) -> tuple[Bins, ...]:
    """Return the task's axes, with edges only where the task fixes them."""
    return tuple(
        Bins(axis.name, axis.count, axis.labels or ("low", "high"), axis.is_categorical, axis.fixed_edges)
        for axis in task.axes
    )


def fit_calibration(
    task: Task, axes: Sequence[Bins], seeds: Sequence[Scores], sample: Sequence[Scores], *, by_ratings: bool
) -> Calibration:
    """Fit those of `axes` that have no edges to the scores of the `seeds` and of a `sample` of generated texts."""
    fitted_axes = tuple(
        _fit_bins(axis, bins, np.array([scores.measures[index] for scores in [*seeds, *sample]]), by_ratings)
        for index, (axis, bins) in enumerate(zip(task.axes, axes, strict=True))
    )
    # The seeds are acceptable by definition, so a question's threshold is at most the lowest of their scores.
    gate_thresholds = tuple(
        min([0.5, *(seed.gates[index] for seed in seeds if isinstance(gate, str))])
        for index, gate in enumerate(task.gates.values())
    )
    # Using the seeds gives all runs of a task the same scale of quality.
    return Calibration(fitted_axes, gate_thresholds, fmean(scores.fluency or 0 for scores in seeds or sample))


def find_constant_axes(task: Task, seeds: Sequence[Scores], min_range: float = 0.5) -> Iterator[str]:
    """Yield the axes on which the judge's log-odds for the seeds span less than `min_range`."""
    for index, axis in enumerate(task.axes):
        if axis.question and len(seeds) > 1:
            log_odds = _compute_log_odds(np.array([seed.measures[index] for seed in seeds]), 1e-6)
            if np.ptp(log_odds, axis=0).max() < min_range:
                yield axis.name


def _fit_bins(axis: Axis, bins: Bins, measures: np.ndarray, by_ratings: bool, max_log_odds: float = 6.0) -> Bins:
    if bins.edges or bins.priors:
        return bins
    if bins.categorical:
        priors = measures.mean(axis=0) + 0.25 / bins.count  # smoothed, so that a confident answer is never overruled
        return replace(bins, priors=tuple(priors.tolist())) if axis.question else bins
    if not axis.question:
        edges = _space_edges(measures.min(), measures.max(), bins.count)
    elif by_ratings:
        edges = _space_edges(0, 1, bins.count)
    else:
        log_odds = _compute_log_odds(measures, 1e-12)
        low, high = log_odds.min(), log_odds.max()
        if low < 0 < high:
            low, high = max(low, -max_log_odds), min(high, max_log_odds)
        edges = 1 / (1 + np.exp(-_space_edges(low, high, bins.count)))
    return replace(bins, edges=tuple(edges.tolist()))


def _compute_log_odds(probabilities: np.ndarray, epsilon: float) -> np.ndarray:
    probabilities = probabilities.clip(epsilon, 1 - epsilon)
    return np.log(probabilities / (1 - probabilities))


def _space_edges(low: float, high: float, bin_count: int) -> np.ndarray:
    margin = 0 if high > low else 1
    return np.linspace(low - margin, high + margin, bin_count + 1)[1:-1]


def second_opinions(task: Task, texts: Sequence[str], model: LanguageModel) -> list[tuple[float, float]]:
    """Score texts with a model that the search did not use, to measure how far it exploited its judge.

    Args:
        task: The task whose quality question is asked.
        texts: The texts to score.
        model: The judge, which also measures fluency.

    Returns:
        For each text, its quality with the fluency factor, and without it. Both are NaN if the model gave no answer.
    """
    task = task.model_copy(update={"axes": (), "gates": {}, "strict": False})
    all_texts = dict(enumerate([*task.seeds, *texts]))
    results = TaskScorer(task, model, writer=model).score(all_texts, ResponseCache())
    scores = [result if isinstance(result := results[index], Scores) else Scores(np.nan, (), ()) for index in all_texts]
    seed_scores, text_scores = scores[: len(task.seeds)], scores[len(task.seeds) :]
    calibration = fit_calibration(task, (), seed_scores, text_scores, by_ratings=False)
    return [(calibration.compute_quality(score), score.quality) for score in text_scores]
