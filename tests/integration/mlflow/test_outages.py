"""These tests count the tries and the waits that a store costs when it stops answering."""

import atexit
import http.server
import socketserver
import threading
from contextlib import contextmanager

import pytest
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES as RETRIES

from proxy_audit import AuditError, Auditor, AuditWarning, check_champion
from proxy_audit.tracking import background, patience, store as store_module


@pytest.fixture(autouse=True)
def mlflows_own_retries(monkeypatch):
    monkeypatch.delenv(RETRIES.name, raising=False)  # A command in another test may have set it.


@contextmanager
def failing_store(kind, fault):
    """Yield the URI of a store that hangs or drops each call, and the list of calls that it got.

    A server passes its health check, and fails only in the call that follows.
    """
    calls = []
    released = threading.Event()

    def fail():
        calls.append(fault)
        if fault == "hangs":
            released.wait()

    class Database(socketserver.BaseRequestHandler):
        def handle(self):
            fail()

    class Server(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/health":
                return fail()
            self.send_response(200)
            self.end_headers()

    handler = Database if kind == "database" else Server
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = f"127.0.0.1:{server.server_address[1]}"
        database = f"postgresql+psycopg2://{place}/db?sslmode=disable&gssencmode=disable"
        try:
            yield (database if kind == "database" else f"http://{place}"), calls
        finally:
            released.set()
            server.shutdown()


@pytest.mark.parametrize("fault", ["hangs", "drops"])
@pytest.mark.parametrize(("kind", "tries"), [("database", 1), ("server", 2)])
def test_a_call_gives_up_without_mlflows_long_retries(kind, tries, fault, monkeypatch):
    monkeypatch.setattr(patience, "CALL_SECONDS", 1)
    monkeypatch.setattr(store_module, "PROBE_SECONDS", 2)
    with failing_store(kind, fault) as (uri, calls), pytest.raises(AuditError):
        check_champion("m", tracking_uri=uri)
    assert len(calls) == tries


@pytest.mark.parametrize("fault", ["hangs", "drops"])
@pytest.mark.parametrize("kind", ["database", "server"])
def test_nothing_waits_for_the_store_at_exit(kind, fault, monkeypatch):
    handlers = []
    monkeypatch.setattr(background, "SILENCE_SECONDS", 0.3)
    monkeypatch.setattr(atexit, "register", handlers.append)
    with failing_store(kind, fault) as (uri, _):
        with pytest.warns(AuditWarning, match="proxy-audit sync"), Auditor(tracking_uri=uri) as run:
            run.record(1, 1, step=0)
        assert [each for each in handlers if each.__module__ == background.__name__] == []


def test_short_waits_yield_to_the_users_setting_and_leave_other_threads_alone(monkeypatch):
    elsewhere = []
    with patience.short_waits():
        thread = threading.Thread(target=lambda: elsewhere.append(RETRIES.get()))
        thread.start()
        thread.join()
        assert RETRIES.get() == 1
    assert elsewhere == [RETRIES.get()] == [RETRIES.default]
    monkeypatch.setenv(RETRIES.name, "5")
    with patience.short_waits():
        assert RETRIES.get() == 5
