"""A chart exported from Weights & Biases: a step column, then columns named "RUN - METRIC"."""

from collections.abc import Collection
from pathlib import Path

from proxy_audit.logs.formats.delimited import DelimitedLog
from proxy_audit.logs.sheet import plain

_BETWEEN = " - "
_BAND_ENDS = "__min", "__max"


def runs_in_export(header: Collection[str]) -> list[str]:
    """No runs, if this is not the header of such an export."""
    series = [name for name in header if _BETWEEN in name]
    has_bands = any(name.lower().endswith(_BAND_ENDS) for name in series)
    if not has_bands and not 2 <= len(series) == len(header) - 1:
        return []
    return list(dict.fromkeys(name.rpartition(_BETWEEN)[0] for name in series))


class WandbRun(DelimitedLog):
    """One run's columns, by their metrics' names."""

    format = "a Weights & Biases export"

    def __init__(self, path: Path, run: str) -> None:
        super().__init__(path)
        self._run = run

    def _renamed(self, header: list[str]) -> list[str]:
        names = []
        for name in header:
            run, _, metric = name.strip().rpartition(_BETWEEN)
            if not run:  # "Step" counts the calls of wandb.log, which its API names "_step"
                names.append("_step" if plain(name) == "step" else name)
            else:
                is_ours = run == self._run and not metric.lower().endswith(_BAND_ENDS)
                names.append(metric if is_ours and metric != "_step" else "")
        return names
