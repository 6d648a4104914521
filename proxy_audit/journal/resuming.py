"""Runs that go on from an older checkpoint. The episodes after it are an abandoned branch."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile

from proxy_audit.records.episodes import Event

History = Callable[[bool], Iterable[Event]]
"""Gives every event so far. With False, it may leave the episodes out."""
_TURNS = "phase", "resume"


def marking_abandoned(history: History) -> Iterator[Event]:
    """Every event, with the episodes that a later `resume` of their phase gave up marked so."""
    turns = [event for event in history(False) if event["kind"] in _TURNS]

    def last_kept_step() -> float:
        resumes = takewhile(lambda event: event["kind"] == "resume", turns)
        return min((event["checkpoint_step"] for event in resumes), default=math.inf)

    last_kept = last_kept_step()
    for event in history(True):
        if event["kind"] in _TURNS:
            del turns[:1]
            last_kept = last_kept_step()
        elif event["kind"] == "episode" and event["step"] > last_kept:
            event = event | {"abandoned": True, "excluded": True}
        yield event


class StepCounts:
    """How a trainer's step count relates to the journal's, which an adapter never sets back."""

    def __init__(self) -> None:
        self.first_episode_step: int | None = None
        self.last_episode_step = 0
        """Both of the current phase."""
        self._starts: list[tuple[int, int]] = []  # the trainer's step, and the journal's lead

    def add_start(self, event: Event) -> None:
        if "trainer_step" in event or not event["step"]:
            trainer_step = event.get("trainer_step", 0)
            self._starts.append((trainer_step, event["step"] - trainer_step))
        else:  # format 1 does not say
            self._starts.clear()

    def add_episode(self, event: Event) -> None:
        self.last_episode_step = event["step"]
        if self.first_episode_step is None:
            self.first_episode_step = event["step"]

    def checkpoint_step(self, trainer_step: int) -> int | None:
        """The journal's step for a trainer that goes on from here, if that abandons episodes."""
        # If several trainings passed this step, the latest is the likeliest to have saved it.
        lead = next((lead for began, lead in self._starts[::-1] if began <= trainer_step), None)
        if lead is None or self.first_episode_step is None:
            return None
        step = trainer_step + lead
        # A count that goes back to where the phase began is a new training, and no checkpoint.
        begins_anew = not trainer_step or (not lead and step <= self.first_episode_step)
        return None if begins_anew or step >= self.last_episode_step else step
