"""Columns that look like a curriculum or an annealed weight. A name only ever warns."""

from collections.abc import Mapping

import numpy as np

from proxy_audit.records.arrays import Floats
from proxy_audit.records.names import words

_SCHEDULE_WORDS = {
    *("curriculum", "difficulty", "level", "levels", "stage", "randomisation", "randomization"),
    *("anneal", "annealed", "annealing", "schedule", "weight", "coef", "coefficient"),
}
_OF_THE_OPTIMISER = {"lr", "learning", "decay", "ent", "entropy", "kl", "vf", "norm", "loss", "log"}


def is_named_like_schedule(name: str) -> bool:
    found = words(name)
    return bool(found & _SCHEDULE_WORDS) and not found & _OF_THE_OPTIMISER


def schedules_among(columns: Mapping[str, Floats]) -> tuple[str, ...]:
    """Those that are named so, and that change during the run."""
    named = {name: x for name, x in columns.items() if is_named_like_schedule(name)}
    return tuple(name for name, x in named.items() if len(np.unique(x[~np.isnan(x)])) > 1)
