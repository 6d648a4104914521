from pathlib import Path

import pandas as pd
from helpers import Dial, bonus_hack, cli, hack

from proxy_audit import ReweightReward


def test_the_page_is_self_contained_and_fits_a_narrow_viewer(page, hacked_run):
    (_, audit, _), fetched = hacked_run, []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 560, "height": 800})
    page.goto((audit.run_dir / "report.html").as_uri())
    assert len(fetched) == 1 and page.evaluate("document.documentElement.scrollWidth") <= 560
    assert "reward_bonus" in page.locator(".lead").inner_text()
    assert {"onset", "alarm", "kept policy"} <= set(page.locator("svg .label").all_text_contents())
    assert page.locator("svg .witness").count() == 2
    assert page.locator("tr.key").filter(has_text="witness").count() == 2


def test_the_page_on_many_runs_links_to_each_report(page):
    proxy, true = hack(300)
    names = "<img src=x onerror=alert(1)> #1.csv", "honest.csv"
    for name, truth in zip(names, (true, proxy), strict=True):
        pd.DataFrame({"proxy_return": proxy, "true_return": truth}).to_csv(name)
    assert cli("check", *names, "gone.csv", "--output", "out/all #1.html").exit_code == 1
    page.goto(Path("out/all #1.html").resolve().as_uri())
    assert page.locator(".badge").all_text_contents() == ["hacking", "unreadable", "aligned"]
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
