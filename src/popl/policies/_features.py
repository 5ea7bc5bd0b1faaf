"""The features of a reward over segments: the states visited, and the actions taken in them.

Partial-return preferences depend on the first, and regret preferences on the second. Both are means over steps, so one
reward model covers either kind of annotator, and the comparisons determine the coefficients.
"""

from dataclasses import dataclass

import numpy as np

from popl.features import generate_row_slices
from popl.policies._steps import MAX_VALUE_COUNT, StepTable
from popl.policies._trunks import MAX_SAMPLE_SIZE
from popl.support.arrays import subsample_indices

_STATE_COMPONENT_COUNT, _CONTEXT_COMPONENT_COUNT, _ACTION_COMPONENT_COUNT = 24, 16, 24


@dataclass(frozen=True, eq=False)
class SegmentFeatures:
    """A step's features are f S, (f C outer e) A and the clone's log-probability.

    f is the trunk's features and e is the clone's residual. The second part projects the compatible features of Sutton
    et al. (2000), in which an advantage is linear.
    """

    state_axes: np.ndarray  # S: (trunk features, components)
    context_axes: np.ndarray  # C: (trunk features, contexts)
    action_axes: np.ndarray  # A: (contexts * outputs, components)

    @classmethod
    def from_comparisons(
        cls, steps: StepTable, max_product_count: int = 1024, sample_range: tuple[int, int] = (32, 1500)
    ) -> SegmentFeatures:
        """Fit principal components on a sample of comparisons, whose size is clipped to `sample_range`."""
        output_count = steps.distribution.output_count
        context_count = min(_CONTEXT_COMPONENT_COUNT, max_product_count // output_count)
        value_count = steps.pooling.nnz * (context_count + 1) * output_count
        sample_count = np.clip(MAX_VALUE_COUNT * steps.comparison_count // value_count, *sample_range)
        steps = steps.select_comparisons(subsample_indices(steps.comparison_count, int(sample_count)))
        features = steps.features[steps.observation_indices]
        sample = features[subsample_indices(len(features), MAX_SAMPLE_SIZE)]
        context_axes = _compute_principal_axes(sample, context_count)
        context_axes[-1] -= sample.mean(axis=0) @ context_axes  # the last feature is the constant 1
        context_axes = np.column_stack([context_axes, np.eye(len(context_axes), dtype=np.float32)[-1]])
        products = _compute_outer_products(features @ context_axes, steps.compute_residuals())
        return cls(
            _compute_principal_axes(steps.pooling @ features, _STATE_COMPONENT_COUNT),
            context_axes,
            _compute_principal_axes(steps.pooling @ products, _ACTION_COMPONENT_COUNT),
        )

    @property
    def feature_count(self) -> int:
        return self.state_axes.shape[1] + self.action_axes.shape[1] + 1

    def transform_steps(self, steps: StepTable) -> np.ndarray:
        """Return a row for each unique step. `steps.baseline` must be the clone's outputs."""
        indices = steps.observation_indices
        contexts, residuals = (steps.features @ self.context_axes)[indices], steps.compute_residuals()
        action_features = [
            _compute_outer_products(contexts[rows], residuals[rows]) @ self.action_axes
            for rows in generate_row_slices(len(residuals), len(self.action_axes))
        ]
        log_probabilities, _ = steps.distribution.compute_log_probabilities(
            steps.baseline[..., None], indices, steps.actions
        )
        state_features = (steps.features @ self.state_axes)[indices]
        return np.column_stack([state_features, np.concatenate(action_features), log_probabilities])


def _compute_outer_products(contexts: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    return np.einsum("so,sc->soc", residuals, contexts).reshape(len(contexts), -1)


def _compute_principal_axes(rows: np.ndarray, max_count: int) -> np.ndarray:
    """Return the leading principal axes, scaled so that each component has unit variance."""
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(float) / len(rows))
    indices = np.flatnonzero(variances > max(1e-5 * variances[-1], 1e-12))[::-1][:max_count]
    return (axes[:, indices] / np.sqrt(variances[indices])).astype(np.float32)
