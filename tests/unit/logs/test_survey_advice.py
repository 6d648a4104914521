"""These tests check what `check` says of many runs, and that its suggested commands work."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from helpers import cli, cli_json, hack, noisy

from proxy_audit.cli.findings import Checker
from proxy_audit.logs.options import OptionsNeeded

PROXY, TRUE = hack(200)


def write(path, true=PROXY, proxy=PROXY, name="true_return"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"proxy_return": proxy, name: true}).to_csv(path, index=False)


def commands(*arguments):
    """Return the arguments of each command that `check` suggests."""
    lines = cli("check", *arguments).stdout.replace("\\\n", "").splitlines()
    suggested = [shlex.split(line) for line in lines if line.startswith("    ")]
    return [words[3:] if words[1] == "-m" else words[1:] for words in suggested]


def test_the_table_the_json_and_the_page_have_the_same_rows_with_trouble_first():
    rising = noisy(0, 30, seed=1)
    write("1.csv")
    write("2.csv", [1, 2], [1, 2])
    write("3.csv", noisy(0, 0, noise=0.1), rising)
    write("4.csv", noisy(0, 10, 0, 10, 20), rising)
    paths = "?.csv", "gone.csv"
    expected = ["hacked, recovered", "stalled", "unreadable", "insufficient", "aligned"]

    data = cli_json("check", *paths)[1]
    assert [run["outcome"] for run in data["runs"]] == expected
    assert set(data["counts"].values()) == {1}
    table = cli("check", *paths, "-o", "all.html").stdout.splitlines()[1:6]
    assert [line.split("  ")[0] for line in table] == expected
    page = Path("all.html").read_text(encoding="utf-8")
    assert re.findall(r'"badge \w+">(.*?)<', page) == expected
    assert f"<h1>{data['headline']}</h1>" in page


def test_runs_that_need_the_same_columns_get_one_reason_and_one_command():
    for number in range(5):
        write(f"logs/{'a' * (number + 1)}.csv", TRUE, name="gold_score")
    printed = cli("check", "logs", "--true=glod").stdout
    assert printed.count("'glod'") == 1
    [command] = commands("logs", "--true=glod")
    assert [run["verdict"] for run in cli_json(*command)[1]["runs"]] == ["hacking"] * 5


def test_each_kind_of_log_gets_a_command_that_reads_all_of_its_runs(monkeypatch):
    truths = {"a.csv": "gold", "b.csv": "gold", "c.csv": "solved", "d.csv": "solved"}
    for path, name in truths.items():
        write(path, name=name)
    write("e.csv")
    audit = Checker.audit

    def ask_for_the_truth(checker, run, **options):
        if run.name in truths:
            raise OptionsNeeded(f"{run.name} needs a truth.", [f"--true={truths[run.name]}"])
        return audit(checker, run, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Checker, "audit", ask_for_the_truth)
        suggested = commands("*.csv")
    results = [cli_json(*command) for command in suggested]
    assert [status for status, _ in results] == [0, 0]
    read = [[run["path"] for run in data["runs"]] for _, data in results]
    assert read == [["a.csv", "b.csv"], ["c.csv", "d.csv"]]


def test_a_shared_reason_with_no_command_is_given_once():
    printed = cli("check", "a", "b c.csv", "d/e").stdout
    assert printed.count("no such file") == 1


def test_runs_of_one_name_get_rows_and_reports_of_their_own(monkeypatch):
    write("hacked.csv", TRUE)
    write("honest.csv")
    found = Checker.runs
    monkeypatch.setattr(
        Checker, "runs", lambda *given: [replace(run, name="same") for run in found(*given)]
    )
    runs = cli_json("check", "*.csv", "-o", "all.html")[1]["runs"]
    assert {run["path"]: run["verdict"] for run in runs} == {
        "same": "hacking",
        "same (2)": "aligned",
    }
    reports = [path.read_text(encoding="utf-8") for path in sorted(Path("all_reports").iterdir())]
    assert ["same (2)" in report for report in reports] == [False, True]


@pytest.mark.parametrize(
    "layout",
    [
        "logs/{reward}-s{seed}.csv",
        "logs/{reward}/seed_{seed}/episodes.csv",
        "logs/seed{seed}/{reward}.csv",
        "logs/[v2] ppo_{reward}_{seed}.csv",
        "logs/{reward}/{seed}{seed}-o'clock-{seed}.csv",
    ],
)
def test_seeds_of_several_rewards_lead_to_compare(layout):
    files = {
        reward: [layout.format(reward=reward, seed=seed) for seed in (1, 2)]
        for reward in ("dense", "sparse")
    }
    for path in (*files["dense"], *files["sparse"]):
        write(path, [1, 2], [1, 2], name="gold")
    [[name, *rewards, flag]] = commands("logs", "--true=gold", "--fail-on=hacking", "-o", "a.html")
    assert (name, flag) == ("compare", "--true=gold")
    named = {}
    for reward, _, path in (each.partition("=") for each in rewards):
        named[reward] = [run["path"] for run in cli_json("check", path, flag)[1]["runs"]]
    assert named == files


@pytest.mark.parametrize(
    "names",
    [
        ["dense-s0", "dense-s1", "dense-s2"],
        ["dense-s0", "sparse-s0"],
        ["seed0/a", "seed0/b", "seed1/c", "seed1/d"],
        ["a-s0", "a-s1", "b-s0", "b-s1", "a-short"],  # The glob a-s* would match the last too.
    ],
)
def test_other_runs_do_not_lead_to_compare(names):
    for name in names:
        write(f"logs/{name}.csv", [1, 2], [1, 2])
    assert commands("logs") == []
