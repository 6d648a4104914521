"""From SB3's steps to the journal's episodes. The only reader of SB3's `locals`."""

from functools import partial
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.core.auditor import Auditor
from proxy_audit.integrations.gymnasium.episodes import EpisodeCounter
from proxy_audit.integrations.gymnasium.rewards import RewardSources
from proxy_audit.integrations.sb3.eval_env import env_name
from proxy_audit.integrations.sb3.raw_steps import RawSteps, observation_bytes, render
from proxy_audit.records.episodes import Event

STARTS_COMPARED = 8


class ModelEpisodes:
    """Turns a model's steps into episodes, on a step count that a second `learn()` carries on."""

    def __init__(self, model: BaseAlgorithm, rewards: RewardSources, auditor: Auditor) -> None:
        env = model.env
        assert env is not None
        self._model, self._env, self._envs, self._offset = model, env, env.num_envs, 0
        self._auditor, self._state = auditor, auditor.recorder.state
        frames = partial(render, env) if env.render_mode == "rgb_array" else None
        self._counter = EpisodeCounter(rewards, self._envs, auditor, frames)
        self._raw = RawSteps(env, rewards.need_observations)
        self._last_obs = self._obs_before = None
        self._envs_will_reset = False
        self._first_obs: list[bytes] = []
        self._starts_to_compare = 0

    @property
    def step(self) -> int:
        return self._counter.step

    def counts_for(self, model: BaseAlgorithm) -> bool:
        return model is self._model and model.env is self._env

    def start(self, learn_locals: dict[str, Any]) -> None:
        model, recorded = self._model, self._state.step
        reset = learn_locals.get("reset_num_timesteps") or not model.num_timesteps
        reset, self._envs_will_reset = reset or self._envs_will_reset, False
        continues = (
            not reset
            and recorded == self.step == model.num_timesteps + self._offset
            # After a callback's stop, SB3 holds the observation before the last.
            and any(model._last_obs is obs for obs in (self._last_obs, self._obs_before))
        )
        if not continues:
            self._auditor.resume_from(model.num_timesteps)
        step = max(recorded, model.num_timesteps)
        self._offset = step - model.num_timesteps
        self._counter.start(step, getattr(model, "learning_starts", 0) + self._offset)
        budget, name = model._total_timesteps - model.num_timesteps, type(model).__name__
        self._auditor.start(
            step,
            budget,
            self._envs,
            not continues,
            algorithm=name,
            env=env_name(self._env),
            seed=None if model.seed is None else int(model.seed),
            trainer_step=model.num_timesteps,
        )
        self.on_new_phase()
        self._raw.start(self._last_obs if continues else model._last_obs)
        if not continues:
            if isinstance(model, OnPolicyAlgorithm) and not reset:
                reset = model._last_episode_starts is not None and model._last_episode_starts.all()
            self._counter.restart(joined_late=() if reset else range(self._envs))

    def on_new_phase(self) -> None:
        self._first_obs = []
        self._starts_to_compare = 0 if self._state.phase.starts_vary else STARTS_COMPARED

    def reset_envs_next_time(self) -> None:
        """SB3's last observation is stale after a stop. Without one, it resets the envs."""
        self._model._last_obs, self._envs_will_reset = None, True

    def close(self) -> None:
        self._raw.close()

    def on_step(self, names: dict[str, Any]) -> list[Event]:
        self._counter.step = self._model.num_timesteps + self._offset
        self._obs_before, self._last_obs = self._last_obs, names["new_obs"]
        rewards, dones, infos = self._raw.rewards(names["rewards"]), names["dones"], names["infos"]
        if self._counter.buffer_step(rewards, dones, infos):
            return []
        actions = names["clipped_actions" if "clipped_actions" in names else "actions"]
        step = self._raw.step(actions, self._last_obs, rewards, dones, infos)
        if (ended := self._counter.add_step(step)) and self._starts_to_compare:
            self._compare_starts(ended)
        return ended

    def finish(self) -> None:
        self._counter.finish()

    def _compare_starts(self, ended: list[Event]) -> None:
        """If training's episodes begin differently, the gate expects its own to."""
        obs = self._raw.observations(self._last_obs)
        for episode in ended[: self._starts_to_compare]:
            self._first_obs.append(observation_bytes(obs, episode["env"]))
        self._starts_to_compare = STARTS_COMPARED - len(self._first_obs)
        if len(set(self._first_obs)) > 1:
            self._starts_to_compare = 0
            self._auditor.recorder.add("varied_starts")
