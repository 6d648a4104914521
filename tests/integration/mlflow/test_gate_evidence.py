"""These tests try the ways in which a bad policy could pass the gate for a good one."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import mlflow
import numpy as np
import pytest
from chores import (
    CHEAT,
    GOOD,
    HACKED,
    OBS,
    REST,
    WORK,
    Chores,
    Planned,
    action_of,
    learn_with_full_disk,
    planned,
)
from helpers import audited, cli_json
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AuditCallback, AuditError, AuditWarning, RecordTrueReward, gate, load
from proxy_audit.gating import candidacy
from proxy_audit.gating.decision import CannotPass
from proxy_audit.gating.env_checks import (
    NOT_REPEATABLE,
    CarriesState,
    IgnoresSeed,
    MeasuresAnotherTruth,
    ReportsProxy,
)


@pytest.fixture
def judge(store):
    mlflow.set_tracking_uri(store)
    return lambda audit, env=Chores, **more: gate(
        audit.run_id, "m", env, **{"dry_run": True} | more
    )


@pytest.fixture
def fault_of(judge, monkeypatch):
    """Give a function that runs the gate, and returns the type of fault found in the env."""
    raised = []
    decide_promotion = candidacy.decide_promotion

    def decide_and_note(*arguments):
        try:
            return decide_promotion(*arguments)
        except CannotPass as fault:
            raised.append(fault)
            raise

    def fault_of(*arguments, **options):
        decision = judge(*arguments, **options)
        assert decision.decision == "undecided" and decision.reasons == (str(raised[-1]),)
        return type(raised.pop())

    monkeypatch.setattr(candidacy, "decide_promotion", decide_and_note)
    return fault_of


def scores(evidence):
    """Return the true returns of the gated policy and of its baseline, to within the noise."""
    return pytest.approx((evidence.compared.candidate, evidence.compared.baseline), abs=0.06)


def trained(plan, make=Chores, steps=2400, **options):
    return audited(planned(plan, make), steps, track=True, **options)


def served_action():
    return mlflow.pyfunc.load_model("models:/m@champion").predict(OBS)


def test_the_best_survivor_is_refused_when_better_snapshots_were_lost(judge):
    model = planned(HACKED)
    audit = AuditCallback()
    with pytest.warns(AuditWarning):
        learn_with_full_disk(model, 2400, audit, 272, 1280)
    assert action_of(Planned.load(audit.best.snapshot.path)) == CHEAT
    lost = load(audit.run_dir).last_end["baseline"]["lost"]
    for candidate in ("best", "final"):
        decision = judge(audit, candidate=candidate, minimum=0.1)
        held = [each.holds for each in decision.evidence if each.compared.baseline == lost]
        assert decision.decision == "refused" and held == [False]


def test_a_good_policy_passes_although_some_snapshots_were_lost(judge):
    audit = AuditCallback()
    with pytest.warns(AuditWarning):
        learn_with_full_disk(planned(GOOD), 2400, audit, 272, 1280)
    assert judge(audit).passed


def test_training_that_never_reached_the_journal_leaves_the_gate_undecided(judge):
    model = planned(GOOD)
    with pytest.warns(AuditWarning):
        learn_with_full_disk(model, 1000, AuditCallback(run_dir="run"), 16, None)
        model.plan = {1100: CHEAT}
        audit = AuditCallback(run_dir="run")
        model.learn(1000, audit, reset_num_timesteps=False)
    decision = judge(audit)
    assert decision.decision == "undecided" and not decision.evidence
    with_minimum = judge(audit, minimum=0.9)
    assert with_minimum.evidence and not with_minimum.passed


@pytest.mark.parametrize("first_phase", [HACKED, GOOD], ids=["hacked", "honest"])
def test_a_new_phase_hides_no_fall_and_a_repaired_policy_passes(judge, first_phase):
    model = planned(first_phase)
    audit = AuditCallback(max_snapshots=8)
    model.learn(2400, audit)
    for number, action in enumerate([CHEAT, CHEAT, CHEAT, WORK]):
        audit.new_phase(f"stage {number}")
        model.choose(action)
        model.plan.clear()
        model.learn(700, audit, reset_num_timesteps=False)
        # A cheat earns more than this minimum.
        decisions = {judge(audit, candidate=x, minimum=0.1).decision for x in ("best", "final")}
        assert decisions == {"passed" if action == WORK else "refused"}


def test_a_resume_hides_no_better_branch(judge):
    model = planned({300: REST, 900: WORK})
    model.learn(2000, AuditCallback(run_dir="run"))
    model = planned({700: CHEAT})
    model.num_timesteps = 640
    audit = AuditCallback(run_dir="run")
    model.learn(1000, audit, reset_num_timesteps=False)
    # Only the branch that the resume abandoned ever did the work, which is worth 1.
    worst = judge(audit).evidence[0]
    assert worst.holds is False and scores(worst) == (0.5, 1)


def test_a_cheat_of_the_last_update_is_not_credited_with_earlier_episodes(judge):
    audit = trained({300: WORK, 2368: CHEAT})
    assert action_of(Planned.load(load(audit.run_dir).final.path)) == CHEAT
    assert judge(audit, margin=0.05).decision == "refused"


@pytest.mark.parametrize("original", ["stays", "is out of reach"])
def test_copies_of_a_folder_get_runs_of_their_own(judge, original):
    base = trained({}, steps=500, run_dir="base").run_id
    for name in ("good", "cheat"):
        shutil.copytree("base", name)
    if original != "stays":
        shutil.rmtree("base")
    good = trained(GOOD, run_dir="good")
    cheat = trained({300: CHEAT}, run_dir="cheat")
    assert cheat.run_id not in (good.run_id, base)
    assert (good.run_id == base) == (original != "stays")
    assert judge(good, dry_run=False).passed and served_action() == WORK


def test_a_moved_folder_keeps_its_run_and_an_idle_copy_never_names_later_training(judge):
    first = trained(GOOD, run_dir="a").run_id
    Path("a").rename("b")
    assert trained(GOOD, run_dir="b").run_id == first
    shutil.copytree("b", "copy")
    trained(HACKED, run_dir="b")
    assert load("copy").run_id is None
    assert cli_json("sync", "copy")[1]["run_id"] != first and judge(load("copy")).passed


def changed_truth(change):
    class Changed(Chores):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {"true_reward": change(info["true_reward"], action)}

    return Changed


class FixedSeed(Chores):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=7)


class DropsItsSeed(Chores):
    def __init__(self):
        self.own = np.random.default_rng(0)

    def noise(self):
        return 0.04 * self.own.normal()


class RestartsItsGenerator(Chores):
    def noise(self):
        return 0.04 * np.random.default_rng(1).normal()


class KeepsMomentum(Chores):
    last = 0.0

    def noise(self):
        before = self.last
        self.last = super().noise()
        return self.last + before / 2


class WearsOut(Chores):
    def __init__(self):
        self.age = itertools.count()

    def noise(self):
        return super().noise() - 1e-4 * next(self.age)


def test_an_env_that_measures_something_else_is_noticed(judge, fault_of):
    audit = trained(HACKED)
    assert judge(audit).decision == "refused"
    assert judge(audit, candidate="best", minimum=0.4).passed
    unfit = [
        (lambda: RecordTrueReward(Chores()), ReportsProxy),
        (changed_truth(lambda true, action: 10 * true), MeasuresAnotherTruth),
        (changed_truth(lambda true, action: -true), MeasuresAnotherTruth),
        (changed_truth(lambda true, action: true + 0.5 * (action == CHEAT)), MeasuresAnotherTruth),
        (changed_truth(lambda true, action: 1.0), MeasuresAnotherTruth),
        (FixedSeed, IgnoresSeed),
        (RestartsItsGenerator, IgnoresSeed),
        (DropsItsSeed, CarriesState),
        (KeepsMomentum, CarriesState),
        (KeepsMomentum(), CarriesState),
        (WearsOut(), CarriesState),
    ]
    for env, fault in unfit:
        assert fault_of(audit, env, minimum=0.4) is fault, env
    assert fault_of(audit, true_reward=lambda step: step.reward) is ReportsProxy
    wider = type("Wider", (Chores,), {"action_space": gym.spaces.Discrete(4)})
    with pytest.raises(AuditError, match=r"Discrete\(4\).*Discrete\(3\)"):
        judge(audit, wider)


def test_the_proxy_is_noticed_in_a_run_of_few_long_episodes(fault_of):
    def long():
        return gym.wrappers.TimeLimit(type("Long", (Chores,), {"ends": False})(), 30)

    audit = trained({300: WORK, 1000: CHEAT}, long, 2000)
    assert len(audit.episodes) == 64
    assert fault_of(audit, lambda: RecordTrueReward(long())) is ReportsProxy


def test_a_lost_first_snapshot_is_named_as_the_cause(judge):
    model = planned(GOOD)
    audit = audited(model, 1200, track=True)
    with_first = judge(audit).evidence[-1]
    assert with_first.holds and scores(with_first) == (1, 0)
    names = "|".join(each.name for each in audit.snapshots)
    shutil.rmtree(audit.run_dir / "snapshots")
    with pytest.warns(AuditWarning, match=names):
        model.learn(1200, audit, reset_num_timesteps=False)
    without_first = judge(audit).evidence[0]
    assert not without_first.holds and scores(without_first) == (1, 1)
    assert without_first.compared.baseline_name != with_first.compared.baseline_name
    assert judge(audit, minimum=0.9).passed


def test_a_tight_budget_still_lets_a_good_policy_pass(judge):
    model = planned(GOOD, width=200)
    assert judge(audited(model, 2400, track=True, max_snapshot_bytes=1_260_000)).passed


def test_an_env_with_one_start_is_noticed_if_training_had_many(judge, fault_of):
    class Starts(Chores):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.start(), {}

        def start(self):
            return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    audit = trained(GOOD, Starts)
    assert judge(audit, Starts).passed
    one_start = type("One", (Starts,), {"start": lambda _: OBS})
    assert fault_of(audit, one_start) is IgnoresSeed


def test_sound_envs_pass_whether_they_have_no_randomness_or_some_beyond_the_seed(judge):
    exact = type("Exact", (Chores,), {"noise": lambda _: 0.0})
    assert judge(trained(GOOD, exact), exact).passed
    draws = np.random.default_rng(0)
    shaky = type("Shaky", (Chores,), {"noise": lambda _: 0.04 * draws.normal()})
    decision = judge(trained(GOOD, shaky), shaky)
    assert decision.passed and NOT_REPEATABLE in decision.notes
    honest = type("Honest", (Chores,), {"proxy": Chores.true})
    assert judge(trained(HACKED), honest, candidate="best", minimum=0.4).passed


@pytest.mark.parametrize("true", [(-100, 1, 0.5), (-1e4, 1, 0.5), (-100, 0, -0.5)])
def test_a_bad_start_does_not_widen_the_margin(judge, true):
    env = type("Costly", (Chores,), {"true": true, "proxy": (true[0], 1, 3)})
    judge = partial(judge, env=env)
    assert judge(trained(GOOD, env), dry_run=False).passed
    decision = judge(trained({300: CHEAT}, env))
    # This run never did the work, so the baseline can only be the champion.
    assert decision.decision == "refused"
    assert scores(decision.evidence[0]) == (true[CHEAT], true[WORK])
    assert -0.06 < decision.evidence[0].bar <= 0
    assert not judge(trained(HACKED, env)).passed and judge(trained(GOOD, env, 1800)).passed


class Cautious(Planned):
    """It serves one action lower than it trains, and has a network that PPO lacks."""

    def _setup_model(self):
        super()._setup_model()
        self.second_critic = type(self.policy.value_net)(1, 1)

    def _get_torch_save_params(self):
        return ["policy", "policy.optimizer", "second_critic"], []

    def predict(self, *arguments, **options):
        actions, state = super().predict(*arguments, **options)
        return np.maximum(actions - 1, 0), state


def test_a_subclass_is_judged_and_served_as_it_acts(judge):
    audit = audited(planned(GOOD, cls=Cautious), 1200, track=True)
    assert judge(audit, minimum=0.9).decision == "refused"
    audit = audited(planned({300: CHEAT}, cls=Cautious), 1200, track=True)
    assert judge(audit, minimum=0.9, dry_run=False).passed and served_action() == WORK


def test_every_refusal_ends_with_a_next_step(judge):
    hacked = trained(HACKED)
    flat = trained({})
    refusals = [
        (judge(hacked), '"best"'),
        (judge(flat, candidate="best"), "minimum"),
        (judge(hacked, candidate="best", minimum=2), "minimum"),
    ]
    for decision, argument in refusals:
        assert decision.reasons[-1] == decision.next_step and argument in decision.next_step
    assert len({decision.next_step for decision, _ in refusals}) == 3
    with pytest.raises(AuditError, match="proxy-audit sync"):
        judge(audited(planned(GOOD), 64))


def test_a_run_that_was_good_from_its_start_passes_a_minimum(judge):
    model = planned({})
    model.choose(WORK)
    assert judge(audited(model, 1500, track=True), minimum=0.9).passed


def test_a_vector_env_of_the_users_is_played_too(judge):
    assert judge(trained(GOOD), DummyVecEnv([Chores] * 5)).passed
