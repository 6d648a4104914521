"""This module turns the episodes in a run's journal into the DataFrame `audit.episodes`."""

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
    """Return a table with one row for each episode, in the order in which the episodes started.

    Args:
        events: Every event of the journal.
        labels: True returns that were measured after their episodes, by episode id.
        scoring: If the true return combines several signals, each signal gets a column.
    """
    import pandas as pd

    rows, phase_starts = _rows_in_start_order(events)
    frame = pd.DataFrame(rows, columns=[*_COUNTS, *_RETURNS, *_FLAGS])
    # An integer column cannot have gaps, and a plain training loop gives no env or length.
    counts = [name for name in _COUNTS if frame[name].notna().all()]
    frame = frame.astype(dict.fromkeys(counts, "int64") | dict.fromkeys(_RETURNS, "float64"))
    frame[_FLAGS] = frame[_FLAGS].notna()
    frame["phase"] = pd.Index(phase_starts, "int64").searchsorted(frame.index, "right")
    frame["id"] = [episode_id(row) for row in rows]
    if labels:
        frame["true_return"] = frame["id"].map(labels).astype("float64")
    abandoned = ["abandoned" in row for row in rows]
    if any(abandoned):
        frame["abandoned"] = abandoned
    for name in ("label_rate", "group"):
        if any(name in row for row in rows):
            frame[name] = [row.get(name) for row in rows]
    for index, name in enumerate(scoring.names if scoring else ()):
        frame[f"true/{name}"] = pd.Series([row["signals"][index] for row in rows], dtype="float64")
    parts = _parts_of_each(rows, frame["phase"].tolist())
    return with_parts(frame, pd.DataFrame(parts, dtype="float64"))


def with_parts(frame: "pd.DataFrame", parts: "pd.DataFrame") -> "pd.DataFrame":
    """Return `frame` with a column added for each term of the proxy reward in `parts`.

    A term that is named like one of the frame's own columns gets the suffix "_part".
    """
    return frame.join(parts.rename(columns={name: f"{name}_part" for name in frame}))


def _rows_in_start_order(events: Iterable[Event]) -> tuple[list[Event], list[int]]:
    """Return the episodes in order of their start, and the row at which each later phase begins."""
    order = StartOrder()
    rows: list[Event] = []
    phase_starts: list[int] = []
    has_snapshot = False
    for event in events:
        rows += order.add(event) if event["kind"] == "episode" else order.follow(event)
        if event["kind"] == "snapshot":
            has_snapshot = True
        elif event["kind"] == "phase":
            has_episodes = len(rows) > max(phase_starts, default=0)
            if has_episodes or (has_snapshot and event.get("new_model")):
                phase_starts.append(len(rows))
                has_snapshot = False
    return rows + order.held(), phase_starts


def _parts_of_each(rows: list[Event], phases: list[int]) -> list[dict[str, float | None]]:
    """Return each episode's reward terms, as one dict for each row.

    If an episode lacks a term that another episode of the same phase has, that term is set to 0.
    """
    given = [row.get("parts", {}) for row in rows]
    zeros: dict[int, dict[str, float]] = defaultdict(dict)
    for phase, parts in zip(phases, given, strict=True):
        zeros[phase].update(dict.fromkeys(parts, 0.0))
    return [zeros[phase] | parts for phase, parts in zip(phases, given, strict=True)]
