"""This module reads the files of SB3's `Monitor` and `VecMonitor`.

Each has one line of JSON, and then a CSV table with a row for each episode. `logs/monitors.py` puts
their episodes in order.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.delimited import read_csv
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.records.names import words

_EVALUATION_WORDS = {"eval", "evaluation", "test", "val", "validation"}
_LONGEST_FIRST_LINE = 10_000


class MonitorFiles(Format):
    endings = ("monitor.csv",)

    def read(self, path: Path, hints: Hints) -> Log:
        return replace(read_csv(path, hints), monitor_start=_start_time(path))

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        monitors = sorted(filter(self.recognises, files), key=lambda path: natural_order(path.name))
        if not monitors:
            return []
        # An eval env is no env of the training, so its file is left to be a run by itself.
        of_training = [path for path in monitors if not words(path.name) & _EVALUATION_WORDS]
        return [self.handle(of_training or monitors)]


FORMAT = MonitorFiles()


def _start_time(path: Path) -> float:
    """Return the `t_start` in the file's first line, or NaN if that line is missing."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = file.readline(_LONGEST_FIRST_LINE)
    try:
        return float(json.loads(first_line.removeprefix("#"))["t_start"])
    except (ValueError, LookupError, TypeError):
        return math.nan
