"""An episode kept for a person to look at: its arrays, and a film where the env renders."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from proxy_audit.records.labels import RecordedEpisode

EPISODES_FOLDER = "episodes"
EPISODE_FORMAT = 1
MOST_FRAMES, FRAME_SIZE = 80, (300, 300)


class Film:
    """An episode as a GIF, of at most `MOST_FRAMES`, evenly spaced however long it runs."""

    def __init__(self) -> None:
        self._frames: list[Image.Image] = []
        self._steps, self._stride = 0, 1

    def add_step(self, render: Callable[[], Any]) -> None:
        if self._steps % self._stride == 0:
            frame = Image.fromarray(render())
            frame.thumbnail(FRAME_SIZE)
            self._frames.append(frame)
            if len(self._frames) > MOST_FRAMES:
                self._frames, self._stride = self._frames[::2], self._stride * 2
        self._steps += 1

    def add_last_step(self, render: Callable[[], Any]) -> None:
        """How an episode ends is never skipped."""
        self._steps = 0
        self.add_step(render)

    def save(self, path: Path) -> None:
        if self._frames:
            first, *rest = self._frames
            pace = [min(60 * self._stride, 240)] * len(rest) + [1000]
            first.save(path, "GIF", save_all=True, append_images=rest, duration=pace, loop=0)


def save_episode(episode: RecordedEpisode, film: Film | None, path: Path) -> None:
    """`path` lacks its suffix."""
    seen = episode.observations
    arrays = {f"observations/{k}": v for k, v in seen.items()} if isinstance(seen, dict) else {}
    arrays = arrays or {"observations": seen}
    arrays |= {"actions": episode.actions, "rewards": episode.rewards, "format": EPISODE_FORMAT}
    np.savez_compressed(path.with_suffix(".npz"), **arrays)
    if film:
        film.save(path.with_suffix(".gif"))
