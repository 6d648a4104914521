"""This module finds the progress files of SB3, RLlib, OmniSafe, Spinning Up and Tinker.

They are ordinary CSV or JSON Lines, so those formats read them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from proxy_audit.logs.formats import Format, delimited, json_logs
from proxy_audit.logs.handles import LogHandle
from proxy_audit.logs.size_limits import MIB

_FILE_NAMES = ("progress.csv", "progress.json", "progress.txt")
_RLLIB_LOG = "result.json"
_TINKER_LOG = "metrics.jsonl"
_BESIDE_TINKER_LOG = ("config.json", "logs.log", "checkpoints.jsonl")


class ProgressFiles(Format):
    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        by_name = {path.name.lower(): path for path in files}
        found = [by_name[name] for name in _FILE_NAMES if name in by_name]
        # These two names are too common to show a trainer's folder by themselves.
        if _RLLIB_LOG in by_name and _is_from_ray(by_name[_RLLIB_LOG]):
            found.append(by_name[_RLLIB_LOG])
        if _TINKER_LOG in by_name and by_name.keys() & _BESIDE_TINKER_LOG:
            found.append(by_name[_TINKER_LOG])
        handles = []
        for path in found:
            reader = json_logs.FORMAT if json_logs.FORMAT.recognises(path) else delimited.FORMAT
            handles.append(reader.handle([path]))
        return handles

    def owns_subfolder(self, folder: Path) -> bool:
        """Return True for a checkpoint of RLlib, and for the rollouts of one step of Tinker."""
        is_numbered = re.fullmatch(r"(checkpoint|iteration)_\d{6}", folder.name)
        logs = [folder.parent / name for name in (_RLLIB_LOG, _TINKER_LOG)]
        return bool(is_numbered) and any(map(Path.is_file, logs))


FORMAT = ProgressFiles()


def _is_from_ray(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"training_iteration"' in file.readline(MIB)
