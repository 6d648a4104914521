"""This module has the file locks that keep processes apart. A lock ends when its holder dies.

A run's folder has three. A run holds `journal.lock` while it is live. A command holds `turn.lock`
while it changes the folder's record, and so does a run while it takes the folder. Whoever tries
`journal.lock` holds `probe.lock` for that moment, so that no other process takes it for a live run.
"""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from proxy_audit.errors import AuditError

LEASE_SECONDS = 10.0
"""On a file system without locks, a dead process still seems to hold its lock for this long."""
TURN_SECONDS = 600.0
"""A process waits this long for its turn to write in a run's folder."""
_PROBE_SECONDS = 60.0


def file_lock(path: Path, timeout: float) -> BaseFileLock:
    """Return a lock on `path`, which waits up to `timeout` seconds to be acquired.

    On a file system without locks, the result is a lease, which expires unless its holder keeps
    renewing it. The wait is then longer, so that a dead holder's lease can run out.
    """
    if _has_system_locks(path.parent):
        return FileLock(path, timeout, thread_local=False)
    wait = timeout + 1.2 * LEASE_SECONDS  # A holder's death shows only when its lease runs out.
    lease = path.with_suffix(".lease")
    return SoftFileLease(lease, timeout=wait, thread_local=False, lease_duration=LEASE_SECONDS)


def _has_system_locks(folder: Path) -> bool:
    """Return whether `flock` works in this folder. On some cluster file systems it does not."""
    if sys.platform == "win32":
        return True
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    finally:
        os.close(descriptor)
    return True


def folder_lock(run_dir: Path) -> AbstractContextManager[object]:
    """Mark the run in this folder as live, and return a context at whose end it no longer is.

    If a command is writing in the folder, wait for it. Raise `Timeout` if another run is live.
    """
    with writing_turn(run_dir), _probe_lock(run_dir):
        return _journal_lock(run_dir).acquire()


@contextmanager
def writing_turn(run_dir: Path) -> Iterator[None]:
    """Keep other commands from writing in a run's folder, and runs from starting in it.

    A run that is live already is not held up, so only it may write to the journal.
    """
    with ExitStack() as held:
        try:
            held.enter_context(file_lock(run_dir / "turn.lock", TURN_SECONDS))
        except Timeout:
            raise AuditError(
                f"Another process has been importing labels into {run_dir} for over "
                f"{TURN_SECONDS:g} seconds. Let it finish or end it, and then try again."
            ) from None
        yield


def is_live(run_dir: Path) -> bool:
    """Return whether some process is running the audit in this folder now."""
    try:
        with _probe_lock(run_dir), _journal_lock(run_dir):
            return False
    except Timeout:
        return True
    except OSError:  # The folder is a read-only copy.
        return False


def _journal_lock(run_dir: Path) -> BaseFileLock:
    return file_lock(run_dir / "journal.lock", timeout=0)


def _probe_lock(run_dir: Path) -> BaseFileLock:
    return file_lock(run_dir / "probe.lock", _PROBE_SECONDS)
