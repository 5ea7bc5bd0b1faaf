"""The default method: a population of rewards over segments, and a slate of policies that maximizes them."""

from dataclasses import replace

import numpy as np

from popl.features import Features
from popl.kernels import limit_blas_threads, map_parallel
from popl.methods import fit
from popl.policies._fairness import (
    DEFAULT_QUANTILE,
    MIN_COMPROMISE_UTILITY,
    compute_normalization,
    compute_welfare,
    find_protected_groups,
)
from popl.policies._features import SegmentFeatures
from popl.policies._filtered_cloning import Demonstrations, fit_layer_update, sample_episodes
from popl.policies._gating import Gate, cluster_episodes, fit_gate_layer
from popl.policies._population import PolicyPopulation
from popl.policies._preference_models import RewardModel
from popl.policies._preferences import SegmentPreferences
from popl.policies._segments import Segment
from popl.policies._settings import Settings
from popl.policies._steps import StepTable
from popl.population import Members, Population, select_slate

_CANDIDATE_COUNT = 512
_MIN_EMPHASIS = 0.03  # the prior's lowest between-person scale for a feature, relative to the highest


def fit_filtered_bc(
    preferences: SegmentPreferences, cloned: PolicyPopulation, episodes: list[Segment], settings: Settings, seed: int
) -> PolicyPopulation:
    """Fit rewards to `preferences`, then retrain the last layer of `cloned` on each reward's best `episodes`.

    The result's `layers` are, in order: the clone, the slate, the compromise policies and the clone's modes.
    """
    compared_steps = cloned.encode_steps(preferences).with_baseline(cloned.clone_layer)
    episodes = sample_episodes(episodes)
    steps = StepTable.from_segments(episodes, ["A demonstration"] * len(episodes), cloned.trunk, cloned.actions)
    steps = steps.with_baseline(cloned.clone_layer)
    features = SegmentFeatures.from_comparisons(compared_steps)
    step_features = features.transform_steps(steps)
    segment_features = compared_steps.pooling @ features.transform_steps(compared_steps)
    # The prior's between-person variance is largest for features that are stable within an episode.
    episode_variances = Demonstrations.from_steps(steps, step_features).episode_features.var(axis=0)
    stability = episode_variances / (segment_features.var(axis=0) + 1e-12)
    emphasis = stability / (stability.max() + 1e-12) + _MIN_EMPHASIS
    comparisons = preferences.with_features(segment_features, emphasis=emphasis / np.sqrt(np.mean(emphasis**2)))
    crowd = fit(comparisons, seed=seed, size=max(settings.size, 2), generations=settings.generations or None)

    demonstrations = Demonstrations.from_steps(steps, crowd.recipe.encode(step_features).dense[:])
    rng = np.random.default_rng(seed)
    heads = _select_heads(crowd.members, demonstrations, settings.policies, rng)
    compromise_scores, compromise_advantages = _score_compromises(crowd, demonstrations, rng)
    episode_scores = np.vstack([heads @ demonstrations.episode_features.T, compromise_scores])
    modes = cluster_episodes(steps, rng)
    episode_weights = np.vstack(
        [demonstrations.select_episodes(episode_scores), demonstrations.compute_episode_weights(modes)]
    )
    advantages = [*demonstrations.compute_advantages(heads), *compromise_advantages, *[None] * len(modes)]
    step_weights = list(map(demonstrations.compute_step_weights, episode_weights, advantages, strict=True))
    with limit_blas_threads():
        updates = map_parallel(lambda weights: fit_layer_update(steps, weights, settings.radius), step_weights)
        gate_layer = fit_gate_layer(steps, np.vstack([np.ones(len(episodes), bool), episode_weights > 0]))
    clone_weights = np.concatenate([[not len(modes)], np.zeros(len(episode_scores)), modes.mean(axis=1)])
    policy_features = np.pad(episode_weights @ demonstrations.episode_features, ((1, 0), (0, 0))).astype(np.float32)
    return replace(
        cloned,
        layers=np.stack([cloned.clone_layer, *(cloned.clone_layer + update for update in updates)]),
        preference_model=RewardModel(crowd, features, policy_features, len(updates) - len(heads)),
        gate=Gate(gate_layer, clone_weights),
        demonstrations=[],
    )


def _select_heads(
    members: Members, demonstrations: Demonstrations, policy_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Select a third of the heads for the crowd, and the rest for new people.

    Without annotator ids, a minority appears only in the distribution of new people.
    """
    crowd_count = -(-policy_count // 3)
    slates = (members, crowd_count), (members.with_weights(members.new_person_weights), policy_count - crowd_count)
    return np.vstack([_select_slate_heads(people, demonstrations, count, rng) for people, count in slates if count])


def _select_slate_heads(
    members: Members, demonstrations: Demonstrations, slate_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the mean head of the people who choose each item of the best slate. An item is a head's best episodes."""
    heads, episode_features = members.sample_heads(_CANDIDATE_COUNT, rng), demonstrations.episode_features
    items = Features.from_array(demonstrations.select_episodes(heads @ episode_features.T) @ episode_features)
    rewards = items.compute_rewards(heads)
    rewards /= abs(rewards).max(axis=0) + 1e-9  # removes each person's logit scale
    choices = rewards[select_slate(rewards, slate_size)[0]].argmax(axis=0)
    return np.array([heads[choices == item].mean(axis=0) for item in np.unique(choices)])


def _score_compromises(
    crowd: Population, demonstrations: Demonstrations, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the episode scores and advantages of up to one compromise policy for each of several groups."""
    groups = find_protected_groups(crowd, DEFAULT_QUANTILE)
    heads = np.array([group.population.members.sample_heads(_CANDIDATE_COUNT, rng).mean(axis=0) for group in groups])
    rewards, advantages = heads @ demonstrations.episode_features.T, demonstrations.compute_advantages(heads)
    if len(groups) == 1:
        return rewards[:0], advantages[:0]
    offsets, scales = compute_normalization(rewards @ demonstrations.select_episodes(rewards).T)
    utilities = (rewards - offsets) / scales
    welfare = compute_welfare(utilities)
    # The minimum is taken for each episode: a set of episodes on opposite routes is a compromise only on average.
    is_acceptable = demonstrations.select_episodes(welfare) @ utilities.min(axis=0) > MIN_COMPROMISE_UTILITY
    return welfare[is_acceptable], compute_welfare(advantages / scales)[is_acceptable]
