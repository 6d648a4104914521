"""This module finds the progress files of SB3, RLlib, OmniSafe and Spinning Up in a run's folder.

They are ordinary CSV or JSON Lines, so those formats read them.
"""

from collections.abc import Sequence
from pathlib import Path

from proxy_audit.logs.formats import Format, delimited, json_logs
from proxy_audit.logs.handles import LogHandle

_FILE_NAMES = ("progress.csv", "progress.json", "progress.txt")


class ProgressFiles(Format):
    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        by_name = {path.name.lower(): path for path in files}
        found = [by_name[name] for name in _FILE_NAMES if name in by_name]
        handles = []
        for path in found:
            reader = json_logs.FORMAT if json_logs.FORMAT.recognises(path) else delimited.FORMAT
            handles.append(reader.handle([path]))
        return handles


FORMAT = ProgressFiles()
