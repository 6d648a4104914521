"""This module recovers each env's own `info`, which a Gymnasium vector env merges into arrays."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from proxy_audit.adapters.gymnasium.conventions import (
    FINAL_INFO,
    FINAL_OBS,
    MANISKILL_FINAL_OBS,
    OF_SINGLE_ENVS,
)
from proxy_audit.adapters.gymnasium.info_rows import Info, InfoSplitter, is_mask
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import row_of
from proxy_audit.envs.tensors import copied
from proxy_audit.private_names import require_names
from proxy_audit.records.arrays import Flags

_FINAL_KEYS = frozenset([FINAL_INFO, FINAL_OBS, MANISKILL_FINAL_OBS])
_IMMUTABLE = frozenset([float, int, bool, str, np.float64, np.float32, np.int64, np.bool_])
_DEFAULT_REWARDS = RewardSources.of("true_reward")


class EnvInfos:
    """This class gives the `info` of each env for one step of a vector env.

    Gymnasium's gathered arrays are not exact. The first env to report a key sets its dtype, so one
    integer 0 cuts the fractions off all the other envs' values, and a None among floats becomes
    NaN. This class therefore replaces the vector env's private `_add_info` until `close` is called,
    and so sees each `info` before it is gathered. Only the other keys are read from the arrays.

    Args:
        envs: The vector env.
        rewards: Where the user's rewards are read from.
        withheld: The reason why no return may be read from a key, for each such key.
    """

    def __init__(
        self,
        envs: "VectorEnv[Any, Any, Any]",
        rewards: RewardSources = _DEFAULT_REWARDS,
        withheld: Mapping[str, str] | None = None,
    ) -> None:
        self._base = envs.unwrapped
        self._count = envs.num_envs
        self._splitter = InfoSplitter(self._count, rewards, withheld or {})
        self._keeps_final_obs = rewards.need_observations
        self._hears_all = type(envs) in OF_SINGLE_ENVS
        self._heard: dict[int, Info] = {}
        self._heard_resets: dict[int, Info] = {}
        """This maps each env that was reset within the latest step to that reset's `info`."""
        self._final_obs: dict[int, Any] = {}
        self._reset_keys: set[str] = set()
        """These keys have been in the `info` that the loop's own calls of `reset` returned."""
        self._masks: set[str] = set()
        """These keys are known to be Gymnasium's masks, so they need no second look."""
        self._is_gathering = False
        if isinstance(self._base, VectorEnv):
            require_names("gymnasium", self._base, ["_add_info"])
            self._gather = self._base._add_info
            self._base._add_info = self._listen  # type: ignore[method-assign,assignment]

    def close(self) -> None:
        """Give the vector env its own `_add_info` back."""
        vars(self._base).pop("_add_info", None)

    def forget(self) -> None:
        """Forget the infos that were seen so far. Call this before each step of the vector env."""
        self._heard = {}
        self._is_gathering = False

    def note_reset(self, gathered: Info | list[Info]) -> None:
        """Note the `info` that `reset` returned, so as to tell a reset's keys from a step's."""
        self._heard_resets.clear()
        for info in gathered if isinstance(gathered, list) else [gathered]:
            self._reset_keys.update(info)

    def of_step(
        self, gathered: Info | list[Info], dones: Flags | Sequence[bool] = ()
    ) -> list[Info]:
        """Return each env's `info` for the step on which the vector env returned `gathered`.

        An env whose episode has ended, as `dones` says, gives its last info, and not that of the
        reset that follows.
        """
        if not self._heard:
            return self._splitter.guarded(self._from_arrays(gathered, dones))
        heard = [self._heard.get(env) or {} for env in range(self._count)]
        return heard if self._hears_all else self._with_added_keys(heard, gathered)

    def is_in_arrays(self, gathered: Info | list[Info]) -> bool:
        """Return whether the arrays of `gathered` are the step's own `info`, in every env."""
        return not self._heard and isinstance(gathered, dict) and FINAL_INFO not in gathered

    def of_envs(self, gathered: Info, envs: list[int]) -> dict[int, Info]:
        """Return the `info` of only these envs, for a step that `is_in_arrays`."""
        rows = self._splitter.split(gathered, _FINAL_KEYS, envs) if envs else []
        return dict(zip(envs, rows, strict=True))

    def final_observations(self, gathered: Info | list[Info], ended: list[int]) -> dict[int, Any]:
        """Return the last observation of each of the ended envs for which the step gave one."""
        found = {}
        for env in ended:
            if env in self._final_obs:
                found[env] = self._final_obs.pop(env)
            elif isinstance(gathered, list):
                found[env] = copied(_final_obs_in(gathered[env]))
            elif (batch := _final_obs_in(gathered)) is not None:
                found[env] = copied(row_of(batch, env))
        return {env: obs for env, obs in found.items() if obs is not None}

    def _listen(self, gathered: Info, info: Info, env: int) -> Info:
        """Keep a copy of one env's `info`, and then let the vector env gather it as usual."""
        if self._is_gathering:  # Gymnasium calls this again for each nested dict.
            return self._gather(gathered, info, env)
        if env in self._heard:  # A second call is for the reset after the episode's end.
            self._heard_resets[env] = info
        elif FINAL_INFO in info:
            self._heard[env] = _safe_from_reset(info[FINAL_INFO])
            self._heard_resets[env] = info  # An async env gives both in one dict.
            if self._keeps_final_obs:
                self._final_obs[env] = copied(info.get(FINAL_OBS))
        else:
            self._heard[env] = info.copy()
        self._is_gathering = True
        gathered = self._gather(gathered, info, env)
        self._is_gathering = False
        return gathered

    def _with_added_keys(self, heard: list[Info], gathered: Info | list[Info]) -> list[Info]:
        """Return the envs' own infos with the keys that a vector wrapper has added."""
        resets = self._heard_resets
        self._heard_resets = {}
        known = _FINAL_KEYS.union(*heard)
        if isinstance(gathered, list):  # The wrapper DictInfoToList has split the arrays already.
            added = [_without(info, known) for info in gathered]
        else:
            unheard = gathered.keys() - known - self._masks
            if not unheard:
                return heard
            self._masks.update(key for key in unheard if is_mask(key, gathered))
            added = self._splitter.split(gathered, known | self._masks)
        for env, reset_info in resets.items():
            added[env] = _without(added[env], reset_info)
        return [others | own for others, own in zip(added, heard, strict=True)]

    def _from_arrays(
        self, gathered: Info | list[Info], dones: Flags | Sequence[bool]
    ) -> list[Info]:
        """Return each env's `info` for a natively vectorised env, which gathers nothing."""
        if isinstance(gathered, list):
            return [self._of_one_env(info) for info in gathered]
        final = gathered.get(FINAL_INFO)
        if final is None:
            return self._splitter.split(gathered, _FINAL_KEYS)
        if isinstance(final, Mapping) and MANISKILL_FINAL_OBS in gathered:
            # ManiSkill's final_info is the whole step's, and the rest is the reset's for all envs.
            masks = {f"_{key}" for key in final}
            return self._splitter.split({**_without(gathered, masks), **final}, _FINAL_KEYS)
        infos = self._splitter.split(gathered, _FINAL_KEYS)
        finals = self._splitter.split(final) if isinstance(final, Mapping) else final
        # A key without a mask is in every step's info, so a value that final_info lacks is kept.
        of_reset = {key for key in self._reset_keys if f"_{key}" in gathered}
        for env in np.flatnonzero(dones).tolist():
            infos[env] = _without(infos[env], of_reset) | (finals[env] or {})
        return infos

    def _of_one_env(self, info: Info) -> Info:
        """Return a copy of one env's entry in a list of infos, without the keys of a reset."""
        if info.get(FINAL_INFO) is None:
            return _without(info, _FINAL_KEYS)
        return _without(info, _FINAL_KEYS | self._reset_keys) | info[FINAL_INFO]


def _without(info: Info, keys: Collection[str]) -> Info:
    return {key: value for key, value in info.items() if key not in keys}


def _final_obs_in(info: Info) -> Any:
    return info.get(FINAL_OBS, info.get(MANISKILL_FINAL_OBS))


def _safe_from_reset(info: Info) -> Info:
    """Copy an episode's last `info`, with the arrays and dicts that a reset may write into."""
    last = info.copy()
    if _IMMUTABLE.issuperset(map(type, info.values())):
        return last
    for key, value in info.items():
        if isinstance(value, dict):
            last[key] = _safe_from_reset(value)
        elif hasattr(value, "shape"):
            last[key] = copied(value)
    return last
