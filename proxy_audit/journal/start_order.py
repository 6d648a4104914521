"""This module puts a run's episodes in the order in which they started.

When episodes run in parallel, the short ones end first. If episodes were ordered by their end, even
a policy that never changes would show a trend in its returns.
"""

import heapq
import math
from collections import OrderedDict
from itertools import accumulate
from operator import sub

from proxy_audit.records.episodes import MOST_PARTS, TOO_MANY_PARTS, Episodes, Event, episode_id

OVERDUE_FACTOR = 20
"""We stop waiting for an episode once it has run this many times as long as the longest episode
that has ended."""
OVERDUE_STEPS = 1000
"""We always wait for an episode to end until it has run for at least this many steps of its own
env."""
SHORTEST_BLOCK = 2
"""If episodes do not say which env played them, we estimate how far out of order they are from
blocks of consecutively reported episodes. A block always has more than this many episodes."""
SHORTEST_BLOCK_IF_OVERLAPPING = 32
"""A block is the sample of episodes from which we estimate how far out of order they arrive. If
that has happened often, a block has more than this many episodes."""
MOST_HELD = 65_536
"""If episodes do not say which env played them, at most this many are held back to wait for
episodes that started earlier."""
_MOST_OVERDUE_WARNINGS = 3
_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""The multiples of this number, modulo 1, shuffle a sequence in the same way every time."""

_HeldEpisode = tuple[int, float, int, Event]
"""An episode that waits for earlier ones is stored as its start step, a tie-breaker, its number in
order of arrival, and its event."""


class EpisodeQueue:
    """This queue puts episodes in order of their start, and hands them out in batches for analysis.

    If an episode's true return comes later as a label, the queue waits for it and fills it in.
    """

    def __init__(self, labels: dict[str, float]) -> None:
        self.awaited: set[str] = set()
        """These are the ids of the episodes that await a label. All later episodes wait behind
        them, so that slow labels cause no bias."""
        self.ready: list[Event] = []
        """These episodes are in order of their start, and `take` has not returned them yet."""
        self.asked = 0
        """This counts the episodes that were chosen to get a label."""
        self._unanswered = 0
        self._labels = labels
        self._order = StartOrder()
        self._template: Event | None = None
        """This dummy episode has every reward term seen so far, so that each batch gets a column
        for every such term."""

    def __len__(self) -> int:
        return len(self._order) + len(self.ready)

    def add(self, episode: Event) -> None:
        self.ready += self._order.add(episode)
        if "label_rate" in episode:
            self.asked += 1
            if "awaited" in episode:
                self.awaited.add(episode_id(episode))

    def follow(self, event: Event) -> None:
        """Take note of an event that is not an episode, such as a label or a reset of the envs.

        Such an event may release episodes that the queue was holding back.
        """
        self.ready += self._order.follow(event)
        if event["kind"] == "label":
            self.awaited.discard(event["id"])
        elif event["kind"] in ("start", "phase", "end"):
            self.awaited.clear()

    def take(self) -> Episodes | None:
        """Remove and return the next batch of episodes, or return None if none is ready.

        An episode with a reward term that was not seen before begins a new batch, so that the
        results do not depend on how episodes are batched.
        """
        if not self.ready:
            return None
        events = self.ready[: self._count_with_same_parts()]
        if self.asked:
            events = self._with_labels(events)
        del self.ready[: len(events)]
        return Episodes.from_events(events, self._template) if events else None

    def forget_parts(self) -> None:
        """Forget the reward terms seen so far, because a new reward may have others."""
        self._template = None

    def warnings(self) -> list[str]:
        """Return warnings about endless episodes, missing labels and too many reward terms."""
        overdue = list(self._order.overdue.items())[:_MOST_OVERDUE_WARNINGS]
        warnings = [
            f"The episode that env {env} began at step {step:,} outlasted all others by far and "
            "was not waited for. Give the env a time limit."
            for env, step in overdue
        ]
        if self._unanswered:
            warnings.append(
                f"{self._unanswered:,} of the {self.asked:,} labels asked for are missing. If that "
                "has to do with how those episodes went, the verdict is biased: fill them in with "
                "`proxy-audit label`."
            )
        if self._template and len(self._template["parts"]) > MOST_PARTS:
            warnings.append(TOO_MANY_PARTS)
        return warnings

    def _with_labels(self, episodes: list[Event]) -> list[Event]:
        """Return the episodes with their labels filled in as their true returns.

        The list stops before the first episode that still awaits its label.
        """
        labelled = []
        for episode in episodes:
            if "label_rate" in episode:
                name = episode_id(episode)
                if name in self.awaited:
                    break
                if name not in self._labels:
                    self._unanswered += 1
                episode = episode | {"true_return": self._labels.get(name)}
            labelled.append(episode)
        return labelled

    def _count_with_same_parts(self) -> int:
        """Return how many ready episodes come before the first one that has a new reward term.

        The terms of the first ready episode are noted as seen beforehand, so they are never new.
        """
        first = self.ready[0]
        template = self._template or first
        parts = template.get("parts", {})
        if len(parts) <= MOST_PARTS:
            parts = parts | first.get("parts", {})
        self._template = template | {"parts": parts}
        if len(parts) <= MOST_PARTS:  # Beyond that limit, new terms are ignored.
            known = parts.keys()
            for row, episode in enumerate(self.ready):
                if "parts" in episode and not episode["parts"].keys() <= known:
                    return row
        return len(self.ready)


class StartOrder:
    """This class holds each episode back until all the episodes that started earlier have ended."""

    def __init__(self) -> None:
        self.overdue: dict[int, int] = {}
        """If we gave up waiting for an env's episode, this maps the env to that episode's start
        step."""
        self._inferred = InferredStartOrder()
        self._held: list[_HeldEpisode] = []
        self._running: OrderedDict[int, int] = OrderedDict()
        """This maps each env to the start step of its running episode, with the oldest first."""
        self._longest_wait = OVERDUE_STEPS
        self._arrivals = 0
        self._excluded_before = 0

    def __len__(self) -> int:
        return len(self._held) + len(self._inferred.held)

    def held(self) -> list[Event]:
        """Return the episodes that are being held back, in order of their start."""
        return _in_order(self._held) + _in_order(self._inferred.held)

    def add(self, episode: Event) -> list[Event]:
        """Take an episode that has just ended, and return the episodes that need wait no longer."""
        if "env" not in episode and "id" in episode:
            return self._inferred.add(episode)
        env = episode["env"]
        start = episode["start_step"]
        step = episode["step"]
        running = self._running
        held = self._held
        running[env] = step
        running.move_to_end(env)
        if "partial" not in episode:
            self._arrivals += 1
            if start < self._excluded_before or "warmup" in episode:
                episode = {**episode, "excluded": True}
            if OVERDUE_FACTOR * (step - start) > self._longest_wait:
                self._longest_wait = OVERDUE_FACTOR * (step - start)
            heapq.heappush(held, (start, env, self._arrivals, episode))
        oldest = next(iter(running))
        while step - running[oldest] > self._longest_wait:
            self.overdue.setdefault(oldest, running.pop(oldest))
            oldest = next(iter(running))
        released = []
        first_running = (running[oldest], oldest)
        while held and held[0] < first_running:
            released.append(heapq.heappop(held)[-1])
        return released

    def follow(self, event: Event) -> list[Event]:
        """Take an event that is not an episode, and return the episodes that it releases.

        After a reset or a new phase, the episodes that were still running will never count. The
        episodes that were held back for them are released, but marked as excluded from the
        analysis. They would bias it, because they ended first and so are the shorter ones.
        """
        released = []
        resets = event["kind"] == "reset" or (event["kind"] == "start" and event["reset"])
        if resets or event["kind"] == "phase":
            released = _excluded(_in_order(self._held))
            self._held = []
            self._excluded_before = event["step"]
        if resets:
            self._running = OrderedDict((env, event["step"]) for env in range(event["envs"]))
            self._longest_wait = max(self._longest_wait, OVERDUE_STEPS * event["envs"])
        if event["kind"] in ("start", "phase", "end") or event.get("final"):
            rest = _in_order(self._inferred.held)
            released += _excluded(rest) if self._inferred.is_parallel else rest
            self._inferred = InferredStartOrder()
        return released


class InferredStartOrder:
    """This class orders episodes by their start when they do not say which env played them.

    Without the env, we cannot know which episodes are still running. So each episode is held back
    until earlier ones are unlikely to arrive. To judge that, the class looks at blocks of
    consecutive arrivals. It takes the earliest start step in a block, and subtracts a margin that
    grows with how far out of order the block was. Episodes that started before the result are
    released.
    """

    def __init__(self) -> None:
        self.overlapping = False
        """This is true once an episode has arrived after one that started later."""
        self.held: list[_HeldEpisode] = []
        self._block: list[int] = []
        """These are the start steps of the arrivals in the current block."""
        self._first_start = 0
        self._previous_start = 0
        self._complete_before = 0
        """All episodes that started before this step are taken to have arrived."""
        self._released_up_to = 0
        self._envs = 0
        """This guesses the number of envs, by counting the episodes with the first start step."""
        self._arrivals = 0
        self._out_of_order = 0

    @property
    def is_parallel(self) -> bool:
        """Return whether so many episodes came out of order that several envs must be running."""
        return 2 * self._out_of_order >= SHORTEST_BLOCK_IF_OVERLAPPING

    def add(self, episode: Event) -> list[Event]:
        """Take an episode that has just ended, and return the episodes that need wait no longer."""
        start = episode["start_step"]
        held = self.held
        if not self._arrivals:
            self._first_start = start
        if start == self._first_start:
            self._envs += 1
        self._arrivals += 1
        if start < self._previous_start:
            self._count_out_of_order()
        self._previous_start = start
        if start < self._released_up_to:  # Its turn has passed, and late episodes are long ones.
            episode = episode | {"excluded": True}
        tie_breaker = _shuffled(self._arrivals) if self.overlapping else 0.0
        heapq.heappush(held, (start, tie_breaker, self._arrivals, episode))
        self._block.append(start)
        shortest = min(SHORTEST_BLOCK + 2 * self._out_of_order, SHORTEST_BLOCK_IF_OVERLAPPING)
        if len(self._block) > max(self._envs, shortest):
            self._end_block(shortest)
        is_in_sequence = not self.overlapping and self._complete_before > self._first_start
        release_before = math.inf if is_in_sequence else self._complete_before
        released = []
        while held and (held[0][0] < release_before or len(held) > MOST_HELD):
            self._released_up_to = max(self._released_up_to, held[0][0])
            released.append(heapq.heappop(held)[-1])
        return released

    def _count_out_of_order(self) -> None:
        self._out_of_order += 1
        if not self.overlapping:
            self.overlapping = True
            # Of episodes that start together the shortest arrive first, so ties are shuffled.
            self.held[:] = sorted(
                (start, _shuffled(arrival), arrival, episode)
                for start, _, arrival, episode in self.held
            )

    def _end_block(self, shortest: int) -> None:
        """Estimate from the latest block of episodes how early a later arrival may have started."""
        block = self._block
        latest_so_far = accumulate(block, max)
        most_steps_late = max(map(sub, latest_so_far, block))
        # A longer block is itself better evidence, so it needs less of a margin.
        margin = most_steps_late * (shortest + 1) // len(block)
        self._complete_before = min(block) - margin
        self._block = []
        if max(block) < self._released_up_to:  # The step count has begun again.
            self._released_up_to = 0


def _shuffled(arrival: int) -> float:
    """Return a repeatable pseudo-random sort key in [0, 1) for an episode's arrival number."""
    return arrival * _GOLDEN_RATIO % 1


def _in_order(held: list[_HeldEpisode]) -> list[Event]:
    return [episode for *_, episode in sorted(held)]


def _excluded(episodes: list[Event]) -> list[Event]:
    return [episode | {"excluded": True} for episode in episodes]
