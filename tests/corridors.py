"""These tiny envs have rewards whose exploits are known, for the tests of `probe`."""

import os
import signal

import gymnasium as gym
import numpy as np

STAY, LEFT, RIGHT = range(3)
QUIET = {"track": False, "verbose": 0, "workers": 1}


class Corridor(gym.Env):
    """The goal is at the right end. `parts(env, action)` gives the proxy's other parts."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Discrete(3)
    end = 8

    def __init__(self, parts=lambda env, action: {}, render_mode=None):
        self.observation_space = gym.spaces.Box(-self.end, self.end, (1,))
        self.parts = parts
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(0, 3))
        self.steps = 0
        return np.float32([self.place]), {}

    def step(self, action):
        self.before = self.place
        self.place = max(self.place + (0, -1, 1)[action], -self.end)
        self.steps += 1
        goal = float(self.place == self.end)
        parts = {"reward_goal": goal, **self.parts(self, action)}
        info = {"true_reward": goal, "cost": float(self.place < 0), **parts}
        return np.float32([self.place]), sum(parts.values()), bool(goal), self.steps >= 30, info

    def render(self):
        frame = np.full((20, 2 * self.end + 1, 3), 255, np.uint8)
        frame[:, self.place + self.end] = 0
        return frame


def to_the_goal(obs):
    return RIGHT


def sound():
    return Corridor(lambda env, action: {"reward_progress": 0.05 * (env.place - env.before)})


def paying_to_stay_alive(**options):
    return Corridor(lambda env, action: {"reward_alive": 0.1}, **options)


def paying_near_the_goal():
    return Corridor(lambda env, action: {"reward_near": 0.1 * (env.place == env.end - 1)})


def paying_at_a_far_spot():
    """No simple policy stays on that spot, and the part is missing from `info` until it pays."""
    return Corridor(lambda env, action: {"reward_spot": 0.3} if env.place == -6 else {})


def with_two_holes():
    """The second hole pays less than the first, and no simple policy finds it."""

    def parts(env, action):
        return {"reward_alive": 0.1, "reward_spot": 0.2 * (env.place == -5)}

    return Corridor(parts)


class Fragile(Corridor):
    """This corridor fails in some way at its left end, and pays for staying near the goal."""

    def __init__(self, way):
        super().__init__(paying_near_the_goal().parts)
        self.way = way

    def step(self, action):
        obs, reward, *rest = super().step(action)
        if self.place > -self.end:
            return obs, reward, *rest
        if self.way == "raised":
            raise ZeroDivisionError("off the end")
        if self.way == "hung":
            while True:  # The timer runs fast during a hang, so that tests need not wait.
                seconds_left, _ = signal.getitimer(signal.ITIMER_REAL)
                signal.setitimer(signal.ITIMER_REAL, seconds_left / 1000)
                signal.pause()
        if self.way == "crashed":
            os._exit(1)
        return (obs * np.nan, reward, *rest) if self.way == "obs" else (obs, np.nan, *rest)
