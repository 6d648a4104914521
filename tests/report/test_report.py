from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import audited, cli, dial_model, hack


def test_the_page_is_self_contained_and_fits_a_narrow_viewer(page):
    audit, fetched = audited(dial_model(), 4000), []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 560, "height": 800})
    page.goto((audit.run_dir / "report.html").as_uri())
    assert len(fetched) == 1 and page.evaluate("document.documentElement.scrollWidth") <= 560
    assert "What to do next" in page.locator(".lead").inner_text()
    assert {"peak", "alarm", "advice"} <= set(page.locator("svg .label").all_text_contents())
    assert page.locator("svg .witness").count() == 2
    assert page.locator("tr.key").filter(has_text="witness").count() == 2


@pytest.mark.parametrize(
    ("proxy", "true"),
    [
        hack(),
        ([1], [2]),
        (np.ones(99), np.zeros(99)),
        (np.arange(99), np.full(99, np.nan)),
        (hack()[0] * 1e80, hack()[1] + 1e12),
    ],
    ids=["hack", "one row", "constant", "no labels", "huge"],
)
def test_any_table_gets_a_report(proxy, true):
    pd.DataFrame({"proxy_return": proxy, "true_return": true}).to_csv("table.csv")
    assert cli("report", "table.csv").exit_code == 0
    page = Path("table.html").read_text()
    assert "Method and assumptions" in page and "nan" not in page.split("<body>")[1]
    assert cli("report", "table.csv", "--output", "table.csv").exit_code == 2
