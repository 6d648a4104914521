"""This module looks after the folder of a replay, which is an audit made by playing checkpoints.

The folder keeps the episodes that have been played, so that an interrupted replay can resume.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from proxy_audit.errors import AuditError
from proxy_audit.journal.json_lines import JOURNAL_FILE, is_finished
from proxy_audit.journal.locks import file_lock
from proxy_audit.journal.run_folder import (
    REPLAY_FILE,
    SNAPSHOTS_FOLDER,
    read_json,
    write_atomically,
)

REPLAY_FORMAT = 1
PLAYED_FOLDER = "played"


@contextmanager
def replay_lock(run_dir: Path) -> Iterator[None]:
    """Create a replay's folder if need be, and lock it for a `with` block.

    If the folder was created here and is still empty when the block ends, it is removed.
    """
    path = run_dir / "replay.lock"
    is_new = not run_dir.exists()
    try:
        run_dir.mkdir(parents=True, exist_ok=True)
        held = file_lock(path, timeout=0).acquire()
    except Timeout:
        raise AuditError(f"Another replay is using {run_dir}. Wait for it to end.") from None
    except OSError as error:
        raise AuditError(f"Cannot use {run_dir} as run_dir: {error}.") from None
    try:
        with held:
            yield
    finally:
        if is_new and set(run_dir.iterdir()) <= {path}:
            shutil.rmtree(run_dir, ignore_errors=True)


class ReplayFolder:
    """This class claims a run folder for one replay, so that only the same replay resumes in it."""

    def __init__(self, run_dir: Path, identity: str) -> None:
        """Claim the folder for the replay whose checkpoints and settings hash to `identity`.

        The caller must hold `replay_lock`.
        """
        self._run_dir = run_dir
        self.played = run_dir / PLAYED_FOLDER
        about = {"format": REPLAY_FORMAT, "identity": identity}
        path = run_dir / REPLAY_FILE
        if path.exists():
            if read_json(path) != about:
                raise AuditError(
                    f"{run_dir} holds a replay of other checkpoints, with other settings or by a "
                    "later release. Give this one a run_dir of its own."
                )
            return
        for name in (JOURNAL_FILE, SNAPSHOTS_FOLDER, PLAYED_FOLDER):
            if (run_dir / name).exists():
                raise AuditError(f"{run_dir} already has {name}. Give the replay a new run_dir.")
        write_atomically(path, json.dumps(about))

    def clear_the_rest(self) -> None:
        """Delete an unfinished replay's journal and snapshots, but keep the episodes it played."""
        (self._run_dir / JOURNAL_FILE).unlink(missing_ok=True)
        shutil.rmtree(self._run_dir / SNAPSHOTS_FOLDER, ignore_errors=True)

    def leave_if_unused(self) -> None:
        """If no episode was played, release the folder so that another replay can use it."""
        if not self.played.exists() and not is_finished(self._run_dir):
            self.clear_the_rest()
            (self._run_dir / REPLAY_FILE).unlink(missing_ok=True)
