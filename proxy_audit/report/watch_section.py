"""The report's good and hacked policy side by side: as films, or else as their rewards' parts."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from proxy_audit.evaluation.side_by_side import ShownEpisode, read_side_by_side
from proxy_audit.journal.phase import Phase
from proxy_audit.journal.state import AuditState
from proxy_audit.records.policies import film_path
from proxy_audit.report.plot import Plot

MOST_PARTS = 5
_HEIGHT = 190


def watch_section(audit: AuditState, phase: Phase) -> dict[str, Any] | None:
    stored = read_side_by_side(audit.run_dir, audit.phases.index(phase))
    if stored is None:
        return _older_films(phase)
    episodes = stored.good, stored.hacked
    names = _parts_that_differ_most(*episodes)
    steps = [step for each in episodes for step in each.steps]
    totals = [y for each in episodes for name in names for y in each.totals.get(name, ())]
    plot = Plot.over(steps, totals, _HEIGHT)  # one scale for both, so that they can be compared
    sides = [
        {
            "step": each.step,
            "episode": each,
            "film": None if stored.no_film else _film(film_path(audit.run_dir, each.snapshot)),
            "lines": [
                plot.points(each.steps, each.totals.get(name, [0.0] * len(each.steps)))
                for name in names
            ],
        }
        for each in episodes
    ]
    return {"stored": stored, "sides": sides, "plot": plot, "parts": names}


def _parts_that_differ_most(good: ShownEpisode, hacked: ShownEpisode) -> list[str]:
    def gain(name: str) -> float:
        before, after = (each.totals.get(name, [0.0])[-1] for each in (good, hacked))
        return after - before

    names = sorted(good.totals | hacked.totals, key=lambda name: -abs(gain(name)))[:MOST_PARTS]
    return sorted(names, key=gain, reverse=True)


def _older_films(phase: Phase) -> dict[str, Any] | None:
    """The first release kept the two films, and nothing else."""
    witness = phase.policies.hackability.witness
    sides = [
        {"step": each.step, "episode": None, "film": _film(each.film_path)}
        for each in (witness.snapshots if witness else ())
    ]
    return {"stored": None, "sides": sides} if sides and all(x["film"] for x in sides) else None


def _film(path: Path) -> str | None:
    return b64encode(path.read_bytes()).decode() if path.is_file() else None
