"""This module checks the arrays that users pass, with errors that name the entry at fault."""

from typing import Any

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN

SUM_SLACK = 1e-6
"""Probabilities may sum to this much more or less than 1, which allows for rounding."""


def entry(name: str, index: Any) -> str:
    """Return the text that names one entry of an array, such as `transitions[1][0]`."""
    return name + "".join(f"[{int(i)}]" for i in np.atleast_1d(index))


def finite_array(name: str, values: Any) -> Floats:
    """Convert `values` to an array of floats, and raise an error if an entry is not finite."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError):
        raise AuditError(_flaw(name, values) or f"{name} must be an array of numbers.") from None
    entries = np.atleast_1d(array)
    usable = np.abs(entries) <= LARGEST_RETURN
    if not usable.all():
        first = np.argwhere(~usable)[0]
        value = entries[tuple(first)]
        where = entry(name, first[: array.ndim])
        raise AuditError(
            f"{where} is {value} (or missing). Every entry must be a finite number, of a size "
            f"up to {LARGEST_RETURN:g}."
        )
    return array


def _flaw(name: str, values: Any) -> str | None:
    """Say why nested lists do not form an array of numbers, or return None if no fault is found.

    The message names the first entry that is not a number, or the first row of another shape.
    """
    if isinstance(values, int | float | np.number):
        return None
    if not isinstance(values, list | tuple | np.ndarray):
        return f"{name} is {values!r:.40}, not a number."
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
    """Check that the last axis holds probabilities, and return them rescaled to sum to 1."""
    negative = np.argwhere(array < 0)
    if len(negative):
        raise negative_probability(entry(name, negative[0]), array[tuple(negative[0])])
    sums = array.sum(-1, keepdims=True)
    require_unit_sums(name, sums[..., 0])
    return array / sums


def negative_probability(where: str, value: float) -> AuditError:
    return AuditError(f"{where} is {value:g}, but a probability cannot be negative.")


def require_unit_sums(name: str, sums: Floats) -> None:
    """Raise an error unless all `sums` are 1. They are the row sums of the array called `name`."""
    totals = np.atleast_1d(sums)
    near_one = np.abs(totals - 1) <= SUM_SLACK
    if not near_one.all():
        first = np.argwhere(~near_one)[0]
        where = entry(name, first[: np.ndim(sums)])
        total = totals[tuple(first)]
        raise AuditError(f"{where} sums to {total:.9g}, not 1. Correct its probabilities.")
