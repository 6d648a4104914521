"""This module records which vector wrappers a policy trained under, and applies them again.

The wrappers in question are `VecNormalize`, `VecFrameStack` and `VecTransposeImage`.
"""

import copy
import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

from proxy_audit.adapters.sb3 import sb3_private
from proxy_audit.adapters.sb3.portable.loading import LoadedPolicy, Wrapper
from proxy_audit.adapters.sb3.portable.observations import ObservationPipeline, by_key
from proxy_audit.envs.vec_layers import copy_over, layers
from proxy_audit.errors import AuditError

_KINDS = {VecNormalize: "normalise", VecFrameStack: "stack", VecTransposeImage: "transpose"}
"""This maps each SB3 wrapper that we can apply again to its name in a saved policy's files."""


def describe_wrappers(env: VecEnv) -> tuple[list[Wrapper], spaces.Space[Any]]:
    """Describe the wrappers in `env` that normalise, stack or transpose observations.

    Returns:
        A list and a space. The list has a dict for each wrapper, the innermost first. The space is
            that of the observations before any of these wrappers. A transpose that comes last is
            left out, since a policy does that itself.
    """
    known = [layer for layer in layers(env) if _kind(layer) and not vars(layer).get("skip")]
    if known and _kind(known[-1]) == "transpose":  # A policy transposes images by itself.
        known.pop()
    raw_space = (known[0].venv if known else env).observation_space
    wrappers = [_describe(layer) for layer in known]
    return wrappers, raw_space


def wrapped_for(policy: LoadedPolicy, env: VecEnv) -> VecEnv:
    """Return `env` inside the wrappers that `policy` was trained under.

    Where `env` has a wrapper of the same kind, the policy's takes its place. The user's other
    wrappers are copied, so `env` itself is not changed. An `AuditError` is raised if the resulting
    spaces are not the policy's.
    """
    missing = list(policy.wrappers)
    result = env.unwrapped
    try:
        for layer in layers(env):
            kind = _kind(layer)
            missing_kinds = [each["kind"] for each in missing]
            if kind in missing_kinds:
                # The policy's wrapper takes this one's place, after those that belong beneath it.
                for _ in range(missing_kinds.index(kind) + 1):
                    result = _wrap(result, missing.pop(0), policy.normaliser)
            elif kind in (None, "stack"):
                result = copy_over(result, layer)
        for wrapper in missing:
            result = _wrap(result, wrapper, policy.normaliser)
        result = sb3_private.wrapped_as_for_training(result)
    except (AssertionError, KeyError, TypeError):  # SB3's wrappers refuse the env's space.
        raise _unfit(env, policy) from None
    model = policy.model
    if (
        result.observation_space != model.observation_space
        or result.action_space != model.action_space
    ):
        raise _unfit(env, policy)
    return result


def fitted_to(policy: LoadedPolicy, env: VecEnv) -> LoadedPolicy:
    """Return `policy` with the frame stacking, if any, that it needs in order to act in `env`.

    A plain SB3 checkpoint does not say whether frames were stacked, or whether that came before or
    after `VecNormalize`, so each choice is tried. An `AuditError` is raised if none fits.
    """
    raw = env.unwrapped
    choices = [policy]
    frames = _size(policy.model.observation_space) // max(_size(raw.observation_space), 1)
    if frames > 1:
        with suppress(AssertionError, TypeError):  # Only boxes can be stacked.
            stack = _describe(VecFrameStack(raw, frames))
            stack_outside = [*policy.wrappers, stack]
            stack_inside = [stack, *policy.wrappers]
            choices = [
                replace(policy, wrappers=stack_outside, raw_space=raw.observation_space),
                replace(policy, wrappers=stack_inside, raw_space=raw.observation_space),
                policy,
            ]
    for choice in choices:
        with suppress(AuditError):
            wrapped_for(choice, env)
            return choice
    raise _unfit(env, policy)


