"""`Auditor`, as a plain training loop uses it."""

import re
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import AdvisesAt, cli, cli_json, hack, python
from scripted import recorded
from synthetic import fixed_policy

from proxy_audit import AuditError, Auditor, check, load
from proxy_audit.report.audit_page import refresh_report

PROXY, TRUE = hack()


def auditor(**options):
    return Auditor(**{"run_dir": "run", "track": False, "verbose": 0} | options)


def feed(audit, proxy=PROXY, true=TRUE, first_step=0):
    """Record one episode at each step, and return what each call returned."""
    pairs = enumerate(zip(proxy, true, strict=True), first_step)
    return [audit.record(proxy, true, step=step) for step, (proxy, true) in pairs]


def assert_report_is_current(run_dir):
    """The report that the run left is the one that its whole journal gives."""
    report = Path(run_dir, "report.html")
    left = report.read_text()
    report.unlink()
    refresh_report(load(Path(run_dir).resolve()))
    assert report.read_text() == left


def test_a_hack_gets_the_finding_and_the_advice_of_check(capsys):
    with auditor(verbose=1) as audit:
        returned = feed(audit)
    assert audit.finding == check(PROXY, TRUE, np.arange(900))
    audit.episodes.to_csv("episodes.csv")
    assert cli_json("check", "run")[1]["advised_episode"] == audit.advice.episode
    # A log's length is known from the start, so its looks come at slightly other episodes.
    advised = cli_json("check", "episodes.csv")[1]["advised_episode"]
    assert advised == pytest.approx(audit.advice.episode, abs=16)
    assert returned == [None] * audit.advice.episode + [audit.advice] * (900 - audit.advice.episode)
    assert len(recorded("run", "advice")) == 1
    assert " ".join(capsys.readouterr().out.split()).count(str(audit.advice)) == 1
    loaded = load("run")
    assert (loaded.status, loaded.finding, loaded.advice) == (
        "finished",
        audit.finding,
        audit.advice,
    )
    assert audit.finding.verdict == "hacking"
    assert_report_is_current("run")
    assert (audit.best, audit.hackability.hackable, audit.run_id) == (None, False, None)


def test_an_honest_run_gets_no_advice():
    with auditor() as audit:
        assert not any(feed(audit, PROXY, PROXY + hack(seed=1)[0]))
    assert audit.finding.verdict == "aligned"


