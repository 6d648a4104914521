"""This module presents several logs of one training as one log, with their rows merged by step.

Each row keeps its own step and its own series, as in TensorBoard's events. The package `rows` then
takes each true return to the proxy's nearest step.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.choice import ReturnColumns, precision_sources
from proxy_audit.logs.joins.join_steps import counters, merged_order, steps_to_join_on
from proxy_audit.logs.log import Log, by_plain_name, find_column, listed, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.path_names import is_named_as_evaluation
from proxy_audit.logs.rows.study_design import RUN_COLUMNS, SEED_COLUMN
from proxy_audit.logs.step_scales import is_same_scale, require_same_scale
from proxy_audit.logs.steps import step_columns, steps_in_names
from proxy_audit.records.arrays import Floats
from proxy_audit.records.reading import RowKind


@dataclass(frozen=True, eq=False)
class Side:
    """A `Side` is one of the logs of a join."""

    log: Log
    columns: dict[str, str]
    """This maps the names of the log's columns in the joined log to their names as written."""
    step: str | None

    def has(self, name: str) -> bool:
        return find_column(name, by_plain_name(self.columns)) is not None

    def rows(self, names: Sequence[str], key: str | None = None) -> pd.DataFrame:
        """Return those of the named columns that this log has, with the steps as the index.

        `key` names the proxy or the truth, if this log has it. Only its rows need a step.
        """
        if self.step is None:
            raise _no_step(self.log)
        own = [name for name in names if name in self.columns]
        key = find_column(key, by_plain_name(self.columns)) if key else None
        own = list(dict.fromkeys([*own, *filter(None, [key])]))
        table = self.log.read([self.step, *(self.columns[name] for name in own)])
        frame = table[[self.columns[name] for name in own]].set_axis(own, axis="columns")
        is_needed = np.zeros(len(table), bool)
        if key:
            # A bad cell is reported here, where its file and line are known.
            frame[key] = self.log.numbers(table[self.columns[key]])
            is_needed = frame[key].notna().to_numpy()
        are_names = self.step not in self.log.numeric_columns
        steps = steps_in_names(table[self.step]) if are_names else None
        if steps is None:
            steps = self.log.numbers(table[self.step], may_be_text=~is_needed)
        if len(stepless := np.flatnonzero(is_needed & np.isnan(steps))):
            raise AuditError(
                f"{self.log.place(table.index, stepless[0])}: {self.step} is empty, so the row "
                "cannot be joined to the other log. Fill the cell in, or delete the row."
            )
        frame = frame.set_axis(pd.Index(steps, name="step"))
        return frame[~np.isnan(steps)].dropna(how="all")

    def rows_to_show(self, names: Sequence[str]) -> pd.DataFrame:
        """Return the rows for a choice of columns. Without steps, their numbers are the index."""
        if self.step:
            return self.rows(names)
        own = [name for name in names if name in self.columns]
        table = self.log.read([self.columns[name] for name in own]) if own else pd.DataFrame()
        return table.set_axis(own, axis="columns").reset_index(drop=True)


def _no_step(log: Log) -> AuditError:
    return AuditError(
        f"{log.source} cannot be joined to the run's other log, because it has no column of steps. "
        f"Add a column 'step', or name one with --step. Its columns are: {listed(log.columns)}."
    )


def sides_of(logs: Sequence[Log], options: TableOptions) -> list[Side]:
    """Return the logs with names for their series that no two of them share.

    A series that several logs have is named after its file, as in "eval/reward". The training's
    log keeps the plain name. Columns that label rows, such as "seed", stay shared.
    """
    steps = steps_to_join_on(logs, options.step)
    conditions = [condition.partition("=")[0] for condition in options.where or ()]
    named = [options.group, options.paired_by, *options.split_columns, *conditions]
    named += [SEED_COLUMN, *RUN_COLUMNS]
    labels = {plain(name) for name in named if name}
    asked_for = {plain(name).removeprefix("-") for name in (options.proxy, options.true) if name}
    holders = defaultdict(list)
    for log in logs:
        for name in series_of(log, options):
            holders[plain(name)].append(log)

    def joined_name(log: Log, name: str) -> str:
        long_name = f"{Path(log.source).stem}/{name}"
        others = [other for other in holders[plain(name)] if other is not log]
        rivals = [other for other in others if not is_named_as_evaluation(other.source)]
        yields = bool(rivals or (others and is_named_as_evaluation(log.source)))
        is_label = plain(name) in labels or name not in log.numeric_columns
        return long_name if plain(long_name) in asked_for or (yields and not is_label) else name

    not_series = set(map(plain, (*counters(), options.step)))
    sides = []
    for log, step in zip(logs, steps, strict=True):
        names = [name for name in log.columns if plain(name) not in not_series - labels]
        sides.append(Side(log, {joined_name(log, name): name for name in names}, step))
    return sides


