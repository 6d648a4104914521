"""This module picks the other series of a log that moved with a fall or a stall.

Such a series is a lead: it shows where to look, and need not be the cause.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding, Window
from proxy_audit.records.names import words
from proxy_audit.records.outcome import Lead
from proxy_audit.stats.comovement import mean_of, size_of_move, stretches_around

MOST_LEADS = 3
_MOST_CANDIDATES = 48
"""At most this many series are fetched, because a log may be huge or remote."""
_HUGE_BYTES = 100_000_000
"""From a larger file only the series of the `_TOPICS` are fetched, to save time and memory."""
_FALSE_LEAD_RATE = 0.01
"""This is the allowed chance that any of a log's series is named for its noise alone."""
_TOPICS = ({"length", "lengths", "len"}, {"kl"}, {"entropy"})
"""People look at these first, so a series with one of these words goes before the others."""
_CLOCK_WORDS = {
    *("time", "times", "timing", "timer", "timers", "timestamp", "runtime", "elapsed", "duration"),
    *("date", "sec", "second", "seconds", "ms", "fps", "throughput", "perf", "performance", "eta"),
    *("system", "memory", "mem", "cpu", "gpu", "ram", "mfu", "flos", "flops", "seqlen"),
}
_COUNTER_WORDS = {
    *("step", "steps", "timesteps", "epoch", "epochs", "iter", "iteration", "iterations", "round"),
    *("updates", "episodes", "num", "lifetime", "cumulative", "progress", "seq", "batch"),
    *("id", "uid", "pid", "idx", "index", "seed", "unnamed", "lr", "learning"),
}
_ECHO_WORDS = {"min", "max", "return", "returns", "advantage", "advantages", "adv"}
"""A series with one of these words repeats another series' mean, or the proxy."""
_COPY_CORRELATION = 0.98


def lead_candidates(names: Iterable[str], source: Path | str) -> list[str]:
    """Return the columns whose names suggest a measurement of the policy, the likeliest first.

    `source` is the log's file, if it has one.
    """
    unwanted = _CLOCK_WORDS | _COUNTER_WORDS | _ECHO_WORDS
    candidates = [name for name in names if words(name) and not words(name) & unwanted]
    if isinstance(source, Path) and source.is_file() and source.stat().st_size > _HUGE_BYTES:
        candidates = [name for name in candidates if _topic(name) < len(_TOPICS)]
    return sorted(candidates, key=_topic)[:_MOST_CANDIDATES]


def find_leads(
    finding: Finding, episodes: Episodes, series: Mapping[str, Floats]
) -> tuple[Lead, ...]:
    """Return the few series that moved most with the fall or the stall that `finding` explains.

    Each of `series` has a value for each of `episodes`, which are in the order of the audit.
    """
    change = finding.explanation.windows if finding.explanation else None
    if change is None or not series:
        return ()
    earlier = _rows(change.earlier)
    later = _rows(change.later)
    guide = episodes.proxy if change is finding.stall else episodes.true
    stretches = stretches_around(guide, earlier, later)
    if stretches is None:
        return ()

    moved = []
    for name, values in series.items():
        size = size_of_move(values, stretches, _FALSE_LEAD_RATE / len(series))
        lead = Lead(name, mean_of(values[earlier]), mean_of(values[later]))
        if size * (lead.after - lead.before) > 0 and _tells_something(name, values, episodes):
            moved.append((_topic(name), -abs(size), lead))
    moved.sort(key=lambda each: each[:2])
    # Trainers log several lengths and several KLs, and one of each is enough.
    by_subject: dict[int | str, Lead] = {}
    for topic, _, lead in moved:
        by_subject.setdefault(topic if topic < len(_TOPICS) else lead.name, lead)
    return tuple(by_subject.values())[:MOST_LEADS]


def _rows(window: Window) -> slice:
    return slice(window.first_episode, window.last_episode + 1)


def _topic(name: str) -> int:
    """Return the index of the name's topic in `_TOPICS`, or a larger number if it has none."""
    found = words(name)
    return next((index for index, topic in enumerate(_TOPICS) if found & topic), len(_TOPICS))


def _tells_something(name: str, values: Floats, episodes: Episodes) -> bool:
    """Return False for a counter or a copy of either return that its name did not give away."""
    if _topic(name) < len(_TOPICS):
        return True  # A proxy that only copies the length is the best lead of all.
    is_counter = (np.diff(values[~np.isnan(values)]) > 0).all()
    return not (is_counter or _is_copy(values, episodes.proxy) or _is_copy(values, episodes.true))


def _is_copy(values: Floats, original: Floats) -> bool:
    """Return whether two series share their ups and downs from row to row, and not just a trend."""
    both = ~np.isnan(values + original)
    ours = np.diff(values[both])
    theirs = np.diff(original[both])
    return bool(
        abs(ours @ theirs) > _COPY_CORRELATION * np.linalg.norm(ours) * np.linalg.norm(theirs)
    )
