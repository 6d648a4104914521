"""This module keeps episodes of a live run to be compared, and puts pairs of them to a judge."""

import queue
import shutil
from contextlib import suppress

import numpy as np

from proxy_audit.errors import AuditError
from proxy_audit.journal.answer_file import answer_event
from proxy_audit.journal.answer_log import AnswerLog
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.choosing_episodes import Chosen, Collector
from proxy_audit.labelling.episode_files import EPISODES_FOLDER, StoredEpisode, save_for_judge
from proxy_audit.labelling.judge import LOAD_SECONDS, JudgeProcess, JudgeResult
from proxy_audit.labelling.keeping import keeping_rate
from proxy_audit.labelling.pair_choice import is_pair_due, next_pair
from proxy_audit.labelling.pair_judge import choice_of, start_judge
from proxy_audit.records.comparisons import Comparisons
from proxy_audit.records.episodes import Event, episode_id
from proxy_audit.records.preferences import Pair

MOST_FAILURES = 3
"""A judge that fails this many times in a row is left alone until training ends, and after as many
more failures for good."""
SHARE_OF_FREE_SPACE = 0.25
"""No more episodes are kept once the disk has lost this share of the space that was free."""
_RANDOM_STREAM = 0xC0AA1
"""This number is mixed into the seed, so that the random numbers differ from the trainer's."""


class PairCollector(Collector):
    """This class keeps a sample of training's episodes, and has the judge compare them.

    The judge gets one pair at a time, since each answer says which pair to ask about next. Without
    a judge, `proxy-audit review` chooses the pairs.
    """

    def __init__(self, comparisons: Comparisons, recorder: Recorder, seed: int | None) -> None:
        self.by_people = comparisons.judge is None
        self._comparisons = comparisons
        self._recorder = recorder
        self._state = recorder.state
        self._folder = self._state.run_dir / EPISODES_FOLDER
        entropy = None if seed is None else [seed, self._state.step, _RANDOM_STREAM]
        # Pairs have their own stream, so that the judge's pace does not change what is kept.
        self._keeping, self._pairing = np.random.default_rng(entropy).spawn(2)
        self._judge: JudgeProcess | None = None
        self._asked: Pair | None = None
        self._failures = 0
        self._last_step = 0
        self._least_free = 0.0

    def start(self, last_step: int) -> None:
        """Begin a period of training that is planned to end at `last_step`."""
        self._last_step = last_step
        self._failures = 0
        self._folder.mkdir(exist_ok=True)
        self._least_free = (1 - SHARE_OF_FREE_SPACE) * shutil.disk_usage(self._folder).free
        self._judge = None if self.by_people else start_judge(self._comparisons)

    @property
    def has_answer(self) -> bool:
        return self._judge is not None and not self._judge.answers.empty()

    def choose(self, step: int, steps_per_episode: float) -> float | None:
        began = self._state.phase.step
        count = self._comparisons.count
        rate = keeping_rate(count, step - began, self._last_step - began, steps_per_episode)
        return rate if self._keeping.random() < rate else None

    def mark(self, event: Event, rate: float) -> None:
        """Do nothing, since an episode is marked as kept only once its files are saved."""

    def submit(self, event: Event, chosen: Chosen) -> None:
        self._folder.mkdir(exist_ok=True)
        if shutil.disk_usage(self._folder).free < self._least_free:
            raise AuditError("The kept episodes take too much of the disk. Lower the count.")
        path = self._folder / episode_id(event)
        chosen.save(path)
        if not self.by_people:
            save_for_judge(chosen.for_judge, path)
        event["kept"] = True
        if chosen.match:
            event["match"] = chosen.match

    def collect(self) -> None:
        """Record the judge's answer if it has come, and ask about another pair if one is due."""
        if self._judge is None:
            return
        if self.has_answer:
            self._record(self._judge.answers.get()[1])
        is_free = self._asked is None and self._failures < MOST_FAILURES
        if is_free and is_pair_due(self._log, self._progress):
            self._ask(is_closing=False)

    def wait(self) -> None:
        if self._judge and self._asked:
            with suppress(queue.Empty):
                patience = self._comparisons.timeout + LOAD_SECONDS
                self._record(self._judge.answers.get(timeout=patience)[1])

    def ask_the_rest(self) -> None:
        """Have the judge answer all the pairs that are left, now that training has ended."""
        self.wait()
        self._failures = 0
        while self._judge and self._asked is None and self._failures < MOST_FAILURES:
            if not self._ask(is_closing=True):
                break
            self.wait()

    def close(self) -> None:
        """End the judge's process. A pair that it has not answered is asked again on a resume."""
        if self._judge:
            self._judge.close()
        self._judge = None
        self._asked = None

    @property
    def _log(self) -> AnswerLog:
        assert self._state.phase.comparisons is not None
        return self._state.phase.comparisons

    @property
    def _progress(self) -> float:
        began = self._state.phase.step
        return (self._state.step - began) / max(self._last_step - began, 1)

    def _ask(self, is_closing: bool) -> bool:
        """Send the judge its next pair, and return whether there was one."""
        assert self._judge is not None
        log = self._log
        if not log.open_pairs("judge") and (event := next_pair(log, self._pairing, is_closing)):
            self._recorder.extend([event])
        self._asked = next(iter(self._log.open_pairs("judge")), None)
        if self._asked:
            sides = tuple(StoredEpisode(self._folder / name) for name in self._asked.sides)
            self._judge.ask(self._asked.id, sides)
        return self._asked is not None

    def _record(self, result: JudgeResult) -> None:
        assert self._asked is not None
        self._recorder.extend([answer_event(self._asked.id, "judge", choice_of(result))])
        self._asked = None
        self._failures = self._failures + 1 if result.problem else 0
        if result.problem:
            self._recorder.warn(
                "judge",
                f"The judge gave no answer for a pair: it {result.problem.rstrip('.')}. "
                "That counts as a skip.",
            )
