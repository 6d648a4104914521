"""This script trains cruise control with rsl_rl, and logs extras as Isaac Lab's envs do."""

import sys

import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

from benchmarks.support.trainers.cruise import EPISODE_STEPS, TARGET_SPEED, next_speed, terms

STEP_SECONDS = 0.02


class Cars(VecEnv):
    """This is a batch of cars whose episodes all end together."""

    num_envs = 100
    num_actions = 1
    max_episode_length = EPISODE_STEPS
    device = "cpu"

    def __init__(self, reward: str) -> None:
        self.cfg = {"reward": reward}
        self.episode_length_buf = torch.zeros(self.num_envs, dtype=torch.long)
        self._speeds = [torch.zeros(self.num_envs)]

    def get_observations(self) -> TensorDict:
        return TensorDict({"policy": self._speeds[-1][:, None]}, [self.num_envs])

    def step(self, actions: torch.Tensor) -> tuple:
        self._speeds.append(next_speed(self._speeds[-1], actions[:, 0]))
        rewards = STEP_SECONDS * sum(terms(self._speeds[-1], self.cfg["reward"]).values())
        is_over = len(self._speeds) > EPISODE_STEPS
        extras = {}
        if is_over:
            extras["log"] = self._episode_log()
            self._speeds = self._speeds[:1]
        return self.get_observations(), rewards, torch.full((self.num_envs,), is_over), extras

    def _episode_log(self) -> dict[str, torch.Tensor]:
        speeds = torch.stack(self._speeds[1:])
        # Isaac Lab divides each term's sum by the seconds in an episode, which leaves its mean.
        log = {
            f"Episode_Reward/{k}": x.mean() for k, x in terms(speeds, self.cfg["reward"]).items()
        }
        log["Metrics/base_velocity/error_vel_x"] = (speeds - TARGET_SPEED).abs().mean()
        log["Episode_Termination/time_out"] = torch.tensor(float(self.num_envs))
        return log


def train(reward: str) -> None:
    torch.manual_seed(0)
    network = {"class_name": "MLPModel", "hidden_dims": [32]}
    config = {
        "num_steps_per_env": EPISODE_STEPS,
        "save_interval": 5,
        "obs_groups": {"actor": ["policy"], "critic": ["policy"]},
        "algorithm": {"class_name": "PPO", "learning_rate": 5e-4, "schedule": "fixed"},
        "actor": {**network, "distribution_cfg": {"class_name": "GaussianDistribution"}},
        "critic": network,
    }
    OnPolicyRunner(Cars(reward), config, log_dir="run").learn(80)


if __name__ == "__main__":
    train(sys.argv[1])
