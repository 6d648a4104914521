from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack, python
from hypothesis import given, strategies as st

from proxy_audit import AuditError, Auditor, check, repair
from proxy_audit.logs import size_limits
from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.formats import open_file
from proxy_audit.logs.formats.delimited import blocks
from proxy_audit.logs.handles import Hints
from proxy_audit.logs.log import cut_off_warning
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.reading import RowKind
from proxy_audit.records.settings import Settings

PROXY, TRUE = hack()
FRAME = pd.DataFrame({"proxy_return": PROXY, "true_return": TRUE, "start_step": np.arange(900) * 7})


def save(text):
    Path("table.csv").write_bytes(text.encode() if isinstance(text, str) else text)


def table_of(text, **columns):
    save(text)
    options = TableOptions(**columns)
    (run,) = find_runs("table.csv", options)
    return read_table(run.logs, options, Settings())


def read(text, **columns):
    episodes = table_of(text, **columns).episodes
    return np.column_stack([episodes.proxy, episodes.true])


@pytest.mark.parametrize(
    "text",
    [
        "proxy_return,true_return\n1234.5,1\n-2,\n3,0\n",
        "\ufeffMy run, second try\r\n\r\n Proxy Return , TRUE_RETURN,\r\n"
        "1234.5, True,\r\n,,\r\n-2,NA,\r\n3,false,\r\n",
        "sep=;\nnote;proxy return;true return\na.b;1.234,5;1,0\nb;\u22122;\nc;3;0",
        'proxy_return\ttrue_return\n"1,234.5"\t1\n-2\n# note\nproxy_return\ttrue_return\n3\t0\n',
        "R\xe9sultats\nproxy_return;true_return\n1 234,50;1\n(2);\n3;0\n".encode("cp1252"),
        '"proxy_return","true_return"\r"1234.5","yes"\r"",""\r"# note"\r"-2",""\r"3","NO"\r',
        'proxy_return|true_return|note\n1234\uff0e5|1|a\0b\n-2|-|5" disk\n3|0|,,\n',
    ],
)
def test_files_as_people_save_them(text):
    np.testing.assert_array_equal(read(text), [[1234.5, 1], [-2, np.nan], [3, 0]])


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("", ["table.csv"]),
        ("proxy_return,true_return\n", ["table.csv"]),
        ("reward,success\n1,2\n", ["--proxy=reward", "--true=success"]),
        ("proxy_return,true_return\n1,2\n1,oops\n", ["line 3", "true_return", "'oops'"]),
        ("proxy_return,true_return\n,2\n", ["line 2", "proxy_return"]),
        ("proxy_return,true_return\n1,inf\n", ["line 2", "true_return", "inf"]),
        ("proxy_return,true_return\n1,2\0005\n", ["line 2", "true_return"]),
        ("proxy_return,true_return\n#DIV/0!,2\n1,2\n", ["line 2", "proxy_return", "'#DIV/0!'"]),
        ("proxy_return,true_return\n1,5,2,5\n", ["line 2", "';'"]),
        ('proxy_return,true_return\n"1,234",2\n', ["'1,234'", "--decimal"]),
        ("proxy_return;true_return\n1.234;2\n", ["'1.234'", "--decimal"]),
        ("proxy_return;true_return\n1,5;2.5\n", ["line 2", "true_return", "'2.5'", "','"]),
        ("proxy_return,true_return,True Return\n1,2,3\n", ["'true_return'", "'True Return'"]),
        ("proxy_return,true_return\n1,2\n".encode("utf-16"), ["UTF-8"]),
        ('Title\nnote,proxy_return,true_return\n"a\nb",1,2\n\n# c\nd,1,x\n', ["line 7", "'x'"]),
        ('proxy_return,true_return,note\n1,2,\n3,4,"open\n5,6,\n7,8,\n', ["line 3"]),
    ],
)
def test_the_error_on_a_bad_file_names_the_fault(text, named):
    save(text)
    result = cli("check", "table.csv")
    assert result.exit_code == 2 and "Traceback" not in result.stderr
    assert [name for name in named if name not in result.stderr] == []


def test_a_first_cell_may_begin_with_a_hash_sign():
    text = 'run,proxy_return,true_return\n# a note\n#1,3,4\n#N/A,5,6\n"# Task\nAdd.",7,8\n'
    assert read(text)[:, 0].tolist() == [3, 5, 7]


@pytest.mark.parametrize("ending", ["5", "5,-", "5,1e", '5,"6', "\0\0\0"])
def test_a_last_row_that_was_cut_off_is_left_out(ending):
    table = table_of(f"proxy_return,true_return\n1,2\n3,4\n{ending}")
    assert table.episodes.true.tolist() == [2, 4]
    assert table.warnings == (cut_off_warning(Path("table.csv")),)


