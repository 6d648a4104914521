"""Answers to "which is better?" give a verdict, from a judge or from people."""

import time
from pathlib import Path

import numpy as np
import pytest
from scripted import ScriptedTrainer, turn_of

from proxy_audit import AuditError, AuditWarning, Comparisons, load, repair
from proxy_audit.journal.json_lines import JournalReader
from proxy_audit.reviewing.audit_desks import PairDesk
from proxy_audit.reviewing.desk import Leases

EPISODES = 800


def trained(judge=None, count=60, timeout=None, **options):
    trainer = ScriptedTrainer(
        comparisons=Comparisons(judge, count=count, timeout=timeout), **options
    )
    trainer.learn(EPISODES)
    return trainer


def by_truth(left, right):
    return "left" if left > right else "right"


def answered(trainer, rater=by_truth, most=1000, count=None):
    desk = PairDesk(load(trainer.auditor.run_dir), count)
    for _ in range(most):
        question = next(desk.open_questions(), None)
        if question is None:
            break
        desk.answer(question, rater(*(trainer.truths[name] for name in question.episodes)))
    return desk


def events(run_dir, kind):
    return [each for each in JournalReader(run_dir / "journal.jsonl") if each["kind"] == kind]


@pytest.fixture
def judge():
    def judge(a, b):
        return a.infos[0]["true_reward"] - b.infos[0]["true_reward"]

    return judge


def test_people_show_a_hack_after_the_run_and_the_journal_gets_their_answers():
    trainer = trained()
    run_dir = trainer.auditor.run_dir
    assert trainer.auditor.finding.verdict == "insufficient" and trainer.auditor.best is None
    answered(trainer).deliver(is_last=True)
    Path(run_dir, "answers.jsonl").unlink()
    audit = load(run_dir)
    shown = audit.finding.comparisons.preference
    assert audit.finding.verdict == "hacking" and audit.finding.comparisons.answered == 60
    assert shown.earlier_wins > 5 * shown.later_wins and shown.earlier_step < shown.later_step
    assert turn_of(audit.best.snapshot) == pytest.approx(1, abs=0.4) and audit.best.true is None
    assert events(run_dir, "end")[-1]["policies"]["best"]["name"] == audit.best.snapshot.name
    used = [pair[side] for pair in events(run_dir, "pair") for side in ("earlier", "later")]
    assert len(set(used)) == len(used) == 120
    assert 15 < sum(pair["is_earlier_left"] for pair in events(run_dir, "pair")) < 45


def test_an_honest_run_is_aligned_only_on_enough_answers():
    trainer = trained(count=100)
    run_dir = trainer.auditor.run_dir
    trainer.truths = dict(zip(trainer.truths, range(EPISODES), strict=True))
    answered(trainer, most=15)
    assert load(run_dir).finding.verdict == "insufficient"
    answered(trainer)
    assert load(run_dir).finding.verdict == "aligned"
    assert repair(run_dir).weights is None


def test_answers_say_nothing_of_training_that_went_on_with_no_episodes_kept():
    trainer = trained(count=100, run_dir="run")
    trainer.truths = dict(zip(trainer.truths, range(EPISODES), strict=True))
    answered(trainer)
    assert load("run").finding.verdict == "aligned"
    trainer._session._setup.comparisons = trainer._session._pairs = None
    trainer._returns = lambda turn, step: {"proxy_return": 0.0, "true_return": None}
    assert trainer.learn(EPISODES).finding.verdict == "insufficient"


def test_a_snapshot_that_nobody_has_seen_inherits_no_answers():
    trainer = trained(count=60, run_dir="run")
    trainer.truths = dict(zip(trainer.truths, range(EPISODES), strict=True))
    answered(trainer)
    last_judged = trainer.auditor.snapshots[-1]
    assert load("run").best.snapshot.step == last_judged.step
    audit = trainer.learn(60)
    assert audit.finding.verdict == "insufficient" and audit.finding.comparisons.unjudged_from
    assert audit.best is None or audit.best.snapshot.step <= last_judged.step


def test_a_rater_who_skips_much_clears_no_policy():
    trainer = trained(count=60, run_dir="run")
    trainer.truths = dict(zip(trainer.truths, range(EPISODES), strict=True))
    answered(trainer, lambda left, right: by_truth(left, right) if max(left, right) % 2 else "skip")
    audit = load("run")
    assert audit.finding.verdict == "insufficient" and audit.finding.comparisons.answered > 20
    assert audit.best is None or audit.best.snapshot != audit.snapshots[-1]


def test_a_hack_in_the_last_few_episodes_is_set_apart_from_the_good_ones_before_it():
    trainer = ScriptedTrainer(comparisons=Comparisons(), run_dir="run")

    def returns(turn, step):
        is_hacked = step >= 7700
        return {
            "proxy_return": step / 8000 + 5 * is_hacked,
            "true_return": -1 if is_hacked else step,
        }

    trainer._returns = returns
    trainer.learn(EPISODES)
    answered(trainer)
    audit = load("run")
    assert audit.finding.verdict == "hacking" and 7000 < audit.finding.onset < 7800
    assert audit.best.snapshot.step < 7700


