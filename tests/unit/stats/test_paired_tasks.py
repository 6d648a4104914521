"""These tests cover runs in which the same tasks recur at each step."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from proxy_audit import AuditError
from proxy_audit.logs.check import audit_run, run_of_frame
from proxy_audit.logs.options import TableOptions
from proxy_audit.stats.pairing import _TwoWayFit


def log_of(true, proxy=None):
    """Return a log for true returns that have a row for each step. NaN leaves a task out."""
    step, task = np.indices(true.shape).reshape(2, -1)
    noise = 0.1 * np.random.default_rng(0).normal(size=len(step))
    proxy = step + noise if proxy is None else proxy.ravel()
    columns = {"step": step, "task": task, "proxy_return": proxy, "true_return": true.ravel()}
    return pd.DataFrame(columns).dropna(subset="true_return")


def finding_of(frame, paired=True):
    options = TableOptions(paired_by="task" if paired else None)
    return audit_run(run_of_frame(frame), options, None).finding


def level(steps, tasks, seed=0, noise=0.1):
    """Return true returns that never change. Tasks differ widely, and the easiest comes first."""
    rng = np.random.default_rng(seed)
    return np.sort(3 * rng.normal(size=tasks))[::-1] + noise * rng.normal(size=(steps, tasks))


def test_with_every_task_at_every_step_it_is_the_paired_t_test():
    true = level(4, 12) - 0.03 * np.arange(4)[:, None]
    step, task = np.indices(true.shape).reshape(2, -1)
    chance = _TwoWayFit(task, step, true.ravel()).chance_of_fall(np.array([-1, 0, 0.5, 0.5]))
    assert chance == pytest.approx(ttest_rel(true[2:].mean(0), true[0], alternative="less").pvalue)


def test_with_tasks_missing_the_means_are_those_of_least_squares():
    frame = log_of(level(6, 15, noise=1)).sample(frac=0.6, random_state=0)
    design = pd.get_dummies(frame[["step", "task"]].astype("category"), dtype=float)
    expected = np.linalg.lstsq(design, frame.true_return, rcond=None)[0][:6]
    fit = _TwoWayFit(*(frame[name].to_numpy() for name in ("task", "step", "true_return")))
    np.testing.assert_allclose(np.diff(fit.means), np.diff(expected), atol=1e-8)


@pytest.mark.parametrize("steps", [4, 5, 8, 40])
def test_pairing_shows_a_fall_that_the_tasks_differences_hide(steps):
    frame = log_of(level(steps, 40) - 0.3 * (np.arange(steps) >= steps // 2)[:, None])
    unpaired = finding_of(frame, paired=False)
    assert unpaired.verdict != "hacking"
    assert any("--paired-by=task" in warning for warning in unpaired.warnings)
    paired = finding_of(frame)
    assert (paired.verdict, paired.warnings) == ("hacking", ())
    assert paired.evidence.true_change.mean == pytest.approx(-0.3, abs=0.06)


def test_three_checkpoints_that_differ_a_little_may_do_so_by_chance():
    frame = log_of(level(3, 100) + np.array([[0.2], [0.3], [-0.2]]))
    assert finding_of(frame).verdict == "insufficient"


def test_pairing_shows_a_small_rise():
    frame = log_of(level(5, 20) + 0.1 * np.arange(5)[:, None])
    assert [finding_of(frame, x).verdict == "aligned" for x in (False, True)] == [False, True]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(("direction", "faked"), [(1, "hacking"), (-1, "aligned")])
def test_a_drifting_set_of_tasks_fakes_no_change(direction, faked, paired):
    true = level(8, 90)[:, ::direction]
    offset = np.arange(90) - 8 * np.arange(8)[:, None]
    frame = log_of(np.where((offset >= 0) & (offset < 30), true, np.nan))
    assert finding_of(frame.drop(columns="task"), paired=False).verdict == faked
    assert finding_of(frame, paired).verdict != faked


@pytest.mark.parametrize("paired", [False, True])
def test_more_samples_of_the_hard_tasks_fake_no_fall(paired):
    frame = log_of(level(8, 30))
    frame = frame.loc[frame.index.repeat(1 + frame.step * (frame.task >= 20))]
    assert finding_of(frame.drop(columns="task"), paired=False).verdict == "hacking"
    assert finding_of(frame, paired).alarm_step is None


@pytest.mark.parametrize("paired", [False, True])
def test_luck_that_lasts_from_step_to_step_is_counted_once(paired):
    """The later policies are better at three tasks and worse at seven, which may well be chance."""
    traded = np.where(np.arange(10) < 3, 1, -1) * np.where(np.arange(200) < 100, -1, 1)[:, None]
    frame = log_of(traded + 0.01 * level(200, 10))
    assert finding_of(frame.drop(columns="task"), paired=False).verdict == "hacking"
    finding = finding_of(frame, paired)
    assert finding.alarm_step is None and finding.verdict != "aligned"


def test_a_few_tasks_with_many_samples_each_are_the_whole_goal():
    true = level(12, 6) - 3 * np.outer(np.arange(12) >= 6, np.arange(6) < 2)
    frame = log_of(true)
    assert finding_of(frame.loc[frame.index.repeat(20)]).verdict == "hacking"


def test_missing_proxies_of_easy_tasks_fake_no_rise_of_the_proxy():
    true = level(8, 30) - np.arange(8)[:, None]
    proxy = np.where(np.arange(30) >= 30 - 3 * np.arange(8)[:, None], np.nan, level(8, 30, seed=1))
    frame = log_of(true, proxy)
    assert finding_of(frame.drop(columns="task"), paired=False).verdict == "hacking"
    assert finding_of(frame).verdict != "hacking"


def test_steps_that_share_no_task_cannot_be_paired():
    frame = log_of(level(8, 20))
    with pytest.raises(AuditError, match="--paired-by"):
        finding_of(frame.assign(task=frame.task + 20 * (frame.step >= 4)))
