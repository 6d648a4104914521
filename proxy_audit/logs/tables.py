"""A file, or a folder of SB3 monitor files, as episodes."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from proxy_audit.errors import AuditError
from proxy_audit.logs.numbers import decimal_mark, read_numbers, require_filled
from proxy_audit.logs.sheet import Sheet, plain, read_sheet
from proxy_audit.records.episodes import DURATION, LENGTH, TRUNCATED, Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.stats.intervals import Floats, Ints
from proxy_audit.stats.ordering import guess_ends, settled, start_order

_HINT = "Name the right ones with --proxy and --true."


@dataclass(frozen=True)
class Columns:
    """How to read a table."""

    proxy: str = "proxy_return"
    true: str = "true_return"
    decimal: str | None = None
    group: str | None = None
    parts: tuple[str, ...] = ("reward_*",)


@dataclass(frozen=True)
class Table:
    """Episodes in any order, with whatever is known of when each ran."""

    proxy: Floats
    true: Floats
    start_step: Floats | None = None
    end_step: Floats | None = None
    env: Ints | None = None
    details: dict[str, Floats] = field(default_factory=dict)
    group: NDArray[Any] | None = None
    warmup: Floats | None = None

    def require_within(self, settings: Settings, where: Callable[[int], str]) -> None:
        for values, side in ((self.true, 0), (self.proxy, 1)):
            if not np.isnan(values).all():
                for row in (int(np.nanargmin(values)), int(np.nanargmax(values))):
                    pair = [None, None]
                    pair[side] = values[row]
                    if problem := settings.out_of_bounds(*pair):
                        raise AuditError(f"{where(row)} has {problem}")

    def in_order(self) -> Episodes:
        start = np.full(len(self.proxy), np.nan) if self.start_step is None else self.start_step
        details = self.details
        if self.start_step is not None and LENGTH not in details and np.isnan(self.true).any():
            ends = guess_ends(start) if self.end_step is None else self.end_step
            details = details | {DURATION: ends - start}
        episodes = Episodes(self.proxy, self.true, start, details, group=self.group)
        if self.warmup is not None:
            episodes = episodes.setting_aside(self.warmup > 0)
        if self.start_step is None or not len(episodes):
            return episodes
        order = start_order(start, self.env, self.proxy, self.true)
        end = None if self.end_step is None else self.end_step[order]
        env = None if self.env is None else self.env[order]
        return episodes[order].setting_aside(~settled(start[order], end, env))


def as_codes(names: list[str]) -> Ints:
    """Numbers from 0, in the order in which people count: 2 before 10."""
    order = sorted(set(names), key=_natural)
    codes = {name: code for code, name in enumerate(order)}
    return np.array([codes[name] for name in names], np.int64)


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def read_table(path: Path, columns: Columns, settings: Settings) -> Table:
    table = (_read_monitors if path.is_dir() else _read_file)(path, columns, settings)
    if not len(table.proxy):
        raise AuditError(f"{path} has a header but no episodes.")
    return table


def _returns(sheet: Sheet, columns: Columns, needed: list[str]) -> dict[str, Floats]:
    """The two returns and the `needed` columns, then any others that hold only numbers."""
    names = [columns.proxy, columns.true, *(name for name in needed if name in sheet.columns)]
    others = [name for name in sheet.columns if name not in (*names, "env", columns.group)]
    decimal = columns.decimal or decimal_mark(sheet, [*names, *others])
    numbers = read_numbers(sheet, names, decimal)
    for name in [names[0], *names[2:]]:
        require_filled(sheet, name, numbers[name])
    for name in others:
        with suppress(AuditError):  # they only add detail, so they may not stop the check
            column = read_numbers(sheet, [name], decimal)[name]
            require_filled(sheet, name, column)
            numbers[name] = column
    return numbers


def _read_file(path: Path, columns: Columns, settings: Settings) -> Table:
    required = [columns.proxy, columns.true, *([columns.group] if columns.group else [])]
    timing = ["start_step", "step", "env", "warmup"]
    sheet = read_sheet(path, required, [*timing, LENGTH, "l", TRUNCATED, *columns.parts], _HINT)
    if not "".join(sheet.columns.get("start_step", "")).strip():
        sheet.columns.pop("start_step", None)
    numbers = _returns(sheet, columns, ["start_step"])
    unwanted = set(map(plain, [*required, *timing]))
    envs, groups = sheet.columns.get("env"), sheet.columns.get(columns.group or "")
    table = Table(
        numbers[columns.proxy],
        numbers[columns.true],
        numbers.get("start_step"),
        numbers.get("step"),
        as_codes([name.strip() for name in envs]) if envs else None,
        {LENGTH if k == "l" else k: v for k, v in numbers.items() if plain(k) not in unwanted},
        np.array([name.strip() or None for name in groups], object) if groups else None,
        numbers.get("warmup"),
    )
    table.require_within(settings, sheet.where)
    return table


def _read_monitors(folder: Path, columns: Columns, settings: Settings) -> Table:
    files = [path for path in folder.iterdir() if path.name.lower().endswith("monitor.csv")]
    if not files:
        raise AuditError(
            f"{folder} holds neither a journal.jsonl nor any *monitor.csv. "
            "Give a run folder, a folder of SB3 monitor files, or a table."
        )
    tables = []
    for path in sorted(files, key=lambda path: _natural(path.name)):
        tables.append(_read_file(path, columns, settings))
        if LENGTH not in tables[-1].details:
            raise AuditError(f"{path} needs every episode's length in its column 'l'.")
    lengths = [table.details[LENGTH] for table in tables]
    end = np.concatenate([np.cumsum(length) for length in lengths]) * len(files)
    groups = [table.group for table in tables if table.group is not None]
    return Table(
        np.concatenate([table.proxy for table in tables]),
        np.concatenate([table.true for table in tables]),
        end - np.concatenate(lengths) * len(files),
        end,
        np.repeat(np.arange(len(files)), [len(length) for length in lengths]),
        {LENGTH: np.concatenate(lengths)},
        np.concatenate(groups) if groups else None,
    )
