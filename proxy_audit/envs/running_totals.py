"""This module notices a true reward that is already a running total, and must not be summed."""

from collections import defaultdict

import numpy as np

from proxy_audit.envs.info_keys import ABSENT, NOT_A_NUMBER, as_number, look_up
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import TOTAL_SUFFIX, VectorStep
from proxy_audit.records.arrays import Floats
from proxy_audit.records.names import words

ENVS = 8
"""Only this many envs of a vector env are watched for a reward that is a running total."""
EPISODES = 8
"""This many episodes are watched before a reward is judged to be a running total or not."""
MOST_STEPS = 20_000
"""The watch for a running total ends after this many steps, however few episodes have ended."""
_SHORTEST_EPISODE = 4
_CLOSE_CORRELATION = 0.95
_SLOW_CORRELATION = 0.8
_TOTAL_WORDS = {"total", "cum", "cumulative", "running", "balance", "equity", "worth", "portfolio"}


class RunningTotalWatcher:
    """This class watches one `info` key for a few episodes, and guesses if it is a running total.

    Call `add_step` until `is_done`. The guess is then in `is_total`.
    """

    def __init__(self, key: str) -> None:
        self.key = key
        self.is_done = False
        self.is_total = False
        self._steps = 0
        self._under_way: dict[int, list[tuple[float, float]]] = defaultdict(list)
        self._episodes: list[Floats] = []  # A row holds one step's value and the env's reward.

    def add_step(self, step: VectorStep) -> None:
        self._steps += 1
        if look_up(step.infos[0], self.key + TOTAL_SUFFIX) is not ABSENT:
            self.is_done = True  # RecordTrueReward wrote the key, so it is a reward for one step.
            return
        for env, info in enumerate(step.infos[:ENVS]):
            try:
                value = as_number(look_up(info, self.key))
                self._under_way[env].append((value, step.rewards[env]))
            except NOT_A_NUMBER:
                self._under_way[env].clear()  # A total would be there on every step.
            if step.dones[env]:
                self._episodes.append(np.array(self._under_way.pop(env)))
        if len(self._episodes) >= EPISODES or self._steps == MOST_STEPS:
            self._decide()

    def restart(self) -> None:
        """Forget the episodes that are under way, because the envs have been reset."""
        self._under_way.clear()

    def _decide(self) -> None:
        usable = [
            episode
            for episode in self._episodes
            if len(episode) >= _SHORTEST_EPISODE and np.isfinite(episode).all()
        ]
        self.is_total = len(usable) > 1 and self._looks_like_total(usable)
        self.is_done = True
        self._episodes = []
        self._under_way = {}

    def _looks_like_total(self, episodes: list[Floats]) -> bool:
        """Return whether the key's values in these episodes behave like a running total.

        The values must vary within episodes, and show one of three signs. Their changes from step
        to step correlate with the env's reward. Or they only rise, or only fall, in all episodes.
        Or they change slowly, and the key has a name such as "balance".
        """
        values = [episode[:, 0] for episode in episodes]
        share_that_varies = np.mean([len(set(each)) > 2 for each in values])
        if share_that_varies < 0.5:
            return False
        before = np.concatenate([each[:-1] for each in values])
        after = np.concatenate([each[1:] for each in values])
        rewards = np.concatenate([episode[1:, 1] for episode in episodes])
        changes_by_reward = abs(_correlation(after - before, rewards)) > _CLOSE_CORRELATION
        accumulates = _accumulates(values) and not np.allclose(after, rewards)
        moves_slowly = _correlation(before, after) > _SLOW_CORRELATION
        is_named_so = bool(words(self.key) & _TOTAL_WORDS)
        return changes_by_reward or accumulates or (moves_slowly and is_named_so)

    @property
    def warning(self) -> str:
        return (
            f"true_reward {self.key!r} behaves like a running total, but it is summed over steps. "
            f"If it is one, write AtEnd({self.key!r})."
        )


def watchers_for(rewards: RewardSources) -> list[RunningTotalWatcher]:
    """Return a watcher for each `info` key that is summed to give the true return."""
    return [RunningTotalWatcher(key) for key in rewards.signals if isinstance(key, str)]


def _accumulates(episodes: list[Floats]) -> bool:
    """Return whether a value only rises, or only falls, and is reset between episodes."""
    changes = np.concatenate([np.diff(each) for each in episodes])
    starts = np.array([each[0] for each in episodes])
    ends = np.array([each[-1] for each in episodes])
    if (changes >= 0).all():
        return bool(np.median(ends) > starts.max())
    if (changes <= 0).all():
        return bool(np.median(ends) < starts.min())
    return False


def _correlation(one: Floats, other: Floats) -> float:
    """Return Pearson's correlation, or 0 if either array is constant."""
    return float(np.corrcoef(one, other)[0, 1]) if np.ptp(one) and np.ptp(other) else 0.0
