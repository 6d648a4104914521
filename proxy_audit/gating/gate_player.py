"""This module plays the gate's episodes, with a time limit on every call into the user's code."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import gymnasium as gym
from joblib.externals.loky.backend.utils import kill_process_tree
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv

from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name
from proxy_audit.adapters.sb3.recorded_play import RecordingModelPlayer
from proxy_audit.envs.first_episodes import FirstEpisodes
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.evaluation.watchdog import THE_ENV, EnvHung, Watchdog
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.signal_returns import EpisodesWithSignals
from proxy_audit.records.labels import RecordedEpisode

T = TypeVar("T")
CLOSE_SECONDS = 2.0
"""After a hang, each env that the gate made gets this many seconds to close."""


class GatePlayer(RecordingModelPlayer):
    """This player also measures `signals`, and puts the policy and the judge under the watchdog.

    Each env that the player makes is added to the list `made`.
    """

    def __init__(
        self,
        eval_env: EvalEnv,
        rewards: RewardSources,
        signals: Collection[Signal],
        watchdog: Watchdog,
        made: list[Any],
    ) -> None:
        self._signals = signals
        self._made = made
        judge = None
        if rewards.labels and rewards.labels.judge:
            judge = partial(self._ask, rewards.labels.judge)
        super().__init__(eval_env, rewards, watchdog, judge)
        if any(callable(signal.source) for signal in signals):
            self._needs_observations = True

    def env_name(self) -> str | None:
        return self._watchdog.call(partial(env_name, self.env))

    def _make_env(self, make: Callable[[], Any]) -> Any:
        self._made.append(super()._make_env(make))
        return self._made[-1]

    def _run(self, function: Callable[[], T], subject: str) -> T:
        return self._watchdog.call(function, subject)

    def _ask(self, judge: Callable[[RecordedEpisode], float], episode: RecordedEpisode) -> float:
        return self._run(partial(judge, episode), "The judge")

    def _first_episodes(self, envs: int, first_seed: int, is_trial: bool) -> FirstEpisodes:
        return EpisodesWithSignals(
            self._signals,
            envs,
            rewards=self._rewards,
            first_seed=first_seed,
            judge=self._judge,
            is_trial=is_trial,
        )


@contextmanager
def gate_player(
    eval_env: EvalEnv, rewards: RewardSources, signals: Collection[Signal], timeout: float | None
) -> Iterator[GatePlayer]:
    """Yield a player of episodes in `eval_env`, and close the envs that it has made afterwards.

    Raises:
        CannotPass: If one call into the env, a policy, a reward function or the judge takes more
            than `timeout` seconds.
    """
    made: list[Any] = []
    with closing(Watchdog(timeout)) as watchdog:
        try:
            player = GatePlayer(eval_env, rewards, signals, watchdog, made)
            try:
                yield player
            except KeyboardInterrupt:
                if timeout:  # The call under way may never end, and closing would wait behind it.
                    watchdog.give_up()
                raise
            finally:
                with suppress(EnvHung):  # An env that hangs as it closes has given its evidence.
                    player.close()
        except EnvHung as hang:
            raise CannotPass(str(hang)) from None
        finally:
            if watchdog.has_hung:
                _release(made, has_env_hung=watchdog.subject == THE_ENV)


def _release(made: list[Any], has_env_hung: bool) -> None:
    """End the simulators and worker processes of the envs that were made before a hang.

    A function may hand out one env that the user goes on using, so a lone env is left alone. The
    exception is a `SubprocVecEnv` that has hung, which is of no more use to anybody.
    """
    for env in made:
        if has_env_hung and isinstance(env, VecEnv) and isinstance(env.unwrapped, SubprocVecEnv):
            for process in env.unwrapped.processes:
                kill_process_tree(process)
    distinct = {id(env.unwrapped): env for env in made if isinstance(env, gym.Env)}
    if len(distinct) > 1:
        for env in distinct.values():
            with suppress(Exception), closing(Watchdog(CLOSE_SECONDS)) as watchdog:
                watchdog.call(env.close)
