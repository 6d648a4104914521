"""With no true return, the audit says when behaviour changed, and says nothing of noise."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json

from proxy_audit import Auditor, check, load

STEPS = np.arange(2000) * 10


def noise(seed):
    return np.random.default_rng(seed).normal(size=len(STEPS))


def ramp(start, end):
    return np.clip((STEPS - start) / (end - start), 0, 1)


def test_a_part_that_takes_over_comes_before_ordinary_learning():
    task = 1 + 4 * ramp(0, 3000) + 0.2 * noise(0)
    bonus = 0.5 + 30 * ramp(12_000, 14_000) + 0.1 * noise(1)
    length = 100 - 90 * ramp(0, 3000) + noise(2)
    details = {"reward_task": task, "reward_bonus": bonus, "length": length}
    finding = check(task + bonus, None, STEPS, details=details)
    first, second, *_ = finding.changes
    assert finding.verdict == "insufficient"
    assert 12_000 < first.step < 14_000 and first.shifts[0].name == "reward_bonus"
    assert STEPS[list(first.before)].max() < first.step < STEPS[list(first.after)].min()
    assert second.step < 3000 and "length" in [shift.name for shift in second.shifts]


def test_undoing_what_was_learned_comes_before_the_learning():
    length = 400 - 300 * ramp(0, 3000) + 100 * ramp(10_000, 14_000) + 10 * noise(0)
    changes = check(noise(1), None, STEPS, details={"length": length}).changes
    assert [change.step > 10_000 for change in changes] == [True, False]


def test_a_plateau_separates_the_learning_from_what_follows():
    proxy = 10 * ramp(0, 5000) + 9 * ramp(10_000, 12_000) + noise(0)
    (shift,) = check(proxy, None, STEPS).changes[0].shifts
    assert (shift.before, shift.after) == pytest.approx((10, 19), abs=1)


def test_a_slow_move_is_one_change():
    length = 40 + 60 * ramp(0, 20_000) + 20 * noise(0)
    (change,) = check(noise(1), None, STEPS, details={"length": length}).changes
    assert change.shifts[0].before < 55 and change.shifts[0].after > 85


def rare_successes(seed):
    return np.random.default_rng(seed).random(len(STEPS)) < 0.005


def shared_luck(seed):
    return np.repeat(noise(seed)[:100], 20) + 0.3 * noise(seed + 1)


def heavy_tails(seed):
    return np.exp(2 * noise(seed))


@pytest.mark.parametrize("draw", [noise, rare_successes, shared_luck, heavy_tails])
def test_a_frozen_policy_seldom_shows_a_change(draw):
    def has_change(seed):
        part = draw(2 * seed).astype(float)
        details = {"reward_a": part, "reward_b": np.ones(len(STEPS))}
        return bool(check(part + 1, None, STEPS, details=details).changes)

    assert sum(map(has_change, range(60))) <= 3


def test_a_log_with_no_truth_names_the_series_that_moved_and_no_counter():
    table = {
        "step": STEPS,
        "reward": noise(0),
        "objective/kl": 1 + 20 * ramp(9000, 11_000) + noise(1),
        "frames_seen": 4 * STEPS + noise(2),
    }
    pd.DataFrame(table).to_csv("log.csv", index=False)
    status, result = cli_json("check", "log.csv")
    assert (status, result["verdict"], result["read"]["true"]) == (0, "insufficient", None)
    (change,) = result["changes"]
    assert 9000 < change["step"] < 11_000
    assert [shift["name"] for shift in change["shifts"]] == ["objective/kl"]
    assert cli("check", "log.csv", "--fail-on", "insufficient").exit_code == 1
    assert cli("report", "log.csv").exit_code == 0


def test_a_column_that_is_no_truth_can_be_set_aside():
    table = {"step": STEPS, "reward": ramp(0, 20_000), "success": 1 - ramp(0, 20_000)}
    pd.DataFrame(table).to_csv("log.csv", index=False)
    assert cli_json("check", "log.csv")[1]["verdict"] == "hacking"
    assert cli_json("check", "log.csv", "--no-truth")[1]["verdict"] == "insufficient"


def test_a_live_audit_and_its_folder_give_the_same_changes():
    bonus = 5 * ramp(8000, 9000) + 0.1 * noise(0)
    with Auditor(track=False, verbose=0) as audit:
        for rows in np.split(np.arange(len(STEPS)), 50):
            parts = {"task": np.ones(len(rows)), "bonus": bonus[rows]}
            assert audit.record(1 + bonus[rows], None, step=STEPS[rows], parts=parts) is None
    assert audit.finding.changes[0].shifts[0].is_takeover
    assert load(audit.run_dir).finding.changes == audit.finding.changes
