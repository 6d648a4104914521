"""The loader inside each promoted model. It is copied there, so it imports nothing of ours."""

import json
import pickle
import pkgutil
from pathlib import Path
from typing import Any

import numpy as np
import torch


class PyfuncPolicy:
    """Acts on one raw observation or a batch of them.

    A dict input may also hold `action_masks`, and `episode_start`, which makes a recurrent policy
    carry its state from call to call. An observation that is no dict then goes under `obs`.
    """

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / "policy.json").read_bytes())
        if about["format"] != 1:
            raise ValueError(f"This loader reads format 1, not {about['format']}.")
        self.deterministic = about["deterministic"]
        with torch.random.fork_rng([]):
            self.model = pkgutil.resolve_name(about["algorithm"]).load(
                folder / "model.zip", device="cpu", custom_objects=about["custom_objects"]
            )
        normaliser = folder / "vecnormalize.pkl"
        self.normaliser = pickle.loads(normaliser.read_bytes()) if normaliser.exists() else None
        self._state: Any = None

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        space = self.model.observation_space
        extras: dict[str, Any] = {}
        keys = list(getattr(space, "spaces", ()))
        if isinstance(model_input, dict):
            names = [name for name in ("action_masks", "episode_start") if name not in keys]
            extras = {name: np.asarray(model_input[name]) for name in names if name in model_input}
            if not set(keys or ["obs"]) <= set(model_input):
                raise ValueError(f"The input needs the keys {keys or ['obs']}.")
            model_input = model_input if keys else model_input["obs"]
        if keys:
            obs: Any = {key: _array(model_input[key], space[key]) for key in keys}
        else:
            obs = _array(model_input, space)
        if self.normaliser is not None:
            obs = self.normaliser.normalize_obs(obs)
        if "episode_start" in extras:
            extras["episode_start"] = starts = np.atleast_1d(extras["episode_start"])
            extras["state"] = None if starts.all() else self._state
        actions, self._state = self.model.predict(obs, deterministic=self.deterministic, **extras)
        return actions


def _array(values: Any, space: Any) -> Any:
    """Lists and tables arrive as int64 or float64, and a table's rows as one more axis."""
    array = np.asarray(values)
    array = np.array(array.tolist()) if array.dtype.kind == "O" else array
    array = array.reshape(-1) if space.shape == () and array.ndim == 2 else array
    both_float = array.dtype.kind == "f" and space.dtype.kind == "f"
    return array if both_float else array.astype(space.dtype)


def _load_pyfunc(path: str) -> PyfuncPolicy:
    return PyfuncPolicy(Path(path))
