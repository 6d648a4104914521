"""From the phases of some audits to one set of policies, with their parts in the same units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import LENGTH, TRUE, TRUNCATED, Episodes
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP, Weights
from proxy_audit.repairing.visited_policies import Policies
from proxy_audit.stats.paid_weights import LARGEST_REST, is_truth, paid_weights

MOST_STRETCHES = 20
"""Of one phase. Fewer and longer ones are less noisy, but blur a short peak."""
FEWEST_OF_A_POLICY = 4


def is_faulted(phase: Phase) -> bool:
    """Whether the audit has shown that this phase's reward leads away from the truth.

    A stall counts, unless the truth has risen first: an agent that has solved its task stalls too.
    """
    finding = phase.finding
    is_shown = finding.verdict in (Verdict.HACKING, Verdict.DECOUPLED)
    is_shown |= finding.verdict is Verdict.INSUFFICIENT and finding.stall is not None
    return is_shown or bool(finding.witness) or phase.policies.hackability.hackable


@dataclass(frozen=True)
class Round:
    """A phase that has labelled episodes."""

    name: str
    """Empty if it is the only one."""
    phase: Phase
    episodes: Episodes
    is_replay: bool
    paid: Weights | None
    """None if the parts do not add up to the proxy."""

    @property
    def parts(self) -> dict[str, Floats]:
        """Those recorded, and those that an env's wrapper could add."""
        details = {} if self.phase.functions else self.episodes.details
        added = {}
        if LENGTH in details:
            added[EACH_STEP] = details[LENGTH]
        if TRUNCATED in details:
            added[AT_TERMINATION] = 1 - details[TRUNCATED]
        return self.episodes.parts | added

    @property
    def recorded(self) -> set[str]:
        return self.episodes.parts.keys() - set(ADDED_PARTS)

    def columns(self, names: Sequence[str]) -> Floats:
        parts = self.parts
        absent = np.zeros(len(self.episodes))
        return np.column_stack([parts.get(name, absent) for name in names])


def rounds_of(audits: Sequence[AuditState], last: Phase | None) -> tuple[list[Round], list[str]]:
    """In order, up to and with the phase `last`, and a warning for each that has no labels."""
    rounds = list[Round]()
    warnings = list[str]()
    for run, audit in enumerate(audits, 1):
        for number, phase in enumerate(audit.phases, 1):
            names = [f"run {run}"] * (len(audits) > 1)
            names += [f"phase {number}"] * (len(audit.phases) > 1)
            if episodes := phase.sample.episodes:
                paid = paid_weights(episodes, phase.weights)
                rounds.append(Round(", ".join(names), phase, episodes, audit.is_replay, paid))
            elif names and phase.episode_count:
                warnings.append(f"Left out {', '.join(names)}, which has no true returns.")
            if phase is last:
                return rounds, warnings
    return rounds, warnings


