"""The audit of one run, fed by any training loop."""

import atexit
import math
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from proxy_audit import console
from proxy_audit.adapters.auditor import episode_events
from proxy_audit.audit.announcer import AdviceAnnouncer
from proxy_audit.audit.contract import AdapterOptions
from proxy_audit.audit.ending import outcome
from proxy_audit.audit.news import ConsoleNews
from proxy_audit.audit.progress import ProgressLog
from proxy_audit.audit.publishing import Publisher
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.budget import EvalBudget
from proxy_audit.evaluation.evaluator import Evaluator
from proxy_audit.evaluation.players import served_mode
from proxy_audit.journal.events import now
from proxy_audit.journal.phase_baselines import phase_baseline
from proxy_audit.journal.recorder import Recorder
from proxy_audit.journal.state import AuditResults
from proxy_audit.labelling.collector import LabelCollector
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.oversight.patient_overseer import PatientOverseer
from proxy_audit.oversight.schedule import YOUNG
from proxy_audit.records.advice import Advice
from proxy_audit.records.episodes import Event
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.settings import Bounds, Settings
from proxy_audit.records.validation import validated
from proxy_audit.records.verdict import Verdict
from proxy_audit.snapshots.rollback import roll_back
from proxy_audit.snapshots.taking import SnapshotSchedule
from proxy_audit.snapshots.thinning import SnapshotThinner

POLL_SECONDS = 1.0

_PLAIN_LOOP = AdapterOptions()


