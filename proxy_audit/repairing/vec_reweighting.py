"""This module replaces an SB3 vector env's reward by a weighted sum of the terms in its infos."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecNormalize,
)

from proxy_audit.envs.sources import Step, VectorStep
from proxy_audit.envs.vec_layers import copy_over, layers
from proxy_audit.records.weights import WEIGHTS_KEY, Weights
from proxy_audit.repairing.relabelling import Relabeller, has_goals
from proxy_audit.repairing.reweighting import Reweighter, goal_functions
from proxy_audit.repairing.weights_file import RewardWeights


class VecReweightReward(VecEnvWrapper):
    """This wrapper pays each env of a `VecEnv` a weighted sum of the reward terms in its `info`.

    In goal envs, `env_method("compute_reward", ...)` uses the new weights too, as HER needs.
    """

    def __init__(self, venv: VecEnv, weights: RewardWeights) -> None:
        super().__init__(venv)
        self.weights_of_parts = weights.weights
        self._reweighter = Reweighter(weights)
        self._obs: Any = None
        self._actions: Any = None
        self._relabeller = None
        if has_goals(venv.observation_space):
            self._relabeller = Relabeller(weights, venv.observation_space)

    def reset(self) -> Any:
        self._obs = self.venv.reset()
        return self._obs

    def step_async(self, actions: Any) -> None:
        self._actions = actions
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        new_rewards = []
        new_infos = []
        ended = np.flatnonzero(dones).tolist()
        last_obs = {env: infos[env].get("terminal_observation") for env in ended}
        batch = VectorStep(infos, rewards.tolist(), dones, self._actions, self._obs, obs, last_obs)
        self._obs = obs
        for env in range(self.num_envs):
            step = Step(batch, env)
            new_reward, new_info = self._reweighter.step(step, step.done and not step.truncated)
            new_rewards.append(new_reward)
            new_infos.append(new_info)
        if self._relabeller:
            assert isinstance(obs, dict)
            for env, info in enumerate(new_infos):
                # After an episode's last step, `obs` already belongs to the next episode.
                current = {key: values[env] for key, values in obs.items()}
                reached = info["terminal_observation"] if dones[env] else current
                self._relabeller.record(reached, info)
        return obs, np.array(new_rewards, np.float32), dones, new_infos

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> list[Any]:
        if method_name != "compute_reward" or self._relabeller is None:
            return self.venv.env_method(method_name, *method_args, indices=indices, **method_kwargs)
        if indices is None:
            indices = range(self.num_envs)
        results = []
        for env in [indices] if isinstance(indices, int) else indices:
            functions = goal_functions(self.venv.has_attr, partial(self._method_of, env))
            results.append(self._relabeller.rewards(functions, *method_args, **method_kwargs))
        return results

    def _method_of(self, env: int, name: str) -> Callable[..., Any]:
        """Return a function that calls the method `name` of the env with the index `env`."""
        return lambda *arguments: self.venv.env_method(name, *arguments, indices=[env])[0]


def reweighting_layer(env: VecEnv) -> VecReweightReward | None:
    """Return the wrapper that reweights all the envs of `env` together, if there is one."""
    return next((each for each in layers(env)[::-1] if isinstance(each, VecReweightReward)), None)


def weights_paid_by(env: VecEnv) -> Weights | None:
    """Return the nonzero weights at which `env` pays its parts, or None if it is not reweighted."""
    layer = reweighting_layer(env)
    if layer:
        return nonzero(layer.weights_of_parts)
    base = env.unwrapped
    if isinstance(base, DummyVecEnv | SubprocVecEnv) and base.has_attr(WEIGHTS_KEY):
        return nonzero(base.get_attr(WEIGHTS_KEY, 0)[0])
    return None


def nonzero(weights: Weights) -> Weights:
    return {key: weight for key, weight in weights.items() if weight}


def reweighted(env: VecEnv, weights: RewardWeights) -> VecEnv:
    """Return a new stack of wrappers over the same envs, which pays the reward at these weights.

    The weights replace any that the stack already has. They are applied before `VecNormalize`, so
    that the new reward is what gets normalised. The new `VecNormalize` starts with fresh reward
    statistics.
    """
    kinds = VecNormalize, VecReweightReward
    stack = layers(env)
    place = next((i for i, layer in enumerate(stack) if isinstance(layer, kinds)), len(stack))
    outer_layers = stack[place:]
    inner_env = outer_layers[0].venv if outer_layers else env
    result: VecEnv = VecReweightReward(inner_env, weights)
    for layer in outer_layers:
        if not isinstance(layer, VecReweightReward):
            result = copy_over(result, layer)
        if isinstance(result, VecNormalize) and isinstance(layer, VecNormalize):
            result.ret_rms = RunningMeanStd(shape=())
            result.returns = np.zeros(result.num_envs)
            if result.norm_obs:
                result.obs_rms = copy.deepcopy(layer.obs_rms)
    return result
