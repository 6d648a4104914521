"""This module splits a log that holds several runs, for --split."""

from dataclasses import replace

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.categories import EMPTY, Categories
from proxy_audit.logs.handles import LogHandle, Run
from proxy_audit.logs.log import by_plain_name, clear_read_errors, find_column
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.selection import conditions_in, in_words, narrowed
from proxy_audit.logs.rows.tables import hints_for

MOST_RUNS = 256
"""A log is split into at most this many runs, because it is read again for each."""


def split_run(run: Run, options: TableOptions) -> list[Run]:
    """Return a run for each value in the columns that `options.split` names.

    A run whose logs lack those columns is returned whole. Reading it then finds the option unused.
    """
    if not options.split_columns:
        return [run]
    try:
        with clear_read_errors(run.name):
            for handle in run.logs:
                if parts := _runs_in(handle, run, options):
                    return parts
    except AuditError as error:
        return [replace(run, logs=(), problem=str(error))]
    return [run]


def _runs_in(handle: LogHandle, whole: Run, options: TableOptions) -> list[Run]:
    """Return the runs in one of the logs of `whole`, or none if that log lacks a column."""
    import pandas as pd

    columns = options.split_columns
    logs = narrowed(handle, conditions_in(options.where)).open(hints_for(options))
    if not all(find_column(name, by_plain_name(logs[0].columns)) for name in columns):
        return []
    frame = pd.concat([log.read(columns) for log in logs])
    categories = [Categories.of(frame[name]) for name in columns]
    codes = pd.DataFrame(dict(enumerate(each.codes for each in categories)))
    in_a_run = (codes != EMPTY).all(axis="columns")
    combinations = np.unique(codes[in_a_run].drop_duplicates(), axis=0)
    if not 0 < len(combinations) <= MOST_RUNS:
        raise AuditError(
            f"--split={options.split} would make {len(combinations):,} runs of {logs[0].source}, "
            f"and 1 to {MOST_RUNS} are allowed. Name the column that tells the runs apart, or "
            "choose some of them with --where."
        )
    warnings = []
    if in_no_run := np.count_nonzero(~in_a_run):
        warnings.append(f"Rows with no value for --split belong to no run: {in_no_run:,}.")
    runs = []
    for combination in combinations:
        values = [[each.names[code]] for each, code in zip(categories, combination, strict=True)]
        conditions = dict(zip(columns, values, strict=True))
        name = in_words(conditions)
        part = replace(narrowed(handle, conditions, warnings), run_name=name)
        runs.append(replace(whole, name=f"{whole.name} ({name})", logs=[part]))
    return runs