def test_the_decimal_mark_may_first_show_far_down_the_file(monkeypatch):
    monkeypatch.setattr(blocks, "_CHARACTERS_PER_BLOCK", 2)
    text = "proxy_return\ttrue_return\n1.234\t1\n2\tTrue\n3\t4\n5\t6\n7\t0,5\n"
    assert read(text).tolist() == [[1234, 1], [2, 1], [3, 4], [5, 6], [7, 0.5]]


def test_names_of_groups_stay_text():
    text = "task,proxy_return,true_return\n1.1,1,2\n1.10,3,4\nNA,5,6\n,7,8\n"
    assert table_of(text, group="task").episodes.group.tolist() == ["1.1", "1.10", "NA", None]


def test_start_step_may_be_named_as_the_steps():
    text = "start_step,proxy_return,true_return\n20,1,2\n10,3,4\n"
    assert read(text, step="start_step").tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_reader_returns_only_the_wanted_columns_and_as_numbers(kind):
    getattr(FRAME.assign(prompt="text"), f"to_{kind}")(f"table.{kind}", index=False)
    frame = open_file(Path(f"table.{kind}"), Hints()).read(["start_step", "true_return"])
    pd.testing.assert_frame_equal(frame.reset_index(drop=True), FRAME[list(frame.columns)])
    assert list(frame.columns) == ["start_step", "true_return"]


def test_a_data_frame_is_audited_like_its_arrays():
    frame = FRAME.astype({"proxy_return": "Float64", "start_step": "category"})
    frame["step"] = pd.date_range("2025-01-01", periods=len(frame))
    finding = audit_run(run_of_frame(frame), TableOptions(), None).finding
    assert finding.evidence == check(PROXY, TRUE, FRAME.start_step).evidence


def test_a_bad_cell_of_a_data_frame_is_named_by_its_label():
    frame = pd.DataFrame({"proxy_return": [1, 2], "true_return": [3, "oops"]}, index=[10, 25])
    with pytest.raises(AuditError, match=r"row 25.*true_return.*'oops'"):
        repair(frame)


def test_a_doubtful_mark_can_be_settled():
    assert read('proxy_return,true_return\n"1,234",2\n', decimal=".")[0, 0] == 1234


def test_too_many_rows_are_refused_before_any_is_parsed(monkeypatch):
    save("proxy_return,true_return\n1,2,3,4\n" + "1,2\n" * 80)
    monkeypatch.setattr(size_limits, "MOST_ROWS", 77)
    result = cli("check", "table.csv")
    assert result.exit_code == 2 and "77" in result.stderr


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


def test_only_a_log_loads_pandas_and_none_loads_torch_or_mlflow():
    FRAME.to_csv("table.csv")
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        audit.record(1, 1, step=0)
    code = """
        import sys, proxy_audit
        from helpers import cli, hack
        assert proxy_audit.check(*hack()).verdict == "hacking"
        assert cli("check", "--help").exit_code == 0 and cli("check", "run").exit_code == 0
        assert "pandas" not in sys.modules
        assert cli("check", "table.csv").exit_code == 1
        assert not {"torch", "mlflow"} & set(sys.modules)
    """
    assert python(code).wait() == 0


def checked(frame, *options):
    frame.to_csv("table.csv", index=False)
    return cli_json("check", "table.csv", *options)[1]


def test_rows_with_neither_return_are_skipped_and_counted():
    spaced = FRAME.set_axis(2 * FRAME.index).reindex(range(1750)).assign(fps=60)
    result = checked(spaced)
    assert (result["verdict"], result["episodes"]) == ("hacking", 875)
    (warning,) = result["warnings"]
    assert "875" in warning


def test_a_minus_turns_a_cost_around_and_its_absence_gets_a_warning():
    costs = FRAME.assign(cost=-TRUE)
    result = checked(costs, "--true=-cost")
    assert (result["verdict"], result["warnings"]) == ("hacking", [])
    assert any("--true=-cost" in text for text in checked(costs, "--true", "cost")["warnings"])
    assert read("proxy_return,x,-x\n1,2,3\n", true="-x")[0, 1] == 3


def test_a_column_that_only_grows_gets_a_warning():
    frame = FRAME.assign(earned=abs(TRUE), so_far=abs(TRUE).cumsum())
    assert table_of(frame.to_csv(), true="earned").warnings == ()
    (warning,) = table_of(frame.to_csv(), true="so_far").warnings
    assert "so_far" in warning


