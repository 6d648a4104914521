"""A saved model choosing actions, as it is served or as it explored in training."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.adapters.sb3.portable.loading import LIBRARIES
from proxy_audit.evaluation.players import ActionMode


class ActionSampler:
    """Chooses the actions of one episode in each env of `env`, from a reset.

    `call` runs whatever calls into the env.
    """

    def __init__(
        self,
        model: BaseAlgorithm,
        env: VecEnv,
        mode: ActionMode,
        seed: int,
        call: Callable[..., Any],
    ) -> None:
        self._model = model
        self._env = env
        self._greedy = mode == "deterministic"
        self._state: Any = None
        self._starts = np.ones(env.num_envs, bool)
        self._call = call
        self._masked = "action_masks" in inspect.signature(model.policy.predict).parameters
        # A subclass's own `predict` is what is served. On-policy training never calls it.
        is_overridden = not type(model).predict.__module__.startswith(LIBRARIES)
        as_in_training = mode == "exploring" and isinstance(model, OnPolicyAlgorithm)
        self._actor: Any = model if is_overridden and not as_in_training else model.policy
        explores = not self._greedy and self._actor is model.policy
        self._epsilon = getattr(model, "exploration_rate", 0.0) if explores else 0.0
        noise = model.action_noise if mode == "exploring" else None
        noise = getattr(noise, "base_noise", noise)
        self._noises = [copy.deepcopy(noise) for _ in range(env.num_envs)] if noise else []
        for each in self._noises:
            each.reset()
        self._steps = 0
        model.action_space.seed(seed)

    def act(self, obs: Any) -> Any:
        model = self._model
        policy = self._model.policy
        env = self._env
        period = model.sde_sample_freq
        if model.use_sde and (self._steps == 0 or (period > 0 and self._steps % period == 0)):
            sampler: Any = getattr(policy, "actor", policy)
            sampler.reset_noise(self._env.num_envs)
        arguments = {
            "state": self._state,
            "episode_start": self._starts,
            "deterministic": self._greedy,
        }
        if self._masked:
            arguments["action_masks"] = np.stack(self._call(lambda: env.env_method("action_masks")))
        actions, self._state = self._actor.predict(obs, **arguments)
        self._starts = np.zeros_like(self._starts)
        self._steps = self._steps + 1
        if self._epsilon:  # a coin for each env: DQN's one coin for all would tie them together
            for index in np.flatnonzero(np.random.random(len(actions)) < self._epsilon):
                actions[index] = model.action_space.sample()
        if self._noises:
            noisy = policy.scale_action(actions) + np.stack([noise() for noise in self._noises])
            actions = policy.unscale_action(np.clip(noisy, -1, 1))
        return actions
