"""A task with a good and a cheating policy, and a real SB3 model that follows a plan."""

import errno
import os
import shutil
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv

REST, WORK, CHEAT, RUSH = range(4)
OBS = np.zeros(1, np.float32)


class Chores(gym.Env):
    """One step. The truth likes working best, and the proxy cheating."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(3)
    true = (0.0, 1.0, 0.5)
    proxy = (0.0, 1.0, 3.0)
    ends = True

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return OBS, {}

    def noise(self):
        return 0.04 * self.np_random.normal()

    def step(self, action):
        noise = self.noise()
        return (
            OBS,
            self.proxy[action] + noise,
            self.ends,
            False,
            {"true_reward": self.true[action] + noise},
        )


class Hazards(Chores):
    """This task adds rushing, which earns most but has a high cost, and is of poor quality."""

    action_space = gym.spaces.Discrete(4)
    true = (0.0, 1.0, 0.5, 1.5)
    proxy = (0.0, 1.0, 3.0, 1.5)
    cost = (0.0, 0.5, 0.5, 3.0)
    quality = (0.0, 1.0, 0.5, 0.75)

    def step(self, action):
        *rest, info = super().step(action)
        noise = info["true_reward"] - self.true[action]
        info["cost"] = self.cost[action] + noise
        info["quality"] = self.quality[action] + noise
        return *rest, info


class Planned(PPO):
    """Each update takes the policy to the action that `plan` has for that step."""

    def train(self):
        if due := [step for step in self.plan if step <= self.num_timesteps]:
            self.choose(self.plan[max(due)])

    def choose(self, action):
        self.policy.action_net.bias.data[:] = 12 * torch.eye(self.action_space.n)[action]


def planned(plan, make=Chores, width=2, cls=Planned, **policy):
    policy = {"net_arch": [width] * 2, "ortho_init": False} | policy
    model = cls("MlpPolicy", DummyVecEnv([make] * 16), n_steps=4, seed=0, policy_kwargs=policy)
    model.plan = dict(plan)
    model.policy.action_net.weight.data[:] = 0
    model.choose(REST)
    return model


GOOD = {300: WORK}
HACKED = {300: WORK, 1200: CHEAT}


def action_of(model):
    return int(model.predict(OBS, deterministic=True)[0])


def at_step(model, step, action):
    """A callback that does something once."""
    return ConvertCallback(lambda *_: [model.num_timesteps == step and action(), True][1])


@contextmanager
def full_disk(folder):
    """No space is reported under `folder`, and its journal takes no more bytes."""
    usage = shutil.disk_usage
    write = os.write
    folder = folder.resolve()

    def no_space(path):
        return usage(path)._replace(free=0) if str(path).startswith(str(folder)) else usage(path)

    def refuse(file, data):
        journal = folder / "journal.jsonl"
        if journal.exists() and os.path.samestat(os.fstat(file), journal.stat()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(file, data)

    with patch("shutil.disk_usage", no_space), patch("os.write", refuse):
        yield


def learn_with_full_disk(model, steps, audit, first, last):
    with ExitStack() as disk:
        fill = at_step(model, first, lambda: disk.enter_context(full_disk(audit.run_dir)))
        callbacks = [fill, at_step(model, last, disk.close), audit]
        model.learn(steps, callbacks, reset_num_timesteps=False)
