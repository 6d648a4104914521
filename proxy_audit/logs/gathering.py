"""This module turns what a user names into the runs to audit."""

from collections.abc import Sequence

from proxy_audit.logs.handles import Run
from proxy_audit.logs.joining import joined_runs
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.runs import find_runs
from proxy_audit.logs.splitting import split_run
from proxy_audit.logs.tracked import is_tracked, tracked_runs


def gather_runs(
    given: Sequence[str], options: TableOptions, tracking_uri: str | None = None
) -> list[Run]:
    """Return the runs in some files, globs, folders or MLflow addresses.

    A run that is named twice is returned once.
    """
    found: dict[object, Run] = {}
    for name in given:
        runs = tracked_runs(name, tracking_uri) if is_tracked(name) else find_runs(name, options)
        for run in runs:
            name_in_file = run.logs[0].run_name if run.logs else None  # A file may hold many.
            found.setdefault((run.path.resolve(), name_in_file), run)
    whole_runs = joined_runs(list(found.values()), options)
    return [part for run in whole_runs for part in split_run(run, options)]
