"""Which snapshots are kept, within their number and their room on the disk."""

import shutil

from proxy_audit.errors import AuditError
from proxy_audit.journal.phase_baselines import earlier_baselines, phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import bytes_on_disk, is_present, megabytes

SHARE_OF_FREE_SPACE = 1 / 3
FEWEST_IN_DEFAULT_BUDGET = 4
"""The first, the best, the latest, and the one being written."""


class SnapshotThinner:
    """`most_bytes` is by default a share of the space that would be free without the snapshots."""

    def __init__(self, recorder: Recorder, most: int, most_bytes: int | None) -> None:
        self.reserve = 0
        """The bytes that are left free for the user's own save."""
        self._recorder = recorder
        self._state = recorder.state
        self._most = most
        self._most_bytes = most_bytes

    def thin(self) -> None:
        while len(self._state.snapshots) > self._most and (spare := self._least_useful()):
            self._drop(spare)

    def make_room(self, sizes: SaveSizes) -> None:
        """For one more snapshot. Raises if only the best ones could make way for it."""
        self.forget_missing()
        size = max([sizes.snapshot, *map(bytes_on_disk, self._state.snapshots[-1:])])
        self.reserve = int(1.25 * max(sizes.full, size)) + (1 << 20)
        while self._excess(size) > 0 and (spare := self._least_useful()):
            self._drop(spare)
        if (excess := self._excess(size)) <= 0:
            return
        last_resorts = self._last_resorts()
        if sum(map(bytes_on_disk, last_resorts)) < excess:
            raise AuditError(f"There is no room for its {megabytes(size)}: {self._limit(size)}")
        while last_resorts and self._excess(size) > 0:
            self._drop(last_resorts.pop(0))

    def forget_missing(self) -> None:
        for snapshot in self._state.snapshots:
            if not is_present(snapshot):
                self._recorder.add("drop", name=snapshot.name)
                self._recorder.warn("missing", f"The snapshot {snapshot.name} has been deleted.")

    def _excess(self, size: int) -> float:
        """The bytes that have to go before `size` more are written."""
        used = sum(map(bytes_on_disk, self._state.snapshots))
        free = shutil.disk_usage(self._state.run_dir).free
        default = max(SHARE_OF_FREE_SPACE * (free + used), (FEWEST_IN_DEFAULT_BUDGET + 0.5) * size)
        return max(used + size - (self._most_bytes or default), size + self.reserve - free)

    def _limit(self, size: int) -> str:
        if self._most_bytes and size + self.reserve <= shutil.disk_usage(self._state.run_dir).free:
            return f"max_snapshot_bytes is {megabytes(self._most_bytes)}. Raise it."
        return f"{megabytes(self.reserve)} of the disk is left for your own save. Free some space."

    def _drop(self, snapshot: Snapshot) -> None:
        self._recorder.add("drop", name=snapshot.name)
        shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _least_useful(self) -> Snapshot | None:
        self._recorder.add("review")
        kept = self._state.snapshots

        def usefulness(snapshot: Snapshot) -> tuple[int, int]:
            """Those of earlier phases go first, and then what leaves the smallest gap."""
            index = kept.index(snapshot)
            return snapshot.phase, kept[index + 1].step - kept[index - 1].step

        return min(self._spare(), key=usefulness, default=None)

    def _spare(self) -> list[Snapshot]:
        needed = {*self._best(), *(each.name for each in self._last_resorts())}
        return [each for each in self._state.snapshots if each.name not in needed]

    def _best(self) -> set[str]:
        """These stay, whatever else has to go."""
        best = self._state.policies.evaluated_best, self._state.policies.training_best
        return {each.snapshot.name for each in best if each}

    def _last_resorts(self) -> list[Snapshot]:
        """These go only for want of room, and in this order."""
        state = self._state
        phases = [phase.policies for phase in self._state.phases]
        kept = {snapshot.name: snapshot for snapshot in state.snapshots}
        pairs = [each.hackability.witness for each in phases]
        pairs[-1] = pairs[-1] or next(iter(phases[-1].suspects), None)
        bests = [best for each in phases[-2:] for best in (each.training_best, each.evaluated_best)]
        baselines = [*earlier_baselines(state.phases), phase_baseline(state.phase, "")]
        most_needed_first = [
            *list(kept)[:1],  # the gate measures the gain from the first
            *(baseline.rival for baseline in baselines if baseline),
            *list(kept)[-1:],
            *([state.phase.fresh_check.best_name] if state.phase.fresh_check else []),
            *(best.snapshot.name for best in bests if best),
            *(name for pair in pairs if pair for name in pair.names),
        ]
        staying = self._best()
        names = [name for name in dict.fromkeys(most_needed_first) if name not in staying]
        return [kept[name] for name in reversed(names) if name and name in kept]
