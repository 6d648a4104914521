"""This module rolls a loop's policy back, through the user's `load_policy`."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from proxy_audit.adapters.gymnasium.policy_functions import FunctionSaver, SavePolicy
from proxy_audit.randomness import generators_preserved
from proxy_audit.records.policies import Snapshot
from proxy_audit.snapshots.snapshot_files import require_intact

LoadPolicy = Callable[[Path], object]
"""A function of this type loads what `save_policy` wrote into the policy that is being trained."""


class RestoringSaver(FunctionSaver):
    """This class saves policies with `save_policy`, and loads them with `load_policy`."""

    def __init__(self, save: SavePolicy, load: LoadPolicy) -> None:
        super().__init__(save)
        self._load = load

    def restore(self, snapshot: Snapshot) -> None:
        """Load a snapshot. If that fails partway, put the current policy back and raise."""
        require_intact(snapshot)
        with TemporaryDirectory() as spare, generators_preserved():
            self.save(Path(spare))
            try:
                self._load(snapshot.path)
            except BaseException:
                self._load(Path(spare, snapshot.path.relative_to(snapshot.folder)))
                raise
