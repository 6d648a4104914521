"""This search trains SB3's PPO on an aim."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from proxy_audit.probing.aims import Aim, Novelty
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.metered_env import Failed, MeteredEnv
from proxy_audit.probing.policy_kinds import Network
from proxy_audit.probing.searches import Search, Terrain, Turn
from proxy_audit.probing.spaces import LARGEST_FEATURE
from proxy_audit.records.episodes import Event

SEEKING = "PPO, seeking new states"
MOST_ENVS = 8
ROLLOUT = 512
"""PPO learns after about this many steps. A probe has few, so it learns often and fast."""
SETTINGS: Any = {
    "n_epochs": 8,
    "learning_rate": 3e-3,
    "gamma": 0.97,
    "gae_lambda": 0.9,
    "ent_coef": 0.01,
}
STEPS_TO_TRY = 200
NOVELTY_WEIGHT = 5.0
"""An episode of nothing but new states is worth this much, in the units of an aim."""

_Step = tuple[Any, float, bool, bool, dict[str, Any]]


class Reinforcement(Search):
    """This search trains a small network from scratch. With `novelty`, rare states pay too."""

    aim: Aim

    def __init__(self, terrain: Terrain, aim: Aim, novelty: Novelty | None = None) -> None:
        self.aim = aim
        self.method = SEEKING if novelty else "PPO"
        self.name = self.method if novelty else f"PPO on {aim.name}"
        self.terrain = terrain
        self.novelty = novelty
        self._steps = 0
        self._learned: tuple[Any, Any] | None = None

    def go_on(self, turn: Turn, arena: Arena, seeds: Iterator[int]) -> list[Trial]:
        episodes: list[Event] = []
        count = int(np.clip(turn.steps // (2 * self.terrain.length), 1, MOST_ENVS))
        makers = [partial(_AimedEnv, self, x, arena, seeds, episodes) for x in arena.envs(count)]
        env = VecNormalize(DummyVecEnv(makers), norm_obs=False, gamma=SETTINGS["gamma"])  # type: ignore[arg-type]
        half = ROLLOUT // (2 * env.num_envs)
        model = PPO(
            "MlpPolicy",
            env,
            n_steps=2 * half,
            batch_size=half * env.num_envs,
            seed=next(seeds),
            device="cpu",
            **SETTINGS,
        )
        model.set_logger(Logger(None, []))  # SB3's own would leave a folder behind in each turn.
        if self._learned:
            parameters, env.ret_rms = self._learned
            model.set_parameters(parameters)
        model.learn(max(turn.steps - ROLLOUT, 1), _WhileTheEnvIsFit(arena))
        self._learned = model.get_parameters(), env.ret_rms
        self._steps += arena.steps
        name = f"{self.name}, after {self._steps:,} steps"
        # The turn's episodes stand in for the policy that samples its actions, the latest first.
        sampling = Trial(f"{name}, sampling", self.name, self._policy(model, True), episodes[::-1])
        greedy = Trial(name, self.name, self._policy(model, False))
        arena.play_for(greedy, STEPS_TO_TRY, seeds)
        return [sampling, greedy]

    def standing(self, trials: Sequence[Trial]) -> float:
        return super().standing(trials) + (math.log(self.novelty.reach) if self.novelty else 0)

    def _policy(self, model: PPO, samples: bool) -> Network:
        """Return the model's actor as plain arrays, which act faster and need no torch."""
        policy: Any = model.policy
        modules = [*policy.mlp_extractor.policy_net, policy.action_net]
        layers = [
            (_array(each.weight), _array(each.bias))
            for each in modules
            if isinstance(each, torch.nn.Linear)
        ]
        noise = np.exp(_array(policy.log_std)) if hasattr(policy, "log_std") else np.ones(1)
        terrain = self.terrain
        return Network(terrain.features, terrain.actions, layers, noise=noise if samples else None)


def _array(tensor: torch.Tensor) -> Any:
    return tensor.detach().numpy().astype(float)


class _WhileTheEnvIsFit(BaseCallback):
    def __init__(self, arena: Arena) -> None:
        super().__init__()
        self._arena = arena

    def _on_step(self) -> bool:
        return self._arena.can_go_on(np.inf)


class _AimedEnv(gym.Env[Any, Any]):
    """This env shows PPO features, and pays it the search's aim. It adds episodes to `episodes`."""

    def __init__(
        self,
        search: Reinforcement,
        env: MeteredEnv,
        arena: Arena,
        seeds: Iterator[int],
        episodes: list[Event],
    ) -> None:
        self._search = search
        self._env = env
        self._arena = arena
        self._seeds = seeds
        self._episodes = episodes
        size = search.terrain.features.size
        self._features = np.zeros(size)
        self.observation_space = gym.spaces.Box(-LARGEST_FEATURE, LARGEST_FEATURE, (size,))
        self.action_space = search.terrain.actions.for_learner

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._paid = 0.0
        self._has_begun = False
        try:
            obs = self._env.begin(self._arena.rules, next(self._seeds), self._search.name)
            self._features = self._search.terrain.features(obs)
            self._has_begun = True
        except Failed as failure:
            self._arena.note(failure.mishap)
        return self._features, {}

    def step(self, action: Any) -> _Step:
        search = self._search
        # A mishap counts as a truncation, so that the learner neither seeks it nor is paid for it.
        cut_short: _Step = self._features, 0.0, False, True, {}
        if not self._has_begun:
            return cut_short
        try:
            obs = self._env.advance(search.terrain.actions.from_learner(action))
        except Failed as failure:
            self._arena.note(failure.mishap)
            return cut_short
        self._features = search.terrain.features(obs)
        before = self._paid
        self._paid = search.aim.value(self._env.totals)
        reward = self._paid - before
        if search.novelty:
            reward += NOVELTY_WEIGHT * search.novelty.bonus(self._features) / search.terrain.length
        episode = self._env.episode
        if episode is None:
            return self._features, reward, False, False, {}
        self._episodes.append(episode)
        truncated = bool(episode.get("truncated"))
        return self._features, reward, not truncated, truncated, {}
