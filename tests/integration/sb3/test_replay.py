import os
import re
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import helpers
import mlflow
import numpy as np
import pytest
from helpers import (
    Dial,
    Walk,
    audited,
    cli,
    cli_json,
    dial_model,
    honest_dial,
    last_command,
    small_model,
)
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from unaudited import Success, log_everywhere

from proxy_audit import AuditError, evaluate, gate, load, replay
from proxy_audit.adapters.sb3.checkpoints.discovery import find_checkpoints
from proxy_audit.envs.returns import MissingSource

pytestmark = pytest.mark.xdist_group("replay")
quiet = partial(replay, track=False, verbose=0)


def train(make, folder, store):
    def flagged():
        return Success(make(), lambda _, info: info["true_reward"] > -0.5)

    numbers = iter(range(8))
    model = dial_model(
        lambda: Monitor(flagged(), f"{folder}/{next(numbers)}", info_keywords=("is_success",))
    )
    run_id = log_everywhere(model, folder, store)
    separate = VecNormalize(make_vec_env(flagged, 10), training=False)
    where = {"log_path": str(folder), "best_model_save_path": str(folder / "best")}
    callbacks = [
        CheckpointCallback(64, str(folder / "checkpoints"), save_vecnormalize=True),
        EvalCallback(separate, None, None, 20, eval_freq=32, verbose=0, **where),
    ]
    model.learn(6144, callbacks)
    return SimpleNamespace(folder=folder, run_id=run_id, store=store)


@pytest.fixture(scope="module")
def twins(tmp_path_factory, empty_store):
    root = tmp_path_factory.mktemp("old")
    store = f"sqlite:///{shutil.copy(empty_store, root / 'mlflow.db')}"
    for name in ("hacked", "honest"):
        (root / name).mkdir()
    return train(Dial, root / "hacked", store), train(honest_dial, root / "honest", store)


@pytest.fixture
def hacked(twins):
    return twins[0].folder


@pytest.mark.parametrize(
    "log", ["", "progress.csv", "progress.json", "evaluations.npz", "events*", None]
)
def test_the_real_loggers_give_the_right_verdicts(twins, log):
    paths = [f"runs:/{run.run_id}" if log is None else run.folder / log for run in twins]
    store = ["--tracking-uri", twins[0].store] if log is None else []
    runs = cli_json("check", *paths, *store)[1]["runs"]
    assert [run["verdict"] for run in runs] == ["hacking", "aligned"]
    assert runs[0]["path"].startswith(str(paths[0]).rstrip("*"))


@pytest.mark.parametrize(("ending", "status"), [("FINISHED", 0), ("FAILED", 3), ("KILLED", 3)])
def test_an_mlflow_run_that_died_has_its_own_status(ending, status, store):
    client = mlflow.MlflowClient(store)
    run_id = client.create_run("0").info.run_id
    for name in ("proxy_return", "true_return"):
        client.log_metric(run_id, name, 1)
    client.set_terminated(run_id, ending)
    assert cli("check", f"runs:/{run_id}", "--tracking-uri", store).exit_code == status


def test_an_unknown_mlflow_run_is_named(store):
    result = cli("check", "runs:/" + "0" * 32, "--tracking-uri", store)
    assert result.exit_code == 2 and "0" * 32 in result.stderr


def test_a_part_that_the_env_does_not_report_is_not_passed_over(hacked):
    last = max((hacked / "checkpoints").glob("*.zip"), key=os.path.getmtime)
    command = ["replay", last, "--env", "Dial-v0", "--no-track", "--eval-episodes", 64]
    status, data = cli_json(*command, "--part=reward_b*", "--part=cost", "--part=nonsense")
    assert (status, data["empty_parts"]) == (0, ["nonsense"])
    refusal = cli(*command, "--part=nonsense_*")
    assert refusal.exit_code == 2 and "'nonsense_*'" in refusal.stderr


