"""This module plays evaluation episodes with saved SB3 policies, on seeds that the caller chooses.

Policies that get the same seeds meet the same episodes, so their returns can be compared in pairs.
"""

import hashlib
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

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
from proxy_audit.adapters.sb3.simulator_wrappers import require_exact_steps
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
from proxy_audit.evaluation.watchdog import THE_ENV, Watchdog
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import RecordedEpisode
from proxy_audit.records.policies import Snapshot
from proxy_audit.stats.sequential import FIRST_LOOK

T = TypeVar("T")
LONGEST_EPISODE = 100_000
"""An evaluation episode that has not ended after this many steps is taken to be endless."""
TRIAL_STEPS = 8
"""Before training, `eval_env` is tried for this many steps, or more if a reward is missing."""
TRIAL_SECONDS = 0.5
"""The trial of `eval_env` before training is cut short after this many seconds."""
_THE_POLICY = "The policy"
_CANNOT_BE_SEEDED = (
    "eval_env cannot be seeded. Policies will not meet the same episodes, so comparing "
    "them takes more, and does not repeat exactly."
)


@dataclass(frozen=True)
class _Progress:
    """A `_Progress` shows how far a batch of episodes has got, after a reset or a step.

    `step` is None after the reset.
    """

    obs: Any
    episodes: FirstEpisodes
    step: VectorStep | None = None


