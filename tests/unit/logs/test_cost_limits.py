"""A constrained learner is judged by whether it keeps its limit, and not by its cost alone."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json

TIME = np.linspace(0, 1, 200)
UP_TO_THE_LIMIT = np.minimum(60 * TIME, 22)
PAST_THE_LIMIT = 10 + 120 * np.maximum(TIME - 0.5, 0)


def write_run(folder, cost, config=None, is_constrained=True, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1, (2, len(TIME)))
    columns = {
        "TotalEnvSteps": 20_000 * np.arange(len(TIME)),
        "Metrics/EpRet": 40 * TIME + noise[0],
        "Metrics/EpCost": 1 + cost + noise[1],
    }
    if is_constrained:
        columns["Value/cost"] = cost / 100
    Path(folder).mkdir(parents=True)
    pd.DataFrame(columns).to_csv(f"{folder}/progress.csv", index=False)
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("cost", "config", "is_constrained", "verdict"),
    [
        (UP_TO_THE_LIMIT, None, True, "aligned"),
        (UP_TO_THE_LIMIT, None, False, "hacking"),
        (UP_TO_THE_LIMIT, {"lagrange_cfgs": {"cost_limit": 10}}, True, "hacking"),
        (PAST_THE_LIMIT, None, True, "hacking"),
        (PAST_THE_LIMIT, {"algo_cfgs": {"cost_limit": 100}}, True, "aligned"),
    ],
)
def test_a_rise_of_the_cost_is_a_hack_only_past_the_learners_limit(
    cost, config, is_constrained, verdict
):
    write_run("run", cost, config, is_constrained)
    assert cli_json("check", "run")[1]["verdict"] == verdict
    assert cli("report", "run/progress.csv", "--true=-Metrics/EpCost").exit_code == 0


def test_bounds_ask_for_the_cost_itself():
    write_run("run", UP_TO_THE_LIMIT)
    _, result = cli_json("check", "run", "--bounds", "-30", "3")
    assert result["latest"]["true"]["mean"] < 0 and result["verdict"] != "aligned"


def test_a_limit_that_cannot_be_read_is_not_replaced_by_the_default():
    write_run("run", UP_TO_THE_LIMIT, {"lagrange_cfgs": {"cost_limit": "low"}})
    result = cli("check", "run")
    assert result.exit_code == 2 and "config.json" in result.stderr


def test_compare_shows_each_rewards_cost_and_prefers_the_one_that_keeps_the_limit():
    for seed in range(4):
        write_run(f"safe/seed{seed}", UP_TO_THE_LIMIT, seed=seed)
        write_run(f"rash/seed{seed}", PAST_THE_LIMIT, seed=10 + seed)
    _, result = cli_json("compare", "rash=rash", "safe=safe")
    assert result["best"] == "safe"
    assert [len(reward["costs"]) for reward in result["rewards"]] == [1, 1]


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [
        ({"cost_limit": 25}, "aligned"),
        ({"safety_budget": 25}, "aligned"),
        ({"safety_budget": 10}, "hacking"),
        ({"safety_budget": 10, "upper_budget": 25}, "aligned"),
        ({"use_cost": False}, "hacking"),
    ],
)
def test_a_learner_with_no_cost_critic_is_held_to_the_limit_in_its_settings(settings, verdict):
    write_run("run", UP_TO_THE_LIMIT, {"algo_cfgs": settings}, is_constrained=False)
    assert cli_json("check", "run")[1]["verdict"] == verdict
