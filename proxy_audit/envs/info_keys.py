"""Reaching into `info` by a key as users write it: "-cost", "rewards.speed" or "vector[1]"."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

ABSENT = object()
NOT_A_NUMBER = (KeyError, TypeError, ValueError, RuntimeError, OverflowError)
DEEPEST = 4
_ENTRY = re.compile(r"(.+)\[(\d+)\]")


def as_number(value: Any) -> float:
    """Also from an array or a tensor with one entry."""
    return float(value.item() if hasattr(value, "item") else value)


def look_up(info: Mapping[str, Any], key: str) -> Any:
    """A key that exists exactly as written always wins. `ABSENT` if nothing is found."""
    if key in info or not key.startswith("-"):
        return _follow(info, key)
    value = _follow(info, key[1:])
    try:
        return 0.0 - as_number(value)
    except NOT_A_NUMBER:  # the caller says what is wrong with it
        return value


def _follow(info: Mapping[str, Any], path: str) -> Any:
    if path in info:
        return info[path]
    for dot in re.finditer(r"\.", path):
        inner = info.get(path[: dot.start()])
        if (
            isinstance(inner, Mapping)
            and (value := _follow(inner, path[dot.end() :])) is not ABSENT
        ):
            return value
    if entry := _ENTRY.fullmatch(path):
        vector = _follow(info, entry[1])
        index = int(entry[2])
        if np.ndim(vector) == 1 and index < len(vector):
            return vector[index]
    return ABSENT


def flattened(info: Mapping[str, Any], depth: int = DEEPEST) -> Iterator[tuple[str, Any]]:
    """Every value with its dotted path."""
    for key, value in info.items():
        if depth and isinstance(value, Mapping):
            yield from ((f"{key}.{path}", each) for path, each in flattened(value, depth - 1))
        else:
            yield str(key), value
