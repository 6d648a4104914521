"""verl's `rollout_data_dir`: a file STEP.jsonl for each step, with a line for each completion."""

import re
from collections.abc import Sequence
from pathlib import Path

from proxy_audit.logs.formats.json_logs import records
from proxy_audit.logs.formats.loaded import LoadedLog
from proxy_audit.records.reading import RowKind

_GROUP = "step and input"


def rollout_files(files: Sequence[Path]) -> list[Path]:
    """In order of their steps. Numbered logs of other kinds, such as one a seed, are not these."""
    numbered = [path for path in files if re.fullmatch(r"\d+\.jsonl", path.name)]
    numbered.sort(key=lambda path: int(path.stem))
    if numbered:
        with numbered[0].open("rb") as file:
            if re.search(rb'"(input|output)"\s*:', file.readline(1 << 20)):
                return numbered
    return []


def read_rollouts(files: Sequence[Path]) -> LoadedLog:
    log = LoadedLog(files[0].parent, "verl's rollouts")
    log.row = RowKind.EPISODE
    prompts = set()
    for path in files:
        if not path.stat().st_size:
            log.warnings.append(f"{path.name} is empty, so its step is missing.")
        for line, record in records(path, log.warnings):
            prompts.add(prompt := f"{path.stem} {record.get('input')}")
            added = {"start_step": int(path.stem), _GROUP: prompt}
            log.add_row(f"{line} of {path.name}", record | added)
    if len(prompts) > len(files):  # with one prompt a step, the steps already are the groups
        log.group = _GROUP
    return log
