"""Env wrappers for users."""

from typing import Any, SupportsFloat

import gymnasium as gym

TOTAL_SUFFIX, EPISODE_SUFFIX = "_so_far", "_episode"


class RecordTrueReward(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Copies the reward at this depth into `info`. Put it inside your shaping wrappers.

    It also carries the running total, so the return stays exact under frame skip and action
    repeat, which keep only the last `info`.
    """

    def __init__(self, env: gym.Env[Any, Any], key: str = "true_reward") -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        super().__init__(env)
        self._keys = key, key + TOTAL_SUFFIX, key + EPISODE_SUFFIX
        self._total, self._episode = 0.0, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._total, self._episode = 0.0, self._episode + 1
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        key, total, episode = self._keys
        self._total += float(reward)
        info = {**info, key: float(reward), total: self._total, episode: self._episode}
        return obs, reward, terminated, truncated, info
