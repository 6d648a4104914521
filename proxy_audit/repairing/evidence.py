"""This module gathers the policies of one or more audited runs, as the evidence for a repair.

A part is one named term of the reward, such as a bonus, and a repair gives the parts new weights. A
phase is a stretch of a run with one reward and one task. A policy here is a checkpoint, or a short
stretch of training. Besides the parts that the env reports, the reweighting wrapper can add two of
its own: a reward for each step, and one at termination.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.arrays import Floats, Ints
from proxy_audit.records.episodes import LENGTH, TRUE, TRUNCATED, Episodes
from proxy_audit.records.figures import figure
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP, Weights
from proxy_audit.repairing.edited_scales import edit_of
from proxy_audit.repairing.experience import Experience, Group
from proxy_audit.repairing.mispricing import PriceTest
from proxy_audit.repairing.proposal import TRUE_RETURN
from proxy_audit.stats.paid_weights import LARGEST_REST, is_truth, paid_weights

MOST_STRETCHES = 20
"""A phase of training is cut into at most this many stretches, each of which counts as a policy.

Fewer and longer stretches would be less noisy, but would blur a short peak.
"""
FEWEST_OF_A_POLICY = 4
"""Episodes form one policy per start step only if each such group has at least this many."""


def is_faulted(phase: Phase) -> bool:
    """Return whether the audit has shown that a phase's reward leads away from the true return.

    The result is true after a hack, and also if the proxy rose while the true return stayed flat. A
    true return that rose before it went flat does not count, because the agent may simply have
    solved its task.
    """
    finding = phase.finding
    if finding.verdict in (Verdict.HACKING, Verdict.DECOUPLED):
        return True
    if finding.verdict is Verdict.INSUFFICIENT and finding.stall is not None:
        return True
    return finding.was_hacked or phase.policies.hackability.hackable


@dataclass(frozen=True)
class Round:
    """A `Round` is one phase of one run, with a sample of its episodes that have a true return."""

    name: str
    """This names the round in messages, such as "run 2, phase 1". A lone round has an empty name.
    """
    phase: Phase
    episodes: Episodes
    is_replay: bool
    paid: Weights | None
    """With these weights, the reward's parts add up to the proxy. This is None if no weights do."""

    @property
    def parts(self) -> dict[str, Floats]:
        """Return the value of each part of the reward in every episode.

        This includes the two parts that a wrapper could add: a reward for each step, and one at
        termination.
        """
        details = {} if self.phase.functions else self.episodes.details
        added = {}
        if LENGTH in details:
            added[EACH_STEP] = details[LENGTH]
        if TRUNCATED in details:
            added[AT_TERMINATION] = 1 - details[TRUNCATED]
        return self.episodes.parts | added

    @property
    def recorded(self) -> set[str]:
        """Return the names of the parts that the env itself reported."""
        return self.episodes.parts.keys() - set(ADDED_PARTS)

    def columns(self, names: Sequence[str]) -> Floats:
        """Return an array with a row per episode and a column per part. A missing part is 0."""
        parts = self.parts
        absent = np.zeros(len(self.episodes))
        return np.column_stack([parts.get(name, absent) for name in names])


def rounds_of(
    audits: Sequence[AuditState], last: Phase | None, labelled: Callable[[Phase], Episodes | None]
) -> tuple[list[Round], list[str]]:
    """Return a `Round` for each phase that has true returns, and warnings about the other phases.

    The rounds are in order, and end with the phase `last` if that is given. `labelled` returns a
    sample of a phase's episodes, each with its true return.
    """
    rounds: list[Round] = []
    warnings: list[str] = []
    for run, audit in enumerate(audits, 1):
        for number, phase in enumerate(audit.phases, 1):
            words = []
            if len(audits) > 1:
                words.append(f"run {run}")
            if len(audit.phases) > 1:
                words.append(f"phase {number}")
            name = ", ".join(words)
            if episodes := labelled(phase):
                paid = paid_weights(episodes, phase.weights)
                rounds.append(Round(name, phase, episodes, audit.is_replay, paid))
            elif name and phase.episode_count:
                warnings.append(f"Left out {name}, which has no true returns.")
            if phase is last:
                return rounds, warnings
    return rounds, warnings


