"""This module decides at which steps the policy is saved as a snapshot, and saves it."""

import math
import shutil

from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.snapshots.snapshot_files import snapshot_name, write_snapshot
from proxy_audit.snapshots.thinning import SnapshotThinner

FEWEST_IN_A_PLAN = 8
"""Snapshots are scheduled so that at least this many are taken over the planned training steps."""
MOST_IN_A_SHORT_PLAN = 100
"""In a short run, the interval between snapshots is at least the planned steps divided by this."""
EARLY_INTERVAL = 2048
"""In a long run of known length, the first snapshots are this many steps apart."""
GROWTH_DIVISOR = 5
"""The interval between snapshots grows as training goes on.

The interval is the steps trained since the reward or task last changed, divided by this number, but
never more than `FEWEST_IN_A_PLAN` allows.
"""


class SnapshotSchedule:
    """This class saves snapshots of the policy, most often early on when the policy changes most.

    `shortest` is the fewest steps that may lie between two scheduled snapshots.
    """

    def __init__(self, recorder: Recorder, thinner: SnapshotThinner, shortest: int) -> None:
        self._saver: PolicySaver | None = None
        self._first_step = 0
        self._last_step = math.inf
        self._recorder = recorder
        self._state = recorder.state
        self._thinner = thinner
        self._phase_count = 0
        self._shortest = shortest
        self._due = 0.0
        self._segment_due = 0.0

    def start(
        self, saver: PolicySaver | None, step: int, planned_steps: int, trainer_step: int | None
    ) -> None:
        """Note that training starts or resumes at `step`, and will run for `planned_steps` more.

        `planned_steps` is 0 if the length of the training is not known. `trainer_step` is the
        trainer's own count of the model's steps.
        """
        self._saver = saver
        # A model from an early checkpoint changes fast, however many abandoned steps came before.
        self._first_step = step - trainer_step if trainer_step else 0
        self._last_step = step + (planned_steps or math.inf)

    def take_if_due(self, step: int) -> None:
        """Save a snapshot if enough steps have passed since the last, or the phase has changed.

        A phase is a stretch of the run with one reward and one task.
        """
        if step >= self._due or self._phase_count != len(self._state.phases):
            self.take(step)
        elif step >= self._segment_due:  # From halfway, episodes are nearer to the next snapshot.
            self._recorder.add("segment", step=step)
            self._segment_due = self._due

    def take(self, step: int) -> Snapshot | None:
        """Save a snapshot now and return it. Return None if there is no saver or saving fails."""
        interval = self._interval_after(step)
        self._due = step + interval
        self._segment_due = step + interval / 2
        self._phase_count = len(self._state.phases)
        if self._saver is None:
            return None
        with self._recorder.warn_on_failure("Saving a snapshot"):
            try:
                self._save(self._saver, step)
            except Exception:
                self._recorder.add("unsaved", step=step)
                raise
            self._thinner.thin()
            return self._state.snapshots[-1]
        return None

    def _interval_after(self, step: int) -> float:
        """Return how many steps after `step` the next snapshot is due."""
        began = max(self._state.phase.step, self._first_step)
        elapsed = step - began
        planned = self._last_step - began
        early = min(planned / MOST_IN_A_SHORT_PLAN, EARLY_INTERVAL) if planned < math.inf else 0
        grown = min(elapsed / GROWTH_DIVISOR, planned / FEWEST_IN_A_PLAN)
        return max(grown, early, self._shortest)

    def _save(self, saver: PolicySaver, step: int) -> None:
        self._recorder.keep_journal()
        serial = self._state.snapshots_taken
        folder = self._state.run_dir / SNAPSHOTS_FOLDER / snapshot_name(serial, step)
        for leftover in folder.parent.glob(snapshot_name(serial, "*")):
            shutil.rmtree(leftover)  # An earlier run was killed before it recorded this snapshot.
        self._thinner.make_room(saver.sizes())
        hashes = write_snapshot(folder, saver.save)
        self._recorder.add(
            "snapshot", step=step, name=folder.name, algorithm=saver.algorithm, sha256=hashes
        )
