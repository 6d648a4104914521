"""The statistical settings of an audit, and checks on numbers that users pass."""

import math
from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]. Text is accepted: YAML reads 1e-3 as a string."""
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not (math.isfinite(result) and low <= result <= high):
        limits = f" from {low:g} to {high:g}" if high < math.inf else f" of at least {low:g}"
        limits = limits if low > -math.inf else ""
        raise AuditError(f"{name} must be a finite number{limits}, not {value!r}.")
    return result


def whole(name: str, value: Any, low: int) -> int:
    result = number(name, value, low)
    if not result.is_integer():
        raise AuditError(f"{name} must be a whole number, not {value!r}.")
    return int(result)


def flag(name: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise AuditError(f"{name} must be True or False, not {value!r}.")
    return str(value).lower() in ("true", "1")


def choice(name: str, value: Any, *options: str) -> str:
    if not isinstance(value, str) or value not in options:
        raise AuditError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


@dataclass
class Settings:
    """What fixes the monitor's answer, so what a continued audit must keep."""

    alpha: float = 0.05
    tolerance: float | None = None

    def __post_init__(self) -> None:
        self.alpha = number("alpha", self.alpha, 1e-12, 0.5)
        if self.tolerance is not None:
            self.tolerance = number("tolerance", self.tolerance, 0)
