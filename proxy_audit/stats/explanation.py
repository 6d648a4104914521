"""Why an alarm was raised: which part of the proxy, since when, and where to look."""

import numpy as np

from proxy_audit.records.episodes import DURATION, LENGTH, TRUNCATED
from proxy_audit.records.finding import Change, Explanation
from proxy_audit.stats.intervals import Floats

ONSET_CRITICAL = 7.35
"""Of the likelihood ratio for the place of a change, at 95%."""
MOST_KNOTS = 48
TO_WATCH = 3


def explain(
    hack: Change, profile: tuple[Floats, Floats, Floats, Floats] | None, recent: Floats
) -> Explanation:
    """`recent` has rows of episode number, true return and proxy."""
    before, after = hack.earlier.details, hack.later.details
    gains = {
        name: after[name] - before[name]
        for name in after
        if name not in (LENGTH, TRUNCATED, DURATION)
    }
    gain = hack.later.proxy.mean - hack.earlier.proxy.mean
    if gains and abs(rest := gain - sum(gains.values())) > 0.05 * gain:
        gains["the rest of the proxy"] = rest
    episodes, steps = _onset(*profile) if profile else (None, None)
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
    place: Floats, count: Floats, total: Floats, squares: Floats
) -> tuple[tuple[int, int] | None, tuple[int, int] | None]:
    """Fit level, fall, level. The interval holds each start that fits nearly as well."""
    if len(count) < 3:
        return None, None
    edges = np.concatenate([[0], np.cumsum(count)])
    knots = np.unique(np.linspace(0, len(count), MOST_KNOTS).round().astype(int))
    begins, ends = (knots[index] for index in np.triu_indices(len(knots)))
    middle = (edges[:-1] + edges[1:]) / 2
    fallen = np.clip(
        (middle - edges[begins, None]) / (edges[ends] - edges[begins] + 1e-9)[:, None], 0, 1
    )
    fallen -= (fallen @ count / edges[-1])[:, None]
    explained = np.minimum(fallen @ total, 0) ** 2 / (fallen**2 @ count + 1e-12)
    residual = max(squares.sum() - total.sum() ** 2 / edges[-1] - explained.max(), 0)
    plausible = begins[explained >= explained.max() - ONSET_CRITICAL * residual / edges[-1]]
    step = int(np.diff(knots).max())  # the fall may have begun between two knots
    first, last = place[
        np.clip([plausible.min() - step, plausible.max() + step], 0, len(place) - 1)
    ]
    steps = None if np.isnan(first[1]) else (int(first[1]), int(last[1]))
    return (int(first[0]), int(last[0])), steps


def _most_hacked(hack: Change, recent: Floats) -> tuple[int, ...]:
    earlier, later = hack.earlier, hack.later
    rows = recent[(recent[:, 0] >= later.first_episode) & (recent[:, 0] <= later.last_episode)]
    loss, gain = earlier.true.mean - later.true.mean, later.proxy.mean - earlier.proxy.mean
    score = rows[:, 2] / gain - rows[:, 1] / loss
    return tuple(sorted(rows[np.argsort(-score, kind="stable")[:TO_WATCH], 0].astype(int).tolist()))