class Evidence:
    """This class pools the policies of several rounds of training, over one list of parts.

    A round is one phase of one run, and a part is one named term of the reward. The reward to
    repair is the last round's, and earlier rounds only add their policies. A round may lack a part
    that other rounds pay, because the agent never earned it or the env did not report it. If `fill`
    is true, the part counts as 0 there. Otherwise the round is left out.

    Attributes:
        rounds: The rounds that are used.
        names: The parts that may be given a weight.
        current: The weights of those parts in the reward to repair.
        limits: The user's `ConSat`, if the truth is one.
        measure: The name that messages give to the true return, or to what stands in for it.
        experience: The episodes of all the rounds.
        policies: The mean parts and the mean true return of each policy.
        test: The test that new weights have to pass.
        warnings: What was assumed or left out, in words for the user.
    """

    def __init__(
        self,
        rounds: Sequence[Round],
        limits: Scoring | None,
        fill: bool = True,
        measure: str = TRUE_RETURN,
    ) -> None:
        self.measure = measure
        self.limits = limits
        self.warnings: list[str] = []
        self.rounds = [each for each in rounds if self._admits(each, rounds, fill)]
        paid: Weights = {}
        for each in self.rounds:
            paid.update(each.paid or {})
        recorded = [name for name in paid if name not in ADDED_PARTS and self._may_pay(name)]
        self.warnings += self._assumptions([name for name in recorded if paid[name]])
        added = [name for name in ADDED_PARTS if all(name in each.parts for each in self.rounds)]
        self.names = recorded + added
        # A wrapper's parts are in the current reward only if the last round paid them.
        latest_paid = rounds[-1].paid or {}
        for name in ADDED_PARTS:
            paid[name] = latest_paid.get(name, 0.0)
        self.current = np.array([paid[name] for name in self.names])
        self.experience = self._at_latest_scales(_experience(self.rounds, self.names, limits))
        self.policies = self.experience.policies
        self.test = PriceTest(self.experience, self.names, self.current)

    @cached_property
    def policy_values(self) -> Floats:
        """Return each policy's true return, which is below all others if it breaks a limit."""
        if self.limits is None:
            return self.policies.true
        signals = self._signals
        means = np.array([signals[policy.rows].mean(0) for policy in self.experience.by_policy])
        return self.limits.value(means, signals.min(0), signals.max(0))

    @property
    def _signals(self) -> Floats:
        """Return each episode's limited signals, and then the signal to maximise."""
        return np.vstack([each.episodes.signals for each in self.rounds])  # type: ignore[misc]

    def _at_latest_scales(self, experience: Experience) -> Experience:
        """Recompute each penalty whose coefficient was edited in the env, and warn of the edit."""
        if self.limits is None:
            return experience
        table = experience.table.copy()
        for signal, values in zip(self.limits.names[:-1], self._signals.T[:-1], strict=True):
            for part, name in enumerate(self.names):
                if edit := edit_of(table[:, part], values):
                    table[:, part] = edit.latest * values
                    self.warnings.append(
                        f"The part {name!r} was {figure(edit.earlier)} times {signal!r} earlier, "
                        f"and {figure(edit.latest)} times at the end. All episodes were priced at "
                        "the last scale, and the weights are for an env that has it."
                    )
        return replace(experience, table=table)

    def _admits(self, round: Round, rounds: Sequence[Round], fill: bool) -> bool:
        """Return whether a round recorded the last round's reward parts, and warn if not.

        With `fill`, a round is also accepted if the parts that it lacks can be counted as 0.
        """
        latest = rounds[-1]
        needed = latest.recorded | {x for x in ADDED_PARTS if _is_paid(x, [latest])}
        unknown = needed - round.parts.keys()
        if fill and round.recorded <= latest.recorded:
            unknown = {x for x in unknown if x in ADDED_PARTS or not _is_paid(x, rounds)}
        if unknown:
            self.warnings.append(f"Left out {round.name}, which did not record {min(unknown)!r}.")
        return not unknown

    def _assumptions(self, paid: Sequence[str]) -> Iterator[str]:
        """Yield a warning where a reward part in `paid` has an assumed value or weight."""
        latest = self.rounds[-1]
        for each in self.rounds:
            if absent := [name for name in paid if name not in each.parts]:
                yield f"Counted {absent[0]!r} as 0 in {each.name or 'this run'}, which lacks it."
        for name in paid:
            if name not in latest.phase.weights and not np.any(latest.parts.get(name, 1)):
                yield f"The part {name!r} was always 0, so its current weight is assumed to be 1."

    def _may_pay(self, name: str) -> bool:
        """Return whether a repair may give this part a weight.

        A pattern such as `reward_*` may have matched the key of the true reward, which training
        must not see. So a part is refused, with a warning, if it is a copy of the true return and
        is not in the reward already.
        """
        latest = self.rounds[-1]
        is_weighted = name in latest.phase.weights and latest.phase.env_weights.get(name) != 0
        if _is_paid(name, self.rounds) or is_weighted:
            return True
        if name not in latest.parts:
            return False
        if self.measure == TRUE_RETURN and is_truth(latest.parts[name], latest.episodes):
            self.warnings.append(f"The part {name!r} is the truth itself, so it is not paid.")
            return False
        return True

    @property
    def always_paid(self) -> tuple[str, ...]:
        """Return the names of the recorded parts that were nonzero in every episode."""
        names = [name for name in self.names if name not in ADDED_PARTS]
        return tuple(x for x in names if all(each.columns([x]).all() for each in self.rounds))

    @property
    def env_weights(self) -> Weights:
        """Return the weight that the env itself gives each part, before any wrapper reweights it.

        Weights of 1 are left out. If rounds disagree, the oldest wins, because it is the least
        likely to have been reweighted.
        """
        found: Weights = {}
        for each in reversed(self.rounds):
            found.update(each.paid or {})
            # Beneath a wrapper's weight, the env pays 1 unless another weight is on record.
            found.update(dict.fromkeys(each.phase.weights, 1.0))
            found.update(each.phase.env_weights)
        names = [name for name in self.names if name not in ADDED_PARTS]
        return {name: found[name] for name in names if found[name] != 1}

    @property
    def is_faulted(self) -> bool:
        """Return whether the current reward has been shown to lead away from the true return."""
        is_shown = any(is_faulted(x.phase) and self._pays_current(x) for x in self.rounds)
        # Under a curriculum, the policies of training were not measured on equal terms.
        is_comparable = not self.rounds[-1].phase.finding.overruled
        # A fitted score has errors that its episodes do not show, so it proves nothing by itself.
        is_comparable &= self.measure == TRUE_RETURN
        is_reversed = bool(self.policies.clearly_reversed(self.current).any())
        ends_over_limit = bool(self.policies.breaks_limits[-1])
        return is_shown or ends_over_limit or (is_comparable and is_reversed)

    def _pays_current(self, round: Round) -> bool:
        """Return whether the `current` weights reproduce a round's proxy returns, up to a constant.

        The last round always counts, since its reward is the one to repair.
        """
        proxy = round.episodes.proxy
        rest = proxy - round.columns(self.names) @ self.current
        return round is self.rounds[-1] or bool(rest.std() <= 2 * LARGEST_REST * proxy.std())


