"""The advice on a log names a checkpoint only if that is surely this run's, and from before."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli_json

from proxy_audit.logs.check import audit_path
from proxy_audit.logs.options import TableOptions

COUNT = np.arange(1, 101)
SAVED = range(20, 101, 20)


def returns(seed=0):
    """The true return rises until the 15th row, and falls after the 50th."""
    rng = np.random.default_rng(seed)
    true = np.interp(COUNT, [0, 15, 50, 58], [0, 1, 1, 0.4]) + 0.01 * rng.normal(size=100)
    return {"reward": COUNT / 100 + 0.03 * rng.normal(size=100), "gold": true}


def write_log(name="log.csv", **counters):
    Path("run").mkdir(exist_ok=True)
    pd.DataFrame(returns() | counters).to_csv(Path("run", name), index=False)


def save(*names):
    for path in (Path("run", name) for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.suffix:
            path = path / ("actor" if "global_step_" in path.name else ".") / "model.safetensors"
            path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def advised(path="run/log.csv"):
    finding = audit_path(Path(path), TableOptions("reward", "gold"), None).finding
    assert finding.verdict == "hacking"
    checkpoint = finding.checkpoint
    return checkpoint and (checkpoint.source, checkpoint.place.number)


@pytest.mark.parametrize(
    ("name", "counters", "step"),
    [
        ("checkpoint-{}", {"step": COUNT}, 40),
        ("checkpoint-{}", {"step": 3 * COUNT, "train/global_step": COUNT}, 120),
        ("global_step_{}", {"training/global_step": COUNT}, 40),
        ("ckpt/_actor/global_step{}", {"step": COUNT}, 40),
        ("model_{}.pt", {"step": COUNT}, 40),
        ("checkpoints/ppo_{}000_steps.zip", {"time/total_timesteps": 1000 * COUNT}, 40_000),
        (
            "torch_save/epoch-{}.pt",
            {"TotalEnvSteps": 500 * COUNT, "Train/Epoch": COUNT - 1},
            20_000,
        ),
    ],
)
def test_the_last_checkpoint_from_before_the_fall_is_named(name, counters, step):
    write_log(**counters)
    save(*map(name.format, SAVED))
    assert advised() == (f"run/{name.format(40)}", step)


def test_the_advice_the_json_and_the_report_name_the_checkpoint():
    write_log(step=COUNT)
    save(*map("model_{}.pt".format, SAVED))
    data = cli_json("check", "run/log.csv", "--proxy=reward", "--true=gold", "-o", "page.html")[1]
    assert (data["checkpoint"], data["go_back_to"]) == ("run/model_40.pt", 40)
    assert "run/model_40.pt" in data["next_step"]
    assert "run/model_40.pt" in Path("page.html").read_text()


class Explodes:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_rllibs_checkpoints_are_placed_by_their_iteration_without_being_unpickled():
    write_log(training_iteration=COUNT, timesteps_total=4000 * COUNT)
    for index, iteration in enumerate(SAVED):
        save(folder := f"checkpoint_{index:06d}")
        state = {"config": Explodes(), "training_iteration": iteration}
        Path("run", folder, "algorithm_state.pkl").write_bytes(pickle.dumps(state))
    assert advised() == ("run/checkpoint_000001", 160_000)
    assert not Path("unpickled").exists()


def test_tinkers_checkpoint_is_named_by_its_address():
    write_log(step=COUNT)
    records = [{"batch": n, "state_path": f"tinker://run/weights/{n}"} for n in SAVED]
    records.append({"batch": 42, "state_path": "tinker://run/weights/42", "rolling": True})
    Path("run/checkpoints.jsonl").write_text("\n".join(map(json.dumps, records)) + '\n{"bat')
    assert advised() == ("tinker://run/weights/40", 40)


def save_with_history(step, seed=0):
    history = pd.DataFrame(returns(seed) | {"step": COUNT})[:step].to_dict("records")
    folder = Path(f"run/checkpoint-{step}")
    save(folder.name)
    (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))


@pytest.mark.parametrize("path", ["run", "run/checkpoint-100/trainer_state.json"])
def test_a_checkpoint_that_an_earlier_run_left_in_the_folder_is_passed_over(path):
    for step in (30, 60, 100):
        save_with_history(step)
    save_with_history(40, seed=1)
    assert advised(path) == ("run/checkpoint-30", 30)


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        pytest.param(["model_60.pt", "model_100.pt"], COUNT, id="after the fall"),
        pytest.param(["model_0.pt", "model_100.pt"], COUNT, id="worse than the last"),
        pytest.param(["model_40.pt", "model_100.pt"], 2 + 3 * COUNT, id="other units"),
        pytest.param(["model_40.pt", "model_400.pt"], COUNT, id="a longer run"),
        pytest.param(["a_40_steps.zip", "a_99_steps.zip", "b_99_steps.zip"], COUNT, id="two runs"),
        pytest.param(["other/model_40.pt", "other/model_100.pt"], COUNT, id="another folder"),
        pytest.param(["model_40.pt", "model_70.pt"], (COUNT - 1) % 70, id="counted anew"),
    ],
)
def test_a_doubtful_checkpoint_is_not_named(names, steps):
    write_log(step=steps)
    save(*names)
    assert advised() is None


def test_a_checkpoint_whose_weights_were_deleted_is_passed_over():
    write_log(**{"training/global_step": COUNT})
    save(*map("global_step_{}/data.pt".format, SAVED), "global_step_100")
    save("global_step_40/critic/model_world_size_1_rank_0.pt")
    assert advised() is None
    save("global_step_20/actor/model_world_size_1_rank_0.pt")
    assert advised() == ("run/global_step_20", 20)


def test_a_history_without_weights_is_no_checkpoint():
    for step in (30, 40, 100):
        save_with_history(step)
    Path("run/checkpoint-40/model.safetensors").rename("run/checkpoint-40/optimizer.pt")
    assert advised("run") == ("run/checkpoint-30", 30)


@pytest.mark.parametrize("steps_per_epoch", [1, 1.5, 2, 24])
def test_checkpoints_that_count_epochs_are_placed_by_the_epoch(steps_per_epoch):
    save(*map("model_{}.pt".format, SAVED))
    write_log(epoch=COUNT, step=steps_per_epoch * COUNT)
    assert advised() == ("run/model_40.pt", 40 * steps_per_epoch)
    write_log(step=steps_per_epoch * COUNT)
    assert advised() == (("run/model_40.pt", 40) if steps_per_epoch == 1 else None)


def test_no_checkpoint_is_named_if_its_number_fits_two_counters():
    write_log(epoch=COUNT, step=3 * COUNT // 2)
    save("model_40.pt", "model_100.pt")
    assert advised() is None


def test_no_checkpoint_is_named_in_a_folder_with_the_logs_of_two_runs():
    write_log(step=COUNT)
    write_log("second.csv", step=COUNT)
    save(*map("model_{}.pt".format, SAVED))
    assert advised() is None
