"""These tests put secrets in URIs, run the product, and look for them in all that it gives out."""

import json
import logging
import random
import shutil
import socket
import socketserver
import struct
import threading
import traceback
import warnings
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import cloudpickle
import pytest
from chores import GOOD, Chores, planned
from helpers import audited, cli, cli_json
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError
from uri_forms import DATABASE_FORMS, JOINTS, SERVER_FORMS, UNOPENED_FORMS, found_in, random_secret
from urllib3.util import parse_url

from proxy_audit import AuditCallback, AuditError, Auditor, AuditWarning, check_champion, gate
from proxy_audit.tracking import exit_watcher, store as store_module
from proxy_audit.tracking.store import TrackingStore

PLAN = "{name: s, rewards: {a: Dial-v0}, steps: 8, hyperparameters: {n_steps: 8, batch_size: 8}}"


@pytest.fixture
def closed_port():
    """A port that we hold without listening, so that it refuses every connection."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class RefusesLogin(socketserver.StreamRequestHandler):
    """This handler refuses a login as PostgreSQL does, with an error that quotes the client."""

    def handle(self):
        while True:
            (length,) = struct.unpack("!I", self.rfile.read(4))
            body = self.rfile.read(length - 4)
            if length > 8:
                break
            self.wfile.write(b"N")  # It offers no encryption.
        error = b"SFATAL\0C28P01\0Mno login for " + body[4:].replace(b"\0", b" ") + b"\0\0"
        self.wfile.write(b"E" + struct.pack("!I", len(error) + 4) + error)


@pytest.fixture
def refusing_port():
    with socketserver.TCPServer(("127.0.0.1", 0), RefusesLogin) as database:
        threading.Thread(target=database.serve_forever, args=[0.01], daemon=True).start()
        yield database.server_address[1]
        database.shutdown()


@pytest.fixture
def shown(capfd):
    """Yields a list for texts, and a function that returns them with all other output and files."""
    texts = []
    handler = logging.Handler()
    handler.emit = lambda record: texts.append(handler.format(record))
    loggers = [logging.getLogger(), logging.getLogger("mlflow")]

    def everything():
        texts.extend([*capfd.readouterr(), *(str(each.message) for each in warned)])
        for path in Path().rglob("*"):
            texts.extend([str(path), *contents(path)])
        return "\n".join(texts)

    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", AuditWarning)
        for logger in loggers:
            logger.addHandler(handler)
        yield texts, everything
        for logger in loggers:
            logger.removeHandler(handler)


def contents(path):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [archive.read(name).decode("latin-1") for name in archive.namelist()]
    return [path.read_text("latin-1")] if path.is_file() else []


def aimed_at(port, form, secret):
    """Fill in a form. If any parser reads another address in it, it loses its working scheme."""
    uri = form.format(secret=secret, place=f"127.0.0.1:{port}")
    for parse, host in [(urlsplit, "hostname"), (parse_url, "host"), (make_url, "host")]:
        with suppress(ValueError, ArgumentError):
            parsed = parse(uri)
            if (getattr(parsed, host), parsed.port) != ("127.0.0.1", port):
                return uri.replace("+psycopg2", "+nodriver").replace("http://", "unknown://")
    return uri


def random_uris(port, form):
    """Yield URIs of this form: one escaped as it should be, and others with raw characters."""
    rng = random.Random(form)
    for joints, escaped in [(rng.sample(JOINTS, 4), True), (rng.sample(JOINTS[1:7], 2), False)]:
        secret, pieces = random_secret(rng, joints, escaped)
        yield aimed_at(port, form, secret), pieces


@contextmanager
def traceback_kept(texts):
    try:
        yield
    except AuditError:
        texts.append(traceback.format_exc())


def use_everywhere(uri, texts, monkeypatch):
    """Audit a run, and give the URI to the commands, both as an option and as MLflow's setting."""
    with Auditor(tracking_uri=uri) as audit:
        audit.record([1, 2], [1, 2], step=0)
        texts += [str(watcher._process.args) for watcher in exit_watcher._watchers]
    run_id = audit.run_id or "0" * 32
    texts += [repr(TrackingStore.at(uri)), repr(vars(audit._session._publisher))]
    with traceback_kept(texts):
        texts.append(repr(gate(audit, "m", Chores)))
    commands = [
        ["sync", audit.run_dir],
        ["check", f"runs:/{run_id}"],
        ["gate", run_id, "--name=m", "--env=helpers:Dial"],
    ]
    for words in commands:
        texts.append(cli(*words, "--tracking-uri", uri).output)
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "_stores_of_folders", {})
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        texts.append(cli("sync", audit.run_dir, "--json").output)
    return audit


