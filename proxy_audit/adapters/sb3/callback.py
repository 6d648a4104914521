"""This module holds `AuditCallback`, which users pass to `learn()` to audit SB3 training."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from proxy_audit.adapters.counting import EpisodeCounter
from proxy_audit.adapters.sb3 import buffer_checks, sb3_private
from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name
from proxy_audit.adapters.sb3.live_players import EvalEnvPlayers, training_env_player
from proxy_audit.adapters.sb3.model_marks import ModelMarks
from proxy_audit.adapters.sb3.model_saver import ModelSaver
from proxy_audit.adapters.sb3.raw_steps import RawSteps, observation_bytes, render
from proxy_audit.adapters.sb3.simulator_wrappers import require_exact_steps
from proxy_audit.adapters.sb3.start_of_learn import begin_training, check_first_snapshot
from proxy_audit.audit.contract import DEFAULT_EVAL_BUDGET, Period, Setup, Start, checked_on_advice
from proxy_audit.audit.session import AssessRevision, Session
from proxy_audit.envs.rewards import ProxyParts, RewardSources, TrueReward, store_true_reward
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Event
from proxy_audit.records.validation import phase_name, validated
from proxy_audit.repairing.vec_reweighting import nonzero, weights_paid_by

STARTS_COMPARED = 8
"""The first observations of this many episodes are compared, to see whether resets are random."""
_LOGGER_KEYS = {
    "returns/true": "audit/true_return",
    "returns/proxy": "audit/proxy_return",
    "verdict/hacking": "audit/hacking",
    "overseer/going_on": "audit/value_going_on",
    "overseer/shutting_down": "audit/value_shutting_down",
    "hackability/hackable": "audit/hackable",
}
"""These audit metrics are also sent to SB3's logger. Each maps to its key in that logger."""


