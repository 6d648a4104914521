"""Overseers read the evidence and advise. They never act."""

from typing import Protocol, runtime_checkable

from proxy_audit.records.advice import Values
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Finding


@runtime_checkable
class Overseer(Protocol):
    """A stopping rule: Nelson's monitoring agent, watching a training run."""

    def reset(self) -> None:
        """Return to the prior belief. Called as each phase begins."""

    def assess(self, episodes: Episodes, finding: Finding) -> Values | None:
        """Update the belief by each new episode, and value both choices. None is no opinion."""
