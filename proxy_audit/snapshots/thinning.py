"""This module deletes the least useful snapshots, to limit their number and their size on disk."""

import shutil

from proxy_audit.errors import AuditError
from proxy_audit.journal.phase_baselines import earlier_baselines, phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.policies import BestSnapshot, Snapshot
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import bytes_on_disk, is_present, megabytes

SHARE_OF_FREE_SPACE = 1 / 3
"""By default, snapshots may take this share of the disk space that would be free without them."""
FEWEST_IN_DEFAULT_BUDGET = 4
"""The default limit on bytes is raised, if need be, to fit this many snapshots.

They are the first, the best, the latest and a new one.
"""
_RESERVE_FACTOR = 1.25
"""We keep disk space free so that the user can still save the model. That space is this many times
the estimated size of the save."""
_RESERVE_BYTES = 1 << 20
"""We leave this many bytes free on the disk, on top of the room for the user's own save."""


class SnapshotThinner:
    """This class deletes snapshots to keep their count to `most` and their size to `most_bytes`.

    Snapshots that the audit still needs are kept even if there are more than `most`. Without
    `most_bytes`, the size limit is a third of the space that would be free without snapshots, or
    room for four snapshots if that is more.
    """

    def __init__(self, recorder: Recorder, most: int, most_bytes: int | None) -> None:
        self.reserve = 0
        """This many bytes of the disk are left free, so that the user can save the model too."""
        self._recorder = recorder
        self._state = recorder.state
        self._most = most
        self._most_bytes = most_bytes

    def thin(self) -> None:
        """Delete snapshots until at most `most` are left, or the audit needs all that are left."""
        while len(self._state.snapshots) > self._most:
            spare = self._least_useful()
            if spare is None:
                break
            self._drop(spare)

    def make_room(self, sizes: SaveSizes) -> None:
        """Delete snapshots until a new one fits on disk. The best snapshots are never deleted.

        If deleting all the others would not make enough room, this raises an `AuditError`.
        """
        self.forget_missing()
        size = max([sizes.snapshot, *map(bytes_on_disk, self._state.snapshots[-1:])])
        self.reserve = int(_RESERVE_FACTOR * max(sizes.full, size)) + _RESERVE_BYTES
        while self._excess(size) > 0:
            spare = self._least_useful()
            if spare is None:
                break
            self._drop(spare)
        excess = self._excess(size)
        if excess <= 0:
            return
        last_resorts = self._last_resorts()
        if sum(map(bytes_on_disk, last_resorts)) < excess:
            raise AuditError(f"There is no room for its {megabytes(size)}: {self._limit(size)}")
        while last_resorts and self._excess(size) > 0:
            self._drop(last_resorts.pop(0))

    def forget_missing(self) -> None:
        """Drop from the audit, with a warning, any snapshot whose files someone has deleted."""
        for snapshot in self._state.snapshots:
            if not is_present(snapshot):
                self._recorder.add("drop", name=snapshot.name)
                self._recorder.warn("missing", f"The snapshot {snapshot.name} has been deleted.")

    def _excess(self, size: int) -> float:
        """Return how many bytes of snapshots must be deleted before `size` more bytes are written.

        The result is 0 or negative if there is room already.
        """
        used = sum(map(bytes_on_disk, self._state.snapshots))
        free = shutil.disk_usage(self._state.run_dir).free
        default = max(SHARE_OF_FREE_SPACE * (free + used), (FEWEST_IN_DEFAULT_BUDGET + 0.5) * size)
        over_limit = used + size - (self._most_bytes or default)
        over_disk = size + self.reserve - free
        return max(over_limit, over_disk)

    def _limit(self, size: int) -> str:
        """Return a message on which limit leaves no room for `size` bytes, and how to lift it."""
        if self._most_bytes and size + self.reserve <= shutil.disk_usage(self._state.run_dir).free:
            return f"max_snapshot_bytes is {megabytes(self._most_bytes)}. Raise it."
        return f"{megabytes(self.reserve)} of the disk is left for your own save. Free some space."

    def _drop(self, snapshot: Snapshot) -> None:
        self._recorder.add("drop", name=snapshot.name)
        shutil.rmtree(snapshot.folder, ignore_errors=True)

    def _least_useful(self) -> Snapshot | None:
        """Return the spare snapshot to delete first, or None if every snapshot is needed."""
        self._recorder.add("review")  # This brings the best snapshot up to date.
        kept = self._state.snapshots

        def usefulness(snapshot: Snapshot) -> tuple[int, int]:
            """Rank a snapshot by its phase, and then by the steps between its two neighbours."""
            index = kept.index(snapshot)
            return snapshot.phase, kept[index + 1].step - kept[max(index - 1, 0)].step

        return min(self._spare(), key=usefulness, default=None)

    def _spare(self) -> list[Snapshot]:
        needed = {*self._best(), *(each.name for each in self._last_resorts())}
        return [each for each in self._state.snapshots if each.name not in needed]

    def _best(self) -> set[str]:
        """Return the names of the best snapshots by training episodes, evaluation or answers.

        These snapshots are never deleted.
        """
        policies = self._state.policies
        best = policies.evaluated_best, policies.training_best, self._state.best
        return {each.snapshot.name for each in best if each}

    def _last_resorts(self) -> list[Snapshot]:
        """Return the snapshots that the audit needs, and that are deleted only for lack of space.

        The least needed comes first. The best snapshots are not listed, as they are never deleted.
        """
        state = self._state
        rankings = [phase.policies for phase in state.phases]
        kept = {snapshot.name: snapshot for snapshot in state.snapshots}
        pairs = [ranking.hackability.witness for ranking in rankings]
        pairs[-1] = pairs[-1] or next(iter(rankings[-1].suspects), None)
        bests: list[BestSnapshot | None] = []
        for ranking in rankings[-2:]:
            bests += [ranking.training_best, ranking.evaluated_best]
        baselines = [*earlier_baselines(state.phases), phase_baseline(state.phase, "")]
        # A script that is run again in its old folder must not cost the earlier model its best.
        bests += [state.phases[start - 1].best for start in reversed(state.model_starts) if start]
        most_needed_first = [
            # The gate measures training's gain from the model's first snapshot.
            *(each.name for each in state.own_snapshots[:1]),
            *(baseline.rival for baseline in baselines if baseline),
            *list(kept)[-1:],
            *([state.phase.fresh_check.best_name] if state.phase.fresh_check else []),
            *(best.snapshot.name for best in bests if best),
            *(name for pair in pairs if pair for name in pair.names),
        ]
        staying = self._best()
        names = [name for name in dict.fromkeys(most_needed_first) if name not in staying]
        return [kept[name] for name in reversed(names) if name and name in kept]
