"""Sending MLflow the part of a journal that it does not have yet."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Run, RunTag
from mlflow.exceptions import MlflowException

from proxy_audit.journal.json_lines import JournalReader, journal_path
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.mlflow_link import LINK_FILE, read_link, write_link
from proxy_audit.journal.run_folder import REPORT_FILE
from proxy_audit.records.episodes import Event
from proxy_audit.records.summary import Summary
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.dashboard import LONGEST_TAG
from proxy_audit.tracking.description import DESCRIPTION_TAG, describe, is_ours
from proxy_audit.tracking.destination import (
    JOURNAL_TAG,
    Destination,
    claim,
    has_parted,
    journal_mark,
    new_link,
    offset_in_run,
)
from proxy_audit.tracking.mlflow_private import end_run
from proxy_audit.tracking.store import is_missing
from proxy_audit.tracking.translation import alarm_line, metrics_of, params_of, tags_of
from proxy_audit.tracking.uploads import upload_outcome

LAST_HEARD_TAG = "proxy_audit.last_heard"
_ALARMS_TAG = "proxy_audit.alarm_steps"


class RunMirror:
    """Points keep the journal's timestamps, by which any that were sent already are known."""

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
        return str(self._link.get("id", self._header["id"]))

    def push(
        self,
        summary: Summary,
        heard_at: float,
        extra: list[Event] | None = None,
        anew: bool = False,
    ) -> None:
        """`extra` is for what follows from the journal without standing in it."""
        with file_lock(self._run_dir / f"{LINK_FILE}.lock", timeout=60):
            # A server is probed before each push. A database needs checking only once.
            if self._client is None or self._to.store.is_server:
                self._client = self._to.store.client()
            client = self._client
            run = self._own_run(client, summary.title)
            if (run.info.experiment_id, run.info.run_id) != self._attached_to:
                self._attach(client, run)
            sent = 0 if anew else self._link["sent"]
            reader = JournalReader(journal_path(self._run_dir), sent, episodes=False)
            # A header that is not the file's first event only raises the format.
            events = [e for i, e in enumerate(reader) if e["kind"] != "header" or sent == i == 0]
            points = metrics_of(events := events + (extra or []))
            if offset_in_run(run) != sent:  # it may have some of them already
                points = _unsent(client, run, points)
            lines, tags = _new_alarm_lines(run, summary, self._header["time"])
            points += lines
            tags |= tags_of(events) | self._summary_tags(run, summary, heard_at)
            ending = next((e for e in reversed(events) if e["kind"] in ("start", "end")), None)
            if ending or (summary.status == "running" and _was_given_up(run)):
                tags[dashboard.STATUS_TAG] = "running"  # until its files are all there
            elif summary.status in ("interrupted", "silent"):
                tags[dashboard.STATUS_TAG] = summary.status
            if events:
                tags[JOURNAL_TAG] = journal_mark(self._run_dir, reader.offset)
            self._send(client, run, events, points, tags)
            self._set_status(client, run, ending, summary)
            if events:
                self._save_link(sent=reader.offset)

    def _save_link(self, **changes: object) -> None:
        self._link |= changes
        write_link(self._run_dir, self._link)

    def _own_run(self, client: MlflowClient, title: str) -> Run:
        """A new one takes the place of one that was deleted or holds another folder's training."""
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
                    parent = run.info.run_id  # a second audit in one run would garble the first
                elif has_parted(run, self._run_dir):
                    identity = os.urandom(16).hex()
                else:
                    return run
                self._to = Destination(self._to.store, None, run.info.experiment_id)
            self._link = new_link(self._to, identity)
            self._save_link(parent=parent)

    def _linked_run(self, client: MlflowClient, title: str) -> Run | None:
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
        tags = {dashboard.ID_TAG: self._identity, dashboard.VERDICT_TAG: "insufficient"}
        run = made[0] if made else client.create_run(experiment, self._header["time"], tags, title)
        self._save_link(run_id=run.info.run_id)
        return run

    def _attach(self, client: MlflowClient, run: Run) -> None:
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
        params = []
        if any(event["kind"] == "header" for event in events):
            params = params_of(self._header)
            tags[dashboard.ID_TAG] = self._identity
            if self._link.get("parent"):
                tags["mlflow.parentRunId"] = self._link["parent"]
        tags = {key: value[:LONGEST_TAG] for key, value in tags.items()}
        if (changed := tags.items() - run.data.tags.items()) or points or params:
            run_tags = [RunTag(*tag) for tag in changed]
            client.log_batch(self.run_id, points, params, run_tags, synchronous=True)
            self._heartbeat()
        report = self._run_dir / REPORT_FILE
        if report.exists() and (written := report.stat().st_mtime_ns) != self._report_sent:
            client.log_artifact(self.run_id, str(report), "audit")
            self._report_sent = written
            self._heartbeat()

    def _set_status(
        self, client: MlflowClient, run: Run, ending: Event | None, summary: Summary
    ) -> None:
        """MLflow's own. A user's run is left to the user, unless its training has died."""
        if ending and ending["kind"] == "end":
            self._end(client, run, ending)
        elif summary.status == "running":
            is_restarted = ending and self._link["owned"]
            if run.info.status != "RUNNING" and (is_restarted or _was_given_up(run)):
                client.update_run(self.run_id, "RUNNING")
        elif summary.status == "silent" and not self._link["owned"]:
            return  # the user's run may be busy with other work
        elif summary.status != "finished" and run.info.status == "RUNNING":
            end_run(client, self.run_id, "KILLED")

    def _summary_tags(self, run: Run, summary: Summary, heard_at: float) -> dict[str, str]:
        tags = dashboard.outcome_tags(run, summary) | {LAST_HEARD_TAG: _minute(heard_at)}
        if is_ours(old := run.data.tags.get(DESCRIPTION_TAG, "")):
            where = run.info.experiment_id, self.run_id, dashboard.REPORT_ARTIFACT
            tags[DESCRIPTION_TAG] = describe(summary, dashboard.artifact_path(*where), old)
        return tags

    def _end(self, client: MlflowClient, run: Run, ending: Event) -> None:
        tags = {dashboard.STATUS_TAG: ending["status"]}
        if ending["status"] == "finished":
            digest = upload_outcome(
                client, run, self._run_dir, self._header, ending, self._heartbeat
            )
            # In the database, so that write access to the artifacts alone cannot swap a policy.
            tags[dashboard.MANIFEST_TAG] = digest
        client.log_batch(self.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
        self._heartbeat()
        is_ours_to_end = self._link["owned"] or (_was_given_up(run) and run.info.status == "KILLED")
        if is_ours_to_end or (ending.get("killed") and run.info.status == "RUNNING"):
            status = "FINISHED" if ending["status"] == "finished" else "KILLED"
            end_run(client, self.run_id, status, ending["time"])


def _minute(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def _was_given_up(run: Run) -> bool:
    """Return whether an earlier push has marked the run as dead or silent."""
    return run.data.tags.get(dashboard.STATUS_TAG) in ("interrupted", "silent")


def _unsent(client: MlflowClient, run: Run, points: list[Metric]) -> list[Metric]:
    """A database would merge a point that is sent twice, but a file store keeps both."""
    keys = {point.key for point in points} & set(run.data.metrics)
    stored = [point for key in keys for point in client.get_metric_history(run.info.run_id, key)]
    known = {(each.key, each.step, each.timestamp) for each in stored}
    return [each for each in points if (each.key, each.step, each.timestamp) not in known]


def _new_alarm_lines(run: Run, summary: Summary, began: int) -> tuple[list[Metric], dict[str, str]]:
    """With the tag that lists them. Later looks may move an alarm, but a line cannot be erased."""
    drawn = run.data.tags.get(_ALARMS_TAG, "").replace(",", " ").split()
    new = summary.alarms[len(drawn) :]
    standing = drawn[: len(summary.alarms)] + [str(alarm.step) for alarm in new]
    lines = [point for alarm in new for point in alarm_line(alarm, began)]
    return lines, {} if standing == drawn else {_ALARMS_TAG: ", ".join(standing)}


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Another run may have got there first, or the user may not be allowed to."""
    try:
        yield
    except MlflowException as error:
        if error.error_code not in ("BAD_REQUEST", "PERMISSION_DENIED"):
            raise
