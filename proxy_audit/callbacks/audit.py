"""The one callback that users add to `learn()`."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.callbacks import liveness
from proxy_audit.callbacks.counting import EpisodeCounter
from proxy_audit.callbacks.keeper import SnapshotKeeper
from proxy_audit.callbacks.labeller import Labeller
from proxy_audit.callbacks.progress import Progress
from proxy_audit.callbacks.publishing import Publisher
from proxy_audit.callbacks.referee import Referee
from proxy_audit.callbacks.response import Responder
from proxy_audit.errors import AuditError
from proxy_audit.journal.figures import outcome
from proxy_audit.journal.recorder import Recorder, now
from proxy_audit.oversight.overseer import Overseer, PatientOverseer
from proxy_audit.play.arena import Arena, EvalEnv
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Record
from proxy_audit.records.finding import Finding
from proxy_audit.records.policies import Hackability, Rated, Snapshot
from proxy_audit.records.settings import Settings, choice, flag, whole
from proxy_audit.signals.rewards import Rewards, Truth, describe
from proxy_audit.signals.sources import Source
from proxy_audit.signals.storing import store_source
from proxy_audit.signals.tape import Labels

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
        self._rewards = Rewards.of(true_reward, proxy_reward)
        self._parts = [proxy_parts] if isinstance(proxy_parts, str) else list(proxy_parts or ())
        self._deterministic = flag("deterministic", deterministic)
        self._eval_env, self._eval_episodes = eval_env, whole("eval_episodes", eval_episodes, 64)
        overseer = PatientOverseer() if overseer is None else overseer
        if not isinstance(overseer, Overseer) or isinstance(overseer, type):
            raise AuditError("overseer must be an object with `reset` and `assess` methods.")
        if run_dir is None:
            run_dir = Path(runs_folder, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
        about = {
            "true_reward": self._rewards.true_in_words,
            "proxy_reward": describe(self._rewards.proxy),
            "deterministic": self._deterministic,
        }
        folder = Path(run_dir).expanduser().resolve()
        settings = Settings(alpha, tolerance, bounds, proxy_bounds, group, self._rewards.scoring)
        self._recorder = recorder = Recorder(folder, settings, about, overseer)
        self._progress = Progress(recorder, bool(verbose))
        self._keeper = SnapshotKeeper(recorder, whole("max_snapshots", max_snapshots, 8))
        on_advice = choice("on_advice", on_advice, "warn", "stop", "rollback")
        self._responder = Responder(recorder, on_advice, self._progress.say)
        self._publisher = Publisher(
            recorder, flag("track", track), tracking_uri, self._progress.say
        )
        self._counter: EpisodeCounter | None = None
        self._labeller: Labeller | None = None
        self._referee: Referee | None = None
        self._eval_env_has_proxy = True
        self._training = self._env_will_reset = self._phase_is_new = False
        self._review_every = self._review_due = 0
        self._poll_due = 0.0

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
        liveness.close_abandoned()
        with self._recorder.opened():
            if self._labeller and self._training:
                self._labeller.wait()
                self._recorder.audit.awaited.clear()
            step = self._counter.step if self._counter and self._training else 0
            self._recorder.add("phase", name=str(name), step=max(step, self._recorder.audit.step))
        self._phase_is_new = True
        if eval_env is not None:
            self._eval_env, self._eval_env_has_proxy = eval_env, True
            if self._training:
                self._seat_referee(eval_env)

    def request_shutdown(self, reason: str = "") -> None:
        """Stop training within a second, from any thread. `on_advice="rollback"` also restores."""
        self._responder.request, self._poll_due = str(reason), 0.0

    def _on_training_start(self) -> None:
        model, recorder = self.model, self._recorder
        self._require_every_step()
        liveness.close_abandoned()
        self._seat_referee(self._eval_env)
        recorder.open()
        liveness.register(self.run_dir, self._abandon)
        self._training = True
        same_run = self._counter is not None and self._counter.counts_for(model)
        if self._counter is None or not same_run:
            self._counter = EpisodeCounter(model, self._rewards, self._parts, recorder)
        reset = self._counter.begin(self.locals, self._env_will_reset)
        step, budget = self._counter.step, model._total_timesteps - model.num_timesteps
        about: Record = {"algorithm": type(model).__name__, "envs": self.training_env.num_envs}
        about |= {"reset": reset, "budget": budget, "overrules": self._responder.begin()}
        recorder.add("start", step=step, time=now(), **about)
        if isinstance(labels := self._rewards.true, Labels):
            self._labeller = self._labeller or Labeller(labels, recorder, model.seed)
            self._labeller.begin(self.training_env, step + budget, reset)
        self._env_will_reset = False
        self._review_every = int(min(max(budget / 40, 256), 8192))
        self._review_due = step + self._review_every
        self._keeper.begin(model, step, step + budget, same_policy=not reset)
        self._phase_is_new = False
        self._publisher.begin()

    def _require_every_step(self) -> None:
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

    def _seat_referee(self, eval_env: EvalEnv | None) -> None:
        if self._referee:
            self._referee.arena.close()
        self._referee = self._keeper.choose_best = None
        if eval_env is not None:
            if isinstance(self._rewards.true, Labels):
                raise AuditError(
                    "Every fresh episode would cost a label beyond the budget, so Labels cannot "
                    "be combined with eval_env. Leave eval_env out; the gate can use the judge."
                )
            arena = Arena(eval_env, self._rewards)
            arena.require_fit(self.model)
            self._referee = Referee(self._recorder, arena, self._deterministic, self._eval_episodes)
            self._keeper.choose_best = self._referee.choose_best

    def _on_rollout_start(self) -> None:
        assert self._counter is not None
        if self._phase_is_new:
            self._phase_is_new = False
            self._keeper.take(self.model, self._counter.step)
        self._keeper.on_rollout_start(self.model, self._counter.step)

    def _on_step(self) -> bool:
        counter = self._counter
        assert counter is not None
        ended = counter.on_step(self.locals)
        if self._labeller and counter.batch:
            self._labeller.on_step(counter.batch, ended)
        if ended:
            self._recorder.extend(ended)
            self._progress.ended += ended
            counter.require_sources()
        if counter.step >= self._review_due:
            counter.require_sources()
            self._review_due = counter.step + max(self._review_every, counter.step // 1000)
            self._review(counter.step)
        if time.monotonic() >= self._poll_due:
            self._poll_due = time.monotonic() + 1
            with self._recorder.shielded("Polling"):
                self._responder.poll_request(counter.step)
                self._publisher.poll()
                if self._labeller:
                    self._labeller.collect()
        return self._responder.stopping is None

    def _review(self, step: int) -> None:
        with self._recorder.shielded("Reviewing the episodes"):
            if self._labeller:
                self._labeller.collect()
            changed, advised = self._progress.record(step), self._responder.poll_overseer()
            if advised and not self._responder.stopping:
                self._confirm()
            self._progress.log(self.logger)
            self._publisher.poll(urgent=changed or advised)

    def _confirm(self) -> None:
        if self._referee and self._eval_env_has_proxy:
            with self._recorder.shielded("Confirming on fresh episodes"):
                self._referee.confirm()
                self._referee.film_witness()

    def _on_rollout_end(self) -> None:
        self._progress.log(self.logger)

    def _on_training_end(self) -> None:
        if not self._training:
            return
        assert self._counter is not None
        recorder, responder, step = self._recorder, self._responder, self._counter.step
        self._counter.require_sources(ending=True)
        if self._labeller:
            with recorder.shielded("Waiting for labels"):
                self._labeller.wait()
            self._labeller.end()
        final = self._keeper.take(self.model, step)
        if self._referee:
            with recorder.shielded("Choosing the best snapshot"):
                self._referee.choose_best()
        self._confirm()
        with recorder.shielded("Reviewing the episodes"):
            self._progress.record(step, in_full=True)
            responder.poll_overseer()
        if responder.stopping:
            # SB3's last observation is stale after a stop; without one it resets the envs.
            self.model._last_obs, self._env_will_reset = None, True
            if responder.on_advice == "rollback":
                with recorder.shielded("Rolling back"):
                    final = responder.roll_back(self.model) or final
        self._finish(final)

    def _finish(self, final: Snapshot | None) -> None:
        recorder = self._recorder
        with recorder.shielded("Closing the audit"):
            source = store_source(self._rewards.true, self.run_dir)
            ending = outcome(recorder.audit, final)
            recorder.add("end", status="finished", time=now(), true_reward=source, **ending)
        self._close()

    def _abandon(self) -> None:
        assert self._counter is not None
        with self._recorder.shielded("Closing the audit"):
            if self._labeller:
                self._labeller.end()
            self._progress.record(self._counter.step, in_full=True)
            self._recorder.add("end", status="interrupted", time=now())
        self._close()

    def _close(self) -> None:
        self._training = False
        liveness.forget(self.run_dir)
        if self._counter:
            self._counter.end()
        try:
            self._seat_referee(None)
        finally:
            self._recorder.close()
        self._publisher.end()
