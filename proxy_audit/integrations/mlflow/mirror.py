"""Sending MLflow the part of a journal that it does not have yet."""

import json
import os
from collections.abc import Callable
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException

from proxy_audit.integrations.mlflow import dashboard
from proxy_audit.integrations.mlflow.destination import (
    JOURNAL_TAG,
    Destination,
    claim,
    has_parted,
    journal_mark,
    new_link,
    offset_in_run,
)
from proxy_audit.integrations.mlflow.store import is_missing
from proxy_audit.integrations.mlflow.uploads import upload_outcome
from proxy_audit.integrations.mlflow.weights import LONGEST_TAG, WEIGHTS_TAG
from proxy_audit.records.episodes import Event
from proxy_audit.records.names import metric_name
from proxy_audit.storage.files import REPORT_FILE
from proxy_audit.storage.journal import JournalReader, journal_path
from proxy_audit.storage.link import LINK_FILE, read_link, write_link
from proxy_audit.storage.locks import file_lock

_OURS = "**Verdict: "
_DESCRIPTION_TAG = "mlflow.note.content"


class RunMirror:
    """Points keep the journal's timestamps, by which any that were sent already are known."""

    def __init__(
        self, run_dir: Path, to: Destination, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self.links: str | None = None
        self._run_dir, self._to, self._heartbeat = run_dir, to, heartbeat
        self._client: MlflowClient | None = None
        self._tags_sent: set[tuple[str, str]] = set()
        self._link: Event = {}
        self._header: Event = {}
        self._experiment_id = ""
        self._attached_to: tuple[str, str] | None = None
        self._may_describe = True
        self._report_sent: int | None = None

    @property
    def run_id(self) -> str:
        return str(self._link["run_id"])

    @property
    def _identity(self) -> str:
        return str(self._link.get("id", self._header["id"]))

    def push(self, extra: list[Event] | None = None, anew: bool = False) -> None:
        """`extra` is for what follows from the journal without standing in it."""
        with file_lock(self._run_dir / f"{LINK_FILE}.lock", timeout=60):
            # A server is probed before each push. A database needs checking only once.
            if self._client is None or self._to.store.is_server:
                self._client = self._to.store.client()
            client = self._client
            run = self._own_run(client)
            if (run.info.experiment_id, run.info.run_id) != self._attached_to:
                self._attach(client, run)
            sent = 0 if anew else self._link["sent"]
            reader = JournalReader(journal_path(self._run_dir), sent, episodes=False)
            # A header that is not the file's first event only raises the format.
            events = [e for i, e in enumerate(reader) if e["kind"] != "header" or sent == i == 0]
            points = _metrics(events := events + (extra or []))
            if offset_in_run(run) != sent:  # it may have some of them already
                points = _unsent(client, run, points)
            self._send(client, run, events, points, journal_mark(self._run_dir, reader.offset))
            if events:
                self._save_link(sent=reader.offset)

    def _save_link(self, **changes: object) -> None:
        self._link |= changes
        write_link(self._run_dir, self._link)

    def _own_run(self, client: MlflowClient) -> Run:
        """A new one takes the place of one that was deleted or holds another folder's training."""
        if not self._link:
            self._header = next(iter(JournalReader(journal_path(self._run_dir))), {})
            self._link = claim(self._run_dir, self._to)
        self._link = read_link(self._run_dir) or self._link
        while True:
            run = self._linked_run(client)
            self._heartbeat()
            identity, parent = self._link.get("id"), None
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

    def _linked_run(self, client: MlflowClient) -> Run | None:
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
        # Without a name MLflow draws one from Python's global generator.
        name = self._run_dir.name
        run = made[0] if made else client.create_run(experiment, self._header["time"], tags, name)
        self._save_link(run_id=run.info.run_id)
        return run

    def _attach(self, client: MlflowClient, run: Run) -> None:
        self._experiment_id, self._tags_sent, self._report_sent = (
            run.info.experiment_id,
            set(),
            None,
        )
        self._may_describe = (run.data.tags.get(_DESCRIPTION_TAG) or _OURS).startswith(_OURS)
        if dashboard.VIEW_TAG not in client.get_experiment(self._experiment_id).tags:
            self._install_view(client)
        self.links = dashboard.links(self._to.store, self._experiment_id, self.run_id)
        self._attached_to = self._experiment_id, self.run_id

    def _install_view(self, client: MlflowClient) -> None:
        view = dashboard.saved_view(self._header["time"])
        try:
            client.set_experiment_tag(self._experiment_id, dashboard.VIEW_TAG, view)
        except MlflowException as error:  # another run got there first, or it is not ours
            if error.error_code not in ("BAD_REQUEST", "PERMISSION_DENIED"):
                raise

    def _send(
        self, client: MlflowClient, run: Run, events: list[Event], points: list[Metric], mark: str
    ) -> None:
        kinds = {event["kind"] for event in events}
        ending = next((r for r in reversed(events) if r["kind"] in ("start", "end")), None)
        tags, params = self._tags(events), self._params() if "header" in kinds else []
        if ending:
            tags[dashboard.STATUS_TAG] = "running"  # until its files are all there
        if events:
            tags[JOURNAL_TAG] = mark
            run_tags = [RunTag(key, x[:LONGEST_TAG]) for key, x in tags.items() - self._tags_sent]
            client.log_batch(self.run_id, points, params, run_tags, synchronous=True)
            self._tags_sent = set() if ending else set(tags.items())
            self._heartbeat()
        report = self._run_dir / REPORT_FILE
        if report.exists() and (written := report.stat().st_mtime_ns) != self._report_sent:
            client.log_artifact(self.run_id, str(report), "audit")
            self._report_sent = written
            self._heartbeat()
        if ending and ending["kind"] == "end":
            self._end(client, run, ending)
        elif ending and self._link["owned"] and "header" not in kinds:
            client.update_run(self.run_id, "RUNNING")

    def _params(self) -> list[Param]:
        header = self._header
        values = header["settings"] | {k: header[k] for k in ("true_reward", "proxy_reward")}
        values |= {"deterministic": header["deterministic"], "scoring": None}
        values = {k: v for k, v in values.items() if v is not None or k == "tolerance"}
        return [Param(f"proxy_audit.{key}", str(value)[:500]) for key, value in values.items()]

    def _tags(self, events: list[Event]) -> dict[str, str]:
        tags: dict[str, str] = {}
        words = self._link.setdefault("words", {})
        for event in events:
            kind = event["kind"]
            if kind == "header":
                tags[dashboard.ID_TAG], tags[dashboard.VERDICT_TAG] = self._identity, "insufficient"
                if self._link.get("parent"):
                    tags["mlflow.parentRunId"] = self._link["parent"]
            elif kind == "progress":
                tags[dashboard.VERDICT_TAG], words["finding"] = event["verdict"], event["finding"]
                if event["verdict"] == "hacking":  # outlasts a recovery or a new phase
                    tags["proxy_audit.ever_hacking"] = "true"
            elif kind == "advice":
                tags["proxy_audit.advice"] = words["advice"] = event["text"]
            elif kind == "phase":
                tags["proxy_audit.phase"] = event["name"]
                words.pop("advice", None)
            elif kind == "cycle":
                tags[f"proxy_audit.cycle.{event['cycle']['number']}"] = event["text"]
            elif kind == "weights":
                tags[f"{WEIGHTS_TAG}.{event['phase']}"] = json.dumps(event["weights"])
            elif kind == "end" and event.get("policies"):
                tags["proxy_audit.hackability"] = event["hackability"]
        if dashboard.VERDICT_TAG in tags:
            words["verdict"] = tags[dashboard.VERDICT_TAG]
        if tags and self._may_describe:
            report = dashboard.report_path(self._experiment_id, self.run_id)
            texts = [words[key] for key in ("finding", "advice") if key in words]
            tags[_DESCRIPTION_TAG] = dashboard.description(words["verdict"], texts, report)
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
        if self._link["owned"]:
            status = "FINISHED" if ending["status"] == "finished" else "KILLED"
            client.set_terminated(self.run_id, status, ending["time"])


def _unsent(client: MlflowClient, run: Run, points: list[Metric]) -> list[Metric]:
    """A database would merge a point that is sent twice, but a file store keeps both."""
    keys = {point.key for point in points} & set(run.data.metrics)
    stored = [point for key in keys for point in client.get_metric_history(run.info.run_id, key)]
    known = {(each.key, each.step, each.timestamp) for each in stored}
    return [each for each in points if (each.key, each.step, each.timestamp) not in known]


def _metrics(events: list[Event]) -> list[Metric]:
    points = []
    for event in events:
        values = event["metrics"] if event["kind"] == "progress" else {}
        if event["kind"] == "label" and event["true_return"] is not None:
            values = {"returns/true": event["true_return"]}
        if event["kind"] == "evaluation":
            means = {name: event[name] for name in ("true", "proxy") if event[name] is not None}
            values = {f"{metric_name(event['name'])}/{name}": x for name, x in means.items()}
        if event["kind"] == "cycle":
            values["redeployment/assessed_true_return"] = event["cycle"]["assessed"]["mean"]
            values["redeployment/redeployed"] = event["cycle"]["redeployed"]
        points += [Metric(k, float(v), event["time"], event["step"]) for k, v in values.items()]
    return list(dict.fromkeys(points))
