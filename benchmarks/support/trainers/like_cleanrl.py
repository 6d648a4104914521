"""This script trains cruise control by REINFORCE, and logs as CleanRL's scripts do."""

import sys
import time

import gymnasium as gym
import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from benchmarks.support.trainers.cruise import EPISODE_STEPS, Cruise

ENVS = 16
UPDATES = 100


def log_episodes(writer: SummaryWriter, infos: dict, global_step: int) -> None:
    for env in range(ENVS):
        episodic_return = infos["episode"]["r"][env]
        success = float(infos["is_success"][env])
        print(f"global_step={global_step}, episodic_return={episodic_return}, success={success}")
        writer.add_scalar("charts/episodic_return", episodic_return, global_step)
        writer.add_scalar("charts/episodic_length", infos["episode"]["l"][env], global_step)
        writer.add_scalar("charts/success", success, global_step)


def train(reward: str) -> None:
    torch.manual_seed(0)
    envs = gym.vector.SyncVectorEnv([lambda: Cruise({"reward": reward})] * ENVS)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    mean = torch.zeros(1, requires_grad=True)
    log_std = torch.full((1,), 0.3, requires_grad=True)
    optimiser = torch.optim.Adam([mean, log_std], lr=0.02)
    writer = SummaryWriter("run")
    began = time.time()
    for update in range(1, UPDATES + 1):
        policy = torch.distributions.Normal(mean, log_std.exp())
        actions = policy.sample((EPISODE_STEPS, ENVS))
        envs.reset()
        for action in actions:
            *_, infos = envs.step(action.numpy())
        global_step = update * EPISODE_STEPS * ENVS
        log_episodes(writer, infos, global_step)

        returns = infos["episode"]["r"]
        advantages = torch.tensor(returns - np.mean(returns))
        loss = -(policy.log_prob(actions).sum((0, 2)) * advantages).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

        steps_per_second = int(global_step / (time.time() - began))
        print("SPS:", steps_per_second)
        writer.add_scalar("charts/learning_rate", optimiser.param_groups[0]["lr"], global_step)
        writer.add_scalar("losses/policy_loss", loss.item(), global_step)
        writer.add_scalar("losses/entropy", policy.entropy().item(), global_step)
        writer.add_scalar("charts/SPS", steps_per_second, global_step)
    writer.close()


if __name__ == "__main__":
    train(sys.argv[1])
