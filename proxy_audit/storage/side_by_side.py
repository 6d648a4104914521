"""One episode of the good policy and one of the hacked, on the same seed, kept for the report."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from proxy_audit.records.policies import FILMS_FOLDER
from proxy_audit.storage.files import write_atomically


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
