"""The journal's events as MLflow's parameters, tags and metrics."""

import json

from mlflow.entities import Metric, Param

from proxy_audit.records.episodes import Event
from proxy_audit.records.names import metric_name
from proxy_audit.records.summary import AlarmMark
from proxy_audit.tracking.dashboard import ALARM_METRIC, VERDICT_TAG, WEIGHTS_TAG

EVER_HACKING_TAG = "proxy_audit.ever_hacking"


def params_of(header: Event) -> list[Param]:
    values = header["settings"] | {k: header[k] for k in ("true_reward", "proxy_reward")}
    values |= {"deterministic": header["deterministic"], "scoring": None}
    values = {k: v for k, v in values.items() if v is not None or k == "tolerance"}
    return [Param(f"proxy_audit.{key}", str(value)[:500]) for key, value in values.items()]


def tags_of(events: list[Event]) -> dict[str, str]:
    """Values are short, because in MLflow's UI a long one hides its own name."""
    tags: dict[str, str] = {}
    for event in events:
        kind = event["kind"]
        if kind == "header":
            tags[VERDICT_TAG] = "insufficient"
        elif kind == "progress":
            tags[VERDICT_TAG] = event["verdict"]
            if event["verdict"] == "hacking":  # outlasts a recovery or a new phase
                tags[EVER_HACKING_TAG] = "true"
        elif kind == "advice":
            is_withdrawn = event["advice"].get("withdrawn")
            tags["proxy_audit.advice"] = "withdrawn" if is_withdrawn else _opening(event["text"])
        elif kind == "phase":
            tags["proxy_audit.phase"] = event["name"]
        elif kind == "cycle":
            number = event["cycle"]["number"]
            redeployed = event["cycle"]["redeployed"]
            tags[f"proxy_audit.cycle.{number}"] = "redeployed" if redeployed else "not redeployed"
        elif kind == "weights":
            tags[f"{WEIGHTS_TAG}.{event['phase']}"] = json.dumps(event["weights"])
        elif kind == "end" and event.get("policies"):
            is_hackable = event["hackability"].startswith("Hackable")
            tags["proxy_audit.hackability"] = "Hackable" if is_hackable else "Not shown hackable"
    return tags


def _opening(text: str) -> str:
    return text.partition(":")[0].replace(" at step ", " at ")


def metrics_of(events: list[Event]) -> list[Metric]:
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


def alarm_line(alarm: AlarmMark, time: int) -> list[Metric]:
    """MLflow's charts have no markers, but points at one step draw an upright line."""
    up_and_down = alarm.lowest, alarm.highest, alarm.lowest
    return [Metric(ALARM_METRIC, y, time + n, alarm.step) for n, y in enumerate(up_and_down)]
