"""Nelson's loop around an SB3 model: train, shut down on advice, revise, assess, redeploy."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from proxy_audit import console
from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.callback import AuditCallback, redeploying
from proxy_audit.adapters.sb3.eval_env import EvalEnv, wrapped
from proxy_audit.adapters.sb3.live_players import EvalEnvPlayers
from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.audit.session import AssessRevision
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import state_of
from proxy_audit.records.advice import Advice
from proxy_audit.records.policies import Cycle, Snapshot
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
    state = state_of(audit)
    cycles: list[Cycle] = []
    repairs: list[Repair] = []

    def ended(why: str) -> Redeployment:
        return Redeployment(tuple(cycles), why, tuple(repairs))

    with redeploying(audit) as (assess, players):
        while True:
            before = model.num_timesteps
            with _refilling(model, needed=bool(cycles)) as refill:
                model.learn(left, [audit, *refill, *callbacks], reset_num_timesteps=False)
            left -= model.num_timesteps - before
            advice = state.stop
            if advice is None or left <= 0 or state.restored is None:
                return ended("stopped" if left > 0 else "budget spent")
            if advice.is_from_person:
                return ended("shutdown requested")
            if len(cycles) == max_cycles:
                return ended("cycles spent")
            shutdown = _Shutdown(model, audit, advice, state.restored, minimum, assess)
            revised = repair(audit) if revise is repair else revise(model, advice)
            if isinstance(revised, Repair):
                repairs.append(revised)
                console.say(audit.verbose, revised.summary)
                if revised.outcome in (Outcome.NO_CHANGE, Outcome.CANNOT_HELP):
                    return ended("not repaired")
                cycles.append(shutdown.redeploy_repaired(revised, players(), callbacks, restart))
            else:
                env, eval_env = revised if isinstance(revised, tuple) else (revised, None)
                cycles.append(shutdown.redeploy(env, eval_env, players(), bool(restart)))
            if not cycles[-1].redeployed:
                return ended("not redeployed")


class _Shutdown:
    """This class remembers a rolled-back run as it was, before a revision changes the model."""

    def __init__(
        self,
        model: BaseAlgorithm,
        audit: AuditCallback,
        advice: Advice,
        restored: Snapshot,
        minimum: float,
        assess: AssessRevision,
    ) -> None:
        env = model.get_env()
        assert env is not None
        self._model = model
        self._audit = audit
        self._advice = advice
        self._restored = restored
        self._minimum = minimum
        self._assess = assess
        self._old_env = env
        self._finding = audit.finding

    def redeploy(
        self, env: Env | None, eval_env: EvalEnv | None, players: EvalEnvPlayers, restart: bool
    ) -> Cycle:
        """Assess the revised policy, and then either begin a new phase or undo the revision."""
        model = self._model
        saver = ModelSaver(model)
        if env is not None:
            _move_to(model, env)
        open_player = partial(players.in_env(eval_env).open, model)
        cycle = self._assess(saver, open_player, self._minimum, self._advice, self._restored)
        if not cycle.redeployed:
            model.set_env(self._old_env)
            saver.restore(self._restored)
            return cycle
        if restart:
            saver.restore(self._audit.snapshots[0])
        _forget_old_reward(model)
        self._audit.new_phase(f"redeployment {cycle.number}", eval_env)
        return cycle

    def redeploy_repaired(
        self,
        fix: Repair,
        players: EvalEnvPlayers,
        callbacks: Sequence[BaseCallback],
        restart: bool | None,
    ) -> Cycle:
        if restart is None:
            # Such a policy has learned nothing but the exploit, and no longer explores.
            restart = bool(self._finding.stall) and self._finding.verdict != Verdict.ALIGNED
        eval_env = wrapped(players.eval_env, fix.wrap)
        cycle = self.redeploy(fix.wrap(self._old_env), eval_env, players, restart)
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
    vector = env if isinstance(env, VecEnv) else sb3_private.wrapped_as_for_training(env)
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
        if isinstance(buffer, HerReplayBuffer):
            sb3_private.forget_episodes(buffer)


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
