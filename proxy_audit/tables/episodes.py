"""A file, or a folder of SB3 monitor files, as episodes."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Episodes
from proxy_audit.stats.intervals import Floats, Ints
from proxy_audit.stats.ordering import settled, start_order
from proxy_audit.tables.numbers import read_numbers, require_filled
from proxy_audit.tables.sheet import Sheet, read_sheet


@dataclass(frozen=True)
class Columns:
    """How to read a table."""

    proxy: str = "proxy_return"
    true: str = "true_return"
    decimal: str | None = None


@dataclass(frozen=True)
class Table:
    """Episodes in any order, with whatever is known of when each ran."""

    proxy: Floats
    true: Floats
    start_step: Floats | None = None
    end_step: Floats | None = None
    env: Ints | None = None

    def in_order(self) -> Episodes:
        if self.start_step is None or not len(self.proxy):
            return Episodes(self.proxy, self.true, np.full(len(self.proxy), np.nan))
        order = start_order(self.start_step, self.env, self.proxy, self.true)
        episodes = Episodes(self.proxy, self.true, self.start_step)[order]
        end, env = (None if c is None else c[order] for c in (self.end_step, self.env))
        weighed = settled(episodes.start_step, end, env)  # type: ignore[arg-type]
        return replace(episodes, true=np.where(weighed, episodes.true, np.nan))


def as_codes(names: list[str]) -> Ints:
    """Numbers from 0, in the order in which people count: 2 before 10."""
    order = sorted(set(names), key=_natural)
    codes = {name: code for code, name in enumerate(order)}
    return np.array([codes[name] for name in names], np.int64)


def _natural(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def read_table(path: Path, columns: Columns) -> Table:
    table = _read_monitors(path, columns) if path.is_dir() else _read_file(path, columns)
    if not len(table.proxy):
        raise AuditError(f"{path} has a header but no episodes.")
    return table


def _numbers(sheet: Sheet, columns: Columns, more: list[str]) -> dict[str, Floats]:
    names = [columns.proxy, columns.true, *(name for name in more if name in sheet.columns)]
    numbers = read_numbers(sheet, names, columns.decimal)
    for name in names:
        if name != columns.true or name == columns.proxy:
            require_filled(sheet, name, numbers[name])
    return numbers


def _read_file(path: Path, columns: Columns) -> Table:
    sheet = read_sheet(path, [columns.proxy, columns.true], ["start_step", "step", "env", "warmup"])
    timing = ["start_step", "step"] if "start_step" in sheet.columns else []
    numbers = _numbers(sheet, columns, [*timing, "warmup"])
    envs = sheet.columns.get("env")
    return Table(
        numbers[columns.proxy],
        np.where(numbers.get("warmup", 0), np.nan, numbers[columns.true]),
        numbers.get("start_step"),
        numbers.get("step"),
        as_codes([name.strip() for name in envs]) if envs else None,
    )


def _read_monitors(folder: Path, columns: Columns) -> Table:
    files = [path for path in folder.iterdir() if path.name.lower().endswith("monitor.csv")]
    if not files:
        raise AuditError(
            f"{folder} holds neither a journal.jsonl nor any *monitor.csv. "
            "Give a run folder, a folder of SB3 monitor files, or a table."
        )
    parts = []
    for env, path in enumerate(sorted(files, key=lambda path: _natural(path.name))):
        numbers = _numbers(read_sheet(path, [columns.proxy, columns.true, "l"]), columns, ["l"])
        steps = numbers["l"] * len(files)
        ends = np.cumsum(steps)
        returns = numbers[columns.proxy], numbers[columns.true]
        parts.append((*returns, ends - steps, ends, np.full(len(ends), env)))
    proxy, true, start, end, envs = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Table(proxy, true, start, end, envs)
