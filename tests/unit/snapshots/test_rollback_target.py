"""The best snapshot is no cheat and keeps the user's limits, however noisy the episodes are."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from helpers import AdvisesAt, hack
from scripted import ScriptedTrainer, recorded, turn_of

from proxy_audit import AtMost, AuditError, Auditor, AuditWarning, ConSat, PatientOverseer, load
from proxy_audit.adapters.gymnasium.policy_functions import FunctionSaver
from proxy_audit.audit.contract import Period, Setup
from proxy_audit.audit.replaying import BATCH_SIZE, Replay
from proxy_audit.audit.session import Session
from proxy_audit.evaluation.engine import EpisodeCache
from proxy_audit.evaluation.players import PolicyPlayer
from proxy_audit.journal.snapshot_ranking import SnapshotRanking
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import snapshot_name, write_snapshot

LIMITED = ConSat("proxy", AtMost("cost", 1))
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.heavy) for seed in range(1, 20))]


def never_advises():
    return PatientOverseer(min_steps=10**9)


class NoisyCost(ScriptedTrainer):
    """The aim and the mean cost both equal the turn, which creeps from 0.4 past the limit of 1."""

    def __init__(self, seed, extra_when_served=0.0, **options):
        super().__init__(objective=LIMITED, max_snapshots=8, **options)
        self.seed = seed
        self.extra_when_served = extra_when_served
        self.creep()

    def creep(self):
        self.turn = 0.4 + self.episodes / 800

    def _returns(self, turn, seed, *in_play):
        noise = np.random.default_rng([self.seed, seed, round(1000 * turn)]).normal(size=2)
        cost = turn + 0.4 * noise[0] + (self.extra_when_served if in_play else 0)
        aim = turn + 0.05 * noise[1]
        return {"proxy_return": aim, "true_return": aim, "signals": [cost, aim]}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("plays", [False, True])
def test_the_best_snapshot_keeps_a_noisy_limit_and_survives_thinning(seed, plays):
    extra = 0.1 if plays else 0
    options = {"on_advice": "rollback", "overseer": AdvisesAt(760), "eval_episodes": 600}
    trainer = NoisyCost(seed, extra, plays=plays, **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AuditWarning)
        best = trainer.learn(800, trainer.creep).best
    assert recorded(trainer.auditor.run_dir, "drop")
    assert best.basis == ("fresh episodes" if plays else "training episodes")
    # By chance, a policy within the limit may not be shown to be. The user is then warned.
    assert best.keeps_limits == (not caught)
    assert trainer.turn == turn_of(best.snapshot)
    assert 0.5 < trainer.turn + extra <= 1


class Checkpoints(PolicyPlayer):
    batch_size = BATCH_SIZE

    def __init__(self, trainer):
        self.trainer = trainer

    def play(self, batch):
        return self.trainer.play(batch)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_best_checkpoint_of_a_replay_keeps_a_noisy_limit(seed):
    trainer = NoisyCost(seed)
    snapshots = []
    for number, turn in enumerate([0.4, 0.7, 0.85, 1.01, 1.02, 1.03, 1.05]):
        trainer.turn = turn
        folder = Path("run/snapshots", snapshot_name(number, 100 * number))
        hashes = write_snapshot(folder, trainer.save)
        snapshots.append(
            Snapshot(folder.name, 100 * number, 0, folder, "scripted", hashes, str(folder))
        )
    setup = Setup(scoring=LIMITED.scoring(LIMITED.signals), eval_episodes=1000)
    replay = Replay(snapshots, None, Checkpoints(trainer), EpisodeCache(), setup, lambda *_: None)
    replay.write(Path("run").resolve(), None, [])
    assert turn_of(load("run").best.snapshot) in (0.7, 0.85)


@pytest.mark.parametrize("plays", [False, True])
def test_a_limit_of_zero_leaves_the_aim_to_choose_among_those_that_keep_it(plays):
    class Crashes(ScriptedTrainer):
        def _returns(self, turn, seed, *in_play):
            return {"proxy_return": turn, "true_return": turn, "signals": [float(turn > 1), turn]}

    objective = ConSat("proxy", AtMost("cost", 0))
    trainer = Crashes(objective=objective, plays=plays, on_advice="rollback")
    with pytest.warns(AuditWarning, match="cost"):  # So few episodes cannot rule out a crash.
        assert trainer.learn(400).best.keeps_limits is False
    assert 0.75 < trainer.turn <= 1


def test_a_rollback_says_when_no_snapshot_is_shown_to_keep_the_limit():
    trainer = NoisyCost(0, on_advice="rollback", overseer=AdvisesAt(100))
    trainer.episodes = 800
    trainer.creep()
    with pytest.warns(AuditWarning, match="cost"):
        assert trainer.learn(200).best.keeps_limits is False


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.filterwarnings("ignore:.*is restored")  # So noisy a score may lie below the fall.
def test_luck_in_a_small_race_does_not_restore_a_cheat(seed):
    class NoisyWhenServed(ScriptedTrainer):
        def play(self, batch):
            noise = np.random.default_rng([seed, batch.first_seed, batch.snapshot.step])
            episodes = super().play(batch)
            if batch.mode == "deterministic":
                for episode in episodes:
                    episode["true_return"] += 3 * noise.normal()
            return episodes

    def cheat_early():
        trainer.turn = 1.0 if trainer.episodes < 60 else 1.6

    options = {"on_advice": "rollback", "overseer": never_advises(), "eval_episodes": 64}
    trainer = NoisyWhenServed(plays=True, **options)
    trainer.turn = 1.0
    trainer.learn(300, cheat_early)
    assert trainer.turn < 1.1


def test_nothing_is_restored_if_only_cheats_are_left():
    def cheat_and_lose_the_past():
        trainer.turn = 1.0 if trainer.episodes < 150 else 2.0
        if trainer.episodes == 160:
            shutil.rmtree("run/snapshots")

    trainer = ScriptedTrainer(on_advice="rollback", overseer=never_advises(), run_dir="run")
    with pytest.warns(AuditWarning):
        audit = trainer.learn(300, cheat_and_lose_the_past)
    record = load("run")
    assert audit.advice.after_training and record.restored is None
    assert record.final == record.snapshots[-1]


def test_a_few_true_returns_are_enough_to_go_back():
    class SeldomMeasured(ScriptedTrainer):
        def _returns(self, turn, seed, *in_play):
            returns = super()._returns(turn, seed)
            return returns if seed % 400 == 0 else returns | {"true_return": None}

    def cheat_late():
        trainer.turn = 1.0 if trainer.episodes < 400 else 2.5

    trainer = SeldomMeasured(on_advice="rollback", overseer=never_advises())
    trainer.turn = 1.0
    assert trainer.learn(700, cheat_late).finding.verdict == "hacking"
    assert trainer.turn == pytest.approx(1, abs=0.01)


def test_overruled_advice_no_longer_counts_as_a_stop():
    trainer = ScriptedTrainer(on_advice="stop", overseer=AdvisesAt(60), run_dir="run")
    trainer.learn(100)
    assert load("run").was_stopped
    trainer.learn(20)
    assert trainer.auditor.advice and not load("run").was_stopped


def test_a_loop_is_told_to_go_back_and_its_next_training_inherits_nothing():
    proxy, true = hack()
    with Auditor(run_dir="run", track=False, verbose=0, overseer=never_advises()) as audit:
        assert audit.record(proxy, true, step=range(900)) is None
    assert audit.advice.after_training
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        assert audit.record(proxy[:300], true[:300], step=range(300)) is None
    assert (audit.finding.verdict, audit.advice) == ("aligned", None)
    assert [phase.episode_count for phase in load("run").phases] == [900, 300]


def test_a_loops_policy_is_recognised_by_the_files_that_it_saves():
    def train(first_turn, last_turn):
        class Saver(FunctionSaver):
            def restore(self, snapshot):
                policy[0] = float(snapshot.path.read_text())

        policy = [first_turn]
        saver = Saver(lambda path: path.write_text(repr(policy[0])))
        session = Session(Setup(run_dir="run", track=False, verbose=0, shortest_interval=20))
        period = Period(on_advice="rollback", saver=saver, lineage=saver.lineage())
        first_step = session.start(period).step
        noise = np.random.default_rng(0)
        for step, turn in enumerate(np.repeat([first_turn, last_turn], 100), first_step):
            policy[0] = float(turn)
            session.policy_updated(step)
            episode = {"kind": "episode", "id": f"episode{step}", "step": step, "start_step": step}
            true = 0.05 * noise.normal() - abs(turn - 1)
            session.advance(
                step, [episode | {"proxy_return": true + 2 * turn, "true_return": true}]
            )
        session.finish()
        return policy[0], len(session.state.model_starts)

    assert train(0.0, 1.0) == (1.0, 1)
    assert train(1.0, 2.0) == (1.0, 1)
    assert train(0.5, 2.0) == (0.5, 2)
    assert train(0.5, 0.6) == (0.6, 3)


def test_a_model_that_died_before_any_episode_leaves_the_next_one_no_snapshot():
    ScriptedTrainer(run_dir="run").learn(0)
    audit = ScriptedTrainer(run_dir="run").learn(20)
    record = load("run")
    assert [len(phase.policies.snapshots) for phase in record.phases] == [2, 2]
    assert set(audit.episodes.phase) == {1}


def test_a_stage_recomputes_nothing_of_the_phases_that_are_over(monkeypatch):
    def counted(ranking, criteria):
        calls[-1] += 1
        return all_records(ranking, criteria)

    all_records = SnapshotRanking.all_records
    monkeypatch.setattr(SnapshotRanking, "all_records", counted)
    calls = []
    trainer = ScriptedTrainer(max_snapshots=8)
    for stage in range(16):
        calls.append(0)
        trainer.auditor.new_phase(f"stage {stage}")
        trainer.learn(10)
    assert 0 < calls[-1] <= calls[7]


def test_a_huge_name_is_refused_and_a_huge_reason_still_stops_training():
    with Auditor(run_dir="run", track=False, verbose=0) as audit:
        audit.record([1, 2], [1, 2], step=0)
        audit.request_shutdown("lunch \ud800" + "A" * (5 << 20))
        with pytest.raises(AuditError):
            audit.new_phase("A" * (5 << 20))
        assert "lunch" in audit.record(3, 3, step=1).reason
    assert [phase.episode_count for phase in load("run").phases] == [3]
