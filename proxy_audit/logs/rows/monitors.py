"""This module puts the episodes of SB3's monitor files in order of their start.

Those files give each episode's length, but not the step on which it started.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from proxy_audit.logs.episode_order import in_start_order, overlapping_in_time
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.episodes import LENGTH, Episodes

FEWEST_ENVS = 10
"""A monitor file that seems to mix fewer envs than this is treated as holding one env.

So few envs cannot be detected from the episodes' lengths, and they hardly bias the order.
"""
BIASED_ROUNDS = 3
"""This many rounds at the start of a file are excluded, as short episodes are too common there.

A round is a stretch of rows with about one episode for each env.
"""
_FEWEST_DIFFERENT_LENGTHS = 3
_SHARE_OF_RECORD_LENGTHS = 0.25
"""This threshold detects the rows of a file in which many envs end their first episodes.

In those rows, more than this share of the episodes are the longest so far.
"""
MANY_ENVS = (
    "A monitor file holds many envs in order of their episodes' ends. Its first rows, "
    "where short episodes are too common, were left out, and its steps are rough."
)
UNKNOWN_STARTS = (
    "A monitor file has lost its first line, with `t_start`, so all the files were taken as envs "
    "of one training. If some followed others, put that line back."
)


@dataclass(frozen=True)
class MonitorFile:
    """This class holds the episodes of one monitor file, and the time that the file spans."""

    episodes: Episodes
    began: float
    """This is the time in seconds at which the file was opened, or NaN if it does not say."""
    ended: float
    """This is the time in seconds at which its last episode ended, or NaN if it does not say."""


def joined_monitors(files: Sequence[MonitorFile]) -> tuple[Episodes, list[str]]:
    """Return the episodes of all the files in order of their start, and any warnings."""
    names = list(dict.fromkeys(name for file in files for name in file.episodes.detail_names))
    warnings = []
    if len(files) > 1 and any(np.isnan(file.began) for file in files):
        warnings.append(UNKNOWN_STARTS)
        trainings = [list(files)]
    else:
        sittings = overlapping_in_time([(file.began, file.ended) for file in files])
        trainings = [[files[index] for index in sitting] for sitting in sittings]
    pieces = []
    steps_so_far = 0.0
    for training in trainings:
        envs = [_with_details(file.episodes, names) for file in training]
        # A training with only one file may still have had many envs.
        episodes = _in_rounds(envs[0], steps_so_far) if len(envs) == 1 else None
        if episodes is None:
            episodes = _side_by_side(envs, steps_so_far)
        else:
            warnings.append(MANY_ENVS)
        assert episodes.end_step is not None
        steps_so_far = float(episodes.end_step.max())
        pieces.append(replace(in_start_order(episodes), env=None))
    return pieces[0] if len(pieces) == 1 else Episodes.concatenate(pieces), warnings


def _with_details(episodes: Episodes, names: Sequence[str]) -> Episodes:
    """Return the episodes with exactly the `details` columns in `names`, adding any as zeros."""
    if episodes.detail_names == tuple(names):
        return episodes
    absent: Floats = np.zeros(len(episodes))
    return episodes.with_details({name: episodes.details.get(name, absent) for name in names})


def _side_by_side(envs: Sequence[Episodes], first_step: float) -> Episodes:
    """Return one table of all the envs' episodes, with steps worked out from their lengths.

    `envs` has a table for each env. The envs are taken to step together, as in a vector env.
    """
    tables = []
    for episodes in envs:
        steps = np.append(first_step, episodes.details[LENGTH] * len(envs))
        np.cumsum(steps, out=steps)
        tables.append(replace(episodes, start_step=steps[:-1], end_step=steps[1:], env=None))
    if len(tables) == 1:
        return tables[0]
    env_column = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    return replace(Episodes.concatenate(tables), env=env_column)


def _in_rounds(episodes: Episodes, first_step: float) -> Episodes | None:
    """Give rough steps to the episodes of a file that mixes many envs, as `VecMonitor` writes.

    Return None if the file seems to hold one env. The episodes are in order of their end, and their
    starts cannot be recovered. So the rows are cut into rounds of about one episode for each env.
    The first rounds are excluded, and the episodes of each later round share a step.
    """
    lengths = episodes.details[LENGTH]
    round_size = _rows_of_first_round(lengths)
    if not round_size:
        return None
    last_round = len(lengths) // round_size - 1
    rounds = np.minimum(np.arange(len(lengths)) // round_size, last_round)
    steps = np.append(first_step, np.bincount(rounds, lengths)).cumsum()
    episodes = replace(episodes, start_step=steps[rounds], end_step=steps[rounds + 1])
    return episodes.excluding(rounds < BIASED_ROUNDS)


def _rows_of_first_round(lengths: Floats) -> int | None:
    """Return how many rows it took for every env to end once, or None if there seems to be one env.

    Envs start together, so until each has ended once, many episodes are the longest so far. With a
    single env, only a few episodes are.
    """
    is_record = lengths == np.maximum.accumulate(lengths)
    longest = int(lengths.argmax())
    rows = _leading_stretch(is_record[:longest], _SHARE_OF_RECORD_LENGTHS)
    if is_record[:rows].sum() < FEWEST_ENVS or len(set(lengths[:rows])) < _FEWEST_DIFFERENT_LENGTHS:
        return None
    if rows > longest / 2:
        # The rest of the round may hit the time limit together.
        at_limit = is_record[longest:]
        well_above_usual = (1 + at_limit.mean()) / 2
        rows = longest + _leading_stretch(at_limit, well_above_usual)
    return rows if rows <= len(lengths) / 2 else None


def _leading_stretch(flags: Flags, share: float) -> int:
    """Return the length of the stretch at the start in which more than `share` of flags are set.

    The stretch ends where the count of set flags is furthest ahead of that share.
    """
    surplus = np.append(0, np.cumsum(flags - share))
    return int(np.argmax(surplus))