def series_of(log: Log, options: TableOptions) -> list[str]:
    """Return the log's columns of numbers, except those that count steps."""
    not_series = set(map(plain, (*counters(), options.step)))
    return [x for x in log.columns if x in log.numeric_columns and plain(x) not in not_series]


def joined_log(sides: Sequence[Side], options: TableOptions, returns: ReturnColumns | None) -> Log:
    """Return one log with the rows of all the sides.

    If `returns` is None, the user has yet to choose among the columns, and nothing is checked.
    """
    if returns:
        sides = _arranged(sides, returns, options)
    first = sides[0]
    step = _step_name(sides, options)
    columns = dict.fromkeys([step, *(name for side in sides for name in side.columns)])
    numeric_columns = {
        name
        for side in sides
        for name, written in side.columns.items()
        if written in side.log.numeric_columns
    }
    warnings: list[str] = []

    def fetch(names: list[str]) -> pd.DataFrame:
        if returns:
            frame = _checked_rows(sides, names, returns, warnings)
        else:
            frame = pd.concat([side.rows_to_show(names) for side in sides])
        warnings.extend(text for side in sides for text in side.log.warnings)
        frame[step] = frame.index
        return frame.reindex(columns=names)

    return Log(
        " + ".join(str(side.log.source) for side in sides),
        _description(sides),
        list(columns),
        {step, *numeric_columns},
        fetch,
        warnings,
        _row_kind(sides[:2]) if returns else None,
        first.log.group if returns else None,
        is_sparse=True,
        is_text=any(side.log.is_text for side in sides),
        has_died=first.log.has_died,
    )


def _step_name(sides: Sequence[Side], options: TableOptions) -> str:
    """Return a name under which the joined steps will be found. The logs' own come first."""
    steps = [side.step for side in sides]
    if options.step and plain(options.step) in map(plain, steps):
        return options.step
    return steps[0] if steps[0] and plain(steps[0]) in map(plain, step_columns()) else "step"


def _arranged(sides: Sequence[Side], returns: ReturnColumns, options: TableOptions) -> list[Side]:
    """Return the proxy's side, the truth's side, and then any others that have steps."""
    proxy = next(side for side in sides if side.has(returns.proxy))
    true = next(side for side in sides if side.has(returns.true))
    others = [side for side in sides if side not in (proxy, true) and side.step]
    steps = steps_to_join_on([proxy.log, true.log], options.step)
    for side, step in zip((proxy, true), steps, strict=True):
        if step is None:
            raise _no_step(side.log)

    # A column such as "std" describes the truth's episodes only in the truth's own log.
    def precision_columns(log: Log) -> dict[str, str]:
        sources = precision_sources(log.columns, returns.true, options).values()
        return {name: name for name in log.columns if name in sources}

    def without_precision(side: Side) -> Side:
        dropped = precision_columns(side.log)
        return replace(side, columns={k: v for k, v in side.columns.items() if k not in dropped})

    return [
        replace(without_precision(proxy), step=steps[0]),
        replace(true, columns=true.columns | precision_columns(true.log), step=steps[1]),
        *map(without_precision, others),
    ]


def _checked_rows(
    sides: Sequence[Side], names: Sequence[str], returns: ReturnColumns, warnings: list[str]
) -> pd.DataFrame:
    """Return the rows of all the sides in one order, or raise an error if their steps differ."""
    sources = [str(side.log.source) for side in sides]
    frames = [sides[0].rows(names, returns.proxy), sides[1].rows(names, returns.true)]
    proxy_steps = _steps_with_value(sides[0], frames[0], returns.proxy)
    true_steps = _steps_with_value(sides[1], frames[1], returns.true)
    require_same_scale(sources[0], proxy_steps, sources[1], true_steps)
    for side in sides[2:]:
        frame = side.rows(names)
        if len(frame) and is_same_scale(proxy_steps, frame.index.to_numpy()):
            frames.append(frame)
        elif len(frame):
            warnings.append(f"{side.log.source} counts other steps, so it was left out.")
    order = merged_order(sources, [frame.index.to_numpy() for frame in frames])
    return pd.concat(frames).iloc[order]


def _steps_with_value(side: Side, frame: pd.DataFrame, name: str) -> Floats:
    column = find_column(name, by_plain_name(side.columns))
    steps: Floats = frame.index[frame[column].notna()].to_numpy()
    if not len(steps):
        raise AuditError(f"{side.log.source} has no value of {column!r} yet.")
    return steps


def _row_kind(sides: Sequence[Side]) -> RowKind | None:
    """Return what a row stands for. The proxy's log decides, unless the truths overlap."""
    kinds = [side.log.row_kind for side in sides]
    return RowKind.ROLLING_MEAN if RowKind.ROLLING_MEAN in kinds else kinds[0]


def _description(sides: Sequence[Side]) -> str:
    first, *others = (f"{Path(side.log.source).name} ({side.log.format})" for side in sides)
    return f"{first} joined by step to {' and '.join(others)}"
