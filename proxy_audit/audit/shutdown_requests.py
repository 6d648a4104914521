"""This module takes a person's request for a shutdown, from code or from `proxy-audit stop`."""

from pathlib import Path

from proxy_audit.journal.run_folder import SHUTDOWN_FILE
from proxy_audit.records.advice import Advice

LONGEST_REASON = 1000
"""The reason that a person gives to `proxy-audit stop` is cut to this many characters."""


class ShutdownRequests:
    """This class holds a person's request for a shutdown until the training thread takes it."""

    def __init__(self, run_dir: Path) -> None:
        self._reason: str | None = None
        self._file = run_dir / SHUTDOWN_FILE

    def add(self, reason: str) -> None:
        """Ask for a shutdown. Any thread may call this."""
        self._reason = reason

    def is_waiting(self) -> bool:
        return self._reason is not None or self._file.exists()

    def forget_file(self) -> None:
        """Delete any request that `proxy-audit stop` left in the folder for an earlier training."""
        self._file.unlink(missing_ok=True)

    def take(self, episode: int, step: int) -> Advice | None:
        """Remove any waiting request for a shutdown, and return it as an `Advice`, or return None.

        The advice is marked as given at this episode and step.
        """
        if self._file.exists():
            self._reason = self._file.read_text("utf-8", errors="replace")[:LONGEST_REASON].strip()
            self._file.unlink()
        reason = self._reason
        if reason is None:
            return None
        self._reason = None
        words = f"a person asked: {reason}" if reason else "a person asked for it."
        return Advice(words, episode, step)
