"""This script is the MLproject's `train` entry point.

The audit logs to the MLflow run that `mlflow run` has made.
"""

from functools import partial

import click
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from proxy_audit import AuditCallback


@click.command()
@click.option("--env", required=True)
@click.option("--steps", type=int, required=True)
@click.option("--seed", type=int, required=True)
@click.option("--on-advice", required=True)
@click.option("--runs-folder", "--runs_folder", default="audits")
def train(env: str, steps: int, seed: int, on_advice: str, runs_folder: str) -> None:
    envs = make_vec_env(partial(gym.make, env), n_envs=16, seed=seed)
    if isinstance(envs.observation_space, gym.spaces.Box):
        envs = VecNormalize(envs)
    model = PPO(
        "MlpPolicy", envs, learning_rate=1.5e-3, n_steps=128, batch_size=512, n_epochs=6, seed=seed
    )
    audit = AuditCallback(on_advice=on_advice, eval_env=env, runs_folder=runs_folder)
    model.learn(steps, callback=audit)
    print(audit.finding)


if __name__ == "__main__":
    train()
