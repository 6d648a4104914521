"""This module says what a registered model requires of its policies, and how that may change.

A requirement is a limit on the mean return of one signal, such as "cost is at most 1". A model has
at most one upper limit and one lower limit on each signal.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from proxy_audit.envs.rewards import RewardSources
from proxy_audit.envs.sources import AtEnd, Source
from proxy_audit.errors import AuditError
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.records.objectives import ConSat, as_condition
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.validation import validated

_AT_END = re.compile(r"""AtEnd\((['"]?)(?P<key>.+)\1\)""")

Slot = tuple[Signal, bool]
"""A slot is a signal, and whether the limit on it is an upper one."""


@dataclass(frozen=True)
class Requirement:
    """A `Requirement` is a limit on a policy's mean return from one signal."""

    signal: Signal
    is_upper_limit: bool
    limit: float

    @property
    def slot(self) -> Slot:
        return self.signal, self.is_upper_limit

    @property
    def sign(self) -> int:
        """Return 1 if more of the signal is worse, and -1 if less is."""
        return 1 if self.is_upper_limit else -1

    def is_met_by(self, value: float) -> bool:
        return value <= self.limit if self.is_upper_limit else value >= self.limit

    def implies(self, other: "Requirement") -> bool:
        """Return whether every policy that meets this requirement also meets `other`."""
        return self.slot == other.slot and other.is_met_by(self.limit)

    def __str__(self) -> str:
        side = "most" if self.is_upper_limit else "least"
        return f"{self.signal} is at {side} {self.limit:.12g}"


@dataclass(frozen=True)
class Change:
    """A `Change` adds, replaces or removes one requirement of a model."""

    old: Requirement | None
    new: Requirement | None
    origin: str
    """This says who asks for the change, such as "the run's ConSat"."""
    trusts_env: bool = False
    """If this is true, the limit stays, and the gate's env is trusted to show the signal."""

    @property
    def subject(self) -> Requirement:
        """Return the new requirement, or the old one if it is removed."""
        requirement = self.new or self.old
        assert requirement is not None
        return requirement

    @property
    def is_tightening(self) -> bool:
        """Return whether the change lets no policy pass that could not pass before."""
        if self.trusts_env:
            return False
        return self.new is not None and (self.old is None or self.new.implies(self.old))


@dataclass(frozen=True)
class Request:
    """A `Request` holds what one call of the gate says about the model's requirements."""

    stated: tuple[Requirement, ...]
    dropped: tuple[str, ...]
    """The requirements on the signals with these names are to be removed."""

    @classmethod
    def of(cls, require: Any, drop_requirements: Any) -> "Request":
        """Check and bundle the user's arguments `require` and `drop_requirements`."""
        stated = tuple(dict.fromkeys(map(_stated, _as_list(require))))
        if len({each.slot for each in stated}) < len(stated):
            listed = "; ".join(map(str, stated))
            raise AuditError(f"require limits a signal twice on one side ({listed}). Give one.")
        sources = [_source("drop_requirements", each) for each in _as_list(drop_requirements)]
        return cls(stated, tuple(str(Signal.of(source)) for source in sources))


@dataclass
class Plan:
    """A `Plan` holds the requirements that a candidate has to meet, and how they came about."""

    requirements: dict[Slot, Requirement]
    changes: list[Change] = field(default_factory=list)
    """These changes, in this order, turn the model's stored requirements into `requirements`."""

    @property
    def renewed(self) -> frozenset[Signal]:
        """Return the signals for which the user has said that the gate's env is the right one."""
        return frozenset(each.subject.signal for each in self.changes if each.trusts_env)

    def tighten(self, requirement: Requirement, origin: str) -> None:
        """Take a requirement, unless the plan has one that is as strict."""
        old = self.requirements.get(requirement.slot)
        if old is None or not old.implies(requirement):
            self.put(requirement, origin)

    def put(self, requirement: Requirement, origin: str) -> None:
        """Take a requirement, in place of any other on the same signal and side."""
        old = self.requirements.get(requirement.slot)
        # To state a requirement again is the way to replace the lost file of its function.
        if old == requirement and old.signal.source is not None:
            return
        self.changes.append(Change(old, requirement, origin))
        self.requirements[requirement.slot] = requirement

    def follow(self, request: Request, run_limits: Sequence[Requirement]) -> None:
        """Take the limits of the gated run's ConSat, and then the user's own changes.

        The run can only tighten a requirement. What the user states or drops outranks the run.
        To drop a signal and state it again is to say that the gate's env shows it rightly.
        """
        limits = [*self.requirements.values(), *run_limits, *request.stated]
        known = {str(each.signal) for each in limits}
        if unknown := set(request.dropped) - known:
            raise AuditError(
                f"There is no requirement on {min(unknown)!r} to drop. The signals with "
                f"requirements are: {', '.join(sorted(known)) or 'none'}."
            )
        stated_slots = {each.slot for each in request.stated}
        for each in run_limits:
            if each.slot not in stated_slots and str(each.signal) not in request.dropped:
                self.tighten(each, "the run's ConSat")
        for slot, old in list(self.requirements.items()):
            if str(old.signal) in request.dropped and slot not in stated_slots:
                self.changes.append(Change(old, None, "request"))
                del self.requirements[slot]
        for each in request.stated:
            self.put(each, "request")
            if str(each.signal) in request.dropped:
                origin = "request, trusting this gate's env to show the signal"
                self.changes.append(Change(each, each, origin, trusts_env=True))


def limits_of(rewards: RewardSources) -> tuple[Requirement, ...]:
    """Return the limits of a true reward that is a ConSat. Any other kind has none."""
    if not isinstance(rewards.true, ConSat):
        return ()
    assert rewards.scoring is not None
    return limits_on(map(Signal.of, rewards.signals), rewards.scoring)


def limits_on(signals: Iterable[Signal], scoring: Scoring) -> tuple[Requirement, ...]:
    """Return the limits in a ConSat's formula, given its signals in the formula's order."""
    limited = zip(signals, scoring.signs, scoring.thresholds, strict=False)
    return tuple(Requirement(signal, sign < 0, limit) for signal, sign, limit in limited)


def _as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def _stated(condition: Any) -> Requirement:
    """Return the requirement that the user wrote as a condition, or as text such as "cost<=1"."""
    condition = as_condition("require", condition)
    signal = Signal.of(_source("require", condition.signal))
    limit = validated(f"The limit on {signal}", condition.threshold, float)
    return Requirement(signal, condition.sign < 0, limit)


def _source(argument: str, given: Any) -> Source:
    """Return a signal's source. The text "AtEnd(key)" stands for an `AtEnd`."""
    if isinstance(given, str) and (at_end := _AT_END.fullmatch(given)):
        return AtEnd(at_end["key"])
    if isinstance(given, str | AtEnd) or callable(given):
        return given
    raise AuditError(
        f"A signal in {argument} must be an info key, AtEnd(key) or a function of the step, "
        f"not {given!r:.80}."
    )
