"""Auditing returns that were recorded already."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from proxy_audit.journal.audit import Audit, reconsider
from proxy_audit.journal.file import JOURNAL_FILE
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.stats.ranking import as_returns, same_length
from proxy_audit.tables.episodes import Columns, Table, as_codes, read_table

UNORDERED = (
    "There is no start_step, so episodes were taken in the order given. If they come from many "
    "envs in order of their end, short ones come first, and that bias can look like a trend."
)


def check(
    proxy: ArrayLike,
    true: ArrayLike,
    start_step: ArrayLike | None = None,
    alpha: float = 0.05,
    tolerance: float | None = None,
    *,
    env: ArrayLike | None = None,
) -> Finding:
    """The finding for two sequences of episode returns. NaN in `true` is an episode with no label.

    `env` orders the episodes that start on the same step as a live run orders them.
    """
    columns = {"proxy": as_returns("proxy", proxy), "true": as_returns("true", true, True)}
    if start_step is not None:
        columns["start_step"] = as_returns("start_step", start_step)
    envs = None if env is None else as_codes([str(name) for name in np.ravel(env)])
    same_length(**columns, **({} if envs is None else {"env": envs}))
    table = Table(columns["proxy"], columns["true"], columns.get("start_step"), env=envs)
    return audit_table(table, Path(), Settings(alpha, tolerance), None).finding


def audit_table(table: Table, path: Path, settings: Settings, overseer: Overseer | None) -> Audit:
    audit = Audit(path, overseer)
    audit.settings, audit.status, audit.episode_count = settings, "table", len(table.proxy)
    if table.start_step is None:
        audit.notes.append(UNORDERED)
    audit.weigh(table.in_order())
    audit.phase.advice = audit.phase.watch.advice
    return audit


def audit_path(path: Path, columns: Columns, overseer: Overseer, **settings: object) -> Audit:
    """A run folder or a table. `settings` replace the defaults, or those that the run had."""
    folder = path.parent if path.name == JOURNAL_FILE else path
    if (folder / JOURNAL_FILE).is_file():
        return reconsider(folder, overseer, **settings)
    return audit_table(read_table(path, columns), path, Settings(**settings), overseer)  # type: ignore[arg-type]
