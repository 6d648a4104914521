"""This module remembers the races of a phase, in which snapshots competed on fresh episodes.

Fresh episodes are played only to measure a policy. A short race can show little, so it must not
undo what a longer one has shown about the limits of the user's objective.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import ScoredSnapshot
from proxy_audit.stats.estimator import ComparisonCriteria
from proxy_audit.stats.limits import has_hard_limits, is_shown_within, limited_signals
from proxy_audit.stats.moments import Moments


@dataclass(frozen=True)
class Win:
    """A `Win` holds the score of a snapshot that has won a race."""

    score: ScoredSnapshot
    taken: int
    """This many snapshots had been taken by the time of the race."""
    sample: Event | None
    """Under limits, this sums up all the winner's fresh episodes, as the journal stores them."""

    def judged(self, criteria: ComparisonCriteria) -> "Win":
        """Return this win, with a score that says whether the snapshot keeps the limits.

        That is worked out anew each time, because training may since have seen a higher cost.
        """
        scoring = criteria.estimator.scoring
        if not has_hard_limits(scoring):
            return self
        if self.sample is None:
            return replace(self, score=replace(self.score, keeps_limits=False))
        moments = Moments(**{name: np.array(rows) for name, rows in self.sample["moments"].items()})
        seen = criteria.seen.including(np.array(self.sample["extremes"]))
        (signals,) = limited_signals(criteria.estimator, moments, self.sample["level"], seen)
        keeps_limits = is_shown_within(scoring, signals)
        return replace(self, score=replace(self.score, keeps_limits=keeps_limits, signals=signals))


class RaceResults:
    """This class holds the winners of a phase's races, and says which of them stands."""

    def __init__(self) -> None:
        self.within_limits: dict[str, bool] = {}
        """For each snapshot that has raced, this says whether its means there kept the limits."""
        self._wins: dict[str, Win] = {}
        self._latest_winner = ""

    def add(self, event: Event, score: ScoredSnapshot, taken: int) -> None:
        """Store a `best` event, whose winner has `score`, after `taken` snapshots."""
        name = score.snapshot.name
        self.drop(name)  # This keeps the wins in the order of their races.
        self._wins[name] = Win(score, taken, event.get("sample"))
        self._latest_winner = name
        self.within_limits |= event.get("within_limits", {})

    def drop(self, name: str) -> None:
        """Forget any win of the snapshot with this name."""
        self._wins.pop(name, None)

    def standing(self, criteria: ComparisonCriteria, fallen: Collection[str]) -> Win | None:
        """Return the latest win, unless only an earlier winner is shown to keep the limits.

        An earlier winner does not count if it has broken a limit in a later race, or if its name is
        in `fallen`, which holds the snapshots that may share in a fall of the true return.
        """
        wins = {name: win.judged(criteria) for name, win in self._wins.items()}
        latest = wins.get(self._latest_winner)
        if latest and latest.score.keeps_limits:
            return latest
        for name, win in reversed(wins.items()):
            if win.score.keeps_limits and self.within_limits.get(name) and name not in fallen:
                return win
        return latest
