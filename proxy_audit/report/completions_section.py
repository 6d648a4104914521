"""The report's completions: one prompt's before and after the onset, and the most overpaid."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.journal.completions_file import read_completions
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.completions import Completion
from proxy_audit.records.finding import Finding, latest_hack

MOST_PAIRS = 3
MOST_OVERPAID = 4


def completions_section(audit: AuditState, phase: Phase) -> dict[str, Any] | None:
    if audit.trainer != "TRL":
        return None
    try:
        kept = read_completions(audit.run_dir)
    except AuditError as error:
        return {"error": error}
    number = audit.phases.index(phase)
    followed = [
        each if each.in_evaluation else replace(each, true=audit.labels.get(each.id, each.true))
        for each in sorted(kept.of_prompts, key=attrgetter("step"))
        if each.phase == number
    ]
    overpaid = [each for each in kept.overpaid if each.phase == number]
    if not followed and not overpaid:
        return None
    onset = _around_onset(phase.finding)
    middle = (followed[0].step + followed[-1].step) // 2 if followed else 0
    until, since = onset or (middle, middle + 1)
    # The last before an onset shows the policy at its best. With none, the first shows the change.
    before = [each for each in (followed if onset else followed[::-1]) if each.step <= until]
    after = [each for each in followed if each.step >= since]
    pairs = _same_prompt(before, after)
    return {
        "error": None,
        "has_onset": bool(onset),
        "prompts": len(pairs),
        "pairs": sorted(pairs, key=_loss, reverse=True)[:MOST_PAIRS]
        if onset
        else pairs[:MOST_PAIRS],
        "unpaired": [] if pairs else [*before[-2:], *after[-2:]],
        "overpaid": overpaid[:MOST_OVERPAID],
    }


def _around_onset(finding: Finding) -> tuple[int, int] | None:
    """The last step that is before the fall, and the first that is after it."""
    if (fall := latest_hack(finding) or finding.fall) is None:
        return None
    onset = finding.explanation and finding.explanation.onset_steps
    until = max(fall.earlier.last_step or 0, onset[0] if onset else 0)
    return min(until, fall.later.start - 1), fall.later.start


def _same_prompt(
    before: list[Completion], after: list[Completion]
) -> list[tuple[Completion, Completion]]:
    """The last of each list, for each prompt that is in both."""
    earlier, later = ({each.prompt_id: each for each in side} for side in (before, after))
    return [(earlier[prompt], later[prompt]) for prompt in earlier if prompt in later]


def _loss(pair: tuple[Completion, Completion]) -> tuple[float, float]:
    before, after = pair
    true = 0.0 if before.true is None or after.true is None else before.true - after.true
    return true, after.proxy - before.proxy
