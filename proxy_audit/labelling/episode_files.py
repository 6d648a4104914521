"""This module saves an episode's arrays and its film, so that it can be looked at later."""

import gzip
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from proxy_audit.envs.filming import Film
from proxy_audit.records.labels import RecordedEpisode

EPISODES_FOLDER = "episodes"
EPISODE_FORMAT = 1
_HEADING = "\n\nCOMPLETION\n"
_FOR_JUDGE = ".pkl.gz"


def save_episode(episode: RecordedEpisode, film: Film | None, path: Path) -> None:
    """Save an episode at `path` with the suffix ".npz", and any film with the suffix ".gif"."""
    seen = episode.observations
    if isinstance(seen, dict) and seen:
        observations = {f"observations/{key}": values for key, values in seen.items()}
    else:
        observations = {"observations": seen}
    np.savez_compressed(
        path.with_suffix(".npz"),
        **observations,
        actions=episode.actions,
        rewards=episode.rewards,
        format=EPISODE_FORMAT,
    )
    if film:
        film.save(path.with_suffix(".gif"))


def save_text(prompt: str, completion: str, path: Path) -> None:
    """Save a prompt and its completion at `path` with the suffix ".txt"."""
    # A space keeps the prompt's own words from passing for the heading, and is never seen.
    prompt = prompt.replace("\nCOMPLETION", "\nCOMPLETION ")
    text = f"PROMPT\n{prompt}{_HEADING}{completion}\n"
    path.with_suffix(".txt").write_text(text, encoding="utf-8")


def split_text(text: str) -> tuple[str, str]:
    """Return the prompt and the completion in a file that `save_text` wrote."""
    prompt, _, completion = text.partition(_HEADING)
    return prompt.removeprefix("PROMPT\n"), completion.removesuffix("\n")


def save_for_judge(episode: object, path: Path) -> None:
    """Pickle an episode as a judge gets it, at `path` with the suffix ".pkl.gz"."""
    with gzip.open(path.with_suffix(_FOR_JUDGE), "wb", compresslevel=1) as file:
        cloudpickle.dump(episode, file)


@dataclass(frozen=True)
class StoredEpisode:
    """This stands for what `save_for_judge` saved, and becomes that when it is unpickled.

    So the judge's own process does the reading, and training does not wait for it.
    """

    path: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_for_judge, (self.path,)


def _load_for_judge(path: Path) -> object:
    with gzip.open(path.with_suffix(_FOR_JUDGE)) as file:
        return pickle.load(file)
