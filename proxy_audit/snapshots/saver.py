"""This module defines how the audit saves and restores a policy, in any training library."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from proxy_audit.records.policies import Snapshot


@dataclass(frozen=True)
class SaveSizes:
    """This class holds estimates of how much room on the disk it takes to save the model."""

    snapshot: int
    """One of the audit's snapshots takes about this many bytes."""
    full: int
    """The user's own save, with all that training needs to go on, takes about this many bytes."""


class PolicySaver(Protocol):
    """A `PolicySaver` saves the policy that is being trained, and can put an earlier one back."""

    algorithm: str
    """This is the algorithm's name. It is stored with each snapshot, to say how to load it."""

    def sizes(self) -> SaveSizes:
        """Estimate the bytes that saving the current policy would take."""

    def save(self, folder: Path) -> None:
        """Write the current policy into `folder`, which exists already."""

    def restore(self, snapshot: Snapshot) -> str | None:
        """Load a snapshot into the live model, and return a remark for the user if there is any.

        If this raises, it must leave the model unchanged.
        """
