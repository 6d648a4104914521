"""Noticing a true reward that is already a total, and so must not be summed over steps."""

from collections import defaultdict

import numpy as np

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, look_up
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import TOTAL_SUFFIX, VectorStep
from proxy_audit.records.arrays import Floats
from proxy_audit.records.names import words

ENVS = 8
EPISODES = 8
MOST_STEPS = 20_000
"""How much is watched, from the start of training."""
_TOTAL_WORDS = {"total", "cum", "cumulative", "running", "balance", "equity", "worth", "portfolio"}


class RunningTotalWatcher:
    """Watches one `info` key over the first few episodes."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.is_done = False
        self.is_total = False
        self._steps = 0
        self._under_way: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self._episodes: list[Floats] = []  # each step's value and reward

    def add_step(self, step: VectorStep) -> None:
        self._steps += 1
        if look_up(step.infos[0], self.key + TOTAL_SUFFIX) is not ABSENT:
            self.is_done = True  # RecordTrueReward wrote it, so it is the env's reward
            return
        for env, info in enumerate(step.infos[:ENVS]):
            try:
                self._under_way[env].append((as_number(look_up(info, self.key)), step.rewards[env]))
            except NOT_A_NUMBER:
                self._under_way[env].clear()  # a total would be there on every step
            if step.dones[env]:
                self._episodes.append(np.array(self._under_way.pop(env)))
        if len(self._episodes) >= EPISODES or self._steps == MOST_STEPS:
            usable = [x for x in self._episodes if len(x) >= 4 and np.isfinite(x).all()]
            self.is_done, self.is_total = True, len(usable) > 1 and self._looks_like_total(usable)
            self._episodes = []
            self._under_way = {}

    def restart(self) -> None:
        self._under_way.clear()

    def _looks_like_total(self, episodes: list[Floats]) -> bool:
        values = [episode[:, 0] for episode in episodes]
        changes = [np.diff(each) for each in values]
        if np.mean([len(set(each)) > 2 for each in values]) < 0.5:
            return False
        rewards = np.concatenate([episode[1:, 1] for episode in episodes])
        reward_is_its_change = abs(_correlation(np.concatenate(changes), rewards)) > 0.95
        # A total moves one way, and each episode starts it again.
        moves = np.concatenate(changes)
        direction = 1 if (moves >= 0).all() else -1 if (moves <= 0).all() else 0
        starts, ends = np.array([[each[0], each[-1]] for each in values]).T * direction
        accumulates = np.median(ends) > starts.max() and not np.allclose(
            np.concatenate([each[1:] for each in values]), rewards
        )
        before, after = (np.concatenate([x[at] for x in values]) for at in (np.s_[:-1], np.s_[1:]))
        named_so = bool(words(self.key) & _TOTAL_WORDS) and _correlation(before, after) > 0.8
        return bool(reward_is_its_change or accumulates or named_so)

    @property
    def warning(self) -> str:
        return (
            f"true_reward {self.key!r} behaves like a running total, but it is summed over steps. "
            f"If it is one, write AtEnd({self.key!r})."
        )


def watchers_for(rewards: RewardSources) -> list[RunningTotalWatcher]:
    return [RunningTotalWatcher(key) for key in rewards.signals if isinstance(key, str)]


def _correlation(one: Floats, other: Floats) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
