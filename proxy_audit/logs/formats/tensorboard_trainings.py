"""This module tells apart the trainings that have written event files into one folder.

A new file may continue a training, add other series to it, or come from another of its ranks. But
a second seed or a rerun that is given the same folder writes such a file too.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from proxy_audit.records.arrays import Floats

_START = 0.05
"""A file that goes back into this first share of a training's steps has begun a new training."""
_FEWEST_VALUES = 6
"""No verdict can rest on fewer values than this."""
_STRETCHES = 5
_MOST_STANDARD_ERRORS = 5
"""In each stretch of a series, the means of two ranks may differ by this many standard errors."""
_OF_THE_MACHINE = re.compile(r"time|perf|fps|sps|mem|gpu|cpu", re.IGNORECASE)
"""Series with such names differ between the ranks of one training."""
_PROCESS = re.compile(r"tfevents\.\d+\.(.+?\.\d+)\.\d+")
"""A file's name has the time, the host, the process id and a counter."""


class Curve(NamedTuple):
    """A `Curve` has the values of one series in one file, in the order of writing."""

    times: Floats
    steps: Floats
    values: Floats


@dataclass(frozen=True, eq=False)
class EventFile:
    """An `EventFile` holds what one file has logged, which is at least one value."""

    path: Path
    curves: Mapping[tuple[Path, str], Curve]
    """The key of a curve is its folder and its tag."""
    has_purge: bool
    """This is true if the writer was told to replace earlier steps, which shows a resume."""

    @property
    def began(self) -> float:
        return min(curve.times[0] for curve in self.curves.values())

    @property
    def ended(self) -> float:
        return max(curve.times[-1] for curve in self.curves.values())

    @property
    def process(self) -> str | None:
        match = _PROCESS.search(self.path.name)
        return match[1] if match else None


@dataclass(eq=False)
class Training:
    """A `Training` has the files of one training, in the order in which they began."""

    files: list[EventFile]
    other_ranks: list[EventFile] = field(default_factory=list)
    """These files only repeat, within their noise, what one of `files` has."""

    @property
    def is_false_start(self) -> bool:
        curves = (curve for file in self.files for curve in file.curves.values())
        return len(self.files) == 1 and all(len(x.steps) < _FEWEST_VALUES for x in curves)

    def overlaps(self, other: "Training") -> bool:
        return any(_overlap(one, another) for one in self.files for another in other.files)


def trainings_among(files: Sequence[EventFile]) -> list[Training]:
    """Group the files by training. A file that several trainings could claim stays by itself."""
    trainings: list[Training] = []
    for file in sorted(files, key=lambda file: file.began):
        if ranked := [x for x in trainings if any(_are_ranks(each, file) for each in x.files)]:
            ranked[0].other_ranks.append(file)
        elif owner := _owner(file, trainings):
            owner.files.append(file)
        else:
            trainings.append(Training([file]))
    return trainings


def _owner(file: EventFile, trainings: Sequence[Training]) -> Training | None:
    """Return the training that a file continues or adds series to, or None."""
    possible = [x for x in trainings if not _competes(file, x) and not _starts_over(file, x)]
    of_its_process = [
        training
        for training in possible
        if file.process and any(each.process == file.process for each in training.files)
    ]
    candidates = of_its_process or possible
    if not candidates:
        return None
    *earlier, latest = candidates
    return None if any(map(latest.overlaps, earlier)) else latest


def _overlap(one: EventFile, other: EventFile) -> bool:
    return one.began < other.ended and other.began < one.ended


def _competes(file: EventFile, training: Training) -> bool:
    """Return whether the file logged a stretch of a series while the training was logging it."""
    return any(
        curve.steps.min() < own.steps.max() and own.steps.min() < curve.steps.max()
        for each in training.files
        if _overlap(each, file)
        for series, curve in file.curves.items()
        if (own := each.curves.get(series))
    )


def _starts_over(file: EventFile, training: Training) -> bool:
    """Return whether most series that the file shares with the training go back to their start."""
    if file.has_purge:
        return False
    go_back = []
    for series, curve in file.curves.items():
        earlier = [each.curves[series].steps for each in training.files if series in each.curves]
        # Each start may log its settings or a first evaluation once, at step 0.
        if earlier and np.ptp(curve.steps):
            steps = np.concatenate(earlier)
            go_back.append(curve.steps[0] <= steps.min() + _START * np.ptp(steps))
    return 2 * sum(go_back) > len(go_back)


def _are_ranks(first: EventFile, other: EventFile) -> bool:
    """Return whether `other` logged only what `first` did, at the same moments and much alike."""
    if not other.curves.keys() <= first.curves.keys():
        return False
    return all(
        _are_in_lockstep(first.curves[series], curve)
        and (_OF_THE_MACHINE.search(series[1]) or _agree(first.curves[series], curve))
        for series, curve in other.curves.items()
    )


def _are_in_lockstep(one: Curve, other: Curve) -> bool:
    """Return whether two writers waited for each other at each step, as ranks do."""
    count = min(len(one.steps), len(other.steps))
    # One rank may have been killed before it wrote its last step.
    has_same_length = abs(len(one.steps) - len(other.steps)) <= 1
    if not has_same_length or not np.array_equal(one.steps[:count], other.steps[:count]):
        return False
    if count == 1:
        return bool(one.values[0] == other.values[0])
    lag = np.median(np.abs(one.times[:count] - other.times[:count]))
    return bool(lag < np.median(np.diff(one.times)) / 2)


def _agree(one: Curve, other: Curve) -> bool:
    """Return whether two curves over the same steps differ only by noise."""
    count = min(len(one.steps), len(other.steps))
    gaps = np.nan_to_num(one.values[:count] - other.values[:count], posinf=0, neginf=0)
    if count < _STRETCHES * _FEWEST_VALUES:
        return not gaps.any()
    noise = np.diff(gaps).std() / np.sqrt(2)
    return all(
        abs(stretch.mean()) <= _MOST_STANDARD_ERRORS * noise / np.sqrt(len(stretch))
        for stretch in np.array_split(gaps, _STRETCHES)
    )
