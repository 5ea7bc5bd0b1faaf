"""Segments as sparse sums over unique steps, so that a policy's scores are two matrix products and a log-softmax."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from popl.policies._actions import Actions, Backward
from popl.policies._preferences import SegmentPreferences
from popl.policies._segments import Segment, require_shape
from popl.policies._trunks import Trunk
from popl.support import InputError

MAX_VALUE_COUNT = 2**23  # in an intermediate array


@dataclass(frozen=True)
class StepTable:
    """Each unique observation passes through the trunk once, and each unique step through a last layer once."""

    distribution: Actions
    features: np.ndarray  # (observations, features)
    baseline: np.ndarray  # (observations, outputs), added to every policy's outputs
    observation_indices: np.ndarray  # of each step
    actions: np.ndarray  # of each step, encoded
    pooling: sparse.csr_array  # (segments, steps), chosen segments first; maps log-probabilities to scores

    @classmethod
    def from_segments(
        cls, segments: list[Segment], names: list[str], trunk: Trunk, distribution: Actions, *, summed: bool = False
    ) -> StepTable:
        """A segment's score is the mean of its steps' log-probabilities or, if `summed`, their sum (Definition 1)."""
        observations, actions = concatenate_segments(segments, names, trunk.shape, distribution)
        lengths = np.array([len(segment) for segment in segments])
        observation_rows, observation_indices = _find_unique_rows(observations)
        step_rows, step_indices = _find_unique_rows(np.column_stack([observation_indices, actions]))
        weights = np.repeat(np.ones(len(lengths)) if summed else 1 / lengths, lengths).astype(np.float32)
        pooling = sparse.csr_array((weights, step_indices, np.append(0, lengths.cumsum())))
        features = trunk.compute_features(observations[observation_rows])
        baseline = np.zeros((len(features), distribution.output_count), np.float32)
        return cls(distribution, features, baseline, observation_indices[step_rows], actions[step_rows], pooling)

    @property
    def step_indices(self) -> np.ndarray:
        """The unique step at each time step of the concatenated segments."""
        return self.pooling.indices

    @property
    def segment_offsets(self) -> np.ndarray:
        """Each segment's start in `step_indices`, followed by the total length."""
        return self.pooling.indptr

    @property
    def segment_lengths(self) -> np.ndarray:
        return np.diff(self.segment_offsets)

    @property
    def comparison_count(self) -> int:
        return self.pooling.shape[0] // 2

    def with_baseline(self, layer: np.ndarray) -> StepTable:
        return replace(self, baseline=compute_outputs(layer[None], self.features)[..., 0])

    def compute_residuals(self) -> np.ndarray:
        """Return the (steps, outputs) gradient of each step's log-probability with respect to the baseline."""
        rows, outputs = np.arange(len(self.actions)), self.baseline[self.observation_indices, :, None]
        backward = self.distribution.compute_log_probabilities(outputs, rows, self.actions)[1]
        return backward(np.ones((len(rows), 1), np.float32))[..., 0]

    def select_comparisons(self, rows: np.ndarray, signs: np.ndarray | None = None) -> StepTable:
        """Keep the comparisons at `rows`, with their steps and observations. A sign of -1 swaps the two segments."""
        is_swapped = np.zeros(len(rows), bool) if signs is None else signs < 0
        pooling = self.pooling[np.tile(rows, 2) + self.comparison_count * np.concatenate([is_swapped, ~is_swapped])]
        steps, columns = _compact_indices(pooling.indices, len(self.actions))
        observations, observation_indices = _compact_indices(self.observation_indices[steps], len(self.features))
        return replace(
            self,
            features=self.features[observations],
            baseline=self.baseline[observations],
            observation_indices=observation_indices,
            actions=self.actions[steps],
            pooling=sparse.csr_array((pooling.data, columns, pooling.indptr), (pooling.shape[0], len(steps))),
        )

    def compute_margins(self, layers: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, layers) chosen score minus the rejected score, in batches of bounded size."""
        step_count = min(self.pooling.nnz * len(rows) // self.comparison_count, len(self.actions))
        value_count = max(step_count * self.distribution.output_count, 2 * len(rows)) * len(layers)
        batches = np.array_split(rows, min(value_count // MAX_VALUE_COUNT + 1, len(rows)))
        scores = (self.select_comparisons(batch).compute_scores(layers)[0] for batch in batches)
        return np.concatenate([chosen - rejected for chosen, rejected in scores])

    def compute_scores(self, layers: np.ndarray) -> tuple[np.ndarray, Backward]:
        """Map (policies, outputs, features) `layers` to (2, comparisons, policies) scores, chosen then rejected."""
        outputs = compute_outputs(layers, self.features)
        outputs += self.baseline[:, :, None]
        log_probabilities, backward_to_outputs = self.distribution.compute_log_probabilities(
            outputs, self.observation_indices, self.actions
        )

        def backward(gradients: np.ndarray) -> np.ndarray:
            step_gradients = self.pooling.T @ gradients.reshape(-1, len(layers)).astype(outputs.dtype)
            layer_gradients = backward_to_outputs(step_gradients).reshape(len(outputs), -1).T @ self.features
            return layer_gradients.reshape(self.distribution.output_count, len(layers), -1).swapaxes(0, 1)

        return (self.pooling @ log_probabilities).reshape(2, self.comparison_count, len(layers)), backward


@dataclass(frozen=True, eq=False)
class Network:
    """Last layers on one frozen trunk."""

    trunk: Trunk
    actions: Actions
    clone_layer: np.ndarray  # the cloned policy's last layer: (outputs, features + 1), with the bias last
    layers: np.ndarray  # the policies' last layers

    def encode_steps(self, preferences: SegmentPreferences, *, summed: bool = False) -> StepTable:
        """Pass the compared segments through the trunk."""
        if not isinstance(preferences, SegmentPreferences):
            raise InputError(f"preferences must be SegmentPreferences, not {type(preferences).__name__}.")
        if not len(preferences):
            raise InputError("preferences has no comparisons.")
        return StepTable.from_segments(preferences.segments, preferences.names, self.trunk, self.actions, summed=summed)


def concatenate_segments(
    segments: list[Segment], names: list[str], shape: tuple[int, ...], distribution: Actions
) -> tuple[np.ndarray, np.ndarray]:
    """Return all observations and all encoded actions, after validating each segment against the spaces."""
    actions = []
    for segment, name in zip(segments, names, strict=True):
        require_shape(segment, shape, name)
        actions.append(distribution.encode(segment.actions, name))
    return np.concatenate([segment.observations for segment in segments]), np.concatenate(actions)


def compute_outputs(layers: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Apply (policies, outputs, features) `layers`, giving an (observations, outputs, policies) array."""
    policy_count, output_count, feature_count = layers.shape
    if features.shape[1] != feature_count:
        raise InputError(f"trunk returns {features.shape[1] - 1} features; the policies expect {feature_count - 1}.")
    outputs = features @ layers.swapaxes(0, 1).reshape(-1, feature_count).T
    return outputs.reshape(len(features), output_count, policy_count)


def _find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first index of each unique row, and each row's index among the unique rows."""
    matrix = np.ascontiguousarray(rows.reshape(len(rows), -1))
    return np.unique(matrix.view(f"V{matrix[0].nbytes}").ravel(), return_index=True, return_inverse=True)[1:]


def _compact_indices(indices: np.ndarray, upper_bound: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.unique(indices, return_inverse=True)` in linear time."""
    is_used = np.zeros(upper_bound, bool)
    is_used[indices] = True
    return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[indices]
