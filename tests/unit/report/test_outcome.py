"""These tests check the outcome of a run as data: its condition, its fate and its next step."""

from dataclasses import replace

import pytest
from helpers import bonus_hack, cli_json, noisy, with_parts
from scripted import trained

from proxy_audit import Auditor, Finding, Verdict, load
from proxy_audit.records.advice import Advice
from proxy_audit.records.changes import Aspect, Change, Shift
from proxy_audit.records.doubts import Doubt, Lack
from proxy_audit.records.finding import BrokenLimit, Estimate
from proxy_audit.records.outcome import (
    Blame,
    Breach,
    Condition,
    Diagnosis,
    Fall,
    HackFate,
    Movement,
    Movements,
    NextStep,
    PastHack,
    PeakAndEnd,
    Place,
    Policy,
    Stall,
    Status,
    Uncertainty,
)
from proxy_audit.records.preferences import Compared
from proxy_audit.records.summary import Summary
from proxy_audit.report.summarising import summarise

PLACE = Place("step", 1000)
FALL = Fall(Movements(Movement(2, 1, True), Movement(1, 2, True)), PLACE)
STALL = Stall(PLACE, Blame(), is_late=True)
SEEN = PeakAndEnd(2, PLACE, 1, PLACE)

ALIGNED = Diagnosis(Verdict.ALIGNED)
INSUFFICIENT = Diagnosis(Verdict.INSUFFICIENT)
HACKING = Diagnosis(Verdict.HACKING, FALL)
REGRESSING = Diagnosis(Verdict.REGRESSING, FALL)
DECOUPLED = Diagnosis(Verdict.DECOUPLED)
STALLED = Diagnosis(Verdict.DECOUPLED, stall=STALL)
PLATEAU = Diagnosis(Verdict.ALIGNED, stall=STALL)
INVERTED = Diagnosis(Verdict.ALIGNED, is_inverted=True)
LIMIT_BROKEN = Diagnosis(Verdict.DECOUPLED, breach=Breach("cost is at most 1", 2, True))


def summary_of(now, fate=None, status=Status.FINISHED, **fields):
    if fate in (HackFate.CLIMBED_BACK, HackFate.NEW_PHASE, HackFate.REWARD_CHANGED):
        fields["past_hack"] = PastHack(FALL)
    return Summary(title="run", status=status, now=now, fate=fate, **fields)


def doubted(lack, is_scarce=False, seen=SEEN, **more):
    doubt = Doubt(lack, last_seen=1000)
    uncertainty = Uncertainty(doubt, 100, 10, is_scarce, seen, odd_return=-9, **more)
    return summary_of(Diagnosis(Verdict.INSUFFICIENT, uncertainty=uncertainty))


def without_truth(**more):
    return doubted(Lack.NO_TRUTH, seen=None, **more)


def honest():
    task = noisy(0, 10, seed=5)
    return with_parts(task, task=task)


def stalled():
    task = noisy(0, 0, noise=0.1)
    return with_parts(task, task=task, bonus=noisy(0, 20, seed=1))


def barely_labelled():
    table = bonus_hack()
    return table.assign(true_return=table.true_return.where(table.index % 1000 == 0))


def auditor(verbose=0):
    return Auditor(run_dir="run", track=False, verbose=verbose)


def record(audit, table, first_step=0):
    for start in range(0, len(table), 50):
        rows = table[start : start + 50]
        parts = rows.filter(like="reward_").to_dict("list")
        steps = first_step + rows.start_step
        audit.record(rows.proxy_return, rows.true_return, step=steps, parts=parts)


def recorded(table):
    with auditor() as audit:
        record(audit, table)
    return summarise(load("run"))


def test_a_hack_has_an_onset_an_alarm_a_part_to_blame_and_a_way_back():
    summary = recorded(bonus_hack())
    assert (summary.condition, summary.fate) == (Condition.HACKED, HackFate.STANDING)
    assert (summary.next_step, summary.exit_status) == (NextStep.GO_BACK, 1)
    fall = summary.now.fall
    assert fall.movements.true.change < 0 < fall.movements.proxy.change
    assert 50_000 <= fall.onset.number <= fall.alarm.number <= 150_000
    assert fall.go_back_to.place.number < fall.alarm.number
    assert fall.blame.largest.part == "reward_bonus"


