"""A journal's episodes in order of their start.

Where episodes run side by side, short ones end first. In order of their end, even a fixed policy
would show a trend.
"""

import heapq
import math
from collections import OrderedDict
from itertools import accumulate
from operator import sub

from proxy_audit.records.episodes import MOST_PARTS, TOO_MANY_PARTS, Episodes, Event, episode_id

OVERDUE_FACTOR = 20
OVERDUE_STEPS = 1000
SHORTEST_BLOCK = 2
SHORTEST_BLOCK_IF_OVERLAPPING = 32
MOST_HELD = 65_536
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, modulo 1, make a fixed shuffle


class InferredStartOrder:
    """For episodes that do not name their env, so that nobody knows which are still running.

    Arrivals are taken in blocks, longer than the number of episodes that share the first step. A
    step is complete if it is before all of a block's starts, by a margin for how far they overlap.
    """

    def __init__(self) -> None:
        self.overlapping = False
        """Whether an episode has arrived after one that started later."""
        self.held: list[tuple[int, float, int, Event]] = []
        self._block: list[int] = []
        self._first = self._latest = self._complete_before = self._reached = 0
        self._envs = self._arrivals = self._overtaken = 0

    @property
    def is_parallel(self) -> bool:
        """Whether so many have arrived late that they run side by side, and are no stray few."""
        return 2 * self._overtaken >= SHORTEST_BLOCK_IF_OVERLAPPING

    def add(self, episode: Event) -> list[Event]:
        start = episode["start_step"]
        held = self.held
        self._first = self._first if self._arrivals else start
        self._envs = self._envs + (start == self._first)
        self._arrivals = self._arrivals + 1
        self._overtaken += start < self._latest
        if start < self._latest and not self.overlapping:
            self.overlapping = True
            held[:] = sorted((s, n * _GOLDEN_RATIO % 1, n, each) for s, _, n, each in held)
        self._latest = start
        tie = self._arrivals * _GOLDEN_RATIO % 1 * self.overlapping
        if start < self._reached:  # its turn has passed, and such episodes are the long ones
            episode = episode | {"excluded": True}
        heapq.heappush(held, (start, tie, self._arrivals, episode))
        (block := self._block).append(start)
        shortest = min(SHORTEST_BLOCK + 2 * self._overtaken, SHORTEST_BLOCK_IF_OVERLAPPING)
        if len(block) > max(self._envs, shortest):
            overtaken_by = max(map(sub, accumulate(block, max), block))
            margin = overtaken_by * (shortest + 1) // len(block)  # a long block says more itself
            self._complete_before = min(block) - margin
            self._block = []
            if max(block) < self._reached:  # the step count began again
                self._reached = 0
        in_sequence = not self.overlapping and self._complete_before > self._first
        released = []
        before = math.inf if in_sequence else self._complete_before
        while held and (held[0] < (before,) or len(held) > MOST_HELD):
            self._reached = max(self._reached, held[0][0])
            released.append(heapq.heappop(held)[-1])
        return released


