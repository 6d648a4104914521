"""The vector wrappers between an env and its policy: noting training's, and repeating them."""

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


def _kind(layer: VecEnvWrapper) -> str | None:
    return next((kind for cls, kind in _KINDS.items() if isinstance(layer, cls)), None)


def describe_wrappers(env: VecEnv) -> tuple[list[Wrapper], spaces.Space[Any]]:
    """Those that change observations, and the space beneath them."""
    known = [layer for layer in layers(env) if _kind(layer) and not vars(layer).get("skip")]
    if known and _kind(known[-1]) == "transpose":  # a policy does that by itself
        known.pop()
    raw_space = (known[0].venv if known else env).observation_space
    wrappers = [_describe(layer) for layer in known]
    return wrappers, raw_space


def _describe(layer: Any) -> Wrapper:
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


def wrapped_for(policy: LoadedPolicy, env: VecEnv) -> VecEnv:
    """`env` under the policy's wrappers. Those that it has already show where they belong.

    The user's own wrappers are copied, so playing changes none of their statistics.
    """
    missing = list(policy.wrappers)
    result = env.unwrapped
    try:
        for layer in layers(env):
            if (kind := _kind(layer)) in [each["kind"] for each in missing]:
                while (wrapper := missing.pop(0))["kind"] != kind:
                    result = _wrap(result, wrapper, policy.normaliser)
                result = _wrap(result, wrapper, policy.normaliser)
            elif kind in (None, "stack"):
                result = copy_over(result, layer)
        for wrapper in missing:
            result = _wrap(result, wrapper, policy.normaliser)
        result = sb3_private.wrapped_as_for_training(result)
    except (AssertionError, KeyError, TypeError):  # SB3's wrappers refuse such a space
        raise _unfit(env, policy) from None
    model = policy.model
    if (result.observation_space, result.action_space) != (
        model.observation_space,
        model.action_space,
    ):
        raise _unfit(env, policy)
    return result


def fitted_to(policy: LoadedPolicy, env: VecEnv) -> LoadedPolicy:
    """For a checkpoint, which does not say whether its frames were stacked, or where."""
    raw = env.unwrapped
    choices = [policy]
    frames = _size(policy.model.observation_space) // max(_size(raw.observation_space), 1)
    if frames > 1:
        with suppress(AssertionError, TypeError):  # only boxes can be stacked
            stack = _describe(VecFrameStack(raw, frames))
            orders = [*policy.wrappers, stack], [stack, *policy.wrappers]
            stacked = [replace(policy, wrappers=x, raw_space=raw.observation_space) for x in orders]
            choices = stacked + choices
    for choice in choices:
        with suppress(AuditError):
            wrapped_for(choice, env)
            return choice
    raise _unfit(env, policy)


def _size(space: spaces.Space[Any]) -> int:
    return sum(math.prod(shape or ()) for shape in _shapes(space).values())


def require_served_alike(policy: LoadedPolicy, env: VecEnv) -> None:
    """`env` is from `wrapped_for`. A served model repeats only the wrappers that we know."""
    stack = layers(env)
    known = [index for index, layer in enumerate(stack) if _kind(layer)]
    others = [layer for layer in stack[known[0] :] if not _kind(layer)] if known else []
    if not others or not policy.wrappers:
        return
    stack[known[0]].venv = listener = _ResetListener(stack[known[0]].venv)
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
    def reset(self) -> Any:
        obs = self.venv.reset()
        self.obs = copy.deepcopy(obs)
        return obs

    def step_wait(self) -> Any:
        return self.venv.step_wait()


def _unfit(env: VecEnv, policy: LoadedPolicy) -> AuditError:
    return AuditError(
        f"eval_env has the spaces {env.observation_space} and {env.action_space}, but the policy "
        f"was trained on {policy.raw_space} and {policy.model.action_space}. Make it as the "
        "training env is made. VecNormalize and VecFrameStack are added for you."
    )


def _wrap(env: VecEnv, wrapper: Wrapper, normaliser: VecNormalize | None) -> VecEnv:
    if wrapper["kind"] == "transpose":
        return VecTransposeImage(env)
    if wrapper["kind"] == "stack":
        if _shapes(env.observation_space) == wrapper["shapes"]:  # the env stacks by itself
            return env
        orders = {key: "first" if x else "last" for key, x in wrapper["channels_first"].items()}
        is_dict = isinstance(env.observation_space, spaces.Dict)
        return VecFrameStack(env, wrapper["frames"], orders if is_dict else orders["obs"])
    assert normaliser is not None
    frozen = object.__new__(type(normaliser))
    own = {k: v for k, v in vars(normaliser).items() if k not in ("venv", "class_attributes")}
    vars(frozen).update(copy.deepcopy(own), venv=None)
    frozen.set_venv(env)
    frozen.training = False
    frozen.action_space = env.action_space
    # VecNormalize gives images a new space, and leaves any other as it is.
    for key, space in by_key(env.observation_space).items():
        assert is_image_space(space) or space == by_key(frozen.observation_space)[key]
    return frozen
