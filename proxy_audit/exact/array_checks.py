"""Users' arrays, checked so that an error names the entry at fault."""

from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN

SUM_SLACK = 1e-6


def entry(name: str, index: Any) -> str:
    return name + "".join(f"[{int(i)}]" for i in np.atleast_1d(index))


def finite_array(name: str, values: Any) -> Floats:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        raise AuditError(_flaw(name, values) or f"{name} must be an array of numbers.") from None
    bad = np.argwhere(~(np.abs(np.atleast_1d(array)) <= LARGEST_RETURN))
    if len(bad):
        value = np.atleast_1d(array)[tuple(bad[0])]
        where = entry(name, bad[0][: array.ndim])
        raise AuditError(f"{where} is {value} (or missing). Every entry must be a finite number.")
    return array


def _flaw(name: str, values: Any) -> str | None:
    """The first entry of nested lists that is no number, or whose shape is not its neighbour's."""
    if not isinstance(values, list | tuple | np.ndarray):
        is_number = isinstance(values, int | float | np.number)
        return None if is_number else f"{name} is {values!r:.40}, not a number."
    for index, value in enumerate(values):
        if flaw := _flaw(f"{name}[{index}]", value):
            return flaw
        if np.shape(value) != np.shape(values[0]):
            return (
                f"{name}[{index}] has shape {np.shape(value)}, but {name}[0] has "
                f"{np.shape(values[0])}. Give every row the same length."
            )
    return None


def distributions(name: str, array: Floats) -> Floats:
    """Rows of probabilities along the last axis, with rounding in their sums taken out."""
    if len(negative := np.argwhere(array < 0)):
        raise negative_probability(entry(name, negative[0]), array[tuple(negative[0])])
    sums = array.sum(-1, keepdims=True)
    require_unit_sums(name, sums[..., 0])
    return array / sums


def negative_probability(where: str, value: float) -> AuditError:
    return AuditError(f"{where} is {value:g}, but a probability cannot be negative.")


def require_unit_sums(name: str, sums: Floats) -> None:
    if len(off := np.argwhere(~(np.abs(np.atleast_1d(sums) - 1) <= SUM_SLACK))):
        total = np.atleast_1d(sums)[tuple(off[0])]
        raise AuditError(
            f"{entry(name, off[0][: np.ndim(sums)])} sums to {total:.9g}, not 1. "
            "Correct its probabilities."
        )
