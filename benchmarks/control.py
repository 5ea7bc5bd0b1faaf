"""Whether policies learned from simulated comparisons keep the clone's skill and move toward each group's target."""

import itertools
from functools import partial

import gymnasium
import numpy as np
from _measure import create_parser, map_in_processes, print_table
from scipy.special import expit

from popl.policies import Segment, SegmentPreferences, clone, cut, fit_policies, rollouts

DEMONSTRATION_COUNT, ROLLOUT_COUNT, FINAL_STEP_COUNT = 150, 100, 50
# How segments are judged, and whether the fit sees annotator ids.
CONDITIONS = {"actions": ("actions", True), "outcomes": ("outcomes", True), "outcomes, no ids": ("outcomes", False)}


class CartPole:
    """A target is a position of the cart. A rollout succeeds if it lasts 300 steps."""

    targets, max_demonstrated_target = (-1, 1), 1.5
    create_env = staticmethod(partial(gymnasium.make, "CartPole-v1", max_episode_steps=300))

    def get_positions(self, observations: np.ndarray) -> np.ndarray:
        return observations[..., 0]

    def compute_control(self, observations: np.ndarray, target: float) -> np.ndarray:
        """Linear state feedback. A positive value means a push to the right."""
        return (observations - [target, 0, 0, 0]) @ [0.6, 1, 12, 2]

    def sample_action(self, target: float, noise: float, rng: np.random.Generator, observation: np.ndarray) -> int:
        return int(rng.random() < expit(self.compute_control(observation, target) / (0.1 + 0.3 * noise)))

    def score_actions(self, observations: np.ndarray, actions: np.ndarray, target: float) -> np.ndarray:
        return np.where(actions, 1, -1) * np.tanh(self.compute_control(observations, target))

    def is_success(self, episode: Segment) -> bool:
        return len(episode.actions) >= 300


class Pendulum:
    """A target is an angle from upright. A rollout succeeds if the pendulum stays near upright at the end."""

    targets, max_demonstrated_target, min_upright_cosine = (-0.2, 0.2), 0.25, 0.85
    create_env = staticmethod(partial(gymnasium.make, "Pendulum-v1"))

    def get_positions(self, observations: np.ndarray) -> np.ndarray:
        return np.arctan2(observations[..., 1], observations[..., 0])

    def compute_control(self, observations: np.ndarray, target: float) -> np.ndarray:
        """The torque: energy shaping for the swing-up, and PD control with gravity compensation near the top."""
        cosine, _, velocity = observations.T
        energy_excess = velocity**2 / 2 - 15 * (1 - cosine)
        balancing = 12 * (target - self.get_positions(observations)) - 2.5 * velocity - 5 * np.sin(target)
        return np.where(cosine > self.min_upright_cosine, balancing, -np.copysign(1, velocity) * energy_excess).clip(
            -2, 2
        )

    def sample_action(self, target: float, noise: float, rng: np.random.Generator, observation: np.ndarray):
        return rng.normal(self.compute_control(observation, target), 0.1 + 0.5 * noise, 1).clip(-2, 2).astype("f")

    def score_actions(self, observations: np.ndarray, actions: np.ndarray, target: float) -> np.ndarray:
        return -np.square(actions[:, 0] - self.compute_control(observations, target))

    def is_success(self, episode: Segment) -> bool:
        return episode.observations[-FINAL_STEP_COUNT:, 0].min() > self.min_upright_cosine


def simulate_comparisons(
    world: CartPole | Pendulum, episodes: list[Segment], targets: np.ndarray, criterion: str, seed: int, **columns
) -> SegmentPreferences:
    """One noiseless comparison of two random segments for each of `targets`."""

    def score_segment(target: float, segment: Segment) -> float:
        observations = segment.observations[: len(segment.actions)]
        if criterion == "actions":
            return world.score_actions(observations, segment.actions, target).mean()
        return -abs(world.get_positions(observations) - target).mean()

    pairs = itertools.batched(cut(episodes, length=16, count=2 * len(targets), seed=seed), 2, strict=True)
    ranked = [sorted(pair, key=partial(score_segment, target)) for pair, target in zip(pairs, targets, strict=True)]
    rejected, chosen = map(list, zip(*ranked, strict=True))
    return SegmentPreferences.from_pairs(chosen, rejected, **columns)


def evaluate_world(world: CartPole | Pendulum, seed: int) -> list[list[float]]:
    """For each condition: the skill of the clone, the fair policy and each group's policy, and each group's gain."""
    env, rng = world.create_env(), np.random.default_rng(seed)

    def evaluate_policy(policy) -> tuple[float, np.ndarray]:
        """The success rate, and the successful rollouts' mean final distance from each target."""
        successes = list(filter(world.is_success, rollouts(env, policy, episodes=ROLLOUT_COUNT, seed=seed)))
        positions = [world.get_positions(episode.observations[-FINAL_STEP_COUNT:]).mean() for episode in successes]
        distances = abs(np.subtract.outer(positions or [np.inf], world.targets))
        return len(successes) / ROLLOUT_COUNT, distances.mean(axis=0)

    episodes, rows = [], []
    for episode_seed in rng.integers(2**30, size=DEMONSTRATION_COUNT).tolist():
        policy = partial(world.sample_action, world.max_demonstrated_target * rng.uniform(-1, 1), rng.random(), rng)
        episodes += rollouts(env, policy, episodes=1, seed=episode_seed)
    cloned, annotators = clone(episodes, env.action_space, seed=seed), np.arange(100).repeat(30)
    clone_skill, clone_distances = evaluate_policy(cloned.policy())
    for criterion, has_ids in CONDITIONS.values():
        targets, ids = np.where(annotators < 70, *world.targets), annotators if has_ids else None
        prefs = simulate_comparisons(world, episodes, targets, criterion, seed, annotator=ids)
        crowd, skills, gains = fit_policies(prefs, cloned, seed=seed), [], []
        for group, target in enumerate(world.targets):
            answers = simulate_comparisons(world, episodes, np.full(40, target), criterion, int(rng.integers(2**30)))
            skill, distances = evaluate_policy(crowd.personalize(answers).policy())
            skills.append(skill)
            gains.append(1 - distances[group] / clone_distances[group])
        rows.append([clone_skill, evaluate_policy(crowd.policy(by="fair"))[0], *skills, *gains])
    return rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="the number of seeds, from --seed up")
    options, worlds = parser.parse_args(), [CartPole(), Pendulum()]
    runs = itertools.product(worlds, range(options.seed, options.seed + options.seeds))
    results = np.array(map_in_processes(evaluate_world, *zip(*runs, strict=True)))
    means = results.reshape(len(worlds), options.seeds, len(CONDITIONS), -1).mean(axis=1)
    print_table(
        ["World", "People judge", "Skill: clone", "Fair", "Majority", "Minority", "Gain: majority", "Minority"],
        [
            [type(world).__name__, condition, *(f"{value:.2f}" for value in row)]
            for world, rows in zip(worlds, means, strict=True)
            for condition, row in zip(CONDITIONS, rows, strict=True)
        ],
    )


if __name__ == "__main__":
    main()
