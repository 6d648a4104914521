"""Measure the CPU time of PPO on CartPole with the default audit and MLflow, over that without.

The two runs of a pair share one core at the same time, as support/side_by_side.py explains.
"""

from functools import partial
from typing import Any

import click
import gymnasium as gym
import torch
from stable_baselines3 import PPO

from benchmarks.support.arguments import POSITIVE, benchmark, count_option
from benchmarks.support.running import cpu_seconds, in_scratch_folder
from benchmarks.support.side_by_side import print_ratios
from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.tasks.presets import PPO_SETTINGS, vector_env

SETTINGS = {"fast": PPO_SETTINGS, "default": {}}
PAIRS = {"fast": 5, "default": 1}
ONE_UPDATE = {"n_steps": 64, "batch_size": 64, "n_epochs": 1}
"""With these settings, one env and 64 steps, PPO makes a single small update."""


def training_cpu(
    truth: str | None, steps: int, envs: int, settings: dict[str, Any], audited: bool
) -> float:
    env = vector_env(lambda: RecordTrueReward(gym.make("CartPole-v1")), 0, envs)
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **settings)
    began = cpu_seconds()
    model.learn(steps, AuditCallback(truth, verbose=0) if audited else None)
    return cpu_seconds() - began


@benchmark(__doc__)
@count_option("--envs", 16, "Train in this many envs.")
@count_option("--steps", 200_000, "Train for this many steps.")
@click.option(
    "--ppo",
    type=click.Choice(list(SETTINGS)),
    default="fast",
    help="Use the bundled tasks' fast settings, which are the harder case, or SB3's defaults.",
)
@click.option(
    "--pairs",
    type=POSITIVE,
    show_default="5 if fast, else 1",
    help="Time this many pairs of runs.",
)
@click.option("--no-truth", is_flag=True, help="Audit with no true reward.")
def main(envs: int, steps: int, ppo: str, pairs: int | None, no_truth: bool) -> None:
    torch.set_num_threads(1)
    truth = None if no_truth else "true_reward"
    training = partial(training_cpu, truth, steps, envs, SETTINGS[ppo])
    brief = partial(training_cpu, truth, 64, 1, SETTINGS[ppo] | ONE_UPDATE)
    with in_scratch_folder():
        print_ratios(training, brief, pairs or PAIRS[ppo])


if __name__ == "__main__":
    main()
