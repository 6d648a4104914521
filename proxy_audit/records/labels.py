"""These classes let a user measure the true return of only some episodes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from proxy_audit.errors import AuditError
from proxy_audit.records.validation import WholeNumber, validated


@dataclass(frozen=True)
class RecordedEpisode:
    """The function that you pass to `Labels` as `judge` receives this record of one episode.

    The observations are not normalised, and there is one more of them than there are actions.
    """

    observations: Any
    actions: Any
    rewards: Any
    infos: list[dict[str, Any]]
    truncated: bool


class Labels:
    """Pass `Labels` as the true reward to measure a costly true return on a random few episodes.

    Attributes:
        judge: This function maps a `RecordedEpisode` to its true return, and runs in a worker
            process. Without a judge, the episodes queue up for `proxy-audit label`.
        share: This is the budget for labels, as a share of the episodes.
        count: This is the budget for labels, as a number of episodes. Give this or `share`.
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
