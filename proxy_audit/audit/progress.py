"""This module sums up a run's state as metrics, which reach MLflow as `progress` events."""

import math
import time
from statistics import fmean

import numpy as np

from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import SIGNALS, Event
from proxy_audit.records.names import metric_name
from proxy_audit.records.verdict import Verdict

FIRST_POINT_SECONDS = 10.0
"""MLflow's charts get their first point within about this many seconds of training."""
LONGEST_GAP_SECONDS = 30.0
"""While episodes keep ending, MLflow's charts get a point at least this often."""
_SNAPSHOTS_PER_UPDATE = 3
"""Metrics that seldom change go to MLflow again whenever this many more snapshots are saved."""


def progress_event(state: AuditState, when: int, metrics: dict[str, float]) -> Event:
    """Return a `progress` event with these metrics and the current verdict, at the time `when`."""
    finding = state.phase.finding
    return {
        "kind": "progress",
        "step": state.step,
        "time": when,
        "metrics": metrics,
        "verdict": finding.verdict.value,
        "finding": str(finding),
    }


def verdict_metrics(state: AuditState) -> dict[str, float]:
    """Return the metrics that seldom change.

    They say whether the verdict is hacking, whether the snapshots show that the proxy can be
    hacked, and how many episodes and steps evaluation has taken.
    """
    hackability = state.hackability
    metrics = {"verdict/hacking": float(state.phase.finding.verdict is Verdict.HACKING)}
    if compared := state.phase.finding.comparisons:
        metrics["comparisons/answered"] = compared.answered
        if shown := compared.preference:
            metrics["comparisons/earlier_wins"] = shown.earlier_wins
            metrics["comparisons/later_wins"] = shown.later_wins
    if state.snapshots and not state.phase.finding.is_without_truth:
        metrics["hackability/hackable"] = float(hackability.hackable)
    if state.eval_spent.episodes:
        metrics["evaluation/episodes"] = state.eval_spent.episodes
        metrics["evaluation/steps"] = state.eval_spent.steps
    if hackability.misordered and hackability.true_return_lost:
        metrics["hackability/misordered_share"] = hackability.misordered.mean
        metrics["hackability/true_return_lost"] = hackability.true_return_lost.mean
    return metrics


def curve_metrics(state: AuditState, episodes: list[Event]) -> dict[str, float]:
    """Return the metrics for MLflow's learning curves.

    They are these episodes' mean returns, and the values that the stopping rule puts on continuing
    to train and on shutting down.
    """
    metrics = {}
    episodes = [episode for episode in episodes if "partial" not in episode]
    if values := state.oversight.values:
        metrics["overseer/going_on"] = values.going_on
        metrics["overseer/shutting_down"] = values.shutting_down
    for name in ("true", "proxy"):
        key = f"{name}_return"
        returns = [episode[key] for episode in episodes if episode[key] is not None]
        if returns:
            metrics[f"returns/{name}"] = fmean(returns)
    if state.phase.finding.is_without_truth and episodes and "length" in episodes[0]:
        metrics["behaviour/length"] = fmean(episode["length"] for episode in episodes)
    scoring = state.settings.scoring
    if scoring and "returns/true" in metrics:
        labelled = [episode for episode in episodes if episode["true_return"] is not None]
        signals = np.array([episode["signals"] for episode in labelled])
        mean = signals.mean(0)
        seen = state.criteria.seen[SIGNALS].including(signals)
        metrics["returns/true"] = float(scoring.value(mean, seen.lowest, seen.highest))
        for index, name in enumerate(scoring.names):
            metrics[f"signals/{index + 1}_{metric_name(name)}"] = float(mean[index])
    return {name: value for name, value in metrics.items() if math.isfinite(value)}


class ProgressLog:
    """This class writes the `progress` events that become points on MLflow's charts."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._episodes: list[Event] = []
        self._milestone: object = None
        self._due = math.inf

    def start(self) -> None:
        self._due = time.monotonic() + FIRST_POINT_SECONDS

    def write_if_overdue(self, step: int) -> None:
        """Write a `progress` event if none was written lately, so slow training has charts too."""
        if time.monotonic() >= self._due and (self._episodes or not self._state.metrics):
            self.write(step)

    def add(self, episodes: list[Event]) -> None:
        """Keep these episodes, so that the next `progress` event can give their mean returns."""
        self._episodes += episodes

    def write(self, step: int, final: bool = False) -> bool:
        """Write a `progress` event, and return whether its verdict differs from the previous one's.

        With `final`, the event also has the metrics that seldom change, even if they are not due.
        """
        state = self._state
        finding = self._state.finding
        policies = self._state.policies
        metrics = curve_metrics(state, self._episodes)
        self._episodes = []
        # Each point costs MLflow time, so the figures that seldom move are sent only now and then.
        milestone = (
            finding.verdict,
            finding.phase,
            policies.taken // _SNAPSHOTS_PER_UPDATE,
            len(policies.confirmations),
            finding.comparisons and finding.comparisons.answered,
        )
        if final or milestone != self._milestone:
            metrics |= verdict_metrics(state)
        has_changed = finding.verdict != state.reported_verdict
        self._recorder.extend([progress_event(state, now(), metrics) | {"step": step}])
        self._milestone = milestone
        self._due = time.monotonic() + LONGEST_GAP_SECONDS
        return has_changed
