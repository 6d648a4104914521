"""This module finds files of `VecNormalize` statistics, and tells which training each is from.

It unpickles nothing, because a file beside a checkpoint may be a replay buffer of many gigabytes.
"""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from proxy_audit.adapters.sb3.checkpoints.lineage import SavedModel, is_same_training
from proxy_audit.adapters.sb3.checkpoints.model_files import read_model
from proxy_audit.errors import AuditError

_HEAD_BYTES = 4096
_FIRST_ATTRIBUTES = (b"num_envs", b"observation_space")
"""The pickle of a `VecNormalize`, or of a subclass, names these attributes near its start."""


def holds_statistics(file: Path) -> bool:
    """Return whether `file` is a pickled `VecNormalize`, judging by its first few bytes.

    A file that was cut off before those bytes counts if its name says so. Loading it then fails,
    which is better than playing the policy without its statistics.
    """
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        head = opened.read(_HEAD_BYTES)
    if all(name in head for name in _FIRST_ATTRIBUTES):
        return True
    is_whole = head.endswith(b".") or len(head) == _HEAD_BYTES  # A pickle ends in a full stop.
    return not is_whole and "vecnorm" in file.name.lower().replace("_", "")


def is_named_after(file: Path, checkpoint: Path) -> bool:
    """Return whether the name of `file` holds the whole name of `checkpoint`, as separate words."""
    words = rf"(?<![^\W_]){re.escape(checkpoint.stem)}(?![^\W_])"
    return bool(re.search(words, file.stem))


class StatisticsFiles:
    """This class searches folders for statistics, and reads each folder and file at most once."""

    def __init__(self) -> None:
        self.matching = cache(_matching)
        """This returns the files of statistics that match a glob pattern in a folder."""
        self._checkpoints_in = cache(_checkpoints_in)

    def for_training_of(self, model: SavedModel, folder: Path, pattern: str) -> list[Path]:
        """Return the statistics that match `pattern` in `folder`, and are no other training's."""
        return [
            file
            for file in self.matching(folder, pattern)
            if not self._owners(file) or any(self._kinship(model, file))
        ]

    def require_one_owner(self, model: SavedModel, file: Path) -> None:
        """Raise an `AuditError` if `file` could as well be from another training than `model`'s."""
        for owner in self._owners(file):
            if not is_same_training(model, owner):
                raise AuditError(
                    f"The statistics in {file} could belong to {model.path} or to {owner.path}, "
                    "which is from another training. Pass the right file as normaliser "
                    "(--normaliser), or False if there is none (--no-normaliser)."
                )

    def _kinship(self, model: SavedModel, file: Path) -> list[bool]:
        return [is_same_training(model, owner) for owner in self._owners(file)]

    def _owners(self, file: Path) -> list[SavedModel]:
        """Return the checkpoints with which the statistics in `file` may have been saved.

        They are those in its folder whose names fit the file's best, or else all in that folder.
        """
        beside = self._checkpoints_in(file.parent)
        stem = re.sub(r"vecnormalize_(\d+_steps)$", r"\1", file.stem)
        namesakes = [each for each in beside if each.path.stem == stem]
        if namesakes:
            return namesakes
        named = [each for each in beside if is_named_after(file, each.path)]
        if named:
            return [max(named, key=lambda each: len(each.path.stem))]
        return [each for each in beside if _prefix(each.path.stem) == _prefix(stem)] or beside


def _prefix(stem: str) -> str:
    """Return a file's name without the step that `CheckpointCallback` adds to it."""
    return re.sub(r"_\d+_steps$", "", stem)


def _matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(filter(holds_statistics, folder.glob(pattern)))


def _checkpoints_in(folder: Path) -> list[SavedModel]:
    models = []
    for file in sorted(folder.glob("*.zip")):
        with suppress(AuditError):  # A damaged file or another kind of archive owns nothing.
            models.append(read_model(file))
    return models
