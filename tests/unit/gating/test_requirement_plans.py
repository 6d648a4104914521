"""These tests cover how requirements are written, told apart, changed and read from steps."""

import math
import threading

import pytest

from proxy_audit import AtEnd, AtLeast, AtMost, AuditError
from proxy_audit.envs.sources import VectorStep
from proxy_audit.gating.gate_signals import Signal
from proxy_audit.gating.requirements import Plan, Request
from proxy_audit.gating.signal_returns import SignalReturns


def requirements(*conditions):
    return Request.of(conditions, ()).stated


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("cost<=1", AtMost("cost", 1)),
        (" stats.speed[0] >= -2.5e-1 ", AtLeast("stats.speed[0]", -0.25)),
        ("AtEnd(is_success)>=0.9", AtLeast(AtEnd("is_success"), 0.9)),
        ("AtEnd('is_success')>=0.9", AtLeast(AtEnd("is_success"), 0.9)),
    ],
)
def test_a_condition_may_be_text(text, condition):
    assert requirements(text) == requirements(condition)


@pytest.mark.parametrize(
    "require",
    ["cost<1", "cost", "<=1", "cost<=x", "cost<=nan", "0<=cost<=1", 1, ["cost<=1", "cost<=2"]],
)
def test_a_bad_condition_is_an_error(require):
    with pytest.raises(AuditError):
        Request.of(require, ())


@pytest.mark.parametrize(
    ("run_limits", "stated", "dropped", "expected", "are_tightenings"),
    [
        ([], [], [], ["cost<=1", "speed>=2"], []),
        (["cost<=5"], [], [], ["cost<=1", "speed>=2"], []),
        (["cost<=0.5"], [], [], ["cost<=0.5", "speed>=2"], [True]),
        (["cost<=0.5"], ["cost<=3"], [], ["cost<=3", "speed>=2"], [False]),
        ([], ["cost<=1", "speed>=3"], [], ["cost<=1", "speed>=3"], [True]),
        ([], ["cost>=0"], [], ["cost<=1", "speed>=2", "cost>=0"], [True]),
        ([], ["AtEnd(cost)<=9"], [], ["cost<=1", "speed>=2", "AtEnd(cost)<=9"], [True]),
        (["cost<=0.5"], [], ["cost"], ["speed>=2"], [False]),
    ],
)
def test_what_changes_a_models_requirements(run_limits, stated, dropped, expected, are_tightenings):
    plan = Plan({each.slot: each for each in requirements("cost<=1", "speed>=2")})
    plan.follow(Request.of(stated, dropped), requirements(*run_limits))
    assert tuple(plan.requirements.values()) == requirements(*expected)
    assert [change.is_tightening for change in plan.changes] == are_tightenings


def test_dropping_an_unknown_requirement_is_an_error():
    with pytest.raises(AuditError, match=r"cots.*cost"):
        Plan({}).follow(Request.of((), "cots"), requirements("cost<=1"))


def test_functions_are_the_same_signal_only_if_they_read_the_same():
    def reader(key):
        return lambda step: step.info[key]

    def moved(key):
        return lambda step: step.info[key]

    cost = Signal.of(reader("cost"))
    assert cost == Signal.of(moved("cost")) == Signal.of(cost.source)
    assert cost != Signal.of(reader("speed"))
    assert Signal.of(lambda step: 0) != Signal.of(lambda step: 1)
    lock = threading.Lock()
    assert Signal.of(lambda step: lock.locked()).source is None


def test_a_function_stored_by_another_python_is_not_loaded():
    stored = Signal.of(lambda step: 7).pickled
    unloaded = Signal("function", "lambda")
    assert unloaded.with_function(stored).source(None) == 7
    assert unloaded.with_function(b"2" + stored[1:]).source is None


MISSING = object()


@pytest.mark.parametrize("source", ["cost", lambda step: step.info.get("cost")])
@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([1, 0, 2], 3),
        ([MISSING, MISSING, 2], 2),
        ([None, None, 2], 2),
        ([MISSING, MISSING, MISSING], None),
        ([0, MISSING, 0], None),
        ([0, None, 0], None),
        ([2, MISSING, MISSING], None),
        ([0, math.nan, 0], None),
        ([0, -math.inf, 0], None),
        (["high", 0, 0], None),
    ],
)
def test_a_missing_value_is_never_taken_for_zero(source, values, total):
    returns = SignalReturns(source, envs=1)
    for value in values:
        info = {} if value is MISSING else {"cost": value}
        returns.add_step(VectorStep([info], [0.0], [False]))
    result = returns.finish_episode(0, info)
    assert isinstance(result, str) if total is None else result == total
