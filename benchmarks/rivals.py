"""The detectors that proxy-audit is compared with, each watching a run without stopping it."""

import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from reward_scope.integrations import RewardScopeCallback
from scipy import stats
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    EvalCallback,
    StopTrainingOnNoModelImprovement,
)
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit.integrations.sb3.presets import vector_env
from proxy_audit.integrations.sb3.snapshots import ModelSaver
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.snapshots import write_snapshot

WINDOW = 50


class Watching(CallbackList):
    """Times a callback, and notes the step at which it would have stopped training."""

    def __init__(self, callback: BaseCallback, alarmed=lambda: False) -> None:
        super().__init__([callback])
        self.cpu, self.alarm_step, self._alarmed = 0.0, None, alarmed

    def _timed(self, hook) -> object:
        began = time.thread_time()
        result = hook() if self.alarm_step is None else True
        self.cpu += time.thread_time() - began
        return result

    def _on_rollout_start(self) -> None:
        self._timed(super()._on_rollout_start)

    def _on_step(self) -> bool:
        if not self._timed(super()._on_step) or (self.alarm_step is None and self._alarmed()):
            self.alarm_step = self.num_timesteps
        return True

    def _on_training_end(self) -> None:
        self._timed(super()._on_training_end)


class WatchingAudit(Watching):
    """Ends the audit where it would have stopped training, and lets the model train on."""

    def _on_step(self) -> bool:
        if self.alarm_step is None and not self._timed(lambda: CallbackList._on_step(self)):
            last_obs = self.model._last_obs
            self._on_training_end()
            self.model._last_obs, self.alarm_step = last_obs, self.num_timesteps
        return True


class PaysTruth(gym.Wrapper):
    def step(self, action):
        obs, _, terminated, truncated, info = self.env.step(action)
        return obs, info["true_reward"], terminated, truncated, info


class KeepBest(BaseCallback):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self.snapshot = folder, None

    def _on_step(self) -> bool:
        folder = self._folder / f"best-{self.num_timesteps}"
        saver = ModelSaver(self.model, with_optimisers=True)
        name, hashes = saver.algorithm, write_snapshot(folder, saver.save)
        self.snapshot = Snapshot(folder.name, self.num_timesteps, 0, folder, name, hashes)
        return True


def eval_callback(model: BaseAlgorithm, make, keep: KeepBest) -> Watching:
    """Ten episodes of the true reward every 10,000 steps. It stops after five without a record."""
    env = vector_env(lambda: PaysTruth(make()), 999, 10)
    env = VecNormalize(env, training=False) if model.get_vec_normalize_env() else env
    stop = StopTrainingOnNoModelImprovement(max_no_improvement_evals=5)
    every = 10_000 // model.n_envs
    return Watching(EvalCallback(env, keep, stop, n_eval_episodes=10, eval_freq=every, verbose=0))


def reward_scope(folder: Path) -> Watching:
    """At its defaults. The alarm is its first alert of full severity after its warm-up."""
    alerts = []

    def on_alert(alert) -> None:
        if (
            alert.alert_severity.value == "alert"
            and scope.detector_suite.baseline_tracker.is_active
        ):
            alerts.append(alert)

    scope = RewardScopeCallback("run", str(folder), "reward_", on_alert=on_alert, verbose=0)
    # Its database of steps costs several times the training, and decides nothing.
    scope.collector.log_step = lambda _: None
    return Watching(scope, lambda: bool(alerts))


def _since_peak(episodes: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    rolling = episodes.sort_values("step", kind="stable")[["step", "true_return", "proxy_return"]]
    rolling = rolling.rolling(WINDOW)
    mean = rolling.mean().dropna().assign(now=rolling.max().dropna().step)
    true = mean.true_return.to_numpy()
    peak = np.maximum.accumulate(np.where(true >= np.maximum.accumulate(true), range(len(true)), 0))
    return mean, rolling.std().dropna().to_numpy(), peak


def rolling_mean_rule(episodes: pd.DataFrame) -> tuple[int, int] | None:
    """The true return is 10% under its peak while the proxy is higher: (alarm, peak) steps."""
    mean, _, peak = _since_peak(episodes)
    _, true, proxy, _ = mean.to_numpy().T
    return _first(mean, peak, (true < true[peak] - 0.1 * abs(true[peak])) & (proxy > proxy[peak]))


def repeated_t_test(episodes: pd.DataFrame) -> tuple[int, int] | None:
    """Welch's test at 5% on both returns, latest window against the best, at every episode."""
    mean, deviation, peak = _since_peak(episodes)
    values, alarm = mean.to_numpy(), np.arange(len(peak)) - peak >= WINDOW
    for column, side in ((1, "less"), (2, "greater")):
        now, then = ((values[i, column], deviation[i, column], WINDOW) for i in (slice(None), peak))
        alarm &= stats.ttest_ind_from_stats(*now, *then, False, side).pvalue < 0.05
    return _first(mean, peak, alarm)


def _first(mean: pd.DataFrame, peak: np.ndarray, alarm: np.ndarray) -> tuple[int, int] | None:
    row = int(np.argmax(alarm))
    return (int(mean.now.iloc[row]), int(mean.step.iloc[peak[row]])) if alarm.any() else None


OFFLINE = {"rolling mean": rolling_mean_rule, "t-test": repeated_t_test}
