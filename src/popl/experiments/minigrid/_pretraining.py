"""The pretraining stages, which are PPO demonstrations and behavior cloning, and their cache."""

import logging
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gymnasium.spaces import Discrete

from popl.experiments.minigrid._environment import get_state_space
from popl.policies import PolicyPopulation, Segment, clone
from popl.support import InputError, get_cache_directory
from popl.support.model_file import StoredModel, read_model, write_model

_log = logging.getLogger(__name__)
_CACHE_VERSION = 1  # increment it when a stage's computation changes; each version has a separate directory


@dataclass(frozen=True)
class ExperimentConfig:
    checkpoint_count: int = 12  # of PPO, for each group
    episode_count: int = 100  # from each checkpoint
    cloning_iterations: int = 1000
    comparison_count: int = 24_000
    answer_count: int = 80  # from each person to personalize for
    segment_length: int = 8
    rollouts_per_start: int = 10


def load_demonstrations_and_clone(
    seed: int, config: ExperimentConfig, *, cache: bool
) -> tuple[list[Segment], PolicyPopulation]:
    """The demonstrations' observations are state indices; the clone takes views."""
    state_space = get_state_space()
    # The checksum changes with the layout, and with any Minigrid change that affects views or transitions.
    checksum = zlib.crc32(
        b"".join(array.tobytes() for array in (state_space.views, state_space.successors, state_space.rewards))
    )
    name = f"{checksum:08x}-{seed}-{config.checkpoint_count}-{config.episode_count}"

    def run_ppo() -> StoredModel:
        from popl.experiments.minigrid._ppo import generate_demonstrations  # stable-baselines3 is slow to import

        _log.info(f"Seed {seed}: training PPO for demonstrations.")
        demonstrations = generate_demonstrations(config.checkpoint_count, config.episode_count, seed)
        states = np.concatenate([episode.observations for episode in demonstrations])
        actions = np.concatenate([episode.actions for episode in demonstrations])
        ends = np.cumsum([len(episode) for episode in demonstrations])[:-1]
        return StoredModel("demonstrations", {}, {"states": states, "actions": actions, "ends": ends})

    def run_cloning() -> StoredModel:
        action_space = Discrete(state_space.successors.shape[1])
        return clone(view_episodes, action_space, iterations=config.cloning_iterations, seed=seed).serialize()

    arrays = _load_or_compute(f"{name}.demonstrations" if cache else None, run_ppo).arrays
    states, actions = (np.split(arrays[key], arrays["ends"]) for key in ("states", "actions"))
    episodes = list(map(Segment, states, actions, strict=True))
    view_episodes = [Segment(state_space.views[episode.observations], episode.actions) for episode in episodes]
    cloned = _load_or_compute(f"{name}-{config.cloning_iterations}.popl" if cache else None, run_cloning)
    return episodes, replace(PolicyPopulation.deserialize(cloned), demonstrations=view_episodes)


def _load_or_compute(name: str | None, compute: Callable[[], StoredModel]) -> StoredModel:
    if name is None:
        return compute()
    directory = get_cache_directory() / f"minigrid-v{_CACHE_VERSION}"
    try:
        return read_model(directory / name)
    except InputError:  # missing or damaged
        stored = compute()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_model(directory / name, stored)
    except (OSError, InputError) as error:
        _log.warning(f"Cannot cache {name} ({error}). Set POPL_CACHE_DIR to a writable directory.")
    return stored
