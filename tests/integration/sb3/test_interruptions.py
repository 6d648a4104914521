from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import audited, dial_model, python, same_weights, small_model
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, AuditError, load
from proxy_audit.journal.run_folder import altered


@pytest.mark.parametrize(
    "victim",
    ["stable_baselines3.common.vec_env:VecNormalize.save", "stable_baselines3:PPO.set_parameters"],
)
def test_a_kill_during_a_snapshot_or_a_rollback_can_be_resumed(victim):
    code = """
        import os, pkgutil, sys
        from helpers import *
        owner, name = sys.argv[1].rsplit(".", 1)
        owner, calls = pkgutil.resolve_name(owner), []
        original = getattr(owner, name)
        def deadly(*args, **kwargs):
            calls.append(1)
            if name != "save" or len(calls) == 5:
                os.kill(os.getpid(), 9)
            return original(*args, **kwargs)
        setattr(owner, name, deadly)
        audited(dial_model(), 4000, run_dir="run", on_advice="rollback")
    """
    assert python(code, victim).wait() == -9
    killed = load("run")
    assert killed.final is None and not any(altered(s.folder, s.sha256) for s in killed.snapshots)
    audit = audited(model := dial_model(), 4000, run_dir="run", on_advice="rollback")
    assert audit.episodes.id.is_unique and len(audit.episodes) > killed.episode_count
    assert same_weights(model, PPO.load(audit.best.snapshot.path))
    assert {p.name for p in Path("run/snapshots").iterdir()} == {s.name for s in audit.snapshots}


@pytest.mark.parametrize("room_again", [True, False])
def test_a_full_disk_does_not_harm_training(room_again):
    code = """
        import errno, os, resource, signal, sys, warnings
        from helpers import *
        from proxy_audit import AuditCallback, load
        from stable_baselines3.common.callbacks import ConvertCallback
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        plain, model = dial_model().learn(3000), dial_model()
        audit = AuditCallback(track=False, run_dir="run")
        limits = {8: 9001, 2000: -1 if sys.argv[1] == "True" else 9001}
        def disk(*_):
            if model.num_timesteps in limits:
                resource.setrlimit(resource.RLIMIT_FSIZE, (limits[model.num_timesteps], -1))
            return True
        with warnings.catch_warnings(record=True) as caught:
            model.learn(3000, [audit, ConvertCallback(disk)])
        said = [str(warning.message) for warning in caught]
        assert any(os.strerror(errno.EFBIG) in text and "journal" in text for text in said)
        assert same_weights(model, plain) and audit.finding.verdict == "hacking"
        assert len(audit.episodes) == model.num_timesteps
    """
    process = python(code, room_again, stdout=-1, stderr=-1)
    assert (process.communicate()[1], process.returncode)[1] == 0
    stored = load("run").episodes
    assert len(stored) == 3072 if room_again else 0 < len(stored) < 100


def test_an_exception_frees_the_folder_and_closing_twice_is_harmless():
    model = small_model()
    audit = AuditCallback(track=False, run_dir="run")
    with pytest.raises(ZeroDivisionError):
        model.learn(900, [audit, ConvertCallback(lambda *_: 1 / (model.num_timesteps - 300))])
    assert len(load("run").episodes) == len(audit.episodes) > 20
    second = audited(model, 300, run_dir="run")
    journal = Path("run/journal.jsonl").read_bytes()
    second.on_training_end()
    assert Path("run/journal.jsonl").read_bytes() == journal and len(second.episodes) > 50


def crash(audit):
    model = small_model()
    with pytest.raises(ZeroDivisionError):
        model.learn(900, [audit, ConvertCallback(lambda *_: 1 / (model.num_timesteps - 300))])
    return model


def test_the_next_learn_closes_the_audits_that_crashed():
    crash(AuditCallback(track=False, run_dir="forgotten"))
    model = crash(kept := AuditCallback(track=False, run_dir="kept"))
    assert (load("forgotten").status, load("kept").status) == ("interrupted", "running")
    audited(model, 100)
    assert load("kept").status == "interrupted" and (kept.run_dir / "report.html").exists()
    model.learn(100, kept)
    assert load("kept").status == "finished"


def test_a_crash_on_a_worker_thread_can_be_retried_from_another():
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(crash, first := AuditCallback(track=False, run_dir="run")).result()
        assert len(audited(model, 100, run_dir="run").episodes) > first.finding.episodes > 20


def test_audits_that_are_still_training_are_left_alone():
    def train_another(*_):
        if outer.num_timesteps == 60:
            audited(small_model(), 100)
        return True

    outer = small_model()
    audits = [AuditCallback(track=False) for _ in range(2)]
    outer.learn(200, [*audits, ConvertCallback(train_another)])
    assert [load(audit.run_dir).status for audit in audits] == ["finished"] * 2
    with pytest.raises(AuditError, match=r"same.*run_dir"):
        outer.learn(100, [AuditCallback(track=False, run_dir="same") for _ in range(2)])
