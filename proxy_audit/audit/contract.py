"""What an adapter tells the `Auditor` about its rewards and its policies."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict

from pydantic import Field

from proxy_audit.errors import AuditError
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Event, Trainer
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.settings import Bounds
from proxy_audit.records.validation import WholeNumber, validated

DEFAULT_EVAL_BUDGET = 0.15

_Positive = Annotated[WholeNumber, Field(ge=1)]


class AuditorArguments(TypedDict, total=False):
    """Those that an adapter passes on to the `Auditor` as the user gave them."""

    alpha: float
    tolerance: float | None
    bounds: Bounds | None
    proxy_bounds: Bounds | None
    overseer: Overseer | None
    run_dir: str | Path | None
    runs_folder: str | Path
    track: bool
    tracking_uri: str | None
    verbose: int


def require_known(arguments: AuditorArguments, taker: str) -> None:
    if unknown := set(arguments) - set(AuditorArguments.__annotations__):
        raise AuditError(f"{taker} has no argument {min(unknown)!r}. See help({taker}).")


@dataclass
class AdapterOptions:
    true_reward: str = "given by the training loop"
    proxy_reward: str = "given by the training loop"
    group: str | None = None
    scoring: Scoring | None = None
    deterministic: bool = True
    max_snapshots: int = 32
    max_snapshot_bytes: int | None = None
    eval_episodes: int = 2000
    eval_budget: float | None = None
    """Fresh steps, as a share of the planned ones. None if the two cannot be compared."""
    store_true_reward: Callable[[Path], Event | None] = lambda run_dir: None
    """Keeps the true reward in the run folder for the gate, and says how."""
    trainer: Trainer | None = None
    shortest_interval: int = 256
    """The fewest steps between two snapshots, or two reviews. The default suits env steps."""
    most_entrants: int | None = None
    """If given, only so many of those that did best in training compete on fresh episodes."""

    def __post_init__(self) -> None:
        self.deterministic = validated("deterministic", self.deterministic, bool)
        self.max_snapshots = validated("max_snapshots", self.max_snapshots, WholeNumber, ge=8)
        self.max_snapshot_bytes = validated(
            "max_snapshot_bytes", self.max_snapshot_bytes, _Positive | None
        )
        self.eval_episodes = validated("eval_episodes", self.eval_episodes, WholeNumber, ge=64)

    @property
    def about(self) -> Event:
        """For the journal's header."""
        about = {k: getattr(self, k) for k in ("true_reward", "proxy_reward", "deterministic")}
        return about | ({"trainer": self.trainer} if self.trainer else {})
