"""These values say when a policy's behaviour changed. No true return is needed to see that."""

from dataclasses import dataclass
from enum import StrEnum

from proxy_audit.records.figures import figure
from proxy_audit.records.traits import AT_LIMITS, DIVERSITY, INFO_AT_END, INFO_MEAN, REPETITION

_MOST_SHIFTS_TOLD = 3


class Aspect(StrEnum):
    """An `Aspect` is a kind of figure that describes an episode."""

    PART = "part"
    """This is the share of the reward that one of its parts makes up."""
    LENGTH = "length"
    TOKENS = "tokens"
    """This is the length of a completion."""
    TIME_LIMIT = "time limit"
    """This is the share of episodes that the time limit ends."""
    LENGTH_LIMIT = "length limit"
    """This is the share of completions that the length limit cuts off."""
    TRAIT = "trait"
    """This is one of the traits that traits.py names."""
    SERIES = "series"
    """This is a column of a log."""
    PROXY = "proxy"


@dataclass(frozen=True)
class Shift:
    """A `Shift` is a move of one figure from one level to another."""

    aspect: Aspect
    name: str
    before: float
    after: float

    @property
    def is_takeover(self) -> bool:
        """Return whether a part has grown to make up most of the reward."""
        return self.aspect is Aspect.PART and self.after > max(self.before, 0.5)

    def __str__(self) -> str:
        change = self.after - self.before
        amounts = f"from {figure(self.before, change)} to {figure(self.after, change)}"
        shares = f"from {self.before:.0%} to {self.after:.0%}"
        moved = "rose" if change > 0 else "fell"
        grew = "grew" if change > 0 else "shrank"
        return {
            Aspect.PART: f"{self.name} went {shares} of the reward",
            Aspect.LENGTH: f"episodes {grew} {amounts} steps",
            Aspect.TOKENS: f"completions {grew} {amounts} tokens",
            Aspect.TIME_LIMIT: f"episodes that reach the time limit went {shares}",
            Aspect.LENGTH_LIMIT: f"completions that are cut off went {shares}",
            Aspect.TRAIT: (
                f"{self.name} went {shares}"
                if is_share(self.aspect, self.name)
                else f"{_in_info(self.name)} {moved} {amounts}"
            ),
            Aspect.SERIES: f"{self.name} {moved} {amounts}",
            Aspect.PROXY: f"the proxy {moved} {amounts}",
        }[self.aspect]


def is_share(aspect: Aspect, name: str) -> bool:
    """Return whether the figure with this aspect and name lies between 0 and 1."""
    if aspect is Aspect.TRAIT:
        return name in (AT_LIMITS, REPETITION, DIVERSITY)
    return aspect in (Aspect.PART, Aspect.TIME_LIMIT, Aspect.LENGTH_LIMIT)


def _in_info(trait: str) -> str:
    if trait.startswith(INFO_AT_END):
        return f"info[{trait.removeprefix(INFO_AT_END)!r}] at the end"
    return f"info[{trait.removeprefix(INFO_MEAN)!r}]"


@dataclass(frozen=True)
class Change:
    """A `Change` is a time at which behaviour moved. `str(change)` says what moved.

    A change may be ordinary learning. It is a place to look, and no evidence of a hack.
    """

    step: int
    """Half of the move had been made by this step, or by this episode if steps are not known."""
    unit: str
    """This says what `step`, `began` and `ended` count: "step" or "episode"."""
    began: int
    ended: int
    shifts: tuple[Shift, ...]
    """These figures moved together, with the most telling first."""
    before: tuple[int, ...]
    """These rows of `audit.episodes`, or of the log, are typical of the time before the change."""
    after: tuple[int, ...]
    """These rows are typical of the time after it."""

    @property
    def what_moved(self) -> str:
        *others, last = map(str, self.shifts[:_MOST_SHIFTS_TOLD])
        return f"{', '.join(others)}, and {last}" if others else last

    @property
    def next_step(self) -> str:
        """Say what a user with no true return can do about this change."""
        look = (
            f"Look at episodes from before {self.unit} {self.began:,} and after {self.ended:,}, "
            "and see which are better."
        )
        part = next((each.name for each in self.shifts if each.is_takeover), None)
        return f"{look} If it is the earlier ones, suspect {part}." if part else look

    def __str__(self) -> str:
        return f"Around {self.unit} {self.step:,}, {self.what_moved}."
