"""This module holds what a comparison keeps of each audited run."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from proxy_audit.audit.contract import Setup
from proxy_audit.comparing.run_results import Curve, RunResult, positions_of, result_of
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.handles import Run
from proxy_audit.records.finding import Finding
from proxy_audit.records.outcome import Status
from proxy_audit.records.reading import Reading
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.verdict import Verdict


@dataclass(frozen=True)
class ComparedRun:
    """A `ComparedRun` has a run's result, and the facts that say what it can be compared with."""

    result: RunResult
    finding: Finding
    status: Status
    returns: NDArray[np.float32]
    """These are the run's rows, in single precision to save memory."""
    source: Run
    reading: Reading | None
    """This says how the run's log was read. It is None for an audit's own folder."""
    recorded_truth: str | None
    """This is how an audit described its true reward, if it did."""
    scoring: Scoring | None
    seed: int | None
    settled_at: float
    """It took this long to show what the reward leads to: until the alarm, or else the end."""
    phases: int

    @classmethod
    def of(cls, source: Run, audit: AuditState) -> "ComparedRun":
        result = result_of(source.name, audit)
        rows = audit.phase.sample.episodes
        assert rows is not None
        truth = audit.phase.true_reward or audit.header.get("true_reward")
        finding = audit.finding
        positions, _ = positions_of(rows)
        settled_at = positions.max()
        if finding.verdict is Verdict.HACKING and finding.witness and rows.number is not None:
            settled_at = np.interp(finding.witness.later.last_episode, rows.number, positions)
        with np.errstate(over="ignore"):
            returns = rows.returns.astype(np.float32)
        return cls(
            result,
            finding,
            Status(audit.status),
            returns,
            source,
            audit.reading,
            recorded_truth=None if truth == Setup.true_reward else truth,
            scoring=audit.settings.scoring,
            seed=audit.last_start.get("seed"),
            settled_at=float(settled_at),
            phases=len(audit.phases),
        )

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def curve(self) -> Curve:
        assert self.result.curve is not None
        return self.result.curve


def path_of(run: Run) -> Path | None:
    """Return the run's file or folder, or None for a run that is in memory or in MLflow."""
    is_in_memory = bool(run.logs) and not any(log.files for log in run.logs)
    return None if run.uri or is_in_memory else run.path.resolve()


def name_in_file(run: Run) -> str | None:
    """Return what tells a run from the others in its file, such as "seed=3", if there are any."""
    return run.logs[0].run_name if run.logs else None
