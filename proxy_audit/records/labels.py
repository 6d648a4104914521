"""Asking for the true returns of only some episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.records.validation import WholeNumber, validated


@dataclass(frozen=True)
class RecordedEpisode:
    """What a judge receives. Observations are raw, and one more than the actions."""

    observations: Any
    actions: Any
    rewards: Any
    infos: list[dict[str, Any]]
    truncated: bool


class Labels:
    """A true return that is costly, and so is measured for a random few episodes.

    Attributes:
        judge: Maps a `RecordedEpisode` to its true return, in a worker process. Without one, the
            episodes queue up for `proxy-audit label`.
        share: The budget, as a share of the episodes.
        count: The budget, as a number of episodes. Give this or `share`.
        timeout: A call of the judge that takes more seconds than this loses its label.
    """

    def __init__(
        self,
        judge: Callable[[RecordedEpisode], float] | None = None,
        *,
        share: float | None = None,
        count: int | None = None,
        timeout: float = 60.0,
    ) -> None:
        if (share is None) == (count is None):
            raise AuditError("Give Labels a budget: either share= or count=.")
        self.judge = validated("judge", judge, Callable | None)
        self.share = validated("share", share, float | None, ge=1e-9, le=1)
        self.count = validated("count", count, WholeNumber | None, ge=1)
        self.timeout = validated("timeout", timeout, float, ge=0.001)
