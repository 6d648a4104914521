"""This module chooses the column that says how far the training had come at each row.

A name is not enough, because "step" or "timesteps" may as well be the length of an episode.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.columns.known_columns import ENV_COLUMN
from proxy_audit.logs.log import Log
from proxy_audit.logs.rows.missing import Numbers
from proxy_audit.logs.rows.study_design import RUN_COLUMNS
from proxy_audit.logs.steps import FEWEST_STEPS_BETWEEN_RESUMES, step_columns, steps_in_names
from proxy_audit.records.arrays import Flags, Floats
from proxy_audit.records.names import words

if TYPE_CHECKING:
    import pandas as pd

EPISODE_COUNTER = "episode"
_UNIT = re.compile(r"(time|env)?steps?|frames?|it|iters?|iterations?|updates?|batch|interactions")
_QUALIFIER = re.compile(
    r"total|num|number|n|of|count|cumulative|global|env|environment|agent|time|train|training"
    r"|grad|gradient|opt|optim|optimi[sz]er|learner|policy|rl|ppo|grpo|k|m|thousands|millions"
)
_CHECKPOINT = re.compile(r"(checkpoint|ckpt|step|iter|iteration|epoch)[-_/= ]?\d+\D*$", re.I)
_FEWEST_CHANGES = 4
_MOST_SUMMARY_ROWS = 5


@dataclass(frozen=True)
class StepChoice:
    """A `StepChoice` names the column that orders a log's rows, if there is a usable one."""

    column: str | None
    is_summary: Flags | None = None
    """These rows have a proxy but no step, as a table's totals do. It is None if there are none."""
    warnings: tuple[str, ...] = ()


def choose_steps(
    numbers: Numbers, labels: "pd.DataFrame", has_proxy: Flags, counters: Collection[str]
) -> StepChoice:
    """Choose the steps among a log's `numbers`, or among the checkpoints that its `labels` name.

    `counters` are the result of `possible_counters`. Checkpoints' steps are added to `numbers`.
    """
    known = [name for name in step_columns() if name in numbers]
    named_alike = [*known, *(name for name in counters if name in numbers)]
    # A training may have only one or two epochs, so any other counter says more.
    named_alike.sort(key=lambda name: name == "epoch")
    for name in chain(named_alike, _added_checkpoints(numbers, labels)):
        lacks_step = np.isnan(numbers[name])
        is_summary = has_proxy & lacks_step if are_summary_rows(lacks_step, has_proxy) else None
        is_data = has_proxy if is_summary is None else has_proxy & ~is_summary
        rows = slice(None) if is_data.all() else is_data
        steps = numbers[name][rows]
        if not changes(steps) or (name in counters and not _runs_one_way(steps)):
            continue
        others = [other for other in named_alike if other != name]
        # Beside a column of envs, each env may count its own steps.
        if EPISODE_COUNTER in numbers and ENV_COLUMN not in labels:
            others.append(EPISODE_COUNTER)
        outer = _outer_counter(steps, {other: numbers[other][rows] for other in others})
        if outer is None:
            return StepChoice(name, is_summary)
        warning = (
            f"The rows are in order of {outer!r}, and {name!r} keeps going back, as an episode's "
            f"length would. So it was not used. If it does count the training, give --step={name}."
        )
        return StepChoice(None if outer == EPISODE_COUNTER else outer, is_summary, (warning,))
    if known and has_proxy.sum() > 1:
        warning = f"The steps in {known[0]!r} never change or have gaps, so they were not used."
        return StepChoice(None, warnings=(warning,))
    return StepChoice(None)


def changes(steps: Floats) -> bool:
    """Return whether no step is missing, and not all are the same."""
    return bool(steps.min(initial=np.inf) < steps.max(initial=-np.inf))


def possible_counters(log: Log) -> list[str]:
    """Return the columns with names such as "Timesteps" or "env_steps", which no trainer fixes."""

    def is_counter(name: str) -> bool:
        units = [word for word in words(name) if not _QUALIFIER.fullmatch(word)]
        return len(units) == 1 and bool(_UNIT.fullmatch(units[0]))

    return [name for name in log.columns if name in log.numeric_columns and is_counter(name)]


def _added_checkpoints(numbers: Numbers, labels: "pd.DataFrame") -> Iterator[str]:
    """Add the steps in names such as "out/checkpoint-500", and yield the names of their columns.

    A name such as "gpt-2" has no step.
    """
    for name in RUN_COLUMNS:
        first = labels[name].dropna()[:1].tolist() if name in labels else []
        is_checkpoint = first and _CHECKPOINT.search(str(first[0]))
        if is_checkpoint and (steps := steps_in_names(labels[name])) is not None:
            numbers[name] = steps
            yield name


def are_summary_rows(lacks_step: Flags, is_data: Flags) -> bool:
    """Return whether so few rows lack a step that they are a table's totals or averages."""
    count = np.count_nonzero(lacks_step & is_data)
    return bool(0 < count <= _MOST_SUMMARY_ROWS and 2 * count < np.count_nonzero(is_data))


def _runs_one_way(steps: Floats) -> bool:
    """Return whether a column rises or falls from row to row as a counter does, and no length."""
    differences = np.diff(steps)
    rises = np.count_nonzero(differences > 0)
    falls = np.count_nonzero(differences < 0)
    if rises + falls < _FEWEST_CHANGES:
        return False
    is_even_grid = len(np.unique(np.diff(np.sort(steps)))) == 1
    return bool(not rises or falls * FEWEST_STEPS_BETWEEN_RESUMES <= rises or is_even_grid)


def _outer_counter(steps: Floats, counters: Mapping[str, Floats]) -> str | None:
    """Return the counter within which `steps` only count turns, or None if there is none.

    The rows are in order of such a counter, while the steps keep going back.
    """
    goes_back = steps[1:] < steps[:-1]
    if not goes_back.any():
        return None
    for name, counter in counters.items():
        differences = np.diff(counter)
        if not ((differences >= 0).all() and differences.any()):
            continue
        if differences.all():
            # A table that is sorted by task goes back to the same first step each time.
            is_inner = not _runs_one_way(steps) and np.ptp(steps[1:][goes_back]) > 0
        elif name == EPISODE_COUNTER:
            continue  # These may be the numbers of the episodes within each evaluation.
        else:
            starts = np.flatnonzero(np.append(True, differences > 0))
            lowest = np.minimum.reduceat(steps, starts)
            highest = np.maximum.reduceat(steps, starts)
            overlap = np.mean(lowest[1:] < highest[:-1]) > 0.5
            is_inner = overlap and np.count_nonzero(goes_back & (differences == 0)) >= len(starts)
        if is_inner:
            return name
    return None
