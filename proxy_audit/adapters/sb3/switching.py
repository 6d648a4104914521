"""This module moves an SB3 model to a new reward, and clears what it has kept of the old one."""

import copy
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize
from stable_baselines3.her import HerReplayBuffer

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.buffer_checks import note_weights
from proxy_audit.errors import AuditError
from proxy_audit.repairing.vec_reweighting import weights_paid_by

Env = gym.Env[Any, Any] | VecEnv


def switch_reward(model: BaseAlgorithm, env: Env) -> None:
    """Make an SB3 model train in `env`, and learn from no reward but the one that `env` pays.

    Use this in place of `model.set_env` when the reward changes. The networks and the statistics of
    observations are kept, and the statistics of rewards start again. A replay buffer is emptied,
    and HER relabels in the new env. If an off-policy model has trained before, it then plays
    `learning_starts` steps with no update, so that `learn()` can go on at once.

    Args:
        model: This model is changed in place.
        env: This env or vector env pays the new reward, as `fix.wrap(model.get_env())` does.
    """
    move_to(model, env)
    forget_old_reward(model)
    if isinstance(model, OffPolicyAlgorithm) and model.num_timesteps:
        _refill(model)


def move_to(model: BaseAlgorithm, env: Env) -> None:
    """Make `model` train in `env`, keeping the observation statistics that its policy needs."""
    old = model.get_vec_normalize_env()
    if not isinstance(env, gym.Env | VecEnv):
        raise AuditError(
            f"The new reward must be given as an env, such as fix.wrap(env), not {env!r:.60}."
        )
    if isinstance(env, VecEnv):
        vector = env
    else:
        vector = sb3_private.wrapped_as_for_training(env, model.verbose)
    if vector.num_envs != model.n_envs:
        raise AuditError(
            f"The new reward comes in {vector.num_envs} envs, but the model trains on "
            f"{model.n_envs}. Give as many."
        )
    new = unwrap_vec_normalize(vector)
    if old and not new:
        new = copy.deepcopy(old)  # This copies the statistics and settings, but not the envs.
        new.set_venv(vector)
        vector = new
    elif old and new and old.norm_obs:
        new.obs_rms = copy.deepcopy(old.obs_rms)
    model.set_env(vector)


def forget_old_reward(model: BaseAlgorithm) -> None:
    """Reset the normaliser's return statistics and empty the replay buffer, for a new reward."""
    normaliser = model.get_vec_normalize_env()
    if normaliser:
        normaliser.ret_rms = RunningMeanStd(shape=())
    if not isinstance(model, OffPolicyAlgorithm) or model.replay_buffer is None:
        return
    env = model.get_env()
    assert env is not None
    buffer = model.replay_buffer
    buffer.reset()
    note_weights(buffer, env)
    if not isinstance(buffer, HerReplayBuffer):
        return
    sb3_private.forget_episodes(buffer)
    buffer.env = env  # `set_env` leaves the buffer relabelling in the old env.
    if weights_paid_by(env) is not None:
        # Only `info` has parts such as a cost of actions. A saved model keeps only the keywords.
        buffer.copy_info_dict = True
        model.replay_buffer_kwargs = {**model.replay_buffer_kwargs, "copy_info_dict": True}


def steps_to_refill(model: OffPolicyAlgorithm) -> int:
    """Return how many env steps an emptied replay buffer needs before updates may go on."""
    return max(model.learning_starts, model.batch_size)


def awaits_an_episode(model: OffPolicyAlgorithm) -> bool:
    """Return whether the model uses HER, and its buffer has no whole episode to sample yet."""
    buffer = model.replay_buffer
    return isinstance(buffer, HerReplayBuffer) and not buffer.ep_length.any()


def _refill(model: OffPolicyAlgorithm) -> None:
    """Play the model's policy, with no updates, until its replay buffer can be sampled."""
    gradient_steps = model.gradient_steps
    model.gradient_steps = 0
    try:
        model.learn(steps_to_refill(model), reset_num_timesteps=False)
        while awaits_an_episode(model):
            model.learn(steps_to_refill(model), reset_num_timesteps=False)
    finally:
        model.gradient_steps = gradient_steps
