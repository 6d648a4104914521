"""This module lets MLflow load and serve a saved SB3 policy as a pyfunc model."""

import inspect
import json
from functools import partial
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd

from .loading import load_policy
from .observations import ObservationPipeline

ABOUT_FILE = "policy.json"
"""This file names the policy's algorithm and files, and says whether it acts deterministically."""
PACKAGE_FORMAT = 2
"""This is the version of the served model's layout. The loader reads no other version."""


class PyfuncPolicy:
    """MLflow serves this class, which gives a saved policy's actions for raw observations.

    docs/serving.md lists the forms that the input may take.
    """

    def __init__(self, folder: Path) -> None:
        about = json.loads((folder / ABOUT_FILE).read_bytes())
        if about["format"] != PACKAGE_FORMAT:
            raise ValueError(f"This loader reads format {PACKAGE_FORMAT}, not {about['format']}.")
        self.policy = load_policy(folder, about["algorithm"], about["files"])
        self.model = self.policy.model
        self.normaliser = self.policy.normaliser
        self.deterministic = about["deterministic"]
        self.pipeline = ObservationPipeline(self.policy)
        self.takes_masks = "action_masks" in inspect.signature(self.model.policy.predict).parameters
        self._state: Any = None

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """Return the action for one raw observation, or the actions for a batch of them.

        The input may also hold `action_masks` and `episode_start`. `params` is ignored.
        """
        columns, rows = self._columns(model_input)
        obs = {key: self._array(columns.pop(key), key, rows) for key in self.pipeline.input_spaces}
        arguments = {}
        starts = None
        unknown = columns.keys() - {"action_masks", "episode_start"}
        if unknown and self.takes_masks and "action_masks" not in columns:
            raise ValueError(f"This policy takes action_masks, and not {sorted(unknown)}.")
        if "action_masks" in columns:
            arguments["action_masks"] = _numbers(columns["action_masks"]).astype(bool)
        if "episode_start" in columns:
            starts = arguments["episode_start"] = np.atleast_1d(columns["episode_start"]).astype(
                bool
            )
            arguments["state"] = None if starts.all() else self._state
        actions, self._state = self.model.predict(
            self.pipeline.apply(obs, starts), deterministic=self.deterministic, **arguments
        )
        return actions

    def _columns(self, given: Any) -> tuple[dict[str, Any], int | None]:
        """Return the input's columns by name, and its row count (None unless it is a table)."""
        keys = list(self.pipeline.input_spaces)
        rows = None
        if isinstance(given, list) and given and isinstance(given[0], dict):
            given = pd.DataFrame(given)
        if isinstance(given, pd.DataFrame):
            rows = len(given)
            named = {k: given[k] for k in (*keys, "action_masks", "episode_start") if k in given}
            # Each of the other columns holds one number of the observation.
            rest = given.drop(columns=list(named))
            given = ({"obs": rest} if rest.size else {}) | named
        columns = dict(given) if isinstance(given, dict) else {"obs": given}
        if not set(keys) <= set(columns):
            raise ValueError(f"The input needs the keys {keys}.")
        return columns, rows

    def _array(self, values: Any, key: str, rows: int | None) -> Any:
        """Return `values` as an array whose shape and type suit the observation `key`.

        Lists and tables arrive as int64 or float64, and a table's observations may be flattened.
        `rows` is the table's number of rows, or None if the input was no table.
        """
        array = _numbers(values)
        space = self.pipeline.input_spaces[key]
        for each in (space, self.pipeline.frame_spaces[key]) if rows else ():
            if array.shape[1:].count(1) >= array.ndim - 2 and array[0].size == np.prod(each.shape):
                array = array.reshape(rows, *each.shape)
        array = array.reshape(-1) if space.shape == () and array.ndim == 2 else array
        both_float = array.dtype.kind == "f" and space.dtype.kind == "f"
        return array if both_float else array.astype(space.dtype)


def _numbers(values: Any) -> Any:
    """Return `values` as a numeric array, even if they are a column whose cells hold arrays."""
    array = np.asarray(values)
    return np.array(array.tolist()) if array.dtype.kind == "O" else array


def _enforce_for_other_models(enforce: Any, data: Any, schema: Any, flavor: Any = None) -> Any:
    """Apply MLflow's schema check `enforce`, unless the model is one that this module loaded."""
    return data if flavor == __name__ else enforce(data, schema, flavor)


def _load_pyfunc(path: str) -> PyfuncPolicy:
    """Load the policy in the folder `path`. MLflow calls this function by its name."""
    # No MLflow signature admits both a single observation and a batch, float64 for float32, or an
    # optional tensor. So the signature describes the usual input, and `predict` does the checking.
    enforce = getattr(mlflow.pyfunc, "_enforce_schema", None)
    if enforce and getattr(enforce, "func", None) is not _enforce_for_other_models:
        mlflow.pyfunc._enforce_schema = partial(_enforce_for_other_models, enforce)
    return PyfuncPolicy(Path(path))
