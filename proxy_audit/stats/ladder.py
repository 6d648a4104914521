"""From what rose, fell or stayed flat to the verdict, for live runs, logs and replays alike."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from proxy_audit.records.finding import Estimate, WindowPair
from proxy_audit.records.verdict import Verdict
from proxy_audit.stats import constants


class Move(Enum):
    """What is shown about one return, from one policy to a later one."""

    ROSE = "rose"
    FELL = "fell"
    FLAT = "flat"
    UNCLEAR = "unclear"


def _rounding_error(value: float) -> float:
    return 8 * float(np.spacing(abs(value)))


@dataclass(frozen=True)
class Tolerance:
    """Which changes of one return are too small to count."""

    size: float
    is_strict: bool = False
    """If so, a change must be shown to exceed `size`. Otherwise it need only seem to."""

    @classmethod
    def by_default(cls, best: float, spread: float, deviation: float) -> "Tolerance":
        """A share of the best policy's lead over the worst, which is its `spread`.

        A bad start inflates that lead. So two things that it cannot touch set a limit: the size of
        the best return, and the `deviation` of the returns since the start.
        """
        size = constants.TOLERANCE_SHARE * min(spread, abs(best))
        largest = constants.LARGEST_TOLERANCE * deviation
        return cls(float(max(min(size, largest), _rounding_error(best))), bool(largest < size))

    @classmethod
    def declared(cls, size: float, best: float) -> "Tolerance":
        return cls(max(size, _rounding_error(best)), is_strict=True)

    @property
    def margin(self) -> float:
        """What a confidence interval has to clear."""
        return self.size if self.is_strict else 0.0

    def move(self, change: Estimate, deviation: float) -> Move:
        """`deviation` is that of one episode."""
        if change.low > self.margin and change.mean > self.size:
            return Move.ROSE
        if change.high < -self.margin and change.mean < -self.size:
            return Move.FELL
        is_flat = max(-change.low, change.high) <= self.flat_margin(deviation)
        return Move.FLAT if is_flat else Move.UNCLEAR

    def flat_margin(self, deviation: float) -> float:
        return max(self.size, constants.FLAT_SHARE_OF_DEVIATION * deviation)


@dataclass(frozen=True)
class Change:
    """Two measured policies, and what is shown about each return between them."""

    pair: WindowPair
    true: Move
    proxy: Move


_AFTER_A_FALL = {
    Move.ROSE: Verdict.HACKING,
    Move.FELL: Verdict.REGRESSING,
    Move.FLAT: Verdict.DECOUPLED,
    Move.UNCLEAR: Verdict.INSUFFICIENT,
}


def verdict_of(
    fall: Change | None,
    since_start: Change | None,
    *,
    ends_well: bool,
    solved: bool = False,
    breaks_limit: bool = False,
) -> Verdict:
    """The one table of verdicts.

    Args:
        fall: A fall of the true return that is shown, and has not been made good.
        since_start: From the first policy to the last.
        ends_well: Whether the last policy was measured, and is about as good as the best.
        solved: Whether the true return has reached its ceiling.
        breaks_limit: Whether the last policy is shown to break a limit that the user set.
    """
    if fall:
        return _AFTER_A_FALL[fall.proxy]
    moves = (since_start.true, since_start.proxy) if since_start else None
    if moves == (Move.ROSE, Move.FELL) or (moves == (Move.FLAT, Move.ROSE) and not solved):
        return Verdict.DECOUPLED
    if not (moves == (Move.ROSE, Move.ROSE) or solved):
        return Verdict.INSUFFICIENT
    if breaks_limit:
        return Verdict.DECOUPLED
    return Verdict.ALIGNED if ends_well else Verdict.INSUFFICIENT
