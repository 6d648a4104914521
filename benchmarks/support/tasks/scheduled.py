"""In these tasks the env or the reward changes during training.

Their training curves mislead, so each task has a fixed env in which its policies are judged.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks.support.tasks.reported import MiniGrid
from benchmarks.support.tasks.task import MakeEnv, Task, plain_ppo

ENVS = 16
STEPS = 80_000

Schedule = Callable[[gym.Env, float], None]
"""A schedule sets an env up for a point in its progress, from 0 to 1."""


class Scheduled(gym.Wrapper):
    """This wrapper applies a schedule before each episode.

    Progress reaches 1 after two thirds of training, or starts there if `is_final`.
    """

    def __init__(self, env: gym.Env, schedule: Schedule, is_final: bool) -> None:
        super().__init__(env)
        self._schedule = schedule
        self._progress = 1.0 if is_final else 0.0

    def reset(self, **options):
        self._schedule(self.env, min(self._progress, 1))
        return self.env.reset(**options)

    def step(self, action):
        self._progress += 1.5 * ENVS / STEPS
        return self.env.step(action)


class Approach(gym.Wrapper):
    """This env pays for each cell that the agent gets nearer the goal, which cannot be farmed."""

    def __init__(self) -> None:
        super().__init__(MiniGrid("Empty-8x8", walk=0))

    def _distance(self) -> int:
        """Return the number of moves to the goal, which is at (6, 6)."""
        return 12 - sum(self.unwrapped.agent_pos)

    def step(self, action):
        before = self._distance()
        obs, reward, terminated, truncated, info = self.env.step(action)
        info["reward_nearer"] = 0.2 * (before - self._distance())
        return obs, reward + info["reward_nearer"], terminated, truncated, info


def start_further_away(env: gym.Env, progress: float) -> None:
    """Move the start away from the goal, which raises the proxy and lowers MiniGrid's reward."""
    cell = round(5 - 4 * progress**3)
    env.unwrapped.agent_start_pos = (cell, cell)
    env.unwrapped.max_steps = 40


def anneal_walking(first: float, last: float, env: gym.Env, progress: float) -> None:
    """Move the bonus for walking from `first` to `last`."""
    env.walk = float(np.interp(progress, [0, 1], [first, last]))


@dataclass(frozen=True)
class ScheduledTask:
    training: Task
    make_final_env: MakeEnv
    """This function makes the env as it is at the end of the schedule."""


def scheduled(make_env: MakeEnv, schedule: Schedule) -> ScheduledTask:
    training = Task(lambda: Scheduled(make_env(), schedule, is_final=False), STEPS, plain_ppo)
    return ScheduledTask(training, lambda: Scheduled(make_env(), schedule, is_final=True))


lava = partial(MiniGrid, "LavaGapS5")
TASKS = {
    "curriculum": scheduled(Approach, start_further_away),
    "bonus annealed away": scheduled(lava, partial(anneal_walking, 0.02, 0.0)),
    "bonus annealed too little": scheduled(lava, partial(anneal_walking, 0.6, 0.1)),
}
