"""This module has saved SB3 policies play episodes that are recorded whole, to be compared."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from proxy_audit.adapters.sb3.eval_env import copy_for_filming
from proxy_audit.adapters.sb3.model_player import ModelPlayer
from proxy_audit.adapters.sb3.raw_steps import render
from proxy_audit.envs.behaviour import BehaviourWatcher
from proxy_audit.envs.filming import Film, FilmStudio, PlayedActions
from proxy_audit.envs.recording import StepRecording
from proxy_audit.envs.sources import Step, row_of
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.players import Batch, Recording, RecordingPlayer
from proxy_audit.records.labels import RecordedEpisode


class RecordingModelPlayer(ModelPlayer, RecordingPlayer):
    """This `ModelPlayer` also gives each episode's steps, its traits and, if asked, its film."""

    _studio: FilmStudio | None = None

    def record(self, batch: Batch, with_films: bool) -> Iterator[Recording]:
        seeds = range(batch.first_seed, batch.first_seed + batch.count)
        for first in range(0, batch.count, self.env.num_envs):
            yield from self._record_at_once(batch, seeds[first:][: self.env.num_envs], with_films)

    def close(self) -> None:
        if self._studio:
            self._studio.close()
        super().close()

    def _record_at_once(self, batch: Batch, seeds: range, with_films: bool) -> list[Recording]:
        """Play one episode for each seed, each in an env of its own."""
        steps = defaultdict[int, StepRecording](StepRecording)
        films = {env: Film() for env in range(len(seeds))} if with_films and self._renders else {}
        playing = set(range(len(seeds)))
        events = {}
        with (
            self._loaded(batch.snapshot) as (model, env),
            closing(
                self._steps(model, env, batch.mode, seeds[0], len(seeds), with_observations=True)
            ) as all_progress,
        ):
            parts = next(all_progress).episodes.part_names
            behaviour = BehaviourWatcher(env.num_envs, env.action_space, parts)
            for progress in all_progress:
                step = progress.step
                assert step is not None
                behaviour.add_step(step.actions, step.infos)
                for index in sorted(playing):
                    steps[index].add(Step(step, index))
                    if event := progress.episodes.ended.get(index):
                        playing.remove(index)
                        traits = behaviour.finish_episode(index, step.infos[index])
                        events[index] = event | {"traits": traits}
                    elif films:
                        frame = partial(self._watchdog.call, partial(render, env, index))
                        films[index].add_step(frame)
        recordings = []
        for index, seed in enumerate(seeds):
            episode = steps[index].episode()
            film = films.get(index) or (self._filmed_again(seed, episode) if with_films else None)
            recordings.append(Recording(seed, events[index], episode, film))
        return recordings

    def _filmed_again(self, seed: int, episode: RecordedEpisode) -> Film | None:
        """Film an episode in a copy of the env. After one failure, no more films are tried."""
        if self.why_no_films:
            return None
        last_obs = row_of(episode.observations, -1)
        played = PlayedActions(seed, list(episode.actions), float(episode.rewards.sum()), last_obs)
        try:
            self._studio = self._studio or FilmStudio(*copy_for_filming(self.env, self._made_from))
            return self._studio.film(played)
        except AuditError as error:
            self.why_no_films = str(error)
            return None
