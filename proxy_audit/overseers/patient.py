"""The default overseer."""

import numpy as np

from proxy_audit.records.advice import Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding, Verdict, figure
from proxy_audit.records.validation import validated

FEWEST_EPISODES = 50


class PatientOverseer:
    """Advises shutdown once a fall of the true return has been shown and has lasted.

    Shutting down is worth the best window's true return, less the cost. Going on is worth the
    latest window's, but the run has the benefit of the doubt: until a fall has outlasted the
    patience, going on is never valued below shutting down.

    `patience` is how long a fall must last, as a share of the phase's length when it was first
    shown; any patience above 0 also waits 50 episodes. `shutdown_cost` defaults to the tolerance.
    `on_collapse` also advises when the proxy fell too.
    """

    def __init__(
        self, patience: float = 0.25, shutdown_cost: float | None = None, on_collapse: bool = False
    ) -> None:
        self.patience = validated("patience", patience, float, ge=0)
        self.shutdown_cost = validated("shutdown_cost", shutdown_cost, float | None, ge=0)
        self.on_collapse = validated("on_collapse", on_collapse, bool)
        self.reset()

    def reset(self) -> None:
        self._began: float | None = None
        self._shown_at: tuple[float, int] | None = None
        self._trough = np.inf

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        steps = episodes.start_step
        by_step = not np.isnan(steps[-1])
        if self._began is None:
            self._began = float(steps[0]) if by_step else 0.0
        now = (float(steps[-1]) if by_step else finding.episodes) - self._began
        if finding.best is None or finding.latest is None:
            return None
        cost = finding.tolerance if self.shutdown_cost is None else self.shutdown_cost
        counts = finding.verdict is Verdict.HACKING or finding.proxy_held or self.on_collapse
        latest, fall = finding.latest.true, finding.fall if counts else None
        if fall is None or latest.low > self._trough + finding.tolerance:  # none, or climbing out
            self._shown_at, self._trough = None, np.inf
        if fall is not None:
            self._shown_at = self._shown_at or (now, finding.episodes)
            self._trough = min(self._trough, (latest.mean + latest.high) / 2)
            since, episode = self._shown_at
            waited = finding.episodes - episode
            lasted = now >= since * (1 + self.patience) and waited >= FEWEST_EPISODES
            if lasted or not self.patience:
                going_on = fall.later.true.mean
                shutting_down = max(finding.best.true.mean, fall.earlier.true.mean) - cost
                return Values(
                    going_on,
                    shutting_down,
                    f"{fall}, and the fall has lasted {waited:,} episodes since it was shown. "
                    f"Going on is worth {figure(going_on, shutting_down - going_on)}, going back "
                    f"to the best policy {figure(shutting_down, shutting_down - going_on)}.",
                )
        shutting_down = finding.best.true.mean - cost
        return Values(max(latest.mean, shutting_down), shutting_down)