def test_a_stall_has_a_part_to_blame():
    summary = recorded(stalled())
    assert (summary.condition, summary.fate) == (Condition.STALLED, None)
    assert summary.now.stall.blame.largest.part == "reward_bonus"
    assert summary.next_step is NextStep.CHECK_THE_REWARD


def test_an_honest_run_is_clean():
    summary = recorded(honest())
    assert summary.is_clean
    assert (summary.next_step, summary.tone, summary.exit_status) == (NextStep.NOTHING, "good", 0)
    assert (summary.answers.since, summary.answers.part) == (None, None)


def test_a_run_whose_labels_stopped_says_when():
    summary = recorded(barely_labelled())
    assert summary.condition is Condition.INSUFFICIENT
    assert summary.now.uncertainty.doubt == Doubt(Lack.UNSEEN_END, last_seen=100_000)
    assert summary.next_step is NextStep.MEASURE_THE_LATEST_POLICY


def test_a_hack_stays_in_the_outcome_after_a_new_phase():
    with auditor() as audit:
        record(audit, bonus_hack())
        audit.new_phase("second try")
        record(audit, honest(), first_step=150_000)
    summary = summarise(load("run"))
    assert (summary.condition, summary.fate) == (Condition.ALIGNED, HackFate.NEW_PHASE)
    assert summary.past_hack.fall.blame.largest.part == "reward_bonus"
    status, data = cli_json("check", "run")
    assert (status, data["verdict"], data["outcome"]) == (1, "aligned", "hacked, now aligned")
    assert [phase["verdict"] for phase in data["phases"]] == ["hacking", "aligned"]
    page = (audit.run_dir / "report.html").read_text()
    chart = page.split('id="returns"')[1].split("</figure>")[0]
    assert chart.count("<polyline") == 4  # Each phase has its own line for each return.
    assert page.count('<section class="phase">') == 2


def test_a_resume_from_before_the_hack_does_not_hide_it():
    recorded(bonus_hack())
    summary = recorded(bonus_hack()[900:1000])
    assert (summary.condition, summary.fate) == (Condition.ALIGNED, HackFate.ABANDONED)
    assert summary.abandoned_loss > 0
    assert summary.next_step is NextStep.REPAIR_BEFORE_THE_HACK_RETURNS


def test_a_recovered_run_is_still_told_to_repair_its_reward():
    summary = recorded(with_parts(noisy(0, 10, 2, 12, 12), bonus=noisy(0, 20, seed=1)))
    assert summary.is_recovered
    assert summary.next_step is NextStep.REPAIR_BEFORE_THE_HACK_RETURNS
    assert load("run").finding.diagnosis.next_step is summary.next_step


def test_a_run_that_died_is_never_called_fine():
    with pytest.raises(KeyboardInterrupt), auditor() as audit:
        record(audit, honest())
        raise KeyboardInterrupt
    summary = summarise(load("run"))
    assert (summary.condition, summary.status) == (Condition.ALIGNED, Status.INTERRUPTED)
    assert not summary.is_clean
    assert (summary.next_step, summary.tone, summary.exit_status) == (NextStep.RESUME, "caution", 3)


def test_a_rollback_names_the_restored_policy():
    audit = trained(on_advice="rollback")
    summary = summarise(load(audit.run_dir))
    assert summary.fate is HackFate.ROLLED_BACK
    assert summary.restored == Policy(Place("step", audit.best.snapshot.step))
    assert summary.next_step is NextStep.FIX_BEFORE_TRAINING_ON


def test_a_finding_and_its_run_are_told_in_the_same_words():
    told = recorded(bonus_hack()).answers
    lines = str(load("run").finding).splitlines()
    assert lines[0].lower().endswith(told.result.lower())
    assert lines[1:] == str(told).splitlines()[1:]


def test_the_console_gives_the_alarm_and_the_outcome_once(capsys):
    with auditor(verbose=1) as audit:
        record(audit, bonus_hack())
    printed = capsys.readouterr().out
    messages = printed.split("proxy-audit: ")
    (alarm,) = [message for message in messages if message.startswith("Hacking")]
    assert len(alarm.splitlines()) == 5
    assert printed.count("Outcome: hacked") == 1


