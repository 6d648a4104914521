"""This module cuts the audit of one run down to the few figures by which rewards are compared.

None of those figures is a proxy return, since each reward pays in its own currency.
"""

from dataclasses import dataclass, field

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LENGTH, Episodes
from proxy_audit.records.outcome import Condition, HackFate
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.verdict import Verdict
from proxy_audit.report.summarising import hacked_phase, summarise

_CURVE_POINTS = 40


@dataclass(frozen=True)
class Curve:
    """A `Curve` is a run's mean true return at up to a few dozen places in its training."""

    position: Floats
    true: Floats
    unit: str
    """This says what `position` counts, which is "step" or "episode"."""
    end: float
    """The last true return was measured at this position."""


@dataclass(frozen=True)
class RunResult:
    """A `RunResult` is what one seed says about the reward that it trained on."""

    name: str
    verdict: Verdict
    true: float
    """This is the true return at the end of the run."""
    is_hacked: bool
    """This is True if the reward was hacked at any time, even if the run has recovered."""
    part: str | None = None
    """This part of the reward is to blame for the run's hack, or else for its stall."""
    signals: dict[str, float] = field(default_factory=dict)
    """If the truth is an objective, this has each of its signals' returns at the end of the run."""
    curve: Curve | None = field(default=None, repr=False, compare=False)
    fault: Condition | None = None
    """This is a problem that has no verdict of its own, such as a stall."""

    @property
    def outcome(self) -> str:
        return (self.fault or self.verdict).value


def result_of(name: str, audit: AuditState) -> RunResult:
    """Return the result of an audited run, from its last phase."""
    finding = audit.finding
    rows = audit.phase.sample.episodes
    if finding.latest is None or rows is None:
        raise AuditError(f"{name} has no true return, so it says nothing of its reward.")
    scoring = audit.settings.scoring
    signals = {signal: value.mean for signal, value in finding.latest.signals.items()}
    true = finding.latest.true.mean
    if scoring:
        true = _value(scoring, np.array([signals[signal] for signal in scoring.names]))
    is_hacked, part = blame_of(audit)
    condition = finding.diagnosis.condition
    fault = None if condition.is_verdict else condition
    curve = _curve(rows, scoring)
    return RunResult(name, finding.verdict, true, is_hacked, part, signals, curve, fault)


def blame_of(audit: AuditState) -> tuple[bool, str | None]:
    """Return whether a run's latest reward was hacked, and the part behind its hack or stall."""
    summary = summarise(audit)
    # A hack from before a change of the reward speaks of another reward.
    is_hacked = summary.was_hacked and summary.fate is not HackFate.REWARD_CHANGED
    hacked = hacked_phase(audit)
    if is_hacked and hacked:
        return True, hacked.finding.part
    is_stalled = audit.finding.diagnosis.condition in (Condition.DECOUPLED, Condition.STALLED)
    return is_hacked, audit.finding.part if is_stalled else None


def _value(scoring: Scoring, signals: Floats) -> float:
    """Return the number by which an objective ranks a policy, leaving any hard limits aside.

    `Scoring.value` would not do, because it depends on the range of one run's own episodes.
    """
    if scoring.kind == "ConSat":
        return float(signals[-1])
    return float(scoring.key(signals, slack=np.zeros(1))[0])


def _curve(rows: Episodes, scoring: Scoring | None) -> Curve:
    """Return the mean true return in equally long stretches of a run."""
    position, unit = positions_of(rows)
    edges = np.linspace(position.min(), position.max(), _CURVE_POINTS + 1)
    stretch_of_row = np.digitize(position, edges[1:-1])
    stretches = [stretch_of_row == stretch for stretch in np.unique(stretch_of_row)]
    if scoring and rows.signals is not None:
        true = [_value(scoring, rows.signals[stretch].mean(0)) for stretch in stretches]
    else:
        true = [rows.true[stretch].mean() for stretch in stretches]
    middles = [position[stretch].mean() for stretch in stretches]
    return Curve(np.array(middles), np.array(true), unit, float(position.max()))


def positions_of(rows: Episodes) -> tuple[Floats, str]:
    """Return how far into training each row lies, and the unit of that."""
    if not np.isnan(rows.batch_step).any():
        return rows.batch_step, "step"
    assert rows.number is not None
    lengths = rows.details.get(LENGTH)
    if rows.row_kind.is_episode and lengths is not None and (lengths > 0).all():
        # Rewards lead to episodes of different lengths, so steps are the fairer measure. A row also
        # stands for those before it that were thinned out or have no true return.
        return np.cumsum(lengths * np.diff(rows.number, prepend=-1)), "step"
    return np.asarray(rows.number + 1, float), "episode"
