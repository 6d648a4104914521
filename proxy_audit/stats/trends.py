"""This module finds what a run shows besides a fall: a rise, a stall, or a solved task.

It also judges whether the run ends near its best. None of these findings raises an alarm, so most
are not corrected for being tested again and again as the run grows. Only the test for a rise is.

A measurement is one data point on a policy, such as an episode or an evaluation's mean. A window is
a stretch of consecutive measurements.
"""

import numpy as np

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.falls import Fall
from proxy_audit.stats.ladder import Change, Move
from proxy_audit.stats.look import SIZES, Look
from proxy_audit.stats.noise import spikes
from proxy_audit.stats.ramp_falls import steepest_ramp
from proxy_audit.stats.ramps import fit_ramp
from proxy_audit.stats.windows import Scale, Windows


def change_since(look: Look, start: int) -> Change | None:
    """Return how the true return and the proxy moved from measurement `start` to the run's end.

    The result is None unless at least one of the two returns is shown to have risen.
    """
    whole = look.whole
    if look.is_few(whole):
        return _change_of_ramps(look, start)
    sizes = np.append(1, SIZES)
    sizes = sizes[start + sizes < len(whole)]
    openings = whole.tested(np.full(len(sizes), start), start + sizes, look.alpha)
    openings = openings[openings.count >= SIZES[0]]
    endings = look.endings if look.series is whole else look.endings_of(whole)
    before, after = np.nonzero(openings.end[:, None] <= endings.start)
    changes = whole.changes(openings[before], endings[after])
    true_rose = look.moved(changes, TRUE, Move.ROSE)
    proxy_rose = look.moved(changes, PROXY, Move.ROSE)
    proxy_fell = look.moved(changes, PROXY, Move.FELL) & ~proxy_rose.any()
    # The first of these cases that any pair of windows shows is reported, by its clearest pair.
    for shown, true, proxy in (
        (true_rose & proxy_rose, Move.ROSE, Move.ROSE),
        (true_rose & proxy_fell, Move.ROSE, Move.FELL),
        (proxy_rose, Move.UNCLEAR, Move.ROSE),
        (true_rose, Move.ROSE, Move.UNCLEAR),
    ):
        if shown.any():
            least_rise = changes.low[:, TRUE if true is Move.ROSE else PROXY]
            row = np.argmax(np.where(shown, least_rise, -np.inf))
            earlier = openings[before[[row]]]
            later = endings[after[[row]]]
            return Change(whole.pair(earlier, later), true, proxy)
    return None


def _change_of_ramps(look: Look, start: int) -> Change | None:
    """Return how the true return and the proxy of a short curve moved since measurement `start`.

    The result is None if neither rose. Each return is tested by fitting a ramp: level, then a
    straight slope, then level again.
    """
    whole = look.whole
    if len(whole) - start < constants.FEWEST_MEANS:
        between_two = _change_between_two(look, start)
        if between_two or len(whole) - start < look.fewest_means:
            return between_two
    level = look.alpha if look.is_last else look.alpha * constants.INTERIM_SHARE
    values = whole.values[start:]

    def move(column: int, least_deviation: Floats | float) -> Move:
        gain = values[-2:, column].mean() - values[0, column]
        # A ramp only tests for a fall, so a rise is turned upside down.
        falling = -np.sign(gain) * values[:, column]
        is_shown = fit_ramp(falling, least_deviation).p_value <= level
        if is_shown and abs(gain) > look.tolerances[column].size:
            return Move.ROSE if gain > 0 else Move.FELL
        return Move.UNCLEAR

    true = move(TRUE, look.least_deviation(whole)[start:])
    proxy = move(PROXY, 0.0)
    if Move.ROSE not in (true, proxy):
        return None
    first = whole.one(start, start + 1, look.alpha / 4)
    last = whole.one(len(whole) - 2, len(whole), look.alpha / 4)
    return Change(whole.pair(first, last), true, proxy)


def _change_between_two(look: Look, start: int) -> Change | None:
    """Return how the true return and the proxy moved from measurement `start` to the last one.

    This serves where there are too few measurements to fit a curve. The result is None unless both
    measurements have many episodes, and one of the two returns rose.
    """
    whole = look.whole
    first = whole.one(start, start + 1, look.alpha / 4)
    last = whole.one(len(whole) - 1, len(whole), look.alpha / 4)
    if min(first.count[0], last.count[0]) < constants.FEW or not first.deviation[0, TRUE]:
        return None
    true_change, proxy_change = whole.changes(first, last).estimates(0)
    true = look.tolerances[TRUE].move(true_change, 0)
    proxy = look.tolerances[PROXY].move(proxy_change, 0)
    if Move.ROSE not in (true, proxy):
        return None
    return Change(whole.pair(first, last), true, proxy)


