"""A pooled logistic reward on n-grams and embeddings, as one feature of the model (stacking: Wolpert 1992)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, log_expit

from popl.features._features import Features
from popl.features._scaling import Scaling
from popl.features.lexical._ngrams import NgramMatrix, Vocabulary
from popl.preferences import Matrix, PickedRows, Preferences

FOLD_COUNT = 8
_RIDGES = 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1
_MARGIN_TOLERANCE = 0.2  # a Newton step's root mean square change in the margins, in logits


@dataclass(frozen=True, eq=False)
class PooledReward:
    """A text is scored by the head that was fitted without its group's fold.

    Training texts therefore have out-of-fold values in every later call, and the model stores nothing about them.
    """

    vocabulary: Vocabulary
    heads: np.ndarray  # (n-grams + the encoder's columns, FOLD_COUNT)
    intercepts: np.ndarray  # (FOLD_COUNT,)

    @classmethod
    def fit(
        cls,
        prefs: Preferences,
        vocabulary: Vocabulary,
        ngrams: NgramMatrix,
        embeddings: Matrix,
        groups: np.ndarray,
        sample_indices: np.ndarray,
        column_sds: np.ndarray,
    ) -> PooledReward:
        """Decrease the ridge until the out-of-fold log loss rises.

        `ngrams`, `embeddings` and the hashes `groups` have a row for each item. The embeddings' columns are scaled to
        the standard deviations `column_sds` on the rows at `sample_indices`.
        """
        source, item_count = prefs.items.source, len(groups)
        scaling = Scaling.fit([PickedRows(embeddings, sample_indices)], source)
        scaling = replace(scaling, factor=scaling.factor * column_sds)
        dense = Features(scaling.apply([embeddings], item_count, source), sparse.csr_array((item_count, 0)))
        objective = _Objective.from_preferences(prefs, ngrams, dense, groups % FOLD_COUNT)
        best_parameters, best_loss = np.zeros((len(vocabulary) + dense.width + 1, FOLD_COUNT), np.float32), np.inf
        for ridge in _RIDGES:
            parameters = objective.minimize(best_parameters, ridge)
            if not (loss := objective.compute_held_out_loss(parameters)) < best_loss:
                break
            best_parameters, best_loss = parameters, loss
        heads = best_parameters[:-1] * np.append(np.ones(len(vocabulary)), scaling.factor)[:, None]
        means = (
            objective.compute_rewards(best_parameters)[prefs.compared].mean(axis=0)
            + scaling.centre @ heads[len(vocabulary) :]
        )
        return cls(vocabulary, heads.astype(np.float32), -means)

    def compute_rewards(self, ngrams: NgramMatrix, embeddings: np.ndarray, groups: np.ndarray) -> np.ndarray:
        ngram_heads, embedding_heads = np.split(self.heads, [len(self.vocabulary)])
        rewards = ngrams.multiply(ngram_heads) + self.intercepts
        return (rewards + embeddings @ embedding_heads)[np.arange(len(groups)), groups % FOLD_COUNT]

    def serialize(self) -> dict[str, np.ndarray]:
        return vars(self.vocabulary) | {"heads": self.heads, "intercepts": self.intercepts}

    @classmethod
    def deserialize(cls, arrays: dict[str, np.ndarray], embedding_width: int) -> PooledReward:
        hashes, idfs, heads, intercepts = (arrays[name] for name in ("hashes", "idfs", "heads", "intercepts"))
        shapes = (len(hashes),), (len(hashes),), (len(hashes) + embedding_width, FOLD_COUNT), (FOLD_COUNT,)
        if (hashes.shape, idfs.shape, heads.shape, intercepts.shape) != shapes:
            raise ValueError("its pooled reward does not match its vocabulary and its encoder")
        return cls(Vocabulary(hashes, idfs), heads, intercepts)


@dataclass(frozen=True, eq=False)
class _Objective:
    """Each fold's log loss + ridge |head|² / 2. The last row of the parameters is the outside option's reward."""

    ngrams: NgramMatrix
    dense: Features
    folds: np.ndarray  # for each item
    differences: sparse.csr_array  # (pairs, items + 1): 1 for the winner, and -1 for the loser
    weights: np.ndarray  # (pairs,)
    fold_weights: np.ndarray  # (pairs, folds): 0 where the fold holds one of the items

    @classmethod
    def from_preferences(
        cls, prefs: Preferences, ngrams: NgramMatrix, dense: Features, folds: np.ndarray
    ) -> _Objective:
        """Equal comparisons are merged, and a tie is half a win for each side."""
        rows = np.flatnonzero(prefs.informative)
        winners, losers = np.array([prefs.chosen, prefs.rejected])[:, rows] % (node_count := len(folds) + 1)
        wins = prefs.weight[rows] / prefs.weight[rows].mean() * (1 - prefs.tie[rows] / 2)
        entries = np.append(wins, wins * prefs.tie[rows]), (np.append(winners, losers), np.append(losers, winners))
        counts = sparse.csr_array(entries, shape=(node_count, node_count), dtype=np.float32)
        counts.eliminate_zeros()
        pairs, identity = np.array(counts.tocoo().coords), sparse.eye_array(node_count, dtype=np.float32, format="csr")
        is_training = (np.append(folds.astype(int), -1)[pairs, None] != np.arange(FOLD_COUNT)).all(axis=0)
        differences = identity[pairs[0]] - identity[pairs[1]]
        return cls(ngrams, dense, folds, differences, counts.data, counts.data[:, None] * is_training)

    def minimize(self, parameters: np.ndarray, ridge: float, *, max_step_count: int = 4) -> np.ndarray:
        """Newton's method with conjugate gradients."""
        ridges = np.append(np.full(len(parameters) - 1, ridge), _RIDGES[-1]).astype(np.float32)[:, None]
        for _ in range(max_step_count):
            residuals = expit(-(self.differences @ self.compute_rewards(parameters)))
            gradient = self._backpropagate(self.fold_weights * residuals) - ridges * parameters
            step = self._solve_newton_system(self.fold_weights * residuals * (1 - residuals), ridges, gradient)
            changes = np.square(self.differences @ self.compute_rewards(step))
            parameters = parameters + step
            if (self.weights @ changes).max() < _MARGIN_TOLERANCE**2 * self.weights.sum():
                break
        return parameters

    def compute_held_out_loss(self, parameters: np.ndarray) -> float:
        rewards = self.compute_rewards(parameters)
        rewards -= rewards[:-1].mean(axis=0)
        held_out = np.append(rewards[np.arange(len(self.folds)), self.folds], rewards[-1].mean())
        return -float(self.weights @ log_expit(self.differences @ held_out))

    def _solve_newton_system(
        self, curvatures: np.ndarray, ridges: np.ndarray, gradient: np.ndarray, *, max_iterations: int = 12
    ) -> np.ndarray:
        def multiply(vector: np.ndarray) -> np.ndarray:
            margins = self.differences @ self.compute_rewards(vector := vector.reshape(gradient.shape))
            return self._backpropagate(curvatures * margins) + ridges * vector

        hessian = LinearOperator((gradient.size,) * 2, multiply, dtype=np.float32)
        return cg(hessian, gradient.ravel(), rtol=0.1, maxiter=max_iterations)[0].reshape(gradient.shape)

    def compute_rewards(self, parameters: np.ndarray) -> np.ndarray:
        ngram_heads, dense_heads, outside = np.split(parameters, [-1 - self.dense.width, -1])
        return np.vstack([self.ngrams.multiply(ngram_heads) + self.dense.compute_rewards(dense_heads.T), outside])

    def _backpropagate(self, margin_gradients: np.ndarray) -> np.ndarray:
        item_gradients, outside = np.split(self.differences.T @ margin_gradients, [-1])
        return np.vstack(
            [self.ngrams.multiply_transposed(item_gradients), self.dense.multiply_transposed(item_gradients).T, outside]
        )
