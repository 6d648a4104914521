"""This module sorts the tables of a JSON document into runs, and joins the tables of each run.

Tables with much the same columns are different runs, such as the arms of an experiment. Tables with
different columns, and those that are named for training and evaluation, describe one run.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.json_logs.json_tables import (
    DEEPEST,
    MOST_TABLES,
    STEP,
    JsonTable,
    Keys,
    Row,
    flattened,
    is_step_column,
    steps_in,
    tables_in,
)
from proxy_audit.logs.formats.loaded import log_of_dicts
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import Log, listed, plain
from proxy_audit.records.reading import RowKind

_TRAINER_HISTORY = "log_history"
_ROLE = re.compile(
    r"(?<![a-z])(train(ing)?|eval(uation)?s?|val(id(ation)?)?|test|held.?out"
    r"|history|logs?|metrics|results|curves?|trajectory)(?![a-z])",
    re.I,
)
"""These words in a key say which side of a run a table shows, and not which run it is."""


@dataclass(frozen=True)
class JsonRun:
    """A `JsonRun` holds the tables on one training."""

    name: str
    tables: Sequence[JsonTable]

    def as_log(self, path: Path, hints: Hints) -> Log:
        """Return the tables as one log, or raise an error if it is not clear how they match."""
        source = f"{path} ({self.name})" if self.name else str(path)
        wanted = _wanted(hints)
        tables, unit = _joinable(source, self.tables, wanted)
        rows: list[Row] = []
        places: list[int | str] = []
        for table, names in zip(tables, _column_names(source, tables, wanted), strict=True):
            rows += _renamed_rows(table, names, unit, is_alone=len(tables) == 1)
            numbers = range(1, len(table.rows) + 1)
            places += (f"{n} of {table.name!r}" for n in numbers) if table.keys else numbers
        log = log_of_dicts(source, _description(tables), rows, pd.Index(places, name="entry"))
        if left_out := [table for table in self.tables if all(table is not x for x in tables)]:
            log.warnings.append(
                f"These share no steps with the rest, and were not read: {_shown(left_out)}."
            )
        row_kind = RowKind.MEAN if _is_trainer_state(tables) else None
        return replace(log, row_kind=row_kind, is_sparse=len(tables) > 1)


def runs_in(document: Any, hints: Hints) -> list[JsonRun]:
    """Return the runs in a document. Raise a `ValueError` that says why, if there are none."""
    if isinstance(document, dict) and isinstance(document.get(_TRAINER_HISTORY), list):
        rows = [flattened(entry) for entry in document[_TRAINER_HISTORY]]
        return [JsonRun("", [JsonTable((_TRAINER_HISTORY,), rows)])]
    wanted = _wanted(hints)
    tables = list(islice(tables_in(document, wanted), MOST_TABLES + 1))
    if len(tables) > MOST_TABLES:
        raise ValueError(f"it has more than the limit of {MOST_TABLES:,} tables")
    tables = _worth_reading(tables, wanted)
    if not tables:
        raise ValueError(f"it has no rows of numbers, at the top or under up to {DEEPEST} keys")
    run_keys = _keys_of_runs(tables)
    by_run = defaultdict(list)
    for table in tables:
        words = (_without_role(key) for key in table.keys if key in run_keys)
        by_run["/".join(filter(None, words))].append(table)
    runs = [JsonRun(name, its_tables) for name, its_tables in by_run.items()]
    runs = [run for run in runs if any(_offered(x, wanted) for x in run.tables)] or runs
    if len(runs) == 1:
        return runs
    if steps_in(run.name for run in runs) and not any(STEP in x.counters for x in tables):
        return [_run_of_samples(runs)]
    return [replace(run, name=run.name or run.tables[0].name or "top") for run in runs]


def _run_of_samples(pieces: Sequence[JsonRun]) -> JsonRun:
    """Return one run of tables that have no steps, but lie under keys such as "step_20"."""
    names = [piece.name for piece in pieces]
    if all(map(str.isdigit, names)):
        raise ValueError(f"its keys {listed(names)} may be steps or runs, as no row has a step")
    rows_by_keys: dict[Keys, list[Row]] = defaultdict(list)
    for step, piece in sorted(zip(steps_in(names), pieces, strict=True), key=lambda x: x[0]):
        for table in piece.tables:
            keys = tuple(key for key in table.keys if _without_role(key) != piece.name)
            rows_by_keys[keys] += [row | {STEP: step} for row in table.rows]
    return JsonRun("", [JsonTable(keys, rows) for keys, rows in rows_by_keys.items()])


def _wanted(hints: Hints) -> set[str]:
    return {plain(name).removeprefix("-") for name in hints.expected_columns}


def _offered(table: JsonTable, wanted: Collection[str]) -> set[str]:
    """Return the wanted names that a table has. A name may begin with keys, as in "eval.gold"."""
    prefixes = ["", *(f"{plain(key)}." for key in table.keys)]
    columns = set(map(plain, table.columns))
    return {name for name in wanted if any(name.removeprefix(x) in columns for x in prefixes)}


def _worth_reading(tables: list[JsonTable], wanted: Collection[str]) -> list[JsonTable]:
    """Return the tables of numbers. If some have steps, the others are settings or samples."""
    tables = [table for table in tables if table.measures or _offered(table, wanted)]
    with_steps = [table for table in tables if table.counters]
    if not with_steps:
        return tables
    missing = set(wanted).difference(*(_offered(table, wanted) for table in with_steps))
    return [table for table in tables if table.counters or _offered(table, missing)]


def _keys_of_runs(tables: Sequence[JsonTable]) -> set[str]:
    """Return the keys in which tables with much the same columns differ."""
    keys: set[str] = set()
    for table in tables:
        alike = [set(other.keys) for other in tables if _are_alike(table, other)]
        keys |= set(table.keys) - set(table.keys).intersection(*alike)
    return keys


def _are_alike(one: JsonTable, other: JsonTable) -> bool:
    fewest = min(len(one.measures), len(other.measures))
    return 2 * len(one.measures & other.measures) > fewest


def _without_role(key: str) -> str:
    return _ROLE.sub("", key).strip(" _-./")


def _joinable(
    source: str, tables: Sequence[JsonTable], wanted: Collection[str]
) -> tuple[list[JsonTable], str | None]:
    """Return the tables that can be put on one axis, and the unit of that axis, if there is one.

    The first table is the one with the most wanted columns, or else with the most numbers.
    """

    def merit(table: JsonTable) -> tuple[int, int]:
        return len(_offered(table, wanted)), len(table.rows) * len(table.measures)

    main, *others = sorted(tables, key=merit, reverse=True)
    units = Counter(unit for table in tables for unit in table.counters)
    unit = max(main.counters, key=lambda unit: (units[unit], unit == STEP), default=None)
    joined = [main, *(table for table in others if unit in table.counters)]
    missing = set(wanted).difference(*(_offered(table, wanted) for table in joined))
    if apart := [table for table in others if _offered(table, missing)]:
        raise AuditError(
            f"{source} has its columns in tables that share no steps, so their rows cannot be "
            f"matched: {_shown([main, *apart])}. Give each of them a 'step'."
        )
    return joined, unit


def _column_names(
    source: str, tables: Sequence[JsonTable], wanted: Collection[str]
) -> list[dict[str, str]]:
    """Return each table's new names for its columns.

    A column's name begins with its table's key if another table has that column too, or if the user
    asked for it so.
    """
    shared_keys = set(tables[0].keys).intersection(*(table.keys for table in tables))
    counts = Counter(name for table in tables for name in table.measures)
    renamings = []
    for table in tables:
        own_keys = [key for key in table.keys if key not in shared_keys] or table.keys[-1:]
        in_full = {name: ".".join([*own_keys, name]) for name in table.columns}
        renamings.append(
            {x: y for x, y in in_full.items() if counts[plain(x)] > 1 or plain(y) in wanted}
        )
    for name in sorted(wanted):
        choices = [new for each in renamings for old, new in each.items() if plain(old) == name]
        if len(choices) > 1 and name not in map(plain, choices):
            raise AuditError(
                f"{source} has {name!r} in several tables. Name one of these: {listed(choices)}."
            )
    return renamings


def _renamed_rows(
    table: JsonTable, names: dict[str, str], unit: str | None, is_alone: bool
) -> Sequence[Row]:
    """Return a table's rows under their new names, with a column of steps if they need one."""
    counter = table.counters.get(unit or "")
    if is_alone and (unit != STEP or is_step_column(counter or "")):
        counter = None
    if not names and counter in (None, STEP):
        return table.rows
    rows = [{names.get(name, name): cell for name, cell in row.items()} for row in table.rows]
    if counter:
        for row in rows:
            # A counter that is written "Step" must not become a second column of that name.
            row[STEP] = row.pop(counter, None) if plain(counter) == STEP else row.get(counter)
    return rows


def _is_trainer_state(tables: Sequence[JsonTable]) -> bool:
    return tables[0].keys[-1:] == (_TRAINER_HISTORY,)


def _description(tables: Sequence[JsonTable]) -> str:
    if _is_trainer_state(tables):
        return "a trainer's state"
    names = list(dict.fromkeys(table.name for table in tables if table.keys))
    return f"the JSON under {listed(names)}" if names else "a JSON table"


def _shown(tables: Sequence[JsonTable]) -> str:
    """Return words that tell tables apart. Lists side by side have no key but their own names."""
    return listed([f"{x.name} ({len(x.rows):,} rows of {x.columns[-1]})".strip() for x in tables])
