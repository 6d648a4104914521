"""This module reads an env's `info` by keys such as "-cost", "rewards.speed" or "vector[1]"."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

ABSENT = object()
"""This stands for a key that `info` does not have, as opposed to a key whose value is None."""
NOT_A_NUMBER = (KeyError, TypeError, ValueError, RuntimeError, OverflowError)
"""Reading a number from `info` raises one of these if the key is missing or holds no number."""
DEEPEST = 4
"""Dicts that are nested in `info` are searched to this depth."""
_ENTRY = re.compile(r"(.+)\[(\d+)\]")


def as_number(value: Any) -> float:
    """Return a float from a number, or from an array or a tensor with one entry."""
    return float(value.item() if hasattr(value, "item") else value)


def look_up(info: Mapping[str, Any], key: str) -> Any:
    """Return the value of `key` in an env's `info`, or `ABSENT` if there is none.

    A leading minus negates the value, a dot reaches into a nested dict, and "[1]" picks an entry of
    a vector. If `info` has the key exactly as it is written, none of these rules applies.
    """
    if key in info or not key.startswith("-"):
        return _follow(info, key)
    value = _follow(info, key[1:])
    try:
        return 0.0 - as_number(value)
    except NOT_A_NUMBER:  # The caller says what is wrong with the value.
        return value


def _follow(info: Mapping[str, Any], path: str) -> Any:
    """Return the value at a path such as "rewards.speed" or "vector[1]", or else `ABSENT`."""
    if path in info:
        return info[path]
    for dot in re.finditer(r"\.", path):
        inner = info.get(path[: dot.start()])
        if isinstance(inner, Mapping):
            value = _follow(inner, path[dot.end() :])
            if value is not ABSENT:
                return value
    if entry := _ENTRY.fullmatch(path):
        vector = _follow(info, entry[1])
        index = int(entry[2])
        if np.ndim(vector) == 1 and index < len(vector):
            return vector[index]
    return ABSENT


def flattened(info: Mapping[str, Any], depth: int = DEEPEST) -> Iterator[tuple[str, Any]]:
    """Yield (path, value) for each entry of `info`, where a path is like "rewards.speed".

    Nested dicts are opened to `depth` levels.
    """
    for key, value in info.items():
        if depth and isinstance(value, Mapping):
            for path, each in flattened(value, depth - 1):
                yield f"{key}.{path}", each
        else:
            yield str(key), value
