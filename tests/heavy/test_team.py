"""A server with logins, artifacts in an S3-compatible store, and a Ray cluster."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import mlflow
import pytest
from chores import GOOD, HACKED, OBS, WORK, Chores, planned
from helpers import audited, cli
from mlflow import MlflowClient
from sweeps import ray_cluster, write_plan

from proxy_audit import AuditError, AuditWarning, check_champion, gate
from proxy_audit.gating import registry

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("team")]


def as_user(team, user):
    return patch.dict(os.environ, team.login(user) | {"MLFLOW_EXPERIMENT_NAME": user})


def test_a_model_is_audited_gated_and_loaded_with_a_login(team, object_store):
    mlflow.set_tracking_uri(team.uri)
    with as_user(team, "trainer"):
        audit = audited(planned(HACKED), 2400, track=True)
        assert gate(audit.run_id, "chores", Chores).decision == "refused"
        assert gate(audit.run_id, "chores", Chores, "best", minimum=0.9).version == "1"
    with as_user(team, "colleague"):
        assert check_champion("chores").passed
        assert mlflow.pyfunc.load_model("models:/chores@champion").predict(OBS) == WORK
        with pytest.raises(AuditError, match="who may edit"):
            gate(audit.run_id, "chores", Chores, "best")
    assert any(each.key.endswith("best/model.zip") for each in object_store.bucket.objects.all())
    assert "password" not in (audit.run_dir / "mlflow.json").read_text()


def test_without_a_login_training_goes_on_and_sync_catches_up(team):
    with pytest.warns(AuditWarning, match="proxy-audit sync"):
        audit = audited(planned(GOOD), 640, tracking_uri=team.uri)
    refused = cli("sync", audit.run_dir)
    assert refused.exit_code == 2 and "MLFLOW_TRACKING_USERNAME" in refused.stderr
    with as_user(team, "trainer"):
        assert cli("sync", audit.run_dir).exit_code == 0


def test_another_users_stale_lock_ends_the_gate_with_its_cause(team, monkeypatch):
    monkeypatch.setattr(registry, "STALE_LOCK_SECONDS", 1)
    with as_user(team, "colleague"):
        MlflowClient(team.uri).create_registered_model("locked.gate-lock")
    with as_user(team, "trainer"), pytest.raises(AuditError, match=r"locked\.gate-lock.*owner"):
        run_id = audited(planned(GOOD), 1200, tracking_uri=team.uri).run_id
        gate(run_id, "locked", Chores, tracking_uri=team.uri)


def test_artifacts_go_straight_to_the_object_store(object_store, store):
    mlflow.set_tracking_uri(store)
    experiment = MlflowClient().create_experiment("direct", "s3://artifacts/direct")
    with patch.dict(os.environ, object_store.settings | {"MLFLOW_EXPERIMENT_ID": experiment}):
        assert gate(audited(planned(GOOD), 1200, track=True).run_id, "m", Chores).passed
        assert mlflow.pyfunc.load_model("models:/m@champion").predict(OBS) == WORK
        keys = [each.key for each in object_store.bucket.objects.filter(Prefix="direct")]
        object_store.bucket.put_object(
            Key=next(k for k in keys if k.endswith("policy/model.zip")), Body=b"swapped"
        )
        assert check_champion("m").decision == "refused"


def test_a_clusters_workers_get_the_login_and_log_it_nowhere(team, tmp_path):
    login = team.login("trainer")
    with ray_cluster(tmp_path) as (address, env):

        def sweep(code="pass", **changes):
            main = f"{code}; from proxy_audit.cli import main; main()"
            command = [sys.executable, "-c", main, "sweep", write_plan(**changes), "--json"]
            settings = env | login | {"MLFLOW_EXPERIMENT_NAME": "trainer"}
            options = ["--address", address, "--tracking-uri", team.uri]
            return subprocess.run(command + options, env=settings, capture_output=True, text=True)

        done = sweep(seeds=1, steps=600)
        assert done.returncode == 0 and not json.loads(done.stdout)["lost"], done.stderr
        logs = [file.read_bytes() for file in Path(env["RAY_LOGS"]).rglob("*") if file.is_file()]
        password = login["MLFLOW_TRACKING_PASSWORD"]
        assert len(logs) > 10 and not any(password.encode() in each for each in logs)
        assert password not in done.stdout + done.stderr
        impatient = "from proxy_audit.sweeps import driver; driver.NODE_SECONDS = 1"
        stuck = sweep(impatient, name="gpus", gpus=8)
        assert stuck.returncode == 2 and "no node has that many" in stuck.stderr
