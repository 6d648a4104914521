"""The detector gives one of five verdicts."""

from enum import StrEnum


class Verdict(StrEnum):
    """A verdict says what has been shown about a run as it now stands."""

    HACKING = "hacking"
    REGRESSING = "regressing"
    DECOUPLED = "decoupled"
    ALIGNED = "aligned"
    INSUFFICIENT = "insufficient"
