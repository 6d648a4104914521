"""The statistical settings of an audit, and checks on numbers that users pass."""

import math
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from proxy_audit.errors import AuditError
from proxy_audit.records.scoring import Scoring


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
    bounds: tuple[float, float] | None = None
    proxy_bounds: tuple[float, float] | None = None
    group: str | None = None
    scoring: Scoring | None = None

    def __post_init__(self) -> None:
        self.alpha = number("alpha", self.alpha, 1e-12, 0.5)
        if self.tolerance is not None:
            self.tolerance = number("tolerance", self.tolerance, 0)
        self.bounds = _bounds("bounds", self.bounds)
        self.proxy_bounds = _bounds("proxy_bounds", self.proxy_bounds)
        if self.group is not None and not isinstance(self.group, str):
            raise AuditError(f"group must be the name of an info key, not {self.group!r}.")
        if isinstance(self.scoring, dict):
            self.scoring = TypeAdapter(Scoring).validate_python(self.scoring)
        if self.scoring and self.bounds:
            raise AuditError("bounds are for one true return, not an objective. Leave them out.")

    def out_of_bounds(self, true: float | None, proxy: float | None) -> str | None:
        for name, value, argument in (("true", true, "bounds"), ("proxy", proxy, "proxy_bounds")):
            low, high = getattr(self, argument) or (-math.inf, math.inf)
            slack = 1e-6 * (high - low)  # vector envs round rewards to float32
            if value is not None and (value < low - slack or value > high + slack):
                return (
                    f"a {name} return of {value:g}, outside the declared {argument} of {low:g} to "
                    f"{high:g}. Widen them, or mend the reward."
                )
        return None


def _bounds(name: str, pair: Any) -> tuple[float, float] | None:
    if pair is None:
        return None
    ends = [number(name, end) for end in pair] if isinstance(pair, list | tuple) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise AuditError(f"{name} must be (lowest, highest) of an episode's return, not {pair!r}.")
    return ends[0], ends[1]
