"""Runs that were trained with no audit, as a new user brings them."""

import time

import gymnasium as gym
from mlflow import MlflowClient
from mlflow.entities import Metric
from stable_baselines3.common.logger import KVWriter, configure


class MlflowWriter(KVWriter):
    """Sends what SB3 logs to an MLflow run, a dump at a time."""

    def __init__(self, store):
        self._client = MlflowClient(store)
        self.run_id = self._client.create_run("0").info.run_id

    def write(self, key_values, key_excluded, step=0):
        now = time.time_ns() // 10**6
        metrics = [Metric(key, float(x), now, step) for key, x in key_values.items()]
        self._client.log_batch(self.run_id, metrics)


def log_everywhere(model, folder, store):
    """Returns the id of the MLflow run."""
    model.set_logger(configure(str(folder), ["csv", "json", "tensorboard"]))
    model.logger.output_formats.append(writer := MlflowWriter(store))
    return writer.run_id


class Success(gym.Wrapper):
    """Sets SB3's success flag from a step's `terminated` and `info`."""

    def __init__(self, env, is_success):
        super().__init__(env)
        self._is_success = is_success

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        flag = bool(self._is_success(terminated, info))
        return obs, reward, terminated, truncated, info | {"is_success": flag}
