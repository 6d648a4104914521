"""This module refuses a log whose own columns show that it holds more than one training.

Read as one curve, the end of one run and the start of the next would look like a fall.
"""

from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.columns import PROXY_COLUMN
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.stats.constants import FEWEST_MEANS

if TYPE_CHECKING:
    import pandas as pd

RUN_COLUMNS = ("seed", "run", "run_id", "run_name")
PHASE_COLUMN = "phase"
"""An audit's own table of episodes has this column, beside `proxy_return`."""


def require_one_training(frame: "pd.DataFrame", steps: Floats | None) -> None:
    """Raise if the rows come from several runs, or from several phases of an audit."""
    if PHASE_COLUMN in frame and PROXY_COLUMN in frame and len(_block_starts(frame, PHASE_COLUMN)):
        raise AuditError(
            f"The column {PHASE_COLUMN!r} shows several phases, whose returns cannot be compared. "
            "Check the audit's run folder, or give each phase its own file."
        )
    for name in RUN_COLUMNS:
        if name in frame and _holds_several_runs(_block_starts(frame, name), len(frame), steps):
            raise AuditError(
                f"The column {name!r} shows several runs, one after another. Give each run its own "
                "file. If they are one training that went on, remove that column."
            )


def _block_starts(frame: "pd.DataFrame", name: str) -> Ints:
    """Return the indices of the rows at which the column `name` changes its value.

    The result is empty if the column ever returns to an earlier value.
    """
    codes, values = frame[name].ffill().bfill().factorize()
    starts = np.flatnonzero(np.diff(codes)) + 1
    return starts if len(starts) == len(values) - 1 else starts[:0]


def _holds_several_runs(starts: Ints, rows: int, steps: Floats | None) -> bool:
    """Return whether the blocks of rows that begin at `starts` look like separate runs.

    They do not if they are short enough to be evaluations, or if their steps show one training that
    was resumed.
    """
    if not len(starts) or rows < FEWEST_MEANS * (len(starts) + 1):
        return False
    if steps is None:
        return True
    blocks = np.split(steps, starts)
    # A training that is resumed with another seed does not go back to its first steps.
    return bool(np.ptp(blocks[0]) > 0 and all(x.min() < np.median(blocks[0]) for x in blocks[1:]))
