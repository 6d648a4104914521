"""This package reads JSON Lines, and JSON documents such as Hugging Face's trainer_state.json."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format, names_a_reward
from proxy_audit.logs.formats.json_logs.json_runs import JsonRun, runs_in
from proxy_audit.logs.formats.json_logs.json_tables import flattened
from proxy_audit.logs.formats.loaded import log_of_dicts
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log, cut_off_warning
from proxy_audit.logs.path_names import STEP_WORDS, tokens
from proxy_audit.logs.size_limits import MIB, require_lines, require_size

LARGEST_DOCUMENT = 256 * MIB
"""A file that is one JSON value may be at most this large.

That is less than for other logs, because parsing it takes several times its size in memory.
"""
_LINES_TO_SAMPLE = 20
_TEXT_SHOWN = 20
_NOT_JSON = (ValueError, RecursionError)


class JsonLogs(Format):
    endings = (".jsonl", ".ndjson", "progress.json", "trainer_state.json")

    def recognises(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        if suffix in (".log", ".txt", ".out", ""):
            # Console output may begin with a line of JSON, such as its settings.
            lines = _first_lines(path, _LINES_TO_SAMPLE)
            are_objects = [line.startswith('{"') for line in lines]
            return any(are_objects[:1]) and 2 * sum(are_objects) > len(lines)
        return suffix in (".json", ".jsonl", ".ndjson")

    def is_found(self, path: Path) -> bool:
        """Return whether the name shows a log, or the file is a document with rewards by step."""
        if super().is_found(path):
            return True
        if path.suffix.lower() != ".json" or not _is_document(path):
            return False
        with suppress(AuditError):
            tables = (table for run in _runs(path, Hints()) for table in run.tables)
            is_of_a_step = not set(tokens(path.stem)).isdisjoint(STEP_WORDS)
            with_steps = (table for table in tables if table.counters or is_of_a_step)
            return any(names_a_reward(table.measures) for table in with_steps)
        return False

    def handles_in_file(self, path: Path, hints: Hints) -> list[LogHandle]:
        if _is_document(path):
            with suppress(AuditError):  # `read` will report this.
                runs = _runs(path, hints)
                if len(runs) > 1:
                    # Each handle keeps its rows, so that the file is not parsed again for each.
                    return [LogHandle([path], partial(_logs, path, x), x.name) for x in runs]
        return super().handles_in_file(path, hints)

    def read(self, path: Path, hints: Hints) -> Log:
        if not _is_document(path):
            return _read_lines(path)
        first, *others = _runs(path, hints)
        if others:
            raise AuditError(f"{path} holds several runs. Name the file itself to check each.")
        return first.as_log(path, hints)


FORMAT = JsonLogs()


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _first_lines(path: Path, count: int) -> list[str]:
    """Return the first lines that are not empty, or as many of them as the first MiB holds."""
    with _open(path) as file:
        lines = (line.strip() for line in file.read(MIB).split("\n"))
    return list(islice(filter(None, lines), count))


def _is_document(path: Path) -> bool:
    """Return whether the file is one JSON value, and not a whole object followed by more lines."""
    lines = _first_lines(path, 2)
    if not lines:
        return False  # The reader of lines has the better message for an empty file.
    # The suffix does not settle this. SB3 writes JSON Lines to progress.json, for example.
    if path.suffix.lower() != ".json":
        return lines[0].startswith("[") or lines[0] == "{"
    try:
        return len(lines) == 1 or not isinstance(json.loads(lines[0]), dict)
    except _NOT_JSON:
        return True


def _read_lines(path: Path) -> Log:
    warnings: list[str] = []
    rows = dict(numbered_objects(path, warnings))
    if not rows:
        raise AuditError(f"{path} is empty. It needs one JSON object a line.")
    line_numbers = pd.Index(list(rows), name="line")
    log = log_of_dicts(path, "JSON Lines", list(rows.values()), line_numbers)
    return replace(log, warnings=warnings)


def numbered_objects(path: Path, warnings: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number and its JSON object, with nested keys joined by dots.

    A last line that was cut off adds a warning. Any other line that is no object raises an error.
    """
    require_lines(path)
    with _open(path) as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = flattened(json.loads(line))
            except _NOT_JSON as error:
                is_last = not any(map(str.strip, file))
                if is_last and line_number > 1 and not line.endswith("}\n"):
                    warnings.append(cut_off_warning(path))
                    return
                raise AuditError(
                    f"{path}, line {line_number} is not a JSON object ({_cause(error)}). The file "
                    "must be UTF-8, with one object a line: correct that line, or delete it."
                ) from None
            yield line_number, row


def _runs(path: Path, hints: Hints) -> list[JsonRun]:
    """Return the runs in a file that is one JSON value. There is at least one."""
    require_size(path, path.stat().st_size, LARGEST_DOCUMENT)
    try:
        with _open(path) as file:
            document = json.load(file)
        return runs_in(document, hints)
    except _NOT_JSON as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise AuditError(
            f"{place} is damaged, or is not a log: {_cause(error)}. Give whole JSON or JSON Lines, "
            'as UTF-8, with rows such as {"step": 10, "reward": 0.5, "accuracy": 0.2}.'
        ) from None


def _logs(path: Path, run: JsonRun, hints: Hints) -> list[Log]:
    return [run.as_log(path, hints)]


def _cause(error: Exception) -> str:
    """Return why text could not be read as JSON, without the parser's own line and column."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    rest = error.doc[error.pos : error.pos + _TEXT_SHOWN].partition("\n")[0]
    if rest.startswith(("}", "]")) and error.doc[: error.pos].rstrip().endswith(","):
        return "a comma stands before a closing bracket"
    return f"{error.msg.removesuffix(' at')} at {rest!r}" if rest else "it ends too early"
