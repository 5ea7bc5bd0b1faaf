"""Figure 4's environment, and its enumerated state space, which gives exact regrets and vectorized rollouts."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import gymnasium
import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Door, Goal
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import ImgObsWrapper

WIDTH, HEIGHT = 9, 7
WALL_COLUMN = 4
DOORS = (WALL_COLUMN, 1), (WALL_COLUMN, 5)  # one for each group
GROUPS = "top door", "bottom door"
GOAL = 7, 3
STARTS = [(x, y) for x in range(1, WALL_COLUMN) for y in range(1, HEIGHT - 1)]
MAX_STEPS = 50
OTHER_DOOR_COST = GOAL_REWARD = 20  # a step costs 1

State = tuple[int, int, int, bool, bool]  # column, row, direction, and whether each door is open


class TwoDoors(MiniGridEnv):
    """Two rooms joined by two closed doors of different colors. The agent starts left of the wall."""

    def __init__(self, **options: Any) -> None:
        super().__init__(MissionSpace(_get_mission), width=WIDTH, height=HEIGHT, max_steps=MAX_STEPS, **options)
        self._views: dict[State, dict[str, Any]] = {}

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.grid.vert_wall(WALL_COLUMN, 0)
        self._doors = Door("yellow"), Door("blue")
        for door, position in zip(self._doors, DOORS, strict=True):
            self.put_obj(door, *position)
        self.put_obj(Goal(), *GOAL)
        self.agent_pos = STARTS[self._rand_int(0, len(STARTS))]
        self.agent_dir = self._rand_int(0, 4)

    @property
    def state(self) -> State:
        x, y = self.agent_pos
        return int(x), int(y), int(self.agent_dir), self._doors[0].is_open, self._doors[1].is_open

    @state.setter
    def state(self, state: State) -> None:
        self.agent_pos = state[:2]
        self.agent_dir, self._doors[0].is_open, self._doors[1].is_open = state[2:]

    def gen_obs(self) -> dict[str, Any]:
        """Memoize the view by state, since rendering it dominates the cost of a step."""
        state = self.state
        if state not in self._views:
            self._views[state] = super().gen_obs()
        return self._views[state] | {"image": self._views[state]["image"].copy()}


def create_two_doors_env(**options: Any) -> gymnasium.Env:
    """Create the environment. An observation is the agent's egocentric 7 x 7 view, without its direction."""
    return ImgObsWrapper(TwoDoors(**options))


def _get_mission() -> str:
    return "get to the green goal square"


@dataclass(frozen=True)
class RolloutStatistics:
    goal_rate: float  # the fraction that reach the goal
    success_rates: tuple[float, ...]  # by group: the fraction that reach it through that group's door and not the other
    occupancy: np.ndarray  # (HEIGHT, WIDTH): the fraction that visit each cell


@dataclass(frozen=True)
class StateSpace:
    state_indices: dict[State, int]  # the starts come first
    views: np.ndarray  # (states, 7, 7, 3)
    successors: np.ndarray  # (states, actions)

    @cached_property
    def cells(self) -> np.ndarray:
        return np.array([_get_cell_index(state) for state in self.state_indices])

    @cached_property
    def rewards(self) -> np.ndarray:
        """(groups, states, actions): the groups differ only in which door is penalized."""
        source_cells, target_cells = self.cells[:, None], self.cells[self.successors]
        enters_door = np.array(
            [(target_cells == _get_cell_index(door)) & (source_cells != target_cells) for door in DOORS]
        )
        goal_cell = _get_cell_index(GOAL)
        rewards = GOAL_REWARD * (target_cells == goal_cell) - OTHER_DOOR_COST * enters_door[::-1] - 1.0
        return rewards * (source_cells != goal_cell)

    @cached_property
    def advantages(self) -> np.ndarray:
        """(groups, states, actions): minus the regret of each action, by value iteration."""
        values = np.zeros(self.rewards.shape[:2])
        while True:
            action_values = self.rewards + values[:, self.successors]
            if np.array_equal(updated_values := action_values.max(axis=2), values):
                return action_values - values[..., None]
            values = updated_values

    def roll_out(
        self, probabilities: np.ndarray, *, rollouts_per_start: int, rng: np.random.Generator
    ) -> RolloutStatistics:
        """Run the policy with these (states, actions) probabilities from every start."""
        states = np.repeat(np.arange(4 * len(STARTS)), rollouts_per_start)
        is_visited = np.zeros((len(states), HEIGHT * WIDTH), bool)
        cumulative_probabilities = probabilities.cumsum(axis=1)[:, :-1]
        rollout_indices = np.arange(len(states))
        is_visited[rollout_indices, self.cells[states]] = True
        for _ in range(MAX_STEPS):
            actions = (rng.random((len(states), 1)) >= cumulative_probabilities[states]).sum(axis=1)
            states = self.successors[states, actions]
            is_visited[rollout_indices, self.cells[states]] = True
        reached_goal = is_visited[:, _get_cell_index(GOAL)]
        visited_doors = is_visited[:, [_get_cell_index(door) for door in DOORS]]
        success_rates = (reached_goal[:, None] & visited_doors & ~visited_doors[:, ::-1]).mean(axis=0)
        return RolloutStatistics(
            float(reached_goal.mean()), tuple(success_rates.tolist()), is_visited.mean(axis=0).reshape(HEIGHT, WIDTH)
        )


@cache
def get_state_space() -> StateSpace:
    env = TwoDoors()
    env.reset(seed=0)
    states: list[State] = [(x, y, direction, False, False) for x, y in STARTS for direction in range(4)]
    state_indices = {state: index for index, state in enumerate(states)}
    views, successors = [], []
    for state in states:  # breadth-first search: the list grows during iteration
        env.state = state
        views.append(env.gen_obs()["image"])
        for action in env.actions:
            env.state = state
            if state[:2] != GOAL:
                env.step(action)
            if env.state not in state_indices:
                state_indices[env.state] = len(states)
                states.append(env.state)
            successors.append(state_indices[env.state])
    return StateSpace(state_indices, np.array(views), np.reshape(successors, (len(states), -1)))


def _get_cell_index(position: tuple[int, ...]) -> int:
    return position[1] * WIDTH + position[0]
