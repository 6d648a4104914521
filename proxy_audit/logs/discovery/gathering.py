"""This module turns what a user names into the runs to audit."""

from collections.abc import Sequence

from proxy_audit.logs.discovery.runs import find_runs, with_step_files_merged
from proxy_audit.logs.discovery.splitting import split_run
from proxy_audit.logs.discovery.tracked import is_tracked, tracked_runs
from proxy_audit.logs.handles import Run
from proxy_audit.logs.joins.joining import joined_runs
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import hints_for


def gather_runs(
    given: Sequence[str], options: TableOptions, tracking_uri: str | None = None
) -> list[Run]:
    """Return the runs in some files, globs, folders or MLflow addresses.

    A run that is named twice is returned once.
    """
    found: list[Run] = []
    are_all_named = True
    for name in given:
        runs = tracked_runs(name, tracking_uri) if is_tracked(name) else find_runs(name, options)
        are_all_named = are_all_named and len({run.path for run in runs}) == 1
        found += runs
    distinct: dict[object, Run] = {}
    for run in with_step_files_merged(found, hints_for(options)):
        name_in_file = run.logs[0].run_name if run.logs else None  # A file may hold many.
        distinct.setdefault((run.path.resolve(), name_in_file), run)
    whole_runs = joined_runs(list(distinct.values()), options, are_all_named)
    return [part for run in whole_runs for part in split_run(run, options)]
