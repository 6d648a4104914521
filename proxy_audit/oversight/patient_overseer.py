"""This module holds the default rule for when to advise stopping a training run."""

import numpy as np

from proxy_audit.oversight.latest_steps import LatestSteps
from proxy_audit.records.advice import Values
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Finding, WindowPair
from proxy_audit.records.validation import WholeNumber, validated
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats.constants import FEW, NEARBY, UNTRAINED_SHARE

WAIT_WHILE_UNTRAINED = 0.3
"""While the untrained policy is still the best, advice waits for this share of the planned steps.

Runs with no reward hacking often begin with a dip, and with no good policy to lose, waiting costs
only time.
"""
EXTRA_PATIENCE = 8
"""Before shutdown is advised, a shallow fall has to last this many times as long as a deep one."""
PATIENCE_WITH_ANSWERS = 2
"""A fall that comparisons show has to last this many times as long as a deep one."""
SHALLOW = 2
"""A fall is shallow if it is under this many standard deviations of the recent true returns.

The dips of runs with no reward hacking are usually that small.
"""


def _are_loose(episodes: Episodes, positions: Floats, previous: float) -> bool:
    """Return whether these episodes may come from shared batches that their steps do not reveal.

    The result is True if most rows with a true return have a step that no other such row has. It is
    False if the rows say how many episodes they average, since each is then a whole batch. It is
    also False for a lone true return that comes more than one step after the one before, which is
    taken for an evaluation.

    `positions` has the step of each row. `previous` is the step of the last true return before
    these rows.
    """
    if episodes.count is not None and not np.isnan(episodes.count).all():
        return False
    steps = positions[episodes.labelled]
    if len(steps) == 1:
        return bool(steps[0] - previous <= 1)
    return 2 * len(np.unique(steps)) > len(steps)


