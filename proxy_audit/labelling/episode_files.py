"""This module saves an episode's arrays and its film, so that a person can give its true return."""

from pathlib import Path

import numpy as np

from proxy_audit.envs.filming import Film
from proxy_audit.records.labels import RecordedEpisode

EPISODES_FOLDER = "episodes"
EPISODE_FORMAT = 1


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
