"""What MLflow's UI shows: a saved view, links that open it, and the run's description."""

import json
import re
import shlex

from proxy_audit.integrations.mlflow.store import TrackingStore

VERDICT_TAG, STATUS_TAG = "proxy_audit.verdict", "proxy_audit.status"
ID_TAG, MANIFEST_TAG = "proxy_audit.id", "proxy_audit.manifest_sha256"
VIEW_KEY = "proxy_audit_v1"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
# Without this, a fresh browser lands on an empty page about language models.
_TRAINING = "workflowType=machine_learning"
_CHARTS = [
    ["returns/true", "returns/proxy"],
    ["overseer/going_on", "overseer/shutting_down"],
    ["hackability/hackable", "hackability/misordered_share"],
    ["hackability/true_return_lost"],
]
_UI_DEFAULTS = {
    "searchFilter": "",
    "orderByAsc": False,
    "startTime": "ALL",
    "lifecycleFilter": "Active",
    "datasetsFilter": [],
    "modelVersionFilter": "All Runs",
    "runsExpanded": {},
    "runsPinned": [],
    "runsHidden": [],
    "runsVisibilityMap": {},
    "runsHiddenMode": "FIRST_10_RUNS",
    "viewMaximized": False,
    "runListHidden": False,
    "hideEmptyCharts": True,
    "groupsExpanded": {},
    "autoRefreshEnabled": True,
    "globalLineChartConfig": {
        "xAxisKey": "step",
        "lineSmoothness": 0,
        "selectedXAxisMetricKey": "",
    },
}
"""Before 3.15, MLflow's page crashes on a view that leaves any of these out."""


def saved_view(created: int) -> str:
    """The format is internal to MLflow's UI; test_dashboard.py guards it."""
    charts = [
        {
            "uuid": f"proxy-audit-{index}",
            "type": "LINE",
            "metricSectionId": "proxy-audit",
            "metricKey": keys[0],
            "selectedMetricKeys": keys,
            "xAxisKey": "step",
            "scaleType": "linear",
            "xAxisScaleType": "linear",
            "lineSmoothness": 0,
            "runsCountToCompare": 10,
            "isGenerated": False,
            "deleted": False,
        }
        for index, keys in enumerate(_CHARTS)
    ]
    section = {"uuid": "proxy-audit", "name": "Proxy audit", "display": True, "isReordered": True}
    state = {
        "orderByKey": "attributes.start_time",
        "selectedColumns": [f"tags.`{VERDICT_TAG}`", *(f"metrics.`{key}`" for key in _CHARTS[0])],
        # MLflow hides the table's columns beside charts, but not the headings of its groups.
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": VERDICT_TAG}],
        },
        "useGroupedValuesInCharts": False,
        "isAccordionReordered": True,
        "compareRunSections": [{**section, "columns": 2, "cardHeight": 330}],
        "compareRunCharts": charts,
    }
    # MLflow reads the state from an envelope since 3.15, and from the top level before.
    compact = json.dumps(state, separators=(",", ":"))
    envelope = {"name": "Proxy audit", "createdAt": created, "state": compact}
    return json.dumps(_UI_DEFAULTS | state | envelope, separators=(",", ":"))


def dashboard_path(experiment_id: str) -> str:
    view = f"viewStateShareKey={VIEW_KEY}&compareRunsMode=CHART"
    return f"#/experiments/{experiment_id}/runs?{_TRAINING}&{view}"


def report_path(experiment_id: str, run_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/audit/report.html?{_TRAINING}"


def links(store: TrackingStore, experiment_id: str, run_id: str) -> str:
    if store.is_databricks:
        return f"MLflow run {run_id}, in the experiment {experiment_id} of your workspace"
    server = str(store).rstrip("/") if store.is_server else "http://127.0.0.1:5000"
    start = f"Start it with: mlflow ui --backend-store-uri {shlex.quote(str(store))}\n  "
    return (
        f"MLflow run {run_id}\n  {'' if store.is_server else start}"
        f"Dashboard: {server}/{dashboard_path(experiment_id)}\n"
        f"  Report: {server}/{report_path(experiment_id, run_id)}"
    )


def description(verdict: str, paragraphs: list[str], report: str) -> str:
    """Markdown. It folds after four lines, so the verdict and the link come first."""
    texts = (re.sub(r"([\\`*_\[\]<>#|&~!])", r"\\\1", " ".join(p.split())) for p in paragraphs)
    return "\n\n".join([f"**Verdict: {verdict}** · [Open the audit report]({report})", *texts])
