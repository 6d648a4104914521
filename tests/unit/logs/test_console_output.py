import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, cli_json, hack
from hypothesis import given, strategies as st

from proxy_audit.errors import AuditError
from proxy_audit.logs.formats import console, handles_in_file, is_found, open_file
from proxy_audit.logs.formats.console import console_lines
from proxy_audit.logs.handles import Hints

ROWS = [(5 * n, round(p, 3), round(t, 3)) for n, (p, t) in enumerate(np.c_[hack(60)].tolist(), 1)]


def bar(done, total=300, label=""):
    return f"\r{label} 10%|█   | {done}/{total} [{done // 60:02}:{done % 60:02}<00:02, 1.1it/s]"


def dict_line(step, proxy, true):
    row = {"loss": 0.1, "kl": 0.2, "lr": 1e-6, "reward": proxy, "gold": true, "epoch": step / 100}
    return f"{ {name: f'{value:.4g}' for name, value in row.items()} }\n"


def hugging_face(step, proxy, true):
    return f"{bar(step)}\r    \r{dict_line(step, proxy, true)}"


def verl(step, proxy, true):
    return (
        f"step:{step} - actor/lr:np.float64(1e-06) - actor/kl:0.1 - actor/entropy:nan"
        f" - critic/score/mean:np.float32({proxy}) - val-core/gsm8k/acc/mean@1:{true:.3f}\n"
    )


def openrlhf(step, proxy, true):
    row = {"policy_loss": 0.1, "kl": 0.1, "reward": proxy, "gold": true}
    return f"INFO 01-01 10:00:00 ppo_trainer.py:551] ✨ Global step {step}: {row}\n"


def cleanrl(step, proxy, true):
    return f"global_step={step}, episodic_return=[{proxy}], gold={true:.3f}\nSPS: 900\n"


def sb3(step, proxy, true):
    cells = [("eval/", ""), ("   mean_reward", proxy), ("gold", true), ("time/", "")]
    cells.append(("   total_timesteps", step))
    return "\n".join(["-" * 35, *(f"| {x:20} | {y:<8} |" for x, y in cells), "-" * 35, ""])


def rsl_rl(step, proxy, true):
    cells = {"Collection time": "0.6s", "Mean value loss": 1, "Mean reward": proxy}
    cells |= {"Mean episode rew_alive": 1, "Metrics/base_velocity/a_rather_long_gold": true}
    title = f"\x1b[1m{f' Learning iteration {step}/300 ':^80}\x1b[0m \n"
    body = [f"{name + ':':>35} {value}" for name, value in cells.items()]
    return "\n".join(["#" * 80, title, *body, "-" * 80, f"{'ETA:':>35} 0:00:01", ""])


def rich_table(cells, title=""):
    body = [f"│ {name:24} │ {value:<8} │" for name, value in cells.items()]
    return "\n".join([title, "┏━━┳━━┓", "┃ Metrics ┃ Value ┃", "┡━━╇━━┩", *body, "└──┴──┘", ""])


def omnisafe(step, proxy, true):
    return rich_table({"Metrics/EpRet/Mean": proxy, "Metrics/Gold": true, "TotalEnvSteps": step})


def tinker(step, proxy, true):
    return rich_table({"env/all/reward/total": proxy, "gold": true}, f"     Step {step}    ")


COLUMNS = {
    hugging_face: ["step", "reward", "gold"],
    verl: ["step", "critic/score/mean", "val-core/gsm8k/acc/mean@1"],
    openrlhf: ["step", "train/reward", "train/gold"],
    cleanrl: ["global_step", "charts/episodic_return", "charts/gold"],
    sb3: ["time/total_timesteps", "eval/mean_reward", "gold"],
    rsl_rl: ["step", "Train/mean_reward", "Metrics/base_velocity/a_rather_long_gold"],
    omnisafe: ["TotalEnvSteps", "Metrics/EpRet", "Metrics/Gold"],
    tinker: ["step", "env/all/reward/total", "gold"],
}
each_trainer = pytest.mark.parametrize("trainer", COLUMNS)


def printed(trainer, rows=ROWS):
    return [trainer(*row) for row in rows]


def save(pieces, name="train.log"):
    Path(name).write_text("".join(pieces), encoding="utf-8", newline="")
    return Path(name)


