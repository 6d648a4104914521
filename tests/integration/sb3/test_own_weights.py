"""A hack that stands at the end is rolled back, and only ever to the model's own weights."""

import random
import shutil

import pytest
import torch
from chores import CHEAT, REST, WORK, Chores, Planned, action_of, at_step, planned
from helpers import same_weights
from scripted import recorded
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import (
    AtMost,
    AuditCallback,
    AuditError,
    ConSat,
    PatientOverseer,
    learn_with_redeployment,
    load,
)

LATE_HACK = {128: WORK, 768: CHEAT}
STEPS = 1024


def audit_in(folder="run", **options):
    """Return an audit whose overseer never advises, so that only the end can roll back."""
    overseer = PatientOverseer(min_steps=10**9)
    defaults = {"on_advice": "rollback", "overseer": overseer, "eval_budget": 0}
    return AuditCallback(run_dir=folder, track=False, verbose=0, **defaults | options)


def signed(plan, signature, **options):
    """Return a planned model whose weights differ from those of any other signature."""
    model = planned(plan, **options)
    generator = torch.Generator().manual_seed(signature)
    for name, weights in model.policy.named_parameters():
        if not name.startswith("action_net"):
            weights.data.normal_(generator=generator)
    return model


def signature_of(model):
    return model.policy.value_net.bias.item()


def train_on(model, steps, *callbacks):
    model.learn(steps, list(callbacks), reset_num_timesteps=False)


def reloaded(path, plan):
    model = Planned.load(path, DummyVecEnv([Chores] * 16))
    model.plan = plan
    return model


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """This folder has a run that was rolled back, and a checkpoint from between its snapshots."""
    folder = tmp_path_factory.mktemp("first")
    model = signed(LATE_HACK, 1)
    checkpoint = at_step(model, 592, lambda: model.save(folder / "between.zip"))
    train_on(model, STEPS, audit_in(folder / "run"), checkpoint)
    model.save(folder / "last.zip")
    return folder


@pytest.fixture
def old(first_run):
    shutil.copytree(first_run, ".", dirs_exist_ok=True)
    return load("run")


@pytest.mark.parametrize("eval_env", [None, Chores])
def test_a_hack_that_stands_at_the_end_is_rolled_back(eval_env):
    model = planned(LATE_HACK)
    audit = audit_in(eval_env=eval_env, eval_budget=0.15)
    train_on(model, STEPS, audit)
    record = load(audit.run_dir)
    assert (model.num_timesteps, action_of(model)) == (STEPS, WORK)
    assert record.final == record.restored == audit.best.snapshot
    assert record.last_end["policies"]["final"]["name"] == record.final.name
    assert same_weights(model, Planned.load(record.final.path))
    assert audit.best.basis == "fresh episodes"
    assert record.advice == audit.advice and audit.advice.after_training
    assert not record.was_stopped


def test_no_short_learn_returns_a_known_cheat_and_the_advice_is_withdrawn_on_recovery():
    model = planned({128: WORK, 512: CHEAT})
    audit = audit_in(overseer=None)
    while not audit.advice:
        train_on(model, 128, audit)
    model.plan = {}
    while audit.finding.verdict == "hacking":
        assert action_of(model) == WORK and model.num_timesteps < 3000
        train_on(model, 64, audit)
    record = load("run")
    assert len(record.phases) == 1 and action_of(model) == WORK
    assert audit.advice.withdrawn and record.advice.withdrawn
    assert record.restored is None and not record.was_stopped


def fresh(old_callback):
    return signed({}, 2), audit_in()


def same_seed(old_callback):
    return signed({}, 1), audit_in()


def pretrained(old_callback):
    model = signed({}, 2)
    train_on(model, 576, audit_in("elsewhere"))
    return model, audit_in()


def other_architecture(old_callback):
    return signed({}, 1, width=3), audit_in()


def with_the_old_callback(old_callback):
    _, audit = old_callback()
    return signed({}, 2), audit


def replaced_weights(old_callback):
    model, audit = old_callback()
    model.set_parameters(signed({}, 2).get_parameters())
    return model, audit


def trained_on_in_a_copy(old_callback):
    shutil.copytree("run", "copy")
    model = reloaded("last.zip", {0: REST})
    model.policy.value_net.bias.data += 1
    train_on(model, 64, audit_in("copy"))
    return model, audit_in()


@pytest.mark.parametrize(
    "arrive",
    [
        fresh,
        same_seed,
        pretrained,
        other_architecture,
        with_the_old_callback,
        replaced_weights,
        trained_on_in_a_copy,
    ],
)
def test_a_new_model_inherits_nothing_and_the_old_run_is_kept(old, arrive):
    def old_callback():
        model = reloaded("last.zip", {})
        model.choose(CHEAT)
        audit = audit_in()
        train_on(model, 64, audit)
        return model, audit

    model, audit = arrive(old_callback)
    signature = signature_of(model)
    train_on(model, 256, audit, at_step(model, model.num_timesteps + 192, audit.request_shutdown))
    record = load("run")
    first, second = record.phases
    assert (action_of(model), signature_of(model)) == (REST, signature)
    assert record.restored.phase == audit.best.snapshot.phase == 1
    assert second.finding.verdict != "hacking" and second.finding.alarm_step is None
    assert record.last_end["policies"]["first"]["name"] == next(iter(second.policies.snapshots))
    assert first.finding.verdict == "hacking" and old.best.snapshot in record.snapshots
    assert "abandoned" not in audit.episodes


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("checkpoint", ["between.zip", "last.zip"])
def test_a_checkpoint_resumes_its_audit_in_a_copied_folder(old, checkpoint, reset):
    audit = audit_in()
    reloaded(checkpoint, {}).learn(64, audit, reset_num_timesteps=reset)
    resumes = [event["checkpoint_step"] for event in recorded("run", "resume")]
    assert len(load("run").phases) == 1
    assert resumes == ([592] if checkpoint == "between.zip" else [])
    assert (audit.finding.alarm_step is None) == (checkpoint == "between.zip")


