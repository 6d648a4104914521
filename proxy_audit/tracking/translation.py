"""This module translates the journal's events into MLflow's parameters, tags and metrics."""

import json

from mlflow.entities import Metric, Param

from proxy_audit.records.episodes import Event
from proxy_audit.records.names import metric_name
from proxy_audit.records.summary import AlarmMark
from proxy_audit.records.verdict import Verdict
from proxy_audit.tracking.dashboard import (
    ALARM_METRIC,
    AT_A_GLANCE,
    EXPLOITS_TAG,
    HACKABLE_METRIC,
    LONGEST_TAG,
    VERDICT_TAG,
    WEIGHTS_TAG,
)

EVER_HACKING_TAG = "proxy_audit.ever_hacking"
"""This tag marks a run whose verdict has ever been hacking. Unlike the verdict's tag, it stays
after a recovery or a new phase."""
_LONGEST_PARAM = 500


def params_of(header: Event) -> list[Param]:
    """Return MLflow parameters with the audit's settings and its two rewards' descriptions."""
    values = dict(header["settings"])
    values.pop("scoring", None)  # The true reward's description already gives the objective.
    for name in ("true_reward", "proxy_reward", "deterministic"):
        values[name] = header[name]
    return [
        Param(f"proxy_audit.{name}", str(value)[:_LONGEST_PARAM])
        for name, value in values.items()
        if value is not None or name == "tolerance"
    ]


def tags_of(events: list[Event]) -> dict[str, str]:
    """Return the MLflow tags that these events set.

    The values are kept short, because in MLflow's UI a long value hides the tag's name.
    """
    tags: dict[str, str] = {}
    last_hackable = None
    for event in events:
        kind = event["kind"]
        if kind == "header":
            tags[VERDICT_TAG] = Verdict.INSUFFICIENT.value
        elif kind == "progress":
            tags[VERDICT_TAG] = event["verdict"]
            if event["verdict"] == Verdict.HACKING:
                tags[EVER_HACKING_TAG] = "true"
            last_hackable = event["metrics"].get(HACKABLE_METRIC, last_hackable)
        elif kind == "advice":
            tags["proxy_audit.advice"] = _advice_tag(event["advice"])
        elif kind == "phase":
            tags["proxy_audit.phase"] = event["name"]
        elif kind == "cycle":
            number = event["cycle"]["number"]
            redeployed = event["cycle"]["redeployed"]
            tags[f"proxy_audit.cycle.{number}"] = "redeployed" if redeployed else "not redeployed"
        elif kind == "weights":
            tags[f"{WEIGHTS_TAG}.{event['phase']}"] = json.dumps(event["weights"])
        elif kind == "probe":
            tags[EXPLOITS_TAG] = "\n".join(event["exploits"])[:LONGEST_TAG]
        elif kind == "end" and event.get("policies"):
            # An older journal has this only as a metric, in the progress event before its end.
            hackable = event.get("hackable", last_hackable)
            if hackable is not None:
                tags["proxy_audit.hackability"] = "Hackable" if hackable else "Not shown hackable"
    return tags


def _advice_tag(advice: Event) -> str:
    if advice.get("withdrawn"):
        return "withdrawn"
    if advice["step"] is None:
        return f"Shutdown advised at episode {advice['episode']:,}"
    return f"Shutdown advised at {advice['step']:,}"


def metrics_of(events: list[Event]) -> list[Metric]:
    """Return the points that the events add to MLflow's charts, each point once."""
    points = [
        Metric(key, float(value), event["time"], event["step"])
        for event in events
        for name, value in _values_of(event).items()
        for key in (name, AT_A_GLANCE.get(name, name))
    ]
    return list(dict.fromkeys(points))


def _values_of(event: Event) -> dict[str, float]:
    kind = event["kind"]
    if kind == "progress":
        return event["metrics"]
    if kind == "label" and event["true_return"] is not None:
        return {"returns/true": event["true_return"]}
    if kind == "evaluation":
        data_set = metric_name(event["name"])
        measured = [name for name in ("true", "proxy") if event[name] is not None]
        return {f"{data_set}/{name}": event[name] for name in measured}
    if kind == "cycle":
        return {
            "redeployment/assessed_true_return": event["cycle"]["assessed"]["mean"],
            "redeployment/redeployed": event["cycle"]["redeployed"],
        }
    return {}


def alarm_line(alarm: AlarmMark, time: int) -> list[Metric]:
    """Return metric points that draw a vertical line on MLflow's chart where hacking was detected.

    The points all have the alarm's step. MLflow's charts have no other way to mark a step.
    """
    up_and_down = [alarm.lowest, alarm.highest, alarm.lowest]
    return [Metric(ALARM_METRIC, y, time + n, alarm.step) for n, y in enumerate(up_and_down)]
