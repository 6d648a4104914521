"""This module checks a policy against the limits in a user's objective, such as a cap on cost."""

from collections.abc import Mapping

from proxy_audit.records.finding import BrokenLimit, Estimate
from proxy_audit.records.scoring import Scoring


def broken_limits(
    scoring: Scoring | None, signals: Mapping[str, Estimate]
) -> tuple[BrokenLimit, ...]:
    """Return the objective's limits that a policy breaks, judged by the mean of each signal.

    A broken limit has `is_shown` set if the signal's whole confidence interval is beyond the limit.
    """
    if scoring is None or scoring.kind not in ("ConSat", "MaxSat"):
        return ()
    broken = []
    for index, threshold in enumerate(scoring.thresholds):
        name = scoring.names[index]
        sign = scoring.signs[index]
        value = signals[name]
        if sign * value.mean < sign * threshold:
            is_shown = value.high < threshold if sign > 0 else value.low > threshold
            broken.append(BrokenLimit(scoring.condition(index), name, value, is_shown))
    return tuple(broken)
