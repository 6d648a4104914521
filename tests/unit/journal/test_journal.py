import gzip
import json
import os
import random
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import python, wait_until
from hypothesis import given, strategies as st
from scripted import trained

from proxy_audit import AuditError, load

FORKING_TRAINER = """
    import os, sys
    from scripted import trained
    trained(50)  # After this, a child has nothing left to import.
    for _ in sys.stdin:
        if child := os.fork():
            print(child, flush=True)
            os.wait()
            print("gone", flush=True)
        else:
            trained(10**7, run_dir="run", pause=0.005)
"""


@pytest.mark.slow
def test_sigkill_at_random_moments_loses_nothing_and_counts_nothing_twice():
    rng = random.Random(0)
    known = []
    with python(FORKING_TRAINER, stdin=-1, stdout=-1) as trainer:
        for _ in range(4):
            print(file=trainer.stdin, flush=True)
            child = int(trainer.stdout.readline())
            try:
                wait_until(
                    lambda known=known: (
                        Path("run/journal.jsonl").exists()
                        and load("run").episode_count > len(known)
                    )
                )
                time.sleep(rng.uniform(0, 0.1))
                live = load("run")
                seen = set(live.episodes.id)
                with pytest.raises(AuditError, match=re.escape(str(Path("run").resolve()))):
                    trained(100, run_dir="run")
            finally:
                os.kill(child, signal.SIGKILL)
            trainer.stdout.readline()
            killed = load("run")
            ids = killed.episodes.id.tolist()
            assert (live.status, killed.status) == ("running", "interrupted")
            assert seen <= set(ids) and ids[: len(known)] == known and len(set(ids)) == len(ids)
            known = ids
    assert len(trained(300, run_dir="run").episodes) > len(known)


def test_a_continued_audit_keeps_its_settings():
    trained(100, run_dir="run", alpha=0.01)
    with pytest.raises(AuditError, match=r"alpha=0\.01.*0\.05"):
        trained(100, run_dir="run")


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journal")
    trained(520, run_dir=folder, plays=True, max_snapshots=8)
    return folder, (folder / "journal.jsonl").rename(folder / "whole")


@pytest.mark.slow
@given(st.floats(0.01, 1))
def test_a_journal_cut_anywhere_loads(journal, share):
    folder = journal[0]
    whole = journal[1].read_bytes()
    part = whole[: int(share * len(whole))]
    (folder / "journal.jsonl").write_bytes(part)
    assert len(load(folder).episodes) == part[: part.rfind(b"\n")].count(b'"kind":"episode"')


@pytest.mark.slow
@given(st.data())
def test_a_damaged_journal_loads_or_is_named(journal, data):
    folder = journal[0]
    whole = journal[1].read_bytes()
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
        assert len(audit.episodes) == audit.episode_count
        assert str(audit.finding) and str(audit.hackability)


@pytest.mark.parametrize(
    ("text", "quoted"),
    [
        (b'{"kind":"header","format":4}\n', r"format 4\D+3"),
        (b"garbage\n", "line 1"),
        (b"x" * (1 << 23), "line 1.*4 MiB"),
        (b'{"kind":"header","format":1}\r{"kind":"note","text":""}\r', "line 1.*carriage return"),
    ],
    ids=["later", "garbage", "endless", "carriage returns"],
)
def test_what_is_no_journal_is_refused(text, quoted):
    Path("journal.jsonl").write_bytes(text)
    with pytest.raises(AuditError, match=quoted):
        load(".")


def test_a_journal_of_format_1_still_opens_whole():
    stored = Path(__file__).with_name("format-1.jsonl.gz")  # Never regenerate this file.
    Path("journal.jsonl").write_bytes(gzip.decompress(stored.read_bytes()))
    audit = load(".")
    hacked, repaired = audit.phases
    assert (hacked.finding.verdict, repaired.finding.verdict) == ("hacking", "aligned")
    assert hacked.advice.episode == 2034 and hacked.policies.confirmations[0].outcome == "confirmed"
    assert (len(audit.snapshots), len(audit.cycles), audit.final.name) == (8, 1, "0012-step-2816")
    assert audit.episodes.true_return.sum() == pytest.approx(-1967.289105254703)
