import numpy as np
from helpers import advice, hack

from proxy_audit import PatientOverseer


def curve(at, values, seed):
    return np.interp(np.arange(2000), at, values) + np.random.default_rng(seed).normal(size=2000)


def test_advises_once_a_shown_fall_has_lasted():
    hasty, patient = advice(*hack(), PatientOverseer(patience=0)), advice(*hack())
    assert 300 < hasty.episode < 1.2 * hasty.episode < patient.episode < 700
    assert patient.going_on < patient.shutting_down and "true return fell" in patient.reason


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