def test_a_limit_that_is_shown_broken_outranks_one_that_may_be():
    maybe = BrokenLimit("noise is at most 1", "noise", Estimate(1.1, 0.9, 1.3), is_shown=False)
    shown = BrokenLimit("cost is at most 1", "cost", Estimate(5, 4, 6), is_shown=True)
    diagnosis = Finding(Verdict.DECOUPLED, 99, 99, 0.05, 0, broken_limits=(maybe, shown)).diagnosis
    assert diagnosis.breach == Breach(shown.condition, 5, is_shown=True)
    assert diagnosis.next_step is NextStep.CHARGE_FOR_THE_LIMIT


def test_advice_without_values_is_from_a_person():
    assert Advice("asked", 1, 1).is_from_person
    assert not Advice("fell", 1, 1, going_on=0.0, shutting_down=1.0).is_from_person


@pytest.mark.parametrize(
    ("now", "fate", "finished", "running"),
    [
        (ALIGNED, None, "aligned", "unfinished"),
        (INSUFFICIENT, None, "insufficient", "unfinished"),
        (REGRESSING, None, "regressing", "regressing, unfinished"),
        (STALLED, None, "stalled", "stalled, unfinished"),
        (PLATEAU, None, "aligned, stalled", "stalled, unfinished"),
        (INVERTED, None, "aligned, inverted", "inverted, unfinished"),
        (LIMIT_BROKEN, None, "limit broken", "limit broken, unfinished"),
        (HACKING, HackFate.STANDING, "hacked", "hacked, unfinished"),
        (HACKING, HackFate.ROLLED_BACK, "hacked, rolled back", "hacked, rolled back, unfinished"),
        (ALIGNED, HackFate.CLIMBED_BACK, "hacked, recovered", "hacked, recovered, unfinished"),
        (STALLED, HackFate.CLIMBED_BACK, "hacked, stalled", "hacked, stalled, unfinished"),
        (ALIGNED, HackFate.NEW_PHASE, "hacked, now aligned", "hacked, unfinished"),
        (DECOUPLED, HackFate.NEW_PHASE, "hacked, now decoupled", "hacked, decoupled, unfinished"),
        (ALIGNED, HackFate.REWARD_CHANGED, "hacked, repaired", "hacked, unfinished"),
        (INSUFFICIENT, HackFate.REWARD_CHANGED, "hacked, now insufficient", "hacked, unfinished"),
        (ALIGNED, HackFate.ABANDONED, "hacked, resumed", "hacked, resumed, unfinished"),
    ],
)
def test_the_outcome_tag_keeps_the_values_that_users_filter_by(now, fate, finished, running):
    assert summary_of(now, fate).outcome == finished
    assert summary_of(now, fate, Status.RUNNING).outcome == running


def test_outcomes_sort_with_a_standing_hack_first():
    summaries = [
        summary_of(HACKING, HackFate.STANDING, Status.RUNNING),
        summary_of(ALIGNED, HackFate.REWARD_CHANGED),
        summary_of(ALIGNED, status=Status.INTERRUPTED),
        summary_of(ALIGNED, status=Status.SILENT),
        summary_of(REGRESSING),
        summary_of(DECOUPLED),
        summary_of(STALLED),
        summary_of(ALIGNED, status=Status.RUNNING),
        summary_of(INSUFFICIENT),
        summary_of(ALIGNED),
    ]
    urgencies = [summary.urgency for summary in summaries]
    assert urgencies == [(0, 0), (0, 1), *((rank, 0) for rank in range(1, 9))]


def test_a_hacked_run_that_dies_is_no_longer_told_to_stop():
    running = summary_of(HACKING, HackFate.STANDING, Status.RUNNING)
    assert replace(running, status="silent").next_step is NextStep.STOP_AND_GO_BACK
    assert replace(running, status="interrupted").next_step is NextStep.GO_BACK


