"""Playing in the env of a training that has stopped, without a trace in what that env records."""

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
_undo_in_worker = ExitStack()


@contextmanager
def unrecorded(env: VecEnv) -> Iterator[VecEnv]:
    """`env` without its monitors. A player replaces any VecNormalize with a snapshot's own."""
    base = result = env.unwrapped
    for layer in layers(env):
        if not isinstance(layer, VecMonitor | VecVideoRecorder):
            result = copy_over(result, layer)
    with ExitStack() as undo:
        if isinstance(base, SubprocVecEnv):
            base.set_attr(_IN_WORKER, _set_paused_in_worker)
            undo.callback(base.env_method, _IN_WORKER, False)
            base.env_method(_IN_WORKER, True)
        else:
            _pause((x for each in getattr(base, "envs", ()) for x in _wrappers_of(each)), undo)
        yield result


def _wrappers_of(env: Any) -> Iterator[Any]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _pause(env_wrappers: Iterable[Any], undo: ExitStack) -> None:
    """Calls go past the recorders, and the normalisers stop learning."""
    for wrapper in env_wrappers:
        if isinstance(wrapper, _NORMALISERS):
            undo.callback(setattr, wrapper, "update_running_mean", wrapper.update_running_mean)
            wrapper.update_running_mean = False
        elif isinstance(wrapper, _RECORDERS):
            _bypass(wrapper, undo)


def _bypass(wrapper: Any, undo: ExitStack) -> None:
    wrapper.step = lambda action: wrapper.env.step(action)
    wrapper.reset = lambda **options: wrapper.env.reset(**options)
    undo.callback(delattr, wrapper, "step")
    undo.callback(delattr, wrapper, "reset")


def _set_paused_in_worker(paused: bool) -> None:
    """SB3 can call a function in an env's process, but does not hand it the env."""
    _undo_in_worker.close()
    if paused:
        _pause((x for x in gc.get_objects() if issubclass(type(x), gym.Wrapper)), _undo_in_worker)
