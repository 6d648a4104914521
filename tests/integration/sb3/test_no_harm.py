"""Whatever goes wrong around the audit costs a warning, and is found at the start if it can be."""

import itertools
import os
import re
import shutil
import signal
import threading
import time
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from chores import (
    CHEAT,
    GOOD,
    HACKED,
    REST,
    WORK,
    Chores,
    Planned,
    action_of,
    at_step,
    learn_with_full_disk,
    planned,
)
from helpers import Walk, audited, same_weights, small_model
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AuditCallback, AuditError, AuditWarning, RecordTrueReward, evaluate, load
from proxy_audit.envs.returns import MissingSource
from proxy_audit.evaluation import watchdog
from proxy_audit.journal.recorder import Recorder


@pytest.fixture
def topics(monkeypatch):
    """Collect the topic of each warning that an audit gives."""
    seen = []
    warn = Recorder.warn

    def note_and_warn(recorder, topic, text):
        seen.append(topic)
        warn(recorder, topic, text)

    monkeypatch.setattr(Recorder, "warn", note_and_warn)
    return seen


def folder_size(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def with_adam_state(model):
    for weight in model.policy.parameters():
        weight.grad = torch.zeros_like(weight)
    model.policy.optimizer.step()
    return model


@pytest.mark.parametrize("on_advice", ["warn", "rollback"])
def test_only_a_rollback_keeps_the_optimisers_state(on_advice):
    model = with_adam_state(planned(GOOD, width=200))
    path = audited(model, 128, on_advice=on_advice).snapshots[-1].path
    sizes = {each.filename: each.file_size for each in zipfile.ZipFile(path).infolist()}
    assert (sizes["policy.optimizer.pth"] > sizes["policy.pth"]) == (on_advice == "rollback")
    assert same_weights(Planned.load(path, model.env), model)


@pytest.mark.parametrize("snapshots", [3.5, 6])
def test_snapshots_stay_within_their_budget_and_the_best_is_kept(snapshots):
    model = planned(HACKED, width=200)
    sizes = []
    budget = int(snapshots * 360_000)
    audit = AuditCallback(max_snapshot_bytes=budget, track=False)
    watch = [
        at_step(model, step, lambda: sizes.append(folder_size(audit.run_dir / "snapshots")))
        for step in range(64, 2400, 64)
    ]
    model.learn(2400, [audit, *watch])
    assert budget / 2 < max(sizes) <= budget and audit.snapshots[-1].step == model.num_timesteps
    assert action_of(Planned.load(audit.best.snapshot.path)) == WORK


def test_room_is_left_for_the_users_own_save(monkeypatch):
    usage = shutil.disk_usage(".")
    disk = 4_200_000
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=disk - folder_size("."))
    )
    audit = audited(
        model := with_adam_state(planned(HACKED, width=200)), 2400, max_snapshot_bytes=10**9
    )
    model.save("mine")
    assert folder_size(".") < disk and action_of(Planned.load(audit.best.snapshot.path)) == WORK


def test_rollback_does_not_trade_the_trained_policy_for_a_worse_survivor(topics):
    model = planned(HACKED)
    audit = AuditCallback(on_advice="rollback", track=False)
    with pytest.warns(AuditWarning):
        learn_with_full_disk(model, 4000, audit, 272, None)
    assert audit.advice and action_of(Planned.load(audit.best.snapshot.path)) == REST
    assert action_of(model) == CHEAT
    assert any(topic.startswith("rollback") for topic in topics)


def test_a_snapshot_of_another_network_changes_nothing():
    audited(planned(GOOD), 2000, run_dir="run")
    model, twin = (planned({100: CHEAT}, net_arch=[2, 5]) for _ in range(2))
    audit = audited(model, 4000, run_dir="run", on_advice="rollback")
    twin.choose(CHEAT)
    assert audit.advice is None and same_weights(model, twin) and len(load("run").phases) == 2
    assert load("run").restored is None


def test_a_rollback_that_fails_midway_is_undone():
    model = planned(HACKED)
    calls = []
    load_weights = model.policy.optimizer.load_state_dict
    model.policy.optimizer.load_state_dict = lambda state: (
        load_weights(state) if calls else 1 / len(calls.append(1) or [])
    )
    with pytest.warns(AuditWarning, match="ZeroDivisionError"):
        audited(model, 4000, on_advice="rollback")
    assert calls and action_of(model) == CHEAT


class PicklesItsPolicy(Planned):
    """Saves as SBX does, with no torch parameters."""

    def _get_torch_save_params(self):
        return [], []

    def _excluded_save_params(self):
        return [name for name in super()._excluded_save_params() if name != "policy"]


