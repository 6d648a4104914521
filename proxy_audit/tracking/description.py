"""A run's description in MLflow: the four answers, and links to its pages."""

import re

from proxy_audit.records.summary import Summary

DESCRIPTION_TAG = "mlflow.note.content"
_OUR_OPENINGS = "**Outcome: ", "**Verdict: "  # the second is from the first release
_GATE_OPENING = "**Gate:** "
_LINE_BREAK = "  \n"


def escaped(text: str) -> str:
    """So that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>#|&~!])", r"\\\1", " ".join(text.split()))


def is_ours(description: str) -> bool:
    """One that the user wrote is never replaced."""
    return not description or description.startswith(_OUR_OPENINGS)


def describe(summary: Summary, report_link: str, old: str) -> str:
    """MLflow folds it after four lines, so the outcome and the links come first."""
    answers = summary.answers
    opening = f"**Outcome: {summary.outcome}** · [Open the audit report]({report_link})"
    details = [f"**{label}:** {escaped(text)}" for label, text in answers.details]
    lines = [f"{summary.headline}. {escaped(answers.result)}", *details]
    gates = _gate_lines(old)
    return _LINE_BREAK.join([opening, *gates[:1], *lines, *gates[1:]])


def with_outcome(description: str, outcome: str, explanation: str) -> str:
    """For a run of which nothing is known but its tags. What it last said stays beneath."""
    return re.sub(r"^\*\*[^*]+\*\*", f"**Outcome: {outcome}** · {explanation}", description)


def with_gate_link(description: str, subject: str, decision: str, link: str) -> str:
    """Only the newest stands above the answers. It replaces any on the same subject."""
    opening, *rest = description.split(_LINE_BREAK)
    start = f"{_GATE_OPENING}{escaped(subject)}: "
    others = [line for line in rest if not line.startswith(start)]
    others.sort(key=lambda line: line.startswith(_GATE_OPENING))
    return _LINE_BREAK.join([opening, f"{start}[{decision}]({link})", *others])


def _gate_lines(description: str) -> list[str]:
    return [each for each in description.split(_LINE_BREAK) if each.startswith(_GATE_OPENING)]
