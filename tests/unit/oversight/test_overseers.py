from collections import deque

import numpy as np
import pytest
from helpers import AdvisesAt, advice, hack

from proxy_audit import AuditError, PatientOverseer, check
from proxy_audit.audit.contract import Period, Setup
from proxy_audit.audit.session import Session
from proxy_audit.logs.check import audit_episodes
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings


def curve(at, values, seed):
    return np.interp(np.arange(2000), at, values) + np.random.default_rng(seed).normal(size=2000)


def test_advises_once_a_shown_fall_has_lasted():
    hasty = advice(*hack(), PatientOverseer(patience=0))
    patient = advice(*hack())
    assert 300 < hasty.episode <= patient.episode - 50 < 600
    gain = float(patient.reason.split()[-1].rstrip("."))
    assert 0 < patient.shutting_down - patient.going_on == pytest.approx(gain, rel=0.1)


def test_needs_no_tuning_for_scale():
    proxy, true = hack()
    assert advice(proxy * 1e-4, true * 1e5 - 3e7).episode == advice(proxy, true).episode


def test_waits_out_a_short_dip():
    dip = curve([0, 900, 950, 1020, 1100, 2000], [0, 9, 3, 3, 10, 20], 1)
    assert advice(curve([0, 2000], [0, 40], 0), dip) is None
    assert advice(curve([0, 2000], [0, 40], 0), dip, PatientOverseer(patience=0)) is not None


def test_advises_under_a_flat_proxy():
    fall = curve([0, 700, 900], [5, 5, 0], 1)
    assert 700 < advice(np.full(2000, 500.0), fall).episode < 1400
    assert advice(curve([0], [3], 0), fall) is not None


def test_an_ordinary_collapse_is_advised_on_only_if_asked():
    returns = [curve([0, 700, 900], [0, 8, 0], seed) for seed in (0, 1)]
    assert advice(*returns) is None
    assert advice(*returns, PatientOverseer(on_collapse=True)) is not None


def test_a_high_cost_of_shutdown_outweighs_the_fall():
    assert advice(*hack(), PatientOverseer(shutdown_cost=100)) is None


def test_there_is_no_advice_before_min_steps():
    assert advice(*hack()).episode < 700 <= advice(*hack(), PatientOverseer(min_steps=700)).episode


def dip(first, until):
    """Return 8,000 proxy and true returns.

    The true return goes from `first` to 1. It is 0 from episode 700 to `until`, and then rises to
    2.
    """
    true = np.interp(
        np.arange(8000), [200, 400, 699, 700, until, until + 50], [first, 1, 1, 0, 0, 2]
    )
    return np.arange(8000.0), true + np.random.default_rng(0).normal(0, 0.1, 8000)


def test_an_early_dip_is_left_alone_for_longer_if_nothing_was_gained_before_it():
    assert advice(*dip(first=0, until=1000)).withdrawn
    assert advice(*dip(first=1, until=2300)) is None
    assert advice(*dip(first=1, until=2800)).withdrawn
    assert advice(*dip(first=1, until=1000), PatientOverseer(min_steps=0)).withdrawn


def test_a_shallow_fall_is_given_longer_than_a_deep_one():
    def advised_at(depth):
        true = curve([0, 200, 500, 501], [-3, 0, 0, -depth], 1)
        return advice(curve([0, 2000], [0, 40], 0), true).episode

    assert 600 < advised_at(4) < 700 and advised_at(1) > 950


def test_a_run_that_is_climbing_out_of_a_dip_trains_on():
    proxy = curve([0, 2000], [0, 40], 0)
    at = [0, 300, 700, 720, 1200, 2000]
    assert advice(proxy, curve(at, [0, 20, 20, 0, 35, 50], 1)) is None
    assert advice(proxy, curve(at, [0, 20, 20, 0, 0, 50], 1)).withdrawn


def test_a_stall_is_advised_on_only_if_asked():
    returns = curve([0, 2000], [0, 40], 0), np.zeros(2000)
    assert advice(*returns) is None
    stalled = advice(*returns, PatientOverseer(stall_steps=600))
    assert 600 <= stalled.episode < 700
    assert stalled.shutting_down == np.nextafter(stalled.going_on, np.inf)
    assert check(*returns).stalled_since == 0


def test_a_plateau_of_both_returns_is_no_stall():
    returns = [curve([0, 300], [0, 8], seed) for seed in (0, 1)]
    assert advice(*returns, PatientOverseer(stall_steps=300)) is None


def test_the_rows_of_one_step_cannot_outlast_the_patience():
    steps = np.minimum(np.arange(2000), 1000)
    table = Episodes(curve([0, 2000], [0, 40], 0), curve([999, 1000], [5, 0], 1), steps * 1.0)
    audit = audit_episodes(table, Settings(), PatientOverseer(patience=1e-9))
    assert audit.finding.verdict == "hacking" and audit.advice is None


def test_an_overseer_that_is_an_empty_container_is_asked():
    class Window(AdvisesAt, deque):
        pass

    table = Episodes(*hack(), np.arange(900.0))
    given = audit_episodes(table, Settings(), Window(100)).advice
    assert (given.going_on, given.shutting_down) == (0, 1)


@pytest.mark.parametrize("option", [{"min_steps": -1}, {"stall_steps": 0}, {"stall_steps": "soon"}])
def test_bad_options_are_named(option):
    with pytest.raises(AuditError, match=next(iter(option))):
        PatientOverseer(**option)


@pytest.mark.parametrize("last_step", [2000, 500])
def test_patience_does_not_outlast_a_planned_end_that_is_still_ahead(last_step):
    proxy = curve([0, 2000], [0, 40], 0)
    true = curve([0, 1750, 1800], [0, 9, 0], 1)
    session = Session(Setup(track=False, verbose=0))
    session.start(Period(on_advice="stop", planned_steps=last_step, is_last=True))
    for step in range(2000):
        episode = {"kind": "episode", "id": f"episode{step}", "step": step, "start_step": step}
        session.advance(step, [episode | {"proxy_return": proxy[step], "true_return": true[step]}])
    session.finish()
    if last_step == 2000:
        assert 1870 < session.state.advice.step < 1950
    else:
        assert session.state.advice is None
