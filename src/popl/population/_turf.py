"""Total unduplicated reach: the set of items of which most people accept at least one."""

import logging
from numbers import Real

import numpy as np
from scipy.special import logit

from popl.evolution import resample_indices
from popl.features import Features, Recipe
from popl.population._market import generate_rewards
from popl.population._person_sample import Estimate, PersonSample
from popl.population._subsets import select_cover
from popl.support import InputError, require_count

_log = logging.getLogger(__name__)

MAX_ITEM_COUNT = 20_000


def compute_reach(
    sample: PersonSample,
    recipe: Recipe,
    features: Features,
    count: int,
    threshold: float | None,
    top: int | None,
    included: list[int],
    excluded: list[int],
    max_reward_count: int = 2**23,
) -> tuple[list[int], Estimate]:
    """The rows of the best set, and the reach of each prefix. After `included`, each row adds the most reach."""
    sample = sample.subsample_people(len(features), max_reward_count)
    is_acceptable = find_acceptable(sample, recipe, features, threshold, top)
    weights = sample.weights.ravel()
    people = (
        np.flatnonzero(weights > 0.5)
        if sample.has_draws
        else resample_indices(weights / weights.sum(dtype=float), 8 * len(weights), np.random.default_rng(0))
    )
    people = people[~is_acceptable[included].any(axis=0)[people]]
    candidates = np.setdiff1d(np.arange(len(features)), included + excluded)
    selected, is_exact = select_cover(is_acceptable[candidates].take(people, axis=1), count - len(included))
    if not is_exact:
        _log.warning(f"The search among {len(candidates):,} items ended at its budget, so a better set may exist.")
    rows = included + candidates[selected].tolist()
    return rows, sample.estimate_fractions(sample.compute_means(np.logical_or.accumulate(is_acceptable[rows])))


def find_acceptable(
    sample: PersonSample,
    recipe: Recipe,
    features: Features,
    threshold: float | None,
    top: int | None,
    default_top_count: int = 3,
) -> np.ndarray:
    """The (items, people) mask of the `top` items of each person, or else of those over the `threshold`."""
    if threshold is not None and top is not None:
        raise InputError(f"Give threshold or top, not both. They are {threshold!r} and {top!r}.")
    if threshold is not None and not (isinstance(threshold, Real) and 0 < threshold < 1):
        raise InputError(f"threshold must be a probability between 0 and 1, not {threshold!r}.")
    rewards = np.concatenate(list(generate_rewards(sample, features)))
    if top is None and (threshold is not None or recipe.outside):
        reference = sample.compute_rewards(recipe.origin) if recipe.outside else rewards.mean(axis=0)
        return rewards > reference + np.float32(logit(threshold or 0.5))
    top = int(np.clip(len(features) // 4, 1, default_top_count)) if top is None else top
    require_count("top", top, maximum=len(features))
    return rewards >= np.sort(rewards.T.copy(), axis=1)[:, -top]
