"""When snapshots are taken, and which are kept."""

import shutil

from stable_baselines3.common.base_class import BaseAlgorithm

from proxy_audit.core.evaluator import Referee
from proxy_audit.core.recorder import Recorder
from proxy_audit.integrations.sb3 import snapshots
from proxy_audit.records.policies import Snapshot
from proxy_audit.state.audit import SNAPSHOTS_FOLDER


class SnapshotKeeper:
    """Snapshots come closer together early in a phase, when the policy moves fastest."""

    def __init__(self, recorder: Recorder, referee: Referee, most: int) -> None:
        self._recorder, self._referee, self._most = recorder, referee, most
        self._horizon = 0
        self._updates = -1
        self._due = self._half_due = 0.0
        self._segment_open = False

    def begin(self, model: BaseAlgorithm, step: int, last_step: int, same_policy: bool) -> None:
        self._horizon = last_step
        if not same_policy or not self._recorder.audit.phase.policies.snapshots:
            self.take(model, step)

    def on_rollout_start(self, model: BaseAlgorithm, step: int) -> None:
        if step < self._half_due or model._n_updates == self._updates:
            return
        if step >= self._due:
            self.take(model, step)
        elif not self._segment_open:
            self._recorder.add("segment", step=step)
            self._segment_open, self._updates = True, model._n_updates

    def take(self, model: BaseAlgorithm, step: int) -> Snapshot | None:
        audit = self._recorder.audit
        began = audit.last_reviewed.step
        elapsed, whole = step - began, self._horizon - began
        interval = max(min(elapsed / 5, whole / 8), min(whole / 100, 2048), 256)
        self._due, self._half_due = step + interval, step + interval / 2
        self._segment_open, self._updates = False, model._n_updates
        with self._recorder.shielded("Saving a snapshot"):
            name = f"{audit.snapshots_taken:04d}-step-{step}"
            hashes = snapshots.save(model, audit.run_dir / SNAPSHOTS_FOLDER / name)
            algorithm = snapshots.algorithm_of(model)
            self._recorder.add("snapshot", name=name, step=step, algorithm=algorithm, sha256=hashes)
            while len(audit.snapshots) > self._most and (spare := self._most_spare()):
                self._recorder.add("drop", name=spare.name)
                shutil.rmtree(spare.folder, ignore_errors=True)
            return audit.snapshots[-1]
        return None

    def _most_spare(self) -> Snapshot | None:
        audit = self._recorder.audit
        policies = audit.phase.policies
        spare = self._spare()
        # With fresh episodes at hand, no snapshot is dropped before it has competed on them.
        if self._referee.eval_env is not None and not any(map(policies.has_competed, spare)):
            self._referee.choose_best()
            spare = self._spare()
        spare = [s for s in spare if policies.has_competed(s)] or spare
        kept = audit.snapshots

        def worth(snapshot: Snapshot) -> tuple[int, int]:
            """Earlier phases go first, then whichever leaves the smallest hole."""
            index = kept.index(snapshot)
            return snapshot.phase, kept[index + 1].step - kept[index - 1].step

        return min(spare, key=worth, default=None)

    def _spare(self) -> list[Snapshot]:
        audit = self._recorder.audit
        kept = audit.snapshots
        needed = {kept[0].name, kept[-1].name}  # the gate measures the gain from the first
        for phase in audit.phases:
            hackability, suspects = phase.policies.assess(phase.finding)
            if hackability.witness:
                needed.update(hackability.witness.names)
            if phase in audit.phases[-2:]:
                needed.update(phase.policies.ranked()[:1])
                if phase.policies.chosen:
                    needed.add(phase.policies.chosen.snapshot.name)
        if suspects and not hackability.witness:
            needed.update(suspects[0].names)
        return [snapshot for snapshot in kept if snapshot.name not in needed]
