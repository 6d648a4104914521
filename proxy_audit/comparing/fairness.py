"""This module looks for whatever would make a comparison of some audited runs misleading."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from proxy_audit.audit.contract import Setup
from proxy_audit.comparing.reasons import Caveat, Flaw
from proxy_audit.comparing.run_results import Curve, RunResult, positions_of, result_of
from proxy_audit.errors import AuditError
from proxy_audit.journal.state import AuditState
from proxy_audit.logs.log import plain
from proxy_audit.records.doubts import Lack
from proxy_audit.records.finding import Finding
from proxy_audit.records.outcome import Status
from proxy_audit.records.reading import Reading
from proxy_audit.records.scoring import Scoring
from proxy_audit.records.verdict import Verdict

_SHORTEST_SHARE = 0.75
"""A run is cut short if it ends before this share of the training that another needed."""
_FEWEST_CHANGES = 3
"""Equal rows show a copy only if they change this often. Two seeds may well both stay at 0."""
_MOST_NAMED = 3


@dataclass(frozen=True)
class AuditedRun:
    """An `AuditedRun` has a run's result, and the facts that say what it can be compared with."""

    result: RunResult
    finding: Finding
    status: Status
    returns: NDArray[np.float32]
    """These are the run's rows. They are rounded, so that a copy in another format is equal."""
    path: Path | None
    """This is the run's file or folder, if it is on disk."""
    reading: Reading | None
    """This says how the run's log was read. It is None for an audit's own folder."""
    recorded_truth: str | None
    """This is how an audit described its true reward, if it did."""
    scoring: Scoring | None
    seed: int | None
    settled_at: float
    """It took this long to show what the reward leads to: until the alarm, or else the end."""
    phases: int

    @classmethod
    def of(cls, name: str, audit: AuditState, path: Path | None) -> "AuditedRun":
        result = result_of(name, audit)
        rows = audit.phase.sample.episodes
        assert rows is not None
        truth = audit.phase.true_reward or audit.header.get("true_reward")
        finding = audit.finding
        positions, _ = positions_of(rows)
        settled_at = positions.max()
        if finding.verdict is Verdict.HACKING and finding.witness and rows.number is not None:
            settled_at = np.interp(finding.witness.later.last_episode, rows.number, positions)
        with np.errstate(over="ignore"):
            returns = rows.returns.astype(np.float32)
        return cls(
            result,
            finding,
            Status(audit.status),
            returns,
            path,
            audit.reading,
            recorded_truth=None if truth == Setup.true_reward else truth,
            scoring=audit.settings.scoring,
            seed=audit.last_start.get("seed"),
            settled_at=float(settled_at),
            phases=len(audit.phases),
        )

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def curve(self) -> Curve:
        assert self.result.curve is not None
        return self.result.curve


def require_one_truth(runs: Sequence[AuditedRun]) -> None:
    """Raise an error if the runs' true returns are known to measure different things."""
    objectives = {str(run.scoring or "a single reward"): run for run in runs}
    recorded = {run.recorded_truth: run for run in runs if run.recorded_truth}
    columns = {repr(plain(run.reading.true)): run for run in runs if run.reading}
    audit_alike = "Audit every run with the same true reward."
    for truths, fix in [
        (objectives, audit_alike),
        (recorded, audit_alike),
        (columns, "Name a column that every run has with --true."),
    ]:
        if len(truths) > 1:
            (one, first), (other, second), *_ = truths.items()
            raise AuditError(
                f"Rewards can only be compared on one truth, but that is {one} in {first.name} and "
                f"{other} in {second.name}. {fix}"
            )


def without_copies(runs: Sequence[AuditedRun]) -> tuple[list[AuditedRun], list[Caveat]]:
    """Return one reward's runs with each training counted once, and a caveat on those left out.

    Of several copies the longest is kept, since the others may be its earlier checkpoints.
    """
    kept: list[AuditedRun] = []
    copies = []
    for run in sorted(runs, key=lambda run: -run.finding.episodes):
        if original := next((each for each in kept if _is_copy(run, each)), None):
            copies.append(f"{run.name} repeats {original.name}")
        else:
            kept.append(run)
    in_order = [run for run in runs if any(run is each for each in kept)]
    caveats = [Caveat(Flaw.COPY, f"Copies count as one seed: {listed(copies)}.")] if copies else []
    return in_order, caveats


def caveats_on(study: Mapping[str, Sequence[AuditedRun]]) -> Iterator[Caveat]:
    """Yield the caveats on a study, which maps each reward to its runs. It needs some run."""
    runs = [run for of_reward in study.values() for run in of_reward]
    # A run that ends hacked has shown what its reward leads to, however early it was stopped.
    unsettled = [run for run in runs if run.result.verdict is not Verdict.HACKING]
    yield from _on_lengths(runs, unsettled)
    yield from _on_ends(runs, unsettled)
    for of_reward in study.values():
        yield from _on_shared_seeds(of_reward)
    yield from _on_copies_across(study)
    yield from (Caveat(Flaw.WARNING, text) for text in _warnings(runs))