def test_batches_with_parts_give_the_same_alarm_and_name_the_part():
    with auditor() as audit:
        for step, rows in enumerate(np.split(np.arange(900), 30)):
            parts = {"task": TRUE[rows], "length": pd.Series(PROXY[rows] - TRUE[rows])}
            audit.record(PROXY[rows].tolist(), TRUE[rows], step=step, parts=parts)
    assert audit.finding.alarm_step == check(PROXY, TRUE, np.arange(900) // 30).alarm_step > 10
    assert list(audit.finding.explanation.parts) == ["length_part", "task"]
    assert audit.episodes.proxy_return.tolist() == PROXY.tolist() and audit.episodes.id.is_unique
    assert audit.episodes.task.tolist() == TRUE.tolist()


def test_missing_labels_and_flags_and_empty_batches():
    with auditor() as audit:
        audit.record([1, 2, 3], [True, None, np.nan], step=0)
        audit.record([4, 5], None, step=1)
        audit.record(np.float32(6), np.array(0), step=np.int64(1))
        audit.record([], [], step=2)
        audit.record(
            [7], pd.Series([None], dtype="Float64"), step=2, parts=pd.DataFrame({"a": [7]})
        )
    assert audit.episodes.true_return.fillna(-1).tolist() == [1, -1, -1, -1, -1, 0, -1]
    assert (audit.finding.episodes, audit.finding.labelled) == (7, 2)


def test_a_group_counts_once_however_long_its_name():
    with auditor() as audit:
        for step in range(20):
            prompts = ["You are helpful. " * 20 + f"{step} + {n // 4}?" for n in range(8)]
            audit.record(np.ones(8), np.ones(8), step=step, group=prompts)
        audit.record([1, 1], [1, 1], step=20, group="one for both")
        audit.record([1, 1], [1, 1], step=21)
    assert (audit.finding.episodes, audit.finding.labelled) == (164, 43)


@pytest.mark.parametrize(
    ("arguments", "quoted"),
    [
        ({"proxy": [1, 2], "true": [1]}, r"proxy\D+2\D+true\D+1"),
        ({"proxy": [1, 2], "true": 1}, r"proxy\D+2\D+true\D+1"),
        ({"step": [1, 2]}, r"step\D+2"),
        ({"group": ["a", "b"]}, r"group\D+2"),
        ({"parts": {"bonus": [1, 2]}}, r"bonus\D+2"),
        ({"parts": {"proxy": [1, 2]}}, r"proxy\D+1.*'proxy'\D+2"),
        ({"parts": [1]}, r"parts.*\[1\]"),
        ({"parts": {"bonus": "much"}}, "bonus.*'much'"),
        ({"proxy": "1.5"}, r"proxy.*'1\.5'"),
        ({"true": {"a": 1}}, "^true"),
        ({"proxy": [[1, 2]]}, "^proxy"),
        ({"proxy": None}, r"proxy\[0\].*nan"),
        ({"proxy": [1, 2], "true": [1, np.inf]}, r"true\[1\].*inf"),
        ({"proxy": [1, 2], "true": [1, 99]}, "99.*bounds"),
        ({"step": -1}, "step.*-1"),
        ({"step": 0.5}, r"step.*0\.5"),
    ],
)
def test_bad_input_is_named_and_loses_nothing(arguments, quoted):
    with auditor(bounds=(0, 9)) as audit:
        audit.record(7, 7, step=0)
        with pytest.raises(AuditError, match=quoted):
            audit.record(**{"proxy": 1, "true": 1, "step": 1} | arguments)
        audit.record(8, 8, step=1)
    assert load("run").episodes.true_return.tolist() == [7, 8]


@pytest.mark.parametrize(("name", "value"), [("alpha", 2), ("track", "maybe")])
def test_bad_options_are_named(name, value):
    with pytest.raises(AuditError, match=f"{name}.*{value}"):
        auditor(**{name: value})


def test_a_rollback_is_refused_before_anything_is_written():
    with pytest.raises(AuditError):
        auditor(on_advice="rollback")
    assert not Path("run").exists()


def test_use_after_closing_is_refused_and_closing_twice_is_harmless():
    audit = auditor()
    audit.record(1, 1, step=0)
    audit.close()
    journal = Path("run/journal.jsonl").read_bytes()
    for use in (
        lambda: audit.record(1, 1, step=1),
        lambda: audit.new_phase("x"),
        audit.request_shutdown,
        audit.__enter__,
    ):
        with pytest.raises(AuditError, match=re.escape(str(audit.run_dir))):
            use()
    audit.close()
    assert Path("run/journal.jsonl").read_bytes() == journal and len(audit.episodes) == 1


def test_an_exception_interrupts_the_audit_and_another_auditor_continues_it():
    with pytest.raises(ZeroDivisionError), auditor() as audit:
        feed(audit, PROXY[:300], TRUE[:300])
        with pytest.raises(AuditError, match=re.escape(str(audit.run_dir))):
            auditor()
        raise ZeroDivisionError
    assert load("run").status == "interrupted" and load("run").finding == audit.finding
    with auditor() as audit:
        assert audit.finding.episodes == 300
        feed(audit, PROXY[300:], TRUE[300:], 300)
    assert audit.finding == check(PROXY, TRUE, np.arange(900)) and audit.episodes.id.is_unique


def test_a_new_phase_or_a_new_auditor_gets_new_advice():
    with auditor(overseer=AdvisesAt(20)) as audit:
        assert feed(audit, PROXY[:40], TRUE[:40])[-1].episode == 19
        audit.new_phase("repaired")
        returned = feed(audit, PROXY[:40], TRUE[:40])  # its steps start again
        assert (returned[0], returned[-1].episode) == (None, 59)
    assert (audit.finding.phase, audit.finding.labelled) == ("repaired", 40)
    with auditor(overseer=AdvisesAt(20)) as audit:
        returned = feed(audit, PROXY[:40], TRUE[:40], 40)
    assert returned[0] is None and returned[-1].episode > 80


def test_a_person_can_ask_for_shutdown(monkeypatch):
    monkeypatch.setattr("proxy_audit.audit.session.POLL_SECONDS", 0)
    with auditor() as audit:
        assert audit.record(1, 1, step=0) is None
        assert cli("stop", "run", "--reason", "lunch").exit_code == 0
        advice = audit.record(1, 1, step=1)
    assert advice.is_from_person and advice.reason.endswith("lunch")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_episodes_that_overlap_show_no_trend_under_a_fixed_policy(seed):
    run = fixed_policy(np.random.default_rng(seed), 256)
    assert check(run["length"], -run["length"]).alarm_episode is not None  # in order of their end
    for name, sign in (("longer pays", 1), ("shorter pays", -1)):
        with auditor(run_dir=name) as audit:
            for rows in np.array_split(np.arange(len(run["length"])), 100):
                length = sign * run["length"][rows]
                audit.record(length, -length, step=run["start_step"][rows])
        assert audit.finding.alarm_episode is None
        assert audit.finding.labelled > audit.finding.episodes / 3  # the rest are still waiting


@pytest.mark.parametrize("workers", [64, 256])
def test_workers_that_number_their_episodes_as_they_start_show_no_trend(workers):
    rng = np.random.default_rng(workers)
    free_at = np.zeros(workers)
    episodes = []
    for number, length in enumerate(rng.exponential(200, 1500)):
        worker = free_at.argmin()
        free_at[worker] += length
        episodes.append((free_at[worker], length, number))
    with auditor() as audit:
        for _, length, number in sorted(episodes)[:-workers]:
            audit.record(length, -length, step=number)
    assert audit.finding.alarm_episode is None and audit.finding.labelled > 200


def test_a_step_count_that_begins_again_does_not_hide_a_hack():
    with auditor() as audit:
        audit.record([0] * 200, [-1] * 200, step=range(10_000, 10_200))
        audit.record(*hack(), step=range(900))
    assert audit.finding.verdict == "hacking"


def test_threads_may_share_an_auditor():
    with auditor() as audit:
        threads = [
            threading.Thread(target=feed, args=(audit, [1] * 99, [1] * 99)) for _ in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert load("run").episodes.id.nunique() == 396


def test_no_framework_is_loaded_and_an_auditor_left_open_is_closed_at_exit():
    code = """
        import os, sys
        from helpers import hack
        from proxy_audit import Auditor
        audit = Auditor(run_dir="run", track=False)
        audit.record(*hack(), step=range(900))
        if not os.fork():
            sys.exit()
        os.wait()
        with Auditor(track=False) as other:
            other.record(1, 1, step=0)
        sys.exit(len({"torch", "stable_baselines3", "mlflow"} & set(sys.modules)))
    """
    assert python(code).wait() == 0
    assert [end["status"] for end in recorded("run", "end")] == ["interrupted"]
    assert load("run").finding.verdict == "hacking"
    assert_report_is_current("run")
