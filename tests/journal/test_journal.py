import gzip
import json
import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import audited, dial_model, python, same_weights, small_model, wait_until
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback

from proxy_audit import AuditCallback, AuditError, load
from proxy_audit.storage.files import altered

FORKING_TRAINER = """
    import os, sys, time
    from helpers import *
    from proxy_audit import AuditCallback
    small_model().learn(100)  # so that each child has nothing left to import
    for _ in sys.stdin:
        if child := os.fork():
            print(child, flush=True)
            os.wait()
            print("gone", flush=True)
        else:
            audited(small_model(), 10**7, run_dir="run", max_snapshots=8)
"""


def test_sigkill_at_random_moments_loses_nothing_and_counts_nothing_twice():
    rng, known = random.Random(0), []
    with python(FORKING_TRAINER, stdin=-1, stdout=-1) as trainer:
        for _ in range(6):
            print(file=trainer.stdin, flush=True)
            child = int(trainer.stdout.readline())
            try:
                wait_until(
                    lambda known=known: (
                        Path("run/journal.jsonl").exists()
                        and load("run").episode_count > len(known)
                    )
                )
                time.sleep(rng.uniform(0, 0.4))
                live = load("run")
                seen = set(live.episodes.id)
                with pytest.raises(AuditError, match="Another live run"):
                    audited(small_model(), 100, run_dir="run")
            finally:
                os.kill(child, signal.SIGKILL)
            trainer.stdout.readline()
            killed = load("run")
            ids = killed.episodes.id.tolist()
            assert (live.status, killed.status) == ("running", "interrupted")
            assert seen <= set(ids) and ids[: len(known)] == known and len(set(ids)) == len(ids)
            known = ids
    assert len(audited(small_model(), 300, run_dir="run").episodes) > len(known)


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
        audited(dial_model(), 9000, run_dir="run", on_advice="rollback")
    """
    assert python(code, victim).wait() == -9
    killed = load("run")
    assert killed.final is None and not any(altered(s.folder, s.sha256) for s in killed.snapshots)
    audit = audited(model := dial_model(), 9000, run_dir="run", on_advice="rollback")
    assert audit.episodes.id.is_unique and len(audit.episodes) > killed.episode_count
    assert same_weights(model, PPO.load(audit.best.snapshot.path))
    assert {p.name for p in Path("run/snapshots").iterdir()} == {s.name for s in audit.snapshots}


@pytest.mark.parametrize("room_again", [True, False])
def test_a_full_disk_does_not_harm_training(room_again):
    code = """
        import resource, signal, sys, warnings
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
        assert any("cannot be written" in str(warning.message) for warning in caught)
        assert same_weights(model, plain) and audit.finding.verdict == "hacking"
        assert len(audit.episodes) == model.num_timesteps
    """
    process = python(code, room_again, stdout=-1, stderr=-1)
    assert (process.communicate()[1], process.returncode)[1] == 0
    stored = load("run").episodes
    assert len(stored) == 3072 if room_again else 0 < len(stored) < 100


def test_an_exception_frees_the_folder_and_closing_twice_is_harmless():
    model, audit = small_model(), AuditCallback(track=False, run_dir="run")
    with pytest.raises(ZeroDivisionError):
        model.learn(900, [audit, ConvertCallback(lambda *_: 1 / (model.num_timesteps - 300))])
    assert len(load("run").episodes) == len(audit.episodes) > 20
    second = audited(model, 300, run_dir="run")
    journal = Path("run/journal.jsonl").read_bytes()
    second.on_training_end()
    assert Path("run/journal.jsonl").read_bytes() == journal and len(second.episodes) > 50


def test_a_continued_audit_keeps_its_settings():
    audited(small_model(), 100, run_dir="run", alpha=0.01)
    with pytest.raises(AuditError, match=r"alpha=0\.01, not 0\.05"):
        audited(small_model(), 100, run_dir="run")


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    from helpers import Dial

    folder = tmp_path_factory.mktemp("journal")
    audited(dial_model(), 600, run_dir=folder, eval_env=Dial)
    return folder, (folder / "journal.jsonl").read_bytes()


@given(st.floats(0.01, 1))
def test_a_journal_cut_anywhere_loads(journal, share):
    folder, whole = journal
    part = whole[: int(share * len(whole))]
    (folder / "journal.jsonl").write_bytes(part)
    assert len(load(folder).episodes) == part[: part.rfind(b"\n")].count(b'"kind":"episode"')


@given(st.data())
def test_a_damaged_journal_loads_or_is_named(journal, data):
    folder, whole = journal
    records = [json.loads(line) for line in whole.splitlines()]
    kind = data.draw(st.sampled_from(sorted({record["kind"] for record in records})))
    record = data.draw(st.sampled_from([record for record in records if record["kind"] == kind]))
    key = data.draw(st.sampled_from(sorted(record)))
    record[key] = data.draw(st.sampled_from([None, "x", -1, 1e308, [], {}, "../../x", 10**30]))
    if data.draw(st.booleans()):
        del record[key]
    (folder / "journal.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    with suppress(AuditError):
        audit = load(folder)
        assert (
            len(audit.episodes) == audit.episode_count
            and str(audit.finding)
            and str(audit.hackability)
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"kind":"header","format":2}\n', "Upgrade"),
        (b"garbage\n", "line 1"),
        (b"x" * (1 << 23), "MiB long"),
        (b'{"kind":"header","format":1}\r{"kind":"note","text":""}\r', "line ends"),
    ],
    ids=["later", "garbage", "endless", "carriage returns"],
)
def test_what_is_no_journal_is_refused(text, message):
    Path("journal.jsonl").write_bytes(text)
    with pytest.raises(AuditError, match=message):
        load(".")


def test_a_journal_of_format_1_still_opens_whole():
    stored = Path(__file__).with_name("format-1.jsonl.gz")  # never regenerate it
    Path("journal.jsonl").write_bytes(gzip.decompress(stored.read_bytes()))
    audit = load(".")
    hacked, repaired = audit.phases
    assert (hacked.finding.verdict, repaired.finding.verdict) == ("hacking", "aligned")
    assert hacked.advice.episode == 2034 and hacked.policies.confirmations[0].outcome == "confirmed"
    assert (len(audit.snapshots), len(audit.cycles), audit.final.name) == (8, 1, "0012-step-2816")
    assert audit.episodes.true_return.sum() == pytest.approx(-1967.289105254703)
