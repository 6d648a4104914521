"""The episodes that a replay has played so far, from which an interrupted one resumes."""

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
    """Makes the folder, and removes it again if nothing is left in it."""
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
        """`identity` stands for the checkpoints and the settings. The caller holds the folder."""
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
        elif taken := [
            x for x in (JOURNAL_FILE, SNAPSHOTS_FOLDER, PLAYED_FOLDER) if (run_dir / x).exists()
        ]:
            raise AuditError(f"{run_dir} already has {taken[0]}. Give the replay a new run_dir.")
        else:
            write_atomically(path, json.dumps(about))

    def clear_the_rest(self) -> None:
        """All else in an unfinished replay's folder follows from these episodes."""
        (self._run_dir / JOURNAL_FILE).unlink(missing_ok=True)
        shutil.rmtree(self._run_dir / SNAPSHOTS_FOLDER, ignore_errors=True)

    def leave_if_unused(self) -> None:
        """So that a call that failed at once, on a misspelt key say, can be corrected."""
        if not self.played.exists() and not is_finished(self._run_dir):
            self.clear_the_rest()
            (self._run_dir / REPLAY_FILE).unlink(missing_ok=True)
