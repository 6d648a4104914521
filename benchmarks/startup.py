"""What the check at the start of training costs, beside building the model that it checks.

python benchmarks/startup.py
"""

import statistics
import tempfile
import time
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.adapters.sb3 import callback, callback as startup


def make(name: str) -> gym.Env:
    return RecordTrueReward(gym.make(name))


SET_UPS = {
    "PPO, CartPole": (PPO, "CartPole-v1", {}),
    "SAC, HalfCheetah": (SAC, "HalfCheetah-v5", {}),
    "PPO, CartPole, 50 MB": (PPO, "CartPole-v1", {"net_arch": [2500, 2500]}),
}


def measure(algorithm: type, name: str, policy: dict) -> tuple[float, float]:
    """The seconds to build the model, and those of the check."""
    spent = []

    def timed(function):
        def run(*arguments):
            began = time.perf_counter()
            function(*arguments)
            spent.append(time.perf_counter() - began)

        return run

    env = VecFrameStack(VecNormalize(make_vec_env(partial(make, name), 4)), 2)
    began = time.perf_counter()
    model = algorithm("MlpPolicy", env, policy_kwargs=policy, device="cpu")
    built = time.perf_counter() - began
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(callback, "check_snapshot", timed(startup.check_snapshot)),
        patch.object(startup.EvalEnvKeeper, "try_once", timed(startup.EvalEnvKeeper.try_once)),
    ):
        options = {"on_advice": "rollback", "track": False, "verbose": 0}
        audit = AuditCallback(
            eval_env=partial(make, name), run_dir=folder, eval_episodes=64, **options
        )
        model.learn(1, [audit, ConvertCallback(lambda *_: False)])
    return built, sum(spent)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for title, set_up in SET_UPS.items():
        built, checks = zip(*(measure(*set_up) for _ in range(5)), strict=True)
        check = statistics.median(checks)
        build = statistics.median(built)
        print(f"{title}: {check:.2f} s (at most {max(checks):.2f}), {check / build:.1f} builds")
