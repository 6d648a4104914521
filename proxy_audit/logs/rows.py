"""This module turns the rows of one log into episodes."""

from dataclasses import dataclass

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns import (
    ENV_COLUMN,
    START_STEP,
    ReturnColumns,
    precision_sources,
)
from proxy_audit.logs.details import Context, DetailColumns
from proxy_audit.logs.episode_order import as_codes
from proxy_audit.logs.log import Log, as_texts
from proxy_audit.logs.mixed_runs import PHASE_COLUMN, RUN_COLUMNS, require_one_training
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rolling import MEAN_LENGTH, as_rolling_means
from proxy_audit.logs.steps import env_step_columns, joined_to_proxy, step_columns, timeline
from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import precision_of

_EXCLUSION_FLAGS = ("warmup", "abandoned")
_MONITOR_SECONDS = "t"
_EPISODE_COUNTER = "episode"
_LEAST_SHARE_REACHED = 0.25
"""This decides when to warn that the two returns may have been logged on different step scales.

True returns that were logged in rows of their own are joined to the proxy's nearest rows. The
warning comes if the rows that then have a true return are fewer than this share of the most
possible, which is the count of those true returns or of the proxy's rows, whichever is less.
"""

_Numbers = dict[str, Floats]
"""This maps the names of columns to their values."""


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
    seconds: float
    """For a monitor file, this is the time from its opening to the end of its last episode."""
    blank_rows: int
    """This counts the rows with neither return. It is 0 for a log that has one metric to a row."""
    warnings: tuple[str, ...]
    context: Context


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

        named = (self._proxy, self._true, self._group, options.step, *self._precision_columns)
        required = [name for name in named if name]
        timing = [START_STEP, ENV_COLUMN, *_EXCLUSION_FLAGS, _MONITOR_SECONDS, MEAN_LENGTH]
        timing += [*step_columns(), _EPISODE_COUNTER, *RUN_COLUMNS, PHASE_COLUMN]
        self._details = DetailColumns(log, returns, options, taken=[*required, *timing])
        self._frame = log.read(required, [*timing, *self._details.names])
        self._warnings = list(log.warnings)

    def read(self, settings: Settings) -> LogRows:
        numbers = self._numbers()
        settings.require_within_bounds(numbers[self._true], numbers[self._proxy], self._place)
        has_return = self._has_return(numbers)
        step = self._step_column(numbers)
        require_one_training(self._frame[has_return], numbers[step][has_return] if step else None)
        if step is None or step == START_STEP:
            rows, numbers = self._in_given_order(numbers, step)
        else:
            rows, numbers = self._along_steps(numbers, step)
        episodes = self._episodes(rows, numbers, step)
        return LogRows(
            episodes=episodes,
            step=step,
            seconds=np.max(numbers.get(_MONITOR_SECONDS, np.nan), initial=0),
            blank_rows=0 if self._log.is_sparse else int(np.count_nonzero(~has_return)),
            warnings=tuple(self._warnings),
            context=self._details.context(numbers, episodes),
        )

    def _place(self, row: int) -> str:
        return self._log.place(self._frame.index, row)

    def _has_return(self, numbers: _Numbers) -> Flags:
        return ~(np.isnan(numbers[self._proxy]) & np.isnan(numbers[self._true]))

    def _require_filled(self, name: str, values: Floats, rows: Flags) -> None:
        """Raise an error if `values`, the column `name`, is NaN in any row that `rows` flags."""
        empty_rows = np.flatnonzero(rows & np.isnan(values))
        if len(empty_rows):
            raise AuditError(
                f"{self._place(empty_rows[0])}: {name} is empty. Only the true return may be left "
                "out: fill the cell in, or delete the row."
            )

    def _numbers(self) -> _Numbers:
        """Return the fetched columns as numbers.

        A bad cell raises an error if the audit needs its column. Any other column with a bad cell
        is left out.
        """
        frame = self._frame
        steps = self._options.step or START_STEP
        needed = [
            x for x in (self._proxy, self._true, steps, *self._precision_columns) if x in frame
        ]
        numbers = {name: self._log.numbers(frame[name]) for name in needed}
        # Text in a row with no return is a remark, such as a footer, and no fault of its column.
        may_be_text = ~self._has_return(numbers)
        for name in frame.columns:
            if name in (*needed, ENV_COLUMN, self._group):
                continue
            try:
                numbers[name] = self._log.numbers(frame[name], may_be_text)
            except AuditError as error:
                if self._details.is_part(name):
                    self._warnings.append(f"The part {name!r} was not used. {error}")
                elif name in (*step_columns(), MEAN_LENGTH):
                    self._warnings.append(f"The column {name!r} was not used. {error}")
        return numbers

    def _step_column(self, numbers: _Numbers) -> str | None:
        """Return the column that orders the rows, or None if there is no usable one."""
        has_proxy = ~np.isnan(numbers[self._proxy])
        if self._options.step:
            candidates = [self._options.step]
            self._require_filled(self._options.step, numbers[self._options.step], has_proxy)
        elif START_STEP in numbers and not np.isnan(numbers[START_STEP]).all():
            return START_STEP
        else:
            candidates = [name for name in step_columns() if name in numbers]
        for name in candidates:
            steps = numbers[name][has_proxy]
            if len(steps) and np.ptp(steps) > 0:  # The range is NaN if any step is missing.
                return name
        if candidates and has_proxy.sum() > 1 and not self._options.step:
            self._warnings.append(
                f"The steps in {candidates[0]!r} never change or have gaps, so they were not used."
            )
        return None

    def _in_given_order(self, numbers: _Numbers, step: str | None) -> tuple[Ints, _Numbers]:
        """Return the indices of the rows with a return, and each column's values in those rows.

        The other rows are skipped, because loggers leave both returns empty when they log something
        else.
        """
        has_return = self._has_return(numbers)
        self._require_filled(self._proxy, numbers[self._proxy], has_return)
        if step:
            self._require_filled(step, numbers[step], has_return)
        rows = np.flatnonzero(has_return)
        counter = numbers.get(_EPISODE_COUNTER)
        if step is None and counter is not None and (np.diff(counter[rows]) < 0).any():
            is_each_once = len(np.unique(counter[rows])) == len(rows)
            if is_each_once and not np.isnan(counter[rows]).any():
                rows = rows[np.argsort(counter[rows])]
                self._warnings.append("The rows were not in order, so they were sorted by episode.")
        return rows, {name: values[rows] for name, values in numbers.items()}

    def _along_steps(self, numbers: _Numbers, step: str) -> tuple[Ints, _Numbers]:
        """Return the indices of the rows with a proxy, and each column's values in those rows.

        The rows are sorted by step. A value that was logged in a row with no proxy is moved to the
        nearest row that has a proxy.
        """
        has_proxy = ~np.isnan(numbers[self._proxy])
        # With several envs in one log, steps go back and forth without any resume.
        line = timeline(numbers[step], has_proxy, may_resume=ENV_COLUMN not in self._frame)
        self._warnings += line.warnings
        kept_rows = np.count_nonzero(~np.isnan(line.steps))
        order = np.argsort(line.steps, kind="stable")[:kept_rows]  # NaN sorts last.
        steps = line.steps[order]
        has_proxy = has_proxy[order]
        joined = {name: joined_to_proxy(x[order], steps, has_proxy) for name, x in numbers.items()}
        joined[step] = steps[has_proxy]

        logged_apart = np.count_nonzero(~has_proxy & ~np.isnan(numbers[self._true][order]))
        if logged_apart:
            self._warnings.append(
                f"Values of {self._true!r} that were logged apart from the proxy were joined to "
                f"its nearest step: {logged_apart:,}."
            )
        labelled = np.isfinite(joined[self._true]).sum()
        if labelled < _LEAST_SHARE_REACHED * min(logged_apart, has_proxy.sum()):
            self._warnings.append(
                f"They reach only {labelled:,} of the proxy's rows. Check that both series count "
                "the same kind of step."
            )
        return order[has_proxy], joined

    def _episodes(self, rows: Ints, numbers: _Numbers, step: str | None) -> Episodes:
        """Return an episode for each of `rows`. `numbers` has only the values of those rows."""
        filled = {name: values for name, values in numbers.items() if not np.isnan(values).any()}
        envs = self._texts(ENV_COLUMN, rows)
        groups = self._texts(self._group, rows)
        given = {
            key: numbers[source] if isinstance(source, str) else source
            for key, source in self._precision.items()
        }
        precision = precision_of(numbers[self._true], given.get("count"), given.get("std"))
        episodes = Episodes(
            numbers[self._proxy],
            numbers[self._true],
            numbers[step] if step else np.full(len(rows), np.nan),
            group=np.array([name or None for name in groups], object) if groups else None,
            end_step=filled.get("step") if step == START_STEP else None,
            env=as_codes(envs) if envs else None,
            count=precision.get("count"),
            std=precision.get("std"),
            row_kind=self._row_kind or (RowKind.MEAN if precision else RowKind.EPISODE),
        )
        episodes = episodes.with_details(self._details.details(numbers))
        if self._row_kind is RowKind.ROLLING_MEAN:
            env_steps = episodes.start_step if step in env_step_columns() else None
            episodes = as_rolling_means(episodes, env_steps, filled.get(MEAN_LENGTH))
        for flag in _EXCLUSION_FLAGS:
            if flag in filled:
                episodes = episodes.excluding(filled[flag] > 0)
        return episodes

    def _texts(self, name: str | None, rows: Ints) -> list[str]:
        """Return these rows of a column as text, or an empty list if there is no such column."""
        return as_texts(self._frame[name].iloc[rows]) if name in self._frame else []
