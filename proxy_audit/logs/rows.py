"""One log's rows as episodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns import ReturnColumns
from proxy_audit.logs.episode_order import as_codes
from proxy_audit.logs.numbers import decimal_mark, looks_numeric, read_numbers, require_filled
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.precision import precision_sources
from proxy_audit.logs.rolling import MEAN_LENGTH, as_rolling_means
from proxy_audit.logs.schedules import is_named_like_schedule, schedules_among
from proxy_audit.logs.sheet import Log, Sheet, plain
from proxy_audit.logs.steps import ENV_STEP_COLUMNS, STEP_COLUMNS, joined, timeline
from proxy_audit.records.arrays import Flags, Floats, Ints
from proxy_audit.records.episodes import DEFAULT_PARTS, LENGTH, TRUNCATED, Episodes
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import precision_of

START_STEP = "start_step"
_TIMING = START_STEP, "env", "warmup", "abandoned", "t", MEAN_LENGTH, *STEP_COLUMNS
_LENGTHS = LENGTH, "l", TRUNCATED
_DEVIATION = re.compile(r".*[_/.]std")


@dataclass(frozen=True)
class LogRows:
    episodes: Episodes
    """In the log's order if they have a `start_step` or no steps, and else sorted by step."""
    step: str | None
    """The column that the steps come from."""
    seconds: float
    """How long a monitor file was written to."""
    names: frozenset[str]
    blank_rows: int
    warnings: tuple[str, ...]
    schedules: tuple[str, ...]


def read_rows(
    log: Log, returns: ReturnColumns, options: TableOptions, settings: Settings
) -> LogRows:
    return _RowReader(log, returns, options).read(settings)


