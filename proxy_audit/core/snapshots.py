"""When snapshots are taken, and which are kept."""

import shutil

from proxy_audit.core.evaluator import Evaluator
from proxy_audit.core.recorder import Recorder
from proxy_audit.evaluation.protocols import PolicySaver
from proxy_audit.records.policies import Snapshot
from proxy_audit.storage.snapshots import SNAPSHOTS_FOLDER, write_snapshot

SHORTEST_INTERVAL = 256


class SnapshotSchedule:
    """Takes snapshots, closer together early in a phase, and thins them past `most`."""

    def __init__(self, recorder: Recorder, evaluator: Evaluator, most: int) -> None:
        self.saver: PolicySaver | None = None
        self.last_step = 0
        """Where training is planned to end."""
        self._recorder, self._state, self._evaluator = recorder, recorder.state, evaluator
        self._most, self._phase = most, 0
        self._due = self._segment_due = 0.0

    def on_policy_update(self, step: int) -> None:
        if step >= self._due or self._phase != len(self._state.phases):
            self.take(step)
        elif step >= self._segment_due:  # from halfway, episodes are nearer to the next snapshot
            self._recorder.add("segment", step=step)
            self._segment_due = self._due

    def take(self, step: int) -> Snapshot | None:
        state, began = self._state, self._state.phase.step
        elapsed, planned = step - began, self.last_step - began
        shortest = max(min(planned / 100, 2048), SHORTEST_INTERVAL)
        interval = max(min(elapsed / 5, planned / 8), shortest)
        self._due, self._segment_due = step + interval, step + interval / 2
        self._phase = len(state.phases)
        if self.saver is None:
            return None
        with self._recorder.warn_on_failure("Saving a snapshot"):
            name = f"{sum(phase.policies.taken for phase in state.phases):04d}-step-{step}"
            folder = state.run_dir / SNAPSHOTS_FOLDER / name
            for leftover in folder.parent.glob(f"{name.partition('-')[0]}-step-*"):
                shutil.rmtree(leftover)  # a kill came between saving it and its event
            hashes = write_snapshot(folder, self.saver.save)
            algorithm = self.saver.algorithm
            self._recorder.add("snapshot", name=name, step=step, algorithm=algorithm, sha256=hashes)
            while len(state.snapshots) > self._most and (spare := self._least_useful()):
                self._recorder.add("drop", name=spare.name)
                shutil.rmtree(spare.folder, ignore_errors=True)
            return state.snapshots[-1]
        return None

    def _least_useful(self) -> Snapshot | None:
        policies, kept = self._state.policies, self._state.snapshots
        self._recorder.add("review")
        # With fresh episodes at hand, no snapshot is dropped before it has been evaluated.
        if not any(map(policies.was_evaluated, self._droppable())):
            self._evaluator.choose_best()
        droppable = self._droppable()

        def usefulness(snapshot: Snapshot) -> tuple[bool, int, int]:
            """Evaluated ones go first, then earlier phases, then what leaves the smallest gap."""
            index = kept.index(snapshot)
            gap = kept[index + 1].step - kept[index - 1].step
            return not policies.was_evaluated(snapshot), snapshot.phase, gap

        return min(droppable, key=usefulness, default=None)

    def _droppable(self) -> list[Snapshot]:
        kept, phases = self._state.snapshots, [phase.policies for phase in self._state.phases]
        pairs = [each.hackability.witness for each in phases]
        pairs[-1] = pairs[-1] or next(iter(phases[-1].suspects), None)
        bests = [best for each in phases[-2:] for best in (each.training_best, each.evaluated_best)]
        needed = [kept[0], kept[-1]]  # the gate measures the gain from the first
        needed += [best.snapshot for best in bests if best]
        needed += [snapshot for pair in pairs if pair for snapshot in pair.snapshots]
        return [snapshot for snapshot in kept if snapshot not in needed]
