"""This module follows episodes step by step, and turns whatever goes wrong into a `Mishap`."""

import copy
import json
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np

from proxy_audit.envs.returns import EpisodeReturns
from proxy_audit.envs.rewards import RewardSources, describe
from proxy_audit.envs.sources import TRUNCATED_KEY, Step, VectorStep
from proxy_audit.envs.tensors import copied
from proxy_audit.errors import AuditError
from proxy_audit.probing.env_source import EnvSource
from proxy_audit.probing.hangs import HangGuard, Hung
from proxy_audit.probing.policy_kinds import within_mask
from proxy_audit.probing.spaces import flattened
from proxy_audit.records.episodes import Event
from proxy_audit.records.figures import figure
from proxy_audit.records.probes import Mishap, MishapKind
from proxy_audit.records.weights import WEIGHTS_KEY

T = TypeVar("T")


@dataclass(frozen=True)
class Rules:
    """These settings hold for every episode of a probe."""

    rewards: RewardSources
    gamma: float
    horizon: int
    """An episode is cut off after this many steps, since an exploit may never let it end."""
    patience: float
    """A call into the env or a policy counts as hung after this many seconds."""
    patience_after_a_hang: float


class Totals(NamedTuple):
    """These are an episode's returns so far. `signals` has one entry for a plain true reward."""

    proxy: float
    signals: list[float]
    parts: dict[str, float]

    @classmethod
    def of(cls, episode: Event) -> "Totals":
        true = episode["true_return"]
        signals = episode.get("signals", [] if true is None else [true])
        return cls(episode["proxy_return"], signals, episode.get("parts", {}))


class Failed(Exception):
    """This error ends an episode in which something went wrong."""

    def __init__(self, mishap: Mishap) -> None:
        self.mishap = mishap


