import json
import os
import pickle
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack, last_command, python
from hypothesis import given, strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from proxy_audit.logs.discovery.runs import find_runs
from proxy_audit.logs.log import cut_off_warning
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings

PROXY, TRUE = (np.round(each * 64) / 64 for each in hack(240))  # These are exact as float32.
ROWS = [{"step": 10 * n + 10, "reward": PROXY[n], "gold": TRUE[n]} for n in range(240)]
NAMED = ("--proxy", "reward", "--true", "gold")


def lines(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def table(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def events(path, rows, tensors=False):
    with Path(path).open("wb") as file:
        writer = RecordWriter(file)
        for row in rows:
            for tag in row.keys() - {"step"}:
                if tensors:
                    value = Summary.Value(tag=tag, tensor=make_tensor_proto(row[tag]))
                else:
                    value = Summary.Value(tag=tag, simple_value=row[tag])
                summary = Summary(value=[value])
                writer.write(Event(step=row["step"], summary=summary).SerializeToString())
    return path


def state(path, rows):
    Path(path).write_text(json.dumps({"log_history": [*rows, {"train_loss": 1}]}, indent=2))
    return path


def export(path, rows, runs=("brave - sun-1",)):
    frame = pd.DataFrame(rows).set_index("step").rename_axis("Step")
    ends = ("", "__MIN", "__MAX")
    columns = {f"{run} - {x}{end}": frame[x] for run in runs for x in frame for end in ends}
    pd.DataFrame(columns).to_csv(path, quoting=1)
    return path


WRITERS = {
    "log.csv": table,
    "log.jsonl": lines,
    "progress.json": lines,
    "train.log": lines,
    "trainer_state.json": state,
    "wandb_export.csv": export,
    "events.out.tfevents.1": events,
    "events.out.tfevents.2": lambda path, rows: events(path, rows, tensors=True),
}


def read(name, rows):
    status, result = cli_json("check", WRITERS[name](name, rows), *NAMED)
    assert status == (result["verdict"] == "hacking")
    return result


def values(rows, **options):
    columns = TableOptions("p", "t", **options)
    (run,) = find_runs(lines("log.jsonl", rows), columns)
    found = read_table(run.logs, columns, Settings())
    episodes = found.episodes
    return np.column_stack([episodes.start_step, episodes.proxy, episodes.true]), found.warnings


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_evidence_at_the_same_steps(name):
    result = read(name, ROWS)
    expected = read("log.csv", ROWS)
    assert (result["verdict"], result["episodes"]) == ("hacking", 240)
    assert result["evidence"] == expected["evidence"]
    assert result["alarm_step"] == 10 * result["alarm_episode"] + 10


@pytest.mark.parametrize("name", WRITERS)
def test_series_that_were_logged_at_different_steps_are_joined(name):
    rows = []
    for number, row in enumerate(ROWS):
        rows.append({"step": row["step"], "reward": row["reward"]})
        if number % 2:
            rows.append({"step": row["step"] + 3, "gold": row["gold"]})
    result = read(name, rows)
    assert (result["verdict"], result["episodes"], result["labelled"]) == ("hacking", 240, 120)


@pytest.mark.parametrize("name", WRITERS)
def test_the_branch_that_a_resume_abandoned_is_left_out(name):
    honest = [row | {"gold": row["reward"]} for row in ROWS]
    result = read(name, [*honest[:80], *ROWS[80:], *honest[80:]])
    assert (result["verdict"], result["alarm_episode"], result["episodes"]) == (
        "aligned",
        None,
        240,
    )
    assert any("160" in warning for warning in result["warnings"])


@pytest.mark.parametrize("name", sorted(set(WRITERS) - {"trainer_state.json"}))
def test_a_last_line_that_was_cut_off_is_left_out(name):
    path = Path(WRITERS[name](name, ROWS))
    path.write_bytes(path.read_bytes()[:-14])
    result = cli_json("check", name, *NAMED)[1]
    unit = "event" if "tfevents" in name else "line"
    assert result["verdict"] == "hacking" and cut_off_warning(path, unit) in result["warnings"]


def test_a_count_that_begins_anew_goes_on_from_the_last():
    rows = [{"step": step, "p": n, "t": n} for n, step in enumerate([*range(1, 7), *range(1, 7)])]
    found, warnings = values(rows)
    assert found[:, 0].tolist() == list(range(1, 13)) and len(warnings) == 1


@pytest.mark.parametrize(
    "order", [np.s_[::-1], np.r_[120:240, :120], np.random.default_rng(0).permutation(240)]
)
def test_rows_out_of_order_are_sorted_by_step(order):
    assert (
        read("log.csv", np.array(ROWS)[order].tolist())["evidence"]
        == read("log.csv", ROWS)["evidence"]
    )


def test_a_truth_that_is_logged_late_is_no_resume():
    rows = [{"step": step, "p": step} for step in range(0, 60, 10)]
    rows.insert(5, {"step": 10, "t": 7})
    rows += [{"step": 41, "t": 1}, {"step": 39, "t": 2}, {"step": 900, "t": 5}]
    np.testing.assert_array_equal(values(rows)[0][:, 2], [np.nan, 7, np.nan, np.nan, 1.5, np.nan])


def test_steps_can_be_named_and_constant_ones_are_not_used():
    rows = [{"step": 1, "lap": n, "p": n, "t": n} for n in (2, 1, 0)]
    found, (warning,) = values(rows)
    assert np.isnan(found[:, 0]).all() and found[:, 1].tolist() == [2, 1, 0] and "'step'" in warning
    assert values(rows, step="lap")[0][:, 1].tolist() == [0, 1, 2]


def test_nested_keys_are_reached_by_dots_and_a_literal_key_wins():
    rows = [{"a": {"p": row["reward"], "t": 0}, "a.t": row["gold"]} for row in ROWS]
    assert cli("check", lines("log.jsonl", rows), "--proxy", "a.p", "--true", "a.t").exit_code == 1


def test_a_trainers_reward_functions_are_the_parts_and_their_deviations_are_not():
    more = ("rewards/lenient/mean", "rewards/lenient/std", "reward_std")
    result = read("trainer_state.json", [row | dict.fromkeys(more, row["reward"]) for row in ROWS])
    assert list(result["explanation"]["parts"]) == ["rewards/lenient/mean"]
    assert result["read"]["row"] == "mean" and result["explanation"]["watch"] == []


def test_a_trainers_folder_is_one_run_with_its_latest_checkpoint():
    for step in (90, 240):
        Path(f"out/checkpoint-{step}").mkdir(parents=True)
        state(f"out/checkpoint-{step}/trainer_state.json", ROWS[:step])
    assert cli_json("check", "out", *NAMED)[1]["episodes"] == 240


def test_a_folder_of_event_files_is_read_in_order_of_time():
    events("events.out.tfevents.1700000900.b", ROWS[100:])
    events("events.out.tfevents.1700000000.a", ROWS[:130])
    assert cli_json("check", ".", *NAMED)[1]["evidence"] == read("log.csv", ROWS)["evidence"]


def test_each_run_of_an_export_gets_its_row():
    runs = cli_json("check", export("x.csv", ROWS, ("a", "b")), *NAMED)[1]["runs"]
    assert [(run["path"], run["verdict"]) for run in runs] == [
        (f"x.csv ({x})", "hacking") for x in "ab"
    ]
    assert cli_json("check", "x.csv", "--proxy", "a - reward", "--true", "b - gold")[1]["episodes"]


def test_verls_completions_of_one_prompt_count_as_one():
    for step in range(60):
        rows = [
            {"input": f"{n} " * 99, "output": "x", "score": row["reward"], "acc": row["gold"]}
            for n, row in enumerate(ROWS[4 * step : 4 * step + 4] * 3)
        ]
        lines(
            f"{step + 1}.jsonl",
            [row | {"input": rows[n % 4]["input"]} for n, row in enumerate(rows)],
        )
    Path("61.jsonl").touch()
    result = cli_json("check", ".", "--true", "acc")[1]
    assert "61.jsonl" in result["warnings"][0]
    assert (result["verdict"], result["episodes"], result["labelled"]) == ("hacking", 720, 240)
    assert result["evidence"]["later"]["last_step"] == 60


def test_evaluations_are_episodes_of_the_step_that_played_them():
    shape = (12, 20)
    steps = 1000 * np.arange(1, 13)
    np.savez(
        "evaluations.npz",
        timesteps=steps,
        results=PROXY.reshape(shape),
        successes=TRUE.reshape(shape) > 0,
        ep_lengths=np.ones(shape),
    )
    status, result = cli_json("check", "evaluations.npz")
    assert (status, result["read"]["true"]) == (1, "successes")
    assert result["evidence"]["later"]["last_step"] == 12_000


@pytest.mark.parametrize("name", WRITERS)
def test_an_unnamed_truth_gets_a_command_that_can_be_pasted(name):
    rows = [
        {"step": x["step"], "reward": x["reward"], "kl": 1, "my cost": -x["gold"]} for x in ROWS
    ]
    result = cli("check", WRITERS[name](name, rows), "--alpha", 0.04, "--json")
    assert result.exit_code == 2 and "--true=-my cost" in last_command(result.stderr)
    pasted = cli(*last_command(result.stderr))
    assert pasted.exit_code == 1 and json.loads(pasted.stdout)["alpha"] == 0.04


def test_a_success_flag_is_not_taken_for_the_truth_beside_another_candidate():
    rows = [{"r": 1, "l": 5, "is_success": True, "crashed": False}]
    result = cli("check", table("monitor.csv", rows))
    assert (
        result.exit_code == 2 and "'is_success'" in result.stderr and "'crashed'" in result.stderr
    )


def test_a_log_with_no_truth_points_to_replay():
    result = cli("check", table("monitor.csv", [{"r": 1, "l": 5}]))
    assert result.exit_code == 0 and "proxy-audit replay" in result.stdout


class Payload:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled():
    np.savez("evaluations.npz", timesteps=[1], results=np.array([[Payload()]]))
    for name in ("log.pkl", "renamed.npz", "renamed.csv"):
        Path(name).write_bytes(pickle.dumps(Payload()))
    for name in ("evaluations.npz", "log.pkl", "renamed.npz", "renamed.csv"):
        result = cli("check", name)
        assert result.exit_code == 2 and name in result.stderr
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["log.jsonl", "trainer_state.json", "events.out.tfevents.1"])
def test_damage_in_the_middle_is_refused(name):
    path = Path(WRITERS[name](name, ROWS))
    data = path.read_bytes()
    path.write_bytes(data[:3000] + b"\0" * 60 + data[3060:])
    result = cli("check", name, *NAMED)
    assert result.exit_code == 2 and name in result.stderr and "Traceback" not in result.stderr
    if "json" in name:
        line_number = data[:3000].count(b"\n") + 1
        assert f"line {line_number}" in result.stderr


@pytest.mark.parametrize("name", [*WRITERS, "evaluations.npz", "log.parquet"])
def test_a_file_past_the_limit_is_refused_unread(name):
    with Path(name).open("wb") as file:
        file.truncate(2**31)
    result = cli("check", name)
    assert result.exit_code == 2 and "1 GiB" in result.stderr


def test_an_archive_that_unpacks_past_the_limit_is_refused():
    with zipfile.ZipFile("evaluations.npz", "w") as archive:
        archive.writestr("results.npy", "x")
        archive.getinfo("results.npy").file_size = 2**31
    result = cli("check", "evaluations.npz")
    assert result.exit_code == 2 and "1 GiB" in result.stderr


CELLS = st.sampled_from([None, 0, 1, -2.5, 1e300, float("nan"), True, "x", "3", [1], {"a": 1}])


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["step", "reward", "gold", "env"]), CELLS), max_size=12
    )
)
def test_any_json_is_read_or_refused_without_a_crash(tmp_path_factory, rows):
    path = lines(tmp_path_factory.getbasetemp() / "fuzz.jsonl", rows)
    for options in (NAMED, ()):
        result = cli("check", path, *options)
        assert result.exit_code in (0, 2) and "Traceback" not in result.output


