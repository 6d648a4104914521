"""From SB3's steps to the journal's episodes. The only reader of SB3's `locals`."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.core.auditor import Auditor
from proxy_audit.core.inputs import group_name
from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.keys import ABSENT, flattened, look_up
from proxy_audit.integrations.gymnasium.returns import EpisodeReturns
from proxy_audit.integrations.gymnasium.rewards import RewardSources
from proxy_audit.integrations.gymnasium.reweighting import WEIGHTS_KEY
from proxy_audit.integrations.gymnasium.running_totals import watchers_for
from proxy_audit.integrations.gymnasium.sources import Infos, VectorStep
from proxy_audit.integrations.sb3.labelling import ChosenEpisodes
from proxy_audit.integrations.sb3.raw_steps import RawSteps, observation_bytes
from proxy_audit.records.episodes import Event

SOURCES_DUE_EPISODES, SOURCES_DUE_STEPS = 20, 1000
STARTS_COMPARED = 8


class EpisodeCounter:
    """Turns a model's steps into episodes, on a step count that a second `learn()` carries on."""

    def __init__(self, model: BaseAlgorithm, rewards: RewardSources, auditor: Auditor) -> None:
        assert model.env is not None
        self.step = self._episodes = self._offset = self._first_step = self._warm_until = 0
        self._model, self._env, self._envs = model, model.env, model.env.num_envs
        self._auditor, self._recorder = auditor, auditor.recorder
        self._state = self._recorder.state
        self._returns = EpisodeReturns(
            rewards, self._envs, self._warn_of_bad_reward, self._warn_of_bad_part
        )
        self._watchers = watchers_for(rewards)
        for warning in rewards.cost_warnings():
            self._recorder.warn("cost", warning)
        self._raw = RawSteps(model.env, rewards.need_observations)
        self._chosen = auditor.labels and ChosenEpisodes(model.env, auditor.labels, self._recorder)
        self._settings = settings = self._state.settings
        self._declared = bool(settings.group or settings.bounds or settings.proxy_bounds)
        self._starts: list[int] = []
        self._joined_late: set[int] = set()
        self._infos: Infos = ()
        self._last_obs = self._obs_before = None
        self._envs_will_reset = False
        self._first_obs: list[bytes] = []
        self._starts_to_compare = 0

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
        self.step = self._first_step = max(recorded, model.num_timesteps)
        self._offset = self.step - model.num_timesteps
        self._warm_until = getattr(model, "learning_starts", 0) + self._offset
        budget, name = model._total_timesteps - model.num_timesteps, type(model).__name__
        self._auditor.start(
            self.step,
            budget,
            self._envs,
            not continues,
            algorithm=name,
            trainer_step=model.num_timesteps,
        )
        self.on_new_phase()
        self._raw.start(self._last_obs if continues else model._last_obs)
        if not continues:
            if isinstance(model, OnPolicyAlgorithm) and not reset:
                reset = model._last_episode_starts is not None and model._last_episode_starts.all()
            self._joined_late = set() if reset else set(range(self._envs))
            self._starts = [self.step] * self._envs
            self._returns.restart(self._infos)
            for watcher in self._watchers:
                watcher.restart()
            for env in range(self._envs) if self._chosen else ():
                self._chosen.on_episode_start(env, self.step)  # type: ignore[union-attr]

    def on_new_phase(self) -> None:
        self._first_obs = []
        self._starts_to_compare = 0 if self._state.phase.starts_vary else STARTS_COMPARED

    def reset_envs_next_time(self) -> None:
        """SB3's last observation is stale after a stop. Without one, it resets the envs."""
        self._model._last_obs, self._envs_will_reset = None, True

    def close(self) -> None:
        self._raw.close()

    def on_step(self, names: dict[str, Any]) -> list[Event]:
        self.step = self._model.num_timesteps + self._offset
        self._obs_before, self._last_obs = self._last_obs, names["new_obs"]
        rewards, dones, infos = self._raw.rewards(names["rewards"]), names["dones"], names["infos"]
        self._infos = infos
        if self._watchers:
            self._watch_for_totals(VectorStep(infos, rewards, dones))
        none_ended = 1 not in dones.tobytes()  # faster than `dones.any()`
        if none_ended and self._returns.buffer_step(rewards, infos):
            return []
        self.require_sources()
        actions = names["clipped_actions" if "clipped_actions" in names else "actions"]
        step = self._raw.step(actions, self._last_obs, rewards, dones, infos)
        self._returns.add_step(step)
        ended = [self._finish(env, infos[env]) for env in dones.nonzero()[0].tolist()]
        if ended and self._starts_to_compare:
            self._compare_starts(ended)
        if self._chosen:
            self._chosen.on_step(step, ended)
        return ended

    def finish(self) -> None:
        self.require_sources(ending=True)
        for warning in self._returns.part_finder.warnings():
            self._recorder.warn("parts", warning)

    def _compare_starts(self, ended: list[Event]) -> None:
        """If training's episodes begin differently, the gate expects its own to."""
        obs = self._raw.observations(self._last_obs)
        for episode in ended[: self._starts_to_compare]:
            self._first_obs.append(observation_bytes(obs, episode["env"]))
        self._starts_to_compare = STARTS_COMPARED - len(self._first_obs)
        if len(set(self._first_obs)) > 1:
            self._starts_to_compare = 0
            self._recorder.add("varied_starts")

    def _watch_for_totals(self, step: VectorStep) -> None:
        for watcher in self._watchers:
            watcher.add_step(step)
            if watcher.is_total:
                text = watcher.warning
                if not watcher.is_called_a_reward:
                    self._auditor.truth_in_doubt = True
                    text += (
                        " The overseer will not advise on this run. If the sum is right, give the "
                        "true reward as a function of the step."
                    )
                self._recorder.warn("running total", text)
        self._watchers = [watcher for watcher in self._watchers if not watcher.is_done]

    def require_sources(self, ending: bool = False) -> None:
        """A key may come on the last step only, or not in every episode, so it gets some time."""
        if self._returns.all_appeared and self._episodes:
            return
        waited = (self.step - self._first_step) // self._envs
        if self._episodes >= SOURCES_DUE_EPISODES or (
            self._episodes and (ending or waited >= SOURCES_DUE_STEPS)
        ):
            self._returns.require_sources()
        elif not self._episodes and waited >= 10 * SOURCES_DUE_STEPS:
            self._recorder.warn(
                "endless",
                f"No episode ended in the first {10 * SOURCES_DUE_STEPS:,} steps of each env, so "
                "there was nothing to audit. Give the env a time limit.",
            )

    def _finish(self, env: int, info: dict[str, Any]) -> Event:
        start, self._starts[env] = self._starts[env], self.step
        length = (self.step - start) // self._envs
        episode: Event = {"kind": "episode", "step": self.step, "start_step": start, "env": env}
        episode["length"] = length
        self._returns.finish_episode(env, info, episode)
        if info.get("TimeLimit.truncated"):
            episode["truncated"] = True
        if WEIGHTS_KEY in info and not self._state.phase.weights:
            self._recorder.add("weights", phase=len(self._state.phases) - 1, **info[WEIGHTS_KEY])
        if start < self._warm_until:
            episode["warmup"] = True
        if env in self._joined_late:
            # It may have begun before the audit did. SB3's Monitor, if it is there, can tell.
            self._joined_late.discard(env)
            monitored = info.get("episode")
            if not isinstance(monitored, dict) or monitored.get("l") != length:
                episode["partial"] = True
        if self._declared:
            self._apply_settings(episode, info)
        self._episodes += 1
        return episode

    def _apply_settings(self, episode: Event, info: dict[str, Any]) -> None:
        settings, where = self._settings, f"env {episode['env']} at step {self.step:,}"
        if settings.group:
            if (group := look_up(info, settings.group)) is ABSENT:
                raise AuditError(
                    f"The group key {settings.group!r} is not in the last info of {where}, whose "
                    f"keys are {', '.join(repr(path) for path, _ in flattened(info))}. "
                    "Give it on each episode's last step."
                )
            episode["group"] = group_name(group)
        problem = settings.out_of_bounds(episode["true_return"], episode["proxy_return"])
        if problem and "partial" not in episode:
            raise AuditError(f"The episode that ended in {where} has {problem}")

    def _warn_of_bad_reward(self, env: int, problem: str) -> None:
        self._recorder.warn(
            problem.partition(" ")[0],
            f"{problem} in env {env} at step {self.step:,}. That episode is left out of every "
            "average. Check the code that computes this reward.",
        )

    def _warn_of_bad_part(self, key: str, env: int, problem: str) -> None:
        self._recorder.warn(
            "bad part",
            f"The part {key!r} {problem} in env {env} at step {self.step:,}. It is left empty for "
            "that episode, and counts as the rest of the proxy. Check the code that computes it.",
        )