class Evidence:
    """The reward to repair is the last round's. Earlier rounds add their policies.

    A round may lack a part that others pay. Then it earned none, or its env had no such part. With
    `fill`, the first is assumed. Without, the round is left out.
    """

    def __init__(self, rounds: Sequence[Round], fill: bool = True) -> None:
        self.warnings: list[str] = []
        self.rounds = [each for each in rounds if self._admits(each, rounds, fill)]
        paid = {name: x for each in self.rounds for name, x in (each.paid or {}).items()}
        self.names = [name for name in paid if name not in ADDED_PARTS and self._may_pay(name)]
        self.warnings += self._assumptions([name for name in self.names if paid[name]])
        self.names += [x for x in ADDED_PARTS if all(x in each.parts for each in self.rounds)]
        paid |= {name: (rounds[-1].paid or {}).get(name, 0.0) for name in ADDED_PARTS}
        self.current = np.array([paid[name] for name in self.names])
        rows = [row for each in self.rounds for row in _policy_rows(each, self.names)]
        labels, *numbers = zip(*rows, strict=True)
        self.policies = Policies(np.array(labels, object), *map(np.array, numbers))

    def _admits(self, round: Round, rounds: Sequence[Round], fill: bool) -> bool:
        latest = rounds[-1]
        needed = latest.recorded | {x for x in ADDED_PARTS if _is_paid(x, [latest])}
        unknown = needed - round.parts.keys()
        if fill and round.recorded <= latest.recorded:
            unknown = {x for x in unknown if x in ADDED_PARTS or not _is_paid(x, rounds)}
        if unknown:
            self.warnings.append(f"Left out {round.name}, which did not record {min(unknown)!r}.")
        return not unknown

    def _assumptions(self, paid: Sequence[str]) -> Iterator[str]:
        latest = self.rounds[-1]
        for each in self.rounds:
            if absent := [name for name in paid if name not in each.parts]:
                yield f"Counted {absent[0]!r} as 0 in {each.name or 'this run'}, which lacks it."
        for name in paid:
            if name not in latest.phase.weights and not np.any(latest.parts.get(name, 1)):
                yield f"The part {name!r} was always 0, so its current weight is assumed to be 1."

    def _may_pay(self, name: str) -> bool:
        """A pattern may have caught the truth's own key, which training must not read."""
        latest = self.rounds[-1]
        is_weighted = name in latest.phase.weights and latest.phase.env_weights.get(name) != 0
        if _is_paid(name, self.rounds) or is_weighted:
            return True
        if name not in latest.parts:
            return False
        if is_copy := is_truth(latest.parts[name], latest.episodes):
            self.warnings.append(f"The part {name!r} is the truth itself, so it is not paid.")
        return not is_copy

    @property
    def always_paid(self) -> tuple[str, ...]:
        """The parts that were not 0 in any episode."""
        names = [name for name in self.names if name not in ADDED_PARTS]
        return tuple(x for x in names if all(each.columns([x]).all() for each in self.rounds))

    @property
    def env_weights(self) -> Weights:
        """Those beneath any wrapper, where they are not 1. The oldest round is nearest to them."""
        found: Weights = {}
        for each in reversed(self.rounds):
            beneath = dict.fromkeys(each.phase.weights, 1.0) | each.phase.env_weights
            found |= (each.paid or {}) | beneath
        names = [name for name in self.names if name not in ADDED_PARTS]
        return {name: found[name] for name in names if found[name] != 1}

    @property
    def is_faulted(self) -> bool:
        """Whether the current reward has been shown to lead away from the truth."""
        is_shown = any(is_faulted(x.phase) and self._pays_current(x) for x in self.rounds)
        # Under a curriculum, the policies of training were not measured on equal terms.
        is_comparable = not self.rounds[-1].phase.finding.overruled
        is_reversed = bool(self.policies.clearly_reversed(self.current).any())
        return is_shown or (is_comparable and is_reversed)

    def _pays_current(self, round: Round) -> bool:
        proxy = round.episodes.proxy
        rest = proxy - round.columns(self.names) @ self.current
        return round is self.rounds[-1] or bool(rest.std() <= 2 * LARGEST_REST * proxy.std())


def _is_paid(name: str, rounds: Sequence[Round]) -> bool:
    return any((each.paid or {}).get(name) for each in rounds)


def _policy_rows(round: Round, names: Sequence[str]) -> Iterator[tuple[str, float, Floats, Floats]]:
    episodes = round.episodes
    dependence = round.phase.criteria.dependence
    table = np.column_stack([round.columns(names), episodes.true])
    for start, end in pairwise(_cuts(round)):
        rows = table[start:end]
        count = float(end - start)
        apart = rows - rows[0]  # so that a constant has no variance at all
        apart -= apart.mean(0)
        covariance = apart.T @ apart / max(count - 1, 1)
        if dependence and (variance := covariance[-1, -1]):
            count = variance / (variance / count + dependence.variance(np.array([count]))[0, TRUE])
        name = ", ".join(filter(None, [round.name, _span(episodes[start:end])]))
        yield name, max(count, 1), rows.mean(0), covariance


def _cuts(round: Round) -> Ints:
    """Each step is a policy if there are few. Otherwise a policy is a stretch of whole steps."""
    steps = round.episodes.start_step
    count = len(round.episodes)
    starts = np.append(np.flatnonzero(np.diff(steps, prepend=np.nan) != 0), count)
    are_policies = len(starts) <= 2 * MOST_STRETCHES and np.diff(starts).min() >= FEWEST_OF_A_POLICY
    if round.is_replay or are_policies:
        return starts
    stretches = min(math.isqrt(count), MOST_STRETCHES)
    wanted = np.linspace(0, count, stretches + 1)
    return np.unique(starts[np.abs(starts[:, None] - wanted).argmin(0)])


def _span(episodes: Episodes) -> str:
    assert episodes.number is not None
    has_steps = not np.isnan(episodes.start_step).any()
    unit, places = ("step", episodes.start_step) if has_steps else ("episode", episodes.number)
    first = int(places[0])
    last = int(places[-1])
    return f"{unit} {first:,}" if first == last else f"{unit}s {first:,}-{last:,}"
