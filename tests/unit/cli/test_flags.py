"""These tests check that every flag is used or refused, whatever the input and the mode."""

from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack

from proxy_audit import AuditError, Auditor, check, load, repair
from proxy_audit.cli import main
from proxy_audit.cli.flags import SUITABLE_INPUT, Flag

PROXY, TRUE = hack(300)
ROWS = np.arange(300)
TABLE = pd.DataFrame(
    {
        "proxy_return": PROXY,
        "true_return": TRUE,
        "step": 10 * ROWS,
        "other": PROXY + TRUE,
        "clock": 7 * ROWS,
        "batch": ROWS // 2,
        "constant": 1,
        "part_of_day": np.where(ROWS % 3, "day", "night"),
        "sitting": ROWS // 30,
        "puzzle": ROWS % 30,
    }
)
READING = {
    "--proxy": ["other"],
    "--true": ["other"],
    "--step": ["clock"],
    "--where": ["part_of_day=day"],
    "--split": ["part_of_day"],
    "--paired-by": ["puzzle", "--step", "sitting"],
    "--count": [20],
    "--std": [9, "--count", 20],
    "--bounds": [-9, 9],
    "--proxy-bounds": [-9, 19],
    "--group": ["batch"],
    "--part": ["other"],
    "--decimal": [","],
}
"""These flags of `check` are only for logs. Each has the words that follow it."""
ADVISING = {"--patience": [9], "--on-collapse": [], "--min-steps": [2900], "--stall-steps": [9]}


def options_of(name):
    return [each for each in main.commands[name].params if isinstance(each, click.Option)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("audit")
    with Auditor(run_dir=run_dir, track=False, verbose=0) as audit:
        audit.record(PROXY, TRUE, step=10 * ROWS)
    return run_dir


def is_refused(flag, *arguments):
    result = cli(*arguments)
    return result.exit_code == 2 and flag in result.stderr.partition("Error:")[2]


@pytest.mark.parametrize("name", sorted(main.commands))
def test_every_flag_says_when_it_is_used(name):
    """If this fails, declare the new option with `flag`, and decide what it `needs`."""
    assert [each.opts for each in options_of(name) if not isinstance(each, Flag)] == []


def test_every_flag_that_depends_on_the_input_is_tried_on_each_kind_of_input():
    """If this fails, add the new flag to `READING` or `ADVISING`, or give it a test like theirs."""
    tried = {
        "check": {*READING, *ADVISING},
        "report": {*READING, *ADVISING},
        "repair": set(READING),
        "compare": set(READING),
        "analyze": {"--keep"},
        "replay": {"--part"},
        "review": {"--count"},  # test_review_app.py tries it.
    }
    for name in main.commands:
        needs = {each.opts[0]: getattr(each, "needs", None) for each in options_of(name)}
        by_input = {flag for flag, need in needs.items() if need is SUITABLE_INPUT}
        assert by_input == tried.get(name, set())


@pytest.mark.parametrize("command", ["check", "report", "repair"])
@pytest.mark.parametrize("flag", READING)
def test_a_flag_for_logs_is_refused_for_an_audits_folder(command, flag, folder):
    assert is_refused(flag, command, folder, flag, *READING[flag])


@pytest.mark.parametrize("flag", ADVISING)
def test_a_report_on_an_audit_takes_no_other_stopping_rule(flag, folder):
    assert is_refused(flag, "report", folder, flag, *ADVISING[flag])


@pytest.mark.parametrize(
    "words", [["--alpha", 1e-9], ["--tolerance", 9], ["--patience", 9], ["--min-steps", 2900]]
)
def test_an_audit_is_judged_anew_under_other_settings(words, folder):
    assert cli_json("check", folder, *words)[1] != cli_json("check", folder)[1]


@pytest.mark.parametrize("flag", sorted(set(READING) - {"--decimal", "--bounds", "--proxy-bounds"}))
def test_a_flag_for_logs_changes_the_answer_on_a_log(flag):
    TABLE.to_csv("log.csv")
    without = cli_json("check", "log.csv", *READING[flag][1:])[1]
    assert cli_json("check", "log.csv", flag, *READING[flag])[1] != without


@pytest.mark.parametrize(
    "words",
    [
        ["--decimal", "."],
        ["--part", "nonsense"],
        ["--part", "other", "--part", "nonsense*"],
        ["--step", "constant"],
        ["--where", "constant"],
        ["--split", "nonsense"],
        ["--split", "clock"],
        ["--paired-by", "clock"],
        ["--paired-by", "constant", "--step", "sitting"],
        ["--std", 1],
        ["--true", ""],
        ["--tracking-uri", "sqlite:///unused.db"],
        ["--bounds", 0, 1],
        ["--proxy-bounds", 0, 1],
    ],
    ids=lambda words: " ".join(map(str, words)),
)
def test_a_flag_that_does_not_suit_a_log_is_refused(words):
    TABLE.to_json("log.jsonl", orient="records", lines=True)
    assert cli("check", "log.jsonl").exit_code == 1
    result = cli("check", "log.jsonl", *words)
    assert result.exit_code == 2
    assert words[0].removeprefix("--") in result.stderr.replace("_", "-")


def test_monitor_files_take_their_steps_from_no_column():
    Path("logs").mkdir()
    table = pd.DataFrame({"r": PROXY, "l": 10, "t": ROWS, "is_success": TRUE})
    for name in ("0", "1"):
        Path(f"logs/{name}.monitor.csv").write_text(f'#{{"t_start": 0}}\n{table.to_csv()}')
    assert is_refused("--step", "check", "logs", "--step", "t")


def test_among_many_runs_a_flag_is_refused_only_if_none_can_use_it(folder):
    TABLE.to_csv("log.csv")
    TABLE.to_csv("twin.csv")
    runs = cli_json("check", folder, "log.csv", "--true", "other", "--bounds", -9, 19)[1]["runs"]
    of_folder, of_log = sorted(runs, key=lambda run: run["path"] == "log.csv")
    assert (of_folder["verdict"], of_log["read"]["true"]) == ("hacking", "other")
    assert [warning.split()[0] for warning in of_folder["warnings"]] == ["--true", "--bounds"]
    assert "--true" in cli("check", folder, "log.csv", "--true", "other").stdout
    assert is_refused("--part", "check", folder, "log.csv", "twin.csv", "--part", "nonsense")
    # The file that cannot be read might have used the flag, so the hack still decides the status.
    assert cli("check", folder, "gone.csv", "--true", "other").exit_code == 1


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("label run --export new.csv --overwrite", "--overwrite"),
        ("label run --export new.csv --decimal ,", "--decimal"),
        ("replay logs --env E-v0 --no-track --tracking-uri sqlite:///a.db", "--tracking-uri"),
        ("replay logs --env E-v0 --normaliser a.pkl --no-normaliser", "--normaliser"),
        ("replay logs --env E-v0 --true-reward envs:truth --at-end", "--at-end"),
        ("corrigibility --no-track --tracking-uri sqlite:///a.db", "--tracking-uri"),
        ("analyze --example two-state --horizon 5", "--horizon"),
        ("analyze --example two-state --gamma 0.5", "--gamma"),
        ("analyze --example two-state --keep 0.5", "--keep"),
        ("analyze --example two-state --policies all --delta 0.5", "--policies"),
        ("analyze --example two-state --epsilon 0.1 --delta 0.5", "--epsilon"),
    ],
)
def test_a_flag_of_another_mode_is_refused_before_anything_is_written(line, flag):
    assert is_refused(flag, *line.split())
    assert list(Path().iterdir()) == []


