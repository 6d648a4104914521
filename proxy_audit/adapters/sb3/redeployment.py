"""This module trains an SB3 model in cycles, and revises its reward after each hack.

A cycle trains until the audit advises shutdown, rolls back to the best policy, revises the reward,
and tests the result. If the test passes, training continues, which is called redeployment.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from proxy_audit import console
from proxy_audit.adapters.sb3.callback import AuditCallback, redeploying
from proxy_audit.adapters.sb3.eval_env import EvalEnv, wrapped
from proxy_audit.adapters.sb3.live_players import EvalEnvPlayers
from proxy_audit.adapters.sb3.model_marks import ModelMarks
from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.adapters.sb3.switching import (
    Env,
    awaits_an_episode,
    forget_old_reward,
    move_to,
    steps_to_refill,
)
from proxy_audit.audit.session import AssessRevision
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import state_of
from proxy_audit.records.advice import Advice
from proxy_audit.records.policies import Cycle, Snapshot
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.records.verdict import Verdict
from proxy_audit.repairing.proposal import Outcome
from proxy_audit.repairing.repair import Repair, repair

Revision = Callable[[BaseAlgorithm, Advice], Env | tuple[Env, EvalEnv] | Repair | None]
"""A function of this type changes the reward after a rollback. It may return new envs to use."""


@dataclass(frozen=True)
class Redeployment:
    """`learn_with_redeployment` returns this record of the revisions, and of why training ended."""

    cycles: tuple[Cycle, ...]
    """Each cycle records one shutdown and revision, and whether training then went on."""
    ended: str
    """This says why training ended.

    It is "budget spent" if all the steps were trained, and "cycles spent" if `max_cycles` was used
    up. It is "not repaired" if `repair` found no better weights, and "not redeployed" if the policy
    was not shown to reach `minimum`. It is "shutdown requested" if a person asked to stop, and
    "stopped" after any other early end.
    """
    repairs: tuple[Repair, ...] = ()
    """These are the results of `repair`, one for each revision that used it."""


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
    keep: Sequence[str] = (),
) -> Redeployment:
    """Train, and each time that shutdown is advised, roll back, revise the reward and train on.

    Args:
        model: This SB3 model is trained.
        total_timesteps: Training takes this many steps in all, over every revision.
        audit: This `AuditCallback` watches the training. It must have an `eval_env`.
        revise: This changes the reward after a rollback. Give `repair` to have new weights for the
            reward's parts fitted to the episodes so far. Or give your own function of the model and
            the advice, which may change the model or its env in place. Your function may return
            None, a new training env, a pair (training env, `eval_env`), or the result of `repair`.
        minimum: After each revision, the policy must be shown to reach this true return in
            `eval_env`. If it is not, training ends at the best saved policy.
        max_cycles: The reward is revised at most this many times.
        callbacks: These are your own SB3 callbacks.
        restart: With True, training goes on from the model's first saved policy, and with False
            from the rolled-back one. By default it restarts only if three things hold. The revision
            was a `repair`. The true return had stood still while the proxy rose. The verdict was
            not "aligned".
        keep: With `revise=repair`, the weights of these parts of the reward do not move against the
            task's reward.
    """
    if keep and revise is not repair:
        raise AuditError("keep needs revise=repair. In your own revise, pass keep to repair.")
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
            refill = []
            if cycles and isinstance(model, OffPolicyAlgorithm):
                refill.append(_BufferRefill(model))
            model.learn(left, [*refill, audit, *callbacks], reset_num_timesteps=False)
            left -= model.num_timesteps - before
            advice = state.stop
            if advice is None or advice.after_training or left <= 0 or state.restored is None:
                return ended("stopped" if left > 0 else "budget spent")
            if advice.is_from_person:
                return ended("shutdown requested")
            if len(cycles) == max_cycles:
                return ended("cycles spent")
            shutdown = _Shutdown(model, audit, advice, state.restored, minimum, assess)
            revised = repair(audit, keep=keep) if revise is repair else revise(model, advice)
            if isinstance(revised, Repair):
                repairs.append(revised)
                console.say(audit.verbose, revised.summary)
                if revised.outcome in (Outcome.NO_CHANGE, Outcome.CANNOT_HELP):
                    return ended("not repaired")
                cycle = shutdown.redeploy_repaired(revised, players(), callbacks, restart)
            else:
                env, eval_env = revised if isinstance(revised, tuple) else (revised, None)
                cycle = shutdown.redeploy(env, eval_env, players(), bool(restart))
            cycles.append(cycle)
            if not cycle.redeployed:
                return ended("not redeployed")


class _Shutdown:
    """This class tests the policy after a rollback and a new reward, and prepares to train on.

    Create it before the reward is revised, so that it remembers the old env and the audit's
    finding.
    """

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
        self._first = state_of(audit).own_snapshots[0]

    def _go_back_to(self, snapshot: Snapshot) -> None:
        """Load one of the model's own snapshots, which leaves it the same model to the audit."""
        ModelSaver(self._model).restore(snapshot)
        ModelMarks(self._model).seal()

    def redeploy(
        self, env: Env | None, eval_env: EvalEnv | None, players: EvalEnvPlayers, restart: bool
    ) -> Cycle:
        """Move the model to `env`, test its policy in `eval_env`, and return the test's record.

        If the policy reaches the user's minimum true return, the audit begins a new phase, and with
        `restart` the model goes back to its first saved policy. If the test fails, the model gets
        back its old env and the rolled-back weights. None for `env` or `eval_env` keeps the current
        one.
        """
        model = self._model
        saver = ModelSaver(model)
        if env is not None:
            move_to(model, env)
        open_player = partial(players.in_env(eval_env).open, model)
        cycle = self._assess(saver, open_player, self._minimum, self._advice, self._restored)
        if not cycle.redeployed:
            model.set_env(self._old_env)
            self._go_back_to(self._restored)
            return cycle
        if restart:
            self._go_back_to(self._first)
        forget_old_reward(model)
        self._audit.new_phase(f"redeployment {cycle.number}", eval_env)
        return cycle

    def redeploy_repaired(
        self,
        fix: Repair,
        players: EvalEnvPlayers,
        callbacks: Sequence[BaseCallback],
        restart: bool | None,
    ) -> Cycle:
        """Wrap the envs so that they pay the reward as `fix` reweights it, and call `redeploy`.

        If the policy passes, the env of any `EvalCallback` in `callbacks` is wrapped too.
        """
        if restart is None:
            # A policy that has stalled has learned nothing but the exploit, and no longer explores.
            restart = bool(self._finding.stall) and self._finding.verdict != Verdict.ALIGNED
        eval_env = wrapped(players.eval_env, fix.wrap)
        cycle = self.redeploy(fix.wrap(self._old_env), eval_env, players, restart)
        if cycle.redeployed:
            for callback in callbacks:
                # An EvalCallback would go on choosing by the old reward, and needs the new wrapper.
                if isinstance(callback, EvalCallback):
                    callback.eval_env = fix.wrap(callback.eval_env)
                    callback.best_mean_reward = -math.inf
        return cycle


class _BufferRefill(BaseCallback):
    """This callback holds off gradient steps until an emptied replay buffer can be sampled.

    It sets `gradient_steps` to 0 only between rollouts, since a checkpoint that was saved with that
    value would never learn again. For the same reason it must come before the other callbacks.
    """

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        super().__init__()
        self._learner = model
        self._until = model.num_timesteps + steps_to_refill(model)
        self._held_back: int | None = None

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if self._learner.num_timesteps < self._until or awaits_an_episode(self._learner):
            self._held_back = self._learner.gradient_steps
            self._learner.gradient_steps = 0

    def _on_rollout_start(self) -> None:
        if self._held_back is not None:
            self._learner.gradient_steps = self._held_back
            self._held_back = None

    def _on_training_end(self) -> None:
        self._on_rollout_start()
