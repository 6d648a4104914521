"""This module finds the steps of printed rows that have none, such as Hugging Face's.

The progress bar has the step, but goes to stderr. When both streams are sent to one file, stdout is
buffered, so a row may stand far behind its bar. Steps are therefore believed only if they are
evenly spaced, as the trainer's are.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from proxy_audit.logs.formats.console.console_layouts import EPOCH, STEP, Row
from proxy_audit.logs.formats.console.console_lines import lines_of_file
from proxy_audit.logs.formats.console.console_rows import is_usual, usual_names

ROW_COUNTER = "_step"
"""Weights & Biases has this name for a count of the logged rows, which is no step of training."""
_BAR = re.compile(r"\| *+(\d{1,12})/(\d{1,12}) \[(\d{1,6}(?::\d\d){1,2})<")


class _Bar(NamedTuple):
    line_number: int
    done: int
    total: int
    seconds: int


def add_steps(path: Path, rows: Sequence[Row], warnings: list[str]) -> None:
    """Give each row its step, from the progress bar or the epoch, or else its place in order."""
    usual = usual_names(rows)
    on_training = [row for row in rows if is_usual(row, usual)]
    # The bar of the training runs for longer than those of evaluations and of loading.
    longest = max(_bars(path), key=lambda bar: (bar.seconds, bar.done), default=None)
    if longest:
        for find in (_steps_of_bar, _steps_of_epochs):
            steps = find(path, rows, longest)
            found = [step for row, step in zip(rows, steps, strict=True) if is_usual(row, usual)]
            if _are_evenly_spaced(found):
                for row, step in zip(rows, steps, strict=True):
                    row.values[STEP] = step
                return
    for row, place in zip(on_training, _places(on_training), strict=True):
        row.values[ROW_COUNTER] = place
    place = 0
    for row in rows:  # An evaluation belongs to the row before it.
        place = int(row.values.setdefault(ROW_COUNTER, place))
    warnings.append(
        f"{path.name} does not show the step of each row, so the steps here count the printed "
        "rows. Multiply them by the interval of logging, such as `logging_steps`."
    )


def _bars(path: Path) -> Iterator[_Bar]:
    for line_number, text in lines_of_file(path, []):
        if match := _BAR.search(text):
            units = enumerate(reversed(match[3].split(":")))
            seconds = sum(int(amount) * 60**power for power, amount in units)
            yield _Bar(line_number, int(match[1]), int(match[2]), seconds)


def _steps_of_bar(path: Path, rows: Sequence[Row], longest: _Bar) -> list[int]:
    """Return what the bar of the training last showed before each row."""
    steps: list[int] = []
    shown = 0
    for bar in _bars(path):
        while len(steps) < len(rows) and rows[len(steps)].line_number < bar.line_number:
            steps.append(shown)
        if bar.total == longest.total:
            shown = bar.done
    return steps + [shown] * (len(rows) - len(steps))


def _steps_of_epochs(path: Path, rows: Sequence[Row], longest: _Bar) -> list[int]:
    """Return each row's epoch in steps, if the closing summary gives the last step's epoch."""
    last = rows[-1].values
    last_epoch = last.get(EPOCH, 0) if "train_runtime" in last else 0
    epochs = [row.values.get(EPOCH, 0) for row in rows]
    if not all(0 <= epoch <= last_epoch for epoch in epochs) or not 0 < last_epoch < float("inf"):
        return [0] * len(rows)
    return [round(epoch / last_epoch * longest.done) for epoch in epochs]


def _are_evenly_spaced(steps: Sequence[int]) -> bool:
    """Return whether these are multiples of one interval. The first and last step may be extra."""
    gaps = [later - earlier for earlier, later in pairwise(steps)]
    if not gaps or 0 in gaps or 0 in steps:
        return False
    interval = mode(gaps)
    return interval > 0 and all(step % interval == 0 for step in steps[1:-1])


def _places(rows: Sequence[Row]) -> Iterator[int]:
    """Count the rows from 1. Where the epoch goes back, as at a resume, so does the count."""
    epochs: list[float] = []
    for row in rows:
        epoch = row.values.get(EPOCH, 0.0)
        if epochs and epoch < epochs[-1]:
            del epochs[bisect_left(epochs, epoch) :]
        epochs.append(epoch)
        yield len(epochs)
