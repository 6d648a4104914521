"""This module describes Isaac Lab's envs, and is the only one to use that library's private names.

They are `RewardManager._step_reward`, and the method `_reset_idx` of both kinds of env.
"""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AutoresetMode

from proxy_audit.adapters.gymnasium.conventions import FINAL_OBS, Conventions
from proxy_audit.adapters.gymnasium.reset_writes import ResetWrites
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.errors import Warn
from proxy_audit.records.arrays import Ints


class IsaacLab(Conventions):
    """This class describes `ManagerBasedRLEnv` and `DirectRLEnv`, which reset envs inside `step`.

    Their `info` is the env's own dict `extras`, which keeps each entry until it is overwritten.
    """

    withheld: Mapping[str, str] = {
        "log": "Isaac Lab's log holds means over the envs that were last reset. Name a term of "
        "the reward manager as 'reward_NAME', or put a tensor with a row for each env in extras."
    }
    final_obs_fix = "Set cfg.compute_final_obs = True, or put the reward in the env's extras."

    def __init__(self, envs: Any) -> None:
        super().__init__(envs)
        settings = getattr(self.base, "cfg", None)
        self.lacks_final_obs = not getattr(settings, "compute_final_obs", False)
        self._writes: ResetWrites
        self._reset_envs: Any = None

    def reset_by(self, options: Mapping[str, Any]) -> list[int]:
        return self._selected(None)

    def clock(self) -> Ints:
        return to_numpy(self.base.episode_length_buf)

    def before_step(self) -> None:
        self._writes.before_step()

    def read_info(self, gathered: Any) -> Any:
        self._writes.note_writes(self._extras())
        return {**self._reward_terms(), **self._writes.restored(gathered)}

    def can_film(self) -> bool:
        return False  # It renders one view of the whole scene.

    def open(self, warn: Warn) -> None:
        self._writes = ResetWrites(self._extras(), self.count, warn)
        if hasattr(self.base, "_reset_idx"):
            self._reset_envs = self.base._reset_idx
            self.base._reset_idx = self._watched_reset

    def close(self) -> None:
        if self._reset_envs:
            del self.base._reset_idx
            self._reset_envs = None

    def _autoreset_mode(self) -> AutoresetMode:
        return AutoresetMode.SAME_STEP  # Only recent versions say so in `metadata`.

    def _reward_terms(self) -> dict[str, Any]:
        """Return what each term of the reward manager paid on the latest step, as "reward_NAME"."""
        manager: Any = getattr(self.base, "reward_manager", None)
        if not hasattr(manager, "_step_reward"):
            return {}
        per_second = to_numpy(manager._step_reward).astype(float)
        paid = per_second.T * self.base.step_dt
        return {f"reward_{name}": row for name, row in zip(manager.active_terms, paid, strict=True)}

    def _extras(self) -> dict[str, Any]:
        """Return the entries of the env's `extras` that a reward may be read from."""
        skipped = {FINAL_OBS, *self.withheld}
        return {key: each for key, each in self.base.extras.items() if key not in skipped}

    def _watched_reset(self, env_ids: Any, *arguments: Any, **keywords: Any) -> Any:
        """Reset some envs as usual, and note what that changes in `extras`."""
        self._writes.note_writes(self._extras())
        result = self._reset_envs(env_ids, *arguments, **keywords)
        is_slice = isinstance(env_ids, slice)
        self._writes.note_reset(self._extras(), env_ids if is_slice else self._selected(env_ids))
        return result
