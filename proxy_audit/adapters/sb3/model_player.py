"""Fresh episodes of frozen policies, on seeds that make comparisons paired."""

import hashlib
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.adapters.sb3.actions import ActionSampler
from proxy_audit.adapters.sb3.eval_env import (
    EvalEnv,
    film_in_a_copy,
    has_fixed_seed,
    seed_next_reset,
    shares_envs,
    vectorised,
)
from proxy_audit.adapters.sb3.model_saver import load_model
from proxy_audit.adapters.sb3.portable.loading import LoadedPolicy
from proxy_audit.adapters.sb3.raw_steps import RawSteps, observation_bytes, render
from proxy_audit.adapters.sb3.resting import can_rest, resting_envs
from proxy_audit.adapters.sb3.vec_wrappers import (
    describe_wrappers,
    require_served_alike,
    wrapped_for,
)
from proxy_audit.envs.filming import Film, PlayedActions
from proxy_audit.envs.first_episodes import FirstEpisodes
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.running_totals import RunningTotalWatcher
from proxy_audit.envs.sources import Step, VectorStep
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.players import ActionMode, Batch, CheckablePlayer, EpisodeTrace
from proxy_audit.evaluation.watchdog import Watchdog
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import RecordedEpisode
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.sequential import FIRST_LOOK

LONGEST_EPISODE = 100_000
TRIAL_STEPS = 8
TRIAL_SECONDS = 0.5
_CANNOT_BE_SEEDED = (
    "eval_env cannot be seeded. Policies will not meet the same episodes, so comparing "
    "them takes more, and does not repeat exactly."
)


@dataclass(frozen=True)
class _Progress:
    """Of one episode in each env, after a reset or a step."""

    obs: Any
    episodes: FirstEpisodes
    step: VectorStep | None = None


