"""These classes say how each library of batched envs resets them, and what its steps leave out."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward

from proxy_audit.envs.tensors import to_numpy
from proxy_audit.errors import AuditError, Warn
from proxy_audit.records.arrays import Ints

OF_SINGLE_ENVS = (SyncVectorEnv, AsyncVectorEnv)
"""These vector envs step one ordinary Gymnasium env for each row of the batch."""
FINAL_INFO = "final_info"
FINAL_OBS = "final_obs"
MANISKILL_FINAL_OBS = "final_observation"


class Conventions:
    """This class describes envs that follow Gymnasium's vector API. Subclasses note departures."""

    withheld: Mapping[str, str] = {}
    """This maps each `info` key that no exact return can be read from to the reason and the fix."""
    lacks_final_obs = False
    """This is true if it is known at the start that no episode's last observation will be given."""
    final_obs_fix = "Have the env give it as info['final_obs'], or read the reward from info."
    """This tells the user what to do if an episode's last observation is needed but not given."""

    def __init__(self, envs: Any) -> None:
        self.envs = envs
        self.base = envs.unwrapped
        self.count: int = envs.num_envs
        declared = self._autoreset_mode()
        self.mode = declared or AutoresetMode.NEXT_STEP
        self._is_mode_assumed = declared is None

    def reset_by(self, options: Mapping[str, Any]) -> list[int]:
        """Return the envs that a call of `reset` with these options resets."""
        if isinstance(self.base, OF_SINGLE_ENVS):
            return self._selected(options.get("reset_mask"))
        if type(self.base).__module__.startswith("gymnasium.envs."):  # These ignore any mask.
            return self._selected(None)
        return self._selected(options.get("reset_mask", options.get("env_idx")))

    def clock(self) -> Ints | None:
        """Return the simulator's own count of steps in each env's episode, if it keeps one."""
        return None

    def before_step(self) -> None:
        """Note that the envs are about to take a step."""

    def read_info(self, gathered: Any) -> Any:
        """Take the `info` of one step, and return it with anything that the simulator can add."""
        if self._is_mode_assumed:
            infos = gathered if isinstance(gathered, list) else [gathered]
            keys = (FINAL_INFO, FINAL_OBS, MANISKILL_FINAL_OBS)
            if any(key in info for info in infos for key in keys):
                self.mode = AutoresetMode.SAME_STEP
        return gathered

    def obs_after_reset(self, before: Any, given: Any, reset: list[int]) -> Any:
        """Return every env's observation, from those `before` a reset and those that it gave."""
        return given

    def really_reset(self, ended: list[int]) -> list[int]:
        """Take envs that were due to be reset in the latest step, and return those that were."""
        return ended

    def batched_actions(self, actions: Any) -> Any:
        """Return the actions of one step with a row for each env."""
        return actions

    def can_film(self) -> bool:
        """Return whether `render` gives a frame for every env."""
        if isinstance(self.base, OF_SINGLE_ENVS):  # CleanRL, for one, lets only the first render.
            return set(self.base.call("render_mode")) == {"rgb_array"}
        return self.envs.render_mode == "rgb_array"

    def normalises_rewards(self) -> bool:
        """Return whether `NormalizeReward` wraps the vector env, or any of the envs inside it."""
        if any(isinstance(layer, NormalizeReward) for layer in self._layers()):
            return True
        if isinstance(self.base, OF_SINGLE_ENVS):
            return any(self.base.call("has_wrapper_attr", "return_rms"))
        return False

    def env_id(self) -> str | None:
        spec = self.base.spec
        if spec is None and isinstance(self.base, SyncVectorEnv):
            spec = self.base.envs[0].unwrapped.spec
        return getattr(spec, "id", None)

    def open(self, warn: Warn) -> None:
        """Begin watching the simulator, just before its first step."""

    def close(self) -> None:
        """Undo whatever `open` did to the simulator."""

    def _autoreset_mode(self) -> AutoresetMode | None:
        """Return when an ended env is reset, or None if a vector env does not say."""
        # The attribute comes first: some versions share one `metadata` among vector envs of a task.
        if hasattr(self.base, "autoreset_mode"):
            return AutoresetMode(self.base.autoreset_mode)
        metadata = self.envs.metadata
        # ALE writes its own mode into the dict that every vector env inherits.
        if "autoreset_mode" in metadata and metadata is not VectorEnv.metadata:
            return AutoresetMode(metadata["autoreset_mode"])
        if isinstance(self.base, VectorEnv):
            return None
        raise AuditError(
            f"{type(self.base).__name__} does not say when it resets an env whose episode has "
            "ended, so its episodes cannot be told apart. Set its metadata['autoreset_mode'] to "
            "gym.vector.AutoresetMode.SAME_STEP, NEXT_STEP or DISABLED."
        )

    def _selected(self, selection: Any) -> list[int]:
        """Return the envs that a mask or a list of indices selects. None selects them all."""
        envs = np.arange(self.count)
        if selection is None:
            return envs.tolist()
        selection = to_numpy(selection)
        return np.unique(envs[selection]).tolist() if selection.size else []

    def _layers(self) -> Iterator[Any]:
        """Yield each vector wrapper from the outermost inwards, and then the env that they wrap."""
        layer = self.envs
        while isinstance(layer, VectorWrapper):
            yield layer
            layer = layer.env
        yield layer