def require_served_alike(policy: LoadedPolicy, env: VecEnv) -> None:
    """Raise an `AuditError` if serving would give `policy` different observations than `env` does.

    A served model only normalises, stacks and transposes. It cannot repeat a user's wrapper that
    changes observations between or after those steps. Only the observations of one reset are
    compared. `env` must come from `wrapped_for`.
    """
    stack = layers(env)
    known = [index for index, layer in enumerate(stack) if _kind(layer)]
    if not known or not policy.wrappers:
        return
    others = [layer for layer in stack[known[0] :] if not _kind(layer)]
    if not others:
        return
    innermost_known = stack[known[0]]
    listener = _ResetListener(innermost_known.venv)
    innermost_known.venv = listener
    to_tensor: Any = policy.model.policy.obs_to_tensor
    seen = env.reset()
    raw = listener.obs if isinstance(listener.obs, dict) else {"obs": listener.obs}
    try:
        served = ObservationPipeline(policy).apply(raw, np.ones(env.num_envs, bool))
        torch.testing.assert_close(to_tensor(served)[0], to_tensor(seen)[0], check_dtype=False)
    except (AssertionError, ValueError, KeyError, TypeError, IndexError):
        names = " or ".join(type(layer).__name__ for layer in others)
        raise AuditError(
            f"{names} changes observations outside VecNormalize or VecFrameStack, which a served "
            "model cannot repeat. Train with it inside them, and apply it before calling the model."
        ) from None


class _ResetListener(VecEnvWrapper):
    """This wrapper keeps a copy of the observations from the latest reset, as `obs`."""

    def reset(self) -> Any:
        obs = self.venv.reset()
        self.obs = copy.deepcopy(obs)
        return obs

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def _wrap(env: VecEnv, wrapper: Wrapper, normaliser: VecNormalize | None) -> VecEnv:
    """Return `env` inside the SB3 wrapper that the dict `wrapper` describes."""
    if wrapper["kind"] == "transpose":
        return VecTransposeImage(env)
    if wrapper["kind"] == "stack":
        return _stacked(env, wrapper)
    assert normaliser is not None
    return _normalised(env, normaliser)


def _stacked(env: VecEnv, wrapper: Wrapper) -> VecEnv:
    """Return `env` with its frames stacked as `wrapper` describes, unless they already are."""
    if _shapes(env.observation_space) == wrapper["shapes"]:
        return env
    orders = {
        key: "first" if is_first else "last" for key, is_first in wrapper["channels_first"].items()
    }
    is_dict = isinstance(env.observation_space, spaces.Dict)
    return VecFrameStack(env, wrapper["frames"], orders if is_dict else orders["obs"])


def _normalised(env: VecEnv, normaliser: VecNormalize) -> VecEnv:
    """Return `env` inside a copy of `normaliser` whose statistics are frozen."""
    frozen = object.__new__(type(normaliser))
    own = {
        name: value
        for name, value in vars(normaliser).items()
        if name not in ("venv", "class_attributes")
    }
    vars(frozen).update(copy.deepcopy(own), venv=None)
    frozen.set_venv(env)
    frozen.training = False
    frozen.action_space = env.action_space
    # VecNormalize gives images a new space, and leaves any other as it is.
    for key, space in by_key(env.observation_space).items():
        assert is_image_space(space) or space == by_key(frozen.observation_space)[key]
    return frozen


def _kind(layer: VecEnvWrapper) -> str | None:
    """Return "normalise", "stack" or "transpose" for those SB3 wrappers, or None for any other."""
    return next((kind for cls, kind in _KINDS.items() if isinstance(layer, cls)), None)


def _describe(layer: Any) -> Wrapper:
    """Return a dict of the settings that are needed to apply the vector wrapper `layer` again."""
    wrapper: Wrapper = {"kind": _kind(layer)}
    if wrapper["kind"] == "transpose":
        inner = by_key(layer.venv.observation_space)
        wrapper["keys"] = [key for key, space in inner.items() if is_image_space(space)]
    if wrapper["kind"] == "stack":
        stacker = layer.stacked_obs
        stackers = getattr(stacker, "sub_stacked_observations", {"obs": stacker})
        wrapper["frames"] = stacker.n_stack
        wrapper["shapes"] = _shapes(layer.observation_space)
        wrapper["channels_first"] = {key: each.channels_first for key, each in stackers.items()}
    return wrapper


def _shapes(space: spaces.Space[Any]) -> dict[str, Any]:
    return {key: each.shape for key, each in by_key(space).items()}


def _size(space: spaces.Space[Any]) -> int:
    """Return how many numbers one observation from `space` holds."""
    return sum(math.prod(shape or ()) for shape in _shapes(space).values())


def _unfit(env: VecEnv, policy: LoadedPolicy) -> AuditError:
    """Return the error which says that the spaces of `env` do not fit `policy`."""
    return AuditError(
        f"eval_env has the spaces {env.observation_space} and {env.action_space}, but the policy "
        f"was trained on {policy.raw_space} and {policy.model.action_space}. Make it as the "
        "training env is made. VecNormalize and VecFrameStack are added for you."
    )
