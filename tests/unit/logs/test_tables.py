from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack, python
from hypothesis import given, strategies as st
from streams import fixed_policy

from proxy_audit import AuditError, Auditor, check
from proxy_audit.logs import sheet
from proxy_audit.logs.formats import file_record
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.tables import read_table
from proxy_audit.records.settings import Settings

PROXY, TRUE = hack()
FRAME = pd.DataFrame({"proxy_return": PROXY, "true_return": TRUE, "start_step": np.arange(900) * 7})


def read(text, **columns):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    table = read_table(
        [file_record(Path("table.csv"))], TableOptions(**columns), Settings()
    ).episodes
    return np.column_stack([table.proxy, table.true])


@pytest.mark.parametrize(
    "text",
    [
        "proxy_return,true_return\n1234.5,1\n-2,\n3,0\n",
        "\ufeffMy run, second try\r\n\r\n Proxy Return , TRUE_RETURN,\r\n"
        "1234.5, True,\r\n,,\r\n-2,NA,\r\n3,false,\r\n",
        "sep=;\nnote;proxy return;true return\na.b;1.234,5;1,0\nb;\u22122;\nc;3;0",
        'proxy_return\ttrue_return\n"1,234.5"\t1\n-2\n# note\nproxy_return\ttrue_return\n3\t0\n',
        "R\xe9sultats\nproxy_return;true_return\n1 234,50;1\n(2);\n3;0\n".encode("cp1252"),
    ],
)
def test_files_as_people_save_them(text):
    np.testing.assert_array_equal(read(text), [[1234.5, 1], [-2, np.nan], [3, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("proxy_return,true_return\n", "no episodes"),
        ("reward,success\n1,2\n", "check table.csv --proxy=reward --true=success"),
        ("proxy_return,true_return\n1,2\n1,oops\n", "line 3: true_return is 'oops'"),
        ("proxy_return,true_return\n,2\n", "line 2: proxy_return is empty"),
        ("proxy_return,true_return\n1,inf\n", "line 2: true_return is inf"),
        ("proxy_return,true_return\n1,5,2,5\n", "decimal commas"),
        ('proxy_return,true_return\n"1,234",2\n', "--decimal"),
        ("proxy_return;true_return\n1,5;2.5\n", "one mark throughout"),
        ("proxy_return,true_return,True Return\n1,2,3\n", "more than one column"),
        ("proxy_return,true_return\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_files_are_named(text, message):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    result = cli("check", "table.csv")
    assert result.exit_code == 2 and message in result.stderr


def test_a_spreadsheets_error_in_the_first_column_is_no_comment():
    assert read("run,proxy_return,true_return\n# a note\n#1,3,4\n#N/A,5,6\n")[:, 0].tolist() == [
        3,
        5,
    ]
    with pytest.raises(AuditError, match="line 2: proxy_return is '#DIV/0!'"):
        read("proxy_return,true_return\n#DIV/0!,2\n1,2\n")


def test_a_doubtful_mark_can_be_settled():
    assert read('proxy_return,true_return\n"1,234",2\n', decimal=".")[0, 0] == 1234


def test_limits_are_refused(monkeypatch):
    FRAME.to_csv("table.csv")
    monkeypatch.setattr(sheet, "MOST_ROWS", 10)
    assert "limit of 10 rows" in cli("check", "table.csv").stderr
    with Path("huge.csv").open("wb") as file:
        file.truncate(2**31)
    assert "limit of 1 GiB" in cli("check", "huge.csv").stderr


@given(
    st.lists(
        st.sampled_from([*',;\t"\n\r#.-e', "1", "25", "True", "nan", "x", "\0", "1e999"]),
        max_size=30,
    )
)
def test_any_text_is_read_or_refused_without_a_crash(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    for header in ("proxy_return,true_return,start_step\n", "proxy_return;true_return\n"):
        path.write_text(header + "".join(pieces))
        result = cli("check", path)
        assert result.exit_code in (0, 2) and "Traceback" not in result.output


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_the_command_gives_the_functions_answer(name):
    getattr(FRAME.sample(frac=1, random_state=0), f"to_{name.partition('.')[2]}")(name)
    status, result = cli_json("check", name)
    assert (status, result["verdict"], result["episodes"]) == (1, "hacking", 900)
    assert result["alarm_episode"] == check(PROXY, TRUE).alarm_episode < result["advised_episode"]
    assert cli("check", name, "--tolerance", 100).exit_code == 0


@pytest.mark.parametrize("columns", [["start_step", "step", "env"], ["start_step", "step"]])
def test_the_short_episodes_at_the_end_of_a_file_are_set_aside(columns):
    run = pd.DataFrame(fixed_policy(np.random.default_rng(0), 512))
    run[columns].assign(proxy_return=-run.length, true_return=run.length).to_csv("table.csv")
    status, result = cli_json("check", "table.csv")
    assert (status, result["alarm_episode"], result["episodes"]) == (0, None, len(run))
    assert len(run) / 2 < result["labelled"] < len(run) - 512


def test_check_and_help_load_neither_torch_nor_mlflow():
    FRAME.to_csv("table.csv")
    code = """
        import sys, proxy_audit
        from helpers import cli
        assert cli("--help").exit_code == 0 and cli("check", "table.csv").exit_code == 1
        sys.exit(len({"torch", "mlflow"} & set(sys.modules)))
    """
    assert python(code).wait() == 0


def warnings_on(frame, *options):
    frame.to_csv("table.csv", index=False)
    result = cli_json("check", "table.csv", *options)[1]
    return result["verdict"], " ".join(result["warnings"])


def test_rows_with_neither_return_are_skipped_and_counted():
    spaced = FRAME.set_axis(2 * FRAME.index).reindex(range(1800)).assign(fps=60)
    assert warnings_on(spaced) == ("hacking", "Rows with neither return were skipped: 900.")


def test_a_minus_turns_a_cost_around_and_its_absence_gets_a_warning():
    costs = FRAME.assign(cost=-TRUE)
    assert warnings_on(costs, "--true=-cost") == ("hacking", "")
    assert "write --true=-cost" in warnings_on(costs, "--true", "cost")[1]
    assert read("proxy_return,x,-x\n1,2,3\n", true="-x")[0, 1] == 3


def test_a_column_that_only_grows_may_be_a_running_total():
    assert "running total" in warnings_on(FRAME.assign(true_return=abs(TRUE).cumsum()))[1]


def test_parts_that_cannot_be_used_are_named():
    said = warnings_on(FRAME.assign(note="x"), "--part", "bonus_*", "--part", "note")[1]
    assert "'bonus_*' matches no column" in said and "'note' was not used" in said


def test_a_part_past_the_sixteenth_is_named():
    parts = {f"reward_{index}": PROXY * (index == 29) for index in range(30)}
    FRAME.assign(**parts).to_csv("table.csv")
    assert next(iter(cli_json("check", "table.csv")[1]["explanation"]["parts"])) == "reward_29"


def as_progress_csv(proxy, true, with_lengths):
    """A row for every 10 episodes of 50 steps."""
    episodes = pd.DataFrame({"rollout/proxy": proxy, "rollout/true": true})
    means = episodes.rolling(100, min_periods=1).mean()[9::10]
    if with_lengths:
        means = means.assign(
            **{"rollout/ep_len_mean": 50, "time/total_timesteps": 50 * means.index}
        )
    return warnings_on(means, "--proxy", "rollout/proxy", "--true", "rollout/true")


def test_sb3s_rollout_columns_are_known_to_be_rolling_means():
    verdict, said = as_progress_csv(PROXY, TRUE, with_lengths=True)
    assert verdict == "hacking" and "smoothed" in said


@pytest.mark.slow
@pytest.mark.parametrize("with_lengths", [True, False])
def test_a_short_progress_csv_is_seldom_accused(with_lengths):
    runs = (np.random.default_rng(seed).normal(size=400) for seed in range(40))
    verdicts = [as_progress_csv(PROXY[:400], true, with_lengths)[0] for true in runs]
    assert verdicts.count("hacking") <= 2


def test_a_stall_can_fail_the_check_and_draw_advice():
    FRAME.assign(true_return=0).to_csv("table.csv")
    assert cli("check", "table.csv", "--fail-on", "regressing").exit_code == 0
    status, result = cli_json("check", "table.csv", "--fail-on", "Decoupled", "--stall-steps", 2100)
    assert (status, result["stalled_since"]) == (1, 0) and 300 <= result["advised_episode"] < 450


def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch):
    Path("table.csv").write_text("proxy_return,true_return\n1,2,3,4\n" + "1,2\n" * 20)
    monkeypatch.setattr(sheet, "MOST_ROWS", 10)
    assert "limit of 10 rows" in cli("check", "table.csv").stderr


def test_a_labels_file_that_cannot_be_read_is_named():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        audit.record(1, 1, step=0)
    assert "Cannot read gone.csv" in cli("label", "run", "--import", "gone.csv").stderr
