"""This module opens a folder for review, and serves its page on this machine until Ctrl-C."""

import json
import re
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import Timeout
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from proxy_audit.errors import AuditError
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.opening import load
from proxy_audit.journal.probe_folder import is_probe
from proxy_audit.journal.run_folder import read_json
from proxy_audit.labelling.contests import CONTESTS_FILE
from proxy_audit.reviewing.audit_desks import LabelDesk, PairDesk
from proxy_audit.reviewing.contest_desks import GateDesk, ProbeDesk
from proxy_audit.reviewing.desk import Desk
from proxy_audit.reviewing.web_app import make_app

HOST = "127.0.0.1"
ADDRESS_FILE = "review.json"
"""This file keeps the port and the secret, so that an open page finds a restarted server."""
QUIET_SECONDS = 2.0
"""The journal and the report are brought up to date once no answer has come for this long."""

Say = Callable[[str], None]


def serve(folder: Path, port: int | None, count: int | None, say: Say) -> Desk:
    """Serve a folder's review page until Ctrl-C, and return its desk with all answers delivered.

    `count` is a new limit on the pairs to ask about. `say` gets the page's address, and remarks.
    """
    with ExitStack() as stack:
        make_desk = _desk_maker(folder, count)
        try:
            stack.enter_context(file_lock(folder / "review.lock", timeout=0))
        except Timeout:
            raise AuditError(
                f"{folder} is being reviewed already. Open that page in another tab, or end it."
            ) from None
        desk = make_desk()
        courier = _Courier(desk, say)
        server, secret = _listening(desk, port, courier.note_change)
        stack.callback(courier.finish)
        stack.callback(server.server_close)
        say(f"Open this page, and press Ctrl-C here when you are done:\n{_address(server, secret)}")
        with suppress(KeyboardInterrupt):
            server.serve_forever()
    return desk


def _desk_maker(folder: Path, count: int | None) -> Callable[[], Desk]:
    """Return a function that makes the folder's desk, or raise if there is nothing to review."""
    has_contests = (folder / CONTESTS_FILE).exists()
    if is_probe(folder) and not has_contests:
        raise AuditError(f"The probe in {folder} has left no pairs to compare. Open its report.")
    state = None if has_contests else load(folder)
    if state and state.phase.comparisons:
        return lambda: PairDesk(state, count)
    if count is not None:
        raise AuditError("--count applies only to an audit with Comparisons. Leave it out.")
    if state is None:
        return lambda: ProbeDesk(folder) if is_probe(folder) else GateDesk(folder)
    if state.labels_asked or state.last_start.get("labels"):
        return lambda: LabelDesk(state)
    raise AuditError(
        f"The audit in {folder} has kept no episodes to review. Train with Comparisons() or "
        "Labels() as the true reward. Or have its snapshots play now, with `proxy-audit replay "
        f"{folder / 'snapshots'} --env ENV --compare 100`."
    )


class _QuietHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Log nothing, since a page asks every few seconds, and each address holds the secret."""


def _listening(
    desk: Desk, port: int | None, on_change: Callable[[], None]
) -> tuple[BaseWSGIServer, str]:
    """Return a server that has its port, and the secret of its page."""
    path = desk.folder / ADDRESS_FILE
    stored = read_json(path)
    last: dict[str, Any] = stored if isinstance(stored, dict) else {}
    secret = str(last.get("secret"))
    if not re.fullmatch(r"[0-9a-f]{32}", secret):
        secret = secrets.token_hex(16)
    with _socket(port, last.get("port")) as listener:
        port = listener.getsockname()[1]
        app = make_app(desk, secret, on_change)
        server = make_server(HOST, port, app, True, 1, _QuietHandler, fd=listener.fileno())
    # Other users of the machine may be able to read the run folder.
    path.unlink(missing_ok=True)
    path.touch(mode=0o600)
    path.write_text(json.dumps({"port": port, "secret": secret}), encoding="utf-8")
    return server, secret


def _socket(wanted: int | None, last: Any) -> socket.socket:
    """Listen on the port that the user wants, or else on the last one if it is free, or on any."""
    if wanted is None:
        with suppress(OSError, TypeError, OverflowError):
            return socket.create_server((HOST, last))
    try:
        return socket.create_server((HOST, wanted or 0))
    except OSError as error:
        raise AuditError(f"Cannot listen on port {wanted}: {error}. Give another --port.") from None


def _address(server: BaseWSGIServer, secret: str) -> str:
    return f"http://{HOST}:{server.port}/{secret}/"


class _Courier:
    """A `Courier` has the desk deliver its answers in the background, whenever people pause."""

    def __init__(self, desk: Desk, say: Say) -> None:
        self._desk = desk
        self._say = say
        self._changed = threading.Event()
        self._changed.set()  # A server that was killed may have left answers to deliver.
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def note_change(self) -> None:
        self._changed.set()

    def finish(self) -> None:
        self._stopped.set()
        self._thread.join()
        self._deliver(is_last=True)

    def _run(self) -> None:
        is_due = False
        while not self._stopped.wait(QUIET_SECONDS):
            if self._changed.is_set():
                self._changed.clear()
                is_due = True
            elif is_due:
                is_due = False
                self._deliver(is_last=False)

    def _deliver(self, is_last: bool) -> None:
        try:
            remarks = self._desk.deliver(is_last)
        except (AuditError, OSError) as error:
            remarks = [f"The answers are stored, but the run's record was not updated: {error}"]
        for remark in remarks:
            self._say(remark)
