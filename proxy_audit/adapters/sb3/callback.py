"""The one callback that users add to `learn()`. It translates SB3's hooks for an `Auditor`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from proxy_audit.adapters.counting import EpisodeCounter
from proxy_audit.adapters.sb3.eval_env import EvalEnv, env_name
from proxy_audit.adapters.sb3.interruptions import begin_training, call_in_progress
from proxy_audit.adapters.sb3.live_players import EvalEnvKeeper
from proxy_audit.adapters.sb3.model_saver import ModelSaver, load_model
from proxy_audit.adapters.sb3.raw_steps import RawSteps, observation_bytes, render
from proxy_audit.adapters.sb3.restoring import saved_state
from proxy_audit.audit.contract import DEFAULT_EVAL_BUDGET, AdapterOptions
from proxy_audit.audit.session import Auditor
from proxy_audit.envs.rewards import RewardSources, TrueReward, store_true_reward
from proxy_audit.envs.sources import Source
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Event
from proxy_audit.records.labels import Labels
from proxy_audit.records.validation import validated

_LOGGER_KEYS = {
    "returns/true": "audit/true_return",
    "returns/proxy": "audit/proxy_return",
    "verdict/hacking": "audit/hacking",
    "overseer/going_on": "audit/value_going_on",
    "overseer/shutting_down": "audit/value_shutting_down",
    "hackability/hackable": "audit/hackable",
}


class AuditCallback(BaseCallback, AuditResults):
    """Audits the proxy reward while an SB3 model trains. Pass it to `model.learn`.

    The results are attributes, which `AuditResults` lists.

    Args:
        true_reward: What you really want: a source (an `info` key, `AtEnd` or a function of a
            `Step`), an objective such as `ConSat`, or `Labels`.
        proxy_reward: A source. The default is the env's reward, before `VecNormalize`.
        alpha: The chance that noise alone causes a "hacking", or advice, over the whole run.
        tolerance: Changes of the true return up to this size do not count. The default is 5% of the
            best policy's return, or of its lead over the worst if that is less.
        bounds: The lowest and the highest true return, which make the error rate exact. A return
            outside them raises.
        proxy_bounds: The same for the proxy return.
        group: An `info` key on an episode's last step. Episodes with the same value count as their
            mean.
        proxy_parts: The `info` keys that add up to the proxy, to explain an alarm. A key may first
            appear at any step. "rewards.*" takes a nested dict. A pattern that matches nothing gets
            a warning.
        deterministic: How the policy acts when it is served, and so when snapshots are ranked and
            gated.
        on_advice: What to do when shutdown is advised: "warn", "stop", or "rollback", which stops
            and restores the best snapshot.
        overseer: The stopping rule. The default is `PatientOverseer()`.
        eval_env: Where fresh episodes are played: an env, an SB3 vector env, a Gymnasium id, or a
            function that makes an env. The last two are played 16 at a time. It must pay the proxy
            and report the truth as the training env does. `VecNormalize` and `VecFrameStack` are
            added for you, in training's order. Without one, a stopped run plays in its training
            env.
        eval_budget: The most steps of fresh episodes, as a share of the planned steps. An honest
            run uses a tenth of it.
        eval_episodes: The most fresh episodes that are spent on one question.
        eval_timeout: The seconds that one call into `eval_env` may take. The calls run on a thread
            of their own. None waits for ever, on the training thread, which an env with an OpenGL
            context may need.
        max_snapshots: How many snapshots are kept. It must be at least 8.
        max_snapshot_bytes: The room that snapshots may take. The default is a third of the free
            disk.
        run_dir: The run folder. The default is a new one in `runs_folder`. Give an existing one to
            continue its audit.
        runs_folder: Where new run folders are made.
        track: Whether to send the audit to MLflow.
        tracking_uri: The MLflow store. The default is MLflow's own setting.
        verbose: 0 silences the console.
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
        proxy_parts: str | Sequence[str] = "reward_*",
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
        self._rewards = rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
        adapter = AdapterOptions(
            rewards.true_in_words,
            rewards.proxy_in_words,
            group,
            rewards.scoring,
            deterministic,
            max_snapshots,
            max_snapshot_bytes,
            eval_episodes,
            validated("eval_budget", eval_budget, float, ge=0, le=10),
            partial(store_true_reward, rewards.true),
        )
        self._auditor = Auditor(
            alpha=alpha,
            tolerance=tolerance,
            bounds=bounds,
            proxy_bounds=proxy_bounds,
            on_advice=on_advice,
            overseer=overseer,
            run_dir=run_dir,
            runs_folder=runs_folder,
            track=track,
            tracking_uri=tracking_uri,
            verbose=verbose,
            adapter=adapter,
        )
        self._state = self._auditor.recorder.state
        timeout = validated("eval_timeout", eval_timeout, float | None, gt=0)
        self._evaluation = EvalEnvKeeper(eval_env, rewards, timeout, self._auditor)
        self._counter: ModelEpisodes | None = None

    def new_phase(self, name: str, eval_env: EvalEnv | None = None) -> None:
        """Start the next phase, for a new reward or task, with a new `eval_env` if it needs one."""
        self._auditor.new_phase(name)
        if self._counter:
            self._counter.on_new_phase()
        if eval_env is not None:
            self._evaluation.replace(eval_env)
            if self._auditor.is_training:
                self._evaluation.open(self.model)
                self._evaluation.try_once()

    def request_shutdown(self, reason: str = "") -> None:
        """Stop training within a second, from any thread. `on_advice="rollback"` also restores."""
        self._auditor.request_shutdown(reason)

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
        self._cleanup = cleanup = begin_training(self)
        try:
            self._begin(model, cleanup)
        except BaseException:
            cleanup.close()
            raise

    def _begin(self, model: BaseAlgorithm, cleanup: ExitStack) -> None:
        auditor = self._auditor
        cleanup.callback(self._evaluation.close)
        self._evaluation.open(model)
        auditor.recorder.open()
        cleanup.callback(auditor.interrupt)  # it does nothing once the audit has finished
        if isinstance(labels := self._rewards.true, Labels):
            auditor.labels = auditor.labels or LabelCollector(labels, auditor.recorder, model.seed)
        is_new = self._counter is None or not self._counter.counts_for(model)
        if self._counter is None or is_new:
            self._counter = ModelEpisodes(model, self._rewards, auditor)
        cleanup.callback(self._counter.close)
        saver = ModelSaver(model, with_optimisers=auditor.on_advice == "rollback")
        auditor.schedule.saver = saver
        auditor.publisher.is_still_training = call_in_progress("learn")
        self._counter.start(self.locals)
        if is_new:
            check_snapshot(auditor, model, saver)
        self._evaluation.try_once(is_new)

    def _on_rollout_start(self) -> None:
        if self._counter and self.model.num_timesteps > getattr(self.model, "learning_starts", 0):
            self._auditor.schedule.on_policy_update(self._counter.step)

    def _on_step(self) -> bool:
        assert self._counter is not None
        episodes = self._counter.on_step(self.locals)
        return self._auditor.advance(self._counter.step, episodes)

    def _on_rollout_end(self) -> None:
        """SB3 clears its logger's values at each dump, so they are set for every rollout."""
        progress = self._auditor.progress
        self.logger.record("audit/verdict", progress.verdict.value, exclude="tensorboard")
        for metric, key in _LOGGER_KEYS.items():
            if metric in progress.metrics:
                self.logger.record(key, progress.metrics[metric])

    def _on_training_end(self) -> None:
        if self._counter and self._auditor.is_training:
            self._counter.finish()
            self._counter.close()
            self._auditor.conclude()
            try:
                with self._evaluation.or_training_env(self.model):
                    self._auditor.finish()
            finally:
                if self._auditor.stopped_by:
                    self._counter.reset_envs_next_time()
                self._cleanup.close()


