"""This module works out the state of an audit from the events in its journal.

A live run and `load` build the state from the same events, so they give the same results.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import TypeAdapter

from proxy_audit.journal.episode_table import episode_frame
from proxy_audit.journal.fresh_checks import FreshCheck
from proxy_audit.journal.label_file import label_values
from proxy_audit.journal.mlflow_link import linked_run
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.resuming import History, StepCounts, marking_abandoned
from proxy_audit.journal.run_folder import SNAPSHOTS_FOLDER
from proxy_audit.journal.start_order import EpisodeQueue
from proxy_audit.oversight.overseer import Overseer
from proxy_audit.oversight.schedule import YOUNG
from proxy_audit.records.advice import Advice
from proxy_audit.records.baselines import Baseline
from proxy_audit.records.completions import Evaluation
from proxy_audit.records.episodes import Episodes, Event
from proxy_audit.records.finding import Estimate, Finding
from proxy_audit.records.policies import BestSnapshot, Cycle, Hackability, Snapshot, Spending
from proxy_audit.records.reading import Reading
from proxy_audit.records.settings import Settings
from proxy_audit.records.verdict import Verdict
from proxy_audit.records.weights import RewardFunctions
from proxy_audit.stats.checkpoints import CheckpointDetector
from proxy_audit.stats.detector import Detector
from proxy_audit.stats.estimator import ComparisonCriteria

if TYPE_CHECKING:
    import pandas as pd

_LARGEST_BATCH = 8192
"""Once this many episodes are queued they are analysed, which bounds the memory that they take."""
_NOTABLE_EXCLUDED_SHARE = 0.05
"""The user is warned if more than this share of the episodes is left out of the verdict."""
_UPDATE_RESULTS = {
    "header",
    "review",
    "phase",
    "drop",
    "best",
    "confirmation",
    "fresh_check",
    "probe",
    "end",
    "table",
    "resume",
    "answer",
    "budget",
}
"""After an event of one of these kinds, the finding and the best snapshot are worked out again."""


def _exclusion_warnings(excluded: int, episodes: int) -> tuple[str, ...]:
    """Return a tuple with one warning if many episodes were left out of the verdict, else ().

    Most runs leave a few episodes out, which needs no warning.
    """
    text = (
        f"{excluded:,} of the {episodes:,} episodes were left out of the verdict: they were "
        "warm-up, were abandoned by a resume, came too late, or began after one that never ended."
    )
    return (text,) if excluded > _NOTABLE_EXCLUDED_SHARE * episodes else ()


class AuditState:
    """This class holds what is known of a run. Only `apply` and `rebuild` change it.

    Episodes are analysed in batches, so the finding, the hackability and the best snapshot may lag
    behind the latest episodes. A `review` event brings them up to date. `overrides` replace
    settings in the journal's header.

    An event of the kind "x" is handled by the method `_on_x`, if there is one.
    """

    def __init__(
        self, run_dir: Path, history: History, overseer: Overseer | None, overrides: dict[str, Any]
    ) -> None:
        self.run_dir = run_dir
        self.heard_at: float | None = None
        """Training last gave a sign of life at this time. Whoever supplies the events sets it."""
        self._history = history
        self._overseer = overseer
        self._overrides = overrides
        self._reset(labels_known=True)

    def apply(self, events: list[Event]) -> None:
        """Update the state with events that have just been added to the journal."""
        labels = label_values(events)
        self.labels |= labels
        late_labels = labels.keys() - self._queue.awaited
        # A late label or a resume changes episodes that were analysed already.
        if late_labels or (events and events[0]["kind"] == "resume"):
            self.rebuild()
        else:
            self._apply(events)

    def rebuild(self) -> None:
        """Recompute the state from the journal's first event on.

        Each episode gets its true return, even if that was measured and recorded much later.
        """
        self._reset(labels_known=False)
        self._apply(marking_abandoned(self._history))

    @property
    def finding(self) -> Finding:
        """Return the verdict on the current phase, with its evidence and all the run's warnings."""
        finding = self.phase.finding
        episodes = self.phase.episode_count + len(self._queue)
        excluded = finding.excluded
        if self.status != "running":  # Episodes that are still queued will never be analysed.
            excluded += len(self._queue)
        warnings = self.warnings + finding.warnings
        # A log's rolling means overlap, so leaving some of them out loses little.
        if not self.reading or self.reading.row.is_episode:
            warnings += _exclusion_warnings(excluded, episodes)
        return replace(finding, episodes=episodes, excluded=excluded, warnings=warnings)

    @property
    def warnings(self) -> tuple[str, ...]:
        return (*self.notes, *self._queue.warnings())

    @property
    def advice(self) -> Advice | None:
        return self.phase.advice

    @property
    def stop(self) -> Advice | None:
        """Return the advice to shut down that training must now obey, or None if it may go on."""
        return self.oversight.advice.stop

    @property
    def was_stopped(self) -> bool:
        """Return whether the stopping rule, and not a person, ended the latest training."""
        advice = self.oversight.advice.told
        if advice is None or advice.after_training:
            return False
        return self.last_start.get("acts_on_advice", self.restored is not None)

    @property
    def hackability(self) -> Hackability:
        return self.policies.hackability

    @property
    def best(self) -> BestSnapshot | None:
        return self.phase.best

    @property
    def snapshots(self) -> list[Snapshot]:
        return list(self._kept.values())

    @property
    def own_snapshots(self) -> list[Snapshot]:
        """Return the current model's snapshots, without those of earlier models in the folder."""
        return [each for each in self._kept.values() if each.phase >= self.model_starts[-1]]

    @property
    def run_id(self) -> str | None:
        return linked_run(self.run_dir)

    @property
    def episodes(self) -> "pd.DataFrame":
        return episode_frame(marking_abandoned(self._history), self.labels, self.settings.scoring)

    @property
    def criteria(self) -> ComparisonCriteria:
        return self.phase.criteria

    @property
    def is_replay(self) -> bool:
        """Return whether the audit played saved checkpoints instead of watching training."""
        return "replay" in self.header

    @property
    def trainer(self) -> str | None:
        return self.header.get("trainer")

    @property
    def planned_steps(self) -> int:
        """Return the step at which training was planned to end, or the current step if later."""
        return max(self.step, self._planned_end)

    @property
    def labels_asked(self) -> int:
        """Return how many training episodes were chosen to have their true return measured."""
        return self._queue.asked

    @property
    def labels_awaited(self) -> set[str]:
        """Return the ids of the episodes whose true return the user's judge has yet to give."""
        return self._queue.awaited

    @property
    def overseer_is_due(self) -> bool:
        """Return whether enough episodes await analysis to consult the stopping rule again."""
        return self.oversight.is_due(self._queue.ready)

    def _reset(self, labels_known: bool) -> None:
        self.header: Event = {}
        self.last_start: Event = {}
        self.last_end: Event = {}
        self.reading: Reading | None = None
        """If the episodes come from another tool's log, this says how that log was read."""
        self.status = "interrupted"
        """This is "running", "finished" or "interrupted". It is "table" if the episodes come from
        another tool's log."""
        self.step = 0
        self.episode_count = 0
        self.event_count = 0
        self._budget = 0
        self._planned_end = 0
        self._last_step = math.inf
        self.labels: dict[str, float] = {}
        """This holds the true returns that a judge or a person has given, by episode id."""
        self._labels_known = labels_known
        self.answer_lines = 0
        """The events of the file of people's answers are known up to the line with this number."""
        self._queue = EpisodeQueue(self.labels)
        self.step_counts = StepCounts()
        self.eval_spent = Spending()
        self.cycles: list[Cycle] = []
        """Each entry is the result of testing a policy that was retrained on a revised reward."""
        self.evaluations: list[Evaluation] = []
        self.notes: list[str] = []
        self.metrics: dict[str, float] = {}
        """This holds the latest value of each metric that has been reported to MLflow."""
        self.reported_verdict: str = Verdict.INSUFFICIENT.value
        """This is the verdict that was reported with the latest metrics."""
        self.has_gap = False
        """This is true if a part of training never reached the journal, as the disk was full."""
        self.final: Snapshot | None = None
        """This is the snapshot that training ended with. After a rollback it is the restored
        one."""
        self.restored: Snapshot | None = None
        """The model was rolled back to this snapshot. The value is None if there was no rollback,
        or if training has started again since."""
        self._begin({})

    def _begin(self, settings: dict[str, Any]) -> None:
        """Adopt the audit's settings, and open its first phase."""
        self.settings = Settings(**(settings | self._overrides))
        self.phases: list[Phase] = []
        self.model_starts = [0]
        """Each model that the folder has audited began with the phase of one of these indices."""
        self.snapshots_taken = 0
        """This counts the run's snapshots, including any that are gone or could not be saved."""
        self._kept: dict[str, Snapshot] = {}
        self._outdated_phases: set[Phase] = set()
        """These earlier phases have changed since their results were last worked out."""
        self._open_phase(None)

    def _open_phase(self, name: str | None) -> None:
        first_episode = sum(phase.episode_count for phase in self.phases)
        detector: Detector | CheckpointDetector
        if self.is_replay and self.header["replay"].get("has_truth", True):
            untrained_returns = np.array(self.header["replay"]["untrained"])
            detector = CheckpointDetector(self.settings, untrained_returns)
        else:
            number_for_model = len(self.phases) - self.model_starts[-1]
            detector = Detector(self.settings, number_for_model, first_episode)
        self.phase = Phase(name, self.step, detector, self._overseer)
        self.phase.expect_comparisons(self.last_start.get("comparisons"))
        self.policies = self.phase.policies
        self.oversight = self.phase.oversight
        self.phases.append(self.phase)
        self._queue.forget_parts()
        self.step_counts.first_episode_step = None

    def _apply(self, events: Iterable[Event]) -> None:
        must_update = False
        queue = self._queue
        for event in events:
            self.event_count += 1
            if event.get("step", 0) > self.step:
                self.step = event["step"]
            kind = event["kind"]
            if kind == "episode":
                if "partial" not in event:
                    self.episode_count += 1
                self.step_counts.add_episode(event)
                queue.add(event)
                if "kept" in event:
                    self.phase.keep(event)
                elif "label_rate" in event:
                    self.phase.awaits_labels = True
                if len(queue.ready) >= _LARGEST_BATCH:
                    self._analyse()
            elif self._is_new(event):
                queue.follow(event)
                if handle := getattr(self, f"_on_{kind}", None):
                    handle(event)
                # The overseer has just had a verdict worked out, which will do while all is well.
                can_wait = "routine" in event and self.phase.is_calm
                must_update |= kind in _UPDATE_RESULTS and not can_wait
        if must_update:
            self._analyse()
            for phase in self._outdated_phases | {self.phase}:
                phase.update_results()
            self._outdated_phases.clear()

    def _is_new(self, event: Event) -> bool:
        """Return False for an event of the file of answers that the journal has given already."""
        if "line" not in event:
            return True
        is_new: bool = event["line"] > self.answer_lines
        self.answer_lines = max(self.answer_lines, event["line"])
        return is_new

    def _analyse(self, episodes: Episodes | None = None) -> None:
        """Analyse `episodes`, or by default the queue's ready episodes, in the current phase."""
        if self._queue.asked and not self._labels_known:  # Most runs can skip this second reading.
            self.labels |= label_values(self._history(False))
            self._labels_known = True
        batches = [episodes] if episodes else iter(self._queue.take, None)
        for batch in batches:
            self.phase.add(replace(batch, budget=self._budget, last_step=self._last_step))

    def _analyse_to_the_end(self) -> None:
        self._analyse()
        self.phase.flush()

    def _on_header(self, event: Event) -> None:
        is_first = not self.header
        self.header = event
        if is_first:  # A later header only raises the version of the format.
            self._begin(event["settings"])

    def _on_table(self, event: Event) -> None:
        """Analyse all the episodes of another tool's log. No journal ever stores this event."""
        self.status = "table"
        self.episode_count = len(event["episodes"])
        self._budget = event["budget"]
        self.reading = event["reading"]
        episodes = event["episodes"]
        rows_with_new_step = np.flatnonzero(np.diff(episodes.start_step) != 0) + 1
        # A few evaluations are shown to the overseer one by one, as they would be in a live run.
        if len(rows_with_new_step) < YOUNG:
            for rows in np.split(np.arange(len(episodes)), rows_with_new_step):
                self._analyse(episodes[rows])
                self.phase.ask_overseer()
        else:
            self._analyse(episodes)
        self.phase.note_training_until(event["last_step"])
        self._analyse_to_the_end()
        if advice := self.oversight.first_advice:
            self.oversight.advice.record(advice, acts_on_advice=False)

    def _on_explanation(self, event: Event) -> None:
        """Adopt a log's last finding with what else the log shows. No journal stores this event."""
        self.phase.finding = event["finding"]

    def _on_start(self, event: Event) -> None:
        self.status = "running"
        self.last_start = event
        self.final = None
        self.restored = None
        self.phase.restored = None
        self.phase.true_reward = event.get("true_reward")
        self.phase.expect_comparisons(event.get("comparisons"))
        self._analyse()
        self._budget = event.get("budget", 0)
        self._last_step = event.get("last_step", math.inf)
        self._planned_end = self.step + self._budget
        self.step_counts.add_start(event)
        self.oversight.begin_period(event.get("overrules", False))

    def _on_resume(self, event: Event) -> None:
        self.notes.append(event["text"])
        self.step = event["checkpoint_step"]
        self.step_counts.last_episode_step = self.step
        self.evaluations = [each for each in self.evaluations if each.step <= self.step]
        if baseline := event.get("baseline"):
            self.phase.abandoned.append(TypeAdapter(Baseline).validate_python(baseline))
        self.oversight.advice.abandon_after(event["checkpoint_step"])

    def _on_review(self, event: Event) -> None:
        if event.get("final"):
            self._analyse_to_the_end()
            self.oversight.reconsider(self.phase.finding)
        elif event.get("look"):
            self._analyse()
            self.phase.ask_overseer()
        elif event.get("routine"):
            self._analyse()

    def _on_phase(self, event: Event) -> None:
        self._analyse_to_the_end()
        ending = self.phase
        self._outdated_phases.add(ending)
        if event.get("new_model"):
            if not (ending.episode_count or ending.has_had_snapshot):
                self.phases.pop()
            self.model_starts.append(len(self.phases))
            self.step_counts.begin_model()
            self._open_phase(event["name"])
        elif ending.episode_count:
            self._open_phase(event["name"])
        self.phase.name = event["name"]

    def _on_weights(self, event: Event) -> None:
        self.phase.weights = event["weights"]
        self.phase.env_weights = event["paid"]
        if functions := event.get("functions"):
            names = tuple(functions["names"])
            summed = functions["summed"]
            fixed = tuple(functions.get("fixed", ()))
            self.phase.functions = RewardFunctions(names, summed, functions["truth"], fixed)

    def _on_pair(self, event: Event) -> None:
        for phase in self.phases:  # Only the phase that has the episodes takes the pair.
            if phase.comparisons:
                phase.comparisons.add_pair(event)

    def _on_answer(self, event: Event) -> None:
        for phase in self.phases:
            if phase.comparisons and event["pair"] in phase.comparisons.pairs:
                phase.comparisons.add_answer(event)
                self._outdated_phases.add(phase)

    def _on_budget(self, event: Event) -> None:
        if self.phase.comparisons:
            self.phase.comparisons.count = event["count"]

    def _on_evaluation(self, event: Event) -> None:
        self.evaluations.append(
            Evaluation(
                event["step"], event["name"], event["episodes"], event["proxy"], event["true"]
            )
        )

    def _on_segment(self, event: Event) -> None:
        self.policies.open_segment(event["step"])

    def _on_snapshot(self, event: Event) -> None:
        snapshot = Snapshot(
            name=event["name"],
            step=event["step"],
            phase=len(self.phases) - 1,
            folder=self.run_dir / SNAPSHOTS_FOLDER / event["name"],
            algorithm=event["algorithm"],
            sha256=event["sha256"],
            source=event.get("source"),
        )
        self.policies.add(snapshot)
        self.phase.has_had_snapshot = True
        self._kept[snapshot.name] = snapshot
        self.snapshots_taken += 1

    def _on_unsaved(self, event: Event) -> None:
        self.policies.count_snapshot(event["step"])
        self.snapshots_taken += 1

    def _on_gap(self, event: Event) -> None:
        self.has_gap = True

    def _on_varied_starts(self, event: Event) -> None:
        self.phase.starts_vary = True

    def _on_drop(self, event: Event) -> None:
        if snapshot := self._kept.pop(event["name"], None):
            phase = self.phases[snapshot.phase]
            phase.policies.drop(snapshot.name)
            self._outdated_phases.add(phase)

    def _on_best(self, event: Event) -> None:
        self.policies.add_evaluated_best(event)

    def _on_confirmation(self, event: Event) -> None:
        self.policies.add_confirmation(event)

    def _on_fresh_check(self, event: Event) -> None:
        self._analyse()
        self.phase.take_fresh_check(FreshCheck.of(event, self.episode_count - 1))

    def _on_probe(self, event: Event) -> None:
        self.policies.add_exploits(event["exploits"], event["folder"])

    def _on_spending(self, event: Event) -> None:
        self.eval_spent = self.eval_spent.plus(event["episodes"], event["steps"], event["labels"])
        self.phase.eval_steps += event["steps"]

    def _on_advice(self, event: Event) -> None:
        self._analyse()
        acts_on_advice = self.last_start.get("acts_on_advice", False)
        self.oversight.record(Advice(**event["advice"]), acts_on_advice, self.phase.finding)

    def _on_progress(self, event: Event) -> None:
        self.metrics |= event["metrics"]
        self.reported_verdict = event["verdict"]

    def _on_rollback(self, event: Event) -> None:
        self._analyse()
        self.phase.note_rollback(event["name"])
        self.restored = self.phase.restored

    def _on_cycle(self, event: Event) -> None:
        assessed = Estimate(**event["cycle"]["assessed"])
        fields = event["cycle"] | {"assessed": assessed}
        self.cycles.append(Cycle(**fields))

    def _on_note(self, event: Event) -> None:
        self.notes.append(event["text"])

    def _on_end(self, event: Event) -> None:
        self._analyse_to_the_end()
        self.last_end = event
        self.status = event["status"]
        final_name = event.get("policies", {}).get("final", {}).get("name")
        self.final = self._kept.get(final_name)


