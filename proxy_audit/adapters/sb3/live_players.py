"""Giving the auditor a player: in `eval_env`, or else in the env of a training that has stopped."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.adapters.sb3.eval_env import EvalEnv
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.adapters.sb3.training_env import unrecorded
from proxy_audit.audit.session import Auditor
from proxy_audit.envs.returns import MissingSource
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.errors import AuditError, warn
from proxy_audit.evaluation.watchdog import Watchdog
from proxy_audit.labelling.judge import JudgeProcess
from proxy_audit.records.labels import Labels


class EvalEnvKeeper:
    """Opens `eval_env` for each `learn()`, or lends the training env after a stop.

    A wrong env is an error, and one that fails is not.
    """

    def __init__(
        self,
        eval_env: EvalEnv | None,
        rewards: RewardSources,
        timeout: float | None,
        auditor: Auditor,
    ) -> None:
        self._rewards = rewards
        self._timeout = timeout
        self._auditor = auditor
        self._opened = ExitStack()
        self._failure = list[Exception]()
        self._player: ModelPlayer | None = None
        self.replace(eval_env)

    def replace(self, eval_env: EvalEnv | None) -> None:
        self.eval_env = eval_env
        self._is_tried = False
        evaluator = self._auditor.evaluator
        evaluator.confirms = evaluator.pays_current_proxy = True
        self._watchdog = self._new_watchdog()
        evaluator.forget_episodes()

    def _new_watchdog(self) -> Watchdog:
        return Watchdog(self._timeout, self._auditor.is_shutdown_requested)

    @contextmanager
    def player(self, other_env: EvalEnv | None = None) -> Iterator[ModelPlayer]:
        eval_env = self.eval_env
        watchdog = self._watchdog
        if other_env is not None:
            eval_env = other_env
            watchdog = self._new_watchdog()
        assert eval_env is not None
        with closing(watchdog), self._judged_player(eval_env, watchdog) as player:
            try:
                yield player
            finally:
                try:
                    player.close()
                except Exception as error:
                    warn(f"Closing eval_env failed: {type(error).__name__}: {error}")

    @contextmanager
    def _judged_player(
        self, env: EvalEnv, watchdog: Watchdog, is_borrowed: bool = False
    ) -> Iterator[ModelPlayer]:
        """A judge gets a process of its own, so that one that hangs or crashes does no harm."""
        labels = self._rewards.true
        budget = self._auditor.evaluator.budget
        judge = None
        with ExitStack() as stack:
            if isinstance(labels, Labels) and labels.judge:
                process = stack.enter_context(closing(JudgeProcess(labels)))
                judge = partial(process.label, before_each_try=budget.count_label)
            yield ModelPlayer(env, self._rewards, watchdog, judge, budget.count_steps, is_borrowed)

    @contextmanager
    def or_training_env(self, model: BaseAlgorithm) -> Iterator[None]:
        """Once the overseer has stopped training, its env is reset anyway, so it is free to use."""
        auditor = self._auditor
        evaluator = self._auditor.evaluator
        is_free = auditor.stopped_by is not None and not auditor.was_asked_to_stop
        has_truth = not (auditor.labels and auditor.labels.by_people)
        with ExitStack() as stack:
            if self.eval_env is None and is_free and has_truth and not evaluator.budget.is_zero:
                with evaluator.playing("Borrowing the training env"):
                    assert model.env is not None
                    env = stack.enter_context(unrecorded(model.env))
                    # With no timeout it stays on the thread that has been stepping it.
                    watchdog = Watchdog(None, auditor.is_shutdown_requested)
                    evaluator.player = stack.enter_context(
                        self._judged_player(env, watchdog, is_borrowed=True)
                    )
                    evaluator.confirms = False  # that would not change what is restored
            yield

    def open(self, model: BaseAlgorithm) -> None:
        self.close()
        if self.eval_env is None or self._watchdog.has_hung:
            return
        try:
            player = self._opened.enter_context(self.player())
        except AuditError:
            raise
        except Exception as error:  # said by `try_once`, when the journal is open
            self._failure.append(error)
            return
        player.require_fit(model)
        self._player = self._auditor.evaluator.player = player

    def try_once(self, is_new_model: bool = False) -> None:
        """Plays a few steps of the latest snapshot, unless this env and model were tried before."""
        auditor = self._auditor
        player = self._player
        missing = None
        if self._failure:
            with auditor.evaluator.playing("Making eval_env"):
                raise self._failure.pop()
        if (self._is_tried and not is_new_model) or player is None or not auditor.snapshots:
            return
        with auditor.evaluator.playing("Trying eval_env"):
            try:
                player.try_a_few_steps(auditor.snapshots[-1])
            except MissingSource as error:
                missing = error
        if missing:
            raise missing
        self._is_tried = True
        if not player.takes_seeds:
            auditor.recorder.warn(
                "seeds",
                "eval_env cannot be seeded. Policies will not meet the same episodes, so comparing "
                "them takes more, and does not repeat exactly.",
            )

    def close(self) -> None:
        self._player = self._auditor.evaluator.player = None
        self._opened.close()
