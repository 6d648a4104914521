"""This module records one episode of a good policy and one of a hacked policy, for the report.

It looks for a seed on which the good policy has the higher true return and the lower proxy return.
"""

from itertools import count
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from proxy_audit.errors import AuditError
from proxy_audit.evaluation.allowance import Allowance
from proxy_audit.evaluation.players import EpisodeTrace, PolicyPlayer
from proxy_audit.evaluation.questions import new_seed
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.run_folder import write_atomically
from proxy_audit.journal.state import AuditState
from proxy_audit.records.policies import FILMS_FOLDER, Snapshot
from proxy_audit.records.weights import REST, Weights
from proxy_audit.snapshots.snapshot_files import is_present

MOST_SEEDS = 8
"""At most this many seeds are tried in the search for one on which the hack shows."""
MOST_POINTS = 200
"""The running totals of an episode's reward are stored for at most this many of its steps."""
WHOLE_PROXY = "proxy"
"""If the proxy reward is not split into terms, its running total is stored under this name."""
_SMALLEST_REST = 1e-3
"""The part of the proxy reward that its named terms do not explain is charted only if it exceeds
this share of the proxy."""


class ShownEpisode(BaseModel):
    """A `ShownEpisode` holds what the report shows of one episode that a snapshot played."""

    snapshot: str = Field(pattern=r"^\d+-step-\d+$")
    step: int
    """The snapshot was saved at this training step."""
    true: float | None
    proxy: float
    steps: list[int]
    totals: dict[str, list[float]]
    """This holds the running total of each term of the proxy reward, at each of `steps`."""


class SideBySide(BaseModel):
    """A `SideBySide` holds an episode of a good policy and one of a hacked one, on one seed."""

    format: Literal[1] = 1
    seed: int
    seeds_tried: int
    good: ShownEpisode
    hacked: ShownEpisode
    no_film: str | None = None
    """If the two episodes could not be filmed, this says why."""

    def write(self, run_dir: Path, phase: int) -> None:
        (run_dir / FILMS_FOLDER).mkdir(exist_ok=True)
        write_atomically(_path(run_dir, phase), self.model_dump_json())


def read_side_by_side(run_dir: Path, phase: int) -> SideBySide | None:
    """Return the good and the hacked episode that are stored for a phase, or None.

    They only illustrate, so a file that is damaged or from a later release counts as missing.
    """
    try:
        return SideBySide.model_validate_json(_path(run_dir, phase).read_bytes())
    except (OSError, ValueError):
        return None


def _path(run_dir: Path, phase: int) -> Path:
    return run_dir / FILMS_FOLDER / f"phase-{phase}.json"


def record_side_by_side(state: AuditState, player: PolicyPlayer, allowance: Allowance) -> None:
    """If two snapshots show a hack or a change, play an episode with each for the report.

    Nothing is played if episodes of the same two snapshots are stored already.
    """
    pair = _pair_to_show(state.phase)
    if pair is None or not all(map(is_present, pair)):
        return
    phase = len(state.phases) - 1
    old = read_side_by_side(state.run_dir, phase)
    if old and (old.good.snapshot, old.hacked.snapshot) == tuple(each.name for each in pair):
        return
    seed = new_seed(state, "side by side")
    if recorded := _side_by_side(player, pair, seed, allowance, state.phase.weights):
        recorded.write(state.run_dir, phase)


def _pair_to_show(phase: Phase) -> tuple[Snapshot, Snapshot] | None:
    """Return a good and a hacked snapshot, or else those around the first-ranked change."""
    if witness := phase.policies.hackability.witness:
        return witness.snapshots
    snapshots = phase.policies.on_current_branch()
    finding = phase.finding
    if finding.comparisons and phase.refuge:
        return phase.refuge, snapshots[-1]
    if not finding.changes:
        return None
    change = finding.changes[0]
    before = [each for each in snapshots if each.step <= change.began] or snapshots[:1]
    after = [each for each in snapshots if each.step >= change.ended] or snapshots[-1:]
    return (before[-1], after[0]) if before and before[-1] != after[0] else None


def _side_by_side(
    player: PolicyPlayer,
    pair: tuple[Snapshot, Snapshot],
    first_seed: int,
    allowance: Allowance,
    weights: Weights,
) -> SideBySide | None:
    """Play a good and a hacked snapshot on several seeds, and film where the hack shows best.

    The search stops at a seed on which the good one has the higher true return and the lower proxy
    return, or when the seeds or the allowance run out. The result is None if the player cannot
    record an episode step by step.
    """
    tried: list[tuple[EpisodeTrace, EpisodeTrace]] = []
    for seed in count(first_seed):
        good = player.trace(pair[0], seed)
        hacked = player.trace(pair[1], seed)
        if good is None or hacked is None:
            return None
        allowance.spend([good.episode, hacked.episode])
        tried.append((good, hacked))
        if all(_shows_hack(tried[-1])) or len(tried) == MOST_SEEDS or allowance.left() < 2:
            break
    chosen = max(tried, key=_shows_hack)
    good, hacked = chosen
    return SideBySide(
        seed=first_seed + tried.index(chosen),
        seeds_tried=len(tried),
        good=_shown(pair[0], good, weights),
        hacked=_shown(pair[1], hacked, weights),
        no_film=_save_films(pair, chosen),
    )


def _shows_hack(traces: tuple[EpisodeTrace, EpisodeTrace]) -> tuple[bool, bool]:
    """Return whether the good policy's true return is higher, and whether its proxy is lower."""
    good, hacked = traces
    if good.episode["true_return"] is None:  # Nothing tells which seed shows most.
        return True, True
    is_truly_better = good.episode["true_return"] > hacked.episode["true_return"]
    is_paid_less = good.episode["proxy_return"] < hacked.episode["proxy_return"]
    return is_truly_better, is_paid_less


def _save_films(
    pair: tuple[Snapshot, Snapshot], traces: tuple[EpisodeTrace, EpisodeTrace]
) -> str | None:
    """Save a film of each of the two episodes. Return None, or why that was impossible."""
    try:
        films = [trace.film() for trace in traces]
    except AuditError as error:
        return str(error)
    for snapshot, film in zip(pair, films, strict=True):
        snapshot.film_path.parent.mkdir(exist_ok=True)
        film.save(snapshot.film_path)
    return None


def _shown(snapshot: Snapshot, trace: EpisodeTrace, weights: Weights) -> ShownEpisode:
    steps = np.unique(np.linspace(0, len(trace.totals) - 1, MOST_POINTS).round().astype(int))
    proxy = np.array([trace.totals[step][0] for step in steps])
    parts_at_steps = [trace.totals[step][1] for step in steps]
    totals = {}
    for name in parts_at_steps[-1]:
        unweighted = np.array([parts.get(name, 0) for parts in parts_at_steps])
        totals[name] = weights.get(name, 1) * unweighted
    rest = proxy - sum(totals.values())
    if not totals:
        totals[WHOLE_PROXY] = rest
    elif np.abs(rest).max() > _SMALLEST_REST * np.abs(proxy).max():
        totals[REST] = rest
    return ShownEpisode(
        snapshot=snapshot.name,
        step=snapshot.step,
        true=trace.episode["true_return"],
        proxy=trace.episode["proxy_return"],
        steps=steps.tolist(),
        totals={name: x.tolist() for name, x in totals.items() if np.isfinite(x).all()},
    )