class ManiSkill(Conventions):
    """This class describes ManiSkill 3, whose envs are reset only by `ManiSkillVectorEnv`."""

    def reset_by(self, options: Mapping[str, Any]) -> list[int]:
        return self._selected(options.get("env_idx"))

    def clock(self) -> Ints:
        return to_numpy(self.base.elapsed_steps)

    def batched_actions(self, actions: Any) -> Any:
        is_one_envs_action = self.count == 1 and np.ndim(actions) == 1
        return actions[None] if is_one_envs_action else actions

    def _autoreset_mode(self) -> AutoresetMode:
        # `metadata` is no guide: ManiSkillVectorEnv writes "same step" into that of every task.
        *_, innermost = self._layers()
        if isinstance(innermost, AsVectorEnv) or not getattr(innermost, "auto_reset", True):
            return AutoresetMode.DISABLED
        return AutoresetMode.SAME_STEP


class Ale(Conventions):
    """This class describes `AtariVectorEnv`, the native vector env of the Atari emulator ALE."""

    def __init__(self, envs: Any) -> None:
        super().__init__(envs)
        _require_whole_batches(self.base.batch_size, self.count)
        self._game_starts = np.zeros(self.count, int)
        self._is_new_game = np.zeros(self.count, bool)
        if self.mode is AutoresetMode.SAME_STEP:
            reason = (
                "ALE's SameStep mode replaces its value on an episode's last step with that of "
                "the next episode. Pass autoreset_mode='NextStep' to AtariVectorEnv."
            )
            self.withheld = dict.fromkeys(["lives", "frame_number", "episode_frame_number"], reason)

    def read_info(self, gathered: Any) -> Any:
        starts = _column(gathered, "frame_number") - _column(gathered, "episode_frame_number")
        self._is_new_game = starts != self._game_starts
        self._game_starts = starts
        return gathered

    def really_reset(self, ended: list[int]) -> list[int]:
        # With `life_loss_info`, a lost life ends an episode, but the game goes on with no reset.
        return [env for env in ended if self._is_new_game[env]]


class EnvPool(Conventions):
    """This class describes EnvPool's Gymnasium envs."""

    def __init__(self, envs: Any) -> None:
        super().__init__(envs)
        _require_whole_batches(self.base.config["batch_size"] or self.count, self.count)

    def obs_after_reset(self, before: Any, given: Any, reset: list[int]) -> Any:
        # A partial reset gives only the rows of the envs that it has reset.
        if before is None or len(reset) == self.count:
            return given
        if isinstance(given, dict):
            return {key: self.obs_after_reset(before[key], given[key], reset) for key in given}
        obs = before.copy()
        obs[reset] = given
        return obs

    def can_film(self) -> bool:
        return False  # It renders only one of its envs.


class AsVectorEnv(VectorEnv):  # type: ignore[type-arg]
    """This class presents a `gym.Env` that steps a whole batch as the vector env that it is."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.env = env
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self.spec = env.unwrapped.spec

    def __getattr__(self, name: str) -> Any:
        """Look up the spaces and `num_envs` when they are asked for, as trainers replace spaces."""
        if name == "env":  # Only a copy that is still being made lacks it.
            raise AttributeError(name)
        return self.env.get_wrapper_attr(name)

    def __del__(self) -> None:
        """Do nothing, since the inherited method closes the user's env in older Gymnasium."""

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> Any:
        return self.env.step(actions)

    def render(self) -> Any:
        return self.env.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.env.close()


def _require_whole_batches(batch_size: int, count: int) -> None:
    if batch_size != count:
        raise AuditError(
            f"Each step of these envs returns whichever {batch_size} of the {count} finish first, "
            f"and the audit needs every env on every step. Make them with batch_size={count}."
        )


def _column(gathered: Any, key: str) -> Ints:
    """Return every env's value of `key`, from a dict of arrays or from a list of dicts."""
    if isinstance(gathered, list):
        return np.array([int(info[key]) for info in gathered])
    return to_numpy(gathered[key])
