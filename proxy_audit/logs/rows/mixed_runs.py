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
from proxy_audit.logs.rows.split_labels import held_out_values
from proxy_audit.logs.rows.study_design import FEWEST_TASKS, Division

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


def cannot_pool(
    log: Log, divisions: Sequence[Division], task: str | None, options: TableOptions
) -> AuditError:
    """Return the error for a log with these divisions, with the options that resolve them.

    `task` names a column whose tasks recur at each step, if there is one.
    """
    lines = [f"{log.source} holds groups of rows that cannot share one verdict."]
    to_split = {}
    suggested = []
    for division in divisions:
        name = str(division.column.name)
        values = Categories.of(division.column).names
        lines.append(f"The column {name!r} has {listed(values)}: {division.harm}.")
        held_out = held_out_values(values)
        suggested += [f"--where={name}={value}" for value in held_out]
        if len(held_out) != 1:
            to_split[name] = held_out or values
    if to_split:
        name, values = next(iter(to_split.items()))
        suggested.insert(0, _split_option(log, options, list(to_split)))
        if not task and len(values) >= FEWEST_TASKS:
            lines.append(
                f"If these are the tasks or evaluation seeds of one run, give --paired-by={name}."
            )
        lines += [
            "If you want one verdict on them all the same, remove that column.",
            f"Otherwise choose one with --where={name}={values[0]}, or check each with --split.",
        ]
    else:
        lines.append("Judge the run by its held-out rows.")
    if task and not options.paired_by:
        suggested.append(f"--paired-by={task}")
    return OptionsNeeded("\n".join(lines), suggested)


def _split_option(log: Log, options: TableOptions, columns: Sequence[str]) -> str:
    """Return the option that splits by `columns`, and by those that the user has named."""
    written = by_plain_name(log.columns)
    named = [name for name in options.split_columns if find_column(name, written)]
    return f"--split={','.join([*named, *columns])}"
