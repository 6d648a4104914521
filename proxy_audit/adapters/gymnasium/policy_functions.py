"""These classes save, load and evaluate policies through functions that the user gives."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

from proxy_audit.audit.contract import Lineage
from proxy_audit.envs.rewards import RewardSources
from proxy_audit.errors import AuditError
from proxy_audit.evaluation.players import Batch, Meter, PolicyPlayer
from proxy_audit.randomness import generators_preserved, seed_generators
from proxy_audit.records.episodes import Event
from proxy_audit.records.objectives import Utility
from proxy_audit.records.policies import Snapshot
from proxy_audit.records.validation import as_returns
from proxy_audit.snapshots.saver import SaveSizes
from proxy_audit.snapshots.snapshot_files import require_intact, write_snapshot

SavePolicy = Callable[[Path], object]
"""A function of this type writes the current policy to a path, as a file or as a folder."""
LoadPolicy = Callable[[Path], object]
"""A function of this type loads what `save_policy` wrote into the policy that is being trained."""
PlayPolicy = Callable[[Path, list[int], bool], Iterable[tuple[float, Any]]]
"""A function of this type evaluates a saved policy.

It takes the policy's path, some seeds, and whether to act deterministically. It yields the proxy
return and the true return of one episode for each seed.
"""


class FunctionSaver:
    """This class saves policies with `save_policy`, and loads them with `load_policy` if given."""

    algorithm = "save_policy"

    def __init__(self, save: SavePolicy, load: LoadPolicy | None = None) -> None:
        self._save = save
        self._load = load

    def sizes(self) -> SaveSizes:
        return SaveSizes(0, 0)  # The size of the last snapshot is then used as the estimate.

    def save(self, folder: Path) -> None:
        with generators_preserved():
            self._save(folder / "policy")

    def restore(self, snapshot: Snapshot) -> None:
        if self._load is None:
            raise AuditError(f"Only the loop can load a policy. This one is at {snapshot.path}.")
        require_intact(snapshot)
        with tempfile.TemporaryDirectory() as spare, generators_preserved():
            self.save(Path(spare))
            try:
                self._load(snapshot.path)
            except BaseException:  # A load that fails partway must not leave a mixed policy.
                self._load(Path(spare, snapshot.path.relative_to(snapshot.folder)))
                raise

    def lineage(self) -> Lineage:
        """Return a `Lineage` that knows the current policy by the files that it saves.

        The user's own checkpoints carry no mark, so only a snapshot's policy counts as resumed.
        """

        @cache
        def hashes() -> dict[str, str]:
            with tempfile.TemporaryDirectory() as scratch:
                return write_snapshot(Path(scratch, "policy"), self.save)

        return Lineage({}, lambda snapshot: snapshot.sha256 == hashes())


class FunctionPlayer(PolicyPlayer):
    """This class evaluates saved policies by calling the user's `play_policy`."""

    def __init__(self, play: PlayPolicy, rewards: RewardSources) -> None:
        self._play = play
        self._true = rewards.true
        self._scoring = rewards.scoring

    def play(self, batch: Batch) -> list[Event]:
        require_intact(batch.snapshot)
        seeds = list(range(batch.first_seed, batch.first_seed + batch.count))
        with generators_preserved():
            seed_generators(batch.first_seed)
            answers = list(self._play(batch.snapshot.path, seeds, batch.mode == "deterministic"))
        if len(answers) != batch.count or not all(_is_pair(each) for each in answers):
            raise AuditError(
                f"play_policy gave {answers!r:.60} for {batch.count} seeds. It must give a pair "
                "(proxy return, true return) for each seed."
            )
        return [self._episode(*each) for each in answers]

    def open(self, meter: Meter) -> AbstractContextManager["FunctionPlayer"]:
        """Return this player as a context manager, although it has nothing to open or to close."""
        return nullcontext(self)

    def _episode(self, proxy: Any, true: Any) -> Event:
        """Check the two returns that `play_policy` gave for a seed, and make them an episode.

        If the true reward combines several rewards, `true` has one return for each of them.
        """
        returns = [proxy, *true] if self._scoring else [proxy, true]
        proxy, *signals = as_returns("An answer of play_policy", returns).tolist()
        if self._scoring:
            return {"proxy_return": proxy, "true_return": signals[-1], "signals": signals}
        true = self._true.of(signals[0]) if isinstance(self._true, Utility) else signals[0]
        return {"proxy_return": proxy, "true_return": true}


def _is_pair(answer: Any) -> bool:
    return hasattr(answer, "__len__") and len(answer) == 2
