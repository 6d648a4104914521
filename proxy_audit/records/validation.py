"""Checks on what users pass, with errors that name the argument."""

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

# By way of float, because YAML reads 1e5 as text.
WholeNumber = Annotated[float, Field(multiple_of=1), AfterValidator(int)]


@cache
def _adapter(kind: Any, **limits: float) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[kind, Field(**limits)], config={"allow_inf_nan": False})  # type: ignore[call-overload]


def validated(name: str, value: Any, kind: Any, **limits: float) -> Any:
    """`value` as a `kind`, within pydantic's `limits` such as `ge=0`."""
    try:
        return _adapter(kind, **limits).validate_python(value)
    except ValidationError as error:
        raise AuditError(f"{name} is {value!r:.80}. {error.errors()[0]['msg']}.") from None


def as_returns(name: str, values: ArrayLike, missing_allowed: bool = False) -> Floats:
    """A flat array of finite numbers, or an error that names the entry at fault."""
    try:
        array = np.array(values, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise AuditError(f"{name} must hold only numbers: {error}.") from None
    if array.ndim != 1:
        raise AuditError(f"{name} must be a flat sequence, not of shape {array.shape}. Flatten it.")
    usable = (np.abs(array) <= LARGEST_RETURN) | (np.isnan(array) & missing_allowed)
    if not usable.all():
        row = np.argmin(usable)
        raise AuditError(f"{name}[{row}] is {array[row]}. It must be a finite number.")
    return array


def require_same_length(columns: dict[str, Sized]) -> None:
    if len({len(column) for column in columns.values()}) > 1:
        sizes = ", ".join(f"{name} has {len(column)}" for name, column in columns.items())
        raise AuditError(f"The sequences must be equally long, but {sizes}.")


def precision_of(true: Floats, count: ArrayLike | None, std: ArrayLike | None) -> dict[str, Floats]:
    """`count` and `std`, where given, for each of these means. NaN is a row that does not say."""
    columns = {}
    for name, given, least in (("count", count, 1), ("std", std, 0)):
        if given is None:
            continue
        values = as_returns(name, np.atleast_1d(given), missing_allowed=True)
        if np.ndim(given):
            require_same_length({"true": true, name: values})
        columns[name] = np.where(np.isnan(true), np.nan, values)  # a failed evaluation has none
        if len(low := np.flatnonzero(columns[name] < least)):
            raise AuditError(
                f"{name} is {columns[name][low[0]]:g} for mean number {low[0] + 1}. It must be at "
                f"least {least}, or the true return must be left empty."
            )
    if "count" in columns and "std" not in columns:
        successes = true * columns["count"]
        is_rate = (true >= 0) & (true <= 1) & (np.abs(successes - successes.round()) < 0.05)
        if is_rate[~np.isnan(successes)].all():  # a rate's deviation follows from the rate
            columns["std"] = np.sqrt(true * (1 - true))
    return columns


LONGEST_NAME = 200


def group_name(group: Any) -> str | None:
    """A long one, such as a prompt, is stored as its hash."""
    text = str(group).encode(errors="backslashreplace")
    if group is None or (isinstance(group, float) and math.isnan(group)):
        return None
    return text.decode() if len(text) <= LONGEST_NAME else hashlib.sha256(text).hexdigest()


def none_for_nan(values: Floats) -> list[float | None]:
    """The journal marks a missing value with None."""
    return [None if math.isnan(each) else each for each in values.tolist()]
