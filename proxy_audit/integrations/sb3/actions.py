"""A saved model choosing actions, as it is served or as it explored in training."""

import copy
import inspect
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.evaluation.protocols import ActionMode


class ActionSampler:
    """Chooses the actions of one episode in each env of `env`, from a reset."""

    def __init__(self, model: BaseAlgorithm, env: VecEnv, mode: ActionMode, seed: int) -> None:
        self._model, self._env, self._greedy = model, env, mode == "deterministic"
        self._state: Any = None
        self._starts = np.ones(env.num_envs, bool)
        self._masked = "action_masks" in inspect.signature(model.predict).parameters
        self._epsilon = 0.0 if self._greedy else getattr(model, "exploration_rate", 0.0)
        noise = model.action_noise if mode == "exploring" else None
        noise = getattr(noise, "base_noise", noise)
        self._noises = [copy.deepcopy(noise) for _ in range(env.num_envs)] if noise else []
        for each in self._noises:
            each.reset()
        self._steps = 0
        model.action_space.seed(seed)

    def act(self, obs: Any) -> Any:
        model, policy, env = self._model, self._model.policy, self._env
        period = model.sde_sample_freq
        if model.use_sde and (self._steps == 0 or (period > 0 and self._steps % period == 0)):
            sampler: Any = getattr(policy, "actor", policy)
            sampler.reset_noise(self._env.num_envs)
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if self._masked else {}
        actions, self._state = policy.predict(obs, self._state, self._starts, self._greedy, **masks)
        self._starts, self._steps = np.zeros_like(self._starts), self._steps + 1
        if self._epsilon:  # a coin for each env: DQN's one coin for all would tie them together
            for index in np.flatnonzero(np.random.random(len(actions)) < self._epsilon):
                actions[index] = model.action_space.sample()
        if self._noises:
            noisy = policy.scale_action(actions) + np.stack([noise() for noise in self._noises])
            actions = policy.unscale_action(np.clip(noisy, -1, 1))
        return actions
