"""These records hold the gate's decision on a policy, and the comparisons that it rests on."""

from dataclasses import dataclass

from proxy_audit.console import table, wrapped
from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate

COLUMNS = "Compared with", "Candidate", "Baseline", "Difference (interval)", "Needed", "Result"
REQUIREMENT_COLUMNS = "Requirement", "Candidate (interval)", "Result", "Champion (interval)"
_RESULTS = {True: "met", False: "failed", None: "not settled"}


class CannotPass(Exception):
    """This exception ends the gate early, because the run or the env allows no fair comparison.

    Its message gives the cause and what to do next. The gate catches it, and answers with the
    exception's `decision`, which is "undecided" or "refused".
    """

    def __init__(self, reason: str, decision: str = "undecided") -> None:
        super().__init__(reason)
        self.decision = decision


@dataclass(frozen=True)
class Comparison:
    """A `Comparison` sets the gated policy's score beside a baseline, such as another policy's."""

    baseline_name: str
    candidate: float
    baseline: float
    difference: Estimate
    """This is the gated policy's score minus the baseline, with its confidence interval."""
    needed: str
    """This says what the difference has to be for a pass, such as "at least -0.03"."""

    @property
    def scores(self) -> tuple[str, str]:
        """Return the two scores as text, with enough digits to tell them apart."""
        gap = self.candidate - self.baseline
        return figure(self.candidate, gap), figure(self.baseline, gap)

    def __str__(self) -> str:
        candidate, baseline = self.scores
        return f"the candidate scores {candidate}, against {baseline} for {self.baseline_name}"


@dataclass(frozen=True)
class Evidence:
    """An `Evidence` is the result of testing one of the claims that a pass needs.

    The claim is that `value` reaches `bar`. `value` is a true return, a lead over another
    policy, or the room to spare under a constraint. `holds` says whether the claim is met,
    and is None if the episodes were too few to tell.
    """

    claim: str
    holds: bool | None
    value: Estimate
    bar: float
    episodes: int
    first_seed: int
    comparison: Comparison | None = None
    """This is None only in pickles from proxy-audit's first release. `compared` is never None."""

    @property
    def compared(self) -> Comparison:
        """Return the gated policy's score, the baseline that it was held to, and the difference."""
        if self.comparison:
            return self.comparison
        value = self.value
        difference = Estimate(value.mean - self.bar, value.low - self.bar, value.high - self.bar)
        return Comparison("the bar", value.mean, self.bar, difference, "at least 0")

    @property
    def result(self) -> str:
        return _RESULTS[self.holds]

    @property
    def row(self) -> tuple[str, ...]:
        """Return this result as a row of the decision's table, whose headings are `COLUMNS`."""
        pair = self.compared
        return pair.baseline_name, *pair.scores, str(pair.difference), pair.needed, self.result

    def __str__(self) -> str:
        return (
            f"{self.result.capitalize()}: {self.compared}, on {self.episodes:,} fresh episodes. "
            f"A pass requires that {self.claim}."
        )


@dataclass(frozen=True)
class Reading:
    """A `Reading` says how much of a limited signal the gate's env showed when a policy passed.

    Each pair holds a mean return, and the end of its confidence interval that favours the policy.
    """

    served: tuple[float, float]
    """This pair is for the policy that passed, acting as in production."""
    first: tuple[float, float] | None
    """This pair is for the run's first policy, with its exploration noise."""
    first_policy: str
    """This hash identifies the run's first policy."""
    is_constant: bool
    """This is True if the signal had the same value in every episode of every policy."""


