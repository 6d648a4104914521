"""The attributes that every kind of live audit has."""

from pathlib import Path
from typing import TYPE_CHECKING

from proxy_audit.records.advice import Advice
from proxy_audit.records.finding import Finding
from proxy_audit.records.policies import Hackability, ScoredSnapshot, Snapshot
from proxy_audit.state.audit import AuditState

if TYPE_CHECKING:
    import pandas as pd


class AuditResults:
    """A read-only view of an audit's state, for `Auditor` and its adapters to inherit."""

    _state: AuditState

    @property
    def finding(self) -> Finding:
        return self._state.finding

    @property
    def advice(self) -> Advice | None:
        """None until shutdown is advised in the current phase."""
        return self._state.advice

    @property
    def hackability(self) -> Hackability:
        return self._state.hackability

    @property
    def best(self) -> ScoredSnapshot | None:
        return self._state.best

    @property
    def snapshots(self) -> list[Snapshot]:
        return self._state.snapshots

    @property
    def episodes(self) -> "pd.DataFrame":
        return self._state.episodes

    @property
    def run_dir(self) -> Path:
        return self._state.run_dir

    @property
    def run_id(self) -> str | None:
        return self._state.run_id
