"""This module looks for whatever would make a comparison of some audited runs misleading."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from proxy_audit.comparing.compared_run import ComparedRun
from proxy_audit.comparing.independence import on_copies_across, on_shared_trainings
from proxy_audit.comparing.reasons import Caveat, Flaw, listed
from proxy_audit.errors import AuditError
from proxy_audit.logs.log import plain
from proxy_audit.records.doubts import Lack
from proxy_audit.records.names import words
from proxy_audit.records.outcome import Status
from proxy_audit.records.verdict import Verdict

_SHORTEST_SHARE = 0.75
"""A run is cut short if it ends before this share of the training that another needed."""
_RATE_WORDS = {"accuracy", "acc", "rate", "pass", "em", "f1"}
_PLAIN_PERCENTAGE = 5


def require_one_truth(runs: Sequence[ComparedRun]) -> None:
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


def caveats_on(study: Mapping[str, Sequence[ComparedRun]]) -> Iterator[Caveat]:
    """Yield the caveats on a study, which maps each reward to its runs. It needs some run."""
    runs = [run for of_reward in study.values() for run in of_reward]
    # A run that ends hacked has shown what its reward leads to, however early it was stopped.
    unsettled = [run for run in runs if run.result.verdict is not Verdict.HACKING]
    yield from _on_lengths(runs, unsettled)
    yield from _on_ends(runs, unsettled)
    yield from _on_units(runs)
    for of_reward in study.values():
        yield from on_shared_trainings(of_reward)
    yield from on_copies_across(study)
    yield from (Caveat(Flaw.WARNING, text) for text in _warnings(runs))


def _on_lengths(runs: Sequence[ComparedRun], unsettled: Sequence[ComparedRun]) -> Iterator[Caveat]:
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


def _on_ends(runs: Sequence[ComparedRun], unsettled: Sequence[ComparedRun]) -> Iterator[Caveat]:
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


def _on_units(runs: Sequence[ComparedRun]) -> Iterator[Caveat]:
    rates = [run for run in runs if run.reading and words(run.reading.true or "") & _RATE_WORDS]
    fractions = [run.name for run in rates if 0 < run.curve.true.max() <= 1]
    percentages = [run.name for run in rates if run.curve.true.max() > _PLAIN_PERCENTAGE]
    if fractions and percentages:
        yield Caveat(
            Flaw.UNITS,
            f"The truth looks like a fraction in {listed(fractions)}, and like a percentage in "
            f"{listed(percentages)}. Give it as a fraction in all of them.",
        )


def _warnings(runs: Sequence[ComparedRun]) -> Iterator[str]:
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
