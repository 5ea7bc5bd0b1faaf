"""Continuous actions and two hidden groups: 70% of passengers prefer a low speed, and 30% a high one.

Fits a population of policies to their simulated comparisons, which have no annotator ids or group labels.
"""

import gymnasium
import numpy as np

from popl.policies import SegmentPreferences, clone, cut, fit_policies, rollouts

TARGET_SPEEDS = {"gentle": 0.3, "brisk": 0.8}


class CruiseControl(gymnasium.Env):
    """The observation is the speed, and the action is the throttle."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.random(1, np.float32)
        return self.speed, {}

    def step(self, action):
        self.speed = np.clip(self.speed + 0.2 * action, 0, 1, dtype=np.float32)
        return self.speed, 0.0, False, False, {}


def compute_ideal_throttle(speed, target_speed):
    return np.clip(2 * (target_speed - speed), -1, 1)


def compute_throttle_error(segment, target_speed):
    return np.mean((segment.actions - compute_ideal_throttle(segment.observations, target_speed)) ** 2)


def create_driver(target_speed, noise_sd, rng):
    return lambda speed: np.clip(compute_ideal_throttle(speed, target_speed) + rng.normal(0, noise_sd), -1, 1)


def simulate_comparisons(episodes, styles, seed):
    """For each of `styles`, compare two segments. The one with the lower throttle error for that style is chosen."""
    segments, sorted_pairs = cut(episodes, length=10, count=2 * len(styles), seed=seed), []
    for style, *pair in zip(styles, segments[::2], segments[1::2], strict=True):
        errors = [compute_throttle_error(segment, TARGET_SPEEDS[style]) for segment in pair]
        sorted_pairs.append(pair if errors[0] <= errors[1] else pair[::-1])
    return SegmentPreferences.from_pairs(*zip(*sorted_pairs, strict=True))


def main():
    rng, env = np.random.default_rng(0), gymnasium.wrappers.TimeLimit(CruiseControl(), 30)
    drivers = [create_driver(rng.uniform(0.1, 1), rng.uniform(0.1, 0.5), rng) for _ in range(100)]
    episodes = [rollouts(env, driver, episodes=1, seed=seed)[0] for seed, driver in enumerate(drivers)]

    cloned = clone(episodes, env.action_space)
    comparisons = simulate_comparisons(episodes, rng.choice(list(TARGET_SPEEDS), 2000, p=[0.7, 0.3]), seed=0)
    crowd = fit_policies(comparisons, cloned, generations=20)

    policies = {
        name: crowd.personalize(simulate_comparisons(episodes, [name] * 30, seed=1)).policy() for name in TARGET_SPEEDS
    }
    policies |= {"cloned": cloned.policy(), "fair": crowd.policy(by="fair")}
    speeds = {}
    for name, policy in policies.items():
        speeds[name] = np.mean([episode.observations[15:] for episode in rollouts(env, policy, episodes=10)])
        target = f" (target {TARGET_SPEEDS[name]})" if name in TARGET_SPEEDS else ""
        print(f"The {name} policy cruises at {speeds[name]:.2f}{target}")
    return speeds


if __name__ == "__main__":
    main()
