"""This module finds the tables in a JSON document, wherever they lie and however they are laid out.

A table may be a list of objects, an object that is keyed by step, or lists side by side.
"""

import hashlib
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, pairwise
from typing import Any

from proxy_audit.logs.formats.loaded import is_number
from proxy_audit.logs.log import as_number, plain
from proxy_audit.logs.steps import step_columns

DEEPEST = 8
"""A table is looked for under at most this many keys."""
MOST_TABLES = 1_000
LONGEST_TEXT = 80
"""A string with more characters than this is kept only as its beginning and a hash."""
STEP = "step"
_MOST_COUNTERS = 8
"""Only this many columns that are named like counters are tried, which bounds the time."""
_COUNTER = re.compile(
    r"(?:.*[_/.])?(?:time|env)?(step|iter|update|epoch|round|episode|checkpoint)(?:ation)?s?"
)
_STEP_KEY = re.compile(
    r"(?:(?:global.)?step|iter(?:ation)?|update|epoch|round|checkpoint|ckpt)?"
    r"[-_ =]?(\d{1,15})(\.0)?",
    re.I,
)
_NOT_BY_STEP = re.compile(r"(.*_)?(seed|run|arm|trial|fold|task|problem|id)s?")
"""The numbers that key an object with such a name are no steps."""
_NAMING_KEYS = ("run_name", "name", "run", "run_id", "arm", "condition", "label", "id")
_NUMBERING_KEYS = ("seed", STEP)

Keys = tuple[str, ...]
Row = dict[str, Any]
_Lists = dict[str, list[Any]]


@dataclass(frozen=True)
class JsonTable:
    """A `JsonTable` is a list of rows that lies somewhere in a document."""

    keys: Keys
    """These keys lead from the top of the document to the table."""
    rows: Sequence[Row]

    @property
    def name(self) -> str:
        return ".".join(self.keys)

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row))

    @cached_property
    def counters(self) -> dict[str, str]:
        """Map each unit that numbers the rows, such as "step" or "epoch", to its column."""
        counters: dict[str, str] = {}
        for name in _named_like_counters(self.columns):
            if _counts(name, [row.get(name) for row in self.rows]):
                counters.setdefault(_unit(name), name)
        return counters

    @cached_property
    def measures(self) -> frozenset[str]:
        """Return the normalised names of the columns that hold numbers, except for counters."""
        names = {name for row in self.rows for name, cell in row.items() if is_number(cell)}
        return frozenset(plain(name) for name in names if not _unit(name))


def _named_like_counters(names: Iterable[str]) -> list[str]:
    """Return the names that may be those of counters, with the likeliest first."""
    found = sorted(filter(_unit, names), key=lambda x: (plain(x) != STEP, not is_step_column(x)))
    return found[:_MOST_COUNTERS]


def _unit(name: str) -> str:
    """Return what a column's name says that it counts, or "" if it is not named like a counter."""
    if match := _COUNTER.fullmatch(plain(name)):
        return match[1]
    return STEP if is_step_column(name) else ""


def is_step_column(name: str) -> bool:
    """Return whether a column of this name orders the rows of any log."""
    return name in step_columns() or plain(name) == STEP


def _counts(name: str, cells: Sequence[Any]) -> bool:
    """Return whether a column numbers the rows. One named "steps" may hold episodes' lengths."""
    numbers = [float(as_number(cell) or 0) for cell in cells if is_number(cell)]
    if is_step_column(name):
        return bool(numbers)
    return len(set(numbers)) > 1 and all(a <= b for a, b in pairwise(numbers))


def tables_in(
    value: Any, wanted: Collection[str], keys: Keys = (), outer_counters: _Lists | None = None
) -> Iterator[JsonTable]:
    """Yield the tables in a JSON value, which lies under `keys`.

    `wanted` has the normalised names of the columns that the user asked for. `outer_counters` has
    the lists of steps further out, which several runs may share.
    """
    if len(keys) > DEEPEST:
        return
    if isinstance(value, list):
        yield from _tables_in_list(value, wanted, keys, outer_counters or {})
    elif isinstance(value, dict):
        yield from _tables_in_object(value, wanted, keys, outer_counters or {})