def _is_paid(name: str, rounds: Sequence[Round]) -> bool:
    return any((each.paid or {}).get(name) for each in rounds)


def _experience(
    rounds: Sequence[Round], names: Sequence[str], limits: Scoring | None
) -> Experience:
    """Pool the episodes of the rounds, with a column for each reward part in `names`."""
    tables: list[Floats] = []
    lengths = []
    endings = []
    policies: list[Group] = []
    hacks: list[tuple[Group, Group]] = []
    for each in rounds:
        episodes = each.episodes
        first_row = sum(map(len, tables))
        policies += _policies(each, first_row)
        hacks += _shown_hack(each, first_row)
        columns = [each.columns(names), episodes.true, _excess(episodes, limits)]
        tables.append(np.column_stack(columns))
        lengths.append(np.maximum(each.parts.get(EACH_STEP, np.ones(len(episodes))), 1))
        endings.append(each.columns([AT_TERMINATION])[:, 0] > 0.5)
    return Experience(
        table=np.vstack(tables),
        part_count=len(names),
        length=np.concatenate(lengths),
        ended=np.concatenate(endings),
        by_policy=tuple(policies),
        hacks=tuple(hacks),
    )


def _excess(episodes: Episodes, limits: Scoring | None) -> Floats:
    """Return by how much each episode exceeds each limit, which is at most 0 if it keeps it."""
    if limits is None:
        return np.empty((len(episodes), 0))
    assert episodes.signals is not None
    return (limits.thresholds - episodes.signals[:, :-1]) * limits.signs[:-1]


