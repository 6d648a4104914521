"""An episode kept for a person to look at: its arrays, and a film where the env renders."""

from pathlib import Path

import numpy as np

from proxy_audit.envs.filming import Film
from proxy_audit.records.labels import RecordedEpisode

EPISODES_FOLDER = "episodes"
EPISODE_FORMAT = 1


def save_episode(episode: RecordedEpisode, film: Film | None, path: Path) -> None:
    """`path` lacks its suffix."""
    seen = episode.observations
    arrays = {f"observations/{k}": v for k, v in seen.items()} if isinstance(seen, dict) else {}
    arrays = arrays or {"observations": seen}
    arrays |= {"actions": episode.actions, "rewards": episode.rewards, "format": EPISODE_FORMAT}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)
    if film:
        film.save(path.with_suffix(".gif"))
