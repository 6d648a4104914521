"""This module reads the files of SB3's `Monitor` and `VecMonitor`.

Each has one line of JSON, and then a CSV table with a row for each episode. `rows/monitors.py` puts
their episodes in order.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.delimited import read_csv
from proxy_audit.logs.formats.delimited.layout import open_text
from proxy_audit.logs.formats.monitor_trainings import (
    continue_each_other,
    grouped_by_name,
    grouped_by_restart,
)
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.records.names import words

_EVALUATION_WORDS = {"eval", "evaluation", "test", "val", "validation"}
_OWN_COLUMNS = ("r", "l", "t")
_START_TIME = re.compile(r"t_start\W+(\d+([.,]\d+)?(e\+?\d+)?)", re.IGNORECASE)
"""This also matches in a file that a spreadsheet has saved, where the line is JSON no longer."""
_STARTED_TOGETHER = 2
"""Files that were opened within this many seconds are of one sitting, so they need not be read."""
_START_TIME_WITHIN = 10_000
"""The start time must be among this many characters at the top of the file."""


class MonitorFiles(Format):
    endings = ("monitor.csv",)

    def read(self, path: Path, hints: Hints) -> Log:
        hints = replace(hints, expected_columns=[*hints.expected_columns, *_OWN_COLUMNS])
        return replace(read_csv(path, hints), monitor_start=_start_time(path))

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        monitors = sorted(filter(self.recognises, files), key=lambda path: natural_order(path.name))
        if not monitors:
            return []
        # An eval env is no env of the training, so its file is left to be a run by itself.
        of_training = [path for path in monitors if not words(path.name) & _EVALUATION_WORDS]
        monitors = of_training or monitors
        trainings = self._trainings(monitors)
        if len(trainings) == 1:
            return [self.handle(monitors)]
        # The search makes a run of each file that is left out here.
        several = [envs for envs in trainings if len(envs) > 1]
        return [replace(self.handle(x), run_name=f"{x[0].name} to {x[-1].name}") for x in several]

    def _trainings(self, files: list[Path]) -> list[list[Path]]:
        by_name = grouped_by_name(files)
        logs = self._logs_of_several_sittings(files)
        if not logs:
            return by_name
        with suppress(AuditError, OSError):  # This is reported when the files are read as a run.
            if len(by_name) > 1 and continue_each_other(logs):
                return [files]
            alike = [{path: logs[path] for path in group} for group in by_name]
            return [training for each in alike for training in grouped_by_restart(each)]
        return by_name

    def _logs_of_several_sittings(self, files: list[Path]) -> dict[Path, Log]:
        """Open the files, unless they started together or do not all say when they started."""
        with suppress(AuditError, OSError):  # This is reported when the files are read as a run.
            starts = list(map(_start_time, files))
            if np.ptp(starts) >= _STARTED_TOGETHER:
                return dict(zip(files, self.handle(files).open(Hints()), strict=True))
        return {}


FORMAT = MonitorFiles()


def _start_time(path: Path) -> float:
    """Return the `t_start` above the file's header, or NaN if it is missing."""
    with open_text(path) as file:
        match = _START_TIME.search(file.read(_START_TIME_WITHIN))
    return float(match[1].replace(",", ".")) if match else math.nan
