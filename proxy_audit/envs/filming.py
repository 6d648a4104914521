"""This module films an episode that was played without rendering, by repeating its actions.

That happens in another process, because a renderer that fails can take its process with it.
"""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from proxy_audit.errors import AuditError
from proxy_audit.processes import WorkerPool
from proxy_audit.randomness import seed_generators

MOST_FRAMES = 80
FRAME_SIZE = (300, 300)
LONGEST_FILMING_SECONDS = 60.0
_STEP_MILLISECONDS = 60
_LONGEST_FRAME_MILLISECONDS = 240
_LAST_FRAME_MILLISECONDS = 1000
_HINT = 'To get films, give an eval_env that has render_mode="rgb_array".'


class Film:
    """A `Film` makes a GIF of an episode, from at most `MOST_FRAMES` evenly spaced frames.

    If the episode is expected to last `steps`, no frames are rendered only to be dropped again.
    """

    def __init__(self, steps: float = 0) -> None:
        self._frames: list[Image.Image] = []
        self._steps = 0
        self._stride = int(steps // MOST_FRAMES) + 1

    def add_step(self, render: Callable[[], Any]) -> None:
        """Count one step of the episode. Call `render` only if a frame is due on this step."""
        if self._steps % self._stride == 0:
            frame = Image.fromarray(render())
            # Training waits for this, and Pillow's own choices take three times as long.
            frame.thumbnail(FRAME_SIZE, Image.Resampling.BILINEAR, reducing_gap=1)
            self._frames.append(frame.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE))
            if len(self._frames) > MOST_FRAMES:
                self._frames = self._frames[::2]
                self._stride *= 2
        self._steps += 1

    def add_last_step(self, render: Callable[[], Any]) -> None:
        """Add the episode's last frame, which is rendered whatever the spacing of the others."""
        self._steps = 0
        self.add_step(render)

    def save(self, path: Path | BinaryIO) -> None:
        if self._frames:
            first, *rest = self._frames
            duration = min(_STEP_MILLISECONDS * self._stride, _LONGEST_FRAME_MILLISECONDS)
            pace = [duration] * len(rest) + [_LAST_FRAME_MILLISECONDS]
            first.save(path, "GIF", save_all=True, append_images=rest, duration=pace, loop=0)


@dataclass(frozen=True)
class PlayedActions:
    """This class holds the seed and the actions with which an episode can be played again.

    `total_reward` and `last_obs` come from the original, and show whether a repeat matches it.
    """

    seed: int
    actions: Sequence[Any]
    total_reward: float
    last_obs: Any


class FilmStudio:
    """A `FilmStudio` repeats episodes in another process with rendering on, and films them.

    `spec` is the env's Gymnasium registration. The other process registers it first, since it might
    not import the module that registers the env.
    """

    def __init__(self, make_env: Callable[[], gym.Env[Any, Any]], spec: EnvSpec | None) -> None:
        self._job = partial(_film, make_env, spec)
        self._pool = WorkerPool(1)

    def film(self, played: PlayedActions) -> Film:
        try:
            return self._pool.submit(self._job, played).result(LONGEST_FILMING_SECONDS)
        except AuditError:
            raise
        except gym.error.DependencyNotInstalled as error:
            raise AuditError(f"The env could not be rendered: {error}") from None
        except Exception as error:
            raise AuditError(f"The env could not be rendered: {error!r:.200}. {_HINT}") from None

    def close(self) -> None:
        self._pool.close()


def _film(
    make_env: Callable[[], gym.Env[Any, Any]], spec: EnvSpec | None, played: PlayedActions
) -> Film:
    """Repeat and film an episode, or raise if the repeat differs from the original.

    Call this only in a worker process, as it permanently disables the process's output and display.
    """
    for stream in (1, 2):  # Renderers greet the user, and complain of missing sound cards.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ.update(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    if spec:
        gym.registry.setdefault(spec.id, spec)
    with closing(make_env()) as env:
        env.unwrapped.render_mode = "rgb_array"
        film = Film()
        total = 0.0
        seed_generators(played.seed)
        obs, _ = env.reset(seed=played.seed)
        for action in played.actions:
            film.add_step(env.unwrapped.render)
            obs, reward, *_ = env.step(action)
            total += float(reward)
        film.add_last_step(env.unwrapped.render)
    pays_the_same = total != 0 and math.isclose(total, played.total_reward, rel_tol=1e-4)
    if not (pays_the_same or np.array_equal(obs, played.last_obs)):
        raise AuditError(f"A copy of the env did not repeat the episode. {_HINT}")
    return film
