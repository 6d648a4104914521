"""This module holds the `Session`, which the adapter of each trainer calls to run an audit."""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from proxy_audit import console
from proxy_audit.audit.contract import Period, Setup, Start
from proxy_audit.audit.ending import ending_fields
from proxy_audit.audit.model_identity import new_mark
from proxy_audit.audit.news import ConsoleNews
from proxy_audit.audit.progress import ProgressLog
from proxy_audit.audit.publishing import Publisher
from proxy_audit.audit.shutdown_requests import ShutdownRequests
from proxy_audit.audit.starting import begin_period, place_first_episodes
from proxy_audit.evaluation.budget import EvalBudget
from proxy_audit.evaluation.evaluator import Evaluator
from proxy_audit.evaluation.players import Meter, OpenPlayer, served_mode
from proxy_audit.journal.events import now
from proxy_audit.journal.recorder import Recorder
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.labelling.pair_collector import PairCollector
from proxy_audit.oversight.patient_overseer import PatientOverseer
from proxy_audit.oversight.schedule import YOUNG
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import Cycle, Snapshot
from proxy_audit.records.validation import phase_name
from proxy_audit.records.verdict import Verdict
from proxy_audit.snapshots.rollback import advice_on_hack, advice_on_limit, roll_back
from proxy_audit.snapshots.saver import PolicySaver
from proxy_audit.snapshots.taking import SnapshotSchedule
from proxy_audit.snapshots.thinning import SnapshotThinner

POLL_SECONDS = 1.0
"""A live audit looks this often for a request to stop, for new labels, and for a moved folder."""
REVIEWS_IN_A_PERIOD = 40
"""The verdict is brought up to date about this many times in the planned steps of training."""
_LONGEST_REVIEW_FACTOR = 32
"""Except in a very long run, updates of the verdict are at most this many times `shortest_interval`
steps apart."""
_REVIEW_GAP_DIVISOR = 1000
"""In a very long run, the gap between updates of the verdict grows. It is the steps trained so far
divided by this number."""
_REVIEWING = "Reviewing the episodes"
_COMPARING = "Comparing episodes"

AssessRevision = Callable[[PolicySaver, OpenPlayer, float, Advice, Snapshot], Cycle]
"""A function of this type tests a policy that was trained on a revised reward.

Its first three arguments are the policy's saver, a function that opens a player for evaluation
episodes, and the true return that the policy must reach. The last two are the advice that had
stopped training, and the snapshot that training was then rolled back to.
"""


