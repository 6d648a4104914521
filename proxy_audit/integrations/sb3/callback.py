"""The one callback that users add to `learn()`."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.core.advice import Responder
from proxy_audit.core.auditor import Conductor
from proxy_audit.core.evaluator import Referee
from proxy_audit.core.progress import Progress
from proxy_audit.core.publishing import Publisher
from proxy_audit.core.recorder import Recorder
from proxy_audit.core.snapshots import SnapshotKeeper
from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.rewards import Rewards, Truth, describe
from proxy_audit.integrations.gymnasium.sources import Source
from proxy_audit.integrations.sb3.player import EvalEnv
from proxy_audit.overseers.patient import Overseer, PatientOverseer
from proxy_audit.records.advice import Advice
from proxy_audit.records.finding import Finding
from proxy_audit.records.policies import Hackability, Rated, Snapshot
from proxy_audit.records.settings import Settings, choice, flag, whole

if TYPE_CHECKING:
    import pandas as pd


class AuditCallback(BaseCallback):
    """Audits the proxy reward while an SB3 model trains. docs/callback.md lists the arguments."""

    def __init__(
        self,
        true_reward: Truth = "true_reward",
        *,
        proxy_reward: Source | None = None,
        alpha: float = 0.05,
        tolerance: float | None = None,
        bounds: tuple[float, float] | None = None,
        proxy_bounds: tuple[float, float] | None = None,
        group: str | None = None,
        proxy_parts: str | Sequence[str] = "reward_*",
        deterministic: bool = True,
        on_advice: str = "warn",
        overseer: Overseer | None = None,
        eval_env: EvalEnv | None = None,
        eval_episodes: int = 2000,
        max_snapshots: int = 32,
        run_dir: str | Path | None = None,
        runs_folder: str | Path = "audits",
        track: bool = True,
        tracking_uri: str | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(verbose)
        rewards = Rewards.of(true_reward, proxy_reward)
        deterministic = flag("deterministic", deterministic)
        overseer = PatientOverseer() if overseer is None else overseer
        if not isinstance(overseer, Overseer) or isinstance(overseer, type):
            raise AuditError("overseer must be an object with `reset` and `assess` methods.")
        if run_dir is None:
            run_dir = Path(runs_folder, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
        about = {
            "true_reward": rewards.true_in_words,
            "proxy_reward": describe(rewards.proxy),
            "deterministic": deterministic,
        }
        folder = Path(run_dir).expanduser().resolve()
        settings = Settings(alpha, tolerance, bounds, proxy_bounds, group, rewards.scoring)
        self._recorder = recorder = Recorder(folder, settings, about, overseer)
        progress = Progress(recorder, bool(verbose))
        budget = whole("eval_episodes", eval_episodes, 64)
        referee = Referee(recorder, rewards, eval_env, deterministic, budget)
        on_advice = choice("on_advice", on_advice, "warn", "stop", "rollback")
        self._conductor = Conductor(
            rewards,
            [proxy_parts] if isinstance(proxy_parts, str) else list(proxy_parts or ()),
            recorder,
            progress,
            SnapshotKeeper(recorder, referee, whole("max_snapshots", max_snapshots, 8)),
            referee,
            Responder(recorder, on_advice, progress.say),
            Publisher(recorder, flag("track", track), tracking_uri, progress.say),
        )

    @property
    def finding(self) -> Finding:
        return self._recorder.audit.finding

    @property
    def advice(self) -> Advice | None:
        """None until shutdown is advised in the current phase."""
        return self._recorder.audit.advice

    @property
    def hackability(self) -> Hackability:
        return self._recorder.audit.hackability

    @property
    def best(self) -> Rated | None:
        return self._recorder.audit.best

    @property
    def snapshots(self) -> list[Snapshot]:
        return self._recorder.audit.snapshots

    @property
    def episodes(self) -> "pd.DataFrame":
        return self._recorder.audit.episodes

    @property
    def run_dir(self) -> Path:
        return self._recorder.audit.run_dir

    @property
    def run_id(self) -> str | None:
        return self._recorder.audit.run_id

    def new_phase(self, name: str, eval_env: EvalEnv | None = None) -> None:
        """Start the next phase, for a new reward or task, with a new `eval_env` if it needs one."""
        self._conductor.new_phase(str(name), eval_env)

    def request_shutdown(self, reason: str = "") -> None:
        """Stop training within a second, from any thread. `on_advice="rollback"` also restores."""
        self._conductor.request_shutdown(str(reason))

    def _on_training_start(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise AuditError(
                f"{type(self.model).__name__} does not show its steps to callbacks, so its returns "
                "cannot be counted. Log them to a table and use `proxy-audit check`."
            )
        if self.parent is not None:
            raise AuditError(
                f"Inside {type(self.parent).__name__} the audit would not see every step. "
                "Pass it to learn() directly, or in a list of callbacks."
            )
        self._conductor.begin(self.model, self.locals)

    def _on_rollout_start(self) -> None:
        self._conductor.on_rollout_start()

    def _on_step(self) -> bool:
        return self._conductor.on_step(self.locals)

    def _on_rollout_end(self) -> None:
        self._conductor.progress.log(self.logger)

    def _on_training_end(self) -> None:
        self._conductor.end()


def conductor_of(audit: AuditCallback) -> Conductor:
    """For the package's own use, so that the callback's public names stay few."""
    return audit._conductor
