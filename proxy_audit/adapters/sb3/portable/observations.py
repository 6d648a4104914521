"""This module turns an env's raw observations into what the policy saw in training.

It needs no env, so a served model can use it.
"""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from .loading import LoadedPolicy, Wrapper

Arrays = dict[str, Any]
"""This dict holds the arrays of an observation or a batch. A lone array has the key "obs"."""


def by_key(space: Space[Any]) -> dict[str, Any]:
    """Return the subspaces of a `Dict` space by key, or any other space under the key "obs"."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"obs": space}


class ObservationPipeline:
    """This class normalises, stacks and transposes observations as training's wrappers did.

    If the policy sees several frames, the caller may give them stacked or one at a time.
    """

    def __init__(self, policy: LoadedPolicy) -> None:
        self._wrappers = policy.wrappers
        self._normaliser = policy.normaliser
        self._is_dict = isinstance(policy.raw_space, spaces.Dict)
        self.frame_spaces = by_key(policy.raw_space)
        self._stacks = any(
            each["kind"] == "stack" and each["frames"] > 1 for each in self._wrappers
        )
        stacked = by_key(policy.model.observation_space)
        self.input_spaces = stacked if self._stacks else self.frame_spaces
        """These are the observation spaces by key, for an input with its frames stacked."""
        self._frames: Arrays = {}

    def apply(self, obs: Arrays, episode_start: Any) -> Any:
        """Return the raw observations `obs` in the form that the policy expects.

        `episode_start` marks the rows that begin an episode. It is needed only if `obs` holds
        single frames that this class has to stack, and may otherwise be None.
        """
        is_frame = all(_ends_with(obs[key], space) for key, space in self.frame_spaces.items())
        comes_stacked = self._stacks and not is_frame
        for index, wrapper in enumerate(self._wrappers):
            stack = next((each for each in self._wrappers[index:] if each["kind"] == "stack"), None)
            if wrapper["kind"] == "normalise" and stack and comes_stacked:
                obs = self._normalise_each_frame(obs, stack)
            elif wrapper["kind"] == "normalise":
                obs = self._normalise(obs)
            elif wrapper["kind"] == "transpose" and is_frame:
                obs = obs | {key: np.moveaxis(obs[key], -1, -3) for key in wrapper["keys"]}
            elif wrapper["kind"] == "stack" and self._stacks and is_frame:
                obs = self._stack(obs, wrapper, episode_start)
        return obs if self._is_dict else obs["obs"]

    def _normalise(self, obs: Arrays) -> Arrays:
        assert self._normaliser is not None
        result = self._normaliser.normalize_obs(obs if self._is_dict else obs["obs"])
        return result if isinstance(result, dict) else {"obs": result}

    def _normalise_each_frame(self, obs: Arrays, stack: Wrapper) -> Arrays:
        """Normalise each frame of stacked observations, as training did before it stacked them.

        Frames of zeros that pad the start of an episode stay zero, because training added them
        after normalising.
        """
        frames = []
        count = stack["frames"]
        pieces = {key: np.split(obs[key], count, self._axis(stack, key)) for key in obs}
        has_begun: Any = False
        for index in range(count):
            frame = {key: each[index] for key, each in pieces.items()}
            for key, values in frame.items():
                has_begun = has_begun | values.any(tuple(range(-self._rank(key), 0)))
            has_begun = has_begun | (index == count - 1)
            normalised = self._normalise(frame)
            frames.append({key: self._zeroed(key, normalised[key], ~has_begun) for key in frame})
        return {
            key: np.concatenate([f[key] for f in frames], self._axis(stack, key)) for key in obs
        }

    def _stack(self, obs: Arrays, stack: Wrapper, episode_start: Any) -> Arrays:
        """Add one new frame to those remembered from earlier calls, and return the stack.

        In a row that begins an episode, the earlier frames are zeros.
        """
        if episode_start is None:
            raise ValueError(
                f"This policy sees its last {stack['frames']} frames. Give them stacked, as "
                "VecFrameStack does, or give one frame a call together with episode_start."
            )
        for key, frame in obs.items():
            axis = self._axis(stack, key)
            starts = episode_start.reshape(frame.shape[: -self._rank(key)])
            if starts.all():
                earlier = [np.zeros_like(frame)] * stack["frames"]
            elif key in self._frames and self._frames[key].size == frame.size * stack["frames"]:
                earlier = np.split(
                    self._zeroed(key, self._frames[key], starts), stack["frames"], axis
                )
            else:
                raise ValueError("No earlier frames are known. Begin with episode_start true.")
            kept = [each.reshape(frame.shape) for each in earlier[1:]]
            self._frames[key] = np.concatenate([*kept, frame], axis)
        return dict(self._frames)

    def _rank(self, key: str) -> int:
        """Return how many dimensions one frame of the observation `key` has."""
        return len(self.frame_spaces[key].shape)

    def _axis(self, stack: Wrapper, key: str) -> int:
        """Return the axis, counted from the end, along which the frames of `key` are stacked."""
        return -self._rank(key) if stack["channels_first"][key] else -1

    def _zeroed(self, key: str, values: Any, rows: Any) -> Any:
        """Return a copy of the batch `values` with zeros wherever the mask `rows` is true."""
        rows = np.reshape(rows, np.shape(rows) + (1,) * self._rank(key))
        return np.where(rows, np.zeros((), values.dtype), values)


def _ends_with(array: Any, space: Any) -> bool:
    """Return whether the last dimensions of `array` are the shape of `space`."""
    return array.shape[array.ndim - len(space.shape) :] == space.shape
