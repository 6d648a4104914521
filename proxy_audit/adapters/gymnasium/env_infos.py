"""Each env's own `info`, from the dict of arrays in which a Gymnasium vector env gathers them."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import VectorEnv

Info = dict[str, Any]
_FINAL_INFO = "final_info"
FINAL_OBS = "final_obs"


class EnvInfos:
    """Replaces the vector env's private `_add_info`, to see each info before it is gathered.

    The gathered arrays are not exact. The first env to report a key sets its dtype, so one integer
    0 cuts the fractions off all the other envs' values, and a None among floats becomes NaN.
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
        vars(self._base).pop("_add_info", None)

    def forget(self) -> None:
        """Call before each step."""
        self._heard = {}
        self._is_gathering = False

    def of_step(self, gathered: Info | list[Info]) -> list[Info]:
        """Where an episode has ended, its last info, and not that of a reset in the same step."""
        heard = [self._heard.get(env) or {} for env in range(self._count)]
        if self._heard and not self._is_wrapped:
            return heard
        if isinstance(gathered, list):  # from DictInfoToList
            return [_last(others) | own for others, own in zip(gathered, heard, strict=True)]
        # What a vector wrapper added, or a natively vectorised env wrote, is only in the arrays.
        known = set().union(*heard, [_FINAL_INFO] if self._heard else [])
        unheard = [key for key in gathered if key not in known and not _is_mask(key, gathered)]
        if not unheard:
            return heard
        split = _split(gathered, unheard, self._count)
        return [_last(others) | own for others, own in zip(split, heard, strict=True)]

    def _listen(self, gathered: Info, info: Info, env: int) -> Info:
        if self._is_gathering:  # it calls itself for a nested dict
            return self._gather(gathered, info, env)
        if env not in self._heard:  # a second call is for the reset after the episode's end
            self._heard[env] = _last(info)
        self._is_gathering = True
        gathered = self._gather(gathered, info, env)
        self._is_gathering = False
        return gathered


def _last(info: Info) -> Info:
    if _FINAL_INFO in info:
        return {**info[_FINAL_INFO], FINAL_OBS: info.get(FINAL_OBS)}
    return info.copy()


def _is_mask(key: Any, gathered: Info) -> bool:
    return isinstance(key, str) and key.startswith("_") and key[1:] in gathered


def _split(gathered: Mapping[str, Any], keys: list[str], count: int) -> list[Info]:
    infos: list[Info] = [{} for _ in range(count)]
    for key in keys:
        values = gathered[key]
        if isinstance(values, dict):
            values = _split(values, [each for each in values if not _is_mask(each, values)], count)
        elif getattr(values, "shape", ()) == (count,):
            values = values.tolist()
        elif getattr(values, "shape", ())[:1] != (count,) and not _has_length(values, count):
            values = [values] * count  # it describes the whole batch
        present = gathered.get(f"_{key}", [True] * count)
        for info, value, is_present in zip(infos, values, present, strict=True):
            if is_present:
                info[key] = value
    return infos


def _has_length(values: Any, count: int) -> bool:
    return isinstance(values, list | tuple) and len(values) == count
