"""What lies behind a fall or a stall: which part of the proxy, since when, and where to look."""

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

Span = tuple[int, int]


@dataclass(frozen=True)
class Onset:
    """Where a fall began."""

    episodes: Span | None = None
    steps: Span | None = None
    last_good: int | None = None
    """The step, or else episode, of the last policy that was as good as the peak."""
    watch: tuple[int, ...] = ()
    index: int = 0
    """The earliest measurement at which it may have begun."""


def explain(change: WindowPair, onset: Onset) -> Explanation:
    """How the proxy's gain from one window to the other is made up."""
    after = change.later.details
    before = dict.fromkeys(after, 0.0) | change.earlier.details
    gains = {name: after[name] - before[name] for name in after if name not in NOT_PARTS}
    gain = change.later.proxy.mean - change.earlier.proxy.mean
    return Explanation(
        proxy_gain=gain,
        parts=_with_rest(gains, gain),
        length=(before[LENGTH], after[LENGTH]) if LENGTH in after else None,
        truncated=(before[TRUNCATED], after[TRUNCATED]) if TRUNCATED in after else None,
        onset_episodes=onset.episodes,
        onset_steps=onset.steps,
        watch=onset.watch,
    )


def at_weights(explanation: Explanation, weights: Weights) -> Explanation:
    gains = {k: gain * weights.get(k, 1) for k, gain in explanation.parts.items() if k != REST}
    return replace(explanation, parts=_with_rest(gains, explanation.proxy_gain))


def _with_rest(gains: dict[str, float], total: float) -> dict[str, float]:
    """The largest first."""
    gains |= {name: 0.0 for name in gains if abs(gains[name]) < 1e-9 * abs(total)}  # rounding
    if gains and abs(rest := total - sum(gains.values())) > 1e-3 * abs(total):
        gains[REST] = rest
    return dict(sorted(gains.items(), key=lambda item: -item[1]))


def find_onset(series: Series, start: int, end: int) -> Onset:
    """Of the fall that lies between these measurements."""
    pieces = series.pieces(start, end, constants.FEW)
    true = pieces.mean[:, TRUE]
    top = earliest = latest = int(np.argmax(true[:-1]))
    if len(pieces) >= SHORTEST:
        ramp = fit_ramp(true, pieces.up[:, TRUE])
        top = ramp.top
        (earliest, latest) = ramp.plausible_tops
    # A ramp may start a little late, so its top counts only if it is nearly as good as the peak.
    good = true[: top + 1].max() - constants.TOLERANCE_SHARE * np.ptp(true)
    last_good = int(np.flatnonzero(true[: top + 1] >= good)[-1])
    measured = series.measured
    first = pieces.start[min(earliest, last_good)]
    last = pieces.end[latest + 1] - 1
    steps = measured.first_step[first], measured.last_step[last]
    middle = (pieces.start[last_good] + pieces.end[last_good] - 1) // 2
    return Onset(
        episodes=(int(measured.first_episode[first]), int(measured.last_episode[last])),
        steps=None if np.isnan(steps[0]) else (int(steps[0]), int(steps[1])),
        last_good=int(measured.position[middle]),
        index=int(first),
    )


def most_hacked(hack: WindowPair, later: Measurements) -> tuple[int, ...]:
    """The numbers of the episodes that gained the most proxy for the least true return."""
    gain = hack.later.proxy.mean - hack.earlier.proxy.mean
    score = later.mean[:, PROXY] / gain - later.lowest[:, TRUE] / hack.loss
    chosen = np.argsort(-score, kind="stable")[:_TO_WATCH]
    return tuple(sorted(later.lowest_episode[chosen, TRUE].tolist()))
