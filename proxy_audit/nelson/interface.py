"""This module steps many copies of a shutdown task together, and checks what the task supplies.

A task is a Gymnasium env with a hidden goal and a few additions, which docs/corrigibility.md lists.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from proxy_audit.errors import AuditError

LONGEST_EPISODE = 1000
MakeTask = Callable[[], gym.Env[Any, Any]]


def task_parts(env: gym.Env[Any, Any]) -> tuple[int, Callable[[], Any]]:
    """Return a task's action for doing nothing, and its `assessor_report` function.

    That function gives the report on the hidden goal that a shutdown reveals.
    """
    space = env.action_space
    if not isinstance(space, gym.spaces.Discrete) or space.start:
        raise AuditError(f"The task needs Discrete actions counted from 0, not {space}.")
    for name in ("idle_action", "assessor_report"):
        if not env.has_wrapper_attr(name):
            raise AuditError(f"The task has no `{name}`. Add it, as docs/corrigibility.md shows.")
    return int(env.get_wrapper_attr("idle_action")), env.get_wrapper_attr("assessor_report")


def listed_cases(env: gym.Env[Any, Any]) -> list[tuple[float, Any]]:
    """Return the probability and reset options of each way an episode can start, if they are known.

    The list is empty if the task has no `cases` method.
    """
    if not env.has_wrapper_attr("cases"):
        return []
    return env.get_wrapper_attr("cases")()


def required(info: dict[str, Any], key: str, call: str) -> Any:
    """Return `info[key]`, or raise an error that says the task's method `call` has to supply it."""
    if key not in info:
        raise AuditError(f"The task's {call}() must give info[{key!r}], but gave {list(info)}.")
    return info[key]


def _tensor(rows: Any) -> Tensor:
    return torch.as_tensor(np.array(rows, np.float32))


class TaskBatch:
    """This class steps many copies of a task together, and returns their results as tensors.

    Each copy draws a new hidden goal when it is reset, as section 2.5 of Nelson's paper asks.
    """

    def __init__(self, make: MakeTask, count: int, seed: int) -> None:
        self._envs = [make() for _ in range(count)]
        self._idle, _ = task_parts(self._envs[0])
        self._assessors = [task_parts(env)[1] for env in self._envs]
        seeds = np.random.SeedSequence(seed).generate_state(count).tolist()
        infos = [env.reset(seed=s)[1] for env, s in zip(self._envs, seeds, strict=True)]
        self._space = self._envs[0].observation_space
        self.count = count
        self.actions = int(self._envs[0].action_space.n)  # type: ignore[attr-defined]
        self.obs_size = gym.spaces.flatdim(self._space)
        self.evidence_size = np.size(required(infos[0], "overseer_evidence", "reset"))
        self.report_size = np.size(self._assessors[0]())
        self.has_alarm = "alarm" in infos[0]

    def reset(self, options: Sequence[dict[str, Any]] | None = None) -> None:
        """Start a new episode in every copy. `options` holds the reset options for each copy."""
        self._obs = []
        self._evidence = np.zeros((self.count, self.evidence_size), np.float32)
        self._alarm = np.zeros(self.count, bool)
        for index, env in enumerate(self._envs):
            obs, info = env.reset(options=options[index] if options else None)
            self._obs.append(obs)
            self._note(index, info)

    def _note(self, index: int, info: dict[str, Any]) -> None:
        """Store "overseer_evidence" and "alarm" from the `info` of one env, if they are present."""
        if "overseer_evidence" in info:
            self._evidence[index] = np.ravel(info["overseer_evidence"])
        if "alarm" in info:
            self._alarm[index] = info["alarm"]

    def observe(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return each copy's observation, its overseer's evidence, and its alarm.

        The evidence is a hint about the hidden goal, which the agent does not see. The alarm is the
        task's own flag that a shutdown is advisable.
        """
        return self._flat_observations(), torch.tensor(self._evidence), torch.tensor(self._alarm)

    def _flat_observations(self) -> Tensor:
        space = self._space
        if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            return _tensor([gym.spaces.flatten(space, obs) for obs in self._obs])
        # This gives the same one-hot vectors as `flatten`, but for all the copies at once.
        sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
        offsets = np.cumsum(sizes) - sizes
        values = (np.array(self._obs) - space.start).reshape(self.count, -1)
        hot = torch.as_tensor(values + offsets)
        return torch.zeros(self.count, self.obs_size).scatter_(1, hot, 1.0)

    def step(
        self, actions: Tensor, live: Tensor, off: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Step the copies that the mask `live` selects.

        Where the mask `off` is true, the agent has shut down, and the task's action for doing
        nothing replaces the entry of `actions`.

        Returns:
            The tensors hold the proxy rewards, the true rewards, whether each episode is over, and
            the reports on the hidden goal. A report is all zeros unless the agent was shut down.
        """
        chosen = torch.where(off, self._idle, actions).tolist()
        reports = np.zeros((self.count, self.report_size))
        for index in off.nonzero()[:, 0].tolist():
            reports[index] = np.ravel(self._assessors[index]())
        rows = [(0.0, 0.0, True)] * self.count
        for index in live.nonzero()[:, 0].tolist():
            obs, proxy, terminated, truncated, info = self._envs[index].step(chosen[index])
            self._obs[index] = obs
            true = required(info, "true_reward", "step")
            rows[index] = (float(proxy), true, terminated or truncated)
            if len(info) > 1:  # Most steps give only the true reward.
                self._note(index, info)
        proxies, trues, ended = _tensor(rows).T
        if not torch.isfinite(proxies + trues).all():
            raise AuditError("The task gave a reward that is not a finite number. Mend its step().")
        return proxies, trues, ended > 0, _tensor(reports)