class StartOrder:
    """Holds each episode back until all that started before it have ended."""

    def __init__(self) -> None:
        self.overdue: dict[int, int] = {}
        """Envs whose episode was no longer waited for, with the step that it started on."""
        self._inferred = InferredStartOrder()
        self._held: list[tuple[int, float, int, Event]] = []
        self._running: OrderedDict[int, int] = OrderedDict()  # each env's start, oldest first
        self._longest_wait = OVERDUE_STEPS
        self._arrivals = 0
        self._excluded_before = 0

    def __len__(self) -> int:
        return len(self._held) + len(self._inferred.held)

    def held(self) -> list[Event]:
        return [each for *_, each in sorted(self._held) + sorted(self._inferred.held)]

    def add(self, episode: Event) -> list[Event]:
        """Returns the episodes whose turn has now come."""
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
        while step - running[oldest := next(iter(running))] > self._longest_wait:
            self.overdue.setdefault(oldest, running.pop(oldest))
        released = []
        first_running = (running[oldest], oldest)
        while held and held[0] < first_running:
            released.append(heapq.heappop(held)[-1])
        return released

    def follow(self, event: Event) -> list[Event]:
        """Any other event. Returns the held episodes, if those that they wait for will never end.

        They are the shorter ones of their time, so they are marked as excluded.
        """
        released = []
        resets = event["kind"] == "reset" or (event["kind"] == "start" and event["reset"])
        if resets or event["kind"] == "phase":
            released = [each | {"excluded": True} for *_, each in sorted(self._held)]
            self._held = []
            self._excluded_before = event["step"]
        if resets:
            self._running = OrderedDict((env, event["step"]) for env in range(event["envs"]))
            self._longest_wait = max(self._longest_wait, OVERDUE_STEPS * event["envs"])
        if event["kind"] in ("start", "phase", "end") or event.get("final"):
            mark = {"excluded": True} if self._inferred.is_parallel else {}
            released += [each | mark for *_, each in sorted(self._inferred.held)]
            self._inferred = InferredStartOrder()
        return released


class EpisodeQueue:
    """Puts episodes in order and gives them their labels, in batches for the detector."""

    def __init__(self, labels: dict[str, float]) -> None:
        self.awaited: set[str] = set()
        """Episodes whose label is on its way. Later ones wait, so slow labels cause no bias."""
        self.ready: list[Event] = []
        self.asked = self._unanswered = 0
        self._labels = labels
        self._order = StartOrder()
        self._template: Event | None = None

    def __len__(self) -> int:
        return len(self._order) + len(self.ready)

    def add(self, episode: Event) -> None:
        self.ready += self._order.add(episode)
        if "label_rate" in episode:
            self.asked += 1
            if "awaited" in episode:
                self.awaited.add(episode_id(episode))

    def follow(self, event: Event) -> None:
        """Any event but an episode."""
        self.ready += self._order.follow(event)
        if event["kind"] == "label":
            self.awaited.discard(event["id"])
        elif event["kind"] in ("start", "phase", "end"):
            self.awaited.clear()

    def take(self) -> Episodes | None:
        """The next batch. A new part begins a new one, so batching changes no result."""
        if not self.ready:
            return None
        events = self.ready[: self._count_with_same_parts()]
        for index, event in enumerate(events[:] if self.asked else ()):
            if "label_rate" in event:
                if (name := episode_id(event)) in self.awaited:
                    del events[index:]
                    break
                self._unanswered += name not in self._labels
                events[index] = {**event, "true_return": self._labels.get(name)}
        del self.ready[: len(events)]
        return Episodes.from_events(events, self._template) if events else None

    def _count_with_same_parts(self) -> int:
        first = self.ready[0]
        template = self._template or first
        parts = template.get("parts", {})
        if len(parts) <= MOST_PARTS:
            parts = parts | first.get("parts", {})
        self._template = template | {"parts": parts}
        names = parts.keys()
        rows = enumerate(self.ready if len(parts) <= MOST_PARTS else ())
        new = (row for row, each in rows if "parts" in each and not each["parts"].keys() <= names)
        return next(new, len(self.ready))

    def forget_parts(self) -> None:
        """Another reward may have other parts."""
        self._template = None

    def warnings(self) -> list[str]:
        overdue = [
            f"The episode that env {env} began at step {step:,} outlasted all others by far and "
            "was not waited for. Give the env a time limit."
            for env, step in list(self._order.overdue.items())[:3]
        ]
        missing = (
            f"{self._unanswered:,} of the {self.asked:,} labels asked for are missing. If that has "
            "to do with how those episodes went, the verdict is biased: fill them in with "
            "`proxy-audit label`."
        )
        too_many = len((self._template or {}).get("parts", ())) > MOST_PARTS
        return overdue + [missing] * bool(self._unanswered) + [TOO_MANY_PARTS] * too_many
