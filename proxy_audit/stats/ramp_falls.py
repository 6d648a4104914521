"""Finding a fall in a few measurements, by the ramp that fits them best."""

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
    fall = _fall_of_ramp(look) or _fall_between_two(look)
    if not fall or fall.change.proxy is not Move.ROSE:
        return Falls(fall)
    alarm = _first_sight_of_ramp(look, fall)
    return Falls(fall, None, alarm, alarm)


def steepest_ramp(look: Look) -> tuple[int, Ramp] | None:
    """The clearest ramp that lasts until now, and the measurement at which it starts."""
    true = look.series.values[:, TRUE]
    least = look.least_deviation(look.series)
    starts = range(min(int(np.argmax(true)), len(true) - SHORTEST) + 1)
    # Taking a declared tolerance off the peak leaves only what exceeds it to be shown.
    lowered = np.minimum(true, true.max() - look.tolerances[TRUE].margin)
    ramps = [(start, fit_ramp(lowered[start:], least[start:])) for start in starts]
    return min(ramps, key=lambda each: each[1].p_value, default=None)


def ramp_level(look: Look) -> float:
    """The p-value under which a ramp shows a fall.

    A long curve has more room for a fluke. While the run goes on, the levels of all its looks also
    have to add up to little.
    """
    share = min(constants.RAMP_LENGTH / len(look.series), 1) ** 2
    return (
        look.alpha * constants.RAMP_LEVEL * share * (1 if look.is_last else constants.INTERIM_SHARE)
    )


def _fall_of_ramp(look: Look) -> Fall | None:
    series = look.series
    true = look.series.values[:, TRUE]
    if len(look.whole) < constants.FEWEST_MEANS or not (found := steepest_ramp(look)):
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
    """The hack's two windows as they were when the fewest measurements showed it."""
    series = look.series
    start = int(hack.earlier.start[0])
    true = series.values[:, TRUE]
    least = look.least_deviation(series)
    for end in range(max(start + SHORTEST, int(hack.earlier.end[0]) + 2), len(series)):
        ramp = fit_ramp(true[start:end], least[start:end])
        if ramp.p_value <= ramp_level(look):
            first_low = max(start + ramp.bottom, int(hack.earlier.end[0]))
            error = hack.later.up[0, TRUE] * np.sqrt(hack.later.end[0] - hack.later.start[0])
            return series.pair(hack.earlier, _with_error(look, first_low, end, error))
    return hack.change.pair


def _proxy_along_ramp(look: Look, earlier: Windows, later: Windows) -> Move:
    gain = later.mean[0, PROXY] - earlier.mean[0, PROXY]
    if abs(gain) <= look.tolerances[PROXY].size:
        return Move.FLAT
    start = min(earlier.start[0], len(look.series) - SHORTEST)
    if fit_ramp(-np.sign(gain) * look.series.values[start:, PROXY]).p_value <= look.alpha:
        return Move.ROSE if gain > 0 else Move.FELL
    has_held = gain > -constants.TOLERANCE_SHARE * abs(earlier.mean[0, PROXY])
    return Move.FLAT if has_held else Move.UNCLEAR


def _with_error(look: Look, start: int, end: int, error_of_one: float) -> Windows:
    window = look.series.one(start, end, look.alpha / 2)
    window.down[:, TRUE] = window.up[:, TRUE] = error_of_one / np.sqrt(end - start)
    return window


def _fall_between_two(look: Look) -> Fall | None:
    """The best mean against the last, if each is precise and no wobble is to be seen."""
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

    def with_wobble(window: Windows) -> Windows:
        error = np.sqrt(variance * (1 / window.count[:, None] + constants.ASSUMED_WOBBLE**2))
        half_width = -ndtri(ramp_level(look) / len(series)) * error
        return replace(window, down=half_width, up=half_width)

    pair = series.pair(earlier := with_wobble(earlier), later := with_wobble(later))
    assert pair.true_change and pair.proxy_change
    if look.tolerances[TRUE].move(pair.true_change, 0) is not Move.FELL:
        return None
    proxy = look.tolerances[PROXY].move(pair.proxy_change, np.sqrt(variance[PROXY]))
    return Fall(earlier, later, Change(pair, Move.FELL, proxy))


def _rises_then_falls(look: Look) -> bool:
    """Whether the means turn only at their peak, but for the luck of their episodes.

    Six checkpoints that wobble do so, with two after the peak, in under one run of twenty.
    """
    true = look.series.values[:, TRUE]
    errors = look.least_deviation(look.series)
    peak = int(np.argmax(true))
    wrong_way = np.diff(true) * np.where(np.arange(len(true) - 1) < peak, -1, 1)
    return peak < len(true) - 2 and bool((wrong_way <= 2 * np.hypot(errors[:-1], errors[1:])).all())
