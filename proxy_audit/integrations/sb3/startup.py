"""Trying at the start of training what will be needed at its end."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.auditor import Auditor
from proxy_audit.errors import AuditError, warn
from proxy_audit.evaluation.watchdog import Watchdog
from proxy_audit.integrations.gymnasium.returns import MissingSource
from proxy_audit.integrations.gymnasium.rewards import RewardSources
from proxy_audit.integrations.sb3.eval_env import EvalEnv
from proxy_audit.integrations.sb3.player import ModelPlayer
from proxy_audit.integrations.sb3.rollback import saved_state
from proxy_audit.integrations.sb3.snapshots import ModelSaver, load_model
from proxy_audit.records.labels import Labels


def check_snapshot(auditor: Auditor, model: BaseAlgorithm, saver: ModelSaver) -> None:
    """Loads the snapshot that was just taken. If none could be, that has had its warning."""
    recorder, snapshots = auditor.recorder, auditor.snapshots
    if not snapshots or snapshots[-1].step != recorder.state.step:
        return
    if auditor.on_advice == "rollback":
        try:
            saved_state(model, snapshots[-1])
        except Exception as error:
            raise AuditError(
                f"This model could not be rolled back: {error} "
                'Use on_advice="stop", or make its save() and set_parameters() whole.'
            ) from error
        if auditor.best:
            with recorder.warn_on_failure("Checking the folder's earlier snapshots"):
                saved_state(model, auditor.best.snapshot)
    if auditor.evaluator.player is None:  # otherwise trying eval_env loads it
        with recorder.warn_on_failure("Loading a snapshot, as the gate will have to,"):
            load_model(snapshots[-1])
    for name, cause in saver.unpackaged.items():
        recorder.warn(
            "packaging",
            f"The model's {name} cannot be stored with its code ({cause}). The gate will "
            "need the modules that define it, so it must not be defined in the main script.",
        )


class EvalEnvKeeper:
    """Opens `eval_env` for each `learn()`. A wrong env is an error, and one that fails is not."""

    def __init__(
        self,
        eval_env: EvalEnv | None,
        rewards: RewardSources,
        timeout: float | None,
        auditor: Auditor,
    ) -> None:
        self._rewards, self._timeout, self._auditor = rewards, timeout, auditor
        self._opened, self._failure = ExitStack(), list[Exception]()
        self._player: ModelPlayer | None = None
        self.replace(eval_env)

    def replace(self, eval_env: EvalEnv | None) -> None:
        self.eval_env, self._is_tried, self._auditor.evaluator.confirms = eval_env, False, True
        self._watchdog = self._new_watchdog()

    def _new_watchdog(self) -> Watchdog:
        return Watchdog(self._timeout, self._auditor.is_shutdown_requested)

    @contextmanager
    def player(self, other_env: EvalEnv | None = None) -> Iterator[ModelPlayer]:
        eval_env, watchdog = self.eval_env, self._watchdog
        if other_env is not None:
            eval_env, watchdog = other_env, self._new_watchdog()
        assert eval_env is not None
        with closing(watchdog):
            player = ModelPlayer(eval_env, self._rewards, watchdog)
            try:
                yield player
            finally:
                try:
                    player.close()
                except Exception as error:
                    warn(f"Closing eval_env failed: {type(error).__name__}: {error}")

    def open(self, model: BaseAlgorithm) -> None:
        self.close()
        if self.eval_env is None or self._watchdog.has_hung:
            return
        if isinstance(self._rewards.true, Labels):
            raise AuditError(
                "Every fresh episode would cost a label beyond the budget, so Labels cannot "
                "be combined with eval_env. Leave eval_env out; the gate can use the judge."
            )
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
        auditor, player, missing = self._auditor, self._player, None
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
