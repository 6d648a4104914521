"""This module lets a log that has no true return be read as any other, with that column empty."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from proxy_audit.logs.log import Log

if TYPE_CHECKING:
    import pandas as pd

BLANK_TRUTH = "(no truth)"


def with_blank_truth(log: Log) -> Log:
    """Return the log with one more column, `BLANK_TRUTH`, which is empty in every row."""

    def fetch(names: list[str]) -> "pd.DataFrame":
        frame = log.fetch([name for name in names if name != BLANK_TRUTH])
        return frame.assign(**{BLANK_TRUTH: np.nan})

    return replace(log, columns=[*log.columns, BLANK_TRUTH], fetch=fetch)
