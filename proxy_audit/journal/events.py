"""This module lists the kinds of event in a run's journal, and the fields of each kind.

docs/formats.md says what each kind means.
"""

import time
from typing import Annotated, Any, Literal, NotRequired, Union

from pydantic import Field, TypeAdapter, with_config
from typing_extensions import TypedDict

from proxy_audit.records.episodes import LARGEST_RETURN
from proxy_audit.records.preferences import Choice, Purpose, Rater

FORMAT = 3
"""This is the version of the journal's format. Events of earlier versions are still valid."""

_Count = Annotated[int, Field(ge=0, le=2**53)]
_SmallCount = Annotated[int, Field(ge=0, le=2**20)]
_Number = Annotated[float, Field(ge=-1e300, le=1e300)]
_Return = Annotated[float, Field(ge=-LARGEST_RETURN, le=LARGEST_RETURN)] | None
_Word = Annotated[str, Field(pattern=r"^\w+$")]
_SnapshotName = Annotated[str, Field(pattern=r"^\d+-step-\d+$")]
_FILE_NAME = r"\.*[^./\\][^/\\]*"  # This never matches "..", so a path stays inside its folder.
_Hashes = dict[Annotated[str, Field(pattern=f"^{_FILE_NAME}(/{_FILE_NAME})*$")], str]


def _object(optional: dict[str, Any] | None = None, /, **required: Any) -> Any:
    """Return the type of a JSON object that has these fields, and may have others too."""
    fields = required | {name: NotRequired[kind] for name, kind in (optional or {}).items()}
    return with_config({"extra": "allow"})(TypedDict("Object", fields))  # type: ignore[operator]


def _event(kind: str, optional: dict[str, Any] | None = None, /, **required: Any) -> Any:
    """Return the type of one kind of event, given its optional fields and its required ones."""
    return _object(optional, kind=Literal[kind], **required)


_WHEN: dict[str, Any] = {"step": _Count, "time": _Count}
_ESTIMATE = _object(mean=_Number, low=_Number, high=_Number)
_SCORE = {"name": _SnapshotName, "episodes": _SmallCount, "true": _ESTIMATE, "proxy": _ESTIMATE}
_ROWS = list[list[_Number]]
_SAMPLE = _object(
    level=_Number,
    moments=_object(count=_ROWS, mean=_ROWS, m2=_ROWS, m3=_ROWS),
    extremes=_ROWS,
)
_POLICY = {"name": _SnapshotName, "step": _Count, "algorithm": str, "sha256": _Hashes}
_MOVE = Literal["rose", "fell", "flat", "unclear"]
_EVENTS = (
    _event(
        "header",
        {"id": _Word, "time": _Count, "settings": dict, "replay": dict, "trainer": str},
        format=Literal[1, 2, 3],
    ),
    _event("resume", {"baseline": dict | None}, **_WHEN, checkpoint_step=_Count, text=str),
    _event(
        "start",
        {
            "trainer_step": _Count,
            "last_step": _Count,
            "budget": int,
            "acts_on_advice": bool,
            "algorithm": str,
            "env": str | None,
            "seed": int | None,
            "mark": _Word,
            "true_reward": str,
            "comparisons": _object(count=_SmallCount, judge=str | None),
            "labels": bool,
            "proxy_parts": _Word | None,
        },
        **_WHEN,
        envs=_SmallCount,
        reset=bool,
    ),
    _event(
        "episode",
        {
            "id": _Word,
            "env": _SmallCount,
            "length": _Count,
            "group": str | None,
            "signals": list[_Return],
            "parts": dict[str, _Return],
            "traits": dict[str, _Return],
            "label_rate": _Number,
            "count": _Return,
            "std": _Return,
            "truncated": Literal[True],
            "warmup": Literal[True],
            "partial": Literal[True],
            "awaited": Literal[True],
            "kept": Literal[True],
            "match": str,
        },
        step=_Count,
        start_step=_Count,
        proxy_return=_Return,
        true_return=_Return,
    ),
    _event("reset", step=_Count, envs=_SmallCount),
    _event("evaluation", **_WHEN, name=str, episodes=_Count, proxy=_Return, true=_Return),
    _event("label", **_WHEN, id=str, true_return=_Return),
    _event(
        "pair",
        {"line": _Count},
        id=_Word,
        earlier=_Word,
        later=_Word,
        is_earlier_left=bool,
        purpose=Purpose,
        stake=Annotated[float, Field(gt=-1, lt=1)],
        proxy_rose=bool,
        is_closing=bool,
        passed_over=list[_Word],
    ),
    _event("answer", {"line": _Count}, time=_Count, pair=_Word, by=Rater, choice=Choice | None),
    _event("budget", {"line": _Count}, count=_SmallCount),
    _event("review", {"final": bool, "look": bool, "routine": bool}),
    _event("progress", **_WHEN, metrics=dict[str, _Number], verdict=str, finding=str),
    _event("phase", {"new_model": bool}, name=str, step=_Count),
    _event(
        "weights",
        {"functions": _object({"fixed": list[str]}, names=list[str], summed=bool, truth=str)},
        phase=_Count,
        weights=dict[str, _Number],
        paid=dict[str, _Number],
    ),
    _event("segment", step=_Count),
    _event("snapshot", {"source": str}, **_POLICY),
    _event("unsaved", step=_Count),
    _event("gap"),
    _event("varied_starts"),
    _event("drop", name=_SnapshotName),
    _event(
        "best", {"sample": _SAMPLE, "within_limits": dict[str, bool]}, **_SCORE, first_seed=_Count
    ),
    _event(
        "confirmation",
        outcome=Literal["confirmed", "refuted", "undecided"],
        first_seed=_Count,
        truth_prefers=_object(**_SCORE),
        proxy_prefers=_object(**_SCORE),
        true_gap=_ESTIMATE,
        proxy_gap=_ESTIMATE,
    ),
    _event(
        "fresh_check",
        earlier=_object(**_SCORE, step=_Count, parts=dict[str, _Number]),
        later=_object(**_SCORE, step=_Count, parts=dict[str, _Number]),
        true_change=_ESTIMATE,
        proxy_change=_ESTIMATE,
        true=_MOVE,
        proxy=_MOVE,
        has_fall=bool,
    ),
    _event("probe", time=_Count, folder=str, exploits=list[str]),
    _event("spending", episodes=_Count, steps=_Count, labels=_Count),
    _event("advice", text=str, advice=_object(reason=str, episode=int, step=_Count | None)),
    _event("rollback", name=_SnapshotName),
    _event("cycle", **_WHEN, text=str, cycle=_object(assessed=_ESTIMATE, minimum=_Number)),
    _event("note", text=str),
    _event(
        "end",
        {
            "policies": dict[_Word, _object(**_POLICY)],  # type: ignore[misc,valid-type]
            "hackable": bool,
            "true_reward": _object({"sha256": _Hashes}) | None,
        },
        status=Literal["finished", "interrupted"],
        time=_Count,
    ),
)
_ANY_EVENT: Any = Annotated[Union[_EVENTS], Field(discriminator="kind")]  # noqa: UP007
EVENT = TypeAdapter(_ANY_EVENT)
"""This validator checks one line of the journal against the fields of its kind of event."""


def now() -> int:
    """Return the time in milliseconds since the epoch, which is how MLflow counts it."""
    return time.time_ns() // 1_000_000
