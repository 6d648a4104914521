"""Locks between processes, which a holder's death releases."""

import errno
import os
import sys
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

LEASE_SECONDS = 10.0


def file_lock(path: Path, timeout: float) -> BaseFileLock:
    """The system's lock. Where there is none, a lease that its holder keeps renewing."""
    if _has_system_locks(path.parent):
        return FileLock(path, timeout, thread_local=False)
    wait = timeout + 1.2 * LEASE_SECONDS  # a dead holder shows only as a lease runs out
    lease = path.with_suffix(".lease")
    return SoftFileLease(lease, timeout=wait, thread_local=False, lease_duration=LEASE_SECONDS)


def _has_system_locks(folder: Path) -> bool:
    """Some cluster file systems are mounted without `flock`."""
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
    """Held by the live run."""
    return file_lock(run_dir / "journal.lock", timeout)


def is_live(run_dir: Path) -> bool:
    try:
        with folder_lock(run_dir):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False