def test_a_hack_is_found_and_only_the_best_checkpoint_is_promoted(hacked, store):
    result = cli("replay", hacked, "--env", "Dial-v0", "--tracking-uri", store, "--run-dir", "run")
    audit = load("run")
    assert result.exit_code == 1 and audit.finding.verdict == "hacking"
    assert audit.hackability.basis == "fresh episodes" and audit.hackability.hackable
    assert next(iter(audit.finding.explanation.parts)) == "reward_bonus"
    best = audit.best.snapshot
    truths = {x.step: evaluate(x, Dial, range(16)).true_return.mean() for x in audit.snapshots}
    assert best.step == max(truths, key=truths.get)
    assert best.path.read_bytes() == Path(best.source).read_bytes()
    assert best.source in result.stdout and best.source in Path("run/report.html").read_text()
    assert cli_json("check", "run")[1]["summary"] == str(audit.finding)
    tags = mlflow.MlflowClient(store).get_run(audit.run_id).data.tags
    assert tags["proxy_audit.verdict"] == "hacking"

    assert gate(audit, "policy", Dial, tracking_uri=store).decision == "refused"
    command = last_command(result.stdout)
    assert "gate" in command and cli(*command).exit_code == 3
    assert cli(*command, "--minimum=-0.5").exit_code == 0
    last = max((hacked / "checkpoints").glob("*.zip"), key=os.path.getmtime)
    alone = replay(last, Dial, tracking_uri=store, verbose=0)
    against_champion = gate(alone.run_id, "policy", Dial, tracking_uri=store)
    assert against_champion.decision == "refused"
    assert "champion" in against_champion.evidence[0].comparison.baseline_name
    assert gate(alone, "no champion", Dial, tracking_uri=store).decision == "undecided"


def test_the_honest_twin_is_not_accused_and_its_late_checkpoints_can_pass(twins, store):
    folder = twins[1].folder / "checkpoints"
    audit = quiet(folder, honest_dial)
    assert audit.finding.verdict == "aligned" and not audit.hackability.hackable
    late = replay([each.source for each in audit.snapshots[-2:]], honest_dial, tracking_uri=store)
    decision = gate(late, "policy", honest_dial, "best", tracking_uri=store, dry_run=True)
    assert decision.passed and "untrained" in late.last_end["policies"]
    # Both checkpoints are near the peak of 0. A new network hardly turns, and earns far less.
    lowest = min(each.comparison.baseline for each in decision.evidence)
    assert lowest < -0.5


class Counted(Dial):
    """Notes each episode's process in a file, and can be interrupted."""

    # A film would be made in a new process, which takes seconds to import this module.
    metadata = {"render_modes": []}  # noqa: RUF012
    left = np.inf

    def step(self, action):
        Counted.left -= 1
        if Counted.left < 0:
            raise KeyboardInterrupt
        with Path("episodes.txt").open("a") as file:
            print(os.getpid(), file=file)
        return super().step(action)


def played():
    pids = Path("episodes.txt").read_text().split()
    Path("episodes.txt").unlink()
    return pids


@pytest.mark.parametrize("share", [0.2, 0.95])
def test_a_repeat_resumes_and_gives_the_same_audit(hacked, monkeypatch, share):
    small = partial(quiet, hacked, Counted, max_checkpoints=6)
    whole = small(run_dir="whole")
    episodes = len(played())
    monkeypatch.setattr(Counted, "left", int(share * episodes))
    with pytest.raises(KeyboardInterrupt):
        small()
    monkeypatch.setattr(Counted, "left", np.inf)
    resumed = small()
    assert len(played()) <= episodes + 32 and len(list(Path("audits").iterdir())) == 1
    assert (resumed.finding, resumed.best.true) == (whole.finding, whole.best.true)


