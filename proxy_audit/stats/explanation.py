"""Why an alarm was raised: which part of the proxy, since when, and where to look."""

import numpy as np

from proxy_audit.records.episodes import LENGTH, NOT_PARTS, PROXY, TRUE, TRUNCATED
from proxy_audit.records.finding import Explanation, WindowPair
from proxy_audit.stats.moments import Moments
from proxy_audit.stats.prediction import LabelBlocks
from proxy_audit.stats.window_sums import BlockBoundaries

ONSET_CRITICAL = 7.35
"""Of the likelihood ratio for the place of a change, at 95%."""
MOST_KNOTS = 48
TO_WATCH = 3


def explain(
    hack: WindowPair, pieces: tuple[BlockBoundaries, Moments] | None, recent: LabelBlocks
) -> Explanation:
    """`pieces` cover the run from the earlier window to the alarm."""
    before, after = hack.earlier.details, hack.later.details
    gains = {name: after[name] - before[name] for name in after if name not in NOT_PARTS}
    gain = hack.later.proxy.mean - hack.earlier.proxy.mean
    if gains and abs(rest := gain - sum(gains.values())) > 0.05 * gain:
        gains["the rest of the proxy"] = rest
    episodes, steps = _onset(*pieces) if pieces else (None, None)
    return Explanation(
        proxy_gain=gain,
        parts=dict(sorted(gains.items(), key=lambda item: -item[1])),
        length=(before[LENGTH], after[LENGTH]) if LENGTH in after else None,
        truncated=(before[TRUNCATED], after[TRUNCATED]) if TRUNCATED in after else None,
        onset_episodes=episodes,
        onset_steps=steps,
        watch=_most_hacked(hack, recent),
    )


def _onset(
    starts: BlockBoundaries, pieces: Moments
) -> tuple[tuple[int, int] | None, tuple[int, int] | None]:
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
    plausible = begins[explained >= explained.max() - ONSET_CRITICAL * residual / edges[-1]]
    step = int(np.diff(knots).max())  # the fall may have begun between two knots
    span = starts[np.clip([plausible.min() - step, plausible.max() + step], 0, len(starts) - 1)]
    (first, last), (first_step, last_step) = span.next_episode.tolist(), span.next_step
    return (first, last), None if np.isnan(first_step) else (int(first_step), int(last_step))


def _most_hacked(hack: WindowPair, recent: LabelBlocks) -> tuple[int, ...]:
    earlier, later = hack.earlier, hack.later
    inside = recent[recent.episode >= later.first_episode]
    loss, gain = earlier.true.mean - later.true.mean, later.proxy.mean - earlier.proxy.mean
    score = inside.raw[:, PROXY] / gain - inside.raw[:, TRUE] / loss
    return tuple(sorted(inside.episode[np.argsort(-score, kind="stable")[:TO_WATCH]].tolist()))
