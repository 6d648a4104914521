"""This module has the file locks that keep processes apart. A lock ends when its holder dies."""

import errno
import os
import sys
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 10.0
"""On a file system without locks, a dead process still seems to hold its lock for this long."""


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


def folder_lock(run_dir: Path, timeout: float = 0) -> BaseFileLock:
    """Return the lock that a run holds on its folder for as long as it is writing there."""
    return file_lock(run_dir / "journal.lock", timeout)


def is_live(run_dir: Path) -> bool:
    """Return whether some process is running the audit in this folder now."""
    try:
        with folder_lock(run_dir):
            return False
    except Timeout:
        return True
    except OSError:  # The folder is a read-only copy.
        return False
