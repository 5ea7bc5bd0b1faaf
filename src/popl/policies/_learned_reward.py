"""A wrapper that replaces an environment's reward with a learned one."""

from collections.abc import Callable
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
import numpy as np

from popl.policies._preferences import StepFeatures, compute_step_features
from popl.policies._segments import to_numeric_array
from popl.population import Population, check_scoring, compute_quantiles
from popl.support import InputError

type Scorer = Callable[[np.ndarray], np.ndarray]


class LearnedReward(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """An environment whose reward is a learned one. The original reward is in `info["env_reward"]`.

    Args:
        env: A Gymnasium environment.
        population: The result of `popl.fit` on `SegmentPreferences.for_rewards(features)`.
        features: The function that was passed to `for_rewards`.
        by: "mean" or "fair".
        quantile: For "fair", the quantile of people's rewards.
        offset: Added to each step's reward. Comparisons do not identify it, so set it if an agent can end an episode.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        population: Any,
        features: StepFeatures | None = None,
        *,
        by: str = "mean",
        quantile: float = 0.1,
        offset: float = 0,
    ) -> None:
        if not hasattr(population, "score"):
            raise InputError(
                f"population must be the result of popl.fit(prefs.for_rewards()), not {type(population).__name__}."
            )
        check_scoring(by, quantile)
        options: dict[str, Any] = {"by": by, "quantile": quantile, "offset": offset}
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, population=population, features=features, _disable_deepcopy=True, **options
        )
        gymnasium.Wrapper.__init__(self, env)
        self.features, self.offset, self._score_step = features, offset, _create_scorer(population, by, quantile)
        self._observation: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._store_observation(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._observation is None:
            raise gymnasium.error.ResetNeeded("Call reset() before step().")
        # As in a segment, a step is an action and the observation that it was taken on.
        features = compute_step_features(self.features, self._observation[None], np.array(action)[None], "This step")
        reward = float(self._score_step(features)[0]) + self.offset
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        self._store_observation(observation)
        return observation, reward, terminated, truncated, info | {"env_reward": env_reward}

    def _store_observation(self, observation: Any) -> None:
        self._observation = to_numeric_array(observation, "The observations").copy()


def _create_scorer(population: Any, by: str, quantile: float) -> Scorer:
    """Return `population.score`, as one matrix product if each person's reward is affine in the features."""
    score = partial(population.score, by=by, quantile=quantile)
    if not (isinstance(population, Population) and population.recipe.vector_width and population.recipe.limits is None):
        return score
    recipe, members = population.recipe, population.members
    centre = recipe.scaling.centre
    if by == "mean":
        heads, intercepts = members.mean_head[None], score(centre[None])
    else:
        scorer = population.fair_scorer
        heads = members.get_heads(scorer.people.indices) * scorer.normalization.factors[:, None]
        intercepts = scorer.compute_rewards(recipe.encode(centre[None]))[0]
    slopes = (heads[:, : len(centre)] * recipe.scaling.factor).T
    return partial(_score_affine, score, centre, slopes, intercepts, quantile)  # unlike a closure, it can be pickled


def _score_affine(
    score: Scorer, centre: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray, quantile: float, features: np.ndarray
) -> np.ndarray:
    """The `quantile` over people of `(features - centre) @ slopes + intercepts`."""
    if features.shape[1] != len(centre):
        return score(features)  # raises InputError
    return compute_quantiles((features - centre) @ slopes + intercepts, quantile)
