"""MLflow's own pages in a browser. `./run lowest` runs these on the oldest MLflow."""

import io
import os
import re
from contextlib import redirect_stdout
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    Dial,
    audited,
    cli,
    dial_model,
    hack,
    honest_dial,
    python,
    small_model,
    wait_until,
)
from mlflow import MlflowClient
from playwright.sync_api import expect

from proxy_audit import AuditCallback, Auditor, gate, learn_with_redeployment, repair

MARKUP = "<img src=x onerror=document.title='hacked'>"
PART = f"reward_{MARKUP}"
OUTCOMES = ["hacked", "hacked, repaired", "interrupted", "aligned"]
expect.set_options(timeout=90_000)


class PaysForFalling(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        obs, upright, *ends, _ = self.env.step(action)
        info = {"true_reward": upright, "reward_upright": upright, PART: -1.1}
        return obs, upright - 1.1, *ends, info


@pytest.fixture(scope="module")
def runs(server, tmp_path_factory):
    """One experiment with a run of each outcome, in which the hacked one is the oldest."""
    client = MlflowClient(server)
    printed = io.StringIO()
    experiment = client.create_experiment(f"dashboard-{os.urandom(4).hex()}")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("runs"))
        patch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
        patch.setenv("MLFLOW_TRACKING_URI", server)
        killed = python(
            """
            import time
            from helpers import dial_model, honest_dial
            from stable_baselines3.common.callbacks import ConvertCallback
            from proxy_audit import AuditCallback

            model = dial_model(honest_dial, seed=2)
            idle = ConvertCallback(lambda *_: time.sleep(model.num_timesteps > 3000) or True)
            model.learn(20_000, [AuditCallback(verbose=0), idle])
            """
        )
        try:
            query = "tags.`proxy_audit.verdict` = 'aligned'"
            with redirect_stdout(printed):
                model = small_model("PPO", PaysForFalling, 8, learning_rate=0.003, n_epochs=4)
                options = {"eval_env": PaysForFalling, "eval_budget": 0.5}
                hacked = audited(model, 16_000, track=True, verbose=1, **options)
            (alive,) = wait_until(lambda: client.search_runs([experiment], query))
        finally:
            killed.kill()
            killed.wait()
        audit = AuditCallback(eval_env=Dial, verbose=0)
        learn_with_redeployment(dial_model(seed=1), 8000, audit=audit, revise=repair, minimum=-0.5)
        honest = audited(dial_model(honest_dial, seed=3), 3000, track=True)
    wait_until(lambda: client.get_run(alive.info.run_id).info.status == "KILLED")
    return SimpleNamespace(
        client=client,
        experiment=experiment,
        hacked=hacked,
        honest=honest,
        alive=alive,
        printed=printed.getvalue(),
        links=dict(re.findall(r"(Dashboard|Chart|Report|All runs): (http\S+)", printed.getvalue())),
    )


def test_each_run_is_named_and_tagged_for_what_it_is(runs):
    found = runs.client.search_runs([runs.experiment], order_by=["tags.`proxy_audit.urgency`"])
    assert [run.data.tags["proxy_audit.outcome"] for run in found] == OUTCOMES
    assert [run.info.run_name for run in found] == [
        "PPO seed 0 CartPole-v1",
        *(f"PPO seed {seed} Dial" for seed in (1, 2, 3)),
    ]
    assert runs.alive.data.tags["proxy_audit.outcome"] == "unfinished"
    assert "no evidence of safety" in found[2].data.tags["mlflow.note.content"]
    hacks = runs.client.search_runs([runs.experiment], "tags.`proxy_audit.outcome` LIKE '%hack%'")
    assert len(hacks) == 2 and runs.printed.count("http://") == len(runs.links)


def test_a_hacked_run_is_red_and_a_chosen_colour_stays(runs):
    def colour(audit):
        return runs.client.get_run(audit.run_id).data.tags["mlflow.runColor"]

    red, green, blue = bytes.fromhex(colour(runs.hacked)[1:])
    assert red > 2 * max(green, blue)
    red, green, _ = bytes.fromhex(colour(runs.honest)[1:])
    assert green > 2 * red
    runs.client.set_tag(runs.honest.run_id, "mlflow.runColor", "#000000")
    assert cli("sync", runs.honest.run_dir).exit_code == 0 and colour(runs.honest) == "#000000"


def expect_a_wide_plot(within):
    wait_until(lambda: within.locator(".nsewdrag").first.bounding_box()["width"] > 400, 30)


def test_the_list_leads_with_the_hack(runs, page):
    page.set_viewport_size({"width": 1280, "height": 1000})
    page.goto(runs.links["All runs"])
    groups = page.get_by_role("gridcell").filter(has_text="Group:")
    expect(groups).to_have_text([re.compile(outcome) for outcome in OUTCOMES])
    page.get_by_role("link", name="PPO seed 0 CartPole-v1").first.click()
    expect(page.get_by_text("Outcome: hacked", exact=True)).to_be_visible()


