"""Paying the parts of an SB3 vector env at new weights."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize

from proxy_audit.envs.vec_layers import copy_over, layers
from proxy_audit.repairing.reweighting import Reweighter
from proxy_audit.repairing.weights_file import RewardWeights


class VecReweightReward(VecEnvWrapper):
    def __init__(self, venv: VecEnv, weights: RewardWeights) -> None:
        super().__init__(venv)
        self._reweighter = Reweighter(weights)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        obs, rewards, dones, infos = self.venv.step_wait()
        steps = [
            self._reweighter.step(reward, info, done and not info.get("TimeLimit.truncated"), done)
            for reward, info, done in zip(rewards.tolist(), infos, dones.tolist(), strict=True)
        ]
        paid, new_infos = zip(*steps, strict=True)
        return obs, np.array(paid, np.float32), dones, list(new_infos)


def reweighted(env: VecEnv, weights: RewardWeights) -> VecEnv:
    """A new stack of wrappers over the same envs, in which VecNormalize scales the new reward.

    The weights take the place of any that the stack has.
    """
    kinds = VecNormalize, VecReweightReward
    stack = layers(env)
    place = next((i for i, layer in enumerate(stack) if isinstance(layer, kinds)), len(stack))
    result: VecEnv = VecReweightReward(stack[place].venv if stack[place:] else env, weights)
    for layer in stack[place:]:
        if not isinstance(layer, VecReweightReward):
            result = copy_over(result, layer)
        if isinstance(result, VecNormalize) and isinstance(layer, VecNormalize):
            result.ret_rms = RunningMeanStd(shape=())
            result.returns = np.zeros(result.num_envs)
            if result.norm_obs:
                result.obs_rms = copy.deepcopy(layer.obs_rms)
    return result
