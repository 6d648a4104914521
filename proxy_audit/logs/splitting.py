"""This module splits a log that holds several runs."""

from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import TableOptions


def split_run(run: Run, options: TableOptions) -> list[Run]:
    return [run]
