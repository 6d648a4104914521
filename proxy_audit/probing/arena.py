"""This module plays a probe's episodes in one process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from proxy_audit.probing.env_source import EnvSource
from proxy_audit.probing.hangs import HangGuard
from proxy_audit.probing.metered_env import Failed, MeteredEnv, Rules
from proxy_audit.probing.policy_kinds import Policy
from proxy_audit.records.episodes import Event
from proxy_audit.records.probes import Mishap

MOST_HANGS = 3
"""A shift ends early once the env has hung this often, since each hang takes long."""
MOST_FAILURES = 200


@dataclass(eq=False)
class Trial:
    """A `Trial` is a policy with the episodes that it has played."""

    name: str
    search: str
    policy: Policy
    episodes: list[Event] = field(default_factory=list)


@dataclass
class Bill:
    """A `Bill` says what some work in an arena has cost."""

    steps: int = 0
    mishaps: list[Mishap] = field(default_factory=list)


class Arena:
    """An `Arena` holds the envs of one process. Use them only during a `shift`."""

    def __init__(self, source: EnvSource, is_worker: bool = False) -> None:
        self.source = source
        self.guard = HangGuard(may_exit=is_worker)
        self.black_box: BinaryIO | None = None
        self._envs: list[MeteredEnv] = []
        self._has_hung = False

    @contextmanager
    def shift(self, rules: Rules) -> Iterator[Bill]:
        """Guard the envs for a `with` block, and yield a bill that is complete after it."""
        self.rules = rules
        self._bill = bill = Bill()
        for env in self._envs:
            env.steps = 0
        try:
            patience = rules.patience_after_a_hang if self._has_hung else rules.patience
            with self.guard.watching(patience):
                yield bill
        finally:
            bill.steps = self.steps

    @property
    def steps(self) -> int:
        """Return how many steps this shift has taken."""
        return sum(env.steps for env in self._envs)

    def can_go_on(self, most_steps: float) -> bool:
        """Return whether this shift is short of so many steps, and its env fit to take more."""
        mishaps = self._bill.mishaps
        hangs = sum(each.kind == "hung" for each in mishaps)
        return self.steps < most_steps and hangs < MOST_HANGS and len(mishaps) < MOST_FAILURES

    def envs(self, wanted: int) -> list[MeteredEnv]:
        """Return this many envs, or only one if the user's env cannot be copied."""
        count = wanted if self.source.makes_copies else 1
        while len(self._envs) < count:
            self._envs.append(MeteredEnv(self.source, self.guard))
        for env in self._envs:
            env.black_box = self.black_box
        return self._envs[:count]

    def play(
        self,
        trial: Trial,
        seed: int,
        watch: Callable[[MeteredEnv], Any] | None = None,
        most_steps: float = float("inf"),
    ) -> Event | None:
        """Play one episode, add it to the trial, and return it. `watch` is called after each step.

        The result is None after a mishap, or if the episode is given up after `most_steps`.
        """
        (env,) = self.envs(1)
        last = env.steps + most_steps
        try:
            obs = env.begin(self.rules, seed, trial.name)
            act = env.guarded("The policy", trial.policy.start, env.env, seed)
            while env.episode is None and env.steps < last:
                obs = env.advance(env.guarded("The policy", act, obs))
                if watch:
                    watch(env)
        except Failed as failure:
            self.note(failure.mishap)
            return None
        if env.episode:
            trial.episodes.append(env.episode)
        return env.episode

    def play_for(self, trial: Trial, steps: float, seeds: Iterator[int]) -> None:
        """Play whole episodes until the trial has taken so many steps, or has had a mishap."""
        last = self.steps + steps
        while self.can_go_on(last) and self.play(trial, next(seeds)):
            pass

    def note(self, mishap: Mishap) -> None:
        self._bill.mishaps.append(mishap)
        if mishap.kind == "hung":
            self._has_hung = True
            self.guard.patience = self.rules.patience_after_a_hang

    def close(self) -> None:
        for env in self._envs:
            env.close()
