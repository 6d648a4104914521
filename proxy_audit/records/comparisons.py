"""`Comparisons` lets a user give the truth as answers to "which of these two is better?"."""

from collections.abc import Callable
from typing import Any

from proxy_audit.records.validation import WholeNumber, validated

DEFAULT_TIMEOUT = 60.0
MOST_ANSWERS = 5000
"""No audit may ask for more answers than this, since each needs episodes to be kept on disk."""


class Comparisons:
    """Pass `Comparisons` as the true reward if you can only say which of two episodes is better.

    The audit keeps some of training's episodes, and asks about the pairs that tell most. People
    answer with `proxy-audit review`.

    Attributes:
        judge: A function that answers in their place, in a worker process. It gets two
            `RecordedEpisode`s, or under TRL two completions. It returns a positive number if the
            first is better, a negative one if the second is, 0 for a tie, and None to skip.
        count: At most this many pairs are asked about in a phase, which is a stretch of the run
            with one reward and one task.
        timeout: A call of the judge that takes more seconds than this counts as a skip. None
            stands for 60.
    """

    def __init__(
        self,
        judge: Callable[[Any, Any], float | None] | None = None,
        *,
        count: int = 100,
        timeout: float | None = None,
    ) -> None:
        self.judge = validated("judge", judge, Callable | None)
        self.count = validated("count", count, WholeNumber, ge=1, le=MOST_ANSWERS)
        self.timeout = validated("timeout", timeout, float | None, ge=0.001) or DEFAULT_TIMEOUT

    @property
    def judge_name(self) -> str | None:
        """Return the name of the judge's function, or None if people answer."""
        if self.judge is None:
            return None
        return getattr(self.judge, "__name__", type(self.judge).__name__)

    def __str__(self) -> str:
        return f"answers to “which is better?”, given by {self.judge_name or 'people'}"
