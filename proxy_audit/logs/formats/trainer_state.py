"""This module finds the logs in the output folder of a Hugging Face trainer.

Its trainer_state.json is a JSON document, so `json_logs.py` reads it. Its events are under runs/.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from proxy_audit.logs.episode_order import natural_order
from proxy_audit.logs.formats import Format, json_logs, tensorboard
from proxy_audit.logs.handles import LogHandle

_FILE_NAME = "trainer_state.json"


class TrainerState(Format):
    def handles_in_folder(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        """Return handles for the folder's trainer_state.json, and for its events."""
        states = self._latest_state(folder, files)
        # TRL may save no checkpoint. Without either mark, runs/ holds runs of their own.
        if not states and not any(folder.glob("completions/completions_*.parquet")):
            return []
        return [*states, *tensorboard.handles_of_attempts(folder / "runs")]

    def _latest_state(self, folder: Path, files: Sequence[Path]) -> list[LogHandle]:
        """Return a handle for the folder's trainer_state.json, or else for its latest checkpoint's.

        Each checkpoint's file has the whole history up to that checkpoint.
        """
        states = [path for path in files if path.name.lower() == _FILE_NAME]
        if not states:
            saved = folder.glob(f"checkpoint-*/{_FILE_NAME}")
            states = [path for path in saved if self.owns_subfolder(path.parent)]
        if not states:
            return []
        latest = max(states, key=lambda path: natural_order(path.parent.name))
        return [json_logs.FORMAT.handle([latest])]

    def owns_subfolder(self, folder: Path) -> bool:
        return bool(re.fullmatch(r"checkpoint-\d+", folder.name))


FORMAT = TrainerState()
