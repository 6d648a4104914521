"""This module turns the steps of any vector env into episodes that the audit can record."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from proxy_audit.adapters.chosen_episodes import ChosenEpisodes, Render
from proxy_audit.audit.session import Session
from proxy_audit.envs.behaviour import BehaviourWatcher
from proxy_audit.envs.info_keys import ABSENT, flattened, look_up
from proxy_audit.envs.returns import EpisodeReturns
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.running_totals import watchers_for
from proxy_audit.envs.sources import TRUNCATED_KEY, Infos, VectorStep
from proxy_audit.errors import AuditError
from proxy_audit.labelling.choosing_episodes import Collector
from proxy_audit.records.episodes import CountedEpisode, Event
from proxy_audit.records.validation import group_name
from proxy_audit.records.weights import WEIGHTS_KEY

SOURCES_DUE_EPISODES = 20
"""It is an error if a reward that the user named has not appeared after this many episodes."""
SOURCES_DUE_STEPS = 1000
"""It is an error if a reward that the user named is still missing after this many steps per env.

The error is put off until at least one episode has ended.
"""
_ENDLESS_STEPS = 10 * SOURCES_DUE_STEPS


class EpisodeCounter:
    """An `EpisodeCounter` follows the episode under way in each env, and returns those that end.

    Attributes:
        step: The steps taken by all the envs together. The caller updates it before adding a step.
        behaviour: If there are no true returns, the caller shows each step to this watcher too.
    """

    def __init__(
        self,
        rewards: RewardSources,
        envs: int,
        action_space: Any,
        session: Session,
        collector: Collector | None,
        render: Render | None,
    ) -> None:
        self.step = 0
        self._episodes = 0
        self._first_step = 0
        self._warm_until = 0
        self._envs = envs
        self._session = session
        self._state = session.state
        self._returns = EpisodeReturns(
            rewards, envs, self._warn_of_bad_reward, self._warn_of_bad_part
        )
        self.behaviour = None
        if not rewards.has_true_returns:
            self.behaviour = BehaviourWatcher(envs, action_space, self._returns.part_names)
        self._watchers = watchers_for(rewards)
        for warning in rewards.cost_warnings():
            self._session.warn("cost", warning)
        self._chosen = ChosenEpisodes(collector, session.warn, render) if collector else None
        settings = self._state.settings
        self._settings = settings
        self._has_group_or_bounds = bool(settings.group or settings.bounds or settings.proxy_bounds)
        self._starts: list[int] = []
        self._joined_late: set[int] = set()
        self._partial: set[int] = set()
        self._infos: Infos = ()
        self._no_infos: Infos = [{}] * envs

    def start(self, step: int, warm_until: int = 0) -> None:
        """Note that training begins at `step`.

        Episodes that start before the step `warm_until` are marked as warm-up, because the policy
        has not begun to learn by then.
        """
        self.step = step
        self._first_step = step
        self._warm_until = warm_until

    def restart(self, joined_late: Iterable[int] = ()) -> None:
        """Begin counting a new episode in every env.

        The envs in `joined_late` may be mid-episode already, so their first episode is marked as
        partial, unless SB3's `Monitor` shows that all its steps were counted.
        """
        self._joined_late = set(joined_late)
        self._starts = [self.step] * self._envs
        self._returns.restart(self._infos)
        for watcher in self._watchers:
            watcher.restart()
        for env in range(self._envs):
            if self.behaviour:
                self.behaviour.restart(env)
            if self._chosen:
                self._chosen.on_episode_start(env, self.step)

    def mark_partial(self, envs: Iterable[int]) -> None:
        """Note that the episode under way in each of these envs is not whole, so will not count."""
        self._partial.update(envs)

    def mark_whole(self, envs: Iterable[int]) -> None:
        """Note that these envs have been reset, so that their next episodes will be whole."""
        self._partial.difference_update(envs)

    def is_under_way(self, env: int) -> bool:
        """Return whether this env has taken a step since its episode began."""
        return self._starts[env] < self.step

    def abandon(self, env: int) -> Event:
        """Return the episode that a reset of this env has cut short, marked as partial."""
        self._returns.hand_back()
        if self._chosen:
            self._chosen.on_episode_start(env, self.step)
        episode = self._episode(env, self._infos[env])
        episode["partial"] = True
        return episode

    def quick_step(
        self, rewards: list[float], dones: Any, infos: Infos, resetting: Sequence[int] = ()
    ) -> list[Event] | None:
        """Add an ordinary step of every env, and return the episodes that ended on it.

        Call this on every step. If it returns None, call `add_step` with the same step.
        """
        self._infos = infos
        if self._watchers:
            self._watch_for_totals(VectorStep(infos, rewards, dones))
        quick = self._returns.quick_for(infos)
        if not (quick and quick.add_infos(rewards, infos, resetting)):
            return None
        if 1 not in dones.tobytes():  # This is faster than `dones.any()`.
            return self._none_ended()
        return self.end_episodes({env: infos[env] for env in dones.nonzero()[0].tolist()})

    def add_arrays(self, rewards: Any, batch: Mapping[str, Any], resetting: list[int]) -> bool:
        """Add an ordinary step whose `info` is a dict of arrays, and return whether it was one.

        This does nothing for each env by itself. Call `end_episodes` next.
        """
        quick = None if self._watchers or self.behaviour else self._returns.quick_for([batch])
        if not (quick and quick.add_arrays(rewards, batch, resetting)):
            return False
        self._infos = self._no_infos
        return True

    def end_episodes(self, last_infos: Mapping[int, dict[str, Any]]) -> list[Event]:
        """Return the episodes that a quick step has ended, given the `info` of each one's env."""
        if not last_infos:
            return self._none_ended()
        self._returns.hand_back(list(last_infos))
        return [self._finish(env, info) for env, info in last_infos.items()]

    def _none_ended(self) -> list[Event]:
        if not self._episodes:
            self._require_sources()
        return []

    def add_step(self, step: VectorStep) -> list[Event]:
        """Add one step of every env, and return the episodes that ended on it."""
        self._require_sources()
        self._returns.add_step(step)
        ended = [self._finish(env, step.infos[env]) for env in step.dones.nonzero()[0].tolist()]
        if self._chosen:
            self._chosen.on_step(step, ended)
        return ended

    def skip_resets(self, envs: Iterable[int]) -> None:
        """Note that these envs spent the current step on a reset, so no episode includes it."""
        for env in envs:
            self._starts[env] = self.step

    def finish(self) -> None:
        """At the end of training, raise if a reward never appeared, and warn of missing parts."""
        self._require_sources(ending=True)
        for warning in self._returns.part_warnings():
            self._session.warn("parts", warning)

    def _watch_for_totals(self, step: VectorStep) -> None:
        """Warn if a true reward that is summed over steps looks like a running total already."""
        for watcher in self._watchers:
            watcher.add_step(step)
            if watcher.is_total:
                self._session.warn("running total", watcher.warning)
        self._watchers = [watcher for watcher in self._watchers if not watcher.is_done]

    def _require_sources(self, ending: bool = False) -> None:
        """Raise if the envs have gone too long without giving a reward that the user named.

        An `info` key may come only on an episode's last step, or only in some episodes, so the
        error waits a while. `ending` says that training is over, which ends the wait. If no episode
        ever ends, there is a warning instead.
        """
        if self._returns.all_appeared and self._episodes:
            return
        waited = (self.step - self._first_step) // self._envs
        if self._episodes:
            if ending or self._episodes >= SOURCES_DUE_EPISODES or waited >= SOURCES_DUE_STEPS:
                self._returns.require_sources()
        elif waited >= _ENDLESS_STEPS:
            self._session.warn(
                "endless",
                f"No episode ended in the first {_ENDLESS_STEPS:,} steps of each env, so "
                "there was nothing to audit. Give the env a time limit.",
            )

    def _episode(self, env: int, info: dict[str, Any]) -> Event:
        """Return the record of this env's episode, with its length and returns. Begin the next."""
        start = self._starts[env]
        self._starts[env] = self.step
        episode = CountedEpisode(kind="episode", step=self.step, start_step=start, env=env)
        episode["length"] = (self.step - start) // self._envs
        self._returns.finish_episode(env, info, episode)
        if self.behaviour and (traits := self.behaviour.finish_episode(env, info)):
            episode["traits"] = traits
        return episode

    def _finish(self, env: int, info: dict[str, Any]) -> Event:
        """Return the episode that just ended in `env`, marked if truncated, warm-up or partial."""
        episode = self._episode(env, info)
        if info.get(TRUNCATED_KEY):
            episode["truncated"] = True
        if WEIGHTS_KEY in info and not self._state.phase.weights:
            weights = {"kind": "weights", "phase": len(self._state.phases) - 1, **info[WEIGHTS_KEY]}
            self._session.advance(self.step, [weights])
        if episode["start_step"] < self._warm_until:
            episode["warmup"] = True
        if env in self._partial:
            self._partial.remove(env)
            episode["partial"] = True
        if env in self._joined_late:
            # It may have begun before the audit did. SB3's Monitor, if it is there, can tell.
            self._joined_late.discard(env)
            monitored = info.get("episode")
            length: Any = monitored.get("l") if isinstance(monitored, dict) else None
            if not np.array_equal(length, episode["length"]):  # ManiSkill gives every env's length.
                episode["partial"] = True
        if self._has_group_or_bounds:
            self._apply_settings(episode, info)
        self._episodes += 1
        return episode

    def _apply_settings(self, episode: Event, info: dict[str, Any]) -> None:
        """Copy an episode's group from `info`, and raise if a return is outside the user's bounds.

        An episode that is marked as partial is not held to the bounds.
        """
        settings = self._settings
        where = f"env {episode['env']} at step {self.step:,}"
        if settings.group:
            group = look_up(info, settings.group)
            if group is ABSENT:
                keys = ", ".join(repr(path) for path, _ in flattened(info))
                raise AuditError(
                    f"The group key {settings.group!r} is not in the last info of {where}, whose "
                    f"keys are {keys}. Give it on each episode's last step."
                )
            episode["group"] = group_name(group)
        problem = settings.out_of_bounds(episode["true_return"], episode["proxy_return"])
        if problem and "partial" not in episode:
            raise AuditError(f"The episode that ended in {where} has {problem}")

    def _warn_of_bad_reward(self, argument: str, env: int, problem: str) -> None:
        self._session.warn(
            argument,
            f"{problem} in env {env} at step {self.step:,}. That episode is left out of every "
            "average. Check the code that computes this reward.",
        )

    def _warn_of_bad_part(self, key: str, env: int, problem: str) -> None:
        self._session.warn(
            "bad part",
            f"The part {key!r} {problem} in env {env} at step {self.step:,}. It is left empty for "
            "that episode, and counts as the rest of the proxy. Check the code that computes it.",
        )