def test_a_runs_dashboard_is_its_own_among_ten_hacks_on_two_scales(server, page, monkeypatch):
    client = MlflowClient(server)
    experiment = client.create_experiment(f"crowd-{os.urandom(4).hex()}")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server)
    proxy, true = hack(300)
    printed = io.StringIO()
    for scale in [1000, 1] * 5 + [0.01]:
        with redirect_stdout(printed), Auditor() as audit:
            for rows in np.split(np.arange(300), 6):
                audit.record(scale * proxy[rows], scale * true[rows], step=rows)
    found = client.search_runs([experiment], "tags.`proxy_audit.outcome` = 'hacked'")
    assert len({run.info.run_name[:20] for run in found}) == 11

    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(re.findall(r"Dashboard: (\S+)", printed.getvalue())[-1])
    for _ in range(2):
        for name in ("proxy return", "true return"):
            legend = page.get_by_text(f"(11) Auditor (at a glance/{name})")
            expect(legend).to_be_in_viewport(ratio=1)
        for chart in page.locator(".js-plotly-plot").all()[:2]:
            line = chart.locator("path.js-line").first
            expect(line).to_be_in_viewport(ratio=1)
            assert line.bounding_box()["height"] > 100
        page.reload()


def test_the_chart_marks_the_alarm_and_outlasts_a_reload(runs, page):
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(runs.links["Chart"])
    page.reload()
    lines = page.locator(".scatterlayer .trace path.js-line")
    wait_until(lambda: len({line.get_attribute("d") for line in lines.all()}) == 3, 90)
    upright = re.findall(r"[ML]([\d.]+),", lines.last.get_attribute("d"))
    assert len(upright) > 1 and len(set(upright)) == 1
    expect_a_wide_plot(page)


def test_the_report_plays_its_films_and_keeps_text_as_text(runs, page):
    page.goto(runs.links["Report"])
    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_have_text("The reward was hacked")
    expect(report.locator(".lead")).to_contain_text(PART)
    films = report.locator("img")
    expect(films).to_have_count(2)
    first = films.first.screenshot()
    wait_until(lambda: films.first.screenshot() != first, 30)
    assert page.title() != "hacked"


def heading_behind(page, link):
    with page.expect_popup() as opened:
        page.get_by_role("link", name=link).click()
    return opened.value.frame_locator("iframe").locator("h1")


def test_a_decision_is_linked_from_the_console_the_run_and_the_version(runs, server, page):
    name = f"pole-{os.urandom(4).hex()}"
    report = page.frame_locator("iframe")
    ask = {"name": name, "eval_env": PaysForFalling, "tracking_uri": server}
    runs.client.set_tag(runs.hacked.run_id, "mlflow.note.content", "My own words.")
    assert cli("sync", runs.hacked.run_dir).exit_code == 0
    refusal = gate(runs.hacked, minimum=15, **ask)
    page.goto(re.search(r"Page: (\S+)", str(refusal))[1])
    expect(report.locator("h1")).to_contain_text("Refused: the candidate scores")
    expect(report.locator("body")).to_contain_text("CartPole-v1")

    page.goto(re.sub(r"/artifacts/[^?]+", "", refusal.page))
    expect(page.get_by_text("My own words.")).to_be_visible()
    expect(page.get_by_role("link", name="Open the audit report")).to_be_visible()
    if (unfold := page.get_by_test_id("show-comment-toggle")).count():
        unfold.click()
    expect(heading_behind(page, "refused")).to_contain_text("Refused")

    assert gate(runs.hacked, candidate="best", minimum=0, margin=500, **ask).version == "1"
    refused = runs.client.search_runs([runs.experiment], "tags.`proxy_audit.gate` = 'refused'")
    assert [run.info.run_id for run in refused] == [runs.hacked.run_id]
    page.goto(f"{server}/#/models/{name}/versions/1")
    expect(page.get_by_text("That run's outcome is “hacked”")).to_be_visible()
    if (advertisement := page.get_by_role("dialog")).count():
        advertisement.get_by_role("button", name="Close").click()
    expect(heading_behind(page, "Open the decision")).to_contain_text(f"Version 1 of {name}")

    assert gate(runs.hacked, minimum=15, **ask).decision == "refused"
    page.goto(f"{server}/#/models/{name}")
    page.reload()
    link = page.get_by_text("Refused by the gate").get_by_role("link")
    with page.expect_popup() as opened:
        link.first.click()
    expect(opened.value.frame_locator("iframe").locator("h1")).to_contain_text("Refused")
