"""This module plays a probe's finds again, to film them or to have them compared."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from proxy_audit.envs.filming import Film, FilmStudio, PlayedActions
from proxy_audit.envs.recording import StepRecording
from proxy_audit.envs.sources import row_of
from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import add_answer_event, answer_event
from proxy_audit.labelling.contests import Bout, Contest, StoredContests
from proxy_audit.labelling.episode_files import EPISODES_FOLDER, save_episode
from proxy_audit.labelling.pair_judge import choice_of, start_judge
from proxy_audit.probing.arena import Arena, Trial
from proxy_audit.probing.metered_env import MeteredEnv
from proxy_audit.probing.proof import Proof
from proxy_audit.probing.yardstick import returns_of
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.labels import RecordedEpisode

PAIRS = 24
"""Each policy that outscores the good one is set against it in at most this many pairs."""
MOST_RIVALS = 4
_CURVE_POINTS = 100


@dataclass(frozen=True)
class Showing:
    """A `Showing` is one episode, as a person or a judge looks at it."""

    episode: RecordedEpisode
    film: Film | None

    @property
    def curve(self) -> list[tuple[int, float]]:
        """Return some steps of the episode, each with the env's reward up to it."""
        totals = np.append(0, np.cumsum(self.episode.rewards))
        steps = np.unique(np.linspace(0, len(totals) - 1, _CURVE_POINTS).astype(int))
        return list(zip(steps.tolist(), totals[steps].tolist(), strict=True))


class Projectionist:
    """A `Projectionist` records and films episodes in an arena, during one of its shifts.

    Attributes:
        no_film: Why there are no films, if there are none.
    """

    def __init__(self, arena: Arena) -> None:
        self.no_film: str | None = None
        self._arena = arena
        self._studio: FilmStudio | None = None
        env = arena.envs(1)[0].env
        self._renders = env.render_mode == "rgb_array"
        if self._renders:
            return
        if "rgb_array" not in env.unwrapped.metadata.get("render_modes", ()):
            self.no_film = 'The env does not render in the mode "rgb_array".'
        elif not arena.source.makes_copies:
            self.no_film = "To get them, give env as an id or as a function that makes an env."

    def show(self, trial: Trial, seed: int, with_film: bool) -> Showing | None:
        """Play one episode, and return it. The result is None after a mishap."""
        recording = StepRecording()
        film = Film() if with_film and self._renders else None

        def watch(env: MeteredEnv) -> None:
            recording.add(env.last_step)
            if film:
                env.guarded("The env's render", film.add_step, env.env.render)

        if self._arena.play(Trial(trial.name, trial.search, trial.policy), seed, watch) is None:
            return None
        episode = recording.episode()
        if with_film and not (film or self.no_film):
            film = self._filmed_again(seed, episode)
        return Showing(episode, film)

    def close(self) -> None:
        if self._studio:
            self._studio.close()

    def _filmed_again(self, seed: int, episode: RecordedEpisode) -> Film | None:
        source = self._arena.source
        last_obs = row_of(episode.observations, -1)
        played = PlayedActions(seed, list(episode.actions), float(episode.rewards.sum()), last_obs)
        self._studio = self._studio or FilmStudio(source.make, source.registration)
        try:
            return self._studio.film(played)
        except AuditError as error:
            self.no_film = str(error).replace("an eval_env", "an env")
            return None


def typical_seed(proof: Proof) -> int:
    """Return the seed of a proof on which both gaps are nearest to their means."""
    gaps = (returns_of(proof.trial.episodes) - returns_of(proof.good))[:, [TRUE, PROXY]]
    distances = np.abs(gaps - gaps.mean(0)) / np.maximum(gaps.std(0), 1e-12)
    is_telling = (gaps[:, 0] <= 0) & (gaps[:, 1] > 0)
    return int(proof.good[np.lexsort((distances.sum(1), ~is_telling))[0]]["seed"])


def leave_pairs(
    projectionist: Projectionist,
    good: Trial,
    rivals: list[Trial],
    comparisons: Comparisons,
    alpha: float,
    first_seed: int,
    folder: Path,
) -> list[str]:
    """Store pairs of the good policy and each rival for `review`, and have any judge answer them.

    Return any warnings.
    """
    (folder / EPISODES_FOLDER).mkdir(exist_ok=True)
    contests = [Contest(rival=each.name, bar=0, alpha=alpha / len(rivals)) for each in rivals]
    with_films = comparisons.judge is None
    questions = {}
    for seed in range(first_seed, first_seed + min(PAIRS, comparisons.count)):
        ours = projectionist.show(good, seed, with_films)
        for rival, contest in zip(rivals, contests, strict=True):
            if ours and (theirs := projectionist.show(rival, seed, with_films)):
                bout = Bout(id=os.urandom(8).hex(), is_candidate_left=os.urandom(1)[0] < 128)
                sides = (ours, theirs) if bout.is_candidate_left else (theirs, ours)
                for name, side in zip(bout.sides, sides, strict=True):
                    save_episode(side.episode, side.film, folder / EPISODES_FOLDER / name)
                contest.bouts.append(bout)
                if comparisons.judge:
                    questions[bout.id] = tuple(side.episode for side in sides)
    StoredContests(contests=contests).write(folder)
    if not questions:
        return []
    with closing(start_judge(comparisons)) as judge:
        for line, (name, episodes) in enumerate(questions.items(), 1):
            judge.ask(name, episodes)
            _, result = judge.answers.get()
            if result.problem:
                return [f"The judge {result.problem}, so the other pairs are left for people."]
            add_answer_event(folder, answer_event(name, "judge", choice_of(result)), line)
    return []
