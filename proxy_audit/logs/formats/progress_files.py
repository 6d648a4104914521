"""This module finds the progress files of SB3, RLlib, OmniSafe, Spinning Up and Tinker.

They are ordinary CSV or JSON Lines, so those formats read them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from proxy_audit.logs.formats import Format, delimited, json_logs
from proxy_audit.logs.handles import LogHandle

_FILE_NAMES = ("progress.csv", "progress.json", "progress.txt")
_MARKS = {
    "result.json": ("params.json", "params.pkl"),
    "metrics.jsonl": ("config.json", "logs.log", "checkpoints.jsonl"),
}
"""RLlib's and Tinker's logs have common names, so they count only beside one of these files."""


class ProgressFiles(Format):
    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        by_name = {path.name.lower(): path for path in files}
        found = [by_name[name] for name in _FILE_NAMES if name in by_name]
        for name, marks in _MARKS.items():
            if name in by_name and by_name.keys() & marks:
                found.append(by_name[name])
        handles = []
        for path in found:
            reader = json_logs.FORMAT if json_logs.FORMAT.recognises(path) else delimited.FORMAT
            handles.append(reader.handle([path]))
        return handles

    def owns_subfolder(self, folder: Path) -> bool:
        """Return True for a checkpoint of RLlib, and for the rollouts of one step of Tinker."""
        is_numbered = re.fullmatch(r"(checkpoint|iteration)_\d{6}", folder.name)
        return bool(is_numbered) and any((folder.parent / name).is_file() for name in _MARKS)


FORMAT = ProgressFiles()
