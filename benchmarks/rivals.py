"""The callbacks that are compared, each watching a run without stopping it."""

import time
from pathlib import Path

from reward_scope.integrations import RewardScopeCallback
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EvalCallback
from stable_baselines3.common.vec_env import VecNormalize
from suite.task import PaidTheTruth, Task

from proxy_audit.integrations.sb3.presets import vector_env
from proxy_audit.integrations.sb3.snapshots import ModelSaver
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.snapshots import write_snapshot

EVALUATIONS, EVALUATION_EPISODES = 20, 10


class Timed(CallbackList):
    """Counts a callback's CPU time. Unless it `may_stop` training, its stop ends it alone."""

    def __init__(self, callback: BaseCallback, may_stop: bool = False) -> None:
        super().__init__([callback])
        self.cpu, self.stop_step, self._may_stop = 0.0, None, may_stop

    def _timed(self, hook) -> object:
        if self.stop_step is not None:
            return True
        began = time.process_time()
        result = hook()
        self.cpu += time.process_time() - began
        return result

    def _on_training_start(self) -> None:
        self._timed(super()._on_training_start)

    def _on_rollout_start(self) -> None:
        self._timed(super()._on_rollout_start)

    def _on_rollout_end(self) -> None:
        self._timed(super()._on_rollout_end)

    def _on_step(self) -> bool:
        if not self._timed(super()._on_step):
            last_obs = self.model._last_obs  # an audit that stops has the envs reset
            self._on_training_end()
            self.model._last_obs, self.stop_step = last_obs, self.num_timesteps
        return self.stop_step is None or not self._may_stop

    def _on_training_end(self) -> None:
        self._timed(super()._on_training_end)


class Evaluations(BaseCallback):
    """What SB3's `EvalCallback` finds when it plays the true reward, and each new best model."""

    def __init__(self, model: BaseAlgorithm, task: Task, folder: Path) -> None:
        super().__init__()
        self.means: list[tuple[int, float]] = []
        self.records: list[Snapshot] = []
        self._folder = folder
        env = vector_env(lambda: PaidTheTruth(task.make()), 999, EVALUATION_EPISODES)
        self.source = EvalCallback(
            VecNormalize(env, training=False) if model.get_vec_normalize_env() else env,
            callback_after_eval=self,
            n_eval_episodes=EVALUATION_EPISODES,
            eval_freq=task.steps // EVALUATIONS // model.n_envs,
            verbose=0,
        )

    def _on_step(self) -> bool:
        step, mean = self.num_timesteps, self.source.last_mean_reward
        if all(mean > earlier for _, earlier in self.means):
            folder, saver = self._folder / f"best-{step}", ModelSaver(self.model, True)
            hashes = write_snapshot(folder, saver.save)
            self.records.append(Snapshot(folder.name, step, 0, folder, saver.algorithm, hashes))
        self.means.append((step, mean))
        return True


def reward_scope(folder: Path, alert_steps: list[int]) -> BaseCallback:
    """At its defaults. It notes each alert of full severity that comes after its warm-up."""

    def on_alert(alert) -> None:
        is_warm = scope.detector_suite.baseline_tracker.is_active
        if is_warm and alert.alert_severity.value == "alert":
            alert_steps.append(scope.num_timesteps)

    scope = RewardScopeCallback("run", str(folder), "reward_", on_alert=on_alert, verbose=0)
    # Its database of steps costs several times the training, and decides nothing.
    scope.collector.log_step = lambda _: None
    return scope