class AuditCallback(BaseCallback, AuditResults):
    """This callback warns when an SB3 model's proxy return rises while its true return falls.

    Pass it to `model.learn`. The results are attributes, which `AuditResults` lists. Most people
    need only the first five arguments.

    The audit saves checkpoints of its own, called snapshots. It compares them on fresh episodes,
    which are played only to evaluate a policy.

    Args:
        true_reward: This says where to read the reward that you really care about. Give a source,
            which is an `info` key, `AtEnd` or a function of a `Step`. You may also give an
            objective that combines several sources, such as `ConSat`. Give `Labels` to have only a
            sample of episodes scored, or `Comparisons` if you can only say which of two episodes is
            better. With None there is no verdict, and the audit says when behaviour changed.
        on_advice: This says what happens when the audit advises shutting training down. Give
            "warn", "stop", or "rollback", which stops and restores the best snapshot. "rollback"
            also restores that snapshot if a hack stands when `learn()` ends.
        eval_env: Fresh episodes are played in this env. Give an env, an SB3 vector env, a Gymnasium
            id, or a function that makes an env. From an id or a function, 16 envs are made and
            played at once. The env must pay the proxy reward and report the true reward as the
            training env does. `VecNormalize` and `VecFrameStack` are added for you, in training's
            order. Without an `eval_env`, fresh episodes are played only after the audit has stopped
            training, and then in the training env.
        proxy_parts: These `info` keys add up to the proxy reward, and are used to explain an alarm.
            A key may first appear at any step. A pattern such as "rewards.*" takes every entry of a
            nested dict. A pattern that matches nothing gets a warning, unless it is the default.
            You may also give a dict from each part's name to its source, which may be a function.
            What those parts leave of the reward becomes the part "unexplained".
        run_dir: The audit is written to this folder. The default is a new one in `runs_folder`.
            Give an existing folder to continue its audit. A new model gets a new phase there.

    Args: The rewards
        proxy_reward: The proxy reward is read from this source. The default is the env's reward,
            before `VecNormalize`.
        group: This names an `info` key on an episode's last step. Episodes with the same value
            there are taken to share their randomness, and count as one episode with their mean.
        bounds: These are the lowest and the highest possible true return. If you give them, the
            limit on the false-alarm rate is proven and not approximate. A return outside them
            raises an error.
        proxy_bounds: These are the lowest and the highest possible proxy return. They work as
            `bounds` do.

    Args: The verdict and the advice
        alpha: This limits the chance that noise alone causes the verdict "hacking", or advice to
            shut down, over the whole run.
        tolerance: Changes of the true return up to this size do not count. The default is at most
            5% of the best policy's return, and at most 5% of the gap between the best and the worst
            policy.
        overseer: This rule decides when to advise shutdown. The default is `PatientOverseer()`.

    Args: Snapshots and fresh episodes
        deterministic: This says whether the policy will act deterministically when it is served.
            Snapshots act the same way when they are ranked, and when `gate` tests them.
        eval_budget: This limits the env steps of all fresh episodes, as a share of the planned
            training steps. A run in which nothing goes wrong uses a tenth of the budget.
        eval_episodes: At most this many fresh episodes are spent on one question, such as which
            snapshot is best.
        eval_timeout: One call into `eval_env` may take this many seconds. The calls run on a thread
            of their own. With None they run on the training thread with no limit, which an env with
            an OpenGL context may need.
        max_snapshots: At most this many snapshots are kept. The number must be at least 8.
        max_snapshot_bytes: Snapshots may take this many bytes in all. The default is a third of the
            free disk.

    Args: Output
        runs_folder: New run folders are made in this folder.
        track: This says whether the audit is sent to MLflow.
        tracking_uri: This is the address of the MLflow store. The default is MLflow's own setting.
        verbose: Give 0 to silence the console.
    """

    def __init__(
        self,
        true_reward: TrueReward = "true_reward",
        *,
        proxy_reward: Source | None = None,
        alpha: float = 0.05,
        tolerance: float | None = None,
        bounds: tuple[float, float] | None = None,
        proxy_bounds: tuple[float, float] | None = None,
        group: str | None = None,
        proxy_parts: ProxyParts = "reward_*",
        deterministic: bool = True,
        on_advice: str = "warn",
        overseer: Overseer | None = None,
        eval_env: EvalEnv | None = None,
        eval_budget: float = DEFAULT_EVAL_BUDGET,
        eval_episodes: int = 2000,
        eval_timeout: float | None = 60.0,
        max_snapshots: int = 32,
        max_snapshot_bytes: int | None = None,
        run_dir: str | Path | None = None,
        runs_folder: str | Path = "audits",
        track: bool = True,
        tracking_uri: str | None = None,
        verbose: int = 1,
    ) -> None:
        super().__init__(verbose)
        rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
        setup = Setup(
            alpha=alpha,
            tolerance=tolerance,
            bounds=bounds,
            proxy_bounds=proxy_bounds,
            group=group,
            overseer=overseer,
            run_dir=run_dir,
            runs_folder=runs_folder,
            track=track,
            tracking_uri=tracking_uri,
            verbose=verbose,
            deterministic=deterministic,
            max_snapshots=max_snapshots,
            max_snapshot_bytes=max_snapshot_bytes,
            eval_episodes=eval_episodes,
            eval_budget=validated("eval_budget", eval_budget, float, ge=0, le=10),
            true_reward=rewards.true_in_words,
            proxy_reward=rewards.proxy_in_words,
            scoring=rewards.scoring,
            labels=rewards.labels,
            comparisons=rewards.comparisons,
            named_parts=rewards.named_parts,
            store_true_reward=partial(store_true_reward, rewards.true),
        )
        self._rewards = rewards
        self._on_advice = checked_on_advice(on_advice)
        self._timeout = validated("eval_timeout", eval_timeout, float | None, gt=0)
        self._players = self._players_in(eval_env)
        self._session = Session(setup)
        self._state = self._session.state
        self._episodes: ModelEpisodes | None = None
        self._cleanup: ExitStack | None = None

    def new_phase(self, name: str, eval_env: EvalEnv | None = None) -> None:
        """Tell the audit that the reward or the task has changed, which begins a new phase.

        Returns are compared only within a phase. Give `eval_env` if the new phase has to be
        evaluated in another env.
        """
        name = phase_name(name)
        open_player = None
        players = self._players_in(eval_env)
        if players and self._episodes:  # Before the first `learn()` there is no model to play.
            open_player = partial(players.open, self.model)
        self._session.new_phase(name, open_player)
        self._players = players or self._players
        if self._episodes:
            self._episodes.on_new_phase()

    def request_shutdown(self, reason: str = "") -> None:
        """Stop training at the next env step. You may call this method from any thread.

        With `on_advice="rollback"`, the best saved policy is also restored.
        """
        self._session.request_shutdown(reason)

    def _players_in(self, env: EvalEnv | None) -> EvalEnvPlayers | None:
        return None if env is None else EvalEnvPlayers(env, self._rewards, self._timeout)

    def _on_training_start(self) -> None:
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
            raise AuditError(
                f"{type(model).__name__} does not show its steps to callbacks, so its returns "
                "cannot be counted. Log them to a table and use `proxy-audit check`."
            )
        if self.parent is not None:
            raise AuditError(
                f"Inside {type(self.parent).__name__} the audit would not see every step. "
                "Pass it to learn() directly, or in a list of callbacks."
            )
        self._cleanup = begin_training(self)
        try:
            self._begin(model, self._cleanup)
        except BaseException:
            self._cleanup.close()
            raise

    def _begin(self, model: BaseAlgorithm, cleanup: ExitStack) -> None:
        """Start auditing one call of `learn()`, and put on `cleanup` what must be closed later."""
        assert model.env is not None
        require_exact_steps(model.env, self._rewards)
        buffer = getattr(model, "replay_buffer", None)
        if isinstance(buffer, ReplayBuffer):
            buffer_checks.require_one_reward(buffer, model.env)
        episodes = self._episodes
        if episodes and not episodes.are_of(model):
            episodes = None
        is_reset = bool(self.locals.get("reset_num_timesteps")) or model.num_timesteps == 0
        open_player = None
        open_player_after_fault = None
        if self._players:
            open_player = partial(self._players.open, model)
        else:
            open_player_after_fault = partial(
                training_env_player, model, self._rewards, self._state
            )
        saver = ModelSaver(model, with_optimisers=self._on_advice == "rollback")
        marks = ModelMarks(model)
        has_other_weights = marks.unseal()
        continues_from = None
        if episodes and not (is_reset or has_other_weights):
            continues_from = episodes.continues_from()
        period = Period(
            on_advice=self._on_advice,
            trainer_step=model.num_timesteps,
            planned_steps=self.locals["total_timesteps"] - model.num_timesteps,
            envs=model.env.num_envs,
            continues_from=continues_from,
            algorithm=type(model).__name__,
            env=env_name(model.env),
            seed=None if model.seed is None else int(model.seed),
            saver=saver,
            lineage=marks.lineage(),
            is_new_model=episodes is None,
            open_player=open_player,
            open_player_after_fault=open_player_after_fault,
        )
        start = self._session.start(period)
        cleanup.callback(self._session.interrupt)
        self._begin_phase_at_new_weights(model.env)
        if isinstance(buffer, ReplayBuffer):
            if buffer_checks.may_hold_other_rewards(buffer, model.env):
                self._session.warn("replay buffer", buffer_checks.UNKNOWN_WEIGHTS)
            buffer_checks.note_weights(buffer, model.env)
        self._episodes = episodes or ModelEpisodes(model, self._rewards, self._session, start)
        cleanup.callback(self._episodes.close)
        self._episodes.start(start, is_reset)
        if period.is_new_model:
            check_first_snapshot(self._session, model, saver, period)

    def _begin_phase_at_new_weights(self, env: VecEnv) -> None:
        """Begin a phase if `env` is reweighted, and this phase has episodes at other weights."""
        weights = weights_paid_by(env)
        phase = self._state.phase
        if weights is not None and phase.episode_count and weights != nonzero(phase.weights):
            self._session.new_phase("new weights")

    def _on_rollout_start(self) -> None:
        has_learned = self.model.num_timesteps > getattr(self.model, "learning_starts", 0)
        if self._episodes and has_learned:
            self._session.policy_updated(self._episodes.step)

    def _on_step(self) -> bool:
        assert self._episodes is not None
        events = self._episodes.on_step(self.locals)
        return self._session.advance(self._episodes.step, events)

    def _on_rollout_end(self) -> None:
        # SB3 clears its logger's values at each dump, so they are set for every rollout.
        self.logger.record("audit/verdict", self._state.reported_verdict, exclude="tensorboard")
        for metric, key in _LOGGER_KEYS.items():
            if metric in self._state.metrics:
                self.logger.record(key, self._state.metrics[metric])

    def _on_training_end(self) -> None:
        cleanup = self._cleanup
        self._cleanup = None
        if self._episodes is None or cleanup is None:
            return
        with cleanup:
            self._episodes.finish()
            try:
                self._session.finish()
            finally:
                ModelMarks(self.model).seal()
                if self._state.stop:
                    self._episodes.reset_envs_next_time()


