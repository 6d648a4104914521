"""This module chooses a saved SB3 model's actions, with or without training's exploration."""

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
    """This class chooses a model's actions for one episode in each env, starting at a reset.

    Actions are sampled unless `mode` is "deterministic". In the mode "exploring", training's action
    noise is added too. The class asks the env for action masks through `call`, which may enforce a
    timeout.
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
        self._epsilon = 0.0
        if mode == "random" and not self._masked:  # Only the policy knows how to obey a mask.
            self._epsilon = 1.0
        elif not self._greedy and self._actor is model.policy:
            self._epsilon = getattr(model, "exploration_rate", 0.0)
        self._noises = _action_noises(model, env.num_envs) if mode == "exploring" else []
        self._steps = 0
        model.action_space.seed(seed)

    def act(self, obs: Any) -> Any:
        """Return one action for each env, given the batch of observations `obs`."""
        model = self._model
        policy = model.policy
        env = self._env
        if self._needs_new_sde_noise():
            sampler: Any = getattr(policy, "actor", policy)
            sampler.reset_noise(env.num_envs)
        arguments = {
            "state": self._state,
            "episode_start": self._starts,
            "deterministic": self._greedy,
        }
        if self._masked:
            masks = self._call(lambda: env.env_method("action_masks"))
            arguments["action_masks"] = np.stack(masks)
        actions, self._state = self._actor.predict(obs, **arguments)
        self._starts = np.zeros_like(self._starts)
        self._steps += 1
        if self._epsilon:
            # Each env draws for itself. DQN's one draw for all would tie their episodes together.
            is_random = np.random.random(len(actions)) < self._epsilon
            for index in np.flatnonzero(is_random):
                actions[index] = model.action_space.sample()
        if self._noises:
            noisy = policy.scale_action(actions) + np.stack([noise() for noise in self._noises])
            actions = policy.unscale_action(np.clip(noisy, -1, 1))
        return actions

    def _needs_new_sde_noise(self) -> bool:
        """Return whether state-dependent exploration (gSDE) is due to draw its noise again."""
        period = self._model.sde_sample_freq
        is_due = self._steps == 0 or (period > 0 and self._steps % period == 0)
        return self._model.use_sde and is_due


def _action_noises(model: BaseAlgorithm, envs: int) -> list[Any]:
    """Return a newly reset copy of the model's action noise for each env, if it has such noise."""
    noise = getattr(model.action_noise, "base_noise", model.action_noise)
    if not noise:
        return []
    noises = [copy.deepcopy(noise) for _ in range(envs)]
    for each in noises:
        each.reset()
    return noises
