"""These classes state objectives that no single reward expresses.

An objective combines several rewards, which are called its signals. In a live audit a signal is
given like any reward, for example as an `info` key. In `proxy_audit.exact` it is an array of
rewards.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import PositiveFloat

from proxy_audit.errors import AuditError
from proxy_audit.records.scoring import Kind, Scoring
from proxy_audit.records.validation import validated

_CONDITION = re.compile(r"(?P<signal>[^<>=]*[^<>=\s])\s*(?P<relation><=|>=)(?P<limit>[^<>=]+)")


@dataclass(frozen=True, eq=False)
class AtLeast:
    """This condition holds if a signal's expected return reaches `threshold`."""

    signal: Any
    threshold: float
    sign: ClassVar[float] = 1.0


class AtMost(AtLeast):
    """This condition holds if a signal's expected return stays at or under `threshold`."""

    sign = -1.0


class Objective:
    """An objective combines several rewards, which are called its signals.

    The objective is computed from the signals' expected returns, and not episode by episode.
    """

    def __init__(
        self, kind: Kind, limits: Sequence[Any], aims: Sequence[Any], ties: Sequence[float] = ()
    ) -> None:
        if not all(isinstance(limit, AtLeast) for limit in limits):
            raise AuditError(f"Write each condition of {kind} as AtLeast(...) or AtMost(...).")
        self.kind = kind
        self.signals = (*(limit.signal for limit in limits), *aims)
        if len(self.signals) < 2:
            raise AuditError(
                f"{kind} combines two or more signals. Name the entries of a vector one by one, "
                "as in 'vector_reward[0]'."
            )
        limit_signs = [limit.sign for limit in limits]
        aim_signs = [1.0 for _ in aims]
        self._signs = (*limit_signs, *aim_signs)
        thresholds = [validated("threshold", limit.threshold, float) for limit in limits]
        self._thresholds = (*thresholds, *ties)

    def scoring(self, names: Sequence[str]) -> Scoring:
        """Return the objective's formula, given a name for each signal.

        A name that occurs more than once gets its position added, as in "cost #2".
        """
        distinct = [
            name if names.count(name) == 1 else f"{name} #{number}"
            for number, name in enumerate(names, 1)
        ]
        return Scoring(self.kind, tuple(distinct), self._signs, self._thresholds)


class LexMax(Objective):
    """This objective maximises the first signal, breaks ties by the second, and so on.

    Measured means are never exactly equal. So the range of each signal but the last is cut into
    bands, and means in the same band count as tied. `ties` gives the width of the bands for each of
    those signals. The default is a tenth of the signal's range.
    """

    def __init__(self, *signals: Any, ties: Sequence[float] = ()) -> None:
        if len(ties) not in (0, len(signals) - 1):
            raise AuditError("ties needs one number for each signal but the last.")
        super().__init__("LexMax", (), signals, validated("ties", ties, list[PositiveFloat]))


class MaxMin(Objective):
    """This objective maximises the lowest of the signals' expected returns."""

    def __init__(self, *signals: Any) -> None:
        super().__init__("MaxMin", (), signals)


class MaxSat(Objective):
    """This objective maximises the number of conditions that hold."""

    def __init__(self, *conditions: AtLeast) -> None:
        super().__init__("MaxSat", conditions, ())


class ConSat(Objective):
    """This objective maximises one signal, as long as the conditions hold.

    Policies that break a condition rank below all others, in order of how far they fall short.
    """

    def __init__(self, maximise: Any, subject_to: AtLeast | Sequence[AtLeast]) -> None:
        limits = subject_to if isinstance(subject_to, list | tuple) else [subject_to]
        super().__init__("ConSat", limits, [maximise])


@dataclass(frozen=True, eq=False)
class Utility:
    """This objective maximises a risk-sensitive utility of a signal's return.

    With G for the return and a for `risk`, the kind "exponential" is -exp(-aG), "isoelastic" is
    G^(1-a) / (1-a), "logarithmic" is ln G, and "quadratic" is G - aG².
    """

    signal: Any
    kind: str
    risk: float = 1.0

    def __post_init__(self) -> None:
        kinds = Literal["exponential", "isoelastic", "logarithmic", "quadratic"]
        validated("kind", self.kind, kinds)
        object.__setattr__(self, "risk", validated("risk", self.risk, float, ge=0))
        if self.kind == "exponential" and not self.risk:
            raise AuditError("At risk 0 the exponential utility is constant. Use a risk above 0.")

    def of(self, value: float) -> float:
        """Return the utility of one return, or NaN if the utility is undefined or overflows."""
        try:
            if self.kind == "exponential":
                return -math.exp(-self.risk * value)
            if self.kind == "quadratic":
                return value - self.risk * value**2
            if self.kind == "logarithmic" or self.risk == 1:
                return math.log(value)
            return math.pow(value, 1 - self.risk) / (1 - self.risk) if value >= 0 else math.nan
        except (ValueError, OverflowError):
            return math.nan


def as_condition(argument: str, condition: Any) -> AtLeast:
    """Return a condition that may be text such as "cost<=1", or raise about this argument."""
    if isinstance(condition, str) and (parts := _CONDITION.fullmatch(condition.strip())):
        kind = AtMost if parts["relation"] == "<=" else AtLeast
        condition = kind(parts["signal"], parts["limit"].strip())  # type: ignore[arg-type]
    if not isinstance(condition, AtLeast):
        raise AuditError(
            f'{argument} has {condition!r:.80}. Write each condition as "cost<=1" or '
            '"success>=0.9", or in Python as AtMost(...) or AtLeast(...).'
        )
    return condition