def _tables_in_list(
    items: list[Any], wanted: Collection[str], keys: Keys, counters: _Lists
) -> Iterator[JsonTable]:
    items = [item for item in items if item is not None]
    if items and all(isinstance(item, dict) for item in items):
        named = dict(zip(_run_names(items), items, strict=True))
        runs = _tables_of_runs(named, wanted, keys, counters)
        yield from runs or [_table(keys, [flattened(item) for item in items])]
    elif keys and len(items) > 1 and all(map(_is_step_and_value, items)):
        if all(before[0] < after[0] for before, after in pairwise(items)):
            yield JsonTable(keys, [{STEP: step, keys[-1]: value} for step, value in items])
    elif all(isinstance(item, list) and item and isinstance(item[0], dict) for item in items):
        for number, item in enumerate(items, 1):
            yield from tables_in(item, wanted, (*keys, f"#{number}"), counters)
    elif len(others := [item for item in items if not isinstance(item, dict)]) < len(items) / 2:
        raise ValueError(f"a list of objects also holds {_shortened(repr(others[0]))}")


def _is_step_and_value(item: Any) -> bool:
    is_pair = isinstance(item, list) and len(item) == 2
    return is_pair and isinstance(item[0], int) and as_number(item[1]) is not None


def _tables_of_runs(
    items: dict[str, Row], wanted: Collection[str], keys: Keys, counters: _Lists
) -> Iterator[JsonTable] | None:
    """Return the tables in named objects that are runs, or None if they are the rows of a table.

    A row may hold lists too, such as its samples.
    """
    nested = (name for name, item in items.items() if any(map(_is_nested, item.values())))
    first = next(nested, None)
    if first is None:
        return None
    inner = list(islice(tables_in(items[first], wanted, (*keys, first), counters), MOST_TABLES + 1))
    inside = {name for table in inner for name in table.measures.intersection(wanted)}
    if not inside and not any(table.counters for table in inner):
        return None
    outer = JsonTable(keys, [flattened(item) for item in items.values()])
    outside = outer.measures.intersection(wanted)
    if not inside:
        counters_cells = ({row.get(name) for row in outer.rows} for name in outer.counters.values())
        are_rows = bool(outside) or any(len(cells) > 1 for cells in counters_cells)
    elif any(STEP in table.counters for table in inner):
        are_rows = len(outside) > len(inside)  # Otherwise they are the last values of a history.
    else:
        are_rows = len(outside) >= len(inside)  # Then they sum up the samples inside.
    if are_rows:
        return None
    others = (tables_in(items[name], wanted, (*keys, name), counters) for name in nested)
    return chain(inner, chain.from_iterable(others))


def _is_nested(value: Any) -> bool:
    return isinstance(value, (list, dict))


def _run_names(items: list[Row]) -> list[str]:
    """Return a different name for each run in a list, made of the fields that tell them apart."""
    names = [""] * len(items)
    for key in (key for key in (*_NAMING_KEYS, *_NUMBERING_KEYS) if key in items[0]):
        texts = [_shortened(str(item.get(key))) for item in items]
        if len(set(texts)) > 1 and len(set(names)) < len(items):
            label = f"{key} " if key in _NUMBERING_KEYS else ""
            names = [f"{x} {label}{text}".strip() for x, text in zip(names, texts, strict=True)]
    if len(set(names)) < len(items) or not all(names):
        return [f"{name} #{number}".strip() for number, name in enumerate(names, 1)]
    return names


def _tables_in_object(
    fields: Row, wanted: Collection[str], keys: Keys, counters: _Lists
) -> Iterator[JsonTable]:
    if rows := _rows_under_header(fields):
        yield JsonTable(keys, rows)
        return
    steps = _steps_of_keys(fields, keys)
    items = {key: item or {} for key, item in fields.items()} if steps else {}
    if steps and all(isinstance(item, dict) for item in items.values()):
        pairs = zip(steps, items.values(), strict=True)
        runs = _tables_of_runs(items, wanted, keys, counters)
        yield from runs or [_table(keys, [{STEP: step} | flattened(item) for step, item in pairs])]
        return
    if steps and not any(map(_is_nested, fields.values())):
        return  # This is one series, which the object around it has taken as a column.
    lists = {name: cells for name, cells in fields.items() if _is_column(cells)}
    own_counters = {x: lists[x] for x in _named_like_counters(lists) if _counts(x, lists[x])}
    counters = own_counters | {name: x for name, x in counters.items() if name not in lists}
    yield from _side_by_side(keys, lists, counters)
    yield from _series_by_step(keys, fields)
    for key, value in fields.items():
        if _is_nested(value) and key not in lists:
            yield from tables_in(value, wanted, (*keys, key), counters)


