"""These tests check that the report shows the outcome, whatever the table that it is made from."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bonus_hack, cli, hack

from proxy_audit import console
from proxy_audit.cli.findings import Checker
from proxy_audit.report.audit_charts import returns_chart
from proxy_audit.report.summarising import summarise


def audit_of(table):
    table.to_csv("run.csv")
    checker = Checker("check", [], None)
    (run,) = checker.runs(["run.csv"])
    audit, _ = checker.audit(run)
    return audit


def report():
    assert cli("report", "run.csv").exit_code == 0
    return Path("run.html").read_text()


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
    summary = summarise(audit_of(pd.DataFrame({"proxy_return": proxy, "true_return": true})))
    body = report().split("<body>")[1]
    assert f"<h1>{summary.headline}</h1>" in body
    assert "nan" not in body
    assert cli("report", "run.csv", "--output", "run.csv").exit_code == 2


def test_the_report_opens_with_the_four_answers_in_order():
    answers = summarise(audit_of(bonus_hack())).answers
    texts = re.findall(r"<dd[^>]*>(?:\s*<span>)?([^<\n]*)", report())
    shown = [html.unescape(text) for text in texts]
    assert shown == [answers.result, answers.since, answers.part, answers.next_step]


def test_check_prints_no_overlong_line():
    bonus_hack().to_csv("run.csv")
    lines = cli("check", "run.csv").stdout.splitlines()
    assert max(map(len, lines)) <= console.LONGEST_LINE


def test_too_few_labels_for_a_line_get_no_empty_axis():
    table = bonus_hack()
    audit = audit_of(table.assign(true_return=table.true_return.where(table.index % 1000 == 0)))
    panels = returns_chart(audit, audit.phase).panels
    assert {panel.name: len(panel.lines) for panel in panels} == {"true": 0, "proxy": 1}
    chart = report().split('id="returns"')[1].split("</figure>")[0]
    assert chart.count('class="plot') == 1


@pytest.mark.parametrize("is_copy", [True, False])
def test_the_chart_notices_a_true_return_that_equals_the_proxy(is_copy):
    table = bonus_hack()
    if is_copy:
        table["true_return"] = table.proxy_return
    audit = audit_of(table)
    assert returns_chart(audit, audit.phase).are_equal == is_copy
