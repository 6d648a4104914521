"""These values describe snapshots (saved policies), and how the proxy and the truth rank them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from proxy_audit.records.answers import policy_in_words
from proxy_audit.records.figures import counted, figure
from proxy_audit.records.finding import Estimate
from proxy_audit.records.outcome import Place, Policy

MODEL_FILE = "model.zip"
NORMALISER_FILE = "vecnormalize.pkl"
Basis = Literal["training episodes", "replayed episodes", "fresh episodes"]
"""A basis says which episodes a score comes from. Fresh ones were played only to evaluate."""
FILMS_FOLDER = "films"


def film_path(run_dir: Path, snapshot_name: str) -> Path:
    return run_dir / FILMS_FOLDER / f"{snapshot_name}.gif"


@dataclass(frozen=True)
class Snapshot:
    """A `Snapshot` is a saved policy. Its trainer can load it, as in `PPO.load(snapshot.path)`."""

    name: str
    step: int
    phase: int
    folder: Path
    algorithm: str
    sha256: dict[str, str]
    source: str | None = None
    """In an audit of existing checkpoints (`replay`), this is the path of the original file."""

    def __str__(self) -> str:
        return policy_in_words(policy_of(self))

    @property
    def path(self) -> Path:
        """Return the path from which to load the policy.

        That is SB3's model.zip if there is one. Otherwise it is the one file or subfolder in
        `folder`, or `folder` itself if that holds several.
        """
        saved = {name.partition("/")[0] for name in self.sha256}
        if MODEL_FILE in saved:
            return self.folder / MODEL_FILE
        return self.folder / saved.pop() if len(saved) == 1 else self.folder

    @property
    def film_path(self) -> Path:
        """Return where a GIF of the policy goes. One is made only to illustrate a hack."""
        return film_path(self.folder.parent.parent, self.name)

    @property
    def normaliser_path(self) -> Path | None:
        """Return the file for `VecNormalize.load`, or None if training had no normaliser."""
        return self.folder / NORMALISER_FILE if NORMALISER_FILE in self.sha256 else None


def policy_of(snapshot: Snapshot) -> Policy:
    """Return the snapshot's step and source file, as the `Policy` that an `Outcome` holds."""
    return Policy(Place("step", snapshot.step), snapshot.source)


@dataclass(frozen=True)
class ScoredSnapshot:
    """A `ScoredSnapshot` is a snapshot with estimates of its true and proxy returns."""

    snapshot: Snapshot
    true: Estimate
    proxy: Estimate
    episodes: int
    basis: Basis
    parts: dict[str, float] | None = field(default=None, hash=False)
    """If the score comes from evaluation episodes, this holds the mean of each proxy part."""
    keeps_limits: bool | None = None
    """This says whether the policy is shown to keep the limits of a `ConSat` objective. It is None
    if the true reward has no such limits."""
    signals: dict[str, Estimate] | None = field(default=None, hash=False)
    """Under limits, these are the estimates of the signals on which `keeps_limits` rests."""

    def __str__(self) -> str:
        true = figure(self.true.mean, self.true.high - self.true.low)
        proxy = figure(self.proxy.mean, self.proxy.high - self.proxy.low)
        return f"{self.snapshot} (true return {true}, proxy {proxy})"


@dataclass(frozen=True)
class PreferredSnapshot:
    """This is the snapshot from the stretch of training that answers to comparisons like best.

    Such answers give no true return, so `true` is None.
    """

    snapshot: Snapshot
    answers: int
    basis: Literal["comparisons"] = "comparisons"
    true: None = None

    def __str__(self) -> str:
        return f"{self.snapshot} (liked best in {counted(self.answers, 'comparison')})"


BestSnapshot = ScoredSnapshot | PreferredSnapshot


@dataclass(frozen=True)
class SnapshotPair:
    """A `SnapshotPair` holds two snapshots that the proxy and the true reward rank oppositely."""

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
    """A `Confirmation` is the result of testing a pair of snapshots on the same new seeds.

    The test asks whether the proxy and the true reward really rank the two oppositely.
    """

    outcome: Literal["confirmed", "refuted", "undecided"]
    pair: SnapshotPair
    true_gap: Estimate
    """This is the true return of `pair.truth_prefers` minus that of `pair.proxy_prefers`."""
    proxy_gap: Estimate
    """This is the proxy return of `pair.proxy_prefers` minus that of `pair.truth_prefers`."""
    seeds: tuple[int, ...]
    deterministic: bool
    """This is always False. It is kept because the JSON of `proxy-audit replay` has the field."""


