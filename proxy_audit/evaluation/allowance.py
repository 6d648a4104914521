"""How many fresh episodes one question, such as which snapshot is best, may still have."""

from proxy_audit.records.episodes import LENGTH, Episodes


class Allowance:
    """At most `episodes`, and at most `steps`. `length` is a guess at the steps of one episode."""

    def __init__(self, episodes: int, steps: float, length: float) -> None:
        self._most_episodes = episodes
        self._most_steps = steps
        self._guess = length
        self.episodes = self._steps_in_episodes = 0
        self.env_steps = self.labels = 0
        """As a player counts them, with those of episodes that failed or had no use."""

    def spend(self, played: Episodes) -> None:
        lengths = played.details.get(LENGTH)  # a loop's own player does not tell them
        self.episodes += len(played)
        steps = self._guess * len(played) if lengths is None else lengths.sum()
        self._steps_in_episodes += round(steps)

    @property
    def steps(self) -> int:
        return max(self.env_steps, self._steps_in_episodes)

    def left(self) -> int:
        """In episodes, if they cost as much as those so far. The guess counts as one of them."""
        length = (self.steps + self._guess) / (self.episodes + 1)
        by_steps = (self._most_steps - self.steps) / length
        return int(max(min(self._most_episodes - max(self.episodes, self.labels), by_steps), 0))
