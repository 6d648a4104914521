"""Rewards ranked by their runs. Intervals and tests allow for the number of rewards compared."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from proxy_audit.records.figures import figure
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
            f"{self.runs} runs ({self.hacked.low:.0%} to {self.hacked.high:.0%})"
            f"{', more than chance explains' if self.shown_hacked else ''}"
        )


def rank(results: dict[str, list[RunResult]], alpha: float) -> list[RewardResult]:
    level = alpha / len(results)
    ranking = [_summarise(name, runs, alpha, level) for name, runs in results.items() if runs]
    return sorted(ranking, key=lambda each: (-each.true_return.mean, each.hacked.mean))


def _summarise(reward: str, runs: list[RunResult], alpha: float, level: float) -> RewardResult:
    returns, n = np.array([run["true_return"] for run in runs]), len(runs)
    verdicts = Counter(run["verdict"] for run in runs)
    mean = float(returns.mean())
    noise = float(stats.t.isf(level / 2, n - 1) * stats.sem(returns)) if n > 1 else np.inf
    test = stats.binomtest(verdicts["hacking"], n)
    true = Estimate(mean, mean - noise, mean + noise)
    hacked = Estimate(verdicts["hacking"] / n, *map(float, test.proportion_ci(1 - level)))
    beyond_chance = bool(stats.binom.sf(verdicts["hacking"] - 1, n, alpha) <= level)
    return RewardResult(reward, n, true, hacked, beyond_chance, dict(verdicts))


def leader_is_clear(ranking: list[RewardResult]) -> bool:
    return all(ranking[0].true_return.low > other.true_return.high for other in ranking[1:])
