"""What the gate says."""

from dataclasses import dataclass

from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate


class CannotPass(Exception):
    """Ends the gate with no claim judged. The text gives the cause, and what to do next."""

    def __init__(self, reason: str, decision: str = "undecided") -> None:
        super().__init__(reason)
        self.decision = decision


@dataclass(frozen=True)
class Evidence:
    """One claim about the candidate: that `value` reaches `bar`. `holds` is None if unsettled."""

    claim: str
    holds: bool | None
    value: Estimate
    bar: float
    episodes: int
    first_seed: int

    def __str__(self) -> str:
        status = {True: "Shown", False: "Shown false", None: "Not shown"}[self.holds]
        return (
            f"{status}: {self.claim}. On {self.episodes} fresh episodes the figure is "
            f"{self.value}, against a bar of {figure(self.bar)}."
        )


@dataclass(frozen=True)
class GateDecision:
    decision: str
    """One of "passed", "refused" and "undecided"."""
    reasons: tuple[str, ...]
    version: str | None = None
    """The registered version, once there is one."""
    evidence: tuple[Evidence, ...] = ()

    @property
    def passed(self) -> bool:
        return self.decision == "passed"

    def __str__(self) -> str:
        version = f" (version {self.version})" if self.version else ""
        return "\n- ".join([f"{self.decision.capitalize()}{version}.", *self.reasons])
