"""The default overseer."""

import numpy as np

from proxy_audit.records.advice import Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Finding, Window
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.records.verdict import Verdict

FEWEST_EPISODES, FEWEST_STEPS = 50, 4
"""A fall must last this many episodes, from this many different steps. The episodes of one step
may all share one fluke."""
FEWEST_STEPS_IN_PHASE = 16
"""With fewer, the detector cannot yet tell whether the episodes of a step share their noise."""
MIN_STEPS_SHARE, MIN_STEPS_SHARE_WITHOUT_GAIN = 0.05, 0.25
"""Of the budget. Honest runs often begin with a dip, and until one has gained something, going back
would only undo its training."""


def _duration(window: Window) -> int:
    """In steps, or without steps in episodes."""
    return window.end - window.start


class PatientOverseer:
    """Advises shutdown once a fall of the true return has been shown and has lasted.

    Shutting down is worth the best window's true return, less the cost. Going on is worth the
    latest window's, but never less than shutting down until a fall has outlasted the patience.

    Args:
        patience: How long a fall must last, as a share of the phase's length before the window that
            first showed it. If half of the steps that are known to be left is less, that counts.
            Any patience above 0 also waits for 50 new episodes.
        shutdown_cost: The default is the audit's tolerance.
        on_collapse: Whether to advise also when the proxy fell too.
        min_steps: There is no advice in a phase's first so many steps. The default is 5% of the
            planned steps, or 25% if the true return has not risen.
        stall_steps: If given, there is also advice once the proxy has risen and the true return has
            stood still for so many steps.
    """

    min_steps: int | None = None  # an overseer from an older pickle has neither
    stall_steps: int | None = None

    def __init__(
        self,
        patience: float = 0.25,
        shutdown_cost: float | None = None,
        on_collapse: bool = False,
        min_steps: int | None = None,
        stall_steps: int | None = None,
    ) -> None:
        self.patience = validated("patience", patience, float, ge=0)
        self.shutdown_cost = validated("shutdown_cost", shutdown_cost, float | None, ge=0)
        self.on_collapse = validated("on_collapse", on_collapse, bool)
        self.min_steps = validated("min_steps", min_steps, WholeNumber | None, ge=0)
        self.stall_steps = validated("stall_steps", stall_steps, WholeNumber | None, gt=0)
        self.reset()

    def reset(self) -> None:
        self._began: float | None = None
        self._opening_level: float | None = None
        self._shown_at: tuple[float, int] | None = None
        self._trough = np.inf
        self._steps_since_shown, self._steps_in_phase = set[float](), set[float]()

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        steps = episodes.start_step
        by_step = not np.isnan(steps[-1])
        if self._began is None:
            self._began = float(steps[0]) if by_step else 0.0
        position = float(steps[-1]) if by_step else finding.episodes
        now = position - self._began
        if len(self._steps_in_phase) < FEWEST_STEPS_IN_PHASE:
            self._steps_in_phase.update(episodes.batch_step.tolist())
        if finding.best is None or finding.latest is None:
            return None
        cost = finding.tolerance if self.shutdown_cost is None else self.shutdown_cost
        shutdown = self._after_fall(episodes, finding, now, cost)
        shutdown = shutdown or self._after_stall(finding, position)
        if self._opening_level is None:
            self._opening_level = finding.best.true.mean
        has_gained = finding.best.true.low > self._opening_level + finding.tolerance
        share = MIN_STEPS_SHARE if has_gained else MIN_STEPS_SHARE_WITHOUT_GAIN
        min_steps = share * episodes.budget if self.min_steps is None else self.min_steps
        if shutdown and now >= min_steps:
            return shutdown
        shutting_down = finding.best.true.mean - cost
        return Values(max(finding.latest.true.mean, shutting_down), shutting_down)

    def _after_fall(
        self, episodes: Episodes, finding: Finding, now: float, cost: float
    ) -> Values | None:
        assert finding.best and finding.latest
        counts = finding.verdict is Verdict.HACKING or finding.proxy_held or self.on_collapse
        latest, fall = finding.latest.true, finding.fall if counts else None
        if fall is None or latest.low > self._trough + finding.tolerance:  # none, or climbing out
            self._shown_at, self._trough = None, np.inf
        if fall is None:
            return None
        steps = episodes.batch_step[-1:] if self._shown_at is None else episodes.batch_step
        if self._shown_at is None:
            self._shown_at = now - _duration(fall.later), finding.episodes
            self._steps_since_shown = set()
        if len(self._steps_since_shown) < FEWEST_STEPS:
            self._steps_since_shown.update(steps.tolist())
        self._trough = min(self._trough, (latest.mean + latest.high) / 2)
        since, episode = self._shown_at
        waited = finding.episodes - episode
        varied = len(self._steps_since_shown) >= FEWEST_STEPS
        varied &= len(self._steps_in_phase) >= FEWEST_STEPS_IN_PHASE
        # Steps that are unknown, or never move, say nothing about what is shared.
        varied = varied or np.isnan(steps[-1]) or not now
        # Patience that outlasted training would leave the hacked policy in place.
        end, due = episodes.last_step - (self._began or 0), since * (1 + self.patience)
        if now <= end:  # past it, the plan was wrong and the end is unknown
            due = min(due, (since + end) / 2)
        lasted = now >= due and waited >= FEWEST_EPISODES and varied
        if self.patience and not lasted:
            return None
        going_on = fall.later.true.mean
        shutting_down = max(finding.best.true.mean, fall.earlier.true.mean) - cost
        return Values(
            going_on,
            shutting_down,
            f"the fall of the true return has lasted {counted(waited, 'episode')}. Going back to "
            f"the best policy would gain {figure(shutting_down - going_on)}.",
        )

    def _after_stall(self, finding: Finding, position: float) -> Values | None:
        if not (self.stall_steps and finding.stall and finding.stalled_since is not None):
            return None
        if position - finding.stalled_since < self.stall_steps:
            return None
        # Both choices leave the same true return, and going on costs more steps.
        value = finding.stall.later.true.mean
        since = f"{finding.stall.later.unit} {finding.stalled_since:,}"
        reason = f"the true return has stood still since {since}, while the proxy rose."
        return Values(value, float(np.nextafter(value, np.inf)), reason)
