"""Demonstrations of varying quality: rollouts of PPO checkpoints, trained for each group by stable-baselines3."""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.wrappers import TimeLimit, TransformObservation
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv

from popl.experiments.minigrid._environment import GROUPS, create_two_doors_env, get_state_space
from popl.policies import Segment, Trunk, rollouts


class _ShapedReward(gymnasium.Wrapper):
    """A group's reward shaped by its optimal values: the optimal policy is the same, and PPO converges faster."""

    def __init__(self, group: int) -> None:
        super().__init__(create_two_doors_env())
        self.advantages = get_state_space().advantages[group]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        advantage = self.advantages[_get_state_index(self.env), action]
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(advantage), terminated, truncated, info


class _Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: gymnasium.Space) -> None:
        trunk = Trunk.from_observations(get_state_space().views, np.random.default_rng(0))
        super().__init__(observation_space, trunk.compute_features(get_state_space().views[:1]).shape[1] - 1)
        self.trunk = trunk.module

    def forward(self, views: torch.Tensor) -> torch.Tensor:
        return self.trunk(views.movedim(1, 3))  # stable-baselines3 puts the channels first


def generate_demonstrations(
    checkpoint_count: int, episode_count: int, seed: int, max_length: int = 20
) -> list[Segment]:
    """Sample `episode_count` rollouts of each checkpoint of each group. Their observations are state indices."""
    rng, demonstrations = np.random.default_rng(seed), []
    env = create_two_doors_env()
    state_index_env = TimeLimit(TransformObservation(env, lambda _: _get_state_index(env), None), max_length)
    for group in range(len(GROUPS)):
        for probabilities in _train_checkpoints(group, update_count=checkpoint_count, seed=int(rng.integers(2**31))):
            policy = partial(_sample_action, probabilities.cumsum(axis=1)[:, :-1], rng)
            demonstrations += rollouts(state_index_env, policy, episodes=episode_count, seed=int(rng.integers(2**31)))
    return demonstrations


def _sample_action(cumulative_probabilities: np.ndarray, rng: np.random.Generator, state: int) -> int:
    return int(cumulative_probabilities[state].searchsorted(rng.random()))


def _train_checkpoints(
    group: int, *, update_count: int, seed: int, env_count: int = 16, steps_per_update: int = 512
) -> np.ndarray:
    """(updates, states, actions): the policy's probabilities after each update."""
    agent = PPO(
        "CnnPolicy",
        DummyVecEnv([partial(_ShapedReward, group)] * env_count),
        n_steps=steps_per_update // env_count,
        batch_size=128,
        n_epochs=4,
        learning_rate=2e-3,
        gamma=0.5,
        ent_coef=0.02,
        policy_kwargs={"features_extractor_class": _Extractor, "net_arch": [], "normalize_images": False},
        seed=seed,
        device="cpu",
    )
    views, checkpoints = torch.tensor(get_state_space().views).movedim(3, 1), []
    for _ in range(update_count):
        agent.learn(steps_per_update, reset_num_timesteps=False)
        with torch.no_grad():
            categorical: Any = agent.policy.get_distribution(views).distribution
        checkpoints.append(categorical.probs.detach().numpy())
    return np.array(checkpoints)


def _get_state_index(env: Any) -> int:
    return get_state_space().state_indices[env.unwrapped.state]
