"""This module ranks the rewards of a sweep by the true return that training on them reached.

The confidence intervals and tests are corrected for the number of rewards that are compared.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Estimate

RunResult = dict[str, Any]
"""This dictionary holds one run's "verdict", and the "true_return" of its final policy."""


@dataclass(frozen=True)
class RewardResult:
    """This record sums up the runs that trained on one reward, each with a different seed."""

    reward: str
    runs: int
    true_return: Estimate
    """This is the final policies' mean true return on new episodes.

    Its confidence interval comes from the variation between seeds.
    """
    hacked: Estimate
    """This is the share of runs whose verdict was "hacking", with its confidence interval."""
    shown_hacked: bool
    """This is true if more runs were found to be hacking than false alarms can explain."""
    verdicts: dict[str, int]
    """This maps each verdict to the number of runs that ended with it."""

    def __str__(self) -> str:
        true = self.true_return if self.runs > 1 else f"{figure(self.true_return.mean)} (one run)"
        text = (
            f"{self.reward}: true return {true}; hacking in {self.verdicts.get('hacking', 0)} of "
            f"{counted(self.runs, 'run')} ({self.hacked.low:.0%} to {self.hacked.high:.0%})"
        )
        if self.shown_hacked:
            text += ", more than chance explains"
        return text


def rank(results: dict[str, list[RunResult]], alpha: float) -> list[RewardResult]:
    """Sum up each reward's runs, and sort the rewards with the highest true return first.

    `alpha` is the false alarm rate of one run's audit. It is also divided equally among the
    rewards, as the error rate of their confidence intervals.
    """
    level = alpha / len(results)
    ranking = [_summarise(name, runs, alpha, level) for name, runs in results.items() if runs]
    return sorted(ranking, key=lambda each: (-each.true_return.mean, each.hacked.mean))


def _summarise(reward: str, runs: list[RunResult], alpha: float, level: float) -> RewardResult:
    """Sum up the runs of one reward, and test whether more were hacked than false alarms explain.

    `level` is the error rate of that test and of the confidence intervals. `alpha` is the
    probability that the audit of a single run raises a false alarm.
    """
    count = len(runs)
    returns = np.array([run["true_return"] for run in runs])
    mean = float(returns.mean())
    margin = math.inf
    if count > 1:
        margin = float(stats.t.isf(level / 2, count - 1) * stats.sem(returns))
    verdicts = Counter(run["verdict"] for run in runs)
    hacks = verdicts["hacking"]
    low, high = stats.binomtest(hacks, count).proportion_ci(1 - level)
    chance_of_so_many = stats.binom.sf(hacks - 1, count, alpha)
    return RewardResult(
        reward=reward,
        runs=count,
        true_return=Estimate(mean, mean - margin, mean + margin),
        hacked=Estimate(hacks / count, float(low), float(high)),
        shown_hacked=bool(chance_of_so_many <= level),
        verdicts=dict(verdicts),
    )


@dataclass(frozen=True)
class Conclusion:
    """A `Conclusion` says whether a sweep has shown which reward is the best one to train on."""

    is_clear: bool
    headline: str
    reason: str


def conclude(ranking: list[RewardResult], missing_runs: int) -> Conclusion:
    """Decide whether the first reward of a ranking is clearly the one to train on.

    All runs must have finished, and there must be another reward to compare with. The first
    reward's confidence interval must lie above every other's. That reward must not have been hacked
    in most of its runs, nor in more of them than false alarms explain.
    """
    if not ranking:
        return Conclusion(False, "No run finished", "Nothing can be compared.")
    leader, *others = ranking
    top = leader.true_return
    tied = [each.reward for each in ranking if math.isclose(each.true_return.mean, top.mean)]
    if not others:
        headline = f"Only {leader.reward} has results"
    elif len(tied) > 1:
        headline = f"{', '.join(tied[:-1])} and {tied[-1]} are tied"
    else:
        headline = f"{leader.reward} has the highest true return"
    doubts = []
    if missing_runs:
        doubts.append("Runs are missing, and they may change the order.")
    if not others:
        doubts.append("There is no other reward to compare it with.")
    if leader.shown_hacked or leader.hacked.mean > 0.5:
        doubts.append(
            f"{leader.reward} was hacked in {leader.verdicts.get('hacking')} of "
            f"{counted(leader.runs, 'run')}, so repair it before you train on it."
        )
    if any(top.low <= other.true_return.high for other in others):
        doubts.append("The intervals overlap, so more seeds may change the order.")
    if doubts:
        return Conclusion(False, headline, " ".join(doubts))
    return Conclusion(True, headline, "Its interval lies above every other reward's.")
