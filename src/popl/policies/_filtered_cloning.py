"""Policy improvement within the support of the data: the clone is retrained on the demonstrations that score highest.

That combines filtered behaviour cloning of episodes (Chen et al. 2021), which preserves their skill, with
advantage-filtered cloning of steps (Wang et al. 2020), which learns recovery from the other episodes' states.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from popl.policies._segments import Segment
from popl.policies._steps import StepTable
from popl.support.arrays import subsample_indices

_SELECTED_FRACTION = 0.25  # of the steps, for each filter
_MAX_STEP_COUNT = 2**17  # of all demonstrations
_SAMPLE_COUNT = 2048  # steps
_PRIOR_VARIANCE = 1000  # of each weight in the update of a last layer


def sample_episodes(demonstrations: list[Segment], min_count: int = 50, min_split_length: int = 256) -> list[Segment]:
    """Split long demonstrations to obtain `min_count` episodes, and subsample them to about `_MAX_STEP_COUNT` steps."""
    step_count = sum(map(len, demonstrations))
    max_length = max(min(step_count, _MAX_STEP_COUNT) // min_count, min_split_length)

    def split_episode(episode: Segment) -> Iterator[Segment]:
        length = -(-len(episode) // -(-len(episode) // max_length))
        return (episode[start : start + length] for start in range(0, len(episode), length))

    episodes = [part for episode in demonstrations for part in split_episode(episode)]
    max_count = max(len(episodes) * _MAX_STEP_COUNT // step_count, 1)
    return [episodes[index] for index in subsample_indices(len(episodes), max_count)]


@dataclass(frozen=True, eq=False)
class Demonstrations:
    steps: StepTable  # with the clone's outputs as its baseline
    step_features: np.ndarray  # (unique steps, features), standardized as the reward model's input
    episode_features: np.ndarray  # (episodes, features): the means, minus their regression on the first observation

    @classmethod
    def from_steps(cls, steps: StepTable, step_features: np.ndarray) -> Demonstrations:
        means = steps.pooling @ step_features
        means = means - np.average(means, 0, steps.segment_lengths)
        initial_features = steps.features[steps.observation_indices[steps.step_indices[steps.segment_offsets[:-1]]]]
        initial_features = initial_features - initial_features.mean(axis=0)
        ridge = steps.features[subsample_indices(len(steps.features), _SAMPLE_COUNT)].var(axis=0).sum() + 1e-9
        return cls(steps, step_features, means - initial_features @ _fit_ridge(initial_features, means, ridge))

    def select_episodes(self, episode_scores: np.ndarray) -> np.ndarray:
        """Map (policies, episodes) scores to each episode's fraction of the steps that the policy imitates."""
        lengths = self.steps.segment_lengths
        thresholds = np.quantile(episode_scores, 1 - _SELECTED_FRACTION, axis=1, method="inverted_cdf", weights=lengths)
        return self.compute_episode_weights(episode_scores >= thresholds[:, None])

    def compute_episode_weights(self, is_selected: np.ndarray) -> np.ndarray:
        step_counts = is_selected * self.steps.segment_lengths
        return step_counts / step_counts.sum(axis=1, keepdims=True)

    def compute_step_weights(self, episode_weights: np.ndarray, advantages: np.ndarray | None) -> np.ndarray:
        """Return one policy's training weight for each unique step. The advantage filter gets a third of the total."""
        lengths = self.steps.segment_lengths
        weights = np.repeat(episode_weights / lengths, lengths)
        if advantages is not None:
            is_selected = advantages >= np.quantile(advantages, 1 - _SELECTED_FRACTION)
            weights += is_selected / (2 * is_selected.sum())
        return np.bincount(self.steps.step_indices, weights / weights.sum())

    def compute_advantages(self, heads: np.ndarray, discount: float = 0.97) -> np.ndarray:
        """Return the (heads, time steps) discounted mean future reward, minus its regression on the observation."""
        steps = self.steps
        rewards = np.column_stack([self.step_features @ heads.T, np.ones(len(self.step_features))])[steps.step_indices]
        discounted_sums = scipy.signal.lfilter([1], [1, -discount], rewards[::-1], axis=0)[::-1]
        ends = np.repeat(steps.segment_offsets[1:], steps.segment_lengths)
        next_episode_sums = np.pad(discounted_sums, ((0, 1), (0, 0)))[ends]
        discounted_sums -= discount ** (ends - np.arange(len(ends)))[:, None] * next_episode_sums
        returns = (discounted_sums[:, :-1] / discounted_sums[:, -1:]).astype(np.float32)
        observation_indices = steps.observation_indices[steps.step_indices]
        sample = subsample_indices(len(returns), 8 * _SAMPLE_COUNT)
        coefficients = _fit_ridge(steps.features[observation_indices[sample]], returns[sample], 1e-3 * len(sample))
        return (returns - (steps.features @ coefficients)[observation_indices]).T


def fit_layer_update(steps: StepTable, weights: np.ndarray, radius: float = np.inf) -> np.ndarray:
    """Return the most probable layer to add to `steps.baseline`, under a normal prior and `weights` that sum to 1.

    The L2 penalty is 1 / (prior variance * n), for the effective sample size n = 1 / sum(weights^2). It must vanish
    with n: demonstrators with different targets hide each other's feedback gains from the clone, and only features of
    low variance recover them. The root mean square of the layer's outputs over the weighted steps is at most `radius`.
    """
    indices, penalty = np.flatnonzero(weights), weights @ weights / _PRIOR_VARIANCE
    features, baseline = (values[steps.observation_indices[indices]] for values in (steps.features, steps.baseline))
    row_weights, actions = weights[indices, None].astype(np.float32), steps.actions[indices]
    weighted_features = features * np.sqrt(row_weights)
    variances, axes = np.linalg.eigh((weighted_features.T @ weighted_features).astype(float))
    scales = variances.clip(0) + penalty
    axes = (axes / np.sqrt(scales)).astype(np.float32)  # whitening, which preconditions L-BFGS
    ridge, rows = (penalty / scales)[:, None], np.arange(len(indices))

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        update = parameters.reshape(len(scales), -1)
        outputs = baseline + features @ (axes @ update.astype(np.float32))
        log_probabilities, backward = steps.distribution.compute_log_probabilities(outputs[..., None], rows, actions)
        gradient = ridge * update - axes.T @ (features.T @ backward(row_weights)[..., 0])
        return (ridge * update**2).sum() / 2 - weights[indices] @ log_probabilities[:, 0], gradient.ravel()

    initial, options = np.zeros(len(scales) * baseline.shape[1]), {"maxfun": 20, "ftol": 1e-5}
    solution = scipy.optimize.minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options)
    update = solution.x.reshape(len(scales), -1)
    norm = np.sqrt(((1 - ridge) * update**2).sum())
    return (axes @ update / max(norm / radius, 1)).T.astype(np.float32)


def _fit_ridge(inputs: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    gram = (inputs.T @ inputs).astype(float) + ridge * np.eye(inputs.shape[1])
    return scipy.linalg.solve(gram, inputs.T @ targets, assume_a="sym").astype(np.float32)
