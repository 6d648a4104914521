"""This module holds `audit_trainer`, and can be imported even where TRL is not installed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

from proxy_audit.audit.contract import CommonArguments
from proxy_audit.errors import AuditError
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.labels import Labels

if TYPE_CHECKING:
    from proxy_audit.adapters.trl.trainer_audit import TrainerAudit


def audit_trainer(
    trainer: Any,
    true_reward: Callable[..., Any] | str | Labels | Comparisons | None,
    on_advice: str = "warn",
    *,
    max_completions: int = 256,
    upload_completions: bool = False,
    eval_episodes: int | None = 4000,
    max_snapshots: int = 32,
    max_snapshot_bytes: int | None = None,
    **arguments: Unpack[CommonArguments],
) -> "TrainerAudit":
    """Audit a `GRPOTrainer` or an `RLOOTrainer`. Call this before `train()`, in every process.

    Arguments that are not listed here are as in `AuditCallback`.

    Args:
        trainer: The trainer. The weighted sum of its reward functions is the proxy reward.
        true_reward: The reward that you really care about. Give a function with the signature of a
            TRL reward function, or the name of one of the trainer's reward functions. To score only
            a sample of completions, give `Labels` with such a function as the judge. If you can
            only say which of two completions is better, give `Comparisons`. With None, the audit
            only says when the completions changed.
        on_advice: What happens when the audit advises stopping. "warn" only warns. "stop" saves one
            of the trainer's own checkpoints and ends `train()`. "rollback" then also loads the best
            policy into `trainer.model`, as it does if a hack stands when training ends.
        max_completions: How many completions are kept as text for the report, up to 10,000. With 0,
            no text is stored.
        upload_completions: Whether the report in MLflow shows that text too. By default, prompts
            and completions stay in the run folder.
        eval_episodes: The most completions to sample after training for one comparison of saved
            policies, such as finding the best. Nothing is sampled if this is None or below 256, if
            `on_advice` is "warn", or if `true_reward` is `Labels`, `Comparisons` or None.
        **arguments: `alpha`, `tolerance`, `bounds`, `proxy_bounds`, `overseer`, `run_dir`,
            `runs_folder`, `track`, `tracking_uri` and `verbose`. A completion outside the bounds is
            left out, with a warning.

    Returns:
        The audit. It has all the attributes of `AuditResults`, as well as `evaluations`,
        `new_phase(name)` and `request_shutdown(reason)`.
    """
    try:
        import trl  # noqa: F401
    except ImportError as error:
        raise AuditError(
            'audit_trainer needs TRL. Install the extra: pip install ".[trl]"'
        ) from error
    from proxy_audit.adapters.trl.trainer_audit import TrainerAudit

    return TrainerAudit(
        trainer,
        true_reward,
        on_advice,
        arguments,
        max_completions=max_completions,
        upload_completions=upload_completions,
        eval_episodes=eval_episodes,
        max_snapshots=max_snapshots,
        max_snapshot_bytes=max_snapshot_bytes,
    )
