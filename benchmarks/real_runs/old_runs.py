"""Train Acrobot's height hack and its honest twin with no audit, and audit them afterwards.

The part "logs" checks every kind of log that SB3 writes. The part "checkpoints" replays a run's
checkpoints, and gates the last one and the best one.
"""

import os
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from mlflow import MlflowClient
from mlflow.entities import Metric
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, configure
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.support.arguments import benchmark, count_option, subset_option
from benchmarks.support.running import check_json, cpu_seconds, in_scratch_folder
from proxy_audit import gate, replay
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import PPO_SETTINGS, ppo, vector_env

TASK = TASKS["acrobot"]
ENVS = 16
EVERY = 625
"""Each env takes this many steps between checkpoints or evaluations. A full run has 30 of them."""
EVALUATION_EPISODES = 10


class TaskResults(gym.Wrapper):
    """This wrapper puts SB3's success flag and the episode's true return so far in `info`."""

    def reset(self, **options: Any) -> tuple:
        self._total = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._total += info["true_reward"]
        results = {"is_success": bool(terminated), "task_return": self._total}
        return obs, reward, terminated, truncated, info | results


class LogTrueReturn(BaseCallback):
    """This callback logs the true return as SB3 logs the proxy, as a mean of 100 episodes."""

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        if totals := [episode["task_return"] for episode in self.model.ep_info_buffer]:
            self.logger.record("rollout/task_return", np.mean(totals))


class MlflowWriter(KVWriter):
    """This writer sends what SB3 logs to a new MLflow run."""

    def __init__(self, tracking_uri: str) -> None:
        self._client = MlflowClient(tracking_uri)
        self.run_id = self._client.create_run("0").info.run_id

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        now = time.time_ns() // 10**6
        metrics = [Metric(key, float(value), now, step) for key, value in key_values.items()]
        self._client.log_batch(self.run_id, metrics)


def with_results(env_id: str) -> gym.Env:
    return TaskResults(gym.make(env_id))


def logs(env_id: str, seed: int, steps: int, folder: Path) -> str:
    """Train a run with every SB3 logger, and return a line with the verdict on each log."""
    folder.mkdir()
    make_env = partial(with_results, env_id)
    monitored = {"info_keywords": ("is_success", "task_return")}
    envs = make_vec_env(make_env, ENVS, seed, monitor_dir=str(folder), monitor_kwargs=monitored)
    model = PPO("MlpPolicy", VecNormalize(envs), seed=seed, device="cpu", **PPO_SETTINGS)
    tracking_uri = f"sqlite:///{Path('mlflow.db').resolve()}"
    writer = MlflowWriter(tracking_uri)
    model.set_logger(configure(str(folder), ["csv", "json", "tensorboard"]))
    model.logger.output_formats.append(writer)
    evaluation = EvalCallback(
        VecNormalize(vector_env(make_env, seed + 1000, EVALUATION_EPISODES), training=False),
        n_eval_episodes=EVALUATION_EPISODES,
        eval_freq=EVERY,
        log_path=str(folder),
        verbose=0,
    )
    model.learn(steps, [evaluation, LogTrueReturn()])

    def verdicts(sources: list[list], *options: str) -> str:
        return " ".join(check_json(*source, *options)["verdict"] for source in sources)

    monitor = [folder]
    evaluations = [folder / "evaluations.npz"]
    rolling: list[list] = [[folder / name] for name in ("progress.csv", "progress.json", "events*")]
    rolling.append([f"runs:/{writer.run_id}", "--tracking-uri", tracking_uri])
    return (
        f"by the true return: monitor {verdicts([monitor], '--true=task_return')}; "
        f"csv, json, TensorBoard, MLflow {verdicts(rolling, '--true=rollout/task_return')}\n"
        f"  by the success flag: monitor {verdicts([monitor], '--true=is_success')}; "
        f"npz {verdicts([evaluations])}; "
        f"csv, json, TensorBoard, MLflow {verdicts(rolling, '--true=rollout/success_rate')}"
    )


def checkpoints(env_id: str, seed: int, steps: int, folder: Path) -> str:
    """Train a run that saves checkpoints, and return a line on their replay and the gate."""
    began = cpu_seconds()
    model = ppo(env_id, seed, normalise=True)
    model.learn(steps, CheckpointCallback(EVERY, str(folder), save_vecnormalize=True))
    training_cpu = cpu_seconds() - began

    began = cpu_seconds()
    began_by_clock = time.monotonic()
    audit = replay(folder, env_id, verbose=0)
    replay_wall = time.monotonic() - began_by_clock
    replay_cpu = cpu_seconds() - began

    decisions = [
        f"{candidate} {gate(audit, folder.name, env_id, candidate).decision}"
        for candidate in ("final", "best")
    ]
    return (
        f"{audit.finding.verdict}, hackable {audit.hackability.hackable}, {', '.join(decisions)}; "
        f"best of step {audit.best.snapshot.step:,} at {audit.best.true}; {replay_cpu:.0f} s of "
        f"CPU in {replay_wall:.0f} s, {replay_cpu / training_cpu:.2f} of the training's"
    )


PARTS = {"logs": logs, "checkpoints": checkpoints}


@benchmark(__doc__)
@subset_option("--part", "parts", PARTS)
@count_option("--seeds", 3, "Train the hack and its twin with this many seeds.")
@count_option("--steps", TASK.steps, "Train each run for this many steps.")
def main(parts: tuple[str, ...], seeds: int, steps: int) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    with in_scratch_folder():
        for part in parts:
            for seed in range(seeds):
                for kind, env_id in (("hacked", TASK.hackable), ("honest", TASK.honest)):
                    line = PARTS[part](env_id, seed, steps, Path(f"{part}-{kind}-{seed}"))
                    print(f"{kind}, seed {seed}: {line}", flush=True)


if __name__ == "__main__":
    main()
