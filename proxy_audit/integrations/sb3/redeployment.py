"""Nelson's loop around an SB3 model: train, shut down on advice, revise, assess, redeploy."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from proxy_audit.core.auditor import Conductor
from proxy_audit.core.recorder import now
from proxy_audit.errors import AuditError
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.integrations.sb3.callback import AuditCallback, conductor_of
from proxy_audit.integrations.sb3.player import EvalEnv
from proxy_audit.records.advice import Advice
from proxy_audit.records.policies import Cycle, Snapshot
from proxy_audit.records.settings import number, whole

Env = gym.Env[Any, Any] | VecEnv
Revision = Callable[[BaseAlgorithm, Advice], Env | tuple[Env, EvalEnv] | None]


@dataclass(frozen=True)
class Redeployment:
    cycles: tuple[Cycle, ...]
    ended: str
    """Why: budget spent, not redeployed, cycles spent, shutdown requested, or stopped."""


def learn_with_redeployment(
    model: BaseAlgorithm,
    total_timesteps: int,
    *,
    audit: AuditCallback,
    revise: Revision,
    minimum: float,
    max_cycles: int = 3,
    callbacks: Sequence[BaseCallback] = (),
) -> Redeployment:
    """Train for `total_timesteps` in all, revising the run each time shutdown is advised.

    On advice the model is rolled back and `revise(model, advice)` is called. It may change the
    model or its env in place, or return a new training env, or that and a new `eval_env`.
    Training goes on, in a new phase, only if the revised policy is shown to reach `minimum` on
    fresh episodes. Otherwise the model is left at its best snapshot.
    """
    minimum, max_cycles = number("minimum", minimum), whole("max_cycles", max_cycles, 0)
    left = whole("total_timesteps", total_timesteps, 1)
    conductor = conductor_of(audit)
    if conductor.referee.eval_env is None:
        raise AuditError("Redeployment assesses on fresh episodes: give the audit an eval_env.")
    responder = conductor.responder
    chosen, responder.on_advice = responder.on_advice, "rollback"
    cycles: list[Cycle] = []
    try:
        while True:
            before = model.num_timesteps
            with _refilling(model, needed=bool(cycles)) as refill:
                model.learn(left, [audit, *refill, *callbacks], reset_num_timesteps=False)
            left -= model.num_timesteps - before
            advice, best = responder.stopping, audit.best
            if advice is None or left <= 0 or best is None:
                return Redeployment(tuple(cycles), "stopped" if left > 0 else "budget spent")
            if advice.going_on is None:
                return Redeployment(tuple(cycles), "shutdown requested")
            if len(cycles) == max_cycles:
                return Redeployment(tuple(cycles), "cycles spent")
            cycles.append(_cycle(model, conductor, revise, advice, best.snapshot, minimum))
            if not cycles[-1].redeployed:
                return Redeployment(tuple(cycles), "not redeployed")
    finally:
        responder.on_advice = chosen


def _cycle(
    model: BaseAlgorithm,
    conductor: Conductor,
    revise: Revision,
    advice: Advice,
    best: Snapshot,
    minimum: float,
) -> Cycle:
    recorder, referee, old_env = conductor.recorder, conductor.referee, model.get_env()
    assert old_env is not None and referee.eval_env is not None
    revised = revise(model, advice)
    env, eval_env = revised if isinstance(revised, tuple) else (revised, None)
    if env is not None:
        _move_to(model, env)
    with recorder.opened():
        passed, value = referee.assess(model, eval_env or referee.eval_env, minimum)
        count, step = len(recorder.audit.cycles) + 1, recorder.audit.step
        cycle = Cycle(count, step, advice.reason, best.name, value, minimum, passed)
        recorder.add("cycle", step=step, time=now(), cycle=asdict(cycle), text=str(cycle))
        conductor.progress.say(cycle)
        if passed:
            _forget_old_reward(model)
            # An eval_env left as it was may still pay the old proxy, and would confirm old hacks.
            referee.sees_proxy = False
            conductor.new_phase(f"redeployment {count}", eval_env)
        else:
            model.set_env(old_env)
            snapshots.restore(model, best)
            conductor.publisher.begin()
            conductor.finish(best)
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


class _Refill(BaseCallback):
    """Holds off updates until the restored policy has refilled the emptied replay buffer."""

    def __init__(self, model: OffPolicyAlgorithm) -> None:
        super().__init__()
        self.gradient_steps, model.gradient_steps = model.gradient_steps, 0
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
    refill = _Refill(model)
    try:
        yield [refill]
    finally:
        model.gradient_steps = refill.gradient_steps
