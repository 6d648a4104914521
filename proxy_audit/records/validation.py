"""These functions check what users pass, and raise errors that name the argument."""

import hashlib
import math
from collections.abc import Sized
from functools import cache
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import LARGEST_RETURN

WholeNumber = Annotated[float, Field(multiple_of=1), AfterValidator(int)]
"""This type validates an int. It parses a float first, because YAML reads 1e5 as text."""
LONGEST_NAME = 200
"""The name of a group or of a reward's part may have at most this many characters."""
LONGEST_TEXT = 10_000
"""No text that is written to a run's journal has more characters than this."""
_WHOLE_NUMBER_SLACK = 0.05
"""A logged success rate is rounded, so rate times episodes may miss a whole number by this much."""


@cache
def _adapter(kind: Any, **limits: float) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[kind, Field(**limits)], config={"allow_inf_nan": False})  # type: ignore[call-overload]


def validated(name: str, value: Any, kind: Any, **limits: float) -> Any:
    """Return `value` as the type `kind`, or raise an error that refers to it as `name`.

    `limits` are pydantic's constraints, such as `ge=0`.
    """
    try:
        return _adapter(kind, **limits).validate_python(value)
    except ValidationError as error:
        raise AuditError(f"{name} is {value!r:.80}. {error.errors()[0]['msg']}.") from None


def as_returns(name: str, values: ArrayLike, missing_allowed: bool = False) -> Floats:
    """Return `values` as a flat array of finite floats, or raise an error for a bad entry.

    The error refers to the array as `name`. NaN is accepted if `missing_allowed` is True.
    """
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise AuditError(f"{name} must hold only numbers: {error}.") from None
    if array.ndim != 1:
        raise AuditError(f"{name} must be a flat sequence, not of shape {array.shape}. Flatten it.")
    usable = np.abs(array) <= LARGEST_RETURN
    if missing_allowed:
        usable |= np.isnan(array)
    if not usable.all():
        row = np.argmin(usable)
        raise AuditError(f"{name}[{row}] is {array[row]}. It must be a finite number.")
    return array


def require_same_length(columns: dict[str, Sized]) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise AuditError(f"The sequences must be equally long, but {sizes}.")


def precision_of(true: Floats, count: ArrayLike | None, std: ArrayLike | None) -> dict[str, Floats]:
    """Return how many episodes lie behind each mean in `true`, and their standard deviation.

    The keys are "count" and "std", and a key is missing if its values are not known. `count` and
    `std` may each be one number for all means, or one for each mean, with NaN where it is unknown.
    If the means are success rates, "std" is derived from them unless it is given.
    """
    columns = {}
    for name, given, least in (("count", count, 1), ("std", std, 0)):
        if given is None:
            continue
        values = as_returns(name, np.atleast_1d(given), missing_allowed=True)
        if np.ndim(given):
            require_same_length({"true": true, name: values})
        columns[name] = np.where(np.isnan(true), np.nan, values)  # A failed evaluation has none.
        low = np.flatnonzero(columns[name] < least)
        if len(low):
            raise AuditError(
                f"{name} is {columns[name][low[0]]:g} for mean number {low[0] + 1}. It must be at "
                f"least {least}, or the true return must be left empty."
            )
    if "count" in columns and "std" not in columns:
        successes = true * columns["count"]
        is_whole = np.abs(successes - successes.round()) < _WHOLE_NUMBER_SLACK
        is_rate = (true >= 0) & (true <= 1) & is_whole
        if is_rate[~np.isnan(successes)].all():  # A rate's deviation follows from the rate.
            columns["std"] = np.sqrt(true * (1 - true))
    return columns


def group_name(group: Any) -> str | None:
    """Return a group of episodes' name as text to store. A long name, like a prompt, is hashed."""
    if group is None or (isinstance(group, float) and math.isnan(group)):
        return None
    text = str(group).encode(errors="backslashreplace")
    return text.decode() if len(text) <= LONGEST_NAME else hashlib.sha256(text).hexdigest()


def phase_name(name: object) -> str:
    """Return the name of a phase as text, or raise an `AuditError` if it is too long to store."""
    text = str(name)
    if len(text) > LONGEST_TEXT:
        raise AuditError(
            f"The phase's name has {len(text):,} characters, and may have at most "
            f"{LONGEST_TEXT:,}. Give a shorter one. It begins with {text[:40]!r}."
        )
    return text


def none_for_nan(values: Floats) -> list[float | None]:
    """Return a list with None in place of NaN, which is how the journal marks a missing value."""
    return [None if math.isnan(each) else each for each in values.tolist()]
