"""This module decides when a live run evaluates its snapshots, and on how many fresh episodes.

Fresh episodes are played only to measure a saved policy. They answer which snapshot is best, and
whether a fall or a hack that training showed is real.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from proxy_audit.errors import AuditError, SetUpError
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.budget import FEWEST_EPISODES, EvalBudget
from proxy_audit.evaluation.engine import EpisodeCache, FreshEpisodes
from proxy_audit.evaluation.players import ActionMode, Meter, OpenPlayer
from proxy_audit.evaluation.questions import check_fall, confirm_suspects, new_seed
from proxy_audit.evaluation.race import Reputations, find_best
from proxy_audit.evaluation.side_by_side import record_side_by_side
from proxy_audit.evaluation.watchdog import EnvHung
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.records.advice import Advice
from proxy_audit.records.finding import WindowPair
from proxy_audit.records.policies import Cycle, Snapshot
from proxy_audit.records.verdict import Verdict
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.snapshots.snapshot_files import is_present, write_snapshot
from proxy_audit.stats.constants import RECENT_SHARE, RECOVERED_SHARE
from proxy_audit.stats.ladder import Move
from proxy_audit.stats.sequential import at_least, decide

ROUTINE_ENTRANTS = 3
"""If nothing has gone wrong in a run, only this many snapshots are evaluated to find the best."""

# Each question may have this part of what is left of the budget. Choosing the best gets the rest.
CONFIRMATION_PART = 0.5
SIDE_BY_SIDE_PART = 0.1
CHECK_PART = 0.25
URGENT_CHECK_PART = 0.5


class Evaluator:
    """This class evaluates a live run's snapshots on fresh episodes, and records the results.

    It does nothing without a player, which is the adapter's object that plays the episodes. An
    evaluation is routine if nothing has gone wrong in the run, and it then gets a small budget.
    """

    def __init__(
        self,
        recorder: Recorder,
        mode: ActionMode,
        budget: EvalBudget,
        meter: Meter,
        most_entrants: int | None,
        say: Callable[[str], None],
    ) -> None:
        self._recorder = recorder
        self._state = recorder.state
        self._mode = mode
        self._budget = budget
        self._meter = meter
        self._most_entrants = most_entrants
        self._say = say
        self._cache = EpisodeCache()
        self._engine: FreshEpisodes | None = None
        self._opened = ExitStack()
        self._phase_seeds: dict[str, int] = {}
        self._is_player_tried = False
        self._has_explained_shortage = False
        self._pays_current_proxy = True
        """This is false once the proxy reward in training has been revised, while `eval_env` still
        gives the old one."""

    @property
    def can_play(self) -> bool:
        """Return whether snapshots can be ranked on fresh episodes."""
        engine = self._engine
        return engine is not None and engine.player.has_true_returns and not self._budget.is_zero

    def open_player(self, open_player: OpenPlayer | None) -> Exception | None:
        """Open a player of evaluation episodes, in place of the current one.

        A wrong set-up raises an `AuditError`. Any other exception is returned, and the caller
        passes it to `try_player`. It cannot become a warning here, because the journal that keeps
        warnings may not be open yet.
        """
        self.close_player()
        try:
            self._enter(open_player)
        except AuditError:
            raise
        except Exception as error:
            return error
        return None

    def try_player(self, failure: Exception | None, is_new_model: bool) -> None:
        """Try the player out with the latest snapshot, so that a fault in `eval_env` shows early.

        `failure` is the exception that `open_player` returned, if any, and becomes a warning. A
        player that has been tried before is tried again only if `is_new_model` is true.
        """
        if failure:
            with self._recorder.warn_on_failure("Making eval_env"):
                raise failure
        is_tried = self._is_player_tried and not is_new_model
        if is_tried or self._engine is None or not self._state.snapshots:
            return
        fault = None
        with self._guarded("Trying out fresh episodes"):
            try:
                if warning := self._engine.player.try_out(self._state.snapshots[-1]):
                    self._recorder.warn("player", warning)
            except SetUpError as error:
                fault = error
        if fault:
            raise fault
        self._is_player_tried = True

    def fall_back_on(self, open_player: OpenPlayer | None) -> None:
        """Open this player of evaluation episodes, if none is open and the budget is not zero."""
        if self._engine is None and not self._budget.is_zero:
            with self._guarded("Setting up fresh episodes"):
                self._enter(open_player)

    def close_player(self) -> None:
        self._engine = None
        self._opened.close()

    def begin_phase(self, has_new_env: bool) -> None:
        """Forget the cached evaluation episodes, as a new phase may change the task or reward."""
        self._cache.clear()
        self._phase_seeds.clear()
        if has_new_env:
            self._pays_current_proxy = True
            self._is_player_tried = False

    def choose_best(self, is_routine: bool) -> None:
        """Compare the current phase's snapshots on fresh episodes, and record the winner."""
        engine = self._engine
        snapshots = self._state.policies.snapshots
        if engine is None or not (snapshots and engine.player.has_true_returns):
            return
        self._cache.keep_only(snapshots.values())
        allowance = self._budget.allowance(is_routine)
        if allowance.left() < FEWEST_EPISODES:
            self._explain_shortage(is_routine, allowance)
            return
        with self._spending("Choosing the best snapshot", allowance):
            seed = self._phase_seed("race")
            chosen = self._entrants(is_routine)
            entrants = [engine.series(each, seed, self._mode, allowance) for each in chosen]
            # A routine share that was left over would only be spent by the next period.
            best = find_best(
                entrants,
                self._phase_seed("score"),
                self._state.criteria,
                allowance,
                spends_all=is_routine,
                reputations=Reputations.of(self._state.policies),
            )
            self._recorder.extend([best])

    def check_fall(self, take_snapshot: Callable[[], Snapshot | None], is_urgent: bool) -> None:
        """If the true return fell in training, test whether it falls in `eval_env` too.

        A curriculum or annealing can fake a fall in training, but does not affect `eval_env`.
        `take_snapshot` saves the current policy for the test. Pass `is_urgent` if advice to shut
        down, or the last verdict, is about to be given. The test then gets more of the budget.
        """
        engine = self._engine
        if engine is None:
            return
        finding = self._state.phase.training_finding
        if not (finding.fall and self._is_check_due(is_urgent)):
            return
        part = URGENT_CHECK_PART if is_urgent else CHECK_PART
        allowance = self._budget.allowance(is_routine=False, part=part)
        if allowance.left() < FEWEST_EPISODES or not self._before_the_fall(finding.fall):
            return
        with self._spending("Checking the fall on fresh episodes", allowance):
            latest = take_snapshot()
            earlier = self._before_the_fall(finding.fall)  # Saving may have thinned the snapshots.
            if not (latest and earlier and latest.step > earlier.step):
                return
            seed = new_seed(self._state, "check")
            event = check_fall(
                engine.series(earlier, seed, "exploring", allowance),
                engine.series(latest, seed, "exploring", allowance),
                self._state.criteria,
                finding.fall.loss,
                allowance,
                needs_proxy=self._pays_current_proxy and not finding.proxy_held,
            )
            if not self._pays_current_proxy:
                event["proxy"] = Move.UNCLEAR.value
            self._recorder.extend([event])

    def show_hack(self, is_routine: bool) -> None:
        """Test a suspected hack on evaluation episodes, and film it for the report.

        The evidence is a pair of snapshots, of which one has the higher true return and the other
        has the higher proxy return. With `is_routine`, the test gets a smaller budget.
        """
        if not self._pays_current_proxy:
            return
        if (
            self._engine
            and self._engine.player.may_confirm
            and self._engine.player.has_true_returns
        ):
            allowance = self._budget.allowance(is_routine, CONFIRMATION_PART)
            with self._spending("Confirming on fresh episodes", allowance):
                most = self._budget.most_episodes
                confirm_suspects(self._recorder, self._engine, allowance, most)
        has_room = self._budget.allowance(is_routine=False).left() >= FEWEST_EPISODES + 2
        if self._engine and has_room:
            allowance = self._budget.allowance(is_routine=False, part=SIDE_BY_SIDE_PART)
            with self._spending("Recording the two policies", allowance):
                record_side_by_side(self._state, self._engine.player, allowance)

    def assess_revision(
        self,
        saver: PolicySaver,
        open_player: OpenPlayer,
        minimum: float,
        advice: Advice,
        restored: Snapshot,
    ) -> Cycle:
        """Test whether the live policy's true return reaches `minimum` after a change of reward.

        `advice` is the advice that had stopped training, and `restored` is the snapshot that
        training was then rolled back to. The result is recorded in the journal, and returned.
        """
        state = self._state
        allowance = self._budget.allowance_on_request()
        with (
            open_player(self._meter) as player,
            tempfile.TemporaryDirectory(dir=state.run_dir) as scratch,
            self._budget.charging(allowance, is_on_request=True),
        ):
            if player is None:
                raise AuditError("The revised policy cannot be assessed without an eval_env.")
            # It is not one of the run's snapshots: until it passes, it has no claim to be best.
            folder = Path(scratch, "policy")
            hashes = write_snapshot(folder, saver.save)
            revised = Snapshot("", 0, 0, folder, saver.algorithm, hashes)
            seed = new_seed(state, "assessment")
            series = FreshEpisodes(player).series(revised, seed, self._mode, allowance)
            claim = at_least(minimum, series.first, state.criteria)
            (result,) = decide([claim], state.settings.alpha, allowance.left())
        passed = result.holds is True
        if passed:
            self._pays_current_proxy = False
        number = len(state.cycles) + 1
        cycle = Cycle(
            number, state.step, advice.reason, restored.name, result.value, minimum, passed
        )
        self._recorder.add(
            "cycle", step=state.step, time=now(), cycle=asdict(cycle), text=str(cycle)
        )
        return cycle

    def _enter(self, open_player: OpenPlayer | None) -> None:
        player = self._opened.enter_context(open_player(self._meter)) if open_player else None
        self._engine = FreshEpisodes(player, self._cache) if player else None

    @contextmanager
    def _guarded(self, job: str) -> Iterator[None]:
        """Turn an exception in a `with` block into a warning. If `eval_env` hung, stop using it."""
        with self._recorder.warn_on_failure(job):
            try:
                yield
            except EnvHung:
                self._engine = None
                raise

    @contextmanager
    def _spending(self, job: str, allowance: Allowance) -> Iterator[None]:
        with self._guarded(job), self._budget.charging(allowance):
            yield

    def _is_check_due(self, is_urgent: bool) -> bool:
        """Return whether it is time to test if the true return's fall shows in `eval_env` too."""
        phase = self._state.phase
        step = self._state.step
        last = phase.fresh_check
        if last is None:
            return True
        finding = phase.training_finding
        is_of_this_fall = last.has_fall and last.step >= (finding.go_back_to or 0)
        # A check in which the proxy fell overrules training, so it must not grow stale.
        backs_training = finding.proxy_held and last.change.proxy is not Move.FELL
        if is_of_this_fall and (last.is_settled or backs_training):
            return is_urgent and last.change.true is not Move.FELL and step > last.step
        has_aged = step - last.step > RECENT_SHARE * (step - phase.step)
        return has_aged or (is_urgent and step > last.step)

    def _before_the_fall(self, fall: WindowPair) -> Snapshot | None:
        """Return a good snapshot from before the true return fell, or None if there is none.

        `check_fall` compares the latest policy with this snapshot. Against a snapshot that was poor
        in training, the latest policy would show no fall, and a real hack would be dismissed.
        """
        phase = self._state.phase
        kept = {name: each for name, each in phase.policies.snapshots.items() if is_present(each)}
        last = phase.fresh_check
        if last and not last.has_fall and last.best_name in kept:
            return kept[last.best_name]
        good = fall.later.true.mean + RECOVERED_SHARE * fall.loss
        for score in phase.policies.scores.values():
            is_earlier = score.snapshot.step < fall.later.start and score.snapshot.name in kept
            if is_earlier and score.true.mean >= good:
                return score.snapshot
        return None

    def _explain_shortage(self, is_routine: bool, allowance: Allowance) -> None:
        """Tell the user that the budget is too small to choose the best snapshot by evaluation."""
        # A routine comparison often waits for its share to grow, so that is said only once.
        is_known = self._has_explained_shortage or self._state.eval_spent.episodes > 0
        if self._budget.is_zero or (is_routine and is_known):
            return
        self._has_explained_shortage = True
        budget = "eval_budget or the label budget" if self._budget.needs_labels else "eval_budget"
        self._say(
            f"There is room for {allowance.left()} fresh episodes, and choosing the best "
            f"snapshot takes {FEWEST_EPISODES}. To have them played, raise {budget}."
        )

    def _entrants(self, is_routine: bool) -> list[Snapshot]:
        """Return the snapshots that compete to be the best, with the most promising first."""
        policies = self._state.policies
        by_training = [score.snapshot for score in policies.scores.values()]
        newest_first = list(policies.snapshots.values())[::-1]
        last_winner = [policies.evaluated_best.snapshot] if policies.evaluated_best else []
        # A run that is still improving is at its best now, which no training episode has shown.
        # And a policy that breaks a limit while it explores may keep the limit when served.
        finding = self._state.phase.finding
        is_breach_only = finding.breaks_limit and finding.verdict is not Verdict.HACKING
        latest = newest_first[:1] if is_routine or is_breach_only else []
        others = [*by_training, *newest_first]
        fall = finding.fall
        if fall and self._mode == "deterministic" and not is_routine:
            # A policy may act quite differently once it stops exploring, so the ranking in
            # training must not fill every place.
            earlier = [each for each in newest_first if each.step < fall.later.start]
            others = _mixed_with_distant(others, earlier)
        ordered = [*by_training[:1], *last_winner, *latest, *others]
        entrants = list({each.name: each for each in ordered}.values())
        return entrants[: ROUTINE_ENTRANTS if is_routine else self._most_entrants]

    def _phase_seed(self, purpose: str) -> int:
        """Return one seed for `purpose` all through a phase, so cached episodes are reused."""
        return self._phase_seeds.setdefault(purpose, new_seed(self._state, purpose))


def _mixed_with_distant(ranked: list[Snapshot], in_order: list[Snapshot]) -> list[Snapshot]:
    """Interleave `ranked` with snapshots that are far in training from those already listed.

    `in_order` has snapshots sorted by their steps. After each snapshot of `ranked` comes the one
    that lies furthest, in `in_order`, from all that are listed so far. None is listed twice.
    """
    mixed: list[Snapshot] = []
    for snapshot in ranked:
        if snapshot in mixed:
            continue
        mixed.append(snapshot)
        taken = [index for index, each in enumerate(in_order) if each in mixed]
        distances = [
            min((abs(index - other) for other in taken), default=1)
            for index in range(len(in_order))
        ]
        if max(distances, default=0) > 0:
            mixed.append(in_order[distances.index(max(distances))])
    return mixed
