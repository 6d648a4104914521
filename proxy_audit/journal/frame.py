"""A journal's episodes as a table."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from proxy_audit.records.episodes import Record
from proxy_audit.stats.ordering import StartOrder

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ["step", "start_step", "env", "length"]
_RETURNS = ["proxy_return", "true_return"]
_FLAGS = ["truncated", "warmup"]


def episode_frame(records: Iterable[Record]) -> "pd.DataFrame":
    import pandas as pd

    order = StartOrder()
    rows: list[Record] = []
    phases: list[int] = []
    for record in records:
        if record["kind"] == "episode":
            rows += order.add(record)
        elif record["kind"] == "start" and record["reset"]:
            rows += order.restart(record["envs"], record["step"])
        elif record["kind"] == "phase":
            rows += order.flush(before=record["step"])
            if len(rows) > max(phases, default=0):
                phases.append(len(rows))
    rows += order.held()
    frame = pd.DataFrame(rows, columns=[*_COUNTS, *_RETURNS, *_FLAGS])
    frame = frame.astype(dict.fromkeys(_COUNTS, "int64") | dict.fromkeys(_RETURNS, "float64"))
    frame[_FLAGS] = frame[_FLAGS].notna()
    frame["phase"] = pd.Index(phases, "int64").searchsorted(frame.index, "right")
    return frame
