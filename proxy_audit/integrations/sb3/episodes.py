"""From SB3's steps to the journal's episodes. The only reader of SB3's `locals`."""

from collections.abc import Sequence
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.core.recorder import Recorder
from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.accumulators import Infos
from proxy_audit.integrations.gymnasium.returns import Returns
from proxy_audit.integrations.gymnasium.rewards import Rewards
from proxy_audit.integrations.gymnasium.sources import Batch
from proxy_audit.integrations.sb3.raw_steps import RawSteps
from proxy_audit.records.episodes import Record

SOURCES_DUE_EPISODES, SOURCES_DUE_STEPS = 20, 1000


class EpisodeCounter:
    """Counts steps on the audit's own clock, which a second `learn()` does not set back."""

    def __init__(
        self, model: BaseAlgorithm, rewards: Rewards, parts: Sequence[str], recorder: Recorder
    ) -> None:
        assert model.env is not None
        self.step = 0
        self.finished = 0
        self._model, self._env, self._recorder = model, model.env, recorder
        self._envs = model.env.num_envs
        self._returns = Returns(rewards, self._envs, self._spoilt, parts)
        self._raw = RawSteps(model.env, rewards.need_observations)
        settings = recorder.audit.settings
        self._declared = bool(settings.group or settings.bounds or settings.proxy_bounds)
        self._starts: list[int] = []
        self._joined_late: set[int] = set()
        self._offset = self._first_step = self._warm_until = 0
        self.batch: Batch | None = None
        self._infos: Infos = ()
        self._last_obs = self._obs_before = None

    def counts_for(self, model: BaseAlgorithm) -> bool:
        return model is self._model and model.env is self._env

    def begin(self, learn_locals: dict[str, Any], was_reset: bool) -> bool:
        """Returns whether the episodes under way were given up."""
        model, audit = self._model, self._recorder.audit
        reset = was_reset or learn_locals.get("reset_num_timesteps") or not model.num_timesteps
        continues = (
            not reset
            and audit.step == self.step == model.num_timesteps + self._offset
            # After a callback's stop, SB3 holds the observation before the last.
            and any(model._last_obs is obs for obs in (self._last_obs, self._obs_before))
        )
        self.step = self._first_step = max(audit.step, model.num_timesteps)
        self._offset = self.step - model.num_timesteps
        self._warm_until = getattr(model, "learning_starts", 0) + self._offset
        self._raw.begin(self._last_obs if continues else model._last_obs)
        if not continues:
            if isinstance(model, OnPolicyAlgorithm) and not reset:
                reset = model._last_episode_starts is not None and model._last_episode_starts.all()
            self._joined_late = set() if reset else set(range(self._envs))
            self._starts = [self.step] * self._envs
            self._returns.restart(self._infos)
        return not continues

    def end(self) -> None:
        self._raw.end()

    def on_step(self, names: dict[str, Any]) -> list[Record]:
        self.step = self._model.num_timesteps + self._offset
        self._obs_before, self._last_obs = self._last_obs, names["new_obs"]
        rewards, dones, infos = names["rewards"], names["dones"], names["infos"]
        self._infos = infos
        if 1 not in dones.tobytes() and self._returns.skim(self._raw.rewards(rewards), infos):
            return []
        actions = names["clipped_actions" if "clipped_actions" in names else "actions"]
        self.batch = self._raw.batch(actions, self._last_obs, rewards, dones, infos)
        self._returns.step(self.batch)
        return [self._finish(env, infos[env]) for env in dones.nonzero()[0].tolist()]

    def require_sources(self, ending: bool = False) -> None:
        """A key may come on the last step only, or not in every episode, so it gets some time."""
        if self._returns.all_appeared and self.finished:
            return
        waited = (self.step - self._first_step) // self._envs
        if self.finished >= SOURCES_DUE_EPISODES or (
            self.finished and (ending or waited >= SOURCES_DUE_STEPS)
        ):
            self._returns.require_sources()
        elif not self.finished and waited >= 10 * SOURCES_DUE_STEPS:
            self._recorder.note(
                "endless",
                f"No episode ended in the first {10 * SOURCES_DUE_STEPS:,} steps of each env, so "
                "there was nothing to audit. Give the env a time limit.",
            )

    def _finish(self, env: int, info: dict[str, Any]) -> Record:
        start, self._starts[env] = self._starts[env], self.step
        length = (self.step - start) // self._envs
        episode = {"kind": "episode", "step": self.step, "start_step": start, "env": env}
        episode |= {"length": length, **self._returns.take(env, info)}
        if info.get("TimeLimit.truncated"):
            episode["truncated"] = True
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
        self.finished += 1
        return episode

    def _apply_settings(self, episode: Record, info: dict[str, Any]) -> None:
        settings = self._recorder.audit.settings
        where = f"env {episode['env']} at step {self.step:,}"
        if settings.group:
            if settings.group not in info:
                raise AuditError(
                    f"The group key {settings.group!r} is not in the last info of {where}, whose "
                    f"keys are {', '.join(map(repr, info))}. Give it on each episode's last step."
                )
            group = info[settings.group]
            episode["group"] = None if group is None else str(group)[:200]
        problem = settings.out_of_bounds(episode["true_return"], episode["proxy_return"])
        if problem and "partial" not in episode:
            raise AuditError(f"The episode that ended in {where} has {problem}")

    def _spoilt(self, problem: str, env: int) -> None:
        self._recorder.note(
            problem.partition(" ")[0],
            f"{problem} in env {env} at step {self.step:,}. That episode is left out of every "
            "average. Check the code that computes this reward.",
        )
