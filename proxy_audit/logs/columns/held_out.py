"""This module finds the truths of a run that were measured apart from its training episodes."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns.column_names import TruthRank, doubtful_words, is_held_out, truth_rank
from proxy_audit.logs.handles import Hints, LogHandle
from proxy_audit.logs.log import Log
from proxy_audit.logs.path_names import is_named_as_evaluation
from proxy_audit.records.names import is_cost


@dataclass(frozen=True)
class HeldOut:
    """These are the held-out truths in one of a run's logs."""

    handle: LogHandle
    source: str
    columns: Sequence[str]
    """The likeliest truth comes first."""

    @property
    def true(self) -> str | None:
        """Return what a user would give as --true, or None if no column's direction is known."""
        name = self.columns[0]
        if doubtful_words(name):
            return None
        return f"-{name}" if is_cost(name) else name


def find_held_out(handles: Sequence[LogHandle], hints: Hints) -> HeldOut | None:
    """Return the held-out truths of the first log that has any."""
    for handle in handles:
        # A further log may be empty, or need an extra, and the run has been read without it.
        with suppress(AuditError, OSError):
            log = handle.open(hints)[0]
            if columns := _held_out_in(log, _is_of_evaluations(handle)):
                return HeldOut(handle, str(log.source), columns)
    return None


def _is_of_evaluations(handle: LogHandle) -> bool:
    """Return whether a log's name says so, or for TensorBoard's events the name of their folder."""
    paths = (file.parent if "tfevents" in file.name else file for file in handle.files)
    return any(map(is_named_as_evaluation, paths))


def _held_out_in(log: Log, is_of_evaluations: bool) -> list[str]:
    names = [x for x in log.numeric_columns if is_of_evaluations or is_held_out(x)]
    ranks = {x: rank for x in names if (rank := truth_rank(x)) and rank <= TruthRank.OUTCOME}
    # A benchmark may be scored by the proxy's own grader, so only a user can call it a truth.
    truths = [name for name, rank in ranks.items() if rank is not TruthRank.BENCHMARK]
    return sorted(truths, key=lambda name: (bool(doubtful_words(name)), ranks[name], name))