def stored_in_mlflow(uri, run_id):
    """Download a run's artifacts to the working folder, and return the rest of the run as text."""
    client = MlflowClient(uri)
    run = client.get_run(run_id)
    Path("downloaded").mkdir(exist_ok=True)
    client.download_artifacts(run_id, "", "downloaded")
    return str([run.to_dictionary(), client.get_experiment(run.info.experiment_id).tags])


@pytest.mark.parametrize("form", [*SERVER_FORMS, *DATABASE_FORMS, *UNOPENED_FORMS])
def test_no_secret_shows_when_the_store_is_down(form, closed_port, shown, monkeypatch):
    texts, everything = shown
    secrets = []
    for uri, pieces in random_uris(closed_port, form):
        assert use_everywhere(uri, texts, monkeypatch).run_id is None
        secrets += pieces
    assert not found_in(everything(), secrets)


@pytest.mark.parametrize("form", DATABASE_FORMS)
def test_no_secret_shows_when_the_database_quotes_it(form, refusing_port, shown, monkeypatch):
    texts, everything = shown
    uri, pieces = next(random_uris(refusing_port, form))
    use_everywhere(uri, texts, monkeypatch)
    assert not found_in(everything(), pieces)


def test_the_rest_of_a_databases_error_is_quoted(refusing_port):
    store = TrackingStore.at(f"postgresql+psycopg2://t0ken@127.0.0.1:{refusing_port}/ours")
    with pytest.raises(AuditError, match=r"no login for user \*\*\* database ours"):
        store.client()


@pytest.mark.parametrize("form", SERVER_FORMS[:3])
def test_no_secret_shows_when_the_server_works(form, server, shown, monkeypatch):
    texts, everything = shown
    rng = random.Random(form)
    secret, pieces = random_secret(rng, JOINTS[1:7], escaped=True)
    uri = form.format(secret=secret, place=urlsplit(server).netloc)
    audit = use_everywhere(uri, texts, monkeypatch)
    texts.append(stored_in_mlflow(server, audit.run_id))
    assert Path("downloaded/audit/report.html").exists()
    assert not found_in(everything(), pieces)


def test_no_secret_shows_in_a_promotion(server, shown):
    texts, everything = shown
    secret, pieces = random_secret(random.Random(0), JOINTS[1:7], escaped=True)
    uri = server.replace("://", f"://user:{secret}@")
    audit = audited(planned(GOOD), 1200, tracking_uri=uri, verbose=1)
    name = f"model-{audit.run_id}"
    decision = gate(audit, name, Chores)
    assert decision.passed and decision.page.startswith(server)
    version = MlflowClient(server).get_model_version(name, decision.version)
    texts += [repr(decision), repr(version), stored_in_mlflow(server, audit.run_id)]
    assert not found_in(everything(), pieces)


@pytest.mark.parametrize("form", [*SERVER_FORMS[:4], *DATABASE_FORMS[:4], *UNOPENED_FORMS[3:8]])
def test_no_secret_of_the_registry_shows(
    form, store, refusing_port, closed_port, shown, monkeypatch
):
    texts, everything = shown
    port = refusing_port if form in DATABASE_FORMS else closed_port
    uri, pieces = next(random_uris(port, form))
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", uri)
    with traceback_kept(texts):
        check_champion("m", tracking_uri=store)
    assert texts and not found_in(everything(), pieces)


def test_no_secret_of_an_artifacts_uri_shows(store, closed_port, shown, monkeypatch):
    texts, everything = shown
    secret, pieces = random_secret(random.Random(0), ["/"], escaped=True)
    location = f"http://user:{secret}@127.0.0.1:{closed_port}/files?sig={secret}"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", MlflowClient(store).create_experiment("e", location))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with Auditor() as audit:
        audit.record(1, 1, step=0)
    result = cli("sync", audit.run_dir)
    texts.append(result.output)
    Path("mlflow.db").unlink()  # The user has stored the secret there.
    assert result.exit_code == 2 and not found_in(everything(), pieces)


def test_a_pickled_callback_has_no_secret(closed_port):
    secret, pieces = random_secret(random.Random(0), ["/"], escaped=True)
    audit = AuditCallback(tracking_uri=aimed_at(closed_port, DATABASE_FORMS[0], secret))
    texts = [cloudpickle.dumps(audit).decode("latin-1"), repr(audit._session._setup)]
    assert not found_in("".join(texts), pieces)