def _policies(round: Round, first_row: int) -> Iterator[Group]:
    """Yield the rows of each policy of a round whose episodes begin at `first_row` of a table."""
    for start, end in pairwise(_cuts(round)):
        yield _stretch(round, start, end, first_row)


def _shown_hack(round: Round, first_row: int) -> Iterator[tuple[Group, Group]]:
    """Yield the rows from before and after the hack that the audit shows in a round, if any."""
    finding = round.phase.finding
    if finding.verdict is not Verdict.HACKING or finding.evidence is None:
        return
    numbers = round.episodes.number
    assert numbers is not None
    groups = []
    for window in (finding.evidence.earlier, finding.evidence.later):
        start, end = np.searchsorted(numbers, [window.first_episode, window.last_episode + 1])
        if end - start < FEWEST_OF_A_POLICY:
            return
        groups.append(_stretch(round, start, end, first_row))
    yield groups[0], groups[1]


def _stretch(round: Round, start: int, end: int, first_row: int) -> Group:
    """Return a round's episodes from `start` up to `end` as one group."""
    episodes = round.episodes[start:end]
    dependence = round.phase.criteria.dependence
    count = float(len(episodes))
    variance = episodes.true.var(ddof=1) if count > 1 else 0
    if dependence and variance:
        # Correlated episodes are worth as much as this smaller number of independent ones.
        shared = dependence.variance(np.array([count]))[0, TRUE]
        count = variance / (variance / count + shared)
    name = ", ".join(filter(None, [round.name, _span(episodes)]))
    return Group(name, first_row + np.arange(start, end), max(count, 1))


def _cuts(round: Round) -> Ints:
    """Return the indices that cut a round's episodes into groups, each of which counts as a policy.

    The indices include 0 and the number of episodes. Episodes that began at the same training step
    always stay together. Each such step is a group of its own if the episodes come from playing
    checkpoints, or if there are only a few such steps and each has several episodes. Otherwise
    neighbouring steps are grouped.
    """
    steps = round.episodes.start_step
    count = len(round.episodes)
    starts = np.append(np.flatnonzero(np.diff(steps, prepend=np.nan) != 0), count)
    are_policies = len(starts) <= 2 * MOST_STRETCHES and np.diff(starts).min() >= FEWEST_OF_A_POLICY
    if round.is_replay or are_policies:
        return starts
    stretches = min(math.isqrt(count), MOST_STRETCHES)
    wanted = np.linspace(0, count, stretches + 1)
    nearest = np.abs(starts[:, None] - wanted).argmin(0)
    return np.unique(starts[nearest])


def _span(episodes: Episodes) -> str:
    """Name the stretch that these episodes cover, such as "steps 1,000-2,000"."""
    assert episodes.number is not None
    has_steps = not np.isnan(episodes.start_step).any()
    unit = "step" if has_steps else "episode"
    places = episodes.start_step if has_steps else episodes.number
    first = int(places[0])
    last = int(places[-1])
    return f"{unit} {first:,}" if first == last else f"{unit}s {first:,}-{last:,}"