def test_a_table_of_labels_that_is_no_csv_file_has_no_decimal_mark(folder):
    Path("labels.jsonl").write_text('{"id": "episode1", "true_return": 1}\n')
    assert is_refused("--decimal", "label", folder, "--import", "labels.jsonl", "--decimal", ",")


@pytest.mark.parametrize("unused", [{"env": ROWS % 2}, {"std": 1.0}])
def test_check_in_python_refuses_an_argument_that_would_have_no_effect(unused):
    with pytest.raises(AuditError, match=next(iter(unused))):
        check(PROXY, TRUE, **unused)


def test_runs_that_are_repaired_together_share_their_options(folder):
    TABLE.to_csv("log.csv")
    assert repair(folder, "log.csv", parts="other").outcome
    with pytest.raises(AuditError, match="--part"):
        repair(folder, parts="other")


@pytest.mark.parametrize("unused", [{"true": "x"}, {"proxy": "x"}, {"parts": ["x"]}])
def test_repair_in_python_refuses_columns_for_a_folder(unused, folder):
    for run in (folder, load(folder)):
        with pytest.raises(AuditError, match=next(iter(unused))[:4]):
            repair(run, **unused)


def test_repair_takes_an_option_that_only_some_of_its_runs_use(folder):
    TABLE.to_csv("log.csv")
    assert cli("repair", folder, "log.csv", "--part", "other").exit_code != 2
    assert (
        repair(folder, "log.csv", parts="other").outcome
        == repair(folder, TABLE, parts="other").outcome
    )
