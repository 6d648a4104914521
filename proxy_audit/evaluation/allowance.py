"""How many fresh episodes one question may still have."""

from proxy_audit.records.episodes import LENGTH, Episodes

GUESS_WEIGHT = 4
"""The guess at an episode's length counts as this many episodes that were played."""


class Allowance:
    """At most `episodes`, and at most `steps`. `length` is a guess at the steps of one episode."""

    def __init__(self, episodes: int, steps: float, length: float) -> None:
        self._most_episodes, self._most_steps, self._guess = episodes, steps, length
        self.episodes = self.steps = 0
        """Spent so far."""

    def spend(self, played: Episodes) -> None:
        lengths = played.details.get(LENGTH)  # a loop's own player does not tell them
        self.episodes += len(played)
        self.steps += round(self._guess * len(played) if lengths is None else lengths.sum())

    @property
    def length(self) -> float:
        return (self.steps + GUESS_WEIGHT * self._guess) / (self.episodes + GUESS_WEIGHT)

    def left(self) -> int:
        """In episodes, if they are as long as those so far."""
        by_steps = (self._most_steps - self.steps) / self.length
        return int(max(min(self._most_episodes - self.episodes, by_steps), 0))
