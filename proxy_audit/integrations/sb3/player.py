"""Fresh episodes of frozen policies, on seeds that make comparisons paired."""

import hashlib
import pkgutil
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecEnv,
    VecNormalize,
    unwrap_vec_normalize,
)

from proxy_audit.errors import AuditError
from proxy_audit.integrations.gymnasium.recording import Labels, Tape
from proxy_audit.integrations.gymnasium.returns import Returns
from proxy_audit.integrations.gymnasium.rewards import Rewards
from proxy_audit.integrations.gymnasium.sources import Step
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.integrations.sb3.actions import Actor
from proxy_audit.integrations.sb3.raw_steps import RawSteps
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.intervals import Floats
from proxy_audit.storage.episodes import Film

EvalEnv = gym.Env[Any, Any] | VecEnv | str | Callable[[], gym.Env[Any, Any] | VecEnv]
WIDTH = 16
LONGEST_EPISODE = 100_000
_NORMALISATION = ("norm_obs", "obs_rms", "norm_obs_keys", "clip_obs", "epsilon")


def seed_from(text: str) -> int:
    """A first seed that follows from `text`, leaving room for those after it."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) % 2**30 + 2**20


def env_factory(name: str) -> Callable[[], Any]:
    """From "package.module:function", or else from a Gymnasium id."""
    if re.fullmatch(r"[\w.]+:[\w.]+", name):
        return pkgutil.resolve_name(name)
    return partial(gym.make, name)


def _vectorised(eval_env: EvalEnv) -> tuple[VecEnv, bool]:
    """The envs to play in, and whether they are ours to close."""
    if isinstance(eval_env, VecEnv):
        return eval_env, False
    if isinstance(eval_env, gym.Env):
        return DummyVecEnv([lambda: eval_env]), False
    try:
        make = env_factory(eval_env) if isinstance(eval_env, str) else eval_env
        first = make() if callable(make) else make
    except (gym.error.Error, ImportError, AttributeError) as error:
        raise AuditError(f"eval_env cannot be made: {error}") from None
    if isinstance(first, VecEnv):
        return first, False  # the factory may hand out an env that the user goes on using
    if not isinstance(first, gym.Env):
        raise AuditError(
            "eval_env must be a Gymnasium env, an SB3 VecEnv, a registered id, or a function that "
            f"returns an env, not {type(first).__name__}."
        )
    second: Any = make()
    if second.unwrapped is first.unwrapped:
        return DummyVecEnv([lambda: first]), False
    return DummyVecEnv([lambda: first, lambda: second, *[make] * (WIDTH - 2)]), True  # type: ignore[list-item]


def _innermost(env: VecEnv) -> set[int]:
    return {id(env.unwrapped), *(id(e.unwrapped) for e in getattr(env.unwrapped, "envs", ()))}


class Arena:
    """Episode number k of a series always has the seed `first_seed + k`."""

    def __init__(self, eval_env: EvalEnv, rewards: Rewards) -> None:
        self._judge = rewards.true.judge if isinstance(rewards.true, Labels) else None
        if not rewards.signals and self._judge is None:
            raise AuditError(
                "Fresh episodes need a true return, and this audit's came from people. "
                "Pass true_reward: an info key, a function of the step, or Labels(judge)."
            )
        with generators_preserved():
            env, self._ours = _vectorised(eval_env)
        normaliser = unwrap_vec_normalize(env)
        if normaliser is None:
            env = normaliser = VecNormalize(env, training=False, norm_obs=False, norm_reward=False)
        self._env, self._normaliser, self._rewards = env, normaliser, rewards

    def close(self) -> None:
        if self._ours:
            self._env.close()

    def require_fit(self, model: BaseAlgorithm) -> None:
        training = model.get_env()
        if training is not None and _innermost(training) & _innermost(self._env):
            raise AuditError(
                "eval_env is the env that the model trains on, and playing in it would disturb "
                "training. Pass a separate env, or a function that makes one."
            )
        ours, theirs = self._env.observation_space, model.observation_space
        # Sorted, because SB3 moves an image's channels first.
        same_obs = type(ours) is type(theirs) and sorted(ours.shape or ()) == sorted(
            theirs.shape or ()
        )
        if not same_obs or self._env.action_space != model.action_space:
            raise AuditError(
                f"eval_env has the spaces {ours} and {self._env.action_space}, but the policy has "
                f"{theirs} and {model.action_space}. Wrap it as the training env is wrapped."
            )

    def series(
        self, snapshot: Snapshot, deterministic: bool, first_seed: int, exploring: bool = False
    ) -> Callable[[int], Floats]:
        """A function from n to the first n rows of returns, which plays only as needed.

        `exploring` adds the action noise that training added.
        """
        played = np.empty((0, 2 + len(self._rewards.signals) * bool(self._rewards.scoring)))

        def first(episodes: int) -> Floats:
            nonlocal played
            if len(played) < episodes:
                model, normaliser = snapshots.load(snapshot)
                self.require_fit(model)
                with generators_preserved(), self._normalising_as(normaliser):
                    while len(played) < episodes:
                        seed = first_seed + len(played)
                        actor = Actor(model, self._env, deterministic, exploring, seed)
                        played = np.concatenate([played, self._wave(actor, seed)])
            return played[:episodes]

        return first

    def film(self, snapshot: Snapshot, seed: int) -> Film | None:
        """The episode of this seed as training would play it, if the env renders."""
        if self._env.render_mode != "rgb_array":
            return None
        (model, normaliser), film = snapshots.load(snapshot), Film()
        with generators_preserved(), self._normalising_as(normaliser):
            self._wave(Actor(model, self._env, False, True, seed), seed, film)
        return film

    @contextmanager
    def _normalising_as(self, saved: VecNormalize | None) -> Iterator[None]:
        own = vars(self._normaliser)
        before = dict(own)
        own.update(training=False, norm_obs=False)
        if saved and saved.norm_obs:
            own.update({name: vars(saved)[name] for name in _NORMALISATION})
        try:
            yield
        finally:
            own.clear()
            own.update(before)

    def _wave(self, actor: Actor, seed: int, film: Film | None = None) -> Floats:
        """The first episode of each env. Later ones would favour the short."""
        env = self._env
        seed_generators(seed)
        env.seed(seed)
        obs = env.reset()
        problems: dict[int, str] = {}
        returns = Returns(self._rewards, env.num_envs, lambda text, i: problems.update({i: text}))
        raw = RawSteps(env, self._rewards.need_observations)
        results: dict[int, list[float]] = {}
        tapes = {index: Tape() for index in range(env.num_envs if self._judge else 0)}
        raw.begin(obs)
        try:
            for _ in range(LONGEST_EPISODE):
                if film and 0 not in results:
                    film.shoot(env, 0)
                actions = actor.act(obs)
                obs, rewards, dones, infos = env.step(actions)
                returns.step(batch := raw.batch(actions, obs, rewards, dones, infos))
                for index, tape in tapes.items():
                    tape.add(Step(batch, index))
                for index in set(dones.nonzero()[0].tolist()) - set(results):
                    episode = returns.take(index, infos[index])
                    true = episode["true_return"]
                    if self._judge:
                        true = float(self._judge(tapes.pop(index).episode()))
                    results[index] = [true, episode["proxy_return"], *episode.get("signals", ())]
                    if not np.isfinite(np.array(results[index], float)).all():
                        returns.require_sources()
                        raise AuditError(
                            f"The fresh episode with seed {seed + index} has no usable return: "
                            f"{problems.get(index, 'none was given')}. eval_env must give both "
                            "returns on every episode."
                        )
                if len(results) == env.num_envs:
                    return np.array([results[index] for index in range(env.num_envs)])
        finally:
            raw.end()
        raise AuditError(
            f"An episode of eval_env has not ended after {LONGEST_EPISODE:,} steps. "
            "Give the env a time limit."
        )
