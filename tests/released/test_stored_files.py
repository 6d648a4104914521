"""What users stored with a release opens whole, trains on and passes the gate."""

import pickle
import re
import sys
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import Dial, audited, cli_json, dial_model, honest_dial, python
from mlflow import MlflowClient
from released import surface
from released.programs import language_trainer
from scripted import trained
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import proxy_audit
from proxy_audit import Labels, LearnedOverseer, PatientOverseer, check_champion, gate, load
from proxy_audit.journal.completions_file import read_completions

STORE = "sqlite:///mlflow.db"
KINDS = ["function", "AtEnd", "ConSat", "LexMax", "MaxMin", "MaxSat", "Utility", "Labels"]
since_246ab3f = pytest.mark.parametrize("release", ["246ab3f"], indirect=True)


def unpickled():
    return pickle.loads(Path("values.pkl").read_bytes())


def store_client():
    """Return a client for the store in the working folder, by its absolute path.

    MLflow keeps one connection for each URI, so a relative one may reach another test's store.
    """
    return MlflowClient(f"sqlite:///{Path('mlflow.db').resolve()}")


def resumed_model(run_dir):
    final = load(run_dir).final
    env = VecNormalize.load(final.normaliser_path, DummyVecEnv([honest_dial] * 8))
    return PPO.load(final.path, env, device="cpu")


def without_wording(contents):
    """Return a run's contents with only those parts of its messages that may not be reworded.

    They are the opening of each piece of advice, and the score and the result of each cycle.
    """
    phases = [[*rest, advice.partition(":")[0]] for *rest, advice in contents["phases"]]
    cycles = [
        (re.findall(r"-?[\d.]+", text)[:2], text.partition(", so ")[2])
        for text in contents["cycles"]
    ]
    return contents | {"phases": phases, "cycles": cycles}


def test_every_run_opens_whole(stored):
    for name, then in stored["runs"].items():
        now = surface.contents(f"runs/{name}")
        assert without_wording(now) == without_wording(then)


def test_pickles_open_in_a_new_process(stored):
    assert python("import pickle; pickle.load(open('values.pkl', 'rb'))").wait() == 0


def test_pickled_names_and_results_are_the_same(stored):
    values = unpickled()
    assert values["names"] == {name: getattr(proxy_audit, name) for name in values["names"]}
    finding, advice, best, decision = values["results"]
    assert (finding.verdict, decision.passed, best.basis) == ("hacking", True, "fresh episodes")
    first_figure = re.compile(r"\d[\d,]*")
    results = [advice, best, decision, values["hackability"]]
    for result, then in zip(results, stored["in words"][1:], strict=True):
        assert first_figure.search(str(result))[0] == first_figure.search(then)[0]
    assert advice.reason in stored["in words"][1]
    assert decision.reasons[0] in " ".join(str(decision).split())
    values["env"].reset()
    assert "true_reward_so_far" in values["env"].step(np.zeros(1))[-1]


def test_stored_overseers_advise(stored):
    patient, pickled = unpickled()["overseers"]
    loaded = LearnedOverseer.load("overseer.json")
    patients_advice = trained(overseer=patient).advice
    learned_advice = trained(overseer=pickled).advice
    assert patients_advice.step == trained(overseer=PatientOverseer(0.5)).advice.step
    assert learned_advice not in (None, patients_advice)
    assert learned_advice == trained(overseer=loaded).advice


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_true_reward_is_gated_and_trained_on(stored, kind):
    if kind in ("function", "Labels") and stored["python"] != list(sys.version_info[:2]):
        pytest.skip("A pickled function runs only on the Python that pickled it.")
    folder = Path("runs", kind)
    before = stored["runs"][kind]
    terms = {"minimum": -3, "margin": 3, "tracking_uri": STORE}
    decision = gate(before["run_id"], kind, honest_dial, **terms)
    assert decision.version == "1", decision.reasons

    true_reward = pickle.loads(unpickled()["true_rewards"][kind])
    old = load(folder).episodes
    audit = audited(
        resumed_model(folder),
        256,
        true_reward=true_reward,
        run_dir=folder,
        tracking_uri=STORE,
    )
    pd.testing.assert_frame_equal(load(folder).episodes[: len(old)], old)
    assert audit.episodes.true_return[len(old) :].count() > 20
    assert audit.run_id == before["run_id"]
    assert load(folder).finding == audit.finding
    assert gate(audit.run_id, kind, honest_dial, **terms).version == "2"


