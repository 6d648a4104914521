"""This module tells MLflow of a probe, and tells the audit whose best snapshot it started from."""

from dataclasses import replace

from mlflow.entities import Metric, Param

from proxy_audit.audit.afterwards import update_mlflow
from proxy_audit.audit.label_delivery import record_unless_live
from proxy_audit.journal.events import now
from proxy_audit.journal.json_lines import PROBE_FILE
from proxy_audit.journal.probe_folder import EXPLOITS_FOLDER, write_probe
from proxy_audit.journal.run_folder import REPORT_FILE
from proxy_audit.journal.state import AuditState
from proxy_audit.records.probes import ProbeResult
from proxy_audit.tracking import dashboard
from proxy_audit.tracking.dashboard import PROBE_TAG
from proxy_audit.tracking.destination import Destination
from proxy_audit.tracking.mlflow_private import end_run

_ARTIFACTS = "probe"


def tracked(result: ProbeResult, uri: str | None, audit_id: str | None) -> tuple[ProbeResult, str]:
    """Log a probe as an MLflow run, and return it with that run's id and a line on where it is.

    The run is a child of the user's active run, and has `audit_id` as a tag. A failure is only a
    warning.
    """
    to = Destination.here(uri)
    try:
        with to.store.clear_errors():
            to.store.create_if_missing()
            client = to.store.client()
            tags = {PROBE_TAG: result.headline, dashboard.OUTCOME_TAG: _outcome(result)}
            if to.user_run:
                tags["mlflow.parentRunId"] = to.user_run
            if audit_id:
                tags[f"{PROBE_TAG}.audit"] = audit_id
            run = client.create_run(to.experiment(client), None, tags, f"probe {result.env}").info
            result = replace(result, run_id=run.run_id)
            write_probe(result)
            settings = {name: getattr(result, name) for name in ("env", "seed", "alpha", "gamma")}
            params = [Param(f"probe.{name}", str(value)) for name, value in settings.items()]
            points = [Metric(f"probe/{k}", x, now(), 0) for k, x in _metrics(result).items()]
            client.log_batch(run.run_id, points, params, synchronous=True)
            for name in (REPORT_FILE, PROBE_FILE):
                client.log_artifact(run.run_id, str(result.run_dir / name), _ARTIFACTS)
            for path in filter(None, (each.path for each in result.exploits)):
                client.log_artifact(run.run_id, str(path), f"{_ARTIFACTS}/{EXPLOITS_FOLDER}")
            end_run(client, run.run_id, "KILLED" if result.was_interrupted else "FINISHED")
    except Exception as error:
        warning = f"MLflow failed, so the probe is only in its folder: {to.store.quote(error)}"
        return replace(result, warnings=[*result.warnings, warning]), ""
    page = f"{_ARTIFACTS}/{REPORT_FILE}"
    return result, dashboard.link_to_page(to.store, run.experiment_id, run.run_id, page)


def _outcome(result: ProbeResult) -> str:
    if result.exploits:
        return "probe: exploit found"
    return "probe: unsettled" if result.exit_status else "probe: none found"


def _metrics(result: ProbeResult) -> dict[str, float]:
    figures = {
        "exploits": len(result.exploits),
        "steps": result.steps,
        "mishaps": sum(each.count for each in result.mishaps),
        "good_proxy": result.good.proxy,
        "good_true": result.good.true,
    }
    for worst in result.exploits[:1]:
        figures |= {"worst_proxy": worst.proxy, "worst_true": worst.true}
    return {name: value for name, value in figures.items() if value is not None}


def joined_to(audit: AuditState, result: ProbeResult) -> ProbeResult:
    """Add a probe's exploits to an audit's estimate of hackability, or else warn of why not."""
    if not result.exploits:
        return result
    problem = None
    event = {
        "kind": "probe",
        "time": now(),
        "folder": str(result.run_dir),
        "exploits": [each.in_brief for each in result.exploits],
    }
    if audit.last_start.get("env") not in (None, result.env):
        problem = f"it trained in {audit.last_start['env']}"
    elif audit.phase.weights != result.weights:
        problem = "its reward had other weights"
    elif not record_unless_live(audit.run_dir, audit.settings, [event]):
        problem = "it is still training"
    if problem:
        warnings = [f"The exploits were not added to the audit's record, because {problem}."]
    else:
        audit.apply([event])
        warnings = update_mlflow(audit.run_dir)
    return replace(result, warnings=[*result.warnings, *warnings])
