"""Acrobot's height hack and its honest twin, trained with no audit and audited afterwards.

python benchmarks/old_runs.py logs|checkpoints [SEEDS]
"""

import os
import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit import gate, replay
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import PPO_SETTINGS, ppo, vector_env
from proxy_audit.tracking.store import TrackingStore

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from helpers import cli_json
from unaudited import Success, log_everywhere

TASK = TASKS["acrobot"]
EVERY = 625
"""Steps of each of the 16 envs between checkpoints or evaluations, which makes 30 of them."""


def cpu_seconds() -> float:
    """With that of the workers that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def flagged(env: str) -> gym.Env:
    return TrueReturn(Success(gym.make(env), lambda terminated, _: terminated))


class TrueReturn(gym.Wrapper):
    def reset(self, **options: Any) -> tuple:
        self._total = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple:
        *outcome, info = self.env.step(action)
        self._total += info["true_reward"]
        return *outcome, info | {"task_return": self._total}


class LogTrueReturn(BaseCallback):
    """As SB3 logs the proxy: the mean of the last 100 episodes."""

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if totals := [episode["task_return"] for episode in self.model.ep_info_buffer]:
            self.logger.record("rollout/task_return", np.mean(totals))


def logs(env: str, seed: int, folder: Path) -> str:
    folder.mkdir()
    TrackingStore.at(store := "sqlite:///mlflow.db").create_if_missing()
    monitored = {"info_keywords": ("is_success", "task_return")}
    envs = make_vec_env(
        partial(flagged, env), 16, seed, monitor_dir=str(folder), monitor_kwargs=monitored
    )
    model = PPO("MlpPolicy", VecNormalize(envs), seed=seed, device="cpu", **PPO_SETTINGS)
    run = f"runs:/{log_everywhere(model, folder, store)}"
    separate = VecNormalize(vector_env(partial(flagged, env), seed + 1000, 10), training=False)
    evaluation = EvalCallback(separate, None, None, 10, EVERY, str(folder), verbose=0)
    model.learn(TASK.steps, [evaluation, LogTrueReturn()])
    rolling = [folder / name for name in ("progress.csv", "progress.json", "events*")] + [run]

    def verdicts(paths: list, *options: str) -> str:
        return " ".join(cli_json("check", path, *options)[1]["verdict"] for path in paths)

    return (
        f"by the true return: monitor {verdicts([folder], '--true=task_return')}; "
        f"csv, json, TensorBoard, MLflow {verdicts(rolling, '--true=rollout/task_return')}\n"
        f"  by the success flag: monitor, npz {verdicts([folder, folder / 'evaluations.npz'])}; "
        f"csv, json, TensorBoard, MLflow {verdicts(rolling)}"
    )


def checkpoints(env: str, seed: int, folder: Path) -> str:
    began = cpu_seconds()
    model = ppo(env, seed, True)
    model.learn(TASK.steps, CheckpointCallback(EVERY, str(folder), save_vecnormalize=True))
    trained = cpu_seconds()
    wall = time.monotonic()
    audit = replay(folder, env, verbose=0)
    wall = time.monotonic() - wall
    cpu = cpu_seconds() - trained
    decisions = [f"{x} {gate(audit, folder.name, env, x).decision}" for x in ("final", "best")]
    return (
        f"{audit.finding.verdict}, hackable {audit.hackability.hackable}, {', '.join(decisions)}; "
        f"best of step {audit.best.snapshot.step:,} at {audit.best.true}; {cpu:.0f} s of CPU in "
        f"{wall:.0f} s, {cpu / (trained - began):.2f} of the training's"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    measure = {"logs": logs, "checkpoints": checkpoints}[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for seed in range(int(sys.argv[2]) if sys.argv[2:] else 3):
            for kind, env in (("hacked", TASK.hackable), ("honest", TASK.honest)):
                print(
                    f"{kind}, seed {seed}: {measure(env, seed, Path(f'{kind}-{seed}'))}", flush=True
                )