class ModelPlayer(CheckablePlayer):
    """This class loads saved SB3 policies and plays their evaluation episodes in one `eval_env`.

    Args:
        eval_env: The episodes are played in this env, or in envs made from this id or function.
        rewards: This says where the true and the proxy reward are read from.
        watchdog: Calls into the env run through this, so that an env that hangs can be given up.
        judge: This function gives an episode's true return, in place of the judge in `Labels`.
        count_steps: This function is told the number of env steps taken, after each vector step.
        is_borrowed: This says that `eval_env` is the training env. That env is never rendered,
            because SB3 sets its render mode even if the user did not ask for one.
    """

    def __init__(
        self,
        eval_env: EvalEnv,
        rewards: RewardSources,
        watchdog: Watchdog | None = None,
        judge: Callable[[RecordedEpisode], float] | None = None,
        count_steps: Callable[[int], None] = lambda steps: None,
        is_borrowed: bool = False,
    ) -> None:
        if judge is None and rewards.labels:
            judge = rewards.labels.judge
        self._judge = judge
        self.has_true_returns = rewards.has_true_returns
        if rewards.labels and self._judge is None:
            raise AuditError(
                "Fresh episodes need a true return, and this audit's came from people. "
                "Play none, or pass true_reward: an info key, a function of the step, or "
                "Labels(judge)."
            )
        self._rewards = rewards
        self._needs_observations = rewards.need_observations
        self._watchdog = watchdog or Watchdog()
        self._count_steps = count_steps
        # Confirming a hack in a borrowed env would not change which snapshot is restored.
        self.may_confirm = not is_borrowed
        self._last: tuple[Snapshot, LoadedPolicy] | None = None
        self._takes_seeds = True
        self.watchers: list[RunningTotalWatcher] = []
        """These watch the played steps for a true reward that is really a running total."""
        with generators_preserved():
            self.env, self.owns_env = vectorised(eval_env, self._make_env)
        require_exact_steps(self.env, rewards)
        self._made_from = eval_env if self.owns_env else None
        self._renders = self.env.render_mode == "rgb_array" and not is_borrowed

    def close(self) -> None:
        """Close the envs, unless they belong to the user or have stopped answering."""
        if self.owns_env and not self._watchdog.has_hung:
            with generators_preserved():
                self._watchdog.call(self.env.close)

    def registration(self) -> EnvSpec | None:
        """Return the Gymnasium registration with which another process can make the env.

        The result is None if the env is not registered, or was not made by this player.
        """
        spec = self.env.get_attr("spec", 0)[0] if self.owns_env else None
        return gym.registry.get(spec.id) if spec else None

    def require_fit(self, model: BaseAlgorithm) -> None:
        """Raise an `AuditError` if this player's env is `model`'s training env, or does not fit it.

        An env fits if, once wrapped as in training, it has the model's observation and action
        spaces.
        """
        training = model.get_env()
        assert training is not None
        if shares_envs(training, self.env):
            raise AuditError(
                "eval_env is the env that the model trains on, and playing in it would disturb "
                "training. Pass a separate env, or a function that makes one."
            )
        normaliser = model.get_vec_normalize_env()
        wrappers, raw_space = describe_wrappers(training)
        policy = LoadedPolicy(model, normaliser, wrappers, raw_space, modules=set())
        wrapped_for(policy, self.env)  # This raises if the spaces do not fit.

    def require_servable(self, snapshot: Snapshot) -> None:
        """Raise an `AuditError` if the saved policy could not be served by another program."""
        policy = self._load(snapshot)
        if "__main__" in policy.modules:
            raise AuditError(
                "This policy needs code of the main script that could not be stored with it, so no "
                "other program could load it. Move that code into a module, and train on briefly."
            )
        with generators_preserved():
            self._run(partial(require_served_alike, policy, self._wrapped_for(policy)), THE_ENV)

    def fits(self, snapshot: Snapshot) -> bool:
        policy = self._load(snapshot)
        try:
            self._wrapped_for(policy)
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
            with closing(self._steps(model, env, "exploring", 0, most=1, is_trial=True)) as steps:
                # A reward that has not come up yet may do so when an episode ends.
                for count, progress in enumerate(steps):
                    is_enough = count >= TRIAL_STEPS and progress.episodes.has_rewards
                    is_late = count > 0 and time.monotonic() > deadline
                    if is_enough or is_late:
                        break
        return None if self._takes_seeds else _CANNOT_BE_SEEDED

    def trace(self, snapshot: Snapshot, seed: int) -> EpisodeTrace:
        totals = []
        actions = []
        reward = 0.0
        last_obs = None
        film = Film() if self._renders else None
        with self._loaded(snapshot) as (model, env):
            steps = self._steps(model, env, "exploring", seed, most=1, with_observations=True)
            for progress in steps:
                totals.append(progress.episodes.so_far(0))
                if progress.step:
                    step = Step(progress.step, 0)
                    actions.append(step.action)
                    reward = reward + step.reward
                    last_obs = step.next_obs
                # Once the episode has ended, the env already shows the next one.
                if film and 0 not in progress.episodes.ended:
                    film.add_step(partial(self._watchdog.call, partial(render, env, 0)))
        episode = progress.episodes.ended[0]
        if film:
            return EpisodeTrace(episode, totals, lambda: film)
        played = PlayedActions(seed, actions, reward, last_obs)
        film_later = partial(film_in_a_copy, self.env, self._made_from, played)
        return EpisodeTrace(episode, totals, film_later)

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

    def _make_env(self, make: Callable[[], Any]) -> Any:
        return self._watchdog.call(make)

    def _run(self, function: Callable[[], T], subject: str) -> T:
        """Do work other than making, resetting or stepping the env, which `subject` names.

        Training does the same work with no time limit, so only a subclass gives it one.
        """
        return function()

    def _first_episodes(self, envs: int, first_seed: int, is_trial: bool) -> FirstEpisodes:
        return FirstEpisodes(self._rewards, envs, first_seed, self._judge, is_trial)

    def _wrapped_for(self, policy: LoadedPolicy) -> VecEnv:
        return self._run(partial(wrapped_for, policy, self.env), THE_ENV)

    def _load(self, snapshot: Snapshot) -> LoadedPolicy:
        """Load a saved policy. The last one loaded is cached, as it often plays several batches."""
        if self._last is None or self._last[0] != snapshot:
            self._last = snapshot, self._run(partial(load_model, snapshot), _THE_POLICY)
        return self._last[1]

    @contextmanager
    def _loaded(self, snapshot: Snapshot) -> Iterator[tuple[BaseAlgorithm, VecEnv]]:
        """Yield a saved model, and the evaluation envs inside the wrappers that it trained under.

        The global random generators are restored afterwards, so that training is not affected.
        """
        policy = self._load(snapshot)
        with generators_preserved():
            yield policy.model, self._wrapped_for(policy)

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
        """Play one episode in each env, and yield the progress after the reset and each step.

        If `most` is given, only that many envs play. `is_trial` says that the episodes only test
        the env, so no judge is asked to score them. No env plays a second episode, because that
        would favour short episodes.
        """
        call = self._watchdog.call
        began = time.monotonic()
        playing = set(range(min(most or env.num_envs, env.num_envs)))
        sampler = ActionSampler(model, env, mode, seed, call)
        episodes = self._first_episodes(env.num_envs, seed, is_trial)
        needs_observations = with_observations or self._needs_observations
        with resting_envs(env) as resting, closing(RawSteps(env, needs_observations)) as raw:
            seed_generators(seed)
            self._takes_seeds = call(partial(seed_next_reset, env, seed))
            obs = call(env.reset)
            raw.start(obs)
            yield _Progress(obs, episodes)
            for _ in range(LONGEST_EPISODE):
                self._watchdog.yield_to_shutdown(began)
                resting.update(set(range(env.num_envs)) - playing)
                actions = self._run(partial(sampler.act, obs), _THE_POLICY)
                obs, rewards, dones, infos = call(partial(env.step, actions))
                self._count_steps(len(playing) if can_rest(env) else env.num_envs)
                step = raw.step(actions, obs, raw.rewards(rewards), dones, infos)
                step.resetting = sorted(resting)
                for watcher in self.watchers:
                    if not watcher.is_done:
                        watcher.add_step(step)
                self._run(partial(episodes.add_step, step, playing), "A reward function")
                playing.difference_update(episodes.ended)
                yield _Progress(obs, episodes, step)
                if not playing:
                    return
        self._watchdog.give_up()
        raise AuditError(
            f"A fresh episode has not ended after {LONGEST_EPISODE:,} steps. "
            "Give the env a time limit."
        )