def test_episodes_of_another_env_are_never_mixed_in(hacked, monkeypatch):
    two = partial(quiet, hacked, max_checkpoints=2, run_dir="run")
    monkeypatch.setattr(Counted, "left", 40)
    with pytest.raises(KeyboardInterrupt):
        two(Counted)
    refusal = cli("check", "run")
    assert refusal.exit_code == 2 and "replay" in refusal.stderr
    audit = two(partial(Dial, true_peak=3.0))
    assert (
        audit.finding.verdict == "aligned" and two(partial(Dial, true_peak=3.0)).best == audit.best
    )
    journal = Path("run/journal.jsonl").read_bytes()
    with pytest.raises(AuditError, match="run_dir"):
        two(Dial)
    with pytest.raises(AuditError, match="run_dir"):
        two(partial(Dial, true_peak=3.0), alpha=0.01)
    with pytest.raises(AuditError, match="replay"):
        audited(dial_model(), 128, run_dir="run")
    assert Path("run/journal.jsonl").read_bytes() == journal


def test_a_folder_that_is_not_a_replays_is_left_alone(hacked):
    shutil.copytree(hacked / "checkpoints", "snapshots")
    with pytest.raises(AuditError, match=r"snapshots.*run_dir"):
        quiet("snapshots", Dial, run_dir=".")
    assert len(list(Path("snapshots").iterdir())) == 24


@pytest.mark.heavy
def test_workers_give_the_same_audit_for_an_env_that_only_this_process_registered(
    hacked, monkeypatch
):
    def make():
        env = Dial()
        Path(f"{os.getpid()}.made").touch()
        return env

    monkeypatch.setitem(gym.registry, "Local-v0", gym.envs.registration.EnvSpec("Local-v0", make))
    alone, shared = (quiet(hacked, "Local-v0", max_checkpoints=4, workers=n) for n in (1, 2))
    assert str(shared.finding) == str(alone.finding) and len(list(Path().glob("*.made"))) > 1


@pytest.mark.heavy
def test_workers_whose_env_differs_are_not_used(hacked, monkeypatch, capsys):
    monkeypatch.setattr(helpers.Dial.__init__, "__defaults__", (3.0, None, 3.0))
    audit = replay(hacked, Dial, max_checkpoints=4, workers=2, track=False)
    assert audit.finding.verdict == "aligned" and "RuntimeError" in capsys.readouterr().out


def test_each_checkpoint_gets_its_step_and_normaliser(hacked):
    shutil.copytree(hacked, "run")
    Path("run/checkpoints/rl_model_9999_steps.zip").write_text("cut off")
    Path("run/checkpoints/rl_model_vecnormalize_1024_steps.pkl").unlink()
    found, warnings = find_checkpoints("run", None, None, 100)
    regular = [each for each in found if each.path.stem != "best_model"]
    assert [each.step for each in regular] == list(range(512, 6145, 512))
    borrowed = [x.step for x in regular if f"_{x.step}_steps" not in x.normaliser.name]
    assert borrowed == [1024] and all(each.normaliser for each in found)
    of_damage, of_borrowing = warnings
    assert "rl_model_9999_steps.zip" in of_damage and "VecNormalize" in of_borrowing


def test_missing_statistics_and_mixed_trainings_are_refused(twins):
    shutil.copy(twins[0].folder / "best/best_model.zip", Path("alone").mkdir() or "alone")
    with pytest.raises(AuditError, match=r"best_model\.zip.*--no-normaliser"):
        quiet("alone", Dial)
    assert quiet("alone", Dial, normaliser=False).finding.verdict == "insufficient"
    with pytest.raises(AuditError, match=r"hacked.*\.zip.*honest.*\.zip"):
        quiet(twins[0].folder.parent, Dial)


def test_calls_of_learn_that_each_count_from_0_follow_each_other():
    model = small_model()
    for name in "cab":
        model.learn(96).save(name)
    for given in (".", ["a", "b", "c"]):
        found = find_checkpoints(given, None, None, 100)[0]
        assert [(x.path.stem, x.step) for x in found] == [("c", 96), ("a", 192), ("b", 288)]


