"""This module turns the rows of one log into episodes."""

import shlex
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import EMPTY, Categories
from proxy_audit.logs.columns.choice import ReturnColumns, precision_sources
from proxy_audit.logs.columns.known_columns import ENV_COLUMN, START_STEP
from proxy_audit.logs.context.details import Context, DetailColumns
from proxy_audit.logs.log import Log, plain
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rolling import MEAN_LENGTH, as_rolling_means
from proxy_audit.logs.rows.blank_failures import require_failures_written, require_steady_labels
from proxy_audit.logs.rows.lone_tasks import LoneTasks
from proxy_audit.logs.rows.missing import Numbers, ProxyFiller, Rows, share_their_rows
from proxy_audit.logs.rows.mixed_runs import PHASE_COLUMN, cannot_pool, require_one_phase
from proxy_audit.logs.rows.pooling import Samples
from proxy_audit.logs.rows.row_order import order_by_step
from proxy_audit.logs.rows.step_choice import (
    EPISODE_COUNTER,
    are_summary_rows,
    changes,
    choose_steps,
    possible_counters,
)
from proxy_audit.logs.rows.stepless_order import stepless_order
from proxy_audit.logs.rows.study_design import (
    RUN_COLUMNS,
    SEED_COLUMN,
    TASK_COLUMNS,
    DesignReader,
    Roles,
    StudyDesign,
)
from proxy_audit.logs.step_scales import coverage_warnings, require_same_scale
from proxy_audit.logs.steps import (
    UnplacedCheckpoint,
    env_step_columns,
    last_step,
    step_columns,
    step_columns_in,
    steps_in_names,
    timeline,
)
from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import precision_of

if TYPE_CHECKING:
    import pandas as pd

_EXCLUSION_FLAGS = ("warmup", "abandoned")
_MONITOR_SECONDS = "t"


@dataclass(frozen=True)
class LogRows:
    """This class holds the episodes of one log, and what was noticed while reading them."""

    episodes: Episodes
    """The episodes are sorted by step, with two exceptions.

    If the steps come from the column `start_step`, the log's order is kept. If there are no steps,
    it is kept too, unless a column `episode` numbers the rows in another order.
    """
    step: str | None
    """The steps come from this column."""
    last_step: float
    """Training went on at least to this step, which may lie after the last return."""
    seconds: float
    """For a monitor file, this is the time from its opening to the end of its last episode."""
    blank_rows: int
    """This counts the rows with neither return. It is 0 for a log that has one metric to a row."""
    warnings: tuple[str, ...]
    context: Context
    cannot_pair: str | None = None
    """This says why --paired-by has no effect, if it was given and has none."""


def read_rows(
    log: Log, returns: ReturnColumns, options: TableOptions, settings: Settings
) -> LogRows:
    """Fetch the columns that an audit can use from a log, and return its rows as episodes."""
    return _RowReader(log, returns, options).read(settings)


