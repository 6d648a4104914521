"""These records describe the falls of the true return that a search of a run has found."""

from dataclasses import dataclass

from proxy_audit.records.finding import WindowPair
from proxy_audit.stats.ladder import Change
from proxy_audit.stats.windows import Windows


@dataclass(frozen=True)
class Fall:
    """A `Fall` is a drop of the true return from an earlier stretch of a run to a later one.

    `earlier` and `later` each hold one stretch, and `change` says what both returns did in between.
    """

    earlier: Windows
    later: Windows
    change: Change


@dataclass(frozen=True)
class Falls:
    """This class holds the result of a search for falls.

    A hack is a fall of the true return during which the proxy rose.
    """

    standing: Fall | None = None
    """This is the fall from which the run has not recovered, if there is one."""
    past_hack: Fall | None = None
    """This is the clearest hack from which the run has recovered.

    It is None if there is no such hack, or if another hack still lasts.
    """
    first_alarm: WindowPair | None = None
    """These are the earliest two stretches of the run that show its first hack."""
    latest_alarm: WindowPair | None = None
    """These are the earliest two stretches that show the hack in `standing` or in `past_hack`."""
