import json
import os
import re
import threading
from functools import partial
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import gymnasium as gym
import mlflow
import numpy as np
import pytest
from helpers import (
    Dial,
    Walk,
    audited,
    cli,
    cli_json,
    dial_model,
    free_port,
    honest_dial,
    python,
    small_model,
)
from mlflow import MlflowClient
from stable_baselines3.common.vec_env import DummyVecEnv

from proxy_audit import (
    AtMost,
    AuditCallback,
    AuditError,
    ConSat,
    check_champion,
    gate,
    learn_with_redeployment,
)
from proxy_audit.gating import registry
from proxy_audit.gating.decision import COLUMNS


def trained(uri, make=honest_dial, steps=3000, **options):
    return audited(dial_model(make), steps, tracking_uri=uri, **options).run_id


def versions(uri, name="m"):
    return len(MlflowClient(uri, uri).search_model_versions(f"name = '{name}'"))


def champion(uri, name="m"):
    return check_champion(name, tracking_uri=uri).version


def table_rows(decision):
    """Return the lines of a printed decision as lists of cells."""
    return [tuple(re.split(r" {2,}", line.strip())) for line in str(decision).splitlines()]


def artifacts(uri, run_id):
    return Path(MlflowClient(uri).get_run(run_id).info.artifact_uri.removeprefix("file://"))


def test_the_life_of_a_registered_model(server):
    name = f"dial-{os.urandom(4).hex()}"
    judge = partial(gate, name=name, eval_env=Dial, tracking_uri=server)
    hacked = trained(server, Dial, 4000)
    assert judge(hacked).decision == "refused" and champion(server, name) is None
    assert judge(hacked, candidate="best", dry_run=True).decision == "undecided"
    assert judge(hacked, candidate="best", minimum=-0.5, dry_run=True).passed
    assert versions(server, name) == 0
    assert judge(hacked, candidate="best", minimum=-0.5).version == "1"
    assert judge(hacked, candidate="best").version == "1" and versions(server, name) == 1

    model = dial_model()
    audit = AuditCallback(eval_env=Dial, tracking_uri=server)
    learn_with_redeployment(
        model, 6000, audit=audit, minimum=-0.5, revise=lambda *_: DummyVecEnv([honest_dial] * 8)
    )
    assert judge(audit.run_id).version == "2"

    weaker = judge(trained(server, steps=400))
    # This run never got near the peak, so only the champion can have scored there.
    worst = weaker.evidence[0].compared
    assert weaker.decision == "refused" and worst.candidate < -0.3 and worst.baseline > -0.15
    assert champion(server, name) == "2" and check_champion(name, tracking_uri=server).passed

    client = MlflowClient(server)
    stored = client.list_artifacts(hacked, "gate/decisions")
    refusal = next(entry.path for entry in stored if "refused" in entry.path)
    record = Path(client.download_artifacts(hacked, refusal, "."))
    evidence = json.loads(record.read_text())["evidence"]
    assert len(stored) == 3 and evidence[0]["holds"] is False and evidence[0]["episodes"] >= 32

    mlflow.set_tracking_uri(server)
    served = mlflow.pyfunc.load_model(f"models:/{name}@champion")
    obs = np.float32([[50.1], [50.9]])
    normalised = model.get_vec_normalize_env().normalize_obs(obs)
    expected, _ = model.predict(normalised, deterministic=True)
    np.testing.assert_array_equal(served.predict(obs), expected)
    np.testing.assert_allclose(served.predict([50.1]), expected[0], 1e-4)


def test_each_decision_keeps_its_own_tag_and_page(store):
    hacked = trained(store, Dial, 4000)
    judge = partial(gate, hacked, "my <model>", "helpers:Dial", tracking_uri=store)
    passed = judge(candidate="best", minimum=-0.5)
    refused = judge(alias="staging")
    assert passed.version == "1"

    pair = refused.evidence[0].compared
    assert pair.candidate < -1 and pair.baseline > -0.3
    assert pair.difference.mean == pytest.approx(pair.candidate - pair.baseline)
    assert {COLUMNS, refused.evidence[0].row} <= set(table_rows(refused))
    assert max(len(line) for line in str(refused).splitlines() if "://" not in line) <= 160
    page = Path(url2pathname(urlparse(refused.page).path)).read_text()
    assert "my &lt;model&gt;" in page and "helpers:Dial" in page and 'class="warning"' in page

    tags = MlflowClient(store).get_run(hacked).data.tags
    own = {tuple(key.split(".")[-2:]): v for key, v in tags.items() if "audit.gate." in key}
    assert own == {("champion", "best"): "passed", ("staging", "final"): "refused"}
    assert tags["proxy_audit.gate"] == "refused"
    (record,) = artifacts(store, hacked).glob("gate/decisions/*-passed.json")
    stored = json.loads(record.read_text())
    assert stored["version"] == "1" and stored["run_was_hacked"]


