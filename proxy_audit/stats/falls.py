"""These records describe the falls of the true return that a search of a run has found."""

from dataclasses import dataclass

from proxy_audit.records.finding import WindowPair
from proxy_audit.stats.ladder import Change
from proxy_audit.stats.windows import Windows


@dataclass(frozen=True)
class Fall:
    """A `Fall` is a drop of the true return from an earlier stretch of a run to a later one.

    `earlier` and `later` each hold one stretch, and `change` says how the true return and the proxy
    moved from one to the other.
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

    The clearest is the one with the highest lower confidence bound on its loss of true return. This
    is None if there is no such hack, or if another hack still lasts.
    """
    first_alarm: WindowPair | None = None
    """These are the stretches before and after the run's first hack, when it first showed."""
    latest_alarm: WindowPair | None = None
    """This is like `first_alarm`, but for the hack in `standing`, or else in `past_hack`."""
