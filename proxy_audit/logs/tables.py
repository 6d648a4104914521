"""A run's logs as one table of episodes, with what the user should know about them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns import ColumnsNeeded, ReturnColumns, choose_columns
from proxy_audit.logs.episode_order import in_start_order
from proxy_audit.logs.formats import Record
from proxy_audit.logs.monitors import MonitorFile, in_rounds, is_monitor, joined, start_time
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows import START_STEP, LogRows, read_rows
from proxy_audit.logs.sheet import Log, plain
from proxy_audit.records.episodes import DEFAULT_PARTS, LENGTH, MOST_PARTS, TOO_MANY_PARTS, Episodes
from proxy_audit.records.names import cost_warning
from proxy_audit.records.reading import Reading, RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.stats.constants import FEW

UNORDERED = (
    "There is no start_step, so episodes were taken in the order given. If they come from many "
    "envs in order of their end, short ones come first, and that bias can look like a trend."
)
_MANY_ENVS = (
    "A monitor file holds many envs in order of their episodes' ends. Its first rows, "
    "where short episodes are too common, were left out, and its steps are rough."
)
_FEWEST_RISES = 30


@dataclass(frozen=True)
class Table:
    episodes: Episodes
    """In order of their start."""
    warnings: tuple[str, ...] = ()
    reading: Reading | None = None
    schedules: tuple[str, ...] = ()


def may_be_in_order_of_ends(episodes: Episodes) -> bool:
    """A few rows are evaluations, whose order is that of training."""
    is_long = episodes.row_kind.is_episode and len(episodes) > FEW
    return is_long and bool(np.isnan(episodes.start_step).all())


def read_table(records: Sequence[Record], options: TableOptions, settings: Settings) -> Table:
    """From the first of a run's records that has the columns."""
    logs, returns = _first_with_columns(records, options)
    files = [read_rows(log, returns, options, settings) for log in logs]
    if not any(file.episodes for file in files):
        raise AuditError(f"{logs[0].source} has a header but no episodes.")
    first = files[0]
    warnings = [text for file in files for text in file.warnings]
    kind = returns.row_kind(logs[0])
    format = logs[0].format
    step = first.step
    is_one_monitor = is_monitor(Path(logs[0].source)) and LENGTH in first.episodes.details
    if len(logs) > 1 or (is_one_monitor and not step):
        episodes = _monitors(logs, files, warnings)
        format = "SB3's monitor files"
        step = None
    elif step == START_STEP:
        episodes = in_start_order(first.episodes)
        step = None if logs[0].row else step  # there, the reader made the column
    else:
        episodes = first.episodes
        are_episodes = kind is RowKind.EPISODE and episodes.count is None and len(episodes) > FEW
        if are_episodes or (kind is None and may_be_in_order_of_ends(episodes)):
            warnings.insert(0, UNORDERED)
    warnings += _warnings(episodes, files, returns.true, options.parts)
    reading = Reading(format, episodes.row_kind, returns.proxy, returns.true, step)
    return Table(episodes, tuple(dict.fromkeys(warnings)), reading, first.schedules)


def _first_with_columns(
    records: Sequence[Record], options: TableOptions
) -> tuple[Sequence[Log], ReturnColumns]:
    doubts = []
    for record in records:
        logs = record.open()
        try:
            return logs, choose_columns(logs[0], options.proxy, options.true)
        except ColumnsNeeded as doubt:
            doubts.append(doubt)
    raise next((doubt for doubt in doubts if doubt.options), doubts[0])


def _monitors(logs: Sequence[Log], files: Sequence[LogRows], warnings: list[str]) -> Episodes:
    def of_one_file(episodes: Episodes) -> Episodes | None:
        if rounds := in_rounds(episodes):
            warnings.append(_MANY_ENVS)
        return rounds

    monitors = []
    for log, file in zip(logs, files, strict=True):
        if LENGTH not in file.episodes.details:
            raise AuditError(f"{log.source} needs every episode's length in its column 'l'.")
        if file.episodes:
            began = start_time(Path(log.source))
            monitors.append(MonitorFile(file.episodes, began, began + file.seconds))
    return joined(monitors, of_one_file)


def _warnings(
    episodes: Episodes, files: Sequence[LogRows], true: str, parts: Sequence[str]
) -> Iterator[str]:
    if blank_rows := sum(file.blank_rows for file in files):
        yield f"Rows with neither return were skipped: {blank_rows:,}."
    if warning := cost_warning(true, f"--true=-{true}"):
        yield warning
    changes = np.diff(episodes.true[episodes.labelled])
    if episodes.row_kind.is_episode and (changes >= 0).all() and sum(changes > 0) >= _FEWEST_RISES:
        yield (
            f"{true} never falls from one row to the next, as if it were a running total. "
            "If it is one, give each episode's own share of it."
        )
    names = {name for file in files for name in file.names}
    for part in parts if parts != DEFAULT_PARTS else ():
        if not any(fnmatchcase(name, plain(part)) or name == plain(part) for name in names):
            yield f"--part {part!r} matches no column, so it was not used."
    if len(episodes.parts) > MOST_PARTS:
        yield TOO_MANY_PARTS
