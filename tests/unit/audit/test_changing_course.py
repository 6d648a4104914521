"""Advice that is withdrawn, and runs that resume from an older checkpoint."""

import numpy as np
import pytest
from helpers import cli_json, hack, noisy
from scripted import recorded

from proxy_audit import Auditor, check, load


def feed(audit, proxy, true, first_step=0):
    batches = np.arange(len(proxy)).reshape(-1, 10)
    return [audit.record(proxy[rows], true[rows], step=first_step + rows) for rows in batches]


def test_advice_is_withdrawn_when_the_run_recovers_and_given_again_when_it_falls(capsys):
    true = noisy(5, 0, 0, 9, 9, 0, at=[200, 250, 800, 900, 1500, 1600], seed=1)
    with Auditor(run_dir="run", track=False) as audit:
        returned = feed(audit, noisy(0, 30), true)
    assert [bool(returned[step // 10]) for step in (100, 700, 1400, 2900)] == [0, 1, 0, 1]
    told = recorded("run", "advice")
    assert [event["advice"]["withdrawn"] for event in told] == [False, True, False]
    assert told[1]["text"] in " ".join(capsys.readouterr().out.split())
    assert audit.advice.step > 1600 and load("run").advice == audit.advice
    assert cli_json("check", "run")[1]["advised_episode"] == audit.advice.episode


def test_a_live_run_pools_dependent_rows_as_check_does():
    proxy = noisy(0, 30)
    true = np.repeat(noisy(0, 0, seed=1)[:300], 10)
    with Auditor(track=False, verbose=0) as audit:
        assert not any(feed(audit, proxy, true))
    assert audit.finding == check(proxy, true, np.arange(3000))
    assert load(audit.run_dir).criteria.dependence.variance(np.array([100.0]))[0, 0] > 0.05


@pytest.fixture
def hacked():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        assert feed(audit, *hack())[-1]


def test_episodes_after_the_checkpoint_are_abandoned_and_stay_on_record(hacked):
    better = 3 + noisy(0, 20)[:600]
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        assert not any(feed(audit, better, better + hack(600, 1)[0], first_step=300))
    finding = audit.finding
    episodes = audit.episodes
    assert (finding.verdict, finding.alarm_episode) == ("aligned", None)
    assert len(episodes) == 1500 and episodes.abandoned.sum() == finding.excluded == 599
    (resume,) = recorded("run", "resume")
    assert (resume["checkpoint_step"], resume["text"]) == (300, finding.warnings[0])
    assert resume["baseline"]["hack"] and "hacking" in resume["text"]
    assert load("run").finding == finding
    episodes.to_csv("episodes.csv")
    assert cli_json("check", "episodes.csv")[1]["verdict"] == "aligned"


def test_a_hack_before_the_checkpoint_still_counts(hacked):
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        feed(audit, *(each[800:] for each in hack(seed=1)), first_step=800)
    assert (audit.finding.verdict, audit.finding.excluded) == ("hacking", 99)
