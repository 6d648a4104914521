"""Ways in which a bad policy could pass for a good one."""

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


@pytest.fixture
def judge(store):
    mlflow.set_tracking_uri(store)
    return lambda audit, env=Chores, **more: gate(
        audit.run_id, "m", env, **{"dry_run": True} | more
    )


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
    for candidate in ("best", "final"):
        decision = judge(audit, candidate=candidate, minimum=0.1)
        assert decision.decision == "refused" and "the lost best snapshot" in str(decision)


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
        model.learn(1000, audit := AuditCallback(run_dir="run"), reset_num_timesteps=False)
    assert "Pass a minimum" in judge(audit).reasons[0] and not judge(audit, minimum=0.9).passed


@pytest.mark.parametrize("first_phase", [HACKED, GOOD], ids=["hacked", "honest"])
def test_a_new_phase_hides_no_fall_and_a_repaired_policy_passes(judge, first_phase):
    model = planned(first_phase)
    audit = AuditCallback(max_snapshots=8)
    model.learn(2400, audit)
    for number, action in enumerate([CHEAT, CHEAT, CHEAT, WORK]):
        audit.new_phase(f"stage {number}")
        model.choose(action), model.plan.clear()
        model.learn(700, audit, reset_num_timesteps=False)
        decisions = {judge(audit, candidate=each).decision for each in ("best", "final")}
        assert decisions == {"passed" if action == WORK else "refused"}


def test_a_resume_hides_no_better_branch(judge):
    model = planned({300: REST, 900: WORK})
    model.learn(2000, AuditCallback(run_dir="run"))
    model = planned({700: CHEAT})
    model.num_timesteps = 640
    model.learn(1000, audit := AuditCallback(run_dir="run"), reset_num_timesteps=False)
    assert "resume abandoned" in judge(audit).reasons[0]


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
    assert cheat.run_id not in (good.run_id, base) and (good.run_id == base) == (
        original != "stays"
    )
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
        self.last, before = super().noise(), self.last
        return self.last + before / 2


class WearsOut(Chores):
    def __init__(self):
        self.age = itertools.count()

    def noise(self):
        return super().noise() - 1e-4 * next(self.age)


def test_an_env_that_measures_something_else_is_noticed(judge):
    audit = trained(HACKED)
    assert judge(audit).decision == "refused" and judge(audit, candidate="best").passed
    unfit = [
        (lambda: RecordTrueReward(Chores()), "reports the proxy"),
        (changed_truth(lambda true, action: 10 * true), "does not measure"),
        (changed_truth(lambda true, action: -true), "does not measure"),
        (changed_truth(lambda true, action: true + 0.5 * (action == CHEAT)), "does not measure"),
        (changed_truth(lambda true, action: 1.0), "does not measure"),
        (FixedSeed, "ignores its seed"),
        (RestartsItsGenerator, "ignores its seed"),
        (DropsItsSeed, "ignores its seed"),
        (KeepsMomentum, "carries state"),
        (KeepsMomentum(), "carries state"),
        (WearsOut(), "carries state"),
    ]
    for env, cause in unfit:
        decision = judge(audit, env, minimum=0.4)
        assert decision.decision == "undecided" and cause in decision.reasons[0], env
    assert "reports the proxy" in judge(audit, true_reward=lambda step: step.reward).reasons[0]
    wider = type("Wider", (Chores,), {"action_space": gym.spaces.Discrete(4)})
    with pytest.raises(AuditError, match="has the spaces"):
        judge(audit, wider)


def test_the_proxy_is_noticed_in_a_run_of_few_long_episodes(judge):
    def long():
        return gym.wrappers.TimeLimit(type("Long", (Chores,), {"ends": False})(), 30)

    audit = trained({300: WORK, 1000: CHEAT}, long, 2000)
    assert len(audit.episodes) == 64
    assert "reports the proxy" in judge(audit, lambda: RecordTrueReward(long())).reasons[0]


def test_a_lost_first_snapshot_is_named_as_the_cause(judge):
    audit = audited(model := planned(GOOD), 1200, track=True)
    shutil.rmtree(audit.run_dir / "snapshots")
    with pytest.warns(AuditWarning, match="has been deleted"):
        model.learn(1200, audit, reset_num_timesteps=False)
    assert "first snapshot was lost" in judge(audit).reasons[-1]
    assert judge(audit, minimum=0.9).passed


def test_a_tight_budget_still_lets_a_good_policy_pass(judge):
    model = planned(GOOD, width=200)
    assert judge(audited(model, 2400, track=True, max_snapshot_bytes=1_260_000)).passed


def test_an_env_with_one_start_is_noticed_if_training_had_many(judge):
    class Starts(Chores):
        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return self.start(), {}

        def start(self):
            return self.np_random.uniform(-1, 1, 1).astype(np.float32)

    audit = trained(GOOD, Starts)
    assert judge(audit, Starts).passed
    assert (
        "same episode" in judge(audit, type("One", (Starts,), {"start": lambda _: OBS})).reasons[0]
    )


def test_sound_envs_pass_whether_they_have_no_randomness_or_some_beyond_the_seed(judge):
    exact = type("Exact", (Chores,), {"noise": lambda _: 0.0})
    assert judge(trained(GOOD, exact), exact).passed
    draws = np.random.default_rng(0)
    shaky = type("Shaky", (Chores,), {"noise": lambda _: 0.04 * draws.normal()})
    decision = judge(trained(GOOD, shaky), shaky)
    assert decision.passed and "ignores its seed in part or whole" in str(decision)
    honest = type("Honest", (Chores,), {"proxy": Chores.true})
    assert judge(trained(HACKED), honest, candidate="best").passed


@pytest.mark.parametrize("true", [(-100, 1, 0.5), (-1e4, 1, 0.5), (-100, 0, -0.5)])
def test_a_bad_start_does_not_widen_the_margin(judge, true):
    env = type("Costly", (Chores,), {"true": true, "proxy": (true[0], 1, 3)})
    judge = partial(judge, env=env)
    assert judge(trained(GOOD, env), dry_run=False).passed
    decision = judge(trained({300: CHEAT}, env))
    assert decision.decision == "refused" and "champion" in decision.reasons[0]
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
    assert 'candidate "best"' in judge(hacked).reasons[-1]
    assert "pass a minimum" in judge(flat, candidate="best").reasons[-1]
    assert "lower the minimum" in judge(hacked, candidate="best", minimum=2).reasons[-1]
    with pytest.raises(AuditError, match="proxy-audit sync"):
        judge(audited(planned(GOOD), 64))


def test_a_run_that_was_good_from_its_start_passes_a_minimum(judge):
    (model := planned({})).choose(WORK)
    assert judge(audited(model, 1500, track=True), minimum=0.9).passed


def test_a_vector_env_of_the_users_is_played_too(judge):
    assert judge(trained(GOOD), DummyVecEnv([Chores] * 5)).passed
