"""This module steps and resets a vector env for the loop, and reports its episodes to the audit."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from proxy_audit.adapters.counting import EpisodeCounter
from proxy_audit.adapters.gymnasium.conventions import OF_SINGLE_ENVS, Conventions
from proxy_audit.adapters.gymnasium.env_infos import EnvInfos
from proxy_audit.audit.session import Session
from proxy_audit.envs.rewards import NEED_WHOLE_EPISODES, RewardSources
from proxy_audit.envs.sources import TRUNCATED_KEY, VectorStep
from proxy_audit.envs.tensors import copied, to_numpy
from proxy_audit.errors import SetUpError
from proxy_audit.records.arrays import Flags
from proxy_audit.records.episodes import Event


class EnvFollower:
    """An `EnvFollower` passes on each step and reset unchanged, and works out the episodes.

    Attributes:
        counter: This counts the episodes. It is None until `start` is called.
    """

    def __init__(self, conventions: Conventions, rewards: RewardSources, session: Session) -> None:
        self.counter: EpisodeCounter | None = None
        self._conventions = conventions
        self._envs = conventions.envs
        self._count = conventions.count
        self._rewards = rewards
        self._session = session
        self._infos = EnvInfos(self._envs, rewards, conventions.withheld)
        self._is_native = not isinstance(conventions.base, OF_SINGLE_ENVS)
        self._is_plain = False
        """This is true once a step has given rewards and flags that need no conversion."""
        self._needs_observations = rewards.need_observations
        self._obs: Any = None
        self._resetting: list[int] = []
        """These envs will spend the next step on a reset."""
        self._expected_clock = np.zeros(self._count, int)
        # A native env that never resets itself may be stepped past its end, as ManiSkill often is.
        self._waits_for_reset = self._is_native and conventions.mode is AutoresetMode.DISABLED
        self._held: VectorStep | None = None
        """This step is not counted yet, because only a reset will show which episodes it ended."""
        self._reset_since_held: set[int] = set()
        self._has_stepped_past_end = False
        """Once the loop has ignored an ending, only its resets end episodes."""

    def start(self, counter: EpisodeCounter) -> None:
        self.counter = counter
        self._conventions.open(self._session.warn)

    def reset(self, seed: Any, options: dict[str, Any] | None) -> Any:
        # The mask is read first, because the env takes it out of `options`.
        reset = self._conventions.reset_by(options or {})
        result = self._envs.reset(seed=seed, options=options)
        obs, gathered = result
        self._infos.note_reset(gathered)
        if self._needs_observations:
            self._obs = self._conventions.obs_after_reset(self._obs, copied(obs), reset)
        self._expected_clock[reset] = 0
        if self.counter:
            self._on_reset(self.counter, reset)
        return result

    def step(self, counter: EpisodeCounter, actions: Any) -> Any:
        if self._is_native:
            self._before_native_step(counter)
        self._session.policy_updated(counter.step)
        self._infos.forget()
        # An env may change the actions in place.
        sent = actions
        if self._needs_observations:
            sent = self._conventions.batched_actions(copied(actions))
        result = self._envs.step(actions)
        counter.step += self._count
        self._session.advance(counter.step, self._count_step(counter, sent, *result))
        return result

    def finish(self) -> None:
        """Count any episodes that the last step ended, and raise if a reward never appeared."""
        if self.counter is None:
            return
        if self._held:
            self._release(self.counter, all_have_ended=not self._has_stepped_past_end)
        self.counter.finish()

    def close(self) -> None:
        """Leave the envs as they were before the audit."""
        self._infos.close()
        self._conventions.close()

    def _count_step(
        self,
        counter: EpisodeCounter,
        actions: Any,
        obs: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        gathered: Any,
    ) -> list[Event]:
        """Add the results of one step to the episodes under way, and return any that it ended."""
        if not self._is_plain:
            rewards, terminated, truncated = self._as_plain(rewards, terminated, truncated)
        if self._is_native:
            gathered = self._after_native_step(gathered)
        dones = terminated | truncated
        ended = dones.nonzero()[0].tolist()
        resetting = self._resetting
        counter.skip_resets(resetting)
        self._expect_resets(ended)
        is_held = self._waits_for_reset and bool(self._has_stepped_past_end or ended)
        is_in_arrays = not is_held and self._infos.is_in_arrays(gathered)
        if is_in_arrays and counter.add_arrays(rewards, gathered, resetting):
            last_infos = self._infos.of_envs(gathered, ended)
            for env, info in last_infos.items():
                info[TRUNCATED_KEY] = not terminated[env]
            return counter.end_episodes(last_infos)
        rewards = rewards.tolist()
        infos = self._infos.of_step(gathered, dones)
        for env in resetting:
            infos[env] = {}
            rewards[env] = 0.0
        if counter.behaviour:
            counter.behaviour.add_step(actions, infos)
        for env in ended:
            infos[env][TRUNCATED_KEY] = not terminated[env]
        episodes = None if is_held else counter.quick_step(rewards, dones, infos, resetting)
        if episodes is not None:
            return episodes
        step = VectorStep(infos, rewards, dones, actions, resetting=resetting)
        if self._needs_observations:
            self._add_observations(step, obs, gathered, ended)
        if is_held:
            self._held = step
            return []
        return counter.add_step(step)

    def _expect_resets(self, ended: list[int]) -> None:
        mode = self._conventions.mode
        self._resetting = ended if mode is AutoresetMode.NEXT_STEP else []
        if ended and self._is_native and mode is AutoresetMode.SAME_STEP:
            self._expected_clock[ended] = 0  # Some tasks move the clock on as they reset.

    def _as_plain(self, rewards: Any, terminated: Any, truncated: Any) -> tuple[Any, Flags, Flags]:
        """Return one step's rewards and flags as flat NumPy arrays, and note if they were so."""
        given = (rewards, terminated, truncated)
        plain = (self._flat_rewards(rewards), self._flags(terminated), self._flags(truncated))
        self._is_plain = all(map(operator.is_, given, plain))
        return plain

    def _flat_rewards(self, rewards: Any) -> Any:
        """Return one step's rewards as a NumPy array, or raise if they are not one for each env."""
        if type(rewards) is np.ndarray and rewards.shape == (self._count,):
            return rewards
        if isinstance(rewards, Mapping):
            raise SetUpError(
                "The envs give a reward for each of several agents. Audit them beneath a wrapper "
                "that joins the agents, such as Isaac Lab's multi_agent_to_single_agent."
            )
        rewards = to_numpy(rewards)
        if rewards.shape[:1] != (self._count,):
            raise SetUpError(
                f"A step of {self._count} envs gave rewards of shape {rewards.shape}, and not one "
                "for each env. Audit the envs beneath any wrapper that takes the batch apart."
            )
        if rewards.size == self._count:
            return rewards.reshape(self._count)
        if not callable(self._rewards.proxy):
            raise SetUpError(
                f"Each env's reward has the shape {rewards.shape[1:]}. Give proxy_reward as a "
                "function of the step that returns the one number that training optimises."
            )
        return rewards

    def _flags(self, flags: Any) -> Flags:
        if type(flags) is np.ndarray and flags.dtype == bool and flags.ndim == 1:
            return flags
        return to_numpy(flags).astype(bool).reshape(self._count)

    def _add_observations(
        self, step: VectorStep, obs: Any, gathered: Any, ended: list[int]
    ) -> None:
        """Give `step` the observations from before and after it, or say why some are lost."""
        conventions = self._conventions
        step.obs = self._obs
        self._obs = copied(obs)
        step.next_obs = self._obs
        if conventions.mode is not AutoresetMode.SAME_STEP:
            return
        reset = conventions.really_reset(ended)
        step.last_obs = self._infos.final_observations(gathered, reset)
        if conventions.lacks_final_obs or len(step.last_obs) < len(reset):
            step.why_no_next_obs = (
                "The env resets within a step, and does not give an episode's last observation. "
                + conventions.final_obs_fix
            )
            if self._rewards.records_episodes:
                raise SetUpError(f"{NEED_WHOLE_EPISODES} {step.why_no_next_obs}")

    def _before_native_step(self, counter: EpisodeCounter) -> None:
        """Take in what has happened to the simulator since its last step."""
        clock = self._conventions.clock()
        # Code that holds the simulator itself may reset envs, or move their clocks on. rsl_rl does
        # the latter, to end the first episodes early and at different times.
        moved = [] if clock is None else np.flatnonzero(clock != self._expected_clock).tolist()
        if moved:
            self._on_reset(counter, moved)
        if self._held:
            self._release(counter, all_have_ended=False)
        if clock is not None and moved:
            # The audit has not seen the observation that such a reset gave.
            counter.mark_partial(env for env in moved if clock[env] or self._needs_observations)
        self._conventions.before_step()

    def _after_native_step(self, gathered: Any) -> Any:
        """Note the simulator's state after a step, and return all of that step's `info`."""
        gathered = self._conventions.read_info(gathered)
        clock = self._conventions.clock()
        if clock is not None:
            self._expected_clock = clock
        if self._resetting:
            self._resetting = self._conventions.really_reset(self._resetting)
        return gathered

    def _on_reset(self, counter: EpisodeCounter, reset: Sequence[int]) -> None:
        """Note that the loop has reset these envs, so their unfinished episodes do not count."""
        if self._held is None:
            self._abandon(counter, reset)
            return
        self._reset_since_held.update(reset)
        flagged = self._held.dones.nonzero()[0].tolist()
        if not self._has_stepped_past_end and self._reset_since_held.issuperset(flagged):
            self._release(counter, all_have_ended=True)

    def _release(self, counter: EpisodeCounter, all_have_ended: bool) -> None:
        """Count the step that was held back.

        With `all_have_ended`, the step ends the episodes that it flags as done. Otherwise the loop
        ignores those flags, and the step ends the episodes of the envs that have since been reset.
        Counting only the flagged ones among those would keep successes and drop failures.
        """
        step = self._held
        assert step is not None
        reset = self._reset_since_held
        self._held = None
        self._reset_since_held = set()
        flagged = step.dones.nonzero()[0].tolist()
        going_on = [] if all_have_ended else [env for env in flagged if env not in reset]
        for env in going_on:
            step.dones[env] = False
            del step.infos[env][TRUNCATED_KEY]
        if not all_have_ended:
            for env in reset.difference(flagged):
                step.dones[env] = True
                step.infos[env][TRUNCATED_KEY] = True
        episodes = counter.quick_step(step.rewards, step.dones, step.infos)
        self._session.advance(
            counter.step, counter.add_step(step) if episodes is None else episodes
        )
        self._abandon(counter, sorted(reset))
        if going_on and not self._has_stepped_past_end:
            self._has_stepped_past_end = True
            self._session.warn(
                "no reset",
                f"Env {going_on[0]} ended an episode and was stepped on without a reset, so "
                "episodes now run from one reset to the next. If that is meant, hide the "
                "ending beneath the audit, with ManiSkillVectorEnv(env, ignore_terminations=True).",
            )

    def _abandon(self, counter: EpisodeCounter, reset: Sequence[int]) -> None:
        """Begin a new episode in each of these envs, and drop any that was under way."""
        if self._resetting:
            self._resetting = sorted(set(self._resetting).difference(reset))
        counter.mark_whole(reset)
        cut_short = list(filter(counter.is_under_way, reset))
        if cut_short and len(reset) == self._count:
            reset_event = {"kind": "reset", "step": counter.step, "envs": self._count}
            self._session.advance(counter.step, [reset_event])
            counter.restart()
        elif cut_short:
            self._session.advance(counter.step, [counter.abandon(env) for env in cut_short])
