"""Auditing returns that were recorded already."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from proxy_audit.errors import AuditError
from proxy_audit.logs.ordering import in_start_order
from proxy_audit.logs.tables import Table, TableOptions, as_codes, read_table, require_within_bounds
from proxy_audit.overseers import Overseer
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding
from proxy_audit.records.settings import Settings
from proxy_audit.records.validation import as_returns, require_same_length
from proxy_audit.state.audit import AuditState
from proxy_audit.state.loading import load_with
from proxy_audit.storage.journal import JOURNAL_FILE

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
    group: ArrayLike | None = None,
    bounds: tuple[float, float] | None = None,
    proxy_bounds: tuple[float, float] | None = None,
    details: Mapping[str, ArrayLike] | None = None,
) -> Finding:
    """The finding for two sequences of episode returns. NaN in `true` is an episode with no label.

    `env` orders the episodes that start on the same step as a live run orders them. Episodes of
    one `group` count as one. `details` holds `length`, `truncated` and the proxy's parts, which
    sharpen sparse labels and explain an alarm.
    """
    settings = Settings(alpha, tolerance, bounds, proxy_bounds, None if group is None else "group")
    proxy, true = as_returns("proxy", proxy), as_returns("true", true, missing_allowed=True)
    start = proxy * np.nan if start_step is None else as_returns("start_step", start_step)
    envs = None if env is None else as_codes([str(name) for name in np.ravel(env)])
    groups = None if group is None else _group_names(group)
    episodes = Episodes(proxy, true, start, env=envs, group=groups)
    numbers = {name: as_returns(name, values) for name, values in (details or {}).items()}
    columns = {name: v for name, v in vars(episodes).items() if isinstance(v, np.ndarray)}
    require_same_length({**numbers, **columns})
    require_within_bounds(episodes, settings, "Episode {}".format)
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
    return _audit_table(Table(in_start_order(episodes)), Path(), settings, overseer)


def _audit_table(
    table: Table, path: Path, settings: Settings, overseer: Overseer | None
) -> AuditState:
    state = AuditState(path, lambda _: (), overseer, vars(settings))
    steps, warnings = table.episodes.start_step, table.warnings
    if np.isnan(steps).all():
        budget, warnings = len(steps), (UNORDERED, *warnings)
    else:
        budget = steps[-1] - steps[0]
    notes = [{"kind": "note", "text": text} for text in warnings]
    state.apply([*notes, {"kind": "table", "episodes": table.episodes, "budget": budget}])
    return state


def audit_path(
    path: Path, columns: TableOptions, overseer: Overseer, **settings: Any
) -> AuditState:
    """A run folder or a table. `settings` replace the defaults, or those that the run had."""
    folder = path.parent if path.name == JOURNAL_FILE else path
    chosen = Settings(**settings, group=columns.group)
    if (folder / JOURNAL_FILE).is_file():
        if chosen.group or chosen.bounds or chosen.proxy_bounds:
            raise AuditError("A run's groups and bounds are fixed when it starts. Leave them out.")
        return load_with(folder, overseer, **settings)
    return _audit_table(read_table(path, columns, chosen), path, chosen, overseer)
