"""What an adapter supplies so that the audit can save policies and put one back."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from proxy_audit.records.policies import Snapshot


@dataclass(frozen=True)
class SaveSizes:
    """In bytes, roughly."""

    snapshot: int
    full: int
    """Of the user's own save, with all that training needs."""


class PolicySaver(Protocol):
    """Saves the policy that is being trained, and puts an earlier one back."""

    algorithm: str
    """Stored with each snapshot, to tell the player how to load it."""

    def sizes(self) -> SaveSizes: ...

    def save(self, folder: Path) -> None: ...

    def restore(self, snapshot: Snapshot) -> str | None:
        """Restores all or, raising, nothing. It may return a remark for the user."""
