"""This module asks MLflow for one run, or for the runs of an experiment."""

import calendar
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Run as MlflowRun, ViewType
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats.mlflow_metrics import metrics_handle
from proxy_audit.logs.from_mlflow.addresses import RUN_PREFIX, Labels, Selection
from proxy_audit.logs.from_mlflow.reconciling import OwnAudit, TrackedRun
from proxy_audit.logs.from_mlflow.stored_journal import fetch_journal
from proxy_audit.logs.log import listed
from proxy_audit.records.figures import MINUTE_FORMAT
from proxy_audit.tracking.dashboard import AT_A_GLANCE, LAST_HEARD_TAG, OUTCOME_TAG, PROBE_TAG
from proxy_audit.tracking.destination import offset_in_run
from proxy_audit.tracking.store import TrackingStore, existing_run, is_missing

PAGE_SIZE = 500
"""MLflow is asked for this many runs at a time."""
MOST_RUNS = 20_000
"""An experiment with more runs than this, the deleted ones included, is refused."""
_DIED = ("FAILED", "KILLED")
_UNFINISHED = ("RUNNING", "SCHEDULED")


def single_run(run_id: str, tracking_uri: str | None) -> TrackedRun:
    store = TrackingStore.at(tracking_uri)
    with store.clear_errors():
        run = existing_run(store.client(), run_id)
    return _tracked(store, run, f"{RUN_PREFIX}{run_id}", _own_labels(run), None)


def runs_of_experiment(selection: Selection, tracking_uri: str | None) -> list[TrackedRun]:
    """Return the trainings that a selection names, the oldest first.

    Deleted runs and probes are left out, and so are parent runs that only hold others together. A
    run that failed before it logged anything stays, so that no reward looks better for losing its
    bad seeds.
    """
    store = TrackingStore.at(tracking_uri)
    with store.clear_errors():
        client = store.client()
        experiment_id = _experiment_id(store, client, selection.experiment)
        runs = {run.info.run_id: run for run in _all_runs(client, experiment_id, selection)}
        parents = {run.data.tags.get(MLFLOW_PARENT_RUN_ID) for run in runs.values()}
        labels = {
            run_id: _labels(run, runs)
            for run_id, run in runs.items()
            if run.info.lifecycle_stage == LifecycleStage.ACTIVE and PROBE_TAG not in run.data.tags
        }
        chosen = [
            runs[run_id]
            for run_id in labels
            if selection.selects(labels[run_id])
            and (run_id not in parents or _has_curves(client, runs[run_id]))
        ]
    if not chosen:
        raise AuditError(_none_selected(selection, list(labels.values())))
    chosen.sort(key=lambda run: (run.info.start_time or 0, run.info.run_id))
    return [_tracked(store, run, _name(run), labels[run.info.run_id], selection) for run in chosen]


def _experiment_id(store: TrackingStore, client: MlflowClient, name_or_id: str) -> str:
    experiment = client.get_experiment_by_name(name_or_id)
    if experiment is None and name_or_id.isdecimal():
        try:
            experiment = client.get_experiment(name_or_id)
        except MlflowException as error:
            if not is_missing(error):
                raise
    if experiment is None:
        names = [each.name for each in client.search_experiments(max_results=PAGE_SIZE)]
        raise AuditError(
            f"The MLflow store at {store} has no experiment {name_or_id!r}. Check the name and "
            f"the tracking URI. It has these: {listed(names) or 'none'}."
        )
    if experiment.lifecycle_stage != LifecycleStage.ACTIVE:
        raise AuditError(f"The MLflow experiment {name_or_id!r} has been deleted. Restore it.")
    return str(experiment.experiment_id)


