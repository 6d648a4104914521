"""These records hold the answer of a repair: new weights or the reason for none, with evidence.

A part is one named term of the reward, such as a bonus. A repair gives each part a weight.
"""

import textwrap
from dataclasses import dataclass, field
from enum import StrEnum
from pprint import pformat

from proxy_audit import console
from proxy_audit.envs.named_parts import StoredParts
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.probes import ProbeResult
from proxy_audit.records.weights import AT_TERMINATION, EACH_STEP, UNEXPLAINED, Weights

_MEANINGS = {
    EACH_STEP: "is paid on every step",
    AT_TERMINATION: "is paid when an episode ends before its time limit",
    UNEXPLAINED: "is what the named parts leave of the reward",
}
_CODE_WIDTH = 60
TRUE_RETURN = "true return"


def _literal(value: object) -> str:
    """Return a value as Python source, in lines so short that the console does not wrap them."""
    return pformat(value, width=_CODE_WIDTH, sort_dicts=False, compact=True)


class Outcome(StrEnum):
    """An `Outcome` is the kind of answer that a repair gave.

    `TRIED` means that the repair judged the user's own weights, and fitted none.
    """

    REPAIRED = "repaired"
    TRIED = "tried"
    NO_CHANGE = "no change"
    CANNOT_HELP = "cannot help"


@dataclass(frozen=True)
class PartWeight:
    """This class holds one reward term's current weight, its proposed weight and its safe range.

    The safe range lies well inside the weights that pass the repair's test, as long as the other
    weights are as proposed. Only a changed weight has one, and only if the evidence is good.
    """

    name: str
    now: float
    proposed: float
    low: float | None
    """This is the lowest safe weight, or None if no range is given."""
    high: float | None
    """This is the highest safe weight, or None if no range is given."""
    why: str | None = None
    """This says why a repair changes the weight. It is None if the repair does not."""

    @property
    def safe_range(self) -> str:
        """Return the range from `low` to `high` in words, such as "0 to 0.02"."""
        if self.low is not None and self.high is not None:
            return f"{self.low:g} to {self.high:g}"
        return "unchanged" if self.proposed == self.now else "none given"


@dataclass(frozen=True)
class SeenPolicy:
    """A `SeenPolicy` is a checkpoint or a stretch of training, with its mean returns.

    `now` is its return under the current weights, and `proposed` is its return under the new ones.
    """

    name: str
    true: float
    now: float
    proposed: float | None
    parts: dict[str, float]
    breaks_limit: bool = False
    """A policy that breaks a limit of a `ConSat` has a `true` below that of any that keeps it."""
    measure: str = TRUE_RETURN

    def __str__(self) -> str:
        if self.breaks_limit:
            return f"{self.name} (over a limit)"
        return f"{self.name} ({self.measure} {figure(self.true)})"


@dataclass(frozen=True)
class PairCount:
    """This class counts how many pairs of policies a reward ranks as the true return does.

    `pairs` is the number of pairs whose true returns clearly differ, and `right` is the number of
    those that the reward puts in the same order.
    """

    right: int
    pairs: int


