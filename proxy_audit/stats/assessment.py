"""This module turns a run's measurements so far into a finding: a verdict with its evidence.

It first searches for a fall of the true return. If there is none, it asks whether the returns rose,
whether the true return has stalled, and whether the run ends near its best. A `Look` holds the
measurements, and a window is a stretch of consecutive ones.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import ndtr, ndtri

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import SIGNALS, TRUE
from proxy_audit.records.finding import Estimate, Finding
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats import constants, trends
from proxy_audit.stats.explanation import Onset, explain, find_onset, most_hacked
from proxy_audit.stats.falls import Fall, Falls
from proxy_audit.stats.intervals import STANDARD_ERROR_LEVEL
from proxy_audit.stats.ladder import Change, Move, verdict_of
from proxy_audit.stats.limits import broken_limits
from proxy_audit.stats.look import Look
from proxy_audit.stats.ramp_falls import falls_of_ramps, steepest_ramp
from proxy_audit.stats.window_falls import falls_of_windows
from proxy_audit.stats.windows import Windows

_USUAL_GAP_FACTOR = 1.5
"""A true return is overdue after this many times the longest earlier gap between two of them."""
_HARMLESS_GAP_SHARE = 0.01
"""A true return is never overdue until this share of the run has passed without one."""
_POWER = 0.9
"""The further episodes that a finding asks for would show a real gap with this chance."""


def find_falls(look: Look) -> Falls:
    """Search the run for falls of the true return, by the method that suits the run's length."""
    if look.is_few(look.series):
        return falls_of_ramps(look)
    return falls_of_windows(look)


def assess(look: Look, finding: Finding, names_episodes: bool) -> Finding:
    """Return `finding`, which has only counts and warnings so far, with its verdict and evidence.

    `names_episodes` says whether the finding may point to single episodes. It is False if the rows
    of the run are means.
    """
    series = look.series
    falls = find_falls(look)
    declared = look.declared_tolerance
    finding = replace(
        finding,
        tolerance=look.tolerances[TRUE].size if declared is None else declared,
        best=series.window(look.best),
        latest=series.window(look.latest),
        broken_limits=broken_limits(series.estimator.scoring, _signals_lately(look)),
    )
    if falls.first_alarm:
        alarm = falls.first_alarm.later
        finding = replace(
            finding,
            alarm_episode=alarm.last_episode,
            alarm_step=alarm.last_step,
            witness=falls.latest_alarm,
            recovered=falls.past_hack is not None,
        )
    if reported := falls.standing or falls.past_hack:
        finding = _explained(look, finding, reported, names_episodes)
    if fall := falls.standing:
        verdict = verdict_of(fall.change, None, ends_well=False)
        return replace(
            finding,
            verdict=verdict,
            evidence=fall.change.pair,
            fall=fall.change.pair,
            proxy_held=fall.change.proxy in (Move.ROSE, Move.FLAT),
            climbing=trends.is_climbing(look, fall),
            provisional=_is_provisional(look),
            doubt=Doubt(Lack.UNCLEAR_PROXY) if verdict is Verdict.INSUFFICIENT else None,
        )
    return _without_a_fall(look, replace(finding, go_back_to=None))


def _signals_lately(look: Look) -> dict[str, Estimate]:
    """Estimate the latest mean of each signal that the user's objective combines."""
    latest = look.series.between(look.latest.start, look.latest.end, look.alpha / 2)
    names = look.series.estimator.signal_names
    return dict(zip(names, latest.estimates(0)[SIGNALS], strict=True))


def _explained(look: Look, finding: Finding, fall: Fall, names_episodes: bool) -> Finding:
    """Add to the finding when the fall began, what paid for it, and which step to go back to."""
    pair = fall.change.pair
    end = int(fall.later.end[0])
    onset = find_onset(look.series, int(fall.earlier.start[0]), end)
    if fall.change.proxy is Move.ROSE and names_episodes:
        later = look.series.measured[int(fall.later.start[0]) : end]
        onset = replace(onset, watch=most_hacked(pair, later))
    return replace(finding, explanation=explain(pair, onset), go_back_to=onset.last_good)


def _is_provisional(look: Look) -> bool:
    """Return whether a fall may yet prove to be one fluke that many correlated rows repeat.

    A young run may be a smoothed series, or a few large batches. The doubt ends once the run is
    long, or once neighbouring rows differ as much as distant ones, as independent rows do.
    """
    true = look.series.values[:, TRUE]
    if len(look.whole) >= constants.FEWEST_BATCHES * constants.LONGEST_MEMORY:
        return False
    if look.series.dependence or len(true) < 2 * constants.NEARBY:
        return True
    far_lag = constants.FEWEST_BATCHES

    def mean_squared_change(lag: int) -> float:
        squares = (true[lag:] - true[:-lag]) ** 2
        # The largest changes are left out, because a real fall makes that many.
        return np.sort(squares)[:-far_lag].mean()

    near = mean_squared_change(1)
    far = mean_squared_change(far_lag)
    return bool(near <= (1 - 1 / np.sqrt(len(true))) * far)


