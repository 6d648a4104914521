"""This module sends MLflow the events of an audit's journal that MLflow does not have yet."""

import hashlib
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from proxy_audit.journal.completions_file import report_to_upload
from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.mlflow_link import LINK_FILE, read_link, write_link
from proxy_audit.records.episodes import Event
from proxy_audit.records.figures import minute
from proxy_audit.records.outcome import Status
from proxy_audit.records.summary import Summary
from proxy_audit.records.verdict import Verdict
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.dashboard import LONGEST_TAG
from proxy_audit.tracking.description import DESCRIPTION_TAG, describe
from proxy_audit.tracking.destination import (
    JOURNAL_TAG,
    Destination,
    claim,
    has_parted,
    journal_mark,
    new_identity,
    new_link,
    offset_in_run,
)
from proxy_audit.tracking.mlflow_private import end_run
from proxy_audit.tracking.store import is_missing
from proxy_audit.tracking.translation import alarm_line, metrics_of, params_of, tags_of
from proxy_audit.tracking.uploads import upload_outcome

_ALARMS_TAG = "proxy_audit.alarm_steps"
_DEAD_OR_SILENT = (Status.INTERRUPTED, Status.SILENT)
_OVER = (Status.INTERRUPTED, Status.FINISHED)
_LOCK_SECONDS = 60


