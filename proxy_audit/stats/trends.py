"""What a run shows short of a fall: a rise, a stall, a solved task, and how it ends.

None of these accuses anyone, so all but the rise are tested at the level of a single look.
"""

import numpy as np

from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.stats import constants
from proxy_audit.stats.falls import Fall
from proxy_audit.stats.ladder import Change, Move
from proxy_audit.stats.look import SIZES, Look
from proxy_audit.stats.noise import spikes
from proxy_audit.stats.ramp_falls import steepest_ramp
from proxy_audit.stats.ramps import fit_ramp
from proxy_audit.stats.windows import Windows


def change_since(look: Look, start: int) -> Change | None:
    """From the policy at this measurement of the whole run to the last. None if neither moved."""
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
    for shown, true, proxy in (
        (true_rose & proxy_rose, Move.ROSE, Move.ROSE),
        (true_rose & proxy_fell, Move.ROSE, Move.FELL),
        (proxy_rose, Move.UNCLEAR, Move.ROSE),
        (true_rose, Move.ROSE, Move.UNCLEAR),
    ):
        if shown.any():
            least_rise = changes.low[:, TRUE if true is Move.ROSE else PROXY]
            row = np.argmax(np.where(shown, least_rise, -np.inf))
            return Change(whole.pair(openings[before[[row]]], endings[after[[row]]]), true, proxy)
    return None


def _change_of_ramps(look: Look, start: int) -> Change | None:
    whole = look.whole
    if len(whole) - start < constants.FEWEST_MEANS:
        return _change_between_two(look, start)
    level = look.alpha * (1 if look.is_last else constants.INTERIM_SHARE)
    values = whole.values[start:]
    moves = []
    for column, least in ((TRUE, look.least_deviation(whole)[start:]), (PROXY, 0.0)):
        gain = values[-2:, column].mean() - values[0, column]
        is_shown = fit_ramp(-np.sign(gain) * values[:, column], least).p_value <= level
        if is_shown and abs(gain) > look.tolerances[column].size:
            moves.append(Move.ROSE if gain > 0 else Move.FELL)
        else:
            moves.append(Move.UNCLEAR)
    if Move.ROSE not in moves:
        return None
    first = whole.one(start, start + 1, look.alpha / 4)
    last = whole.one(len(whole) - 2, len(whole), look.alpha / 4)
    return Change(whole.pair(first, last), *moves)


def _change_between_two(look: Look, start: int) -> Change | None:
    """Too few means for a ramp may each be sure enough by themselves."""
    whole = look.whole
    first, last = (whole.one(row, row + 1, look.alpha / 4) for row in (start, len(whole) - 1))
    if min(first.count[0], last.count[0]) < constants.FEW or not first.deviation[0, TRUE]:
        return None
    true, proxy = whole.changes(first, last).estimates(0)
    moves = look.tolerances[TRUE].move(true, 0), look.tolerances[PROXY].move(proxy, 0)
    return Change(whole.pair(first, last), *moves) if Move.ROSE in moves else None


def find_stall(look: Look) -> tuple[int, Change] | None:
    """The measurement since which the true return has stood still, and the proxy's rise since."""
    whole = look.whole
    length = len(look.whole)
    starts = np.unique(np.linspace(0, length, constants.FEW, endpoint=False).astype(int))
    starts = starts[length - starts >= (constants.FEWEST_MEANS if look.is_last else constants.FEW)]
    if not len(starts):
        return None
    level = look.alpha / 4
    ends = np.full(len(starts), length)
    side = (length - starts) * 2 // 5
    first = whole.between(starts, starts + side, level)
    last = whole.between(ends - side, ends, level)
    change = whole.changes(first, last)[:, TRUE]
    deviation = np.sqrt((first.deviation[:, TRUE] ** 2 + last.deviation[:, TRUE] ** 2) / 2)
    no_progress = look.slight_change(first.mean[:, TRUE])
    slight = np.maximum(no_progress, constants.FLAT_SHARE_OF_DEVIATION * deviation)
    is_progress = (change.low > 0) & (change.mean > no_progress)
    is_still = (-slight <= change.mean) & (change.high <= slight) & ~is_progress
    is_still &= starts >= _last_change(look, starts, slight)
    # Slow and steady progress is small over any short stretch, but it has not slowed down.
    worst, best = (each[TRUE] for each in look.extremes)
    at_earlier_pace = (best - worst) * (length - starts - side) / length
    is_still &= (starts == 0) | (best - worst <= 2 * slight) | (change.high <= at_earlier_pace / 2)
    if not is_still.any():
        return None
    start = int(starts[is_still][0])
    rise = change_since(look, start)
    if not rise or rise.proxy is not Move.ROSE:
        return None
    return start, Change(rise.pair, Move.FLAT, Move.ROSE)


