"""A file, or a folder of SB3 monitor files, as episodes."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.numbers import decimal_mark, read_numbers, require_filled
from proxy_audit.logs.sheet import Sheet, plain, read_sheet
from proxy_audit.records.columns import Floats, Ints
from proxy_audit.records.episodes import LENGTH, TRUNCATED, Episodes
from proxy_audit.records.settings import Settings

_HINT = "Name the right ones with --proxy and --true."


@dataclass(frozen=True)
class TableOptions:
    """Which columns of a table to read, and how."""

    proxy: str = "proxy_return"
    true: str = "true_return"
    decimal: str | None = None
    group: str | None = None
    parts: tuple[str, ...] = ("reward_*",)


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


def read_table(path: Path, columns: TableOptions, settings: Settings) -> Episodes:
    table = (_read_monitors if path.is_dir() else _read_file)(path, columns, settings)
    if not len(table):
        raise AuditError(f"{path} has a header but no episodes.")
    return table


def _returns(sheet: Sheet, columns: TableOptions, needed: list[str]) -> dict[str, Floats]:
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


def _read_file(path: Path, columns: TableOptions, settings: Settings) -> Episodes:
    required = [columns.proxy, columns.true, *([columns.group] if columns.group else [])]
    timing = ["start_step", "step", "env", "warmup"]
    sheet = read_sheet(path, required, [*timing, LENGTH, "l", TRUNCATED, *columns.parts], _HINT)
    if not "".join(sheet.columns.get("start_step", "")).strip():
        sheet.columns.pop("start_step", None)
    numbers = _returns(sheet, columns, ["start_step"])
    unwanted = set(map(plain, [*required, *timing]))
    envs, groups = sheet.columns.get("env"), sheet.columns.get(columns.group or "")
    details = {LENGTH if k == "l" else k: v for k, v in numbers.items() if plain(k) not in unwanted}
    episodes = Episodes(
        numbers[columns.proxy],
        numbers[columns.true],
        numbers.get("start_step", np.full(len(sheet.lines), np.nan)),
        group=np.array([name.strip() or None for name in groups], object) if groups else None,
        end_step=numbers.get("step"),
        env=as_codes([name.strip() for name in envs]) if envs else None,
    ).with_details(details)
    require_within_bounds(episodes, settings, sheet.where)
    return episodes.excluding(numbers["warmup"] > 0) if "warmup" in numbers else episodes


def _read_monitors(folder: Path, columns: TableOptions, settings: Settings) -> Episodes:
    files = [path for path in folder.iterdir() if path.name.lower().endswith("monitor.csv")]
    if not files:
        raise AuditError(
            f"{folder} holds neither a journal.jsonl nor any *monitor.csv. "
            "Give a run folder, a folder of SB3 monitor files, or a table."
        )
    tables = []
    for env, path in enumerate(sorted(files, key=lambda path: _natural(path.name))):
        table = _read_file(path, columns, settings)
        if (length := table.details.get(LENGTH)) is None:
            raise AuditError(f"{path} needs every episode's length in its column 'l'.")
        end, table = np.cumsum(length) * len(files), table.with_details({LENGTH: length})
        start = end - length * len(files)
        tables.append(replace(table, start_step=start, end_step=end, env=np.full(len(table), env)))
    return Episodes.concatenate([table for table in tables if table] or tables)
