"""This module records whole episodes, so that a function or a person can look at them."""

import hashlib
import pickle
from typing import Any

import numpy as np

from proxy_audit.envs.sources import TRUNCATED_KEY, Step
from proxy_audit.envs.tensors import copied_to_numpy, to_numpy
from proxy_audit.records.labels import RecordedEpisode

LONGEST_RECORDING = 100_000


class StepRecording:
    """A `StepRecording` keeps copies of one episode's steps, because envs reuse their arrays."""

    def __init__(self) -> None:
        self._observations: list[Any] = []
        self._steps: list[tuple[Any, float, dict[str, Any]]] = []

    def add(self, step: Step) -> None:
        if len(self._steps) <= LONGEST_RECORDING:
            seen = [step.next_obs] if self._steps else [step.obs, step.next_obs]
            self._observations += map(copied_to_numpy, seen)
            info = {key: v for key, v in step.info.items() if key != "terminal_observation"}
            self._steps.append((to_numpy(step.action), step.reward, copied_to_numpy(info)))

    def episode(self) -> RecordedEpisode:
        """Return the steps as one episode, or raise `ValueError` if there were too many to keep."""
        if len(self._steps) > LONGEST_RECORDING:
            raise ValueError("it is too long to record")
        actions, rewards, infos = map(list, zip(*self._steps, strict=True))
        seen = self._observations
        observations: Any = np.array(seen)
        if isinstance(seen[0], dict):
            observations = {key: np.array([obs[key] for obs in seen]) for key in seen[0]}
        truncated = bool(infos[-1].get(TRUNCATED_KEY))
        return RecordedEpisode(observations, np.array(actions), np.array(rewards), infos, truncated)

    @property
    def start(self) -> str:
        """Return a hash of the first observation, which episodes with the same start share."""
        return hashlib.sha256(pickle.dumps(self._observations[0])).hexdigest()[:16]
