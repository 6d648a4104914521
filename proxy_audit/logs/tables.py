"""A file, or a folder of SB3 monitor files, as episodes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.monitors import MonitorFile, in_rounds, is_monitor, joined, start_time
from proxy_audit.logs.numbers import decimal_mark, read_numbers, require_filled
from proxy_audit.logs.ordering import in_start_order
from proxy_audit.logs.rolling import MEAN_LENGTH, TIMESTEPS, as_rolling_means
from proxy_audit.logs.sheet import Sheet, plain, read_sheet
from proxy_audit.records.columns import Floats, Ints
from proxy_audit.records.episodes import (
    DEFAULT_PARTS,
    LENGTH,
    MOST_PARTS,
    TOO_MANY_PARTS,
    TRUNCATED,
    Episodes,
)
from proxy_audit.records.names import cost_warning
from proxy_audit.records.settings import Settings

_HINT = "Name the right ones with --proxy and --true."
_TIMING = "start_step", "step", "env", "warmup", "abandoned", "t", MEAN_LENGTH, TIMESTEPS
_FEWEST_RISES = 30


@dataclass(frozen=True)
class TableOptions:
    """Which columns of a table to read, and how."""

    proxy: str = "proxy_return"
    true: str = "true_return"
    decimal: str | None = None
    group: str | None = None
    parts: tuple[str, ...] = DEFAULT_PARTS


@dataclass(frozen=True)
class Table:
    episodes: Episodes
    """In order of their start."""
    warnings: tuple[str, ...] = ()


def require_within_bounds(
    episodes: Episodes, settings: Settings, where: Callable[[int], str]
) -> None:
    for name, values in (("true", episodes.true), ("proxy", episodes.proxy)):
        for row in () if np.isnan(values).all() else (np.nanargmin(values), np.nanargmax(values)):
            if problem := settings.out_of_bounds(**{name: values[row]}):
                raise AuditError(f"{where(int(row))} has {problem}")


def as_codes(names: list[str]) -> Ints:
    """Numbers from 0, in the order in which people count: 2 before 10."""
    order = sorted(set(names), key=_natural)
    codes = {name: code for code, name in enumerate(order)}
    return np.array([codes[name] for name in names], np.int64)


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def read_table(path: Path, columns: TableOptions, settings: Settings) -> Table:
    reader = _TableReader(columns, settings)
    episodes = reader.read_monitors(path) if path.is_dir() else reader.read_file(path)
    if not episodes:
        raise AuditError(f"{path} has a header but no episodes.")
    return Table(episodes, tuple(reader.warnings(episodes)))


class _TableReader:
    """Gives episodes in order of their start, and notes what the user should know about them."""

    def __init__(self, columns: TableOptions, settings: Settings) -> None:
        self._columns, self._settings = columns, settings
        self._blank_rows, self._many_envs, self._names = 0, False, set[str]()
        self._unusable: dict[str, str] = {}

    def read_file(self, path: Path) -> Episodes:
        episodes = self._read(path).episodes
        if is_monitor(path) and LENGTH in episodes.details and np.isnan(episodes.start_step).all():
            episodes = self._in_rounds(episodes) or episodes
        return in_start_order(episodes)

    def read_monitors(self, folder: Path) -> Episodes | None:
        paths = sorted(filter(is_monitor, folder.iterdir()), key=lambda path: _natural(path.name))
        if not paths:
            raise AuditError(
                f"{folder} holds neither a journal.jsonl nor any *monitor.csv. "
                "Give a run folder, a folder of SB3 monitor files, or a table."
            )
        files = [self._read(path) for path in paths]
        for path, file in zip(paths, files, strict=True):
            if LENGTH not in file.episodes.details:
                raise AuditError(f"{path} needs every episode's length in its column 'l'.")
        files = [file for file in files if file.episodes]
        return joined(files, self._in_rounds) if files else None

    def _in_rounds(self, episodes: Episodes) -> Episodes | None:
        rounds = in_rounds(episodes)
        self._many_envs |= rounds is not None
        return rounds

    def warnings(self, episodes: Episodes) -> Iterator[str]:
        true, parts = self._columns.true, self._columns.parts
        if self._blank_rows:
            yield f"Rows with neither return were skipped: {self._blank_rows:,}."
        if self._many_envs:
            yield (
                "A monitor file holds many envs in order of their episodes' ends. Its first rows, "
                "where short episodes are too common, were left out, and its steps are rough."
            )
        if warning := cost_warning(true, f"--true=-{true}"):
            yield warning
        changes = np.diff(episodes.true[episodes.labelled])
        if np.count_nonzero(changes) >= _FEWEST_RISES and (changes >= 0).all():
            yield (
                f"{true} never falls from one row to the next, as if it were a running total. "
                "If it is one, give each episode's own share of it."
            )
        for part in parts if parts != DEFAULT_PARTS else ():
            if not any(
                fnmatchcase(name, plain(part)) or name == plain(part) for name in self._names
            ):
                yield f"--part {part!r} matches no column, so it was not used."
        yield from (
            f"The part {name!r} was not used. {why}" for name, why in self._unusable.items()
        )
        if len(episodes.parts) > MOST_PARTS:
            yield TOO_MANY_PARTS

    def _read(self, path: Path) -> MonitorFile:
        columns = self._columns
        required = [columns.proxy, columns.true, *([columns.group] if columns.group else [])]
        optional = [*_TIMING, LENGTH, "l", TRUNCATED, *columns.parts]
        sheet = read_sheet(path, required, optional, _HINT)
        if not "".join(sheet.columns.get("start_step", "")).strip():
            sheet.columns.pop("start_step", None)
        self._names.update(map(plain, sheet.columns))
        unwanted = {plain(name).removeprefix("-") for name in (*required, *_TIMING)}
        sheet, numbers = self._numbers(sheet, unwanted)
        envs, groups = sheet.columns.get("env"), sheet.columns.get(columns.group or "")
        details = {k: v for k, v in numbers.items() if plain(k).removeprefix("-") not in unwanted}
        episodes = Episodes(
            numbers[columns.proxy],
            numbers[columns.true],
            numbers.get("start_step", np.full(len(sheet.lines), np.nan)),
            group=np.array([name.strip() or None for name in groups], object) if groups else None,
            end_step=numbers.get("step"),
            env=as_codes([name.strip() for name in envs]) if envs else None,
        ).with_details({LENGTH if name == "l" else name: v for name, v in details.items()})
        require_within_bounds(episodes, self._settings, sheet.where)
        if any("rollout/" in plain(name) for name in (columns.proxy, columns.true)):
            episodes = as_rolling_means(episodes, numbers)
        for flag in numbers.keys() & {"warmup", "abandoned"}:
            episodes = episodes.excluding(numbers[flag] > 0)
        began = start_time(path) if is_monitor(path) else np.nan
        return MonitorFile(episodes, began, began + np.max(numbers.get("t", np.nan), initial=0))

    def _numbers(self, sheet: Sheet, not_parts: set[str]) -> tuple[Sheet, dict[str, Floats]]:
        """The rows that have a return, with their returns, steps and other columns of numbers."""
        columns = self._columns
        names = [columns.proxy, columns.true, *({"start_step"} & sheet.columns.keys())]
        others = [name for name in sheet.columns if name not in (*names, "env", columns.group)]
        decimal = columns.decimal or decimal_mark(sheet, [*names, *others])
        numbers = read_numbers(sheet, names, decimal)
        # Loggers leave both blank on a row that another call wrote.
        if (blank := np.isnan(numbers[columns.proxy]) & np.isnan(numbers[columns.true])).any():
            self._blank_rows += int(blank.sum())
            sheet = sheet.keeping((~blank).tolist())
            numbers = {name: values[~blank] for name, values in numbers.items()}
        for name in [names[0], *names[2:]]:
            require_filled(sheet, name, numbers[name])
        for name in others:
            is_part = name not in (*not_parts, LENGTH, "l", TRUNCATED)
            try:  # they only add detail, so they may not stop the check
                column = read_numbers(sheet, [name], decimal)[name]
                if not is_part:
                    require_filled(sheet, name, column)
                numbers[name] = np.nan_to_num(column)
            except AuditError as error:
                if is_part:
                    self._unusable[name] = str(error)
        return sheet, numbers
