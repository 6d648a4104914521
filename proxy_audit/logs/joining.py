"""This module makes one run of logs that each hold only some of its series."""

from collections.abc import Sequence

from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import TableOptions


def joined_runs(runs: Sequence[Run], options: TableOptions) -> list[Run]:
    return list(runs)
