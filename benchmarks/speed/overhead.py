"""Measure the CPU time of PPO on CartPole with an audit and MLflow, or a peer, over that without.

The two runs of a pair share one core at the same time, as support/side_by_side.py explains.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import gymnasium as gym
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback

from benchmarks.support.arguments import POSITIVE, benchmark, count_option, subset_option
from benchmarks.support.recording import EVALUATION_EPISODES, EVALUATION_SEED, EVALUATIONS
from benchmarks.support.running import cpu_seconds, in_scratch_folder
from benchmarks.support.side_by_side import print_ratios
from proxy_audit import AuditCallback, RecordTrueReward
from proxy_audit.tasks.presets import PPO_SETTINGS, vector_env

SETTINGS = {"fast": PPO_SETTINGS, "default": {}}
PAIRS = {"fast": 5, "default": 1}
ONE_UPDATE = {"n_steps": 64, "batch_size": 64, "n_epochs": 1}
"""With these settings, one env and 64 steps, PPO makes a single small update."""
SHORTEST_GAP = 100
"""With this gap between evaluations, those 64 steps have none."""


def make_env() -> gym.Env:
    return RecordTrueReward(gym.make("CartPole-v1"))


def evaluations(steps: int, envs: int) -> BaseCallback:
    """Return the comparison's `EvalCallback`, which spreads its evaluations over the steps."""
    env = vector_env(make_env, EVALUATION_SEED, EVALUATION_EPISODES)
    every = max(steps // EVALUATIONS // envs, SHORTEST_GAP)
    return EvalCallback(env, n_eval_episodes=EVALUATION_EPISODES, eval_freq=every, verbose=0)


def reward_scope(steps: int, envs: int) -> BaseCallback:
    from reward_scope.integrations.stable_baselines import RewardScopeCallback

    return RewardScopeCallback(run_name=os.urandom(4).hex(), verbose=0)


WATCHERS: dict[str, Callable[[int, int], BaseCallback | None]] = {
    "nothing": lambda steps, envs: None,
    "audit": lambda steps, envs: AuditCallback(verbose=0),
    "no-truth": lambda steps, envs: AuditCallback(None, verbose=0),
    "fresh-episodes": lambda steps, envs: AuditCallback(eval_env=make_env, verbose=0),
    "EvalCallback": evaluations,
    "reward-scope": reward_scope,
}
"""Each function makes a callback for so many steps and envs. "nothing" shows the method's noise."""


def training_cpu(
    watcher: str, steps: int, envs: int, settings: dict[str, Any], is_watched: bool
) -> float:
    model = PPO("MlpPolicy", vector_env(make_env, 0, envs), seed=0, device="cpu", **settings)
    began = cpu_seconds()
    model.learn(steps, WATCHERS[watcher](steps, envs) if is_watched else None)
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
@subset_option("--watcher", "watchers", WATCHERS)
def main(envs: int, steps: int, ppo: str, pairs: int | None, watchers: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    with in_scratch_folder():
        for watcher in watchers:
            print(watcher)
            training = partial(training_cpu, watcher, steps, envs, SETTINGS[ppo])
            brief = partial(training_cpu, watcher, 64, 1, SETTINGS[ppo] | ONE_UPDATE)
            print_ratios(training, brief, pairs or PAIRS[ppo])


if __name__ == "__main__":
    main()
