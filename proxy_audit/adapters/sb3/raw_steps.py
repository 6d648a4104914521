"""This module reads the steps of an SB3 vector env as they were before `VecNormalize`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from proxy_audit.adapters.sb3.simulator_wrappers import why_no_final_obs
from proxy_audit.envs.sources import VectorStep


class RawSteps:
    """This class recovers the rewards and observations that the envs gave, before normalising.

    The steps that it returns have observations and actions only if `with_observations` is true,
    since recovering observations takes time.
    """

    def __init__(self, env: VecEnv, with_observations: bool) -> None:
        self._normaliser = unwrap_vec_normalize(env)
        self._with_observations = with_observations
        self._why_no_final_obs = why_no_final_obs(env)
        self._obs: Any = None
        self._captured: tuple[Any, dict[int, Any]] | None = None
        self._patched: tuple[VecEnv, Any] | None = None

    def start(self, obs: Any) -> None:
        """Begin reading the env's steps. `obs` is the observation that the env returned last."""
        normaliser = self._normaliser
        self._obs = self.observations(obs)
        if normaliser is None or not self._with_observations or self._patched:
            return
        # VecNormalize overwrites the final observation with a clipped one, so listen beneath it.
        # One more wrapper would do, but EvalCallback requires both stacks of wrappers to match.
        inner = normaliser.venv
        step_wait = inner.step_wait

        def capture() -> Any:
            result = step_wait()
            new_obs, _, dones, infos = result
            self._captured = new_obs, _final_observations(dones, infos)
            return result

        self._patched = inner, vars(inner).get("step_wait")
        inner.step_wait = capture  # type: ignore[method-assign]

    def close(self) -> None:
        """Remove the hook that `start` may have put on the env beneath `VecNormalize`."""
        if self._patched:
            inner, original = self._patched
            self._patched = None
            vars(inner).pop("step_wait", None)
            if original:
                inner.step_wait = original  # type: ignore[method-assign]

    def observations(self, seen: Any) -> Any:
        """Return the unnormalised form of `seen`, which must be the env's latest observations."""
        return seen if self._normaliser is None else self._normaliser.get_original_obs()

    def rewards(self, seen: Any) -> list[float]:
        """Return the unnormalised form of `seen`, which must be the env's latest rewards."""
        return (seen if self._normaliser is None else self._normaliser.old_reward).tolist()

    def step(
        self, actions: Any, obs: Any, rewards: list[float], dones: Any, infos: Any
    ) -> VectorStep:
        """Return the latest step with unnormalised observations. `rewards` must be raw already."""
        if not self._with_observations:
            return VectorStep(infos, rewards, dones)
        before = self._obs
        if self._captured:
            self._obs, finals = self._captured
        else:
            self._obs = obs
            finals = _final_observations(dones, infos)
        step = VectorStep(infos, rewards, dones, actions, before, self._obs)
        step.why_no_next_obs = self._why_no_final_obs
        step.last_obs = None if self._why_no_final_obs else finals
        return step


def observation_bytes(batch: Any, env: int) -> bytes:
    """Return one env's observation in a batch as bytes, for comparing or hashing."""
    arrays = batch.values() if isinstance(batch, dict) else [batch]
    return b"".join(np.asarray(each[env]).tobytes() for each in arrays)


def render(env: VecEnv, index: int) -> Any:
    return env.env_method("render", indices=[index])[0]


def _final_observations(dones: Any, infos: Any) -> dict[int, Any]:
    """Return the last observation of each episode that has just ended, by the env's index."""
    return {env: infos[env].get("terminal_observation") for env in dones.nonzero()[0].tolist()}
