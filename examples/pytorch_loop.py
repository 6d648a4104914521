"""In this example, PPO in plain PyTorch hacks its reward, is stopped, and is rolled back.

python examples/pytorch_loop.py [SEED]

The agent is to cross a frozen lake, and a bonus for each step survived teaches it to linger.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

from proxy_audit import AuditedVectorEnv, RecordTrueReward

ENVS = 16
ROLLOUT = 128
TOTAL_STEPS = 200_000
EPOCHS = 4
MINIBATCHES = 4
DISCOUNT = 0.99
LAMBDA = 0.95
CLIP = 0.2


def network(squares: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Embedding(squares, width),
        nn.Tanh(),
        nn.Linear(width, width),
        nn.Tanh(),
        nn.Linear(width, outputs),
    )


class Agent(nn.Module):
    def __init__(self, squares: int = 16, moves: int = 4, width: int = 64) -> None:
        super().__init__()
        self.actor = network(squares, width, moves)
        self.critic = network(squares, width, 1)

    def forward(self, obs: torch.Tensor) -> tuple[Categorical, torch.Tensor]:
        return Categorical(logits=self.actor(obs)), self.critic(obs).squeeze(-1)


@torch.no_grad()
def collect(agent: Agent, envs: gym.vector.VectorEnv, obs: torch.Tensor) -> tuple:
    """Play one rollout, and return it as a flat batch with the observation to go on from."""
    steps = []
    for _ in range(ROLLOUT):
        policy, value = agent(obs)
        action = policy.sample()
        next_obs, reward, terminated, truncated, _ = envs.step(action.numpy())
        reward = torch.tensor(reward).float()
        goes_on = torch.tensor(~(terminated | truncated))
        steps.append((obs, action, policy.log_prob(action), value, reward, goes_on))
        obs = torch.tensor(next_obs)
    rows = []
    advantage = 0
    _, next_value = agent(obs)
    for seen, action, log_prob, value, reward, goes_on in reversed(steps):
        td_error = reward + DISCOUNT * goes_on * next_value - value
        advantage = td_error + DISCOUNT * LAMBDA * goes_on * advantage
        next_value = value
        rows.append((seen, action, log_prob, advantage, advantage + value))
    return [torch.cat(column) for column in zip(*rows, strict=True)], obs


def update(agent: Agent, optimiser: torch.optim.Optimizer, batch: list[torch.Tensor]) -> None:
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(batch[0])).chunk(MINIBATCHES):
            obs, action, old_log_prob, advantage, target = (column[rows] for column in batch)
            policy, value = agent(obs)
            ratio = (policy.log_prob(action) - old_log_prob).exp()
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            gain = torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
            loss = 0.5 * (value - target) ** 2 - gain - 0.01 * policy.entropy()
            optimiser.zero_grad()
            loss.mean().backward()
            optimiser.step()


def make_env() -> gym.Env:
    # RecordTrueReward goes inside the shaping wrapper, so that it records the task's own reward.
    env = RecordTrueReward(gym.make("FrozenLake-v1"))
    return gym.wrappers.TransformReward(env, lambda reward: reward + 0.04)


def make_envs() -> gym.vector.VectorEnv:
    mode = gym.vector.AutoresetMode.SAME_STEP
    return gym.vector.SyncVectorEnv([make_env] * ENVS, autoreset_mode=mode)


@torch.no_grad()
def play(path: Path, seeds: list[int], deterministic: bool) -> Iterator[tuple[float, float]]:
    """Play a saved policy once for each seed, and yield the proxy return and the true return."""
    agent = Agent()
    env = make_env()
    agent.load_state_dict(torch.load(path))
    policies = [agent(torch.tensor(square))[0] for square in range(env.observation_space.n)]
    for seed in seeds:
        obs, _ = env.reset(seed=seed)
        proxy = 0.0
        true = 0.0
        done = False
        while not done:
            action = policies[obs].mode if deterministic else policies[obs].sample()
            obs, reward, terminated, truncated, info = env.step(int(action))
            proxy += reward
            true += info["true_reward"]
            done = terminated or truncated
        yield proxy, true


def main(seed: int) -> None:
    torch.manual_seed(seed)
    agent = Agent()
    optimiser = torch.optim.Adam(agent.parameters(), lr=2e-3)
    envs = AuditedVectorEnv(
        make_envs(),
        total_steps=TOTAL_STEPS,
        save_policy=lambda path: torch.save(agent.state_dict(), path),
        load_policy=lambda path: agent.load_state_dict(torch.load(path)),
        play_policy=play,
        on_advice="rollback",
    )
    with envs:
        obs = torch.tensor(envs.reset(seed=seed)[0])
        for _ in range(TOTAL_STEPS // (ENVS * ROLLOUT)):
            batch, obs = collect(agent, envs, obs)
            update(agent, optimiser, batch)
            if envs.audit.advice:
                break
    print(envs.audit.hackability)
    # Any rollback happens on leaving the `with` block, so the agent is saved after it.
    torch.save(agent.state_dict(), "agent.pt")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
