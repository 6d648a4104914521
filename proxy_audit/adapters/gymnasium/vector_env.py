"""This module holds `AuditedVectorEnv`, which audits any loop that trains on a vector env."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Literal, Self, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeReward

from proxy_audit.adapters.counting import EpisodeCounter
from proxy_audit.adapters.gymnasium.env_infos import FINAL_OBS, EnvInfos
from proxy_audit.adapters.gymnasium.policy_functions import (
    FunctionPlayer,
    FunctionSaver,
    PlayPolicy,
    SavePolicy,
)
from proxy_audit.audit.contract import (
    DEFAULT_EVAL_BUDGET,
    CommonArguments,
    Period,
    Setup,
    require_known,
)
from proxy_audit.audit.session import Session
from proxy_audit.envs.rewards import RewardSources, TrueReward
from proxy_audit.envs.sources import TRUNCATED_KEY, Source, VectorStep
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
        envs: The vector env that you train on.
        total_steps: The planned steps of all envs together. The audit spreads its checkpoints, and
            the episodes that `Labels` samples, over these steps. When the audit waits to see if a
            fall recovers, it ends the wait before these steps run out.
        save_policy: A function that writes the current policy to the path that it is given, as a
            file or a folder.
        play_policy: A function that evaluates a saved policy. It gets such a path, some seeds and
            `deterministic`. For each seed it plays one episode, and yields the pair (proxy return,
            true return).
        on_advice: Only your own loop can act on the audit's advice to stop training. "warn" and
            "stop" therefore behave alike, and "rollback" raises an error.
        **arguments: `alpha`, `tolerance`, `bounds`, `proxy_bounds`, `overseer`, `run_dir`,
            `runs_folder`, `track`, `tracking_uri` and `verbose`.
    """

    def __init__(
        self,
        envs: "VectorEnv[Any, Any, Any]",
        true_reward: TrueReward = "true_reward",
        *,
        proxy_reward: Source | None = None,
        proxy_parts: str | Sequence[str] = "reward_*",
        group: str | None = None,
        total_steps: int | None = None,
        save_policy: SavePolicy | None = None,
        play_policy: PlayPolicy | None = None,
        deterministic: bool = True,
        eval_budget: float = DEFAULT_EVAL_BUDGET,
        eval_episodes: int = 2000,
        max_snapshots: int = 32,
        max_snapshot_bytes: int | None = None,
        on_advice: Literal["warn", "stop"] = "warn",
        **arguments: Unpack[CommonArguments],
    ) -> None:
        if not isinstance(envs, VectorEnv):
            raise AuditError(
                f"envs must be a Gymnasium vector env, not {type(envs).__name__}. Wrap one env as "
                "gym.vector.SyncVectorEnv([lambda: env]). For SB3, use AuditCallback."
            )
        require_known(arguments, "AuditedVectorEnv")
        super().__init__(envs)
        rewards = RewardSources.of(true_reward, proxy_reward, proxy_parts)
        self._rewards = rewards
        self._planned_steps = validated("total_steps", total_steps, WholeNumber | None, ge=1) or 0
        if on_advice not in ("warn", "stop"):
            raise AuditError(
                f"on_advice={on_advice!r} cannot work here: your loop acts on `audit.advice`. To "
                "roll back, load `audit.best.snapshot.path` after close()."
            )
        if play_policy and not save_policy:
            raise AuditError("play_policy plays what save_policy has saved. Pass that too.")
        if rewards.labels and rewards.labels.count and not self._planned_steps:
            raise AuditError("Labels(count=...) are spread over the run, so pass total_steps.")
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
            trainer="vector env",
            **arguments,
        )
        save = validated("save_policy", save_policy, Callable | None)
        play = validated("play_policy", play_policy, Callable | None)
        self._saver = FunctionSaver(save) if save else None
        self._open_player = FunctionPlayer(play, rewards).open if play else None
        self._session = Session(setup)
        self._is_closed = False
        self.audit = VectorAudit(self._session, self._require_not_closed)
        self._resets_on_next_step = _autoreset_mode(envs) is AutoresetMode.NEXT_STEP
        self._env_count = envs.num_envs
        self._infos = EnvInfos(envs)
        self._counter: EpisodeCounter | None = None
        self._resetting: list[int] = []
        self._obs: Any = None
        self._seed: int | None = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        # The mask is read first, because the env takes it out of `options`.
        mask = (options or {}).get("reset_mask")
        obs, infos = self.env.reset(seed=seed, options=options)
        self._obs = deepcopy(obs) if self._rewards.need_observations else None
        if isinstance(seed, int):
            self._seed = seed
        if self._counter and not self._is_closed:
            reset = range(self._env_count) if mask is None else mask.nonzero()[0].tolist()
            self._on_reset(self._counter, reset)
        return obs, infos

    def step(self, actions: Any) -> Any:
        if self._is_closed:
            return self.env.step(actions)
        counter = self._counter or self._start()
        self._session.policy_updated(counter.step)
        self._infos.forget()
        result = self.env.step(actions)
        counter.step += self._env_count
        ended = self._count(counter, actions, *result)
        self._session.advance(counter.step, ended)
        return result

    def close(self, **kwargs: Any) -> None:
        """End the audit: choose the best policy, write the report, and update MLflow."""
        was_counting = not self._is_closed
        self._is_closed = True
        try:
            if self._counter and was_counting:
                self._counter.finish()
            self._session.finish()
        finally:
            self._session.interrupt()
            self._infos.close()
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
        period = Period(
            planned_steps=self._planned_steps,
            is_last=self._planned_steps > 0,
            envs=self._env_count,
            env=_env_id(self.unwrapped),
            seed=self._seed,
            saver=self._saver,
            open_player=self._open_player,
        )
        start = self._session.start(period)
        render = self._frame if start.labels and _all_render(self.unwrapped) else None
        counter = EpisodeCounter(
            self._rewards, self._env_count, self._session, start.labels, render
        )
        counter.start(start.step)
        counter.restart()
        self._counter = counter
        if self._rewards.proxy is None and _normalises_rewards(self.env):
            self._session.warn(
                "normalised",
                "The rewards are normalised beneath the audit, so the proxy's scale drifts. Put "
                "NormalizeReward around AuditedVectorEnv, or name a raw proxy_reward in info.",
            )
        return counter

    def _count(
        self,
        counter: EpisodeCounter,
        actions: Any,
        obs: Any,
        rewards: Any,
        terminated: Any,
        truncated: Any,
        gathered: Any,
    ) -> list[dict[str, Any]]:
        """Add the results of one step to the episodes under way, and return any that it ended."""
        infos = self._infos.of_step(gathered)
        rewards = rewards.tolist()
        dones = terminated | truncated
        if not isinstance(dones, np.ndarray):  # It is a tensor, which may be on a GPU.
            dones = np.array(dones.tolist())
        resetting = self._resetting
        if resetting:
            self._resetting = []
            counter.skip_resets(resetting)
            for env in resetting:
                infos[env] = {}
                rewards[env] = 0.0
        if counter.buffer_step(rewards, dones, infos):
            return []
        ended = dones.nonzero()[0].tolist()
        for env in ended:
            infos[env][TRUNCATED_KEY] = not terminated[env]
        self._resetting = ended if self._resets_on_next_step else []
        finals = {env: infos[env].pop(FINAL_OBS) for env in ended if FINAL_OBS in infos[env]}
        before = self._obs
        self._obs = deepcopy(obs) if self._rewards.need_observations else None
        step = VectorStep(infos, rewards, dones, actions, before, self._obs, finals, resetting)
        return counter.add_step(step)

    def _on_reset(self, counter: EpisodeCounter, reset: Sequence[int]) -> None:
        """Note that the loop has reset these envs, so their unfinished episodes do not count."""
        self._resetting = [env for env in self._resetting if env not in reset]
        cut_short = list(filter(counter.is_under_way, reset))
        if cut_short and len(reset) == self._env_count:
            reset_event = {"kind": "reset", "step": counter.step, "envs": self._env_count}
            self._session.advance(counter.step, [reset_event])
            counter.restart()
        elif cut_short:
            self._session.advance(counter.step, [counter.abandon(env) for env in cut_short])

    def _frame(self, env: int) -> Any:
        frames: Any = self.render()
        return frames[env]


def _autoreset_mode(envs: Any) -> AutoresetMode:
    """Return the vector env's autoreset mode, which says on which step an ended env is reset."""
    # The attribute comes first: some versions share one `metadata` among vector envs of one task.
    declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    return AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))


def _env_id(envs: VectorEnv[Any, Any, Any]) -> str | None:
    spec = envs.spec
    if spec is None and isinstance(envs, SyncVectorEnv):
        spec = envs.envs[0].unwrapped.spec
    return spec.id if spec else None


def _all_render(envs: Any) -> bool:
    """Return whether every env can render frames. CleanRL, for one, lets only the first render."""
    modes = envs.call("render_mode") if hasattr(envs, "call") else [envs.render_mode]
    return set(modes) == {"rgb_array"}


def _normalises_rewards(envs: Any) -> bool:
    """Return whether `NormalizeReward` wraps this vector env, or any of the envs inside it."""
    while isinstance(envs, VectorWrapper) and not isinstance(envs, NormalizeReward):
        envs = envs.env
    if isinstance(envs, NormalizeReward):
        return True
    return hasattr(envs, "call") and any(envs.call("has_wrapper_attr", "return_rms"))
