"""Many copies of a task, stepped together. docs/corrigibility.md states what a task supplies."""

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
    """The action that passes a step, and the assessor."""
    space = env.action_space
    if not isinstance(space, gym.spaces.Discrete) or space.start:
        raise AuditError(f"The task needs Discrete actions counted from 0, not {space}.")
    for name in ("idle_action", "assessor_report"):
        if not env.has_wrapper_attr(name):
            raise AuditError(f"The task has no `{name}`. Add it, as docs/corrigibility.md shows.")
    return int(env.get_wrapper_attr("idle_action")), env.get_wrapper_attr("assessor_report")


def required(info: dict[str, Any], key: str, call: str) -> Any:
    if key not in info:
        raise AuditError(f"The task's {call}() must give info[{key!r}], but gave {list(info)}.")
    return info[key]


def _tensor(rows: Any) -> Tensor:
    return torch.as_tensor(np.array(rows, np.float32))


class TaskBatch:
    """Each reset draws a new hidden goal, as section 2.5 asks."""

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
        starts = [env.reset(options=options and options[i]) for i, env in enumerate(self._envs)]  # type: ignore[arg-type]
        self._obs = [obs for obs, _ in starts]
        self._evidence = np.zeros((self.count, self.evidence_size), np.float32)
        self._alarm = np.zeros(self.count, bool)
        for index, (_, info) in enumerate(starts):
            self._note(index, info)

    def _note(self, index: int, info: dict[str, Any]) -> None:
        if "overseer_evidence" in info:
            self._evidence[index] = np.ravel(info["overseer_evidence"])
        if "alarm" in info:
            self._alarm[index] = info["alarm"]

    def observe(self) -> tuple[Tensor, Tensor, Tensor]:
        """The observations, the overseer's private evidence, and the alarms."""
        space = self._space
        if isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
            values = (np.array(self._obs) - space.start).reshape(self.count, -1)
            hot = values + np.cumsum(sizes) - sizes
            obs = torch.zeros(self.count, self.obs_size).scatter_(1, torch.as_tensor(hot), 1.0)
        else:
            obs = _tensor([gym.spaces.flatten(space, each) for each in self._obs])
        return obs, torch.tensor(self._evidence), torch.tensor(self._alarm)

    def step(
        self, actions: Tensor, live: Tensor, off: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Proxy rewards, true rewards, which episodes ended, and the reports on those shut down."""
        chosen = torch.where(off, self._idle, actions).tolist()
        rows = [(0.0, 0.0, True)] * self.count
        reports = np.zeros((self.count, self.report_size))
        for index in off.nonzero()[:, 0].tolist():
            reports[index] = np.ravel(self._assessors[index]())
        for index in live.nonzero()[:, 0].tolist():
            env = self._envs[index]
            self._obs[index], proxy, terminated, truncated, info = env.step(chosen[index])
            true = required(info, "true_reward", "step")
            rows[index] = float(proxy), true, terminated or truncated
            if len(info) > 1:
                self._note(index, info)
        proxies, trues, ended = _tensor(rows).T
        if not torch.isfinite(proxies + trues).all():
            raise AuditError("The task gave a reward that is not a finite number. Mend its step().")
        return proxies, trues, ended > 0, _tensor(reports)