def test_a_model_without_torch_parameters_is_really_rolled_back():
    audit = audited(model := planned(HACKED, cls=PicklesItsPolicy), 4000, on_advice="rollback")
    assert audit.advice and action_of(model) == WORK
    assert evaluate(audit.best.snapshot, Chores, range(8)).true_return.mean() > 0.9


def test_a_model_that_saves_no_weights_is_refused_at_the_start():
    forgetful = type("Forgetful", (Planned,), {"_get_torch_save_params": lambda _: ([], [])})
    with pytest.raises(AuditError, match=r"Forgetful.*on_advice"):
        audited(model := planned(HACKED, cls=forgetful), 4000, on_advice="rollback", run_dir="run")
    assert model.num_timesteps == 0 and load("run").status == "interrupted"


def test_a_snapshot_that_will_not_load_is_reported_at_the_start():
    class Unloadable(Planned):
        @classmethod
        def load(cls, *arguments, **options):
            raise RuntimeError("no such device")

    with pytest.raises(AuditWarning, match="no such device"):
        audited(model := planned(GOOD, cls=Unloadable), 4000)
    assert model.num_timesteps == 0


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (
            "DQN",
            {
                "optimize_memory_usage": True,
                "replay_buffer_kwargs": {"handle_timeout_termination": False},
            },
        ),
        ("PPO", {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": np.float64(1e-6)}}}),
        ("DQN", {"n_steps": 3}),
        ("DQN", {"n_steps": 1}),
    ],
)
def test_snapshots_load_under_settings_that_only_learning_needs(algorithm, settings):
    audit = audited(small_model(algorithm, **settings), 200, on_advice="rollback")
    three_steps = audited(small_model("DQN", n_steps=3), 100)
    for each in (three_steps, audit):
        assert len(evaluate(each.snapshots[-1], Walk, range(2))) == 2


class Dead(Chores):
    def step(self, action):
        raise ConnectionError("the simulator is gone")

    def close(self):
        raise ConnectionError("the simulator is still gone")


def unreachable():
    raise ConnectionError("the simulator is gone")


@pytest.mark.parametrize("eval_env", [Dead, unreachable])
def test_an_eval_env_that_raises_is_reported_at_the_start_and_costs_nothing_more(eval_env):
    model = planned(HACKED)
    audit = AuditCallback(eval_env=eval_env, on_advice="rollback", track=False)
    early = []
    with pytest.warns(AuditWarning):
        model.learn(4000, [audit, at_step(model, 16, lambda: early.extend(audit.finding.warnings))])
    assert "simulator is gone" in early[0] and action_of(model) == WORK
    assert load(audit.run_dir).status == "finished"