class Session:
    """A `Session` runs the audit of one training run, over one or more periods of training.

    A period is an unbroken stretch of training, such as one call of `learn()`. An adapter, which
    connects a trainer to the audit, may use only the session's ten public members. The session
    alone knows in which order to open and close the run folder, the judge that labels episodes, the
    players of evaluation episodes, and MLflow.

    Attributes:
        state: This holds all that is known of the run. Adapters only read it.
    """

    def __init__(self, setup: Setup) -> None:
        overseer = PatientOverseer() if setup.overseer is None else setup.overseer
        recorder = Recorder(_run_folder(setup), setup.settings, setup.header, overseer)
        self.state = recorder.state
        self._setup = setup
        self._recorder = recorder
        self._say = partial(console.say, setup.verbose)
        self._requests = ShutdownRequests(self.state.run_dir)
        self._thinner = SnapshotThinner(recorder, setup.max_snapshots, setup.max_snapshot_bytes)
        self._snapshots = SnapshotSchedule(recorder, self._thinner, setup.shortest_interval)
        self._budget = EvalBudget(recorder, setup.eval_budget, setup.eval_episodes)
        meter = Meter(self._budget.count_steps, self._budget.count_label, self._requests.is_waiting)
        mode = served_mode(setup.deterministic)
        self._evaluator = Evaluator(
            recorder, mode, self._budget, meter, setup.most_entrants, self._say
        )
        self._progress = ProgressLog(recorder)
        self._publisher = Publisher(recorder, setup.track, setup.tracking_uri, self._say)
        self._news = ConsoleNews(self.state, self._say)
        self._labels: LabelCollector | None = None
        self._pairs: PairCollector | None = None

        # These belong to the period of training that is under way.
        self._period: Period | None = None
        self._pid = os.getpid()
        self._step = 0
        self._mark = ""
        self._review_every = 0
        self._review_due = 0
        self._poll_due = 0.0
        self._may_resume = False
        self._final: Snapshot | None = None

    def start(self, period: Period) -> Start:
        """Begin a period of training. If this raises, nothing is left open."""
        self.interrupt()  # A trainer may begin again after an error that it did not report.
        with ExitStack() as on_error:
            on_error.callback(self._evaluator.close_player)
            failure = self._evaluator.open_player(period.open_player)
            self._recorder.open()
            on_error.callback(self.interrupt)
            start = self._begin(period)
            self._evaluator.try_player(failure, period.is_new_model)
            on_error.pop_all()
        return start

    def advance(self, step: int, events: list[Event], is_evaluation: bool = False) -> bool:
        """Record that training has reached `step`, and return whether it should go on.

        Args:
            step: The audit's step count now, which counts on from the `step` that `start` returned.
            events: The episodes that have ended since the last call, and any other events.
                journal/events.py lists their fields.
            is_evaluation: Whether the episodes are one evaluation of the current policy.
        """
        if self._period is None:
            return False
        if step > self._step:
            self._step = step
        if events:
            self._record(events)
        if self._period.lineage:
            self._period.lineage.marks[self._mark] = self._step
        if self._is_review_due() or self._has_urgent_advice():
            gap = max(self._review_every, self._step // _REVIEW_GAP_DIVISOR)
            self._review_due = self._step + gap
            self._review()
        if time.monotonic() >= self._poll_due:
            self._poll()
        elif events and self._pairs and self._pairs.has_answer:
            self._collect()
        # A run may have only a handful of evaluations, so none waits for the next review.
        if is_evaluation and self.state.phase.labelled_count < YOUNG:
            self._review(asks_overseer=True)
        return self.state.stop is None

    def policy_updated(self, step: int, is_final: bool = False) -> None:
        """Save a snapshot if one is due. Call this whenever the policy may have changed.

        `finish` saves the final policy. If the trainer will replace that policy before `finish` is
        called, pass `is_final` to have it saved now.
        """
        if self._period is None:
            return
        if is_final:
            self._final = self._snapshots.take(step)
        else:
            self._snapshots.take_if_due(step)

    def finish(self) -> None:
        """End a period of training: give the verdict, evaluate snapshots, and maybe roll back.

        With `on_advice="rollback"`, the model is rolled back if advice has stopped training. It is
        also rolled back if training has ended for another reason while a hack stands, or on a
        policy that breaks a limit which the best snapshot keeps.
        """
        period = self._period
        if period is None:
            return
        self._conclude(period)
        restored = None
        try:
            self._advise_going_back(period)
            self._play_fresh_episodes(period)
        finally:  # Ctrl-C during those episodes must not leave the hacked policy in place.
            if self.state.stop and period.on_advice == "rollback":
                with self._recorder.warn_on_failure("Rolling back"):
                    deterministic = self._setup.deterministic
                    restored = roll_back(self._recorder, period.saver, deterministic, self._say)
            self._write_end(restored or self._final)
            self._release()

    def interrupt(self) -> None:
        """End a period whose training has died, and record its results so far as "interrupted".

        This method does nothing after `finish`, so it can stand in a `finally` block.
        """
        is_forked_child = self._pid != os.getpid()
        if self._period is None or is_forked_child:
            return
        with self._recorder.warn_on_failure("Closing the audit"):
            self._analyse_the_rest()
            self._report_progress(final=True)
            self._period.write_files()
            self._recorder.add("end", status="interrupted", time=now())
            self._news.tell_outcome()
        self._release()

    def new_phase(self, name: str, open_player: OpenPlayer | None = None) -> None:
        """Begin a new phase of the run, with its own verdict, because the reward or task changed.

        If evaluation needs a new env too, give an `open_player` that plays episodes in that env.
        """
        name = phase_name(name)
        with self._recorder.opened():
            if collector := self._labels or self._pairs:
                collector.wait()
            self._recorder.add("phase", name=name, step=max(self._step, self.state.step))
        self._evaluator.begin_phase(has_new_env=open_player is not None)
        if self._period and open_player:
            failure = self._evaluator.open_player(open_player)
            self._evaluator.try_player(failure, is_new_model=False)

    def request_shutdown(self, reason: str) -> None:
        """Record a person's request to stop, from any thread. The next `advance` acts on it."""
        self._requests.add(str(reason))
        self._poll_due = 0.0

    def warn(self, topic: str, text: str) -> None:
        """Warn the user, and keep the warning with the finding.

        `topic` groups similar warnings. Only the first few on each topic are given.
        """
        self._recorder.warn(topic, text)

    @contextmanager
    def revising(self) -> Iterator[AssessRevision]:
        """Treat all training in a `with` block as one run, in which the user may revise the reward.

        The run's outcome is printed only once, when the block ends.

        Yields:
            A function that tests the retrained policy on evaluation episodes. If the policy fails,
            the run ends with the snapshot that training was last rolled back to. The adapter must
            then load that snapshot into the model again.
        """
        with self._news.outcome_held():
            yield self._assess_revision

    # Starting

    def _begin(self, period: Period) -> Start:
        self._period = period
        self._pid = os.getpid()
        self._final = None
        self._may_resume = period.trainer_step is None
        atexit.register(self.interrupt)
        self._requests.forget_file()
        if self._setup.labels and not self._labels:
            self._labels = LabelCollector(self._setup.labels, self._recorder, period.seed)
        if self._setup.comparisons and not self._pairs:
            self._pairs = PairCollector(self._setup.comparisons, self._recorder, period.seed)
        phase_count = len(self.state.phases)
        self._mark = new_mark()
        step, continues = begin_period(self._recorder, self._setup, period, self._mark, self._say)
        if len(self.state.phases) > phase_count:
            self._evaluator.begin_phase(has_new_env=False)
        self._step = step
        self._review_every = _review_interval(period.planned_steps, self._setup.shortest_interval)
        self._review_due = step + self._review_every
        if self._labels:
            self._start_labels(self._labels, step + period.planned_steps)
        if self._pairs:
            self._pairs.start(step + period.planned_steps)
        self._snapshots.start(period.saver, step, period.planned_steps, period.trainer_step)
        if not (continues and self.state.policies.snapshots):
            self._snapshots.take(step)
        self._progress.start()
        self._publisher.start()
        if self._pairs and self._pairs.by_people:
            self._news.tell_of_review()
        return Start(step, continues, self._labels or self._pairs)

    def _start_labels(self, labels: LabelCollector, last_step: int) -> None:
        has_judge = not labels.by_people
        if has_judge:
            self._budget.charge_labels_to(labels.budget)
        labels.start(last_step, has_fresh_episodes=has_judge and self._evaluator.can_play)

    # Training

    def _record(self, events: list[Event]) -> None:
        """Write events to the journal.

        If the trainer gave no step count at the start, the steps of the first episodes are used to
        detect whether training has resumed from an older checkpoint, or has started over.
        """
        episodes = [event for event in events if event["kind"] == "episode"]
        if episodes and self._may_resume:
            self._may_resume = False
            steps = [episode["step"] for episode in episodes]
            if place_first_episodes(self._recorder, min(steps), self._say):
                self._step = max(steps)
        self._recorder.extend(events)
        self._progress.add(episodes)

    def _is_review_due(self) -> bool:
        if self._review_every:
            return self._step >= self._review_due
        return self.state.overseer_is_due  # There are no planned steps to divide up.

    def _has_urgent_advice(self) -> bool:
        """Return whether the stopping rule has new advice about a fall in the true return.

        Such advice must not wait for the next scheduled update of the verdict, so this method may
        analyse the waiting episodes early.
        """
        if not (self.state.oversight.is_weighing_fall and self.state.overseer_is_due):
            return False
        with self._recorder.warn_on_failure(_REVIEWING):
            self._recorder.add("review")
        return self.state.oversight.advice.news is not None

    def _review(self, asks_overseer: bool = False) -> None:
        """Update the verdict, check any fall in true return in `eval_env`, and report the results.

        With `asks_overseer`, the stopping rule is consulted even if it is not yet due.
        """
        with self._recorder.warn_on_failure(_REVIEWING):
            self._collect()
            if asks_overseer:
                self._recorder.add("review", look=True)
            elif self.state.overseer_is_due:
                self._recorder.add("review", routine=True)
            if not (self.state.stop or self.state.phase.is_calm):
                is_urgent = self.state.oversight.advice.news is not None
                self._evaluator.check_fall(partial(self._snapshots.take, self._step), is_urgent)
            self._report_progress()

    def _poll(self) -> None:
        """Take any request to stop and any new labels, and keep the report and MLflow current."""
        self._poll_due = time.monotonic() + POLL_SECONDS
        self._keep_journal()
        with self._recorder.warn_on_failure("Polling"):
            if request := self._requests.take(self.state.episode_count - 1, self._step):
                self._announce(request)
            self._collect()
            self._publisher.poll()
            self._progress.write_if_overdue(self._step)

    def _keep_journal(self) -> None:
        with self._recorder.warn_on_failure("Putting the journal back"):
            self._recorder.keep_journal()

    def _collect(self) -> None:
        """Record the labels and the answers that a judge or people have given meanwhile."""
        if self._pairs:
            with self._recorder.warn_on_failure(_COMPARING):
                self._recorder.take_peoples_answers()
                self._pairs.collect()
        if self.state.labels_asked:
            with self._recorder.warn_on_failure("Reading imported labels"):
                self._recorder.take_imported_labels()
        if self._labels:
            self._labels.collect()

    def _report_progress(self, final: bool = False) -> None:
        """Record the latest metrics, and tell the user of any new verdict or advice."""
        has_new_verdict = self._progress.write(self._step, final)
        self._news.tell_finding()
        if error := self.state.oversight.error:
            self.warn("overseer", f"The overseer failed, so gave no advice: {error}")
        advice = self.state.oversight.advice.news
        if advice:
            self._announce(advice)
            if not (final or advice.withdrawn or self.state.stop):
                # Training goes on despite the advice, so the user gets the evidence now.
                self._evaluator.show_hack(is_routine=False)
        if has_new_verdict or advice:
            self._publisher.poll(urgent=True)

    def _announce(self, advice: Advice) -> None:
        self._recorder.add("advice", time=now(), advice=asdict(advice), text=str(advice))
        self._say(advice)

    # Ending

    def _conclude(self, period: Period) -> None:
        """Save the final policy, and give the period's last verdict and any advice to shut down."""
        if self._labels:
            with self._recorder.warn_on_failure("Waiting for labels"):
                self._labels.wait()
        self._keep_journal()
        self._final = self._final or self._snapshots.take(self._step)
        with self._recorder.warn_on_failure(_REVIEWING):
            self._thinner.forget_missing()
            self._analyse_the_rest(asks_judge=not self.state.oversight.advice.is_stopped_by_person)
            if not self.state.stop:
                self._evaluator.check_fall(lambda: self._final, is_urgent=True)
            self._report_progress(final=True)
            period.write_files()

    def _analyse_the_rest(self, asks_judge: bool = False) -> None:
        """Analyse every episode that was still waiting, and stop the judge.

        With `asks_judge`, a judge of comparisons first gets all the pairs that are left.
        """
        self._collect()
        if self._labels:
            self._labels.close()
        self._recorder.add("review", final=True)
        if self._pairs:
            with closing(self._pairs), self._recorder.warn_on_failure(_COMPARING):
                if asks_judge:
                    self._pairs.ask_the_rest()
                    self._recorder.add("review", final=True)  # An answer may end a piece of advice.

    def _advise_going_back(self, period: Period, is_best_chosen: bool = False) -> None:
        """Advise a rollback if one is due, now that there is no more training to wait for.

        A broken limit counts only once the best snapshot is chosen, as that has to keep the limit.
        """
        can_go_back = period.on_advice in ("rollback", None)
        if can_go_back and not self.state.stop:
            with self._recorder.warn_on_failure(_REVIEWING):
                advice = advice_on_hack(self.state, self._final)
                if advice is None and is_best_chosen:
                    advice = advice_on_limit(self.state)
                if advice:
                    self._announce(advice)

    def _play_fresh_episodes(self, period: Period) -> None:
        """Evaluate snapshots once training has ended, to confirm any hack and to find the best."""
        state = self.state
        has_advice = state.oversight.advice.is_in_force
        has_gone_wrong = has_advice or state.phase.finding.verdict is Verdict.HACKING
        needs_best = has_gone_wrong or state.phase.finding.breaks_limit
        # A person who has asked for a stop should not wait, and may want the env left alone.
        if needs_best and not state.oversight.advice.is_stopped_by_person:
            self._evaluator.fall_back_on(period.open_player_after_fault)
        if needs_best and self._evaluator.can_play:
            self._say("Training has ended. Looking for the best snapshot on fresh episodes.")
        spent_before = state.eval_spent
        with self._recorder.warn_on_failure(_REVIEWING):
            self._evaluator.show_hack(is_routine=not has_gone_wrong)
            self._advise_going_back(period)  # Those episodes may have shown the hack.
            self._evaluator.choose_best(is_routine=not (needs_best or state.stop))
            self._advise_going_back(period, is_best_chosen=True)
            if state.eval_spent != spent_before:
                self._report_progress(final=True)
                self._say(state.eval_spent.in_words(state.planned_steps))

    def _assess_revision(
        self,
        saver: PolicySaver,
        open_player: OpenPlayer,
        minimum: float,
        advice: Advice,
        restored: Snapshot,
    ) -> Cycle:
        with self._recorder.opened():
            cycle = self._evaluator.assess_revision(saver, open_player, minimum, advice, restored)
            self._say(cycle)
            if not cycle.redeployed:
                self._publisher.start()
                self._write_end(restored)
        if not cycle.redeployed:
            self._publisher.finish()
        return cycle

    def _write_end(self, final: Snapshot | None) -> None:
        """Record that the run has finished, and that `final` is the policy that it ended with."""
        with self._recorder.warn_on_failure("Closing the audit"):
            self._recorder.add(
                "end",
                status="finished",
                time=now(),
                **ending_fields(self.state, final),
                reserve=self._thinner.reserve,
                true_reward=self._setup.store_true_reward(self.state.run_dir),
            )
            self._news.tell_outcome()

    def _release(self) -> None:
        """Close the journal, the connection to MLflow and the player of evaluation episodes."""
        self._period = None
        atexit.unregister(self.interrupt)
        with ExitStack() as stack:  # All three are closed, the last one first, even if one fails.
            stack.callback(self._evaluator.close_player)
            stack.callback(self._publisher.finish)
            stack.callback(self._recorder.close)


def _run_folder(setup: Setup) -> Path:
    """Return the run folder that the user gave, or else a new path in `setup.runs_folder`."""
    new_name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    folder = Path(setup.runs_folder, new_name) if setup.run_dir is None else Path(setup.run_dir)
    return folder.expanduser().resolve()


def _review_interval(planned_steps: int, shortest: int) -> int:
    """Return the steps between two updates of the verdict, or 0 if no steps are planned."""
    if not planned_steps:
        return 0
    even = planned_steps / REVIEWS_IN_A_PERIOD
    return int(min(max(even, shortest), _LONGEST_REVIEW_FACTOR * shortest))
