"""Fresh episodes of frozen policies, on seeds that make comparisons paired."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.protocols import ActionMode
from proxy_audit.integrations.gymnasium.recording import StepRecording
from proxy_audit.integrations.gymnasium.returns import EpisodeReturns
from proxy_audit.integrations.gymnasium.rewards import RewardSources, TrueReward
from proxy_audit.integrations.gymnasium.sources import Source, Step
from proxy_audit.integrations.sb3.actions import ActionSampler
from proxy_audit.integrations.sb3.labelling import render
from proxy_audit.integrations.sb3.raw_steps import RawSteps
from proxy_audit.integrations.sb3.snapshots import load_model
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.labels import Labels
from proxy_audit.records.policies import Snapshot
from proxy_audit.state.dataframe import with_parts
from proxy_audit.storage.episodes import Film

EvalEnv = gym.Env[Any, Any] | VecEnv | str | Callable[[], gym.Env[Any, Any] | VecEnv]
ENVS_AT_ONCE = 16
LONGEST_EPISODE = 100_000
_NORMALISATION = ("norm_obs", "obs_rms", "norm_obs_keys", "clip_obs", "epsilon")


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
    return DummyVecEnv([lambda: first, lambda: second, *[make] * (ENVS_AT_ONCE - 2)]), True  # type: ignore[list-item]


def _innermost(env: VecEnv) -> set[int]:
    return {id(env.unwrapped), *(id(e.unwrapped) for e in getattr(env.unwrapped, "envs", ()))}


class ModelPlayer:
    """The `PolicyPlayer` of SB3 snapshots, in an `eval_env`."""

    def __init__(self, eval_env: EvalEnv, rewards: RewardSources) -> None:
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
        same_shape = sorted(ours.shape or ()) == sorted(theirs.shape or ())
        same_obs = type(ours) is type(theirs) and same_shape
        if not same_obs or self._env.action_space != model.action_space:
            raise AuditError(
                f"eval_env has the spaces {ours} and {self._env.action_space}, but the policy has "
                f"{theirs} and {model.action_space}. Wrap it as the training env is wrapped."
            )

    def play(self, snapshot: Snapshot, first_seed: int, count: int, mode: ActionMode) -> Episodes:
        events: list[Event] = []
        with self._loaded(snapshot) as model:
            while len(events) < count:
                events += self._play_each_env(model, mode, first_seed + len(events))
        return Episodes.from_events(events)

    def film(self, snapshot: Snapshot, seed: int) -> Film | None:
        if self._env.render_mode != "rgb_array":
            return None
        with self._loaded(snapshot) as model:
            self._play_each_env(model, "exploring", seed, film := Film())
        return film

    @contextmanager
    def _loaded(self, snapshot: Snapshot) -> Iterator[BaseAlgorithm]:
        """The model, while our envs normalise as its own did."""
        model, saved = load_model(snapshot)
        self.require_fit(model)
        own = vars(self._normaliser)
        before = dict(own)
        own.update(training=False, norm_obs=False)
        if saved and saved.norm_obs:
            own.update({name: vars(saved)[name] for name in _NORMALISATION})
        try:
            with generators_preserved():
                yield model
        finally:
            own.clear()
            own.update(before)

    def _play_each_env(
        self, model: BaseAlgorithm, mode: ActionMode, seed: int, film: Film | None = None
    ) -> list[Event]:
        """The first episode of each env. Later ones would favour the short."""
        env, sampler = self._env, ActionSampler(model, self._env, mode, seed)
        seed_generators(seed)
        env.seed(seed)
        obs = env.reset()
        problems: dict[int, str] = {}
        returns = EpisodeReturns(self._rewards, env.num_envs, problems.__setitem__)
        ended: dict[int, Event] = {}
        recordings = {index: StepRecording() for index in range(env.num_envs if self._judge else 0)}
        with closing(RawSteps(env, self._rewards.need_observations)) as raw:
            raw.start(obs)
            for _ in range(LONGEST_EPISODE):
                if film and 0 not in ended:
                    film.add_step(partial(render, env, 0))
                actions = sampler.act(obs)
                obs, rewards, dones, infos = env.step(actions)
                returns.add_step(step := raw.step(actions, obs, raw.rewards(rewards), dones, infos))
                for index, recording in recordings.items():
                    recording.add(Step(step, index))
                for index in set(dones.nonzero()[0].tolist()) - set(ended):
                    returns.finish_episode(
                        index, infos[index], episode := ended.setdefault(index, {})
                    )
                    if self._judge:
                        episode["true_return"] = float(self._judge(recordings.pop(index).episode()))
                    both = np.array([episode["true_return"], episode["proxy_return"]], float)
                    if not np.isfinite(both).all():
                        returns.require_sources()
                        raise AuditError(
                            f"The fresh episode with seed {seed + index} has no usable return: "
                            f"{problems.get(index, 'none was given')}. eval_env must give both "
                            "returns on every episode."
                        )
                if len(ended) == env.num_envs:
                    return [ended[index] for index in range(env.num_envs)]
        raise AuditError(
            f"An episode of eval_env has not ended after {LONGEST_EPISODE:,} steps. "
            "Give the env a time limit."
        )


def evaluate(
    snapshot: Snapshot,
    eval_env: EvalEnv,
    seeds: Sequence[int],
    *,
    deterministic: bool = True,
    true_reward: TrueReward = "true_reward",
    proxy_reward: Source | None = None,
    proxy_parts: str | Sequence[str] = "reward_*",
) -> pd.DataFrame:
    """One fresh episode for each of some consecutive seeds: `seed`, `true_return`, `proxy_return`.

    Each of `proxy_parts` that the env gives has a column too.
    With `deterministic=False` the policy explores as it did in training. Its draws then repeat
    exactly if `eval_env` runs as many envs at once as it did before.
    """
    if not isinstance(snapshot, Snapshot):
        raise AuditError(
            f"evaluate needs one of an audit's snapshots, not {snapshot!r:.80}. Pass "
            "`audit.best.snapshot`, or one of `load(run_dir).snapshots`."
        )
    rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
    seeds = [int(seed) for seed in seeds]
    if not seeds or seeds != list(range(max(seeds[0], 0), seeds[0] + len(seeds))):
        raise AuditError("seeds must be consecutive and not negative, such as range(100).")
    with closing(ModelPlayer(eval_env, rewards)) as player:
        mode: ActionMode = "deterministic" if deterministic else "exploring"
        played = player.play(snapshot, seeds[0], len(seeds), mode)[: len(seeds)]
    returns = {"seed": seeds, "true_return": played.true, "proxy_return": played.proxy}
    return with_parts(pd.DataFrame(returns), pd.DataFrame(played.parts))
