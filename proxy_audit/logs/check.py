"""This module audits returns that were already recorded, in arrays, a DataFrame or a run's logs."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxy_audit.errors import AuditError
from proxy_audit.journal.opening import load_with
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.context.details import Context
from proxy_audit.logs.context.schedules import schedules_among
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.discovery.runs import only_run
from proxy_audit.logs.episode_order import as_codes, in_start_order
from proxy_audit.logs.explaining import explained
from proxy_audit.logs.from_mlflow.reconciling import audit_of_journal, reconcile
from proxy_audit.logs.handles import LogHandle, Run
from proxy_audit.logs.log import clear_read_errors
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import UNORDERED, Table, may_be_in_order_of_ends, read_table
from proxy_audit.logs.second_opinion import with_second_opinion
from proxy_audit.logs.unused_options import (
    SETTINGS_OF_ANY_RUN,
    Unused,
    refuse_unused,
    unused_by_audit,
    unused_warnings,
)
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import as_returns, precision_of, require_same_length

if TYPE_CHECKING:
    import pandas as pd


def check(
    proxy: ArrayLike,
    true: ArrayLike | None,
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
    """Return the finding for two sequences of returns, which are of episodes or of evaluations.

    Arguments that are not listed here are as in `AuditCallback`.

    Args:
        proxy: Each episode's proxy return.
        true: Each episode's true return. NaN marks an episode with no label. With None, the
            finding only says when behaviour changed.
        start_step: The step on which each episode started. Without it, episodes are taken in the
            order given.
        env: Each episode's env, which orders those that start on the same step. It needs
            `start_step`.
        group: Each episode's group, such as its prompt. Episodes of one group are not independent,
            so only their mean counts.
        details: The columns `length` and `truncated`, and the proxy's parts. They help to predict
            missing true returns, and to explain an alarm.
        count: If the true returns are means, how many episodes lie behind each. One number serves
            for all.
        std: The standard deviation of those episodes' true returns, given likewise. It needs
            `count`.
    """
    if env is not None and start_step is None:
        raise AuditError("env only orders the episodes of one start_step. Give both, or neither.")
    settings = Settings(alpha, tolerance, bounds, proxy_bounds, None if group is None else "group")
    proxy = as_returns("proxy", proxy)
    if true is None:
        true = np.full(len(proxy), np.nan)
    true = as_returns("true", true, missing_allowed=True)
    if start_step is None:
        start_step = np.full(len(proxy), np.nan)
    else:
        start_step = as_returns("start_step", start_step)
    precision = precision_of(true, count, std)
    if std is not None and count is None:
        raise AuditError("std says nothing of a mean without count. Give both, or leave std out.")
    episodes = Episodes(
        proxy,
        true,
        start_step,
        env=None if env is None else as_codes([str(name) for name in np.ravel(env)]),
        group=None if group is None else _group_names(group),
        count=precision.get("count"),
        std=precision.get("std"),
        row_kind=RowKind.MEAN if precision else RowKind.EPISODE,
    )
    numbers = {name: as_returns(name, values) for name, values in (details or {}).items()}
    arrays = {name: x for name, x in vars(episodes).items() if isinstance(x, np.ndarray)}
    require_same_length({**numbers, **arrays})
    settings.require_within_bounds(true, proxy, lambda row: f"Episode {row}")
    return audit_episodes(episodes.with_details(numbers), settings).finding


def _group_names(group: ArrayLike) -> NDArray[Any]:
    """Return the groups' names, with None for an empty string or any of pandas' missing values."""
    import pandas as pd

    names = np.ravel(np.array(group, object))
    names[pd.isna(names)] = None
    names[names == ""] = None
    return names


def audit_episodes(
    episodes: Episodes, settings: Settings, overseer: Overseer | None = None
) -> AuditState:
    """Audit episodes that are already in memory. They may be in any order if they have steps."""
    warnings = (UNORDERED,) if may_be_in_order_of_ends(episodes) else ()
    table = Table(
        in_start_order(episodes), warnings, context=Context(schedules_among(episodes.details))
    )
    return _audit_table(table, Path(), settings, overseer)


def run_of_frame(frame: "pd.DataFrame") -> Run:
    """Return a run whose one log is this DataFrame."""
    from proxy_audit.logs.formats.loaded import log_of_frame  # This module imports pandas.

    log = log_of_frame("The DataFrame", "a DataFrame", frame)
    return Run(str(log.source), Path(), [LogHandle((), lambda hints: [log])])


def audit_path(
    path: Path, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> AuditState:
    """Audit the one run at a path. `settings` override fields of `Settings`, such as `alpha`."""
    run = only_run(gather_runs([str(path)], columns))
    return audit_run(run, columns, overseer, **settings)


def audit_run(
    run: Run, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> AuditState:
    """Audit a run's logs, or open an audit's own folder. Refuse any option that it cannot use.

    `settings` are fields of `Settings`, such as `alpha`. For a log they replace the defaults. For a
    folder they replace the values that it was recorded with.
    """
    audit, unused = audit_with_unused(run, columns, overseer, **settings)
    refuse_unused([unused])
    return audit


def audit_with_unused(
    run: Run, columns: TableOptions, overseer: Overseer | None, **settings: Any
) -> tuple[AuditState, Unused]:
    """Audit a run, and return its state with the options that had no effect on it.

    The state has a warning for each of those options.
    """
    chosen = Settings(**settings, group=columns.group)
    if run.problem:
        raise AuditError(run.problem)
    usable = {name: settings[name] for name in SETTINGS_OF_ANY_RUN if name in settings}
    audit = audit_of_journal(run, columns, overseer, **usable)
    if audit is None and run.logs:
        with clear_read_errors(run.name):
            table = read_table(run.logs, columns, chosen)
        # The checkpoints beside a file of several runs may be those of any of them.
        is_whole_log = not (columns.where or columns.split)
        audit_table = partial(
            _audit_table, path=run.path, settings=chosen, run=run if is_whole_log else None
        )
        audit_held_out = partial(audit_table, overseer=deepcopy(overseer))
        audit = audit_table(table, overseer=overseer)
        audit = with_second_opinion(audit, run, columns, chosen, audit_held_out)
        reconcile(run, columns, audit)
        unused = table.unused
    else:
        audit = audit or load_with(run.path, overseer, **usable)
        unused = unused_by_audit(columns, settings)
    audit.apply([{"kind": "note", "text": text} for text in unused_warnings(unused)])
    return audit, unused


def _audit_table(
    table: Table, path: Path, settings: Settings, overseer: Overseer | None, run: Run | None = None
) -> AuditState:
    """Return the state of an audit that has been given the whole table at once.

    If `run` is given, the checkpoint to go back to is sought beside its log.
    """
    steps = table.episodes.start_step
    # The length of the training is in steps, or in episodes if the steps are not known.
    budget = len(steps) if np.isnan(steps).all() else steps[-1] - steps[0]
    notes = [{"kind": "note", "text": text} for text in table.warnings]
    table_event = {
        "kind": "table",
        "episodes": table.episodes,
        "reading": table.reading,
        "budget": budget,
        "last_step": table.last_step,
    }
    settings = replace(settings, scoring=table.scoring or settings.scoring)
    state = AuditState(path, lambda _: (), overseer, vars(settings))
    state.apply([*notes, table_event])
    if table.has_died:
        state.apply([{"kind": "end", "status": "interrupted"}])
    state.apply([{"kind": "explanation", "finding": explained(state.phase.finding, table, run)}])
    return state
