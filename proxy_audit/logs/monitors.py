"""SB3's monitor files, which give each episode's length but not the step that it started on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxy_audit.logs.episode_order import in_start_order
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.episodes import LENGTH, Episodes

FEWEST_ENVS = 10
"""Fewer cannot be told from one env by their lengths, and hardly bias the order."""
BIASED_ROUNDS = 3


@dataclass(frozen=True)
class MonitorFile:
    episodes: Episodes
    began: float
    ended: float
    """Both in seconds. NaN where the file does not say."""


def is_monitor(path: Path) -> bool:
    return path.name.lower().endswith("monitor.csv")


def start_time(path: Path) -> float:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        try:
            return float(json.loads(file.readline(10_000).removeprefix("#"))["t_start"])
        except (ValueError, LookupError, TypeError):
            return np.nan


def in_rounds(episodes: Episodes) -> Episodes | None:
    """With rough steps, if rows come from many envs in order of their end, as VecMonitor's do.

    Their starts cannot be recovered. So the first rounds, in which short episodes are too
    common, are excluded, and the episodes of each later round share a step.
    """
    lengths = episodes.details[LENGTH]
    if not len(lengths) or not (size := _rows_of_first_round(lengths)):
        return None
    rounds = np.minimum(np.arange(len(lengths)) // size, len(lengths) // size - 1)
    steps = np.append(0, np.bincount(rounds, lengths).cumsum())
    episodes = replace(episodes, start_step=steps[rounds], end_step=steps[rounds + 1])
    return episodes.excluding(rounds < BIASED_ROUNDS)


def _rows_of_first_round(lengths: Floats) -> int | None:
    """Envs start together, so until each has ended once, many rows are the longest so far."""
    is_longest = lengths == np.maximum.accumulate(lengths)
    top = int(lengths.argmax())
    rows = _leading_stretch(is_longest[:top], 0.25)
    # One env has only a few such rows.
    if is_longest[:rows].sum() < FEWEST_ENVS or len(set(lengths[:rows])) < 3:
        return None
    if rows > top / 2:  # the rest of the round may hit the time limit together
        rows = top + _leading_stretch(is_longest[top:], (1 + is_longest[top:].mean()) / 2)
    return rows if rows <= len(lengths) / 2 else None


def _leading_stretch(flags: Flags, share: float) -> int:
    """How far from the start the flags are commoner than `share`."""
    return int(np.argmax(np.append(0, np.cumsum(flags - share))))


def joined(
    files: Sequence[MonitorFile], of_one_file: Callable[[Episodes], Episodes | None]
) -> Episodes:
    """Files that overlap in time are the envs of one training. Trainings follow each other.

    A training with one file may have had many envs, which is for `of_one_file` to find out.
    The result is in order of start.
    """
    trainings: list[list[int]] = []
    for index in sorted(range(len(files)), key=lambda index: files[index].began):
        ended = np.max([files[each].ended for each in trainings[-1]]) if trainings else -np.inf
        if not trainings or files[index].began > ended:
            trainings.append([])
        trainings[-1].append(index)
    names = list(dict.fromkeys(name for file in files for name in file.episodes.detail_names))
    tables = []
    step = 0.0
    for training in trainings:
        envs = [_with_details(files[index].episodes, names) for index in sorted(training)]
        table = (len(envs) == 1 and of_one_file(envs[0])) or _side_by_side(envs)
        assert table.end_step is not None
        table = replace(table, start_step=table.start_step + step, end_step=table.end_step + step)
        tables.append(replace(in_start_order(table), env=None))
        step = float(np.max(table.end_step))  # type: ignore[arg-type]
    return Episodes.concatenate(tables)


def _with_details(episodes: Episodes, names: Sequence[str]) -> Episodes:
    absent: Floats = np.zeros(len(episodes))
    return episodes.with_details({name: episodes.details.get(name, absent) for name in names})


def _side_by_side(envs: Sequence[Episodes]) -> Episodes:
    tables = []
    for env, table in enumerate(envs):
        steps = table.details[LENGTH] * len(envs)
        end = np.cumsum(steps)
        tables.append(
            replace(table, start_step=end - steps, end_step=end, env=np.full(len(end), env))
        )
    return Episodes.concatenate(tables)
