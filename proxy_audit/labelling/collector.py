"""Choosing episodes to label as they start, and taking the judge's answers as they come."""

import math
import queue
from collections.abc import Callable
from pathlib import Path

import numpy as np

from proxy_audit.journal.label_file import label_event
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.episode_files import EPISODES_FOLDER
from proxy_audit.labelling.judge import LOAD_SECONDS, JudgeProcess, JudgeResult
from proxy_audit.records.episodes import LARGEST_RETURN, Event, episode_id
from proxy_audit.records.finding import Finding
from proxy_audit.records.labels import Labels
from proxy_audit.records.verdict import Verdict

ALERT = 3.0
CALM = 0.25
"""The rate as a multiple of the budget's even pace."""
RESERVE = 0.25
"""Of the budget, held back from training if fresh episodes will need labels too."""
_FAST = 1 / 16
_SLOW = 1 / 128
_CHANGE_Z = 2.5


class LabelBudget:
    """Never more than `share` of the episodes so far, or than `count` in all."""

    def __init__(self, share: float | None, count: int | None, started: int, asked: int) -> None:
        self._share = share
        self._count = count
        self._started = started
        self._asked = asked
        self.holds_reserve = self._near_alarm = self._alarmed = False
        self._seen = 0
        self._fast = self._slow = self._noise = 0.0

    def see_episode(self, proxy: float) -> None:
        self._seen += 1
        error = proxy - self._fast if self._seen > 1 else 0.0
        self._noise += (error * error - self._noise) * max(_SLOW, 1 / self._seen)
        self._fast += (proxy - self._fast) * max(_FAST, 1 / self._seen)
        self._slow += (proxy - self._slow) * max(_SLOW, 1 / self._seen)

    def see_finding(self, finding: Finding) -> None:
        best = finding.best
        latest = finding.latest
        self._alarmed = finding.verdict is Verdict.HACKING
        self._near_alarm = False
        if best and latest:
            halfway_down = (best.true.mean + best.true.low) / 2
            self._near_alarm = latest.true.mean < halfway_down - finding.tolerance

    def rate(self, episodes_left: float) -> float:
        """For the episode that starts now. `episodes_left` is a guess, for a budget by count."""
        self._started += 1
        usable = 1 - RESERVE * self.holds_reserve
        left = self._left(usable)
        if self._share is None:
            pace = left / max(episodes_left, 1)
            if self._alarmed:  # the answer is in, so there is no call to use the budget up
                pace = min(pace, self._asked / self._started)
        elif (pace := usable * self._share) == 1:
            return 1.0
        moving = (self._fast - self._slow) ** 2 > _CHANGE_Z**2 * self._noise * _FAST / 2
        alert = not self._alarmed and (self._near_alarm or moving or self._seen < 1 / _SLOW)
        return min(pace * (ALERT if alert else CALM), 1.0) if left >= 1 else 0.0

    def spend(self, labels: int = 1) -> None:
        self._asked += labels

    @property
    def left(self) -> int:
        return max(self._left(1), 0)

    def _left(self, usable: float) -> int:
        whole = (self._count or 0) if self._share is None else self._share * self._started
        return math.ceil(usable * whole) - self._asked


LONGEST_BACKLOG = 256
MOST_TIMEOUTS_AT_CLOSE = 3
FEWEST_TO_SHARE = 100
"""The reserve of a smaller count would be too few for fresh episodes to use."""

SaveForPeople = Callable[[Path], None]
"""Writes what a person needs to label an episode. It adds its own suffixes to the path."""


class LabelCollector:
    """Spends a label budget. The adapter records the episodes that it chooses, and submits them."""

    def __init__(self, labels: Labels, recorder: Recorder, seed: int | None) -> None:
        self._labels = labels
        self._recorder = recorder
        self._state = (state := recorder.state)
        asked = state.labels_asked + state.eval_spent.labels
        self._budget = LabelBudget(labels.share, labels.count, state.episode_count, asked)
        self._random = np.random.default_rng(None if seed is None else [seed, state.step, 0x1ABE1])
        self._pending: dict[str, tuple[Event, SaveForPeople]] = {}
        self._judge: JudgeProcess | None = None
        self._last_step = 0
        self._mean_length = 0.0
        self.by_people = labels.judge is None

    @property
    def left(self) -> int:
        return self._budget.left

    def spend(self, labels: int) -> None:
        """For fresh episodes, which are judged apart from training's."""
        self._budget.spend(labels)

    def start(self, last_step: int, has_fresh_episodes: bool) -> None:
        can_spare = (self._labels.count or FEWEST_TO_SHARE) >= FEWEST_TO_SHARE
        self._last_step = last_step
        self._budget.holds_reserve = has_fresh_episodes and can_spare
        self._judge = JudgeProcess(self._labels) if self._labels.judge else None

    def choose(self, step: int, expected_steps: float = 100) -> float | None:
        """For an episode that starts now: the chance that it had, if it is chosen.

        Until an episode has been seen, each is taken to use `expected_steps` of training.
        """
        episodes_left = (self._last_step - step) / (self._mean_length or expected_steps)
        rate = self._budget.rate(episodes_left) * (len(self._pending) < LONGEST_BACKLOG)
        if self._random.random() >= rate:
            return None
        self._budget.spend()
        return rate

    def see(self, proxy: float | None, steps: float) -> None:
        """Each episode that ends, chosen or not, with the steps of training that it used."""
        weight = 0.05 if self._mean_length else 1
        self._mean_length += (steps - self._mean_length) * weight
        if proxy is not None:
            self._budget.see_episode(proxy)

    def submit(self, event: Event, episode: object, save: SaveForPeople) -> None:
        """Marks the episode's event, so call it before that is recorded."""
        if self._judge is None:
            self._queue_for_people(episode_id(event), save)
        else:
            self._judge.ask(episode_id(event), episode)
            self._pending[episode_id(event)] = (event, save)
            event["awaited"] = True

    def collect(self) -> None:
        while self._judge and not self._judge.answers.empty():
            self._record(*self._judge.answers.get())
        self._budget.see_finding(self._state.finding)

    def wait(self) -> None:
        """For the answers still owed, unless the judge keeps timing out."""
        timeouts = 0
        while self._judge and self._pending and timeouts < MOST_TIMEOUTS_AT_CLOSE:
            try:
                name, result = self._judge.answers.get(timeout=self._labels.timeout + LOAD_SECONDS)
            except queue.Empty:
                break
            timeouts = timeouts + 1 if result.timed_out else 0
            self._record(name, result)

    def close(self) -> None:
        if self._judge:
            self._judge.close()
            self._judge = None
        for name in list(self._pending):
            self._record(name, JudgeResult(None, "had not answered when training ended"))

    def _queue_for_people(self, name: str, save: SaveForPeople) -> None:
        (folder := self._state.run_dir / EPISODES_FOLDER).mkdir(exist_ok=True)
        save(folder / name)

    def _record(self, name: str, result: JudgeResult) -> None:
        (event, save) = self._pending.pop(name)
        (value, problem, _) = result
        if value is not None and not abs(value) <= LARGEST_RETURN:
            problem = f"returned {value}"
        elif outside := self._state.settings.out_of_bounds(value):
            problem = f"returned {outside}"
        with self._recorder.warn_on_failure("Storing a label"):
            self._recorder.extend([label_event(event, None if problem else value, "judge")])
            if problem:
                self._queue_for_people(name, save)
                text = f"The judge gave no label for episode {name}: it {problem.rstrip('.')}."
                self._recorder.warn("judge", text)