class _RowReader:
    """This class fetches the useful columns of one log, and turns its rows into episodes."""

    def __init__(self, log: Log, returns: ReturnColumns, options: TableOptions) -> None:
        self._log = log
        self._options = options
        self._proxy = returns.proxy
        self._true = returns.true
        self._row_kind = returns.row_kind(log)
        self._group = options.group or log.group
        self._precision = precision_sources(log.columns, self._true, options)
        self._precision_columns = [x for x in self._precision.values() if isinstance(x, str)]

        named = (self._proxy, self._true, self._group, options.step, options.paired_by)
        required = [name for name in (*named, *self._precision_columns) if name]
        timing = [START_STEP, ENV_COLUMN, *_EXCLUSION_FLAGS, _MONITOR_SECONDS, MEAN_LENGTH]
        timing += [*step_columns_in(log), EPISODE_COUNTER, PHASE_COLUMN]
        labels = [
            name
            for name in (*RUN_COLUMNS, *TASK_COLUMNS, SEED_COLUMN)
            if not any(fnmatchcase(name, plain(part)) for part in options.parts)
        ]
        self._taken = [*required, *timing]
        self._labels = {*labels, ENV_COLUMN, PHASE_COLUMN, self._group, options.paired_by}
        """These columns name things, so they are not read as numbers."""
        self._details = DetailColumns(log, returns, options, taken=[*self._taken, *labels])
        known = {plain(name) for name in self._taken}
        self._counters = [name for name in possible_counters(log) if plain(name) not in known]
        self._frame = log.read(required, [*timing, *labels, *self._details.names, *self._counters])
        self._warnings = list(log.warnings)
        # With several envs in one log, steps go back and forth without any resume.
        self._may_resume = ENV_COLUMN not in self._frame
        self._last_step = -np.inf
        self._filler = ProxyFiller(
            self._proxy, self._true, never_filled=[*self._precision_columns, *_EXCLUSION_FLAGS]
        )

    def read(self, settings: Settings) -> LogRows:
        require_one_phase(self._log, self._frame, self._options)
        numbers = self._numbers()
        has_proxy = ~np.isnan(numbers[self._proxy])
        require_failures_written(self._log, self._frame[self._true], numbers[self._true], has_proxy)
        # This frees the memory of the columns that have been converted.
        self._frame = self._frame[[name for name in self._frame if name in self._labels]]
        has_return = self._has_return(numbers)
        if has_return.any() and np.isnan(numbers[self._proxy]).all():
            raise AuditError(
                f"{self._place(int(has_return.argmax()))}: {self._proxy} is empty, as it is in "
                "every row. Name the column that holds the proxy with --proxy."
            )
        step = self._step_column(numbers)
        settings.require_within_bounds(numbers[self._true], numbers[self._proxy], self._place)
        design = self._design(numbers, step)
        tasks = None if design.tasks is None else _task_codes(design.tasks)
        groups = Categories.of(self._frame[self._group]) if self._group else None
        if step is None or step == START_STEP:
            rows = self._in_given_order(numbers, step)
        else:
            rows = self._along_steps(numbers, step, design, tasks, groups)
        if not self._log.is_sparse:
            require_steady_labels(self._log, self._true, rows.numbers[self._true])
        episodes = self._episodes(rows, step, tasks, groups)
        return LogRows(
            episodes=episodes,
            step=step,
            last_step=self._last_step,
            seconds=np.max(rows.numbers.get(_MONITOR_SECONDS, np.nan), initial=0),
            blank_rows=0 if self._log.is_sparse else int(np.count_nonzero(~has_return)),
            warnings=(*self._warnings, *rows.warnings),
            context=self._details.context(rows.numbers, episodes),
            cannot_pair=design.cannot_pair,
        )

    def _place(self, row: int) -> str:
        return self._log.place(self._frame.index, row)

    def _has_return(self, numbers: Numbers) -> Flags:
        return ~(np.isnan(numbers[self._proxy]) & np.isnan(numbers[self._true]))

    def _require_filled(self, name: str, values: Floats, rows: Flags) -> None:
        """Raise an error if `values`, the column `name`, is NaN in any row that `rows` flags."""
        empty_rows = np.flatnonzero(rows & np.isnan(values))
        if len(empty_rows):
            raise AuditError(
                f"{self._place(empty_rows[0])}: {name} is empty. Only the returns may be left "
                "out: fill the cell in, or delete the row."
            )

    def _numbers(self) -> Numbers:
        """Return the fetched columns as numbers.

        A bad cell raises an error if the audit needs its column. Any other column with a bad cell
        is left out.
        """
        frame = self._frame
        steps = self._options.step or START_STEP
        needed = [
            x for x in (self._proxy, self._true, steps, *self._precision_columns) if x in frame
        ]
        numbers = {name: self._as_numbers(name) for name in needed}
        # Text in a row with no return is a remark, such as a footer, and no fault of its column.
        may_be_text = ~self._has_return(numbers)
        for name in frame.columns:
            if name in needed or name in self._labels:
                continue
            try:
                numbers[name] = self._as_numbers(name, may_be_text)
            except UnplacedCheckpoint:
                raise  # In the file's own order, checkpoint-1000 may come before checkpoint-200.
            except AuditError as error:
                if self._details.is_part(name):
                    self._warnings.append(f"The part {name!r} was not used. {error}")
                elif name in (*step_columns(), MEAN_LENGTH):
                    self._warnings.append(f"The column {name!r} was not used. {error}")
        return numbers

    def _as_numbers(self, name: str, may_be_text: Flags | None = None) -> Floats:
        """Return one column as numbers. Steps may also be names, such as "checkpoint-500"."""
        try:
            return self._log.numbers(self._frame[name], may_be_text)
        except AuditError:
            is_step = name == self._options.step or name in step_columns()
            if may_be_text is not None and name in step_columns():
                # A spreadsheet may have a word such as "Average" in place of a step.
                steps = self._log.numbers(self._frame[name], np.ones(len(self._frame), bool))
                if are_summary_rows(np.isnan(steps), ~may_be_text):
                    return steps
            in_names = steps_in_names(self._frame[name]) if is_step else None
            if in_names is None:
                raise
            return in_names

    def _step_column(self, numbers: Numbers) -> str | None:
        """Return the column that orders the rows, or None if there is no usable one."""
        has_proxy = ~np.isnan(numbers[self._proxy])
        if named := self._options.step:
            self._require_filled(named, numbers[named], has_proxy)
            return named if changes(numbers[named][has_proxy]) else None
        if START_STEP in numbers and not np.isnan(numbers[START_STEP]).all():
            return START_STEP
        choice = choose_steps(numbers, self._frame, has_proxy, self._counters)
        if choice.is_summary is not None:
            numbers[self._proxy][choice.is_summary] = np.nan
            numbers[self._true][choice.is_summary] = np.nan
            count = np.count_nonzero(choice.is_summary)
            first = self._place(int(choice.is_summary.argmax()))
            self._warnings.append(
                f"Rows with no step, such as totals or averages, were left out: {count:,}. The "
                f"first is at {first}."
            )
        self._warnings += choice.warnings
        return choice.column

    def _design(self, numbers: Numbers, step: str | None) -> StudyDesign:
        """Return how the rows divide into tasks. Raise an error if they come from several runs."""
        options = self._options
        steps = numbers[step] if step else np.arange(len(self._frame), dtype=float)
        taken = [name for name in self._taken if name not in (ENV_COLUMN, PHASE_COLUMN)]
        taken += [*options.parts, *options.split_columns, *filter(None, [step, self._group])]
        roles = Roles(
            self._true,
            options.paired_by,
            taken,
            has_steps=step is not None,
            may_resume=self._may_resume and step != START_STEP,
            are_means=self._row_kind is not None and not self._row_kind.is_episode,
        )
        rows = Samples(steps, numbers[self._proxy], numbers[self._true])
        design = DesignReader(self._log, self._frame, rows, roles).read()
        task = None if design.tasks is None else str(design.tasks.name)
        if design.divisions:
            raise cannot_pool(self._log, design.divisions, task, options)
        if design.tasks is not None and step:
            lone = LoneTasks.among(rows, _task_codes(design.tasks))
            are_counted = lone.do_worse and not options.paired_by
            self._warnings += lone.warnings(str(task), are_counted)
            if are_counted:
                return replace(design, tasks=None)
        for kinds in design.unlike_tasks:
            name = str(kinds.column.name)
            self._warnings.append(
                f"The verdict is on all tasks together, and {name!r} tells kinds of task: "
                f"{kinds.harm}. To see each kind, split by that column too."
            )
        if task and not options.paired_by:
            self._warnings.append(
                f"The same values of {task!r} recur from step to step. To show smaller changes by "
                f"comparing each only with itself, add {shlex.quote(f'--paired-by={task}')}"
            )
        return design

    def _in_given_order(self, numbers: Numbers, step: str | None) -> Rows:
        """Return the rows that have a return.

        The other rows are skipped, because loggers leave both returns empty when they log something
        else.
        """
        has_return = self._has_return(numbers)
        if step:
            self._require_filled(step, numbers[step], has_return)
            self._last_step = last_step(numbers[step], has_return)
        index: Ints | slice = slice(None) if has_return.all() else np.flatnonzero(has_return)
        if not step and (found := stepless_order(self._log, numbers, np.flatnonzero(has_return))):
            column, index = found
            self._warnings.append(f"The rows were not in order, so they were sorted by {column}.")
        _keep_rows(numbers, index)
        rows = Rows(index, numbers)
        lacks_proxy = np.isnan(numbers[self._proxy])
        if not lacks_proxy.any():
            return rows
        steps = numbers[step] if step else np.arange(len(lacks_proxy), dtype=float)
        return self._filler.filled(rows, steps, lacks_proxy)

    def _along_steps(
        self,
        numbers: Numbers,
        step: str,
        design: StudyDesign,
        tasks: Ints | None,
        groups: Categories | None,
    ) -> Rows:
        """Return the rows in order of their steps, each with a proxy."""
        has_proxy = ~np.isnan(numbers[self._proxy])
        may_resume = self._may_resume and not design.is_sorted_by_column
        line = timeline(numbers[step], has_proxy, may_resume)
        self._warnings += line.warnings
        self._last_step = last_step(line.steps, has_proxy)
        self._compare_scales(line.steps, has_proxy, ~np.isnan(numbers[self._true]))
        clusters = []
        if groups:
            clusters = [groups.codes.astype(float)]
        elif tasks is not None:
            clusters = [tasks.astype(float), line.steps]
        numbers[step] = line.steps
        index = order_by_step(line.steps, [numbers[x] for x in numbers if x != step], clusters)
        _keep_rows(numbers, index)
        rows = Rows(index, numbers)
        if has_proxy.all():
            return rows
        return self._filler.joined(rows, numbers[step], None if tasks is None else tasks[index])

    def _compare_scales(self, steps: Floats, has_proxy: Flags, has_true: Flags) -> None:
        """Refuse a truth that was logged apart from the proxy, and ends long before it."""
        if share_their_rows(has_proxy, has_true) and not self._log.is_sparse:
            return
        stands = ~np.isnan(steps)
        proxy_steps = steps[has_proxy & stands]
        true_steps = steps[has_true & stands]
        if not changes(true_steps):  # A first evaluation says nothing of the scale.
            return
        proxy = f"{self._proxy!r} in {self._log.source}"
        if true_steps.max() < proxy_steps.max():
            require_same_scale(proxy, proxy_steps, repr(self._true), true_steps)
        self._warnings += coverage_warnings(proxy, proxy_steps, repr(self._true), true_steps)

    def _episodes(
        self, rows: Rows, step: str | None, tasks: Ints | None, groups: Categories | None
    ) -> Episodes:
        """Return an episode for each of `rows`."""
        numbers = rows.numbers
        wanted = [name for name in ("step", MEAN_LENGTH, *_EXCLUSION_FLAGS) if name in numbers]
        filled = {name: numbers[name] for name in wanted if not np.isnan(numbers[name]).any()}
        envs = Categories.of(self._frame[ENV_COLUMN]) if ENV_COLUMN in self._frame else None
        given = {
            key: numbers[source] if isinstance(source, str) else source
            for key, source in self._precision.items()
        }
        precision = precision_of(numbers[self._true], given.get("count"), given.get("std"))
        # The code of an empty cell is -1, which picks the last entry.
        group_names = np.array([*groups.names, None], object) if groups else np.empty(0)
        episodes = Episodes(
            numbers[self._proxy],
            numbers[self._true],
            numbers[step] if step else np.full(len(numbers[self._proxy]), np.nan),
            group=group_names[groups.codes[rows.index]] if groups else None,
            end_step=filled.get("step") if step == START_STEP else None,
            env=None if envs is None else envs.codes[rows.index] - envs.codes.min(initial=0),
            count=precision.get("count"),
            std=precision.get("std"),
            row_kind=self._row_kind or (RowKind.MEAN if precision else RowKind.EPISODE),
            task=None if tasks is None else tasks[rows.index],
            is_paired=bool(self._options.paired_by),
            is_proxy_filled=rows.is_proxy_filled,
        )
        episodes = episodes.with_details(self._details.details(numbers))
        if self._row_kind is RowKind.ROLLING_MEAN:
            env_steps = episodes.start_step if step in env_step_columns() else None
            episodes = as_rolling_means(episodes, env_steps, filled.get(MEAN_LENGTH))
        for flag in _EXCLUSION_FLAGS:
            if flag in filled and (filled[flag] > 0).any():
                episodes = episodes.excluding(filled[flag] > 0)
        return episodes


def _keep_rows(numbers: Numbers, index: Ints | slice) -> None:
    """Replace each column by these rows of it, one at a time, so that the table is not doubled."""
    for name in numbers:
        numbers[name] = numbers[name][index]


def _task_codes(cells: "pd.Series") -> Ints:
    """Number the tasks. A row that names no task is taken for one that never recurs."""
    categories = Categories.of(cells)
    codes = categories.codes
    is_unnamed = codes == EMPTY
    codes[is_unnamed] = len(categories.names) + np.arange(np.count_nonzero(is_unnamed))
    return codes
