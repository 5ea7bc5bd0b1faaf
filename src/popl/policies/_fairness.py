"""The fair policy: a demonstrated compromise that every group accepts, or else a lottery among the groups' policies.

Rewards have no common offset or scale. As in Kalai and Smorodinsky (1975), a group's utility is normalized to a
maximum of 0 and a minimum of -1 over the groups' preferred behaviours.
"""

import numpy as np

from popl.population import Camp, Population

DEFAULT_QUANTILE = 0.1
_TIE_BREAK_WEIGHT = 0.5
# The utility that two groups must share for `compute_welfare` to rank a compromise above their preferred behaviours.
MIN_COMPROMISE_UTILITY = -1 / (1 + _TIE_BREAK_WEIGHT)


def find_protected_groups(population: Population, quantile: float) -> list[Camp[Population]]:
    """Return the camps or sides with a share of at least `quantile`, or else the largest one."""
    groups = population.camps().sides()
    return [group for group in groups if group.share >= quantile] or [max(groups, key=lambda group: group.share)]


def compute_normalization(reference_rewards: np.ndarray, min_range: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and scale columns that map rewards to utilities.

    `reference_rewards[g, h]` is group g's reward for group h's behaviour. A scale is at least `min_range` times the
    groups' mean range, so that a nearly indifferent group is not amplified.
    """
    ranges = np.ptp(reference_rewards, axis=1, keepdims=True)
    return reference_rewards.max(axis=1, keepdims=True), ranges.clip(min_range * ranges.mean() + 1e-9)


def compute_welfare(utilities: np.ndarray) -> np.ndarray:
    """Map (groups, episodes) `utilities` to the score by which each group's compromise policy selects episodes.

    By the minimum alone, episodes on opposite routes would tie, and a policy cloned from both would average them. The
    group's own utility breaks that tie.
    """
    return utilities.min(axis=0) + _TIE_BREAK_WEIGHT * utilities


def compute_fair_weights(rewards: np.ndarray) -> np.ndarray:
    """Return each option's weight. `rewards` is (groups, options), and starts with each group's preferred one."""
    group_count, indices = len(rewards), np.arange(rewards.shape[1])
    offsets, scales = compute_normalization(rewards[:, :group_count])
    min_utilities = ((rewards - offsets) / scales).min(axis=0)
    has_compromise = min_utilities.max() > MIN_COMPROMISE_UTILITY
    is_selected = indices == min_utilities.argmax() if has_compromise else indices < group_count
    return is_selected / is_selected.sum()
