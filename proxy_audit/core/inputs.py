"""The arguments of `Auditor.record` as episode events. All are checked before any is recorded."""

import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from proxy_audit.errors import AuditError
from proxy_audit.records.episodes import Event
from proxy_audit.records.validation import as_returns, require_same_length, validated
from proxy_audit.state.audit import AuditState

LONGEST_NAME = 200
_PartName = Annotated[str, Field(max_length=LONGEST_NAME)]


def group_name(group: Any) -> str | None:
    """A long one, such as a prompt, is stored as its hash."""
    text = str(group).encode(errors="backslashreplace")
    if group is None or (isinstance(group, float) and math.isnan(group)):
        return None
    return text.decode() if len(text) <= LONGEST_NAME else hashlib.sha256(text).hexdigest()


def episode_events(
    state: AuditState, proxy: Any, true: Any, step: Any, parts: Mapping[str, Any] | None, group: Any
) -> list[Event]:
    proxies = _numbers("proxy", proxy)

    def for_each_episode(given: Any, values: list[Any]) -> list[Any]:
        return values if _is_sequence(given) else values * len(proxies)

    trues = _numbers("true", true, missing=True)
    columns = {
        "proxy": proxies,
        "true": for_each_episode(true, trues) if trues == [None] else trues,
    }
    columns["step"] = for_each_episode(step, _numbers("step", step))
    columns["group"] = for_each_episode(group, _as_list(group))
    parts = validated(
        "parts", {} if parts is None else parts, dict[_PartName, Any], max_length=1000
    )
    parts = {name: _numbers(f"parts[{name!r}]", v, missing=True) for name, v in parts.items()}
    require_same_length({**columns, **{f"parts[{name!r}]": v for name, v in parts.items()}})
    events = []
    for row, (proxy, true, step, group) in enumerate(zip(*columns.values(), strict=True)):
        if not (step.is_integer() and 0 <= step <= 2**53):
            raise AuditError(f"step must be a whole number of at least 0, not {step}.")
        if problem := state.settings.out_of_bounds(true, proxy):
            raise AuditError(f"An episode of step {step:,.0f} has {problem}")
        event = {"kind": "episode", "id": f"episode{state.episode_count + row}", "step": int(step)}
        event |= {"start_step": int(step), "proxy_return": proxy, "true_return": true}
        if parts:
            event["parts"] = {name: values[row] for name, values in parts.items()}
        if (group := group_name(group)) is not None:
            event["group"] = group
        events.append(event)
    return events


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _as_list(value: Any) -> list[Any]:
    """Tensors come off their device and their graph through `tolist`."""
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if _is_sequence(value) else [values]
    return [each.tolist() if hasattr(each, "tolist") else each for each in values]


def _numbers(name: str, value: Any, missing: bool = False) -> list[Any]:
    values = _as_list(value)
    if text := [each for each in values if isinstance(each, str | bytes)]:
        raise AuditError(f"{name} must hold only numbers, not the text {text[0]!r:.60}.")
    return [None if math.isnan(x) else x for x in as_returns(name, values, missing).tolist()]
