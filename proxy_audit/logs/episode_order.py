"""This module sorts a log's episodes by the step on which they started.

When envs run side by side, short episodes end first. If episodes were sorted by their end, even
those of a fixed policy would show a trend.
"""

import math
import re

import numpy as np

from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import DURATION, LENGTH, Episodes

_MOST_DIGITS = 20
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
    return np.array([codes[name] for name in names], np.int64)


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
    if episodes.env is None:
        episodes = episodes[np.lexsort((episodes.true, episodes.proxy, start))]
        shuffle = np.random.default_rng(0).random(len(start))
        episodes = episodes[np.lexsort((shuffle, episodes.start_step))]
    else:
        episodes = episodes[np.lexsort((episodes.env, start))]
    return episodes.excluding(~_before_the_unfinished(episodes))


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
    # Adding a fraction for the env tells apart the episodes that start or end on one step.
    env_fraction = 0.0 if episodes.env is None else episodes.env / (episodes.env.max() + 1)
    starts = start + env_fraction
    ends = end + env_fraction
    # Each end is the start of another episode. If no row has that start, it never finished.
    steps, positions = np.unique(np.concatenate([ends, starts]), return_inverse=True)
    more_ends_than_starts = np.bincount(positions, np.repeat([1, -1], len(start))) > 0
    unfinished = steps[more_ends_than_starts]
    # An older gap is a restart or a missing row, and not the end of the file.
    longest_episode = (end - start).max()
    recent = unfinished[unfinished >= end.max() - 2 * longest_episode]
    return np.asarray(starts < recent.min())


def _before_the_likely_unfinished(start: Floats) -> Flags:
    """Flag the rows to keep, for a log that gives the episodes' starts but not their ends.

    The last rows, one or a few for each env, are not flagged. If there seems to be only one env, or
    the episodes start in batches, every row is flagged.
    """
    _, rows_per_start = np.unique(start, return_counts=True)
    envs = int(rows_per_start[0])
    if np.median(rows_per_start) >= envs / 2:  # There is one env, or the rows come in batches.
        return np.ones(len(start), bool)
    # At a depth of d episodes per env from the end, a share of about exp(-d) is missing.
    depth = max(1, math.log(envs) - _LOG_OF_MISSING_EPISODES)
    return np.arange(len(start)) < len(start) - envs * depth
