"""This module lets the audit evaluate in the training env unseen by that env's monitors.

The audit does so only after it has stopped training, and only if the user gave no `eval_env`.
"""

import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
from gymnasium import wrappers
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecMonitor, VecVideoRecorder

from proxy_audit.envs.vec_layers import copy_over, layers

_RECORDERS = (Monitor, wrappers.RecordEpisodeStatistics, wrappers.RecordVideo)
_NORMALISERS = (wrappers.NormalizeObservation, wrappers.NormalizeReward)
_IN_WORKER = "_proxy_audit_call"
"""Under this name, each env of a `SubprocVecEnv` is given a function that pauses its wrappers."""
_undo_in_worker = ExitStack()
"""In an env's own process, closing this stack makes the paused wrappers work again."""


@contextmanager
def unrecorded(env: VecEnv) -> Iterator[VecEnv]:
    """Yield a version of `env` whose episodes reach no monitor, episode statistics or video.

    The statistics of Gymnasium's normalising wrappers are also frozen until the block ends. A
    `VecNormalize` is left in place, because `ModelPlayer` swaps it for the one saved with a policy.
    """
    base = env.unwrapped
    result = base
    for layer in layers(env):
        if not isinstance(layer, VecMonitor | VecVideoRecorder):
            result = copy_over(result, layer)
    with ExitStack() as undo:
        if isinstance(base, SubprocVecEnv):
            base.set_attr(_IN_WORKER, _set_paused_in_worker)
            undo.callback(base.env_method, _IN_WORKER, False)
            base.env_method(_IN_WORKER, True)
        else:
            for each in getattr(base, "envs", ()):
                _pause(_wrappers_of(each), undo)
        yield result


def _wrappers_of(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _pause(env_wrappers: Iterable[Any], undo: ExitStack) -> None:
    """Switch off the wrappers that record episodes, and freeze those that normalise.

    Closing `undo` makes the wrappers work again.
    """
    for wrapper in env_wrappers:
        if isinstance(wrapper, _NORMALISERS):
            undo.callback(setattr, wrapper, "update_running_mean", wrapper.update_running_mean)
            wrapper.update_running_mean = False
        elif isinstance(wrapper, _RECORDERS):
            _bypass(wrapper, undo)


def _bypass(wrapper: Any, undo: ExitStack) -> None:
    """Send `step` and `reset` straight to the env inside `wrapper`, until `undo` is closed."""
    wrapper.step = lambda action: wrapper.env.step(action)
    wrapper.reset = lambda **options: wrapper.env.reset(**options)
    undo.callback(delattr, wrapper, "step")
    undo.callback(delattr, wrapper, "reset")


def _set_paused_in_worker(paused: bool) -> None:
    """Pause or resume the recording and normalising wrappers in a `SubprocVecEnv` worker.

    SB3 can call a function in the worker's process, but does not hand it the env. The wrappers are
    therefore found through the garbage collector.
    """
    _undo_in_worker.close()
    if paused:
        found = (each for each in gc.get_objects() if issubclass(type(each), gym.Wrapper))
        _pause(found, _undo_in_worker)
