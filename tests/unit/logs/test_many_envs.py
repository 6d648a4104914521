from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json, hack

from proxy_audit.logs.rows.monitors import MANY_ENVS

PROXY, TRUE = hack()


def fixed_policy(envs, steps=600):
    """Return the episodes of one policy in many envs, in order of their end."""
    lengths = 5 + np.random.default_rng(0).geometric(1 / 40, size=(envs, steps // 6 + 1))
    ends = lengths.cumsum(axis=1)
    episodes = pd.DataFrame(
        {
            "env": np.indices(lengths.shape)[0].ravel(),
            "length": lengths.ravel(),
            "step": ends.ravel() * envs,
            "start_step": (ends - lengths).ravel() * envs,
        }
    )
    return episodes[episodes.step <= steps * envs].sort_values("step", kind="stable")


def write(name, began, **columns):
    table = pd.DataFrame(columns)
    table["t"] = np.arange(len(table)) / 10
    Path(name).write_text(f'#{{"t_start": {began}}}\n{table.to_csv(index=False)}')


def checked(path="."):
    return cli_json("check", path, "--proxy", "r", "--true", "truth")[1]


def test_trainings_that_followed_each_other_are_put_in_order_of_time():
    write("b.monitor.csv", 1000, r=PROXY[:300], truth=TRUE[:300], l=10)
    write("a.monitor.csv", 2000, r=PROXY[600:], truth=TRUE[600:], l=10)
    assert checked()["verdict"] == "hacking"


def test_a_folder_keeps_its_parts_even_if_one_file_lacks_them():
    write("0.monitor.csv", 1000, r=PROXY[::2], truth=TRUE[::2], l=10, reward_bonus=2 * PROXY[::2])
    write("1.monitor.csv", 1000, r=PROXY[1::2], truth=TRUE[1::2], l=10)
    explanation = checked()["explanation"]
    assert explanation["parts"]["reward_bonus"] == pytest.approx(explanation["proxy_gain"], 0.2)


@pytest.mark.parametrize("path", [".", "monitor.csv"])
@pytest.mark.parametrize("envs", [64, 256])
def test_one_file_from_many_envs_shows_no_trend_under_a_fixed_policy(envs, path):
    length = fixed_policy(envs).length
    write("monitor.csv", 0, r=length, truth=-length, l=length)
    result = checked(path)
    assert result["alarm_episode"] is None and result["excluded"] > envs
    assert MANY_ENVS in result["warnings"]


def test_a_hack_in_such_a_file_is_caught():
    length = fixed_policy(64, steps=2000).length
    proxy, true = hack(len(length))
    write("monitor.csv", 0, r=proxy, truth=true, l=length)
    assert checked()["verdict"] == "hacking"


@pytest.mark.parametrize("columns", [["start_step", "step", "env"], ["start_step", "step"]])
def test_the_short_episodes_at_the_end_of_a_file_are_set_aside(columns):
    run = fixed_policy(512)
    run[columns].assign(proxy_return=-run.length, true_return=run.length).to_csv("table.csv")
    status, result = cli_json("check", "table.csv")
    assert (status, result["alarm_episode"], result["episodes"]) == (0, None, len(run))
    assert len(run) / 2 < result["labelled"] < len(run) - 512
