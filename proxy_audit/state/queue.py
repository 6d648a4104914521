"""Episodes between their event and their analysis."""

from proxy_audit.records.episodes import MOST_PARTS, TOO_MANY_PARTS, Episodes, Event, episode_id
from proxy_audit.state.ordering import StartOrder


class EpisodeQueue:
    """Puts episodes in order and gives them their labels, in batches for the detector."""

    def __init__(self, labels: dict[str, float]) -> None:
        self.awaited: set[str] = set()
        """Episodes whose label is on its way. Later ones wait, so slow labels cause no bias."""
        self.ready: list[Event] = []
        self.asked = self._unanswered = 0
        self._labels, self._order = labels, StartOrder()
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
        self._template, names = template | {"parts": parts}, parts.keys()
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
