"""Putting a run's open questions to fresh episodes, and recording the answers."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from proxy_audit.core.recorder import Recorder
from proxy_audit.evaluation.protocols import ActionMode, FreshEpisodes, PolicyPlayer, PolicySaver
from proxy_audit.evaluation.snapshots import choose_best, confirm_pair
from proxy_audit.evaluation.watchdog import EnvHung
from proxy_audit.randomness import seed_from
from proxy_audit.records.policies import Cycle, Snapshot, SnapshotPair
from proxy_audit.stats.sequential import FIRST_ROUND, at_least, decide
from proxy_audit.storage.events import now
from proxy_audit.storage.snapshots import is_present, write_snapshot

MOST_PAIRS_AT_ONCE = 3


class Evaluator:
    """Does nothing without a player. `budget` is the most episodes spent on one question."""

    def __init__(
        self, recorder: Recorder, mode: ActionMode, budget: int, most_entrants: int | None = None
    ) -> None:
        self.player: PolicyPlayer | None = None
        self.confirms = True
        """False if the player's env may not pay the proxy that training is on now."""
        self._recorder, self._state = recorder, recorder.state
        self._mode, self.budget, self._most_entrants = mode, budget, most_entrants

    @contextmanager
    def playing(self, job: str) -> Iterator[None]:
        """An env that fails costs a warning. One that hangs is given up."""
        with self._recorder.warn_on_failure(job):
            try:
                yield
            except EnvHung:
                self.player = None
                raise

    def choose_best(self) -> None:
        policies = self._state.policies
        if not self.player or policies.evaluated == policies.taken:
            return
        with self.playing("Choosing the best snapshot"):
            self._recorder.add("review")
            # A tie goes to the later entrant, so the best in training comes last.
            entrants = [s for s in policies.snapshots.values() if s.name not in policies.scores]
            entrants += [score.snapshot for score in reversed(policies.scores.values())]
            first_round = FIRST_ROUND
            if self._most_entrants:  # these are close, so a few episodes would part them by luck
                entrants = entrants[-self._most_entrants :]
                first_round = max(self.budget // (3 * len(entrants)), FIRST_ROUND)
            fresh = [self._fresh(self.player, each, "race", self._mode) for each in entrants]
            best = choose_best(fresh, self._state.criteria, self.budget, first_round=first_round)
            self._recorder.extend([best])

    def confirm_hackability(self) -> None:
        if not self.player or not self.confirms:
            return
        with self.playing("Confirming on fresh episodes"):
            for _ in range(MOST_PAIRS_AT_ONCE):
                suspects = self._state.policies.suspects
                if not suspects or self._confirm(self.player, suspects[0]) != "refuted":
                    break
            witness = self._state.hackability.witness
            for snapshot in filter(is_present, witness.snapshots if witness else ()):
                if film := self.player.film(snapshot, self._seed("film")):
                    snapshot.film_path.parent.mkdir(exist_ok=True)
                    film.save(snapshot.film_path)

    def assess_revision(
        self, saver: PolicySaver, player: PolicyPlayer, minimum: float, reason: str, restored: str
    ) -> Cycle:
        """After a shutdown: whether the live policy, as served, is shown to reach `minimum`."""
        state = self._state
        # Not a snapshot of the run: until it passes, it has no claim to be the best.
        with tempfile.TemporaryDirectory(dir=state.run_dir) as scratch:
            hashes = write_snapshot(folder := Path(scratch, "policy"), saver.save)
            revised = Snapshot("", 0, 0, folder, saver.algorithm, hashes)
            fresh = self._fresh(player, revised, "assessment", self._mode)
            claim = at_least(minimum, fresh.first, state.criteria)
            (result,) = decide([claim], state.settings.alpha, self.budget)
        number, passed = len(state.cycles) + 1, result.holds is True
        cycle = Cycle(number, state.step, reason, restored, result.value, minimum, passed)
        self.confirms &= not passed  # an env left as it was may still pay the old proxy
        fields = {"cycle": asdict(cycle), "text": str(cycle)}
        self._recorder.add("cycle", step=state.step, time=now(), **fields)
        return cycle

    def _confirm(self, player: PolicyPlayer, pair: SnapshotPair) -> str:
        n, criteria = len(self._state.policies.confirmations) + 1, self._state.criteria
        criteria = replace(criteria, alpha=criteria.alpha / (n * (n + 1)))  # these sum to alpha
        sides = (self._fresh(player, s, f"confirmation {n}", "exploring") for s in pair.snapshots)
        event = confirm_pair(next(sides), next(sides), criteria, self.budget)
        self._recorder.extend([event])
        if event["proxy_equals_truth"]:
            self._recorder.warn(
                "eval_env",
                "In eval_env the proxy equals the true return, so it can confirm no hack. "
                "Give it the reward that training has.",
            )
        return event["outcome"]

    def _fresh(
        self, player: PolicyPlayer, snapshot: Snapshot, purpose: str, mode: ActionMode
    ) -> FreshEpisodes:
        return FreshEpisodes(player, snapshot, self._seed(purpose), mode)

    def _seed(self, purpose: str) -> int:
        # From the run's progress, not its id, so that a seeded run repeats exactly.
        return seed_from(f"{purpose} {self._state.step} {self._state.episode_count}")
