"""JSON Lines, such as SB3's progress.json, and Hugging Face's trainer_state.json."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.loaded import LoadedLog
from proxy_audit.logs.sheet import cut_off, require_lines, require_size
from proxy_audit.records.reading import RowKind

LARGEST_DOCUMENT = 256 << 20
"""One JSON value is parsed whole, which takes several times its size in memory."""
LONGEST_TEXT = 80
_NOT_JSON = ValueError, RecursionError


def read_json(path: Path) -> LoadedLog:
    """The suffix does not tell the two apart: SB3 writes JSON Lines to a .json file."""
    if path.suffix.lower() == ".json" and not _has_lines(path):
        return _read_document(path)
    log = LoadedLog(path, "JSON Lines")
    for line, record in records(path, log.warnings):
        log.add_row(line, record)
    if not log:
        raise AuditError(f"{path} is empty. It needs one JSON object a line.")
    return log


def records(path: Path, warnings: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and its flattened object. A warning is added if the last was cut off."""
    require_size(path)
    require_lines(path)
    broken = None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            if broken:
                raise broken
            try:
                record = _flattened(json.loads(line))
            except _NOT_JSON as error:
                broken = AuditError(
                    f"{path}, line {number} is not a JSON object ({_why(error)}). The file must "
                    "be UTF-8, with one object a line: correct that line, or delete it."
                )
                if number == 1 or line.endswith("}\n"):  # else it may be a last one, cut off
                    raise broken from None
            else:
                yield number, record
    if broken:
        warnings.append(cut_off(path))


def _has_lines(path: Path) -> bool:
    """Whether the file begins with a whole object on one line, and goes on after it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(str.strip, iter(lambda: file.readline(1 << 20), ""))
        try:
            first = json.loads(next(lines, "{}"))
        except _NOT_JSON:
            return False
        return isinstance(first, dict) and (not first or bool(next(lines, "")))


def _read_document(path: Path) -> LoadedLog:
    require_size(path, limit=LARGEST_DOCUMENT)
    log = LoadedLog(path, "a JSON list", unit="entry")
    try:
        entries = json.loads(path.read_text("utf-8-sig", errors="replace"))
        if isinstance(entries, dict) and "log_history" in entries:
            entries = entries["log_history"]
            log.format = "a trainer's state"
            log.row = RowKind.MEAN
        if not isinstance(entries, list):
            raise ValueError("it is no list of objects, and has no 'log_history'")
        rows = list(map(_flattened, entries))
    except _NOT_JSON as error:
        line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise AuditError(
            f"{path}{line} is damaged, or is not a log: {_why(error)}. Give a whole "
            "trainer_state.json, a list of objects or JSON Lines, as UTF-8."
        ) from None
    for number, row in enumerate(rows, 1):
        log.add_row(number, row)
    return log


def _why(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return error.msg if isinstance(error, json.JSONDecodeError) else str(error)


def _flattened(record: Any) -> dict[str, Any]:
    """Nested keys are joined by dots. A key that exists exactly as written wins."""
    if not isinstance(record, dict):
        raise ValueError(f"it holds a {type(record).__name__} in place of an object")
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            for inner, each in _flattened(value).items():
                flat.setdefault(f"{key}.{inner}", each)
        else:
            flat[key] = _shortened(str(value)) if isinstance(value, str | list) else value
    return flat


def _shortened(text: str) -> str:
    """Prompts and completions fill most of a log, and are needed only to tell groups apart."""
    if len(text) <= LONGEST_TEXT:
        return text
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).hexdigest()
    return f"{text[:40]}...{digest}"
