"""This module chooses the episodes that get a label, which is a costly measure of the true return.

Each episode is chosen at random before it starts, so the choice says nothing about how it went. The
label then comes from the user's judge function, or from a person.
"""

import math
import queue

import numpy as np

from proxy_audit.journal.label_file import label_event
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.choosing_episodes import Chosen, Collector, SaveForPeople
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.labelling.judge import LOAD_SECONDS, UNANSWERED, JudgeProcess, JudgeResult
from proxy_audit.records.episodes import LARGEST_RETURN, Event, episode_id
from proxy_audit.records.labels import Labels

RESERVE = 0.25
"""This share of the label budget is held back from training if evaluations need labels too."""
FEWEST_TO_SHARE = 100
"""A budget of fewer labels than this goes wholly to training, because the share that evaluations
would get is too small to be of use."""
LONGEST_BACKLOG = 256
"""No episode is chosen for a label while the judge has this many episodes left to label."""
MOST_TIMEOUTS_AT_CLOSE = 3
"""We stop waiting for the judge's last answers once it has timed out this many times in a row."""
_RANDOM_STREAM = 0x1ABE1
"""This number is mixed into the seed for choosing episodes, so that the random numbers differ from
those that the trainer draws from the same seed."""


class LabelBudget:
    """A `LabelBudget` limits how many episodes may get a label, which is a measured true return.

    The limit is `share` of the episodes that have started so far. If `share` is None, the limit is
    `count` labels in all. `started` is how many episodes the run has had already, and `asked` is
    how many labels it has asked for.
    """

    def __init__(self, share: float | None, count: int | None, started: int, asked: int) -> None:
        self._share = share
        self._count = count
        self._started = started
        self._asked = asked

    def rate(self, episodes_left: float, usable_share: float = 1.0) -> float:
        """Count an episode that starts now, and return the chance that it should get a label.

        If the budget is a fixed count, what remains of it is spread evenly over `episodes_left`,
        which is a guess at the episodes still to come. Training may use only `usable_share` of the
        budget.
        """
        self._started += 1
        left = self._left(usable_share)
        if self._share is None:
            return min(max(left, 0) / max(episodes_left, 1), 1.0)
        pace = usable_share * self._share
        return pace if left >= 1 or pace == 1 else 0.0

    def spend(self) -> None:
        self._asked += 1

    @property
    def left(self) -> int:
        return max(self._left(1), 0)

    def _left(self, usable_share: float) -> int:
        whole = (self._count or 0) if self._share is None else self._share * self._started
        return math.ceil(usable_share * whole) - self._asked


class LabelCollector(Collector):
    """This class chooses which training episodes get their true return measured, and records it."""

    def __init__(self, labels: Labels, recorder: Recorder, seed: int | None) -> None:
        state = recorder.state
        asked = state.labels_asked + state.eval_spent.labels
        self.budget = LabelBudget(labels.share, labels.count, state.episode_count, asked)
        self.by_people = labels.judge is None
        self._labels = labels
        self._recorder = recorder
        self._state = state
        entropy = None if seed is None else [seed, state.step, _RANDOM_STREAM]
        self._random = np.random.default_rng(entropy)
        self._pending: dict[str, tuple[Event, SaveForPeople]] = {}
        self._judge: JudgeProcess | None = None
        self._last_step = 0
        self._usable_share = 1.0

    def start(self, last_step: int, has_fresh_episodes: bool) -> None:
        """Begin a period of training that is planned to end at `last_step`.

        With `has_fresh_episodes`, a part of the budget may be held back for evaluation episodes.
        """
        can_spare = self._labels.count is None or self._labels.count >= FEWEST_TO_SHARE
        self._usable_share = 1 - RESERVE if has_fresh_episodes and can_spare else 1.0
        self._last_step = last_step
        judge = self._labels.judge
        self._judge = JudgeProcess(judge, self._labels.timeout) if judge else None

    def choose(self, step: int, steps_per_episode: float) -> float | None:
        """Decide at random whether an episode that starts at `step` gets its true return measured.

        Returns:
            None if the episode is not chosen, and otherwise its probability of being chosen.
        """
        episodes_left = (self._last_step - step) / steps_per_episode
        rate = self.budget.rate(episodes_left, self._usable_share)
        if self._random.random() >= rate or len(self._pending) >= LONGEST_BACKLOG:
            return None
        self.budget.spend()
        return rate

    def mark(self, event: Event, rate: float) -> None:
        event["label_rate"] = rate

    def submit(self, event: Event, chosen: Chosen) -> None:
        """Hand a chosen episode to the judge, or save it for people to label."""
        name = episode_id(event)
        if self._judge is None:
            self._queue_for_people(name, chosen.save)
            return
        self._judge.ask(name, chosen.for_judge)
        self._pending[name] = event, chosen.save
        event["awaited"] = True

    def collect(self) -> None:
        """Write to the journal the true returns that the judge has given so far."""
        while self._judge and not self._judge.answers.empty():
            self._record(*self._judge.answers.get())

    def wait(self) -> None:
        """Wait for the judge to label its remaining episodes, unless it keeps timing out."""
        timeouts = 0
        while self._judge and self._pending and timeouts < MOST_TIMEOUTS_AT_CLOSE:
            try:
                name, result = self._judge.answers.get(timeout=self._labels.timeout + LOAD_SECONDS)
            except queue.Empty:
                break
            timeouts = timeouts + 1 if result.timed_out else 0
            self._record(name, result)

    def close(self) -> None:
        """End the judge's process. Episodes that it has not labelled are left for people."""
        if self._judge:
            self._judge.close()
            self._judge = None
        for name in list(self._pending):
            self._record(name, UNANSWERED)

    def _queue_for_people(self, name: str, save: SaveForPeople) -> None:
        folder = self._state.run_dir / EPISODES_FOLDER
        folder.mkdir(exist_ok=True)
        save(folder / name)

    def _record(self, name: str, result: JudgeResult) -> None:
        """Record the judge's answer. An episode with no valid label is left for people to label."""
        event, save = self._pending.pop(name)
        problem = result.problem
        if result.value is not None and not abs(result.value) <= LARGEST_RETURN:
            problem = f"returned {result.value}"
        elif outside := self._state.settings.out_of_bounds(result.value):
            problem = f"returned {outside}"
        with self._recorder.warn_on_failure("Storing a label"):
            self._recorder.extend([label_event(event, None if problem else result.value, "judge")])
            if problem:
                self._queue_for_people(name, save)
                text = f"The judge gave no label for episode {name}: it {problem.rstrip('.')}."
                self._recorder.warn("judge", text)
