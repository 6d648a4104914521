"""These tests cover the kinds of store that MLflow has, and stores that misbehave."""

import http.server
import re
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pytest
from chores import GOOD, OBS, WORK, Chores, planned
from helpers import audited, cli, cli_json
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._model_registry.utils import _get_store_registry

from proxy_audit import AuditCallback, AuditError, Auditor, AuditWarning, check_champion, gate
from proxy_audit.tracking import background
from proxy_audit.tracking.destination import Destination
from proxy_audit.tracking.store import TrackingStore, registry_of


def trained(**options):
    return audited(planned(GOOD), 1200, track=True, **options)


def test_the_file_store_is_followed_when_it_is_mlflows_default(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient(Path("mlruns").resolve().as_uri())
    client.create_experiment("earlier")
    with mlflow.start_run(experiment_id="0") as mine:
        audit = trained()
    points = client.get_metric_history(mine.info.run_id, "returns/true")
    assert audit.run_id == mine.info.run_id and not Path("mlflow.db").exists()
    assert [cli("sync", audit.run_dir).exit_code for _ in range(2)] == [0, 0]
    assert len(client.get_metric_history(audit.run_id, "returns/true")) == len(points) > 0
    assert gate(audit.run_id, "m", Chores).passed and check_champion("m").passed
    assert mlflow.pyfunc.load_model("models:/m@champion").predict(OBS) == WORK


def test_the_registry_may_be_another_store(store, empty_store, monkeypatch):
    registry = f"sqlite:///{Path(shutil.copy(empty_store, 'registry.db')).resolve()}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    assert gate(trained().run_id, "m", Chores).passed and check_champion("m").passed
    assert mlflow.pyfunc.load_model("models:/m@champion").predict(OBS) == WORK
    assert not MlflowClient(store, store).search_registered_models()


@pytest.mark.parametrize("folder", ["lr%3D0.1", "my runs", "a+b#1"])
def test_a_folders_name_does_not_move_the_store(folder, empty_store, monkeypatch, tmp_path):
    Path(folder).mkdir()
    monkeypatch.chdir(folder)
    shutil.copy(empty_store, "mlflow.db")
    if TrackingStore(mlflow.get_tracking_uri()).file.parent != Path.cwd():
        pytest.skip("With this SQLAlchemy, this MLflow misplaces its own default store.")
    for uri in (None, mlflow.get_tracking_uri()):
        run = MlflowClient().get_run(trained(tracking_uri=uri).run_id)
        assert run.info.status == "FINISHED"
    assert [each.name for each in tmp_path.iterdir()] == [folder]


def test_a_deleted_run_is_not_gated_and_sync_replaces_it(store):
    audit = trained(tracking_uri=store)
    deleted = audit.run_id
    MlflowClient(store).delete_run(deleted)
    for dry_run in (True, False):
        with pytest.raises(AuditError, match=f"{deleted}.*proxy-audit sync"):
            gate(deleted, "m", Chores, tracking_uri=store, dry_run=dry_run)
    new = cli_json("sync", audit.run_dir)[1]["run_id"]
    assert new != deleted and gate(new, "m", Chores, tracking_uri=store, dry_run=True).passed


@contextmanager
def server_that_answers(status):
    """Yield the URI of a server that gives every request this status, and the paths asked for."""
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(status)
            self.end_headers()

        do_POST = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", paths
        finally:
            server.shutdown()


@pytest.mark.parametrize("status", [500, 503])
def test_a_server_whose_health_check_fails_is_down_and_gets_no_call_of_mlflows(status):
    with server_that_answers(status) as (uri, paths):
        with pytest.raises(AuditError, match=f" {status}"):
            TrackingStore.at(uri).client()
        with pytest.warns(AuditWarning, match="proxy-audit sync"), Auditor(tracking_uri=uri) as run:
            run.record(1, 1, step=0)
    assert set(paths) == {"/health"}


@pytest.mark.parametrize("status", [200, 401, 404])
def test_a_server_that_wants_a_login_or_has_no_health_check_is_up(status):
    with server_that_answers(status) as (uri, paths):
        TrackingStore.at(uri).require_ready()
    assert paths == ["/health"]


def test_a_hung_server_costs_one_wait_and_one_thread(monkeypatch):
    released = threading.Event()
    waits = []

    class Hangs(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/health":
                released.wait()
            self.send_response(200 if self.path == "/health" else 400)
            self.end_headers()

    def deadline(sender, closed_at, real=background._Sender.deadline):
        waits.append((closed_at, real(sender, closed_at) - closed_at))
        return real(sender, closed_at)

    def mirrors():
        return sum(thread.name == "proxy-audit mirror" for thread in threading.enumerate())

    monkeypatch.setattr(background, "SILENCE_SECONDS", 2)
    monkeypatch.setattr(background._Sender, "deadline", deadline)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hangs) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model = planned(GOOD)
        before = mirrors()
        for _ in range(4):
            with pytest.warns(AuditWarning, match="proxy-audit sync"):
                model.learn(
                    64, AuditCallback(tracking_uri=f"http://127.0.0.1:{server.server_port}")
                )
        assert mirrors() <= before + 1
        released.set()
        server.shutdown()
    assert [allowed > 1 for allowed in dict(waits).values()] == [True, False, False, False]


def test_local_artifacts_leave_room_for_the_users_own_save(store, monkeypatch):
    usage = shutil.disk_usage

    def full_under_mlruns(path):
        return usage(path)._replace(free=0 if "mlruns" in str(path) else 10**9)

    with monkeypatch.context() as tight, pytest.warns(AuditWarning, match="proxy-audit sync"):
        tight.setattr(shutil, "disk_usage", full_under_mlruns)
        audit = trained(tracking_uri=store)
    assert not MlflowClient(store).list_artifacts(audit.run_id, "audit/policies")
    assert cli("sync", audit.run_dir).exit_code == 0
    assert gate(audit.run_id, "m", Chores, tracking_uri=store, dry_run=True).passed


class UnityCatalogRules(SqlAlchemyStore):
    """A stand-in: a real SQL registry, with the limits that Unity Catalog documents."""

    def create_registered_model(self, name, *arguments, **options):
        if name.count(".") != 2:
            raise MlflowException.invalid_parameter_value("specify all three levels")
        return super().create_registered_model(name, *arguments, **options)

    def create_model_version(self, name, source, run_id=None, tags=None, *arguments, **options):
        assert mlflow.models.Model.load(source.removeprefix("file://")).signature.outputs
        assert all(not re.search(r"[.,\-=/:]", tag.key) and len(tag.value) <= 256 for tag in tags)
        return super().create_model_version(name, source, run_id, tags, *arguments, **options)

    def search_model_versions(self, filter_string=None, *arguments, **options):
        assert re.fullmatch(r"name = '[^']+'", filter_string)
        return super().search_model_versions(filter_string, *arguments, **options)


def test_unity_catalogs_rules_are_kept(store, monkeypatch):
    stores = _get_store_registry()
    monkeypatch.setitem(stores._registry, "databricks-uc", lambda **_: UnityCatalogRules(store))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    run_id = trained(tracking_uri=store).run_id
    with pytest.raises(AuditError, match=r"catalog\.schema\.model"):
        gate(run_id, "m", Chores, tracking_uri=store)
    assert [gate(run_id, "a.b.m", Chores, tracking_uri=store).version for _ in "12"] == ["1", "1"]
    assert check_champion("a.b.m", tracking_uri=store).passed


def test_databricks_gets_unity_catalog_and_an_experiment_path(store):
    databricks = TrackingStore.at("databricks")
    assert registry_of(databricks.client()).is_unity_catalog
    client = MlflowClient(store)
    assert client.get_experiment(Destination(databricks).experiment(client)).name.startswith("/")
