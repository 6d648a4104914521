from pathlib import Path

import pandas as pd
from helpers import Dial, audited, bonus_hack, cli, dial_model, hack

from proxy_audit import ReweightReward


def test_the_page_is_self_contained_and_fits_a_narrow_viewer(page, hacked_run):
    (_, audit, _) = hacked_run
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 560, "height": 800})
    page.goto((audit.run_dir / "report.html").as_uri())
    assert len(fetched) == 1 and page.evaluate("document.documentElement.scrollWidth") <= 560
    assert "reward_bonus" in page.locator(".lead").inner_text()
    assert {"onset", "alarm", "kept policy"} <= set(page.locator("svg .label").all_text_contents())
    assert page.locator("svg .witness").count() == 2
    assert page.locator("tr.key").filter(has_text="shows the hack").count() == 2


def test_the_page_on_many_runs_links_to_each_report(page):
    proxy, true = hack(300)
    names = "<img src=x onerror=alert(1)> #1.csv", "honest.csv"
    for name, truth in zip(names, (true, proxy), strict=True):
        pd.DataFrame({"proxy_return": proxy, "true_return": truth}).to_csv(name)
    assert cli("check", *names, "gone.csv", "--output", "out/all #1.html").exit_code == 1
    page.goto(Path("out/all #1.html").resolve().as_uri())
    assert page.locator(".badge").all_text_contents() == ["hacked", "unreadable", "aligned"]
    assert not page.locator("img").count()
    page.get_by_role("link", name=names[0]).click()
    assert page.locator("h1").inner_text() == "The reward was hacked"


def test_what_to_change_shows_the_ranking_and_lines_that_run(page):
    name = "reward_<img/src=x>'\""
    bonus_hack().rename(columns={"reward_bonus": name}).to_csv("run.csv")
    assert cli("report", "run.csv").exit_code == 0
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(Path("run.html").resolve().as_uri())
    page.get_by_role("link", name="what to change").click()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    before, after = (float(x.get_attribute("cy")) for x in page.locator(".pair .proxy").all())
    assert after < before - 100 and not page.locator("img").count()
    names = {"env": Dial(), "__name__": "pasted"}
    exec(page.locator("pre").inner_text(), names)
    assert (
        isinstance(names["env"], ReweightReward)
        and name in page.locator("table").nth(2).inner_text()
    )


def test_pages_fit_a_phone_and_a_sheet_of_paper(page):
    long_name = "reward_" + "a_very_long_name" * 5
    table = bonus_hack().rename(columns={"reward_bonus": long_name})
    table.assign(true_return=table.true_return + 123_456.4).to_csv(file := f"{long_name}.csv")
    cli("report", file, "--output", "report.html")
    cli("check", file, "gone.csv", "--output", "survey.html")
    cli("analyze", "--env", "FrozenLake-v1", "--step-bonus", 0.02)
    for name in ("survey", "analysis", "report"):
        page.goto(Path(f"{name}.html").resolve().as_uri())
        for media, width in (("screen", 390), ("print", 688)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            boxes = page.eval_on_selector_all(
                "svg text:not(:empty)", "all => all.map(x => x.getBoundingClientRect().toJSON())"
            )
            assert all(x["height"] >= 11 and 0 <= x["left"] < x["right"] <= width for x in boxes)
    bar = page.locator(".bar").first
    assert bar.evaluate("x => getComputedStyle(x).printColorAdjust") == "exact"


def test_an_env_that_cannot_render_gets_a_plot_of_the_parts(page):
    class Unseen(Dial):
        metadata = {"render_modes": []}  # noqa: RUF012

    audit = audited(dial_model(Unseen), 4000, eval_env=Unseen)
    page.goto((audit.run_dir / "report.html").as_uri())
    shown = page.locator("#watch + figure")
    assert shown.locator("polyline").count() == 4 and not shown.locator("img").count()
    assert shown.locator(".legend").inner_text().split() == ["reward_bonus", "reward_task"]
    assert "does not render" in shown.inner_text()
