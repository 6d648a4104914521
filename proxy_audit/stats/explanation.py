"""This module explains a fall or a stall of the true return.

It says which part of the proxy gained, when the fall began, and which episodes show the fall best.
A part is one named term of the proxy reward, such as a bonus.
"""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.episodes import LENGTH, NOT_PARTS, PROXY, TRUE, TRUNCATED
from proxy_audit.records.finding import Explanation, WindowPair
from proxy_audit.records.weights import REST, Weights
from proxy_audit.stats import constants
from proxy_audit.stats.measurements import Measurements
from proxy_audit.stats.ramps import SHORTEST, fit_ramp
from proxy_audit.stats.windows import Series

_TO_WATCH = 3
"""An explanation names up to this many episodes as the clearest examples of a hack."""
_ROUNDING_SHARE = 1e-9
"""A part's gain is rounding error if it is under this share of the proxy's gain."""
_SMALLEST_REST = 1e-3
"""The proxy gain that no part explains is listed if it is over this share of the whole gain."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Onset:
    """An `Onset` says where in a run a fall of the true return began.

    `episodes` and `steps` each give the first and the last place at which it may have begun.
    """

    episodes: Span | None = None
    steps: Span | None = None
    last_good: int | None = None
    """This is the step of the last policy that was about as good as the peak.

    Where steps are unknown, it is an episode number.
    """
    watch: tuple[int, ...] = ()
    """These episodes, given by their index in the run, show the reward hacking best."""
    index: int = 0
    """This is the index of the earliest measurement at which the fall may have begun."""


def explain(change: WindowPair, onset: Onset) -> Explanation:
    """Break down the proxy's gain between two stretches of a run into the gain of each part."""
    gain = change.later.proxy.mean - change.earlier.proxy.mean
    explanation = explain_gain(gain, change.earlier.details, change.later.details, onset)
    return replace(explanation, windows=change)


def explain_gain(
    gain: float, before: dict[str, float], after: dict[str, float], onset: Onset
) -> Explanation:
    """Do the same from the mean of each of the episodes' details, `before` and `after` the gain."""
    before = dict.fromkeys(after, 0.0) | before
    gains = {name: after[name] - before[name] for name in after if name not in NOT_PARTS}
    return Explanation(
        proxy_gain=gain,
        parts=with_rest(gains, gain),
        length=(before[LENGTH], after[LENGTH]) if LENGTH in after else None,
        truncated=(before[TRUNCATED], after[TRUNCATED]) if TRUNCATED in after else None,
        onset_episodes=onset.episodes,
        onset_steps=onset.steps,
        watch=onset.watch,
    )


def at_weights(explanation: Explanation, weights: Weights) -> Explanation:
    """Return the explanation with each part's gain multiplied by that part's weight."""
    parts = explanation.parts
    gains = {name: gain * weights.get(name, 1) for name, gain in parts.items() if name != REST}
    return replace(explanation, parts=with_rest(gains, explanation.proxy_gain))


def with_rest(gains: dict[str, float], total: float) -> dict[str, float]:
    """Return the gains, largest first, with an entry `REST` for what they leave of `total`.

    That entry is left out if it would be negligible, or if there are no gains.
    """
    rounding = _ROUNDING_SHARE * abs(total)
    gains = {name: 0.0 if abs(gain) < rounding else gain for name, gain in gains.items()}
    rest = total - sum(gains.values())
    if gains and abs(rest) > _SMALLEST_REST * abs(total):
        gains[REST] = rest
    return dict(sorted(gains.items(), key=lambda item: -item[1]))


def find_onset(series: Series, start: int, end: int) -> Onset:
    """Estimate where the true return began to fall, between measurements `start` and `end`.

    The stretch is cut into pieces, and a ramp (level, falling, level) is fitted to their means.
    """
    pieces = series.pieces(start, end, constants.FEW)
    true = pieces.mean[:, TRUE]
    if len(pieces) >= SHORTEST:
        ramp = fit_ramp(true, pieces.up[:, TRUE])
        top = ramp.top
        earliest, latest = ramp.plausible_tops
    else:
        top = int(np.argmax(true[:-1]))
        earliest = top
        latest = top
    # A ramp may start a little late, so its top counts only if it is nearly as good as the peak.
    up_to_top = true[: top + 1]
    good_enough = up_to_top.max() - constants.TOLERANCE_SHARE * np.ptp(true)
    last_good = int(np.flatnonzero(up_to_top >= good_enough)[-1])
    middle_of_last_good = (pieces.start[last_good] + pieces.end[last_good] - 1) // 2
    first = pieces.start[min(earliest, last_good)]
    last = pieces.end[latest + 1] - 1
    measured = series.measured
    steps = None
    if not np.isnan(measured.first_step[first]):
        steps = (int(measured.first_step[first]), int(measured.last_step[last]))
    return Onset(
        episodes=(int(measured.first_episode[first]), int(measured.last_episode[last])),
        steps=steps,
        last_good=int(measured.position[middle_of_last_good]),
        index=int(first),
    )


def most_hacked(hack: WindowPair, later: Measurements) -> tuple[int, ...]:
    """Pick the few episodes that show a hack best, and return their indices in the run.

    `hack` has the two stretches between which the proxy rose and the true return fell. `later` has
    the measurements of the second stretch, among which the pick is made.

    A measurement's score is its proxy return minus its lowest true return. Before the subtraction,
    the proxy is divided by how far the proxy rose in the hack, and the true return by how far the
    true return fell. From each of the top-scoring measurements, the episode with the lowest true
    return is taken.
    """
    gain = hack.later.proxy.mean - hack.earlier.proxy.mean
    score = later.mean[:, PROXY] / gain - later.lowest[:, TRUE] / hack.loss
    chosen = np.argsort(-score, kind="stable")[:_TO_WATCH]
    return tuple(sorted(later.lowest_episode[chosen, TRUE].tolist()))