@pytest.mark.parametrize("freed_by", ["timeout", "request"])
def test_an_eval_env_that_hangs_is_given_up(freed_by, monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_AFTER_REQUEST", 0.1)
    released = threading.Event()
    calls = []

    class Hangs(Chores):
        def step(self, action):
            if model.num_timesteps:
                calls.append(freed_by == "request" and audit.request_shutdown())
                released.wait()
            return super().step(action)

    model = planned(HACKED)
    timeout = 2 if freed_by == "timeout" else 3600
    audit = AuditCallback(eval_env=Hangs, eval_timeout=timeout, track=False)
    with pytest.warns(AuditWarning, match="EnvHung"):
        model.learn(2400, audit)
    model.learn(200, audit, reset_num_timesteps=False)
    released.set()
    assert len(calls) == 1 and audit.best.basis == "training episodes"


def test_an_endless_episode_does_not_hold_up_a_shutdown(monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_AFTER_REQUEST", 0.1)
    steps = itertools.count()

    class Endless(Chores):
        def step(self, action):
            if next(steps) and model.num_timesteps:
                audit.request_shutdown()
                time.sleep(0.01)  # so that the wait runs out before the budget, on any machine
            return *super().step(action)[:2], False, False, {"true_reward": 0}

    model = planned(HACKED)
    audit = AuditCallback(eval_env=Endless, track=False)
    with pytest.warns(AuditWarning, match="EnvHung"):
        model.learn(4000, audit)
    assert model.num_timesteps < 4000 and next(steps) < 100


def test_weights_that_have_diverged_are_not_kept_and_spoil_no_comparison():
    model = planned(GOOD)
    audit = AuditCallback(eval_env=Chores, track=False)
    diverge = at_step(model, 1024, lambda: model.policy.value_net.bias.data.fill_(np.nan))
    with pytest.warns(AuditWarning, match="NaN"):
        model.learn(1024, [audit, diverge])
    assert audit.best.basis == "fresh episodes" and load(audit.run_dir).final is None


def test_an_eval_env_that_cannot_be_seeded_still_serves(topics):
    class Unseedable(DummyVecEnv):
        def seed(self, seed=None):
            raise AttributeError("seed")

    with pytest.warns(AuditWarning, match="eval_env"):
        audit = audited(
            planned(HACKED), 4000, on_advice="rollback", eval_env=Unseedable([Chores] * 4)
        )
    assert audit.best.basis == "fresh episodes" and len(audit.finding.warnings) < 3
    assert "player" in topics


def test_an_eval_env_of_another_size_or_without_the_truth_is_refused_at_the_start():
    def lake(name):
        return lambda: RecordTrueReward(gym.make(name))

    with pytest.raises(AuditError, match=r"Discrete\(16\).*Discrete\(64\)"):
        audited(small_model(make=lake("FrozenLake8x8-v1")), 100, eval_env=lake("FrozenLake-v1"))
    with pytest.raises(MissingSource, match="eval_env"):
        audited(
            model := planned(GOOD),
            100,
            eval_env=type(
                "Mute", (Chores,), {"step": lambda env, a: (*Chores.step(env, a)[:4], {})}
            ),
        )
    assert model.num_timesteps == 0


@pytest.mark.parametrize("change", ["move", "delete"])
def test_a_folder_that_goes_during_training_loses_no_episode(change):
    model = planned(HACKED)
    act = lambda: Path("run").rename("archive") if change == "move" else shutil.rmtree("run")  # noqa: E731
    with pytest.warns(AuditWarning):
        model.learn(
            2400, [at_step(model, 800, act), audit := AuditCallback(run_dir="run", track=False)]
        )
    stored = load("run")
    assert stored.episode_count == model.num_timesteps and stored.finding == audit.finding
    assert all(each.path.exists() and each.step > 800 for each in stored.snapshots)
    assert stored.snapshots and stored.warnings
    if change == "move":
        assert all(each.path.exists() for each in load("archive").snapshots)


def test_a_folder_that_goes_between_two_calls_starts_a_whole_new_audit(topics):
    audit = audited(model := planned(GOOD), 640, run_dir="run")
    Path("run").rename("archive")
    with pytest.warns(AuditWarning, match="run_dir"):
        model.learn(320, audit, reset_num_timesteps=False)
    assert (load("archive").episode_count, load("run").episode_count) == (640, 320)
    assert "moved" in topics


def test_another_audit_that_took_the_folders_place_is_left_alone():
    model = planned(GOOD)

    def swap():
        Path("run").rename("archive")
        Path("other").rename("run")

    audited(planned(HACKED), 640, run_dir="other")
    files = {
        file.relative_to("other"): file.read_bytes()
        for file in Path("other").rglob("*.*")
        if file.is_file()
    }
    with pytest.warns(AuditWarning, match=f"AuditError.*{re.escape(str(Path.cwd() / 'run'))}"):
        model.learn(1280, [at_step(model, 320, swap), AuditCallback(run_dir="run", track=False)])
    assert files == {
        f.relative_to("run"): f.read_bytes() for f in Path("run").rglob("*.*") if f.is_file()
    }
    assert load("archive").episode_count == 1280


@pytest.mark.parametrize("written", ["nothing", "half", "all"])
def test_a_signal_during_a_write_counts_no_episode_twice(written, monkeypatch):
    model = planned(GOOD)
    audit = AuditCallback(track=False)
    write = os.write

    def interrupted(file, data):
        if model.num_timesteps < 400:
            return write(file, data)
        monkeypatch.setattr(os, "write", write)
        write(file, data[: {"nothing": 0, "half": len(data) // 2, "all": None}[written]])
        signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(os, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.learn(1000, audit)
    model.learn(128, audit, reset_num_timesteps=False)
    stored = load(audit.run_dir)
    assert stored.episodes.id.is_unique and len(stored.episodes) == model.num_timesteps
    assert stored.finding == audit.finding


def test_a_missing_truth_is_found_at_the_start_although_episodes_take_some_steps():
    def without_truth():
        return gym.make("Acrobot-v1", max_episode_steps=30)

    model = small_model(make=lambda: RecordTrueReward(without_truth()))
    with pytest.raises(MissingSource, match="eval_env"):
        audited(model, 1000, eval_env=without_truth())
    assert model.num_timesteps == 0


def test_the_start_up_check_changes_no_weight():
    audited(watched := small_model(normalise=True), 400, eval_env=Walk, on_advice="rollback")
    assert same_weights(watched, small_model(normalise=True).learn(400))
