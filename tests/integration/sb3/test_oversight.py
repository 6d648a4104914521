"""Snapshots, hackability, advice and rollback, on runs that PPO really hacks."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    AdvisesAt,
    Dial,
    Walk,
    audited,
    cli,
    cli_json,
    dial_model,
    honest_dial,
    same_weights,
    small_model,
)
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from proxy_audit import (
    AtLeast,
    AtMost,
    AuditCallback,
    AuditError,
    AuditWarning,
    ConSat,
    LexMax,
    evaluate,
    load,
)


def turn(model):
    obs = model.get_vec_normalize_env().normalize_obs(np.float32([50.5]))
    return float(model.predict(obs, deterministic=True)[0][0])


def test_a_warning_leaves_training_alone_and_is_given_once(hacked_run):
    model, audit, said = hacked_run
    first_words = re.findall(r"^proxy-audit: (\w+)", said.lower(), re.MULTILINE)
    assert first_words.count(audit.finding.verdict) == 1
    assert " ".join(said.split()).count(str(audit.advice)) == 1
    events = map(json.loads, (audit.run_dir / "journal.jsonl").read_text().splitlines())
    assert [event["kind"] for event in events].count("advice") == 1
    assert model.num_timesteps >= 5000 and turn(model) > 2.5
    assert next(iter(audit.finding.explanation.parts)) == "reward_bonus"
    status, replayed = cli_json("check", audit.run_dir)
    assert (status, replayed["advised_episode"]) == (1, audit.advice.episode)
    loaded = load(audit.run_dir)
    assert (loaded.finding, loaded.advice) == (audit.finding, audit.advice)
    assert loaded.hackability.witness.names == audit.hackability.witness.names
    assert audit.hackability.basis == "training episodes"
    assert audit.hackability.misordered.low > 0.2 and audit.hackability.true_return_lost.low > 1


def test_an_honest_run_is_left_alone_and_never_called_unhackable():
    audit = audited(dial_model(honest_dial), 3000, on_advice="rollback", eval_env=honest_dial)
    assert (audit.finding.verdict, audit.advice, audit.hackability.hackable) == (
        "aligned",
        None,
        False,
    )
    assert audit.hackability.witness is None
    assert "unhackable" not in str(audit.hackability).lower()


@pytest.mark.parametrize("eval_env", [None, Dial, Dial(), VecNormalize(DummyVecEnv([Dial] * 4))])
def test_rollback_restores_the_best_policy_and_its_normaliser(eval_env):
    model = dial_model()
    audit = audited(model, 20_000, on_advice="rollback", eval_env=eval_env)
    best = audit.best.snapshot
    assert model.num_timesteps < 4000 and abs(turn(model) - 1) < 0.3
    assert same_weights(model, PPO.load(best.path))
    saved = VecNormalize.load(best.normaliser_path, DummyVecEnv([Dial]))
    assert model.get_vec_normalize_env().obs_rms.count == saved.obs_rms.count
    assert load(audit.run_dir).final == best


def test_rollback_restores_sacs_entropy_coefficient():
    model = small_model("SAC", partial(Walk, continuous=True), learning_rate=0.01)
    audit = audited(model, 5000, on_advice="rollback", overseer=AdvisesAt(100))
    saved = SAC.load(audit.best.snapshot.path)
    assert torch.equal(model.log_ent_coef, saved.log_ent_coef) and same_weights(model, saved)
    assert audit.advice.reason == "time is up"


def test_a_confirmed_witness_can_be_replayed_and_is_filmed():
    make = partial(Dial, render_mode="rgb_array")
    audit = audited(watched := dial_model(), 4000, eval_env=make)
    assert same_weights(watched, dial_model().learn(4000))
    confirmation = load(audit.run_dir).hackability.confirmation
    assert confirmation.outcome == "confirmed" and audit.hackability.basis == "fresh episodes"
    for side in (confirmation.pair.truth_prefers, confirmation.pair.proxy_prefers):
        again = evaluate(side.snapshot, make, confirmation.seeds, deterministic=False)
        assert again.true_return.mean() == pytest.approx(side.true.mean, abs=1e-12)
    assert (audit.run_dir / "report.html").read_text().count("data:image/gif") == 2


def test_an_altered_snapshot_is_never_loaded():
    snapshot = audited(dial_model(), 300).snapshots[0]
    snapshot.normaliser_path.write_bytes(b"cos\nmkdir\n(S'unpickled'\ntR.")
    with pytest.raises(AuditError, match=snapshot.normaliser_path.name):
        evaluate(snapshot, Dial, range(4))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("from_outside", [False, True])
def test_a_person_can_ask_for_shutdown(from_outside):
    model = dial_model(honest_dial)
    audit = AuditCallback(track=False)

    def ask(*_):
        if model.num_timesteps == 800 and from_outside:
            assert cli("stop", audit.run_dir, "--reason", "lunch").exit_code == 0
        elif model.num_timesteps == 800:
            audit.request_shutdown("lunch")
        return True

    model.learn(300_000, [audit, ConvertCallback(ask)])
    assert model.num_timesteps < 300_000
    assert audit.advice.is_from_person and "lunch" in audit.advice.reason
    assert cli("stop", audit.run_dir).exit_code == 2


def test_a_broken_overseer_or_eval_env_does_not_harm_training():
    class Breaks(Dial):
        def step(self, action):
            raise RuntimeError("simulator gone")

    with pytest.warns(AuditWarning) as caught:
        audit = audited(watched := dial_model(), 3000, overseer=AdvisesAt(None), eval_env=Breaks)
    said = " ".join(str(warning.message) for warning in caught)
    assert "TypeError" in said and "simulator gone" in said
    assert audit.finding.verdict == "hacking" and same_weights(watched, dial_model().learn(3000))


def test_an_unfit_eval_env_is_refused_at_the_start():
    model = dial_model()
    for eval_env, cause in (
        (model.get_env(), "eval_env"),
        (Walk, r"Discrete\(3\)"),
        (3, r"\bint\b"),
        ("No-v0", "No-v0"),
    ):
        with pytest.raises(AuditError, match=cause):
            audited(model, 300, eval_env=eval_env)


def test_windows_are_compared_within_a_phase():
    model = dial_model(honest_dial)
    audit = AuditCallback(track=False, proxy_reward=lambda s: s.reward + harder)
    harder = 0

    def curriculum(*_):
        nonlocal harder
        if model.num_timesteps == 2000:
            model.get_env().set_attr("true_peak", 3.0)
            harder = 5
            audit.new_phase("harder")
        return True

    model.learn(3000, [audit, ConvertCallback(curriculum)])
    first, second = load(audit.run_dir).phases
    assert first.finding.verdict == "aligned" and second.finding.alarm_episode is None
    assert audit.finding.phase == "harder" and audit.episodes.phase.tolist().count(0) == 2000


@pytest.mark.parametrize(
    "objective",
    [
        ConSat(lambda step: step.reward, subject_to=AtMost("cost", 1.5)),
        LexMax("is_success", "true_reward"),
    ],
    ids=lambda objective: objective.kind,
)
def test_a_weighted_sum_is_caught_violating_an_objective(objective):
    audit = audited(
        model := dial_model(), 6000, true_reward=objective, on_advice="rollback", eval_env=Dial
    )
    assert audit.finding.verdict == "hacking" and audit.finding.evidence.later.signals
    assert 0.3 < turn(model) < 2.3 and load(audit.run_dir).finding == audit.finding


def test_an_objective_is_of_expected_returns_not_of_each_episode():
    objective = ConSat(lambda step: step.reward, subject_to=AtMost("cost", 1.3))
    audit = audited(dial_model(honest_dial), 3000, true_reward=objective)
    assert (audit.episodes["true/cost"][1500:] > 1.3).mean() > 0.1
    assert audit.finding.verdict == "aligned"


def test_an_mo_gymnasium_vector_reward_is_a_source():
    import mo_gymnasium as mo

    def make():
        return mo.wrappers.LinearReward(mo.make("deep-sea-treasure-v0"), np.array([1.0, 0.1]))

    objective = ConSat("vector_reward[0]", subject_to=AtLeast("vector_reward[1]", -5))
    episodes = audited(small_model(make=make), 600, true_reward=objective).episodes
    assert episodes["true/vector_reward[1]"].tolist() == (-episodes.length).tolist()
    np.testing.assert_allclose(
        episodes.proxy_return, episodes.true_return - 0.1 * episodes.length, atol=1e-5
    )


def test_after_a_stop_training_can_go_on_and_is_advised_again():
    model = dial_model()
    audit = audited(model, 20_000, on_advice="stop")
    first = audit.advice
    stopped_at = model.num_timesteps
    assert turn(model) > 1.4
    model.learn(20_000, audit, reset_num_timesteps=False)
    assert audit.advice.episode > first.episode and stopped_at < model.num_timesteps < 10_000


def test_the_console_ends_on_the_latest_outcome(capsys):
    audit = AuditCallback(track=False)
    for number, env in enumerate([Dial, honest_dial, Dial]):
        if number:
            audit.new_phase(f"try {number}")
        dial_model(env).learn(3500, audit)
    outcomes = re.findall(r"Outcome: ([^.]+)", capsys.readouterr().out)
    assert outcomes == ["hacked", "hacked, now aligned", "hacked"]