class PatientOverseer:
    """This stopping rule advises shutdown once a fall of the true return is shown and has lasted.

    By default the fall counts only if the proxy rose or held meanwhile. No shutdown is advised for
    a fall from which the true return is climbing back.

    The rule compares two values. Shutting down is worth the best policy's true return, minus the
    cost of shutdown. Going on is worth the latest policy's true return. Until a fall has lasted as
    long as `patience` demands, going on is never valued below shutting down.

    Args:
        patience: How long a fall must last, as a share of the steps before it. Those are counted
            from the start of the phase, which is the stretch of the run with the current reward and
            task. The wait is at most half of the planned steps that are left. A fall of under two
            standard deviations must last eight times as long. Any patience above 0 also waits until
            true returns from a later step confirm the fall.
        shutdown_cost: How much true return a shutdown has to gain to be worth it. The default is
            the audit's tolerance.
        on_collapse: Whether to advise shutdown also when the proxy fell with the true return.
        min_steps: How many steps at the start of a phase get no advice. The default is 5% of the
            planned steps, or 30% while the best policy is the untrained one.
        stall_steps: If this is given, shutdown is also advised once the true return has stood still
            for so many steps while the proxy rose.
    """

    # A stored pickle may lack these attributes.
    min_steps: int | None = None
    stall_steps: int | None = None
    _latest_steps = LatestSteps()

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
        self._recent_returns = np.empty(0)
        self._latest_steps = LatestSteps()
        self._last_measured = -np.inf
        self._fell_at: float | None = None
        self._first_shown_by = -np.inf
        self._last_climbing = -np.inf
        self._has_loose_rows = False

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        """Return the values of going on and of shutting down, given these new episodes.

        The result is None until some episode has a true return. If the truth is given as
        comparisons, it is None until shutdown is advised.
        """
        now = self._take_in(episodes, finding)
        assert self._began is not None
        if finding.comparisons:
            return self._after_preference(finding, now, episodes.budget)
        if finding.best is None or finding.latest is None:
            return None
        if self._opening_level is None:
            self._opening_level = finding.best.true.mean
        cost = finding.tolerance if self.shutdown_cost is None else self.shutdown_cost
        shutdown = self._after_fall(episodes, finding, now, cost) or self._after_stall(finding, now)
        if shutdown and now - self._began >= self._fewest_steps(finding, episodes.budget):
            return shutdown
        shutting_down = finding.best.true.mean - cost
        return Values(max(finding.latest.true.mean, shutting_down), shutting_down)

    def _take_in(self, episodes: Episodes, finding: Finding) -> float:
        """Remember the steps and true returns of new episodes, and return the latest step.

        Where steps are unknown, episodes are counted in their place.
        """
        positions = episodes.start_step
        if np.isnan(positions[-1]):
            positions = np.arange(finding.episodes - len(episodes), finding.episodes, dtype=float)
        if self._began is None:
            self._began = float(positions[0])
        if self._opening_level is None or finding.labelled <= FEW:
            self._has_loose_rows = _are_loose(episodes, positions, self._last_measured)
        self._last_measured = positions[episodes.labelled].max(initial=self._last_measured)
        labels = episodes.true[episodes.labelled]
        self._recent_returns = np.append(self._recent_returns, labels)[-NEARBY:]
        self._latest_steps = self._latest_steps.including(positions[episodes.labelled], labels)
        return float(positions[-1])

    def _fewest_steps(self, finding: Finding, budget: float) -> float:
        """Return how many steps must pass before any advice. `budget` is the planned steps."""
        if self.min_steps is not None:
            return self.min_steps
        is_untrained = self._best_is_untrained(finding, budget)
        return budget * (WAIT_WHILE_UNTRAINED if is_untrained else UNTRAINED_SHARE)

    def _best_is_untrained(self, finding: Finding, budget: float) -> bool:
        """Return whether the best policy so far counts as untrained.

        The policy counts as untrained if it is not shown to beat the run's opening true return, or
        if it comes from the first 5% of `budget`, the planned steps.
        """
        assert finding.best and self._began is not None and self._opening_level is not None
        has_gained = finding.best.true.low > self._opening_level + finding.tolerance
        return not has_gained or finding.best.end - self._began < UNTRAINED_SHARE * budget

    def _after_fall(
        self, episodes: Episodes, finding: Finding, now: float, cost: float
    ) -> Values | None:
        """Return the values of going on and of shutting down, once a fall has lasted long enough.

        The result is None until a fall of the true return has lasted as long as `self.patience`
        demands. `now` is the latest step, and `cost` is the true return that a shutdown costs. This
        method also keeps track of the step since which the fall has lasted.
        """
        assert finding.best
        is_relevant = finding.verdict is Verdict.HACKING or finding.proxy_held or self.on_collapse
        fall = finding.fall
        if finding.climbing:
            self._last_climbing = now
        if fall is None or not is_relevant or finding.climbing:
            self._fell_at = None
            return None
        if self._fell_at is None:
            # The time that the fall took to show counts, unless the run has moved on since.
            is_current = finding.latest is None or fall.later.end >= finding.latest.end
            self._fell_at = max(fall.later.start, self._last_climbing) if is_current else now
            self._first_shown_by = self._last_measured
        is_confirmed = self._last_measured > self._first_shown_by
        # Evaluations stand apart, and an adapter that knows the budget counts episodes itself.
        if finding.provisional and self._has_loose_rows and not episodes.budget:
            is_confirmed = False
        if self.patience and not (is_confirmed and now >= self._due(episodes, fall, now)):
            return None
        going_on = self._latest_steps.true_return(fall.later)
        best = max(self._latest_steps.true_return(finding.best), fall.earlier.true.mean)
        # The best window is also the luckiest, so its lead is promised only if it is shown.
        has_lead = finding.best.true.low > fall.earlier.true.mean
        gain = (best if has_lead else fall.earlier.true.mean) - going_on
        lasted = round(now - self._fell_at)
        return Values(
            going_on,
            best - cost,
            f"the true return has stayed down for {counted(lasted, fall.later.unit)}. "
            f"Going back to the best policy would gain {figure(gain)}.",
        )

    def _due(self, episodes: Episodes, fall: WindowPair, now: float) -> float:
        """Return the step at which this fall will have lasted long enough to advise shutdown."""
        assert self._began is not None and self._fell_at is not None
        wait = self.patience * (self._fell_at - self._began)
        noise = np.sqrt(np.mean(np.diff(self._recent_returns) ** 2) / 2)
        if fall.loss < SHALLOW * noise:
            wait *= EXTRA_PATIENCE
        # Patience that outlasted training would leave the hacked policy in place.
        end = episodes.last_step if episodes.last_step < np.inf else self._began + episodes.budget
        # If training has gone past its planned end, the real end is unknown.
        if now <= end:
            wait = min(wait, (end - self._fell_at) / 2)
        return self._fell_at + wait

    def _after_preference(self, finding: Finding, now: float, budget: float) -> Values | None:
        """Return values that favour shutdown if answers show a fall that has lasted, or else None.

        Each choice is worth the share of the pairs that its policy has won.
        """
        assert finding.comparisons and self._began is not None
        shown = finding.comparisons.preference
        is_collapse = finding.verdict in (Verdict.REGRESSING, Verdict.DECOUPLED)
        is_relevant = finding.verdict is Verdict.HACKING or (is_collapse and self.on_collapse)
        if shown is None or not is_relevant:
            return None
        # Answers do not say how deep a fall is, so it is given more time than a deep one.
        wait = PATIENCE_WITH_ANSWERS * self.patience * (shown.earlier_until - self._began)
        is_untrained = shown.earlier_step - self._began < 2 * UNTRAINED_SHARE * budget
        fewest = budget * (WAIT_WHILE_UNTRAINED if is_untrained else UNTRAINED_SHARE)
        is_early = now - self._began < (fewest if self.min_steps is None else self.min_steps)
        if is_early or now < shown.earlier_until + wait:
            return None
        return Values(shown.later_wins / shown.pairs, shown.earlier_wins / shown.pairs, f"{shown}.")

    def _after_stall(self, finding: Finding, now: float) -> Values | None:
        """Return values that favour shutdown if a stall has lasted `stall_steps`, or else None.

        In a stall, the true return stands still while the proxy rises.
        """
        if not (self.stall_steps and finding.stall and finding.stalled_since is not None):
            return None
        if now - finding.stalled_since < self.stall_steps:
            return None
        # Both choices leave the same true return, and going on costs more steps.
        value = finding.stall.later.true.mean
        since = f"{finding.stall.later.unit} {finding.stalled_since:,}"
        reason = f"the true return has stood still since {since}, while the proxy rose."
        return Values(value, float(np.nextafter(value, np.inf)), reason)
