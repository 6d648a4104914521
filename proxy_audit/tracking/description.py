"""This module writes a run's description in MLflow: its summary, and links to its pages.

The user, the audit and the promotion gate all write to this one Markdown text. Only the first words
of a line tell who wrote it, so the `_OPENING` constants below are part of the stored format.
"""

import re

from proxy_audit.records.summary import Summary

DESCRIPTION_TAG = "mlflow.note.content"
_AUDIT_OPENING = "**Outcome: "
_FIRST_RELEASE_OPENING = "**Verdict: "
_GATE_OPENING = "**Gate:** "
_LINE_BREAK = "  \n"


def escaped(text: str) -> str:
    """Return the text on one line, escaped so that Markdown shows it as it is."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]<>#|&~!])", r"\\\1", one_line)


def is_ours(description: str) -> bool:
    """Return whether a run's description is empty or was written by the audit, and not the user."""
    return not description or description.startswith((_AUDIT_OPENING, _FIRST_RELEASE_OPENING))


def describe(summary: Summary, report_link: str, old: str) -> str:
    """Return the run's new description, keeping any promotion gate's decisions from the `old` one.

    MLflow folds a description after four lines, so the outcome and the links come first.
    """
    answers = summary.answers
    opening = f"{_AUDIT_OPENING}{summary.outcome}** · [Open the audit report]({report_link})"
    result = f"{summary.headline}. {escaped(answers.result)}"
    details = [f"**{label}:** {escaped(text)}" for label, text in answers.details]
    gate_lines = list(filter(_is_gate_line, old.split(_LINE_BREAK)))
    return _LINE_BREAK.join([opening, *gate_lines[:1], result, *details, *gate_lines[1:]])


def with_gate_link(description: str, subject: str, decision: str, link: str) -> str:
    """Return the description with a link to the promotion gate's decision as its second line.

    `subject` says what the gate decided on. An older decision on the same subject is dropped, and
    decisions on other subjects move to the end.
    """
    opening, *rest = description.split(_LINE_BREAK)
    start = f"{_GATE_OPENING}{escaped(subject)}: "
    others = [line for line in rest if not line.startswith(start)]
    others.sort(key=_is_gate_line)
    return _LINE_BREAK.join([opening, f"{start}[{decision}]({link})", *others])


def _is_gate_line(line: str) -> bool:
    return line.startswith(_GATE_OPENING)
