"""The statistical settings of an audit."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.records.arrays import Floats
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.validation import validated

Bounds = tuple[float, float]


@dataclass
class Settings:
    """What fixes the detector's answer, so what a continued audit must keep."""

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
        for name in ("bounds", "proxy_bounds"):
            setattr(self, name, pair := validated(name, getattr(self, name), Bounds | None))
            if pair and pair[0] >= pair[1]:
                raise AuditError(f"{name} must be (lowest, highest) of a return, not {pair}.")
        if self.scoring and self.bounds:
            raise AuditError("bounds are for one true return, not an objective. Leave them out.")

    def require_within_bounds(
        self, true: Floats, proxy: Floats, where: Callable[[int], str]
    ) -> None:
        """`where` names a row."""
        for name, x in (("true", true), ("proxy", proxy)):
            for row in () if np.isnan(x).all() else (np.nanargmin(x), np.nanargmax(x)):
                if problem := self.out_of_bounds(**{name: x[row]}):
                    raise AuditError(f"{where(int(row))} has {problem}")

    def out_of_bounds(self, true: float | None = None, proxy: float | None = None) -> str | None:
        """What is wrong with an episode's returns, as the end of a sentence."""
        for name, value, argument in (("true", true, "bounds"), ("proxy", proxy, "proxy_bounds")):
            low, high = getattr(self, argument) or (-math.inf, math.inf)
            slack = 1e-6 * (high - low)  # vector envs round rewards to float32
            if value is not None and (value < low - slack or value > high + slack):
                return (
                    f"a {name} return of {value:g}, outside the declared {argument} of {low:g} to "
                    f"{high:g}. Widen them, or mend the reward."
                )
        return None
