"""This module reads verl's `rollout_data_dir`.

That folder has a file STEP.jsonl for each training step, with a line for each completion.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.json_logs import numbered_objects
from proxy_audit.logs.formats.loaded import log_of_dicts
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.logs.size_limits import MIB, require_rows, require_size
from proxy_audit.records.reading import RowKind

_GROUP = "step and input"
"""The reader adds this column, which is equal for the completions of one prompt in one step."""


class VerlRollouts(Format):
    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        numbered = [path for path in files if re.fullmatch(r"\d+\.jsonl", path.name)]
        numbered.sort(key=lambda path: int(path.stem))
        # Other logs may be numbered too, such as one for each seed.
        if not numbered or not _holds_completions(numbered[0]):
            return []
        return [LogHandle(numbered, partial(_open, numbered))]


FORMAT = VerlRollouts()


def _holds_completions(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.search(rb'"(input|output)"\s*:', file.readline(MIB)))


def _open(files: Sequence[Path], hints: Hints) -> list[Log]:
    folder = files[0].parent
    warnings: list[str] = []
    rows = []
    places = []
    for path in files:
        size = path.stat().st_size
        require_size(path, size)
        if not size:
            warnings.append(f"{path.name} is empty, so its step is missing.")
        step = int(path.stem)
        for line_number, row in numbered_objects(path, warnings):
            row["start_step"] = step
            row[_GROUP] = f"{step} {row.get('input')}"
            rows.append(row)
            places.append(f"{line_number} of {path.name}")
        require_rows(folder, len(rows))
    log = log_of_dicts(folder, "verl's rollouts", rows, pd.Index(places, name="line"))
    # With one prompt in each step, the steps already are the groups.
    has_many_prompts = len({row[_GROUP] for row in rows}) > len(files)
    group = _GROUP if has_many_prompts else None
    return [replace(log, warnings=warnings, row_kind=RowKind.EPISODE, group=group)]
