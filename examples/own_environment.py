"""A custom Gymnasium environment: a personal policy fitted directly to comparisons, and a personal reward for PPO.

Simulated annotators compare segments of a robot in a corridor: 70% prefer moves to the left, and 30% to the right.
"""

import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from stable_baselines3 import PPO

import popl
from popl.policies import LearnedReward, SegmentPreferences, clone, cut, fit_policies, rollouts

LEFT, RIGHT = -1, 1


class Corridor(gymnasium.Env):
    """The observation is the position, from -1 to 1. The actions are left, stay and right. There is no reward."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = int(self.np_random.integers(-2, 3))
        return np.float32([self.position / 5]), {}

    def step(self, action):
        self.position = min(max(self.position + int(action) - 1, -5), 5)
        return np.float32([self.position / 5]), 0.0, False, False, {}


def compute_features(observations, actions):
    """The reward's input features: the position and the displacement."""
    return np.column_stack([observations[:, 0], actions - 1])


def simulate_comparisons(episodes, directions, annotator=None, seed=0):
    """For each of `directions`, compare two segments. The one that moves further in that direction is chosen."""
    segments = cut(episodes, length=6, count=2 * len(directions), seed=seed)
    sorted_pairs = [
        sorted(pair, key=lambda segment: -direction * segment.actions.mean())
        for direction, *pair in zip(directions, segments[::2], segments[1::2], strict=True)
    ]
    return SegmentPreferences.from_pairs(*zip(*sorted_pairs, strict=True), annotator=annotator)


def compute_final_position(env, policy):
    return float(np.mean([episode.observations[-1] for episode in rollouts(env, policy, episodes=20)]))


def main():
    env, rng = gymnasium.wrappers.TimeLimit(Corridor(), 16), np.random.default_rng(0)
    episodes = rollouts(env, lambda observation: rng.integers(3), episodes=200)
    annotators = np.repeat(np.arange(100), 10)
    comparisons = simulate_comparisons(episodes, np.where(annotators < 70, LEFT, RIGHT), annotator=annotators)
    my_answers = simulate_comparisons(episodes, [RIGHT] * 10, seed=1)

    # Policies, with no reward and no reinforcement learning.
    crowd = fit_policies(comparisons, clone(episodes, env.action_space, iterations=200), generations=20)
    with tempfile.TemporaryDirectory() as directory:
        crowd.personalize(my_answers).save(Path(directory, "me.popl"))
        me = popl.load(Path(directory, "me.popl"))

    # A reward, for any reinforcement learning library.
    reward = popl.fit(comparisons.for_rewards(compute_features)).personalize(my_answers.for_rewards(compute_features))
    agent = PPO("MlpPolicy", LearnedReward(env, reward, compute_features), n_steps=256, gamma=0.5, seed=0, device="cpu")
    agent.learn(1536)

    positions = {
        "the crowd's policy": compute_final_position(env, crowd.policy(deterministic=True)),
        "my policy": compute_final_position(env, me.policy()),
        "PPO on my reward": compute_final_position(
            env, lambda observation: agent.predict(observation, deterministic=True)[0]
        ),
    }
    for name, position in positions.items():
        print(f"With {name} the robot ends at {position:+.2f}")
    return positions


if __name__ == "__main__":
    main()
