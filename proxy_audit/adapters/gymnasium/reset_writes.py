"""This module recovers the values that a reset inside `step` overwrites in a simulator's `info`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from proxy_audit.envs.info_keys import flattened
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.errors import Warn

_MOST_AXES = 2
"""A reward is a number or a vector for each env, so tensors with more axes are not watched."""


class ResetWrites:
    """This class decides which value counts, where a reset changes a tensor in a step's `info`.

    If only resets ever write the tensor, the reset's value is the episode's result. If steps write
    it too and the reset sets it to 0, the step's value counts. Any other value could belong to
    either episode. From then on the tensor is NaN at the end of every episode, since leaving out
    only the episodes in which it changed would bias the rest.

    Args:
        info: The simulator's `info` as it is before the first step.
        count: The number of envs.
        warn: This is called when a tensor first becomes NaN.
    """

    def __init__(self, info: Mapping[str, Any], count: int, warn: Warn) -> None:
        self._count = count
        self._warn = warn
        self._written_by_steps: set[str] = set()
        self._in_doubt: set[str] = set()
        self._latest = self._tensors(info)
        self._before_reset: dict[str, Any] = {}
        self._after_reset: dict[str, Any] = {}
        self._reset_envs = np.zeros(count, bool)

    def before_step(self) -> None:
        """Forget any reset so far, as a reset between two steps loses nothing."""
        self._before_reset = {}
        self._after_reset = {}
        self._reset_envs[:] = False

    def note_writes(self, info: Mapping[str, Any]) -> None:
        """Note which tensors have changed since the last look, with no reset in between."""
        earlier = self._latest
        self._latest = self._tensors(info)
        for path, values in self._latest.items():
            if path not in earlier or not np.array_equal(values, earlier[path], equal_nan=True):
                self._written_by_steps.add(path)

    def note_reset(self, info: Mapping[str, Any], envs: Any) -> None:
        """Note what the reset of `envs` has left in `info`. Call `note_writes` before the reset."""
        self._before_reset = self._before_reset or self._latest
        self._latest = self._tensors(info)
        self._after_reset = self._latest
        self._reset_envs[envs] = True

    def restored(self, info: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """Return a copy of a step's `info`, with the values that count for the ended episodes."""
        result = dict(info)
        for key, values in info.items():
            path = f"{prefix}{key}"
            if isinstance(values, dict):
                result[key] = self.restored(values, f"{path}.")
            elif path in self._written_by_steps and self._needs_restoring(path):
                result[key] = self._restored_tensor(path, to_numpy(values))
        return result

    def _needs_restoring(self, path: str) -> bool:
        if path not in self._before_reset or path not in self._after_reset:
            return False
        return path in self._in_doubt or bool(self._changes(path).any())

    def _changes(self, path: str) -> Any:
        """Return a mask of the entries that this step's reset changed in the tensor at `path`."""
        return ~np.isclose(
            self._before_reset[path], self._after_reset[path], rtol=0, atol=0, equal_nan=True
        )

    def _restored_tensor(self, path: str, values: Any) -> Any:
        changes = self._changes(path)
        if path not in self._in_doubt and values[changes].any():
            self._in_doubt.add(path)
            self._warn(
                f"overwritten {path}",
                f"Both the env's steps and its resets write values into extras[{path!r}], so an "
                "episode's last value is unknown. Returns that are read from it are left out from "
                "now on. Put a clone in extras on each step, and let no reset write into that.",
            )
        if path not in self._in_doubt:
            return np.where(changes, self._before_reset[path], values)
        unknown = values.astype(float)
        unknown[self._reset_envs] = np.nan
        return unknown

    def _tensors(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Return a copy of each tensor of numbers in `info` that has a row for each env."""
        tensors = {}
        for path, values in flattened(info):
            shape = getattr(values, "shape", ())
            if shape[:1] == (self._count,) and len(shape) <= _MOST_AXES:
                tensors[path] = to_numpy(values)
        return {path: each for path, each in tensors.items() if each.dtype.kind in "biuf"}