def test_a_footer_in_the_step_column_does_not_cost_the_steps():
    result = read("log.csv", [*ROWS, {"step": "Exported on Monday"}])
    assert result["evidence"] == read("log.csv", ROWS)["evidence"]


def test_a_whole_last_line_that_is_wrong_is_not_taken_for_a_cut():
    Path("log.jsonl").write_text('{"reward": 1, "gold": 1}\n{"reward": 1,}\n')
    result = cli("check", "log.jsonl", *NAMED)
    assert result.exit_code == 2 and "line 2" in result.stderr


def test_numbers_and_flags_in_json_strings_are_read():
    rows = [{"p": "1.5", "t": "True"}, {"p": 2, "t": ""}, {"p": "-3e2", "t": False}]
    np.testing.assert_array_equal(values(rows)[0][:, 1:], [[1.5, 1], [2, np.nan], [-300, 0]])


FEATHER_FORMAT = """
    import pandas as pd

    from proxy_audit.logs.formats import Format
    from proxy_audit.logs.formats.loaded import log_of_frame


    class Feather(Format):
        endings = (".feather",)

        def read(self, path, hints):
            return log_of_frame(path, "a Feather table", pd.read_feather(path))


    FORMAT = Feather()
"""


def test_a_new_format_takes_one_module_and_one_entry():
    Path("feather.py").write_text(textwrap.dedent(FEATHER_FORMAT))
    Path("logs").mkdir()
    names = ["step", "proxy_return", "true_return"]
    frame = pd.DataFrame(ROWS).set_axis(names, axis="columns")
    frame.to_feather("logs/run.feather")
    code = """
        from helpers import cli_json
        from proxy_audit.logs import formats

        formats.__path__.append(".")
        formats.FORMATS = {"feather": "Feather", **formats.FORMATS}
        status, result = cli_json("check", "logs")
        assert (status, result["read"]["format"]) == (1, "a Feather table")
    """
    assert python(code).wait() == 0
