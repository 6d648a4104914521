"""This module refuses a truth whose empty cells may stand for failures, and not for no label."""

from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.logs.log import TRUE_WORDS, Log
from proxy_audit.records.arrays import Flags, Floats

if TYPE_CHECKING:
    import pandas as pd

_STRETCHES = 4
_FEWEST_ROWS = 20
_SHARE_AT_EACH_END = 0.1
_NEARLY_ALL = 0.9
_WIDEST_CHANGE_OF_SHARE = 0.25
"""Labels that are sampled fill about the same share of the rows throughout a training."""


def require_failures_written(log: Log, cells: "pd.Series", true: Floats, has_proxy: Flags) -> None:
    """Raise an error if a flag is only ever set or empty. `true` holds its `cells` as numbers.

    A run that is solved may have a sample of labels that are all 1. So numbers are refused only if
    the share of empty cells changes.
    """
    is_filled = ~np.isnan(true)
    is_blank = has_proxy & ~is_filled
    if not (is_blank.any() and (is_filled & has_proxy).any()) or (abs(true[is_filled]) != 1).any():
        return
    if np.ptp(true[is_filled]):
        return
    mark = str(cells.iloc[int(is_filled.argmax())]).strip()
    stretches = np.array_split(is_filled[has_proxy], _STRETCHES)
    shares = [each.mean() for each in stretches if len(each) >= _FEWEST_ROWS]
    share_changes = len(shares) > 1 and np.ptp(shares) > _WIDEST_CHANGE_OF_SHARE
    if mark.casefold() in TRUE_WORDS or share_changes:
        raise AuditError(
            f"{log.place(cells.index, int(is_blank.argmax()))}: {cells.name} is empty, and the "
            f"column holds nothing but {mark!r} and empty cells. An empty cell may mean no, or "
            "that the row has no label. Write 0 where it means no, or else delete those rows."
        )


def require_steady_labels(log: Log, name: str, true: Floats) -> None:
    """Raise an error if nearly all rows have a true return at first, and far fewer at the end.

    Such rows are hardly left out by chance. Most often their answers could not be graded, and then
    the rest flatter the policy. `true` must be in the order of training.
    """
    rows = int(_SHARE_AT_EACH_END * len(true))
    if rows < _FEWEST_ROWS:
        return
    first, last = (np.mean(~np.isnan(end)) for end in (true[:rows], true[-rows:]))
    # If the last rows have none at all, the verdict itself says that their policy is unknown.
    if first >= _NEARLY_ALL and 0 < last < first - _WIDEST_CHANGE_OF_SHARE:
        raise AuditError(
            f"In {log.source}, {name} is filled in {first:.0%} of the first rows, and in only "
            f"{last:.0%} of the last. If the empty rows failed, as when no answer could be parsed, "
            "give them a failure's value. If they were left out by chance, delete them."
        )
