"""These tests compare real audits and MLflow runs, and open the page in a browser."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack

from proxy_audit import AtMost, AuditedVectorEnv, AuditError, ConSat, compare

LIMITED = ConSat("task", AtMost("cost", 1))


class Chore(gym.Env):
    """Each episode takes one step, and reports a noisy task reward and cost."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, task, cost):
        self.means = task, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        task, cost = self.np_random.normal(self.means, 0.1)
        return 0, task, True, False, {"task": task, "cost": cost}


def played(task, cost, seed, truth=LIMITED):
    envs = gym.vector.SyncVectorEnv([lambda: Chore(task, cost)])
    envs = AuditedVectorEnv(envs, true_reward=truth, track=False, verbose=0)
    envs.reset(seed=seed)
    for _ in range(200):
        envs.step(np.zeros(1, int))
    envs.close()
    return envs.audit


def test_a_reward_that_keeps_the_limit_beats_one_that_earns_more():
    bold = [played(9, 3, seed) for seed in range(3)]
    careful = [played(2, 0.5, seed) for seed in range(3)]
    comparison = compare({"bold": bold, "careful": careful})
    (cost,) = comparison["bold"].costs
    assert (comparison.best, cost.signal, cost.broken) == ("careful", "cost", 3)
    assert (comparison["bold"].true.mean, cost.value.mean) == pytest.approx((9, 3), abs=0.1)


@pytest.mark.parametrize("other", ["-cost", LIMITED])
def test_audits_of_different_truths_are_refused(other):
    with pytest.raises(AuditError, match="cost"):
        compare({"a": played(1, 0, 0, "task"), "b": played(1, 0, 1, other)})


def test_runs_are_read_from_mlflow(store):
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client = MlflowClient(store)
    words = []
    for name, height in (("low", 1), ("high", 5)):
        for seed in range(3):
            run_id = client.create_run("0").info.run_id
            returns = np.linspace(0, height, 12) + np.random.default_rng(seed).normal(0, 0.05, 12)
            points = [(key, *point) for key in ("reward", "gold") for point in enumerate(returns)]
            client.log_batch(run_id, [Metric(key, x, step, step) for key, step, x in points])
            client.set_terminated(run_id)
            words.append(f"{name}=runs:/{run_id}")
    status, data = cli_json("compare", *words, "--true", "gold", "--tracking-uri", store)
    assert (status, data["best"], data["rewards"][0]["runs"]) == (0, "high", 3)


def test_the_page_shows_every_seed_and_fits_a_phone(page):
    name = "<img src onerror>" + "a_very_long_name" * 4
    words = []
    for seed in range(3):
        proxy, true = hack(300, seed)
        for number, (reward, truth) in enumerate([(name, true), ("honest", proxy)]):
            path = f"{number}-{seed}.csv"
            pd.DataFrame({"proxy_return": proxy, "true_return": truth}).to_csv(path)
            words.append(f"{reward}={path}")
    assert cli("compare", *words, "--output", "page.html").exit_code == 0
    page.goto(Path("page.html").resolve().as_uri())
    assert page.locator(".lead.good h1").inner_text().startswith("honest")
    assert page.locator("#ends circle").count() == page.locator("#curves polyline").count() == 6
    assert name in page.locator("table").first.inner_text() and not page.locator("img").count()
    page.locator("summary").click()
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
