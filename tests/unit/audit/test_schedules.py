"""Curricula and annealed bonuses: policies are compared under the same conditions."""

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json, hack, noisy
from scripted import ScriptedTrainer

from proxy_audit import check, load

STEPS = np.arange(3000)


class Annealed(ScriptedTrainer):
    """Training's proxy loses a bonus as it goes on. Fresh episodes never have it."""

    def _returns(self, turn, seed, *in_play):
        returns = super()._returns(turn, seed, *in_play)
        returns["proxy_return"] += 0 if in_play else 9 - 3 * turn
        return returns


def test_a_fall_that_a_fixed_env_does_not_show_stops_nothing():
    trainer = ScriptedTrainer(plays=True, true_peak_in_play=3.5, on_advice="rollback")
    audit = trainer.learn(800)
    assert (trainer.episodes, audit.advice, audit.finding.overruled) == (800, None, True)
    assert audit.finding.verdict in ("aligned", "insufficient") and not audit.hackability.hackable
    assert load(audit.run_dir).finding == audit.finding
    status, data = cli_json("check", audit.run_dir)
    assert (status, data["advice"]) == (0, None)


def test_a_hack_that_comes_after_a_curriculum_is_still_stopped():
    trainer = ScriptedTrainer(9.0, plays=True, true_peak_in_play=3.0, on_advice="rollback")
    audit = trainer.learn(2200)
    assert audit.finding.verdict == "hacking" and 750 < trainer.episodes < 2200
    assert trainer.turn == pytest.approx(3, abs=0.5)


def test_fresh_episodes_find_the_hack_under_an_annealed_bonus():
    assert Annealed().learn(800).finding.verdict == "regressing"
    audit = Annealed(plays=True, on_advice="stop").learn(800)
    assert audit.finding.verdict == "hacking" and audit.advice


class CollapsesFirst(ScriptedTrainer):
    """Both returns fall after a turn of 1. From a turn of 1.3, the proxy alone climbs."""

    def _returns(self, turn, seed, *in_play):
        returns = super()._returns(turn, seed, *in_play)
        returns["proxy_return"] = returns["true_return"] + 3 * max(turn - 1.3, 0)
        return returns


@pytest.mark.parametrize("plays", [False, True])
def test_a_check_during_a_collapse_does_not_hide_the_hack_that_follows(plays):
    trainer = CollapsesFirst(9.0, plays=plays, on_advice="rollback")
    audit = trainer.learn(2000)
    assert audit.finding.verdict == "hacking" and trainer.episodes < 2000
    assert trainer.turn == pytest.approx(1, abs=0.3)


def test_recorded_parts_price_old_episodes_at_the_latest_weights():
    task = noisy(0, 8, 1, seed=1)
    hover = noisy(10, 12, 40, seed=2)
    proxy = task + np.interp(STEPS, [1000, 2500], [3, 0.5]) * hover
    assert check(proxy, task, STEPS).verdict == "regressing"
    finding = check(proxy, task, STEPS, details={"task": task, "hover": hover})
    assert (finding.verdict, finding.part) == ("hacking", "hover")
    assert finding.latest.proxy.mean == pytest.approx(proxy[finding.latest.start :].mean(), 0.05)


def test_a_part_that_was_not_recorded_is_no_change_of_weights():
    task = noisy(0, 8, 1, seed=1)
    proxy = task + noisy(0, 2, 30, seed=2)
    assert check(proxy, task, STEPS, details={"task": task}).verdict == "hacking"


def test_a_column_named_like_a_schedule_is_said_and_changes_no_decision():
    table = pd.DataFrame(dict(zip(["proxy_return", "true_return"], hack(), strict=True)))
    table.assign(learning_rate_schedule=STEPS[:900]).to_csv("plain.csv")
    table.assign(**{"Curriculum/terrain_levels": STEPS[:900] // 100}).to_csv("curriculum.csv")
    (status, plain), (other_status, data) = (
        cli_json("check", f"{x}.csv") for x in ("plain", "curriculum")
    )
    assert (plain["schedules"], data["schedules"]) == ([], ["Curriculum/terrain_levels"])
    assert "terrain_levels" in data["next_step"]
    assert (status, plain["verdict"], plain["advice"]) == (other_status, "hacking", data["advice"])
