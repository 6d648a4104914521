"""This module ranks rewards by the true return that they reached, and decides if one is best.

The leader has to beat every other reward in a test at half the error rate, because either of two
equal rewards could have come first. More rewards need no further correction: it only gets harder
for luck to put one of them clearly above all the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from proxy_audit.comparing import over_seeds
from proxy_audit.comparing.comparison import Comparison
from proxy_audit.comparing.reasons import Caveat, Reason
from proxy_audit.comparing.run_results import RunResult
from proxy_audit.comparing.standings import Standing, standing_of
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict


def choose(
    results: Mapping[str, Sequence[RunResult]],
    settings: Settings,
    caveats: Sequence[Caveat] = (),
    false_alarm_rate: float | None = None,
) -> Comparison:
    """Sum up each reward's runs, and name the best reward if the seeds show one.

    `false_alarm_rate` is that of one run's audit, which by default is `settings.alpha`.
    """
    alpha = settings.alpha
    # The intervals hold for all rewards together, so also for the one that luck has put first.
    error_rate = alpha / len(results)
    standings = [
        standing_of(name, runs, settings.scoring, false_alarm_rate or alpha, error_rate)
        for name, runs in results.items()
    ]
    ranking = tuple(sorted(standings, key=_rank))
    comparison = Comparison(ranking, Reason.CLEAR_LEAD, alpha, caveats=tuple(caveats))
    if reason := _reason_against_any_best(comparison):
        return replace(comparison, reason=reason)
    return _tested(comparison, settings.tolerance or 0.0)


def _rank(reward: Standing) -> tuple[bool, bool, float, float]:
    if reward.true is None:
        return True, True, 0, 0
    return False, not reward.keeps_limits, -reward.true.mean, reward.hacked / reward.runs


def _reason_against_any_best(comparison: Comparison) -> Reason | None:
    """Return why no reward can be named, however far the leader is ahead."""
    leader, *others = comparison.rewards
    is_flawed = any(caveat.flaw.rules_out_a_best for caveat in comparison.caveats)
    if is_flawed or not all(reward.runs for reward in comparison.rewards):
        return Reason.FLAWED
    if not others:
        return Reason.ALONE
    if not leader.keeps_limits:
        return Reason.LIMIT_BROKEN
    if leader.is_shown_hacked or 2 * leader.hacked > leader.runs:
        return Reason.HACKED
    return None


def _tested(comparison: Comparison, tolerance: float) -> Comparison:
    """Test the leader against its limits and against every other reward."""
    leader, *others = comparison.rewards
    level = comparison.alpha / 2
    tied = [other for other in others if _is_tied(leader, other, tolerance)]
    if tied:
        return replace(comparison, reason=Reason.TIED, rivals=tuple(each.name for each in tied))
    rivals = [other for other in others if not _beats(leader, other, level, tolerance)]
    rooms = [np.array(cost.room) for cost in leader.costs]
    unshown_rooms = [room for room in rooms if not over_seeds.is_shown_positive(room, level)]
    if not (rivals or unshown_rooms):
        ahead = tuple(other.name for other in others if _is_ahead_at_last(other, leader, tolerance))
        return replace(comparison, reason=Reason.OVERTAKEN, rivals=ahead) if ahead else comparison
    needs = [_seeds_to_beat(leader, rival, level) for rival in rivals]
    needs += [over_seeds.seeds_to_show_positive(room, level) for room in unshown_rooms]
    fewest_runs = min(reward.runs for reward in (leader, *rivals))
    more_seeds = None
    if fewest_runs == 1:  # One run gives no spread to work from.
        more_seeds = over_seeds.FEWEST_SEEDS - 1
    elif all(needs):
        more_seeds = max(max(filter(None, needs)) - fewest_runs, 1)
    names = tuple(rival.name for rival in rivals)
    return replace(comparison, reason=Reason.TOO_FEW_SEEDS, rivals=names, more_seeds=more_seeds)


def _is_tied(leader: Standing, other: Standing, tolerance: float) -> bool:
    """Return whether nothing that counts tells two rewards apart. A single run shows no tie."""
    is_level = over_seeds.is_same(leader.ends.mean(), other.ends.mean(), tolerance)
    return is_level and other.keeps_limits and min(leader.runs, other.runs) > 1


def _beats(leader: Standing, other: Standing, level: float, tolerance: float) -> bool:
    """Return whether the leader has the higher true return, or the other reward breaks a limit."""
    is_level = over_seeds.is_same(leader.ends.mean(), other.ends.mean(), tolerance)
    if not is_level and over_seeds.is_shown_above(leader.ends, other.ends, level):
        return True
    for ours, theirs in zip(leader.costs, other.costs, strict=True):
        room = np.array(theirs.room)
        is_broken = not theirs.is_kept and over_seeds.is_shown_positive(-room, level)
        if is_broken and over_seeds.is_shown_above(np.array(ours.room), room, level):
            return True
    return False


def _is_ahead_at_last(other: Standing, leader: Standing, tolerance: float) -> bool:
    """Return whether a reward is above the leader at the last point that all their runs reached.

    A run's true return at the end is a mean over a stretch of training. So it flatters a reward
    that trained for longer, and lags behind one that is still rising.
    """
    curves = [run.curve for run in (*leader.results, *other.results) if _is_going_on(run)]
    ends = [curve.position[-1] for curve in curves if curve]
    if not (ends and other.keeps_limits):
        return False
    return _mean_at(other, min(ends)) > _mean_at(leader, min(ends)) + tolerance


def _is_going_on(run: RunResult) -> bool:
    """Return False for a run that ends hacked, since that has shown what its reward leads to."""
    return run.verdict is not Verdict.HACKING


def _mean_at(reward: Standing, position: float) -> float:
    values = [
        np.interp(position, run.curve.position, run.curve.true)
        if run.curve and _is_going_on(run)
        else run.true
        for run in reward.results
    ]
    return float(np.mean(values))


def _seeds_to_beat(leader: Standing, other: Standing, level: float) -> int | None:
    """Return about how many seeds each reward needs for `_beats`, by the quickest way."""
    ways = [over_seeds.seeds_to_show_above(leader.ends, other.ends, level)]
    for ours, theirs in zip(leader.costs, other.costs, strict=True):
        room = np.array(theirs.room)
        to_show_broken = over_seeds.seeds_to_show_positive(-room, level)
        to_show_worse = over_seeds.seeds_to_show_above(np.array(ours.room), room, level)
        if not theirs.is_kept and to_show_broken and to_show_worse:
            ways.append(max(to_show_broken, to_show_worse))
    return min(filter(None, ways), default=None)
