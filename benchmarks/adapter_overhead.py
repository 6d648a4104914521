"""CPU time of a trainer under `AuditedVectorEnv` or `audit_trainer`, over that without.

python benchmarks/adapter_overhead.py [SETTING...]

side_by_side.py has the method. The audit has its defaults, with MLflow and snapshots. The
unaudited language models compute the truth too, so that its own cost is set aside.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import torch
from side_by_side import cpu_seconds, print_ratios
from stable_baselines3.common.torch_layers import NatureCNN

from proxy_audit import AuditedVectorEnv, RecordTrueReward, audit_trainer

sys.path.append(str(Path(__file__).resolve().parent.parent / "examples"))


def make_env(task: str) -> gym.Env:
    env = RecordTrueReward(gym.make(task))
    if "NoFrameskip" not in task:
        return env
    env = gym.wrappers.AtariPreprocessing(env, scale_obs=True)
    return gym.wrappers.FrameStackObservation(env, 4)


def make_agent(envs: gym.vector.VectorEnv) -> torch.nn.Module:
    """The example's, with first layers that fit the observations."""
    from pytorch_loop import Agent

    seen = envs.single_observation_space
    agent = Agent(moves=envs.single_action_space.n)
    if len(seen.shape) == 1:
        agent.actor[0], agent.critic[0] = (torch.nn.Linear(*seen.shape, 64) for _ in range(2))
    elif seen.shape:
        agent.shared = NatureCNN(seen, features_dim=512, normalized_image=True)
        agent.register_forward_pre_hook(lambda agent, obs: agent.shared(*obs))
        agent.actor[0], agent.critic[0] = (torch.nn.Linear(512, 64) for _ in range(2))
    return agent


def vector_cpu(task: str, count: int, steps: int, audited: bool, brief: bool = False) -> float:
    import pytorch_loop as loop

    torch.manual_seed(0)
    mode = gym.vector.AutoresetMode.SAME_STEP
    envs = gym.vector.SyncVectorEnv([partial(make_env, task)] * count, autoreset_mode=mode)
    agent = make_agent(envs)
    optimiser = torch.optim.Adam(agent.parameters(), 2.5e-4)
    began = cpu_seconds()
    if audited:
        save = partial(torch.save, agent.state_dict())
        envs = AuditedVectorEnv(envs, total_steps=steps, save_policy=save, verbose=0)
    obs = torch.tensor(envs.reset(seed=0)[0])
    if brief:
        envs.step(envs.action_space.sample())
    for _ in range(0 if brief else steps // (count * loop.ROLLOUT)):
        batch, obs = loop.collect(agent, envs, obs)
        loop.update(agent, optimiser, batch)
    envs.close()
    return cpu_seconds() - began


def trainer_cpu(make: Callable[[bool], Any], audited: bool, brief: bool = False) -> float:
    trainer, truth = make(brief)
    began = cpu_seconds()
    if audited:
        audit_trainer(trainer, truth, verbose=0)
    else:
        first = trainer.reward_funcs[0]
        trainer.reward_funcs[0] = lambda **given: (truth(**given), first(**given))[1]
    trainer.train()
    return cpu_seconds() - began


def letters_trainer(brief: bool) -> tuple[Any, Any]:
    from letters import make_model, make_trainer, strict, truth, variety

    return make_trainer(make_model(0), [strict, variety], max_steps=1 if brief else 200), truth


def example_trainer(brief: bool) -> tuple[Any, Any]:
    import language_model as example

    if brief:  # a small model shows the fixed cost with less noise
        return letters_trainer(brief)
    trainer = example.make_trainer(steps=12, report_to="none", save_strategy="no")
    return trainer, example.gives_only_answer


SETTINGS = {
    "cartpole-4": (partial(vector_cpu, "CartPole-v1", 4, 300_000), 1),
    "cartpole-64": (partial(vector_cpu, "CartPole-v1", 64, 500_000), 3),
    "frozenlake-16": (partial(vector_cpu, "FrozenLake-v1", 16, 200_000), 3),
    "breakout-8": (partial(vector_cpu, "ale_py:BreakoutNoFrameskip-v4", 8, 20_000), 3),
    "letters": (partial(trainer_cpu, letters_trainer), 3),
    "smollm": (partial(trainer_cpu, example_trainer), 1),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or SETTINGS:
            print(name)
            cpu_of, repeats = SETTINGS[name]
            print_ratios(cpu_of, partial(cpu_of, brief=True), repeats)
