"""The order in which an audit's parts act, through each call of `learn()` and between them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.advice import Responder
from proxy_audit.core.evaluator import Referee
from proxy_audit.core.labels.collector import Labeller
from proxy_audit.core.progress import Progress
from proxy_audit.core.publishing import Publisher
from proxy_audit.core.recorder import Recorder, now
from proxy_audit.core.snapshots import SnapshotKeeper
from proxy_audit.core.summaries import outcome
from proxy_audit.integrations.gymnasium.recording import Labels
from proxy_audit.integrations.gymnasium.rewards import Rewards
from proxy_audit.integrations.gymnasium.storing import store_source
from proxy_audit.integrations.sb3 import interruptions as liveness
from proxy_audit.integrations.sb3.episodes import EpisodeCounter
from proxy_audit.integrations.sb3.player import EvalEnv
from proxy_audit.records.episodes import Record
from proxy_audit.records.policies import Snapshot

POLL_SECONDS = 1.0


@dataclass
class Conductor:
    rewards: Rewards
    proxy_parts: Sequence[str]
    recorder: Recorder
    progress: Progress
    keeper: SnapshotKeeper
    referee: Referee
    responder: Responder
    publisher: Publisher

    def __post_init__(self) -> None:
        self._counter: EpisodeCounter | None = None
        self._labeller: Labeller | None = None
        self._training = self._env_will_reset = self._phase_is_new = False
        self._review_every = self._review_due = 0
        self._poll_due = 0.0

    @property
    def _step(self) -> int:
        return self._counter.step if self._counter else 0

    def new_phase(self, name: str, eval_env: EvalEnv | None) -> None:
        liveness.close_abandoned()
        with self.recorder.opened():
            if self._labeller and self._training:
                self._labeller.wait()
                self.recorder.audit.awaited.clear()
            step = max(self._step if self._training else 0, self.recorder.audit.step)
            self.recorder.add("phase", name=name, step=step)
        self._phase_is_new = True
        if eval_env is not None:
            self.referee.eval_env, self.referee.sees_proxy = eval_env, True
            if self._training:
                self.referee.open(self._model)

    def request_shutdown(self, reason: str) -> None:
        self.responder.request, self._poll_due = reason, 0.0

    def begin(self, model: BaseAlgorithm, learn_locals: dict[str, Any]) -> None:
        assert model.env is not None
        recorder = self.recorder
        liveness.close_abandoned()
        self.referee.open(model)
        recorder.open()
        liveness.register(recorder.audit.run_dir, self._abandon)
        self._model, self._training = model, True
        if self._counter is None or not self._counter.counts_for(model):
            self._counter = EpisodeCounter(model, self.rewards, self.proxy_parts, recorder)
        reset = self._counter.begin(learn_locals, self._env_will_reset)
        step, budget = self._step, model._total_timesteps - model.num_timesteps
        about: Record = {"algorithm": type(model).__name__, "envs": model.env.num_envs}
        about |= {"reset": reset, "budget": budget, "overrules": self.responder.begin()}
        recorder.add("start", step=step, time=now(), **about)
        if isinstance(labels := self.rewards.true, Labels):
            self._labeller = self._labeller or Labeller(labels, recorder, model.seed)
            self._labeller.begin(model.env, step + budget, reset)
        self._env_will_reset = self._phase_is_new = False
        self._review_every = int(min(max(budget / 40, 256), 8192))
        self._review_due = step + self._review_every
        self.keeper.begin(model, step, step + budget, same_policy=not reset)
        self.publisher.begin()

    def on_rollout_start(self) -> None:
        if self._phase_is_new:
            self._phase_is_new = False
            self.keeper.take(self._model, self._step)
        self.keeper.on_rollout_start(self._model, self._step)

    def on_step(self, names: dict[str, Any]) -> bool:
        """Returns whether training may go on."""
        counter = self._counter
        assert counter is not None
        ended = counter.on_step(names)
        if self._labeller and counter.batch:
            self._labeller.on_step(counter.batch, ended)
        if ended:
            self.recorder.extend(ended)
            self.progress.ended += ended
            counter.require_sources()
        if counter.step >= self._review_due:
            counter.require_sources()
            self._review_due = counter.step + max(self._review_every, counter.step // 1000)
            self._review()
        if time.monotonic() >= self._poll_due:
            self._poll_due = time.monotonic() + POLL_SECONDS
            self._poll()
        return self.responder.stopping is None

    def _poll(self) -> None:
        with self.recorder.shielded("Polling"):
            self.responder.poll_request(self._step)
            self.publisher.poll()
            if self._labeller:
                self._labeller.collect()

    def _review(self) -> None:
        with self.recorder.shielded("Reviewing the episodes"):
            if self._labeller:
                self._labeller.collect()
            changed, advised = self.progress.record(self._step), self.responder.poll_overseer()
            if advised and not self.responder.stopping:
                self.referee.confirm()
            self.progress.log(self._model.logger)
            self.publisher.poll(urgent=changed or advised)

    def end(self) -> None:
        if not self._training:
            return
        assert self._counter is not None
        model, recorder, responder = self._model, self.recorder, self.responder
        self._counter.require_sources(ending=True)
        if self._labeller:
            with recorder.shielded("Waiting for labels"):
                self._labeller.wait()
            self._labeller.end()
        final = self.keeper.take(model, self._step)
        self.referee.choose_best()
        self.referee.confirm()
        with recorder.shielded("Reviewing the episodes"):
            self.progress.record(self._step, in_full=True)
            responder.poll_overseer()
        if responder.stopping:
            # SB3's last observation is stale after a stop; without one it resets the envs.
            model._last_obs, self._env_will_reset = None, True
            if responder.on_advice == "rollback":
                with recorder.shielded("Rolling back"):
                    final = responder.roll_back(model) or final
        self.finish(final)

    def finish(self, final: Snapshot | None) -> None:
        """Close the audit with `final` as the policy that it leaves."""
        recorder = self.recorder
        with recorder.shielded("Closing the audit"):
            source = store_source(self.rewards.true, recorder.audit.run_dir)
            ending = outcome(recorder.audit, final)
            recorder.add("end", status="finished", time=now(), true_reward=source, **ending)
        self._close()

    def _abandon(self) -> None:
        with self.recorder.shielded("Closing the audit"):
            if self._labeller:
                self._labeller.end()
            self.progress.record(self._step, in_full=True)
            self.recorder.add("end", status="interrupted", time=now())
        self._close()

    def _close(self) -> None:
        self._training = False
        liveness.forget(self.recorder.audit.run_dir)
        if self._counter:
            self._counter.end()
        try:
            self.referee.close()
        finally:
            self.recorder.close()
        self.publisher.end()
