"""This module sorts a log's episodes by the step on which they started.

When envs run side by side, short episodes end first. If episodes were sorted by their end, even
those of a fixed policy would show a trend.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import DURATION, LENGTH, Episodes

_MOST_DIGITS = 20
_ROWS_PER_STRETCH = 1000
_LOG_OF_MISSING_EPISODES = 1.5
"""This is a natural logarithm that sets how many last rows to exclude if ends are not logged.

Episodes that were unfinished when the log ended are missing from it. Rows are excluded until only
about exp(1.5), or 4.5, such episodes are expected to have started before the last row kept.
"""


def natural_order(name: str) -> tuple[str, str]:
    """Return a key that sorts names as people count, with 2 before 10."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(_MOST_DIGITS), name)
    return padded, name


def as_codes(names: list[str]) -> Ints:
    """Replace each name by a number from 0 up, in the natural order of the names."""
    codes = {name: code for code, name in enumerate(sorted(set(names), key=natural_order))}
    return np.fromiter(map(codes.__getitem__, names), np.int64, len(names))


def in_start_order(episodes: Episodes) -> Episodes:
    """Return the episodes sorted by their start, with the last ones to start marked as excluded.

    The last episodes to start are biased towards short ones, because the long ones had not finished
    when the log ended. Episodes with the same start are sorted by env. If envs are not known, such
    episodes are shuffled in a way that does not depend on the order of the rows.
    """
    start = episodes.start_step
    if np.isnan(start).all():
        return episodes
    has_unlabelled = (np.isnan(episodes.true) & ~np.isnan(episodes.proxy)).any()
    if has_unlabelled and LENGTH not in episodes.details:
        # An episode's duration helps to predict its missing label.
        end = _guessed_ends(start) if episodes.end_step is None else episodes.end_step
        episodes = episodes.with_details(episodes.details | {DURATION: end - start})
    if not (start[1:] > start[:-1]).all():  # Sorting would copy the whole table.
        episodes = episodes[_start_order(episodes)]
    is_late = ~_before_the_unfinished(episodes)
    return episodes.excluding(is_late) if is_late.any() else episodes


def _start_order(episodes: Episodes) -> Ints:
    """Return the indices that sort the episodes by their start, and then by env or at random."""
    start = episodes.start_step
    if episodes.env is not None:
        # Complex numbers sort by both parts, faster than `lexsort` does on rows nearly in order.
        return np.argsort(start + 1j * episodes.env, kind="stable")
    order = np.argsort(start, kind="stable")
    starts = start[order]
    rng = np.random.default_rng(0)
    # Ties are settled a stretch at a time, which is far faster than sorting a long table whole.
    edges = np.unique(np.searchsorted(starts, starts[::_ROWS_PER_STRETCH]))
    for rows in np.split(order, edges[1:]):
        by_returns = rows[np.lexsort((episodes.true[rows], episodes.proxy[rows], start[rows]))]
        rows[:] = by_returns[np.lexsort((rng.random(len(rows)), start[by_returns]))]
    return order


def _guessed_ends(start: Floats) -> Floats:
    """Guess the step on which each episode ended, assuming that the rows are in order of ending.

    An env starts a new episode when its last one ends. So with n envs, the k-th episode to end does
    so at the (k + n)-th start.
    """
    starts = np.sort(start)
    envs = np.sum(start == starts[0])
    next_starts = np.minimum(np.arange(len(start)) + envs, len(start) - 1)
    return starts[next_starts]


def _before_the_unfinished(episodes: Episodes) -> Flags:
    """Flag the episodes that started before every episode that was still running at the log's end.

    The episodes must be sorted by their start. If their ends are not known, the cut is estimated.
    """
    start = episodes.start_step
    end = episodes.end_step
    if end is None or not (end > start).all():
        return _before_the_likely_unfinished(start)
    # An older gap is a restart or a missing row, and not the end of the file.
    recent_step = end.max() - 2 * (end - start).max()
    is_recent = end >= recent_step - 1  # The env's fraction may add up to one step.
    # Adding a fraction for the env tells apart the episodes that start or end on one step.
    env = episodes.env
    env_fraction = 0.0 if env is None else env[is_recent] / (env.max() + 1)
    starts = start[is_recent] + env_fraction
    ends = end[is_recent] + env_fraction
    # Each end is the start of another episode. If no row has that start, it never finished.
    steps, positions = np.unique(np.concatenate([ends, starts]), return_inverse=True)
    more_ends_than_starts = np.bincount(positions, np.repeat([1, -1], len(starts))) > 0
    first_unfinished = steps[more_ends_than_starts & (steps >= recent_step)].min()
    is_before = np.ones(len(start), bool)
    is_before[is_recent] = starts < first_unfinished
    return is_before


def _before_the_likely_unfinished(start: Floats) -> Flags:
    """Flag the rows to keep, for a log that gives the episodes' starts but not their ends.

    The last rows, one or a few for each env, are not flagged. If there seems to be only one env, or
    the episodes start in batches, every row is flagged.
    """
    is_new_start = start[1:] != start[:-1]
    if is_new_start.all():  # There is one env.
        return np.ones(len(start), bool)
    rows_per_start = np.diff(np.flatnonzero(is_new_start), prepend=-1, append=len(start) - 1)
    envs = int(rows_per_start[0])
    if np.median(rows_per_start) >= envs / 2:  # There is one env, or the rows come in batches.
        return np.ones(len(start), bool)
    # At a depth of d episodes per env from the end, a share of about exp(-d) is missing.
    depth = max(1, math.log(envs) - _LOG_OF_MISSING_EPISODES)
    return np.arange(len(start)) < len(start) - envs * depth


def overlapping_in_time(spans: Sequence[tuple[float, float]]) -> list[list[int]]:
    """Group the indices of the files that were written at the same time, earliest group first.

    `spans` has the times at which each file began and ended.
    """
    groups: list[list[int]] = []
    ended = -np.inf
    for index in sorted(range(len(spans)), key=lambda index: spans[index][0]):
        if not groups or spans[index][0] > ended:
            groups.append([])
        groups[-1].append(index)
        ended = np.max([spans[each][1] for each in groups[-1]])
    # Within a group, the files keep the order in which they were given.
    return [sorted(group) for group in groups]