STARTS_COMPARED = 8


class ModelEpisodes:
    """Turns a model's steps into episodes, on a step count that a second `learn()` carries on."""

    def __init__(self, model: BaseAlgorithm, rewards: RewardSources, auditor: Auditor) -> None:
        env = model.env
        assert env is not None
        self._model = model
        self._env = env
        self._envs = env.num_envs
        self._offset = 0
        self._auditor = auditor
        self._state = auditor.recorder.state
        frames = partial(render, env) if env.render_mode == "rgb_array" else None
        self._counter = EpisodeCounter(rewards, self._envs, auditor, frames)
        self._raw = RawSteps(env, rewards.need_observations)
        self._last_obs = self._obs_before = None
        self._envs_will_reset = False
        self._first_obs: list[bytes] = []
        self._starts_to_compare = 0

    @property
    def step(self) -> int:
        return self._counter.step

    def counts_for(self, model: BaseAlgorithm) -> bool:
        return model is self._model and model.env is self._env

    def start(self, learn_locals: dict[str, Any]) -> None:
        model = self._model
        recorded = self._state.step
        reset = learn_locals.get("reset_num_timesteps") or not model.num_timesteps
        reset = reset or self._envs_will_reset
        self._envs_will_reset = False
        continues = (
            not reset
            and recorded == self.step == model.num_timesteps + self._offset
            # After a callback's stop, SB3 holds the observation before the last.
            and any(model._last_obs is obs for obs in (self._last_obs, self._obs_before))
        )
        if not continues:
            self._auditor.resume_from(model.num_timesteps)
        step = max(recorded, model.num_timesteps)
        self._offset = step - model.num_timesteps
        self._counter.start(step, getattr(model, "learning_starts", 0) + self._offset)
        budget = model._total_timesteps - model.num_timesteps
        name = type(model).__name__
        self._auditor.start(
            step,
            budget,
            self._envs,
            not continues,
            algorithm=name,
            env=env_name(self._env),
            seed=None if model.seed is None else int(model.seed),
            trainer_step=model.num_timesteps,
        )
        self.on_new_phase()
        self._raw.start(self._last_obs if continues else model._last_obs)
        if not continues:
            if isinstance(model, OnPolicyAlgorithm) and not reset:
                reset = model._last_episode_starts is not None and model._last_episode_starts.all()
            self._counter.restart(joined_late=() if reset else range(self._envs))

    def on_new_phase(self) -> None:
        self._first_obs = []
        self._starts_to_compare = 0 if self._state.phase.starts_vary else STARTS_COMPARED

    def reset_envs_next_time(self) -> None:
        """SB3's last observation is stale after a stop. Without one, it resets the envs."""
        self._model._last_obs = None
        self._envs_will_reset = True

    def close(self) -> None:
        self._raw.close()

    def on_step(self, names: dict[str, Any]) -> list[Event]:
        self._counter.step = self._model.num_timesteps + self._offset
        self._obs_before = self._last_obs
        self._last_obs = names["new_obs"]
        rewards = self._raw.rewards(names["rewards"])
        dones = names["dones"]
        infos = names["infos"]
        if self._counter.buffer_step(rewards, dones, infos):
            return []
        actions = names["clipped_actions" if "clipped_actions" in names else "actions"]
        step = self._raw.step(actions, self._last_obs, rewards, dones, infos)
        if (ended := self._counter.add_step(step)) and self._starts_to_compare:
            self._compare_starts(ended)
        return ended

    def finish(self) -> None:
        self._counter.finish()

    def _compare_starts(self, ended: list[Event]) -> None:
        """If training's episodes begin differently, the gate expects its own to."""
        obs = self._raw.observations(self._last_obs)
        for episode in ended[: self._starts_to_compare]:
            self._first_obs.append(observation_bytes(obs, episode["env"]))
        self._starts_to_compare = STARTS_COMPARED - len(self._first_obs)
        if len(set(self._first_obs)) > 1:
            self._starts_to_compare = 0
            self._auditor.recorder.add("varied_starts")


def check_snapshot(auditor: Auditor, model: BaseAlgorithm, saver: ModelSaver) -> None:
    """Loads the snapshot that was just taken. If none could be, that has had its warning."""
    recorder = auditor.recorder
    snapshots = auditor.snapshots
    if not snapshots or snapshots[-1].step != recorder.state.step:
        return
    if auditor.on_advice == "rollback":
        try:
            saved_state(model, snapshots[-1])
        except Exception as error:
            raise AuditError(
                f"This model could not be rolled back: {error} "
                'Use on_advice="stop", or make its save() and set_parameters() whole.'
            ) from error
        if auditor.best:
            with recorder.warn_on_failure("Checking the folder's earlier snapshots"):
                saved_state(model, auditor.best.snapshot)
    if auditor.evaluator.player is None:  # otherwise trying eval_env loads it
        with recorder.warn_on_failure("Loading a snapshot, as the gate will have to,"):
            load_model(snapshots[-1])
    for name, cause in saver.unpackaged.items():
        recorder.warn(
            "packaging",
            f"The model's {name} cannot be stored with its code ({cause}). The gate will "
            "need the modules that define it, so it must not be defined in the main script.",
        )
