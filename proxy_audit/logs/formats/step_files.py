"""This module reads a run that is kept as one Parquet file for each step.

TRL's `log_completions` writes completions/completions_STEP.parquet, with a row for each completion.
Its columns are "step", "prompt", "completion", one for each reward function, and "advantage".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.known_columns import START_STEP
from proxy_audit.logs.formats import parquet
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, as_number
from proxy_audit.logs.path_names import RUN_WORDS, tokens
from proxy_audit.logs.size_limits import require_rows
from proxy_audit.records.reading import RowKind

_NUMBERED = re.compile(r"(?P<before>.*?)(?P<number>\d+)(?P<after>\D*)")
_STEP_WORDS = {"completions", "step", "iter", "iteration", "epoch", "checkpoint"}
"""A number that follows one of these words in a file's name is a step."""
_STEP = "step"
_PROMPT = "prompt"
_GROUP = "step and prompt"
"""The reader adds this column, which is equal for the completions of one prompt in one step."""


def handles_among(files: Iterable[Path]) -> list[LogHandle]:
    """Return a handle for each run that some of these files hold, with one step in each file.

    A handle's `run_name` is a glob that matches the names of its files.
    """
    series: dict[tuple[Path, str], dict[Path, int]] = defaultdict(dict)
    for path in filter(parquet.FORMAT.recognises, files):
        if match := _NUMBERED.fullmatch(path.name):
            pattern = f"{match['before']}*{match['after']}"
            series[path.parent, pattern][path] = int(match["number"])
    handles = []
    for (_, pattern), numbers in series.items():
        steps = dict(sorted(numbers.items(), key=lambda item: item[1]))
        if _are_steps(pattern, steps):
            handles.append(LogHandle(list(steps), partial(_open, steps), pattern))
    return handles


def _are_steps(pattern: str, numbers: dict[Path, int]) -> bool:
    """Return whether the numbers in the files' names count steps, and not runs or seeds."""
    before = pattern.rpartition("*")[0]
    words = tokens(before)
    follows_step_word = bool(words) and words[-1] in _STEP_WORDS
    counts_runs = bool(words) and words[-1] in RUN_WORDS
    if counts_runs:
        return False
    try:
        logged = [_logged_steps(path) for path in list(numbers)[:2]]
    except (AuditError, OSError):  # This is reported when the files are read.
        return follows_step_word
    if any(len(steps) > 1 for steps in logged):
        return False
    has_a_step_each = all(logged) and logged[0] != logged[-1]
    return follows_step_word or has_a_step_each


def _logged_steps(path: Path) -> set[float | None]:
    """Return the different values in a file's column of steps. There are none without one."""
    steps = parquet.FORMAT.read(path, Hints()).read([], [_STEP])
    return set(map(as_number, steps[_STEP].unique())) if _STEP in steps else set()


def _open(steps: dict[Path, int], hints: Hints) -> list[Log]:
    *earlier, last = steps
    folder = last.parent
    warnings = []
    tables = {path: _table(path, hints) for path in earlier}
    try:
        tables[last] = _table(last, hints)
    except AuditError:
        if not earlier:
            raise
        warnings.append(f"The last file, {last.name}, was cut off, and is left out.")
    require_rows(folder, sum(map(parquet.row_count, tables)))

    columns = dict.fromkeys(name for table in tables.values() for name in table.columns)
    numeric_columns = {name for table in tables.values() for name in table.numeric_columns}
    group = _GROUP if _PROMPT in columns else None

    def fetch(names: list[str]) -> pd.DataFrame:
        frames = [_rows(path, table, steps[path], names) for path, table in tables.items()]
        return pd.concat(frames)

    log = Log(
        folder,
        "a Parquet file for each step",
        list(dict.fromkeys([*columns, START_STEP, *filter(None, [group])])),
        numeric_columns,
        fetch,
        warnings,
        RowKind.EPISODE,
        group,
    )
    return [log]


def _table(path: Path, hints: Hints) -> Log:
    return parquet.FORMAT.handle([path]).open(hints)[0]


def _rows(path: Path, table: Log, step_in_name: int, names: Sequence[str]) -> pd.DataFrame:
    """Return these columns of one step's file. A column that the file lacks is empty."""
    wanted = [*names, _STEP, _PROMPT] if _GROUP in names else [*names, _STEP]
    frame = table.fetch([name for name in table.columns if name in wanted] or [table.columns[0]])
    frame[START_STEP] = frame.get(_STEP, step_in_name)
    if _PROMPT in frame:
        prompts, _ = frame[_PROMPT].factorize()
        frame[_GROUP] = [f"{step_in_name} {prompt}" for prompt in prompts]
    places = pd.Index([f"{row} of {path.name}" for row in frame.index], name="row")
    return frame.reindex(columns=names).set_axis(places)
