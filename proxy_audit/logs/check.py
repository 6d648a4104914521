"""Auditing returns that were recorded already."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxy_audit.errors import AuditError
from proxy_audit.journal.opening import load_with
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.episode_order import as_codes, in_start_order
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.runs import Run, find_runs, only_run
from proxy_audit.logs.schedules import schedules_among
from proxy_audit.logs.sheet import clear_read_errors
from proxy_audit.logs.tables import UNORDERED, Table, may_be_in_order_of_ends, read_table
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import as_returns, precision_of, require_same_length


def check(
    proxy: ArrayLike,
    true: ArrayLike,
    start_step: ArrayLike | None = None,
    alpha: float = 0.05,
    tolerance: float | None = None,
    *,
    env: ArrayLike | None = None,
    group: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
    proxy_bounds: tuple[float, float] | None = None,
    details: Mapping[str, ArrayLike] | None = None,
    count: ArrayLike | None = None,
    std: ArrayLike | None = None,
) -> Finding:
    """Give the finding for two sequences of returns: of episodes, or of evaluations.

    Arguments that are not listed here are as in `AuditCallback`.

    Args:
        proxy: Each episode's proxy return.
        true: Each episode's true return. NaN is an episode with no label.
        start_step: The step on which each episode started. Without it they are taken as they stand.
        env: Each episode's env, which orders those that start on the same step.
        group: Episodes with the same value count as their mean.
        details: The columns `length` and `truncated`, and the proxy's parts. They sharpen sparse
            labels and explain an alarm.
        count: If the true returns are means, how many episodes lie behind each. One number serves
            for all.
        std: The standard deviation of those episodes' true returns, given likewise.
    """
    settings = Settings(alpha, tolerance, bounds, proxy_bounds, None if group is None else "group")
    proxy = as_returns("proxy", proxy)
    true = as_returns("true", true, missing_allowed=True)
    start = proxy * np.nan if start_step is None else as_returns("start_step", start_step)
    envs = None if env is None else as_codes([str(name) for name in np.ravel(env)])
    groups = None if group is None else _group_names(group)
    precision = precision_of(true, count, std)
    kind = RowKind.MEAN if precision else RowKind.EPISODE
    episodes = Episodes(proxy, true, start, env=envs, group=groups, row_kind=kind)
    episodes = replace(episodes, count=precision.get("count"), std=precision.get("std"))
    numbers = {name: as_returns(name, values) for name, values in (details or {}).items()}
    columns = {name: v for name, v in vars(episodes).items() if isinstance(v, np.ndarray)}
    require_same_length({**numbers, **columns})
    settings.require_within_bounds(true, proxy, "Episode {}".format)
    return audit_episodes(episodes.with_details(numbers), settings).finding


def _group_names(group: ArrayLike) -> NDArray[Any]:
    """An empty cell is no group, also as pandas reads it."""
    import pandas as pd

    names = np.ravel(np.array(group, object))
    names[pd.isna(names)] = None
    names[names == ""] = None
    return names


def audit_episodes(
    episodes: Episodes, settings: Settings, overseer: Overseer | None = None
) -> AuditState:
    warnings = (UNORDERED,) if may_be_in_order_of_ends(episodes) else ()
    table = Table(in_start_order(episodes), warnings, schedules=schedules_among(episodes.details))
    return _audit_table(table, Path(), settings, overseer)


def _audit_table(
    table: Table, path: Path, settings: Settings, overseer: Overseer | None
) -> AuditState:
    state = AuditState(path, lambda _: (), overseer, vars(settings))
    steps = table.episodes.start_step
    budget = len(steps) if np.isnan(steps).all() else steps[-1] - steps[0]
    notes = [{"kind": "note", "text": text} for text in table.warnings]
    whole = {"kind": "table", "episodes": table.episodes, "reading": table.reading}
    state.apply([*notes, whole | {"budget": budget, "schedules": table.schedules}])
    return state


def audit_path(
    path: Path, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> AuditState:
    return audit_run(only_run(find_runs(str(path), columns)), columns, overseer, **settings)


def audit_run(
    run: Run, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> AuditState:
    """A run folder or a log. `settings` replace the defaults, or those that the run had."""
    chosen = Settings(**settings, group=columns.group)
    if run.problem:
        raise AuditError(run.problem)
    if not run.records:
        if chosen.group or chosen.bounds or chosen.proxy_bounds or columns.count or columns.std:
            raise AuditError(
                "A run's groups, bounds and counts are fixed when it is recorded. Leave them out."
            )
        return load_with(run.path, overseer, **settings)
    with clear_read_errors(run.name):
        table = read_table(run.records, columns, chosen)
    table = replace(table, warnings=(*table.warnings, *run.warnings))
    return _audit_table(table, run.path, chosen, overseer)
