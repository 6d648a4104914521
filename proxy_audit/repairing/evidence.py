"""From the phases of some audits to one set of policies, with their parts in the same units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proxy_audit.records.columns import Floats, Ints
from proxy_audit.records.episodes import BOTH, LENGTH, TRUNCATED, Episodes
from proxy_audit.records.finding import Verdict
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP, Weights
from proxy_audit.repairing.policies import Policies
from proxy_audit.state.audit import AuditState
from proxy_audit.state.phase import Phase
from proxy_audit.stats.paid_weights import LARGEST_REST, is_truth, paid_weights

MOST_STRETCHES = 20
"""Of one phase. Fewer and longer ones are less noisy, but blur a short peak."""


def is_faulted(phase: Phase) -> bool:
    """Whether the audit has shown that this phase's reward leads away from the truth."""
    finding = phase.finding
    is_shown = finding.verdict in (Verdict.HACKING, Verdict.DECOUPLED)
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
        """Those recorded, and those that a wrapper could add."""
        details, added = self.episodes.details, {}
        if LENGTH in details:
            added[EACH_STEP] = details[LENGTH]
        if TRUNCATED in details:
            added[AT_TERMINATION] = 1 - details[TRUNCATED]
        return self.episodes.parts | added

    def columns(self, names: Sequence[str]) -> Floats:
        parts, absent = self.parts, np.zeros(len(self.episodes))
        return np.column_stack([parts.get(name, absent) for name in names])


def rounds_of(audits: Sequence[AuditState], last: Phase | None = None) -> list[Round]:
    """In order, up to and with the phase `last`."""
    rounds = []
    for run, audit in enumerate(audits, 1):
        for number, phase in enumerate(audit.phases, 1):
            names = [f"run {run}"] * (len(audits) > 1)
            names += [f"phase {number}"] * (len(audit.phases) > 1)
            if episodes := phase.sample.episodes:
                paid = paid_weights(episodes, phase.weights)
                rounds.append(Round(", ".join(names), phase, episodes, audit.is_replay, paid))
            if phase is last:
                return rounds
    return rounds


class Evidence:
    """The reward to repair is the last round's. Earlier rounds add their policies."""

    def __init__(self, rounds: Sequence[Round]) -> None:
        latest = rounds[-1]
        assert latest.paid is not None
        # A part that pays in some episodes only is 0 where it was never seen. Others are unknown.
        sparse = {
            name
            for each in rounds
            for name, values in each.episodes.parts.items()
            if name not in ADDED_PARTS and not values.all()
        }
        needed = latest.parts.keys() - sparse - {x for x in ADDED_PARTS if not latest.paid.get(x)}
        self.rounds = [each for each in rounds if needed <= each.parts.keys()]
        self.warnings = [
            f"The policies of {each.name} were left out: it did not record {min(missing)!r}."
            for each in rounds
            if (missing := needed - each.parts.keys())
        ]
        paid = {k: v for each in self.rounds for k, v in (each.paid or {}).items() if k in sparse}
        paid |= latest.paid
        shared = [x for x in ADDED_PARTS if all(x in each.parts for each in self.rounds)]
        self.names = [
            x for x in paid if x not in ADDED_PARTS and (paid[x] or not self._is_truth(x))
        ]
        self.names += shared
        self.current = np.array([paid.get(name, 0.0) for name in self.names])
        self.always_paid = [x for x in self.names if x not in sparse and x not in ADDED_PARTS]
        rows = [row for each in self.rounds for row in _policy_rows(each, self.names)]
        labels, *numbers = zip(*rows, strict=True)
        self.policies = Policies(np.array(labels, object), *map(np.array, numbers))

    @property
    def is_faulted(self) -> bool:
        """Whether the current reward has been shown to lead away from the truth."""
        is_shown = any(is_faulted(x.phase) and self._pays_current(x) for x in self.rounds)
        return is_shown or bool(self.policies.clearly_reversed(self.current).any())

    def _pays_current(self, round: Round) -> bool:
        proxy = round.episodes.proxy
        rest = proxy - round.columns(self.names) @ self.current
        return round is self.rounds[-1] or bool(rest.std() <= 2 * LARGEST_REST * proxy.std())

    def _is_truth(self, name: str) -> bool:
        """A pattern may have caught the truth's own key, which training must not read."""
        if any(each.paid and each.paid.get(name) for each in self.rounds):
            return False
        return is_truth(self.rounds[-1].columns([name])[:, 0], self.rounds[-1].episodes)


def _policy_rows(round: Round, names: Sequence[str]) -> Iterator[tuple[str, float, Floats, Floats]]:
    episodes, dependence = round.episodes, round.phase.criteria.dependence
    table = np.column_stack([round.columns(names), episodes.true])
    for start, end in pairwise(_cuts(round)):
        rows, count = table[start:end], float(end - start)
        apart = rows - rows[0]  # so that a constant has no variance at all
        apart -= apart.mean(0)
        covariance = apart.T @ apart / max(count - 1, 1)
        if dependence:
            count /= dependence.adjust(np.array([count]))[1][0, BOTH].max() ** 2
        name = ", ".join(filter(None, [round.name, _span(episodes[start:end])]))
        yield name, max(count, 1), rows.mean(0), covariance


def _cuts(round: Round) -> Ints:
    """A policy is a checkpoint, or a stretch of training. Episodes of one step stay together."""
    steps, count = round.episodes.start_step, len(round.episodes)
    starts = np.append(np.flatnonzero(np.diff(steps, prepend=np.nan) != 0), count)
    if round.is_replay or len(starts) < 3:
        return starts
    stretches = min(math.isqrt(count), MOST_STRETCHES)
    wanted = np.linspace(0, count, stretches + 1)
    return np.unique(starts[np.abs(starts[:, None] - wanted).argmin(0)])


def _span(episodes: Episodes) -> str:
    assert episodes.number is not None
    has_steps = not np.isnan(episodes.start_step).any()
    unit, places = ("step", episodes.start_step) if has_steps else ("episode", episodes.number)
    first, last = int(places[0]), int(places[-1])
    return f"{unit} {first:,}" if first == last else f"{unit}s {first:,}-{last:,}"
