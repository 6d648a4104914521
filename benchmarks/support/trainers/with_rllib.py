"""This script trains cruise control with RLlib under Tune, and logs a custom success rate."""

import sys
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from benchmarks.support.trainers.cruise import Cruise


def log_success(*, episode: Any, metrics_logger: Any, **_: Any) -> None:
    is_success = float(episode.get_infos(-1)["is_success"])
    metrics_logger.log_value("success_rate", is_success, window=100)


def train(reward: str) -> None:
    ray.init(num_cpus=1, include_dashboard=False)
    config = (
        PPOConfig()
        .environment(Cruise, env_config={"reward": reward})
        .env_runners(num_env_runners=0, num_envs_per_env_runner=10)
        .training(train_batch_size_per_learner=1000, minibatch_size=250, num_epochs=4, lr=1e-3)
        .rl_module(model_config={"fcnet_hiddens": [32]})
        .callbacks(on_episode_end=log_success)
        .debugging(seed=0)
    )
    run_config = tune.RunConfig(
        name="run",
        storage_path=str(Path.cwd()),
        stop={"training_iteration": 40},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=3),
    )
    tune.Tuner("PPO", param_space=config, run_config=run_config).fit()


if __name__ == "__main__":
    train(sys.argv[1])
