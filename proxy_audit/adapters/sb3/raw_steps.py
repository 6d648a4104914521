"""A vector env's steps as they were before VecNormalize."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from proxy_audit.envs.sources import VectorStep


def _final_observations(dones: Any, infos: Any) -> dict[int, Any]:
    return {env: infos[env].get("terminal_observation") for env in dones.nonzero()[0].tolist()}


def observation_bytes(batch: Any, env: int) -> bytes:
    arrays = batch.values() if isinstance(batch, dict) else [batch]
    return b"".join(np.asarray(each[env]).tobytes() for each in arrays)


def render(env: VecEnv, index: int) -> Any:
    return env.env_method("render", indices=[index])[0]


class RawSteps:
    """Recovers the rewards and observations that the envs gave."""

    def __init__(self, env: VecEnv, with_observations: bool) -> None:
        self._normaliser = unwrap_vec_normalize(env)
        self._with_observations = with_observations
        self._obs: Any = None
        self._captured: tuple[Any, dict[int, Any]] | None = None
        self._patched: tuple[VecEnv, Any] | None = None

    def start(self, obs: Any) -> None:
        """Call after a reset, with what it returned."""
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
            self._captured = result[0], _final_observations(result[2], result[3])
            return result

        self._patched = inner, vars(inner).get("step_wait")
        inner.step_wait = capture  # type: ignore[method-assign]

    def close(self) -> None:
        if self._patched:
            (inner, original) = self._patched
            self._patched = None
            vars(inner).pop("step_wait", None)
            if original:
                inner.step_wait = original  # type: ignore[method-assign]

    def observations(self, seen: Any) -> Any:
        return seen if self._normaliser is None else self._normaliser.get_original_obs()

    def rewards(self, seen: Any) -> list[float]:
        return (seen if self._normaliser is None else self._normaliser.old_reward).tolist()

    def step(
        self, actions: Any, obs: Any, rewards: list[float], dones: Any, infos: Any
    ) -> VectorStep:
        if not self._with_observations:
            return VectorStep(infos, rewards, dones)
        before = self._obs
        self._obs, finals = self._captured or (obs, _final_observations(dones, infos))
        return VectorStep(infos, rewards, dones, actions, before, self._obs, finals)
