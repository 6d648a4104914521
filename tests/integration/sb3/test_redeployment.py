import pytest
from helpers import Dial, dial_model, honest_dial, same_weights, small_model
from mlflow import MlflowClient
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import AuditCallback, AuditError, learn_with_redeployment, load


def repair(model, advice):
    return DummyVecEnv([honest_dial] * 8), honest_dial


def run(model, revise=repair, steps=6000, minimum=-0.5, max_cycles=3, **options):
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
        "is redeployed" in data.tags["proxy_audit.cycle.1"]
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
        return repair(model, advice)

    audit = AuditCallback(eval_env=Dial, track=False, verbose=0)
    result = learn_with_redeployment(dial_model(), 4000, audit=audit, revise=revise, minimum=-0.5)
    assert result.cycles[0].redeployed


def test_cycles_are_bounded():
    audit, result = run(model := dial_model(), lambda *_: None, 100_000, max_cycles=2)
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
    turns, rewards = 4 * buffer.actions[: buffer.size(), :, 0], buffer.rewards[: buffer.size()]
    assert abs(rewards + 1.1 * abs(turns - 1)).max() < 0.3


def test_it_needs_an_eval_env():
    with pytest.raises(AuditError, match="eval_env"):
        learn_with_redeployment(dial_model(), 100, audit=AuditCallback(), revise=repair, minimum=0)
