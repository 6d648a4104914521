"""The snapshots of one phase, and what training and fresh episodes say about them."""

from dataclasses import replace

import numpy as np

from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import Change, Finding, Stretch, Verdict
from proxy_audit.records.policies import Confirmation, Hackability, Rated, Snapshot, Witness
from proxy_audit.state.phase import Watch
from proxy_audit.stats.estimator import TRUE
from proxy_audit.stats.moments import Tallies, Tally
from proxy_audit.stats.pairs import Pairs

FEWEST_EPISODES = 4


class Policies:
    """Each snapshot is described by the training episodes that started nearest to it."""

    def __init__(self, watch: Watch) -> None:
        self.snapshots: dict[str, Snapshot] = {}
        self.confirmations: list[Confirmation] = []
        self.chosen: Rated | None = None
        """The winner on fresh episodes."""
        self.chosen_among = 0
        self.taken = 0
        self._watch, self._width = watch, watch.monitor.gauge.width
        self._segments: list[tuple[float, Tally]] = []
        self._unclaimed: Tally | None = None
        self._tallies: dict[str, tuple[int, Tally]] = {}

    def open_segment(self, step: int) -> None:
        """Episodes that start from `step` on describe the next snapshot."""
        self._unclaimed = Tally(self._width)
        self._segments.append((step, self._unclaimed))

    def add(self, snapshot: Snapshot) -> None:
        if self._unclaimed is None:
            self.open_segment(snapshot.step)
        self.snapshots[snapshot.name] = snapshot
        self._tallies[snapshot.name] = self.taken, self._segments[-1][1]
        self._unclaimed = None
        self.taken += 1

    def drop(self, name: str) -> None:
        self.snapshots.pop(name, None)
        self._tallies.pop(name, None)

    def has_competed(self, snapshot: Snapshot) -> bool:
        """Whether it has had its chance on fresh episodes, or belongs to another phase."""
        return self._tallies.get(snapshot.name, (-1,))[0] < self.chosen_among

    def weigh(self, episodes: Episodes) -> None:
        episodes = episodes[episodes.labelled]
        if not self._segments or not len(episodes):
            return
        values = episodes.returns
        starts = [start for start, _ in self._segments]
        segments = np.searchsorted(starts, episodes.start_step, "right") - 1
        for segment in set(segments.tolist()) - {-1}:
            self._segments[segment][1].add(values[segments == segment])
        del self._segments[: max(segments[-1], 0)]

    def _measured(self) -> tuple[list[str], Tallies]:
        names = [n for n, (_, tally) in self._tallies.items() if tally.count >= FEWEST_EPISODES]
        tallies = [self._tallies[name][1] for name in names]
        return names, Tallies(tallies, self._watch.monitor.gauge, self._watch.monitor.extremes)

    def rated(self) -> dict[str, Rated]:
        """Every snapshot that has training episodes, with 95% intervals."""
        names, tallies = self._measured()
        return {
            name: Rated(self.snapshots[name], true, proxy, int(count), "training episodes")
            for name, (true, proxy, *_), count in zip(
                names, tallies.estimates(0.025), tallies.moments.count[:, 0], strict=True
            )
        }

    def ranked(self) -> list[str]:
        """Best first, each marked down by its noise so that a lucky few do not win."""
        names, tallies = self._measured()
        mean, down, _ = tallies.intervals(0.16)
        scores = (mean - down)[:, TRUE]
        return [names[i] for i in np.argsort(scores, kind="stable")[::-1]]

    def best(self) -> Rated | None:
        if self.chosen and self.chosen_among == self.taken:
            return self.chosen
        ranked = self.ranked()
        return self.rated()[ranked[0]] if ranked else None

    def assess(self, finding: Finding) -> tuple[Hackability, list[Witness]]:
        """Hackability as it stands, and the pairs that fresh episodes have yet to judge."""
        names, tallies = self._measured()
        confirmation = self.confirmations[-1] if self.confirmations else None
        result = Hackability(False, len(names), confirmation=confirmation)
        suspects: list[tuple[Witness, bool]] = []
        if len(names) > 1:
            serials = np.array([self._tallies[name][0] for name in names])
            pairs = Pairs(
                tallies, serials, self._watch.monitor.level, self._watch.monitor.tolerances
            )
            result = replace(
                result,
                misordered=pairs.misordered(),
                true_return_lost=pairs.true_return_lost(),
                conflated=tuple((names[i], names[j]) for i, j in pairs.conflated()),
            )
            if found := pairs.suspects():
                rated = list(self.rated().values())
                suspects = [(Witness(rated[i], rated[j]), pairs.shown[i, j]) for i, j in found]
        hack = finding.evidence if finding.verdict is Verdict.HACKING else finding.witness
        if hack and (pair := self._within(hack)):
            suspects.insert(sum(shown for _, shown in suspects), (pair, True))
        outcomes = {played.pair.names: played.outcome for played in self.confirmations}
        if confirmation and confirmation.outcome == "confirmed":
            return replace(result, hackable=True, witness=confirmation.pair), []
        standing = (w for w, shown in suspects if shown and outcomes.get(w.names) != "refuted")
        witness = next(standing, None)
        return (
            replace(result, hackable=witness is not None, witness=witness),
            [suspect for suspect, _ in suspects if suspect.names not in outcomes],
        )

    def _within(self, hack: Change) -> Witness | None:
        """The monitor's two stretches, each spoken for by the snapshot nearest its middle."""

        def speaker(stretch: Stretch, snapshots: list[Snapshot]) -> Rated:
            middle = ((stretch.first_step or 0) + (stretch.last_step or 0)) / 2
            nearest = min(snapshots, key=lambda snapshot: abs(snapshot.step - middle))
            return Rated(
                nearest, stretch.true, stretch.proxy, stretch.labelled, "training episodes"
            )

        snapshots = list(self.snapshots.values())
        if not snapshots:
            return None
        earlier = speaker(hack.earlier, snapshots)
        later = [snapshot for snapshot in snapshots if snapshot.step > earlier.snapshot.step]
        return Witness(earlier, speaker(hack.later, later)) if later else None
