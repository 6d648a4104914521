from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, hack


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