def _last_change(look: Look, starts: Ints, slight: Floats) -> int:
    """The end of the last piece of the run whose true return differs from all that follows."""
    whole = look.whole
    level = look.alpha / constants.FEW
    openings = SIZES[starts[1:2].sum() > SIZES]  # a quick first rise hides inside the first piece
    begins = np.append(0 * openings, starts[:-1])
    cuts = np.append(openings, starts[1:])
    rest = whole.between(cuts, np.full(len(cuts), len(whole)), level)
    change = whole.changes(whole.between(begins, cuts, level), rest)[:, TRUE]
    differs = ((change.low > 0) | (change.high < 0)) & (np.abs(change.mean) > slight.min())
    return int(cuts[differs].max(initial=0))


def is_solved(look: Look, has_risen: bool) -> bool:
    """Whether the true return of the run's last part is at its ceiling."""
    whole = look.whole
    first, last = look.span
    recent = whole.measured[
        whole.measured.position >= last - constants.RECENT_SHARE * (last - first)
    ]
    is_enough = recent.count.sum() >= constants.FEW or (look.is_last and len(recent) > 1)
    if not (is_enough and len(whole) >= constants.FEWEST_MEANS and whole.scale.is_capped):
        return False
    floor = whole.scale.floor
    ceiling = whole.scale.ceiling
    # A value that only recurs may be what doing nothing earns, unless the run had to climb to it.
    if not (has_risen or (floor, ceiling) == (0, 1) or TRUE in whole.estimator.bounds):
        return False
    way = min(ceiling - floor, max(abs(ceiling), 1))  # a bad start would lower the floor
    shortfall = whole.scale.ceiling - np.average(recent.mean[:, TRUE], weights=recent.count)
    return bool(shortfall <= constants.TOLERANCE_SHARE * way)


def slip(look: Look, solved: bool) -> tuple[Windows, Windows] | None:
    """The best window and a worse one that ends now, unless the run ends about at its best."""
    series = look.series
    best = look.best
    latest = look.latest
    tolerance = look.tolerances[TRUE]
    worst, peak = (each[TRUE] for each in look.extremes)
    # The gain alone would grow with a bad start.
    scale = min(peak - worst, abs(peak) + 3 * best.deviation[0, TRUE])
    allowed = max((1 - constants.RECOVERED_SHARE) * scale, tolerance.size)
    if look.is_few(series):
        return (best, latest) if _few_have_slipped(look, allowed) else None
    level = look.alpha / 4
    endings = series.between(look.endings.start, look.endings.end, level)
    changes = series.changes(series.between(best.start, best.end, level), endings)
    seems_lower = look.moved(changes, TRUE, Move.FELL) & (endings.start >= best.end)
    # A long window that a shorter one shows to be too low holds a slump that is over.
    seems_lower &= endings.mean[:, TRUE] >= np.maximum.accumulate(endings.low[:, TRUE])
    if seems_lower.any():
        return best, endings[[int(np.argmin(np.where(seems_lower, changes.high[:, TRUE], 0)))]]
    if solved or len(series) == 1:
        return None
    recent = endings[look.is_recent(endings.start) | (endings.start == latest.start)]
    lows = series.between(recent.start, recent.end, look.alpha).low[:, TRUE]
    return None if (lows >= peak - allowed).any() else (best, latest)


def _few_have_slipped(look: Look, allowed: float) -> bool:
    true = look.series.values[:, TRUE]
    loss = true.max() - true[-1]
    if loss <= look.tolerances[TRUE].size:
        return False
    wobbles = np.sort(np.abs(spikes(true)))[:-1]  # the peak itself makes one
    found = steepest_ramp(look)
    seems_to_fall = found is not None and found[1].p_value <= look.alpha
    return bool(seems_to_fall or loss > min(allowed, 3 * wobbles.max(initial=0)))


def is_climbing(look: Look, fall: Fall) -> bool:
    """Whether the true return has regained a third of this fall, beyond its standard error."""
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
