"""Putting a run's open questions to fresh episodes, and recording the answers."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.budget import FEWEST_EPISODES, EvalBudget
from proxy_audit.evaluation.players import ActionMode, FreshEpisodes, PolicyPlayer
from proxy_audit.evaluation.questions import SCORED_ON, best_event, check_fall, confirm_pair, race
from proxy_audit.evaluation.side_by_side import read_side_by_side, side_by_side
from proxy_audit.evaluation.watchdog import EnvHung
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.randomness import seed_from
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.finding import WindowPair
from proxy_audit.records.policies import Cycle, Snapshot, SnapshotPair
from proxy_audit.snapshots.folders import is_present, write_snapshot
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.stats.constants import RECENT_SHARE, RECOVERED_SHARE
from proxy_audit.stats.ladder import Move
from proxy_audit.stats.sequential import FIRST_LOOK, at_least, decide

MOST_PAIRS_AT_ONCE = 3
ROUTINE_ENTRANTS = 3
CONFIRMATION_PART = 0.5
"""Of what is left of the budget. The rest is kept for choosing the best."""
SIDE_BY_SIDE_PART = 0.1
CHECK_PART = 0.25
_NO_PROXY = {"proxy": Move.UNCLEAR.value}


class Evaluator:
    """Does nothing without a player. A question is routine if the run has not gone wrong."""

    def __init__(
        self,
        recorder: Recorder,
        mode: ActionMode,
        budget: EvalBudget,
        most_entrants: int | None = None,
        say: Callable[[str], None] = lambda news: None,
    ) -> None:
        self.player: PolicyPlayer | None = None
        self.confirms = True
        """Whether to spend episodes on confirming a suspected pair."""
        self.pays_current_proxy = True
        """False if the player's env may not pay the proxy that training is on now."""
        self._recorder = recorder
        self._state = recorder.state
        self._mode = mode
        self.budget = budget
        self._most_entrants = most_entrants
        self._say = say
        self._has_explained = False
        self._seeds: dict[str, int] = {}
        self._played: dict[tuple[str, int], list[Episodes]] = {}

    def forget_episodes(self) -> None:
        """For when the env has changed. Until then, no policy plays a seed twice."""
        self._played.clear()
        self._seeds.clear()

    @contextmanager
    def playing(self, job: str) -> Iterator[None]:
        """An env that fails costs a warning. One that hangs is given up."""
        with self._recorder.warn_on_failure(job):
            try:
                yield
            except EnvHung:
                self.player = None
                raise

    def choose_best(self, is_routine: bool) -> None:
        policies = self._state.policies
        criteria = self._state.criteria
        if not (player := self.player) or not policies.snapshots:
            return
        self._played = {key: x for key, x in self._played.items() if key[0] in policies.snapshots}
        allowance = self.budget.allowance(is_routine)
        if allowance.left() < FEWEST_EPISODES:
            self._explain_shortage(is_routine, allowance)
            return
        with self._playing_for("Choosing the best snapshot", allowance):
            entrants = [
                self._resumed(player, x, "race", allowance) for x in self._entrants(is_routine)
            ]
            entrants[0].first(2)  # as served, episodes may be far longer than in training
            for_score = min(allowance.left() // (2 if is_routine else 4), SCORED_ON)
            winner = race(entrants, criteria, lambda: allowance.left() - for_score)
            score = self._resumed(player, winner.snapshot, "score", allowance)
            affordable = score.played + allowance.left()
            # A routine share that was left over would only be spent by the next call of `learn()`.
            count = affordable if is_routine else max(min(for_score, affordable), score.played)
            self._recorder.extend([best_event(score, 0, max(count, 2), criteria)])

    def check_fall(self, take_snapshot: Callable[[], Snapshot | None], is_urgent: bool) -> None:
        """Tests a fall in training in `eval_env`, where no schedule changes the task or the reward.

        It is urgent if advice or the last verdict is about to be given.
        """
        phase = self._state.phase
        player = self.player
        finding = phase.training_finding
        if not (player and finding.fall and self._is_check_due(is_urgent)):
            return
        allowance = self.budget.allowance(is_routine=False, part=CHECK_PART * (1 + is_urgent))
        if allowance.left() < FEWEST_EPISODES or not self._before_the_fall(finding.fall):
            return
        with self._playing_for("Checking the fall on fresh episodes", allowance):
            latest = take_snapshot()
            earlier = self._before_the_fall(finding.fall)  # saving may have thinned the snapshots
            if latest and earlier and latest.step > earlier.step:
                seed = self._new_seed("check")
                before = FreshEpisodes(player, earlier, seed, "exploring", allowance)
                after = FreshEpisodes(player, latest, seed, "exploring", allowance)
                needs_proxy = self.pays_current_proxy and not finding.proxy_held
                criteria = self._state.criteria
                loss = finding.fall.loss
                event = check_fall(before, after, criteria, loss, allowance.left, needs_proxy)
                self._recorder.extend([event | ({} if self.pays_current_proxy else _NO_PROXY)])

    def _is_check_due(self, is_urgent: bool) -> bool:
        phase = self._state.phase
        step = self._state.step
        if (last := phase.fresh_check) is None:
            return True
        is_of_this_fall = last.has_fall and last.step >= (phase.training_finding.go_back_to or 0)
        if is_of_this_fall and (last.is_settled or phase.training_finding.proxy_held):
            return is_urgent and last.change.true is not Move.FELL and step > last.step
        has_aged = step - last.step > RECENT_SHARE * (step - phase.step)
        return has_aged or (is_urgent and step > last.step)

    def _before_the_fall(self, fall: WindowPair) -> Snapshot | None:
        """The winner of a check that found no fall, or else the best from before it in training.

        One that was not good in training would show no fall, and so clear a real hack.
        """
        phase = self._state.phase
        kept = {name: x for name, x in phase.policies.snapshots.items() if is_present(x)}
        if (last := phase.fresh_check) and not last.has_fall and last.best_name in kept:
            return kept[last.best_name]
        good = fall.later.true.mean + RECOVERED_SHARE * fall.loss
        for score in phase.policies.scores.values():
            is_earlier = score.snapshot.step < fall.later.start and score.snapshot.name in kept
            if is_earlier and score.true.mean >= good:
                return score.snapshot
        return None

    def confirm_hackability(self, is_routine: bool) -> None:
        if not (player := self.player) or not (self.confirms and self.pays_current_proxy):
            return
        allowance = self.budget.allowance(is_routine, CONFIRMATION_PART)
        with self._playing_for("Confirming on fresh episodes", allowance):
            for _ in range(MOST_PAIRS_AT_ONCE):
                suspects = self._state.policies.suspects
                if not suspects or allowance.left() < 2 * FIRST_LOOK:
                    break
                if self._confirm(player, suspects[0], allowance) != "refuted":
                    break

    def record_side_by_side(self) -> None:
        """One episode of each policy of the witness, for people to watch."""
        state = self._state
        player = self.player
        witness = self._state.hackability.witness
        if not (player and witness and self.pays_current_proxy):
            return
        phase = len(state.phases) - 1
        old = read_side_by_side(state.run_dir, phase)
        if old and (old.good.snapshot, old.hacked.snapshot) == witness.names:
            return
        has_room = self.budget.allowance(is_routine=False).left() >= FEWEST_EPISODES + 2
        if has_room and all(map(is_present, witness.snapshots)):
            allowance = self.budget.allowance(is_routine=False, part=SIDE_BY_SIDE_PART)
            with self._playing_for("Recording the two policies", allowance):
                seed = self._new_seed("side by side")
                weights = state.phase.weights
                if recorded := side_by_side(player, witness, seed, allowance, weights):
                    recorded.write(state.run_dir, phase)

    def assess_revision(
        self, saver: PolicySaver, player: PolicyPlayer, minimum: float, reason: str, restored: str
    ) -> Cycle:
        """After a shutdown: whether the live policy, as served, is shown to reach `minimum`."""
        state = self._state
        allowance = self.budget.allowance_on_request()
        # Not a snapshot of the run: until it passes, it has no claim to be the best.
        with (
            tempfile.TemporaryDirectory(dir=state.run_dir) as scratch,
            self.budget.charging(allowance, is_on_request=True),
        ):
            hashes = write_snapshot(folder := Path(scratch, "policy"), saver.save)
            revised = Snapshot("", 0, 0, folder, saver.algorithm, hashes)
            seed = self._new_seed("assessment")
            fresh = FreshEpisodes(player, revised, seed, self._mode, allowance)
            claim = at_least(minimum, fresh.first, state.criteria)
            (result,) = decide([claim], state.settings.alpha, allowance.left())
        number = len(state.cycles) + 1
        passed = result.holds is True
        cycle = Cycle(number, state.step, reason, restored, result.value, minimum, passed)
        self.pays_current_proxy &= not passed  # an env left as it was may still pay the old proxy
        fields = {"cycle": asdict(cycle), "text": str(cycle)}
        self._recorder.add("cycle", step=state.step, time=now(), **fields)
        return cycle

    @contextmanager
    def _playing_for(self, job: str, allowance: Allowance) -> Iterator[None]:
        with self.playing(job), self.budget.charging(allowance):
            yield

    def _explain_shortage(self, is_routine: bool, allowance: Allowance) -> None:
        """A routine comparison often waits for its share to grow, so that is said only once."""
        is_news = not (is_routine and (self._has_explained or self._state.eval_spent.episodes))
        if is_news and not self.budget.is_zero:
            self._has_explained = True
            budget = "eval_budget or the label budget" if self.budget.labels else "eval_budget"
            self._say(
                f"There is room for {allowance.left()} fresh episodes, and choosing the best "
                f"snapshot takes {FEWEST_EPISODES}. To have them played, raise {budget}."
            )

    def _entrants(self, is_routine: bool) -> list[Snapshot]:
        """The most promising first, because the budget may not reach the last."""
        policies = self._state.policies
        by_training = [score.snapshot for score in policies.scores.values()]
        newest_first = list(policies.snapshots.values())[::-1]
        last_winner = [policies.evaluated_best.snapshot] if policies.evaluated_best else []
        # A run that is still improving is at its best now, which no training episode has shown.
        latest = newest_first[:1] if is_routine else []
        ordered = [*by_training[:1], *last_winner, *latest, *by_training, *newest_first]
        entrants = list({each.name: each for each in ordered}.values())
        return entrants[: ROUTINE_ENTRANTS if is_routine else self._most_entrants]

    def _confirm(self, player: PolicyPlayer, pair: SnapshotPair, allowance: Allowance) -> str:
        n = len(self._state.policies.confirmations) + 1
        criteria = self._state.criteria
        criteria = replace(criteria, alpha=criteria.alpha / (n * (n + 1)))  # these sum to alpha
        seed = self._new_seed(f"confirmation {n}")
        better, worse = (
            FreshEpisodes(player, each, seed, "exploring", allowance) for each in pair.snapshots
        )
        event = confirm_pair(better, worse, criteria, self.budget.most_episodes, allowance.left)
        self._recorder.extend([event])
        if event["proxy_equals_truth"]:
            self._recorder.warn(
                "eval_env",
                "In eval_env the proxy equals the true return, so it can confirm no hack. "
                "Give it the reward that training has.",
            )
        return event["outcome"]

    def _resumed(
        self, player: PolicyPlayer, snapshot: Snapshot, purpose: str, allowance: Allowance
    ) -> FreshEpisodes:
        """With the episodes that it has played for this purpose in earlier calls of `learn()`."""
        seed = self._phase_seed(purpose)
        played = self._played.setdefault((snapshot.name, seed), [])
        return FreshEpisodes(player, snapshot, seed, self._mode, allowance, played)

    # Seeds come from the run's progress, not its id, so that a seeded run repeats exactly.

    def _phase_seed(self, purpose: str) -> int:
        return self._seeds.setdefault(purpose, self._new_seed(purpose))

    def _new_seed(self, purpose: str) -> int:
        return seed_from(f"{purpose} {self._state.step} {self._state.episode_count}")
