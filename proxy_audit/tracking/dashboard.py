"""This module shapes MLflow's UI: a run's outcome tags, a saved dashboard, and links to both."""

import colorsys
import json
import random
from urllib.parse import quote, urlencode

from mlflow.entities import Run

from proxy_audit.console import command
from proxy_audit.records.summary import Summary
from proxy_audit.tracking.store import TrackingStore
from proxy_audit.uris import is_incomplete

VERDICT_TAG = "proxy_audit.verdict"
STATUS_TAG = "proxy_audit.status"
OUTCOME_TAG = "proxy_audit.outcome"
URGENCY_TAG = "proxy_audit.urgency"
WEIGHTS_TAG = "proxy_audit.weights"
EXPLOITS_TAG = "proxy_audit.exploits"
PROBE_TAG = "proxy_audit.probe"
GATE_TAG = "proxy_audit.gate"
TITLE_TAG = "proxy_audit.title_sha256"
LAST_HEARD_TAG = "proxy_audit.last_heard"
ID_TAG = "proxy_audit.id"
MANIFEST_TAG = "proxy_audit.manifest_sha256"
LONGEST_TAG = 7900
"""A tag's value is kept to this many characters, which is just under MLflow's limit."""
ALARM_METRIC = "chart/alarm line"
HACKABLE_METRIC = "hackability/hackable"
REPORT_ARTIFACT = "audit/report.html"

_COLOUR_TAG = "mlflow.runColor"
# Each colour is a range of hues, in degrees.
_REDS = (-15, 15)
_GREENS = (100, 180)
_PURPLES = (240, 290)
_LIGHTNESS = (0.28, 0.55)
_SATURATION = 0.7

# Without these, a fresh browser lands on a page about language models, or is asked which it wants.
_TRAINING = "workflowType=machine_learning"
KIND_TAG = "mlflow.experimentKind"
TRAINING_KIND = "custom_model_development"

AT_A_GLANCE = {
    "returns/proxy": "at a glance/proxy return",
    "returns/true": "at a glance/true return",
}
"""A run's page sorts its charts by name, so these metrics get second names that come first."""

VIEW_KEY = "proxy_audit_v3"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW_KEY}"
_RETURNS = ["returns/true", "returns/proxy"]
_CHARTS = [["verdict/hacking"], *([each] for each in _RETURNS), [HACKABLE_METRIC]]
_COLUMNS = [OUTCOME_TAG, GATE_TAG, LAST_HEARD_TAG]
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
"""These are default settings for a saved view. Before MLflow 3.15, the page crashes on a view that
lacks any of them."""


def outcome_tags(run: Run, summary: Summary) -> dict[str, str]:
    """Return the MLflow tags that give the run's outcome, its rank by urgency, and its colour.

    MLflow by itself might draw a hacked run in green. A colour that the user chose is left alone.
    """
    urgency = "".join(map(str, summary.urgency))  # MLflow sorts tags as text.
    tags = {OUTCOME_TAG: summary.outcome, URGENCY_TAG: urgency}
    our_colours = [_colour(run, hues) for hues in (_REDS, _GREENS, _PURPLES)]
    old_colour = run.data.tags.get(_COLOUR_TAG)
    if old_colour is None or old_colour in our_colours:
        tags[_COLOUR_TAG] = _colour(run, _hues(summary))
    return tags


def _hues(summary: Summary) -> tuple[int, int]:
    if summary.was_hacked:
        return _REDS
    return _GREENS if summary.is_clean else _PURPLES


def _colour(run: Run, hues: tuple[int, int]) -> str:
    """Return a colour for the run from the range `hues`, in degrees.

    The exact shade follows from the run's id, so that runs with the same outcome look different.
    """
    shade = random.Random(run.info.run_id)
    hue = shade.uniform(*hues) / 360
    lightness = shade.uniform(*_LIGHTNESS)
    rgb = colorsys.hls_to_rgb(hue, lightness, _SATURATION)
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()


def saved_view(created: int) -> str:
    """Return our list of runs as JSON, which MLflow stores in a tag of their experiment.

    `created` is its creation time. The format is internal to MLflow's UI, so
    tests/integration/mlflow/test_dashboard.py guards it.
    """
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
        "selectedColumns": [f"tags.`{tag}`" for tag in _COLUMNS],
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


def list_path(experiment_id: str) -> str:
    return f"#/experiments/{experiment_id}/runs?{_TRAINING}&viewStateShareKey={VIEW_KEY}"


def dashboard_path(experiment_id: str, run_id: str) -> str:
    """Return the URL path of one run's charts, which no other run can crowd out or flatten."""
    return f"#/experiments/{experiment_id}/runs/{run_id}/model-metrics?{_TRAINING}"


def chart_path(experiment_id: str, run_id: str) -> str:
    """Return the URL path of MLflow's chart of the true and proxy returns.

    The path holds all of the chart's settings, so the chart survives a reload of the page.
    """
    state = {
        "runs": [run_id],
        "experiments": [experiment_id],
        "metric": _RETURNS[0],
        "plot_metric_keys": [*_RETURNS, ALARM_METRIC],
    }
    encoded = {key: json.dumps(value, separators=(",", ":")) for key, value in state.items()}
    return f"#/metric?{urlencode(encoded, quote_via=quote)}&x_axis=step&{_TRAINING}"


def artifact_path(experiment_id: str, run_id: str, artifact: str) -> str:
    return f"#/experiments/{experiment_id}/runs/{run_id}/artifacts/{artifact}?{_TRAINING}"


def _how_to_start_ui(store: TrackingStore) -> str:
    if not is_incomplete(str(store)):
        return f"Start MLflow's UI with:\n{command('mlflow', 'ui', '--backend-store-uri', store)}"
    # Other users of the machine could read a secret in a command's arguments.
    return (
        f"Set MLFLOW_BACKEND_STORE_URI to the whole URI of {store}, and start MLflow's UI with:\n"
        f"{command('mlflow', 'ui')}"
    )


def link_to_page(store: TrackingStore, experiment_id: str, run_id: str, artifact: str) -> str:
    """Return the text to print that tells the user how to open one page of a run."""
    paths = {"Report": artifact_path(experiment_id, run_id, artifact)}
    return _links(store, experiment_id, run_id, paths)


def links(store: TrackingStore, experiment_id: str, run_id: str) -> str:
    """Return the text to print that tells the user how to open a run in MLflow's UI."""
    paths = {
        "Dashboard": dashboard_path(experiment_id, run_id),
        "Chart": chart_path(experiment_id, run_id),
        "Report": artifact_path(experiment_id, run_id, REPORT_ARTIFACT),
        "All runs": list_path(experiment_id),
    }
    return _links(store, experiment_id, run_id, paths)


def _links(store: TrackingStore, experiment_id: str, run_id: str, paths: dict[str, str]) -> str:
    if store.is_databricks:
        return f"MLflow run {run_id}, in the experiment {experiment_id} of your workspace"
    opening = f"MLflow run {run_id}"
    server = str(store).rstrip("/")
    if not store.is_server:
        opening = f"{opening}\n  {_how_to_start_ui(store)}"
        server = "http://127.0.0.1:5000"
    return "\n  ".join([opening, *(f"{name}: {server}/{path}" for name, path in paths.items())])