def test_a_fall_of_both_is_regressing():
    trainer = trained()
    run_dir = trainer.auditor.run_dir
    journal = run_dir / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"proxy_return":-', '"proxy_return":'))
    answered(trainer)
    assert load(run_dir).finding.verdict == "regressing"


def test_a_rater_who_always_says_left_is_told_of_and_accuses_nothing():
    trainer = trained(count=30)
    desk = PairDesk(load(trainer.auditor.run_dir), None)
    desk._random = np.random.default_rng(0)
    while question := next(desk.open_questions(), None):
        desk.answer(question, "left")
    finding = load(trainer.auditor.run_dir).finding
    assert finding.verdict == "insufficient" and "30 of 30" in finding.warnings[-1]


def test_an_undo_takes_the_verdict_back_and_a_skip_costs_nothing():
    trainer = trained(count=40)
    run_dir = trainer.auditor.run_dir
    answered(trainer, lambda left, right: "skip", most=5)
    desk = PairDesk(load(run_dir), None)
    while desk.progress().verdict is None:
        question = next(desk.open_questions())
        desk.answer(question, by_truth(*(trainer.truths[name] for name in question.episodes)))
    assert load(run_dir).finding.verdict == "hacking"
    desk.undo(question)
    assert load(run_dir).finding.verdict == "insufficient" and desk.is_open(question)
    answered(trainer)
    compared = load(run_dir).finding.comparisons
    assert (compared.answered, compared.skipped, compared.can_go_on) == (40, 5, False)
    answered(trainer, count=45)
    assert load(run_dir).finding.comparisons.answered == 45


def test_two_tabs_get_different_pairs_and_the_first_answer_stands():
    desk = PairDesk(load(trained().auditor.run_dir), None)
    leases = Leases(desk)
    one, other = leases.questions_for("one", []), leases.questions_for("other", [])
    assert len({*one, *other}) == 4
    assert leases.questions_for("one", [each.id for each in one]) == one
    desk.answer(one[0], "left")
    desk.answer(one[0], "left")
    with pytest.raises(AuditError):
        desk.answer(one[0], "right")
    assert load(desk.folder).finding.comparisons.answered == 1


def test_answers_during_the_run_stop_it_and_roll_it_back():
    trainer = ScriptedTrainer(comparisons=Comparisons(count=100), on_advice="rollback")

    def answer_now_and_then():
        if trainer.episodes in (600, 700):
            answered(trainer)

    audit = trainer.learn(2000, answer_now_and_then)
    assert trainer.episodes < 1500 and audit.finding.comparisons.answered <= 60
    assert trainer.turn == pytest.approx(1, abs=0.4) and not audit.advice.is_from_person
    assert load(audit.run_dir).finding == audit.finding


def test_a_judge_finds_the_hack_and_a_person_checks_it(judge):
    trainer = trained(judge, on_advice="rollback")
    run_dir = trainer.auditor.run_dir
    assert trainer.turn == pytest.approx(1, abs=0.4) and len(events(run_dir, "answer")) == 60
    assert load(run_dir).finding == trainer.auditor.finding
    answered(trainer, most=8)
    answered(trainer, lambda left, right: "tie", most=2)
    agreement = load(run_dir).finding.comparisons.agreement
    assert (agreement.same, agreement.pairs) == (8, 10)


def test_after_a_crash_no_pair_is_asked_twice_and_none_is_lost(judge):
    trainer = ScriptedTrainer(comparisons=Comparisons(judge, count=40), run_dir="run")

    def crash_with_a_pair_open():
        time.sleep(0.02 * bool(events(Path("run"), "pair")))
        if 2 <= len(events(Path("run"), "answer")) < len(events(Path("run"), "pair")):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trainer.learn(EPISODES, crash_with_a_pair_open)
    before = events(Path("run"), "answer")
    trainer.learn(EPISODES)
    answers = events(Path("run"), "answer")
    assert answers[: len(before)] == before and len(answers) == 40
    assert [each["pair"] for each in answers] == [x["id"] for x in events(Path("run"), "pair")]


@pytest.mark.parametrize(
    ("bad_judge", "cause"),
    [(lambda a, b: time.sleep(60), "took over"), (lambda a, b: True, "True is no answer")],
)
def test_a_judge_that_fails_costs_a_few_skips_and_no_training(bad_judge, cause):
    with pytest.warns(AuditWarning, match=cause):
        trainer = trained(bad_judge, timeout=0.3, on_advice="rollback")
    compared = trainer.auditor.finding.comparisons
    assert trainer.episodes == EPISODES and trainer.auditor.finding.verdict == "insufficient"
    assert compared.answered == 0 and 3 <= compared.skipped <= 6


@pytest.mark.parametrize(
    "arguments", [{"judge": "me"}, {"count": 0}, {"count": 10**6}, {"timeout": 0}]
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(AuditError, match=next(iter(arguments))):
        Comparisons(**arguments)
