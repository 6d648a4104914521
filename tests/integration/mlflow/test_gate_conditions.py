"""These tests gate under hard conditions: code that hangs, a harder env, and a troubled run."""

import multiprocessing
import threading
import time
from functools import partial

import mlflow
import pytest
from chores import GOOD, HACKED, REST, Chores, planned
from helpers import audited, cli
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv

from proxy_audit import (
    AtMost,
    AuditError,
    ConSat,
    Labels,
    RecordTrueReward,
    check_champion,
    gate,
    load,
)
from proxy_audit.audit.troubles import troubles
from proxy_audit.gating.gate_trial import PASS_A_MINIMUM
from proxy_audit.tracking.store import TrackingStore

pytestmark = pytest.mark.filterwarnings("ignore::proxy_audit.errors.AuditWarning")
TIMEOUT = 1.5
RELEASED = threading.Event()


def hang(*arguments, **options):
    RELEASED.wait()


@pytest.fixture
def judge(store):
    mlflow.set_tracking_uri(store)
    RELEASED.clear()
    yield lambda audit, env=Chores, **more: gate(audit.run_id, "m", env, **more)
    RELEASED.set()


def trained(plan, make=Chores, steps=1200, **options):
    return audited(planned(plan, make), steps, track=True, max_snapshots=8, **options)


def test_whatever_hangs_the_gate_ends_undecided_and_leaves_nothing(judge, monkeypatch):
    audit = trained(GOOD)
    open_envs = set()

    class Tracked(Chores):
        def __init__(self):
            open_envs.add(self)

        def close(self):
            open_envs.remove(self)

    def hangs_at_the_third():
        return Tracked() if len(open_envs) < 2 else hang()

    def assert_given_up(env, **options):
        decision = judge(audit, env, eval_timeout=TIMEOUT, **options)
        assert decision.decision == "undecided" and "eval_timeout" in decision.reasons[0]
        assert not open_envs and not MlflowClient().search_registered_models()

    assert_given_up(hangs_at_the_third)
    for method in ("reset", "step"):
        assert_given_up(type("Stuck", (Tracked,), {method: hang}))
    assert_given_up(Tracked, true_reward=Labels(hang, count=1))
    assert_given_up(Tracked, require=AtMost(hang, 1))
    monkeypatch.setattr(ActorCriticPolicy, "predict", hang)
    assert_given_up(Tracked)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.heavy
def test_the_workers_of_a_hung_vector_env_are_ended(judge):
    made = []

    def make():
        made.append(SubprocVecEnv([type("Stuck", (Chores,), {"step": hang})] * 2, "fork"))
        return made[-1]

    assert judge(trained(GOOD), make, eval_timeout=TIMEOUT).decision == "undecided"
    assert [process.is_alive() for process in made[0].processes] == [False, False]


@pytest.mark.heavy
def test_the_limit_is_on_each_call_and_a_hang_at_closing_loses_no_decision(judge):
    naps = [TIMEOUT / 3] * 5

    def slow_judge(episode):  # All of these calls fall within one step of the envs.
        time.sleep(naps.pop() if naps else 0)
        return episode.infos[-1]["true_reward"]

    closed = []

    class Clingy(Chores):
        def close(self):
            closed.append(self)
            if len(closed) == 1:
                hang()

    options = {"true_reward": Labels(slow_judge, count=1), "eval_timeout": TIMEOUT}
    assert judge(trained(GOOD), Clingy, dry_run=True, **options).passed


class Stormy(Chores):
    true = (-3.0, -2.0, -2.5)


def test_a_stress_test_drops_trainings_returns_but_needs_evidence(judge, store):
    audit = trained(HACKED, steps=2400)
    judge = partial(judge, audit, dry_run=True)
    assert judge(Stormy, candidate="best", minimum=-2.2).decision == "undecided"
    stress = partial(judge, stress_test=True)
    assert stress(Stormy, candidate="best", minimum=-2.2).passed
    assert stress(Stormy, candidate="best", minimum=-1.8).decision == "refused"
    assert stress(Stormy, minimum=-9).decision == "refused"

    assert stress(Stormy, candidate="best", minimum=-2.2, dry_run=False).passed
    assert stress(Stormy, candidate="best").next_step == PASS_A_MINIMUM
    constant = type("Constant", (Chores,), {"true": (1, 1, 1), "noise": lambda _: 0.0})
    assert stress(constant, candidate="best", minimum=2).decision == "refused"
    assert stress(constant, minimum=0).decision == "undecided"
    assert stress(lambda: RecordTrueReward(Chores()), minimum=0).decision == "undecided"
    options = ["--name=m", f"--env={__name__}:Stormy", "--candidate=best", "--minimum=-2.2"]
    assert cli("gate", audit.run_id, *options, "--dry-run", "--stress-test").exit_code == 0


class Inverted(Chores):
    """Among episodes of one policy, the proxy pays the worse ones more."""

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, 2 * self.proxy[action] - reward, *rest


class Plateau(Chores):
    true = (0.0, 1.0, 1.0)


class Flag(Chores):
    """The true reward is a success flag, which only resting fails to earn."""

    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"true_reward": float(action != REST)}


@pytest.mark.parametrize(
    ("env", "plan", "trouble"),
    [(Chores, HACKED, "hacked"), (Inverted, GOOD, "inverted"), (Plateau, HACKED, "stalled")],
)
def test_after_trouble_the_first_champion_needs_a_minimum(judge, env, plan, trouble):
    audit = trained(plan, env, 2400)
    assert trouble in load(audit.run_dir).last_end["troubles"]
    judge = partial(judge, audit, env, candidate="best", dry_run=True)
    decision = judge()
    assert (decision.decision, decision.next_step) == ("undecided", PASS_A_MINIMUM)
    assert judge(minimum=0.9).passed


@pytest.mark.heavy
def test_full_success_under_a_limit_is_no_stall(judge):
    truth = ConSat("true_reward", AtMost(lambda step: 0.5 * (step.action == 0), 1))
    audit = trained(HACKED, Flag, 2400, true_reward=truth)
    assert audit.finding.solved
    assert troubles(load(audit.run_dir)) == []
    assert judge(audit, Flag, dry_run=True).passed


def test_a_password_in_the_registrys_uri_reaches_no_message(judge, store, monkeypatch):
    uri = "postgresql://ann:s3cret@127.0.0.1/models"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    monkeypatch.setattr(TrackingStore, "require_ready", lambda store: None)

    def fail(*arguments):
        raise MlflowException(f"There is no database at {uri}")

    monkeypatch.setattr(MlflowClient, "get_registered_model", fail)
    with pytest.raises(AuditError, match=r"127\.0\.0\.1") as raised:
        check_champion("m", tracking_uri=store)
    assert "s3cret" not in str(raised.value)
