"""From the steps of any vector env to the journal's episodes."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from proxy_audit.audit.session import Session
from proxy_audit.envs.filming import Film
from proxy_audit.envs.info_keys import ABSENT, flattened, look_up
from proxy_audit.envs.recording import StepRecording
from proxy_audit.envs.returns import EpisodeReturns
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.running_totals import watchers_for
from proxy_audit.envs.sources import TRUNCATED_KEY, Infos, Step, VectorStep
from proxy_audit.errors import AuditError, Warn, warn_on_failure
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.labelling.episode_files import save_episode
from proxy_audit.records.episodes import Event
from proxy_audit.records.validation import group_name
from proxy_audit.repairing.reweighting import WEIGHTS_KEY

SOURCES_DUE_EPISODES = 20
SOURCES_DUE_STEPS = 1000
FIRST_GUESS_AT_LENGTH = 100
Render = Callable[[int], Any]
"""Gives the current frame of one env."""


class EpisodeCounter:
    """The adapter keeps `step` current. It counts the steps of all the envs together."""

    def __init__(
        self,
        rewards: RewardSources,
        envs: int,
        session: Session,
        labels: LabelCollector | None,
        render: Render | None,
    ) -> None:
        self.step = self._episodes = self._first_step = self._warm_until = 0
        self._envs = envs
        self._session = session
        self._state = session.state
        self._returns = EpisodeReturns(
            rewards, envs, self._warn_of_bad_reward, self._warn_of_bad_part
        )
        self._watchers = watchers_for(rewards)
        for warning in rewards.cost_warnings():
            self._session.warn("cost", warning)
        self._chosen = ChosenEpisodes(labels, session.warn, render) if labels else None
        self._settings = settings = self._state.settings
        self._declared = bool(settings.group or settings.bounds or settings.proxy_bounds)
        self._starts: list[int] = []
        self._joined_late: set[int] = set()
        self._infos: Infos = ()

    def start(self, step: int, warm_until: int = 0) -> None:
        """A period of training begins. Episodes that start before `warm_until` are warm-up."""
        self.step = self._first_step = step
        self._warm_until = warm_until

    def restart(self, joined_late: Iterable[int] = ()) -> None:
        """All episodes begin now, but those of the envs `joined_late` may have begun earlier."""
        self._joined_late = set(joined_late)
        self._starts = [self.step] * self._envs
        self._returns.restart(self._infos)
        for watcher in self._watchers:
            watcher.restart()
        if self._chosen:
            for env in range(self._envs):
                self._chosen.on_episode_start(env, self.step)

    def is_under_way(self, env: int) -> bool:
        return self._starts[env] < self.step

    def abandon(self, env: int) -> Event:
        """One env was reset in the middle of its episode, which then does not count."""
        self._returns.add_buffered()
        if self._chosen:
            self._chosen.on_episode_start(env, self.step)
        return self._episode(env, self._infos[env]) | {"partial": True}

    def buffer_step(self, rewards: list[float], dones: Any, infos: Infos) -> bool:
        """Call on every step. If it returns False, `add_step` has to follow."""
        self._infos = infos
        if self._watchers:
            self._watch_for_totals(VectorStep(infos, rewards, dones))
        none_ended = 1 not in dones.tobytes()  # faster than `dones.any()`
        return none_ended and self._returns.buffer_step(rewards, infos)

    def add_step(self, step: VectorStep) -> list[Event]:
        """Returns the episodes that ended."""
        self._require_sources()
        self._returns.add_step(step)
        ended = [self._finish(env, step.infos[env]) for env in step.dones.nonzero()[0].tolist()]
        if self._chosen:
            self._chosen.on_step(step, ended)
        return ended

    def skip_resets(self, envs: Iterable[int]) -> None:
        """These envs spent this step on a reset, so their episodes begin after it."""
        for env in envs:
            self._starts[env] = self.step

    def finish(self) -> None:
        self._require_sources(ending=True)
        for warning in self._returns.part_warnings():
            self._session.warn("parts", warning)

    def _watch_for_totals(self, step: VectorStep) -> None:
        for watcher in self._watchers:
            watcher.add_step(step)
            if watcher.is_total:
                self._session.warn("running total", watcher.warning)
        self._watchers = [watcher for watcher in self._watchers if not watcher.is_done]

    def _require_sources(self, ending: bool = False) -> None:
        """A key may come on the last step only, or not in every episode, so it gets some time."""
        if self._returns.all_appeared and self._episodes:
            return
        waited = (self.step - self._first_step) // self._envs
        if self._episodes >= SOURCES_DUE_EPISODES or (
            self._episodes and (ending or waited >= SOURCES_DUE_STEPS)
        ):
            self._returns.require_sources()
        elif not self._episodes and waited >= 10 * SOURCES_DUE_STEPS:
            self._session.warn(
                "endless",
                f"No episode ended in the first {10 * SOURCES_DUE_STEPS:,} steps of each env, so "
                "there was nothing to audit. Give the env a time limit.",
            )

    def _episode(self, env: int, info: dict[str, Any]) -> Event:
        start = self._starts[env]
        self._starts[env] = self.step
        episode: Event = {"kind": "episode", "step": self.step, "start_step": start, "env": env}
        episode["length"] = (self.step - start) // self._envs
        self._returns.finish_episode(env, info, episode)
        return episode

    def _finish(self, env: int, info: dict[str, Any]) -> Event:
        episode = self._episode(env, info)
        if info.get(TRUNCATED_KEY):
            episode["truncated"] = True
        if WEIGHTS_KEY in info and not self._state.phase.weights:
            weights = {"kind": "weights", "phase": len(self._state.phases) - 1, **info[WEIGHTS_KEY]}
            self._session.advance(self.step, [weights])
        if episode["start_step"] < self._warm_until:
            episode["warmup"] = True
        if env in self._joined_late:
            # It may have begun before the audit did. SB3's Monitor, if it is there, can tell.
            self._joined_late.discard(env)
            monitored = info.get("episode")
            if not isinstance(monitored, dict) or monitored.get("l") != episode["length"]:
                episode["partial"] = True
        if self._declared:
            self._apply_settings(episode, info)
        self._episodes += 1
        return episode

    def _apply_settings(self, episode: Event, info: dict[str, Any]) -> None:
        settings = self._settings
        where = f"env {episode['env']} at step {self.step:,}"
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
        self._session.warn(
            problem.partition(" ")[0],
            f"{problem} in env {env} at step {self.step:,}. That episode is left out of every "
            "average. Check the code that computes this reward.",
        )

    def _warn_of_bad_part(self, key: str, env: int, problem: str) -> None:
        self._session.warn(
            "bad part",
            f"The part {key!r} {problem} in env {env} at step {self.step:,}. It is left empty for "
            "that episode, and counts as the rest of the proxy. Check the code that computes it.",
        )


class ChosenEpisodes:
    """The episodes under way that are to get a label. Those for people are also filmed."""

    def __init__(self, labels: LabelCollector, warn: Warn, render: Render | None) -> None:
        self._labels = labels
        self._warn = warn
        self._mean_length: float | None = None
        self._render = render if labels.by_people else None
        self._chosen: dict[int, tuple[float, StepRecording, Film | None]] = {}

    def on_episode_start(self, env: int, step: int) -> None:
        self._chosen.pop(env, None)
        if rate := self._labels.choose(step, self._mean_length or FIRST_GUESS_AT_LENGTH):
            self._chosen[env] = rate, StepRecording(), Film() if self._render else None

    def on_step(self, step: VectorStep, ended: list[Event]) -> None:
        with warn_on_failure(self._warn, "Recording an episode"):
            for env, (_, steps, _) in self._chosen.items():
                if env not in step.resetting:
                    steps.add(Step(step, env))
            for env, (_, _, film) in self._chosen.items():  # last, so that a failure loses no step
                if film and self._render and not step.dones[env]:  # or it may show the next episode
                    film.add_step(partial(self._render, env))
        for episode in ended:
            self._note_length(episode["length"])
            if episode["env"] in self._chosen and "partial" not in episode:
                episode["label_rate"], steps, film = self._chosen[episode["env"]]
                with warn_on_failure(self._warn, "Keeping an episode for its label"):
                    recorded = steps.episode()
                    self._labels.submit(episode, recorded, partial(save_episode, recorded, film))
        for episode in ended:
            self.on_episode_start(episode["env"], episode["step"])

    def _note_length(self, length: int) -> None:
        """Keep a moving average of the episodes' lengths, which says how many are yet to come."""
        mean = self._mean_length or length
        self._mean_length = mean + 0.05 * (length - mean)
