"""This module holds `AuditedVectorEnv`, which audits any loop that trains on a vector env."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from gymnasium import Env
from gymnasium.vector import VectorEnv, VectorWrapper

from proxy_audit.adapters.counting import EpisodeCounter
from proxy_audit.adapters.gymnasium.following import EnvFollower
from proxy_audit.adapters.gymnasium.info_rows import is_within
from proxy_audit.adapters.gymnasium.libraries import as_vector_env, conventions_of
from proxy_audit.adapters.gymnasium.policy_functions import (
    FunctionPlayer,
    FunctionSaver,
    LoadPolicy,
    PlayPolicy,
    SavePolicy,
)
from proxy_audit.audit.contract import (
    DEFAULT_EVAL_BUDGET,
    CommonArguments,
    OnAdvice,
    Period,
    Setup,
    checked_on_advice,
    require_known,
)
from proxy_audit.audit.session import Session
from proxy_audit.envs.rewards import ProxyParts, RewardSources, TrueReward
from proxy_audit.envs.sources import Source
from proxy_audit.envs.tensors import to_numpy
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditResults
from proxy_audit.records.advice import Advice
from proxy_audit.records.validation import WholeNumber, validated


class VectorAudit(AuditResults):
    """This class gives a loop the results of its audit. Find it at `AuditedVectorEnv.audit`."""

    def __init__(self, session: Session, require_not_closed: Callable[[], None]) -> None:
        self._session = session
        self._state = session.state
        self._require_not_closed = require_not_closed

    @property
    def advice(self) -> Advice | None:  # type: ignore[override]
        """Return the audit's advice to stop training, if it currently has any, or else None.

        Advice from an earlier training in the same `run_dir` does not count.
        """
        return self._state.stop

    def new_phase(self, name: str) -> None:
        """Note a change of reward or task. Later returns are not compared with earlier ones."""
        self._require_not_closed()
        self._session.new_phase(name)

    def request_shutdown(self, reason: str = "") -> None:
        """Ask for training to stop, from any thread. The loop then finds this in `advice`."""
        self._require_not_closed()
        self._session.request_shutdown(reason)


class AuditedVectorEnv(VectorWrapper):  # type: ignore[type-arg]
    """This wrapper audits the episodes of a Gymnasium vector env, and changes nothing in them.

    Arguments that are not listed here are as in `AuditCallback`. There is no `eval_env`.

    Args:
        envs: The vector env that you train on, or a `gym.Env` that steps a whole batch, as those of
            ManiSkill and Isaac Lab do.
        total_steps: The planned steps of all envs together. The audit spreads its checkpoints, and
            the episodes that `Labels` samples, over these steps. When the audit waits to see if a
            fall recovers, it ends the wait before these steps run out.
        save_policy: A function that writes the current policy to the path that it is given, as a
            file or a folder.
        load_policy: A function that loads such a path into the policy that you train. It is needed
            for `on_advice="rollback"`.
        play_policy: A function that evaluates a saved policy. It gets such a path, some seeds and
            `deterministic`. For each seed it plays one episode, and yields the pair (proxy return,
            true return).
        on_advice: Only your own loop can stop training, so "warn" and "stop" behave alike. With
            "rollback", `close` loads the best snapshot if a stop was advised or a hack stands.
        **arguments: `alpha`, `tolerance`, `bounds`, `proxy_bounds`, `overseer`, `run_dir`,
            `runs_folder`, `track`, `tracking_uri` and `verbose`.
    """

    def __init__(
        self,
        envs: "VectorEnv[Any, Any, Any] | Env[Any, Any]",
        true_reward: TrueReward = "true_reward",
        *,
        proxy_reward: Source | None = None,
        proxy_parts: ProxyParts = "reward_*",
        group: str | None = None,
        total_steps: int | None = None,
        save_policy: SavePolicy | None = None,
        load_policy: LoadPolicy | None = None,
        play_policy: PlayPolicy | None = None,
        deterministic: bool = True,
        eval_budget: float = DEFAULT_EVAL_BUDGET,
        eval_episodes: int = 2000,
        max_snapshots: int = 32,
        max_snapshot_bytes: int | None = None,
        on_advice: OnAdvice = "warn",
        **arguments: Unpack[CommonArguments],
    ) -> None:
        envs = as_vector_env(envs)
        require_known(arguments, "AuditedVectorEnv")
        super().__init__(envs)
        rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
        self._rewards = rewards
        self._planned_steps = validated("total_steps", total_steps, WholeNumber | None, ge=1) or 0
        self._conventions = conventions_of(envs)
        _require_readable([*rewards.keys, *filter(None, [group])], self._conventions.withheld)
        self._rolls_back = checked_on_advice(on_advice) == "rollback"
        self._saver = _saver(save_policy, load_policy, on_advice)
        if play_policy and not save_policy:
            raise AuditError("play_policy plays what save_policy has saved. Pass that too.")
        if rewards.labels and rewards.labels.count and not self._planned_steps:
            raise AuditError("Labels(count=...) are spread over the run, so pass total_steps.")
        if rewards.comparisons and not self._planned_steps:
            raise AuditError("Comparisons are spread over the run, so pass total_steps.")
        setup = Setup(
            true_reward=rewards.true_in_words,
            proxy_reward=rewards.proxy_in_words,
            group=group,
            scoring=rewards.scoring,
            deterministic=deterministic,
            max_snapshots=max_snapshots,
            max_snapshot_bytes=max_snapshot_bytes,
            eval_episodes=eval_episodes,
            eval_budget=validated("eval_budget", eval_budget, float, ge=0, le=10),
            labels=rewards.labels,
            comparisons=rewards.comparisons,
            named_parts=rewards.named_parts,
            trainer="vector env",
            **arguments,
        )
        play = validated("play_policy", play_policy, Callable | None)
        self._open_player = None
        if play and rewards.has_true_returns:
            self._open_player = FunctionPlayer(play, rewards).open
        self._session = Session(setup)
        self._is_closed = False
        self.audit = VectorAudit(self._session, self._require_not_closed)
        self._follower = EnvFollower(self._conventions, rewards, self._session)
        self._seed: int | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if self._is_closed:
            return self.env.reset(seed=seed, options=options)
        if isinstance(seed, int):
            self._seed = seed
        return self._follower.reset(seed, options)

    def step(self, actions: Any) -> Any:
        if self._is_closed:
            return self.env.step(actions)
        follower = self._follower
        return follower.step(follower.counter or self._start(), actions)

    def close(self, **kwargs: Any) -> None:
        """End the audit: choose the best policy, roll back if due, and write the report."""
        was_counting = not self._is_closed
        self._is_closed = True
        try:
            if was_counting:
                self._follower.finish()
            self._session.finish()
        finally:
            self._session.interrupt()
            self._follower.close()
            super().close(**kwargs)

    def __del__(self) -> None:
        """Do nothing, since the inherited method closes the user's envs in older Gymnasium."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self._is_closed = True
            self._session.interrupt()
        self.close()

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise AuditError(
                f"This AuditedVectorEnv is closed. To go on, open another on {self.audit.run_dir}."
            )

    def _start(self) -> EpisodeCounter:
        """Start the audit at the first step, because a policy is often built after its envs."""
        conventions = self._conventions
        period = Period(
            on_advice="rollback" if self._rolls_back else None,
            planned_steps=self._planned_steps,
            is_last=self._planned_steps > 0,
            envs=conventions.count,
            env=conventions.env_id(),
            seed=self._seed,
            saver=self._saver,
            lineage=self._saver.lineage() if self._saver else None,
            open_player=self._open_player,
        )
        start = self._session.start(period)
        render = self._frame if start.collector and conventions.can_film() else None
        actions = getattr(self.env, "single_action_space", None)
        counter = EpisodeCounter(
            self._rewards, conventions.count, actions, self._session, start.collector, render
        )
        counter.start(start.step)
        counter.restart()
        self._follower.start(counter)
        if self._rewards.proxy is None and conventions.normalises_rewards():
            self._session.warn(
                "normalised",
                "The rewards are normalised beneath the audit, so the proxy's scale drifts. Put "
                "NormalizeReward around AuditedVectorEnv, or name a raw proxy_reward in info.",
            )
        return counter

    def _frame(self, env: int) -> Any:
        frames: Any = self.render()
        return to_numpy(frames[env])


def _saver(save: Any, load: Any, on_advice: str) -> FunctionSaver | None:
    """Check the user's `save_policy` and `load_policy`, and return the saver that calls them."""
    save = validated("save_policy", save, Callable | None)
    load = validated("load_policy", load, Callable | None)
    if on_advice == "rollback":
        if not (save and load):
            raise AuditError(
                "on_advice='rollback' needs save_policy, and a load_policy that loads what it "
                "saved into the policy that you train."
            )
        return FunctionSaver(save, load)
    if load:
        raise AuditError("load_policy is only for rolling back. Pass on_advice='rollback' too.")
    return FunctionSaver(save) if save else None


def _require_readable(keys: list[str], withheld: Mapping[str, str]) -> None:
    """Raise if one of the user's `info` keys is among those that the env gives wrong values for."""
    for key in keys:
        for name, reason in withheld.items():
            if is_within(key, name):
                raise AuditError(f"{key!r} cannot be read from info. {reason}")