@dataclass(frozen=True)
class RequirementResult:
    """A `RequirementResult` says how a policy did on one requirement of the registered model."""

    condition: str
    """This is the requirement in words, such as "cost is at most 1"."""
    signal: str
    limit: float
    is_upper_limit: bool
    holds: bool | None = None
    """This says whether the policy meets the requirement. It is None if that was not settled."""
    estimate: Estimate | None = None
    """This is the policy's mean return from the signal. It is None if that was not measured."""
    episodes: int = 0
    champion: Estimate | None = None
    """This is the same mean for the model in production, if that is another policy."""
    champion_breaks: bool = False
    """This is True if the model in production was shown to break the requirement."""
    reading: Reading | None = None
    """After a pass, this is what later gates expect their env to show of the signal."""

    @property
    def row(self) -> tuple[str, ...]:
        """Return this result as a row of a table whose headings are `REQUIREMENT_COLUMNS`."""
        is_unmeasured = self.estimate is None and self.holds is None
        result = "not measured" if is_unmeasured else _RESULTS[self.holds]
        champion = str(self.champion or "")
        if self.champion_breaks:
            champion += ", breaks it"
        return self.condition, str(self.estimate or ""), result, champion


@dataclass(frozen=True)
class RequirementChange:
    """A `RequirementChange` records that a requirement was added, replaced or removed."""

    old: str | None
    new: str | None
    origin: str
    """This is "request" for the gate's own arguments, and otherwise names a run's ConSat."""
    time: str
    run_id: str
    """This run was being gated when the change was made."""

    def __str__(self) -> str:
        if self.old == self.new:
            return f"“{self.new}” stated anew, by {self.origin}"
        if self.old and self.new:
            return f"“{self.old}” changed to “{self.new}”, by {self.origin}"
        if self.new:
            return f"“{self.new}” added, by {self.origin}"
        return f"“{self.old}” removed, by {self.origin}"


@dataclass(frozen=True)
class GateDecision:
    """`gate` and `check_champion` return a `GateDecision`. Print it for a table of comparisons."""

    decision: str
    """The decision is "passed", "refused" or "undecided"."""
    reasons: tuple[str, ...]
    """These sentences give each comparison, anything else that was found, and what to do next."""
    version: str | None = None
    """This is the number of the registered model version, once there is one."""
    evidence: tuple[Evidence, ...] = ()
    """These are the results of testing the claims that a pass needs. Any that failed come first."""
    next_step: str | None = None
    """This says what to do about a comparison that failed or was not settled."""
    page: str | None = None
    """This is the address of a web page that explains the decision. A dry run has none."""
    requirements: tuple[RequirementResult, ...] = ()
    """These are the model's requirements that the policy was held to, with their estimates."""
    changes: tuple[RequirementChange, ...] = ()
    """This call of the gate made these changes to the model's requirements."""

    @property
    def passed(self) -> bool:
        """Return whether the decision is "passed"."""
        return self.decision == "passed"

    @property
    def headline(self) -> str:
        """Return the decision in one sentence. Unless it is a pass, add the worst comparison."""
        title = self.decision.capitalize()
        if self.version:
            title += f" (version {self.version})"
        if all(each.holds for each in self.evidence):
            return f"{title}."
        worst = self.evidence[0]
        if worst.holds is None:
            return f"{title}: {worst.compared}, which is too close to call."
        return f"{title}: {worst.compared}."

    @property
    def notes(self) -> list[str]:
        """Return the sentences of `reasons` other than the comparisons and `next_step`."""
        told = {*map(str, self.evidence), self.next_step}
        return [reason for reason in self.reasons if reason not in told]

    def __str__(self) -> str:
        lines = [self.headline]
        if self.evidence:
            rows = [each.row for each in self.evidence]
            lines += ["", table([COLUMNS, *rows]), ""]
        if self.requirements:
            rows = [each.row for each in self.requirements]
            lines += [table([REQUIREMENT_COLUMNS, *rows]), ""]
        lines += self.notes
        lines += [f"The model's requirements have changed: {each}." for each in self.changes]
        if self.next_step:
            lines.append(f"Next: {self.next_step}")
        if self.page:
            lines.append(f"Page: {self.page}")
        return wrapped("\n".join(lines))