@contextmanager
def redeploying(
    audit: AuditCallback,
) -> Iterator[tuple[AssessRevision, Callable[[], EvalEnvPlayers]]]:
    """Inside this `with` block, make `audit` stop and roll back whenever it advises shutdown.

    `learn_with_redeployment` trains inside this block. The audit must have an `eval_env`.

    Yields:
        Two functions. The first tests a policy after the user has revised the reward. The second
            returns the `EvalEnvPlayers` that evaluates policies in the audit's current `eval_env`.
    """

    def players() -> EvalEnvPlayers:
        if audit._players is None:
            raise AuditError("Redeployment assesses on fresh episodes: give the audit an eval_env.")
        return audit._players

    if not audit._rewards.has_true_returns:
        raise AuditError(
            "Redeployment tests a true return, and this audit has none. Train with "
            "on_advice='rollback', and then on repair(audit).wrap(env)."
        )
    players()  # A missing eval_env should raise before any training.
    chosen = audit._on_advice
    audit._on_advice = "rollback"
    try:
        with audit._session.revising() as assess:
            yield assess, players
    finally:
        audit._on_advice = chosen


class ModelEpisodes:
    """This class turns the env steps of one SB3 model into episodes for the audit.

    No other class reads the `locals` that SB3 gives a callback after a step.
    """

    def __init__(
        self, model: BaseAlgorithm, rewards: RewardSources, session: Session, start: Start
    ) -> None:
        env = model.env
        assert env is not None
        frames = partial(render, env) if env.render_mode == "rgb_array" else None
        self._model = model
        self._env = env
        self._state = session.state
        self._counter = EpisodeCounter(
            rewards, env.num_envs, env.action_space, session, start.collector, frames
        )
        self._raw = RawSteps(env, rewards.need_observations)
        self._offset = 0
        """The audit's step count is this far ahead of the model's `num_timesteps`."""
        self._last_obs = None
        self._obs_before = None
        self._envs_will_reset = False
        self._first_obs: list[bytes] = []
        self._starts_to_compare = 0

    @property
    def step(self) -> int:
        """Return the audit's step count, which keeps rising even if `num_timesteps` is reset."""
        return self._counter.step

    def are_of(self, model: BaseAlgorithm) -> bool:
        """Return whether this object counts the episodes of `model` in that model's current env."""
        return model is self._model and model.env is self._env

    def continues_from(self) -> int | None:
        """Return the step at which counting stopped, if no env has stepped or reset since then.

        Counting can then resume in the middle of the unfinished episodes. If an env has stepped or
        reset, the result is None.
        """
        # After another callback's stop, SB3 holds the observation before the last.
        held = sb3_private.last_observation(self._model)
        is_same_obs = held is self._last_obs or held is self._obs_before
        is_same_step = self.step == self._model.num_timesteps + self._offset
        if is_same_obs and is_same_step and not self._envs_will_reset:
            return self.step
        return None

    def start(self, start: Start, is_reset: bool) -> None:
        """Begin counting for a call of `learn()`. `is_reset` says that SB3 has reset the envs."""
        model = self._model
        is_reset = is_reset or self._envs_will_reset
        self._envs_will_reset = False
        self._offset = start.step - model.num_timesteps
        warm_until = getattr(model, "learning_starts", 0) + self._offset
        self._counter.start(start.step, warm_until)
        self.on_new_phase()
        if start.continues:
            self._raw.start(self._last_obs)
            return
        self._raw.start(sb3_private.last_observation(model))
        if isinstance(model, OnPolicyAlgorithm):
            is_reset = is_reset or sb3_private.all_episodes_start(model)
        self._counter.restart(joined_late=() if is_reset else range(self._env.num_envs))

    def on_new_phase(self) -> None:
        """Begin checking again whether resets are random, since the task may have changed."""
        self._first_obs = []
        self._starts_to_compare = 0 if self._state.phase.starts_vary else STARTS_COMPARED

    def on_step(self, names: dict[str, Any]) -> list[Event]:
        """Take SB3's `locals` after an env step, and return the events to record.

        These are the episodes that have ended, and perhaps a note that the env's resets are random.
        """
        self._counter.step = self._model.num_timesteps + self._offset
        self._obs_before = self._last_obs
        self._last_obs = names["new_obs"]
        rewards = self._raw.rewards(names["rewards"])
        dones = names["dones"]
        infos = names["infos"]
        actions = names["clipped_actions" if "clipped_actions" in names else "actions"]
        if self._counter.behaviour:
            self._counter.behaviour.add_step(actions, infos)
        ended = self._counter.quick_step(rewards, dones, infos)
        if ended is None:
            step = self._raw.step(actions, self._last_obs, rewards, dones, infos)
            ended = self._counter.add_step(step)
        if ended and self._starts_to_compare and self._starts_differ(ended):
            return [*ended, {"kind": "varied_starts"}]
        return ended

    def finish(self) -> None:
        self._counter.finish()
        self.close()

    def close(self) -> None:
        self._raw.close()

    def reset_envs_next_time(self) -> None:
        """Have the next `learn()` reset the envs, as a stop leaves SB3 with an old observation."""
        sb3_private.forget_last_observation(self._model)
        self._envs_will_reset = True

    def _starts_differ(self, ended: list[Event]) -> bool:
        """Return whether the episodes seen so far began with different observations.

        `ended` holds the episodes that have just ended, whose envs now show the start of the next.
        If starts differ in training, `gate` expects them to differ in its evaluation env too.
        """
        obs = self._raw.observations(self._last_obs)
        for episode in ended[: self._starts_to_compare]:
            self._first_obs.append(observation_bytes(obs, episode["env"]))
        differ = len(set(self._first_obs)) > 1
        self._starts_to_compare = 0 if differ else STARTS_COMPARED - len(self._first_obs)
        return differ
