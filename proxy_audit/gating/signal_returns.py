"""This module reads the signals that the gate measures, besides the true reward, from env steps.

A missing value is never taken for 0, because a broken sensor would then pass for a safe policy.
"""

from collections.abc import Callable, Collection
from typing import Any

from proxy_audit.envs.first_episodes import FirstEpisodes
from proxy_audit.envs.info_keys import ABSENT, flattened, look_up
from proxy_audit.envs.sources import Source, Step, VectorStep
from proxy_audit.envs.sums import sum_of
from proxy_audit.errors import AuditError
from proxy_audit.gating.gate_signals import Signal

MEASURED = "measured"
"""This entry of an episode maps each `Signal` to its return, or to a clause on why it has none."""
_MOST_KEYS_NAMED = 20


class SignalReturns:
    """This class adds up one signal over the first episode of each env of a vector env.

    A signal that is summed must have a value on every step of an episode, or on its last alone.
    """

    def __init__(self, source: Source, envs: int) -> None:
        self._source = source
        self._steps = 0
        self._steps_with_values = [0] * envs
        self._latest_value_at = [0] * envs
        self._problems: dict[int, str] = {}
        read = self._watched(source) if callable(source) else source
        self._sum = sum_of(read, envs, self._note_problem)

    def add_step(self, step: VectorStep) -> None:
        self._steps += 1
        if isinstance(self._source, str):
            for env, info in enumerate(step.infos):
                self._note_value(env, look_up(info, self._source))
        try:
            self._sum.add_step(step)
        except AuditError as error:
            for env in range(len(step.infos)):
                self._note_problem(env, str(error).rstrip("."))

    def finish_episode(self, env: int, info: dict[str, Any]) -> float | str:
        """Return the total of the episode that has just ended, or a clause on why it has none."""
        try:
            total = self._sum.finish_episode(env, info)
        except AuditError as error:
            return f"it {str(error).rstrip('.')}"
        if env in self._problems:
            return f"it {self._problems[env]}"
        if total is None:
            keys = ", ".join(sorted(repr(key) for key, _ in flattened(info))[:_MOST_KEYS_NAMED])
            return f"it {self._sum.error or 'has no value'}. The last step's info keys are: {keys}"
        given = self._steps_with_values[env]
        is_given_at_the_end = given == 1 and self._latest_value_at[env] == self._steps
        if 0 < given < self._steps and not is_given_at_the_end:
            return (
                f"it has a value on only {given} of {self._steps} steps. If a missing value means "
                "0, have the env say 0"
            )
        return total

    def _watched(self, function: Callable[[Step], Any]) -> Callable[[Step], Any]:
        """Return a function that gives what `function` gives, and notes each value."""

        def read(step: Step) -> Any:
            value = function(step)
            self._note_value(step.env, value)
            return value

        return read

    def _note_value(self, env: int, value: Any) -> None:
        if value is not ABSENT and value is not None:
            self._steps_with_values[env] += 1
            self._latest_value_at[env] = self._steps

    def _note_problem(self, env: int, problem: str) -> None:
        self._problems.setdefault(env, problem)


class EpisodesWithSignals(FirstEpisodes):
    """This class also measures `signals`, and puts their returns under `MEASURED` in each episode.

    The other arguments are those of `FirstEpisodes`.
    """

    def __init__(self, signals: Collection[Signal], envs: int, **arguments: Any) -> None:
        super().__init__(envs=envs, **arguments)
        self._signals = {x: SignalReturns(x.source, envs) for x in signals if x.source is not None}

    def add_step(self, step: VectorStep, playing: Collection[int]) -> None:
        for returns in self._signals.values():
            returns.add_step(step)
        super().add_step(step, playing)
        for env in self.ended.keys() & playing:
            self.ended[env][MEASURED] = {
                signal: returns.finish_episode(env, step.infos[env])
                for signal, returns in self._signals.items()
            }
