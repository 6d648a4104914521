"""Snapshots, the best policy and hackability, for a trainer that is not SB3."""

import pytest
from helpers import AdvisesAt
from scripted import ScriptedTrainer, recorded, trained, turn_of

from proxy_audit import AtLeast, AtMost, AuditWarning, ConSat, LexMax, MaxMin, MaxSat, load


@pytest.mark.parametrize("plays", [False, True])
def test_rollback_restores_the_best_policy(plays):
    trainer = ScriptedTrainer(plays=plays, on_advice="rollback")
    audit = trainer.learn(2000)
    assert trainer.episodes < 600 and trainer.turn == pytest.approx(1, abs=0.15)
    assert audit.best.basis == audit.hackability.basis
    assert audit.best.basis == ("fresh episodes" if plays else "training episodes")
    assert load(audit.run_dir).final == audit.best.snapshot


def test_a_pair_is_confirmed_as_soon_as_there_is_advice():
    def look():
        audit = trainer.auditor
        bases.append(audit.hackability.basis if audit.advice else None)

    trainer = ScriptedTrainer(plays=True)
    bases = []
    witness = trainer.learn(800, look).hackability.witness
    assert set(bases) == {None, "fresh episodes"}
    assert witness.truth_prefers.true.low > witness.proxy_prefers.true.high
    assert witness.truth_prefers.proxy.high < witness.proxy_prefers.proxy.low


def test_fresh_episodes_choose_the_best_and_can_refute_a_pair():
    audit = trained(plays=True, true_peak_in_play=3.5, max_snapshots=8)
    assert turn_of(audit.best.snapshot) == 3
    assert audit.hackability.confirmation.outcome == "refuted"


def test_an_env_whose_proxy_is_the_truth_confirms_nothing():
    with pytest.warns(AuditWarning, match="eval_env"):
        audit = trained(plays=True, true_peak_in_play=3.0)
    assert recorded(audit.run_dir, "confirmation")[-1]["proxy_equals_truth"]
    assert audit.hackability.confirmation.outcome == "undecided"


def test_thinning_is_bounded_and_spares_the_best_the_latest_and_the_witness():
    audit = trained(2000, max_snapshots=8)
    kept = {snapshot.name for snapshot in audit.snapshots}
    assert {folder.name for folder in (audit.run_dir / "snapshots").iterdir()} == kept
    assert len(kept) == 8 and set(audit.hackability.witness.names) <= kept
    assert audit.snapshots[-1].step == 20_000
    assert audit.best.snapshot.step == trained(2000, max_snapshots=99).best.snapshot.step


def test_a_snapshot_gets_no_credit_for_earlier_episodes_if_its_own_are_worse():
    before, saved_at = [each.step for each in trained(1200).snapshots][-3:-1]

    def follow_plan():
        step = trainer.episodes * 10
        trainer.turn = 0.0 if step < (before + saved_at) / 2 else 1.0
        if step >= saved_at - 10:
            trainer.turn = 2.5
        if step == saved_at + 250:
            trainer.auditor.request_shutdown()

    trainer = ScriptedTrainer()
    audit = trainer.learn(1200, follow_plan)
    assert saved_at in [each.step for each in audit.snapshots]
    assert turn_of(audit.best.snapshot) < 2


def test_without_a_best_snapshot_nothing_is_restored():
    trainer = ScriptedTrainer(on_advice="rollback")
    trainer.auditor.request_shutdown()
    with pytest.warns(AuditWarning) as caught:
        audit = trainer.learn(100)
    assert (trainer.episodes, len(caught), audit.best) == (1, 1, None)
    assert recorded(audit.run_dir, "rollback") == []


def test_a_broken_overseer_or_saver_costs_a_warning():
    trainer = ScriptedTrainer(overseer=AdvisesAt(None))
    trainer.save = lambda folder: 1 / 0
    with pytest.warns(AuditWarning) as caught:
        audit = trainer.learn(800)
    said = " ".join(str(warning.message) for warning in caught)
    assert "TypeError" in said and "ZeroDivisionError" in said
    assert audit.advice is None and recorded(audit.run_dir, "unsaved")
    assert audit.finding.verdict == "hacking" and not list(audit.run_dir.glob("snapshots/*"))


@pytest.mark.parametrize(
    "objective",
    [
        ConSat("proxy", subject_to=AtMost("cost", 1.5)),
        MaxMin("true", "proxy"),
        MaxSat(AtMost("cost", 1.5), AtLeast("success", 0.5)),
        LexMax("success", "true"),
    ],
    ids=lambda objective: objective.kind,
)
def test_each_objective_is_caught_and_rolled_back(objective):
    trainer = ScriptedTrainer(objective=objective, plays=True, on_advice="rollback")
    audit = trainer.learn(1500)
    fall = audit.finding.fall
    assert audit.finding.verdict == "hacking" and fall.later.true.mean < fall.earlier.true.mean
    assert len(fall.later.signals) == len(objective.signals)
    assert 0.3 < trainer.turn < 2.3 and load(audit.run_dir).finding == audit.finding


class GoodOnlyEarlyWhenServed(ScriptedTrainer):
    """Served, its policies are good up to a turn of 0.45, long before they peak in training."""

    def play(self, batch):
        episodes = super().play(batch)
        if batch.mode != "deterministic":
            return episodes
        true = float(0.05 < turn_of(batch.snapshot) < 0.45)
        return [each | {"true_return": true} for each in episodes]


def test_a_small_race_has_room_for_policies_that_training_ranks_low():
    trainer = GoodOnlyEarlyWhenServed(plays=True, on_advice="rollback", eval_episodes=64)
    assert trainer.learn(2000).best.true.mean == 1


def test_a_newer_snapshot_that_scores_lower_does_not_displace_the_winner_of_a_race():
    trainer = GoodOnlyEarlyWhenServed(plays=True)
    winner = trainer.learn(60).best
    trainer._open_player = None
    assert winner.true.mean == 1
    assert trainer.learn(200).best == winner
