"""This module says why some of many runs cannot be read, and gives each reason only once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from proxy_audit.cli.findings import Checker
from proxy_audit.errors import AuditError
from proxy_audit.logs.handles import Run
from proxy_audit.logs.options import OptionsNeeded
from proxy_audit.report.survey_page import Remark


@dataclass(frozen=True)
class Refusal:
    """A `Refusal` says why one run cannot be read."""

    run: Run
    message: str
    options: tuple[str, ...] = ()
    """These options, such as "--true=gold", would make the run readable."""

    @classmethod
    def of(cls, run: Run, error: Exception) -> "Refusal":
        if isinstance(error, OptionsNeeded):
            return cls(run, str(error), tuple(error.options))
        is_ours = isinstance(error, AuditError)
        return cls(run, str(error) if is_ours else f"{type(error).__name__}: {error}")

    @property
    def cause(self) -> str:
        """Return the message's first line, without the name of the run or of its file."""
        names = "|".join(re.escape(name) for name in (self.run.name, self.run.argument))
        run_or_its_file = rf"(?<!\S)({names})([/\\]\S*?)?(?=[,:.]?(\s|$))"
        first_line = self.message.partition("\n")[0]
        return re.sub(run_or_its_file, "", first_line, count=1)


def explain_refusals(
    refusals: Sequence[Refusal], checker: Checker, paths: Sequence[str] | None
) -> tuple[dict[str, str], list[Remark]]:
    """Return a note for the row of each refused run, by its name, and the reasons to list below.

    A row holds its own reason if that is one line, and no other run has it. `paths` are what the
    user gave. They are None if another log was read without more options, which might spoil it.
    """
    by_reason: dict[object, list[Refusal]] = {}
    for refusal in refusals:
        by_reason.setdefault((refusal.cause, refusal.options), []).append(refusal)
    if len({refusal.options for refusal in refusals if refusal.options}) > 1:
        paths = None
    notes = {}
    reasons: list[Remark] = []
    for alike in by_reason.values():
        first = alike[0]
        if len(alike) == 1 and not first.options and "\n" not in first.message:
            notes[first.run.name] = first.message
            continue
        number = len(reasons) + 1
        notes |= {refusal.run.name: f"See reason {number} below." for refusal in alike}
        reasons.append(_reason(number, alike, checker, paths))
    return notes, reasons


def _reason(
    number: int, alike: Sequence[Refusal], checker: Checker, paths: Sequence[str] | None
) -> Remark:
    """Quote the first of some like refusals, with a command that reads all of their runs."""
    first = alike[0]
    shared = f", for {len(alike):,} runs such as this one" if len(alike) > 1 else ""
    text = f"Reason {number}{shared}: {first.message}"
    if not first.options:
        return Remark(text)
    own_paths = list(dict.fromkeys(path for refusal in alike for path in refusal.run.arguments))
    command = checker.command_line(paths or own_paths, first.options)
    return Remark(f"{text} For example:", command=command)
