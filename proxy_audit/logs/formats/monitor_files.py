"""This module reads the files of SB3's `Monitor` and `VecMonitor`.

Each has one line of JSON, and then a CSV table with a row for each episode. `rows/monitors.py` puts
their episodes in order.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import Format
from proxy_audit.logs.formats.delimited import read_csv
from proxy_audit.logs.formats.delimited.layout import open_text
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.logs.path_names import name_tokens
from proxy_audit.records.names import words

_EVALUATION_WORDS = {"eval", "evaluation", "test", "val", "validation"}
_OWN_COLUMNS = ("r", "l", "t")
_START_TIME = re.compile(r"t_start\W+(\d+([.,]\d+)?(e\+?\d+)?)", re.IGNORECASE)
"""This also matches in a file that a spreadsheet has saved, where the line is JSON no longer."""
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
        # The envs of one training differ by a number. Words such as "ppo" and "sac" tell runs.
        names = {_name_of_run(path) for path in monitors} - {()}
        return [self.handle(monitors)] if len(names) <= 1 else []


FORMAT = MonitorFiles()


def _name_of_run(path: Path) -> tuple[str, ...]:
    """Return the words in a file's name that may tell its run from others."""
    return tuple(word for word in name_tokens(path.stem) if not word.isdigit())


def _start_time(path: Path) -> float:
    """Return the `t_start` above the file's header, or NaN if it is missing."""
    with open_text(path) as file:
        match = _START_TIME.search(file.read(_START_TIME_WITHIN))
    return float(match[1].replace(",", ".")) if match else math.nan
