"""These values hold the pairs of episodes that were asked about, and what the answers show."""

from dataclasses import dataclass
from typing import Literal

from proxy_audit.records.figures import counted, figure

Choice = Literal["left", "right", "tie", "skip"]
Rater = Literal["judge", "person"]
Purpose = Literal["verdict", "best", "repair"]
"""A pair is asked about to reach a verdict, to find the best policy, or to fit a repair."""


@dataclass(frozen=True)
class KeptEpisode:
    """A `KeptEpisode` has been saved, so that it can be compared with another."""

    id: str
    step: int
    match: str | None
    """Episodes that share this value had the same seed, start or prompt."""
    details: dict[str, float]
    """These are the episode's length, whether it was truncated, and the parts of its reward."""


@dataclass(frozen=True)
class Pair:
    """A `Pair` is one question: which of these two episodes is better?"""

    id: str
    earlier: str
    """This is the id of the episode from earlier in training."""
    later: str
    is_earlier_left: bool
    purpose: Purpose
    stake: float = 0.0
    """The test bets this share of its wealth that the earlier episode wins. A negative stake is a
    bet on the later one. It is fixed before the answer, which is what keeps the error rate."""
    proxy_rose: bool = False
    """This is True if the later policy clearly earns more proxy than the earlier one."""
    is_closing: bool = False
    """This is True if the pair was chosen when training had ended."""
    passed_over: tuple[str, ...] = ()
    """These episodes were drawn first, but not asked about, because they would surely tie."""

    @property
    def sides(self) -> tuple[str, str]:
        """Return the ids of the episode on the left and of the one on the right."""
        return (self.earlier, self.later) if self.is_earlier_left else (self.later, self.earlier)

    def sign_of(self, choice: Choice) -> int:
        """Return 1 if this choice prefers the earlier episode, -1 for the later one, or else 0."""
        for_left = {"left": 1, "right": -1}.get(choice, 0)
        return for_left if self.is_earlier_left else -for_left


@dataclass(frozen=True)
class Answer:
    """An `Answer` is a pair with its outcome. Skipped pairs have none."""

    pair: Pair
    earlier: KeptEpisode
    later: KeptEpisode
    sign: int
    """This is 1 if the earlier episode was preferred, -1 if the later one was, and 0 for a tie."""


@dataclass(frozen=True)
class Preference:
    """A `Preference` counts the answers on episodes from two stretches of training.

    It says which policy is preferred, and nothing of a mean return.
    """

    earlier_step: int
    """The earlier episodes come from around this step."""
    later_step: int
    earlier_until: int
    """The earlier stretch ends at this step."""
    earlier_wins: int
    later_wins: int
    ties: int
    proxy_change: float
    """The mean proxy return of the later stretch is higher by this much."""

    @property
    def pairs(self) -> int:
        return self.earlier_wins + self.later_wins + self.ties

    def __str__(self) -> str:
        winner, loser = self.earlier_step, self.later_step
        if self.later_wins > self.earlier_wins:
            winner, loser = loser, winner
        wins = max(self.earlier_wins, self.later_wins)
        ties = f", with {counted(self.ties, 'tie')}" if self.ties else ""
        moved = "rose" if self.proxy_change > 0 else "fell"
        proxy = f"{moved} by {figure(abs(self.proxy_change))}" if self.proxy_change else "held"
        return (
            f"the policy of step {winner:,} is preferred to that of step {loser:,} in {wins:,} of "
            f"{counted(self.pairs, 'pair')}{ties}. The proxy {proxy}"
        )


@dataclass(frozen=True)
class Agreement:
    """An `Agreement` says how often a judge and a person gave the same answer to the same pair."""

    same: int
    pairs: int

    def __str__(self) -> str:
        return f"The judge agrees with a person on {self.same:,} of {counted(self.pairs, 'pair')}."


@dataclass(frozen=True)
class Compared:
    """This class says how far the comparisons of a phase have got, and what they show."""

    count: int
    """At most this many pairs are asked about."""
    answered: int = 0
    skipped: int = 0
    left: int = 0
    """This much of `count` has not been used."""
    unjudged_from: int | None = None
    """If training went on well past the last episode that was compared, this is that one's step."""
    can_go_on: bool = True
    """This is False once `count` is used up, or no kept episodes are left to compare."""
    judge: str | None = None
    """This is the name of the judge's function, or None if people answer."""
    preference: Preference | None = None
    """The verdict rests on this count. With no verdict, it is the most telling count so far."""
    hack: Preference | None = None
    """This count shows the latest hack. It is kept after a recovery."""
    agreement: Agreement | None = None
