"""A fall of the true return, with what the proxy did meanwhile."""

from dataclasses import dataclass

from proxy_audit.records.finding import WindowPair
from proxy_audit.stats.ladder import Change
from proxy_audit.stats.windows import Windows


@dataclass(frozen=True)
class Fall:
    """Each side is one window of `Look.series`."""

    earlier: Windows
    later: Windows
    change: Change


@dataclass(frozen=True)
class Falls:
    standing: Fall | None = None
    past_hack: Fall | None = None
    """The latest that the run has recovered from."""
    first_alarm: WindowPair | None = None
    latest_alarm: WindowPair | None = None
    """The earliest pairs of windows that show the run's first hack, and its latest."""
