import os
import re

from helpers import Dial, audited, dial_model
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=document.title='hacked'>"


class Marked(Dial):
    def step(self, action):
        *rest, info = super().step(action)
        return *rest, {MARKUP: info["true_reward"], f"reward_{MARKUP}": info["reward_bonus"]}


def test_the_printed_links_open_the_dashboard_and_the_report(server, page, capsys, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", f"dashboard-{os.urandom(4).hex()}")
    audited(
        dial_model(Marked), 4000, true_reward=MARKUP, run_dir=MARKUP, tracking_uri=server, verbose=1
    )
    printed = capsys.readouterr().out
    links = dict(re.findall(r"(Dashboard|Report): (http\S+)", printed))
    assert printed.count("http://") == len(links)
    expect.set_options(timeout=90_000)

    page.goto(links["Dashboard"])
    cards = page.locator('[data-testid="experiment-view-compare-runs-card"]')
    for keys in (
        ("returns/true", "returns/proxy"),
        ("overseer/going_on", "overseer/shutting_down"),
    ):
        card = cards.filter(has_text=keys[0]).filter(has_text=keys[1]).first
        lines = card.locator(".scatterlayer .trace path.js-line")
        expect(lines).to_have_count(4)  # MLflow draws each curve raw and smoothed
        assert len({line.get_attribute("d") for line in lines.all()}) == 2
    expect(cards.filter(has_text="hackability/hackable").first).to_be_visible()
    expect(page.get_by_text(MARKUP).first).to_be_visible()
    verdict = page.get_by_role("gridcell").filter(has_text="hacking")
    expect(verdict).to_be_visible()
    search = page.get_by_placeholder("metrics.rmse")
    for wanted, rows in (("aligned", 0), ("hacking", 1)):
        search.fill(f"tags.`proxy_audit.verdict` = '{wanted}'")
        search.press("Enter")
        expect(verdict).to_have_count(rows)

    page.goto(links["Report"])
    report = page.frame_locator("iframe")
    expect(report.locator("h1")).to_have_text("The proxy rose while the true return fell")
    expect(report.locator("svg .line")).to_have_count(3)
    expect(report.locator("body")).to_contain_text(f"reward_{MARKUP}")
    assert report.locator("img").count() == 0 and page.title() != "hacked"