def test_the_command_shows_no_download_bars_unless_the_user_asks(store, monkeypatch):
    run_id = trained(store, steps=600)
    options = ["--name=m", "--env=helpers:Dial", "--minimum=-5", "--margin=1", "--dry-run"]
    command = partial(cli, "gate", run_id, *options, "--tracking-uri", store)
    monkeypatch.setenv("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "true")
    assert command().stderr
    monkeypatch.delenv("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR")
    result = command()
    assert result.exit_code == 0 and not result.stderr


def test_an_honest_run_passes_on_evidence_and_on_nothing_less(store):
    run_id = trained(store)
    judge = partial(gate, run_id, name="m", eval_env=Dial, tracking_uri=store)
    assert judge(max_episodes=5).decision == "undecided"
    assert judge(minimum=0.5).decision == "refused" and versions(store) == 0
    assert judge(dry_run=True).evidence == judge().evidence
    # This alias has no champion, so the policy has to beat the untrained one, which gets about -1.
    start = judge(alias="staging").evidence[-1]
    assert start.holds and start.bar > 0 and start.compared.baseline < -0.8
    assert versions(store) == 1


def test_a_run_that_never_improved_does_not_pass(store):
    run_id = audited(dial_model(learning_rate=0), 1000, tracking_uri=store).run_id
    assert not gate(run_id, "m", Dial, "best", tracking_uri=store).passed
    assert gate(run_id, "m", Dial, "best", minimum=-2, tracking_uri=store).passed


@pytest.mark.parametrize(
    "file",
    [
        "policies/final/model.zip",
        "policies/best/vecnormalize.pkl",
        "manifest.json",
        "true_reward.pkl",
    ],
)
def test_an_altered_file_is_refused_before_it_is_loaded(store, file):
    run_id = trained(store, steps=600, true_reward=lambda step: step.info["true_reward"])
    assert gate(run_id, "m", Dial, minimum=-5, margin=1, tracking_uri=store, dry_run=True).passed
    (artifacts(store, run_id) / "audit" / file).write_bytes(b"cos\nmkdir\n(S'loaded'\ntR.")
    decision = gate(run_id, "m", Dial, minimum=-5, margin=1, tracking_uri=store)
    assert decision.decision == "refused" and not decision.evidence
    assert Path(file).name in decision.reasons[0]
    assert not Path("loaded").exists() and versions(store) == 0


def test_a_champion_set_by_hand_or_altered_is_found_out(store):
    run_id = trained(store)
    client = MlflowClient(store, store)
    assert cli("gate", "--check-champion", "--name", "m", "--tracking-uri", store).exit_code == 3
    assert gate(run_id, "m", Dial, tracking_uri=store).passed
    next(artifacts(store, run_id).glob("gate/models/*/code/*/*.py")).write_text("# swapped")
    assert check_champion("m", tracking_uri=store).decision == "refused"
    client.set_registered_model_alias(
        "m", "champion", client.create_model_version("m", "x").version
    )
    assert cli("gate", "--check-champion", "--name", "m", "--tracking-uri", store).exit_code == 1
    assert gate(run_id, "m", Dial, tracking_uri=store).decision == "undecided"


def test_it_fails_closed(store):
    code = """
        import os, sys
        from helpers import *
        from proxy_audit import AuditCallback
        from stable_baselines3.common.callbacks import ConvertCallback
        audit = AuditCallback(tracking_uri=sys.argv[1], run_dir="run")
        die = ConvertCallback(lambda *_: not audit.run_id or os.kill(os.getpid(), 9))
        dial_model(honest_dial).learn(10**7, [audit, die])
    """
    assert python(code, store).wait() == -9
    killed = cli_json("sync", "run")[1]["run_id"]
    unaudited = MlflowClient(store).create_run("0", run_name="plain").info.run_id
    options = ["--name", "m", "--env", "helpers:Dial", "--minimum", -9, "--tracking-uri"]
    statuses = [cli("gate", run, *options, store).exit_code for run in (killed, unaudited, "nope")]
    assert statuses == [3, 3, 2]
    assert cli("gate", killed, *options, f"http://127.0.0.1:{free_port()}").exit_code == 2
    with pytest.raises(AuditError, match=r"typo\.db"):
        gate(killed, "m", Dial, tracking_uri="sqlite:///typo.db")
    assert versions(store) == 0 and not Path("typo.db").exists()


@pytest.mark.heavy
def test_a_kill_during_promotion_can_be_resumed(store, monkeypatch):
    code = """
        import os, sys, mlflow, helpers, proxy_audit
        mlflow.MlflowClient.set_registered_model_alias = lambda *_: os.kill(os.getpid(), 9)
        run_id, store = sys.argv[1:]
        proxy_audit.gate(run_id, "m", helpers.Dial, minimum=-5, margin=1, tracking_uri=store)
    """
    run_id = trained(store, steps=600)
    assert python(code, run_id, store).wait() == -9 and champion(store) is None
    monkeypatch.setattr(registry, "STALE_LOCK_SECONDS", 0.5)
    decision = gate(run_id, "m", Dial, minimum=-5, margin=1, tracking_uri=store)
    assert decision.version == "1" == champion(store)
    assert [model.name for model in MlflowClient(store, store).search_registered_models()] == ["m"]


def test_of_two_gates_at_once_the_weaker_cannot_displace_the_stronger(server):
    name = f"race-{os.urandom(4).hex()}"
    decisions = []
    strong = trained(server)
    weak = trained(server, steps=400)
    judged = threading.Event()
    crowned = threading.Event()

    class Slow(Dial):
        def step(self, action):
            judged.set()  # This gate has seen that there is no champion.
            crowned.wait()
            return super().step(action)

    slow = threading.Thread(
        target=lambda: decisions.append(
            gate(weak, name, Slow, minimum=-2, margin=0.2, tracking_uri=server)
        )
    )
    slow.start()
    judged.wait(60)
    try:
        assert gate(strong, name, Dial, tracking_uri=server).version == "1"
    finally:
        crowned.set()
        slow.join()
    assert decisions[0].decision == "refused"
    assert champion(server, name) == "1" and versions(server, name) == 1


def test_a_broken_constraint_is_refused_whatever_the_minimum(store):
    objective = ConSat(lambda step: step.reward, subject_to=AtMost("cost", 1.8))
    run_id = trained(store, Dial, 4000, true_reward=objective, eval_env=Dial)
    assert (
        gate(run_id, "m", Dial, minimum=-100, margin=100, tracking_uri=store).decision == "refused"
    )
    assert gate(run_id, "m", Dial, "best", minimum=-100, tracking_uri=store).passed


def with_dict_obs():
    env = Walk()
    space = gym.spaces.Dict({"x": env.observation_space, "y": env.observation_space})
    return gym.wrappers.TransformObservation(env, lambda obs: {"x": obs, "y": obs / 2}, space)


@pytest.mark.parametrize(
    ("algorithm", "make"),
    [("PPO", with_dict_obs), ("DQN", Walk), ("MaskablePPO", Walk), ("RecurrentPPO", Walk)],
)
def test_a_promoted_policy_acts_on_raw_observations(algorithm, make, store):
    model = small_model(algorithm, make, normalise=True)
    run_id = audited(model, 400, tracking_uri=store).run_id
    assert gate(run_id, "m", make, minimum=-100, margin=100, tracking_uri=store).passed
    mlflow.set_tracking_uri(store)
    served = mlflow.pyfunc.load_model("models:/m@champion")
    env = make()
    state = None
    env.observation_space.seed(0)
    for step in range(20):
        obs = env.observation_space.sample()
        extras = {
            "MaskablePPO": {"action_masks": np.array([0, 1, 1], bool)},
            "RecurrentPPO": {"episode_start": np.array([step == 0])},
        }.get(algorithm, {})
        action, state = model.predict(
            model.get_vec_normalize_env().normalize_obs(obs), state, deterministic=True, **extras
        )
        assert served.predict({"obs": obs, **extras} if extras else obs) == action


def test_an_audit_is_gated_in_the_store_that_it_was_sent_to(store):
    elsewhere = Path("mlflow.db").rename("elsewhere.db")
    audit = audited(dial_model(honest_dial), 3000, tracking_uri=f"sqlite:///{elsewhere}")
    assert gate(audit, "m", honest_dial, dry_run=True).passed
