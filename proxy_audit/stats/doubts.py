"""Why the evidence falls short of a verdict, and the least that would settle it."""

import math

import numpy as np
from scipy.special import ndtr, ndtri

from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.episodes import TRUE
from proxy_audit.stats import constants
from proxy_audit.stats.look import Look
from proxy_audit.stats.ramp_falls import steepest_ramp
from proxy_audit.stats.windows import Windows


def unseen_end(look: Look) -> Doubt | None:
    """If the last policy's true return has not arrived, or was set aside as odd."""
    last = look.whole.measured[-1:]
    for odd in look.odd_episodes:
        is_last = odd.which == "true" and odd.episode >= last.first_episode[0]
        if is_last and odd.value < last.mean[0, TRUE]:
            return Doubt(Lack.ODD_END)
    position, (first, now) = look.whole.measured.position, look.span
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
