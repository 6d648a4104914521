"""This module deals with a run that resumes from a checkpoint older than its last episodes.

The episodes after that checkpoint are abandoned: they stay in the journal, but are not analysed.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from proxy_audit.records.episodes import Event

History = Callable[[bool], Iterable[Event]]
"""A function of this type returns every event of a run so far. If its argument is False, it may
leave out the episodes, which is faster."""
_TURNS = ("phase", "resume")
"""An episode is abandoned if it ended after the step that a later resume goes back to. That step is
worked out again after each event of these kinds."""


def marking_abandoned(history: History) -> Iterator[Event]:
    """Yield every event of a run, and mark the episodes that were abandoned.

    An episode is abandoned if training later resumed from a checkpoint saved before it ended.
    """
    turns_ahead = [event for event in history(False) if event["kind"] in _TURNS]

    def last_kept_step() -> float:
        """Return the earliest step that a resume goes back to, in the rest of the current phase."""
        resumes = takewhile(lambda event: event["kind"] == "resume", turns_ahead)
        return min((event["checkpoint_step"] for event in resumes), default=math.inf)

    last_kept = last_kept_step()
    for event in history(True):
        if event["kind"] in _TURNS:
            del turns_ahead[:1]
            last_kept = last_kept_step()
        elif event["kind"] == "episode" and event["step"] > last_kept:
            event = event | {"abandoned": True, "excluded": True}
        yield event


class _TrainingStart(NamedTuple):
    trainer_step: int
    lead: int
    """The journal's step count was this far ahead of the trainer's when training started."""


class StepCounts:
    """This class translates a trainer's step count into the journal's.

    The two differ once a run folder is used again, because the journal's count carries on from
    its highest step while the trainer's may start over.
    """

    def __init__(self) -> None:
        self.first_episode_step: int | None = None
        """The first episode of the current phase ended at this step of the journal."""
        self.last_episode_step = 0
        """The latest episode ended at this step of the journal."""
        self.marks: dict[str, int] = {}
        """This holds each mark that the audit has left on the current model. A mark's value says
        how far the journal's step count was then ahead of the trainer's."""
        self.first_trainer_step = math.inf
        """The audit first saw the current model at this step of the trainer's own count."""
        self._starts: list[_TrainingStart] = []

    def begin_model(self) -> None:
        """Forget the marks and the first step of the previous model, as a new one is trained."""
        self.marks = {}
        self.first_trainer_step = math.inf

    def add_start(self, event: Event) -> None:
        """Note from a `start` event how far the journal's step count is ahead of the trainer's."""
        trainer_step = event.get("trainer_step", 0)
        lead = event["step"] - trainer_step
        if self.first_trainer_step == math.inf:
            self.first_trainer_step = trainer_step
        if "mark" in event:
            self.marks[event["mark"]] = lead
        if "trainer_step" in event or not event["step"]:
            self._starts.append(_TrainingStart(trainer_step, lead))
        else:  # A journal of format 1 does not give the trainer's step.
            self._starts.clear()

    def add_episode(self, event: Event) -> None:
        self.last_episode_step = event["step"]
        if self.first_episode_step is None:
            self.first_episode_step = event["step"]

    def starts_over(self, step: int) -> bool:
        """Return whether `step` goes back to where the current phase's episodes began."""
        first = self.first_episode_step
        return first is not None and step <= first < self.last_episode_step

    def checkpoint_step(self, trainer_step: int) -> int | None:
        """Return the journal's step for a checkpoint that the trainer saved at `trainer_step`.

        The result is None if no recorded episode ended after that checkpoint, or if the trainer is
        starting afresh and not resuming.
        """
        # If several trainings passed this step, the latest is the likeliest to have saved it.
        leads = [start.lead for start in self._starts if start.trainer_step <= trainer_step]
        if not leads or self.first_episode_step is None:
            return None
        lead = leads[-1]
        step = trainer_step + lead
        # A count that goes back to where the phase began is a new training, and no checkpoint.
        begins_anew = not trainer_step or (not lead and step <= self.first_episode_step)
        return None if begins_anew or step >= self.last_episode_step else step