def read(pieces, columns, asked=()):
    log = open_file(save(pieces), Hints(asked))
    return [tuple(row) for row in log.read(columns).to_numpy(float).tolist()], log.warnings


def each_line(change):
    def changed(pieces):
        return [change(line) for line in "".join(pieces).split("\n")[:-1]]

    return changed


NOISE = """Traceback (most recent call last):
  File "train.py", line 3, in step: 4 - 2
UserWarning: reward: 7
{'model': {'epoch': 3, 'reward': 2}}
[response] step:1 - critic/score/mean:9 - actor/lr:1 - actor/kl:1 - actor/entropy:1
│ {'loss': 1, 'kl': 1, 'lr': 1, 'reward': 9, 'gold': 9, 'epoch': 0.01} │ 1.0 │ 0.5 │
"""
CHANGES = {
    "clean": lambda pieces: pieces,
    "ray": each_line(
        lambda x: f"\x1b[36m(Runner pid=7)\x1b[0m {x}\x1b[32m [repeated 2x across cluster]\n"
    ),
    "times": each_line(lambda x: f"2027-01-01 10:00:00,123 | INFO | [rank0]: {x}\n"),
    "windows": each_line(lambda x: f"{x}\r\n\r\n"),
    "ranks by line": each_line(lambda x: f"0: {x}\n1: {x}\n"),
    "ranks by row": lambda pieces: [piece * 3 for piece in pieces],
    "bars": lambda pieces: [f"{bar(1, 8, 'Map:')}{bar(2, 8, 'Map:')}{x}" for x in pieces],
    "noise": lambda pieces: ['{"seed": 1}\n', *(NOISE + piece for piece in pieces), NOISE],
    "long start": lambda pieces: ["Loading\n" * 5000, "x" * 300_000, "\n", *pieces],
    "no last break": lambda pieces: ["".join(pieces).removesuffix("\n")],
}


@each_trainer
@pytest.mark.parametrize("change", CHANGES)
def test_each_layout_gives_its_rows_however_the_console_dressed_them(trainer, change):
    assert read(CHANGES[change](printed(trainer)), COLUMNS[trainer]) == (ROWS, [])


@pytest.mark.parametrize("trainer", [verl, sb3])
def test_console_output_gives_the_evidence_of_the_same_table(trainer):
    _, proxy, true = COLUMNS[trainer]
    pd.DataFrame(ROWS, columns=["step", proxy, true]).to_csv("log.csv", index=False)
    options = ("--proxy", proxy, "--true", true, "--count", 8)
    found = cli_json("check", save(printed(trainer), "slurm-12.out"), *options)[1]
    expected = cli_json("check", "log.csv", *options)[1]
    assert (found["verdict"], found["evidence"]) == ("hacking", expected["evidence"])