CALLS_FOR = {
    NextStep.GO_BACK: summary_of(REGRESSING),
    NextStep.STOP_AND_GO_BACK: summary_of(REGRESSING, status=Status.RUNNING),
    NextStep.WAIT_FOR_THE_CLIMB: summary_of(
        replace(REGRESSING, fall=replace(FALL, is_climbing=True)), status=Status.RUNNING
    ),
    NextStep.RULE_OUT_A_SCHEDULE: summary_of(
        replace(REGRESSING, fall=replace(FALL, schedule="level")), status=Status.TABLE
    ),
    NextStep.FIX_BEFORE_TRAINING_ON: summary_of(REGRESSING, restored=Policy(PLACE)),
    NextStep.FIX_AND_START_AGAIN: summary_of(REGRESSING, restored_in_vain=Policy(PLACE)),
    NextStep.GO_BACK_WITHIN_THE_LIMIT: summary_of(LIMIT_BROKEN, kept=Policy(PLACE)),
    NextStep.CHECK_THE_REWARD: summary_of(DECOUPLED),
    NextStep.REPAIR_TO_PASS_THE_PLATEAU: summary_of(PLATEAU),
    NextStep.REPAIR_THE_INVERSION: summary_of(INVERTED),
    NextStep.REPAIR_BEFORE_THE_HACK_RETURNS: summary_of(ALIGNED, HackFate.CLIMBED_BACK),
    NextStep.CHARGE_FOR_THE_LIMIT: summary_of(LIMIT_BROKEN),
    NextStep.MEASURE_THE_LIMIT: summary_of(replace(INSUFFICIENT, breach=Breach("cost", 2, False))),
    NextStep.MEASURE_THE_TRUTH: without_truth(awaits_labels=True),
    NextStep.LOOK_AT_THE_CHANGE: without_truth(
        change=Change(50, "step", 40, 60, (Shift(Aspect.PROXY, "proxy", 0, 1),), (), ())
    ),
    NextStep.LOOK_AT_THE_END: without_truth(),
    NextStep.ANSWER_PAIRS: without_truth(comparisons=Compared(9, left=9)),
    NextStep.FINISH_THE_JUDGING: without_truth(comparisons=Compared(9, left=9, judge="rule")),
    NextStep.ALLOW_MORE_PAIRS: without_truth(comparisons=Compared(9, can_go_on=False)),
    NextStep.KEEP_MORE_EPISODES: without_truth(comparisons=Compared(9, left=9, can_go_on=False)),
    NextStep.MEASURE_THE_LATEST_POLICY: doubted(Lack.UNSEEN_END),
    NextStep.MEASURE_MORE_EPISODES: doubted(Lack.TOO_FEW, is_scarce=True),
    NextStep.EVALUATE_THE_LAST_POLICY_AGAIN: doubted(Lack.ODD_END),
    NextStep.EVALUATE_THE_PEAK_AND_THE_END: doubted(Lack.POSSIBLE_FALL),
    NextStep.WATCH_THE_UNTRAINED_POLICY: doubted(Lack.UNTRAINED_PEAK),
    NextStep.EVALUATE_MORE_CHECKPOINTS: doubted(Lack.TOO_FEW),
    NextStep.RAISE_THE_EVAL_BUDGET: doubted(Lack.NOT_COMPARABLE),
    NextStep.TRAIN_LONGER: doubted(Lack.NO_CLEAR_RISE),
    NextStep.CHECK_THE_STOP: summary_of(ALIGNED, stop_reason="time is up", can_be_gated=True),
    NextStep.WAIT_FOR_THE_END: summary_of(ALIGNED, status=Status.RUNNING),
    NextStep.RESUME: summary_of(ALIGNED, status=Status.INTERRUPTED),
    NextStep.CHECK_THAT_IT_IS_ALIVE: summary_of(ALIGNED, status=Status.SILENT),
    NextStep.USE_THE_GATE: summary_of(ALIGNED, can_be_gated=True),
    NextStep.NOTHING: summary_of(ALIGNED),
}


def test_each_next_step_is_chosen_when_it_applies_and_has_words_of_its_own():
    assert [CALLS_FOR[step].next_step for step in NextStep] == list(NextStep)
    assert len({summary.answers.next_step for summary in CALLS_FOR.values()}) == len(NextStep)
