"""The arguments of `Auditor.record` as episode events. All are checked before any is recorded."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.records.episodes import Event
from proxy_audit.records.validation import (
    LONGEST_NAME,
    as_returns,
    group_name,
    none_for_nan,
    precision_of,
    require_same_length,
    validated,
)

_PartName = Annotated[str, Field(max_length=LONGEST_NAME)]


def episode_events(
    state: AuditState,
    proxy: Any,
    true: Any,
    step: Any,
    parts: Any,
    group: Any,
    count: Any,
    std: Any,
) -> list[Event]:
    columns = {"proxy": _numbers("proxy", proxy), "true": _numbers("true", true, missing=True)}
    columns |= {"step": _numbers("step", step), "group": _as_list(group)}
    parts = dict(parts.items()) if hasattr(parts, "items") else parts  # a DataFrame, for one
    parts = validated("parts", parts, dict[_PartName, Any] | None, max_length=1000) or {}
    parts = {name: _numbers(f"parts[{name!r}]", v, missing=True) for name, v in parts.items()}
    unlabelled = columns["true"] == [None]
    # One step, one group or one missing label may stand for all the episodes.
    may_share = {"step": step, "group": group, **({"true": true} if unlabelled else {})}
    shared = [name for name, value in may_share.items() if not _is_sequence(value)]
    given = {name: column for name, column in columns.items() if name not in shared}
    require_same_length({**given, **{f"parts[{name!r}]": v for name, v in parts.items()}})
    columns |= {name: columns[name] * len(columns["proxy"]) for name in shared}
    precision = precision_of(np.array(columns["true"], float), count, std)
    events = []
    for row, (proxy, true, step, group) in enumerate(zip(*columns.values(), strict=True)):
        if not (step.is_integer() and 0 <= step <= 2**53):
            raise AuditError(f"step must be a whole number from 0 to 2**53, not {step}.")
        if problem := state.settings.out_of_bounds(true, proxy):
            raise AuditError(f"An episode of step {step:,.0f} has {problem}")
        event = {"kind": "episode", "id": f"episode{state.episode_count + row}", "step": int(step)}
        event |= {"start_step": int(step), "proxy_return": proxy, "true_return": true}
        if parts:
            event["parts"] = {name: values[row] for name, values in parts.items()}
        if (group := group_name(group)) is not None:
            event["group"] = group
        for name, values in precision.items():
            if true is not None and not math.isnan(values[row]):
                event[name] = float(values[row])
        events.append(event)
    return events


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _as_list(value: Any) -> list[Any]:
    """Tensors come off their device and their graph through `tolist`."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if _is_sequence(value) else [values]
    values = [None if type(each).__name__ == "NAType" else each for each in values]  # pandas
    return [each.tolist() if hasattr(each, "tolist") else each for each in values]


def _numbers(name: str, value: Any, missing: bool = False) -> list[Any]:
    values = _as_list(value)
    if text := [each for each in values if isinstance(each, str | bytes)]:
        raise AuditError(f"{name} must hold only numbers, not the text {text[0]!r:.60}.")
    return none_for_nan(as_returns(name, values, missing))
