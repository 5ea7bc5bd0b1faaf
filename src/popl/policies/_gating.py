"""State-dependent mixture weights, which keep a memoryless mixture of policies on one behaviour within an episode.

Sampling policy k with probability w_k for a whole episode has the same state-action occupancy as sampling it at each
step with probability proportional to w_k d_k(s), where d_k(s) is its expected number of visits to the state (Puterman
1994, theorem 5.5.1). The gate estimates log d_k(s), up to a term common to all k, from the episodes that k imitates.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import cluster, sparse

from popl.policies._actions import DiscreteActions
from popl.policies._filtered_cloning import fit_layer_update
from popl.policies._steps import StepTable
from popl.support.arrays import subsample_indices


@dataclass(frozen=True, eq=False)
class Gate:
    layer: np.ndarray  # (policies, features), from `fit_gate_layer`
    clone_weights: np.ndarray  # the mixture of policies that acts for the clone, which is policy 0

    def add_priors(self, weights: np.ndarray) -> np.ndarray:
        """Return the layer whose softmax is proportional to the mixture's `weights` times d_k(s)."""
        priors, layer = np.append(0, weights[1:]) + weights[0] * self.clone_weights, self.layer.astype(float)
        layer[:, -1] += np.log(priors, where=priors > 0, out=np.full(len(priors), -1e30))
        return layer


def cluster_episodes(steps: StepTable, rng: np.random.Generator, mode_count: int = 4) -> np.ndarray:
    """Return a (modes, episodes) mask, by k-means on each episode's mean trunk features.

    A normal distribution averages the demonstrations' routes, so a policy for each mode replaces a continuous clone.
    A softmax is multimodal already, and gets no modes.
    """
    if isinstance(steps.distribution, DiscreteActions):
        return np.zeros((0, len(steps.segment_lengths)), bool)
    features = steps.pooling @ steps.features[steps.observation_indices]
    centroids = cluster.vq.kmeans(features, min(mode_count, len(features)), rng=rng)[0]
    labels = cluster.vq.vq(features, centroids)[0]
    return labels == np.unique(labels)[:, None]


def fit_gate_layer(steps: StepTable, is_imitated: np.ndarray, max_step_count: int = 8192) -> np.ndarray:
    """Fit a (policies, features) multinomial logistic regression from the (policies, episodes) mask `is_imitated`."""
    policy_count, episode_count = is_imitated.shape
    sample = subsample_indices(len(steps.step_indices), max_step_count)
    episode_indices = np.repeat(np.arange(episode_count), steps.segment_lengths)[sample]
    visits = (is_imitated / is_imitated.sum(axis=1, keepdims=True))[:, episode_indices]
    policy_indices, columns = visits.nonzero()
    observation_indices = steps.observation_indices[steps.step_indices[sample[columns]]]
    counts = sparse.coo_array((visits[policy_indices, columns], (observation_indices, policy_indices)))
    counts.sum_duplicates()
    labelled_steps = replace(
        steps,
        distribution=DiscreteActions(policy_count),
        baseline=np.zeros((len(steps.features), policy_count), np.float32),
        observation_indices=counts.row,
        actions=counts.col,
    )
    return fit_layer_update(labelled_steps, counts.data / counts.data.sum())