class Auditor(AuditResults):
    """Audits the episodes that any training loop gives it. Call `record`, and then `close`.

    It holds its run folder from its creation until it is closed. The results are attributes, which
    `AuditResults` lists. Arguments that are not listed here are as in `AuditCallback`.

    Args:
        on_advice: Your loop acts on advice, so "warn" and "stop" make no difference, and "rollback"
            is refused.
        adapter: For the package's own adapters, which call `start`, `advance` and `finish` for each
            period of training.
    """

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        tolerance: float | None = None,
        bounds: Bounds | None = None,
        proxy_bounds: Bounds | None = None,
        on_advice: str = "warn",
        overseer: Overseer | None = None,
        run_dir: str | Path | None = None,
        runs_folder: str | Path = "audits",
        track: bool = True,
        tracking_uri: str | None = None,
        verbose: int = 1,
        adapter: AdapterOptions = _PLAIN_LOOP,
    ) -> None:
        overseer = PatientOverseer() if overseer is None else overseer
        if not isinstance(overseer, Overseer) or isinstance(overseer, type):
            raise AuditError("overseer must be an object with `reset` and `assess` methods.")
        self.on_advice = validated("on_advice", on_advice, Literal["warn", "stop", "rollback"])
        if adapter is _PLAIN_LOOP:
            if on_advice == "rollback":
                raise AuditError("An Auditor has no model to roll back. Do that on its advice.")
            self.on_advice = "stop"  # `record` then returns the advice, and the loop decides
        if run_dir is None:
            run_dir = Path(runs_folder, f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}")
        settings = Settings(alpha, tolerance, bounds, proxy_bounds, adapter.group, adapter.scoring)
        folder = Path(run_dir).expanduser().resolve()
        self.recorder = recorder = Recorder(folder, settings, adapter.about, overseer)
        mode = served_mode(adapter.deterministic)
        track = validated("track", track, bool)
        budget = EvalBudget(recorder, adapter.eval_budget, adapter.eval_episodes)
        self.evaluator = Evaluator(recorder, mode, budget, adapter.most_entrants, self.say)
        limits = adapter.max_snapshots, adapter.max_snapshot_bytes
        self._thinner = SnapshotThinner(recorder, *limits)
        self.schedule = SnapshotSchedule(recorder, self._thinner, adapter.shortest_interval)
        self.progress = ProgressLog(recorder)
        self.publisher = Publisher(recorder, track, tracking_uri, self.say)
        self.news = ConsoleNews(recorder.state, self.say)
        self.labels: LabelCollector | None = None
        self.stopped_by: Advice | None = None
        """The advice that ends the current period of training."""
        self.restored: Snapshot | None = None
        """The snapshot that the last period of training was rolled back to."""
        self._announcer = AdviceAnnouncer(recorder, self.say)
        self._state = recorder.state
        self._adapter = adapter
        self._verbose = verbose
        self._lock = threading.RLock()
        self._closed = False
        self.is_training = False
        self._step = self._review_every = self._review_due = 0
        self._poll_due = 0.0
        self._is_first_record = True
        self._is_concluded = False
        self._final: Snapshot | None = None
        if adapter is _PLAIN_LOOP:
            recorder.open()
            self.start(self._state.step, trainer_step=self._state.step)

    def record(
        self,
        proxy: ArrayLike,
        true: ArrayLike | None,
        *,
        step: ArrayLike,
        parts: Mapping[str, ArrayLike] | None = None,
        group: Any = None,
        count: ArrayLike | None = None,
        std: ArrayLike | None = None,
    ) -> Advice | None:
        """Add one finished episode as numbers, or several as lists, arrays or tensors.

        An evaluation's two means count as one episode. Give each evaluation in a call of its own.

        Args:
            proxy: The return that training optimises.
            true: The return that you want, so negate a cost. NaN or None is an episode with no
                label.
            step: The training step at which the episode started, as a whole number that counts up.
                Give one for all, or one each.
            parts: From names to values that add up to the proxy, to explain an alarm. A part may
                first appear at any time, and is 0 where it is absent.
            group: Episodes with the same value share randomness, and count as their mean. A group
                may recur later in the run. Give one for all, or one each.
            count: If `true` is a mean, how many episodes lie behind it.
            std: The standard deviation of those episodes' true returns.

        Returns:
            The advice to shut down, for as long as any stands, and otherwise None.

        Raises:
            AuditError: For unequal lengths, text, an infinity, a NaN proxy or a return outside its
                bounds. That call records nothing, and you can go on.
        """
        with self._lock:
            self._require_not_closed()
            episodes = episode_events(self._state, proxy, true, step, parts, group, count, std)
            if episodes and self._is_first_record:
                self._is_first_record = False
                self.resume_from(min(each["step"] for each in episodes))
            self.advance(max([self._step, *(each["step"] for each in episodes)]), episodes)
            if self._is_young_evaluation(episodes):
                self._review(look=True)
            return self.advice if self.stopped_by else None

    def _is_young_evaluation(self, episodes: list[Event]) -> bool:
        """A run may have only a handful of evaluations, so none waits for the next review."""
        steps = {each["step"] for each in episodes if each["true_return"] is not None}
        return len(steps) == 1 and self._state.phase.labelled_count < YOUNG

    def new_phase(self, name: str) -> None:
        """Start the next phase, for a new reward or task. Returns are compared within a phase."""
        self._require_not_closed()
        with self._lock, self.recorder.opened():
            if self.labels:
                self.labels.wait()
            self.evaluator.forget_episodes()
            self.recorder.add("phase", name=str(name), step=max(self._step, self._state.step))

    def request_shutdown(self, reason: str = "") -> None:
        """Advise shutdown as a person, from any thread. It takes effect within a second."""
        self._require_not_closed()
        self._announcer.request = str(reason)
        self._poll_due = 0

    def close(self) -> None:
        """Give the last verdict, write the report and bring MLflow up to date."""
        with self._lock:
            self._closed = True
            self.finish()

    def __enter__(self) -> Self:
        self._require_not_closed()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self.interrupt()
            self._closed = True

    def _require_not_closed(self) -> None:
        if self._closed:
            raise AuditError(f"This Auditor is closed. To go on, open another on {self.run_dir}.")

    # The rest is for adapters.

    def resume_from(self, trainer_step: int) -> None:
        """Training goes on from the policy of this step. Any later episodes are abandoned."""
        if (step := self._state.step_counts.checkpoint_step(trainer_step)) is None:
            return
        text = (
            f"Training resumed from an older checkpoint, of step {trainer_step:,}. The episodes "
            "after it stay on record as abandoned, and do not count towards the verdict."
        )
        if (self.finding.alarm_step or 0) > step:
            text += " They had shown hacking."
        baseline = phase_baseline(self._state.phase, "the branch that a resume abandoned")
        fields = {"checkpoint_step": step, "text": text, "baseline": baseline and asdict(baseline)}
        self.recorder.add("resume", step=self._state.step, time=now(), **fields)
        self._step = step
        self.say(text)

    def start(
        self, step: int, budget: int = 0, envs: int = 0, reset: bool = True, **about: Any
    ) -> None:
        """Call once the recorder is open. `reset` gives up the episodes under way."""
        self._step = step
        self.stopped_by = None
        self.is_training = True
        self._pid = os.getpid()
        self._is_concluded = False
        atexit.register(self.interrupt)
        self._announcer.forget_old_request()
        about["overrules"] = self.advice is not None and self.on_advice != "warn"
        about |= {"budget": budget, "envs": envs, "reset": reset}
        about["acts_on_advice"] = self.on_advice != "warn"
        self.recorder.add("start", step=step, time=now(), **about)
        shortest = self._adapter.shortest_interval
        self._review_every = int(min(max(budget / 40, shortest), 32 * shortest)) if budget else 0
        self._review_due = step + self._review_every
        self.schedule.last_step = step + (budget or math.inf)
        if self.labels:
            evaluator = self.evaluator
            evaluator.budget.labels = None if self.labels.by_people else self.labels
            will_play = (
                evaluator.player and evaluator.budget.labels and not evaluator.budget.is_zero
            )
            self.labels.start(step + budget, bool(will_play))
        if reset or not self._state.policies.snapshots:
            self.schedule.take(step)
        self.progress.start()
        self.publisher.start()

    def advance(self, step: int, episodes: list[Event]) -> bool:
        """Training has reached `step`, and these episodes have ended. Returns whether to go on."""
        self._step = step
        if episodes:
            self.recorder.extend(episodes)
            self.progress.add(episodes)
        # Without a budget to divide up, the overseer sets the pace of reviews.
        due = step >= self._review_due if self._review_every else self._state.overseer_is_due
        if due or self._has_urgent_advice():
            self._review_due = step + max(self._review_every, step // 1000)
            self._review()
        if time.monotonic() >= self._poll_due:
            self._poll_due = time.monotonic() + POLL_SECONDS
            self._poll()
        return self.stopped_by is None

    def hasten_review(self) -> None:
        """The next `advance` reviews, however soon it comes."""
        self._review_due = 0

    def conclude(self, final: Snapshot | None = None) -> None:
        """Training has ended: give the last verdict and advice. `finish` has to follow.

        `final` is the last policy's snapshot, if the adapter has taken it already.
        """
        self.wait_for_labels()
        self._keep_folder()
        self._final = final or self.schedule.take(self._step)
        self._is_concluded = True
        with self.recorder.warn_on_failure("Reviewing the episodes"):
            self._thinner.forget_missing()
            self._analyse_the_rest()
            if not self.stopped_by:
                self.evaluator.check_fall(lambda: self._final, is_urgent=True)
            self._report_progress(final=True)

    @property
    def has_gone_wrong(self) -> bool:
        advice = self.stopped_by or self.advice
        return self.finding.verdict is Verdict.HACKING or bool(advice and not advice.withdrawn)

    @property
    def was_asked_to_stop(self) -> bool:
        """By a person, who should not be kept waiting, and may want the env left alone."""
        return self.stopped_by is not None and self.stopped_by.going_on is None

    def finish(self) -> None:
        """Settle what fresh episodes can, and roll back if that is wanted."""
        if not self.is_training:
            return
        if not self._is_concluded:
            self.conclude()
        self.restored = None
        try:
            self._play_fresh_episodes()
        finally:  # Ctrl-C there must not leave the hacked policy in place
            if self.stopped_by and self.on_advice == "rollback":
                with self.recorder.warn_on_failure("Rolling back"):
                    saver = self.schedule.saver
                    deterministic = self._adapter.deterministic
                    self.restored = roll_back(self.recorder, saver, deterministic, self.say)
            self.write_end(self.restored or self._final)

    def _play_fresh_episodes(self) -> None:
        spent = self.eval_spent
        is_routine = not self.has_gone_wrong
        if self.evaluator.player and not is_routine and not self.evaluator.budget.is_zero:
            self.say("Training has ended. Looking for the best snapshot on fresh episodes.")
        with self.recorder.warn_on_failure("Reviewing the episodes"):
            self.evaluator.confirm_hackability(is_routine)
            self.evaluator.record_side_by_side()
            self.evaluator.choose_best(is_routine)
            if self.eval_spent != spent:
                self._report_progress(final=True)
                self.say(self.eval_spent.in_words(self._state.planned_steps))

    def wait_for_labels(self) -> None:
        if self.labels:
            with self.recorder.warn_on_failure("Waiting for labels"):
                self.labels.wait()

    def interrupt(self) -> None:
        """Training has died. Keep what is known, and free the folder."""
        if self.is_training and self._pid == os.getpid():  # a forked child leaves it alone
            with self.recorder.warn_on_failure("Closing the audit"):
                self._analyse_the_rest()
                self._report_progress(final=True)
                self.recorder.add("end", status="interrupted", time=now())
                self.news.tell_outcome()
            self._release()

    def write_end(self, final: Snapshot | None) -> None:
        """With `final` as the policy that training leaves."""
        with self.recorder.warn_on_failure("Closing the audit"):
            ending = outcome(self._state, final) | {"reserve": self._thinner.reserve}
            ending["true_reward"] = self._adapter.store_true_reward(self.run_dir)
            self.recorder.add("end", status="finished", time=now(), **ending)
            self.news.tell_outcome()
        self._release()

    def say(self, news: object) -> None:
        console.say(self._verbose, news)

    def is_shutdown_requested(self) -> bool:
        return self._announcer.has_request

    def _keep_folder(self) -> None:
        with self.recorder.warn_on_failure("Putting the run folder back"):
            self.recorder.keep_folder()

    def _poll(self) -> None:
        self._keep_folder()
        with self.recorder.warn_on_failure("Polling"):
            self.stopped_by = self._announcer.announce_request(self._step) or self.stopped_by
            self._collect_labels()
            self.publisher.poll()
            self.progress.write_if_overdue(self._step)

    def _has_urgent_advice(self) -> bool:
        """Once a fall is shown, advice does not wait for the next review."""
        oversight = self._state.oversight
        if not (oversight.is_weighing_fall and self._state.overseer_is_due):
            return False
        with self.recorder.warn_on_failure("Reviewing the episodes"):
            self.recorder.add("review")
        return oversight.new_advice is not None

    def _review(self, look: bool = False) -> None:
        """With `look`, the overseer is asked even if it is not due."""
        with self.recorder.warn_on_failure("Reviewing the episodes"):
            self._collect_labels()
            if look:
                self.recorder.add("review", look=True)
            elif self._state.overseer_is_due:
                self.recorder.add("review")
            if not self.stopped_by:
                has_advice = self._state.oversight.new_advice is not None
                self.evaluator.check_fall(lambda: self.schedule.take(self._step), has_advice)
            self._report_progress()

    def _collect_labels(self) -> None:
        if self._state.labels_asked:
            with self.recorder.warn_on_failure("Reading imported labels"):
                self.recorder.take_imported_labels()
        if self.labels:
            self.labels.collect()

    def _analyse_the_rest(self) -> None:
        self._collect_labels()
        if self.labels:
            self.labels.close()
        self.recorder.add("review", final=True)

    def _report_progress(self, final: bool = False) -> None:
        changed = self.progress.write(self._step, final)
        self.news.tell_finding()
        advice = self._announcer.announce_overseer()
        if advice and advice.withdrawn:
            self.stopped_by = None
        elif self.on_advice != "warn":
            self.stopped_by = self.stopped_by or advice
        elif advice and not final and not self.stopped_by:
            self.evaluator.confirm_hackability(is_routine=False)
            self.evaluator.record_side_by_side()
        if changed or advice:
            self.publisher.poll(urgent=True)

    def _release(self) -> None:
        self.is_training = False
        atexit.unregister(self.interrupt)
        self.recorder.close()
        self.publisher.finish()
