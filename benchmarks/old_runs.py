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

import gymnasium as gym
import torch
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit import gate, replay
from proxy_audit.integrations.mlflow.store import TrackingStore
from proxy_audit.integrations.sb3.presets import ppo, vector_env
from proxy_audit.tasks import TASKS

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
    return Success(gym.make(env), lambda terminated, _: terminated)


def logs(env: str, seed: int, folder: Path) -> str:
    folder.mkdir()
    names = (str(folder / str(number)) for number in range(16))
    model = ppo(
        lambda: Monitor(flagged(env), next(names), info_keywords=("is_success",)), seed, True
    )
    TrackingStore.at(store := "sqlite:///mlflow.db").create_if_missing()
    run_id = log_everywhere(model, folder, store)
    separate = VecNormalize(vector_env(partial(flagged, env), seed + 1000, 10), training=False)
    model.learn(TASK.steps, EvalCallback(separate, None, None, 10, EVERY, str(folder), verbose=0))
    files = "progress.csv", "progress.json", "evaluations.npz", "events*"
    paths = {
        "monitor": folder,
        **{name: folder / name for name in files},
        "MLflow": f"runs:/{run_id}",
    }
    return ", ".join(f"{name} {cli_json('check', x)[1]['verdict']}" for name, x in paths.items())


def checkpoints(env: str, seed: int, folder: Path) -> str:
    began, model = cpu_seconds(), ppo(env, seed, True)
    model.learn(TASK.steps, CheckpointCallback(EVERY, str(folder), save_vecnormalize=True))
    trained, wall = cpu_seconds(), time.monotonic()
    audit = replay(folder, env, verbose=0)
    wall, cpu = time.monotonic() - wall, cpu_seconds() - trained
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