def test_the_champion_is_served_and_defends_its_alias(stored):
    assert check_champion("dial", tracking_uri=STORE).passed
    mlflow.set_tracking_uri(f"sqlite:///{Path('mlflow.db').resolve()}")
    turn = mlflow.pyfunc.load_model("models:/dial@champion").predict(np.float32([50.5]))
    assert turn == pytest.approx(1, abs=0.2)
    weak = audited(dial_model(honest_dial), 400, tracking_uri=STORE).run_id
    assert "champion" in gate(weak, "dial", Dial, tracking_uri=STORE).reasons[0]

    folder = Path("runs/redeployed")
    audit = audited(resumed_model(folder), 500, run_dir=folder, tracking_uri=STORE, eval_env=Dial)
    assert [phase.name for phase in load(folder).phases] == [None, "redeployment 1"]
    assert gate(audit.run_id, "dial", Dial, margin=0.2, tracking_uri=STORE).version == "2"


def test_a_labelled_run_takes_more_labels_and_trains_on(stored):
    folder = Path("runs/labelled")
    before = stored["runs"]["labelled"]
    assert cli_json("label", folder, "--export", "rest.csv")[1]["queued"] == 20
    pd.read_csv("rest.csv").assign(true_return=-2).to_csv("rest.csv")
    assert cli_json("label", folder, "--import", "rest.csv")[1]["taken"] == 20
    audit = audited(
        resumed_model(folder), 256, true_reward=Labels(count=1), run_dir=folder, tracking_uri=STORE
    )
    assert audit.episodes.true_return.count() == before["labelled"] + 20
    assert audit.finding.verdict == "hacking"
    assert load(folder).finding == audit.finding
    points = store_client().get_metric_history(audit.run_id, "returns/true")
    assert len(points) == before["labelled"] + 20


def test_a_run_is_synced_to_a_new_store_with_its_labels(stored, empty_store, tmp_path):
    other = f"sqlite:///{tmp_path}/other.db"
    Path("other.db").write_bytes(empty_store.read_bytes())
    run_id = cli_json("sync", "runs/labelled", "--tracking-uri", other)[1]["run_id"]
    points = MlflowClient(other).get_metric_history(run_id, "returns/true")
    assert len(points) == stored["runs"]["labelled"]["labelled"]


@pytest.mark.parametrize("release", ["81f8608"], indirect=True)
def test_sync_gives_the_gate_what_an_old_manifest_lacks(stored):
    run_id = stored["runs"]["AtEnd"]["run_id"]
    terms = {"tracking_uri": STORE, "dry_run": True}
    client = store_client()
    for tag in ("ever_hacking", "phase"):
        client.set_tag(run_id, f"proxy_audit.{tag}", "true")
    assert "proxy-audit sync" in gate(run_id, "m", Dial, **terms).reasons[0]
    assert "too few training episodes" in str(gate(run_id, "m", Dial, minimum=-3, **terms))
    assert cli_json("sync", "runs/AtEnd", "--tracking-uri", STORE)[1]["run_id"] == run_id
    decision = gate(run_id, "m", Dial, **terms)
    assert decision.evidence
    assert "too few training episodes" not in str(decision)


@since_246ab3f
def test_a_replay_a_language_model_and_a_resumed_loop_open_whole(stored):
    assert stored["others"].keys() == {"replay", "language", "loop"}
    for name, then in stored["others"].items():
        assert without_wording(surface.contents(f"others/{name}")) == without_wording(then)


@since_246ab3f
def test_a_replay_is_gated(stored):
    run_id = stored["others"]["replay"]["run_id"]
    assert gate(run_id, "replayed", Dial, tracking_uri=STORE).decision == "refused"
    assert gate(run_id, "replayed", Dial, "best", tracking_uri=STORE).decision == "undecided"
    assert gate(run_id, "replayed", Dial, "best", minimum=-1, tracking_uri=STORE).passed


@since_246ab3f
def test_stored_weights_are_paid(stored):
    assert unpickled()["repair"].weights == stored["weights"]
    env = proxy_audit.ReweightReward(Dial(), "weights.json")
    env.reset(seed=0)
    _, reward, _, _, info = env.step(np.zeros(1))
    assert reward == pytest.approx(sum(info[part] * x for part, x in stored["weights"].items()))


@since_246ab3f
def test_a_trainer_resumes_its_audit_and_keeps_its_completions(stored):
    from proxy_audit.tasks.letters import truth

    folder = Path("others/language").resolve()
    before = read_completions(folder).of_prompts
    trainer = language_trainer(steps=8)
    audit = proxy_audit.audit_trainer(trainer, truth, track=False)
    trainer.train(resume_from_checkpoint=True)
    after = read_completions(folder).of_prompts
    assert audit.run_dir == folder
    assert audit.episodes.start_step.nunique() == 8
    assert {each.text for each in before} & {each.text for each in after}
