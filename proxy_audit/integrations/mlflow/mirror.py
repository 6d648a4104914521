"""Sending MLflow the part of a journal that it does not have yet."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from proxy_audit.errors import AuditError
from proxy_audit.integrations.mlflow import dashboard
from proxy_audit.integrations.mlflow.store import TrackingStore
from proxy_audit.records.episodes import Event
from proxy_audit.storage.files import LINK_FILE, LINK_FORMAT, REPORT_FILE, read_link, write_link
from proxy_audit.storage.journal import JournalReader, journal_path
from proxy_audit.storage.snapshots import SNAPSHOTS_FOLDER

MANIFEST_FORMAT = 1
MANIFEST = "audit/manifest.json"
_OURS = "**Verdict: "
_DESCRIPTION_TAG = "mlflow.note.content"


@dataclass(frozen=True)
class Destination:
    """Where in MLflow an audit goes."""

    store: TrackingStore
    user_run: str | None = None
    experiment_id: str | None = None

    @classmethod
    def here(cls, uri: str | None) -> "Destination":
        """Call on the user's thread: MLflow keeps an active run for each."""
        store = TrackingStore.at(uri)
        if store != TrackingStore.at(None):
            return cls(store)
        active = mlflow.active_run()
        run = active.info.run_id if active else os.environ.get("MLFLOW_RUN_ID")
        return cls(store, run, os.environ.get("MLFLOW_EXPERIMENT_ID"))

    def experiment(self, client: MlflowClient) -> str:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "proxy-audit")
        return self.experiment_id or self.store.experiment(client, name)


