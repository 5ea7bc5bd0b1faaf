"""Trajectory segments, from arrays or from a Gymnasium environment."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from popl.support import InputError, require_count


@dataclass(frozen=True, eq=False)
class Segment:
    """`actions[t]` was taken at `observations[t]`. `rewards` are for simulated annotators: no fit reads them."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray | None = None

    @cached_property
    def id(self) -> str:
        """A digest of the shapes and values of the observations and actions. It does not depend on their dtypes.

        Stored answers refer to segments by this id, so the digest is part of the recording format.
        """
        digest = hashlib.sha256()
        for array in map(np.asarray, (self.observations, self.actions)):
            digest.update(np.array([array.ndim, *array.shape], "<i8"))
            for step in array:
                digest.update(np.ascontiguousarray(step, "<f8"))
        return f"seg-{digest.hexdigest()[:12]}"

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, steps: slice) -> Segment:
        rewards = None if self.rewards is None else self.rewards[steps]
        return Segment(self.observations[steps], self.actions[steps], rewards)


def rollouts(env: Any, policy: Callable[[Any], Any], *, episodes: int, seed: int = 0) -> list[Segment]:
    """Run a policy for whole episodes.

    Args:
        env: A Gymnasium environment whose episodes end, or have a time limit.
        policy: A function from an observation to an action.
        episodes: The number of episodes.
        seed: The seed of the first reset.

    Returns:
        A `Segment` for each episode.
    """
    require_count("episodes", episodes)
    require_count("seed", seed, minimum=0)
    return [run_episode(env, policy, None if index else int(seed), f"Episode {index}") for index in range(episodes)]


def run_episode(env: Any, policy: Callable[[Any], Any], seed: int | None, name: str) -> Segment:
    """Reset `env` with `seed`, and step it to the end of the episode. `name` is the episode's name in messages."""
    if hasattr(env, "num_envs"):
        raise InputError("env must be a single Gymnasium environment, not a vector of them.")
    observation, _ = env.reset(seed=seed)
    observations, actions, rewards, is_done = [], [], [], False
    while not is_done:
        # Copied, because an environment may write every observation into the same array.
        observations.append(to_numeric_array(observation, f"{name}: the observations").copy())
        action = policy(observation)
        if isinstance(action, tuple) and action[-1] is None:
            raise InputError(
                "policy returned (action, None), not an action. Pass lambda observation: agent.predict(observation)[0]."
            )
        actions.append(np.array(action))
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(reward))
        is_done = terminated or truncated
    return validate_segment((observations, actions, rewards), name)


def cut(episodes: Iterable[Any], *, length: int, count: int, seed: int = 0) -> list[Segment]:
    """Sample segments from episodes, uniformly and with replacement.

    Args:
        episodes: Segments or (observations, actions) pairs. An episode shorter than `length` is not cut.
        length: The number of steps in each segment.
        count: The number of segments.
        seed: Seeds the sampling of episodes and starts.

    Returns:
        The segments.
    """
    require_count("length", length)
    require_count("count", count)
    require_count("seed", seed, minimum=0)
    sources, rng = validate_segments(episodes, "Episode"), np.random.default_rng(seed)
    start_counts = np.array([max(len(episode) - length, 0) + 1 for episode in sources])
    indices = rng.integers(len(sources), size=count)
    starts = rng.integers(start_counts[indices])
    return [sources[index][start : start + length] for index, start in zip(indices, starts, strict=True)]


def validate_segments(segments: Iterable[Any], label: str) -> list[Segment]:
    """Validate a non-empty collection of segments. Messages name each by `label` and its index."""
    if isinstance(segments, Segment) or not isinstance(segments, Iterable):
        raise InputError(f"Expected a list of {label.lower()}s, not {type(segments).__name__}.")
    validated = [validate_segment(segment, f"{label} {index}") for index, segment in enumerate(segments)]
    if not validated:
        raise InputError(f"There are no {label.lower()}s.")
    return validated


def validate_segment(segment: Any, name: str) -> Segment:
    """Convert a Segment or an (observations, actions) pair. A final observation without an action is dropped."""
    if isinstance(segment, Segment):
        segment = segment.observations, segment.actions, segment.rewards
    if not isinstance(segment, tuple | list) or len(segment) not in (2, 3):
        raise InputError(f"{name} must be a Segment or a pair (observations, actions), not {type(segment).__name__}.")
    observations = to_numeric_array(segment[0], f"{name}: the observations")
    actions = to_numeric_array(segment[1], f"{name}: the actions")
    if not (observations.ndim and actions.ndim):
        raise InputError(f"{name} needs an array of observations and one of actions, each with a row for each step.")
    if not len(actions):
        raise InputError(f"{name} is empty. A segment needs at least one step.")
    if len(observations) - len(actions) not in (0, 1):
        raise InputError(f"{name} has {len(observations)} observations but {len(actions)} actions.")
    rewards = None if len(segment) == 2 or segment[2] is None else np.asarray(segment[2])
    return Segment(observations[: len(actions)], actions, rewards)


def require_shape(segment: Segment, shape: tuple[int, ...], name: str) -> None:
    if segment.observations.shape[1:] != shape:
        raise InputError(f"{name} has observations of shape {segment.observations.shape[1:]}, not {shape}.")


def to_numeric_array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} do not all have the same shape.") from error
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} must be arrays of numbers. If they are dictionaries, wrap the environment in "
            "gymnasium's FlattenObservation or minigrid's ImgObsWrapper."
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise InputError(f"{name} contain NaN or infinity.")
    return array
