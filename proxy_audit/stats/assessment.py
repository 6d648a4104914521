"""Putting what one look shows into a finding."""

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
from proxy_audit.stats.ladder import Change, Move, verdict_of
from proxy_audit.stats.limits import broken_limits
from proxy_audit.stats.look import Look
from proxy_audit.stats.ramp_falls import falls_of_ramps, steepest_ramp
from proxy_audit.stats.window_falls import falls_of_windows
from proxy_audit.stats.windows import Windows


def find_falls(look: Look) -> Falls:
    return falls_of_ramps(look) if look.is_few(look.series) else falls_of_windows(look)


def assess(look: Look, finding: Finding, names_episodes: bool) -> Finding:
    """Fills in a finding that has only its counts. `names_episodes` is False if rows are means."""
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
    if told := falls.standing or falls.past_hack:
        finding = _explained(look, finding, told, names_episodes)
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
    latest = look.series.between(look.latest.start, look.latest.end, look.alpha / 2)
    names = look.series.estimator.signal_names
    return dict(zip(names, latest.estimates(0)[SIGNALS], strict=True))


def _explained(look: Look, finding: Finding, fall: Fall, names_episodes: bool) -> Finding:
    pair = fall.change.pair
    end = int(fall.later.end[0])
    onset = find_onset(look.series, int(fall.earlier.start[0]), end)
    if fall.change.proxy is Move.ROSE and names_episodes:
        later = look.series.measured[int(fall.later.start[0]) : end]
        onset = replace(onset, watch=most_hacked(pair, later))
    return replace(finding, explanation=explain(pair, onset), go_back_to=onset.last_good)


def _is_provisional(look: Look) -> bool:
    """Whether the rows may be a smoothed series or a few batches, for all that so few can show.

    If they are independent, neighbours differ as much as rows that lie further apart.
    """
    true = look.series.values[:, TRUE]
    if len(look.whole) >= constants.FEWEST_BATCHES * constants.LONGEST_MEMORY:
        return False
    if look.series.dependence or len(true) < 2 * constants.NEARBY:
        return True
    lag = constants.FEWEST_BATCHES
    # The largest changes are left out, because a real fall makes as many.
    near, far = (np.sort((true[n:] - true[:-n]) ** 2)[:-lag].mean() for n in (1, lag))
    return bool(near <= (1 - 1 / np.sqrt(len(true))) * far)


def _without_a_fall(look: Look, finding: Finding) -> Finding:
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
    if not (solved or unseen or is_below_peak) and (stall := trends.find_stall(look)):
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
    since = look.whole.window(look.whole.one(start, start + 1, look.alpha)).start
    explanation = explain(change.pair, Onset())
    return replace(finding, stall=change.pair, stalled_since=since, explanation=explanation)


def unseen_end(look: Look) -> Doubt | None:
    """If the last policy's true return has not arrived, or was set aside as odd."""
    last = look.whole.measured[-1:]
    for odd in look.odd_episodes:
        is_last = odd.which == "true" and odd.episode >= last.first_episode[0]
        if is_last and odd.value < last.mean[0, TRUE]:
            return Doubt(Lack.ODD_END)
    position = look.whole.measured.position
    (first, now) = look.span
    gaps = np.diff(position, prepend=first)
    usual = max(1.5 * gaps.max(), 0.01 * (now - first))
    if now - position[-1] <= min(usual, constants.RECENT_SHARE * (now - first)):
        return None
    return Doubt(Lack.UNSEEN_END, last_seen=int(position[-1]))


def possible_fall(look: Look, best: Windows, end: Windows) -> Doubt:
    """How often noise alone would show such a gap, and the episodes that would tell."""
    series = look.series
    gap = float(best.mean[0, TRUE] - end.mean[0, TRUE])
    before, after = (series.between(x.start, x.end, 0.16) for x in (best, end))
    error = series.changes(before, after).up[0, TRUE]
    # The peak was picked as the highest of many, so it had that many chances to be lucky.
    tries = max(len(series) / (best.end[0] - best.start[0]) - 1, 1)
    chance = 1 - ndtr(gap / error) ** tries if error else None
    if look.is_few(series):
        found = steepest_ramp(look)
        chance = found and min(found[1].p_value / constants.RAMP_LEVEL, 1.0)
    deviation = math.hypot(best.deviation[0, TRUE], end.deviation[0, TRUE])
    # Enough to show the gap nine times in ten.
    needed = (deviation * (ndtri(0.9) - ndtri(look.alpha / 4)) / gap) ** 2 if gap > 0 else math.inf
    is_of_episodes = series.measured.squares[:, TRUE].any() or not look.is_few(series)
    is_known = is_of_episodes and needed < math.inf
    # Where each mean is sure enough already, the doubt is about the wobble between checkpoints.
    is_known &= not look.is_few(series) or needed > min(best.count[0], end.count[0])
    return Doubt(
        Lack.POSSIBLE_FALL,
        chance=None if chance is None else float(chance),
        episodes=_rounded_up(max(needed, constants.FEW)) if is_known else None,
    )


def _rounded_up(count: float) -> int:
    unit = 10 ** math.floor(math.log10(count))
    return int(math.ceil(count / unit) * unit)
