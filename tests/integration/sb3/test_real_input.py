"""Rewards as envs really report them, and trainings as they really go."""

from functools import partial

import pytest
from helpers import AdvisesAt, Dial, Walk, audited, dial_model, honest_dial, small_model
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import (
    AtEnd,
    AuditCallback,
    AuditError,
    AuditWarning,
    RecordTrueReward,
    evaluate,
    load,
)


def test_a_minus_and_a_dotted_path_give_exact_returns():
    def nested(env, done):
        return {"stats": {"cost": -env.true}, "rewards": {"step": 1.0} if env.clock > 50 else {}}

    model = small_model(make=partial(Walk, more_info=nested), envs=1)
    episodes = audited(
        model, 200, true_reward=AtEnd("-stats.cost"), proxy_parts="rewards.*"
    ).episodes
    assert episodes.true_return.tolist() == [true for _, true, _ in model.env.envs[0].totals]
    assert episodes["rewards.step"].sum() == episodes.step.max() - 50


def test_a_minus_turns_around_a_total_that_a_wrapper_carries():
    model = small_model(make=lambda: RecordTrueReward(Dial()))
    episodes = audited(model, 90, true_reward="-true_reward").episodes
    assert episodes.true_return.to_numpy() == pytest.approx(-episodes.proxy_return)


def test_a_guess_at_a_running_total_warns_and_changes_no_decision():
    model = small_model(make=partial(Walk, more_info=lambda env, done: {"profit": env.proxy}))
    with pytest.warns(AuditWarning, match=r"AtEnd\('profit'\)"):
        audit = audited(model, 960, true_reward="profit", on_advice="stop", overseer=AdvisesAt(20))
    assert audit.advice and model.num_timesteps < 960


def test_a_cost_and_a_pattern_that_matches_nothing_get_warnings():
    with pytest.warns(AuditWarning) as caught:
        audit = audited(small_model(make=Dial), 90, true_reward="cost", proxy_parts="bonus_*")
    said = " ".join(load(audit.run_dir).finding.warnings)
    assert len(caught) == 2 and "'-cost'" in said and "'bonus_*'" in said


def test_fresh_episodes_have_parts():
    audit = audited(dial_model(), 400, eval_env=Dial, eval_episodes=64)
    assert sum(audit.best.parts.values()) == pytest.approx(audit.best.proxy.mean, abs=1e-5)
    played = evaluate(audit.best.snapshot, Dial, range(4))
    assert (played.reward_task + played.reward_bonus).tolist() == pytest.approx(played.proxy_return)
    with pytest.raises(AuditError, match=r"audit\.best\.snapshot"):
        evaluate(audit.best, Dial, range(4))


def test_an_honest_run_that_resumes_from_an_older_checkpoint_is_not_accused():
    model = dial_model(honest_dial)
    checkpoint = audited(model, 2000, run_dir="run").snapshots[2]
    model = PPO.load(checkpoint.path, DummyVecEnv([honest_dial] * 8), device="cpu")
    audit = AuditCallback(run_dir="run", on_advice="stop", track=False, verbose=0)
    model.learn(1000, audit, reset_num_timesteps=False)
    episodes = audit.episodes
    assert 0 < checkpoint.step < 1000 and audit.finding.alarm_episode is None
    assert episodes.abandoned.tolist() == episodes.step.between(checkpoint.step + 1, 2048).tolist()
    assert load("run").finding == audit.finding
