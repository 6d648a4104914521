import gc
import io
import os
import shutil
import signal
import sys
from contextlib import redirect_stdout

import pytest
from helpers import ROOT, answers, audited, dial_model, free_port, service, wait_until
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# A job that a script starts in the background ignores Ctrl-C, and so would the tests' commands.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(100_000)  # With the frameworks loaded, collecting took a tenth of the time.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:  # so that one worker starts the server, not each
        if "server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("server"))


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TRACKING_URI", "REGISTRY_URI", "RUN_ID", "EXPERIMENT_ID", "EXPERIMENT_NAME"):
        monkeypatch.delenv(f"MLFLOW_{name}", raising=False)
    yield
    if fluent := sys.modules.get("mlflow"):
        fluent.end_run()
        fluent.set_tracking_uri(None)


@pytest.fixture(autouse=True)
def patient_close(request):
    """A busy machine must not pass for a store in trouble. The unit tests never load MLflow."""
    if not request.path.is_relative_to(ROOT / "tests" / "unit"):
        from proxy_audit.tracking import background

        background.SILENCE_SECONDS = background.CLOSE_SECONDS = 120


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    from proxy_audit.tracking.store import TrackingStore

    store = TrackingStore.at(f"sqlite:///{tmp_path_factory.mktemp('store')}/mlflow.db")
    store.create_if_missing()
    return store.file


@pytest.fixture
def store(empty_store, tmp_path):
    return f"sqlite:///{shutil.copy(empty_store, tmp_path / 'mlflow.db')}"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """CI's server on PostgreSQL, or else one on SQLite."""
    if uri := os.environ.get("PROXY_AUDIT_TEST_SERVER"):
        wait_until(lambda: answers(f"{uri}/health"), 240)
        yield uri
        return
    uri = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    settings = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with service(command, f"{uri}/health", tmp_path_factory.mktemp("server"), settings):
        yield uri


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        page = browser.new_page(viewport={"width": 1500, "height": 950})
        page.set_default_timeout(90_000)
        page.context.route(
            lambda url: url.startswith("http") and "//127.0.0.1" not in url,
            lambda route: route.abort(),
        )
        yield page
        browser.close()


@pytest.fixture(scope="session")
def hacked_run(tmp_path_factory):
    """One real hack with the default audit, and what it printed. Tests only read it."""
    model = dial_model()
    printed = io.StringIO()
    with redirect_stdout(printed):
        audit = audited(model, 5000, verbose=1, run_dir=tmp_path_factory.mktemp("hacked"))
    return model, audit, printed.getvalue()
