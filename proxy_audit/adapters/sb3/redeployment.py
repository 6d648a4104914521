"""Nelson's loop around an SB3 model: train, shut down on advice, revise, assess, redeploy."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from proxy_audit.adapters.sb3.callback import AuditCallback
from proxy_audit.adapters.sb3.eval_env import EvalEnv, wrapped
from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.audit.session import Auditor
from proxy_audit.errors import AuditError
from proxy_audit.records.advice import Advice
from proxy_audit.records.policies import Cycle
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.records.verdict import Verdict
from proxy_audit.repairing.proposal import Outcome
from proxy_audit.repairing.repair import Repair, repair

Env = gym.Env[Any, Any] | VecEnv
Revision = Callable[[BaseAlgorithm, Advice], Env | tuple[Env, EvalEnv] | Repair | None]


@dataclass(frozen=True)
class Redeployment:
    """What `learn_with_redeployment` returns: its `cycles`, its `repairs`, and why it `ended`."""

    cycles: tuple[Cycle, ...]
    ended: str
    """Why: budget spent, not repaired, not redeployed, cycles spent, shutdown requested, or
    stopped."""
    repairs: tuple[Repair, ...] = ()


def learn_with_redeployment(
    model: BaseAlgorithm,
    total_timesteps: int,
    *,
    audit: AuditCallback,
    revise: Revision,
    minimum: float,
    max_cycles: int = 3,
    callbacks: Sequence[BaseCallback] = (),
    restart: bool | None = None,
) -> Redeployment:
    """Train, and each time that shutdown is advised, roll back, revise the reward and train on.

    Args:
        model: The SB3 model.
        total_timesteps: The steps of all phases together.
        audit: An `AuditCallback` with an `eval_env`.
        revise: `repair`, to repair the reward from all phases so far, or a function of the model
            and the advice. It may change the model or its env in place. Or it may return a new
            training env, that and a new `eval_env`, or the result of `repair`.
        minimum: The true return that the revised policy must be shown to reach on fresh episodes.
            If it does not, training ends at the best snapshot.
        max_cycles: The most revisions.
        callbacks: Your own SB3 callbacks.
        restart: Whether training goes on from the audit's first policy, not the rolled-back one. By
            default it does so only after the repair of a stall whose verdict is not aligned.
    """
    minimum = validated("minimum", minimum, float)
    max_cycles = validated("max_cycles", max_cycles, WholeNumber, ge=0)
    restart = validated("restart", restart, bool | None)
    left = validated("total_timesteps", total_timesteps, WholeNumber, ge=1)
    if audit._evaluation.eval_env is None:
        raise AuditError("Redeployment assesses on fresh episodes: give the audit an eval_env.")
    auditor = audit._auditor
    cycles: list[Cycle] = []
    repairs: list[Repair] = []

    def ended(why: str) -> Redeployment:
        return Redeployment(tuple(cycles), why, tuple(repairs))

    with _rolling_back(auditor), auditor.news.outcome_held():
        while True:
            before = model.num_timesteps
            with _refilling(model, needed=bool(cycles)) as refill:
                model.learn(left, [audit, *refill, *callbacks], reset_num_timesteps=False)
            left -= model.num_timesteps - before
            advice = auditor.stopped_by
            if advice is None or left <= 0 or auditor.restored is None:
                return ended("stopped" if left > 0 else "budget spent")
            if advice.going_on is None:
                return ended("shutdown requested")
            if len(cycles) == max_cycles:
                return ended("cycles spent")
            cycle = _Cycle(model, audit, minimum)
            revised = repair(audit) if revise is repair else revise(model, advice)
            if isinstance(revised, Repair):
                repairs.append(revised)
                auditor.say(revised.summary)
                if revised.outcome in (Outcome.NO_CHANGE, Outcome.CANNOT_HELP):
                    return ended("not repaired")
                cycles.append(cycle.redeploy_repaired(revised, callbacks, restart))
            else:
                env, eval_env = revised if isinstance(revised, tuple) else (revised, None)
                cycles.append(cycle.redeploy(env, eval_env, bool(restart)))
            if not cycles[-1].redeployed:
                return ended("not redeployed")


@contextmanager
def _rolling_back(auditor: Auditor) -> Iterator[None]:
    chosen = auditor.on_advice
    auditor.on_advice = "rollback"
    try:
        yield
    finally:
        auditor.on_advice = chosen


class _Cycle:
    """Made after the rollback and before the revision, which may change the model and the audit."""

    def __init__(self, model: BaseAlgorithm, audit: AuditCallback, minimum: float) -> None:
        advice = audit.advice
        best = audit.best
        env = model.get_env()
        assert advice and best and env is not None
        self._model = model
        self._audit = audit
        self._minimum = minimum
        self._reason = advice.reason
        self._best = best.snapshot
        self._old_env = env
        self._finding = audit.finding

    def redeploy(self, env: Env | None, eval_env: EvalEnv | None, restart: bool) -> Cycle:
        model = self._model
        audit = self._audit
        auditor = audit._auditor
        saver = ModelSaver(model)
        if env is not None:
            _move_to(model, env)
        with audit._evaluation.player(eval_env) as player, auditor.recorder.opened():
            player.require_fit(model)
            assess = auditor.evaluator.assess_revision
            cycle = assess(saver, player, self._minimum, self._reason, self._best.name)
            auditor.say(cycle)
            if cycle.redeployed:
                if restart:
                    saver.restore(audit.snapshots[0])
                _forget_old_reward(model)
                audit.new_phase(f"redeployment {cycle.number}", eval_env)
            else:
                model.set_env(self._old_env)
                saver.restore(self._best)
                auditor.publisher.start()
                auditor.write_end(self._best)
        return cycle

    def redeploy_repaired(
        self, fix: Repair, callbacks: Sequence[BaseCallback], restart: bool | None
    ) -> Cycle:
        eval_env = self._audit._evaluation.eval_env
        assert eval_env is not None
        if restart is None:
            # Such a policy has learned nothing but the exploit, and no longer explores.
            restart = bool(self._finding.stall) and self._finding.verdict != Verdict.ALIGNED
        cycle = self.redeploy(fix.wrap(self._old_env), wrapped(eval_env, fix.wrap), restart)
        if cycle.redeployed:
            for callback in callbacks:
                # It would go on choosing by the old reward, and needs the wrappers of training.
                if isinstance(callback, EvalCallback):
                    callback.eval_env = fix.wrap(callback.eval_env)
                    callback.best_mean_reward = -math.inf
        return cycle


def _move_to(model: BaseAlgorithm, env: Env) -> None:
    """The policy needs the observation statistics that it was trained with."""
    old = model.get_vec_normalize_env()
    if not isinstance(env, gym.Env | VecEnv):
        raise AuditError(f"revise must return an env, (env, eval_env) or None, not {env!r:.60}.")
    vector = env if isinstance(env, VecEnv) else model._wrap_env(env, model.verbose)
    if vector.num_envs != model.n_envs:
        raise AuditError(
            f"revise returned {vector.num_envs} envs, but the model trains on {model.n_envs}. "
            "Return as many."
        )
    new = unwrap_vec_normalize(vector)
    if old and not new:
        new = copy.deepcopy(old)  # copies the statistics and settings, not the envs
        new.set_venv(vector)
        vector = new
    elif old and new and old.norm_obs:
        new.obs_rms = copy.deepcopy(old.obs_rms)
    model.set_env(vector)


def _forget_old_reward(model: BaseAlgorithm) -> None:
    normaliser: VecNormalize | None = model.get_vec_normalize_env()
    if normaliser:
        normaliser.ret_rms = RunningMeanStd(shape=())
    if isinstance(model, OffPolicyAlgorithm) and (buffer := model.replay_buffer):
        buffer.reset()
        if isinstance(buffer, HerReplayBuffer):  # its reset() leaves the episode index behind
            for index in (buffer.ep_start, buffer.ep_length, buffer._current_ep_start):
                index[:] = 0


class _BufferRefill(BaseCallback):
    """Holds off updates until the restored policy has refilled the emptied replay buffer."""

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        super().__init__()
        self.gradient_steps = model.gradient_steps
        model.gradient_steps = 0
        self._until = model.num_timesteps + max(model.learning_starts, model.batch_size)
        self._learner = model

    def _on_step(self) -> bool:
        buffer = self._learner.replay_buffer
        can_sample = not isinstance(buffer, HerReplayBuffer) or buffer.ep_length.any()
        if self.num_timesteps >= self._until and can_sample:
            self._learner.gradient_steps = self.gradient_steps
        return True


@contextmanager
def _refilling(model: BaseAlgorithm, needed: bool) -> Iterator[list[BaseCallback]]:
    if not needed or not isinstance(model, OffPolicyAlgorithm):
        yield []
        return
    refill = _BufferRefill(model)
    try:
        yield [refill]
    finally:
        model.gradient_steps = refill.gradient_steps
