"""An episode kept for a person to look at: its arrays, and a film where the env renders."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from proxy_audit.integrations.gymnasium.recording import RecordedEpisode

EPISODES_FOLDER = "episodes"
REPLAY_FORMAT = 1
MOST_FRAMES, FRAME_SIZE = 80, (300, 300)


class Film:
    """At most `MOST_FRAMES`, evenly spaced however long the episode runs."""

    def __init__(self) -> None:
        self._frames: list[Image.Image] = []
        self._steps, self._stride = 0, 1

    def shoot(self, env: Any, index: int) -> None:
        if self._steps % self._stride == 0:
            frame = Image.fromarray(env.env_method("render", indices=[index])[0])
            frame.thumbnail(FRAME_SIZE)
            self._frames.append(frame)
            if len(self._frames) > MOST_FRAMES:
                self._frames, self._stride = self._frames[::2], self._stride * 2
        self._steps += 1

    def save(self, path: Path) -> None:
        if self._frames:
            first, *rest = self._frames
            pace = [min(60 * self._stride, 240)] * len(rest) + [1000]
            first.save(path, "GIF", save_all=True, append_images=rest, duration=pace, loop=0)


def save_replay(run_dir: Path, name: str, episode: RecordedEpisode, film: Film | None) -> None:
    folder = run_dir / EPISODES_FOLDER
    folder.mkdir(exist_ok=True)
    seen = episode.observations
    arrays = {f"observations/{k}": v for k, v in seen.items()} if isinstance(seen, dict) else {}
    arrays = arrays or {"observations": seen}
    arrays |= {"actions": episode.actions, "rewards": episode.rewards, "format": REPLAY_FORMAT}
    np.savez_compressed(folder / f"{name}.npz", **arrays)
    if film:
        film.save(folder / f"{name}.gif")