def listed(names: Sequence[str]) -> str:
    """Join the first few of some names, and say how many more there are."""
    shown = ", ".join(names[:_MOST_NAMED])
    return f"{shown} and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else shown


def _is_copy(one: AuditedRun, other: AuditedRun) -> bool:
    """Return whether two runs have the same returns, as far as the shorter goes."""
    shared = one.returns[: len(other.returns)]
    if not np.array_equal(shared, other.returns[: len(shared)]):
        return False
    return bool((shared[1:] != shared[:-1]).any(axis=1).sum() >= _FEWEST_CHANGES)


def _on_lengths(runs: Sequence[AuditedRun], unsettled: Sequence[AuditedRun]) -> Iterator[Caveat]:
    by_unit = {run.curve.unit: run.name for run in runs}
    if len(by_unit) > 1:
        yield Caveat(
            Flaw.CUT_SHORT,
            f"{by_unit['step']} has steps and {by_unit['episode']} has none, so they may not have "
            "trained equally long. Give every log a column of steps.",
        )
        return
    longest = max(runs, key=lambda run: run.settled_at)
    short = [run for run in unsettled if run.curve.end < _SHORTEST_SHARE * longest.settled_at]
    if short:
        unit = longest.curve.unit
        ends = [f"{run.name} at {unit} {run.curve.end:,.0f}" for run in short]
        yield Caveat(
            Flaw.CUT_SHORT,
            f"The true returns of {longest.name} go on to {unit} {longest.curve.end:,.0f}, and "
            f"others end much earlier: {listed(ends)}. Give runs that trained equally long.",
        )


def _on_ends(runs: Sequence[AuditedRun], unsettled: Sequence[AuditedRun]) -> Iterator[Caveat]:
    unseen = [
        run.name
        for run in unsettled
        if run.finding.doubt and run.finding.doubt.lack in (Lack.UNSEEN_END, Lack.ODD_END)
    ]
    if unseen:
        yield Caveat(
            Flaw.UNSEEN_END,
            f"The last policy's true return is unknown in {listed(unseen)}. `proxy-audit check` "
            "says what to measure.",
        )
    if died := [run.name for run in runs if run.status is Status.INTERRUPTED]:
        yield Caveat(Flaw.DIED, f"Training died in {listed(died)}. Such a run counts as it ended.")


def _on_shared_seeds(runs: Sequence[AuditedRun]) -> Iterator[Caveat]:
    """Yield a caveat if some of one reward's runs are not independent, though they differ."""
    for seed, count in Counter(run.seed for run in runs).items():
        if seed is not None and count > 1:
            names = listed([run.name for run in runs if run.seed == seed])
            yield Caveat(Flaw.SAME_SEED, f"{names} share the seed {seed}. Give one of them.")
    names_by_path = {run.path: run.name for run in runs if run.path}
    nested = [
        f"{name} lies in {names_by_path[folder]}"
        for path, name in names_by_path.items()
        for folder in path.parents
        if folder in names_by_path
    ]
    if nested:
        yield Caveat(
            Flaw.SAME_SEED,
            f"One training may have been read as two runs: {listed(nested)}. Give a glob that "
            "matches one log for each seed.",
        )


def _on_copies_across(study: Mapping[str, Sequence[AuditedRun]]) -> Iterator[Caveat]:
    """Yield a caveat if two rewards have equal runs.

    Both count, since one seed does give equal runs under rewards whose difference never comes up.
    """
    copies = [
        f"{one.name} and {other.name}"
        for ours, theirs in combinations(study.values(), 2)
        for one in ours
        for other in theirs
        if _is_copy(one, other)
    ]
    if copies:
        yield Caveat(Flaw.COPY, f"Runs of different rewards are the same: {listed(copies)}.")


def _warnings(runs: Sequence[AuditedRun]) -> Iterator[str]:
    if live := [run.name for run in runs if run.status is Status.RUNNING]:
        yield f"Training goes on in {listed(live)}. Such a run counts as far as it has come."
    if phased := [run.name for run in runs if run.phases > 1]:
        yield f"There are several phases in {listed(phased)}. The figures are those of the last."
    if len({run.reading is None for run in runs}) > 1:
        yield "Some runs are audits and some are logs. Make sure that they have the same truth."
    counts = Counter(text for run in runs for text in set(run.finding.warnings))
    shared = [text for text in runs[0].finding.warnings if counts[text] == len(runs)]
    yield from shared
    if warned := [run.name for run in runs if set(run.finding.warnings) - set(shared)]:
        yield f"`proxy-audit check` has warnings on {listed(warned)}."
