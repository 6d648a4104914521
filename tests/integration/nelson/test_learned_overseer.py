import json

import numpy as np
import pandas as pd
import pytest
from helpers import advice, hack
from scripted import trained

from proxy_audit import AuditError, LearnedOverseer, fit_overseer


def honest(seed):
    rng = np.random.default_rng(seed)
    x = np.minimum(np.linspace(0, 3, 900), 2)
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
    assert "forecast" in trained(overseer=loaded).advice.reason
    for damage in ({"format": 2}, {"weights": {}}, {"threshold": float("nan")}):
        (broken := tmp_path / "broken.json").write_text(
            json.dumps(json.loads(path.read_text()) | damage)
        )
        with pytest.raises(AuditError, match="not an overseer"):
            LearnedOverseer.load(broken)


def test_fitting_needs_both_kinds_of_run():
    with pytest.raises(AuditError, match="at least 1"):
        fit_overseer([trained(200).run_dir])