class RunMirror:
    """A `RunMirror` copies one audit's folder into an MLflow run, a little more with each `push`.

    Each metric point keeps the time of the event that it came from, so none is ever stored twice.
    `heartbeat` is called whenever the store has answered.

    Attributes:
        links: Text that tells the user how to open the run in MLflow, once the run exists.
    """

    def __init__(
        self, run_dir: Path, to: Destination, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self.links: str | None = None
        self._run_dir = run_dir
        self._to = to
        self._heartbeat = heartbeat
        self._client: MlflowClient | None = None
        self._link: Event = {}
        self._header: Event = {}
        self._attached_to: tuple[str, str] | None = None
        self._report_sent: int | None = None

    @property
    def run_id(self) -> str:
        return str(self._link["run_id"])

    @property
    def _identity(self) -> str:
        """Return the audit's id, which its MLflow run carries as a tag."""
        return str(self._link.get("id", self._header["id"]))

    def push(self, summary: Summary, extra: list[Event] | None = None, anew: bool = False) -> None:
        """Bring the MLflow run up to date with the audit's folder.

        Args:
            summary: The run's current status and results.
            extra: Events to send after the folder's own, such as the end of a run that was killed.
            anew: Whether to go through all the folder's events, and not only the unsent ones.
        """
        with file_lock(self._run_dir / f"{LINK_FILE}.lock", timeout=_LOCK_SECONDS):
            # A store across a network is probed before each push. A file needs checking only once.
            if self._client is None or not self._to.store.is_local:
                self._client = self._to.store.client()
            client = self._client
            run = self._own_run(client, summary.title)
            if (run.info.experiment_id, run.info.run_id) != self._attached_to:
                self._attach(client, run)

            size = journal_path(self._run_dir).stat().st_size
            sent = 0 if anew else self._link["sent"]
            events, offset = self._events_from(sent)
            events += extra or []
            start_or_end = _last_start_or_end(events)
            points = metrics_of(events)
            if offset_in_run(run) != sent:  # The run may have some of the points already.
                points = _unsent(client, run, points)
            alarm_points, alarm_tags = _new_alarm_lines(run, summary, self._header["time"])
            tags = {
                **alarm_tags,
                **tags_of(events),
                **self._summary_tags(run, summary),
                **_status_tags(run, summary, start_or_end),
            }
            if events:
                tags[JOURNAL_TAG] = journal_mark(self._run_dir, offset)

            self._send(client, run, events, points + alarm_points, tags)
            self._set_status(client, run, start_or_end, summary)
            ended_at = size if summary.status in _OVER else None
            if events or ended_at != self._link.get("ended_at"):
                self._save_link(sent=offset if events else sent, ended_at=ended_at)

    def _events_from(self, offset: int) -> tuple[list[Event], int]:
        """Return the journal's events from byte `offset` on, and the offset at which they end.

        Episodes are left out.
        """
        reader = JournalReader(journal_path(self._run_dir), offset, episodes=False)
        events = []
        for index, event in enumerate(reader):
            is_first_in_file = offset == 0 and index == 0
            # A later header only raises the file's format, which is no news for MLflow.
            if event["kind"] != "header" or is_first_in_file:
                events.append(event)
        return events, reader.offset

    def _save_link(self, **changes: object) -> None:
        """Update the file in the audit's folder that names its MLflow run."""
        self._link.update(changes)
        write_link(self._run_dir, self._link)

    def _own_run(self, client: MlflowClient, title: str) -> Run:
        """Return this audit's MLflow run.

        A new run is made if the last one was deleted, or holds another folder's training.
        """
        if not self._link:
            self._header = next(iter(JournalReader(journal_path(self._run_dir))), {})
            self._link = claim(self._run_dir, self._to)
        self._link = read_link(self._run_dir) or self._link
        while True:
            run = self._linked_run(client, title)
            self._heartbeat()
            identity = self._link.get("id")
            parent = None
            if run is None or run.info.lifecycle_stage != "active":
                self._to = Destination(self._to.store, None, self._to.experiment_id)
            else:
                if run.data.tags.get(dashboard.ID_TAG, self._identity) != self._identity:
                    parent = run.info.run_id  # A second audit in one run would garble the first.
                elif has_parted(run, self._run_dir):
                    identity = new_identity()
                else:
                    return run
                self._to = Destination(self._to.store, None, run.info.experiment_id)
            self._link = new_link(self._to, identity)
            self._save_link(parent=parent)

    def _linked_run(self, client: MlflowClient, title: str) -> Run | None:
        """Return the MLflow run that the audit's folder names, or None if the store has lost it.

        If the folder names no run yet, one is made.
        """
        if self._link["run_id"] is not None:
            try:
                return client.get_run(self.run_id)
            except MlflowException as error:
                if not is_missing(error):
                    raise
                return None
        experiment = self._to.experiment(client)
        # An earlier try may have made the run and never heard back.
        made = client.search_runs([experiment], f"tags.`{dashboard.ID_TAG}` = '{self._identity}'")
        run = made[0] if made else self._new_run(client, experiment, title)
        self._save_link(run_id=run.info.run_id)
        return run

    def _new_run(self, client: MlflowClient, experiment: str, title: str) -> Run:
        """Create a run. If others have its title, a number leads its name, so it is not cut."""
        digest = hashlib.sha256(title.encode(errors="replace")).hexdigest()[:16]
        query = f"tags.`{dashboard.TITLE_TAG}` = '{digest}'"
        latest = client.search_runs([experiment], query, ViewType.ALL, max_results=1)
        number = 1 + max((_number_in_name(each) for each in latest), default=0)
        tags = {
            dashboard.ID_TAG: self._identity,
            dashboard.TITLE_TAG: digest,
            dashboard.VERDICT_TAG: Verdict.INSUFFICIENT.value,
        }
        name = title if number == 1 else f"({number}) {title}"
        return client.create_run(experiment, self._header["time"], tags, name)

    def _attach(self, client: MlflowClient, run: Run) -> None:
        """Add our list of runs to the run's experiment if it has none, and set `self.links`."""
        experiment_id = run.info.experiment_id
        self._report_sent = None
        view = dashboard.saved_view(self._header["time"])
        wanted = {dashboard.VIEW_TAG: view, dashboard.KIND_TAG: dashboard.TRAINING_KIND}
        for key in wanted.keys() - client.get_experiment(experiment_id).tags.keys():
            with _unless_refused():
                client.set_experiment_tag(experiment_id, key, wanted[key])
            self._heartbeat()
        self.links = dashboard.links(self._to.store, experiment_id, self.run_id)
        self._attached_to = experiment_id, self.run_id

    def _send(
        self,
        client: MlflowClient,
        run: Run,
        events: list[Event],
        points: list[Metric],
        tags: dict[str, str],
    ) -> None:
        """Send MLflow the metric points and the changed tags, and any new parameters or report."""
        params = []
        if any(event["kind"] == "header" for event in events):
            params = params_of(self._header)
            tags[dashboard.ID_TAG] = self._identity
            if self._link.get("parent"):
                tags["mlflow.parentRunId"] = self._link["parent"]
        changed = {(k, x[:LONGEST_TAG]) for k, x in tags.items() - run.data.tags.items()}
        if changed or points or params:
            run_tags = [RunTag(*tag) for tag in changed]
            client.log_batch(self.run_id, points, params, run_tags, synchronous=True)
            self._heartbeat()
        self._send_report(client)

    def _send_report(self, client: MlflowClient) -> None:
        report = report_to_upload(self._run_dir, self._header)
        if not report.exists():
            return
        written = report.stat().st_mtime_ns
        if written != self._report_sent:
            page = report.read_text(encoding="utf-8")
            client.log_text(self.run_id, page, dashboard.REPORT_ARTIFACT)
            self._report_sent = written
            self._heartbeat()

    def _set_status(
        self, client: MlflowClient, run: Run, start_or_end: Event | None, summary: Summary
    ) -> None:
        """Set MLflow's own status of the run, such as RUNNING or KILLED.

        If the user started the MLflow run, its status is left alone unless training has died.
        """
        if start_or_end and start_or_end["kind"] == "end":
            self._end(client, run, start_or_end)
        elif summary.status == Status.RUNNING:
            is_restarted = start_or_end is not None and self._link["owned"]
            if run.info.status != "RUNNING" and (is_restarted or _was_given_up(run)):
                client.update_run(self.run_id, "RUNNING")
        elif summary.status == Status.SILENT and not self._link["owned"]:
            return  # The user's run may be busy with other work.
        elif summary.status != Status.FINISHED and run.info.status == "RUNNING":
            end_run(client, self.run_id, "KILLED")

    def _summary_tags(self, run: Run, summary: Summary) -> dict[str, str]:
        """Return the tags for the run's outcome and its description."""
        tags = dashboard.outcome_tags(run, summary)
        if summary.heard_at:
            tags[dashboard.LAST_HEARD_TAG] = minute(summary.heard_at)
        report_link = dashboard.artifact_path(
            run.info.experiment_id, self.run_id, dashboard.REPORT_ARTIFACT
        )
        tags[DESCRIPTION_TAG] = describe(
            summary, report_link, run.data.tags.get(DESCRIPTION_TAG, "")
        )
        return tags

    def _end(self, client: MlflowClient, run: Run, ending: Event) -> None:
        """Mark the audit as ended in MLflow. If it finished normally, upload its policies first."""
        tags = {dashboard.STATUS_TAG: ending["status"]}
        is_finished = ending["status"] == Status.FINISHED
        if is_finished:
            digest = upload_outcome(
                client, run, self._run_dir, self._header, ending, self._heartbeat
            )
            # A tag is in the database, so write access to the artifacts cannot swap a policy.
            tags[dashboard.MANIFEST_TAG] = digest
        client.log_batch(self.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
        self._heartbeat()
        was_ended_by_us = _was_given_up(run) and run.info.status == "KILLED"
        was_left_open = bool(ending.get("killed")) and run.info.status == "RUNNING"
        if self._link["owned"] or was_ended_by_us or was_left_open:
            status = "FINISHED" if is_finished else "KILLED"
            end_run(client, self.run_id, status, ending["time"])


def _number_in_name(run: Run) -> int:
    numbered = re.match(r"\((\d{1,9})\) ", run.info.run_name or "")
    return int(numbered[1]) if numbered else 1


def _last_start_or_end(events: list[Event]) -> Event | None:
    """Return the last of these events that starts or ends a stretch of training, if any does."""
    return next((event for event in reversed(events) if event["kind"] in ("start", "end")), None)


def _status_tags(run: Run, summary: Summary, start_or_end: Event | None) -> dict[str, str]:
    """Return a dict with the audit's status tag if that needs setting now, or else an empty dict.

    An audit that has just ended is tagged as running here. `_end` sets its final status later, once
    its files are uploaded.
    """
    if summary.status == Status.SILENT:
        return {dashboard.STATUS_TAG: Status.SILENT.value}
    has_come_back = summary.status == Status.RUNNING and _was_given_up(run)
    if start_or_end or has_come_back:
        # Even an audit that has ended counts as running until MLflow has all its files.
        return {dashboard.STATUS_TAG: Status.RUNNING.value}
    if summary.status == Status.INTERRUPTED:
        return {dashboard.STATUS_TAG: str(summary.status)}
    return {}


def _was_given_up(run: Run) -> bool:
    """Return whether the MLflow run's tags say that its training has died or stopped reporting."""
    return run.data.tags.get(dashboard.STATUS_TAG) in _DEAD_OR_SILENT


def _unsent(client: MlflowClient, run: Run, points: list[Metric]) -> list[Metric]:
    """Return the metric points that the MLflow run does not have yet.

    A database would merge a point that is sent twice, but a file store would keep both.
    """
    keys = {point.key for point in points} & set(run.data.metrics)
    stored = [point for key in keys for point in client.get_metric_history(run.info.run_id, key)]
    known = {(each.key, each.step, each.timestamp) for each in stored}
    return [each for each in points if (each.key, each.step, each.timestamp) not in known]


def _new_alarm_lines(run: Run, summary: Summary, began: int) -> tuple[list[Metric], dict[str, str]]:
    """Return metric points that draw a vertical line at each new hacking alarm, and a tag.

    More evidence may move an alarm a little. The tag, which lists the alarms' steps, follows it. A
    line cannot be erased, so each alarm is drawn only once. `began` is the time at which the audit
    began, which the points take as their timestamp.
    """
    drawn = run.data.tags.get(_ALARMS_TAG, "").replace(",", " ").split()
    new = summary.alarms[len(drawn) :]
    standing = [str(alarm.step) for alarm in summary.alarms]
    lines = [point for alarm in new for point in alarm_line(alarm, began)]
    tags = {} if standing == drawn else {_ALARMS_TAG: ", ".join(standing)}
    return lines, tags


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Ignore MLflow's error if another run has made the same change, or we lack permission."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("BAD_REQUEST", "PERMISSION_DENIED"):
            raise
