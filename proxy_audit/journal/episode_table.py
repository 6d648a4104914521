"""A journal's episodes as a table."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from proxy_audit.journal.start_order import StartOrder
from proxy_audit.records.episodes import Event, episode_id
from proxy_audit.records.scoring import Scoring

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ["step", "start_step", "env", "length"]
_RETURNS = ["proxy_return", "true_return"]
_FLAGS = ["truncated", "warmup"]


def episode_frame(
    events: Iterable[Event], labels: dict[str, float], scoring: Scoring | None
) -> "pd.DataFrame":
    import pandas as pd

    order = StartOrder()
    rows: list[Event] = []
    phases: list[int] = []
    for event in events:
        rows += order.add(event) if event["kind"] == "episode" else order.follow(event)
        if event["kind"] == "phase" and len(rows) > max(phases, default=0):
            phases.append(len(rows))
    rows += order.held()
    frame = pd.DataFrame(rows, columns=[*_COUNTS, *_RETURNS, *_FLAGS])
    counts = [name for name in _COUNTS if frame[name].notna().all()]  # a plain loop names no env
    frame = frame.astype(dict.fromkeys(counts, "int64") | dict.fromkeys(_RETURNS, "float64"))
    frame[_FLAGS] = frame[_FLAGS].notna()
    frame["phase"] = pd.Index(phases, "int64").searchsorted(frame.index, "right")
    frame["id"] = [episode_id(row) for row in rows]
    if labels:
        frame["true_return"] = frame["id"].map(labels).astype("float64")
    if any(abandoned := ["abandoned" in row for row in rows]):
        frame["abandoned"] = abandoned
    for name in ("label_rate", "group"):
        if any(name in row for row in rows):
            frame[name] = [row.get(name) for row in rows]
    for index, name in enumerate(scoring.names if scoring else ()):
        frame[f"true/{name}"] = pd.Series([row["signals"][index] for row in rows], dtype="float64")
    # A part is 0 before it first appears in its phase. One that had no valid value stays empty.
    zeros: dict[int, dict[str, float]] = defaultdict(dict)
    given = list(zip(frame["phase"].tolist(), (row.get("parts", {}) for row in rows), strict=True))
    for phase, each in given:
        zeros[phase] |= dict.fromkeys(each, 0.0)
    parts = pd.DataFrame([zeros[phase] | each for phase, each in given], dtype="float64")
    return with_parts(frame, parts)


def with_parts(frame: "pd.DataFrame", parts: "pd.DataFrame") -> "pd.DataFrame":
    """A part that is named like one of the table's own columns gets a suffix."""
    return frame.join(parts.rename(columns={name: f"{name}_part" for name in frame}))
