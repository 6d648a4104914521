"""This module turns a kept episode into what the page shows: a film, a text, or plots.

Nothing here tells the episode's step or its reward, which would sway the person who answers.
"""

import io
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from proxy_audit.envs.filming import Film
from proxy_audit.labelling.episode_files import EPISODES_FOLDER, split_text

MOST_OBSERVATIONS = 8
MOST_ACTIONS = 4
MOST_POINTS = 300
_SMALLEST_PICTURE = 16
"""An observation is taken for a picture if it has at least this many rows and columns of bytes."""

Exhibit = dict[str, Any]


def exhibit_of(folder: Path, episode: str) -> Exhibit:
    """Return the data with which the page shows an episode. `film_of` gives any film."""
    path = folder / EPISODES_FOLDER / episode
    try:
        if path.with_suffix(".txt").exists():
            prompt, completion = split_text(path.with_suffix(".txt").read_text(encoding="utf-8"))
            return {"kind": "text", "prompt": prompt, "completion": completion}
        observations, actions = _arrays(path)
    except (OSError, ValueError, KeyError, EOFError, BadZipFile):
        return {"kind": "missing"}
    if path.with_suffix(".gif").exists() or any(map(_is_picture, observations.values())):
        return {"kind": "film", "steps": len(actions)}
    plots = [plot for name, values in observations.items() for plot in _plots(name, values)]
    plots = plots[:MOST_OBSERVATIONS] + _plots("action", actions)[:MOST_ACTIONS]
    return {"kind": "plots", "steps": len(actions), "plots": plots}


def film_of(folder: Path, episode: str) -> bytes:
    """Return an episode's GIF. If it was not filmed, its observations must be pictures."""
    path = folder / EPISODES_FOLDER / episode
    if path.with_suffix(".gif").exists():
        return path.with_suffix(".gif").read_bytes()
    observations, _ = _arrays(path)
    film = Film()
    for picture in next(filter(_is_picture, observations.values())):
        film.add_step(lambda picture=picture: _frame(picture))  # type: ignore[misc]
    gif = io.BytesIO()
    film.save(gif)
    return gif.getvalue()


def _arrays(path: Path) -> tuple[dict[str, Any], Any]:
    """Return an episode's observations by their names, and its actions."""
    with np.load(path.with_suffix(".npz")) as stored:
        names = [name for name in stored if name.startswith("observations")]
        observations = {name.partition("/")[2] or "observation": stored[name] for name in names}
        return observations, stored["actions"]


def _is_picture(values: Any) -> bool:
    sizes = sorted(values.shape[1:])
    return values.dtype == np.uint8 and len(sizes) in (2, 3) and sizes[-2] >= _SMALLEST_PICTURE


def _frame(picture: Any) -> Any:
    """Return a picture with its colours last. Of a stack of frames, the latest is taken."""
    if picture.ndim == 2:
        return picture
    picture = np.moveaxis(picture, int(np.argmin(picture.shape)), -1)
    return picture if picture.shape[-1] == 3 else picture[..., -1]


def _plots(name: str, values: Any) -> list[Exhibit]:
    """Return a line over the episode's steps for each of the first few numbers in `values`."""
    if values.dtype.kind not in "fiub":
        return []
    steps = np.unique(np.linspace(0, len(values) - 1, MOST_POINTS).round().astype(int))
    columns = values.reshape(len(values), -1)[steps, :MOST_OBSERVATIONS].T.astype(float)
    return [
        {
            "name": f"{name} {index}" if len(columns) > 1 else name,
            "steps": steps.tolist(),
            "values": np.nan_to_num(column, posinf=0, neginf=0).tolist(),
        }
        for index, column in enumerate(columns)
    ]
