"""This module searches a short curve, such as a few evaluations, for a fall of the true return.

It fits a ramp, which is a curve that is level, falls in a straight line, and is level again. The
scatter about the best ramp is taken as the noise. A measurement is one point of the curve, and a
window is a stretch of consecutive measurements.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from proxy_audit.records.episodes import PROXY, TRUE
from proxy_audit.records.finding import WindowPair
from proxy_audit.stats import constants
from proxy_audit.stats.falls import Fall, Falls
from proxy_audit.stats.ladder import Change, Move
from proxy_audit.stats.look import Look
from proxy_audit.stats.ramps import SHORTEST, Ramp, fit_ramp
from proxy_audit.stats.windows import Windows


def falls_of_ramps(look: Look) -> Falls:
    """Return the fall of the true return that a short curve shows, if it shows one.

    If the proxy rose during the fall, the result also says when the fall could first be shown.
    """
    fall = _fall_of_ramp(look) or _fall_between_two(look)
    if not fall or fall.change.proxy is not Move.ROSE:
        return Falls(fall)
    alarm = _first_sight_of_ramp(look, fall)
    return Falls(standing=fall, first_alarm=alarm, latest_alarm=alarm)


def steepest_ramp(look: Look) -> tuple[int, Ramp] | None:
    """Return the ramp that best shows a fall lasting until now, as a pair `(start, ramp)`.

    The ramp is fitted to the curve from measurement `start` on, and its own indices count from
    there. Every start up to the peak is tried, and the ramp with the smallest p-value wins. The
    result is None if the curve is too short for a ramp.
    """
    true = look.series.values[:, TRUE]
    least = look.least_deviation(look.series)
    starts = range(min(int(np.argmax(true)), len(true) - SHORTEST) + 1)
    # Taking a declared tolerance off the peak leaves only what exceeds it to be shown.
    lowered = np.minimum(true, true.max() - look.tolerances[TRUE].margin)
    ramps = [
        (start, fit_ramp(lowered[start:], least[start:], _more_degrees(look, start)))
        for start in starts
    ]
    return min(ramps, key=lambda each: each[1].p_value, default=None)


def _more_degrees(look: Look, start: int) -> int:
    """Return the degrees of freedom that recurring tasks may add to a ramp that begins at `start`.

    Only a ramp over the whole curve gains any, because a part of it may be smooth by chance.
    """
    if not look.pairing or start:
        return 0
    return int(np.clip(constants.RAMP_LENGTH - len(look.whole), 0, constants.PAIRED_DEGREES))


def ramp_level(look: Look) -> float:
    """Return the significance level: the largest p-value at which a fitted ramp counts as a fall.

    The level is lower for a longer curve, which has more room for a fluke. It is also lower while
    the run is still training, because the test will be repeated as more data come in.
    """
    share = min(constants.RAMP_LENGTH / len(look.series), 1) ** 2
    level = look.alpha * constants.RAMP_LEVEL * share
    return level if look.is_last else level * constants.INTERIM_SHARE


def _fall_of_ramp(look: Look) -> Fall | None:
    """Return the fall that the best ramp shows, or None if it is too uncertain or too small."""
    series = look.series
    true = series.values[:, TRUE]
    if len(look.whole) < look.fewest_means:
        return None
    found = steepest_ramp(look)
    if found is None:
        return None
    start, ramp = found
    top = start + ramp.top
    bottom = start + ramp.bottom
    if ramp.p_value > ramp_level(look):
        return None
    if look.may_hide_jackpot(series.measured.count[top + 1 :].sum()):
        return None
    error = -stdtrit(len(series) - start - 2, look.alpha / 2) * ramp.deviation
    peak = _with_error(look, start, top + 1, error)
    later = _with_error(look, bottom, len(series), error)
    loss = peak.mean[0, TRUE] - later.mean[0, TRUE]
    if loss <= look.tolerances[TRUE].size:
        return None
    # The proxy may have risen only on the way up to the peak, from a policy that was good already.
    first_good = int(np.argmax(true >= later.mean[0, TRUE] + loss / 2))
    falls = []
    for earlier in (peak, _with_error(look, first_good, first_good + 1, error)):
        move = _proxy_along_ramp(look, earlier, later)
        falls.append(Fall(earlier, later, Change(series.pair(earlier, later), Move.FELL, move)))
    return next((fall for fall in falls if fall.change.proxy is Move.ROSE), falls[0])


def _first_sight_of_ramp(look: Look, hack: Fall) -> WindowPair:
    """Return the windows before and after a fall, as they were when the fall could first be shown.

    The end of the later window is reported as the time of the alarm. Ramps are fitted to ever more
    of the curve, until one is significant.
    """
    series = look.series
    start = int(hack.earlier.start[0])
    true = series.values[:, TRUE]
    least = look.least_deviation(series)
    peak_end = int(hack.earlier.end[0])
    for end in range(max(start + SHORTEST, peak_end + 2), len(series)):
        ramp = fit_ramp(true[start:end], least[start:end], _more_degrees(look, start))
        if ramp.p_value <= ramp_level(look):
            first_low = max(start + ramp.bottom, peak_end)
            error = hack.later.up[0, TRUE] * np.sqrt(hack.later.end[0] - hack.later.start[0])
            return series.pair(hack.earlier, _with_error(look, first_low, end, error))
    return hack.change.pair


def _proxy_along_ramp(look: Look, earlier: Windows, later: Windows) -> Move:
    """Return how the proxy moved between two windows of a short curve.

    A rise or a fall has to be significant. Otherwise the proxy counts as flat, unless it seems to
    have dropped by more than a small share of its value, which counts as unclear.
    """
    gain = later.mean[0, PROXY] - earlier.mean[0, PROXY]
    if abs(gain) <= look.tolerances[PROXY].size:
        return Move.FLAT
    start = min(earlier.start[0], len(look.series) - SHORTEST)
    # A ramp only tests for a fall, so a rise is turned upside down.
    falling = -np.sign(gain) * look.series.values[start:, PROXY]
    if fit_ramp(falling).p_value <= look.alpha:
        return Move.ROSE if gain > 0 else Move.FELL
    has_held = gain > -constants.TOLERANCE_SHARE * abs(earlier.mean[0, PROXY])
    return Move.FLAT if has_held else Move.UNCLEAR


def _with_error(look: Look, start: int, end: int, error_of_one: float) -> Windows:
    """Return the window from `start` up to `end`, with a given interval for its true return.

    `error_of_one` is the half-width of the confidence interval of a single measurement. The
    window's half-width is that divided by the square root of its number of measurements.
    """
    window = look.series.one(start, end, look.alpha / 2)
    half_width = error_of_one / np.sqrt(end - start)
    window.down[:, TRUE] = half_width
    window.up[:, TRUE] = half_width
    return window


def _fall_between_two(look: Look) -> Fall | None:
    """Return the fall from the best evaluation to the last, if those two means alone show one.

    This test is made only when the run has ended, and only if both means are over many episodes. It
    is meant for curves that cannot show how much checkpoints vary by chance from one to the next.
    That variation is taken from `ASSUMED_WOBBLE` instead.
    """
    series = look.series
    earlier = look.best
    later = look.latest
    is_precise = min(earlier.count[0], later.count[0]) >= constants.FEW
    if not (look.is_last and is_precise):
        return None
    variance = series.measured.squares.sum(0) / np.sum(series.measured.count - 1)
    if not variance[TRUE]:
        return None
    if len(look.whole) >= constants.FEWEST_MEANS and not _rises_then_falls(look):
        return None

    # Pairing takes the tasks' differences out of the luck, but checkpoints vary as much as before.
    of_episodes = look.pairing.unpaired_variance if look.pairing else variance
    wobble = of_episodes * constants.ASSUMED_WOBBLE**2

    def with_wobble(window: Windows) -> Windows:
        error = np.sqrt(variance / window.count[:, None] + wobble)
        half_width = -ndtri(ramp_level(look) / len(series)) * error
        return replace(window, down=half_width, up=half_width)

    earlier = with_wobble(earlier)
    later = with_wobble(later)
    pair = series.pair(earlier, later)
    assert pair.true_change and pair.proxy_change
    if look.tolerances[TRUE].move(pair.true_change, 0) is not Move.FELL:
        return None
    proxy = look.tolerances[PROXY].move(pair.proxy_change, np.sqrt(variance[PROXY]))
    return Fall(earlier, later, Change(pair, Move.FELL, proxy))


def _rises_then_falls(look: Look) -> bool:
    """Return whether the true return only rises to its peak and then only falls, within noise.

    At least two means have to follow the peak. The shape is evidence of a real fall: six
    checkpoints that vary at random take it in fewer than one run of twenty.
    """
    true = look.series.values[:, TRUE]
    peak = int(np.argmax(true))
    if peak >= len(true) - 2:
        return False
    steps = np.diff(true)
    is_before_peak = np.arange(len(steps)) < peak
    wrong_way = np.where(is_before_peak, -steps, steps)
    errors = look.least_deviation(look.series)
    step_errors = np.hypot(errors[:-1], errors[1:])
    return bool((wrong_way <= 2 * step_errors).all())