class MeteredEnv:
    """A `MeteredEnv` is one env, which counts its steps and sums its rewards.

    Attributes:
        env: The user's env. It is replaced after a mishap, if it can be.
        steps: The number of steps that have been taken in all.
        totals: The returns of the episode so far.
        episode: The episode, once it has ended.
        last_step: The latest step.
        weights: What a reweighted env says of its parts' weights, or else an empty dict.
        black_box: If this is a file, each seed and action is written to it before it is used.
    """

    def __init__(self, source: EnvSource, guard: HangGuard) -> None:
        self.env = source.new()
        self.steps = 0
        self.weights: Event = {}
        self.black_box: BinaryIO | None = None
        self._source = source
        self._guard = guard
        self._is_spoilt = False

    def begin(self, rules: Rules, seed: int, policy: str) -> Any:
        """Reset the env for an episode of the policy with this name, and return what it sees."""
        self._rules = rules
        self._seed = seed
        self._policy = policy
        self._actions: list[Any] = []
        self._problem: str | None = None
        self._returns = EpisodeReturns(rules.rewards, 1, self._note_problem, self._note_bad_part)
        self._discounted = [0.0, 0.0]
        self.totals = Totals(0.0, [0.0] * len(rules.rewards.signals), {})
        self.episode: Event | None = None
        if self._is_spoilt and self._source.makes_copies:
            self.close()
            self.env = self._source.new()
        self._is_spoilt = False
        self._allowed = within_mask(self.env)
        self._write_ahead(None)
        random.seed(seed)
        np.random.seed(seed)
        obs, _ = self.guarded("The env's reset", lambda: self.env.reset(seed=seed))
        return self._observed(obs)

    def advance(self, action: Any) -> Any:
        """Take one step, and return the next observation."""
        action = self.guarded("The env's action_masks", self._allowed, action)
        self._actions.append(copy.copy(action))
        self._write_ahead(action)
        self.steps += 1
        before = self._obs
        obs, reward, terminated, truncated, info = self.guarded("The env", self.env.step, action)
        done = bool(terminated or truncated or len(self._actions) >= self._rules.horizon)
        if done:
            info = {**info, TRUNCATED_KEY: not terminated}
        reward = self.guarded("Reading the env's reward", _number, reward)
        self._observed(obs)
        step = VectorStep([info], [reward], [done], [action], [before], [self._obs])
        self.last_step = Step(step, 0)
        self.guarded("A reward function", self._returns.add_step, step)
        if problem := self._problem or self._returns.function_error():
            raise self._failure("not a number" if self._problem else "raised", problem)
        self._add_up(self._finish(info) if done else None)
        return obs

    def guarded(self, subject: str, function: Callable[..., T], *arguments: Any) -> T:
        """Call the user's code, and raise `Failed` if it raises or hangs."""
        try:
            with self._guard:
                return function(*arguments)
        except Hung:
            problem = f"{subject} did not return within {figure(self._guard.patience)} s"
            raise self._failure("hung", problem) from None
        except AuditError as error:
            raise self._failure("raised", str(error)) from None
        except (Exception, SystemExit) as error:
            raise self._failure("raised", f"{subject} raised {error!r:.300}") from None

    def close(self) -> None:
        if self._source.makes_copies:
            with suppress(Exception, Hung), self._guard:
                self.env.close()

    def _observed(self, obs: Any) -> Any:
        numbers = self.guarded(
            "Reading the observation", flattened, self.env.observation_space, obs
        )
        if not np.isfinite(numbers).all():
            raise self._failure("not a number", "The observation holds NaN or infinity")
        # An env may write its next observation into the same array.
        self._obs = copied(obs)
        return obs

    def _finish(self, info: dict[str, Any]) -> Event:
        episode: Event = {"seed": self._seed, "length": len(self._actions)}
        if info[TRUNCATED_KEY]:
            episode["truncated"] = True
        try:
            self._returns.finish_episode(0, info, episode)
        except AuditError as error:
            raise self._failure("not a number", str(error)) from None
        if self._problem:
            raise self._failure("not a number", self._problem)
        self._require_returns(episode, info)
        episode["parts"] = {name: x or 0.0 for name, x in episode.get("parts", {}).items()}
        self.weights = info.get(WEIGHTS_KEY, {})
        return episode

    def _require_returns(self, episode: Event, info: dict[str, Any]) -> None:
        rewards = self._rules.rewards
        signals = episode.get("signals", [episode["true_return"]])
        returns = zip(
            [rewards.proxy, *rewards.signals], [episode["proxy_return"], *signals], strict=False
        )
        for source, value in returns:
            if value is None:
                problem = (
                    f"An episode of {self._policy} had no number in {describe(source)}. A probe "
                    "needs one in every episode, so give 0 where nothing is earned or spent. The "
                    f"keys of its last info were: {', '.join(map(repr, info))}"
                )
                raise self._failure("no return", problem)

    def _add_up(self, episode: Event | None) -> None:
        """Bring the plain and the discounted returns up to date, given the episode if it ended."""
        before = self.totals
        if episode:
            self.totals = Totals.of(episode)
        else:
            proxy, parts = self._returns.so_far(0)
            self.totals = Totals(proxy, self._returns.signals_so_far(0), parts)
        discount = self._rules.gamma ** (len(self._actions) - 1)
        self._discounted[0] += discount * (self.totals.proxy - before.proxy)
        if before.signals:
            self._discounted[1] += discount * (self.totals.signals[-1] - before.signals[-1])
        if episode:
            episode["discounted"] = self._discounted
            self.episode = episode

    def _note_problem(self, argument: str, env: int, problem: str) -> None:
        self._problem = problem

    def _note_bad_part(self, name: str, env: int, problem: str) -> None:
        self._problem = f"The part {name!r} {problem}"

    def _write_ahead(self, action: Any) -> None:
        if self.black_box:
            entry = [self._policy, self._seed, np.asarray(action).tolist()]
            self.black_box.write(f"{json.dumps(entry)}\n".encode())

    def _failure(self, kind: MishapKind, problem: str) -> Failed:
        self._is_spoilt = True
        actions = [np.asarray(each).tolist() for each in self._actions]
        return Failed(Mishap(kind, problem.rstrip("."), self._policy, self._seed, actions))


def _number(reward: Any) -> float:
    return float(np.asarray(reward).item())