class ModelPlayer(CheckablePlayer):
    """The `PolicyPlayer` of SB3 snapshots, in an `eval_env` or a borrowed training env."""

    def __init__(
        self,
        eval_env: EvalEnv,
        rewards: RewardSources,
        watchdog: Watchdog | None = None,
        judge: Callable[[RecordedEpisode], float] | None = None,
        count_steps: Callable[[int], None] = lambda steps: None,
        is_borrowed: bool = False,
    ) -> None:
        """`judge` stands in for the judge of the user's `Labels`.

        A borrowed env is never rendered: SB3 gives training envs a render mode unasked.
        """
        self._judge = judge or (rewards.labels.judge if rewards.labels else None)
        if not rewards.signals and self._judge is None:
            raise AuditError(
                "Fresh episodes need a true return, and this audit's came from people. "
                "Play none, or pass true_reward: an info key, a function of the step, or "
                "Labels(judge)."
            )
        self._rewards = rewards
        self._watchdog = watchdog or Watchdog()
        self._count_steps = count_steps
        # Confirming a hack in a borrowed env would not change which snapshot is restored.
        self.may_confirm = not is_borrowed
        self._last: tuple[Snapshot, LoadedPolicy] | None = None
        self._takes_seeds = True
        self.watchers: list[RunningTotalWatcher] = []
        with generators_preserved():
            self.env, self.owns_env = vectorised(eval_env, self._watchdog.call)
        self._made_from = eval_env if self.owns_env else None
        self._renders = self.env.render_mode == "rgb_array" and not is_borrowed

    def close(self) -> None:
        if self.owns_env and not self._watchdog.has_hung:
            with generators_preserved():
                self._watchdog.call(self.env.close)

    def registration(self) -> EnvSpec | None:
        """What another process needs to make the env by its id."""
        spec = self.env.get_attr("spec", 0)[0] if self.owns_env else None
        return gym.registry.get(spec.id) if spec else None

    def require_fit(self, model: BaseAlgorithm) -> None:
        """For the model that is being trained."""
        training = model.get_env()
        assert training is not None
        if shares_envs(training, self.env):
            raise AuditError(
                "eval_env is the env that the model trains on, and playing in it would disturb "
                "training. Pass a separate env, or a function that makes one."
            )
        normaliser = model.get_vec_normalize_env()
        wrapped_for(LoadedPolicy(model, normaliser, *describe_wrappers(training), set()), self.env)

    def require_servable(self, snapshot: Snapshot) -> None:
        policy = self._load(snapshot)
        if "__main__" in policy.modules:
            raise AuditError(
                "This policy needs code of the main script that could not be stored with it, so no "
                "other program could load it. Move that code into a module, and train on briefly."
            )
        with generators_preserved():
            require_served_alike(policy, wrapped_for(policy, self.env))

    def fits(self, snapshot: Snapshot) -> bool:
        policy = self._load(snapshot)
        try:
            wrapped_for(policy, self.env)
        except AuditError:
            return False
        return True

    def play(self, batch: Batch) -> list[Event]:
        events: list[Event] = []
        with self._loaded(batch.snapshot) as (model, env):
            while len(events) < batch.count:
                # Envs that are stepped anyway may as well count, unless that costs labels.
                wanted = batch.count - len(events) if can_rest(env) or self._judge else None
                seed = batch.first_seed + len(events)
                for progress in self._steps(model, env, batch.mode, seed, wanted):
                    ended = progress.episodes.ended
                events += [ended[index] for index in sorted(ended)]
        return events

    def try_out(self, snapshot: Snapshot) -> str | None:
        with self._loaded(snapshot) as (model, env):
            deadline = time.monotonic() + TRIAL_SECONDS
            with closing(self._steps(model, env, "exploring", 0, 1, is_trial=True)) as steps:
                # A reward that has not come up yet may do so when an episode ends.
                for count, progress in enumerate(steps):
                    is_enough = count >= TRIAL_STEPS and progress.episodes.has_rewards
                    if is_enough or (count and time.monotonic() > deadline):
                        break
        return None if self._takes_seeds else _CANNOT_BE_SEEDED

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace:
        totals = []
        actions = []
        reward = 0.0
        last_obs = None
        film = Film() if self._renders else None
        with self._loaded(snapshot) as (model, env):
            for progress in self._steps(model, env, "exploring", seed, 1, with_observations=True):
                totals.append(progress.episodes.so_far(0))
                if progress.step:
                    step = Step(progress.step, 0)
                    actions.append(step.action)
                    reward = reward + step.reward
                    last_obs = step.next_obs
                if film and 0 not in progress.episodes.ended:  # or it shows the next episode
                    film.add_step(partial(self._watchdog.call, partial(render, env, 0)))
        played = PlayedActions(seed, actions, reward, last_obs)
        get_film = partial(film_in_a_copy, self.env, self._made_from, played)
        return EpisodeTrace(
            progress.episodes.ended[0], totals, (lambda: film) if film else get_film
        )

    def observations_differ(self, snapshot: Snapshot, first_seed: int) -> bool:
        digests = set()
        with self._loaded(snapshot) as (model, env):
            for seed in range(first_seed, first_seed + FIRST_LOOK, env.num_envs):
                seen = [hashlib.sha256() for _ in range(env.num_envs)]
                for progress in self._steps(model, env, "deterministic", seed):
                    for index in set(range(env.num_envs)) - set(progress.episodes.ended):
                        seen[index].update(observation_bytes(progress.obs, index))
                digests |= {each.digest() for each in seen}
                if len(digests) > 1:
                    return True
        return False

    def has_fixed_seed(self) -> bool:
        return self._watchdog.call(partial(has_fixed_seed, self.env.unwrapped))

    def _load(self, snapshot: Snapshot) -> LoadedPolicy:
        """The last one is kept, because a policy is often asked for several things in a row."""
        if self._last is None or self._last[0] != snapshot:
            self._last = snapshot, load_model(snapshot)
        return self._last[1]

    @contextmanager
    def _loaded(self, snapshot: Snapshot) -> Iterator[tuple[BaseAlgorithm, VecEnv]]:
        """The model, and our envs wrapped as its own were."""
        policy = self._load(snapshot)
        with generators_preserved():
            yield policy.model, wrapped_for(policy, self.env)

    def _steps(
        self,
        model: BaseAlgorithm,
        env: VecEnv,
        mode: ActionMode,
        seed: int,
        most: int | None = None,
        is_trial: bool = False,
        with_observations: bool = False,
    ) -> Generator[_Progress, None, None]:
        """Plays the first episode of each env, or of `most`. Later ones would favour the short."""
        call = self._watchdog.call
        began = time.monotonic()
        playing = set(range(min(most or env.num_envs, env.num_envs)))
        sampler = ActionSampler(model, env, mode, seed, call)
        episodes = FirstEpisodes(self._rewards, env.num_envs, seed, self._judge, is_trial)
        with (
            resting_envs(env) as resting,
            closing(RawSteps(env, with_observations or self._rewards.need_observations)) as raw,
        ):
            seed_generators(seed)
            self._takes_seeds = call(partial(seed_next_reset, env, seed))
            raw.start(obs := call(env.reset))
            yield _Progress(obs, episodes)
            for _ in range(LONGEST_EPISODE):
                self._watchdog.yield_to_shutdown(began)
                resting.update(set(range(env.num_envs)) - playing)
                actions = sampler.act(obs)
                obs, rewards, dones, infos = call(partial(env.step, actions))
                self._count_steps(len(playing) if can_rest(env) else env.num_envs)
                step = raw.step(actions, obs, raw.rewards(rewards), dones, infos)
                step.resetting = sorted(resting)
                for watcher in self.watchers:
                    if not watcher.is_done:
                        watcher.add_step(step)
                episodes.add_step(step, playing)
                playing.difference_update(episodes.ended)
                yield _Progress(obs, episodes, step)
                if not playing:
                    return
        self._watchdog.give_up()
        raise AuditError(
            f"A fresh episode has not ended after {LONGEST_EPISODE:,} steps. "
            "Give the env a time limit."
        )