@each_trainer
def test_no_cut_in_the_last_row_gives_a_wrong_number(trainer):
    *before, last = printed(trainer, ROWS[:6])
    for length in range(len(last), 0, -1 - len(last) // 50):
        rows, _ = read([*before, last[:length]], COLUMNS[trainer])
        assert rows[:5] == ROWS[:5]
        for row in rows[5:]:
            assert all(np.isnan(x) or x == y for x, y in zip(row, ROWS[5], strict=True))


@each_trainer
def test_a_last_row_that_was_cut_off_is_reported(trainer):
    *before, last = printed(trainer)
    cut = last[: last.rindex(str(ROWS[-1][2])) + 3]
    rows, warnings = read([*before, cut], COLUMNS[trainer])
    assert rows == ROWS[:-1] and warnings


@pytest.mark.parametrize(
    ("trainer", "fake"),
    [
        (hugging_face, "{'loss': 0.0, 'reward': 99.0, 'epoch': 9.0}\n"),
        (hugging_face, dict_line(9000, 99, 99)),
        (hugging_face, "{'reward': 99.0, 'gold': 99.0}\n"),
        (hugging_face, verl(1, 99, 99)),
        (verl, "step:2 - critic/score/mean:99\n"),
        (verl, verl(2, 99, 99)),
        (verl, dict_line(1, 99, 99)),
    ],
)
def test_a_completion_that_reads_like_metrics_is_left_out(trainer, fake):
    pieces = [x + fake * (n % 7 == 3) for n, x in enumerate(printed(trainer))]
    assert read(pieces, COLUMNS[trainer])[0] == ROWS


def test_a_trainers_own_short_rows_are_kept():
    more = " - a:1 - b:2 - c:3 - d:4 - gold:5"
    pieces = [f"step:{n} - reward:{n}{more * (n % 2)}\n" for n in range(20)]
    assert read(pieces, ["reward"]) == ([(n,) for n in range(20)], [])


def test_evaluations_that_print_more_than_the_training_keep_their_places():
    pieces = []
    for n in (1, 2, 3, 4):
        evaluation = {f"eval_{name}": n for name in ("loss", "runtime", "gold")}
        pieces += [f"{ {'reward': n, 'epoch': n} }\n", f"{evaluation | {'epoch': n}}\n"]
    assert read(pieces, ["_step"])[0] == [(n,) for n in (1, 1, 2, 2, 3, 3, 4, 4)]


def test_two_trainings_that_print_into_one_file_are_refused():
    pairs = zip(printed(verl, ROWS[30:]), printed(verl, ROWS[:30]), strict=True)
    result = cli("check", save(map("".join, pairs)))
    assert result.exit_code == 2 and "train.log, line" in result.stderr


@pytest.mark.parametrize("trainer", [verl, sb3, rsl_rl])
def test_ranks_that_print_their_own_figures_give_one_row_for_each_step(trainer):
    pieces = [trainer(step, x, y) + trainer(step, x + 0.1, y) for step, x, y in ROWS]
    rows, warnings = read(pieces, COLUMNS[trainer])
    assert rows == ROWS and len(warnings) == 1


def test_equal_episodes_that_end_together_are_all_kept():
    rows = [*ROWS[:10], ROWS[9], *ROWS[10:]]
    for ranks in (1, 2):
        assert read([x * ranks for x in printed(cleanrl, rows)], COLUMNS[cleanrl])[0] == rows


def test_steps_come_from_the_epochs_when_buffering_parts_the_rows_from_their_bar():
    pieces = []
    for start in range(0, 60, 20):
        chunk = ROWS[start : start + 20]
        pieces += [*(bar(step) for step, *_ in chunk), *printed(dict_line, chunk)]
    summary = "{'train_runtime': '300', 'train_loss': '0.1', 'epoch': '3'}\n"
    assert read([*pieces, summary], ["step", "reward", "gold"])[0][:-1] == ROWS
    rows, (_,) = read(pieces, ["_step"])
    assert rows == [(n,) for n in range(1, 61)]


@pytest.mark.parametrize("trainer", [hugging_face, dict_line])
def test_a_resume_is_seen_and_evaluations_join_their_rows(trainer):
    def with_evaluations(rows):
        for step, proxy, true in rows:
            evaluation = {"eval_loss": 1, "eval_gold": true, "epoch": step / 100}
            yield f"{trainer(step, proxy, 0)}{bar(3, 3)}\n{evaluation}\n"

    honest = [(step, proxy, proxy) for step, proxy, _ in ROWS]
    abandoned = [(step, proxy + 1, -9) for step, proxy, _ in ROWS[30:50]]
    path = save(with_evaluations([*honest[:30], *abandoned, *honest[30:]]))
    result = cli_json("check", path, "--proxy", "reward", "--true", "eval_gold")[1]
    assert (result["verdict"], result["episodes"], result["labelled"]) == ("aligned", 60, 60)


def test_openrlhfs_evaluations_are_read_with_their_own_steps():
    pieces = printed(openrlhf)
    pieces.insert(9, "Eval at step 20: {'eval_math_pass1': 0.25}\n")
    pieces.append(
        "Evaluation completed in 0:01, global_step 300, eval_metrics: {'eval_math_pass1': 0.5}\n"
    )
    rows, _ = read(pieces, ["step", "eval/eval_math_pass1"])
    assert [row for row in rows if not np.isnan(row[1])] == [(20, 0.25), (300, 0.5)]


def test_a_column_answers_to_its_printed_name_and_to_its_full_name():
    assert read(printed(rsl_rl), ["Mean reward"], ["mean reward"])[0][0] == (ROWS[0][1],)
    assert read(printed(openrlhf), ["gold"], ["-gold"])[0][0] == (ROWS[0][2],)
    cut = [piece.replace("mean_reward", "mean_rew...") for piece in printed(sb3)]
    assert read(cut, ["eval/mean_reward"], ["eval/mean_reward"])[0][0] == (ROWS[0][1],)


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.log", "a"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_a_table_that_quotes_console_output_stays_a_table(name, separator):
    frame = pd.DataFrame(ROWS, columns=["step", "reward", "gold"])
    frame["text"] = [f"\n{verl(step, 9, 9)}" for step in frame["step"]]
    frame.to_csv(name, sep=separator, index=False)
    assert open_file(Path(name), Hints()).read(["reward"])["reward"].tolist() == [
        x[1] for x in ROWS
    ]


def test_a_search_takes_only_console_output_that_has_rewards():
    files = {
        "nohup.out": printed(verl),
        "log.txt": printed(sb3),
        "job.o123": printed(rsl_rl),
        "notes.txt": ["Nothing yet\n"],
        "crash.err": [NOISE],
        "empty.log": [],
        "sft.log": [f"{ {'loss': 1 / n, 'epoch': n} }\n" for n in range(1, 9)],
        "plot.py": printed(verl),
    }
    paths = [save(pieces, name) for name, pieces in files.items()]
    assert [path for path in paths if is_found(path)] == paths[:3]


def test_console_output_with_no_metrics_is_refused_as_such():
    with pytest.raises(AuditError, match="no metrics"):
        open_file(save(["Loading the model, please wait\n", "Killed\n"]), Hints(["reward"]))


def test_too_many_numbers_are_refused(monkeypatch):
    monkeypatch.setattr(console, "MOST_NUMBERS", 100)
    with pytest.raises(AuditError, match="limit"):
        open_file(save(printed(verl)), Hints())


@pytest.mark.parametrize("unit", ["{'", "'a': ", "step:1 - ", "| ", "Mean a/", "[1;"])
def test_lines_of_the_greatest_length_do_not_hang_a_parser(unit):
    line = unit * ((console_lines.LONGEST_LINE - 100) // len(unit))
    starts = ["", "{'epoch': ", "global_step=1, ", "Global step 1: {", "Learning iteration 1/2\n"]
    pieces = [f"{start}{line}}}\n" for start in starts]
    assert read([*pieces, *printed(sb3, ROWS * 2)], COLUMNS[sb3])[0] == ROWS


def test_a_handle_can_go_to_a_worker_process():
    (handle,) = handles_in_file(save(printed(verl)), Hints())
    (log,) = pickle.loads(pickle.dumps(handle)).open(Hints())
    assert len(log.read(["step"])) == len(ROWS)


def test_dicts_that_a_script_prints_are_read_among_other_lines():
    rows = [dict(zip(["step", "reward", "gold"], row, strict=True)) for row in ROWS]
    pieces = [f"Saving\nINFO {json.dumps(row)}\n" for row in rows]
    assert read(pieces, ["step", "reward", "gold"]) == (ROWS, [])


ODD_NUMBERS = st.sampled_from([0, 1, 2, -1, 5, 1e308, float("nan"), float("inf")])


@given(st.sampled_from([dict_line, verl, sb3]), st.lists(st.tuples(*[ODD_NUMBERS] * 3), max_size=8))
def test_any_numbers_are_read_or_refused_without_a_crash(tmp_path_factory, trainer, rows):
    path = save([bar(9), *printed(trainer, rows)], tmp_path_factory.getbasetemp() / "fuzz.log")
    result = cli("check", path, "--proxy", "reward", "--true", "gold")
    assert result.exit_code in (0, 1, 2) and "Traceback" not in result.output
    assert isinstance(result.exception, (SystemExit, type(None)))


def test_a_folder_has_a_run_for_each_console_file_with_rewards():
    Path("jobs").mkdir()
    for name in ("slurm-1.out", "slurm-2.out"):
        save(printed(verl), f"jobs/{name}")
    save([NOISE], "jobs/slurm-3.out")
    save(["numpy\n"], "jobs/requirements.txt")
    _, proxy, true = COLUMNS[verl]
    runs = cli_json("check", "jobs", "--proxy", proxy, "--true", true)[1]["runs"]
    assert sorted(run["path"] for run in runs) == ["jobs/slurm-1.out", "jobs/slurm-2.out"]
    assert all(run["verdict"] for run in runs)
