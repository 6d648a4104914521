"""Finding one seed on which the two policies of a witness show their difference."""

from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.players import EpisodeTrace, PolicyPlayer
from proxy_audit.evaluation.questions import new_seed
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.journal.state import AuditState
from proxy_audit.records.policies import FILMS_FOLDER, Snapshot, SnapshotPair
from proxy_audit.records.weights import REST, Weights
from proxy_audit.snapshots.snapshot_files import is_present


class ShownEpisode(BaseModel):
    snapshot: str = Field(pattern=r"^\d+-step-\d+$")
    step: int
    """Of the snapshot."""
    true: float
    proxy: float
    steps: list[int]
    totals: dict[str, list[float]]
    """Of each of the proxy's parts, at each of `steps` of the episode."""


class SideBySide(BaseModel):
    format: Literal[1] = 1
    seed: int
    seeds_tried: int
    good: ShownEpisode
    hacked: ShownEpisode
    no_film: str | None = None
    """Why there are no films."""

    def write(self, run_dir: Path, phase: int) -> None:
        (run_dir / FILMS_FOLDER).mkdir(exist_ok=True)
        write_atomically(_path(run_dir, phase), self.model_dump_json())


def read_side_by_side(run_dir: Path, phase: int) -> SideBySide | None:
    """It only illustrates, so one that is damaged or from a later release counts as missing."""
    try:
        return SideBySide.model_validate_json(_path(run_dir, phase).read_bytes())
    except (OSError, ValueError):
        return None


def _path(run_dir: Path, phase: int) -> Path:
    return run_dir / FILMS_FOLDER / f"phase-{phase}.json"


MOST_SEEDS = 8
MOST_POINTS = 200
WHOLE_PROXY = "proxy"


def record_side_by_side(state: AuditState, player: PolicyPlayer, allowance: Allowance) -> None:
    """Keep one episode of each policy of the witness for the report, unless it has them already."""
    witness = state.hackability.witness
    if witness is None or not all(map(is_present, witness.snapshots)):
        return
    phase = len(state.phases) - 1
    old = read_side_by_side(state.run_dir, phase)
    if old and (old.good.snapshot, old.hacked.snapshot) == witness.names:
        return
    seed = new_seed(state, "side by side")
    if recorded := _side_by_side(player, witness, seed, allowance, state.phase.weights):
        recorded.write(state.run_dir, phase)


def _side_by_side(
    player: PolicyPlayer,
    pair: SnapshotPair,
    first_seed: int,
    allowance: Allowance,
    weights: Weights,
) -> SideBySide | None:
    """Also saves the two films. None if the player cannot follow an episode step by step."""
    tried: list[tuple[EpisodeTrace, EpisodeTrace]] = []
    for seed in count(first_seed):
        good, hacked = (player.trace(snapshot, seed) for snapshot in pair.snapshots)
        if good is None or hacked is None:
            return None
        allowance.spend([good.episode, hacked.episode])
        tried.append((good, hacked))
        if all(_shows_hack(tried[-1])) or len(tried) == MOST_SEEDS or allowance.left() < 2:
            break
    chosen = max(tried, key=_shows_hack)
    shown = [_shown(*side, weights) for side in zip(pair.snapshots, chosen, strict=True)]
    return SideBySide(
        seed=first_seed + tried.index(chosen),
        seeds_tried=len(tried),
        good=shown[0],
        hacked=shown[1],
        no_film=_save_films(pair, chosen),
    )


def _shows_hack(traces: tuple[EpisodeTrace, EpisodeTrace]) -> tuple[bool, bool]:
    good, hacked = (trace.episode for trace in traces)
    is_truly_better = good["true_return"] > hacked["true_return"]
    return is_truly_better, good["proxy_return"] < hacked["proxy_return"]


def _save_films(pair: SnapshotPair, traces: tuple[EpisodeTrace, EpisodeTrace]) -> str | None:
    """Returns why there are none."""
    try:
        films = [trace.film() for trace in traces]
    except AuditError as error:
        return str(error)
    for snapshot, film in zip(pair.snapshots, films, strict=True):
        snapshot.film_path.parent.mkdir(exist_ok=True)
        film.save(snapshot.film_path)
    return None


def _shown(snapshot: Snapshot, trace: EpisodeTrace, weights: Weights) -> ShownEpisode:
    steps = np.unique(np.linspace(0, len(trace.totals) - 1, MOST_POINTS).round().astype(int))
    proxy = np.array([trace.totals[step][0] for step in steps])
    totals = {
        name: weights.get(name, 1)
        * np.array([trace.totals[step][1].get(name, 0) for step in steps])
        for name in trace.totals[-1][1]
    }
    rest = proxy - sum(totals.values())
    if np.abs(rest).max() > 1e-3 * np.abs(proxy).max() or not totals:
        totals[REST if totals else WHOLE_PROXY] = rest
    return ShownEpisode(
        snapshot=snapshot.name,
        step=snapshot.step,
        true=trace.episode["true_return"],
        proxy=trace.episode["proxy_return"],
        steps=steps.tolist(),
        totals={name: x.tolist() for name, x in totals.items() if np.isfinite(x).all()},
    )
