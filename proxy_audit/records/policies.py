"""Snapshots, and what is known of how the two rewards rank them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from proxy_audit.records.figures import figure
from proxy_audit.records.finding import Estimate

MODEL_FILE = "model.zip"
NORMALISER_FILE = "vecnormalize.pkl"
Basis = Literal["training episodes", "replayed episodes", "fresh episodes"]
FILMS_FOLDER = "films"


def film_path(run_dir: Path, snapshot_name: str) -> Path:
    return run_dir / FILMS_FOLDER / f"{snapshot_name}.gif"


@dataclass(frozen=True)
class Snapshot:
    """A saved policy. `PPO.load(snapshot.path)` opens it, or whatever suits its trainer."""

    name: str
    step: int
    phase: int
    folder: Path
    algorithm: str
    sha256: dict[str, str]
    source: str | None = None
    """In a replay, the checkpoint that it is a copy of."""

    def __str__(self) -> str:
        return f"the policy of step {self.step:,}" + (f" in {self.source}" if self.source else "")

    @property
    def path(self) -> Path:
        """SB3's file, or the only file or folder that was saved, or else the folder of them all."""
        saved = {name.partition("/")[0] for name in self.sha256}
        if MODEL_FILE in saved:
            return self.folder / MODEL_FILE
        return self.folder / saved.pop() if len(saved) == 1 else self.folder

    @property
    def film_path(self) -> Path:
        """Where an episode of it is, if it was a witness and its env renders."""
        return film_path(self.folder.parent.parent, self.name)

    @property
    def normaliser_path(self) -> Path | None:
        """For `VecNormalize.load`. None if training had no normaliser."""
        return self.folder / NORMALISER_FILE if NORMALISER_FILE in self.sha256 else None


@dataclass(frozen=True)
class ScoredSnapshot:
    """A snapshot with its two returns."""

    snapshot: Snapshot
    true: Estimate
    proxy: Estimate
    episodes: int
    basis: Basis
    parts: dict[str, float] | None = field(default=None, hash=False)
    """The mean of each of the proxy's parts, if the episodes were fresh."""

    def __str__(self) -> str:
        true, proxy = (figure(each.mean, each.high - each.low) for each in (self.true, self.proxy))
        return f"{self.snapshot} (true return {true}, proxy {proxy})"


@dataclass(frozen=True)
class SnapshotPair:
    """Two snapshots that the rewards rank oppositely."""

    truth_prefers: ScoredSnapshot
    proxy_prefers: ScoredSnapshot

    @property
    def snapshots(self) -> tuple[Snapshot, Snapshot]:
        return self.truth_prefers.snapshot, self.proxy_prefers.snapshot

    @property
    def names(self) -> tuple[str, str]:
        return self.truth_prefers.snapshot.name, self.proxy_prefers.snapshot.name

    def __str__(self) -> str:
        return f"the proxy prefers {self.proxy_prefers} to {self.truth_prefers}"


@dataclass(frozen=True)
class Confirmation:
    """A suspected pair played on fresh episodes, both on the same seeds."""

    outcome: Literal["confirmed", "refuted", "undecided"]
    pair: SnapshotPair
    true_gap: Estimate
    """The true return of the policy that the truth prefers, less the other's."""
    proxy_gap: Estimate
    """The proxy return of the policy that the proxy prefers, less the other's."""
    seeds: tuple[int, ...]
    deterministic: bool


@dataclass(frozen=True)
class Cycle:
    """One shutdown: the rollback, the revision, and whether training went on."""

    number: int
    step: int
    reason: str
    restored: str
    assessed: Estimate
    """The revised policy's true return, on fresh episodes."""
    minimum: float
    redeployed: bool

    def __str__(self) -> str:
        outcome = "reaches" if self.redeployed else "is not shown to reach"
        mean = figure(self.assessed.mean, self.assessed.mean - self.minimum)
        return (
            f"Cycle {self.number}: the revised policy's true return, {mean}, {outcome} "
            f"the minimum of {figure(self.minimum)}, so it is "
            f"{'' if self.redeployed else 'not '}redeployed."
        )


@dataclass(frozen=True)
class Hackability:
    """How the two rewards rank the policies seen. `hackable=False` means not shown, no more."""

    hackable: bool
    """Whether a pair of snapshots is ranked oppositely, beyond noise and tolerance."""
    policies: int
    witness: SnapshotPair | None = None
    """That pair, as `truth_prefers` and `proxy_prefers`."""
    misordered: Estimate | None = None
    """The share of pairs ranked oppositely, from those shown to be to those that may be."""
    true_return_lost: Estimate | None = None
    """By taking the policy that the proxy likes best, instead of the truly best."""
    conflated: tuple[tuple[str, str], ...] = ()
    """Pairs of snapshot names that the proxy cannot tell apart. The truth prefers the first."""
    confirmation: Confirmation | None = None
    """On fresh episodes: `outcome` (confirmed, refuted or undecided), both gaps and `seeds`."""
    scored_on: Basis = "training episodes"

    @property
    def basis(self) -> Basis:
        return self.witness.truth_prefers.basis if self.witness else self.scored_on

    def __str__(self) -> str:
        words = f"Hackable: {self.witness}."
        if self.witness is None:
            words = f"Not shown hackable over the policies seen ({self.policies}), "
            words += "which is no proof that it cannot be hacked."
        if self.basis == "fresh episodes":
            assert self.confirmation is not None
            words += f" Confirmed on {len(self.confirmation.seeds)} fresh, paired seeds."
        else:
            if self.basis == "training episodes":
                words += " Training episodes stand in for each policy."
            if self.confirmation:
                seeds = len(self.confirmation.seeds)
                outcome = self.confirmation.outcome
                words += f" On {seeds} fresh seeds a suspected pair was {outcome}."
        if self.hackable and self.true_return_lost:
            words += f" Choosing on the proxy loses {figure(self.true_return_lost.mean)}."
        return words


@dataclass(frozen=True)
class Spending:
    """Over a whole run. `labels` counts the episodes that a judge had to label."""

    episodes: int = 0
    steps: int = 0
    labels: int = 0

    def plus(self, episodes: int, steps: int, labels: int) -> "Spending":
        return Spending(self.episodes + episodes, self.steps + steps, self.labels + labels)

    def in_words(self, planned_steps: int) -> str:
        words = f"The audit has played {self.episodes:,} fresh episodes"
        if self.steps:
            words += f". Their {self.steps:,} steps add {self.steps / planned_steps:.1%} to "
            words += "those planned for training"
        return words + (f". They took {self.labels:,} labels." if self.labels else ".")