def test_the_gate_names_missing_artifacts_without_their_secret(store, monkeypatch):
    secret, pieces = random_secret(random.Random(0), [], escaped=True)
    location = f"{Path('files').resolve().as_uri()}?sig={secret}"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", MlflowClient(store).create_experiment("e", location))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    with Auditor() as audit:
        audit.record(1, 1, step=0)
    shutil.rmtree("files")
    decision = gate(audit, "m", Chores)
    assert decision.decision == "undecided" and not found_in(repr(decision), pieces)


@pytest.mark.parametrize("form", ["ray://user:{secret}@{place}", "{place}?token={secret}"])
def test_a_ray_address_with_a_secret_is_refused(form, closed_port):
    secret, pieces = random_secret(random.Random(0), [], escaped=True)
    Path("plan.yml").write_text(PLAN)
    result = cli("sweep", "plan.yml", "--address", aimed_at(closed_port, form, secret))
    assert result.exit_code == 2 and "RAY_AUTH_TOKEN" in result.output
    assert not found_in(result.output, pieces)


def test_mlflows_log_of_a_database_that_fails_later_has_no_secret(closed_port, shown):
    _, everything = shown
    with pytest.raises(AuditError):
        TrackingStore.at(f"postgresql+psycopg2://t0ken@127.0.0.1:{closed_port}/db").client()
    try:
        raise MlflowException("no login for " + "t0" + "ken")
    except MlflowException as error:
        logging.getLogger("mlflow.store.db.utils").exception("Database error: %s", error)
    assert "no login for ***" in everything() and "t0ken" not in everything()


@pytest.fixture
def databases(empty_store, closed_port, monkeypatch, tmp_path):
    """Returns a function that gives the URI of a database which only a private option chooses."""
    from mlflow.store.db import utils

    real = utils.create_sqlalchemy_engine

    def engine(uri):
        url = make_url(uri)
        if url.drivername == "sqlite":
            return real(uri)
        file = tmp_path / f"{url.query['options']}.db"
        if not file.exists():
            shutil.copy(empty_store, file)
        return real(f"sqlite:///{file}")

    monkeypatch.setattr(utils, "create_sqlalchemy_engine", engine)
    monkeypatch.setattr(store_module, "_stores_of_folders", {})
    place = f"127.0.0.1:{closed_port}/{tmp_path.name}"
    return lambda schema, password: f"postgresql+psycopg2://me:{password}@{place}?options={schema}"


def audit_in_another_process(uri):
    with Auditor(tracking_uri=uri, run_dir="run", verbose=0) as audit:
        audit.record(1, 1, step=0)
    store_module._stores_of_folders.clear()
    return audit.run_id


def test_sync_and_a_resume_find_the_store_once_the_secret_is_given_again(databases, monkeypatch):
    run_id = audit_in_another_process(databases("a", "first"))
    refused = cli("sync", "run")
    assert refused.exit_code == 2 and "MLFLOW_TRACKING_URI" in refused.output
    changed = databases("a", "second")
    assert cli_json("sync", "run", "--tracking-uri", changed) == (0, {"run_id": run_id})
    assert audit_in_another_process(changed) == run_id
    monkeypatch.setenv("MLFLOW_TRACKING_URI", changed)
    assert cli_json("sync", "run") == (0, {"run_id": run_id})
    printed = str(TrackingStore(changed))
    assert cli_json("sync", "run", "--tracking-uri", printed) == (0, {"run_id": run_id})


def test_a_store_that_only_looks_the_same_gets_nothing_unless_it_is_named(databases, monkeypatch):
    run_id = audit_in_another_process(databases("a", "x"))
    other = databases("b", "x")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", other)
    assert cli("sync", "run").exit_code == 2
    assert MlflowClient(other).get_experiment_by_name("proxy-audit") is None
    copy = cli_json("sync", "run", "--tracking-uri", other)[1]["run_id"]
    assert copy != run_id and MlflowClient(other).get_run(copy).info.status == "FINISHED"
    assert cli_json("sync", "run", "--tracking-uri", databases("a", "x"))[1]["run_id"] == run_id


@pytest.mark.parametrize("format", [1, 2])
def test_a_link_from_a_release_opens_and_then_loses_its_secret(format, databases):
    uri = databases("a", "ab/S3CRET")
    run_id = audit_in_another_process(uri)
    link = Path("run/mlflow.json")
    link.write_text(json.dumps(json.loads(link.read_text()) | {"store": uri, "format": format}))
    assert cli_json("sync", "run") == (0, {"run_id": run_id})
    assert "S3CRET" not in link.read_text()
