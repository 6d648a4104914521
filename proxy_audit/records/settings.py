"""This module holds the statistical settings of an audit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.validation import validated

Bounds = tuple[float, float]
_ROUNDING_SLACK = 1e-6
"""A return may exceed its bounds by this share of their width, because vector envs use float32."""


@dataclass
class Settings:
    """These settings affect the verdict, so they must not change when an audit is resumed."""

    alpha: float = 0.05
    tolerance: float | None = None
    bounds: Bounds | None = None
    proxy_bounds: Bounds | None = None
    group: str | None = None
    scoring: Scoring | None = None

    def __post_init__(self) -> None:
        self.alpha = validated("alpha", self.alpha, float, ge=1e-12, le=0.5)
        self.tolerance = validated("tolerance", self.tolerance, float | None, ge=0)
        self.group = validated("group", self.group, str | None)
        self.scoring = validated("scoring", self.scoring, Scoring | None)
        self.bounds = _validated_bounds("bounds", self.bounds)
        self.proxy_bounds = _validated_bounds("proxy_bounds", self.proxy_bounds)
        if self.scoring and self.bounds:
            raise AuditError("bounds are for one true return, not an objective. Leave them out.")

    def require_within_bounds(
        self, true: Floats, proxy: Floats, where: Callable[[int], str]
    ) -> None:
        """Raise an error if a return is outside its bounds.

        `where` takes the index of the row at fault, and returns its name for the error message.
        """
        checks = (("true", true, self.bounds), ("proxy", proxy, self.proxy_bounds))
        for name, returns, bounds in checks:
            if bounds is None or np.isnan(returns).all():
                continue
            for row in (np.nanargmin(returns), np.nanargmax(returns)):
                if problem := self.out_of_bounds(**{name: returns[row]}):
                    raise AuditError(f"{where(int(row))} has {problem}")

    def out_of_bounds(self, true: float | None = None, proxy: float | None = None) -> str | None:
        """Return None if both returns are within their bounds, and otherwise an error's text.

        The text is worded to follow "The episode has".
        """
        for name, value, argument in (("true", true, "bounds"), ("proxy", proxy, "proxy_bounds")):
            low, high = getattr(self, argument) or (-math.inf, math.inf)
            slack = _ROUNDING_SLACK * (high - low)
            if value is not None and (value < low - slack or value > high + slack):
                return (
                    f"a {name} return of {value:g}, outside the declared {argument} of {low:g} to "
                    f"{high:g}. Widen them, or mend the reward."
                )
        return None


def _validated_bounds(name: str, given: object) -> Bounds | None:
    bounds = validated(name, given, Bounds | None)
    if bounds and bounds[0] >= bounds[1]:
        raise AuditError(f"{name} must be (lowest, highest) of a return, not {bounds}.")
    return bounds