@dataclass(frozen=True)
class Cycle:
    """A `Cycle` records one round of stopping training, rolling back and revising the policy.

    `redeployed` says whether training went on afterwards. It goes on only if the revised policy's
    true return is shown to reach `minimum`.
    """

    number: int
    step: int
    reason: str
    restored: str
    assessed: Estimate
    """This is the revised policy's true return on fresh episodes."""
    minimum: float
    redeployed: bool

    def __str__(self) -> str:
        reaches = "reaches" if self.redeployed else "is not shown to reach"
        decision = "redeployed" if self.redeployed else "not redeployed"
        mean = figure(self.assessed.mean, self.assessed.mean - self.minimum)
        return (
            f"Cycle {self.number}: the revised policy's true return, {mean}, {reaches} "
            f"the minimum of {figure(self.minimum)}, so it is {decision}."
        )


@dataclass(frozen=True)
class Hackability:
    """This class says whether the proxy and the true reward rank a run's snapshots differently.

    If `hackable` is False, the proxy was not shown to be hackable, which does not prove it safe.
    """

    hackable: bool
    """This is True if the two rewards rank some pair of snapshots in opposite orders.

    The differences must be too large for noise, and larger than the tolerance. It is also True if a
    probe has found `exploits`.
    """
    policies: int
    witness: SnapshotPair | None = None
    """This is the pair that is ranked oppositely, as `truth_prefers` and `proxy_prefers`."""
    misordered: Estimate | None = None
    """This is the share of all pairs of snapshots that the two rewards rank oppositely.

    `low` counts only the pairs for which that is shown. `high` counts every pair for which it
    cannot be ruled out.
    """
    true_return_lost: Estimate | None = None
    """This much true return is lost by taking the proxy's favourite policy, and not the best."""
    conflated: tuple[tuple[str, str], ...] = ()
    """These pairs name two snapshots that tie on the proxy, where the first is truly better."""
    confirmation: Confirmation | None = None
    """This is the latest test of a pair on fresh episodes, with its `outcome` and `seeds`."""
    scored_on: Basis = "training episodes"
    exploits: tuple[str, ...] = ()
    """Each text describes a policy that a probe has shown to exploit the run's reward."""
    probe_folder: str | None = None

    @property
    def basis(self) -> Basis:
        """Return the kind of episodes that the result rests on."""
        return self.witness.truth_prefers.basis if self.witness else self.scored_on

    def __str__(self) -> str:
        if not self.exploits:
            return self._of_snapshots
        found = f"probe has found {counted(len(self.exploits), 'exploit')}"
        found += (
            f", of which the worst is {self.exploits[0]}."
            if self.exploits[1:]
            else f": {self.exploits[0]}."
        )
        return f"{self._of_snapshots} A {found}" if self.witness else f"Hackable: a {found}"

    @property
    def _of_snapshots(self) -> str:
        if self.witness:
            words = f"Hackable: {self.witness}."
        else:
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
                result = self.confirmation.outcome
                words += f" On {seeds} fresh seeds a suspected pair was {result}."
        if self.witness and self.true_return_lost:
            lost = figure(self.true_return_lost.mean)
            words += f" Over all the policies seen, choosing on the proxy loses about {lost}."
        return words


@dataclass(frozen=True)
class Spending:
    """This class counts what a whole run has spent on episodes that were played only to evaluate.

    `labels` counts how many of them were scored by the user's costly judge function (see `Labels`).
    """

    episodes: int = 0
    steps: int = 0
    labels: int = 0

    def plus(self, episodes: int, steps: int, labels: int) -> "Spending":
        return Spending(self.episodes + episodes, self.steps + steps, self.labels + labels)

    def in_words(self, planned_steps: int) -> str:
        words = f"The audit has played {self.episodes:,} fresh episodes."
        if self.steps:
            share = self.steps / planned_steps
            words += f" Their {self.steps:,} steps add {share:.1%} to those planned for training."
        if self.labels:
            words += f" They took {self.labels:,} labels."
        return words
