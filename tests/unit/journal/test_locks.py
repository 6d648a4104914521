"""A file system without `flock`, as on some clusters."""

import errno
import fcntl
from pathlib import Path

from helpers import python

from proxy_audit.journal import locks


def test_without_flock_a_run_is_live_until_it_is_killed_on_any_node(monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "not implemented")

    code = """
        import socket, sys
        from pathlib import Path
        socket.gethostname = lambda: "another-node"
        from proxy_audit.journal import locks
        locks.LEASE_SECONDS, locks._has_system_locks = 1.5, lambda folder: False
        with locks.folder_lock(Path()):
            print(flush=True)
            sys.stdin.read()
    """
    monkeypatch.setattr(fcntl, "flock", no_flock)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.5)
    with python(code, stdin=-1, stdout=-1) as run:
        run.stdout.readline()
        assert locks.is_live(Path())
        run.kill()
    assert not locks.is_live(Path())