def _rows_under_header(fields: Row) -> list[Row]:
    """Return the rows of {"columns": [...], "data": [[...]]}, as W&B and pandas write tables."""
    header, data = fields.get("columns"), fields.get("data")
    if not isinstance(header, list) or not isinstance(data, list):
        return []
    if not all(isinstance(cells, list) and len(cells) == len(header) for cells in data):
        return []
    return [flattened(dict(zip(map(str, header), cells, strict=True))) for cells in data]


def _steps_of_keys(fields: Row, keys: Keys) -> list[int]:
    """Return the steps in keys such as "20" or "step_20", or none if there are other keys too."""
    if len(fields) < 2 or (keys and _NOT_BY_STEP.fullmatch(plain(keys[-1]))):
        return []
    return steps_in(fields)


def steps_in(names: Iterable[str]) -> list[int]:
    """Return the step in each name, or none if any name is not that of a step."""
    matches = list(map(_STEP_KEY.fullmatch, names))
    return [int(match[1]) for match in matches if match] if all(matches) else []


def _is_column(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and not any(map(_is_nested, value))


def _side_by_side(keys: Keys, lists: _Lists, counters: _Lists) -> Iterator[JsonTable]:
    """Yield a table for the lists of each length, with the steps of that length."""
    groups: dict[tuple[int, str], _Lists] = defaultdict(dict)
    counters_by_length = defaultdict(list)
    for name, cells in counters.items():
        counters_by_length[len(cells)].append(name)
    for name, cells in lists.items():
        if name not in counters:
            # "eval_accuracy" goes with "eval_steps", even if "steps" is just as long.
            own = f"{name.partition('_')[0]}_"
            beside = counters_by_length[len(cells)]
            prefix = own if any(each.startswith(own) for each in beside) else ""
            groups[len(cells), prefix][name] = cells
    for (length, prefix), columns in groups.items():
        beside = [name for name in counters_by_length[length] if name.startswith(prefix)]
        columns = {name: counters[name] for name in sorted(beside, key=len)} | columns
        by_row = zip(*columns.values(), strict=True)
        yield JsonTable(keys, [flattened(dict(zip(columns, row, strict=True))) for row in by_row])


def _series_by_step(keys: Keys, fields: Row) -> Iterator[JsonTable]:
    """Yield the table in {"reward": {"0": 0.1, "20": 0.4}, ...}, if the object has such series."""
    rows: dict[int, Row] = defaultdict(dict)
    for name, series in fields.items():
        if isinstance(series, dict) and not any(map(_is_nested, series.values())):
            for step, cell in zip(_steps_of_keys(series, (name,)), series.values(), strict=False):
                rows[step][name] = cell
    # pandas keys its columns by the row's number, and then the steps are a column too.
    has_steps = any(is_step_column(name) for row in rows.values() for name in row)
    if rows:
        ordered = (row if has_steps else {STEP: step} | row for step, row in sorted(rows.items()))
        yield JsonTable(keys, list(map(flattened, ordered)))


def _table(keys: Keys, rows: list[Row]) -> JsonTable:
    """Return a table. If its rows are like {"step": 0, "value": 1}, its key names the value."""
    table = JsonTable(keys, rows)
    if keys and table.measures - {"timestamp", "wall_time"} == {"value"}:
        return JsonTable(keys, [_renamed(row, "value", keys[-1]) for row in rows])
    return table


def _renamed(row: Row, old: str, new: str) -> Row:
    return {new if name == old else name: cell for name, cell in row.items()}


def flattened(entry: Any) -> dict[str, Any]:
    """Return an object with its nested keys joined by dots, so that {"a": {"b": 1}} has "a.b".

    If the object also has a key "a.b" itself, that key's value is kept.
    """
    if not isinstance(entry, dict):
        raise ValueError(f"it holds a {type(entry).__name__} in place of an object")
    flat: dict[str, Any] = {}
    # Keys are interned so that millions of rows share one copy of each.
    for key, value in entry.items():
        if isinstance(value, dict):
            for inner_key, inner_value in flattened(value).items():
                flat.setdefault(sys.intern(f"{key}.{inner_key}"), inner_value)
        elif isinstance(value, (str, list)):
            flat[sys.intern(key)] = _shortened(str(value))
        else:
            flat[sys.intern(key)] = value
    return flat


def _shortened(text: str) -> str:
    """Return `text`, or if it is long, its start and a hash, so that different texts still differ.

    Prompts and completions fill most of a log, and are needed only to tell groups apart.
    """
    if len(text) <= LONGEST_TEXT:
        return text
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{text[: LONGEST_TEXT // 2]}...{digest}"
