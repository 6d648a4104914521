"""A goal env whose reward is made of any parts, and the reward that new weights should give."""

import gymnasium as gym
import numpy as np

BOX = gym.spaces.Box(-1, 1, (2,), np.float32)


def distance(achieved, desired):
    return np.linalg.norm(achieved - desired, axis=-1)


OF_GOALS = {
    "distance": lambda a, g: -distance(a, g),
    "closeness": lambda a, g: np.exp(-distance(a, g)),
    "success": lambda a, g: 1.0 * (distance(a, g) < 0.4),
    "bullseye": lambda a, g: 1.0 * (distance(a, g) < 1e-4),  # No real step ever earns this.
    "missed": lambda a, g: -1.0 * (distance(a, g) > 1e-4),
    "alive": lambda a, g: np.full(len(a), 10.0),
    "time": lambda a, g: np.full(len(a), -1.0),
    "zone": lambda a, g: 2.0 * (a[:, 0] > 0.5),
    "height": lambda a, g: a[:, 1],
}
"""These parts follow from batches of achieved and desired goals. "effort" needs the action."""


class Reach(gym.Env):
    """This env pays the parts at `paid`. Its `compute_reward` leaves out those in `left_out`."""

    action_space = BOX
    observation_space = gym.spaces.Dict(observation=BOX, achieved_goal=BOX, desired_goal=BOX)

    def __init__(self, paid, left_out=()):
        self.paid = paid
        self.left_out = left_out

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.8, 0.8, (2, 2)).astype(np.float32)
        self.steps = 0
        return self._obs(), {}

    def _obs(self):
        position = self.position
        return {"observation": position, "achieved_goal": position, "desired_goal": self.goal}

    def step(self, action):
        self.position = np.clip(self.position + 0.3 * action, -1, 1).astype(np.float32)
        self.steps += 1
        values = parts(self.paid, self.position[None], self.goal[None], effort(action[None]))
        info = {key: float(value[0]) for key, value in values.items()}
        reward = sum(self.paid[key] * value for key, value in info.items())
        return self._obs(), reward, False, self.steps == 10, info

    def compute_reward(self, achieved, desired, infos):
        keys = [key for key in self.paid if key not in self.left_out]
        efforts = np.array([info["effort"] for info in infos]) if "effort" in keys else None
        return sum(self.paid[k] * x for k, x in parts(keys, achieved, desired, efforts).items())


class Itemised(Reach):
    def compute_reward_parts(self, achieved, desired, infos):
        return parts([key for key in self.paid if key != "effort"], achieved, desired, None)


def effort(actions):
    return -np.square(actions).sum(axis=-1)


def parts(keys, achieved, desired, efforts):
    return {k: efforts if k == "effort" else OF_GOALS[k](achieved, desired) for k in keys}


def reward_at(weights, achieved, desired, actions):
    own = [key for key in weights if key != "reward_each_step"]
    values = parts(own, achieved, desired, effort(actions))
    return sum(weights[key] * values[key] for key in own) + weights.get("reward_each_step", 0)