def _all_runs(client: MlflowClient, experiment_id: str, selection: Selection) -> list[MlflowRun]:
    """Return an experiment's runs. The deleted ones are needed too, to tell which are parents."""
    runs: list[MlflowRun] = []
    token = None
    while True:
        # With the oldest first, a run that starts meanwhile does not shift the later pages.
        page = client.search_runs(
            [experiment_id],
            run_view_type=ViewType.ALL,
            max_results=PAGE_SIZE,
            order_by=["attributes.start_time ASC"],
            page_token=token,
        )
        runs += page
        if len(runs) > MOST_RUNS:
            raise AuditError(
                f"The MLflow experiment {selection.experiment!r} is over the limit of "
                f"{MOST_RUNS:,} runs. Name the ones that you want as {RUN_PREFIX}RUN_ID."
            )
        token = page.token
        if not token:
            return runs


def _own_labels(run: MlflowRun) -> dict[str, str]:
    params = {f"params.{key}": value for key, value in run.data.params.items()}
    return params | {f"tags.{key}": value for key, value in run.data.tags.items()}


def _labels(run: MlflowRun, runs: Mapping[str, MlflowRun]) -> Labels:
    """Return a run's params and tags, with those of its ancestors that it lacks itself.

    People often log the reward on a parent run, and only the seed on each of its children.
    """
    labels: dict[str, str] = {}
    seen = set()
    ancestor: MlflowRun | None = run
    while ancestor is not None and ancestor.info.run_id not in seen:
        seen.add(ancestor.info.run_id)
        labels = _own_labels(ancestor) | labels
        ancestor = runs.get(ancestor.data.tags.get(MLFLOW_PARENT_RUN_ID))
    return labels


def _has_curves(client: MlflowClient, run: MlflowRun) -> bool:
    """Return whether a parent run trained too, and did not merely log a summary of its children."""
    histories = (client.get_metric_history(run.info.run_id, name) for name in run.data.metrics)
    return any(len({point.step for point in history}) > 1 for history in histories)


def _none_selected(selection: Selection, labels_by_run: Sequence[Labels]) -> str:
    """Return a message that shows what the runs have in the place of what was asked for."""
    lines = [f"{selection} has no runs to check."]
    known_keys = sorted({key for labels in labels_by_run for key in labels})
    for key in selection.wanted if known_keys else ():
        if values := sorted({labels[key] for labels in labels_by_run if key in labels}):
            lines.append(f"The experiment's values of {key} are: {listed(values)}.")
        else:
            lines.append(f"No run has {key}. The runs have: {listed(known_keys)}.")
    return "\n".join(lines)


def _name(run: MlflowRun) -> str:
    """Return a run's address, which is unique, and its name on one line."""
    address = f"{RUN_PREFIX}{run.info.run_id}"
    title = " ".join((run.info.run_name or "").split())
    return f"{address} ({title})" if title else address


def _tracked(
    store: TrackingStore, run: MlflowRun, name: str, labels: Labels, selection: Selection | None
) -> TrackedRun:
    run_id = run.info.run_id
    metrics = sorted(run.data.metrics.keys() - AT_A_GLANCE.values())
    status = run.info.status
    own_audit = None
    if outcome := run.data.tags.get(OUTCOME_TAG):
        fetch = partial(fetch_journal, store, run_id, offset_in_run(run) or 0)
        own_audit = OwnAudit(outcome, fetch)
    no_metrics = f"{name} has logged no metrics. Its status in MLflow is {status}."
    return TrackedRun(
        name,
        Path(run_id),
        [metrics_handle(store, run_id, metrics, has_died=status in _DIED)] if metrics else [],
        problem=None if metrics else no_metrics,
        uri=f"{RUN_PREFIX}{run_id}",
        metrics=metrics,
        is_running=status in _UNFINISHED,
        heard_at=_heard_at(run),
        own_audit=own_audit,
        labels=labels,
        selection=selection,
    )


def _heard_at(run: MlflowRun) -> float | None:
    try:
        return calendar.timegm(time.strptime(run.data.tags[LAST_HEARD_TAG], MINUTE_FORMAT))
    except (KeyError, ValueError):
        return None