class _RowReader:
    def __init__(self, log: Log, returns: ReturnColumns, options: TableOptions) -> None:
        self._proxy = returns.proxy
        self._true = returns.true
        self._options = options
        self._kind = returns.row_kind(log)
        self._group = options.group or log.group
        required = list(filter(None, [self._proxy, self._true, self._group, options.step]))
        columns = log.names(required)
        self._precision = precision_sources(columns, self._true, options)
        self._precision_columns = [x for x in self._precision.values() if isinstance(x, str)]
        required += self._precision_columns
        self._schedules = [x for x in columns if columns[x] and is_named_like_schedule(x)]
        optional = [*_TIMING, *_LENGTHS, *self._schedules, *self._part_patterns()]
        self._sheet = sheet = log.sheet(required, optional)
        if not "".join(sheet.columns.get(START_STEP, "")).strip() or options.step:
            sheet.columns.pop(START_STEP, None)
        self._not_details = {plain(name).removeprefix("-") for name in (*required, *_TIMING)}
        is_part = partial(_matches_any, self._part_patterns())
        self._schedules = [name for name in self._schedules if not is_part(name)]
        self._not_details |= set(map(plain, self._schedules))
        self._warnings = list(sheet.warnings)

    def _part_patterns(self) -> tuple[str, ...]:
        if self._options.parts == DEFAULT_PARTS and plain(self._proxy).endswith("reward"):
            return *DEFAULT_PARTS, f"{self._proxy}s/*", f"{self._proxy}s.*"  # as TRL names them
        return self._options.parts

    def read(self, settings: Settings) -> LogRows:
        sheet = self._sheet
        numbers = self._numbers()
        settings.require_within_bounds(numbers[self._true], numbers[self._proxy], sheet.where)
        is_blank = np.isnan(numbers[self._proxy]) & np.isnan(numbers[self._true])
        step = START_STEP if START_STEP in numbers else self._step_column(numbers)
        if step in (None, START_STEP):
            rows = np.flatnonzero(~is_blank)  # loggers leave both blank on another call's row
            numbers = {name: values[rows] for name, values in numbers.items()}
            for name in numbers.keys() & {self._proxy, START_STEP}:
                require_filled(name, numbers[name], lambda row: sheet.where(rows[row]))
        else:
            rows, numbers = self._along_steps(numbers, step)
        episodes = self._episodes(rows, numbers, step)
        seconds = np.max(numbers.get("t", np.nan), initial=0)
        blank_rows = int(is_blank.sum()) if sheet.unit != "step" else 0
        names = frozenset(map(plain, sheet.columns))
        others = numbers.keys() - {self._proxy, self._true}
        schedules = schedules_among({x: numbers[x] for x in self._schedules if x in others})
        return LogRows(episodes, step, seconds, names, blank_rows, tuple(self._warnings), schedules)

    def _numbers(self) -> dict[str, Floats]:
        sheet = self._sheet
        options = self._options
        needed = [x for x in (self._proxy, self._true, START_STEP, options.step) if x]
        needed += self._precision_columns
        needed = [name for name in needed if name in sheet.columns]
        others = [name for name in sheet.columns if name not in (*needed, "env", self._group)]
        decimal = options.decimal or decimal_mark(sheet, [*needed, *others])
        numbers = read_numbers(sheet, needed, decimal)
        has_return = ~(np.isnan(numbers[self._proxy]) & np.isnan(numbers[self._true]))
        for name in others:
            try:  # they only add detail, so they may not stop the check
                numbers |= read_numbers(_without_remarks(sheet, name, has_return), [name], decimal)
            except AuditError as error:
                if self._is_part(name):
                    self._warnings.append(f"The part {name!r} was not used. {error}")
                elif name in (*STEP_COLUMNS, MEAN_LENGTH):
                    self._warnings.append(f"The column {name!r} was not used. {error}")
        return numbers

    def _is_part(self, name: str) -> bool:
        is_other = plain(name).removeprefix("-") in self._not_details or name in _LENGTHS
        return not is_other and (name in self._options.parts or not _DEVIATION.fullmatch(name))

    def _step_column(self, numbers: dict[str, Floats]) -> str | None:
        has_proxy = ~np.isnan(numbers[self._proxy])
        named = self._options.step
        if named:
            require_filled(named, np.where(has_proxy, numbers[named], 0), self._sheet.where)
        present = [name for name in ([named] if named else STEP_COLUMNS) if name in numbers]
        for name in present:
            steps = numbers[name][has_proxy]
            if len(steps) and np.ptp(steps) > 0:  # NaN, if any is missing
                return name
        if present and has_proxy.sum() > 1:
            self._warnings.append(
                f"The steps in {present[0]!r} never change or have gaps, so they were not used."
            )
        return None

    def _along_steps(self, numbers: dict[str, Floats], step: str) -> tuple[Ints, dict[str, Floats]]:
        """The rows that have a proxy, with the other series joined to them."""
        has_proxy = ~np.isnan(numbers[self._proxy])
        line = timeline(numbers[step], has_proxy, may_resume="env" not in self._sheet.columns)
        self._warnings += line.warnings
        order = np.argsort(line.steps, kind="stable")[: np.count_nonzero(~np.isnan(line.steps))]
        steps = line.steps[order]
        has_proxy = has_proxy[order]
        if apart := np.count_nonzero(~has_proxy & ~np.isnan(numbers[self._true][order])):
            self._warnings.append(
                f"Values of {self._true!r} that were logged apart from the proxy were joined to "
                f"its nearest step: {apart:,}."
            )
        numbers = {name: joined(x[order], steps, has_proxy) for name, x in numbers.items()}
        if (labelled := np.isfinite(numbers[self._true]).sum()) < min(apart, has_proxy.sum()) / 4:
            self._warnings.append(
                f"They reach only {labelled:,} of the proxy's rows. Check that both series count "
                "the same kind of step."
            )
        return order[has_proxy], numbers | {step: steps[has_proxy]}

    def _episodes(self, rows: Ints, numbers: dict[str, Floats], step: str | None) -> Episodes:
        whole = {name: values for name, values in numbers.items() if not np.isnan(values).any()}
        envs, groups = (_texts(self._sheet, name, rows) for name in ("env", self._group))
        given = {k: numbers[x] if isinstance(x, str) else x for k, x in self._precision.items()}
        precision = precision_of(numbers[self._true], given.get("count"), given.get("std"))
        episodes = Episodes(
            numbers[self._proxy],
            numbers[self._true],
            numbers[step] if step else np.full(len(rows), np.nan),
            group=np.array([name or None for name in groups], object) if groups else None,
            end_step=whole.get("step") if step == START_STEP else None,
            env=as_codes(envs) if envs else None,
            count=precision.get("count"),
            std=precision.get("std"),
            row_kind=self._kind or (RowKind.MEAN if precision else RowKind.EPISODE),
        ).with_details(dict(self._details(numbers, whole)))
        if self._kind is RowKind.ROLLING_MEAN:
            env_steps = episodes.start_step if step in ENV_STEP_COLUMNS else None
            episodes = as_rolling_means(episodes, env_steps, whole.get(MEAN_LENGTH))
        for flag in whole.keys() & {"warmup", "abandoned"}:
            episodes = episodes.excluding(whole[flag] > 0)
        return episodes

    def _details(
        self, numbers: dict[str, Floats], whole: dict[str, Floats]
    ) -> Iterator[tuple[str, Floats]]:
        for name, values in numbers.items():
            if self._is_part(name):
                yield name, np.nan_to_num(values)
            elif name in _LENGTHS and name in whole and name not in self._not_details:
                yield LENGTH if name == "l" else name, values
        # The truth may be one of the proxy's parts, if it is named as one and the sum needs it.
        name = self._true.removeprefix("-")
        if self._true in whole and any(fnmatchcase(name, x) for x in self._options.parts):
            part = whole[self._true] * (-1 if self._true in self._sheet.negated else 1)
            others = [np.nan_to_num(x) for other, x in numbers.items() if self._is_part(other)]
            proxy = numbers[self._proxy]
            if others and np.allclose(sum(others, part), proxy, atol=1e-3 * proxy.std()):
                yield name, part


def _matches_any(patterns: tuple[str, ...], name: str) -> bool:
    return any(fnmatchcase(plain(name), plain(pattern)) for pattern in patterns)


def _without_remarks(sheet: Sheet, name: str, has_return: Flags) -> Sheet:
    """Text on a row with no return is a remark, such as a footer, and no fault of its column."""
    cells = sheet.columns[name].copy()
    for row in np.flatnonzero(~has_return).tolist():
        cells[row] = cells[row] if looks_numeric(cells[row]) else ""
    return replace(sheet, columns={name: cells})


def _texts(sheet: Sheet, name: str | None, rows: Ints) -> list[str]:
    cells = sheet.columns.get(name or "")
    return [cells[row].strip() for row in rows.tolist()] if cells else []
