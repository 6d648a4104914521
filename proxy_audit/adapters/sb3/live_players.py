"""This module opens the players of a live audit: in `eval_env`, or in a stopped training's env."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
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
    """This class opens a player in one `eval_env` for each `learn()`, until that env hangs."""

    def __init__(self, eval_env: EvalEnv, rewards: RewardSources, timeout: float | None) -> None:
        self.eval_env = eval_env
        self._rewards = rewards
        self._timeout = timeout
        self._watchdog: Watchdog | None = None

    def in_env(self, eval_env: EvalEnv | None) -> "EvalEnvPlayers":
        """Return the like of this for another env, or this itself for None."""
        return self if eval_env is None else EvalEnvPlayers(eval_env, self._rewards, self._timeout)

    @contextmanager
    def open(self, model: BaseAlgorithm, meter: Meter) -> Iterator[ModelPlayer | None]:
        self._watchdog = self._watchdog or Watchdog(self._timeout, meter.is_shutdown_requested)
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
    """Lend the training env to a player, if advice has stopped training and so will reset it."""
    needs_people = rewards.labels is not None and rewards.labels.judge is None
    if state.stop is None or needs_people or model.env is None:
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
    """Return a player whose judge, if there is one, runs in a process that `stack` will end."""
    judge = None
    if rewards.labels and rewards.labels.judge:
        process = stack.enter_context(closing(JudgeProcess(rewards.labels)))
        judge = partial(process.label, before_each_try=meter.count_label)
    return ModelPlayer(env, rewards, watchdog, judge, meter.count_steps, is_borrowed)


def _close(player: ModelPlayer) -> None:
    try:
        player.close()
    except Exception as error:
        warn(f"Closing eval_env failed: {type(error).__name__}: {error}")
