"""The records of the journal and the labels file. docs/formats.md says what each means."""

from typing import Any

from pydantic_core import SchemaValidator
from pydantic_core import core_schema as cs

from proxy_audit.records.episodes import LARGEST_RETURN

FORMAT = 1
MOST_ENVS = 1 << 20

_TEXT, _FLAG = cs.str_schema(), cs.bool_schema()
_COUNT = cs.int_schema(ge=0, le=2**53)
_FEW = cs.int_schema(ge=0, le=MOST_ENVS)
_NUMBER = cs.float_schema(ge=-1e300, le=1e300)
_RETURN = cs.nullable_schema(cs.float_schema(ge=-LARGEST_RETURN, le=LARGEST_RETURN))
_ANY_FIELDS = cs.dict_schema(_TEXT)
_SNAPSHOT = cs.str_schema(pattern=r"^\d+-step-\d+$")
_HASHES = cs.dict_schema(cs.str_schema(pattern=r"^\w[\w.]*$"), _TEXT)


def _fields(optional: dict[str, Any] | None = None, **required: Any) -> Any:
    fields = {name: cs.typed_dict_field(schema) for name, schema in required.items()}
    fields |= {name: cs.typed_dict_field(s, required=False) for name, s in (optional or {}).items()}
    return cs.typed_dict_schema(fields, extra_behavior="allow")


_ESTIMATE = _fields(mean=_NUMBER, low=_NUMBER, high=_NUMBER)
_PLAYED = {"name": _SNAPSHOT, "episodes": _FEW, "true": _ESTIMATE, "proxy": _ESTIMATE}
_POLICY = _fields(name=_SNAPSHOT, step=_COUNT, algorithm=_TEXT, sha256=_HASHES)
_KINDS = {
    "header": _fields(
        {"id": cs.str_schema(pattern=r"^\w+$"), "time": _COUNT, "settings": _ANY_FIELDS},
        format=cs.literal_schema([FORMAT]),
    ),
    "start": _fields(step=_COUNT, time=_COUNT, envs=_FEW, reset=_FLAG),
    "episode": _fields(
        {
            "signals": cs.list_schema(_RETURN),
            "parts": cs.dict_schema(_TEXT, _RETURN),
            "group": cs.nullable_schema(_TEXT),
            "label_rate": _NUMBER,
            **dict.fromkeys(["truncated", "warmup", "partial"], cs.literal_schema([True])),
        },
        step=_COUNT,
        start_step=_COUNT,
        env=_FEW,
        length=_COUNT,
        proxy_return=_RETURN,
        true_return=_RETURN,
    ),
    "progress": _fields(
        step=_COUNT,
        time=_COUNT,
        metrics=cs.dict_schema(_TEXT, _NUMBER),
        verdict=_TEXT,
        finding=_TEXT,
    ),
    "phase": _fields(name=_TEXT, step=_COUNT),
    "segment": _fields(step=_COUNT),
    "snapshot": _POLICY,
    "drop": _fields(name=_SNAPSHOT),
    "best": _fields(None, first_seed=_COUNT, **_PLAYED),
    "confirmation": _fields(
        outcome=cs.literal_schema(["confirmed", "refuted", "undecided"]),
        first_seed=_COUNT,
        truth_prefers=_fields(None, **_PLAYED),
        proxy_prefers=_fields(None, **_PLAYED),
        true_gap=_ESTIMATE,
        proxy_gap=_ESTIMATE,
    ),
    "advice": _fields(
        text=_TEXT,
        advice=_fields(reason=_TEXT, episode=cs.int_schema(), step=cs.nullable_schema(_COUNT)),
    ),
    "rollback": _fields(name=_SNAPSHOT),
    "cycle": _fields(
        step=_COUNT, time=_COUNT, text=_TEXT, cycle=_fields(assessed=_ESTIMATE, minimum=_NUMBER)
    ),
    "note": _fields(text=_TEXT),
    "end": _fields(
        {
            "policies": cs.dict_schema(cs.literal_schema(["final", "best", "first"]), _POLICY),
            "true_reward": cs.nullable_schema(_fields({"sha256": _HASHES})),
        },
        status=cs.literal_schema(["finished", "interrupted"]),
        time=_COUNT,
    ),
    "label": _fields(id=_TEXT, true_return=_RETURN["schema"], step=_COUNT, time=_COUNT),
}
RECORD = SchemaValidator(cs.tagged_union_schema(_KINDS, "kind"))