@dataclass(frozen=True)
class Proposal:
    """A `Proposal` is the answer of a repair. `str(proposal)` gives the answer in words."""

    outcome: Outcome
    reason: str
    """This gives the answer in a few sentences."""
    weights: Weights | None = None
    confident: bool = False
    parts: tuple[PartWeight, ...] = ()
    policies: tuple[SeenPolicy, ...] = field(default=(), repr=False)
    before: PairCount | None = None
    after: PairCount | None = None
    held_out: PairCount | None = None
    """This counts the pairs of policies that were ranked rightly in cross-validation."""
    confused: tuple[SeenPolicy, SeenPolicy] | None = None
    """If no weights would help, these are two policies that the current reward ranks wrongly.

    The first has the higher true return, although the two earn much the same of every reward part.
    """
    required: tuple[str, ...] = ()
    """These parts were nonzero in every episode, so an env that lacks one is the wrong env."""
    paid: Weights = field(default_factory=dict)
    """These are the weights of the parts in the env's own reward, where they are not 1."""
    warnings: tuple[str, ...] = ()
    reward_weights: list[float] | None = None
    """For a TRL trainer, these are the new weights in the order of its reward functions."""
    passed: bool | None = None
    """This says whether new or tried weights passed the test. It is None if there are none."""
    trainer_weights: Weights | None = None
    """For a TRL trainer's log, this maps each reward function to its new weight.

    It is no list, because a log does not show the order of the functions.
    """
    trainer_factors: Weights | None = None
    """For a log whose terms include their weights, this maps each term to its weight's factor."""
    measure: str = TRUE_RETURN
    """This names what the weights were fitted to, which is the `true` of each of `policies`."""
    basis: str | None = None
    """If that is no true return, these sentences say what it is."""
    probes: tuple[ProbeResult, ...] = field(default=(), compare=False, repr=False)
    """These are the probes of repaired rewards, in order."""
    named_parts: StoredParts | None = field(default=None, compare=False, repr=False)
    """If the audit had a dict of `proxy_parts`, it is stored here."""

    @property
    def evidence(self) -> list[str]:
        """Return sentences on why each weight moves and how the policies rank, with a caveat.

        The caveat is that training on the new weights may find a new hack.
        """
        if not (self.parts and self.before and self.after):
            return []
        said = [self.basis] if self.basis else []
        said += [x.why for x in self.parts if x.why]
        said += [f"{x.name} {_MEANINGS[x.name]}." for x in self.parts if x.name in _MEANINGS]
        if self.after.pairs:
            best = max(self.policies, key=lambda each: each.true)
            now = max(self.policies, key=lambda each: each.now)
            then = max(self.policies, key=lambda each: each.proposed or 0)
            on_best = "No policy did better." if then is best else f"The best policy is {best}."
            said += [
                f"In {counted(self.after.pairs, 'pair')} of policies, one has a clearly higher "
                f"{self.measure}. The current reward prefers that one in {self.before.right:,}, "
                f"and these weights do in {self.after.right:,}.",
                f"The current reward pays most for {now}, and these weights for {then}. {on_best}",
            ]
        if any(part.low is not None for part in self.parts):
            said.append("A safe range holds while the other weights stay as they are here.")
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
        """Return the answer in a few sentences, followed by the new weights if there are any."""
        if not self.parts:
            return self.reason
        return f"{self.reason} The new weights: {self.weights}"

    @property
    def code(self) -> str | None:
        """Return Python code that applies the weights, for the user to paste.

        The result is None if there are no new weights, or if the user's own were tried and failed.
        """
        if not self.after or self.passed is False:
            return None
        if self.reward_weights is not None:
            # The environments' own rewards come last, and have no place in `reward_weights`.
            weighted = list(self.weights or ())[: len(self.reward_weights)]
            names = textwrap.wrap(f"for {weighted!r}", _CODE_WIDTH)
            return f"reward_weights={_literal(self.reward_weights)}  # " + "\n# ".join(names)
        if self.trainer_weights is not None:
            weights = _literal(self.trainer_weights)
            return f"# These are the reward_weights by function. Any other keeps 0.\n{weights}"
        if self.trainer_factors is not None:
            factors = _literal(self.trainer_factors)
            return f"# Multiply the weight of each reward term by its factor.\n{factors}"
        arguments = _literal(self.weights)
        if self.paid:
            arguments += f", paid={_literal(self.paid)}"
        if self.named_parts:
            arguments += ", parts=proxy_parts"
        return f"from proxy_audit import ReweightReward\nenv = ReweightReward(env, {arguments})"

    @property
    def table(self) -> list[tuple[str, ...]]:
        """Return the rows of the table to print, with the header first.

        The table shows each part's weights, or else the mean returns of the two policies in
        `confused`. It is empty if the answer has neither.
        """
        if self.confused:
            better, worse = self.confused
            means = {self.measure: (better.true, worse.true)}
            for name, mean in better.parts.items():
                means[name] = (mean, worse.parts[name])
            rows = [(name, *map(figure, both)) for name, both in means.items()]
            return [("Mean of", better.name, worse.name), *rows]
        if not self.parts:
            return []
        heading = "Tried" if self.outcome is Outcome.TRIED else "New"
        rows = [(x.name, f"{x.now:g}", f"{x.proposed:g}", x.safe_range) for x in self.parts]
        return [("Part", "Now", heading, "Safe range"), *rows]

    def __str__(self) -> str:
        sentences = [*self.evidence, *(f"Warning: {warning}" for warning in self.warnings)]
        reason = console.wrapped(self.reason)
        evidence = console.wrapped("\n".join(sentences))
        blocks = reason, console.table(self.table), evidence, self.code
        return "\n\n".join(filter(None, blocks))
