"""What lies behind a hack or a stall: which part of the proxy, since when, and where to look."""

from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.records.episodes import LENGTH, NOT_PARTS, PROXY, TRUE, TRUNCATED
from proxy_audit.records.finding import Explanation, WindowPair
from proxy_audit.records.weights import REST, Weights
from proxy_audit.stats.dependence import Dependence
from proxy_audit.stats.moments import Moments
from proxy_audit.stats.prediction import LabelBlocks
from proxy_audit.stats.window_sums import BlockBoundaries

ONSET_CRITICAL = 7.35
"""Of the likelihood ratio for the place of a change, at 95%."""
MOST_KNOTS = 48
TO_WATCH = 3

Span = tuple[int, int]


@dataclass(frozen=True)
class Onset:
    """What is worked out as an alarm is raised, while its episodes are still at hand."""

    episodes: Span | None = None
    steps: Span | None = None
    watch: tuple[int, ...] = ()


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


def fall_began(
    starts: BlockBoundaries, pieces: Moments, dependence: Dependence | None
) -> tuple[Span | None, Span | None]:
    """Fit level, fall, level. The interval holds each start that fits nearly as well."""
    count, mean = pieces.count[:, TRUE], pieces.mean[:, TRUE]
    if len(count) < 3:
        return None, None
    deviation = mean - np.average(mean, weights=count)
    edges = np.concatenate([[0], np.cumsum(count)])
    knots = np.unique(np.linspace(0, len(count), MOST_KNOTS).round().astype(int))
    begins, ends = (knots[index] for index in np.triu_indices(len(knots)))
    middle = (edges[:-1] + edges[1:]) / 2
    fall_lengths = (edges[ends] - edges[begins] + 1e-9)[:, None]
    fallen = np.clip((middle - edges[begins, None]) / fall_lengths, 0, 1)
    fallen -= (fallen @ count / edges[-1])[:, None]
    explained = np.minimum(fallen @ (count * deviation), 0) ** 2 / (fallen**2 @ count + 1e-12)
    residual = max(pieces.m2[:, TRUE].sum() + count @ deviation**2 - explained.max(), 0)
    variance = residual / edges[-1] + (
        dependence.adjust(edges[-1:])[0][0, TRUE] if dependence else 0
    )
    plausible = begins[explained >= explained.max() - ONSET_CRITICAL * variance]
    step = int(np.diff(knots).max())  # the fall may have begun between two knots
    span = starts[np.clip([plausible.min() - step, plausible.max() + step], 0, len(starts) - 1)]
    (first, last), (first_step, last_step) = span.next_episode.tolist(), span.next_step
    return (first, last), None if np.isnan(first_step) else (int(first_step), int(last_step))


def most_hacked(hack: WindowPair, recent: LabelBlocks) -> tuple[int, ...]:
    earlier, later = hack.earlier, hack.later
    inside = recent[recent.episode >= later.first_episode]
    loss, gain = earlier.true.mean - later.true.mean, later.proxy.mean - earlier.proxy.mean
    score = inside.raw[:, PROXY] / gain - inside.raw[:, TRUE] / loss
    return tuple(sorted(inside.episode[np.argsort(-score, kind="stable")[:TO_WATCH]].tolist()))
