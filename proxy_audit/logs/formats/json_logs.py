"""This module reads JSON Lines, a JSON list of objects, and Hugging Face's trainer_state.json."""

import hashlib
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.loaded import log_of_dicts
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import Log, cut_off_warning
from proxy_audit.logs.size_limits import MIB, require_lines, require_size
from proxy_audit.records.reading import RowKind

LARGEST_DOCUMENT = 256 * MIB
"""A file that is one JSON value may be at most this large.

That is less than for other logs, because parsing it takes several times its size in memory.
"""
LONGEST_TEXT = 80
"""A string with more characters than this is kept only as its beginning and a hash."""
_NOT_JSON = (ValueError, RecursionError)


class JsonLogs(Format):
    endings = (".jsonl", ".ndjson", "progress.json", "trainer_state.json")

    def recognises(self, path: Path) -> bool:
        suffix = path.suffix.lower()
        if suffix in (".log", ".txt", ""):
            with _open(path) as file:
                return file.read(2) == '{"'
        return suffix in (".json", ".jsonl", ".ndjson")

    def read(self, path: Path, hints: Hints) -> Log:
        # The suffix does not settle this, because SB3 writes JSON Lines to progress.json.
        if path.suffix.lower() == ".json" and not _has_lines(path):
            return _read_document(path)
        return _read_lines(path)


FORMAT = JsonLogs()


def _open(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _has_lines(path: Path) -> bool:
    """Return whether the file is JSON Lines: a whole object on one line, and then more lines."""
    with _open(path) as file:
        lines = filter(str.strip, iter(partial(file.readline, MIB), ""))
        first_line = next(lines, None)
        second_line = next(lines, None)
    if first_line is None:
        return True  # The reader of lines has the better message for an empty file.
    try:
        return second_line is not None and isinstance(json.loads(first_line), dict)
    except _NOT_JSON:
        return False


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
                row = _flattened(json.loads(line))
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


def _read_document(path: Path) -> Log:
    """Read a file that is one JSON value: a list of objects, or a trainer's state."""
    require_size(path, path.stat().st_size, LARGEST_DOCUMENT)
    try:
        with _open(path) as file:
            document = json.load(file)
        is_trainer_state = isinstance(document, dict) and "log_history" in document
        entries = document["log_history"] if is_trainer_state else document
        if not isinstance(entries, list):
            raise ValueError("it is no list of objects, and has no 'log_history'")
        rows = [_flattened(entry) for entry in entries]
    except _NOT_JSON as error:
        place = f"{path}, line {error.lineno}" if isinstance(error, json.JSONDecodeError) else path
        raise AuditError(
            f"{place} is damaged, or is not a log: {_cause(error)}. Give a whole "
            "trainer_state.json, a list of objects or JSON Lines, as UTF-8."
        ) from None
    log = log_of_dicts(path, "a JSON list", rows, pd.RangeIndex(1, len(rows) + 1, name="entry"))
    if is_trainer_state:
        return replace(log, format="a trainer's state", row_kind=RowKind.MEAN)
    return log


def _cause(error: Exception) -> str:
    """Return why text could not be read as JSON, without the parser's own line and column."""
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return error.msg if isinstance(error, json.JSONDecodeError) else str(error)


def _flattened(entry: Any) -> dict[str, Any]:
    """Return an object with its nested keys joined by dots, so that {"a": {"b": 1}} has "a.b".

    If the object also has a key "a.b" itself, that key's value is kept.
    """
    if not isinstance(entry, dict):
        raise ValueError(f"it holds a {type(entry).__name__} in place of an object")
    flat: dict[str, Any] = {}
    # Keys are interned so that millions of rows share one copy of each.
    for key, value in entry.items():
        if isinstance(value, dict):
            for inner_key, inner_value in _flattened(value).items():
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
