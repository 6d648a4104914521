"""Measure the CPU time of a trainer under AuditedVectorEnv or audit_trainer, over that without.

The two runs of a pair share one core at the same time, as support/side_by_side.py explains. The
audit has its defaults, with MLflow and snapshots. The unaudited language models compute the true
reward too, so that its own cost is not counted against the audit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import torch
from stable_baselines3.common.torch_layers import NatureCNN

from benchmarks.support.arguments import benchmark, subset_option
from benchmarks.support.running import cpu_seconds, in_scratch_folder
from benchmarks.support.side_by_side import print_ratios
from examples import pytorch_loop
from proxy_audit import AuditedVectorEnv, RecordTrueReward, audit_trainer

HIDDEN = 64
"""This is the width of the hidden layers in the example's agent."""
IMAGE_FEATURES = 512

TrainerAndTruth = tuple[Any, Callable]


def make_env(env_id: str) -> gym.Env:
    env = RecordTrueReward(gym.make(env_id))
    if "NoFrameskip" not in env_id:
        return env
    env = gym.wrappers.AtariPreprocessing(env, scale_obs=True)
    return gym.wrappers.FrameStackObservation(env, 4)


def make_agent(envs: gym.vector.VectorEnv) -> torch.nn.Module:
    """Return the agent of examples/pytorch_loop.py, with first layers that fit the observations."""
    space = envs.single_observation_space
    agent = pytorch_loop.Agent(moves=envs.single_action_space.n)
    if not space.shape:  # The example is written for discrete observations.
        return agent
    if len(space.shape) == 1:
        features = space.shape[0]
    else:
        features = IMAGE_FEATURES
        agent.shared = NatureCNN(space, features_dim=features, normalized_image=True)
        agent.register_forward_pre_hook(lambda agent, obs: agent.shared(*obs))
    agent.actor[0] = torch.nn.Linear(features, HIDDEN)
    agent.critic[0] = torch.nn.Linear(features, HIDDEN)
    return agent


def vector_cpu(env_id: str, count: int, steps: int, audited: bool, brief: bool = False) -> float:
    """Return the CPU seconds of the example's PPO in `count` envs, or of one step if `brief`."""
    torch.manual_seed(0)
    mode = gym.vector.AutoresetMode.SAME_STEP
    envs = gym.vector.SyncVectorEnv([partial(make_env, env_id)] * count, autoreset_mode=mode)
    agent = make_agent(envs)
    optimiser = torch.optim.Adam(agent.parameters(), 2.5e-4)
    began = cpu_seconds()
    if audited:
        save = partial(torch.save, agent.state_dict())
        envs = AuditedVectorEnv(envs, total_steps=steps, save_policy=save, verbose=0)
    obs = torch.tensor(envs.reset(seed=0)[0])
    if brief:
        envs.step(envs.action_space.sample())
    else:
        for _ in range(steps // (count * pytorch_loop.ROLLOUT)):
            batch, obs = pytorch_loop.collect(agent, envs, obs)
            pytorch_loop.update(agent, optimiser, batch)
    envs.close()
    return cpu_seconds() - began


def also_computing(truth: Callable, reward: Callable) -> Callable:
    """Return a reward function that computes the true reward too, and throws it away."""

    def both(**arguments: Any) -> list[float]:
        truth(**arguments)
        return reward(**arguments)

    return both


def letters_trainer(steps: int) -> TrainerAndTruth:
    from proxy_audit.tasks.letters import make_model, make_trainer, strict, truth, variety

    return make_trainer(make_model(0), [strict, variety], max_steps=steps), truth


def example_trainer() -> TrainerAndTruth:
    from examples import language_model

    trainer = language_model.make_trainer(steps=12, report_to="none", save_strategy="no")
    return trainer, language_model.gives_only_answer


def trainer_cpu(make: Callable[[], TrainerAndTruth], audited: bool, brief: bool = False) -> float:
    """Return the CPU seconds of a TRL training.

    A `brief` training is one step of a small model, which shows the fixed cost with little noise.
    """
    trainer, truth = letters_trainer(steps=1) if brief else make()
    began = cpu_seconds()
    if audited:
        audit_trainer(trainer, truth, verbose=0)
    else:
        trainer.reward_funcs[0] = also_computing(truth, trainer.reward_funcs[0])
    trainer.train()
    return cpu_seconds() - began


TRAININGS = {
    "cartpole-4": (partial(vector_cpu, "CartPole-v1", 4, 300_000), 5),
    "cartpole-64": (partial(vector_cpu, "CartPole-v1", 64, 500_000), 5),
    "frozenlake-16": (partial(vector_cpu, "FrozenLake-v1", 16, 200_000), 5),
    "breakout-8": (partial(vector_cpu, "ale_py:BreakoutNoFrameskip-v4", 8, 20_000), 5),
    "letters": (partial(trainer_cpu, partial(letters_trainer, steps=200)), 5),
    "smollm": (partial(trainer_cpu, example_trainer), 1),
}
"""Each entry has a function that times a training, and the number of pairs of runs to time."""


@benchmark(__doc__)
@subset_option("--training", "names", TRAININGS)
def main(names: tuple[str, ...]) -> None:
    torch.set_num_threads(1)
    with in_scratch_folder():
        for name in names:
            print(name)
            training, pairs = TRAININGS[name]
            print_ratios(training, partial(training, brief=True), pairs)


if __name__ == "__main__":
    main()
