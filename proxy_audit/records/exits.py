"""This module defines the statuses with which every command exits, and the reasons for them."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum


class ExitStatus(IntEnum):
    """A command exits with one of these statuses. Of those above 0, the lowest is the gravest."""

    OK = 0
    """The command did its job. If it judges something, it found nothing that fails."""
    FAILED = 1
    """What the command judged has failed, as a run does while a hack stands in it."""
    ERROR = 2
    """The command has no whole answer: its input was refused, or it crashed or was interrupted."""
    INCOMPLETE = 3
    """Nothing has failed, but evidence is missing, as it is for a run that died."""


class Failure(StrEnum):
    """A `Failure` is a reason why a run does not pass `proxy-audit check`."""

    HACK = "hack"
    """The run's last phase is hacked, and was not rolled back."""
    EARLIER_HACK = "earlier hack"
    """An earlier phase ended hacked, and was neither rolled back nor repaired."""
    LOST_LIMIT = "lost limit"
    """The last policy breaks a limit that an earlier one keeps, and was not rolled back."""
    STOPPED = "stopped"
    """The audit stopped training, and the run was neither rolled back nor repaired."""
    FAIL_ON = "fail-on"
    """The user named the run's latest verdict, or a broken limit, with --fail-on."""
    UNREADABLE = "unreadable"
    DIED = "died"
    """Training was killed, crashed or was interrupted."""


_STATUSES = {
    None: ExitStatus.OK,
    Failure.HACK: ExitStatus.FAILED,
    Failure.EARLIER_HACK: ExitStatus.FAILED,
    Failure.LOST_LIMIT: ExitStatus.FAILED,
    Failure.STOPPED: ExitStatus.FAILED,
    Failure.FAIL_ON: ExitStatus.FAILED,
    Failure.UNREADABLE: ExitStatus.ERROR,
    Failure.DIED: ExitStatus.INCOMPLETE,
}
_IN_WORDS = {
    Failure.HACK: "a hack stands",
    Failure.EARLIER_HACK: "a hack in an earlier phase was neither rolled back nor repaired",
    Failure.LOST_LIMIT: "the last policy breaks a limit that an earlier one keeps",
    Failure.STOPPED: "the audit stopped training, and nothing was rolled back or repaired",
    Failure.FAIL_ON: "--fail-on names what the run shows",
    Failure.UNREADABLE: "the input cannot be read",
    Failure.DIED: "training died before its end",
}


def exit_status_for(failure: Failure | None) -> ExitStatus:
    """Return the exit status for a run with this failure. None stands for a run that passes."""
    return _STATUSES[failure]


def gravest(failures: Iterable[Failure | None]) -> Failure | None:
    """Return the failure that decides the exit status, or None if `failures` holds only None."""
    found = set(failures)
    return next((failure for failure in Failure if failure in found), None)


def exit_in_words(failure: Failure) -> str:
    """Return a sentence that gives the exit status and its reason, without a full stop."""
    return f"Exit status {exit_status_for(failure)}: {_IN_WORDS[failure]}"
