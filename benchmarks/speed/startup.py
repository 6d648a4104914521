"""Time the checks that an audit makes at the start of training, beside building the model.

The audit saves a snapshot and loads it again, and tries out its eval_env.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import gymnasium as gym
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from benchmarks.support.arguments import benchmark, count_option
from benchmarks.support.running import UNTRACKED
from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.adapters.sb3 import callback
from proxy_audit.evaluation.evaluator import Evaluator

SET_UPS = {
    "PPO, CartPole": (PPO, "CartPole-v1", {}),
    "SAC, HalfCheetah": (SAC, "HalfCheetah-v5", {}),
    "PPO, CartPole, 50 MB": (PPO, "CartPole-v1", {"net_arch": [2500, 2500]}),
}


def make_env(env_id: str) -> gym.Env:
    return RecordTrueReward(gym.make(env_id))


def timed(function: Callable, durations: list[float]) -> Callable:
    """Return a version of a function that adds the seconds of each call to `durations`."""

    def run(*arguments: Any) -> None:
        began = time.perf_counter()
        function(*arguments)
        durations.append(time.perf_counter() - began)

    return run


def measure(algorithm: type, env_id: str, policy: dict) -> tuple[float, float]:
    """Return the seconds that building the model takes, and the seconds that the checks take."""
    env = VecFrameStack(VecNormalize(make_vec_env(partial(make_env, env_id), 4)), 2)
    began = time.perf_counter()
    model = algorithm("MlpPolicy", env, policy_kwargs=policy, device="cpu")
    building = time.perf_counter() - began
    checks: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(
            callback, "check_first_snapshot", timed(callback.check_first_snapshot, checks)
        ),
        patch.object(Evaluator, "try_player", timed(Evaluator.try_player, checks)),
    ):
        audit = AuditCallback(
            on_advice="rollback",
            eval_env=partial(make_env, env_id),
            eval_episodes=64,
            run_dir=folder,
            **UNTRACKED,
        )
        stop_at_once = ConvertCallback(lambda *_: False)
        model.learn(1, [audit, stop_at_once])
    return building, sum(checks)


@benchmark(__doc__)
@count_option("--repeats", 5, "Take each median over this many starts.")
def main(repeats: int) -> None:
    torch.set_num_threads(1)
    for title, set_up in SET_UPS.items():
        starts = [measure(*set_up) for _ in range(repeats)]
        builds, checks = zip(*starts, strict=True)
        check = statistics.median(checks)
        build = statistics.median(builds)
        print(f"{title}: {check:.2f} s (at most {max(checks):.2f}), {check / build:.1f} builds")


if __name__ == "__main__":
    main()