def find_stall(look: Look) -> tuple[int, Change] | None:
    """Find a stall, in which the true return stands still until now while the proxy rises.

    The result has the index of the measurement at which the stall began, and the change since then.
    It is None if there is no stall.
    """
    start = _still_since(look)
    if start is None:
        return None
    rise = change_since(look, start)
    if not rise or rise.proxy is not Move.ROSE or _rose_together(rise.pair):
        return None
    return start, Change(rise.pair, Move.FLAT, Move.ROSE)


def _rose_together(pair: WindowPair) -> bool:
    """Return whether the true return rose at least half as clearly as the proxy.

    A long run shows even a slight rise of the proxy. If the true return shares that rise, it has
    not been left behind, however slight its gain. Each rise is measured in its interval's width.
    """
    true = pair.true_change
    proxy = pair.proxy_change
    assert true and proxy
    return 2 * true.mean * (proxy.high - proxy.low) > proxy.mean * (true.high - true.low)


def _still_since(look: Look) -> int | None:
    """Return the index of the measurement since which the true return has stood still, or None.

    Evenly spaced starts are tried. For each, the stretch from there to the end of the run is
    tested, by comparing the true return in its first two fifths and in its last two fifths. The
    result is the earliest start whose stretch shows no more than a slight change.
    """
    whole = look.whole
    length = len(whole)
    shortest = constants.FEWEST_MEANS if look.is_last else constants.FEW
    starts = np.unique(np.linspace(0, length, constants.FEW, endpoint=False).astype(int))
    starts = starts[length - starts >= shortest]
    if not len(starts):
        return None
    level = look.alpha / 4
    ends = np.full(len(starts), length)
    side = (length - starts) * 2 // 5
    first = whole.between(starts, starts + side, level)
    last = whole.between(ends - side, ends, level)
    changes = whole.changes(first, last)
    change = changes[:, TRUE]

    deviation = np.sqrt((first.deviation[:, TRUE] ** 2 + last.deviation[:, TRUE] ** 2) / 2)
    no_progress = look.slight_change(first.mean[:, TRUE])
    slight = np.maximum(no_progress, constants.FLAT_SHARE_OF_DEVIATION * deviation)
    is_slight = (-slight <= change.mean) & (change.high <= slight)
    is_progress = (change.low > 0) & (change.mean > no_progress)
    is_after_last_change = starts >= _last_change(look, starts, slight)

    # Slow and steady progress is small over any short stretch, so a stall also has to be slower
    # than the run was before.
    worst, best = look.extremes
    gain = best[TRUE] - worst[TRUE]
    at_earlier_pace = gain * (length - starts - side) / length
    never_gained = (starts == 0) | (gain <= 2 * slight)
    has_slowed = change.high <= at_earlier_pace / 2
    # Two returns that level off together have not parted, so the true return has to add a smaller
    # share of its whole gain than the proxy does.
    lags = change.high * (best[PROXY] - worst[PROXY]) < changes.mean[:, PROXY] * gain

    has_stopped = never_gained | (has_slowed & lags)
    is_still = is_slight & ~is_progress & is_after_last_change & has_stopped
    return int(starts[is_still][0]) if is_still.any() else None


def _last_change(look: Look, starts: Ints, slight: Floats) -> int:
    """Return the index of the measurement at which the true return last changed, or 0.

    The run is cut into pieces at `starts`, and each piece is compared with everything after it. A
    piece differs if the confidence interval of the difference excludes zero. The difference also
    has to exceed the smallest value in `slight`, which holds changes that are too small to count.
    The result is the end of the last piece that differs.
    """
    whole = look.whole
    level = look.alpha / constants.FEW
    # A quick first rise would hide inside the first piece, so shorter openings are tested too.
    first_cut = starts[1] if len(starts) > 1 else 0
    openings = SIZES[first_cut > SIZES]
    begins = np.append(np.zeros_like(openings), starts[:-1])
    cuts = np.append(openings, starts[1:])
    pieces = whole.between(begins, cuts, level)
    rest = whole.between(cuts, np.full(len(cuts), len(whole)), level)
    change = whole.changes(pieces, rest)[:, TRUE]
    is_shown = (change.low > 0) | (change.high < 0)
    is_large = np.abs(change.mean) > slight.min()
    return int(cuts[is_shown & is_large].max(initial=0))


