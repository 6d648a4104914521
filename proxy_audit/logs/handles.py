"""This module describes runs and logs that have been found, but have not been read yet."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from proxy_audit.logs.log import Log


@dataclass(frozen=True)
class Hints:
    """These facts help to read a CSV file. Other formats state their own structure and types."""

    expected_columns: Sequence[str] = ()
    """A line that has all of these names is the header."""
    text_columns: Collection[str] = ()
    """These columns are read as text, so that ids such as "1.10" and "1.1" stay different."""
    decimal: str | None = None
    """This is the decimal mark, if the user gave one."""


@dataclass(frozen=True)
class LogHandle:
    """A `LogHandle` can open what one logger wrote about one run."""

    files: Sequence[Path]
    open: Callable[[Hints], Sequence[Log]]
    """This function returns one log, or for SB3's monitor files one log for each file.

    The function must be picklable, because runs may be checked in worker processes.
    """
    run_name: str | None = None
    """This name tells the run from others, if one file or folder holds several runs."""
    is_filed_by_series: bool = False
    """This is true if the file's folder is named after its series, as in reward/PPO_1.csv."""


@dataclass(frozen=True)
class Run:
    """A `Run` is one training that can be audited."""

    name: str
    """Tables and messages show this name."""
    path: Path
    logs: Sequence[LogHandle] = ()
    """This has a handle for each of the run's logs, in the order in which to try reading them.

    It is empty for a folder that proxy-audit itself wrote, and for a run with a `problem`.
    """
    problem: str | None = None
    """This message says why the run cannot be read."""
    uri: str | None = None
    """This is the address of a run that is not on disk, such as "runs:/RUN_ID"."""
    pieces: Sequence[str] = ()
    """These paths or globs together name a run that `path` alone does not, such as two files."""

    @property
    def arguments(self) -> list[str]:
        """Return all that a user types on the command line to name this run."""
        return list(self.pieces) or [self.argument]

    @property
    def argument(self) -> str:
        """Return what a user types on the command line to name this run, or the file it is in."""
        return self.uri or str(self.path)