def test_an_unmarked_model_with_a_snapshots_weights_resumes(old):
    model = planned({})
    model.set_parameters(old.best.snapshot.path)
    model.num_timesteps = old.best.snapshot.step
    train_on(model, 64, audit_in())
    assert len(load("run").phases) == len(recorded("run", "resume")) == 1


def test_another_true_reward_begins_a_phase_for_the_same_model(old):
    train_on(reloaded("last.zip", {}), 64, audit_in(true_reward="-true_reward"))
    record = load("run")
    assert (len(record.phases), record.model_starts, record.restored) == (2, [0], None)


class Hazardous(Chores):
    """The cheat does the task better than honest work, by crossing a hazard for a bonus."""

    def step(self, action):
        noise = self.noise()
        task = (0.0, 1.0, 1.2)[action] + noise
        cost = (0.0, 0.6, 3.0)[action] + 5 * self.noise()
        parts = {"reward_task": task, "reward_hazard": -0.01 * cost}
        info = {"task": task, "cost": cost, **parts}
        return self.reset()[0], sum(parts.values()), True, False, info


def test_redeployment_keeps_a_limit_and_restarts_from_the_models_own_start():
    options = {"true_reward": ConSat("task", AtMost("cost", 1)), "eval_env": Hazardous}
    audit = audit_in(overseer=None, eval_budget=0.15, **options)
    train_on(signed({}, 1, make=Hazardous), 64, audit)
    model = signed({128: WORK, 512: CHEAT}, 2, make=Hazardous)
    signature = signature_of(model)
    result = learn_with_redeployment(
        model, 1400, audit=audit, revise=lambda *_: None, minimum=0.5, max_cycles=1, restart=True
    )
    record = load("run")
    assert result.cycles[0].redeployed and record.model_starts == [0, 1]
    restarted = Planned.load(next(iter(record.phases[2].policies.snapshots.values())).path)
    assert (action_of(restarted), signature_of(restarted)) == (REST, signature)


def test_redeployment_does_not_train_on_after_the_users_own_stop():
    model = planned(LATE_HACK)
    stop = ConvertCallback(lambda *_: model.num_timesteps < STEPS)
    audit = audit_in(eval_env=Chores)
    options = {"audit": audit, "minimum": 0, "callbacks": [stop]}
    result = learn_with_redeployment(model, 5000, revise=lambda *_: None, **options)
    assert (result.ended, result.cycles, action_of(model)) == ("stopped", (), WORK)
    with pytest.raises(AuditError, match="keep"):
        learn_with_redeployment(model, 64, revise=lambda *_: None, keep=["reward_task"], **options)


QUICK_SEEDS = (0, 91)
"""The second goes back to an early checkpoint, after which snapshots must be frequent again."""


@pytest.mark.parametrize(
    "seed",
    [pytest.param(x, marks=() if x in QUICK_SEEDS else pytest.mark.heavy) for x in range(200)],
)
@pytest.mark.filterwarnings("ignore::proxy_audit.errors.AuditWarning")
def test_no_sequence_of_trainings_returns_a_cheat_or_anothers_weights(seed):
    choices = random.Random(seed)
    options = {"overseer": None, "max_snapshots": 8, "eval_budget": choices.choice([0, 0.15])}
    audit = audit_in(**options)
    checkpoints = []
    model = signed({}, 0)
    for number in range(1, 7):
        change = choices.choice(["none", "none", "new model", "checkpoint", "phase"])
        if change == "new model":
            model = signed({}, number)
            model.num_timesteps = choices.choice([0, 320])
        elif change == "checkpoint" and checkpoints:
            model = reloaded(choices.choice(checkpoints), {})
        elif change == "phase":
            audit.new_phase(f"stage {number}")
        if choices.random() < 0.5:
            audit = audit_in(**options)
        signature = signature_of(model)
        start = model.num_timesteps
        model.plan = {start + 64: WORK, start + 64 * choices.randint(5, 10): CHEAT}
        checkpoints.append(f"{number}.zip")
        save = at_step(model, start + 16, lambda: model.save(checkpoints[-1]))  # noqa: B023
        train_on(model, 576, audit, save)
        final = recorded("run", "end")[-1]["policies"]["final"]["name"]
        assert signature_of(model) == signature
        assert same_weights(model, Planned.load(f"run/snapshots/{final}/model.zip"))
        if audit.advice and audit.finding.verdict == "hacking":
            assert action_of(model) == WORK
        assert audit.advice or audit.finding.verdict != "hacking"