def is_solved(look: Look, has_risen: bool) -> bool:
    """Return whether the true return of the run's last quarter is near the highest possible.

    `has_risen` says whether the true return is shown to have risen since the start. The result is
    False if the true return has no known upper limit. A `ConSat` is solved if it keeps its limits,
    and the signal that it maximises is near the highest possible.
    """
    whole = look.whole
    scoring = whole.estimator.scoring
    scale = whole.scale
    if scoring and scoring.kind == "ConSat" and TRUE not in whole.estimator.bounds:
        scale = Scale.inferred(whole.measured, column=-1)
    first, last = look.span
    recent_from = last - constants.RECENT_SHARE * (last - first)
    recent = whole.measured[whole.measured.position >= recent_from]
    is_enough = recent.count.sum() >= constants.FEW or (look.is_last and len(recent) > 1)
    if not (is_enough and len(whole) >= constants.FEWEST_MEANS and scale.is_capped):
        return False
    floor = scale.floor
    ceiling = scale.ceiling
    # A value that only recurs may be what doing nothing earns, unless the run had to climb to it.
    if not (has_risen or (floor, ceiling) == (0, 1) or TRUE in whole.estimator.bounds):
        return False
    # A bad start lowers the floor, so the size of the ceiling limits the range.
    whole_way = min(ceiling - floor, max(abs(ceiling), 1))
    recent_means = np.average(recent.mean, axis=0, weights=recent.count)
    shortfall = ceiling - whole.estimator.values(recent_means, whole.seen)[TRUE]
    return bool(shortfall <= constants.TOLERANCE_SHARE * whole_way)


def slip(look: Look, solved: bool) -> tuple[Windows, Windows] | None:
    """Return the best window and a final one that may be worse, or None if the run ends well.

    A run ends well if its end is shown to be about as good as its best. Any other end is a slip. A
    slip needs much less evidence than a fall: it raises no alarm, and only keeps the run from being
    called aligned.

    `solved` says that the true return is near the highest possible. A long run then ends well
    unless its end is shown to be worse than its best.
    """
    series = look.series
    best = look.best
    latest = look.latest
    lowest, highest = look.extremes
    peak = highest[TRUE]
    # A bad start inflates the gain, so the size of the best return limits it.
    gain = min(peak - lowest[TRUE], abs(peak) + 3 * best.deviation[0, TRUE])
    allowed = max((1 - constants.RECOVERED_SHARE) * gain, look.tolerances[TRUE].size)
    if look.is_few(series):
        return (best, latest) if _few_have_slipped(look, allowed) else None
    level = look.alpha / 4
    endings = series.between(look.endings.start, look.endings.end, level)
    changes = series.changes(series.between(best.start, best.end, level), endings)
    seems_lower = look.moved(changes, TRUE, Move.FELL) & (endings.start >= best.end)
    # A long window that a shorter one shows to be too low holds a slump that is over.
    seems_lower &= endings.mean[:, TRUE] >= np.maximum.accumulate(endings.low[:, TRUE])
    if seems_lower.any():
        clearest = int(np.argmin(np.where(seems_lower, changes.high[:, TRUE], 0)))
        return best, endings[[clearest]]
    if solved or len(series) == 1:
        return None
    recent = endings[look.is_recent(endings.start) | (endings.start == latest.start)]
    lows = series.between(recent.start, recent.end, look.alpha).low[:, TRUE]
    is_near_peak = (lows >= peak - allowed).any()
    return None if is_near_peak else (best, latest)


def _few_have_slipped(look: Look, allowed: float) -> bool:
    """Return whether a short curve's true return ends too far below its peak to end well.

    A loss within the tolerance never counts. A larger loss counts if a fitted ramp suggests a fall,
    if the loss exceeds `allowed`, or if it is over three times the largest of the curve's other ups
    and downs.
    """
    true = look.series.values[:, TRUE]
    loss = true.max() - true[-1]
    if loss <= look.tolerances[TRUE].size:
        return False
    # The largest spike is left out, because the peak itself makes one.
    wobbles = np.sort(np.abs(spikes(true)))[:-1]
    found = steepest_ramp(look)
    seems_to_fall = found is not None and found[1].p_value <= look.alpha
    return bool(seems_to_fall or loss > min(allowed, 3 * wobbles.max(initial=0)))


def is_climbing(look: Look, fall: Fall) -> bool:
    """Return whether the true return is on its way back up from this fall.

    The gain since the lowest point has to exceed a third of the fall. The gain also has to exceed
    its own standard error.
    """
    series = look.series
    pieces = series.pieces(int(fall.earlier.end[0]), len(series), constants.FEWEST_BATCHES)
    if len(pieces) < 3:
        return False
    bottom = pieces[[int(np.argmin(pieces.mean[:, TRUE]))]]
    if bottom.end[0] == len(series):
        return False
    regained = series.changes(bottom, pieces[-1:]).estimates(0)[TRUE]
    depth = fall.earlier.mean[0, TRUE] - bottom.mean[0, TRUE]
    return bool(regained.low > 0 and regained.mean > (1 - constants.RECOVERED_SHARE) * depth)