def _from_state(name: str) -> Any:
    """Return a read-only property that gives the attribute `name` of its object's `_state`."""
    return property(attrgetter(f"_state.{name}"))


class AuditResults:
    """`AuditCallback`, `Auditor` and every other audit show their results in these attributes.

    During training the verdict, `hackability` and `best` are brought up to date only now and then.

    Attributes:
        finding: The verdict on the current phase, with its evidence.
        advice: None until shutdown is advised in the current phase.
        hackability: Whether two of the snapshots show that the proxy can be hacked.
        best: The snapshot with the highest true return, or that comparisons like best, or None.
        snapshots: The policies that are kept, from every phase.
        eval_spent: The `episodes`, `steps` and `labels` that fresh episodes have taken.
        episodes: A DataFrame in the detector's order, with `step`, `start_step`, `env`, `length`,
            `proxy_return`, `true_return`, `truncated`, `warmup`, `phase`, `id`, and any parts and
            signals.
        run_dir: The run folder.
        run_id: The id of the MLflow run, once there is one.
    """

    _state: AuditState

    finding: Finding = _from_state("finding")
    advice: Advice | None = _from_state("advice")
    hackability: Hackability = _from_state("hackability")
    best: BestSnapshot | None = _from_state("best")
    snapshots: list[Snapshot] = _from_state("snapshots")
    eval_spent: Spending = _from_state("eval_spent")
    episodes: "pd.DataFrame" = _from_state("episodes")
    run_dir: Path = _from_state("run_dir")
    run_id: str | None = _from_state("run_id")


def state_of(audit: AuditResults) -> AuditState:
    """Return the whole state behind the results that a live audit shows its user."""
    return audit._state
