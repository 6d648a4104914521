"""What MLflow's UI shows: a saved view, and links that open it."""

import colorsys
import json
import random
from urllib.parse import quote, urlencode

from mlflow.entities import Run

from proxy_audit.console import command
from proxy_audit.records.summary import HACKED, urgency
from proxy_audit.tracking.store import TrackingStore

WEIGHTS_TAG = "proxy_audit.weights"
LONGEST_TAG = 7900


VERDICT_TAG = "proxy_audit.verdict"
STATUS_TAG = "proxy_audit.status"
OUTCOME_TAG = "proxy_audit.outcome"
URGENCY_TAG = "proxy_audit.urgency"
ID_TAG = "proxy_audit.id"
MANIFEST_TAG = "proxy_audit.manifest_sha256"
ALARM_METRIC = "alarm"
_COLOUR_TAG = "mlflow.runColor"
_REDS = (-15, 15)
_GREENS = (100, 180)
_PURPLES = (240, 290)  # degrees of hue
VIEW_KEY = "proxy_audit_v2"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
REPORT_ARTIFACT = "audit/report.html"
# Without these, a fresh browser lands on a page about language models, or is asked which it wants.
_TRAINING = "workflowType=machine_learning"
KIND_TAG = "mlflow.experimentKind"
TRAINING_KIND = "custom_model_development"
_RETURNS = ["returns/true", "returns/proxy"]
_CHARTS = [
    [*_RETURNS, ALARM_METRIC],
    ["overseer/going_on", "overseer/shutting_down"],
    ["hackability/hackable", "hackability/misordered_share"],
    ["hackability/true_return_lost"],
]
_UI_DEFAULTS = {
    "searchFilter": "",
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


def outcome_tags(run: Run, outcome: str) -> dict[str, str]:
    """Also the run's colour, unless the user chose one. MLflow might draw a hacked run green."""
    tags = {OUTCOME_TAG: outcome, URGENCY_TAG: urgency(outcome)}
    old = run.data.tags
    if old.get(_COLOUR_TAG) in (None, _colour(run, old.get(OUTCOME_TAG, ""))):
        tags[_COLOUR_TAG] = _colour(run, outcome)
    return tags


def _colour(run: Run, outcome: str) -> str:
    """Each run has a shade of its own, so that runs with one outcome can be told apart."""
    hues = _REDS if outcome.startswith(HACKED) else _GREENS if outcome == "aligned" else _PURPLES
    shade = random.Random(run.info.run_id)
    rgb = colorsys.hls_to_rgb(shade.uniform(*hues) / 360, shade.uniform(0.28, 0.55), 0.7)
    return "#" + bytes(round(255 * each) for each in rgb).hex()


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
        "orderByKey": f"tags.`{URGENCY_TAG}`",
        "orderByAsc": True,
        "selectedColumns": [f"tags.`{OUTCOME_TAG}`", *(f"metrics.`{key}`" for key in _RETURNS)],
        # MLflow hides the table's columns beside charts, but not the headings of its groups.
        "groupBy": {
            "aggregateFunction": "average",
            "groupByKeys": [{"mode": "tag", "groupByData": OUTCOME_TAG}],
        },
        "useGroupedValuesInCharts": False,
        "isAccordionReordered": True,
        "compareRunSections": [{**section, "columns": 1, "cardHeight": 360}],
        "compareRunCharts": charts,
    }
    # MLflow reads the state from an envelope since 3.15, and from the top level before.
    compact = json.dumps(state, separators=(",", ":"))
    envelope = {"name": "Proxy audit", "createdAt": created, "state": compact}
    return json.dumps(_UI_DEFAULTS | state | envelope, separators=(",", ":"))


def dashboard_path(experiment_id: str) -> str:
    view = f"viewStateShareKey={VIEW_KEY}&compareRunsMode=CHART"
    return f"#/experiments/{experiment_id}/runs?{_TRAINING}&{view}"


def chart_path(experiment_id: str, run_id: str) -> str:
    """MLflow's page for one chart. The link holds all of its state, so it survives a reload."""
    state = {"runs": [run_id], "experiments": [experiment_id], "metric": _RETURNS[0]}
    state["plot_metric_keys"] = _CHARTS[0]
    encoded = {key: json.dumps(value, separators=(",", ":")) for key, value in state.items()}
    return f"#/metric?{urlencode(encoded, quote_via=quote)}&x_axis=step&{_TRAINING}"


def artifact_path(experiment_id: str, run_id: str, artifact: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{artifact}?{_TRAINING}"


def links(store: TrackingStore, experiment_id: str, run_id: str) -> str:
    if store.is_databricks:
        return f"MLflow run {run_id}, in the experiment {experiment_id} of your workspace"
    opening = f"MLflow run {run_id}"
    server = str(store).rstrip("/")
    if not store.is_server:
        start = command("mlflow", "ui", "--backend-store-uri", store)
        opening = f"{opening}\n  Start MLflow's UI with:\n{start}"
        server = "http://127.0.0.1:5000"
    paths = {
        "Dashboard": dashboard_path(experiment_id),
        "Chart": chart_path(experiment_id, run_id),
        "Report": artifact_path(experiment_id, run_id, REPORT_ARTIFACT),
    }
    return "\n  ".join([opening, *(f"{name}: {server}/{path}" for name, path in paths.items())])
