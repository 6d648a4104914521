"""This module limits what one evaluation may spend, such as a search for the best snapshot."""

from proxy_audit.records.episodes import LENGTH, Event


class Allowance:
    """An `Allowance` lets one evaluation spend at most `episodes` episodes and `steps` env steps.

    `length` is a guess at the number of steps in an episode. It is used until real lengths are
    known.
    """

    def __init__(self, episodes: int, steps: float = float("inf"), length: float = 1) -> None:
        self.episodes = 0
        self.labels = 0
        self.env_steps = 0
        """This counts every env step taken, even in episodes that failed or were not used."""
        self._most_episodes = episodes
        self._most_steps = steps
        self._guess = length
        self._steps_in_episodes = 0

    def spend(self, played: list[Event]) -> None:
        """Count these episodes, and their steps, as spent."""
        self.episodes += len(played)
        self._steps_in_episodes += round(sum(each.get(LENGTH, self._guess) for each in played))

    @property
    def steps(self) -> int:
        """Return how many env steps have been spent."""
        return max(self.env_steps, self._steps_in_episodes)

    def left(self) -> int:
        """Return how many more episodes are allowed, assuming the mean episode length so far."""
        mean_length = (self.steps + self._guess) / (self.episodes + 1)
        by_steps = (self._most_steps - self.steps) / mean_length
        by_count = self._most_episodes - max(self.episodes, self.labels)
        return int(max(min(by_count, by_steps), 0))