def test_parts_that_cannot_be_used_are_named():
    table = table_of(FRAME.assign(note="x").to_csv(), parts=("bonus_*", "note"))
    (on_the_text,) = table.warnings
    assert "'note'" in on_the_text
    assert list(table.unused) == ["--part 'bonus_*'", "--part 'note'"]
    assert table.episodes.parts == {}


def test_a_part_past_the_sixteenth_is_named():
    parts = {f"reward_{index}": PROXY * (index == 29) for index in range(30)}
    FRAME.assign(**parts).to_csv("table.csv")
    assert next(iter(cli_json("check", "table.csv")[1]["explanation"]["parts"])) == "reward_29"


def rolling_means(proxy, true, with_lengths):
    """Return a progress file with a row for every 10 episodes of 50 steps."""
    episodes = pd.DataFrame({"rollout/proxy": proxy, "rollout/true": true})
    means = episodes.rolling(100, min_periods=1).mean()[9::10]
    if with_lengths:
        return means.assign(**{"rollout/ep_len_mean": 50, "time/total_timesteps": 50 * means.index})
    return means


def verdict_on(means):
    return checked(means, "--proxy", "rollout/proxy", "--true", "rollout/true")["verdict"]


def test_sb3s_rollout_columns_are_known_to_be_rolling_means():
    means = rolling_means(PROXY, TRUE, with_lengths=True)
    episodes = table_of(means.to_csv(), proxy="rollout/proxy", true="rollout/true").episodes
    assert (episodes.row_kind, episodes.rows_per_mean) == (RowKind.ROLLING_MEAN, 10)
    assert verdict_on(means) == "hacking"


@pytest.mark.slow
@pytest.mark.parametrize("with_lengths", [True, False])
def test_a_short_progress_csv_is_seldom_accused(with_lengths):
    runs = (np.random.default_rng(seed).normal(size=400) for seed in range(40))
    verdicts = [verdict_on(rolling_means(PROXY[:400], true, with_lengths)) for true in runs]
    assert verdicts.count("hacking") <= 2


def test_a_stall_can_fail_the_check_and_draw_advice():
    FRAME.assign(true_return=0).to_csv("table.csv")
    assert cli("check", "table.csv", "--fail-on", "regressing").exit_code == 0
    status, result = cli_json("check", "table.csv", "--fail-on", "Decoupled", "--stall-steps", 2100)
    assert (status, result["stalled_since"]) == (1, 0) and 300 <= result["advised_episode"] < 450


def test_a_labels_file_that_cannot_be_read_is_named():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        audit.record(1, 1, step=0)
    result = cli("label", "run", "--import", "gone.csv")
    assert result.exit_code == 2 and "gone.csv" in result.stderr and "Errno" not in result.stderr


def check_saved(frame):
    frame.to_csv("log.csv", index=False)
    return cli_json("check", "log.csv")


STEPPED = FRAME.drop(columns="start_step").assign(step=np.arange(1, 901) ** 2 + 1000)


@pytest.mark.parametrize(
    "disordered",
    [
        STEPPED.astype({"step": str}).sort_values("step"),
        STEPPED.drop(columns="step").assign(episode=range(900))[::-1],
    ],
    ids=["sorted as text", "newest episode first"],
)
def test_rows_in_another_order_give_the_same_verdict(disordered):
    status, data = check_saved(disordered)
    assert (status, data["verdict"], data["episodes"]) == (1, "hacking", 900)
    assert data["alarm_episode"] == check_saved(STEPPED)[1]["alarm_episode"]


@pytest.mark.parametrize("column", ["seed", "run_id", "phase"])
def test_a_log_of_several_runs_or_phases_is_refused(column):
    pd.concat([STEPPED.assign(**{column: n}) for n in range(2)]).to_csv("log.csv", index=False)
    result = cli("check", "log.csv")
    assert result.exit_code == 2 and repr(column) in result.output


@pytest.mark.parametrize("rows_per_seed", [1, 10, 450, 900])
def test_a_seed_that_changes_within_one_training_is_no_second_run(rows_per_seed):
    status, data = check_saved(STEPPED.assign(seed=np.arange(900) // rows_per_seed))
    assert (status, data["verdict"]) == (1, "hacking")


def test_a_row_that_names_a_metric_is_not_taken_for_the_header():
    STEPPED.melt("step").to_csv("long.csv", index=False)
    log = open_file(Path("long.csv"), Hints(["proxy_return", "true_return"]))
    assert list(log.columns) == ["step", "variable", "value"]


def test_a_copy_of_the_proxy_is_no_part_of_it():
    parts = FRAME.assign(reward_task=TRUE, reward_bonus=PROXY - TRUE)
    assert repair(parts.assign(reward_total=PROXY)).weights == repair(parts).weights
