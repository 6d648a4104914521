"""This module writes a run's description in MLflow: its summary, and links to its pages.

The user, the audit and the promotion gate all write to this one Markdown text. The user's words
come first, and the audit's paragraph follows. Only the first words of a line tell who wrote it, so
the `_OPENING` constants below are part of the stored format.
"""

import re
from dataclasses import replace

from proxy_audit.records.answers import ADVICE_TO_GATE
from proxy_audit.records.summary import Summary
from proxy_audit.tracking.dashboard import LONGEST_TAG

DESCRIPTION_TAG = "mlflow.note.content"
_AUDIT_OPENING = "**Outcome: "
_FIRST_RELEASE_OPENING = "**Verdict: "
_GATE_OPENING = "**Gate:** "
_LINE_BREAK = "  \n"
_PARAGRAPH_BREAK = "\n\n"
_NEXT_LABEL = "**Next:** "


def escaped(text: str) -> str:
    """Return the text on one line, escaped so that Markdown shows it as it is."""
    one_line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]<>#|&~!])", r"\\\1", one_line)


def describe(summary: Summary, report_link: str, old: str) -> str:
    """Return the run's new description, with the user's words and the gate's from the `old` one.

    MLflow folds a description after four lines, so the outcome and the links come first.
    """
    gate_lines = list(filter(_is_gate_line, _own_lines(old)))
    answers = summary.answers
    # A lost machine leaves this text behind, and the gate's decision is newer than any advice.
    if summary.says_to_wait or (gate_lines and summary.leads_to_gate):
        answers = replace(answers, next_step="")
    opening = f"{_AUDIT_OPENING}{summary.outcome}** · [Open the audit report]({report_link})"
    result = f"{summary.headline}. {escaped(answers.result)}"
    details = [f"**{label}:** {escaped(text)}" for label, text in answers.details]
    return _with_own_lines(old, [opening, *gate_lines[:1], result, *details, *gate_lines[1:]])


def with_gate_link(description: str, subject: str, decision: str, link: str) -> str:
    """Return the description with a link to the promotion gate's decision as our second line.

    `subject` says what the gate decided on. An older decision on the same subject is dropped, and
    decisions on other subjects move to the end.
    """
    lines = _own_lines(description)
    start = f"{_GATE_OPENING}{escaped(subject)}: "
    outdated = (start, f"{_NEXT_LABEL}{escaped(ADVICE_TO_GATE)}")
    others = sorted((x for x in lines[1:] if not x.startswith(outdated)), key=_is_gate_line)
    opening = lines[:1] or [f"{_AUDIT_OPENING}see the audit report**"]
    return _with_own_lines(description, [*opening, f"{start}[{decision}]({link})", *others])


def _own_paragraph(description: str) -> str:
    paragraphs = description.split(_PARAGRAPH_BREAK)
    openings = (_AUDIT_OPENING, _FIRST_RELEASE_OPENING)
    return next((each for each in paragraphs if each.startswith(openings)), "")


def _own_lines(description: str) -> list[str]:
    return list(filter(None, _own_paragraph(description).split(_LINE_BREAK)))


def _with_own_lines(description: str, lines: list[str]) -> str:
    """Return the description with these lines as our paragraph, or as it is if they do not fit."""
    old = _own_paragraph(description)
    new = _LINE_BREAK.join(lines)
    if description == old:
        return new[:LONGEST_TAG]
    whole = description.replace(old, new, 1) if old else f"{description}{_PARAGRAPH_BREAK}{new}"
    return whole if len(whole) <= LONGEST_TAG else description


def _is_gate_line(line: str) -> bool:
    return line.startswith(_GATE_OPENING)