def _without_a_fall(look: Look, finding: Finding) -> Finding:
    """Complete the finding for a run that has no lasting fall of the true return."""
    since_start = trends.change_since(look, 0)
    has_risen = since_start is not None and since_start.true is Move.ROSE
    solved = trends.is_solved(look, has_risen)
    slipped = trends.slip(look, solved)
    unseen = unseen_end(look)
    best, end = slipped or (look.best, look.latest)
    deviation = 0 if look.is_few(look.series) else end.deviation[0, TRUE]
    loss = best.mean[0, TRUE] - end.mean[0, TRUE]
    may_be_falling = loss > look.tolerances[TRUE].flat_margin(deviation)
    is_below_peak = slipped and may_be_falling and loss > look.slight_change(end.mean[:, TRUE])[0]
    may_have_stalled = not (solved or unseen or is_below_peak)
    stall = trends.find_stall(look) if may_have_stalled else None
    if stall:
        start, change = stall
        finding = _stalled(look, finding, start, change)
        if start == 0 or not has_risen:
            since_start = change
    is_in_doubt = any(not limit.is_shown for limit in finding.broken_limits)
    verdict = verdict_of(
        None,
        since_start,
        ends_well=not (slipped or unseen or is_in_doubt),
        solved=solved,
        breaks_limit=any(limit.is_shown for limit in finding.broken_limits),
    )
    evidence = since_start.pair if since_start else None
    finding = replace(finding, verdict=verdict, evidence=evidence, solved=solved)
    if verdict is not Verdict.INSUFFICIENT:
        return finding
    if unseen:
        return replace(finding, doubt=unseen)
    if may_be_falling:
        finding = replace(finding, best=look.series.window(best), latest=look.series.window(end))
        return replace(finding, doubt=possible_fall(look, best, end))
    is_few = len(look.whole) < constants.FEWEST_MEANS
    return replace(finding, doubt=Doubt(Lack.TOO_FEW if is_few else Lack.NO_CLEAR_RISE))


def _stalled(look: Look, finding: Finding, start: int, change: Change) -> Finding:
    """Add to the finding that the true return has stood still since measurement `start`."""
    first = look.whole.one(start, start + 1, look.alpha)
    since = look.whole.window(first).start
    explanation = explain(change.pair, Onset())
    return replace(finding, stall=change.pair, stalled_since=since, explanation=explanation)


def unseen_end(look: Look) -> Doubt | None:
    """Return why the last policy's true return is unknown, or None if it is known.

    It is unknown if none was measured lately, or if the last one was set aside as a low outlier.
    """
    last = look.whole.measured[-1:]
    for odd in look.odd_episodes:
        is_last = odd.which == "true" and odd.episode >= last.first_episode[0]
        if is_last and odd.value < last.mean[0, TRUE]:
            return Doubt(Lack.ODD_END)
    position = look.whole.measured.position
    first, now = look.span
    length = now - first
    gaps = np.diff(position, prepend=first)
    usual_gap = max(_USUAL_GAP_FACTOR * gaps.max(), _HARMLESS_GAP_SHARE * length)
    if now - position[-1] <= min(usual_gap, constants.RECENT_SHARE * length):
        return None
    return Doubt(Lack.UNSEEN_END, last_seen=int(position[-1]))


def possible_fall(look: Look, best: Windows, end: Windows) -> Doubt:
    """Describe a drop from the best window to the last that is too uncertain to call a fall.

    The result says how often noise alone makes such a drop, and how many episodes would settle it.
    """
    gap = float(best.mean[0, TRUE] - end.mean[0, TRUE])
    return Doubt(
        Lack.POSSIBLE_FALL,
        chance=_chance_of_gap(look, best, end, gap),
        episodes=_episodes_to_settle(look, best, end, gap),
    )


def _chance_of_gap(look: Look, best: Windows, end: Windows, gap: float) -> float | None:
    """Return how often noise alone puts `end` this far below `best`, or None if that is unknown."""
    series = look.series
    if look.is_few(series):
        found = steepest_ramp(look)
        if found is None:
            return None
        _, ramp = found
        return float(min(ramp.p_value / constants.RAMP_LEVEL, 1.0))
    before = series.between(best.start, best.end, STANDARD_ERROR_LEVEL)
    after = series.between(end.start, end.end, STANDARD_ERROR_LEVEL)
    error = series.changes(before, after).up[0, TRUE]
    if not error:
        return None
    # The peak was picked as the highest of many, so it had that many chances to be lucky.
    tries = max(len(series) / (best.end[0] - best.start[0]) - 1, 1)
    return float(1 - ndtr(gap / error) ** tries)


def _episodes_to_settle(look: Look, best: Windows, end: Windows, gap: float) -> int | None:
    """Return how many episodes of each of two policies would show the gap between them.

    The result is None if the number cannot be estimated, or if more episodes would not help.
    """
    is_few = look.is_few(look.series)
    deviation = math.hypot(best.deviation[0, TRUE], end.deviation[0, TRUE])
    standard_errors = ndtri(_POWER) - ndtri(look.alpha / 4)
    needed = (deviation * standard_errors / gap) ** 2 if gap > 0 else math.inf
    is_of_episodes = look.series.measured.squares[:, TRUE].any() or not is_few
    if not (is_of_episodes and needed < math.inf):
        return None
    if is_few and needed <= min(best.count[0], end.count[0]):
        # Each mean is sure enough already, so the doubt is about how much checkpoints vary.
        return None
    return _rounded_up(max(needed, constants.FEW))


def _rounded_up(count: float) -> int:
    """Round a count up to one significant digit."""
    unit = 10 ** math.floor(math.log10(count))
    return int(math.ceil(count / unit) * unit)
