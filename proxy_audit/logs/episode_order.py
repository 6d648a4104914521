"""A log's episodes in order of their start, for the reason given in state/ordering.py."""

import math
import re

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import DURATION, LENGTH, Episodes


def natural_order(name: str) -> tuple[str, str]:
    """A key that sorts names as people count: 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def as_codes(names: list[str]) -> Ints:
    """Numbers from 0, in the names' natural order."""
    codes = {name: code for code, name in enumerate(sorted(set(names), key=natural_order))}
    return np.array([codes[name] for name in names], np.int64)


def in_start_order(episodes: Episodes) -> Episodes:
    """Ties go by env, else in a fixed shuffle of their values. The last to start are excluded."""
    start = episodes.start_step
    end = episodes.end_step
    if np.isnan(start).all():
        return episodes
    if (
        LENGTH not in episodes.details
        and (np.isnan(episodes.true) > np.isnan(episodes.proxy)).any()
    ):
        duration = (_guessed_ends(start) if end is None else end) - start
        episodes = episodes.with_details(episodes.details | {DURATION: duration})
    ties = episodes.env
    if ties is None:
        episodes = episodes[np.lexsort((episodes.true, episodes.proxy, start))]
        ties = np.random.default_rng(0).random(len(start))  # type: ignore[assignment]
    episodes = episodes[np.lexsort((ties, episodes.start_step))]  # type: ignore[arg-type]
    return episodes.excluding(~_complete(episodes.start_step, episodes.end_step, episodes.env))


def _guessed_ends(start: Floats) -> Floats:
    """Right if the rows are in order of their end, since each end is the next episode's start."""
    starts = np.sort(start)
    return starts[np.minimum(np.arange(len(start)) + np.sum(start == starts[0]), len(start) - 1)]


def _complete(start: Floats, end: Floats | None, env: Ints | None) -> Flags:
    """Which rows, sorted by start, began before any episode that the table never saw end."""
    if end is None or not (end > start).all():
        _, sizes = np.unique(start, return_counts=True)
        envs = int(sizes[0])
        if np.median(sizes) >= envs / 2:  # one env, or rows that come in batches
            return np.ones(len(start), bool)
        # At a depth of d episodes per env from the end, about exp(-d) of them are missing.
        return np.arange(len(start)) < len(start) - envs * max(1, math.log(envs) - 1.5)
    tie = 0.0 if env is None else env / (env.max() + 1)
    events, inverse = np.unique(np.concatenate([end + tie, start + tie]), return_inverse=True)
    unfinished = events[np.bincount(inverse, np.repeat([1, -1], len(start))) > 0]
    # An older gap is a restart or a missing row, not the end of the file.
    recent = unfinished[unfinished >= end.max() - 2 * (end - start).max()]
    return np.asarray(start + tie < recent.min())