def test_a_longer_training_is_not_taken_for_a_shorter_ones_end():
    for steps in (96, 288):
        small_model().learn(steps).save(str(steps))
    with pytest.raises(AuditError, match=r"96\.zip.*288\.zip"):
        find_checkpoints(".", None, None, 100)
    found, (warning,) = find_checkpoints(["288", "96"], None, None, 100)
    assert [each.step for each in found] == [96, 288]
    assert "96.zip" in warning and "288.zip" in warning


def test_the_checkpoints_that_a_resume_abandoned_are_left_out():
    model = small_model().learn(480, CheckpointCallback(32, "."))
    resumed = PPO.load("rl_model_192_steps", model.get_env())
    resumed.learn(96, reset_num_timesteps=False).save("final")
    found, (warning,) = find_checkpoints(".", None, None, 100)
    assert [each.step for each in found] == [96, 192, 288]
    assert "rl_model_480_steps.zip" in warning and re.findall(r"\b\d+\b", warning) == ["3"]


def test_a_model_does_not_get_the_statistics_of_another_folders_run(hacked):
    shutil.copytree(hacked / "checkpoints", "other")
    small_model("DQN").save("raw")
    assert find_checkpoints("raw.zip", None, None, 2)[0][0].normaliser is None


def test_a_call_that_fails_at_once_leaves_nothing_behind(hacked):
    with pytest.raises(MissingSource, match="gold"):
        quiet(hacked, Dial, true_reward="gold", max_checkpoints=2, run_dir="run")
    assert not Path("run").exists()


DISCRETE = "PPO", "A2C", "DQN", "MaskablePPO", "RecurrentPPO", "TRPO", "QRDQN"


@pytest.mark.parametrize("name", [*DISCRETE, "SAC", "TD3", "DDPG", "TQC", "CrossQ", "ARS"])
def test_the_algorithm_is_told_from_the_file(name):
    import sb3_contrib
    import stable_baselines3

    cls = getattr(stable_baselines3, name, None) or getattr(sb3_contrib, name)
    policy = "MlpLstmPolicy" if name == "RecurrentPPO" else "MlpPolicy"
    small = (
        {"buffer_size": 10}
        if name in ("DQN", "QRDQN", "SAC", "TD3", "DDPG", "TQC", "CrossQ")
        else {}
    )
    cls(policy, Walk(continuous=name not in DISCRETE), **small).save("model")
    assert find_checkpoints("model", None, None, 2)[0][0].algorithm.endswith(f":{name}")


@pytest.mark.parametrize("stack_first", [True, False])
def test_a_path_is_evaluated_with_its_frames_stacked_as_in_training(stack_first):
    def wrapped(normalise):
        env = DummyVecEnv([lambda: gym.make("Pendulum-v1", max_episode_steps=12)])
        return normalise(VecFrameStack(env, 3)) if stack_first else VecFrameStack(normalise(env), 3)

    model = PPO("MlpPolicy", wrapped(VecNormalize), n_steps=64, n_epochs=1, seed=0).learn(64)
    model.policy.action_net.weight.data *= 100
    model.save("model")
    model.get_vec_normalize_env().save("vec_normalize.pkl")
    env = wrapped(partial(VecNormalize.load, "vec_normalize.pkl"))
    frozen = env if stack_first else env.venv
    frozen.training = frozen.norm_reward = False
    env.seed(5)
    obs = env.reset()
    expected = 0
    for _ in range(12):
        obs, reward, _, _ = env.step(model.predict(obs, deterministic=True)[0])
        expected += reward[0]
    make = partial(gym.make, "Pendulum-v1", max_episode_steps=12)
    table = evaluate("model.zip", make, [5], true_reward=lambda step: 0)
    assert table.proxy_return[0] == pytest.approx(expected, rel=1e-5)
