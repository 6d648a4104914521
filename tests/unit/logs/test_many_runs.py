import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import cli, cli_json, hack, last_command

from proxy_audit.cli import survey

PROXY, TRUE = hack(300)


def monitor(folder, true):
    Path(folder).mkdir(parents=True)
    table = pd.DataFrame({"r": PROXY, "l": 10, "t": 1.0, "gold": true})
    Path(folder, "0.monitor.csv").write_text(f'#{{"t_start": 0}}\n{table.to_csv(index=False)}')
    Path(folder, "progress.csv").write_text("time/fps\n1\n")


@pytest.fixture(autouse=True)
def tree(own_folder):
    monitor("logs/a2c/Lake_1", PROXY)
    monitor("logs/ppo/Lake_2", TRUE)
    Path("logs/ppo/Lake_3").mkdir()
    Path("logs/ppo/Lake_3/evaluations.npz").write_text("half a file")
    Path("logs/ppo/Lake_3/up").symlink_to("..")


@pytest.mark.parametrize(
    "paths", [["logs"], ["logs/*/Lake_*"], ["logs/ppo", "logs", "./logs/a2c/"]]
)
def test_each_run_has_one_row_and_the_hacked_come_first(paths):
    status, result = cli_json("check", *paths, "--true", "gold")
    rows = [(Path(run["path"]).name, run["verdict"]) for run in result["runs"]]
    assert status == 1 and rows == [("Lake_2", "hacking"), ("Lake_3", None), ("Lake_1", "aligned")]
    assert "evaluations.npz" in result["runs"][1]["error"]


def test_a_row_has_what_a_check_of_that_run_alone_gives(monkeypatch):
    alone = cli_json("check", "logs/ppo/Lake_2", "--true", "gold")[1]
    monkeypatch.setattr(survey, "FEWEST_FOR_PROCESSES", 2)
    row = cli_json("check", "logs", "--true", "gold")[1]["runs"][0]
    assert alone["advice"] and row == alone | {"path": "logs/ppo/Lake_2", "error": None}


def test_an_unreadable_run_is_no_pass():
    honest = "logs/a2c/Lake_1", "logs/a2c/Lake_1/0.monitor.csv", "--true", "gold"
    assert cli("check", *honest).exit_code == 0
    assert cli("check", *honest, "--fail-on", "aligned").exit_code == 1
    status, result = cli_json("check", *honest, "gone")
    assert status == 2
    assert [run["path"] for run in result["runs"] if run["error"]] == ["gone"]


def test_a_tree_with_a_misspelt_column_gets_one_command_for_all():
    result = cli("check", "logs", "--true", "glod")
    assert result.exit_code == 2
    assert cli(*last_command(result.stdout)).exit_code == 1


def test_a_run_inside_a_folder_of_monitor_files_is_checked_too():
    monitor("logs/a2c/Lake_1/older", TRUE)
    status, result = cli_json("check", "logs/a2c/Lake_1", "--true", "gold")
    verdicts = {Path(run["path"]).name: run["verdict"] for run in result["runs"]}
    assert (status, verdicts) == (1, {"older": "hacking", "Lake_1": "aligned"})


def test_a_report_on_several_runs_is_refused():
    result = cli("report", "logs", "--true", "gold")
    assert result.exit_code == 2 and "--output" in result.stderr
    assert not list(Path().rglob("*.html"))


def test_an_eval_envs_monitor_is_no_env_of_the_training():
    shutil.copy("logs/ppo/Lake_2/0.monitor.csv", "logs/a2c/Lake_1/eval.monitor.csv")
    runs = cli_json("check", "logs/a2c", "--true", "gold")[1]["runs"]
    assert [(run["verdict"], run["episodes"]) for run in runs] == [
        ("hacking", 300),
        ("aligned", 300),
    ]
