"""What a repair answers: weights or the reason for none, and how sure that is."""

import math
import textwrap
from dataclasses import dataclass, field
from enum import StrEnum
from pprint import pformat

from proxy_audit import console
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.weights import AT_TERMINATION, EACH_STEP, Weights

_MEANINGS = {
    EACH_STEP: "is paid on every step",
    AT_TERMINATION: "is paid when an episode ends before its time limit",
}
_CODE_WIDTH = 60


def _literal(value: object) -> str:
    """In lines so short that the console never wraps the code that they stand in."""
    return pformat(value, width=_CODE_WIDTH, sort_dicts=False, compact=True)


class Outcome(StrEnum):
    REPAIRED = "repaired"
    TRIED = "tried"
    NO_CHANGE = "no change"
    CANNOT_HELP = "cannot help"


@dataclass(frozen=True)
class PartWeight:
    name: str
    now: float
    proposed: float
    low: float | None
    high: float | None
    """With the other weights as proposed. Infinite if open, and None if no value would do."""

    @property
    def safe_range(self) -> str:
        if self.low is None or self.high is None:
            return "none"
        low = figure(self.low)
        high = figure(self.high)
        if math.isinf(self.low):
            return "not known" if math.isinf(self.high) else f"below {high}"
        return f"above {low}" if math.isinf(self.high) else f"{low} to {high}"


@dataclass(frozen=True)
class SeenPolicy:
    """A checkpoint or a stretch of training, with its mean returns."""

    name: str
    true: float
    now: float
    proposed: float | None
    parts: dict[str, float]

    def __str__(self) -> str:
        return f"{self.name} (true return {figure(self.true)})"


@dataclass(frozen=True)
class PairCount:
    """Of the pairs of policies that the truth clearly tells apart."""

    right: int
    pairs: int


@dataclass(frozen=True)
class Proposal:
    outcome: Outcome
    reason: str
    """The answer in a few sentences."""
    weights: Weights | None = None
    confident: bool = False
    parts: tuple[PartWeight, ...] = ()
    policies: tuple[SeenPolicy, ...] = field(default=(), repr=False)
    before: PairCount | None = None
    after: PairCount | None = None
    held_out: PairCount | None = None
    """How weights that were fitted without a policy ranked it."""
    confused: tuple[SeenPolicy, SeenPolicy] | None = None
    """The truth prefers the first, and the parts hardly tell them apart."""
    required: tuple[str, ...] = ()
    """The parts that paid something in every episode, so that an env without one is wrong."""
    paid: Weights = field(default_factory=dict)
    """The weights in the env's own reward, where they are not 1."""
    warnings: tuple[str, ...] = ()
    reward_weights: list[float] | None = None
    """For the audit of a TRL trainer, the weights in the order of its reward functions."""

    @property
    def evidence(self) -> list[str]:
        """Sentences on how the weights rank the policies, and on what that does not show."""
        if not (self.parts and self.before and self.after):
            return []
        said = [f"{x.name} {_MEANINGS[x.name]}." for x in self.parts if x.name in _MEANINGS]
        if self.after.pairs:
            best = max(self.policies, key=lambda each: each.true)
            now = max(self.policies, key=lambda each: each.now)
            then = max(self.policies, key=lambda each: each.proposed or 0)
            said += [
                f"In {counted(self.after.pairs, 'pair')} of policies, one has a clearly higher "
                f"true return. The current reward prefers that one in {self.before.right:,}, and "
                f"these weights do in {self.after.right:,}.",
                f"The current reward pays most for {now}, and these weights for {then}. "
                + ("No policy did better." if then is best else f"The best policy is {best}."),
                "A safe range holds while the other weights stay as they are here.",
            ]
        if self.held_out and self.held_out.pairs:
            said.append(
                "Fitted again with each third of the policies held out, the weights rank those "
                f"rightly in {100 * self.held_out.right // self.held_out.pairs}% of their pairs."
            )
        return [
            *said,
            f"This covers only the policies seen so far ({len(self.policies):,}). Training on "
            "these weights may find a new hack, so audit the next run too.",
        ]

    @property
    def summary(self) -> str:
        return self.reason + (f" The new weights: {self.weights}" if self.parts else "")

    @property
    def code(self) -> str | None:
        """Lines to paste, unless the weights were tried and failed."""
        if not self.after or (
            self.outcome is Outcome.TRIED and self.after.right < self.after.pairs
        ):
            return None
        if self.reward_weights:
            names = textwrap.wrap(f"for {list(self.weights or ())!r}", _CODE_WIDTH)
            return f"reward_weights={_literal(self.reward_weights)}  # " + "\n# ".join(names)
        arguments = _literal(self.weights) + (f", paid={_literal(self.paid)}" if self.paid else "")
        return f"from proxy_audit import ReweightReward\nenv = ReweightReward(env, {arguments})"

    @property
    def table(self) -> list[tuple[str, ...]]:
        """With its header: the weights, or else the two policies that cannot be told apart."""
        if self.confused:
            better, worse = self.confused
            means = {"true return": (better.true, worse.true)}
            means |= {name: (mean, worse.parts[name]) for name, mean in better.parts.items()}
            rows = [(name, *map(figure, both)) for name, both in means.items()]
            return [("Mean of", better.name, worse.name), *rows]
        header = "Part", "Now", "Tried" if self.outcome is Outcome.TRIED else "New", "Safe range"
        rows = [(x.name, f"{x.now:g}", f"{x.proposed:g}", x.safe_range) for x in self.parts]
        return [header, *rows] if rows else []

    def __str__(self) -> str:
        sentences = [*self.evidence, *(f"Warning: {warning}" for warning in self.warnings)]
        blocks = self.reason, console.table(self.table), "\n".join(sentences), self.code
        return "\n\n".join(filter(None, blocks))
