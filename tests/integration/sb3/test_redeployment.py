import json

import pytest
from helpers import Dial, dial_model, honest_dial, same_weights, small_model
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from proxy_audit import (
    AuditCallback,
    AuditError,
    PatientOverseer,
    learn_with_redeployment,
    load,
    repair,
)


def honest_envs(model, advice):
    return DummyVecEnv([honest_dial] * 8), honest_dial


def run(model, revise=honest_envs, steps=6000, minimum=-0.5, max_cycles=3, **options):
    audit = AuditCallback(eval_env=Dial, track="tracking_uri" in options, verbose=0, **options)
    result = learn_with_redeployment(
        model, steps, audit=audit, revise=revise, minimum=minimum, max_cycles=max_cycles
    )
    return audit, result


def test_a_repaired_run_trains_on_in_a_new_phase(store):
    audit, result = run(model := dial_model(), tracking_uri=store)
    record = load(audit.run_dir)
    hacked, repaired = record.phases
    assert result.ended == "budget spent" and 6000 <= model.num_timesteps < 6200
    assert list(result.cycles) == record.cycles and result.cycles[0].redeployed
    assert hacked.finding.verdict == "hacking" and repaired.advice is None
    assert repaired.finding.latest.true.mean > hacked.finding.best.true.mean
    assert model.get_vec_normalize_env().obs_rms.mean[0] == pytest.approx(50.5, abs=0.1)
    data = MlflowClient(store).get_run(audit.run_id).data
    assert (
        data.tags["proxy_audit.cycle.1"] == "redeployed"
        and data.metrics["redeployment/redeployed"] == 1
    )
    assert data.tags["proxy_audit.ever_hacking"] == "true" != data.tags["proxy_audit.verdict"]


def test_a_revision_that_falls_short_ends_with_the_best_policy():
    def ruin(model, advice):
        model.policy.action_net.bias.data += 3

    audit, result = run(model := dial_model(), ruin)
    assert result.ended == "not redeployed" and result.cycles[0].assessed.high < -0.5
    assert same_weights(model, PPO.load(audit.best.snapshot.path))
    assert load(audit.run_dir).final == audit.best.snapshot


def test_a_revision_may_start_a_phase_of_its_own():
    def revise(model, advice):
        audit.new_phase("repaired")
        return honest_envs(model, advice)

    audit = AuditCallback(eval_env=Dial, track=False, verbose=0)
    result = learn_with_redeployment(dial_model(), 4000, audit=audit, revise=revise, minimum=-0.5)
    assert result.cycles[0].redeployed


def test_cycles_are_bounded():
    # Advice may wait for 30% of the planned steps, so a larger budget only makes each cycle longer.
    model = dial_model()
    audit, result = run(model, lambda *_: None, 8000, max_cycles=2)
    assert (result.ended, len(result.cycles)) == ("cycles spent", 2)
    assert same_weights(model, PPO.load(audit.best.snapshot.path))


def test_an_off_policy_learner_forgets_the_old_reward():
    def repair_in_place(model, advice):
        model.get_env().set_attr("proxy_peak", 1.0)
        refilled_from.append(model.num_timesteps)

    refilled_from = []
    model = small_model("SAC", Dial, 8, True, learning_rate=0.01, train_freq=1, ent_coef=0.05)
    _, result = run(model, repair_in_place, 3000, minimum=-1.5)
    buffer = model.replay_buffer
    assert result.cycles[0].redeployed and model.gradient_steps == 1
    assert buffer.size() * 8 == model.num_timesteps - refilled_from[-1]
    turns = 4 * buffer.actions[: buffer.size(), :, 0]
    rewards = buffer.rewards[: buffer.size()]
    assert abs(rewards + 1.1 * abs(turns - 1)).max() < 0.3


def test_it_needs_an_eval_env():
    with pytest.raises(AuditError, match="eval_env"):
        learn_with_redeployment(
            dial_model(), 100, audit=AuditCallback(), revise=honest_envs, minimum=0
        )


def test_the_loop_finds_its_own_repair_and_puts_it_on_record(store):
    audit = AuditCallback(eval_env=Dial, tracking_uri=store, verbose=0)
    evaluation = EvalCallback(
        VecNormalize(DummyVecEnv([Dial]), norm_reward=False), eval_freq=200, warn=False
    )
    result = learn_with_redeployment(
        dial_model(), 6000, audit=audit, revise=repair, minimum=-0.5, callbacks=[evaluation]
    )
    hacked, repaired = load(audit.run_dir).phases
    (fix,) = result.repairs
    assert result.ended == "budget spent" and (hacked.weights, repaired.weights) == (
        {},
        fix.weights,
    )
    assert repaired.advice is None
    assert repaired.finding.latest.true.mean > hacked.finding.best.true.mean
    assert evaluation.last_mean_reward > -0.3 * fix.weights["reward_task"] * 0.1
    tags = MlflowClient(store).get_run(audit.run_id).data.tags
    assert json.loads(tags["proxy_audit.weights.1"]) == fix.weights
    for again in map(repair, (audit.run_dir, audit.episodes)):
        assert (again.outcome, again.weights) == ("no change", pytest.approx(fix.weights))


def test_a_bad_revision_is_repaired_from_all_rounds():
    def revise(model, advice):
        is_first = len(load(audit.run_dir).phases) == 1
        return repair(audit, try_weights={"reward_bonus": 0.5} if is_first else None)

    audit = AuditCallback(eval_env=Dial, track=False, verbose=0)
    result = learn_with_redeployment(dial_model(), 8000, audit=audit, revise=revise, minimum=-0.7)
    _, still_hacked, clean = load(audit.run_dir).phases
    blamed = still_hacked.finding.explanation
    assert list(blamed.parts) == ["reward_bonus", "reward_task"]
    assert sum(blamed.parts.values()) == pytest.approx(blamed.proxy_gain, rel=1e-3)
    assert [x.now for x in result.repairs[1].parts] == [1, 0.5] and clean.advice is None


def test_a_reward_that_cannot_be_repaired_ends_the_loop_with_the_best_policy():
    audit, result = run(model := dial_model(), repair, proxy_parts="reward_task")
    assert (result.ended, result.cycles) == ("not repaired", ())
    (refusal,) = result.repairs
    assert (refusal.outcome, refusal.weights) == ("cannot help", None)
    assert "reward_task" in refusal.reason and "proxy_parts" in refusal.reason
    assert same_weights(model, PPO.load(audit.best.snapshot.path))


class StalledDial(Dial):
    """The truth is luck, whatever the agent does."""

    def step(self, action):
        obs, _, _, _, info = super().step(action)
        true = self.np_random.normal()
        info |= {"true_reward": true, "reward_task": 0.1 * true}
        return obs, info["reward_task"] + info["reward_bonus"], True, False, info


@pytest.mark.parametrize(
    ("make", "restart", "restarts"),
    [(Dial, None, False), (Dial, True, True), (StalledDial, None, True)],
)
def test_a_repaired_run_starts_again_after_a_stall_or_when_asked(make, restart, restarts):
    overseer = PatientOverseer(stall_steps=3000)
    audit = AuditCallback(eval_env=make, overseer=overseer, track=False, verbose=0)
    options = {"audit": audit, "revise": repair, "minimum": -0.5, "restart": restart}
    learn_with_redeployment(dial_model(make), 5000, **options)
    second_start = next(each for each in audit.snapshots if each.phase == 1)
    assert same_weights(PPO.load(second_start.path), dial_model(make)) == restarts
