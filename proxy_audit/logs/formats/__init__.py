"""This package holds one module for each log format. No reader unpickles anything.

To add a format, write a module here that sets `FORMAT` to an instance of a `Format` subclass, and
give it a line in `FORMATS`. `parquet.py` is a short example. `loaded.py` is no format: it helps
readers to make a `Log`.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import ClassVar

from proxy_audit.errors import AuditError
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.logs.size_limits import require_size

FORMATS = {
    "monitor_files": "SB3's monitor files",
    "verl": "verl's rollout folders",
    "evaluations": "SB3's evaluations.npz",
    "progress_files": "progress.csv, progress.json and progress.txt",
    "trainer_state": "Hugging Face's trainer_state.json",
    "mlflow_metrics": "MLflow runs, given as runs:/RUN_ID or experiments:/NAME",
    "tensorboard": "TensorBoard events",
    "json_logs": "JSON and JSON Lines",
    "parquet": "Parquet",
    "wandb": "Weights & Biases exports",
    "console": "a trainer's console output",
    "delimited": "CSV",
}
"""This maps each format's module to the words that `proxy-audit check --help` shows for it.

The order is one of preference. It decides which format reads a file, and which of a folder's logs
is tried first. CSV takes any file, so it stays last.
"""


class Format:
    """A `Format` recognises one kind of log, and reads it.

    A format with one file for each run needs only `endings` and `read`.
    """

    endings: ClassVar[tuple[str, ...]] = ()
    """A search of a folder picks up the files whose names end like this, in lower case."""

    def recognises(self, path: Path) -> bool:
        """Return whether `read` is the right reader for this file."""
        return path.name.lower().endswith(self.endings)

    def is_found(self, path: Path) -> bool:
        """Return whether a search of a folder should pick up this file."""
        return path.name.lower().endswith(self.endings)

    def read(self, path: Path, hints: Hints) -> Log:
        """Open one file, or raise an `AuditError` that names the cause and the fix."""
        raise NotImplementedError

    def handles_in_file(self, path: Path, hints: Hints) -> list[LogHandle]:
        """Return a handle for each run in a file, or none if the file has another format."""
        return [self.handle([path])] if self.recognises(path) else []

    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        """Return handles for this format's logs, if they make `folder` one run's folder.

        Otherwise return an empty list. `files` lists the files that are directly in the folder.
        A handle with a `run_name` is one of several trainings there, and so a run by itself.
        """
        return []

    def owns_subfolder(self, folder: Path) -> bool:
        """Return whether a folder is part of its parent's run, and so need not be searched."""
        return False

    def handle(self, files: Sequence[Path]) -> LogHandle:
        """Return a handle that opens each of these files with `read`."""
        return LogHandle(files, partial(self._read_each, files))

    def _read_each(self, files: Sequence[Path], hints: Hints) -> list[Log]:
        for path in files:
            require_size(path, path.stat().st_size)
        return [self.read(path, hints) for path in files]


@cache
def all_formats() -> tuple[Format, ...]:
    """Import the formats, and return them in the order of `FORMATS`. This loads pandas."""
    return tuple(import_module(f"{__name__}.{module}").FORMAT for module in FORMATS)


def handles_in_file(path: Path, hints: Hints) -> list[LogHandle]:
    """Return a handle for each run in a file, from the first format that takes the file."""
    offers = (each.handles_in_file(path, hints) for each in all_formats())
    return next(handles for handles in offers if handles)


def handles_in_folder(folder: Path, files: Sequence[Path]) -> list[LogHandle]:
    """Return the logs of the run whose folder this is, in the order of `FORMATS`."""
    return [handle for each in all_formats() for handle in each.handles_in_folder(folder, files)]


def is_found(path: Path) -> bool:
    """Return whether a search of a folder should pick up this file, as a log of any format."""
    try:
        return any(each.is_found(path) for each in all_formats())
    except OSError:  # Only a file whose name does not show a log is opened to find out.
        return False


def names_a_reward(columns: Iterable[str]) -> bool:
    """Return whether any name is like a reward's, which shows that a file is on RL at all."""
    return any(re.search("rew|return|score|EpRet|proxy", name, re.I) for name in columns)


def open_file(path: Path, hints: Hints) -> Log:
    """Open a file that holds one table, whatever its format."""
    first, *others = handles_in_file(path, hints)
    if others:
        raise AuditError(f"{path} holds {len(others) + 1:,} tables. Give a file with only one.")
    return first.open(hints)[0]
