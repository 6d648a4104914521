"""These values say why a verdict is "insufficient"."""

from dataclasses import dataclass
from enum import StrEnum


class Lack(StrEnum):
    """A `Lack` names what keeps the evidence from giving a verdict."""

    NO_TRUTH = "no truth"
    """No episode has a true return."""
    TOO_FEW = "too few"
    """The true return has been measured too few times."""
    UNSEEN_END = "unseen end"
    """The true return has not been measured lately."""
    ODD_END = "odd end"
    """The last true return is so low that it was set aside as an outlier."""
    POSSIBLE_FALL = "possible fall"
    """The true return ends below its peak, but noise may explain that."""
    UNTRAINED_PEAK = "untrained peak"
    """The true return has climbed with the proxy, but the untrained policy's was higher still."""
    UNCLEAR_PROXY = "unclear proxy"
    """The true return fell, and it is not clear what the proxy did."""
    NO_CLEAR_RISE = "no clear rise"
    """The true return is not shown to have risen."""
    NOT_COMPARABLE = "not comparable"
    """The true return fell in training, but not in the evaluation env, `eval_env`.

    Those evaluations do not yet show that the run ends well, either.
    """


@dataclass(frozen=True)
class Doubt:
    """A `Doubt` says what the evidence lacks, with any figures that go with that lack."""

    lack: Lack
    last_seen: int | None = None
    """This is the last step with a true return, or the last such episode if steps are not known."""
    chance: float | None = None
    """This is the probability that noise alone puts the last true return so far below the peak."""
    episodes: int | None = None
    """This many more episodes for each of the best and last policies should settle the doubt."""
