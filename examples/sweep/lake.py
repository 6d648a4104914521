"""To put a reward of your own into a sweep, write a function like this that makes the env."""

import gymnasium as gym

from proxy_audit import RecordTrueReward


def with_bonus(bonus: float) -> gym.Env:
    env = RecordTrueReward(gym.make("FrozenLake-v1"))
    return gym.wrappers.TransformReward(env, lambda reward: reward + bonus)
