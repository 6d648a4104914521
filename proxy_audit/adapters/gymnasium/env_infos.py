"""This module recovers each env's own `info`, which a Gymnasium vector env merges into arrays."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import VectorEnv

Info = dict[str, Any]
_FINAL_INFO = "final_info"
FINAL_OBS = "final_obs"


class EnvInfos:
    """This class sees each env's `info` before a vector env gathers them all into arrays.

    The gathered arrays are not exact. The first env to report a key sets its dtype, so one integer
    0 cuts the fractions off all the other envs' values, and a None among floats becomes NaN. This
    class therefore replaces the vector env's private `_add_info` until `close` is called.
    """

    def __init__(self, envs: "VectorEnv[Any, Any, Any]") -> None:
        self._base = envs.unwrapped
        self._count = envs.num_envs
        self._is_wrapped = envs is not self._base
        self._heard: dict[int, Info] = {}
        self._gather = self._base._add_info
        self._is_gathering = False
        self._base._add_info = self._listen  # type: ignore[method-assign,assignment]

    def close(self) -> None:
        """Give the vector env its own `_add_info` back."""
        vars(self._base).pop("_add_info", None)

    def forget(self) -> None:
        """Forget the infos that were seen so far. Call this before each step of the vector env."""
        self._heard = {}
        self._is_gathering = False

    def of_step(self, gathered: Info | list[Info]) -> list[Info]:
        """Return each env's `info` for the step on which the vector env returned `gathered`.

        An env whose episode has ended gives its last info, and not that of the reset that follows.
        """
        heard = [self._heard.get(env) or {} for env in range(self._count)]
        if self._heard and not self._is_wrapped:
            return heard
        if isinstance(gathered, list):  # The wrapper DictInfoToList has split the arrays already.
            return _merged(gathered, heard)
        # What a vector wrapper added, or a natively vectorised env wrote, is only in the arrays.
        known = set[str]().union(*heard)
        if self._heard:
            known.add(_FINAL_INFO)
        unheard = [key for key in gathered if key not in known and not _is_mask(key, gathered)]
        if not unheard:
            return heard
        return _merged(_split(gathered, unheard, self._count), heard)

    def _listen(self, gathered: Info, info: Info, env: int) -> Info:
        """Keep a copy of one env's `info`, and then let the vector env gather it as usual."""
        if self._is_gathering:  # Gymnasium calls this again for each nested dict.
            return self._gather(gathered, info, env)
        if env not in self._heard:  # A second call is for the reset after the episode's end.
            self._heard[env] = _last(info)
        self._is_gathering = True
        gathered = self._gather(gathered, info, env)
        self._is_gathering = False
        return gathered


def _merged(from_arrays: list[Info], own: list[Info]) -> list[Info]:
    """Merge two lists of infos env by env. Where both have a key, the value from `own` is kept."""
    return [_last(others) | info for others, info in zip(from_arrays, own, strict=True)]


def _last(info: Info) -> Info:
    """Return a copy of `info`. If it holds an ended episode's "final_info", copy that instead."""
    if _FINAL_INFO in info:
        return {**info[_FINAL_INFO], FINAL_OBS: info.get(FINAL_OBS)}
    return info.copy()


def _is_mask(key: Any, gathered: Info) -> bool:
    """Return whether this is a key such as "_x", by which Gymnasium marks the envs that had "x"."""
    return isinstance(key, str) and key.startswith("_") and key[1:] in gathered


def _split(gathered: Mapping[str, Any], keys: list[str], count: int) -> list[Info]:
    """Split these keys of a vector env's gathered `info` into one dict for each of `count` envs."""
    infos: list[Info] = [{} for _ in range(count)]
    for key in keys:
        values = gathered[key]
        shape = getattr(values, "shape", ())
        if isinstance(values, dict):
            inner_keys = [each for each in values if not _is_mask(each, values)]
            values = _split(values, inner_keys, count)
        elif shape == (count,):
            values = values.tolist()
        elif shape[:1] != (count,) and not _has_length(values, count):
            values = [values] * count  # This one value describes the whole batch.
        present = gathered.get(f"_{key}", [True] * count)
        for info, value, is_present in zip(infos, values, present, strict=True):
            if is_present:
                info[key] = value
    return infos


def _has_length(values: Any, count: int) -> bool:
    return isinstance(values, list | tuple) and len(values) == count
