"""This module gathers the policies of one or more audited runs, as the evidence for a repair.

A part is one named term of the reward, such as a bonus, and a repair gives the parts new weights. A
phase is a stretch of a run with one reward and one task. A policy here is a checkpoint, or a short
stretch of training. Besides the parts that the env reports, the reweighting wrapper can add two of
its own: a reward for each step, and one at termination.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.arrays import Floats
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.figures import figure
from proxy_audit.records.probes import ProbeResult
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.weights import ADDED_PARTS, AT_TERMINATION, EACH_STEP, Weights
from proxy_audit.repairing.edited_scales import edit_of
from proxy_audit.repairing.experience import Experience, Group
from proxy_audit.repairing.mispricing import PriceTest
from proxy_audit.repairing.probe_round import ProbeRound
from proxy_audit.repairing.proposal import TRUE_RETURN
from proxy_audit.repairing.rounds import Round, TrainingRound
from proxy_audit.stats.paid_weights import LARGEST_REST, is_truth

Run = AuditState | ProbeResult


def rounds_of(
    runs: Sequence[Run], last: Phase | None, labelled: Callable[[Phase], Episodes | None]
) -> tuple[list[Round], list[str]]:
    """Return a `Round` for each probe and each phase with true returns, and warnings on the rest.

    The rounds are in order, and end with the phase `last` if that is given. `labelled` returns a
    sample of a phase's episodes, each with its true return.
    """
    rounds: list[Round] = []
    warnings: list[str] = []
    for index, run in enumerate(runs, 1):
        if isinstance(run, ProbeResult):
            rounds.append(ProbeRound.of(run, f"probe {index}" if len(runs) > 1 else ""))
            continue
        for number, phase in enumerate(run.phases, 1):
            words = []
            if len(runs) > 1:
                words.append(f"run {index}")
            if len(run.phases) > 1:
                words.append(f"phase {number}")
            name = ", ".join(words)
            if episodes := labelled(phase):
                rounds.append(TrainingRound.of(phase, episodes, name, run.is_replay))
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
            if name not in latest.weights and not np.any(latest.parts.get(name, 1)):
                yield f"The part {name!r} was always 0, so its current weight is assumed to be 1."

    def _may_pay(self, name: str) -> bool:
        """Return whether a repair may give this part a weight.

        A pattern such as `reward_*` may have matched the key of the true reward, which training
        must not see. So a part is refused, with a warning, if it is a copy of the true return and
        is not in the reward already.
        """
        latest = self.rounds[-1]
        is_weighted = name in latest.weights and latest.env_weights.get(name) != 0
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
            found.update(dict.fromkeys(each.weights, 1.0))
            found.update(each.env_weights)
        names = [name for name in self.names if name not in ADDED_PARTS]
        return {name: found[name] for name in names if found[name] != 1}

    @property
    def is_faulted(self) -> bool:
        """Return whether the current reward has been shown to lead away from the true return."""
        is_shown = any(x.is_faulted and self._pays_current(x) for x in self.rounds)
        finding = self.rounds[-1].finding
        # Under a curriculum, the policies of training were not measured on equal terms.
        # A probe's policies were picked for looking like exploits, so only its proofs count.
        is_comparable = finding is not None and not finding.overruled
        # A fitted score has errors that its episodes do not show, so it proves nothing by itself.
        is_comparable &= self.measure == TRUE_RETURN
        is_reversed = bool(self.policies.clearly_reversed(self.current).any())
        ends_over_limit = finding is not None and bool(self.policies.breaks_limits[-1])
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
        policies += each.policies(first_row)
        hacks += each.hacks(first_row)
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
