"""This module refuses a log whose own columns show that it holds more than one training.

Read as one curve, a hacked arm and an honest one would blur into each other, and the end of one
run and the start of the next would look like a fall.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import Categories
from proxy_audit.logs.columns.known_columns import PROXY_COLUMN
from proxy_audit.logs.log import Log, by_plain_name, find_column, listed
from proxy_audit.logs.options import OptionsNeeded, TableOptions

if TYPE_CHECKING:
    import pandas as pd

PHASE_COLUMN = "phase"
"""An audit's own table of episodes has this column, beside `proxy_return`."""


def require_one_phase(log: Log, frame: "pd.DataFrame", options: TableOptions) -> None:
    """Raise if the rows are an audit's own table of episodes, and come from several phases."""
    if PHASE_COLUMN in frame and PROXY_COLUMN in frame:
        phases = Categories.of(frame[PHASE_COLUMN]).names
        if len(phases) > 1:
            raise OptionsNeeded(
                f"The column {PHASE_COLUMN!r} shows several phases, whose returns cannot be "
                "compared. Check the audit's run folder, or each phase by itself.",
                [_split_option(log, options, [PHASE_COLUMN])],
            )


def several_runs(
    log: Log, columns: Sequence["pd.Series"], task: str | None, options: TableOptions
) -> AuditError:
    """Return the error for a log in which these `columns` tell several runs apart.

    `task` names a column whose tasks recur at each step, if there is one.
    """
    names = [str(column.name) for column in columns]
    values = [Categories.of(column).names for column in columns]
    shown = [f"{name!r} has {listed(each)}" for name, each in zip(names, values, strict=True)]
    suggested = [_split_option(log, options, names)]
    if task and not options.paired_by:
        suggested.append(f"--paired-by={task}")
    lines = [f"{log.source} holds several runs, which one verdict would blur: {'; '.join(shown)}."]
    if not task:
        lines.append(
            f"If these are the tasks or evaluation seeds of one run, give --paired-by={names[0]}."
        )
    lines += [
        "If they belong to one training, remove that column.",
        f"Otherwise choose one with --where={names[0]}={values[0][0]}, or check each with --split.",
    ]
    return OptionsNeeded("\n".join(lines), suggested)


def _split_option(log: Log, options: TableOptions, columns: Sequence[str]) -> str:
    """Return the option that splits by `columns`, and by those that the user has named."""
    written = by_plain_name(log.columns)
    named = [name for name in options.split_columns if find_column(name, written)]
    return f"--split={','.join([*named, *columns])}"
