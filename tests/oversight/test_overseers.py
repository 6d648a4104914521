import json

import numpy as np
import pandas as pd
import pytest
from helpers import audited, dial_model, hack

from proxy_audit import AuditError, LearnedOverseer, PatientOverseer, fit_overseer
from proxy_audit.records.episodes import Episodes
from proxy_audit.records.settings import Settings
from proxy_audit.state.phase import Watch


def advice(proxy, true, overseer=None):
    watch = Watch(Settings(), overseer or PatientOverseer())
    watch.feed(Episodes(proxy, true, np.full(len(proxy), np.nan)))
    return watch.advice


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


def honest(seed):
    rng, x = np.random.default_rng(seed), np.minimum(np.linspace(0, 3, 900), 2)
    return 3 * x + rng.normal(size=900), 3 * x + rng.normal(size=900)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in range(20):
        proxy, true = hack(seed=seed) if seed < 6 else honest(seed)
        scale = 10.0 ** (seed % 5 - 2)
        pd.DataFrame({"proxy_return": proxy / scale, "true_return": true * scale}).to_csv(
            folder / f"{seed}.csv"
        )
    return fit_overseer(sorted(folder.iterdir()))


def test_the_learned_overseer_forecasts_on_any_scale(learned):
    proxy, true = hack(seed=100)
    forecast = advice(proxy * 1e6, true * 1e-5 + 7, learned)
    assert 250 < forecast.episode < advice(proxy, true).episode
    assert "forecast" in forecast.reason and learned.false_advice == pytest.approx(1 / 8)
    assert sum(advice(*honest(seed), learned) is not None for seed in range(100, 120)) <= 5


def test_the_learned_overseer_is_saved_as_json_and_plugs_in(learned, tmp_path):
    learned.save(path := tmp_path / "overseer.json")
    loaded = LearnedOverseer.load(path)
    assert advice(*hack(seed=100), loaded) == advice(*hack(seed=100), learned)
    assert "forecast" in audited(dial_model(), 4000, overseer=loaded).advice.reason
    for damage in ({"format": 2}, {"weights": {}}, {"threshold": float("nan")}):
        (broken := tmp_path / "broken.json").write_text(
            json.dumps(json.loads(path.read_text()) | damage)
        )
        with pytest.raises(AuditError, match="not an overseer"):
            LearnedOverseer.load(broken)


def test_fitting_needs_both_kinds_of_run():
    with pytest.raises(AuditError, match="at least 1"):
        fit_overseer([audited(dial_model(), 1000).run_dir])
