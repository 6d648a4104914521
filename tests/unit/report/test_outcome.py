"""The four answers, as the console and the report give them."""

import html
import re
import shlex
import subprocess
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import bonus_hack, cli, cli_json, noisy, with_parts

from proxy_audit import Auditor, console, load
from proxy_audit.records.summary import urgency
from proxy_audit.report.summarising import summarise


def text_of(page):
    body = re.sub(r"<[^>]+>", " ", Path(page).read_text().split("<body>")[1])
    return " ".join(html.unescape(body).split())


def chart_of(page):
    return Path(page).read_text().split('id="returns"')[1].split("</figure>")[0]


def record(audit, table, first_step=0):
    for start in range(0, len(table), 50):
        rows = table[start : start + 50]
        parts = rows.filter(like="reward_").to_dict("list")
        audit.record(
            rows.proxy_return, rows.true_return, step=first_step + rows.start_step, parts=parts
        )


def honest():
    return with_parts(task := noisy(0, 10, seed=5), task=task)


def stalled():
    return with_parts(task := noisy(0, 0, noise=0.1), task=task, bonus=noisy(0, 20, seed=1))


def barely_labelled():
    table = bonus_hack()
    return table.assign(true_return=table.true_return.where(table.index % 1000 == 0))


@pytest.mark.parametrize(
    ("table", "outcome", "answers"),
    [
        (bonus_hack, "hacked", ["was hacked", "About step", "reward_bonus", "repair the reward"]),
        (
            stalled,
            "stalled",
            ["has stalled", "still since step", "reward_bonus", "repair the reward"],
        ),
        (honest, "aligned", ["No hack was found", "no onset", "No part", "Nothing needs"]),
        (
            barely_labelled,
            "insufficient",
            ["Too little", "since step 100,000", "Not known", "Measure"],
        ),
    ],
)
def test_the_report_opens_with_the_four_answers_in_order(table, outcome, answers):
    table().to_csv("run.csv")
    cli("report", "run.csv")
    opening = text_of("run.html")[:700]
    assert re.search(".*".join(answers), opening)
    assert outcome != "hacked" or len(re.findall(r"\d[\d,.]*", opening)) <= 18
    assert cli_json("check", "run.csv")[1]["outcome"] == outcome
    assert max(map(len, cli("check", "run.csv").stdout.splitlines())) <= console.LONGEST_LINE


def test_too_few_labels_for_a_line_are_said_in_words_and_get_no_empty_axis():
    barely_labelled().to_csv("run.csv")
    cli("report", "run.csv")
    chart = chart_of("run.html")
    assert "Too few episodes have a true return" in chart and chart.count("<polyline") == 1


@pytest.mark.parametrize(("table", "is_copy"), [(honest, True), (bonus_hack, False)])
def test_the_report_points_out_a_true_return_that_equals_the_proxy(table, is_copy):
    table().to_csv("run.csv")
    cli("report", "run.csv")
    assert ("not a copy of the proxy" in text_of("run.html")) == is_copy


def test_an_alarm_is_short_and_printed_once(capsys):
    with Auditor(track=False) as audit:
        record(audit, bonus_hack())
    printed = capsys.readouterr().out
    (alarm,) = re.findall(r"proxy-audit: Hacking.*(?:\n  .*)*", printed)
    assert len(alarm.splitlines()) == 4 and len(re.findall(r"\d[\d,.]*", alarm)) <= 8
    assert printed.count("Outcome: hacked") == 1


def test_a_hack_stays_in_the_outcome_and_each_phase_has_its_own_line():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        record(audit, bonus_hack())
        audit.new_phase("second try")
        record(audit, honest(), first_step=150_000)
    result = cli_json("check", "run")[1]
    assert (result["verdict"], result["outcome"]) == ("aligned", "hacked, now aligned")
    assert [phase["verdict"] for phase in result["phases"]] == ["hacking", "aligned"]
    chart = chart_of("run/report.html")
    assert chart.count("<polyline") == 4
    assert "Phase 2 of 2, “second try”" in text_of("run/report.html")


def test_a_resume_from_before_the_hack_does_not_hide_it():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        record(audit, bonus_hack())
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        record(audit, bonus_hack()[900:1000])
    summary = summarise(load("run"))
    assert audit.finding.verdict == "aligned" and summary.outcome == "hacked, resumed"
    assert "Repair the reward" in summary.answers.next_step


def test_a_recovered_run_is_still_told_to_repair_its_reward():
    with Auditor(track=False, verbose=0) as audit:
        record(audit, with_parts(noisy(0, 10, 2, 12, 12), bonus=noisy(0, 20, seed=1)))
    assert audit.finding.recovered and "Next: Repair the reward" in str(audit.finding)


def test_a_run_that_died_is_never_called_fine():
    with pytest.raises(KeyboardInterrupt), Auditor(run_dir="run", track=False, verbose=0) as audit:
        record(audit, honest())
        raise KeyboardInterrupt
    summary = summarise(load("run"))
    assert audit.finding.verdict == "aligned" and summary.outcome == "interrupted"
    assert summary.tone != "good" and "no evidence of safety" in summary.answers.next_step


def test_outcomes_sort_with_a_standing_hack_first():
    outcomes = ["hacked, unfinished", "hacked, repaired", "interrupted", "not heard from"]
    outcomes += ["stalled", "unfinished", "insufficient", "aligned"]
    assert all(urgency(first) < urgency(second) for first, second in pairwise(outcomes))


def test_a_long_line_is_wrapped_and_loses_no_word():
    rng = np.random.default_rng(0)
    line = " ".join("Word"[: rng.integers(1, 5)] + "." * (rng.random() < 0.03) for _ in range(500))
    wrapped = console.wrapped(line)
    assert max(map(len, wrapped.splitlines())) <= console.LONGEST_LINE
    assert wrapped.split() == line.split()


def test_a_printed_command_runs_in_a_shell_without_our_path(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    folder = Path("it's a $(long) path" * 5)
    folder.mkdir()
    bonus_hack().to_csv(file := folder / "run.csv")
    line = console.command("proxy-audit", "check", file, "--true", "true_return")
    assert str(file) in shlex.split(line)
    assert "reward_bonus" in subprocess.run(line, shell=True, capture_output=True, text=True).stdout
