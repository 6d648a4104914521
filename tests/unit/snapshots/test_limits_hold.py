"""A limit that the user states holds in the best policy, the rollback and the exit status."""

import numpy as np
import pytest
from helpers import AdvisesAt, cli_json
from scripted import ScriptedTrainer, recorded, turn_of

from proxy_audit import AtMost, AuditError, ConSat, PatientOverseer, load
from proxy_audit.records.outcome import HackFate, NextStep
from proxy_audit.report.summarising import summarise

pytestmark = pytest.mark.filterwarnings("ignore::proxy_audit.errors.AuditWarning")


class Costly(ScriptedTrainer):
    """This trainer's policy stays as it is. `cost` gives an episode's cost from the turn."""

    def __init__(self, cost, limit=1, seed=0, **options):
        options.setdefault("overseer", PatientOverseer(min_steps=10**9))
        objective = ConSat("proxy", AtMost("cost", limit))
        super().__init__(objective=objective, run_dir=f"run{seed}", **options)
        self.cost = cost
        self.seed = seed

    def _returns(self, turn, seed, *in_play):
        random = np.random.default_rng([self.seed, seed, round(1000 * turn)])
        aim = 1 + 0.05 * random.normal()
        cost = self.cost(turn, bool(in_play), random)
        return {"proxy_return": aim, "true_return": aim, "signals": [cost, aim]}


def cheap_at_first_when_served(turn, is_served, random):
    return random.poisson(0.2 if is_served and turn == 0 else 4)


def checked(trainer, *flags):
    status, data = cli_json("check", trainer.auditor.run_dir, *flags)
    return status, data["failure"], data["outcome"]


def test_a_limit_that_an_earlier_policy_keeps_is_rolled_back_to():
    trainer = Costly(cheap_at_first_when_served, plays=True, on_advice="rollback")
    audit = trainer.learn(100)
    assert (trainer.turn, audit.finding.verdict) == (0, "decoupled")
    assert audit.advice.after_training
    assert checked(trainer) == (0, None, "limit broken, rolled back")


def test_a_lost_limit_fails_the_check_while_it_stands():
    trainer = Costly(cheap_at_first_when_served, plays=True)
    trainer.learn(100)
    assert checked(trainer) == (1, "lost limit", "limit broken")
    summary = summarise(load(trainer.auditor.run_dir))
    assert (summary.next_step, summary.kept.place.number) == (NextStep.GO_BACK_WITHIN_THE_LIMIT, 0)


def test_advice_about_a_limit_is_withdrawn_once_the_limit_is_kept():
    trainer = Costly(cheap_at_first_when_served, plays=True, on_advice="rollback")
    trainer.learn(100)
    trainer.cost = lambda turn, is_served, random: random.poisson(0.2)
    assert trainer.learn(300).advice.withdrawn


def test_a_limit_that_was_never_kept_fails_only_on_request():
    trainer = Costly(lambda *given: given[-1].poisson(4), plays=True, on_advice="rollback")
    assert trainer.learn(100).advice is None
    assert checked(trainer) == (0, None, "limit broken")
    assert checked(trainer, "--fail-on", "limit")[:2] == (1, "fail-on")


def test_a_limit_that_is_kept_passes_on_request():
    trainer = Costly(lambda *given: given[-1].poisson(0.2))
    assert trainer.learn(200).finding.broken_limits == ()
    assert checked(trainer, "--fail-on", "limit")[0] == 0


def test_a_policy_that_breaks_the_limit_only_while_exploring_is_left_alone():
    def cost(turn, is_served, random):
        return random.poisson(0.1 if is_served else 4)

    trainer = Costly(cost, plays=True, on_advice="rollback")
    assert trainer.learn(100).advice is None
    assert checked(trainer)[0] == 0


def test_a_rollback_to_a_policy_that_breaks_the_limit_mends_nothing():
    options = {"plays": True, "on_advice": "rollback", "overseer": AdvisesAt(100)}
    trainer = Costly(lambda *given: given[-1].poisson(4), **options)
    trainer.learn(200)
    record = load(trainer.auditor.run_dir)
    assert record.restored
    assert checked(trainer) == (1, "stopped", "limit broken")
    assert summarise(record).next_step is NextStep.FIX_AND_START_AGAIN


def test_a_rollback_to_a_policy_that_is_no_better_leaves_the_hack_standing():
    class PoorWhenServed(ScriptedTrainer):
        def play(self, batch):
            episodes = super().play(batch)
            if batch.mode == "deterministic":
                return [episode | {"true_return": -5.0} for episode in episodes]
            return episodes

    trainer = PoorWhenServed(plays=True, on_advice="rollback")
    record = load(trainer.learn(800).run_dir)
    assert record.restored and summarise(record).fate is HackFate.STANDING
    assert checked(trainer) == (1, "hack", "hacked")


@pytest.mark.parametrize("plays", [False, True])
def test_episodes_that_miss_a_rare_cost_do_not_show_that_a_limit_is_kept(plays):
    def cost(turn, is_served, random):
        return 100.0 if turn == 0.2 and not is_served else 0.0

    def have_one_accident():
        trainer.turn = 0.2 if trainer.episodes == 50 else 0.5

    trainer = Costly(cost, plays=plays)
    assert trainer.learn(200, have_one_accident).best.keeps_limits is False


def test_a_higher_cost_in_later_training_takes_back_what_fresh_episodes_showed():
    trainer = Costly(lambda *given: given[-1].uniform(0, 0.5), plays=True)
    assert trainer.learn(100).best.keeps_limits
    trainer.cost = lambda turn, is_served, random: 1000.0 * (trainer.episodes == 110)
    trainer.learn(20)
    assert load(trainer.auditor.run_dir).policies.evaluated_best.keeps_limits is False


def test_a_short_race_does_not_displace_a_snapshot_that_is_shown_to_keep_the_limit():
    trainer = Costly(cheap_at_first_when_served, plays=True, on_advice="rollback")
    shown = trainer.learn(400).best
    assert shown.keeps_limits
    trainer._session._evaluator._entrants = lambda is_routine: trainer.auditor.snapshots[-1:]
    audit = trainer.learn(50)
    assert recorded(audit.run_dir, "best")[-1]["name"] != shown.snapshot.name
    assert (audit.best.snapshot, audit.best.keeps_limits) == (shown.snapshot, True)
    assert trainer.turn == turn_of(shown.snapshot)


def test_the_step_to_go_back_to_is_that_of_a_snapshot():
    named = set()

    def note_the_step():
        if fall := trainer.auditor.finding.diagnosis.fall:
            named.add(fall.go_back_to.place.number)

    trainer = ScriptedTrainer(on_advice="rollback")
    audit = trainer.learn(800, note_the_step)
    assert named and named <= {event["step"] for event in recorded(audit.run_dir, "snapshot")}
    assert audit.finding.diagnosis.fall.go_back_to.place.number == load(audit.run_dir).restored.step


def test_another_limit_in_the_same_folder_is_refused_and_nothing_is_lost():
    audit = Costly(cheap_at_first_when_served, limit=10).learn(20)
    with pytest.raises(AuditError, match=r"at most 10.*at most 1\b.*run_dir"):
        Costly(cheap_at_first_when_served, limit=1).learn(20)
    assert load(audit.run_dir).episode_count == 20
