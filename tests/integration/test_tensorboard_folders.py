import json
from pathlib import Path

import numpy as np
import pytest
from helpers import cli_json
from torch.utils.tensorboard import SummaryWriter

from proxy_audit.errors import AuditError
from proxy_audit.logs.discovery.gathering import gather_runs
from proxy_audit.logs.options import TableOptions
from proxy_audit.logs.rows.tables import read_table
from proxy_audit.records.settings import Settings

NAMED = TableOptions("reward", "gold")
STEPS = range(30)


def log(folder, steps=STEPS, purge_step=None, together=False, **slopes):
    """Write each series as its slope times the step."""
    with SummaryWriter(folder, purge_step=purge_step) as writer:
        for step in steps:
            values = {tag: slope * step for tag, slope in slopes.items()}
            if together:
                writer.add_scalars("ep/returns", values, step)
            else:
                for tag, value in values.items():
                    writer.add_scalar(tag, value, step)


def rows(*paths, options=NAMED):
    """Each run's rows, as (step, proxy, true)."""
    tables = [read_table(run.logs, options, Settings()) for run in gather_runs(paths, options)]
    columns = [(x.episodes.start_step, x.episodes.proxy, x.episodes.true) for x in tables]
    return [list(map(tuple, np.column_stack(each))) for each in columns]


def line(slope, steps=STEPS):
    return [(step, step, slope * step) for step in steps]


@pytest.mark.parametrize("prefix", ["", "ep/returns/", "ep_returns_"])
def test_the_folders_of_add_scalars_are_one_run_for_each_seed(prefix):
    for seed in (2, 3):
        log(f"runs/seed{seed}", together=True, reward=1, gold=seed, bonus=7)
    options = TableOptions(f"{prefix}reward", f"{prefix}gold")
    assert rows("runs", options=options) == [line(2), line(3)]
    named = ["runs/seed2/ep_returns_reward", "runs/seed2/ep_returns_gold"]
    assert rows(*named, options=options) == [line(2)]


def test_add_scalars_needs_no_flags_and_add_hparams_makes_no_run():
    log("run", together=True, proxy_return=1, true_return=-1)
    with SummaryWriter("run") as writer:
        writer.add_hparams({"lr": 0.1}, {"final": 1.0})
    assert cli_json("check", "run")[1]["verdict"] == "hacking"


def test_seeds_inside_a_writers_folder_stay_apart():
    log("runs", loss=1)
    for seed in (2, 3):
        log(f"runs/reward_{seed}", reward=1, gold=seed)
    assert len(gather_runs(["runs"], NAMED)) == 3


def test_train_and_validation_are_one_run_for_each_seed():
    for seed in (2, 3):
        log(f"runs/{seed}/train", reward=1, loss=1)
        log(f"runs/{seed}/validation", reward=9, gold=seed, loss=1)
    assert rows("runs", options=TableOptions("train/reward", "gold")) == [line(2), line(3)]
    assert rows("runs/2", options=TableOptions("train/reward", "validation/reward")) == [line(9)]


def test_writers_that_count_different_steps_are_refused():
    log("run/train", range(0, 3000, 100), reward=1)
    log("run/validation", gold=1)
    with pytest.raises(AuditError, match="run/train and run/validation"):
        rows("run")


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("purge_step", [0, 10])
def test_purged_steps_are_dropped(purge_step, together):
    log("run", together=together, reward=1, gold=-1)
    log("run", range(purge_step, 20), purge_step, together, reward=1, gold=2)
    assert rows("run") == [line(-1, range(purge_step)) + line(2, range(purge_step, 20))]


def test_a_purge_counts_before_anything_new_is_logged_and_only_for_its_writer():
    log("run/train", reward=1)
    log("run/validation", gold=2)
    log("run/validation", (), purge_step=25)
    (found,) = rows("run")
    assert found[:25] == line(2, range(25)) and len(found) == 30 and np.isnan(found[25][2])


def test_each_start_of_a_hugging_face_trainer_replaces_the_steps_that_it_repeats():
    Path("out/checkpoint-9").mkdir(parents=True)
    Path("out/checkpoint-9/trainer_state.json").write_text(json.dumps({"log_history": [{"a": 1}]}))
    log("out/runs/Jan31_10-00-00_host", reward=1, gold=-1)
    log("out/runs/Feb01_10-00-00_host", reward=1, gold=2)
    log("out/runs/Feb02_10-00-00_host", range(10, 30), reward=1, gold=3)
    log("out/runs/Feb03_10-00-00_host", [0], loss=1)
    assert rows("out") == [line(2, range(10)) + line(3, range(10, 30))]


def test_events_are_joined_to_a_file_of_evaluations():
    log("run", reward=1)
    Path("run/eval.csv").write_text("iteration,gold\n" + "".join(f"{n},{2 * n}\n" for n in STEPS))
    assert rows("run") == [line(2)]
