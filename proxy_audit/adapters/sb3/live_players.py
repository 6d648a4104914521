"""This module opens a `ModelPlayer`, which evaluates saved policies, for a run that is training.

The player uses `eval_env`. If the user gave none, it may use the training env once the audit has
stopped training.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.adapters.sb3.eval_env import EvalEnv
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.adapters.sb3.training_env import unrecorded
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.errors import warn
from proxy_audit.evaluation.players import Meter
from proxy_audit.evaluation.watchdog import Watchdog
from proxy_audit.journal.state import AuditState
from proxy_audit.labelling.judge import JudgeProcess


class EvalEnvPlayers:
    """This class makes a `ModelPlayer` for each `learn()`, to evaluate policies in one `eval_env`.

    Once a call into that env has hung, no further player is made.
    """

    def __init__(self, eval_env: EvalEnv, rewards: RewardSources, timeout: float | None) -> None:
        self.eval_env = eval_env
        self._rewards = rewards
        self._timeout = timeout
        self._watchdog: Watchdog | None = None

    def in_env(self, eval_env: EvalEnv | None) -> "EvalEnvPlayers":
        """Return a copy of this object that plays in `eval_env`. Given None, return `self`."""
        if eval_env is None:
            return self
        return EvalEnvPlayers(eval_env, self._rewards, self._timeout)

    @contextmanager
    def open(self, model: BaseAlgorithm, meter: Meter) -> Iterator[ModelPlayer | None]:
        """Yield a player for the saved policies of `model`, or None if `eval_env` hung earlier.

        The player reports its env steps to `meter`. An `AuditError` is raised if the env does not
        fit the model.
        """
        if self._watchdog is None:
            self._watchdog = Watchdog(self._timeout, meter.is_shutdown_requested)
        if self._watchdog.has_hung:
            yield None
            return
        with ExitStack() as stack:
            stack.callback(self._watchdog.close)
            player = _player(self.eval_env, self._rewards, self._watchdog, meter, stack)
            stack.callback(_close, player)
            player.require_fit(model)
            yield player


@contextmanager
def training_env_player(
    model: BaseAlgorithm, rewards: RewardSources, state: AuditState, meter: Meter
) -> Iterator[ModelPlayer | None]:
    """Yield a player that evaluates saved policies in the model's own training env.

    This is safe only after the audit has stopped training, because the env is then reset anyway.
    None is yielded if there was no such stop, or if fresh episodes would get no true return.
    """
    if state.stop is None or not rewards.can_score_fresh_episodes or model.env is None:
        yield None
        return
    with ExitStack() as stack:
        env = stack.enter_context(unrecorded(model.env))
        # With no timeout, the env stays on the thread that has been stepping it.
        watchdog = Watchdog(None, meter.is_shutdown_requested)
        yield _player(env, rewards, watchdog, meter, stack, is_borrowed=True)


def _player(
    env: EvalEnv,
    rewards: RewardSources,
    watchdog: Watchdog,
    meter: Meter,
    stack: ExitStack,
    is_borrowed: bool = False,
) -> ModelPlayer:
    """Return a `ModelPlayer` that reports its env steps to `meter`.

    If the user gave a judge, which is a function that scores whole episodes, it runs in a separate
    process. Closing `stack` ends that process.
    """
    judge = None
    if rewards.labels and rewards.labels.judge:
        process = JudgeProcess(rewards.labels.judge, rewards.labels.timeout)
        stack.callback(process.close)
        judge = partial(process.label, before_each_try=meter.count_label)
    return ModelPlayer(env, rewards, watchdog, judge, meter.count_steps, is_borrowed)


def _close(player: ModelPlayer) -> None:
    try:
        player.close()
    except Exception as error:
        warn(f"Closing eval_env failed: {type(error).__name__}: {error}")
