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
