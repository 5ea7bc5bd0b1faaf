"""A penalty for texts whose statistics lie beyond those of the answers that people preferred."""

from dataclasses import asdict, dataclass, fields

import numpy as np

from popl.features.lexical._corpus import Corpus
from popl.features.lexical._statistics import STATISTICS, Answers, compute_statistics

_QUANTILE, _MARGIN = 0.98, 0.1
_MIN_RANGE = 0.25
_SLOPE = 12.0  # in standard deviations of the reward
_WEIGHTS, _MIN_THRESHOLDS, _MAX_THRESHOLDS = np.array(list(STATISTICS.values())).T
_FOLD_COUNT = 4
_MIN_PROMPT_COUNT, _MIN_EXPLAINED_FRACTION = 25, 0.25  # for a threshold to depend on the prompt
_RELATIVE_RIDGES = np.logspace(-2, 2, 9)  # of the mean squared singular value


@dataclass(frozen=True, eq=False)
class DegeneracyPenalty:
    """12 times the Euclidean norm of the weighted excesses max(0, s - t) / max(1 - t, 0.25) of the statistics s.

    A threshold t lies a tenth of the way from the preferred answers' 98th percentile to 1, within the statistic's
    limits. That percentile is linear in the prompt's embedding if this predicts held-out prompts.
    """

    corpus: Corpus
    intercepts: np.ndarray  # (statistics,)
    slopes: np.ndarray  # (embedding width, statistics)

    @classmethod
    def fit(
        cls, answers: Answers, groups: np.ndarray, weights: np.ndarray, embeddings: np.ndarray
    ) -> DegeneracyPenalty:
        """Each answer has a privacy group, a weight for how much it was preferred, and its prompt's embedding."""
        tokens, prompt_indices = answers.tokens, answers.prompt_indices
        # The corpus statistics are out of fold, as those of a new prompt's answers will be.
        fold_keys = prompt_indices if answers.prompts.text_count >= _FOLD_COUNT else groups
        folds = np.unique(fold_keys, return_inverse=True)[1] % _FOLD_COUNT
        statistics = np.zeros((len(groups), len(STATISTICS)))
        for fold in np.unique(folds):
            corpus = Corpus.fit(tokens.select_texts(folds != fold), groups[folds != fold])
            statistics[folds == fold] = compute_statistics(answers.select(folds == fold), corpus)
        indices = np.flatnonzero(weights)
        slopes, predictions = _regress_on_prompts(statistics[indices], prompt_indices[indices], embeddings[indices])
        residuals = statistics[indices] - predictions
        intercepts = np.quantile(residuals, _QUANTILE, axis=0, weights=weights[indices], method="inverted_cdf")
        return cls(Corpus.fit(tokens, groups), intercepts, slopes.astype(np.float32))

    def compute_penalties(self, answers: Answers, embeddings: np.ndarray) -> np.ndarray:
        """`embeddings` are those of each answer's prompt."""
        percentiles = (self.intercepts + embeddings @ self.slopes).clip(max=1)
        thresholds = (percentiles + _MARGIN * (1 - percentiles)).clip(_MIN_THRESHOLDS, _MAX_THRESHOLDS)
        excesses = (compute_statistics(answers, self.corpus) - thresholds).clip(0) / (1 - thresholds).clip(_MIN_RANGE)
        return _SLOPE * np.linalg.norm(_WEIGHTS * excesses, axis=1)

    def serialize(self) -> dict[str, np.ndarray]:
        return asdict(self.corpus) | {"intercepts": self.intercepts, "slopes": self.slopes}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], embedding_width: int) -> DegeneracyPenalty:
        intercepts, slopes = arrays["intercepts"], arrays["slopes"]
        if not slopes.shape == (embedding_width, *intercepts.shape) == (embedding_width, len(STATISTICS)):
            raise ValueError("its penalty does not match its encoder")
        return cls(Corpus(*(arrays[field.name] for field in fields(Corpus))), intercepts, slopes)


def _regress_on_prompts(
    statistics: np.ndarray, prompt_indices: np.ndarray, embeddings: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression of each prompt's mean statistics on its embedding, with each ridge by leave-one-out error.

    Returns the slopes, and for each answer the leave-one-out value of `embedding @ slopes`.
    """
    _, first_indices, inverse = np.unique(prompt_indices, return_index=True, return_inverse=True)
    slopes, predictions = np.zeros((embeddings.shape[1], statistics.shape[1])), np.zeros_like(statistics[first_indices])
    if len(first_indices) < _MIN_PROMPT_COUNT or not embeddings.size:
        return slopes, predictions[inverse]
    targets = np.column_stack([np.bincount(inverse, column) / np.bincount(inverse) for column in statistics.T])
    targets -= targets.mean(axis=0)
    centre = embeddings[first_indices].mean(axis=0)
    left, singular_values, right = np.linalg.svd(embeddings[first_indices].astype(float) - centre, full_matrices=False)
    rotated, errors = left.T @ targets, (1 - _MIN_EXPLAINED_FRACTION) * np.square(targets).sum(axis=0)
    for ridge in _RELATIVE_RIDGES * (np.square(singular_values).mean() + 1e-12):
        shrinkage = singular_values**2 / (singular_values**2 + ridge)
        complements = 1 - 1 / len(first_indices) - left**2 @ shrinkage
        residuals = (targets - left * shrinkage @ rotated) / complements[:, None]
        is_better = np.square(residuals).sum(axis=0) < errors
        errors[is_better] = np.square(residuals[:, is_better]).sum(axis=0)
        slopes[:, is_better] = right.T * (singular_values / (singular_values**2 + ridge)) @ rotated[:, is_better]
        predictions[:, is_better] = (targets - residuals + centre @ slopes)[:, is_better]
    return slopes, predictions[inverse]