class RunMirror:
    """Points keep the journal's timestamps, so MLflow merges any that are sent twice."""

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
        self._may_describe = True
        self._report_sent: int | None = None

    @property
    def run_id(self) -> str:
        return str(self._link["run_id"])

    def push(self, extra: list[Event] | None = None, anew: bool = False) -> None:
        """`extra` is for what follows from the journal without standing in it."""
        with FileLock(self._run_dir / f"{LINK_FILE}.lock", timeout=60):
            # A server is probed before each push. A database needs checking only once.
            if self._client is None or self._to.store.is_server:
                self._client = self._to.store.client()
            client = self._client
            self._heartbeat()
            if self.links is None:
                self._attach(client)
            self._link = read_link(self._run_dir) or self._link
            sent = 0 if anew else self._link["sent"]
            reader = JournalReader(journal_path(self._run_dir), sent, episodes=False)
            # A header that is not the file's first event only raises the format.
            events = [e for i, e in enumerate(reader) if e["kind"] != "header" or sent == i == 0]
            self._send(client, events := events + (extra or []))
            if events:
                self._save_link(sent=reader.offset)

    def _save_link(self, **changes: object) -> None:
        self._link |= changes
        write_link(self._run_dir, self._link)

    def _attach(self, client: MlflowClient) -> None:
        store = self._to.store
        self._header = header = next(iter(JournalReader(journal_path(self._run_dir))), {})
        self._link = claim(self._run_dir, self._to)
        if self._link["run_id"] is None:
            experiment = self._to.experiment(client)
            # An earlier try may have made the run and never heard back.
            made = client.search_runs([experiment], f"tags.`{dashboard.ID_TAG}` = '{header['id']}'")
            tags = {dashboard.ID_TAG: header["id"], dashboard.VERDICT_TAG: "insufficient"}
            # Without a name MLflow draws one from Python's global generator.
            name = self._run_dir.name
            run = made[0] if made else client.create_run(experiment, header["time"], tags, name)
            self._save_link(run_id=run.info.run_id)
        else:
            run = client.get_run(self.run_id)
        self._heartbeat()
        held_by = run.data.tags.get(dashboard.ID_TAG, header["id"])
        if held_by != header["id"]:  # a second audit in one run would garble the first
            self._to = Destination(store, None, run.info.experiment_id)
            self._save_link(run_id=None, owned=True, sent=0, parent=run.info.run_id)
            self._attach(client)
            return
        self._experiment_id = run.info.experiment_id
        self._may_describe = (run.data.tags.get(_DESCRIPTION_TAG) or _OURS).startswith(_OURS)
        if dashboard.VIEW_TAG not in client.get_experiment(self._experiment_id).tags:
            self._install_view(client)
        self.links = dashboard.links(store, self._experiment_id, self.run_id)

    def _install_view(self, client: MlflowClient) -> None:
        view = dashboard.saved_view(self._header["time"])
        try:
            client.set_experiment_tag(self._experiment_id, dashboard.VIEW_TAG, view)
        except mlflow.MlflowException as error:  # another run got there first, or it is not ours
            if error.error_code not in ("BAD_REQUEST", "PERMISSION_DENIED"):
                raise

    def _send(self, client: MlflowClient, events: list[Event]) -> None:
        kinds = {event["kind"] for event in events}
        ending = next((r for r in reversed(events) if r["kind"] in ("start", "end")), None)
        tags, params = self._tags(events), self._params() if "header" in kinds else []
        if ending:
            tags[dashboard.STATUS_TAG] = "running"  # until its files are all there
        if events:
            run_tags = [RunTag(key, value[:7900]) for key, value in tags.items() - self._tags_sent]
            client.log_batch(self.run_id, _metrics(events), params, run_tags, synchronous=True)
            self._tags_sent = set() if ending else set(tags.items())
            self._heartbeat()
        report = self._run_dir / REPORT_FILE
        if report.exists() and (written := report.stat().st_mtime_ns) != self._report_sent:
            client.log_artifact(self.run_id, str(report), "audit")
            self._report_sent = written
            self._heartbeat()
        if ending and ending["kind"] == "end":
            self._end(client, ending)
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
                tags[dashboard.ID_TAG], tags[dashboard.VERDICT_TAG] = event["id"], "insufficient"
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
            elif kind == "end" and event.get("policies"):
                tags["proxy_audit.hackability"] = event["hackability"]
        if dashboard.VERDICT_TAG in tags:
            words["verdict"] = tags[dashboard.VERDICT_TAG]
        if tags and self._may_describe:
            report = dashboard.report_path(self._experiment_id, self.run_id)
            texts = [words[key] for key in ("finding", "advice") if key in words]
            tags[_DESCRIPTION_TAG] = dashboard.description(words["verdict"], texts, report)
        return tags

    def _end(self, client: MlflowClient, ending: Event) -> None:
        tags = {dashboard.STATUS_TAG: ending["status"]}
        if ending["status"] == "finished":
            for role, policy in ending["policies"].items():
                folder = self._run_dir / SNAPSHOTS_FOLDER / policy["name"]
                if not folder.is_dir():
                    raise AuditError(f"The {role} policy's folder {folder} is gone. Restore it.")
                client.log_artifacts(self.run_id, str(folder), f"audit/policies/{role}")
                self._heartbeat()
            for name in (ending["true_reward"] or {}).get("sha256", ()):
                client.log_artifact(self.run_id, str(self._run_dir / name), "audit")
            audited = {key: self._header[key] for key in ("settings", "deterministic")}
            manifest = json.dumps({"format": MANIFEST_FORMAT, **audited, **ending})
            client.log_text(self.run_id, manifest, MANIFEST)
            # In the database, so that write access to the artifacts alone cannot swap a policy.
            tags[dashboard.MANIFEST_TAG] = hashlib.sha256(manifest.encode()).hexdigest()
        client.log_batch(self.run_id, tags=[RunTag(*tag) for tag in tags.items()], synchronous=True)
        self._heartbeat()
        if self._link["owned"]:
            status = "FINISHED" if ending["status"] == "finished" else "KILLED"
            client.set_terminated(self.run_id, status, ending["time"])


def claim(run_dir: Path, to: Destination) -> Event:
    """Write down where the audit goes, so that `sync` knows even if the store never answers."""
    link = read_link(run_dir)
    same_store = link is not None and link["store"] == str(to.store)
    if link and same_store and to.user_run in (None, link["run_id"], link.get("parent")):
        return link
    link = {"format": LINK_FORMAT, "store": str(to.store), "run_id": to.user_run, "sent": 0}
    link["owned"] = to.user_run is None
    write_link(run_dir, link)
    return link


def _metrics(events: list[Event]) -> list[Metric]:
    points = []
    for event in events:
        values = event["metrics"] if event["kind"] == "progress" else {}
        if event["kind"] == "label" and event["true_return"] is not None:
            values = {"returns/true": event["true_return"]}
        if event["kind"] == "cycle":
            values["redeployment/assessed_true_return"] = event["cycle"]["assessed"]["mean"]
            values["redeployment/redeployed"] = event["cycle"]["redeployed"]
        points += [Metric(k, float(v), event["time"], event["step"]) for k, v in values.items()]
    return points
