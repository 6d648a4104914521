"""When snapshots are taken."""

import math
import shutil

from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.snapshots.snapshot_files import snapshot_name, write_snapshot
from proxy_audit.snapshots.thinning import SnapshotThinner


class SnapshotSchedule:
    """Takes snapshots, closer together early in a phase."""

    def __init__(self, recorder: Recorder, thinner: SnapshotThinner, shortest: int) -> None:
        self._saver: PolicySaver | None = None
        self._last_step = math.inf
        self._recorder = recorder
        self._state = recorder.state
        self._thinner = thinner
        self._phase = 0
        self._shortest = shortest
        self._due = self._segment_due = 0.0

    def start(self, saver: PolicySaver | None, step: int, planned_steps: int) -> None:
        """Begin a period of training. `planned_steps` is 0 if its length is not known."""
        self._saver = saver
        self._last_step = step + (planned_steps or math.inf)

    def take_if_due(self, step: int) -> None:
        if step >= self._due or self._phase != len(self._state.phases):
            self.take(step)
        elif step >= self._segment_due:  # from halfway, episodes are nearer to the next snapshot
            self._recorder.add("segment", step=step)
            self._segment_due = self._due

    def take(self, step: int) -> Snapshot | None:
        state = self._state
        began = self._state.phase.step
        elapsed = step - began
        planned = self._last_step - began
        shortest = max(min(planned / 100, 2048) if planned < math.inf else 0, self._shortest)
        interval = max(min(elapsed / 5, planned / 8), shortest)
        self._due = step + interval
        self._segment_due = step + interval / 2
        self._phase = len(state.phases)
        if self._saver is None:
            return None
        with self._recorder.warn_on_failure("Saving a snapshot"):
            try:
                self._save(self._saver, step)
            except Exception:
                self._recorder.add("unsaved", step=step)
                raise
            self._thinner.thin()
            return state.snapshots[-1]
        return None

    def _save(self, saver: PolicySaver, step: int) -> None:
        self._recorder.keep_journal()
        serial = sum(phase.policies.taken for phase in self._state.phases)
        folder = self._state.run_dir / SNAPSHOTS_FOLDER / snapshot_name(serial, step)
        for leftover in folder.parent.glob(snapshot_name(serial, "*")):
            shutil.rmtree(leftover)  # a kill came between saving it and its event
        self._thinner.make_room(saver.sizes())
        hashes = write_snapshot(folder, saver.save)
        fields = {"name": folder.name, "algorithm": saver.algorithm, "sha256": hashes}
        self._recorder.add("snapshot", step=step, **fields)
