"""Putting a run folder back that was moved or deleted while its run was live."""

import os
from contextlib import suppress
from pathlib import Path

from proxy_audit.journal.json_lines import JOURNAL_FILE


class OpenFolder:
    """A handle that follows the folder wherever it is moved on its disk."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        # Windows has no such handle, and does not let a folder with open files be moved.
        self._handle = os.open(run_dir, os.O_RDONLY) if hasattr(os, "fwalk") else None

    def link_files_back(self) -> None:
        """Snapshots, episodes and films never change, so hard links do, and take no room."""
        if self._handle is None:
            return
        for folder, _, names, handle in os.fwalk(dir_fd=self._handle):
            (target := self._run_dir / folder).mkdir(parents=True, exist_ok=True)
            for name in names:
                if name != JOURNAL_FILE and not name.endswith((".lock", ".lease")):
                    with suppress(OSError):  # a snapshot that is missing counts as lost
                        os.link(name, target / name, src_dir_fd=handle)

    def close(self) -> None:
        handle = self._handle
        self._handle = None
        if handle is not None:
            os.close(handle)
