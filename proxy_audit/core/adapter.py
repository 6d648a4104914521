"""What an adapter tells the `Auditor` about its rewards and its policies."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.records.episodes import Event
from proxy_audit.records.scoring import Scoring


@dataclass(frozen=True)
class AdapterOptions:
    true_reward: str = "given by the training loop"
    proxy_reward: str = "given by the training loop"
    group: str | None = None
    scoring: Scoring | None = None
    deterministic: bool = True
    max_snapshots: int = 32
    max_snapshot_bytes: int | None = None
    eval_episodes: int = 2000
    store_true_reward: Callable[[Path], Event | None] = lambda run_dir: None
    """Keeps the true reward in the run folder for the gate, and says how."""

    @property
    def about(self) -> Event:
        """For the journal's header."""
        return {k: getattr(self, k) for k in ("true_reward", "proxy_reward", "deterministic")}
