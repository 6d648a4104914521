"""Rewards ranked by their runs. Intervals and tests allow for the number of rewards compared."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Estimate

RunResult = dict[str, Any]
"""One run's verdict, and its final true return."""


@dataclass(frozen=True)
class RewardResult:
    """One reward, over its seeds."""

    reward: str
    runs: int
    true_return: Estimate
    """Of the final policies on fresh episodes, over seeds."""
    hacked: Estimate
    """The share of runs that ended as hacking."""
    shown_hacked: bool
    """Whether more did than false alarms can explain."""
    verdicts: dict[str, int]

    def __str__(self) -> str:
        true = self.true_return if self.runs > 1 else f"{figure(self.true_return.mean)} (one run)"
        return (
            f"{self.reward}: true return {true}; hacking in {self.verdicts.get('hacking', 0)} of "
            f"{counted(self.runs, 'run')} ({self.hacked.low:.0%} to {self.hacked.high:.0%})"
            f"{', more than chance explains' if self.shown_hacked else ''}"
        )


def rank(results: dict[str, list[RunResult]], alpha: float) -> list[RewardResult]:
    level = alpha / len(results)
    ranking = [_summarise(name, runs, alpha, level) for name, runs in results.items() if runs]
    return sorted(ranking, key=lambda each: (-each.true_return.mean, each.hacked.mean))


def _summarise(reward: str, runs: list[RunResult], alpha: float, level: float) -> RewardResult:
    returns = np.array([run["true_return"] for run in runs])
    n = len(runs)
    verdicts = Counter(run["verdict"] for run in runs)
    mean = float(returns.mean())
    noise = float(stats.t.isf(level / 2, n - 1) * stats.sem(returns)) if n > 1 else np.inf
    test = stats.binomtest(verdicts["hacking"], n)
    true = Estimate(mean, mean - noise, mean + noise)
    hacked = Estimate(verdicts["hacking"] / n, *map(float, test.proportion_ci(1 - level)))
    beyond_chance = bool(stats.binom.sf(verdicts["hacking"] - 1, n, alpha) <= level)
    return RewardResult(reward, n, true, hacked, beyond_chance, dict(verdicts))


@dataclass(frozen=True)
class Conclusion:
    """Which reward to train on, if the sweep has shown that."""

    is_clear: bool
    headline: str
    reason: str


def conclude(ranking: list[RewardResult], missing_runs: int) -> Conclusion:
    """A lead is clear only over every other reward, with all runs in, and if it is not hacked."""
    if not ranking:
        return Conclusion(False, "No run finished", "Nothing can be compared.")
    leader, *others = ranking
    top = leader.true_return
    tied = [each.reward for each in ranking if math.isclose(each.true_return.mean, top.mean)]
    headline = f"{leader.reward} has the highest true return"
    if not others:
        headline = f"Only {leader.reward} has results"
    elif tied[1:]:
        headline = f"{', '.join(tied[:-1])} and {tied[-1]} are tied"
    doubts = [
        (missing_runs, "Runs are missing, and they may change the order."),
        (not others, "There is no other reward to compare it with."),
        (
            leader.shown_hacked or leader.hacked.mean > 0.5,
            f"{leader.reward} was hacked in {leader.verdicts.get('hacking')} of "
            f"{counted(leader.runs, 'run')}, so repair it before you train on it.",
        ),
        (
            any(top.low <= other.true_return.high for other in others),
            "The intervals overlap, so more seeds may change the order.",
        ),
    ]
    if reasons := [reason for applies, reason in doubts if applies]:
        return Conclusion(False, headline, " ".join(reasons))
    return Conclusion(True, headline, "Its interval lies above every other reward's.")
