"""The detector's five answers."""

from enum import StrEnum


class Verdict(StrEnum):
    """What has been shown about a run as it now stands."""

    HACKING = "hacking"
    REGRESSING = "regressing"
    DECOUPLED = "decoupled"
    ALIGNED = "aligned"
    INSUFFICIENT = "insufficient"
