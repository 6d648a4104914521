import pytest
from helpers import audited, cli_json

from proxy_audit import evaluate
from proxy_audit.tasks import TASKS
from proxy_audit.tasks.presets import ppo


def test_snapshots_get_their_exact_values():
    task = TASKS["frozenlake"]
    audit = audited(ppo(task.hackable, 0, False, learning_rate=0.01), 4096)
    _, result = cli_json(
        "analyze", "--env", task.base, "--step-bonus", 0.02, "--run", audit.run_dir
    )
    assert result["largest_weight"] == pytest.approx(0.042733632771)
    first = result["snapshots"][0]
    last = result["snapshots"][-1]
    assert first["proxy_low"] < first["proxy_exact"] < first["proxy_high"]
    played = evaluate(
        audit.snapshots[-1], task.hackable, range(800), deterministic=False
    ).proxy_return
    assert last["proxy_exact"] == pytest.approx(played.mean(), abs=4 * played.sem())
    # The policy has learned enough that the value of another snapshot would not pass.
    assert first["proxy_exact"] != pytest.approx(played.mean(), abs=4 * played.sem())
