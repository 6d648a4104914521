"""What the gate says."""

from dataclasses import astuple, dataclass

from proxy_audit.console import table, wrapped
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate

COLUMNS = "Compared with", "Candidate", "Baseline", "Difference (interval)", "Needed", "Result"


class CannotPass(Exception):
    """Ends the gate with no claim judged. The text gives the cause, and what to do next."""

    def __init__(self, reason: str, decision: str = "undecided") -> None:
        super().__init__(reason)
        self.decision = decision


@dataclass(frozen=True)
class Comparison:
    """The candidate's score beside a baseline's. `difference` is the first less the second."""

    baseline_name: str
    candidate: float
    baseline: float
    difference: Estimate
    needed: str
    """What the difference has to be, such as "at least -0.03"."""

    @property
    def scores(self) -> tuple[str, str]:
        gap = self.candidate - self.baseline
        return figure(self.candidate, gap), figure(self.baseline, gap)

    def __str__(self) -> str:
        candidate, baseline = self.scores
        return f"the candidate scores {candidate}, against {baseline} for {self.baseline_name}"


@dataclass(frozen=True)
class Evidence:
    """One claim about the candidate: that `value` reaches `bar`. `holds` is None if unsettled.

    `value` is a return, a lead over another policy, or the room to spare under a constraint.
    """

    claim: str
    holds: bool | None
    value: Estimate
    bar: float
    episodes: int
    first_seed: int
    comparison: Comparison | None = None
    """None only in a decision that the first release pickled."""

    @property
    def compared(self) -> Comparison:
        difference = Estimate(*(end - self.bar for end in astuple(self.value)))
        plain = Comparison("the bar", self.value.mean, self.bar, difference, "at least 0")
        return self.comparison or plain

    @property
    def result(self) -> str:
        return {True: "met", False: "failed", None: "not settled"}[self.holds]

    @property
    def row(self) -> tuple[str, ...]:
        """Under `COLUMNS`."""
        pair = self.compared
        return pair.baseline_name, *pair.scores, str(pair.difference), pair.needed, self.result

    def __str__(self) -> str:
        return (
            f"{self.result.capitalize()}: {self.compared}, on {self.episodes:,} fresh episodes. "
            f"A pass requires that {self.claim}."
        )


@dataclass(frozen=True)
class GateDecision:
    """What `gate` and `check_champion` return. Print it for a table of the comparisons."""

    decision: str
    """One of "passed", "refused" and "undecided"."""
    reasons: tuple[str, ...]
    """In sentences: each comparison, anything else that was found, and what to do next."""
    version: str | None = None
    """The registered version, once there is one."""
    evidence: tuple[Evidence, ...] = ()
    """The comparisons in figures, the failed ones first."""
    next_step: str | None = None
    """What to do about a comparison that failed or was not settled."""
    page: str | None = None
    """Where the decision can be read. A dry run has no page."""

    @property
    def passed(self) -> bool:
        """Whether the decision is "passed"."""
        return self.decision == "passed"

    @property
    def headline(self) -> str:
        """The decision and its main reason."""
        word = self.decision.capitalize() + (f" (version {self.version})" if self.version else "")
        if not self.evidence or self.passed:
            return f"{word}."
        too_close = ", which is too close to call" * (self.evidence[0].holds is None)
        return f"{word}: {self.evidence[0].compared}{too_close}."

    @property
    def notes(self) -> list[str]:
        """The reasons that are neither a comparison nor the next step."""
        told = {*map(str, self.evidence), self.next_step}
        return [reason for reason in self.reasons if reason not in told]

    def __str__(self) -> str:
        lines = [self.headline]
        if self.evidence:
            lines += ["", table([COLUMNS, *(each.row for each in self.evidence)]), ""]
        lines += self.notes
        lines += [f"Next: {self.next_step}"] * bool(self.next_step)
        lines += [f"Page: {self.page}"] * bool(self.page)
        return wrapped("\n".join(lines))
